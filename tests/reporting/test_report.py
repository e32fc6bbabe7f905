import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics

import ensemblekit as ek
from ensemblekit import plots
from ensemblekit.cli import main
from ensemblekit.reporting.canvas import as_svg
from ensemblekit.reporting.tables import columns_of, drawn

BOOSTER = {"learner": {"type": "tree", "max_leaves": 6}, "updater": "gradient", "rounds": 10}
ADABOOST = {"learner": "stump", "updater": "samme", "rounds": 20}
SCRIPT, IMAGE, PRICE = "<script>", "</text></svg><img src=x>", r"$\a$ or $5"


@pytest.fixture(scope="module")
def booster(mixed):
    frame, targets = mixed
    return ek.fit({"model": BOOSTER}, frame, targets["two"]), frame, targets["two"]


def test_the_page_needs_nothing_else_and_shows_text_as_text(mixed, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    playwright = pytest.importorskip("playwright.sync_api")
    frame, targets = mixed
    frame = frame[["size", "colour"]].rename(columns={"size": SCRIPT}).replace({"red": PRICE})
    frame["{{ 6 * 7 }}</title>"] = np.where(targets["two"] == "yes", IMAGE, "_日本")
    model = ek.fit({"model": ADABOOST}, frame[:300], "{{ 6 * 7 }}</title>")
    ek.report(model, frame[300:], out := tmp_path / "report.html")

    problems, requests = [], []
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(offline=True)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(out.as_uri())
        assert (problems, requests) == ([], [out.as_uri()])
        assert page.locator("script, img").count() == 0
        assert page.title() == "Model report: {{ 6 * 7 }}</title>"
        assert {SCRIPT, IMAGE, PRICE, "_日本"} <= set(page.locator("svg text").all_text_contents())
        assert SCRIPT in page.locator("td").all_inner_texts()
        assert {"ROC", "Calibration", "Error and its bound"} <= set(page.locator("h3").all_inner_texts())
        assert "On 100 test rows, with _日本 as the positive class" in page.locator("h2").all_inner_texts()


def test_the_command_warns_of_training_rows_and_spares_its_inputs(mixed, tmp_path, capsys):
    frame, targets = mixed
    data, model, out = (str(tmp_path / name) for name in ("data.csv", "model.ek", "report.html"))
    frame[["day"]].assign(y=targets["number"]).to_csv(data, index=False)
    ek.fit({"model": "linear"}, data, "y").save(model)
    assert main(["report", model, data, "--out", out]) == 0
    page = (tmp_path / "report.html").read_text()
    assert "These are the training rows" in page and "Residuals" in page and "Sampled effects" in page
    assert "training rows" in capsys.readouterr().err

    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments in (["--out", data], ["--out", model], ["--out", out, "--target", "absent"]):
        assert main(["report", model, data, *arguments]) == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_one_row_makes_a_page(booster, tmp_path):
    model, frame, y = booster
    assert ek.report(model, frame[:1], tmp_path / "one.html", target=y[:1]).rows == 1
    assert "undefined" in (tmp_path / "one.html").read_text()


def test_curves_and_counts_match_scikit_learn(booster):
    model, frame, y = booster
    weights, chances = np.arange(1.0, 401), model.predict_proba(frame)[:, 1]
    wanted = metrics.roc_curve(y == "yes", chances, sample_weight=weights, drop_intermediate=False)[:2]
    np.testing.assert_allclose(
        plots.roc(model, frame, y, weight=weights).axes[0].lines[-1].get_data(), wanted
    )
    counts = [int(text.get_text()) for text in plots.confusion(model, frame, y).axes[0].texts]
    assert counts == metrics.confusion_matrix(y, model.predict(frame)).ravel().tolist()
    losses = [metrics.log_loss(y, each) for each in model.staged_predict_proba(frame)]
    np.testing.assert_allclose(plots.learning_curve(model, frame, y).axes[0].lines[0].get_ydata(), losses)

    from sklearn.calibration import calibration_curve

    seen, said = calibration_curve(y == "yes", chances, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(plots.calibration(model, frame, y).axes[0].lines[-1].get_data(), [said, seen])


def test_the_boundary_has_a_panel_for_each_round():
    X = np.random.default_rng(0).normal(size=(100, 2))
    y = np.hypot(*X.T) > 1.2
    model = ek.fit({"model": ADABOOST}, X, y)
    titles = [axes.get_title() for axes in plots.boundary(model, X, y, rounds=[1, 20]).axes]
    assert titles == [f"round {n}: {np.mean(model.first(n).predict(X) == y):.1%} right" for n in (1, 20)]


def test_a_plot_that_does_not_suit_says_why(booster):
    for plot, message in [(plots.boundary, "two columns"), (plots.residuals, "for numbers")]:
        with pytest.raises(ek.EnsembleKitError, match=message):
            plot(*booster)


def test_a_tables_shape_decides_how_it_is_shown():
    curves = plots.diagnostic({"x": [1, 2, 4], "_a": [3, 2, 1], PRICE: [0, np.nan, 1]})
    assert len(curves.axes[0].lines) == 2 and "_a" in as_svg(curves) and PRICE in as_svg(curves)
    assert [bar.get_width() for bar in plots.diagnostic({"n": ["a", "b"], "v": [2, -1]}).axes[0].patches] == [
        2,
        -1,
    ]
    assert drawn(columns_of({"row": [9, 2, 4], "v": [1, 2, 3]})) is None
    assert drawn(columns_of({"row": [1, 2, 3], "label": ["a", "b", "c"]})) is None
    with pytest.raises(ek.PluginError, match="one length"):
        plots.diagnostic({"x": [1, 2], "y": [1]})


def test_drawing_leaves_matplotlib_as_it_was():
    script = """
import sys, matplotlib
from ensemblekit import plots
from ensemblekit.reporting.canvas import as_svg
before = dict(dict.items(matplotlib.rcParams))
as_svg(plots.importance({"a": 1.0}))
assert "matplotlib.pyplot" not in sys.modules and dict(dict.items(matplotlib.rcParams)) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
