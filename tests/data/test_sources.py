import csv
import gzip
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event, get_ident

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

from ensemblekit.base.errors import DataError
from ensemblekit.base.threads import thread_budget
from ensemblekit.data import Drift
from ensemblekit.data.columns import code_cells
from ensemblekit.data.sources import delimited, quick, workbook


def dressed(frame, price):
    return frame.assign(price=frame.price.map(price, na_action="ignore"))


def european(value):
    return f"{value:,.2f} €".translate(str.maketrans(",.", ".,"))


def plain(frame, **keywords):
    return frame.to_csv(index=False, **keywords)


EXPORTS = {
    "clean": plain,
    "tabs": lambda f: plain(f, sep="\t"),
    "decimal commas": lambda f: plain(f, sep=";", decimal=","),
    "dollars": lambda f: plain(dressed(f, "${:,.2f}".format)),
    "euros": lambda f: plain(dressed(f, european), sep=";").encode("cp1252"),
    "percent": lambda f: plain(dressed(f, "{}%".format)),
    "thousands": lambda f: plain(f.assign(visits=f.visits.map("{:,}".format))),
    "points for thousands": lambda f: plain(
        f.assign(visits=f.visits.map("{:,}".format).str.replace(",", ".")), sep=";", decimal=","
    ),
    "day first": lambda f: plain(f, date_format="%d/%m/%Y"),
    "month first": lambda f: plain(f, date_format="%m/%d/%y"),
    "month names": lambda f: plain(f, date_format="%b %d, %Y"),
    "byte-order mark": lambda f: plain(f).encode("utf-8-sig"),
    "utf-16": lambda f: plain(f, sep="\t").encode("utf-16"),
    "gzip": lambda f: gzip.compress(plain(f).encode()),
    "crlf": lambda f: plain(f, lineterminator="\r\n"),
    "mixed line ends": lambda f: plain(f).replace("\n", "\r\n", 20),
    "all quoted": lambda f: plain(f, quoting=csv.QUOTE_ALL),
    "title": lambda f: "Orders, by city\n\n" + plain(f),
    "a year as a title": lambda f: "2024\n" + plain(f),
    "padded title": lambda f: "Predicting:,y,,,,,\n,,,,,,\n" + plain(f),
    "blank rows": lambda f: plain(f).replace("yes\n", "yes\n\n,,,,,,\n  \n", 3),
    "spaces": lambda f: plain(f, sep=";").replace(";", " ; "),
    "null": lambda f: plain(f, na_rep="NULL"),
    "question mark": lambda f: plain(f, na_rep="?"),
    "index": lambda f: f.to_csv(),
    "row names": lambda f: f.to_csv(index_label=False),
    "trailing delimiter": lambda f: plain(f).replace("\n", ",\n"),
    "carriage returns": lambda f: plain(f, lineterminator="\r"),
    "empty rows below": lambda f: plain(f) + ",,,,,,\n" * 500,
    "total": lambda f: plain(f) + f",,,,,,\nTotal,,,{f.price.sum()},{f.visits.sum()},,\n,,,,,,\n",
    "short total": lambda f: plain(f) + "Grand total:,60",
    "joined files": lambda f: plain(f[:30]) + plain(f[30:]),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_reads_as_its_frame(export, orders, read, file, assert_same, either_reader):
    expected, path = read(orders), file(EXPORTS[export](orders))
    assert_same(read(path), expected)
    assert expected.schema.encode_labelled(path, {}).fingerprint == expected.schema.fingerprint
    streamed = np.vstack([batch.table.matrix() for batch in expected.schema.batches(path)])
    filled = ~np.isnan(streamed).all(axis=1)
    np.testing.assert_array_equal(streamed[filled], expected.table.matrix())


def test_every_container_gives_the_same_table(orders, read, assert_same, tmp_path):
    orders.to_parquet(parquet := tmp_path / "it's [1]*.parquet")
    orders.to_parquet(tmp_path / "it's 1.parquet")
    orders.to_excel(book := tmp_path / "orders.xlsx", index=False, startrow=2, startcol=1)
    polars = pl.from_pandas(orders)
    containers = [
        parquet,
        book,
        polars,
        polars.lazy(),
        polars.to_arrow(),
        polars.to_arrow().to_batches()[0],
        polars.to_dicts(),
        polars.to_dict(as_series=False),
        polars.cast({"city": pl.Categorical, "day": pl.Date}),
        orders.convert_dtypes(),
        orders.convert_dtypes(dtype_backend="pyarrow"),
        orders.astype(object),
        orders.astype({"city": "category"}),
        orders.assign(day=orders.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        io.StringIO(plain(orders)),
    ]
    for container in containers:
        assert_same(read(container), read(orders))


def test_nullable_labels_and_features_keep_their_type(read, tmp_path):
    frame = pl.DataFrame({"a": [1, None, 3, 4], "b": [True, False, None, True], "y": [7, 8, 7, None]})
    frame.write_parquet(tmp_path / "t.parquet")
    frame.write_csv(tmp_path / "t.csv")
    nullable = frame.to_pandas(use_pyarrow_extension_array=True)
    for data in (frame, frame.to_arrow(), nullable, tmp_path / "t.parquet", tmp_path / "t.csv"):
        dataset = read(data)
        np.testing.assert_array_equal(dataset.table.matrix(), [[1, 1], [np.nan, 0], [3, np.nan]])
        np.testing.assert_array_equal(dataset.schema.classes, np.array([7, 8]), strict=True)


def test_late_surprises_in_a_column_of_whole_numbers(read, file, either_reader):
    rows = "".join(f"{i},{i % 7},{i},{i % 2}\n" for i in range(400))
    dataset = read(file(f"a,b,c,y\n{rows}1.7,007,oops,1\n"))
    assert dataset.table.matrix()[-1, 0] == 1.7
    assert dataset.schema.features[1].categories == ("0", "007", "1", "2", "3", "4", "5", "6")
    np.testing.assert_array_equal(dataset.table.matrix()[-2:, 2], [399, np.nan])
    assert any('"oops"' in note and "line 402" in note for note in dataset.notes)


@pytest.mark.parametrize(
    "cell", ["0x1F", "+5", " 7", '"007"', "1.234", "1e3", "NA", "", "nan", "-", "9" * 19]
)
@pytest.mark.parametrize("delimiter", ",;")
def test_a_large_file_means_what_a_small_one_does(cell, delimiter, read, file, assert_same, monkeypatch):
    rows = [[str(i % 9), f"{i % 11}.5", "NA" if i % 2 else "US", str(i % 2)] for i in range(600)]
    rows[400][0] = cell
    rows[500][1] = "" if "0" in cell else cell
    path = file("".join(delimiter.join(row) + "\n" for row in [list("abcy"), *rows]))
    expected = read(path)
    monkeypatch.setattr(delimited, "SMALL_BYTES", 0)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 700)
    assert_same(read(path), expected)


def test_floats_are_read_exactly(read, file):
    random = np.random.default_rng(0)
    values = random.normal(size=(3000, 3)) * 10.0 ** random.integers(-300, 300, (3000, 3))
    dataset = read(file(plain(pd.DataFrame(values, columns=list("aby")))))
    np.testing.assert_array_equal(np.c_[dataset.table.matrix(), dataset.target.values], values)


def test_a_total_is_neither_learned_nor_scored(read, file, tmp_path):
    frame = pd.DataFrame({"firm": ["BP", "Eni"] * 3, "staff": range(1, 7), "y": np.arange(6) + 0.5})
    for last, rows in ((["Total", 21, 18], 6), (["Total", 4, 2.5], 7)):
        frame.loc[6] = last
        frame.to_excel(book := tmp_path / "book.xlsx", index=False)
        for path in (file(plain(frame)), book):
            dataset, drift = read(path), Drift()
            assert len(dataset.table) == len(dataset.schema.encode(path, drift=drift)) == rows
            for said in (dataset.notes, drift.messages()):
                assert any("is a total" in each for each in said) == (rows == 6)


def test_empty_cells_are_a_record_unless_the_table_has_ended(read, file, either_reader):
    schema = read({"a": [1, 2], "b": [3, 4], "y": [0, 1]}).schema
    found = schema.encode(file("a,b\n1,2\n,\n3,\n,\n,\n")).matrix()
    np.testing.assert_array_equal(found, [[1, 2], [np.nan, np.nan], [3, np.nan]])
    assert len(schema.encode(file("a,b\n,\n"))) == 1


def test_a_workbook_past_a_limit_is_refused(read, tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "y"
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(DataError, match="max 100000000"):
        read(path)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(DataError, match="the limit is 100"):
        read(path)


def test_the_reader_keeps_to_the_thread_budget(read, file, monkeypatch):
    threads, split = set(), quick.split_cells
    monkeypatch.setattr(quick, "split_cells", lambda *given: threads.add(get_ident()) or split(*given))
    with thread_budget(1):
        read(file(GOOD + GOOD[6:] * 1000))
    assert threads == {get_ident()}


def test_quoted_line_breaks_cross_chunks(read, file, either_reader):
    text = "a,b,y\n" + "".join(f'{i},"one\ntwo\nthree",{i % 2}\n' for i in range(300)) + '300,5" disk,0\n'
    path = file(text)
    dataset = read(path)
    kept = np.concatenate([batch.kept["b"] for batch in dataset.schema.batches(path, keep=["b"])])
    assert kept.tolist() == ["one\ntwo\nthree"] * 300 + ['5" disk']
    assert dataset.place(2).endswith("line 8")


@pytest.mark.parametrize("text", ["£5", "Peña", "Tromsø", "é à"])
def test_a_few_accents_are_read_as_windows_1252(text, read, file):
    dataset = read(file("a,y\n" + f"{text}x,0\nb,1\n" * 5, "cp1252"))
    assert set(dataset.schema.features[0].categories) == {f"{text}x", "b"}


def test_an_encoding_can_be_declared(read, file):
    dataset = read(file("a,y\nŁódź,0\nb,1\n", "cp1250"), encoding="cp1250")
    assert dataset.schema.features[0].categories == ("b", "Łódź")


def test_a_file_with_no_header(read, file):
    dataset = read(file("1.5,red,a\n2.5,red,b\n?,blue,a\n"), "x2")
    np.testing.assert_array_equal(dataset.table.matrix(), [[1.5, 1], [2.5, 1], [np.nan, 0]])
    for later in ("4,blue\n", "4,blue,b\n", "x1,x0\nblue,4\n"):
        assert dataset.schema.encode(file(later)).matrix().tolist() == [[4, 0]]
    assert len(read(file("a,b\nc,d\n"), "x1", header=False).table) == 2


def test_numbers_can_be_a_header(read, file):
    dataset = read(file("0,1,2\n0,1,2\n5,6,3\n"), "2")
    assert dataset.table.matrix().tolist() == [[0, 1], [5, 6]]


def test_a_blank_line_in_a_single_column_is_a_gap(read, file):
    schema = read({"a": [1, 2], "y": [0, 1]}).schema
    np.testing.assert_array_equal(schema.encode(file("a\n1\n\n3\n\n")).matrix(), [[1], [np.nan], [3]])


def test_the_sheet_with_the_target_is_read(orders, read, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        pd.DataFrame({"about": ["nothing"]}).to_excel(book, sheet_name="cover", index=False)
        orders.to_excel(book, sheet_name="all", index=False)
        orders[:20].to_excel(book, sheet_name="few", index=False)
    assert (len(read(path).table), len(read(path, sheet="few").table)) == (60, 20)
    with pytest.raises(DataError, match="Did you mean `few`"):
        read(path, sheet="fev")


def test_a_merged_cell_fills_its_rows(read, tmp_path):
    frame = pd.DataFrame({"a": ["u", "u", "v"], "b": [1, 2, 3], "y": [0, 1, 0]})
    frame.set_index(["a", "b"]).to_excel(tmp_path / "book.xlsx")
    assert read(tmp_path / "book.xlsx").table.matrix().tolist() == [[0, 1], [0, 2], [1, 3]]


GOOD = "a,b,y\n" + "1,2,0\n3,4,1\n" * 200


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,y\n", "no rows"),
        ("a,y\n1,0\n", "only one row"),
        ("a,y\n1,u\n2,u\n", "only one class"),
        ("a,y\n1,\n2,NA\n", "missing in every row"),
        ("a,y\n,0\n,1\n", "No column is left"),
        ("a,a,y\n1,2,0\n3,4,1\n", "duplicate name, `a`"),
        (GOOD + "5,6\n" + GOOD[6:], "line 402: this row has 2 cells"),
        (GOOD + "5,6,1,8\n", "line 402: this row has 4 cells"),
        (GOOD + '5,6,"1\n7,8,0\n', "line 402: a quotation mark"),
        (GOOD + '5,6,"1\n7,8,"0\n', "line 402: a quotation mark"),
        (gzip.compress(GOOD.encode())[:-12], "Cannot read"),
        (b"PAR1 and no more", "as Parquet"),
        (b"PK\x03\x04 and no more", "as a workbook"),
        (bytes(range(256)) * 4, "Cannot read"),
    ],
    ids=lambda value: repr(value[-12:]),
)
def test_a_bad_file_names_its_fault(content, message, read, file, either_reader):
    with pytest.raises(DataError, match=message):
        read(file(content))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("nowhere.csv", "no file nowhere.csv"),
        (".", "a folder"),
        (None, "not NoneType"),
        (np.zeros(2), "Reshape"),
        (np.zeros((2, 2, 2)), "shape"),
        (np.zeros((2, 0)), "no columns"),
        (np.zeros((3, 1)), "3 rows, but the target has 2"),
        (np.zeros((2, 2), complex), "Complex"),
        ([[1, 2], [3]], "same length"),
        ({"a": [1, 2], "b": [1]}, "`b` has 1"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), "duplicate"),
        (scipy.sparse.csr_array((10**5, 10**5)), "limit"),
    ],
)
def test_bad_data_names_its_fault(data, message, read):
    with pytest.raises(DataError, match=message):
        read(data, [0, 1])


