"""Files as their authors published them go through every command, given only their target."""

import json

import pandas as pd
import pytest

from ensemblekit import load
from ensemblekit.cli import main


@pytest.mark.parametrize(
    ("name", "target", "rows", "numbers", "left_out", "metric", "bound"),
    [
        ("titanic.csv", "Survived", 891, 5, ["PassengerId", "Name", "Ticket"], "accuracy", 0.75),
        ("Telco-Customer-Churn.csv", "Churn", 7043, 4, ["customerID"], "auc", 0.8),
        ("bank-additional.csv", "y", 4119, 10, [], "auc", 0.88),
        ("winequality-red.csv", "quality", 1599, 11, [], "accuracy", 0.6),
        ("penguins.csv", "species", 344, 5, [], "accuracy", 0.93),
        ("Heart.csv", "AHD", 303, 11, ["Unnamed: 0"], "accuracy", 0.72),
        ("breast-cancer-wisconsin.data", "x10", 699, 10, [], "accuracy", 0.92),
        ("moons_train.csv", "y", None, 2, [], "accuracy", 0.8),
        ("moons_test.csv", "y", None, 2, [], "accuracy", 0.7),
    ],
)
def test_published_files(name, target, rows, numbers, left_out, metric, bound, shared_data, tmp_path, capsys):
    def run(*words):
        assert not main(list(map(str, words)))
        return capsys.readouterr().out

    data, model, out = shared_data / "raw" / name, tmp_path / "model.ek", tmp_path / "out.csv"
    held_out = json.loads(run("fit", "gradient_boosting", data, "--target", target, "--out", model, "--json"))
    in_sample = json.loads(run("evaluate", model, data, "--json"))
    for report in (held_out, in_sample):
        score = report["metrics"][metric]
        assert score > bound
    run("predict", model, data, "--out", out)
    assert len(pd.read_csv(out)) == (rows or len(pd.read_csv(data)))
    described = load(model).schema.describe_columns()
    assert sum(kind == "numbers" for _, kind in described) == numbers
    assert [column for column, kind in described if kind.startswith("left out")] == left_out
