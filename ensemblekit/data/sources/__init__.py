"""Where tables come from. Each source gives names and untyped columns, and says where a row is."""

import os
from collections.abc import Sequence
from typing import Any

from ensemblekit.base.errors import DataError
from ensemblekit.data.options import DataOptions
from ensemblekit.data.sources.base import Block, Source, Want
from ensemblekit.data.sources.memory import open_memory, vector

__all__ = ["Block", "Source", "Want", "is_dask", "is_partitioned", "open_source", "vector"]


def is_dask(data: object) -> bool:
    return type(data).__module__.startswith("dask.")


def is_partitioned(data: object) -> bool:
    """Say whether a table is a Dask collection or a folder, either of which may be too large to hold."""
    return is_dask(data) or (
        isinstance(data, str | os.PathLike) and data != "-" and os.path.isdir(os.path.expanduser(data))
    )


def open_source(data: Any, options: DataOptions, expected: Sequence[str], later: bool = False) -> Source:
    """Open an array, a frame, records, or a file, where "-" is standard input.

    The `expected` names help to find a file's header. `later` says that the options were given for another
    file, the training one, so that what this file shows comes first.
    """
    if isinstance(data, Source):
        return data
    if is_partitioned(data):
        raise DataError(
            "This needs one table in one place, not a Dask collection or a folder, whose rows are never "
            "collected unasked. Give one file or, if the rows fit in memory, call `compute()` first."
        )
    if not isinstance(data, str | os.PathLike) and not hasattr(type(data), "read"):
        return open_memory(data, one_record=later)
    from ensemblekit.data.sources.file import open_file

    return open_file(data, options, expected, later)
