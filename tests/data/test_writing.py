import csv
import datetime
import decimal
import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ensemblekit.base.errors import EnsembleKitError
from ensemblekit.base.files import atomic_write, check_destination
from ensemblekit.data import write_table, writing
from ensemblekit.data.sources import base

FORMULAS = ["=1+1", "@SUM(A1)", "-2+3", "+cmd|x", "\t=A1", "--A1"]
HARMLESS = ["-3", "+", "-", "-1.5e-3", "a=b", 'say "a,b"\nthen', " 007 ", "", "#1", "é", "a\\b"]


@pytest.fixture(params=[writing.SMALL_BATCH, 0])
def either_writer(request, monkeypatch):
    monkeypatch.setattr(writing, "SMALL_BATCH", request.param)


def test_csv_escapes_formulas_and_nothing_else(tmp_path, either_writer):
    write_table([{"=name": np.array(FORMULAS)}, {"=name": HARMLESS}], path := tmp_path / "out.csv")
    with path.open(newline="", encoding="utf-8") as file:
        assert [cell for (cell,) in csv.reader(file)] == [
            "'" + each for each in ["=name", *FORMULAS]
        ] + HARMLESS


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_values_round_trip(name, tmp_path, either_writer):
    random = np.random.default_rng(0)
    floats = random.normal(size=200) * 10.0 ** random.integers(-300, 300, 200)
    columns = {"p": floats, "gappy": np.where(floats > 0, floats, np.nan), "n": np.arange(200) + 2**60}
    columns |= {"flag": floats > 0, 'a "b"': np.where(floats > 0, "x", "y, z")}
    path = tmp_path / name
    write_table([{key: each[part] for key, each in columns.items()} for part in (np.s_[:9], np.s_[9:])], path)
    if name.endswith("parquet"):
        found = pd.read_parquet(path)
    else:
        exact = dict.fromkeys(["p", "gappy"], lambda cell: float(cell or "nan"))  # pandas 2 rounds
        found = pd.read_csv(path, sep="\t" if "tsv" in name else ",", converters=exact)
    pd.testing.assert_frame_equal(found, pd.DataFrame(columns), check_exact=True)


def test_large_batches_are_spelled_as_small_ones(capsys, monkeypatch):
    random = np.random.default_rng(0)
    floats = np.r_[random.normal(size=300) * 10.0 ** random.integers(-9, 20, 300), 0, -0.0, 1, np.inf, 1e-4]
    batch = {"p": floats, "n": np.arange(305), "label": np.where(floats > 0, "é", "a,b")}
    write_table([batch], None)
    small = capsys.readouterr().out
    monkeypatch.setattr(writing, "SMALL_BATCH", 0)
    write_table([batch], None)
    assert capsys.readouterr().out == small


