"""How a later table writes `1,234` or `01/02/2024`: one answer for each column, whatever the batches."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial

import attrs

from ensemblekit.base.caching import cached_property
from ensemblekit.data.columns import Coded, Column
from ensemblekit.data.notation import NUMBERS, Notation, Parser, readings_of
from ensemblekit.data.options import DataOptions
from ensemblekit.data.sources import Source
from ensemblekit.data.spelling import is_number


@attrs.define(slots=False)
class Survey:
    """Reads a source once more, the first time that a block leaves a style in doubt."""

    source: Source
    options: DataOptions
    # The columns that count, and the style of each in training. In any other, 1.2 may be a version.
    witnesses: Callable[[Notation], Mapping[int, str | None]]
    bare_commas: bool
    _shown: dict[Notation, dict[int, set[str]]] = attrs.field(factory=dict, init=False)

    def advise(self, parser: Parser, columns: Mapping[int, Column]) -> None:
        """Settle the styles for the parser of these columns."""
        parser.later_style = partial(self._style, columns)

    def _style(
        self, columns: Mapping[int, Column], column: Coded, notation: Notation, usual: str | None
    ) -> str | None:
        """Return the style that the whole column shows, or else the witnesses, or else the `mode` one."""
        own = readings_of(column, notation, self.options.missing).shows
        if own == {usual}:  # no other cell could overrule both
            return usual
        shown = self._survey(notation)
        styles = own.union(*(each for j, each in shown.items() if columns.get(j) is column))
        declared: str | None = None if usual else getattr(self.options, notation.option)
        if not styles and not declared:
            trained = self.witnesses(notation)
            mixed = {*trained.values()}.issuperset(notation.styles)  # then a column speaks only for its like
            styles = styles.union(*(each for j, each in shown.items() if not mixed or trained[j] == usual))
            if not styles and notation is NUMBERS and self._has_left_its_commas:
                return "point"
        return styles.pop() if len(styles) == 1 else usual or declared

    @cached_property
    def _has_left_its_commas(self) -> bool:
        """Whether commas have gone from the numbers, now that they separate the cells."""
        if not self.bare_commas or self.source.delimiter != ",":
            return False
        blocks = self.source.blocks(dict.fromkeys(range(self.source.width), "values"))
        texts = (each.texts for block in blocks for each in block.columns.values() if isinstance(each, Coded))
        return not any("," in text and is_number(text) for text in itertools.chain.from_iterable(texts))

    def _survey(self, notation: Notation) -> dict[int, set[str]]:
        if notation not in self._shown:
            self._shown[notation] = shown = {j: set[str]() for j in self.witnesses(notation)}
            for block in self.source.blocks(dict.fromkeys(shown, "values")):
                for j, column in block.columns.items():
                    if isinstance(column, Coded):
                        shown[j] |= readings_of(column, notation, self.options.missing).shows
                    elif notation is NUMBERS and j in block.decimals:
                        shown[j].add(block.decimals[j])
        return self._shown[notation]
