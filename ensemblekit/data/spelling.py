"""How people write one number, one date or a missing value.

Some text can be read two ways, so each parser returns both readings, with NaN for one that is impossible.
"""

import datetime
import re
from collections.abc import Sequence
from math import isnan, nan

# Missing in any column. Case matters: Na is sodium, and Nan is a name.
MISSING = frozenset(
    {"", "NA", "na", "N/A", "n/a", "N.A.", "n.a.", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "NaT"}
    | {"NULL", "null", "Null", "(null)", "\\N", "?", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NULL!"}
)
# Missing among numbers and dates, in any case. Among categories and labels they may well mean something.
PLACEHOLDERS = frozenset(
    {each.lower() for each in MISSING}
    | {
        "none",
        "nil",
        "missing",
        "unknown",
        "undefined",
        "-nan",
        ".",
        "..",
        "-",
        "--",
        "---",
        "\u2013",
        "\u2014",
    }
)
BOOLEANS = {"false": 0.0, "true": 1.0}
NEITHER = (nan, nan)

CODE = re.compile(r"0\d+")  # such as 00123, where the zeros matter
PLAIN_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)

# The true minus sign, and full-width digits and signs.
_TO_ASCII = {0x2212: ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_CURRENCY = r"(?:(?:US|R|A|C|NZ|HK)?\$|[€£¥₹₩₽₺₪฿¢]|USD |EUR |GBP |CHF )"
_DRESSED = re.compile(
    rf"(?P<before>[+-]?)\s*{_CURRENCY}?\s*(?P<sign>[+-]?)(?P<digits>[.,]?\d(?:[\d.,'\u2019\s]*[\d.])?)"
    rf"(?P<exponent>[eE][+-]?\d+)?\s*(?:{_CURRENCY}|%)?(?P<after>-?)"
)
# Groups of three, or the Indian 12,34,567.
_GROUPED = r"(?:\d*|[1-9]\d{{0,2}}(?:[{0}'\u2019\s]\d{{3}})+|[1-9]\d?(?:{0}\d\d)+{0}\d{{3}})(?:{1}\d*)?"
_WITH_POINT = re.compile(_GROUPED.format(",", r"\."))
_WITH_COMMA = re.compile(_GROUPED.format(r"\.", ","))
_NOT_POINT, _NOT_COMMA = re.compile(r"[^\d.]"), re.compile(r"[^\d,]")
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_WORDS = BOOLEANS | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}


def stands_for_gap(texts: Sequence[str], missing: Sequence[str] | None) -> frozenset[str]:
    """Return the spellings of missing for a column of categories or labels that holds these texts."""
    if missing is not None:
        return frozenset(("", *missing))
    if "NA" in texts:
        others = [text for text in texts if text not in MISSING]
        if others and all(len(text) == 2 and text.isupper() and text.isalpha() for text in others):
            return MISSING - {"NA"}  # Namibia, or North America
    return MISSING


def is_number(text: str) -> bool:
    return not all(map(isnan, read_number(text)))


def is_date(text: str) -> bool:
    return not all(map(isnan, read_date(text)))


def read_number(text: str) -> tuple[float, float]:
    """Return the value with a decimal point and with a decimal comma, without any currency or % sign."""
    if len(text) > 400:
        return NEITHER
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    if text.startswith("(") and text.endswith(")"):  # an accountant's negative
        text = "-" + text[1:-1]
    if not (match := _DRESSED.fullmatch(text)):
        if clock := _CLOCK.fullmatch(text):
            value = int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3] or 0)
        else:
            value = _WORDS.get(text.lower(), nan)
        return value, value
    sign, digits, exponent = (
        match["before"] + match["sign"] + match["after"],
        match["digits"],
        match["exponent"],
    )
    if len(sign) > 1:
        return NEITHER
    point = comma = nan
    if _WITH_POINT.fullmatch(digits) and not (exponent and "," in digits):
        point = float(sign + _NOT_POINT.sub("", digits) + (exponent or ""))
    if _WITH_COMMA.fullmatch(digits) and not (exponent and "." in digits):
        comma = float(sign + _NOT_COMMA.sub("", digits).replace(",", ".") + (exponent or ""))
    return point, comma


_EPOCH = datetime.datetime(1970, 1, 1)
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: i for i, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?(?P<b>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
    r"[.,]?(?P=mark) ?(?P<c>\d{4}|\d\d?)"
    r"(?:(?:,? +|t)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<zone>[+-]\d\d):?(?P<zone_minutes>\d\d)?)?)?"
)
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0)?")  # a number, unless it is declared a date
_YEAR_AND_MONTH = re.compile(r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])")


def read_date(text: str) -> tuple[float, float]:
    """Return seconds since 1970, in UTC if a zone is given, with the day first and with the month first."""
    if _YEAR_AND_MONTH.fullmatch(text):
        text += "-01"
    elif compact := _COMPACT.fullmatch(text):
        text = "-".join(compact.groups())
    if _ISO.match(text):
        try:
            moment = datetime.datetime.fromisoformat(text)
            seconds = moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds()
            return seconds, seconds
        except (ValueError, OverflowError):
            pass  # a twelve-hour clock, perhaps
    if not (match := _DATE.fullmatch(text.lower())):
        return NEITHER
    a, b, c = match["a"], match["b"], match["c"]
    if len(a) == 4 and a.isdigit():
        orders = (a, b, c), (a, b, c)
    elif a.isalpha():
        orders = (c, a, b), (c, a, b)
    elif b.isalpha():
        orders = (c, b, a), (c, b, a)
    elif match["mark"] == " " or (match["mark"] == "." and len(c) < 4 and len(a + b) < 4):
        return NEITHER  # a list, or a version such as 1.2.10
    else:
        orders = (c, b, a), (c, a, b)
    time = _time_of_day(match)
    return _midnight(*orders[0]) + time, _midnight(*orders[1]) + time


def _midnight(year: str, month: str, day: str) -> float:
    if len(year) == 2:
        year = ("19" if year >= "69" else "20") + year  # POSIX's rule
    try:
        moment = datetime.datetime(int(year), _MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return nan
    return (moment - _EPOCH).total_seconds() if len(year) == 4 else nan


def _time_of_day(match: re.Match[str]) -> float:
    if not match["hour"]:
        return 0.0
    hour = int(match["hour"])
    if hour > 24:
        return nan
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    seconds = hour * 3600 + int(match["minute"]) * 60 + float(match["second"] or 0)
    if zone := match["zone"]:
        seconds -= int(zone) * 3600 + int(zone[0] + (match["zone_minutes"] or "0")) * 60
    return seconds
