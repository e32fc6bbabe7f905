"""What a model predicts survives any nesting, or the spec is refused."""

import json

import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.cli import main

P90 = {"type": "quantile", "alpha": 0.9}
FOLDED = {"folds": 2}
ANY_TASK = [
    {"combiner": "bagging", "rounds": 2},
    {"combiner": "mean"},
    {"combiner": {"type": "stacking", **FOLDED}},
    {"combiner": {"type": "stacking", "learner": "stump", **FOLDED}},
    {"combiner": {"type": "pool", **FOLDED}},
    {"combiner": {"type": "pool", **FOLDED}, "updater": {"type": "each", "refit": False}},
    {"combiner": {"type": "selection", **FOLDED}},
    {"combiner": "mixture", "rounds": 2},
    {"updater": {"type": "gradient", "learning_rate": 1}, "rounds": 2},
]
FOR_NUMBERS = [*ANY_TASK, {"combiner": "median"}, {"updater": "adaboost_r2", "rounds": 2}]
FOR_CLASSES = [
    *ANY_TASK,
    {"combiner": "vote"},
    {"combiner": {"type": "vote", "soft": True}},
    {"combiner": "cascade"},
    {"combiner": {"type": "calibrated", **FOLDED}},
]
CONFORMAL = {"combiner": {"type": "conformal", **FOLDED}}


def booster(**options):
    return {
        "learner": "stump",
        "updater": {"type": "gradient", "learning_rate": 0.5},
        "rounds": 15,
        **options,
    }


def table(rows, seed):
    random = np.random.default_rng(seed)
    x, z, base = random.random(rows), random.random(rows), random.normal(size=rows)
    targets = {
        "number": 10 * x + random.normal(0, 2, rows),
        "shifted": 10 * x + 3 * base + random.normal(size=rows),
        "count": random.poisson(np.exp(5 * x - 3)) * 1.0,
        "based_count": random.poisson(np.exp(1 + x + base)) * 1.0,
        "rare": 2 * x + random.logistic(size=rows) > 3.3,
        "based_flag": x + base + random.logistic(size=rows) > 0.5,
    }
    return pd.DataFrame({"x": x, "z": z, "base": base}), targets


(TRAIN, TRUTH), (LATER, LATER_TRUTH) = table(1200, 0), table(2000, 1)


def keeps_the_quantile(model):
    covered = (LATER_TRUTH["number"] <= model.predict(LATER)).mean()
    return abs(covered - 0.9) < 0.05 and "pinball" in ek.evaluate(model, LATER, LATER_TRUTH["number"])


def keeps_the_decision(model):
    """A tenth of the rows are rare, so balanced weights put the cut there, as the threshold does."""
    chances, flagged = model.predict_proba(LATER)[:, 1], model.predict(LATER)
    return (
        flagged[chances > 0.13].all() and not flagged[chances < 0.08].any() and chances[flagged].min() < 0.5
    )


def keeps_the_range(model):
    wild = LATER.assign(x=3 * LATER.x - 2)
    return min(column.min() for column in model.predict_columns(wild).values()) >= 0


def keeps_the_intervals(model):
    columns, y = model.predict_columns(LATER), LATER_TRUTH["number"]
    return abs(((columns["lower"] <= y) & (y <= columns["upper"])).mean() - 0.9) < 0.05


def keeps_the_offset(scale):
    def holds(model):
        answer = (lambda rows: model.predict_proba(rows)[:, 1]) if model.has_probabilities else model.predict
        before, after = (scale(answer(LATER.assign(base=base))) for base in (0.0, 1.0))
        return np.abs(after - before - 1).mean() < 0.05

    return holds


def logit(chances):
    return np.log(chances / (1 - chances))


THRESHOLD = {"learner": "linear", "combiner": {"type": "threshold", "at": 0.1}}
MEANINGS = {  # the innermost learners, the ensembles around them, the target, and the test
    "quantile": (
        [booster(loss=P90), {"type": "linear", "loss": P90}],
        FOR_NUMBERS,
        "number",
        keeps_the_quantile,
    ),
    "class weights": ([booster(class_weight="balanced")], FOR_CLASSES, "rare", keeps_the_decision),
    "threshold": ([THRESHOLD], FOR_CLASSES, "rare", keeps_the_decision),
    "range": (
        [booster(loss="poisson"), {"type": "linear", "loss": "poisson"}],
        [*FOR_NUMBERS, CONFORMAL],
        "count",
        keeps_the_range,
    ),
    "intervals": (
        [{"learner": "linear", **CONFORMAL}],
        FOR_NUMBERS + [CONFORMAL] * 12,
        "number",
        keeps_the_intervals,
    ),
    "offset": (
        [booster(), "linear", "stump"],
        [*FOR_NUMBERS, CONFORMAL],
        "shifted",
        keeps_the_offset(np.asarray),
    ),
    "log offset": (
        [booster(loss="poisson"), {"type": "linear", "loss": "poisson"}],
        [*FOR_NUMBERS, CONFORMAL],
        "based_count",
        keeps_the_offset(np.log),
    ),
    "logit offset": (
        [booster(), "linear"],
        FOR_CLASSES[:-4] + FOR_CLASSES[-3:],
        "based_flag",
        keeps_the_offset(logit),
    ),
}


