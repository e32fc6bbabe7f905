"""Reading a plain number from text, to the same bits as `float`."""

from typing import Any

import numpy as np

from ensemblekit.data.sources.word_kernels import high_product, leading_zeros
from ensemblekit.kernels import count_ones, inline, load_word, pointer, trailing_zeros

# What a cell shows: a mark that can only be decimal, as in 1.5; one that could group thousands, as in 1.234.
DECIMAL, AMBIGUOUS = 1, 2

_SPACE, _PLUS, _MINUS, _DOT, _ZERO, _E = b" +-.0e"
_ZEROS = int.from_bytes(b"00000000")
_TENS = 10 ** np.arange(19)
_MOST_POWER = 288  # within this, 19 digits neither overflow nor become subnormal


def _power_of_ten(power: int) -> tuple[int, int, int]:
    """Return its first 128 bits, as two words, and the place of the first."""
    bits = (10 ** max(power, 0) << 1200) // 10 ** max(-power, 0)
    return *divmod(bits >> (bits.bit_length() - 128), 1 << 64), (bits.bit_length() - 1201) % (1 << 64)


_POWERS = np.array([*map(_power_of_ten, range(-_MOST_POWER, _MOST_POWER + 1))], np.uint64).view(np.int64)


@inline
def _nearest_float(digits: int, power: int) -> float:
    """Return `digits * 10**power` by Eisel and Lemire's method, or NaN if it is too near a tie to call."""
    row, shift = pointer(_POWERS, 3 * (power + _MOST_POWER)), leading_zeros(digits)
    digits <<= shift
    carried = high_product(digits, row[1])
    low = digits * row[0] + carried  # short of the truth by less than 2
    high = high_product(digits, row[0]) + (np.uint64(low) < np.uint64(carried))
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
        word = load_word(text, at) ^ _ZEROS
        count = trailing_zeros(_non_digits(word)) >> 3
        shift = 32 - 4 * count  # twice, since a shift by 64 is undefined
        digits = digits * pointer(_TENS, 0)[count] + _value_of(word << shift << shift)
        at += count
    return at, digits


@inline
def read_short_number(text: Any, at: int, stop: int, mark: int) -> tuple[float, int]:
    """Like `read_number`, for the commonest cells: up to eight digits and marks, after any minus."""
    negative = text[at] == _MINUS
    size, sign = stop - at - negative, 1.0 - 2 * negative
    if 0 < size <= 8:
        word = (load_word(text, at + negative) ^ _ZEROS) << (64 - 8 * size)
        other, no_zero = _non_digits(word), text[at + negative] != _ZERO
        if not other and (size == 1) | no_zero:
            return sign * _value_of(word), 0
        places = leading_zeros(other) >> 3
        if count_ones(other) == 1 and text[stop - 1 - places] == mark and places:
            after = -(other << 1)
            word = (word & after) | (word << 8 & ~after)  # the whole part moves up over the mark
            shows = AMBIGUOUS if (places == 3) & (4 < size < 8) & no_zero else DECIMAL
            return sign * _value_of(word) / pointer(_TENS, 0)[places], shows
    return np.nan, 0


@inline
def read_number(text: Any, at: int, stop: int, mark: int) -> tuple[float, int]:
    """Return a cell's value, or NaN if in any doubt, and what it shows of its decimal mark."""
    while text[at] == _SPACE:
        at += 1
    sign = text[at]
    first = at + ((sign == _MINUS) | (sign == _PLUS))
    at, digits = _read_digits(text, first, 0)
    count, power, shows = at - first, 0, 0
    if text[at] == mark:
        shows = (0 < count <= 3) & (text[first] != _ZERO)
        point = at + 1
        at, digits = _read_digits(text, point, digits)
        count, power = count + at - point, point - at
        shows = AMBIGUOUS if shows & (power == -3) else DECIMAL
        if not power and mark != _DOT:  # 5. is a number, but 5, is not
            return np.nan, 0
    elif (count > 1) & (text[first] == _ZERO):  # 007 is a code
        return np.nan, 0
    if at != stop and text[at] | 32 == _E:
        negative = text[at + 1] == _MINUS
        start = at + 1 + (negative | (text[at + 1] == _PLUS))
        at, exponent = _read_digits(text, start, 0)
        power, shows = power + (-exponent if negative else exponent), min(shows, DECIMAL)
        if not 0 < at - start <= 4:
            return np.nan, 0
    while at != stop and text[at] == _SPACE:
        at += 1
    while 19 < count < 40 and (text[first] == _ZERO or text[first] == mark):  # leading zeros take no room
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
