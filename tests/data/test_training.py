import numpy as np
import pandas as pd
import pytest

from ensemblekit.base.errors import DataError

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
    assert read(X, steps % 21 * 1.0).schema.kind == read(X, steps % 3 / 2).schema.kind == "regression"
    assert read(X, steps % 3, given={"exposure": np.ones(400)}).schema.kind == "regression"
    assert read(np.zeros((2000, 1)), np.r_[np.zeros(1999), 0.5]).schema.kind == "regression"
    assert read(X, steps % 26, CLASSES).target.outputs == 26


@pytest.mark.parametrize(
    ("first", "counts", "kind"),
    [
        (0, [50, 50, 50], "classification"),
        (0, [9990, 10], "classification"),
        (0, [9000, 900, 9], "classification"),
        (0, [900, 60, 30, 10], "classification"),
        (0, [180] * 10, "classification"),
        (1, [2118, 2833, 357, 27, 95, 174, 205], "classification"),
        (0, [640, 320, 160, 80, 40, 20, 10], "classification"),
        (0, [4320, 4266, 2, 4044, 328], "classification"),
        (1, [30, 200, 500, 200, 30], "classification"),
        (0, [77, 75, 80] * 9, "classification"),
        (1, [200, 12, 90, 31, 5, 140, 60] * 4, "classification"),
        (0, [6323, 433, 27, 2], "classification"),
        (0, [3000, 3000, 600, 6, 5, 4, 3], "classification"),
        (3, [10, 53, 681, 638, 199, 18], "classification"),
        (0, [*range(10, 160, 10), *range(160, 0, -10)], "regression"),
        (0, [*range(300, 0, -10)], "regression"),
        (18, [50] * 40, "regression"),
        (0, [10] * 101, "regression"),
        (0, [2] * 30, "regression"),
    ],
)
def test_whole_numbers_are_classes_if_few_or_in_no_order(first, counts, kind, read, file):
    y = np.random.default_rng(0).permutation(np.repeat(first + np.arange(len(counts)), counts))
    frame = pd.DataFrame({"a": np.arange(len(y)) % 7, "y": y})
    for data in (frame, file(frame.to_csv(index=False))):
        dataset = read(data)
        assert dataset.schema.kind == kind
        assert any(f"Took the task to be {kind}" in note for note in dataset.notes)
    for dtype in (str, "category"):
        assert read(frame.astype({"y": dtype})).schema.kind == "classification"


@pytest.mark.parametrize("order", "CF")
def test_a_large_frame_of_one_float_type_is_not_copied(order, read):
    values = np.asarray(np.random.default_rng(0).random((70_000, 5), np.float32), order=order)
    frame, y = pd.DataFrame(values, columns=list("abcde"), copy=False), np.arange(70_000) % 2
    dataset = read(frame, y)
    assert np.shares_memory(dataset.table.store.values, values)
    np.testing.assert_array_equal(dataset.table.matrix(), values)
    for other in (frame[list("edcba")], frame[::-1], frame[5:], frame.assign(c=frame.a)):
        np.testing.assert_array_equal(dataset.schema.encode(other).matrix(), other[list("abcde")])
    np.testing.assert_array_equal(read(frame, y, drop="c").table.matrix(), values[:, [0, 1, 3, 4]])


def test_a_late_value_that_float32_would_change(read):
    frame = pd.DataFrame(np.arange(400_000).reshape(-1, 4), columns=list("abcy"))
    assert read(frame).table.store.values.dtype == np.float32
    frame.loc[99_999, "b"] = 2**24 + 1
    np.testing.assert_array_equal(read(frame).table.matrix(), frame[list("abc")])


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
    roles["time"] = [86_400, 0, 172_800]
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


@pytest.mark.parametrize(
    ("times", "options", "features"),
    [
        (
            ["1970-01-02", "1970-01-01", "1970-01-03"],
            {},
            ["t", "t.month", "t.weekday"],
        ),  # no day has recurred
        (["1970-01-02", "1970-01-01", "1970-01-03"], {"drop": ["t"]}, []),
        ([86_400, 0, 172_800], {}, []),
        ([86_400, 0, 172_800], {"numeric": ["t"]}, ["t"]),
    ],
)
def test_a_time_is_also_a_feature_if_it_is_a_date_or_is_given_a_type(read, times, options, features):
    dataset = read({"a": [1, 2, 3], "t": times, "y": [0, 1, 0]}, time="t", **options)
    assert [feature.name for feature in dataset.table.features] == ["a", *features]
    assert dataset.table.times.tolist() == [86_400, 0, 172_800]
    assert dataset.schema.encode({"a": [1]} | ({"t": times[:1]} if features else {})).matrix().shape[0] == 1
