import sys
import types
from typing import ClassVar

import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit.parts import registry
from ensemblekit_plugins import Sum, Tree

RIVAL = """
import attrs
import ensemblekit as ek

EXAMPLE = ek.Ensemble(learner="stump", updater="samme")  # before this module has its hooks

class OtherTree(ek.Learner): ...
class OtherSum(ek.Combiner): ...

@ek.hookimpl
def ensemblekit_learners():
    return {"tree": OtherTree}

@ek.hookimpl
def ensemblekit_combiners():
    return {"sum": OtherSum}
"""


class PlainSquares(ek.Loss):
    def value(self, y, scores):
        return (y - scores) ** 2 / 2

    def gradient(self, y, scores):
        return scores - y


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Install a one-module plugin, as pip would, and start the registry afresh."""

    def install(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        (record := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (record / "entry_points.txt").write_text(f"[ensemblekit]\nbuiltin = {name}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(registry, "_registry", registry._Registry())
        names.append(name)

    names = []
    yield install
    for name in names:
        sys.modules.pop(name, None)


def test_a_plain_numpy_loss_works_by_name_and_survives_saving(register, xy, tmp_path):
    register(PlainSquares)
    spec = {"learner": {"type": "tree", "max_depth": 2}, "updater": "gradient", "rounds": 5}
    plain, built_in = (ek.fit({"model": spec | {"loss": loss}}, *xy) for loss in ("plain_squares", "squared"))
    plain.save(tmp_path / "model.ek")
    loaded = ek.load(tmp_path / "model.ek")
    assert loaded.spec == plain.spec
    np.testing.assert_allclose(loaded.predict(xy[0]), built_in.predict(xy[0]), atol=1e-6)


def test_registering_can_be_undone():
    assert ek.register("mine")(PlainSquares) is PlainSquares
    assert ek.create(ek.Loss, "mine") == PlainSquares() and ek.name_of(PlainSquares()) == "mine"
    ek.unregister(PlainSquares)
    with pytest.raises(ek.SpecError, match="no loss `mine`"):
        ek.create(ek.Loss, "mine")
    with pytest.raises(ek.SpecError, match=r"ek\.register"):
        ek.as_spec(ek.Ensemble(learner="tree", updater="gradient", loss=PlainSquares())).to_yaml()


@pytest.mark.parametrize(
    ("hook", "offer", "message"),
    [
        ("ensemblekit_loss", {}, "unknown hook"),
        ("ensemblekit_losses", [PlainSquares], "must return a mapping"),
        ("ensemblekit_losses", {"mine": PlainSquares()}, "must be a subclass of `ek.Loss`"),
        ("ensemblekit_learners", {"mine": PlainSquares}, "must be a subclass of `ek.Learner`"),
        ("ensemblekit_losses", {"a:b": PlainSquares}, "name takes letters"),
    ],
)
def test_a_wrong_hook_is_refused(hook, offer, message):
    module = types.ModuleType("mine")
    setattr(module, hook, ek.hookimpl(lambda: offer))
    with pytest.raises(ek.PluginError, match=message):
        ek.register(module)


def test_a_part_that_fails_while_a_spec_is_checked_is_named(register):
    class Faulty(ek.Learner):
        def abilities(self, kind):
            raise KeyError(kind)

    register(Faulty)
    with pytest.raises(ek.PluginError, match="`faulty`, from the package"):
        ek.as_spec({"model": {"learner": "faulty", "combiner": "mean"}})


def test_a_model_that_fails_is_named_in_place_of_the_part_that_asked_it(xy):
    class Dividing(ek.Model):
        def predict(self, table):
            return 1 / 0

    class DividingLearner(ek.Learner):
        def fit(self, job):
            return Dividing()

    line = Dividing.predict.__code__.co_firstlineno + 1
    message = rf"`Dividing`, from the package .*ZeroDivisionError.*test_registry.py, line {line}"
    with pytest.raises(ek.PluginError, match=message):
        ek.fit(ek.Ensemble(learner=DividingLearner(), updater="gradient"), *xy)
    with pytest.raises(ek.PluginError, match=message):
        ek.cross_validate(ek.Ensemble(learner=DividingLearner(), combiner="mean"), *xy)


def test_a_file_that_fails_to_import_is_reported_with_its_line(tmp_path):
    (path := tmp_path / "halfway.py").write_text("import json\njson.loads('')\n")
    with pytest.raises(ek.PluginError, match=r"JSONDecodeError.*\(halfway.py, line 2\)"):
        ek.register(path)


def test_an_option_without_the_decorator_is_refused(register):
    class Forgetful(PlainSquares):
        power: float = 2.0

    class Declared(PlainSquares):
        power: ClassVar[float] = 2.0
        kinds: tuple = ("regression",)

    with pytest.raises(ek.PluginError, match=r"`power` is not an option of `Forgetful`.*attrs\.frozen"):
        ek.register(Forgetful)
    register(Declared)
    assert ek.create(ek.Loss, "declared") == Declared()


def test_a_broken_plugin_breaks_only_the_specs_that_need_it(install):
    install("abroken", "import nothing_of_this_name")
    assert ek.as_spec("adaboost").kinds == ("classification",)
    with pytest.raises(ek.SpecError, match=r"abroken failed to load .*nothing_of_this_name"):
        ek.as_spec({"model": "its_learner"})


@pytest.mark.parametrize("imported_first", [False, True])
def test_a_contested_name_needs_a_choice_but_changes_no_default(install, imported_first):
    before = ek.as_spec("gradient_boosting")
    install("rival", RIVAL)
    if imported_first:
        __import__("rival")
    with pytest.raises(ek.SpecError, match="Write `ensemblekit:tree` or `rival:tree`"):
        ek.as_spec({"model": "tree"})
    assert type(ek.as_spec({"model": "rival:tree"}).model).__name__ == "OtherTree"
    assert ek.as_spec({"model": "ensemblekit:tree"}).model == Tree()
    after = ek.as_spec("gradient_boosting")
    assert after == before == ek.Spec.from_yaml(after.to_yaml())
    assert after.override({"model.learner.l2": 2}).model.recipe("regression").combiner == Sum()


def test_every_public_name_exists():
    assert set(ek._LAZY) <= set(ek.__all__) <= set(dir(ek))
    assert not [name for name in ek.__all__ if isinstance(getattr(ek, name), types.ModuleType)]
