"""Measure reading and scoring tables: python benchmarks/reading.py [csv] [write] [memory] [frames] [stream].

csv: a clean file through `read_training`, against `pandas.read_csv`.
write: predictions as CSV, against `DataFrame.to_csv`.
memory: arrays and frames, which are converted with little or no copying.
frames: predicting from a pandas frame, against LightGBM and XGBoost.
stream: peak memory while a file is read in batches and predictions are written, for N rows and 10 N.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from ensemblekit.data import DataOptions, Drift, read_training, write_table
from ensemblekit.data.sources import open_source
from ensemblekit.table.targets import KINDS

OPTIONS = DataOptions(target="y")


def numbers(rows: int, width: int = 28, places: int = 6) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    columns = {f"f{j}": random.normal(size=rows).round(places) for j in range(width)}
    return columns | {"y": random.integers(2, size=rows)}


def long_numbers(rows: int) -> dict[str, np.ndarray]:
    return numbers(rows, 14, places=20)


def integers(rows: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {f"f{j}": random.integers(10 ** (j % 6 + 1), size=rows) for j in range(20)} | numbers(rows, 0)


def mixed(rows: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    columns = {f"count{j}": random.integers(10 ** (j + 1), size=rows) for j in range(3)}
    for size in (3, 12, 40, 3000):
        columns[f"kind{size}"] = np.array([f"kind {i}" for i in range(size)], object)[
            random.integers(size, size=rows)
        ]
    return columns | numbers(rows, 3)


def with_id(rows: int) -> dict[str, np.ndarray]:
    return mixed(rows) | {"order": np.array([f"C{i:08x}" for i in range(rows)], object)}


def with_times(rows: int) -> dict[str, np.ndarray]:
    seconds = np.random.default_rng(0).integers(10**9, size=rows)
    return mixed(rows) | {"time": seconds.astype("datetime64[s]")}


TABLES = {make.__name__: make for make in (numbers, long_numbers, integers, mixed, with_id, with_times)}
TABLES |= {"parsed_times": with_times, "commas": mixed}
PANDAS_OPTIONS = {"parsed_times": {"parse_dates": ["time"]}, "commas": {"sep": ";", "decimal": ","}}


def best(*runs: Callable[[], object], repeats: int = 3) -> list[float]:
    """Return each run's shortest time. The runs take turns, so that a busy machine slows all alike."""
    times = np.empty((repeats, len(runs)))
    for repeat, i in np.ndindex(times.shape):
        start = time.perf_counter()
        runs[i]()
        times[repeat, i] = time.perf_counter() - start
    return times.min(axis=0).tolist()


def parse(path: Path) -> None:
    """Do as much as pandas does: make columns, but no matrix, and look for no ids or leaks."""
    source = open_source(path, OPTIONS, ["y"])
    source.read(dict.fromkeys(range(source.width), "values"))


