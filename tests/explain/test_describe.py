import numpy as np
import pandas as pd

import ensemblekit as ek
from ensemblekit.cli import main


def test_a_small_tree_prints_as_rules_in_the_users_words():
    frame = pd.DataFrame({"age": [1, 2, 3, 10, 11, 12.5], "kind": ["cub"] * 3 + ["bear"] * 3})
    text = ek.describe(ek.fit({"model": "tree"}, frame, "kind"))
    assert "Predicts kind, one of 2 classes (bear, cub), from 1 column." in text
    assert "if age <= 6.5: cub (100.0%)\n    else: bear (100.0%)" in text
    assert "100.0% of the gain" in text


def test_an_ensemble_shows_its_members_weights_and_why_it_stopped():
    X, y = np.arange(10.0)[:, None], np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    model = ek.fit({"model": {"learner": "stump", "updater": "adaboost", "rounds": 3}}, X, y)
    text = ek.describe(model, members=2)
    for part in ["updater adaboost", model.stop_reason, "member 2, weight 0.6496", "1 more, of weight 0.752"]:
        assert part in text


def test_nested_ensembles_are_indented(mixed):
    frame, targets = mixed
    inner = {"learner": "tree", "combiner": "bagging", "rounds": 3}
    model = ek.fit({"model": {"learner": ["linear", inner], "combiner": "mean"}}, frame, targets["number"])
    text = ek.describe(model)
    assert "\n    member 2, weight 1: ensemble of 3 members" in text
    assert "\n      member 1, weight 1: tree with" in text


def test_the_command_prints_the_same_and_text_cannot_steer_the_terminal(tmp_path, capsys):
    frame = pd.DataFrame({"a\x1b[2Jb": np.arange(6.0), "y": ["\x1b[31mred"] * 3 + ["plain"] * 3})
    model = ek.fit({"model": "stump"}, frame, "y")
    model.save(tmp_path / "model.ek")
    assert main(["describe", str(tmp_path / "model.ek")]) == 0
    printed = capsys.readouterr().out
    assert printed == ek.describe(model) + "\n"
    assert "\x1b" not in printed and r"if a\x1b[2Jb <= 2.5: \x1b[31mred" in printed


def test_gaps_are_mentioned_only_where_there_were_some():
    y = ["cub"] * 4 + ["bear"] * 2
    for first, rule in [(0, "if age <= 6.5:"), (np.nan, "if age <= 6.5 or missing:")]:
        assert rule in ek.describe(ek.fit("stump", pd.DataFrame({"age": [first, 1, 2, 3, 10, 11]}), y))


def test_a_decision_threshold_is_shown():
    spec = {"model": {"learner": "stump", "combiner": {"type": "threshold", "at": 0.2}}}
    text = ek.describe(ek.fit(spec, np.arange(6.0)[:, None], list("aaabbb")))
    assert "Decision thresholds\n  class  threshold\n  a      0.8\n  b      0.2" in text
