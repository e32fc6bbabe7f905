"""Turn a histogram into the cumulative sums that a search reads."""

from ensemblekit import Array
from ensemblekit.kernels import hot_loop, inline, pointer, trailing_zeros
from ensemblekit_plugins.learners.tree.arguments import (
    Bits,
    Column,
    Histogram,
    IntPointer,
    Sums,
)
from ensemblekit_plugins.learners.tree.layout_kernels import BY_BIN, ENDS
from ensemblekit_plugins.learners.tree.sum_kernels import accumulate_pairs, clear_four, sum_of, sum_of_fours

_SUMMARY = 16  # words, enough for 65,536 bins


@inline
def mark(marks: Bits, code: int) -> None:
    """Set a bit for the bin, and in the first words, a bit for that bit's word."""
    marks[code >> 12] |= 1 << ((code >> 6) & 63)
    marks[_SUMMARY + (code >> 6)] |= 1 << (code & 63)


@hot_loop
def drain(
    width: int, bins: int, histogram: Histogram, marks: Bits, marked: bool, sums: Histogram, codes: IntPointer
) -> int:
    """List bin 0 and the occupied bins, with cumulative sums, and clear them. Return how many are listed."""
    for channel in range(width):
        sums[channel], histogram[channel] = histogram[channel], 0
    codes[0], count = 0, 1
    if marked:
        marks[_SUMMARY] &= ~1
        for group in range((bins + 4095) >> 12):
            words, marks[group] = marks[group], 0
            while words:
                word, words = 64 * group + trailing_zeros(words), words & (words - 1)
                bits, marks[_SUMMARY + word] = marks[_SUMMARY + word], 0
                while bits:
                    codes[count] = 64 * word + trailing_zeros(bits)
                    bits, count = bits & (bits - 1), count + 1
    else:
        for code in range(1, bins):
            codes[count] = code
            count += histogram[width * code + width - 1] != 0
    if width == 2:
        value, weight = sums[0], sums[1]
        for k in range(1, count):
            own = pointer(histogram, 2 * codes[k])
            value, weight = value + own[0], weight + own[1]
            sums[2 * k], sums[2 * k + 1], own[0], own[1] = value, weight, 0, 0
    else:
        for k in range(1, count):
            own, out = pointer(histogram, width * codes[k]), pointer(sums, width * k)
            for channel in range(0, width, 4):
                sum_of_fours(pointer(out, channel), pointer(out, channel - width), pointer(own, channel))
                clear_four(pointer(own, channel))
    return count


@hot_loop
def accumulate(width: int, bins: int, histogram: Histogram, sums: Histogram) -> None:
    """Write a histogram's cumulative sums."""
    if width == 2:
        accumulate_pairs(histogram, bins, sums)
    else:
        for channel in range(width):
            sums[channel] = histogram[channel]
        for b in range(1, bins):
            own = pointer(histogram, width * b)
            sum_of(pointer(sums, width * b), pointer(sums, width * (b - 1)), own, width)


@hot_loop
def list_occupied(width: int, bins: int, every: Histogram, sums: Histogram, codes: IntPointer) -> int:
    """Like `drain`, from the cumulative sums of every bin."""
    codes[0], count = 0, 1
    for code in range(1, bins):
        codes[count] = code
        count += every[width * code + width - 1] != every[width * code - 1]
    for k in range(count):
        for channel in range(0, width, 2):
            source, out = pointer(every, width * codes[k] + channel), pointer(sums, width * k + channel)
            out[0], out[1] = source[0], source[1]
    return count


@inline
def unbundle(
    column: Column, decoders: Array, bundle: Histogram, total: Sums, running: Histogram, sums: Histogram
) -> None:
    """Write one column's cumulative sums from its bundle's histogram. Its commonest bin has the rest."""
    decoder = pointer(decoders, 3 * 256 * column.decoder)
    by_bin, ends = pointer(decoder, 256 * BY_BIN), pointer(decoder, 256 * ENDS)
    running[0] = running[1] = value = weight = 0
    for k in range(ends[255]):
        value, weight = value + bundle[2 * by_bin[k]], weight + bundle[2 * by_bin[k] + 1]
        running[2 * k + 2], running[2 * k + 3] = value, weight
    for b in range(column.bins):
        reached, after_mode = pointer(running, 2 * ends[b]), b >= column.mode
        sums[2 * b] = reached[0] + (total[0] - value) * after_mode
        sums[2 * b + 1] = reached[1] + (total[1] - weight) * after_mode
