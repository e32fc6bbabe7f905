"""Every bundled spec, command and way in, beside its nearest rival or the cost of reading the data.

    python benchmarks/everything.py [--rows 1000 30000] [--only specs python commands]

This looks for gross gaps. Times are CPU seconds on one thread, and a ratio above 1 means that we are slower.
"""

import argparse
import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir
from functools import cache, partial
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before the libraries read them

import lightgbm
import pandas as pd
import polars as pl
from measure import hardware, print_header, print_row
from sklearn import ensemble, inspection, model_selection
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from tables import generate

import ensemblekit as ek
from ensemblekit.sklearn import EnsembleClassifier, EnsembleRegressor
from ensemblekit.spec.sources import bundled_specs

COLUMNS = 12
ROUNDS = (
    10  # on both sides, for specs with a fixed number: scikit-learn would take many minutes over them all
)
BOOSTER = """
model: {learner: {type: tree, max_leaves: 31, min_leaf: 20, bins: 255}, updater: gradient, rounds: 100}
"""  # LightGBM's defaults


def cpu_now():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@cache  # several rows share a rival
def cpu_seconds(call, warm):
    """Return the best of up to five runs. Unless `warm`, an untimed run first loads modules and kernels."""
    if not warm:
        call()
    times = []
    while len(times) < 5 and sum(times) < 0.2:
        start = cpu_now()
        call()
        times.append(cpu_now() - start)
    return min(times)


def shortened(plain):
    """Return a spec with every fixed number of rounds cut to ROUNDS."""
    if isinstance(plain, list):
        return [shortened(each) for each in plain]
    if not isinstance(plain, dict):
        return plain
    cut = {"rounds": ROUNDS} if "rounds" in plain and "early_stopping" not in plain else {}
    return {key: shortened(value) for key, value in plain.items()} | cut


def light(kind=lightgbm.LGBMClassifier, **options):
    return kind(verbose=-1, n_jobs=1, **options)


def rivals_of_specs():
    def bagging(**options):
        return ensemble.BaggingClassifier(n_estimators=ROUNDS, **options)

    def adaboost(leaves):
        return ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_leaf_nodes=leaves), n_estimators=ROUNDS)

    members = [
        ("linear", LogisticRegression()),
        ("knn", KNeighborsClassifier(10, algorithm="brute")),
        ("forest", ensemble.RandomForestClassifier(ROUNDS, max_features=0.33)),
        ("booster", ensemble.HistGradientBoostingClassifier(max_iter=ROUNDS, max_leaf_nodes=16)),
    ]
    forest, stack = ensemble.RandomForestClassifier(ROUNDS), ensemble.StackingClassifier(members)
    eight_leaves, regression_tree = adaboost(8), DecisionTreeRegressor(min_samples_leaf=2)
    return {
        "adaboost": eight_leaves,
        "adaboost_r2": ensemble.AdaBoostRegressor(regression_tree, n_estimators=ROUNDS),
        "bagging": bagging(),
        "boosting_tree": ensemble.GradientBoostingClassifier(n_estimators=ROUNDS),
        "cascade": forest,
        "extra_trees": ensemble.ExtraTreesClassifier(ROUNDS, max_features=0.5),
        "gentle_adaboost": adaboost(4),
        "pasting": bagging(bootstrap=False, max_samples=0.3),
        "random_forest": forest,
        "random_subspaces": bagging(bootstrap=False, max_features=0.5),
        "real_adaboost": eight_leaves,
        "rejection_cascade": adaboost(2),
        "selection": stack,
        "stacking": stack,
        "voting": ensemble.VotingClassifier(members[:3], voting="soft"),
    }


def specs(rows):
    """Fit each bundled spec to an array and predict as many rows. LightGBM stands in where none is alike."""
    split = generate("dense", rows, COLUMNS, 2)
    X, labels, new = split.X, split.y, split.X_test[:rows]
    numbers = generate("dense", rows, COLUMNS, 0).y

    def ours(spec, y):
        ek.fit(spec, X, y).predict(new)

    @cache
    def theirs(rival, classes):
        return lambda: rival.fit(X, labels if classes else numbers).predict(new)

    rivals, otherwise = rivals_of_specs(), light()
    for name in bundled_specs():
        spec = ek.as_spec(shortened(ek.as_spec(name).to_dict()))
        classes, rival = "classification" in spec.kinds, rivals.get(name, otherwise)
        run = partial(ours, spec, labels if classes else numbers)
        yield f"`{name}`", run, type(rival).__name__, theirs(rival, classes)


def write_files(rows):
    """Write a table with categories, a spec and its model to the current folder."""
    split = generate("categorical", rows, COLUMNS, 2)
    frame = split.X.assign(y=split.y)
    frame.to_csv("data.csv", index=False)
    frame.to_parquet("data.parquet")
    Path("booster.yaml").write_text(BOOSTER)
    model = ek.fit("booster.yaml", frame, "y")
    model.save("model.ek")
    return split.X, split.y, model


