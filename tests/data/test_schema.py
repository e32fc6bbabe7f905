import pickle

import attrs
import numpy as np
import pandas as pd
import polars as pl
import pytest

from ensemblekit.base.errors import DataError, ModelFileError
from ensemblekit.data import Drift
from ensemblekit.data.sources import base

TRAIN = {"size": [1.5, 2.5, 3.5, 4.5], "code": ["007", "12", "A", "A"], "y": ["u", "v", "u", "v"]}


@pytest.fixture
def schema(read):
    return read(TRAIN).schema


def test_columns_match_by_name_or_else_by_position(schema, file):
    record = {"other": 0, "code": "12", "size": 2}
    later = [record, [record], pd.Series(record), file("CODE, Size \n12,2\n"), file("2,12\n"), [2, "12"]]
    for data in (*later, np.array([2.0, 12]), pd.DataFrame([[2, 12]]), [[2, 12, "u"]]):
        assert schema.encode(data).matrix().tolist() == [[2, 1]]
    with pytest.raises(DataError, match=r"missing from the data: `size`\. Did you mean `sise`"):
        schema.encode({"sise": 1, "code": "A"})
    with pytest.raises(DataError, match=r"needs 2 columns .* has 5"):
        schema.encode(np.zeros((1, 5)))


def test_a_record_may_hold_lists_that_the_model_does_not_read(schema):
    assert schema.encode({"size": 2, "code": "12", "tags": ["a", "b"], "by": {}}).matrix().tolist() == [
        [2, 1]
    ]
    with pytest.raises(DataError, match="either one record"):
        schema.encode({"size": 2, "code": ["12", "A"]})


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["B", "A", "12"])])
@pytest.mark.parametrize("copies", [1, 500])
def test_short_and_long_polars_columns_read_alike(schema, kind, copies):
    frame = pl.DataFrame({"code": pl.Series(["A", None, "12", "B"] * copies, dtype=kind), "size": 1.0})
    np.testing.assert_array_equal(schema.encode(frame).matrix()[:, 1], [2, np.nan, 1, np.nan] * copies)


def test_the_remedy_for_a_stray_word_works(schema, read):
    record = {"size": "about 2", "code": "12"}
    with pytest.raises(DataError, match="named in `numeric`"):
        schema.encode(record)
    np.testing.assert_array_equal(read(TRAIN, numeric=["size"]).schema.encode(record).matrix(), [[np.nan, 1]])


def test_a_model_of_an_array_takes_a_frame_by_position(read):
    schema = read(np.eye(2), [0, 1]).schema
    assert schema.encode(pd.DataFrame({"x1": [3], "x2": [4]})).matrix().tolist() == [[3, 4]]
    assert schema.encode({"x1": 3, "x0": 4}).matrix().tolist() == [[4, 3]]


def test_names_that_differ_only_in_case_are_not_confused(read, tmp_path):
    pd.DataFrame({"a": [1, 2], "A": [3, 4], "y": [0, 1]}).to_parquet(tmp_path / "t.parquet")
    schema = read(tmp_path / "t.parquet").schema
    assert schema.encode({"A": 5, "a": 6}).matrix().tolist() == [[6, 5]]
    with pytest.raises(DataError, match="`A`"):
        schema.encode({"a": 6})


def test_a_batch_is_read_by_the_stored_types(schema, file):
    np.testing.assert_array_equal(schema.encode(file("size,code\n,\n,007\n")).matrix()[:, 1], [np.nan, 0])
    retyped = pd.read_csv(file("size,code\n1,007\n1,12\n1,\n"))
    np.testing.assert_array_equal(schema.encode(retyped).matrix()[:, 1], [0, 1, np.nan])
    assert np.isnan(schema.encode({"size": 1, "code": "07"}).matrix()[0, 1])
    with pytest.raises(DataError, match='line 3: column `size` held numbers in training, but has "12 kg"'):
        schema.encode(file("size,code\n1,A\n12 kg,A\n"))


