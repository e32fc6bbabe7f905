import numpy as np
import pytest
from sklearn.datasets import make_classification, make_friedman1
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import ensemblekit as ek
from ensemblekit_plugins import Linear, Selection, Stacking, Stump, Tree

X, Y = make_friedman1(400, 5, noise=1, random_state=0)


def test_stacking_matches_the_same_steps_done_in_scikit_learn():
    def ridge():
        return make_pipeline(StandardScaler(), Ridge(1))

    time, members = np.arange(len(X)), [ridge(), DecisionTreeRegressor(max_depth=1)]
    rows = ek.Rows(ek.Table.of(X), ek.Numbers(Y), np.ones(len(X)))
    rows.table.store.fields["time"] = time.astype(float)
    folds = ek.k_folds(rows, 4, seed=0)  # with time, these depend on no seed, and leave the first fifth out
    held_out = [np.concatenate([each.fit(X[a], Y[a]).predict(X[b]) for a, b in folds]) for each in members]
    top = ridge().fit(np.column_stack(held_out), Y[80:])
    expected = top.predict(np.column_stack([each.fit(X, Y).predict(X) for each in members]))

    model = ek.fit(ek.Ensemble(learner=(Linear(), Stump()), combiner=Stacking(folds=4)), X, Y, time=time)
    np.testing.assert_allclose(model.predict(X), expected, rtol=1e-6)
    np.testing.assert_allclose(model.member_weights, top[1].coef_ / top[0].scale_, rtol=1e-6)


@pytest.mark.parametrize("combiner", [Stacking(), Selection()])
@pytest.mark.parametrize("classes", [0, 2, 4])
def test_a_member_that_only_memorises_gets_little_weight(combiner, classes):
    x, y = np.column_stack([X, np.random.default_rng(0).random(len(X))]), Y
    if classes:
        y = np.argsort(np.argsort(Y)) * classes // len(Y)
    weights = ek.fit(
        ek.Ensemble(learner=(Tree(columns=["x5"]), Linear()), combiner=combiner), x, y
    ).member_weights
    assert abs(weights[0]) < 0.1
    # With ordered classes, a top learner also reads each class from the evidence for its neighbours.
    assert (0.2 if classes > 2 else 0.7) < weights[1] < 1.2


@pytest.mark.parametrize("combiner", [Stacking(), Selection()])
def test_a_linear_blend_of_trees_is_trees(combiner):
    model = ek.fit(ek.Ensemble(learner=(Stump(), Tree(max_depth=4), Tree()), combiner=combiner), X, Y)
    np.testing.assert_allclose(model.fitted.trees().predict(model.schema.encode(X))[:, 0], model.predict(X))


def test_passthrough_shows_the_columns_to_any_learner_on_top():
    def error(**options):
        top = Stacking(learner=ek.Ensemble(learner="tree", combiner="bagging", rounds=20), **options)
        model = ek.fit(ek.Ensemble(learner=Stump(), combiner=top), X[:300], Y[:300])
        assert model.fitted.trees() is None
        return np.std(model.predict(X[300:]) - Y[300:])

    assert error(passthrough=True) < 0.7 * error()


def test_selection_finds_the_best_blend_and_never_runs_the_rest():
    x = np.random.default_rng(0).normal(size=(2000, 3))
    y = np.sqrt(3) * x[:, 0] + x[:, 1]  # (1 - w)^2 * 3 + w^2 is least at 3/4
    learners = tuple(Linear(columns=[f"x{j}"]) for j in range(3))
    model = ek.fit(ek.Ensemble(learner=learners, combiner=Selection()), x, y)
    np.testing.assert_allclose(model.member_weights, [0.75, 0.25, 0], atol=0.03)
    assert len(model.ensemble.combined.average.members) == 2
    figures = model.fitted.diagnostics()["Selected members"]["held-out rmse"]
    np.testing.assert_allclose(figures, [1, np.sqrt(3), 2, np.sqrt(0.75)], rtol=0.05)


def test_selection_raises_a_metric_of_which_more_is_better():
    x, y = make_classification(300, random_state=0)
    learners = (Linear(columns=["x0"]), Linear())
    model = ek.fit(ek.Ensemble(learner=learners, combiner=Selection(metric="auc")), x, y)
    figures = model.fitted.diagnostics()["Selected members"]["held-out auc"]
    assert figures[2] >= figures[1] > 0.9 > figures[0]