def python(rows):
    """Use one booster in every way that Python offers, beside LightGBM with the same settings."""
    frame, y, model = write_files(rows)
    dense = generate("dense", rows, COLUMNS, 0)
    X, spec, polars = dense.X, model.spec.model, pl.from_pandas(frame)
    rival = light().fit(frame, y)
    booster, on_array = rival.booster_, light(lightgbm.LGBMRegressor).fit(X, dense.y).booster_
    regressor, classifier = EnsembleRegressor(spec).fit(X, dense.y), EnsembleClassifier(spec).fit(frame, y)
    forest = ek.fit(ek.as_spec("random_forest").override({"model.rounds": ROUNDS}), X, dense.y)
    their_forest = ensemble.RandomForestRegressor(ROUNDS, max_features="sqrt").fit(X, dense.y)
    one, few, record = frame[:1], frame[:500].astype({"x1": float}), frame.iloc[0].to_dict()

    def fit_array():
        light(lightgbm.LGBMRegressor).fit(X, dense.y)

    def fit_frame():
        light().fit(frame, y)

    def read(path):
        kinds = dict.fromkeys(frame.select_dtypes("category"), "category")
        table = pd.read_csv(path, dtype=kinds) if path.endswith("csv") else pd.read_parquet(path)
        return table.drop(columns="y")

    predict_frame, predict_one = partial(booster.predict, frame), partial(booster.predict, one)
    beside_lightgbm = {
        "fit, array": (lambda: ek.fit(spec, X, dense.y), fit_array),
        "fit, pandas": (lambda: ek.fit(spec, frame, y), fit_frame),
        "fit, Polars": (lambda: ek.fit(spec, polars, y), fit_frame),
        "fit, CSV": (lambda: ek.fit(spec, "data.csv", "y"), lambda: light().fit(read("data.csv"), y)),
        "fit, Parquet": (
            lambda: ek.fit(spec, "data.parquet", "y"),
            lambda: light().fit(read("data.parquet"), y),
        ),
        "`EnsembleRegressor.fit`, array": (lambda: regressor.fit(X, dense.y), fit_array),
        "`EnsembleClassifier.fit`, pandas": (lambda: classifier.fit(frame, y), fit_frame),
        "`cross_validate`": (
            lambda: ek.cross_validate(spec, frame, y),
            lambda: model_selection.cross_val_predict(light(), frame, y, method="predict_proba"),
        ),
        "predict, array": (lambda: regressor.model_.predict(X), lambda: on_array.predict(X)),
        "predict, pandas": (lambda: model.predict(frame), predict_frame),
        "predict, CSV": (lambda: model.predict("data.csv"), lambda: booster.predict(read("data.csv"))),
        "`EnsembleClassifier.predict`": (lambda: classifier.predict(frame), predict_frame),
        "one row, array": (lambda: regressor.model_.predict(X[:1]), lambda: on_array.predict(X[:1])),
        "one row, pandas": (lambda: model.predict(one), predict_one),
        "one row, dict": (lambda: model.predict(record), predict_one),
        "one row, `EnsembleClassifier`": (lambda: classifier.predict(one), lambda: rival.predict(one)),
        "save": (lambda: model.save("again.ek"), lambda: booster.save_model("model.txt")),
        "load": (lambda: ek.load("again.ek"), lambda: lightgbm.Booster(model_file="model.txt")),
        "`shap`, 500 rows": (lambda: ek.shap(model, few), lambda: booster.predict(few, pred_contrib=True)),
        "`permutation_importance`, 500 rows": (
            lambda: ek.permutation_importance(model, few, y[:500]),
            lambda: inspection.permutation_importance(rival, few, y[:500], n_repeats=3),
        ),
        "`partial_dependence`, 500 rows": (
            lambda: ek.partial_dependence(model, few, "x1"),
            lambda: inspection.partial_dependence(rival, few, ["x1"], grid_resolution=25),
        ),
    }
    for what, (ours, theirs) in beside_lightgbm.items():
        yield what, ours, "LightGBM", theirs
    pickled = Path("forest.pickle")
    yield (
        "save, forest",
        lambda: forest.save("forest.ek"),
        "pickle",
        lambda: pickled.write_bytes(pickle.dumps(their_forest)),
    )
    yield (
        "load a forest, predict a row",
        lambda: ek.load("forest.ek").predict(X[:1]),
        "pickle",
        lambda: pickle.loads(pickled.read_bytes()).predict(X[:1]),
    )


def commands(rows):
    """Run each command in a new process, beside a new process that only reads the table with pandas."""
    write_files(rows)

    def run(*arguments):
        return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    reading = run("-c", "import pandas; pandas.read_csv('data.csv')")
    for command in [
        "fit booster.yaml data.csv --target y --out fitted.ek",
        "predict model.ek data.csv --out scored.csv",
        "predict model.ek data.csv --reasons 3 --out scored.csv",
        "evaluate model.ek data.csv",
        "compare booster.yaml linear --data data.csv --target y",
        "tune booster.yaml data.csv --target y --trials 3",
        "report model.ek data.csv --out report.html",
        "describe model.ek",
        "export model.ek --out model.onnx",
        "check booster.yaml",
        "plugins",
        "specs",
        "schema",
    ]:
        title = f"`ensemblekit {command.split()[0]}{' --reasons' * ('--reasons' in command)}`"
        yield title, run("-m", "ensemblekit", *command.split()), "pandas.read_csv", reading


def shown(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def main():
    groups = {group.__name__: group for group in (specs, python, commands)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 30_000])
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    print(f"CPU time on one thread of {hardware()}, {COLUMNS} columns; specs cut to {ROUNDS} fixed rounds.")
    print_header("What", "Beside", *(cell for rows in options.rows for cell in (f"{rows:,} rows", "Ratio")))
    for name in options.only:
        table = {}
        for rows in options.rows:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                for what, ours, rival, theirs in groups[name](rows):
                    cells = table.setdefault((what, rival), [])
                    own, other = (cpu_seconds(call, warm=bool(cells)) for call in (ours, theirs))
                    cells += [shown(own), f"{own / other:.2f}"]
        for titles, cells in table.items():
            print_row(*titles, *cells)


if __name__ == "__main__":
    main()