def test_a_decimal_mark_is_remembered_until_a_file_shows_another(read, file):
    schema = read(file("a;b;y\n1,5;2,5;0\n2,5;3,5;1\n")).schema
    assert schema.encode(file("a;b\n1,234;1.234\n")).matrix().tolist() == [[1.234, 1234]]
    assert schema.encode(file("a,b\n1.234,0.5\n")).matrix().tolist() == [[1.234, 0.5]]
    mixed = read(file("a;b;y\n1,5;2.5;0\n2,5;3.5;1\n")).schema
    assert mixed.encode(file("a;b\n1,234;0.5\n")).matrix().tolist() == [[1.234, 0.5]]


def test_batches_keep_order_and_cells(orders, read, file, monkeypatch, tmp_path, either_reader):
    monkeypatch.setattr(base, "BLOCK_CELLS", 200)
    dataset = read(orders)
    orders = orders.assign(ref=[f" 0{i} " for i in range(60)])
    orders.to_parquet(tmp_path / "t.parquet", row_group_size=7)
    for data in (orders, tmp_path / "t.parquet", file(orders.to_csv(index=False))):
        batches = list(dataset.schema.batches(data, keep=["ref", "zip"]))
        np.testing.assert_array_equal(np.vstack([b.table.matrix() for b in batches]), dataset.table.matrix())
        for name in ("ref", "zip"):
            assert np.concatenate([b.kept[name] for b in batches]).tolist() == orders[name].tolist()


def test_frames_whose_categories_differ_are_not_confused(schema):
    for categories in (["A", "12", "unused"], ["12", "A"], ["new", "007", "A", "12"]) * 2:
        frame = pd.DataFrame({"size": 2, "code": pd.Categorical(["12", None, "A"], categories)})
        for data in (frame, frame[["code", "size"]]):
            found = schema.encode(data, drift=(drift := Drift())).matrix()
            np.testing.assert_array_equal(found, [[2, 1], [2, np.nan], [2, 2]])
            assert not drift.messages()


def test_no_rows_give_one_empty_batch(schema, file):
    for data in (file("size,code\n"), pd.DataFrame(TRAIN)[:0]):
        (batch,) = schema.batches(data, keep=["code"], drift=Drift())
        assert batch.table.matrix().shape == (0, 2) and len(batch.kept["code"]) == 0


def test_drift_is_judged_over_all_batches(schema):
    drift = Drift()
    schema.encode(TRAIN, drift=drift)
    schema.encode({"size": None, "code": "NA"}, drift=drift)
    assert drift.messages() == []
    schema.encode({"size": [5, 450], "code": ["B", "B"]}, drift=drift)
    unseen, far = drift.messages()
    assert '`code` has categories not seen in training, such as "B", in 2 rows' in unseen
    assert far == "Column `size` has 1 value far outside its training range of 1.5 to 4.5, such as 450."
    schema.encode({"size": None, "code": "A"}, drift=(drift := Drift()))
    assert drift.messages() == ["Column `size` is empty here, but was not in training."]


def test_new_stray_words_are_reported(read):
    schema = read({"a": [*range(29), "ask"], "y": [0, 1] * 15}).schema
    drift = Drift()
    assert np.isnan(schema.encode({"a": [1, "ask", "2 kg"]}, drift=drift).matrix()[1:]).all()
    (message,) = drift.messages()
    assert 'words not seen in training, such as "2 kg", in 1 row' in message


def test_labelled_rows(schema):
    dataset = schema.encode_labelled(TRAIN | {"y": ["v", "w", None, "u"]}, {})
    assert dataset.target.values.tolist() == [1, -1, 0] and dataset.source_rows.tolist() == [0, 1, 3]
    assert '"w" (row 1)' in dataset.notes[-1]
    assert dataset.fingerprint != schema.fingerprint == schema.encode_labelled(TRAIN, {}).fingerprint
    for given in ("z", ["v"] * 4):
        renamed = schema.encode_labelled(TRAIN | {"z": ["v"] * 4}, {"target": given})
        assert renamed.target.values.tolist() == [1] * 4


