"""What a user meets between `ek.fit` and a served model."""

import itertools

import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.model.records import PlainRecords
from ensemblekit_plugins import Bootstrap, Gradient, Tree

BOOSTER = ek.Ensemble(learner=Tree(max_leaves=4), updater=Gradient(), rounds=6)
X = np.random.default_rng(0).normal(size=(100, 3))
Y = (X[:, 0] > 0).astype(int)


@pytest.mark.parametrize("victim", ["train.csv", "watched.csv", "spec.yaml"])
def test_a_model_is_never_saved_over_an_input(victim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.csv", "watched.csv"):
        pd.DataFrame(X).add_prefix("x").assign(y=Y).to_csv(name, index=False)
    (tmp_path / "spec.yaml").write_text(ek.Spec(BOOSTER).to_yaml())
    before = (tmp_path / victim).read_bytes()

    def fit(*callbacks):
        return ek.fit("spec.yaml", "train.csv", "y", validation="watched.csv", callbacks=callbacks)

    with pytest.raises(ek.EnsembleKitError, match="also an input"):
        fit(ek.Checkpoint(victim, every=np.int64(2)))
    model = fit()
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(ek.EnsembleKitError, match="also an input"):
        model.save(tmp_path / victim)
    assert (tmp_path / victim).read_bytes() == before


def test_a_callbacks_exception_reaches_the_caller_as_it_is():
    pruned = LookupError("pruned")

    def prune(progress):
        raise pruned

    with pytest.raises(LookupError) as caught:
        ek.fit(BOOSTER, X, Y, callbacks=[prune])
    assert caught.value is pruned


def test_changing_the_classes_does_not_change_the_model():
    model = ek.fit(BOOSTER, X, Y)
    model.classes[:] = 7
    assert (model.predict(X) == Y).all()


def test_out_of_bag_outputs_keep_their_rows_when_some_are_set_aside():
    forest = ek.Ensemble(learner=Tree(), updater=Bootstrap(out_of_bag=True), rounds=20)
    kept = np.arange(len(X)) % 3 > 0  # the first and the last go
    outputs = ek.fit(forest, X, Y, weight=kept * 1.0).out_of_bag
    assert np.isnan(outputs[~kept]).all()
    np.testing.assert_array_equal(outputs[kept], ek.fit(forest, X[kept], Y[kept]).out_of_bag)


@pytest.mark.parametrize("learner", ["tree", "linear", "knn"])
@pytest.mark.parametrize("around", [{}, {"columns": ["x2", "x0"], "transform": ["pca"]}])
def test_members_predict_on_the_users_own_table(learner, around):
    model = ek.fit({"model": {"learner": learner, "combiner": "bagging", "rounds": 3, **around}}, X, X[:, 0])
    outputs = [member.predict(X)[:, 0] for member in model.members]
    np.testing.assert_allclose(np.mean(outputs, axis=0), model.predict(X), atol=1e-6)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ek.fit(BOOSTER, X, X[:, 0]).predict(X, exposure=2.0), "without an exposure"),
        (lambda: ek.fit(BOOSTER, X, Y).members[0].predict(X[:, :2]), "columns"),
        (lambda: ek.fit(BOOSTER, X, Y, validation=[(X, Y)]), r"\(data, target\)"),
        (lambda: ek.fit(BOOSTER, X, Y, validation=0.2), "early_stopping.share"),
        (lambda: ek.cross_validate(BOOSTER, X, Y, callbacks=[print]), "keyword of `ek.fit`"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ek.EnsembleKitError, match=message):
        mistake()


def test_strict_scoring_reports_a_spreadsheets_empty_rows_and_goes_on(tmp_path):
    (tmp_path / "in.csv").write_text("x0,x1,x2\n1,0,0\n-1,0,0\n,,\n")
    (note,) = ek.predict(ek.fit(BOOSTER, X, Y), tmp_path / "in.csv", tmp_path / "out.csv", strict=True)
    assert "1 row of empty cells" in note
    assert pd.read_csv(tmp_path / "out.csv")["prediction"].tolist() == [1, 0]


def test_a_plain_record_is_encoded_as_any_other_table_is():
    random, kinds = np.random.default_rng(0), ["a", "None", "3", "007", "b c", "é", "True"]
    frame = pd.DataFrame({"x": random.normal(size=70), "kind": kinds * 10, "n": random.integers(9, size=70)})
    model = ek.fit("tree", frame, random.normal(size=70))
    numbers = [0.1, -3, 2**60 + 1, 10**400, np.nan, -np.inf, None, True, "2.5", np.float32(0.1), np.int64(4)]
    plain = 0
    for x, kind in itertools.product(numbers, [*kinds, "new", " a", "", "3.0", 3, True, None, np.nan]):
        record = {"n": 1, "kind": kind, "other": "?", "x": x}
        if (table := PlainRecords(model.schema).encode(record)) is not None:
            np.testing.assert_array_equal(table.matrix(), model.schema.encode(record).matrix())
            assert model.predict(record) == model.predict([record])
            plain += 1
    assert plain == 8 * 8
    with pytest.raises(ek.DataError, match="missing"):
        model.predict({"x": 1.0, "kind": "a"})
