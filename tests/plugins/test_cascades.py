import attrs
import numpy as np
import pytest
from sklearn.datasets import make_classification, make_moons

import ensemblekit as ek
from ensemblekit_plugins import Cascade, HardRows, Knn, Linear, ViolaJones

X, Y = make_moons(600, noise=0.25, random_state=0)
NEW, NEW_Y = make_moons(3000, noise=0.25, random_state=1)
ASKED, TRAINED = [], []


@attrs.frozen(eq=False)
class WatchedModel(ek.Model):
    model: ek.Model

    def predict(self, table):
        ASKED.append(table.ids)
        return self.model.predict(table)


@attrs.frozen(kw_only=True)
class Watched(Knn):
    def fit(self, job):
        TRAINED.append(job.table.ids)
        return WatchedModel(super().fit(job))


def cascade(learners=("linear", "knn"), updater=None, **options):
    return ek.Ensemble(learner=learners, combiner=Cascade(**options), updater=updater)


def stages(model):
    (table,) = model.fitted.diagnostics().values()
    return table


def test_on_optdigits_a_cascade_keeps_up_with_knn_and_seldom_asks_it(real_table):
    train, test, target = real_table("optdigits")
    model = ek.fit(cascade((Linear(), Watched()), confidence=0.95), train, target)
    alone = ek.fit(Knn(), train, target).predict(test) == test[target]
    ASKED.clear()
    assert (model.predict(test) == test[target]).mean() >= alone.mean() - 0.005
    assert alone.mean() > 0.975
    assert sum(map(len, ASKED)) <= 0.3 * len(test)


def test_a_later_stage_is_run_on_exactly_the_unsure_rows():
    model = ek.fit(cascade((Linear(), Watched()), confidence=0.9), X, Y)
    first, second = (ek.fit(each, X, Y).predict_proba(NEW) for each in (Linear(), Knn()))
    sure = first.max(axis=1) >= 0.9
    ASKED.clear()
    assert np.array_equal(model.predict_proba(NEW), np.where(sure[:, None], first, second))
    model.predict(NEW[sure])
    assert [rows.tolist() for rows in ASKED] == [np.flatnonzero(~sure).tolist()]


def test_the_report_foretells_each_stage_on_new_rows():
    model = ek.fit(
        cascade(("linear", "tree"), confidence=0.9, folds=5), *make_moons(4000, noise=0.25, random_state=2)
    )
    unsure = model.members[0].predict(model.schema.encode(NEW)).max(axis=1) < 0.9
    stage, right = unsure.astype(int), model.predict(NEW) == NEW_Y
    np.testing.assert_allclose(stages(model)["share answered"], np.bincount(stage) / len(NEW), atol=0.04)
    np.testing.assert_allclose(
        stages(model)["accuracy"], [right[stage == k].mean() for k in (0, 1)], atol=0.04
    )
    assert stages(model.first(1))["share answered"].tolist() == [1]


def test_fitted_thresholds_spend_the_stated_accuracy():
    def report(**options):
        table = stages(ek.fit(cascade(("linear", "linear", "knn"), folds=5, **options), X, Y))
        return np.nansum(table["share answered"] * table["accuracy"]), table["share reached"][-1]

    last_alone, _ = report(confidence=1)
    (strict, many), (lax, few) = report(accuracy_loss=0.005), report(accuracy_loss=0.04)
    assert last_alone - strict <= 0.005 + 1e-9
    assert 0.03 < last_alone - lax <= 0.04 + 1e-9
    assert few < many < 0.7


def test_hard_rows_are_judged_on_held_out_outputs():
    TRAINED.clear()
    model = ek.fit(
        cascade(("tree", Watched()), HardRows()), X, Y
    )  # on its own rows, a full tree is never wrong
    assert 0.03 < len(TRAINED[-1]) / len(X) < 0.2
    assert model.history["training_rows"].tolist() == [len(X), len(TRAINED[-1])]


def test_a_stage_that_leaves_no_hard_rows_is_the_last():
    model = ek.fit(cascade(("tree", "knn"), HardRows()), X + 10 * Y[:, None], Y)
    assert model.rounds == 1
    assert "too few hard rows" in model.stop_reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"confidence": 0.9, "accuracy_loss": 0.01}, "not both"),
        ({"confidence": (0.9, 0.8)}, "last stage"),
        ({"learners": ("linear",) * 3, "confidence": (0.9,)}, "first 2 stages"),
        ({"updater": HardRows(), "accuracy_loss": 0.01}, "Give `confidence`"),
    ],
)
def test_contradictions_are_refused(options, message):
    with pytest.raises(ek.SpecError, match=message):
        cascade(**options)


def rejection(rounds=10, stage_rounds=200, **targets):
    stage = ek.Ensemble(learner="stump", updater="gentle", rounds=stage_rounds)
    return ek.Ensemble(learner=stage, updater=ViolaJones(**targets), rounds=rounds)


def test_on_mammography_each_stage_meets_its_targets(real_table):
    train, test, target = real_table("mammography")
    model = ek.fit("rejection_cascade", train, target)
    goal, table = model.spec.model.updater, stages(model)
    assert model.rounds >= 3
    assert (table["recall"] >= goal.recall).all()
    assert (table["false positives"] <= goal.false_positives).all()
    wanted = (test[target] == train[target].value_counts().idxmin()).to_numpy()
    found = model.predict(test) == train[target].value_counts().idxmin()
    # On rows that set no threshold, the stages' targets multiply, to within two standard errors.
    recall, false = goal.recall**model.rounds, goal.false_positives**model.rounds
    assert found[wanted].mean() >= recall - 2 * np.sqrt(recall * (1 - recall) / wanted.sum())
    assert found[~wanted].mean() <= false + 2 * np.sqrt(false * (1 - false) / (~wanted).sum())


RARE, FOUND = make_classification(3000, 8, n_informative=6, weights=[0.85], flip_y=0, random_state=0)


@pytest.mark.parametrize("y", [FOUND, 1 - FOUND])
def test_a_row_is_positive_just_when_every_stage_passes_it(y):
    model = ek.fit(rejection(rounds=4, recall=0.95, false_positives=0.7), RARE, y)
    table, positive = model.schema.encode(RARE), np.bincount(y).argmin()
    passes = [stage.predict(table)[:, positive] >= stage.threshold for stage in model.members]
    assert model.rounds == 4
    assert np.array_equal(model.predict(RARE) == positive, np.all(passes, axis=0))
    assert model.predict_proba(RARE)[:, positive].mean() == pytest.approx(0.15, abs=0.02)


def test_a_stage_stops_at_the_first_size_that_meets_the_targets():
    size = int(ek.fit(rejection(1, false_positives=0.4), RARE, FOUND).history["size"][0])
    assert 1 < size < 200
    assert "missed its target" in ek.fit(rejection(1, size - 1, false_positives=0.4), RARE, FOUND).stop_reason


def test_running_out_of_negatives_keeps_the_finished_stages():
    x = RARE + 50 * FOUND[:, None]
    model = ek.fit(rejection(), x, FOUND)
    assert "negatives ran out after stage 1" in model.stop_reason
    assert np.array_equal(model.predict(x), FOUND)


def test_a_rejection_cascade_needs_two_classes_and_some_of_each():
    with pytest.raises(ek.DataError, match="two classes"):
        ek.fit(rejection(), X, np.arange(len(X)) % 3)
    with pytest.raises(ek.DataError, match="too few rows of the class `True`"):
        ek.fit(rejection(), X, np.arange(len(X)) == 0)
