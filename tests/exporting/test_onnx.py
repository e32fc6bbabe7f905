import json

import attrs
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy.special import expit

import ensemblekit as ek
from ensemblekit.cli import main
from ensemblekit_plugins import Gradient, Log, Squared, Sum, Tree

SMALL = {"type": "tree", "max_leaves": 8}
BOOSTER = {"learner": SMALL, "updater": "gradient", "rounds": 12}
FOREST = {"learner": {"type": "tree", "max_features": "sqrt"}, "combiner": "bagging", "rounds": 10}
ANY_TASK = {
    "tree": {"type": "tree"},
    "leaf": {"type": "tree", "min_leaf": 1000},
    "boosted leaves": BOOSTER | {"learner": {"type": "tree", "min_leaf": 1000}},
    "booster": BOOSTER,
    "vector leaves": BOOSTER | {"learner": SMALL | {"vector_leaves": True}},
    "some columns": BOOSTER | {"columns": ["city", "a"]},
    "stagewise": {"learner": "stump", "updater": "stagewise", "rounds": 8},
    "forest": FOREST,
    "bagged boosters": {
        "learner": BOOSTER,
        "updater": {"type": "bootstrap", "column_share": 0.6},
        "rounds": 3,
    },
    "boosted forests": {"learner": FOREST | {"rounds": 2}, "updater": "gradient", "rounds": 2},
    "weighted mean": {"learner": [BOOSTER, FOREST], "combiner": {"type": "mean", "weights": [3, 1]}},
}
FOR_CLASSES = {
    "samme": {"learner": "stump", "updater": "samme", "rounds": 12},
    "samme_r": {"learner": SMALL | {"l2": 1}, "updater": "samme_r", "rounds": 12},
    "vote": FOREST | {"updater": "bootstrap", "combiner": "vote"},
    "thresholds": {"learner": BOOSTER, "combiner": {"type": "threshold", "folds": 2}},
    "weighted classes": BOOSTER | {"class_weight": "balanced"},
    "balanced forest": FOREST | {"updater": {"type": "bootstrap", "balanced": True}},
}


def make_table(seed, rows=400):
    random = np.random.default_rng(seed)
    a, b, city = random.normal(size=rows), random.integers(0, 9, rows) / 10, random.integers(0, 45, rows)
    colour = random.choice(["red", "green", "bleu clair", "é"], rows)
    frame = pd.DataFrame({"a": a, "colour": colour, "b": b, "city": [f"c{k}" for k in city]})
    signal = a + 2 * b + (colour == "red") + np.sin(city) + random.normal(size=rows) / 3
    return frame.mask(random.random(frame.shape) < 0.1), signal


TRAIN, SIGNAL = make_table(0)
LATER = make_table(1)[0].replace({"c7": "never seen"})
LATER.loc[:1, "a"] = [np.inf, -np.inf]
TARGETS = {
    "numbers": SIGNAL,
    "two": np.where(SIGNAL > 2, "yes", "no"),
    "three": np.digitize(SIGNAL, [0, 2]) * 5,
}


@pytest.fixture
def run(tmp_path):
    """Export a model, and return ONNX Runtime's outputs by name."""

    def run(model, data, **further):
        ek.export(model, path := tmp_path / "model.onnx")
        onnx.checker.check_model(path, full_check=True)
        session = onnxruntime.InferenceSession(path)
        feed = {name: values[:, None] for name, values in further.items()}
        for each in session.get_inputs():
            if each.name == "X":
                feed["X"] = np.asarray(data, float)
            elif each.type == "tensor(string)":
                feed[each.name] = np.array([[str(cell)] for cell in data[each.name]], object)
            elif each.name not in feed:
                feed[each.name] = data[[each.name]].to_numpy(float)
        return dict(zip([each.name for each in session.get_outputs()], session.run(None, feed), strict=True))

    return run


