"""Laws that hold for any ensemble of trees on any table, tried on seeded random ones."""

import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek

TREE_OPTIONS = {
    "max_depth": (1, 3, 8),
    "max_leaves": (2, 31, 200),
    "min_leaf": (2, 20),
    "max_features": (1, 0.5, "sqrt"),
    "l2": (0, 1, 100),
    "splitter": ("random",),
    "bins": (2, 16, 1000),
    "min_category": (1, 5),
    "vector_leaves": (True,),
}


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def awkward_table(random, rows):
    forms = [
        lambda: random.integers(3, size=rows),
        lambda: random.random(rows) < 0.02,
        lambda: np.ones(rows),
        lambda: random.choice([-np.inf, -1e308, 0, 5e-324, 1, 1e308, np.inf], rows),
        lambda: random.integers(400, size=rows),
        lambda: np.exp(20 * random.normal(size=rows)),
    ]
    frame = pd.DataFrame({"x0": random.normal(size=rows)})
    for j in range(1, pick(random, 2, 5, 12)):
        column = np.where(
            random.random(rows) < pick(random, 0, 0, 0.01, 0.5, 0.99), np.nan, pick(random, *forms)()
        )
        frame[f"x{j}"] = column
    return frame.assign(kind=pd.Categorical(random.integers(pick(random, 2, 9, 300), size=rows)))


def any_ensemble(random, tree, classes, nest):
    name = pick(
        random, "gradient", "stagewise", "bootstrap", *(("samme", "samme_r") if classes else ("adaboost_r2",))
    )
    updater, model = {"type": name}, {"rounds": 6 if nest else 2}
    if name in ("gradient", "bootstrap"):
        updater |= {"row_share": pick(random, 1, 0.5), "column_share": pick(random, 1, 0.5)}
        updater |= {"balanced": bool(classes) and random.random() < 0.2}
    if name in ("gradient", "stagewise"):
        model["loss"] = pick(
            random, *(("log", "exponential") if classes else ("squared", "absolute", "huber"))
        )
    if random.random() < 0.2:
        model["early_stopping"] = {"patience": 2}
    inner = (
        nest
        and random.random() < 0.3
        and any_ensemble(random, tree, 0 if name == "gradient" else classes, False)
    )
    return model | {"updater": updater, "learner": inner or tree}


@pytest.mark.parametrize("seed", range(80))
def test_threads_files_stages_continuing_and_constraints(seed, tmp_path):
    random = np.random.default_rng(seed)
    rows, classes = pick(random, 40, 513, 700, 3000, 17_000), pick(random, 0, 0, 2, 2, 3, 12)
    X = awkward_table(random, rows)
    score = X["x0"].to_numpy() + random.normal(size=rows)
    y = np.argsort(np.argsort(score)) * classes // rows if classes else score * pick(random, 1, 1e9, 1e-9)
    tree = {"type": "tree"} | {
        key: pick(random, *each) for key, each in TREE_OPTIONS.items() if random.random() < 0.3
    }
    if constrained := classes < 3 and random.random() < 0.4:
        tree["monotone"] = {"x0": 1}
    spec = any_ensemble(random, tree, classes, nest=True)
    options = {"task": "classification" if classes else "regression"}
    options |= (
        {"weight": np.exp(random.normal(size=rows) * pick(random, 0.5, 5))} if random.random() < 0.4 else {}
    )

    def answers(model, table=X[:2000]):
        return model.outputs(model.schema.encode(table))

    model = ek.fit({"model": spec}, X, y, threads=1, **options)
    expected = answers(model)
    assert np.isfinite(expected).all()
    shorter = ek.fit({"model": spec | {"rounds": 3}}, X, y, threads=3, **options)
    shorter.save(tmp_path / "model.ek")
    continued = ek.fit({"model": spec}, X, y, threads=2, resume=ek.load(tmp_path / "model.ek"), **options)
    assert np.array_equal(answers(continued), expected)
    for last in list(model.staged_outputs(model.schema.encode(X[:2000])))[-1:]:
        assert last == pytest.approx(expected, abs=1e-9 * np.abs(expected).max())
    if constrained:
        grid = X.iloc[np.repeat(np.arange(20), 50)].assign(x0=np.tile(np.linspace(-3, 3, 50), 20))
        assert np.diff(answers(model, grid)[:, -1].reshape(20, 50)).min() >= -1e-12 * np.abs(expected).max()
