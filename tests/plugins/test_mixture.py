import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit_plugins import Em, Linear


def planted(seed, rows=1500):
    """Two linear laws either side of an oblique plane, among columns that are clustered but mean nothing."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 8))
    x[:, 5:] += 4 * random.choice([-1, 1], (rows, 1))
    regime = x[:, 0] + 0.5 * x[:, 3] > 0.3
    return x, np.where(regime, 3 * x[:, 1] + 1, -2 * x[:, 1] + 2 * x[:, 2]), regime, random


def mixture(learner="linear", **options):
    return ek.Ensemble(learner=learner, updater=Em(**options))


@pytest.mark.parametrize("seed", range(3))
def test_two_linear_experts_recover_two_regimes(seed):
    (x, y, _, random), (new, truth, regime, _) = planted(seed), planted(99)
    y = y + 0.2 * random.normal(size=len(y))
    model = ek.fit(mixture(), x, y, seed=seed)
    *experts, gate = model.members
    laws = sorted(each.diagnostics()["Coefficients"]["coefficient"][:4].tolist() for each in experts)
    np.testing.assert_allclose(laws, [[0, 0, -2, 2], [1, 0, 3, 0]], atol=0.07)

    table = model.schema.encode(new)
    agreement = (gate.predict(table).argmax(axis=1) == regime).mean()
    assert max(agreement, 1 - agreement) > 0.97
    average = sum(each.predict(table)[:, 0] for each in experts) / 2
    ours, *rivals = (
        np.std(each - truth) for each in (model.predict(new), ek.fit(Linear(), x, y).predict(new), average)
    )
    assert ours < 0.35 * min(rivals)
    np.testing.assert_allclose(sorted(model.member_weights), [0, regime.mean(), 1 - regime.mean()], atol=0.04)
    assert (np.diff(model.history["log_likelihood"]) > -1e-3).all()
    assert "mean x0" in model.fitted.diagnostics()["Who handles what"]


def test_classes_follow_their_regimes_too():
    (x, y, _, _), (new, truth, _, _) = planted(0), planted(99)
    ours, alone = (
        (ek.fit(each, x, y > 0).predict(new) == (truth > 0)).mean() for each in (mixture(), Linear())
    )
    assert ours > 0.95 > alone + 0.15


def test_a_tree_can_be_the_gate_and_a_category_the_regime():
    x, _, _, random = planted(0)
    frame = pd.DataFrame({"kind": random.choice(list("abc"), len(x)), "x": x[:, 1], "noise": x[:, 5]})
    y = frame["kind"].map({"a": 2, "b": -2, "c": 0}) * frame["x"] + 0.1 * x[:, 2]
    model = ek.fit(mixture(experts=3, gate={"type": "tree", "max_depth": 2}), frame, y.to_numpy())
    assert np.std(model.predict(frame) - y) < 0.15


def test_more_experts_than_rows_and_a_constant_target_are_survived():
    x = np.arange(8.0).reshape(4, 2)
    np.testing.assert_allclose(
        ek.fit(mixture(experts=6), x, np.full(4, 2.5), task="regression").predict(x), 2.5
    )
