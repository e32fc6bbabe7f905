"""What a new AdaBoost rule can override, against the rule written out in NumPy."""

import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit.testing import check_updater
from ensemblekit_plugins import AdaBoost, Stump

random = np.random.default_rng(0)
X = random.normal(size=(300, 3))
Y = (X[:, 0] + X[:, 1] + random.normal(size=300) > 0).astype(int)


class MadaBoost(AdaBoost):
    def reweigh(self, state, margins):
        return state.first * np.exp(-state.accumulate(margins)).clip(max=1)


def test_a_rule_with_its_own_weights_follows_its_formula():
    first = random.uniform(0.5, 2, len(Y))
    model = ek.fit(ek.Ensemble(learner=Stump(), updater=MadaBoost(), rounds=15), X, Y, weight=first)
    signs, scores = 2 * Y - 1, np.zeros(len(Y))
    for alpha, later in zip(model.member_weights, range(1, 16), strict=True):
        answers = np.sign(model.first(later).decision_function(X) - scores)
        error = np.average(answers != signs, weights=first * np.minimum(1, np.exp(-signs * scores)))
        assert alpha == pytest.approx(np.log((1 - error) / error) / 2)
        scores += alpha * answers
    assert "bound" not in model.history.dtype.names


def test_such_a_rule_conforms():
    check_updater(MadaBoost())


@pytest.mark.parametrize("spoil", [np.negative, np.zeros_like, lambda w: w * np.nan, lambda w: w[1:] + 1])
def test_impossible_weights_are_blamed_on_the_rule(spoil):
    class Spoilt(AdaBoost):
        def reweigh(self, state, margins):
            return spoil(state.weights)

    with pytest.raises(ek.PluginError, match=r"`Spoilt`.* round 1.*finite weight"):
        ek.fit(ek.Ensemble(learner=Stump(), updater=Spoilt()), X, Y)


@pytest.mark.parametrize(
    ("spec", "classes"), [("real_adaboost", 2), ("real_adaboost", 4), ("gentle_adaboost", 2)]
)
def test_rules_that_add_confidence_become_sure_of_separable_classes(spec, classes):
    y = np.arange(300) % classes
    x = (y + 0.1 * random.random(300))[:, None]
    assert ek.fit(spec, x, y).predict_proba(x)[np.arange(300), y].min() > 0.99


@pytest.mark.parametrize(
    "factors",
    [
        lambda m: np.exp(-m),
        lambda m: 1 / np.exp(m),
        lambda m: np.where(m > 0, np.exp(-abs(m)), np.e ** (m * -1)),
        lambda m: np.exp(-m.clip(-99, 99)[: len(m)]),
        lambda m: np.exp(0 - m[np.arange(m.shape[0])]),
    ],
)
def test_margins_act_as_an_array(factors):
    class Plain(AdaBoost):
        def reweigh(self, state, margins):
            return state.weights * factors(margins)

    own, usual = (
        ek.fit(ek.Ensemble(learner=Stump(), updater=rule, rounds=10), X, Y) for rule in (Plain(), AdaBoost())
    )
    assert own.member_weights == pytest.approx(usual.member_weights)
