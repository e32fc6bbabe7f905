"""What looking for copies costs: its share of a default fit of a million rows."""

import time
import warnings

import measure
import numpy as np
import tables

import ensemblekit as ek
from ensemblekit.data import DataOptions, read_training
from ensemblekit.data.screening import screened, with_copies


def run(threads, short):
    warnings.simplefilter("ignore", ek.DataWarning)
    split = tables.load("dense-1000000x28-2")
    ek.fit("gradient_boosting", split.X[:50_000], split.y[:50_000])
    measure.print_header(
        "1,000,000 x 28", "`gradient_boosting`, s", "Screening and finding copies, s", "Share"
    )
    for title, rows in {"no copies": slice(None), "each row twice": np.arange(len(split.y)) // 2}.items():
        X, y = split.X[rows], split.y[rows]
        dataset = read_training(X, DataOptions(), {"target": y}, ("classification",))
        times, _ = measure.best_times({"": lambda dataset=dataset: with_copies(screened(dataset))})
        start = time.perf_counter()
        ek.fit("gradient_boosting", X, y, threads=threads)
        seconds = time.perf_counter() - start
        measure.print_row(title, f"{seconds:.1f}", f"{times['']:.2f}", f"{times[''] / seconds:.1%}")