def test_sparse_and_masked_arrays(read):
    dense = np.array([[0, 1.5], [2, 0]])
    for sparse in (scipy.sparse.csr_array, scipy.sparse.dok_matrix, scipy.sparse.dok_array):
        assert read(sparse(dense), [0, 1]).table.matrix().tolist() == dense.tolist()
    masked = read(np.ma.masked_equal(dense, 0), [0, 1])
    np.testing.assert_array_equal(masked.table.matrix(), [[np.nan, 1.5], [2, np.nan]])


def test_reads_from_many_threads(orders, read, file, assert_same, either_reader, tmp_path):
    orders.to_parquet(tmp_path / "t.parquet")
    with ThreadPoolExecutor(8) as pool:
        for dataset in pool.map(read, [file(plain(orders)), tmp_path / "t.parquet"] * 8):
            assert_same(dataset, read(orders))


def test_a_read_holds_no_lock_that_a_fork_could_inherit(orders, read):
    inside, finished = Event(), Event()

    class Slow:
        def __str__(self):
            inside.set()
            return "let go" if finished.wait(5) else "gave up"

    with ThreadPoolExecutor(1) as pool:
        texts = pool.submit(lambda: code_cells([Slow()]).texts)
        inside.wait()
        read(orders)
        finished.set()
    assert texts.result() == ["let go"]