def assert_same(outputs, model, data):
    if model.classes is None:
        np.testing.assert_allclose(outputs["prediction"], model.predict(data), rtol=0, atol=1e-9)
    else:
        np.testing.assert_allclose(outputs["probabilities"], model.predict_proba(data), rtol=0, atol=1e-9)
        decided = np.ones(len(data), bool)
        if (
            model.ensemble and model.ensemble.balance.sampling_prior is not None
        ):  # undoing it lets rounding break ties
            best = np.sort(model.ensemble.balance.weighted(outputs["probabilities"]))
            decided = best[:, -1] - best[:, -2] > 1e-12
        assert outputs["label"][decided].tolist() == model.predict(data)[decided].tolist()


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, target) for name in ANY_TASK for target in TARGETS]
    + [(name, target) for name in FOR_CLASSES for target in ("two", "three")],
)
def test_the_runtime_agrees(run, name, target):
    model = ek.fit({"model": (ANY_TASK | FOR_CLASSES)[name]}, TRAIN, TARGETS[target])
    assert_same(run(model, LATER), model, LATER)


def test_thresholds_are_exact(run):
    x = 1 + np.arange(40.0)[:, None] * 2**-40
    model = ek.fit("tree", x, np.arange(40) + 0.5)
    cuts = model.fitted.trees().nodes["threshold"]
    later = np.concatenate([x[:, 0], cuts, np.nextafter(cuts, np.inf), [np.nan]])[:, None]
    outputs = run(model, later)
    assert_same(outputs, model, later)
    assert len(set(outputs["prediction"])) == 40


def test_a_vote_that_lands_on_the_threshold(run):
    model = ek.fit(
        {"model": {"learner": FOREST | {"rounds": 4}, "combiner": {"type": "threshold", "at": 0.25}}},
        TRAIN,
        TARGETS["two"],
    )
    assert (model.predict_proba(LATER)[:, 1] == 0.25).any()
    assert_same(run(model, LATER), model, LATER)


def test_an_ensemble_without_members(run):
    xor = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    model = ek.fit({"model": FOR_CLASSES["samme"]}, xor, [False, True, True, False])
    assert not model.members
    assert_same(run(model, xor), model, xor)


@pytest.mark.parametrize("loss", ["poisson", "squared"])
def test_counts_are_rates_times_the_exposure(run, loss):
    years = np.linspace(0.1, 3, len(TRAIN))
    counts = np.random.default_rng(0).poisson(years * np.exp(SIGNAL / 2))
    booster = BOOSTER | {"loss": loss, "updater": {"type": "gradient", "learning_rate": 0.8}}
    model = ek.fit({"model": booster}, TRAIN.assign(years=years), counts, exposure="years")
    later = LATER.assign(years=years[::-1])
    assert (model.predict(later).min() == 0) == (loss == "squared")
    assert_same(run(model, later), model, later)


def test_dates_are_seconds_since_1970(run):
    seconds = np.random.default_rng(0).integers(-3 * 10**9, 5 * 10**9, 3000).astype(float)
    seconds[:3] = [951_782_400, 4_107_542_400, np.nan]  # 29 February 2000, 1 March 2100
    when = pd.Series(pd.to_datetime(seconds, unit="s"))
    y = (when.dt.month + when.dt.day / 3 + when.dt.day_of_week + when.dt.hour / 2).fillna(0.5)
    model = ek.fit("tree", pd.DataFrame({"when": when}), y.to_numpy())
    assert_same(run(model, pd.DataFrame({"when": seconds})), model, pd.DataFrame({"when": when}))


def test_declared_gaps_and_numbered_categories(run):
    frame = pd.DataFrame({"label": np.resize([-999, 1, 2, 3, 4], 90), "code": np.resize([7, 8, np.nan], 90)})
    y = np.where(frame["label"].isin([-999, 4]) ^ (frame["code"] == 8), "a", "b")
    model = ek.fit("tree", frame, y, missing=["-999", "n/a"], categorical=["code"])
    assert run(model, frame)["label_"].tolist() == y.tolist()


def test_categories_are_read_as_a_table_reads_them(run):
    frame = pd.DataFrame({"job": [" Civil servant", "Cook   ", "Cafe\u0301 owner", ""] * 10})
    model = ek.fit("tree", frame, np.arange(40) % 4)
    assert run(model, frame)["label"].tolist() == [0, 1, 2, 3] * 10
    assert run(model, frame[3:4])["label"].tolist() == [3]


class Steep(Log):
    def link(self, scores):
        return super().link(3 * scores)


class Unlinked(ek.Loss):
    kinds, many_classes = ("classification",), True
    value, gradient = Log().value, Log().gradient