def test_exposure_is_needed_to_predict(read):
    schema = read({"a": [1, 2], "years": [1, 2], "y": [0, 3]}, exposure="years").schema
    assert schema.encode({"a": 1, "years": 0.5}).exposure.tolist() == [0.5]
    assert schema.encode(np.ones((2, 1)), exposure=[2, 3]).exposure.tolist() == [2, 3]
    with pytest.raises(DataError, match="add a column `years`"):
        schema.encode(np.ones((2, 1)))


def test_a_schema_survives_pickling(schema):
    copy = pickle.loads(pickle.dumps(schema))
    assert copy == schema and copy.encode({"size": 2, "code": "A"}).matrix().tolist() == [[2, 2]]


@pytest.mark.parametrize(
    "change",
    [{"columns": ()}, {"columns": (1,)}, {"kind": "other"}, {"labels": ("u",)}, {"labels": ("u", "u")},
     {"label_type": "int64"}, {"label_type": "V8"}, {"options": None}, {"profile": 3}, {"target": 1}],
)  # fmt: skip
def test_a_damaged_schema_is_refused(change, schema):
    with pytest.raises(ModelFileError):
        attrs.evolve(schema, **change)


EUROPEAN = "a;day;y\n" + "".join(f"{i},5;{i}/01/2024;{i % 2}\n" for i in range(1, 30))


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ("a;day\n1.234;\n", 1234),
        ("a;day;other\n1.234;;0,5\n", 1234),
        ('a,day,other\n1.234,,"0,5"\n', 1234),
        ("a,day\n1.234,\n", 1.234),
        ("a;day;other\n1.234;;0.5\n", 1234),
        ("a;day;y\n1.234;;1.0\n", 1.234),
        ("a;day\n" + "1.234;\n" * 500 + "2.5;\n", 1.234),
        ("a;day;y\n" + "1.234;;1\n" * 500 + "1.234;;1.0\n", 1.234),
        ("a,day\n" + "1.234,\n" * 500 + '"1,234",\n', 1234),
    ],
    ids=lambda value: repr(value)[-24:],
)
def test_a_later_file_shows_its_decimal_mark_anywhere(
    later, expected, read, file, either_reader, monkeypatch
):
    monkeypatch.setattr(base, "BLOCK_CELLS", 80)
    schema, path = read(file(EUROPEAN)).schema, file(later)
    labelled = schema.encode_labelled(path, {"target": np.ones(later.count("\n") - 1, int)})
    for table in (next(schema.batches(path)).table, schema.encode(path), labelled.table):
        assert table.matrix()[0, 0] == expected


def test_commas_as_delimiters_say_nothing_if_training_had_them_too(read, file):
    schema = read(file('a,y\n"1,5",0\n"1.002,5",1\n')).schema
    assert schema.encode(file("a,y\n1.234,0\n")).matrix()[0, 0] == 1234