SCRIPT = """
import os, sys
import numpy as np
from ensemblekit.data import DataOptions, read_training, write_table
def rows(data):
    return len(read_training(data, DataOptions(target="y"), {}, ("classification",)).table)
assert rows("-") == 400 and not {"pyarrow", "numba"} & set(sys.modules)
def use_arrow():
    for name in ("out.csv", "out.parquet"):
        write_table([{"p": np.arange(20_000) / 7, "y": np.array(["a", "b"] * 10_000)}], name)
        assert rows(name) == 20_000
    return rows("t.parquet")
assert use_arrow() == 60 and "pandas" not in sys.modules
if not (child := os.fork()):
    os._exit(use_arrow())
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 60 == use_arrow()
"""


def test_standard_input_light_imports_and_a_fork_after_a_read(orders, tmp_path):
    orders.to_parquet(tmp_path / "t.parquet")
    subprocess.run([sys.executable, "-c", SCRIPT], input=GOOD.encode(), check=True, timeout=120, cwd=tmp_path)


def test_rows_of_empty_cells_that_get_no_prediction_are_reported(read, file, tmp_path, either_reader):
    schema = read({"a": [1, 2], "b": [3, 4], "y": [0, 1]}).schema
    pd.DataFrame({"a": [1, None, None, 2], "b": [3, None, None, 4]}).to_excel(
        tmp_path / "t.xlsx", index=False
    )

    def told(path):
        drift = Drift()
        assert sum(len(batch.table) for batch in schema.batches(path, drift=drift)) == 2
        return " ".join(drift.messages())

    assert "Skipped 2 rows of empty cells" in told(file("a,b\n1,3\n2,4\n,\n,\n\n"))
    assert "Skipped 2 rows of empty cells" in told(tmp_path / "t.xlsx")
    assert told(file("a,b\n1,3\n2,4\n\n")) == ""


