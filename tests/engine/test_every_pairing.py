"""Every learner, loss, updater and combiner together either works throughout, or is refused at once."""

from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
import ensemblekit_plugins as built_in

LEARNERS = [*built_in.ensemblekit_learners(), "ensemble"]
LOSSES = [None, *built_in.ensemblekit_losses()]
UPDATERS, COMBINERS = built_in.ensemblekit_updaters(), built_in.ensemblekit_combiners()
KINDS = ("classification", "regression")


def table(kind, seed):
    """Numbers, a gap and text, with a target that every loss takes."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(60, 2))
    frame = pd.DataFrame(
        {"a": x[:, 0], "b": np.where(x[:, 1] > 1.2, np.nan, x[:, 1]), "c": ["p", "q", "r"] * 20}
    )
    signal = x[:, 0] + 0.5 * random.normal(size=60)
    return frame.assign(
        y=np.where(signal > 0, "yes", "no") if kind == "classification" else np.exp(signal / 2)
    )


@pytest.fixture(scope="module")
def learners(tmp_path_factory):
    """Each kind of task's learners, with the options that some cannot do without."""
    found = {}
    for kind, estimator in zip(KINDS, ("GaussianNB", "Ridge"), strict=True):
        path = tmp_path_factory.mktemp(kind) / "earlier.ek"
        ek.fit("linear", table(kind, 1), "y").save(path)
        needed = {
            "saved": {"path": path, "unseen": True},
            "sklearn": {"estimator": estimator},
            "ensemble": {"learner": "stump", "combiner": "bagging", "rounds": 2},
        }
        found[kind] = {name: ek.create(ek.Learner, name, **needed.get(name, {})) for name in LEARNERS}
    return found


@pytest.fixture(scope="module")
def accepted(learners):
    """The pairings that are not refused, by updater."""
    found = defaultdict(list)
    for kind, name, loss, updater, combiner in product(KINDS, LEARNERS, LOSSES, UPDATERS, COMBINERS):
        member = learners[ek.create(ek.Updater, updater).member_kind(kind)][name]
        rounds = min(2, ek.create(ek.Updater, updater).usual_rounds(1))
        try:
            ensemble = ek.Ensemble(
                learner=member, loss=loss, updater=updater, combiner=combiner, rounds=rounds
            )
            ensemble.check(kind)
        except ek.SpecError as error:
            assert any(f"`{part}`" in str(error) for part in (name, loss, updater, combiner)), error
        else:
            found[updater].append((kind, ensemble))
    return found


def test_every_part_is_in_some_accepted_pairing(accepted):
    ensembles = [ensemble for pairs in accepted.values() for _, ensemble in pairs]
    for role, names in {
        "learner": LEARNERS,
        "loss": LOSSES[1:],
        "updater": UPDATERS,
        "combiner": COMBINERS,
    }.items():
        assert {ek.name_of(part) for each in ensembles if (part := getattr(each, role))} == set(names)


@pytest.mark.parametrize("updater", UPDATERS)
def test_an_accepted_pairing_trains_saves_loads_and_predicts_the_same(accepted, updater, tmp_path):
    tables = {kind: table(kind, 0) for kind in KINDS}
    for kind, ensemble in accepted[updater]:
        rows = tables[kind]
        rounds = []
        try:
            model = ek.fit(ensemble, rows, "y", task=kind, callbacks=[rounds.append])
        except ek.SpecError as error:  # only the first job shows a saved model that it is to follow gradients
            assert "not fitted again" in str(error) and not rounds, ensemble
            continue
        model.save(tmp_path / "model.ek")
        loaded, encoded = ek.load(tmp_path / "model.ek"), model.schema.encode(rows)
        outputs = model.fitted.predict(encoded)
        assert outputs.shape == (len(rows), 2 if kind == "classification" else 1), ensemble
        assert np.isfinite(outputs).all(), ensemble
        assert kind == "regression" or np.allclose(outputs.sum(axis=1), 1), ensemble
        assert np.array_equal(loaded.fitted.predict(encoded), outputs), ensemble
        assert np.array_equal(loaded.fitted.decide(outputs), model.fitted.decide(outputs)), ensemble
        assert loaded.spec.model == ensemble