def nested(random, leaves, ensembles, depth):
    if not depth:
        return leaves[random.integers(len(leaves))]
    outer = ensembles[random.integers(len(ensembles))]
    takes_one = "updater" in outer or any(name in str(outer) for name in ("conformal", "calibrated"))
    return {
        **outer,
        "learner": [nested(random, leaves, ensembles, each) for each in (depth - 1, 0)[: 2 - takes_one]],
    }


@pytest.mark.parametrize("meaning", MEANINGS)
def test_random_nests_keep_the_meaning_or_are_refused(meaning):
    (leaves, ensembles, target, holds), kept = MEANINGS[meaning], 0
    options = {"offset": "base"} if "offset" in meaning else {"drop": "base"}
    task = "classification" if TRUTH[target].dtype == bool else "regression"
    for seed in range(25):
        spec = {"model": nested(np.random.default_rng(seed), leaves, ensembles, 3)}
        try:
            model = ek.fit(spec, TRAIN, TRUTH[target], task=task, **options)
        except ek.SpecError:
            continue
        assert holds(model), json.dumps(spec)
        kept += 1
    assert kept >= 2


@pytest.mark.parametrize("name", ["auto", "stacking", "selection"])
def test_the_stacks_take_a_loss(name):
    assert keeps_the_quantile(ek.fit(ek.as_spec(name).override({"model.loss": P90}), TRAIN, TRUTH["number"]))


@pytest.mark.parametrize("combiner", ["stacking", "pool", "selection"])
def test_a_stack_keeps_a_plugins_loss(combiner):
    class Expectile(ek.Loss):
        def value(self, y, scores):
            return self.gradient(y, scores) * (scores - y) / 2

        def gradient(self, y, scores):
            return np.where(scores < y, 0.95, 0.05) * (scores - y)

    members = [booster(loss=Expectile()), {"type": "linear", "loss": Expectile()}]
    model = ek.fit({"model": {"learner": members, "combiner": combiner}}, TRAIN, TRUTH["number"])
    assert (model.predict(LATER) - LATER_TRUTH["number"]).mean() == pytest.approx(2 * 1.14, abs=0.3)
    assert ek.compare(model.spec, TRAIN, TRUTH["number"], folds=2).metric == "loss"


@pytest.mark.parametrize(
    ("model", "target", "cause"),
    [
        ({"learner": [booster(loss=P90), "linear"], "combiner": "mean"}, "number", "different things"),
        ({"learner": [booster(class_weight="balanced"), "linear"], "combiner": "mean"}, "rare", "Only some"),
    ],
)
def test_members_that_disagree_are_refused_unless_the_ensemble_decides(model, target, cause):
    with pytest.raises(ek.SpecError, match=cause):
        ek.fit({"model": model}, TRAIN, TRUTH[target])
    decided = model | ({"class_weight": {}} if target == "rare" else {"combiner": "stacking"})
    answers = ek.fit({"model": decided}, TRAIN, TRUTH[target]).predict(LATER)
    assert answers.mean() == pytest.approx(0 if target == "rare" else 5, abs=0.2)


def test_a_baseline_estimates_what_the_model_does():
    ranked = ek.compare(
        {"bag": {"model": {"learner": booster(loss=P90), **ANY_TASK[0]}}}, TRAIN, TRUTH["number"]
    )
    model = ek.fit({"model": booster(loss=P90)}, TRAIN, TRUTH["number"])
    assert (ranked.metric, ranked.best) == ("pinball", "bag")
    assert model.baseline == pytest.approx(np.quantile(TRUTH["number"], 0.9), abs=0.05)


