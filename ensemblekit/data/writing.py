"""Writing a table, batch by batch, as CSV or Parquet."""

import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ensemblekit.arrays import Array
from ensemblekit.data.sources import duck
from ensemblekit.data.spelling import read_number
from ensemblekit.files import PathLike, atomic_write

Batches = Iterable[Mapping[str, Any]]

_FORMULA = re.compile(r"\s*[=+\-@][+\-]*\s*[^+\-\s]")


def write_table(batches: Batches, path: PathLike | None) -> None:
    """Write batches of named columns to a file, or as CSV to standard output if `path` is None."""
    if path is None:
        _write_csv(batches, sys.stdout.write, ",")
        return
    with atomic_write(path) as temporary:
        if Path(path).suffix.lower() == ".parquet":
            _write_parquet(batches, temporary)
        else:
            with temporary.open("w", encoding="utf-8", newline="") as file:
                _write_csv(batches, file.write, ",")


def _write_csv(batches: Batches, write: Callable[[str], object], delimiter: str) -> None:
    for i, batch in enumerate(batches):
        if not i:
            write(delimiter.join(map(_cell, batch)) + "\n")
        columns = [list(map(_cell, np.asarray(values).tolist())) for values in batch.values()]
        write("".join(delimiter.join(row) + "\n" for row in zip(*columns, strict=True)))


def _cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None or value != value else str(value)
    if _FORMULA.match(value) and np.isnan(read_number(value.strip())).all():
        value = "'" + value
    return '"' + value.replace('"', '""') + '"' if re.search('[",\r\n]', value) else value


def _write_parquet(batches: Batches, path: Path) -> None:
    with duck.connect("the output") as connection, tempfile.TemporaryDirectory() as folder:
        parts = []
        for i, batch in enumerate(batches):
            columns: dict[str, Array] = {name: np.asarray(values) for name, values in batch.items()}
            connection.register("batch", columns)
            parts.append(duck.literal(f"{folder}/{i}.parquet"))
            connection.execute(f"COPY batch TO {parts[-1]}")
        connection.execute(
            f"COPY (FROM read_parquet([{', '.join(parts)}])) TO {duck.literal(str(path))} (FORMAT parquet)"
        )
