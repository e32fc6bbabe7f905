"""DuckDB, which splits large text files and reads and writes Parquet. Importing it starts threads."""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ensemblekit.arrays import Array
from ensemblekit.data.columns import Coded, code_cells
from ensemblekit.errors import DataError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MAX_KNOWN = 2000
# It must never fetch an extension, nor spill into the working folder.
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}


@contextlib.contextmanager
def connect(failure: str, **config: int) -> Iterator["DuckDBPyConnection"]:
    """Yield a database of its own, so that no two threads share one and a forked process inherits none."""
    import duckdb

    try:
        with duckdb.connect(config={**_CONFIG, **config}) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection
    except duckdb.Error as error:
        raise DataError(f"{failure}: {str(error).splitlines()[0]}") from error
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # DuckDB wraps Ctrl-C
            raise error.__cause__ from None
        raise


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ensemblekit-") as folder:
        yield Path(folder)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """Quote a path to read, in which DuckDB would otherwise expand wildcards."""
    return literal(re.sub(r"[*?\[]", r"[\g<0>]", str(path)))


class TextQuery:
    """Fetches a text column as codes for the cells that a sample holds, and as strings only for the rest."""

    def __init__(self, name: str, sample: Iterable[str | None], null: str | None) -> None:
        cells = [cell for cell in sample if cell and "\0" not in cell]
        known = list(dict.fromkeys(cells))
        self._name, self._null = name, null
        self._known = known[:_MAX_KNOWN] if len(known) <= len(cells) / 2 else []

    def select(self) -> str:
        name = self._name
        if not self._known:
            return f"{name} AS {name}_rest"
        code = f"enum_code(TRY_CAST({name} AS ENUM({', '.join(map(literal, self._known))})))"
        rest = f"if({name}_code = 0, {name}, NULL)"
        return f"coalesce({code}::SMALLINT + 1, 0) AS {name}_code, {rest} AS {name}_rest"

    def column(self, fetched: dict[str, Array]) -> Coded:
        rest = fetched[f"{self._name}_rest"]
        codes = (
            fetched[f"{self._name}_code"].astype(np.int32) if self._known else np.zeros(len(rest), np.int32)
        )
        others = np.flatnonzero(~np.ma.getmaskarray(rest))
        coded = code_cells(np.asarray(rest)[others].tolist())
        codes[others] = coded.codes + (1 + len(self._known))
        return Coded(codes, [self._null, *self._known, *coded.cells]).compact()