@pytest.mark.parametrize(
    ("labels", "share", "positive"),
    [
        (("fraud", "legit"), 0.1, "fraud"),
        (("cat", "dog"), 0.45, "dog"),
        (("No", "Yes"), 0.1, "Yes"),
        ((False, True), 0.1, "True"),
        ((1, 2), 0.9, "1"),
        (("a", "b", "c"), 0.1, None),
    ],
)
def test_the_class_of_interest(labels, share, positive):
    y = np.array(labels)[np.where(share > TRAIN.x, 0, 1 + (TRAIN.z > 0.5) * (len(labels) - 2))]
    assert ek.fit("stump", TRAIN, y).description.positive_label == positive
    assert ek.fit("stump", TRAIN, y, positive=labels[1]).description.positive_label == str(labels[1])


def test_metrics_thresholds_and_reasons_follow_the_class_of_interest():
    y, later = (np.where(each["rare"], "fraud", "legit") for each in (TRUTH, LATER_TRUTH))
    tuned = {"model": {"learner": booster(), "combiner": {"type": "threshold", "metric": "f1"}}}
    model, flags = ek.fit(tuned, TRAIN, y), ek.fit(tuned, TRAIN, TRUTH["rare"])
    names = ["f1", "precision", "recall", "average_precision"]
    figures = ek.evaluate(model, LATER, later, metrics=names)
    assert dict(figures) == pytest.approx(
        dict(ek.evaluate(flags, LATER, LATER_TRUTH["rare"], metrics=names)), abs=0.02
    )
    assert "`fraud` as the positive class" in repr(figures) and list(model.classes) == ["fraud", "legit"]
    assert np.corrcoef(model.decision_function(LATER), LATER.x)[0, 1] < 0
    (written,) = ek.predict_batches(model, LATER[LATER.x > 0.9], reasons=1)
    on_x = np.char.startswith(written["reason_1"].astype(str), "x")
    assert on_x.mean() > 0.5 and (written["effect_1"][on_x] > 0).all()

    at = {"model": {"learner": "linear", "combiner": {"type": "threshold", "at": 0.1}}}
    assert (ek.fit(at, TRAIN, y).predict(LATER) == "legit").all()
    assert 0.15 < (ek.fit(at, TRAIN, y, positive="fraud").predict(LATER) == "fraud").mean() < 0.85
    with pytest.raises(ek.SpecError, match="Did you mean `fraud`"):
        ek.fit("stump", TRAIN, y, positive="frauds")
    with pytest.raises(ek.SpecError, match="names a class"):
        ek.fit("stump", TRAIN, TRUTH["number"], positive=1)


def test_an_offset_is_the_logarithm_of_an_exposure():
    X, y, spec = (
        TRAIN[["x", "z"]],
        TRUTH["based_count"],
        {"model": {"type": "linear", "loss": "poisson", "l2": 0}},
    )
    base = TRAIN.base.to_numpy()
    by_offset, by_exposure = ek.fit(spec, X, y, offset=base), ek.fit(spec, X, y, exposure=np.exp(base))
    assert by_offset.predict(X, offset=base) == pytest.approx(
        by_exposure.predict(X, exposure=np.exp(base)), 1e-4
    )
    with pytest.raises(ek.DataError, match="needs each row's offset"):
        by_offset.predict(X)
    with pytest.raises(ek.DataError, match="without an offset"):
        by_exposure.predict(X, exposure=1, offset=1)


@pytest.mark.parametrize(
    ("spec", "target"),
    [
        ({"model": booster(early_stopping=True)}, "based_flag"),
        ({"model": booster(loss=P90)}, "shifted"),
        ({"model": "linear"}, "shifted"),
        (
            {"model": {"learner": "tree", "updater": {"type": "bootstrap", "out_of_bag": True}, "rounds": 9}},
            "shifted",
        ),
    ],
)
def test_an_offset_reaches_every_way_of_asking(spec, target, tmp_path):
    seen, y = [], LATER_TRUTH[target]
    model = ek.fit(spec, TRAIN, TRUTH[target], offset="base", validation=(LATER, y), callbacks=[seen.append])
    if seen:
        assert seen[model.rounds - 1].validation == pytest.approx(model.outputs(model.schema.encode(LATER)))
        assert (seen[model.rounds - 1].model().predict(LATER) == model.predict(LATER)).all()
    if "out_of_bag" in str(spec):
        plain = ek.fit(spec, TRAIN, TRUTH[target] - TRAIN.base, drop="base").out_of_bag[:, 0]
        assert model.out_of_bag[:, 0] == pytest.approx(plain + TRAIN.base, nan_ok=True)
    model.save(tmp_path / "model.ek")
    model, found = ek.load(tmp_path / "model.ek"), ek.shap(model, LATER[:50])
    assert [*model.staged_predict(LATER)][-1] == pytest.approx(model.predict(LATER))
    assert found.columns[-1] == "base" and found.values[:, -1] == pytest.approx(LATER.base[:50])
    assert found.base + found.values.sum(axis=1) == pytest.approx(model.decision_function(LATER[:50]))
    assert next(iter(ek.permutation_importance(model, LATER, y))) == "x"
    assert any("base = " in each for each in next(ek.predict_batches(model, LATER, reasons=1))["reason_1"])
    ek.report(model, LATER[:200], tmp_path / "page.html", target=y[:200])
    assert "Left out" not in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize("name", ["random_forest", "adaboost", "auto", "knn"])
