"""How a later file writes its numbers and dates, where the cells at hand do not show it."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from ensemblekit.data.columns import Coded, Column
from ensemblekit.data.notation import DATES, NUMBERS, Notation, Parser
from ensemblekit.data.options import DataOptions
from ensemblekit.data.sources import Source, Want


class Survey:
    """Reads a source once more, if ever asked, so that the style of training is the last resort."""

    def __init__(
        self, source: Source, options: DataOptions, trained: Collection[str | None], bare_commas: bool
    ) -> None:
        self._source, self._options, self._bare_commas = source, options, bare_commas
        self._shown: dict[Notation, dict[int, set[str]]] = {}
        # Where training columns were written in different styles, one column says nothing about another.
        mixed = (each.styles for each in (NUMBERS, DATES) if all(style in trained for style in each.styles))
        self._seen = {style for styles in mixed for style in styles}

    def advise(self, parser: Parser, columns: Mapping[int, Column], whole: bool) -> None:
        """Let the parser of these columns know of the others, and of the other blocks."""

        def style(column: Coded, notation: Notation) -> str | None:
            if notation not in self._shown:
                self._shown[notation] = self._survey(columns, notation)
            shown = self._shown[notation]
            own = next((shown[j] for j, each in columns.items() if each is column), set())
            table = self._seen.union(*shown.values()).intersection(notation.styles)
            if len(styles := own or table) == 1:
                return next(iter(styles))
            # A file that has come to be separated by commas has left its decimal commas behind.
            moved = self._bare_commas and self._source.delimiter == "," and notation is NUMBERS
            return "point" if moved and not styles and "," not in "".join(column.texts) else None

        parser.seen = self._seen
        if not (whole and self._source.typed):
            parser.elsewhere = style

    def _survey(self, used: Collection[int], notation: Notation) -> dict[int, set[str]]:
        source, shown = self._source, defaultdict[int, set[str]](set)
        wanted: dict[int, Want] = dict.fromkeys(used if source.typed else range(source.width), "values")
        for block in source.blocks(wanted):
            parser = Parser((), self._options, source.place, pointed=block.pointed_in(block.columns))
            for j, column in block.columns.items():
                shown[j] |= parser.evidence(column, notation)
        return shown
