"""Which columns the kernels should try as numbers or dates. A wrong guess costs only time."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import attrs

from ensemblekit.data.sources.base import Want
from ensemblekit.data.spelling import CODE, PLAIN_NUMBER

MARKS = {"point": ".", "comma": ","}
_PLAIN = rf" *+(?!{CODE.pattern} *\Z)(?=.{{1,400}}\Z){PLAIN_NUMBER.pattern} *"
PLAIN = {
    "point": re.compile(_PLAIN, re.ASCII),
    "comma": re.compile(_PLAIN.replace(r"\.", r",(?=\d)"), re.ASCII),
}

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+(?:Z|[+-]\d\d(?::\d\d)?)?)?")
_MANY = 50  # distinct fractions in a sample, which cannot be classes


@attrs.frozen
class Plan:
    wanted: Mapping[int, Want]
    gaps: Collection[str]
    decimal: str
    numbers: list[int]
    dates: list[int]
    texts: list[int]


def plan_columns(sample: Sequence[Sequence[str]], wanted: Mapping[int, Want], gaps: Collection[str]) -> Plan:
    def cells(j: int) -> Iterator[str]:
        return (row[j] for row in sample if row[j].strip() not in gaps)

    def holds_numbers(j: int, decimal: str) -> bool:
        if wanted[j] != "labels":
            return all(map(PLAIN[decimal].fullmatch, firsts[j]))
        distinct = set(cells(j))
        fractions = len(distinct) >= _MANY and MARKS[decimal] in "".join(distinct)
        return fractions and all(map(PLAIN[decimal].fullmatch, distinct))

    firsts = {j: [*itertools.islice(cells(j), 3)] for j, want in wanted.items() if want != "cells"}
    # A missing value such as -99,9 or 9999-12-31 is known by its spelling, which only text keeps.
    spelled = re.search(r"\d[,-]", " ".join(gaps))
    with_commas = not spelled and any("," in cell for each in firsts.values() for cell in each)
    found = {style: [j for j in firsts if holds_numbers(j, style)] for style in [*MARKS][: 1 + with_commas]}
    decimal = max(found, key=lambda style: len(found[style]))
    dated = (j for j, each in firsts.items() if each and all(map(_ISO_DATE.fullmatch, each)))
    dates = [j for j in dated if wanted[j] == "values" and not spelled]
    texts = sorted(wanted.keys() - {*found[decimal], *dates})
    return Plan(wanted, gaps, decimal, found[decimal], dates, texts)
