import numpy as np
import pandas as pd
import pytest

from ensemblekit.errors import DataError

CLASSES, NUMBERS = ("classification",), ("regression",)
X = np.random.default_rng(0).random((400, 3))


@pytest.mark.parametrize("values", [X, X.astype(np.float32), np.asfortranarray(X)])
def test_a_float_array_is_never_copied(values, read):
    dataset = read(values, np.arange(400) % 2)
    assert dataset.table.store.values is values is dataset.schema.encode(values).store.values
    assert dataset.target.values.dtype == np.int32


@pytest.mark.parametrize(
    "labels",
    [[-1, 1], [2, 10], [2**40, 2**60 + 1], [False, True], [1.0, 2.0], [0.5, 1.0], ["1", "2"], ["B", "a"]],
)
def test_labels_come_back_in_their_own_type(labels, read):
    y = labels[::-1] * 200
    for target in (y, np.array(y), pd.Series(y), np.array(y, object), pd.Series(y, dtype="category")):
        dataset = read(X, target, CLASSES)
        assert repr(dataset.schema.classes.tolist()) == repr(labels)
        assert dataset.schema.classes[dataset.target.values].tolist() == y


@pytest.mark.parametrize(
    ("written", "classes"),
    [("1 0", [0, 1]), ("1.0 0.0", [0.0, 1.0]), ("1 1.0 2", [1, 2]), ("02 01", ["01", "02"]),
     ("TRUE FALSE", ["FALSE", "TRUE"]), ("+1 -1", ["+1", "-1"]), ("- +", ["+", "-"]),
     ("none 1 2", ["1", "2", "none"]), ("- 1 2", [1, 2])],
)  # fmt: skip
def test_a_files_labels_stay_as_written(written, classes, read, file):
    path = file("a,y\n" + "".join(f"1,{label}\n" for label in written.split() * 5))
    assert repr(read(path).schema.classes.tolist()) == repr(classes)


def test_the_task_follows_the_target(read):
    steps = np.arange(400)
    assert read(X, steps % 20).schema.kind == read(X, steps % 3 * 1.0).schema.kind == "classification"
    assert read(X, steps % 21).schema.kind == read(X, steps % 3 / 2).schema.kind == "regression"
    assert read(X, steps % 3, given={"exposure": np.ones(400)}).schema.kind == "regression"
    assert read(np.zeros((2000, 1)), np.r_[np.zeros(1999), 0.5]).schema.kind == "regression"
    assert read(X, steps % 26, CLASSES).target.outputs == 26


@pytest.mark.parametrize(
    ("target", "kinds", "message"),
    [
        (X[:, 0], CLASSES, "continuous"),
        (np.arange(400), CLASSES, "continuous"),
        (["a", "b"] * 200, NUMBERS, 'row 0: regression needs numbers.*"a"'),
        ([*range(399), "oops"], CLASSES + NUMBERS, 'row 399: regression needs numbers.*"oops"'),
        (np.r_[X[1:, 0], np.inf], NUMBERS, "row 399.*finite"),
        (np.arange(400).astype("datetime64[D]"), NUMBERS, "dates"),
        (X, NUMBERS, "one value per row"),
        (None, NUMBERS, "`x0`, `x1`, `x2`"),
        ("x9", NUMBERS, "no column `x9` for the target"),
    ],
)
def test_a_bad_target_names_its_fault(target, kinds, message, read):
    with pytest.raises(DataError, match=message):
        read(X, target, kinds)


def test_rows_set_aside_leave_no_trace(orders, read, file, assert_same):
    odd = {"city": "Oslo", "price": "free", "visits": 10**9}
    extra = pd.DataFrame([odd | {"y": "maybe", "w": 0}, odd | {"y": None, "w": -1}])
    weighted = orders.assign(w=2.0, day=orders.day.dt.date)
    dataset = read(file(pd.concat([extra, weighted])[weighted.columns].to_csv(index=False)), weight="w")
    expected = read(orders)
    assert_same(dataset, expected)
    np.testing.assert_array_equal(dataset.schema.profile.high, expected.schema.profile.high)
    assert dataset.weights.tolist() == [2] * 60 and dataset.source_rows.tolist() == list(range(2, 62))
    assert dataset.place(0).endswith("line 4")
    assert dataset.notes[:2] == ("Set aside 1 row of weight zero.", "Set aside 1 row with no target.")


def test_roles_are_not_features(read):
    roles = {"weight": [1, 2, 3], "exposure": [0.5, 1, 2], "group": ["u", "t", "u"]}
    roles["time"] = ["1970-01-02", "1970-01-01", "1970-01-03"]
    data = {"a": [1, 2, 3], "y": [0, 1, 2]}
    for dataset in (read(data | roles, **{role: role for role in roles}), read(data, given=roles)):
        assert [feature.name for feature in dataset.table.features] == ["a"]
        assert dataset.table.groups.tolist() == [1, 0, 1]
        assert dataset.table.times.tolist() == [86_400, 0, 172_800]
        assert (dataset.weights.tolist(), dataset.table.exposure.tolist()) == ([1, 2, 3], [0.5, 1, 2])


@pytest.mark.parametrize(
    ("role", "value"),
    [("weight", -1), ("weight", np.inf), ("weight", None), ("weight", "heavy"), ("exposure", 0),
     ("group", None), ("time", None)],
)  # fmt: skip
def test_a_bad_role_names_its_row(role, value, read):
    with pytest.raises(DataError, match=f"row 2: .*{role}"):
        read(X[:3], [0, 1, 0], given={role: [1, 1, value]})


def test_a_frames_own_column_as_the_target_is_not_a_feature(orders, read, assert_same):
    assert_same(read(orders, orders.y), read(orders))
    apart = read(orders.drop(columns="y"), orders.y)
    assert apart.schema.encode_labelled(orders, {}).fingerprint == apart.schema.fingerprint


def test_an_arrays_columns_can_be_named(read):
    dataset = read(np.array([[7, 1.5, 0], [3, 2.5, 1]]), "x2", categorical="x0", drop="x1")
    assert dataset.schema.features[0].categories == ("3", "7")
    assert dataset.table.matrix().tolist() == [[1], [0]]


def test_only_a_giveaway_is_pointed_out(read):
    def flagged(values, target):
        return [note.split("`")[1] for note in read(values, target).notes if "alone" in note]

    assert flagged(X, X[:, 1] > 0.3) == flagged(X, np.exp(9 * X[:, 1])) == ["x1"]
    assert flagged(X, X[:, 0] + X[:, 1] > 1) == flagged(X, X[:, 0] + X[:, 1]) == []
    assert flagged(np.zeros((400, 1)), np.arange(400) // 200) == []
    assert flagged(X, np.arange(400) == 7) == []
