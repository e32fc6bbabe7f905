"""Gradient boosting beside its rivals: fit, batch prediction, peak memory and held-out loss."""

import gc
import json
import sys
import time
from functools import partial

import measure
import tables
from boosters import BOOSTERS

GENERATED = [
    "dense-1000x10-2",
    "dense-10000x28-2",
    "dense-100000x28-2",
    "dense-1000000x28-2",
    "dense-5000000x5-0",
    "dense-30000x300-2",
    "dense-2000x1000-0",
    "dense-50000x28-10",
    "onehot-100000x204-2",
    "categorical-100000x20-2",
    "gaps-100000x28-0",
]
SHORT = [
    "dense-10000x28-2",
    "dense-1000000x28-2",
    "dense-30000x300-2",
    "dense-2000x1000-0",
    "dense-50000x28-10",
    "adult",
    "abalone",
    "covertype_binary",
]


def on_one_table(name, threads):
    """Runs in a process of its own, so that no table inherits another's memory."""
    split, memory, first_times = tables.load(name), {}, {}
    few = slice(0, None, 1 + len(split.y) // 2000)
    small = tables.Split(split.X[few].copy(), split.y[few], None, None, split.classes)
    if split.classes and len(set(small.y)) < split.classes:
        small = split
    fits = {library: partial(booster, split, threads) for library, booster in BOOSTERS.items()}
    predictors = {}
    for library, booster in BOOSTERS.items():
        booster(small, threads)[0](split.X_test[:1000])  # imports, and loads compiled code
        gc.collect()
        start = time.perf_counter()
        memory[library], (predictors[library], _) = measure.added_memory(fits[library])
        first_times[library] = time.perf_counter() - start
    # Only those within reach of the lead are worth timing again.
    lead = min(seconds for library, seconds in first_times.items() if library != "ours")
    again = {
        library: fit
        for library, fit in fits.items()
        if first_times[library] < 1.4 * lead or library == "ours"
    }
    later_times, _ = measure.best_times(again, seconds=1.0)
    fit_times = {
        library: min(seconds, later_times.get(library, seconds)) for library, seconds in first_times.items()
    }
    calls = {library: partial(predict, split.X_test) for library, predict in predictors.items()}
    predict_times, outputs = measure.best_times(calls, seconds=0.2)
    losses = {library: split.loss(each) for library, each in outputs.items()}
    return {"fit": fit_times, "predict": predict_times, "memory": memory, "loss": losses}


def run(threads, short):
    names = [*GENERATED, *tables.real_names()]
    measure.print_header(
        "Table", "Fit, s", "Fastest rival", "Fit, times faster", "Than LightGBM", "Predict, times faster",
        "Memory, MB", "LightGBM's", "Loss over LightGBM's",
    )  # fmt: skip
    fits, predictions = [], []
    for name in (name for name in names if name in SHORT or not short):
        found = measure.in_new_process(__file__, name, threads)
        print(name, json.dumps(found), file=sys.stderr)  # every library's figures
        fit, predict, memory, loss = (found[key] for key in ("fit", "predict", "memory", "loss"))
        rival = min((library for library in fit if library != "ours"), key=fit.get)
        fits.append(fit[rival] / fit["ours"])
        predictions.append(min(predict["xgboost"], predict["lightgbm"]) / predict["ours"])
        measure.print_row(
            name, f"{fit['ours']:.3g}", rival.replace("_", " "), f"{fits[-1]:.1f}",
            f"{fit['lightgbm'] / fit['ours']:.1f}", f"{predictions[-1]:.1f}", f"{memory['ours']:.0f}",
            f"{memory['lightgbm']:.0f}", f"{loss['ours'] / loss['lightgbm']:.3f}",
        )  # fmt: skip
    means = [f"**{measure.geometric_mean(each):.1f}**" for each in (fits, predictions)]
    measure.print_row("**geometric mean**", "", "", means[0], "", means[1], "", "", "")


if __name__ == "__main__":
    print(json.dumps(on_one_table(sys.argv[1], int(sys.argv[2]))))
