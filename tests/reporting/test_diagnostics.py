import numpy as np
import pytest

import ensemblekit as ek


def table(tables, word):
    (found,) = [each for title, each in tables.items() if word in title]
    return found


def test_adaboost_shows_the_textbooks_figures():
    X, y = np.arange(10.0)[:, None], np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    model = ek.fit({"model": {"learner": "stump", "updater": "adaboost", "rounds": 3}}, X, y)
    tables, errors = ek.diagnose(model, X, y), np.array([3 / 10, 3 / 14, 2 / 11])
    np.testing.assert_allclose(table(tables, "edge")["edge"], 0.5 - errors)
    _, wrong, bound = table(tables, "bound").values()
    np.testing.assert_allclose(wrong, [0.3, 0.3, 0])
    np.testing.assert_allclose(bound, np.cumprod(2 * np.sqrt(errors * (1 - errors))))

    heaviest = table(tables, "weigh most")
    by_row = heaviest["share of the weight"][np.argsort(heaviest["row"])]
    np.testing.assert_allclose(by_row, np.repeat([1 / 8, 11 / 108, 7 / 108, 1 / 8], [3, 3, 3, 1]))
    margins, shares = y * model.decision_function(X) / model.member_weights.sum(), table(tables, "Margins")
    np.testing.assert_allclose(shares["after round 3"], (margins <= shares["margin"][:, None]).mean(axis=1))


def test_a_mislabelled_row_is_the_heaviest_under_its_own_number():
    X = np.random.default_rng(0).normal(size=(300, 1))
    y = np.array(["a", "b", "c"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    spec = {"learner": {"type": "tree", "max_leaves": 2, "min_leaf": 20}, "updater": "samme", "rounds": 10}
    model = ek.fit({"model": spec}, X, y)
    y[odd := 5 + X[5:, 0].argmax()] = "a"
    heaviest = table(ek.diagnose(model, X, y, weight=np.arange(300) >= 5), "weigh most")
    assert [column[0] for column in heaviest.values()][:3] == [odd + 1, "a", "c"]


@pytest.mark.parametrize("out_of_bag", [False, True])
def test_bagging_shows_a_curve_and_its_diversity(mixed, out_of_bag):
    frame, targets = mixed
    spec = {"learner": "tree", "updater": {"type": "bootstrap", "out_of_bag": out_of_bag}, "rounds": 2}
    model = ek.fit({"model": spec}, frame[:300], targets["number"][:300])
    tables, rows = ek.diagnose(model, frame[300:], targets["number"][300:]), model.schema.encode(frame[300:])
    together, alone, apart = table(tables, "diversity")["RMSE"]
    first, second = (member.predict(rows)[:, 0] for member in model.members)
    assert together == pytest.approx(ek.evaluate(model, frame[300:], targets["number"][300:])["rmse"])
    assert together < alone and apart == pytest.approx(np.sqrt(np.mean((first - second) ** 2)))
    if out_of_bag:
        np.testing.assert_array_equal(tables["Out of bag"]["rmse"], model.history["out_of_bag_rmse"])
    else:
        assert [column[-1] for column in table(tables, "Together").values()] == pytest.approx(
            [2, together, alone]
        )


def test_a_few_members_add_their_own_tables(mixed):
    frame, targets = mixed
    forest = {"learner": "tree", "combiner": "bagging", "rounds": 5, "columns": ["size", "colour"]}
    model = ek.fit({"model": {"learner": ["linear", forest], "combiner": "cascade"}}, frame, targets["two"])
    tables = ek.diagnose(model, frame, targets["two"])
    assert next(iter(tables)).startswith("Cascade stages") and "Member 2: The members' diversity" in tables


@pytest.mark.parametrize("classes", [2, 3])
def test_a_temperature_is_shown_and_moves_no_margin_or_weight(classes):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(100, 2)), random.integers(classes, size=100)
    spec = ek.as_spec("adaboost").override({"model.rounds": 10})
    plain, cooled = (ek.fit(spec.override({"model.combiner.temperature": t}), X, y) for t in (1, 8))
    assert "Temperature" in ek.describe(cooled) and "Temperature" not in ek.describe(plain)
    expected, found = ek.diagnose(plain, X, y), ek.diagnose(cooled, X, y)
    assert list(*table(found, "Temperature").values()) == [8]
    for word in ("Margins", "weigh most"):
        np.testing.assert_equal(table(found, word), table(expected, word))
