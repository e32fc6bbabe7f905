"""Files that earlier releases saved still open, and predict what they did."""

import json
import runpy
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.base.stored import stored_name
from ensemblekit.model.file.migrations import VERSION
from ensemblekit.parts import registry

FIXTURES = Path(__file__).parents[1] / "fixtures"
CURRENT = FIXTURES / f"format-{VERSION}"


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format-*/*.ek")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_saved_model_predicts_the_same(path, tmp_path):
    ek.predict(ek.load(path), path.with_name("rows.csv"), tmp_path / "now.csv")
    now, then = pd.read_csv(tmp_path / "now.csv"), pd.read_csv(path.with_suffix(".csv"))
    pd.testing.assert_frame_equal(now, then, rtol=1e-6, atol=1e-9)  # some learners compute in float32


def test_every_built_in_class_is_in_some_fixture():
    saved = set()
    for path in CURRENT.glob("*.ek"):
        with zipfile.ZipFile(path) as archive:
            saved |= {kind for kind, *_ in json.loads(archive.read("manifest.json"))["values"]}
    registry.entries()
    built_in = [
        cls
        for name, cls in ek.Stored.stored_classes.items()
        if name.startswith(("ensemblekit.", "ensemblekit_plugins."))
    ]
    bases = {stored_name(base) for cls in built_in for base in cls.__mro__[1:]}
    # What scikit-learn's estimators hold changes between its versions.
    exempt = {stored_name(cls) for cls in built_in if cls.__module__.endswith(".scikit_learn")}
    never_saved = ("ensemblekit.testing", "ensemblekit.workflows.tuning")
    exempt |= {stored_name(cls) for cls in built_in if cls.__module__.startswith(never_saved)}
    assert set(map(stored_name, built_in)) - bases - exempt - saved == set(), "add a spec to models.yaml"


def test_the_script_adds_what_is_missing_and_overwrites_nothing(tmp_path):
    write_models = runpy.run_path(str(FIXTURES / "write_models.py"))["main"]
    folder = shutil.copytree(CURRENT, tmp_path / "format")
    (folder / "tree.ek").write_text("kept")
    for path in folder.glob("samme.*"):
        path.unlink()
    write_models(folder)
    assert ek.load(folder / "samme.ek").rounds == 3
    with pytest.raises(SystemExit, match="none may be overwritten"):
        write_models(folder)
    assert (folder / "tree.ek").read_text() == "kept"