def test_a_classifier_with_no_score_to_shift_refuses_an_offset(name):
    with pytest.raises(ek.SpecError, match="cannot add an `offset`"):
        ek.fit(name, TRAIN, TRUTH["based_flag"], offset="base")


def test_an_offset_of_many_classes_and_an_exposure_of_any_are_refused():
    with pytest.raises(ek.DataError, match="3 classes have one each"):
        ek.fit("linear", TRAIN, np.arange(1200) % 3, offset="base")
    with pytest.raises(ek.DataError, match="give an `offset`"):
        ek.fit("gradient_boosting", TRAIN, np.where(TRUTH["rare"], "a", "b"), exposure="z")


@pytest.mark.parametrize(
    "name", ["gradient_boosting", "linear", "auto", "stacking", "random_forest", "voting"]
)
def test_counts_with_an_exposure_imply_poisson(name):
    X, years, y = TRAIN[["x", "z"]], np.exp(TRAIN.base.to_numpy()), TRUTH["based_count"]
    model = ek.fit(name, X, y, exposure=years)
    assert ek.name_of(model.description.metric) == "poisson_deviance"
    assert (model.description.link == "log") == (name not in ("random_forest", "voting"))
    assert np.abs(model.predict(X, exposure=1) / np.exp(1 + X.x) - 1).median() < (
        0.3 if name in ("random_forest", "voting") else 0.1
    )
    assert ek.fit(name, X, y + 0.5, exposure=years).description.metric is None


def test_a_named_loss_stands_and_specs_are_compared_as_they_are_fitted():
    given = {"data": TRAIN[["x"]], "target": TRUTH["based_count"], "exposure": np.exp(TRAIN.base.to_numpy())}
    assert ek.fit({"model": booster(loss="squared")}, **given).description.link == "identity"
    ranked = ek.compare(["linear", "random_forest"], **given, folds=2)
    assert ranked.metric == "poisson_deviance"
    assert ranked["linear"].score == pytest.approx(
        ek.cross_validate("linear", **given, folds=2)[ranked.metric]
    )


def test_the_command_writes_what_predict_columns_gives(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TRAIN.assign(y=np.where(TRUTH["based_flag"], "churned", "stayed")).to_csv("train.csv", index=False)
    settings = ["--set", "data.offset=base", "--set", "data.positive=churned", "--json"]
    assert main(["fit", "linear", "train.csv", "--target", "y", *settings]) == 0
    assert json.loads(capsys.readouterr().out)["positive"] == "churned"
    assert main(["predict", "model.ek", "train.csv", "--out", "out.csv", "--reasons", "1"]) == 0
    assert "favours `churned`" in capsys.readouterr().err
    columns = pd.DataFrame(ek.load("model.ek").predict_columns("train.csv"))
    pd.testing.assert_frame_equal(pd.read_csv("out.csv").iloc[:, :3], columns, check_dtype=False)


def test_a_saved_member_has_an_offset_just_if_the_fit_does(tmp_path):
    spec = {"model": {"learner": [{"type": "saved", "path": tmp_path / "model.ek"}], "combiner": "mean"}}
    for saved, other in [({"offset": "base"}, {"drop": "base"}), ({"drop": "base"}, {"offset": "base"})]:
        (member := ek.fit("linear", TRAIN, TRUTH["shifted"], **saved)).save(tmp_path / "model.ek")
        assert ek.fit(spec, TRAIN, TRUTH["shifted"], **saved).predict(LATER) == pytest.approx(
            member.predict(LATER)
        )
        with pytest.raises(ek.SpecError, match="both have an `offset`"):
            ek.fit(spec, TRAIN, TRUTH["shifted"], **other)