def time_csv(folder: Path, rows: int, tables: list[str]) -> None:
    import pandas

    path = folder / "clean.csv"
    for name in tables:
        for size in (rows // 1000, rows // 100, rows // 10, rows):
            write_table([TABLES[name](size)], path)
            if name == "commas":
                path.write_bytes(path.read_bytes().translate(bytes.maketrans(b",.", b";,")))
            ours, parsing, theirs = best(
                partial(read_training, path, OPTIONS, {}, KINDS),
                partial(parse, path),
                partial(pandas.read_csv, path, **PANDAS_OPTIONS.get(name, {})),
                repeats=5 if size == rows else 15,
            )
            times = f"{ours * 1e3:.1f} ms, pandas {theirs * 1e3:.1f} ms, ratio {ours / theirs:.2f}"
            print(f"{name:13}{size:>10,} rows: {times}; parsing alone {parsing / theirs:.2f}")


def time_writing(folder: Path, rows: int) -> None:
    import pandas

    for size in (rows // 100, rows):
        shares = np.random.default_rng(0).random(size)
        labels = np.array(["no", "yes"], object)[shares.round().astype(int)]
        columns, path = {"prediction": labels, "p_no": 1 - shares, "p_yes": shares}, folder / "out.csv"
        ours, theirs = best(
            partial(write_table, [columns], path),
            partial(pandas.DataFrame(columns).to_csv, path, index=False),
        )
        print(f"writing {size:>10,} rows: {ours:.3f} s, pandas {theirs:.3f} s, ratio {ours / theirs:.2f}")


def time_frames() -> None:
    import lightgbm
    import tables
    import xgboost

    import ensemblekit as ek

    tree = {"type": "tree", "max_leaves": 31, "min_leaf": 20}
    for name in ("categorical-5000x20-2", "dense-5000x60-2"):
        split = tables.load(name)
        X, later = map(tables.pd.DataFrame, (split.X, split.X_test))
        models = [
            ek.fit({"model": {"learner": tree, "updater": "gradient", "rounds": 100}}, X, split.y),
            lightgbm.LGBMClassifier(verbose=-1).fit(X, split.y),
            xgboost.XGBClassifier(enable_categorical=True).fit(X, split.y),
        ]
        for size in (1, 200, 20_000):
            ours, *rivals = best(*(partial(each.predict_proba, later[:size]) for each in models), repeats=10)
            print(
                f"{name}, {size:,} rows: {ours * 1e3:.2f} ms, {min(rivals) / ours:.1f} times the faster rival"
            )


def time_memory(rows: int) -> None:
    import pandas
    import polars

    random = np.random.default_rng(0)
    for shape in ((1000, 10), (rows // 10, 28), (rows, 28)):
        X, given = random.random(shape, np.float32), {"target": random.integers(2, size=shape[0])}
        (seconds,) = best(partial(read_training, X, DataOptions(), given, KINDS), repeats=10)
        print(f"array {shape}: {seconds * 1e3:.2f} ms")
    encode, row = read_training(X, DataOptions(), given, KINDS).schema.encode, X[:1]
    (seconds,) = best(lambda: [encode(row).rows for _ in range(10_000)], repeats=10)
    print(f"encoding one row: {seconds * 100:.2f} microseconds")
    for make in (numbers, mixed):
        frame = pandas.DataFrame(make(rows))
        frames = {"pandas": frame, "polars": polars.from_pandas(frame)}
        if make is mixed:
            frames["pandas categories"] = frame.astype({name: "category" for name in frame if "kind" in name})
        for name, each in frames.items():
            (seconds,) = best(partial(read_training, each, OPTIONS, {}, KINDS))
            print(f"{make.__name__}, {name}, {rows:,} rows: {seconds * 1e3:.0f} ms")


def measure_stream(folder: Path, rows: int) -> None:
    batch = mixed(rows // 10)
    write_table([mixed(10_000)], folder / "train.csv")
    for suffix in ("csv", "parquet"):
        for repeats in (10, 100):
            write_table([batch] * repeats, folder / f"in.{suffix}")
            print(f"{suffix:8}{rows // 10 * repeats:>11,} rows: ", end="", flush=True)
            subprocess.run([sys.executable, __file__, "--score", folder / f"in.{suffix}"], check=True)


def score(path: Path) -> None:
    """Read and write as `predict` does, with no model in between, and print the peak memory (Linux)."""
    schema = read_training(path.with_name("train.csv"), OPTIONS, {}, KINDS).schema
    start = time.perf_counter()
    batches = schema.batches(path, keep=["kind40"], drift=Drift())
    write_table(
        (each.kept | {"p_1": 1 / (1 + np.exp(each.table.matrix()[:, -1]))} for each in batches),
        path.with_stem("out"),
    )
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(f"{time.perf_counter() - start:.1f} s, peak {peak / 1024:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["csv", "write", "memory", "frames", "stream"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES), help="for csv")
    parser.add_argument("--score", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.score:
        score(arguments.score)
        return
    with tempfile.TemporaryDirectory() as folder:
        if "csv" in arguments.parts:
            time_csv(Path(folder), arguments.rows, arguments.tables)
        if "write" in arguments.parts:
            time_writing(Path(folder), arguments.rows)
        if "frames" in arguments.parts:
            time_frames()
        if "memory" in arguments.parts:
            time_memory(arguments.rows)
        if "stream" in arguments.parts:
            measure_stream(Path(folder), arguments.rows)


if __name__ == "__main__":
    main()
