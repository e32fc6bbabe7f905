"""Python hears what the command line prints, and no output is lost in silence."""

import os
import resource
import shlex
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.data.drift import ranges_of
from ensemblekit.sklearn import EnsembleRegressor

COMMAND = shlex.join([sys.executable, "-m", "ensemblekit"])
random = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"town": random.choice(["Ayr", "Bath"], 300), "x": random.random(300), "y": random.random(300)}
)


def heard(call, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call(*arguments, **options)
    assert all(each.category is ek.DataWarning and each.filename == __file__ for each in caught)
    return [str(each.message) for each in caught]


def test_clean_rows_raise_no_warning():
    assert heard(lambda: ek.fit("gradient_boosting", TABLE, "y").predict(TABLE)) == []
    tails = random.lognormal(0, 3, (50_000, 3))
    tails[7, 0] = np.nan
    model = ek.fit("tree", tails, random.random(50_000))
    assert heard(model.predict, tails) == heard(model.predict, tails[7]) == []


@pytest.mark.parametrize(
    "call", [ek.fit, ek.cross_validate, ek.compare, lambda *given: ek.tune(*given, trials=1)]
)
def test_every_fit_warns_once_of_its_rows(call):
    (said,) = heard(call, "linear", TABLE.assign(y=TABLE.y.where(TABLE.index > 9)), "y")
    assert "Set aside 10 rows" in said


def test_an_estimator_warns_too():
    X, estimator = TABLE[["town", "x"]].assign(id=np.arange(300)), EnsembleRegressor("linear")
    assert "`id`" in heard(estimator.fit, X, TABLE.y)[0]
    assert "Cork" in heard(estimator.predict, X.assign(town="Cork"))[0]


@pytest.mark.parametrize(
    "form", [dict, lambda row: pd.DataFrame([row]), lambda row: pd.DataFrame([row] * 9000)]
)
def test_predicting_warns_once_for_each_kind_and_column(form):
    model = ek.fit("tree", TABLE, "y")
    for row, cause in [
        (("Cork", 0.5), "Cork"),
        (("Ayr", 99.0), "far outside"),
        (("Ayr", None), "`x` is empty"),
    ]:
        rows = form(dict(zip(["town", "x"], row, strict=True)))
        (said,) = heard(model.predict, rows)
        assert cause in said and heard(model.predict, rows) == []


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 5, 20_000])
def test_an_array_is_checked_too(precision, rows):
    model = ek.fit("linear", random.random((100, 3)), random.random(100) < 0.5)
    X = random.random((rows, 3)).astype(precision)
    X[-1, 0], X[:, 2] = -50, np.nan
    empty, far = heard(model.predict_proba, X)
    assert "`x2` is empty" in empty and "`x0` has 1 value far" in far


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(1, 1), (700, 3), (100_001, 7), (90, 5000)])
def test_ranges_are_numpys(order, shape):
    values = np.asarray(random.normal(size=shape), order=order)
    values[-1, -1] = np.nan
    expected = np.fmin.reduce(values), np.fmax.reduce(values), np.isnan(values).any(axis=0)
    np.testing.assert_equal(ranges_of(values), expected)


def test_a_strict_model_stays_strict(tmp_path):
    ek.fit({"data": {"strict": True}, "model": "tree"}, TABLE, "y").save(tmp_path / "strict.ek")
    model, odd = ek.load(tmp_path / "strict.ek"), {"town": "Cork", "x": 0.5}
    assert len(model.predict(TABLE)) == 300
    for call in [model.predict] * 2 + [lambda rows: next(ek.predict_batches(model, [rows]))]:
        with pytest.raises(ek.DataError, match="Cork"):
            call(odd)
    with pytest.raises(ek.DataError, match="nothing was written"):
        ek.predict(model, [odd], tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_escaped_cells_are_counted(tmp_path):
    model, rows = ek.fit("tree", TABLE, "y"), TABLE[:4].assign(note=["=A1", "=A1", "-3", "@me"])
    (said,) = heard(ek.predict, model, rows, tmp_path / "out.csv", keep=["note"])
    assert "3 cells" in said and ".parquet" in said
    assert ek.predict(model, rows, tmp_path / "out.parquet", keep=["note"]) == []


@pytest.fixture
def shell(tmp_path):
    pd.concat([TABLE] * 10).assign(x=random.random(3000)).to_csv(tmp_path / "rows.csv", index=False)
    ek.fit("linear", tmp_path / "rows.csv", "y").save(tmp_path / "linear.ek")

    def run(line, most_bytes=resource.RLIM_INFINITY):
        return subprocess.run(
            line.replace("ensemblekit", COMMAND),
            shell=True,
            cwd=tmp_path,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes)),
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.parametrize("redirection", ["/dev/stdout >>", "/dev/fd/3 3>>"])
def test_a_file_that_the_shell_opened_is_appended_to(shell, tmp_path, redirection):
    shell(f"echo earlier > all.csv; ensemblekit predict linear.ek rows.csv --out {redirection} all.csv")
    lines = (tmp_path / "all.csv").read_text().splitlines()
    assert lines[:2] == ["earlier", "prediction"] and len(lines) == 3002


@pytest.mark.parametrize("command", ["predict linear.ek rows.csv", "schema"])
def test_a_short_write_is_a_failure(shell, command):
    done = shell(f"ensemblekit {command} > out.txt", most_bytes=2000)
    assert done.returncode == 1 and "Error" in done.stderr and "Traceback" not in done.stderr


def test_a_model_that_is_not_saved_is_a_failure_after_its_figures(shell):
    done = shell("ensemblekit fit knn rows.csv --target y", most_bytes=20_000)
    assert done.returncode == 1 and "not saved" in done.stderr and "rmse" in done.stdout
