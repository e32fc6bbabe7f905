"""Members that come from elsewhere: scikit-learn estimators and saved models."""

import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import ensemblekit as ek
from ensemblekit_plugins import Saved, Sklearn

X, Y = make_classification(200, 6, n_informative=4, n_classes=3, random_state=0)


def test_an_estimator_gives_its_own_answers_before_and_after_saving(tmp_path):
    names, weights = np.array([30, 20, 10])[Y], np.tile([0.5, 1.5], 100)
    estimator = LogisticRegression(C=0.1, class_weight={30: 4.0, 20: 1.0, 10: 1.0}, tol=1e-10)
    model = ek.fit(Sklearn.of(estimator), X, names, weight=weights)
    model.save(tmp_path / "model.ek")
    expected = estimator.fit(X, names, weights).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-7)
    assert np.array_equal(ek.load(tmp_path / "model.ek").predict_proba(X), model.predict_proba(X))


def test_abilities_come_from_the_estimator():
    svc = Sklearn(estimator="SVC").abilities("classification")
    knn = Sklearn(estimator="KNeighborsRegressor").abilities("regression")
    assert (svc.kinds, svc.probabilities, svc.weights, svc.gaps) == (("classification",), False, True, False)
    assert (knn.kinds, knn.weights) == (("regression",), False)
    assert Sklearn(estimator="DecisionTreeRegressor").abilities("regression").gaps
    np.testing.assert_allclose(
        ek.fit(Sklearn.of(SVC()), X, Y).decision_function(X), SVC().fit(X, Y).decision_function(X)
    )


def test_the_seed_reaches_the_estimator():
    def answers(seed):
        return ek.fit(Sklearn(estimator="ExtraTreeClassifier"), X, Y, seed=seed).predict(X + 0.5)

    assert np.array_equal(answers(1), answers(1))
    assert not np.array_equal(answers(1), answers(2))


def test_a_type_that_skops_does_not_trust_needs_the_users_word(tmp_path):
    model = ek.fit(Sklearn(estimator="DecisionTreeClassifier"), X, Y)
    model.save(tmp_path / "model.ek")
    for trust in ((), ["something.Else"]):
        with pytest.raises(ek.ModelFileError, match=r"trust=\['sklearn.tree._tree.Tree'\]"):
            ek.load(tmp_path / "model.ek", trust=trust)
    assert np.array_equal(ek.load(tmp_path / "model.ek", trust=["sklearn.tree._tree.Tree"]).predict(X), Y)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Sklearn(estimator="SVCC"), "Did you mean `SVC`"),
        (lambda: Sklearn(estimator="os.system"), "no classifier or regressor"),
        (lambda: Sklearn(estimator="SVC", parameters={"gama": 1}), "Did you mean `gamma`"),
        (lambda: Sklearn(estimator="OneVsRestClassifier"), "built from other estimators"),
        (lambda: Sklearn.of(BaggingClassifier(SVC())), "`estimator` is none of them"),
    ],
)
def test_what_a_spec_cannot_say_is_refused(make, message):
    with pytest.raises(ek.SpecError, match=message):
        make()


def frame(seed, colours, labels):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"size": random.normal(size=300), "colour": random.choice(colours, 300)})
    table["zone"] = random.choice([10, 20, 30], 300)
    level = (table["size"] > 0).astype(int) + (table["colour"] == "red") + (table["zone"] == 20)
    return table.assign(label=np.array(labels)[level % len(labels)])


@pytest.fixture
def saved(tmp_path):
    old = frame(0, ["green", "red"], ["no", "yes"])
    model = ek.fit("tree", old, "label", categorical=["zone"])
    model.save(tmp_path / "old.ek")
    return old, model, Saved(path=tmp_path / "old.ek")


def test_a_saved_member_is_aligned_by_name_and_outlives_its_file(saved, tmp_path):
    _, earlier, member = saved
    new = (
        frame(1, ["blue", "green", "red"], ["no", "yes", "maybe"])
        .iloc[:, ::-1]
        .assign(extra=np.arange(300) % 7)
    )
    ek.fit(ek.Ensemble(learner=member, combiner="mean"), new, "label").save(tmp_path / "new.ek")
    member.path.unlink()
    model = ek.load(tmp_path / "new.ek")
    assert model.classes.tolist() == ["maybe", "no", "yes"]
    assert np.array_equal(model.predict_proba(new)[:, 1:], earlier.predict_proba(new))


@pytest.mark.parametrize("nested", [False, True])
def test_a_saved_member_is_not_judged_on_its_own_training_rows(saved, nested):
    old, earlier, member = saved
    member = attrs.evolve(member, unseen=True)  # the claim does not outweigh the evidence
    mean = ek.Ensemble(learner=member, combiner="mean")
    stack = ek.Ensemble(learner=(mean if nested else member, "linear"), combiner="stacking")
    with pytest.raises(ek.DataError, match="trained on these very rows"):
        ek.fit(stack, old, "label", categorical=["zone"])
    assert np.array_equal(ek.fit(mean, old, "label", categorical=["zone"]).predict(old), earlier.predict(old))
    assert ek.fit(stack, frame(1, ["green", "red"], ["no", "yes"]), "label").member_weights[0] > 0.3


@pytest.mark.parametrize(
    "use",
    [
        lambda member, rows: ek.fit(ek.Ensemble(learner=(member, "linear"), combiner="pool"), rows, "label"),
        lambda member, rows: ek.fit(ek.Ensemble(learner=member, combiner="calibrated"), rows, "label"),
        lambda member, rows: ek.cross_validate(member, rows, "label"),
        lambda member, rows: ek.compare([member, "linear"], rows, "label"),
    ],
    ids=["pool", "calibrated", "cross_validate", "compare"],
)
def test_rows_are_held_out_from_a_saved_member_only_if_it_is_said_not_to_have_seen_them(saved, use):
    old, _, member = saved
    new = frame(1, ["green", "red"], ["no", "yes"])
    with pytest.raises(ek.DataError, match="`unseen: true`"):
        use(member, pd.concat([old, new]))
    use(attrs.evolve(member, unseen=True), new)


def test_a_saved_member_says_what_the_table_lacks(saved):
    old, _, member = saved
    with pytest.raises(ek.DataError, match="needs the column `size`"):
        ek.fit(member, old.drop(columns="size"), "label")
    with pytest.raises(ek.DataError, match="no class `no`"):
        ek.fit(member, old.replace({"label": {"no": "nay"}}), "label")
    with pytest.raises(ek.SpecError, match="for classification, not for regression"):
        ek.fit(member, old, "size")


@pytest.mark.parametrize("name", ["SVR", "NuSVR"])
def test_an_estimator_whose_random_state_is_no_parameter_fits(name):
    X = np.random.default_rng(0).random((100, 3))
    model = ek.fit({"model": {"type": "sklearn", "estimator": name}}, X, X[:, 0])
    assert np.abs(model.predict(X) - X[:, 0]).mean() < 0.1
