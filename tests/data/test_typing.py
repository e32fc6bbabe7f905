import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ensemblekit.base.errors import DataError, SpecError
from ensemblekit.data import DataOptions, read_training, stacking
from ensemblekit.data.spelling import is_date, is_number, read_date, read_number
from ensemblekit.table.targets import KINDS

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.fixture
def column(read):
    def column(cells, name="a", **options):
        return read({name: cells, "b": [0.5] * len(cells), "y": np.arange(len(cells)) % 2}, **options)

    return column


def first(dataset):
    return dataset.table.matrix()[:, 0].tolist()


def taken_as(dataset):
    return dataset.schema.describe_columns()[0][1]


@seeded
@given(
    st.integers(-(10**12), 10**12),
    st.sampled_from(["{}", "${}", "{} €", "{}%"]),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
)
def test_a_dressed_number_reads_back(cents, pattern, marks):
    text = pattern.format(f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks)))
    assert read_number(text)[marks[1] == ","] == cents / 100
    assert np.isnan(read_number(text)[marks[1] != ","])


@seeded
@given(
    st.datetimes(datetime.datetime(1900, 1, 1), datetime.datetime(2100, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%b-%Y", "%A, %B %d, %Y"]),
    st.sampled_from(["", " %H:%M", " %H:%M:%S", " %I:%M %p"]),
    st.sampled_from(["+0000", "-0330"]),
)
def test_a_date_reads_as_strptime_reads_it(moment, day, time, zone):
    text = moment.strftime(day + time)
    expected = datetime.datetime.strptime(text + (zone if time else "+0000"), day + time + "%z")
    assert read_date(text + (zone if time else ""))[day.startswith("%m")] == expected.timestamp()


@pytest.mark.parametrize("text", ["1.2.3", "10-19", "12 USD!", "1,2,3", "--1", "1_000", "A1", "1 2 3", "10²"])
def test_what_is_neither_a_number_nor_a_date(text):
    assert not is_number(text) and not is_date(text)


CELLS = st.text("0123456789.,-/:e $%NAa", max_size=6) | st.none() | st.floats() | st.integers(-5, 5)


@seeded
@given(st.lists(CELLS, min_size=2, max_size=12))
def test_any_column_is_typed_alike_in_any_order_and_reads_back(cells):
    def fit(cells):
        data = {"a": np.array(cells, object), "b": [1] * len(cells)}
        return data, read_training(data, DataOptions(), {"target": np.arange(len(cells)) % 2}, KINDS)

    try:
        data, dataset = fit(cells)
    except DataError as error:
        assert "two ways" in str(error)
        return
    assert fit(cells[::-1])[1].schema.features == dataset.schema.features
    np.testing.assert_array_equal(dataset.schema.encode(data).matrix(), dataset.table.matrix())
    for cell, row in zip(cells, dataset.table.matrix(), strict=True):
        np.testing.assert_array_equal(dataset.schema.encode({"a": cell, "b": 1}).matrix()[0], row)


def test_an_ambiguous_number_is_refused_until_settled(column, read, file):
    with pytest.raises(DataError, match=r'row 1: column `a` has "1,234".*`decimal: point`'):
        column(["5", "1,234"])
    assert first(column(["5", "1,234"], decimal="point")) == [5, 1234]
    assert first(column(["5", "1,234"], decimal="comma")) == [5, 1.234]
    assert first(column(["0,5", "1,234"])) == [0.5, 1.234]
    assert first(read(file("a,y\n1.234,0\n5,1\n"))) == [1.234, 5]
    with pytest.raises(DataError, match="two ways"):
        read(file("a;y\n1.234;0\n5;1\n"))


def test_an_ambiguous_date_is_refused_until_settled(column):
    cells = ["01/02/2024", "03/04/2024"]
    with pytest.raises(DataError, match="date_order: day_first"):
        column(cells)
    assert column(cells, date_order="day_first").table.matrix()[:, 1].tolist() == [2, 4]
    assert column(cells, date_order="month_first").table.matrix()[:, 1].tolist() == [1, 3]


def test_dates_become_features_and_close_times_stay_apart(column):
    dataset = column(["2024-02-29 18:00:00", "2024-02-29 18:00:01"])
    assert [f.name for f in dataset.schema.features][:5] == ["a", "a.month", "a.day", "a.weekday", "a.hour"]
    assert dataset.table.matrix()[0, :5].tolist() == [1709229600, 2, 29, 3, 18]
    assert np.diff(first(dataset)) == 1


def test_eight_digits_are_a_date_only_if_declared(column):
    cells = np.array([19700102, 19700103, np.nan])
    assert taken_as(column(cells)) == taken_as(column(["19700102", "19700103"])) == "numbers"
    np.testing.assert_array_equal(first(column(cells, dates="a")), [86_400, 172_800, np.nan])


def test_a_large_matrix_is_narrow_only_when_that_is_exact(column, monkeypatch):
    monkeypatch.setattr(stacking, "SMALL_CELLS", 1)
    for cells, dtype in [
        ([1, 2**24], "f4"),
        ([0.25, np.nan], "f4"),
        ([1, 2**24 + 1], "f8"),
        ([0.1, 1e300], "f8"),
    ]:
        values = column(np.array(cells)).table.store.values
        assert values.dtype == dtype and values.flags.f_contiguous
        np.testing.assert_array_equal(values[:, 0], cells)


def test_a_few_numbers_are_found_among_many_rare_words(column):
    dataset = column([f"note {i}" for i in range(600)] + ["1", "2", "3"] * 5000)
    assert taken_as(dataset) == "numbers" and any("600 other cells" in note for note in dataset.notes)


def test_stray_words_are_never_silent(column):
    few = column([*map(str, range(30)), "ask Bob"])
    assert taken_as(few) == "numbers" and any('"ask Bob"' in note for note in few.notes)
    many = column(["2", "3", "4", "5more"] * 5)
    assert taken_as(many) == "4 categories" and any('"5more"' in note for note in many.notes)
    assert np.isnan(first(column(["2", "3", "4", "5more"] * 5, numeric="a"))[3])


def test_na_is_missing_unless_among_codes_or_declared(column, read):
    assert taken_as(column(["NA", "red", "blue", "None"])) == "3 categories"
    assert column(["NA", "FR", "DE"]).schema.features[0].categories == ("DE", "FR", "NA")
    assert taken_as(column(["NA", "red"], missing=())) == "2 categories"
    np.testing.assert_array_equal(first(column([-999.0, 1.5], missing=["-999"])), [np.nan, 1.5])
    assert read({"a": [1, 2, 3], "y": ["NA", "yes", "no"]}).schema.labels == ("no", "yes")
    assert read({"a": [1, 2, 3], "y": ["NA", "EU", "AS"]}).schema.labels == ("AS", "EU", "NA")


@pytest.mark.parametrize(
    ("name", "is_id"),
    [("id", True), ("OrderId", True), ("order_id", True), ("", True), ("paid", False), ("uv index", False)],
)
def test_numbers_are_an_id_only_by_their_header(name, is_id, column):
    assert taken_as(column(np.arange(30), name)).startswith("left out") == is_id


def test_ids_and_text_are_left_out_but_many_real_categories_stay(column):
    names = [f"k{i}" for i in range(3000)]
    assert taken_as(column(names)) == "left out: it looks like an id"
    assert taken_as(column([f"a note on {name}" for name in names])) == "left out: it looks like free text"
    assert taken_as(column(names, categorical="a")) == taken_as(column(names * 2)) == "3,000 categories"
    assert taken_as(column(np.arange(30), "id", numeric="id")) == taken_as(
        column(np.arange(30) % 3, "shop_id")
    )


def test_limits(column, read):
    with pytest.raises(DataError, match="limit is 60,000"):
        column(np.arange(60_001), categorical="a")
    with pytest.raises(DataError, match="limit is 1,000 classes"):
        read(np.zeros((5005, 1)), np.arange(5005) % 1001, ("classification",))


def test_a_frames_own_categories_are_respected(column):
    cells = pd.Categorical([30, 10, 30], categories=[30, 20, 10])
    assert column(pd.Series(cells)).schema.features[0].categories == ("10", "30")


def test_options_are_checked():
    with pytest.raises(SpecError, match="Did you mean `comma`"):
        DataOptions(decimal="coma")
    with pytest.raises(SpecError, match="encoding"):
        DataOptions(encoding="klingon")


@pytest.mark.parametrize(
    ("odd", "values"), [(["05"], [5]), ([f"note {i}" for i in range(20)], [np.nan] * 20)]
)
def test_measurements_are_not_taken_for_an_id_because_of_a_few_odd_cells(read, odd, values):
    sizes = np.arange(100 - len(odd)) + 0.25
    dataset = read({"size": [*odd, *map(str, sizes)], "y": [0, 1] * 50})
    np.testing.assert_array_equal(dataset.table.matrix()[:, 0], [*values, *sizes])


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S", "%Y-%m-%d %H:%M:%S.%f"])
@pytest.mark.parametrize("days", [20, 90_000])
def test_many_iso_dates_are_read_as_each_is_alone(form, days, read):
    offsets = np.random.default_rng(0).uniform(-days, days, 200)
    texts = [(datetime.datetime(1970, 1, 1) + datetime.timedelta(each)).strftime(form) for each in offsets]
    moments = [datetime.datetime.fromisoformat(text) for text in texts]
    expected = [[read_date(t)[0], m.month, m.day, m.weekday()] for t, m in zip(texts, moments, strict=True)]
    for odd in ("", "2023-02-29" + texts[0][10:], "0000" + texts[0][4:]):
        matrix = read({"a": [*texts, odd], "y": np.arange(201) % 2}).table.matrix()
        np.testing.assert_array_equal(matrix[:, :4], [*expected, [np.nan] * 4])


@pytest.mark.parametrize("missing", ["-999", "-999,0"])
def test_a_number_that_stands_for_a_gap_may_have_a_decimal_comma(missing, column):
    found = first(column(["-999,0", "-999,00", "-999", "1,5"], missing=[missing]))
    np.testing.assert_array_equal(found, [np.nan] * 3 + [1.5])


def test_a_number_stands_for_a_gap_only_in_its_columns_style(read, file, either_reader):
    for text, expected in (("9,999;0\n1,5;1", 9.999), ("9,999;0\n1.5;1", np.nan), ("9.999;0\n1,5;1", np.nan)):
        np.testing.assert_array_equal(first(read(file(f"a;y\n{text}"), missing=["9999"])), [expected, 1.5])
