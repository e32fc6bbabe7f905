import csv

import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.cli import main

BOOSTER = {"learner": {"type": "tree", "max_leaves": 6}, "updater": "gradient", "rounds": 30}


@pytest.mark.parametrize("target", ["number", "two", "three"])
def test_reasons_are_the_largest_values_and_favour_the_class_of_interest_or_else_the_prediction(
    mixed, target
):
    frame, targets = mixed
    model = ek.fit({"model": BOOSTER}, frame, targets[target])
    (written,) = ek.predict_batches(model, frame, reasons=9)
    found = ek.shap(model, frame)
    assert list(written)[-2:] == ["reason_5", "effect_5"]
    for row in range(0, 400, 7):
        values, label = found.values[row], written["prediction"][row]
        if target != "number":
            values = values[:, list(model.classes).index(label)] if target == "three" else values
        for rank, column in enumerate(np.argsort(-np.abs(values))[: np.count_nonzero(values)], start=1):
            name, cell = found.columns[column], frame.iloc[row, column]
            assert written[f"effect_{rank}"][row] == pytest.approx(values[column])
            text = (
                f"{cell:%Y-%m-%d}" if name == "day" else f"{cell:.15g}" if isinstance(cell, float) else cell
            )
            wanted = f"{name} is missing" if pd.isna(cell) else f"{name} = {text}"
            assert written[f"reason_{rank}"][row].removesuffix(" or unseen") == wanted


def test_reasons_leave_out_idle_columns_and_mark_sampled_effects(mixed):
    frame, targets = mixed
    (stump,) = ek.predict_batches(ek.fit({"model": "stump"}, frame, targets["two"]), frame, reasons=2)
    assert set(stump["reason_2"]) == {""} and np.isnan(stump["effect_2"]).all()
    (linear,) = ek.predict_batches(ek.fit({"model": "linear"}, frame, targets["two"]), frame, reasons=1)
    assert list(linear)[-2:] == ["reason_1", "sampled_effect_1"]


def test_the_command_writes_reasons_that_a_spreadsheet_will_not_run(tmp_path, capsys):
    data, model = str(tmp_path / "data.csv"), str(tmp_path / "model.ek")
    pd.DataFrame({"=A1": ["low", "high"] * 10, "y": [0.5, 4.5] * 10}).to_csv(data, index=False)
    ek.fit({"model": "stump"}, data, "y", task="regression").save(model)
    assert main(["predict", model, data, "--reasons", "1"]) == 0
    header, first, *_ = csv.reader(capsys.readouterr().out.splitlines())
    assert header == ["prediction", "reason_1", "effect_1"]
    assert first[1] == "'=A1 = low" and float(first[2]) == pytest.approx(-2)
    assert main(["predict", model, data, "--reasons", "-1"]) == 1
    assert "`reasons` must be a whole number" in capsys.readouterr().err
