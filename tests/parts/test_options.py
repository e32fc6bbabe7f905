from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit.parts.options.annotations import option_docs
from ensemblekit_plugins import Stump, Tree


@attrs.frozen(kw_only=True)
class Probe(ek.Learner):
    """Has an option of every form.

    Options:
        size: A count or a share,
            on two lines: like this.
        names: Some names.
    """

    size: ek.Count | ek.Share | Literal["sqrt"] | None = None
    names: tuple[str, ...] = ()
    pair: tuple[int, float] = (0, 0.0)
    signs: dict[str, Literal[-1, 1]] = attrs.field(factory=dict)
    flag: bool = False
    inner: ek.Learner = "stump"
    file: Path | None = None
    free: dict[str, Any] | None = None


@pytest.mark.parametrize(
    ("option", "given", "held"),
    [
        ("size", 1, 1),
        ("size", 1.0, 1.0),
        ("size", 5.0, 5),
        ("size", np.int32(3), 3),
        ("size", np.float32(0.5), 0.5),
        ("names", "age", ("age",)),
        ("names", ["a", 2], ("a", "2")),
        ("names", np.array(["a"]), ("a",)),
        ("pair", [1, 2], (1, 2.0)),
        ("signs", {0: np.int64(-1)}, {"0": -1}),
        ("flag", np.True_, True),
        ("inner", {"type": "tree", "max_depth": 2}, Tree(max_depth=2)),
        ("inner", Stump, Stump()),
        ("file", "a.ek", Path("a.ek")),
    ],
)
def test_python_values_are_converted(option, given, held):
    assert repr(getattr(Probe(**{option: given}), option)) == repr(held)


@pytest.mark.parametrize(
    ("option", "text", "held"),
    [
        ("size", "1e-3", 0.001),
        ("size", "1e3", 1000),
        ("size", "1", 1),
        ("size", "1.0", 1.0),
        ("size", "010", 10),
        ("size", "~", None),
        ("names", "[no, 1.10, 007, 2024-01-02]", ("no", "1.10", "007", "2024-01-02")),
        ("flag", "Yes", True),
        ("free", "{a: 1e-3, b: no, c: '1', d: [true, 2]}", {"a": 0.001, "b": "no", "c": "1", "d": (True, 2)}),
    ],
)
def test_yaml_is_typed_by_the_option(register, option, text, held):
    register(Probe)
    spec = ek.Spec.from_yaml(f"model:\n  type: probe\n  {option}: {text}")
    assert repr(getattr(spec.model, option)) == repr(held)
    assert repr(ek.Spec.from_yaml(spec.to_yaml())) == repr(spec)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 0}, "`size` of `Probe` must be a whole number .at least 1"),
        ({"size": 1.5}, "not 1.5"),
        ({"size": True}, "not true"),
        ({"size": "3"}, 'not the text "3"'),
        ({"size": float("nan")}, "not nan"),
        ({"size": 10**5000}, "more than 30 digits"),
        ({"size": "sqr"}, "Did you mean `sqrt`"),
        ({"names": ["a", None]}, "`names.1`"),
        ({"pair": [1]}, "a list of 2"),
        ({"signs": {"a": True}}, "`signs.a`"),
        ({"signs": {1: 1, "1": 1}}, "Two keys"),
        ({"flag": 1}, "true or false"),
        ({"inner": "stmp"}, "Did you mean `stump`"),
        ({"inner": "log"}, "another kind: loss"),
        ({"inner": object()}, "must be a learner"),
        ({"sise": 1}, "no option `sise`. Did you mean `size`"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(ek.SpecError, match=message):
        Probe(**options)


def test_a_missing_option_is_named():
    with pytest.raises(ek.SpecError, match="`ensemble` needs `learner`"):
        ek.Ensemble(updater="samme")


@pytest.mark.parametrize(
    ("text", "held"),
    [
        ("true", ek.EarlyStopping()),
        ("false", None),
        ("20", ek.EarlyStopping(patience=20)),
        ("{metric: auc}", ek.EarlyStopping(metric=ek.create(ek.Metric, "auc"))),
    ],
)
def test_early_stopping_has_short_forms(text, held):
    spec = ek.Spec.from_yaml(f"model: {{learner: tree, updater: gradient, early_stopping: {text}}}")
    assert spec.model.early_stopping == held
    assert ek.as_spec(spec.to_dict()) == spec


def test_a_path_starts_from_the_specs_folder(register, tmp_path):
    register(Probe)
    (tmp_path / "spec.yaml").write_text("model: {type: probe, file: old.ek}")
    assert ek.as_spec(tmp_path / "spec.yaml").model.file == tmp_path / "old.ek"


def test_docs_include_inherited_options():
    docs = option_docs(Probe)
    assert docs["size"] == "A count or a share, on two lines: like this."
    assert set(docs) == {"size", "names", "columns", "transform"}
