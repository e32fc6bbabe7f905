import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.cli import main, output

FIT = "fit random_forest penguins.csv --target species --set model.rounds=5"
PLUGIN = '''
import ensemblekit as ek

@ek.register
class LogCosh(ek.Loss):
    """A smooth absolute error."""

    def value(self, y, scores):
        return np.logaddexp(scores - y, y - scores)

    def gradient(self, y, scores):
        return np.tanh(scores - y)

import numpy as np
'''


@pytest.fixture
def run(folder, capsys):
    def run(line, status=0):
        found = main(line.split())
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


def process(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], stderr=subprocess.PIPE, text=True, **options)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_fit_reports_held_out_figures_and_saves_a_model_of_all_rows(run):
    printed = run(f"{FIT} --out m.ek --oof oof.csv --json")
    result, truth = json.loads(printed.out), pd.read_csv("penguins.csv").species
    assert result["held_out"] and result["baseline"]["accuracy"] == pytest.approx(152 / 344)
    assert result["metrics"]["accuracy"] == pytest.approx((pd.read_csv("oof.csv").prediction == truth).mean())
    assert "classification, 3 classes" in printed.err and "category (2): island, sex" in printed.err
    ek.fit(ek.as_spec("random_forest").override({"model.rounds": 5}), "penguins.csv", "species").save("p.ek")
    assert Path("m.ek").read_bytes() == Path("p.ek").read_bytes()


def test_test_rows_are_measured_and_never_affect_the_model(run):
    pd.read_csv("penguins.csv").sample(50, random_state=0).to_csv("test.csv", index=False)
    tested = json.loads(run(f"{FIT} --out a.ek --test test.csv --json").out)
    assert json.loads(run(f"{FIT} --out b.ek --no-estimate --json").out)["metrics"] == {}
    assert Path("a.ek").read_bytes() == Path("b.ek").read_bytes()
    assert json.loads(run("evaluate a.ek test.csv --json").out)["metrics"] == tested["metrics"]


def test_training_rows_are_never_passed_off_as_a_test(run):
    printed = run(f"{FIT} --test penguins.csv --out m.ek")
    assert "holds the training rows" in printed.err and "held out in 5 folds" in printed.out
    assert "not held out" in run("evaluate m.ek penguins.csv").out


def test_without_out_no_file_is_replaced(run):
    Path("model.ek").write_text("mine")
    assert "model-2.ek" in run(f"{FIT} --no-estimate").err
    assert Path("model.ek").read_text() == "mine" and ek.load("model-2.ek").rounds == 5


def test_a_fit_can_be_continued(run):
    run(f"{FIT} --no-estimate --out short.ek")
    run(f"{FIT} --no-estimate --set model.rounds=8 --out resumed.ek --resume short.ek --checkpoint short.ek")
    run(f"{FIT} --no-estimate --set model.rounds=8 --out whole.ek")
    assert run("predict resumed.ek penguins.csv").out == run("predict whole.ek penguins.csv").out


def test_predict_writes_kept_columns_then_predictions(run):
    run(f"{FIT} --out m.ek --no-estimate")
    printed = run("predict m.ek penguins.csv --keep year --keep island").out
    written = pd.read_csv(io.StringIO(printed))
    assert list(written) == ["year", "island", "prediction", "p_Adelie", "p_Chinstrap", "p_Gentoo"]
    np.testing.assert_allclose(written.iloc[:, 3:], ek.load("m.ek").predict_proba("penguins.csv"), 1e-12)
    assert run("predict m.ek penguins.csv --keep year --keep island --strict").out == printed
    run("predict m.ek penguins.csv --out p.parquet")
    assert list(pd.read_parquet("p.parquet").prediction) == list(written.prediction)