def test_parquet_keeps_kept_columns_as_they_are(read, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_CELLS", 16)
    moment = datetime.datetime(2024, 1, 2, 3, 4, 5)
    values = {
        "a": 1.5,
        "text": "=1+1",
        "big": 2**60 + 1,
        "flag": True,
        "day": moment.date(),
        "moment": moment,
        "zoned": moment.replace(tzinfo=datetime.UTC),
        "money": decimal.Decimal("1.10"),
        "list": [1, 2],
        "wait": datetime.timedelta(days=2),
    }
    table = pa.table({name: [None, None, value, None, value] for name, value in values.items()})
    pq.write_table(table, tmp_path / "in.parquet")
    batches = read({"a": [1, 2], "wait": [1, 2], "y": [0, 1]}).schema.batches(
        tmp_path / "in.parquet", keep=list(values)
    )
    write_table((batch.kept for batch in batches), tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == table.to_pydict()


def test_standard_output(capsys):
    write_table([{"a": np.array([1, 2]), "b": np.array([None, "x"])}], None)
    assert capsys.readouterr().out == "a,b\n1,\n2,x\n"


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_an_interruption_leaves_the_old_file_and_nothing_else(name, tmp_path):
    def batches():
        yield {"a": np.arange(3)}
        raise KeyboardInterrupt

    (path := tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(batches(), path)
    assert path.read_text() == "old" and os.listdir(tmp_path) == [name]


def test_a_full_disk_is_named(tmp_path):
    with pytest.raises(EnsembleKitError, match="No space left"), atomic_write(tmp_path / "out"):
        raise OSError(28, "No space left on device")
    assert not os.listdir(tmp_path)


def test_links_and_permissions_are_kept(tmp_path):
    real, link, new, usual = (tmp_path / name for name in ("real", "link", "new", "usual"))
    real.touch(0o600)
    usual.touch()
    link.symlink_to(real)
    for path in (link, new):
        with atomic_write(path) as temporary:
            temporary.write_text("text")
    assert link.is_symlink() and real.read_text() == "text" and real.stat().st_mode & 0o777 == 0o600
    assert new.stat().st_mode == usual.stat().st_mode


def test_a_bad_destination_is_found_before_any_work(tmp_path):
    (data := tmp_path / "data.csv").touch()
    (tmp_path / "alias.csv").symlink_to(data)
    faults = {tmp_path: "a folder", tmp_path / "no" / "out": "no folder", tmp_path / "alias.csv": "an input"}
    for path, message in faults.items():
        with pytest.raises(EnsembleKitError, match=message):
            check_destination(path, [np.eye(2), "a_spec_name", data])
    check_destination(tmp_path / "out.csv", [data])
    assert sorted(os.listdir(tmp_path)) == ["alias.csv", "data.csv"]


EXACT = {
    "huge": pa.array([5, None, 2**64 - 1], pa.uint64()),
    "small": pa.array([None, None, 1], pa.int8()),
    "zoned": pa.array([1, None, 1_700_000_000_123_456_789], pa.timestamp("ns", "Europe/Paris")),
    "wait": pa.array([1, None, 10**10 + 1], pa.duration("ns")),
}
ONLY_ARROW = {
    "clock": pa.array([1, None, 10**10 + 1], pa.time64("ns")),
    "ratio": pa.array([np.nan, None, 0.1], pa.float32()),
    "money": pa.array([1, None, 2], pa.decimal128(12, 2)),
    "pairs": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int8())),
    "text": pa.array(["u", None, ""]),
    "view": pa.array(["u", None, ""], pa.string_view()),
}


@pytest.mark.parametrize("source", ["file", "arrow", "pandas", "polars", "folder"])
def test_kept_columns_keep_their_types_and_every_digit(source, read, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_CELLS", 16)
    columns = EXACT | (ONLY_ARROW if source == "file" else {})
    table = pa.table(columns | {"a": [1, 2, 3]})
    pq.write_table(table, path := tmp_path / "in.parquet")
    parts = {
        "file": lambda: [path],
        "arrow": lambda: [table],
        "pandas": lambda: [pd.read_parquet(path, dtype_backend="numpy_nullable")],
        "polars": lambda: [pl.from_arrow(table)],
        "folder": lambda: pytest.importorskip("ensemblekit.cluster.frames").each_partition(tmp_path),
    }[source]()
    schema = read({"a": [1, 2], "y": [0, 1]}).schema
    kept = [batch.kept for part in parts for batch in schema.batches(part, keep=list(columns))]
    write_table(kept, tmp_path / "out.parquet")
    written, given = pq.read_table(tmp_path / "out.parquet"), pq.read_table(path, columns=list(columns))
    assert written.schema == given.schema
    for name in columns:  # as text, since a NaN equals nothing
        assert str(written[name].combine_chunks()) == str(given[name].combine_chunks())
    if source == "file":
        write_table(kept, tmp_path / "out.csv")
        last = pd.read_csv(tmp_path / "out.csv", dtype=str).iloc[-1]
        assert (last.huge, last.clock) == (str(2**64 - 1), "00:00:10.000000001")
        assert pd.Timestamp(last.zoned).value == 1_700_000_000_123_456_789
