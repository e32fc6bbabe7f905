"""The kernels, held to the csv module and to `float`."""

import csv
import datetime
import io
import itertools
import random
from decimal import Decimal

import numpy as np
import pytest

from ensemblekit.base.errors import DataError
from ensemblekit.data import DataOptions
from ensemblekit.data.columns import Coded, unchanged
from ensemblekit.data.sources import delimited, dictionary, open_source, quick
from ensemblekit.data.sources.date_kernels import read_dates
from ensemblekit.data.sources.line_kernels import IRREGULAR, UNREAD, Cells, Dialect, split_cells
from ensemblekit.data.sources.number_kernels import AMBIGUOUS, DECIMAL
from ensemblekit.data.sources.plan import Plan
from ensemblekit.data.sources.word_kernels import PADDING, SIZE_BITS
from ensemblekit.data.spelling import CODE, MISSING, PLAIN_NUMBER, read_number

ODD = [
    "",
    " ",
    "NA",
    "?",
    "007",
    "-007",
    "0",
    "00.5",
    "1.234",
    " 1.234\t",
    "1e",
    "1e+",
    "e5",
    ".",
    "-",
    "+.5",
]
ODD += ["5.", "1.2.3", "1 2", " 7 ", "--1", "1e400", "1e00005", "0x1F", "1_0", "inf", "nan", "9" * 25, "\0"]
ODD += ["é", '"', '""', 'a"b', "a,b", "a;b", "a\nb", "a\r\nb", "\r", "1,5", "a", "b", "12345678", "x" * 70]
ODD += ["5,", ",5", "1,234", "1,5e400", "-99,90", "0,0", "2023-02-29", "01/02/2024", "2024-01-31 9:30 pm"]


def read_lines(text, width, numbers=()):
    texts = [j for j in range(width) if j not in numbers]
    plan = Plan(dict.fromkeys(range(width), "values"), MISSING, "point", [*numbers], [], texts)
    reader = quick.QuickReader(plan, quick.dialect_of(plan, width, ",", None), None)
    return reader if reader.add(text, quick.padded(text), 0) else None


def bits(values):
    return np.where(np.isnan(values), np.nan, values).view(np.int64).tolist()


def spellings(seed):
    draw = random.Random(seed)
    anywhere = np.random.default_rng(seed).integers(0x7FF << 52, size=2000).view(np.float64).tolist()
    for value in anywhere + [draw.gauss(0, 1) * 10 ** draw.randint(-5, 20) for _ in range(2000)]:
        yield from (repr(value), f"{value:.18e}", f"{-value:.{draw.randint(0, 22)}G}", f"{value % 1e9:+.6f}")
        tie = (Decimal(value) + Decimal(np.nextafter(value, 0))) / 2
        yield f"{tie:.{draw.randint(15, 20)}e}"
    for _ in range(2000):
        tie = Decimal(draw.getrandbits(53) | 1 << 53 | 1) * Decimal(2) ** draw.randint(-4, 10)
        yield from (
            f"{tie:f}",
            f"{tie:e}",
            f"{draw.getrandbits(draw.randint(1, 66))}e{draw.randint(-330, 310)}",
        )
    yield from ("-0", "-0.0", "0e999", "5e-324", "1.7976931348623159e308", "1e23", "0." + "0" * 30 + "1")


@pytest.mark.parametrize("seed", range(3))
def test_numbers_are_those_of_float_bit_for_bit(seed):
    cells = list(spellings(seed))
    block = read_lines("".join(f"{cell},\n" for cell in cells).encode(), 2, [0]).block()
    assert bits(block.columns[0]) == bits(np.array([*map(float, cells)]))


@pytest.mark.parametrize("mark", ".,")
def test_a_short_cell_is_a_number_only_if_it_is_plain(mark):
    cells = ["".join(each) for size in range(1, 7) for each in itertools.product("01.-e ", repeat=size)]
    cells += [f"{whole}.{'7' * places}" for whole in (1, -12, 123, 1234, "+1", "01") for places in range(8)]
    text = "".join(f"{cell}\n" for cell in cells).replace(".", mark).encode()
    data, numbers = np.frombuffer(text + bytes(PADDING), np.uint8), np.zeros((1, 1))
    dialect, start = Dialect(np.arange(1), np.full((1, 2), -1), ord(";"), ord(mark), 100, True), 0
    for cell in cells:
        out = Cells(np.zeros((1, 1), np.int64), numbers, 0, shown := np.zeros(1, np.int64))
        split_cells(data, start, start := start + len(cell) + 1, 0, 1, dialect, out)
        readings = read_number((cell := cell.strip()).replace(".", mark))
        value, other = readings if mark == "." else readings[::-1]
        if not PLAIN_NUMBER.fullmatch(cell) or CODE.fullmatch(cell) or np.isnan(value):
            assert shown[0] == UNREAD, cell
        elif np.isnan(numbers[0, 0]):  # left to `float`
            assert shown[0] == UNREAD and ("e" in cell or CODE.fullmatch(cell[1:])), cell
        else:
            shows = DECIMAL if np.isnan(other) else AMBIGUOUS
            assert (numbers[0, 0].hex(), shown[0]) == (float(cell).hex(), shows * ("." in cell)), cell


