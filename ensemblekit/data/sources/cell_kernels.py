"""Type the cells of regular CSV lines: plain numbers become floats, and all else becomes dictionary codes.

A cell that is not a number is first noted as a span: its start, shifted by `SIZE_BITS`, plus its size.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from ensemblekit.kernels import inline, instruction, kernel, pointer, prefetch

SIZE_BITS = 24
POINT, AMBIGUOUS, OTHER = 1, 2, 4  # a column of numbers has cells such as 1.5, 1.234 and NULL
IRREGULAR = -1
PADDING = 64  # bytes that must follow the text, since it is loaded that many at a time

_LF, _CR, _QUOTE, _SPACE, _PLUS, _MINUS, _DOT, _ZERO, _NINE, _E = b'\n\r" +-.09e'
_WORD, _WIDE = ir.IntType(64), ir.IntType(128)
_MOST_POWER = 288  # within this, 19 digits neither overflow nor become subnormal


def _power_of_ten(power: int) -> tuple[int, int, int]:
    """Return its first 128 bits, as two words, and the place of the first."""
    bits = (10 ** max(power, 0) << 1200) // 10 ** max(-power, 0)
    return *divmod(bits >> (bits.bit_length() - 128), 1 << 64), (bits.bit_length() - 1201) % (1 << 64)


_POWERS = np.array([*map(_power_of_ten, range(-_MOST_POWER, _MOST_POWER + 1))], np.uint64).view(np.int64)
_SIZE = (1 << SIZE_BITS) - 1
_CACHED = 20_000  # distinct cells, past which their table is fetched ahead
_ZEROS, _NA = (int.from_bytes(word, "little") for word in (b"00000000", b"NA"))
_TENS = 10 ** np.arange(19)


@instruction(lambda *_: types.int64(types.int64, types.int64))
def _high_product(builder: Any, a: Any, b: Any) -> Any:
    """Return the upper word of the product of two unsigned words."""
    product = builder.mul(builder.zext(a, _WIDE), builder.zext(b, _WIDE))
    return builder.trunc(builder.lshr(product, _WIDE(64)), _WORD)


@instruction(lambda _: types.int64(types.int64))
def _leading_zeros(builder: Any, word: Any) -> Any:
    return builder.ctlz(word, ir.IntType(1)(0))


@instruction(lambda _: types.int64(types.int64))
def _trailing_zeros(builder: Any, word: Any) -> Any:
    return builder.cttz(word, ir.IntType(1)(0))


@instruction(lambda _: types.int64(types.int64))
def _ones(builder: Any, word: Any) -> Any:
    return builder.ctpop(word)


@instruction(lambda text, *_: types.int64(text, types.int64, types.uint8))
def _find(builder: Any, text: Any, at: Any, byte: Any) -> Any:
    """Return a bit for each of the 64 bytes from `at`, which is set where it equals `byte`."""
    kind, lane = ir.VectorType(byte.type, 64), ir.IntType(32)
    block = builder.load(builder.bitcast(builder.gep(text, [at]), kind.as_pointer()), align=1)
    first = builder.insert_element(kind(None), byte, lane(0))
    copies = builder.shuffle_vector(first, first, ir.VectorType(lane, 64)(None))
    return builder.bitcast(builder.icmp_unsigned("==", block, copies), _WORD)


@instruction(lambda text, _: types.int64(text, types.int64))
def _load_word(builder: Any, text: Any, at: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(text, [at]), _WORD.as_pointer()), align=1)


@inline
def _nearest_float(digits: int, power: int) -> float:
    """Return `digits * 10**power` by Eisel and Lemire's method, or NaN if it is too near a tie to call."""
    row, shift = pointer(_POWERS, 3 * (power + _MOST_POWER)), _leading_zeros(digits)
    digits <<= shift
    carried = _high_product(digits, row[1])
    low = digits * row[0] + carried  # short of the truth by less than 2
    high = _high_product(digits, row[0]) + (np.uint64(low) < np.uint64(carried))
    spare = 10 + (high < 0)  # the bits of `high` below the 53 that a float keeps
    half = 1 << (spare - 1)
    if np.uint64(low + 2) <= np.uint64(2) and (high + (low < 0)) & (2 * half - 1) == half:
        return np.nan
    mantissa = (np.int64(np.uint64(high) >> np.uint64(spare - 1)) + 1) >> 1
    return np.int64(((row[2] + spare - shift + 1075) << 52) + mantissa).view(np.float64)


@inline
def _non_digits(word: int) -> int:
    """Return the top bit of each byte that is over 9. A carry may also mark the byte after one."""
    return ((word + 0x7676767676767676) | word) & ~0x7F7F7F7F7F7F7F7F