def test_drift_is_reported_and_strict_refuses_it(run, folder):
    run(f"{FIT} --out m.ek --no-estimate")
    Path("new.csv").write_text(Path("penguins.csv").read_text().replace("Dream", "Atlantis"))
    assert "Atlantis" in run("predict m.ek new.csv --out p.csv").err
    before = files(folder)
    assert "Atlantis" in run("predict m.ek new.csv --out p.csv --strict", 1).err
    assert run("predict m.ek new.csv --strict", 1).out == "" and files(folder) == before


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fitt", 2, "Did you mean `fit`"),
        ("fit bagging penguins.csv --target specis", 1, "Did you mean `species`"),
        ("fit bagging absent.csv --target a --set model.round=1", 1, "Did you mean `rounds`"),
        (f"{FIT} --out penguins.csv", 1, "also an input"),
        (f"{FIT} --out no/m.ek", 1, "no folder"),
        (f"{FIT} --out a --oof a", 2, "the same file"),
        (f"{FIT} --test absent.csv", 1, "absent.csv"),
        (f"{FIT} --test penguins.csv --validation penguins.csv", 2, "must not affect"),
        (f"{FIT} --threads 0", 1, "`threads`"),
        (f"{FIT} --plugin absent.py", 1, "absent.py"),
        ("predict penguins.csv penguins.csv", 1, "not an ensemblekit model"),
        ("evaluate absent.ek penguins.csv", 1, "absent.ek"),
        ("fit penguins.csv bagging", 1, "penguins.csv is not a spec"),
        ("fit bagging penguins.csv --target SPECIS", 1, "Did you mean `species`"),
        (f"{FIT} --set data.drop=year,sex", 1, "list in brackets"),
        ("specs adabost", 1, "Did you mean `adaboost`"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_no_file(run, folder, line, status, message):
    before = files(folder)
    assert message in run(line, status).err
    assert files(folder) == before


def test_a_model_that_is_read_is_never_written_over(run):
    run(f"{FIT} --out m.ek --no-estimate")
    Path("old.yaml").write_text("model: {combiner: mean, learner: [tree, {type: saved, path: m.ek}]}")
    assert "also an input" in run("fit old.yaml penguins.csv --target species --out m.ek", 1).err
    assert "also an input" in run("predict m.ek penguins.csv --out m.ek", 1).err


def test_a_plugin_file_serves_specs_listings_and_model_files(run):
    Path("my_loss.py").write_text(PLUGIN)
    spec = "boosting_tree --set model.loss=log_cosh --set model.rounds=3"
    assert "no loss `log_cosh`" in run(f"check {spec}", 1).err
    run(f"fit {spec} penguins.csv --target bill_depth_mm --no-estimate --out m.ek --plugin my_loss.py")
    assert "log_cosh (from my_loss)  A smooth absolute error." in run("--plugin my_loss.py plugins").out
    assert "my_loss:log_cosh" in run("schema --plugin my_loss.py").out
    command = "-m", "ensemblekit", "predict", "m.ek", "penguins.csv", "--out", "p.csv"
    assert "--plugin my_loss.py" in process(*command).stderr
    assert process(*command, "--plugin", "my_loss.py").returncode == 0


def test_a_printed_spec_is_the_bundled_one(run):
    for line in ("specs cascade", "check cascade --resolved"):
        assert ek.Spec.from_yaml(run(line).out) == ek.as_spec("cascade")


def test_users_text_cannot_steer_the_terminal(run, monkeypatch):
    Path("odd.csv").write_text(
        Path("penguins.csv").read_text().replace("island", "\x1b[2J[red]").replace("Gentoo", "G\x1b[5m")
    )
    assert "\\x1b[2J[red]" in run("fit stump odd.csv --target species --out m.ek").err
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b" not in run("predict m.ek odd.csv").out


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    monkeypatch.setattr(output, "_PATIENCE", 0)
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "5/5" not in run(f"{FIT} --no-estimate").err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "5/5" in run(f"{FIT} --no-estimate").err


def test_an_interrupted_save_leaves_the_old_file(run, folder, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    Path("m.ek").write_text("old")
    before = files(folder)
    monkeypatch.setattr(os, "fsync", interrupt)
    for out in ("--out m.ek", ""):
        assert "Interrupted." in run(f"{FIT} {out}", 130).err
    assert files(folder) == before


DISGUISED = """
import signal
try:
    signal.raise_signal(signal.SIGINT)
except KeyboardInterrupt:
    raise RuntimeError("Query interrupted")
"""
DROPPED = """
import signal, time
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
Finalised()
for _ in range(1000):
    time.sleep(0.01)
"""


@pytest.mark.parametrize("library", [DISGUISED, DROPPED], ids=["disguised", "dropped"])
def test_an_interruption_that_a_library_hides_ends_cleanly(folder, library):
    Path("disguise.py").write_text(library)
    script = (
        "import signal, runpy; signal.signal(signal.SIGINT, signal.SIG_DFL); runpy.run_module('ensemblekit')"
    )
    result = process("-c", script, "schema", "--plugin", "disguise.py")
    assert (result.returncode, result.stderr.lstrip()) == (130, "Interrupted.\n")  # click ends the ^C line


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_and_a_closed_pipe_end_cleanly():
    with open("/dev/full", "w") as full:
        result = process("-m", "ensemblekit", "specs", stdout=full)
    assert (result.returncode, result.stderr) == (1, "Error: the output: No space left on device.\n")
    reader, writer = os.pipe()
    os.close(reader)
    result = process("-m", "ensemblekit", "specs", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, "")


def test_looking_and_loading_import_nothing_heavy(run):
    run(f"{FIT} --out m.ek --no-estimate")
    script = """
import sys, ensemblekit, ensemblekit.cli
for line in ["--help", "check cascade", "specs", "plugins", "schema"]:
    assert not ensemblekit.cli.main(line.split())
ensemblekit.load("m.ek")
print({"numba", "pyarrow", "pandas", "scipy", "sklearn", "rich"} & set(sys.modules), file=sys.stderr)
"""
    assert process("-c", script, stdout=subprocess.DEVNULL).stderr == "set()\n"


def test_the_moons_figures_come_out_of_a_yaml_spec(run, shared_data):
    Path("moons.yaml").write_text(
        "data: {target: y}\n"
        "model: {learner: stump, updater: {type: samme_r, learning_rate: 0.5}, rounds: 100}"
    )
    Path("raw").symlink_to(shared_data / "raw")
    found = json.loads(run("fit moons.yaml raw/moons_train.csv --test raw/moons_test.csv --json").out)[
        "metrics"
    ]
    assert [found["accuracy"], found["auc"]] == pytest.approx([0.912, 0.9732325819672131], abs=1e-12)


def test_a_new_process_gives_the_probabilities_of_python(run, real_table):
    train, test, target = real_table("adult")
    train.to_csv("train.csv", index=False)
    test.to_csv("test.csv", index=False)
    result = json.loads(run(f"fit gradient_boosting train.csv --target {target} --test test.csv --json").out)
    assert result["metrics"]["log_loss"] <= 0.28
    process("-m", "ensemblekit", "predict", "model.ek", "test.csv", "--out", "p.csv", check=True)
    written = pd.read_csv("p.csv", dtype=str).iloc[:, 1:]
    np.testing.assert_array_equal(
        written.map(float), ek.fit("gradient_boosting", train, target).predict_proba(test)
    )


def test_predictions_are_not_appended_to_their_input(run):
    run(f"{FIT} --out m.ek --no-estimate")
    before = Path("penguins.csv").read_bytes()
    with open("penguins.csv", "a") as file:
        done = process("-m", "ensemblekit", "predict", "m.ek", "penguins.csv", stdout=file)
    assert done.returncode == 1 and "redirected to an input" in done.stderr
    assert Path("penguins.csv").read_bytes() == before


def test_a_metric_takes_options(run, capsys):
    run("fit stump penguins.csv --target bill_depth_mm --no-estimate --out m.ek")
    assert (
        main(["evaluate", "m.ek", "penguins.csv", "--json", "--metric", "{type: pinball, alpha: 0.9}"]) == 0
    )
    expected = ek.evaluate("m.ek", "penguins.csv", metrics=[{"type": "pinball", "alpha": 0.9}])
    assert json.loads(capsys.readouterr().out)["metrics"]["pinball"] == expected["pinball"]


def test_a_data_option_given_as_a_flag_is_pointed_to_set(run):
    assert "--set data.date_order=VALUE" in run(f"{FIT} --date-order day_first", 2).err
    assert "--set" not in run("predict model.ek penguins.csv --exposure years", 2).err