def test_a_later_file_shows_its_date_order_in_any_batch(read, file, either_reader, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_CELLS", 80)
    schema, rows = read(file(EUROPEAN)).schema, "a;day\n" + "1;03/04/2024\n" * 500
    for last, month in (("", 4), ("1;03/31/2024\n", 3)):
        assert next(schema.batches(file(rows + last))).table.matrix()[0, 2] == month


def scored_every_way(schema, path, keep=()):
    whole = schema.encode(path).matrix()
    batches = [batch.table.matrix() for batch in schema.batches(path, keep=keep)]
    np.testing.assert_array_equal(np.vstack(batches), whole)
    return whole


@pytest.mark.parametrize("options", [{"drop": ["version"]}, {"categorical": ["version"]}])
def test_a_column_that_is_no_number_says_nothing_about_the_decimal_mark(options, read, file, either_reader):
    schema = read(file("a;version;y\n1.234,5;2.1;0\n7,5;2.2;1\n"), **options).schema
    assert scored_every_way(schema, file("a;version\n1.234;2.1\n"), ["version"])[0, 0] == 1234


def test_a_target_that_had_its_own_style_says_nothing_about_the_features(read, file, either_reader):
    schema, path = read(file("a;y\n1.234,5;0.5\n7,5;1.5\n")).schema, file("a;y\n1.234;0.5\n")
    assert (
        scored_every_way(schema, path)[0, 0] == schema.encode_labelled(path, {}).table.matrix()[0, 0] == 1234
    )


@pytest.mark.parametrize("trained", ["0,5", "0.5"])
@pytest.mark.parametrize("cell", ["1.234", "1,234"])
@pytest.mark.parametrize("telling", [["2.5;1", "2;0,5"], ["2,5;1", "2;0.5"], ["2.5;1", "2,5;1"], ["2;0.5"]])
def test_the_place_of_a_telling_cell_changes_nothing(
    trained, cell, telling, read, file, either_reader, monkeypatch
):
    monkeypatch.setattr(base, "BLOCK_CELLS", 400)
    schema = read(file(f"a;b;y\n{trained};{trained};0\n7;7;1\n")).schema
    marks = {row[1] for row in telling if row[1] != ";"} or {"."}
    mark = marks.pop() if len(marks) == 1 else trained[1]
    for places in ([0, 1], [0, 600], [600, 0], [300, 600]):
        rows = [f"{cell};1"] * 600
        for place, row in zip(places, telling, strict=False):
            rows.insert(place, row)
        found = scored_every_way(schema, file("\n".join(["a;b", *rows])))[:, 0]
        assert set(found) - {2, 2.5} == {1.234 if mark in cell else 1234}


@pytest.mark.parametrize("options", [{}, {"dates": ["day"]}])
@pytest.mark.parametrize("later", ["day\n45292\n", "day\n2024-01-01\n45292.5\n", {"day": np.array([45292])}])
def test_a_spreadsheets_serial_is_refused_among_dates(options, later, read, file):
    schema = read({"day": ["2023-01-01", "2023-05-01"], "y": [0, 1]}, **options).schema
    with pytest.raises(DataError, match=r"45292.*spreadsheet"):
        schema.encode(file(later) if isinstance(later, str) else later)


def test_other_numbers_among_declared_dates_stay_gaps(read):
    schema = read({"day": ["2023-01-01", "2023-05-01", "44444"], "y": [0, 1, 0]}, dates="day").schema
    assert np.isnan(schema.encode({"day": ["0", "-1", "99999999", "44444"]}).matrix()).all()


def test_a_no_break_space_is_a_space(read):
    cities = ["New York", "New\xa0York", "New\u202fYork", "Le\xa0Mans", "Le Puy"]
    dataset = read({"city": cities, "y": cities})
    assert (
        dataset.schema.features[0].categories == dataset.schema.labels == ("Le\xa0Mans", "Le Puy", "New York")
    )
    assert dataset.table.matrix()[:, 0].tolist() == dataset.target.values.tolist() == [2, 2, 2, 0, 1]
    assert dataset.schema.encode({"city": ["Le Mans", "Le\xa0Puy"]}).matrix()[:, 0].tolist() == [0, 1]
    assert len(set(read({"a": range(5), "g": cities, "y": cities}, group="g").table.groups)) == 3


def test_a_model_that_knows_both_spaces_keeps_them_apart(schema):
    size, code, y = schema.columns
    both = attrs.evolve(schema, columns=(size, attrs.evolve(code, categories=("a b", "a\xa0b")), y))
    assert both.encode({"size": [1, 1], "code": ["a\xa0b", "a b"]}).matrix()[:, 1].tolist() == [1, 0]


def test_where_training_had_both_marks_a_column_speaks_for_its_like(read, file):
    schema = read(file("a;b;c;y\n1,5;2,5;0.5;0\n2,5;3,5;1.5;1\n")).schema
    assert schema.encode(file("a;b;c\n1.234;2;0.5\n")).matrix()[0, 0] == 1234
    assert schema.encode(file("a;b;c\n1.234;2.5;0.5\n")).matrix()[0, 0] == 1.234