def test_a_date_is_that_of_fromisoformat_or_is_left_unread():
    draw, days = random.Random(0), np.arange("1896", "1905", dtype="M8[D]")
    times = ["", " 23:59", "T00:00:59", " 09:30:00.5Z", "T12:00:00.123456789+05:30", " 01:02:03-08"]
    days = np.append(days, np.array([draw.randint(-350_000, 2_900_000) for _ in range(3000)], "M8[D]"))
    right = [f"{day}{draw.choice(times)}" for day in days] + ["2000-02-29"]
    cuts = ((cell, draw.randrange(len(cell))) for cell in right * 3)
    cells = right + [cell[:at] + draw.choice([*"012369-:.+ Tx", ""]) + cell[at + 1 :] for cell, at in cuts]
    sizes = np.array([*map(len, cells)])
    spans = (np.cumsum(sizes + 1) - sizes - 1 << SIZE_BITS) + sizes
    found = np.empty(len(cells), "M8[us]")
    read_dates(
        np.frombuffer(",".join(cells).encode() + bytes(PADDING), np.uint8), spans, found.view(np.int64)
    )
    assert not np.isnat(found[: len(right)]).any()
    for cell, moment in zip(cells, found.tolist(), strict=True):
        if moment:
            expected = datetime.datetime.fromisoformat(cell)
            assert moment.replace(tzinfo=expected.tzinfo and datetime.UTC) == expected, cell


def test_what_pandas_and_numpy_write_needs_no_help_from_float(monkeypatch):
    monkeypatch.delattr(quick.QuickReader, "_read_odd_numbers")
    values = np.random.default_rng(0).normal(size=5000) * 10.0 ** (np.arange(5000) % 24 - 14)
    text = "".join(f"{value!r},{value:.18e}\r\n" for value in values.tolist())
    for column in read_lines(text.encode(), 2, [0, 1]).block().columns.values():
        assert bits(column) == bits(values)


def test_any_bytes_are_irregular_or_mean_what_the_csv_module_says():
    draw, regular = random.Random(0), 0
    for _ in range(10_000):
        text = "".join(draw.choices(',"\n\r1.e -aé\0', [9, 4, 4, 1, 4, *[1] * 7], k=draw.randint(1, 12)))
        text = "x" * draw.randint(50, 64) + ",\n" + text
        if reader := read_lines(text.encode(), 2):
            rows = zip(*map(unchanged, reader.block().columns.values()), strict=True)
            expected = filter(None, csv.reader(io.StringIO(text, newline=""), strict=True))
            assert [*map(list, rows)] == [*expected]
            regular += 1
    assert regular > 500


def test_the_kernel_keeps_to_its_text_and_its_rows():
    draw = random.Random(0)
    for _ in range(3000):
        text = bytes(draw.choices(b',,,"\n\n\r119.e- \xff', k=draw.randint(0, 20))) + b"\n"
        found = []
        for beyond in (b"1", b'"', b","):
            data = np.frombuffer(text + beyond * PADDING, np.uint8)
            numbers, spans = np.zeros((1, 4)), np.zeros((2, 4), np.int64)
            dialect = Dialect(np.arange(2), np.full((2, 2), -1), ord(","), ord("."), 100, True)
            out = Cells(spans, numbers, 0, np.zeros(1, np.int64))
            rows = split_cells(data, 0, len(text), 1, 2, dialect, out)
            assert not numbers[:, [0, 2, 3]].any() and not spans[:, [0, 2, 3]].any()
            assert (sum(np.divmod(spans, 1 << SIZE_BITS)) < len(text)).all()
            found.append((rows, bits(numbers), spans.tolist()))
        assert found[0] == found[1] == found[2]
    assert split_cells(data[:-1], 0, len(text), 1, 2, dialect, out) == IRREGULAR