class Floored(Squared):
    def link(self, scores):
        return np.floor(scores)


class Spelt(Squared):
    """Uses every function that a formula takes."""

    def link(self, scores):
        smooth = np.logaddexp(scores, 1) + expit(scores) * np.tanh(-scores) + np.log1p(np.square(scores))
        rough = np.expm1(np.clip(scores, -1, 1)) + np.sqrt(abs(scores)) ** 3 * (scores >= 1) - (scores <= 0)
        return np.where(scores < 0.5, smooth, rough) + (scores == 7)


@pytest.mark.parametrize("loss", [Spelt(), "poisson", "squared"])
def test_a_link_and_an_offset_are_written_as_they_are_computed(run, loss):
    train = TRAIN.assign(base=np.random.default_rng(0).random(len(TRAIN)))
    for spec in (BOOSTER | {"loss": loss}, {"learner": "stump", "combiner": "bagging", "rounds": 3}):
        model = ek.fit({"model": spec}, train, np.abs(TARGETS["numbers"]), offset="base")
        assert_same(run(model, train), model, train)


@pytest.mark.parametrize("target", ["two", "three"])
def test_a_plugins_link_is_recognised(run, target):
    model = ek.fit({"model": BOOSTER | {"loss": Steep()}}, TRAIN, TARGETS[target])
    assert_same(run(model, LATER), model, LATER)
    model = ek.fit({"model": BOOSTER | {"loss": Unlinked()}}, TRAIN, TARGETS[target])
    assert {name: out.tolist() for name, out in run(model, LATER).items()} == {
        "label": model.predict(LATER).tolist()
    }


@attrs.frozen(eq=False)
class Doubled(ek.Model):
    model: ek.Model

    def predict(self, table):
        return 2 * self.model.predict(table)

    def score_trees(self):
        return self.model.score_trees()


class Doubling(Sum):
    def combine(self, record, recipe):
        return Doubled(super().combine(record, recipe))


@pytest.mark.parametrize(
    ("model", "target", "part"),
    [
        ({"type": "knn"}, "two", "learner `knn`"),
        ({"learner": [SMALL, "linear"], "combiner": "mean"}, "two", "learner `linear`"),
        (BOOSTER | {"learner": "linear"}, "numbers", "learner `linear`"),
        (BOOSTER | {"transform": "pca"}, "two", "transform `pca`"),
        ({"learner": ["stump", "tree"], "combiner": "cascade"}, "two", "combiner `cascade`"),
        ({"learner": [BOOSTER, FOREST], "combiner": "vote"}, "two", "combiner `vote`"),
        (FOREST | {"updater": "bootstrap", "combiner": "median"}, "numbers", "combiner `median`"),
        ({"learner": BOOSTER, "updater": "samme", "rounds": 2}, "two", "updater `samme`"),
        ({"learner": BOOSTER, "combiner": "calibrated"}, "two", "combiner `calibrated`"),
        ({"learner": "stump", "combiner": "conformal"}, "numbers", "combiner `conformal`"),
        ({"learner": ["stump", "tree"], "combiner": "stacking"}, "two", "combiner `stacking`"),
        (BOOSTER | {"loss": Floored()}, "numbers", "loss `Floored`"),
        (
            ek.Ensemble(learner=Tree(), updater=Gradient(), combiner=Doubling(), rounds=2),
            "numbers",
            "`Doubling`",
        ),
    ],
)
def test_what_cannot_be_reproduced_is_refused(tmp_path, model, target, part):
    model = ek.fit({"model": model}, TRAIN, TARGETS[target])
    with pytest.raises(ek.EnsembleKitError, match=part):
        ek.export(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_command(tmp_path, capsys):
    saved, out = str(tmp_path / "model.ek"), str(tmp_path / "model.onnx")
    ek.fit({"model": BOOSTER}, TRAIN, TARGETS["two"]).save(saved)
    assert main(["export", saved, "--out", out]) == 0
    document = onnx.load(out)
    described = {each.key: json.loads(each.value) for each in document.metadata_props}
    assert described["classes"] == ["no", "yes"]
    assert described["columns"] == [each.name for each in document.graph.input] == list(TRAIN)
    assert main(["export", saved, "--out", saved]) == 1
    assert "also an input" in capsys.readouterr().err
