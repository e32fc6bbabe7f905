import attrs
import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit.base.threads import Cancelled, cancel_when
from ensemblekit.testing import check_learner
from ensemblekit_plugins import Mlp
from ensemblekit_plugins.learners.mlp.network import chances_of, signals_through
from ensemblekit_plugins.learners.mlp.targets import Targets
from ensemblekit_plugins.learners.mlp.trainer import Trainer

random = np.random.default_rng(0)
X, NEW = random.normal(size=(2, 2000, 4))
SMALL = Mlp(width=32)


def surface(x):
    return x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2])


def test_keeps_the_rules_for_learners():
    check_learner(Mlp(width=8, steps=40))


@pytest.mark.parametrize("classes", [True, False])
def test_gradients_match_finite_differences(classes, monkeypatch):
    monkeypatch.setattr("ensemblekit_plugins.learners.mlp.trainer._WIDEST_WHITENED", 0)
    targets = Targets(np.arange(50) % 3, np.full(3, 1 / 3), None if classes else (0.0, 2.0))
    random = np.random.default_rng(1)
    trainer = Trainer([4, 5, 5, 3 if classes else 1], 4, targets, random)
    trainer.values += random.normal(0, 0.3, len(trainer.values))
    wanted = targets.wanted(np.arange(50))
    trainer.differentiate(X[:50].astype(np.float32), wanted)

    def loss(values):
        scale, layers = trainer._views(values)
        scores = signals_through(X[:50] * scale.T, layers)[-1]
        return (-wanted * np.log(chances_of(scores)) if classes else (scores - wanted) ** 2 / 2).sum() / 50

    nudges = 1e-6 * np.eye(len(trainer.values))
    expected = [(loss(trainer.values + nudge) - loss(trainer.values - nudge)) / 2e-6 for nudge in nudges]
    np.testing.assert_allclose(trainer.gradient, expected, atol=1e-5)


def test_learns_a_curved_surface_in_any_units_despite_wild_values():
    units, x = np.array([1e-30, 1, 1e200, 1]), X.copy()
    x[:3, 1] = 1e300, -1e300, 1e9
    model = ek.fit(SMALL, x * units, 1e100 * surface(X))
    assert np.std(model.predict(NEW * units) / 1e100 - surface(NEW)) < 0.2 * np.std(surface(NEW))
    assert np.isfinite(model.predict(np.full((1, 4), 1e308))).all()


def test_probabilities_are_near_the_true_ones():
    chance, new_chance = (1 / (1 + np.exp(-2 * surface(x))) for x in (X, NEW))
    model = ek.fit(SMALL, X, np.random.default_rng(1).random(len(X)) < chance)
    assert np.abs(model.predict_proba(NEW)[:, 1] - new_chance).mean() < 0.08


def test_a_weight_counts_as_repeats():
    x, y = np.zeros((400, 1)), np.arange(400) % 2
    model = ek.fit(SMALL, x, y, weight=1 + 3 * y)
    assert model.predict_proba(x[:1])[0, 1] == pytest.approx(0.8, abs=0.01)


def test_validation_rows_stop_it_from_memorising_noise():
    y, new_y = np.random.default_rng(2).integers(2, size=(2, 200))
    learner = Mlp(width=32, steps=600, noise=0)
    watched, unwatched = (ek.fit(learner, X[:200], y, validation=rows) for rows in ((NEW[:200], new_y), None))
    losses = [ek.evaluate(model, NEW[200:400], new_y)["log_loss"] for model in (watched, unwatched)]
    assert losses[0] < 0.8 < losses[1]


def test_stops_at_the_deadline():
    job = ek.Job(ek.Table.of(X), ek.Numbers(surface(X)), ek.equal_weights(len(X)), SMALL, deadline=0.0)
    assert SMALL.fit(job).steps == 1 < SMALL.fit(attrs.evolve(job, deadline=None)).steps


def test_a_constant_target_and_a_row_alone():
    assert ek.fit(SMALL, X[:2], [3.5, 3.5], task="regression").predict(NEW[:2]).tolist() == [3.5, 3.5]
    model = ek.fit(SMALL, X[:300], surface(X[:300]))
    assert model.predict(NEW[7:8])[0] == model.predict(NEW)[7]
    assert model.predict(NEW[:0]).shape == (0,)


def test_a_cancelled_fit_stops_within_a_step(monkeypatch):
    steps = []
    monkeypatch.setattr(Trainer, "step", lambda *_: steps.append(1))
    with cancel_when(lambda: len(steps) >= 3), pytest.raises(Cancelled):
        ek.fit(Mlp(steps=100), X, surface(X))
    assert len(steps) == 3