@pytest.mark.parametrize("colliding", [False, True])
def test_a_dictionary_grows_and_tells_apart_cells_that_hash_alike(colliding, monkeypatch):
    if colliding:
        monkeypatch.setattr(dictionary.os, "urandom", bytes)
    draw = random.Random(0)
    cells = ["x" * draw.randint(0, 40) + str(draw.randint(0, 200)) for _ in range(12_000)]
    column = read_lines("".join(f"{cell},\n" for cell in cells).encode(), 2).block().columns[0]
    distinct = list(dict.fromkeys(cells))
    assert (column.cells[-1], column.cells[5::99]) == (distinct[-1], distinct[5::99])
    assert list(column.cells) == distinct and unchanged(column).tolist() == cells
    assert column.counts.tolist() == np.bincount(column.codes).tolist()


def random_file(draw):
    makers = [
        lambda: str(draw.randint(-9, 9999)),
        lambda: repr(draw.gauss(0, 100)),
        lambda: f"{draw.uniform(1, 99):.3f}",
        lambda: f"{draw.randint(0, 9)}.0",
        lambda: draw.choice(["red", "green", "Köln"]),
        lambda: "",
        lambda: f"{draw.gauss(0, 100):.{draw.randint(1, 3)}f}".replace(".", ","),
        lambda: f"{draw.uniform(1, 99):.3f}".replace(".", ","),
        lambda: str(np.datetime64(draw.randint(0, 10**9), "s")),
        lambda: draw.choice(["2024-02-29", "2024-03-01 10:00+01:00", "9999-12-31", "NULL"]),
    ]
    columns, odd = draw.choices(makers, k=3), draw.choice([0, 0.002, 0.02])
    rows = [
        [*(draw.choice(ODD) if draw.random() < odd else make() for make in columns), str(i % 2)]
        for i in range(draw.randint(2, 300))
    ]
    for row in draw.choices([[], ["", "", "", ""], list("abcy")], k=draw.choice([0, 0, 2])):
        rows.insert(draw.randint(2, len(rows)), row)
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=draw.choice(",;\t"),
        lineterminator=draw.choice(["\n", "\r\n", "\r"]),
        quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ).writerows([list("abcy"), *rows])
    text = text.getvalue()[: draw.choice([None, -1])]
    at = draw.randint(8, len(text))
    return text[:at] + draw.choice(["", "", "", '"', ",", "\n"]) + text[at:]


@pytest.mark.parametrize("seed", range(200))
def test_a_file_means_the_same_either_way(seed, read, file, monkeypatch):
    draw = random.Random(seed)
    path, missing = file(random_file(draw)), draw.choice([None, None, ("?", "0"), ("-99,9", "9999-12-31")])

    def outcome():
        try:
            dataset = read(path, missing=missing)
            batches = list(dataset.schema.batches(path, keep=["c"]))
        except DataError as error:
            return str(error)
        scored = np.vstack([batch.table.matrix() for batch in batches])
        kept = [cell for batch in batches for cell in batch.kept["c"]]
        return dataset.schema, dataset.notes, bits(dataset.table.matrix()), bits(scored), kept

    expected = outcome()
    monkeypatch.setattr(delimited, "SMALL_BYTES", 0)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", draw.choice([300, 2000, 100_000]))
    monkeypatch.setattr(quick, "SHARE_BYTES", 500)
    monkeypatch.setattr("ensemblekit.data.sources.base.BLOCK_CELLS", 800)
    assert outcome() == expected


def test_a_clean_file_is_never_tidied_nor_its_numbers_made_text(orders, file, monkeypatch):
    monkeypatch.delattr(delimited.Delimited, "_tidied")
    many = orders.sample(20_000, replace=True, random_state=0).assign(note="two\nlines")
    for form in (
        {},
        {"quoting": csv.QUOTE_ALL, "na_rep": "NA"},
        {"lineterminator": "\r\n"},
        {"sep": ";", "decimal": ","},
    ):
        source = open_source(file(many.to_csv(index=False, **form)), DataOptions(), ())
        columns = source.read(dict.fromkeys(range(8), "values")).columns
        assert {j for j in columns if not isinstance(columns[j], Coded)} == {2, 3, 4}
        np.testing.assert_array_equal(columns[3], many.price)


def test_na_among_numbers_is_a_gap_only_if_the_user_has_not_said_otherwise(read, file, either_reader):
    path = file("a,y\n" + "1.5,0\n2.5,1\n" * 100 + "NA,0\n")
    assert [read(path, missing=each).schema.columns[0].strays for each in (None, ())] == [(), ("NA",)]


def test_a_cell_past_the_limit_is_refused(read, file):
    rows = "a,b,y\n" + "1,u,0\n2,v,1\n" * 100
    assert len(read(file(f"{rows}3,{'é' * 131_072},0\n")).table) == 201
    with pytest.raises(DataError, match=r"line 202: .* too long"):
        read(file(f"{rows}3,{'x' * 131_073},0\n"))