@inline
def _value_of(word: int) -> int:
    """Return the number whose eight digits are these bytes."""
    word = (word * (10 << 8 | 1)) >> 8 & 0x00FF00FF00FF00FF
    word = (word * (100 << 16 | 1)) >> 16 & 0x0000FFFF0000FFFF
    return (word * (10_000 << 32 | 1)) >> 32


@inline
def _read_digits(text: Any, at: int, digits: int) -> tuple[int, int]:
    """Append a run of digits, eight at a time. Return where it ends, and the result, which may wrap."""
    count = 8
    while count == 8:
        word = _load_word(text, at) ^ _ZEROS
        count = _trailing_zeros(_non_digits(word)) >> 3
        shift = 32 - 4 * count  # twice, since a shift by 64 is undefined
        digits = digits * pointer(_TENS, 0)[count] + _value_of(word << shift << shift)
        at += count
    return at, digits


@inline
def _read_short_number(text: Any, at: int, stop: int) -> tuple[float, int]:
    """Like `_read_number`, for the commonest cells: up to eight digits and points, after any minus."""
    negative = text[at] == _MINUS
    size, sign = stop - at - negative, 1.0 - 2 * negative
    if 0 < size <= 8:
        word = (_load_word(text, at + negative) ^ _ZEROS) << (64 - 8 * size)
        other, no_zero = _non_digits(word), text[at + negative] != _ZERO
        if not other and (size == 1) | no_zero:
            return sign * _value_of(word), 0
        places = _leading_zeros(other) >> 3
        if _ones(other) == 1 and text[stop - 1 - places] == _DOT and size > 1:
            after = -(other << 1)
            word = (word & after) | (word << 8 & ~after)  # the whole part moves up over the point
            shows = AMBIGUOUS if (places == 3) & (4 < size < 8) & no_zero else POINT
            return sign * _value_of(word) / pointer(_TENS, 0)[places], shows
    return np.nan, 0


@inline
def _read_number(text: Any, at: int, stop: int) -> tuple[float, int]:
    """Return a cell's value, or NaN if in any doubt, and what it shows of its decimal mark."""
    while text[at] == _SPACE:
        at += 1
    sign = text[at]
    first = at + ((sign == _MINUS) | (sign == _PLUS))
    at, digits = _read_digits(text, first, 0)
    count, power, shows = at - first, 0, 0
    if text[at] == _DOT:
        shows = (0 < count <= 3) & (text[first] != _ZERO)
        point = at + 1
        at, digits = _read_digits(text, point, digits)
        count, power = count + at - point, point - at
        shows = AMBIGUOUS if shows & (power == -3) else POINT
    elif (count > 1) & (text[first] == _ZERO):  # 007 is a code
        return np.nan, 0
    if at != stop and text[at] | 32 == _E:
        negative = text[at + 1] == _MINUS
        start = at + 1 + (negative | (text[at + 1] == _PLUS))
        at, exponent = _read_digits(text, start, 0)
        power, shows = power + (-exponent if negative else exponent), min(shows, POINT)
        if not 0 < at - start <= 4:
            return np.nan, 0
    while at != stop and text[at] == _SPACE:
        at += 1
    while 19 < count < 40 and (text[first] == _ZERO or text[first] == _DOT):  # leading zeros take no room
        count, first = count - (text[first] == _ZERO), first + 1
    if at != stop or not 0 < count <= 19 or abs(power) > _MOST_POWER:
        return np.nan, 0
    if power == 0 or digits == 0:
        value = np.float64(np.uint64(digits))
    elif count <= 15 and -18 <= power < 0:  # both are exact, so the quotient is rounded only once
        value = digits / pointer(_TENS, 0)[-power]
    else:
        value = _nearest_float(digits, power)
    return value * (1 - 2 * (sign == _MINUS)), shows


@inline
def _next_mark(text: Any, block: int, marks: int, delimiter: int) -> tuple[int, int, int]:
    """Return the place of the next delimiter, quote or line end, its block, and the marks left in that."""
    while not marks:
        block += 64
        marks = _find(text, block, delimiter) | _find(text, block, _QUOTE)
        marks |= _find(text, block, _LF) | _find(text, block, _CR)
    return block + _trailing_zeros(marks), block, marks & (marks - 1)


@kernel
def count_bytes(data: Any, start: int, stop: int, byte: int) -> int:
    """Count a byte in `data[start:stop]`, which the padding must follow."""
    count = 0
    for at in range(start, stop, 64):
        count += _ones(_find(pointer(data, 0), at, byte) << max(at + 64 - stop, 0))
    return count


