"""Reading ISO dates and times from text, as `datetime.fromisoformat` does."""

from typing import Any

import numpy as np

from ensemblekit.data.sources.word_kernels import SIZE_BITS, SIZE_MASK
from ensemblekit.kernels import inline, kernel, pointer

_NOT_A_TIME = -(2**63)
_NOT_DIGITS = 10_000
_DASH, _COLON, _DOT, _PLUS, _SPACE, _T, _Z, _ZERO = b"-:.+ TZ0"
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_TO_1970 = 719_162


@inline
def _two_digits(text: Any, at: int) -> int:
    tens, ones = np.int64(text[at]) - _ZERO, np.int64(text[at + 1]) - _ZERO
    return int(10 * tens + ones) if (0 <= tens <= 9) & (0 <= ones <= 9) else _NOT_DIGITS


@inline
def _read_date(text: Any, at: int, stop: int) -> int:
    """Return microseconds since 1970. Any doubt gives `_NOT_A_TIME`."""
    year = 100 * _two_digits(text, at) + _two_digits(text, at + 2)
    month, day = _two_digits(text, at + 5), _two_digits(text, at + 8)
    if not (1000 <= year <= 9999 and 1 <= month <= 12 and text[at + 4] == text[at + 7] == _DASH):
        return _NOT_A_TIME
    leap, before = (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0)), pointer(_DAYS_BEFORE, month - 1)
    valid, past = 1 <= day <= before[1] - before[0] + (leap & (month == 2)), year - 1
    days = 365 * past + past // 4 - past // 100 + past // 400 + before[0] + (leap & (month > 2)) + day - 1
    at, seconds, microseconds = at + 10, 86_400 * (days - _DAYS_TO_1970), 0
    if at < stop and (text[at] == _SPACE) | (text[at] == _T) and text[at + 3] == _COLON:
        hour, minute, second, at = _two_digits(text, at + 1), _two_digits(text, at + 4), 0, at + 6
        if text[at] == _COLON:
            second, at = _two_digits(text, at + 1), at + 3
            if text[at] == _DOT:
                at, worth = at + 1, 100_000
                while _ZERO <= text[at] <= _ZERO + 9:
                    microseconds += worth * int(np.int64(text[at]) - _ZERO)
                    at, worth = at + 1, worth // 10
                valid &= worth < 100_000
        valid &= (hour < 24) & (minute < 60) & (second < 60)
        seconds += 3600 * hour + 60 * minute + second
        if text[at] == _Z:
            at += 1
        elif text[at] == _PLUS or text[at] == _DASH:
            sign, hour, minute, at = 1 - 2 * (text[at] == _DASH), _two_digits(text, at + 1), 0, at + 3
            if text[at] == _COLON:
                minute, at = _two_digits(text, at + 1), at + 3
            valid &= (hour < 24) & (minute < 60)
            seconds -= sign * (3600 * hour + 60 * minute)
    return int(1_000_000 * seconds + microseconds) if valid and at == stop else _NOT_A_TIME


@kernel
def read_dates(data: Any, spans: Any, out: Any) -> None:
    """Fill the integers behind a `datetime64[us]` array. No load passes the padding."""
    for i in range(len(spans)):
        start = spans[i] >> SIZE_BITS
        out[i] = _read_date(pointer(data, 0), start, start + (spans[i] & SIZE_MASK))
