"""Finding a column by the name that the user gave."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

from ensemblekit.base.errors import DataError, suggest

_SPACING = re.compile(r"[\s_\ufeff\u200b]+")


def loose(name: str) -> str:
    """Return a name without its case and spacing."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", name)).casefold()


def by_position(width: int) -> list[str]:
    """Return the names of columns that have none."""
    return [f"x{j}" for j in range(width)]


class Names:
    """A table's column names. One that differs only in case or spacing matches, if no other does."""

    def __init__(self, names: Sequence[str], title: str) -> None:
        self.names, self._title = names, title
        self._exact: dict[str, list[int]] = {}
        for j, name in enumerate(names):
            self._exact.setdefault(name, []).append(j)
        self._loose: dict[str, list[int]] = {}

    def matches(self, name: str) -> list[int]:
        if name in self._exact:
            return self._exact[name]
        if not self._loose:
            found: dict[str, list[int]] = {}
            for j, each in enumerate(self.names):
                found.setdefault(loose(each), []).append(j)
            self._loose = found  # in one step, since threads share names
        return self._loose.get(loose(name), [])

    def position(self, name: str, purpose: str = "") -> int:
        """Return the position of the one column with this name."""
        found = self.matches(name)
        if not found:
            raise DataError(f"There is no column `{name}`{purpose} in {self._title}.{self._hint(name)}")
        if len(found) > 1:
            raise DataError(
                f"Columns {found[0] + 1} and {found[1] + 1} of {self._title} have a duplicate name, "
                f"`{name}`. Rename or remove one of them."
            )
        return found[0]

    def _hint(self, name: str) -> str:
        if "," in name and all(map(self.matches, name.split(","))):
            return " For several columns, repeat --keep, or write a spec's list in brackets: [a, b]."
        if near := difflib.get_close_matches(loose(name), self._loose, n=1):
            return f" Did you mean `{self.names[self._loose[near[0]][0]]}`?"
        return suggest(name, self.names)