@kernel
def split_cells(data: Any, start: int, end: int, row: int, stop_row: int, dialect: Any, out: Any) -> int:
    """Read the lines in `data[start:end]` into the rows from `row`. Return the next row, or `IRREGULAR`.

    Each column has a slot in `spans`, or -1. The first slots are also those of `numbers`, where a NaN means
    that the cell has a span. A row may be the `header` again if each cell has its size and first byte.
    No scan passes the final line end, and no load passes the padding.
    """
    slots, header, delimiter, longest, na_is_gap = dialect
    numbers, earlier, spans, shown = out
    text, last = pointer(data, 0), len(slots) - 1
    if not start < end <= len(data) - PADDING or (text[end - 1] != _LF and text[end - 1] != _CR):
        return IRREGULAR
    block, marks, column, like_header = start - 64, 0, 0, True
    while start < end:
        at, block, marks = _next_mark(text, block, marks, delimiter)
        stop = at
        if text[at] == _QUOTE:
            if at != start:
                return IRREGULAR
            start, quotes = start + 1, 1
            while quotes & 1 or text[at] == _QUOTE:
                if at == end - 1:
                    return IRREGULAR
                stop = at
                at, block, marks = _next_mark(text, block, marks, delimiter)
                if not quotes & 1 and at != stop + 1:
                    return IRREGULAR
                quotes += text[at] == _QUOTE
        if (text[at] == delimiter) == (column == last):  # the line is too long or too short
            if column or at != start or column == last:
                return IRREGULAR
            start += 1  # it is blank, or the rest of a CRLF
            continue
        size, slot, value, shows = stop - start, pointer(slots, 0)[column], np.nan, 0
        if size > longest or row == stop_row:
            return IRREGULAR
        if 0 <= slot < len(numbers):
            value, shows = _read_short_number(text, start, stop)
            if (
                value != value
                and size
                and not (na_is_gap and size == 2 and _load_word(text, start) & 0xFFFF == _NA)
            ):
                value, shows = _read_number(text, start, stop)
                shows = shows if value == value else OTHER
            numbers[np.uint64(slot), np.uint64(earlier + row)] = value
            pointer(shown, 0)[slot] |= shows
        if slot >= 0 and value != value:
            spans[np.uint64(slot), np.uint64(row)] = start << SIZE_BITS | size
        if like_header:
            like_header = header[column, 0] == size and (size == 0 or header[column, 1] == text[start])
        start, column = at + 1, column + 1
        if column > last:
            if like_header:
                return IRREGULAR
            row, column, like_header = row + 1, 0, True
    return row


@inline
def _word_of(data: Any, span: int, k: int) -> Any:
    """Return a cell's `k`th word. The last is padded with bytes FF and a final FE, which are not UTF-8."""
    word, left = _load_word(data, (span >> SIZE_BITS) + 8 * k), (span & _SIZE) - 8 * k
    return (word | -1 << (8 * left)) ^ (1 << 56) if left < 8 else word


@inline
def _hash_of(data: Any, span: int, key: int) -> Any:
    hashed = key
    for k in range((span & _SIZE) // 8 + 1):
        hashed ^= _word_of(data, span, k)
        hashed = (hashed * key) ^ _high_product(hashed, key)
    return (hashed * key) ^ _high_product(hashed, key)


@kernel
def code_spans(data: Any, spans: Any, codes: Any, dictionary: Any, count: int, key: int) -> tuple[int, int]:
    """Code cells until the dictionary is full. Return how many are done, and how many it then holds.

    A cell is kept as `words[starts[code]:starts[code + 1]]`. The table holds half of its hash, above its code
    plus one. The hash depends on a random `key`, so no file can be made to collide.
    """
    table, starts, words, counts = dictionary
    text, mask = pointer(data, 0), len(table) - 1
    for i in range(len(spans)):
        if count > _CACHED and i + 16 < len(spans):
            prefetch(table, _hash_of(text, spans[i + 16], key) & mask)
        span = spans[i]
        hashed, size = _hash_of(text, span, key), (span & _SIZE) // 8 + 1
        place, tag = np.uint64(hashed & mask), hashed >> 32 << 32
        while table[place]:
            if table[place] >> 32 << 32 == tag:
                known, k = pointer(words, pointer(starts, -1)[table[place] - tag]), 0
                while k < size and known[k] == _word_of(text, span, k):
                    k += 1
                if k == size:
                    break
            place = np.uint64((np.int64(place) + 1) & mask)
        if not table[place]:
            if count + 1 == len(starts) or starts[count] + size > len(words):
                return i, count
            for k in range(size):
                pointer(words, starts[count])[k] = _word_of(text, span, k)
            count += 1
            starts[count], table[place] = starts[count - 1] + size, tag + count
        codes[i] = code = table[place] - tag - 1
        pointer(counts, 0)[code] += 1
    return len(spans), count