@pytest.mark.parametrize("start", ["", "a,y\n1,0\n", 'a,y\n"' + "x\n" * 50])
def test_an_endless_line_is_refused(read, file, monkeypatch, start):
    monkeypatch.setattr("ensemblekit.data.sources.text.MAX_LINE", 1000)
    with pytest.raises(DataError, match="limit of 1,000 characters"):
        read(file(start + "x" * 50_000))


@pytest.mark.parametrize(
    "units", ["kg,m/s2,,", "kg,-,colour,class", "(kg),,(name),", "[m],[s],,", "°C,knots,,", "%,,,"]
)
def test_a_row_of_units_is_neither_learned_nor_scored(units, read, file, either_reader, tmp_path):
    rows = "".join(f"{i}.5,{i % 7},{'uv'[i % 2]},{i % 3}\n" for i in range(40))
    expected, path = read(file(f"a,b,c,y\n{rows}")), file(f"a,b,c,y\n{units}\n{rows}")
    pd.read_csv(path, dtype=str).to_excel(book := tmp_path / "book.xlsx", index=False)
    for data in (path, book):
        dataset, drift = read(data), Drift()
        np.testing.assert_array_equal(dataset.table.matrix(), expected.table.matrix())
        assert dataset.schema.labels == ("0", "1", "2")
        np.testing.assert_array_equal(
            dataset.schema.encode(data, drift=drift).matrix(), expected.table.matrix()
        )
        assert all("row of units" in " ".join(said) for said in (dataset.notes, drift.messages()))
    assert read(path).place(0).endswith("line 3")


@pytest.mark.parametrize(
    "first",
    ["low,1,u,", "low,high,u,", "low,high,,Ann", "<1,<2,,", "NA,NA,,", "low,,w,", "kg,1,,", "kg,g,,Ann",
     "ND,ND,,", "pending,,,", "refused,refused,w,", "M,M,,", "(D),(S),,", "[c],[x],,", "n.d.,trace,,"],
)  # fmt: skip
def test_a_first_record_with_odd_cells_is_not_a_row_of_units(first, read, file):
    rows = "".join(f"{i}.5,{i % 7},{'uv'[i % 2]},name{i}\n" for i in range(40))
    assert len(read(file(f"a,b,c,d\n{first}\n{rows}"), np.arange(41) % 2).table) == 41


def test_a_folder_of_unlike_files_names_the_file_and_the_column(tmp_path):
    frames = pytest.importorskip("ensemblekit.cluster.frames")
    for part, name in enumerate("bc"):
        (tmp_path / f"part={part}").mkdir()
        pd.DataFrame({"a": [1], name: [2]}).to_parquet(tmp_path / f"part={part}" / "t.parquet")
    with pytest.raises(DataError, match=r"part=1.t\.parquet lacks `b`, which part=0.t\.parquet has"):
        frames.open_frame(tmp_path, {})
    pd.DataFrame({"c": [5], "b": [4], "a": [3]}).to_parquet(tmp_path / "part=1" / "t.parquet")
    assert [part.values.tolist() for part in frames.each_partition(tmp_path)] == [[[1, 2, 0]], [[3, 4, 1]]]
