import contextlib
import io
import json
import random
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.base.stored import stored_name
from ensemblekit.model.file.forests import verify_all
from ensemblekit.spec import bundled_specs
from ensemblekit.trees import NODE

BOOSTED = {"learner": {"type": "tree", "max_leaves": 4}, "updater": "gradient", "rounds": 3}
FOREST = {"learner": "tree", "updater": {"type": "bootstrap", "column_share": 0.7}, "rounds": 2}
NESTED = {"combiner": "mean", "learner": [BOOSTED, FOREST, {"type": "stump", "columns": "kind"}]}


@attrs.frozen(eq=False)
class Box(ek.Model):
    _content: Any
    needs: str | None = None

    def predict(self, table):
        return np.zeros((len(table), 1))

    def verify(self):
        if self.needs and self.needs not in ek.trusted_types():
            raise ek.ModelFileError(f"trust {self.needs} first.")


@pytest.fixture(scope="module")
def frame(xy):
    X, y = xy
    columns = {"a": np.where(X[:, 2] > 1, np.nan, X[:, 0]), "b": X[:, 1], "y": np.digitize(y, [0, 2])}
    return pd.DataFrame(columns | {"kind": np.array(["u", "v", "w"])[np.digitize(y + X[:, 3], [0, 1])]})


@pytest.fixture(scope="module")
def model(frame):
    return ek.fit({"model": NESTED}, frame, "y")


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.ek")
    return tmp_path / "model.ek"


@pytest.fixture(scope="module")
def boxed(xy):
    stump = ek.fit("stump", *xy)
    return lambda *content: attrs.evolve(stump, fitted=Box(*content))


def unpack(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@contextlib.contextmanager
def editing(path):
    members = unpack(path)
    yield (manifest := json.loads(members["manifest.json"]))
    pack(path, members | {"manifest.json": json.dumps(manifest)})


def test_a_loaded_model_is_the_same_model(model, frame, path):
    loaded = ek.load(path)
    assert loaded.spec == model.spec
    assert np.array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    assert np.array_equal(loaded.history, model.history)
    assert loaded.members[0].model is loaded.fitted.combined.members[0]


@pytest.mark.parametrize("name", bundled_specs())
def test_every_bundled_spec_survives(frame, tmp_path, name):
    spec = ek.as_spec(name)
    if (spec.model.rounds or 0) > 3:
        spec = spec.override({"model.rounds": 3})
    data = frame[:100].assign(y=frame.y[:100].clip(0, 1))
    for task in spec.kinds:
        (fitted := ek.fit(spec, data, "y", task=task)).save(tmp_path / "model.ek")
        loaded = ek.load(tmp_path / "model.ek")
        assert np.array_equal(loaded.decision_function(frame), fitted.decision_function(frame))


def test_no_two_of_our_classes_share_a_stored_name():
    ek.as_spec("tree")  # loads the built-ins
    modules, pending = {}, [ek.Stored]
    while pending:
        pending += (cls := pending.pop()).__subclasses__()
        if cls.__module__.startswith("ensemblekit"):
            assert modules.setdefault(stored_name(cls), cls.__module__) == cls.__module__


def test_the_bytes_are_reproducible(frame, path):
    ek.fit({"model": NESTED}, frame, "y", threads=1).save(again := path.with_name("again.ek"))
    ek.load(path).save(resaved := path.with_name("resaved.ek"))
    assert path.read_bytes() == again.read_bytes() == resaved.read_bytes()


def test_other_tools_can_read_the_file(model, path):
    members = unpack(path)
    manifest = json.loads(members.pop("manifest.json"), parse_constant=pytest.fail)
    assert ek.as_spec(manifest["spec"]) == model.spec
    assert (manifest["classes"], manifest["categories"]) == (["0", "1", "2"], {"kind": ["u", "v", "w"]})
    assert manifest["packages"]["ensemblekit_plugins"] == {"name": "ensemblekit", "version": ek.__version__}
    assert NODE in [np.load(io.BytesIO(each), allow_pickle=False).dtype for each in members.values()]


def random_value(chance, depth=0):
    if depth < 3 and chance.random() < 0.5:
        items = [random_value(chance, depth + 1) for _ in range(chance.randrange(5))]
        return chance.choice([tuple(items), items, dict(zip(["a", 1, (2,), None], items, strict=False))])
    if chance.random() < 0.5:
        return chance.choice(
            [None, True, -(2**70), -0.0, np.nan, -np.inf, "é\0\ud800", b"\0\xff", b"", Path("a")]
        )
    dtype = np.dtype(chance.choice(["f8", "f4", "u1", "i2", "?", "U2", "M8[s]", NODE]))
    shape = [chance.randrange(4) for _ in range(chance.randrange(4))]
    array = (
        np.array([chance.randrange(9) for _ in range(int(np.prod(shape)))], int).astype(dtype).reshape(shape)
    )
    return chance.choice([array, array.T, array[::-1] if shape else array])


def assert_same(loaded, saved):
    assert type(loaded) is type(saved)
    if isinstance(saved, np.ndarray):
        assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (saved.dtype, saved.shape, saved.tobytes())
        assert loaded.flags.aligned and loaded.flags.writeable
        assert loaded.flags.f_contiguous if saved.flags.f_contiguous else loaded.flags.c_contiguous
    elif isinstance(saved, dict):
        assert_same(list(loaded.items()), list(saved.items()))
    elif isinstance(saved, tuple | list):
        for pair in zip(loaded, saved, strict=True):
            assert_same(*pair)
    else:
        assert repr(loaded) == repr(saved)


@pytest.mark.parametrize("seed", range(5))
def test_any_value_survives(boxed, tmp_path, seed):
    chance = random.Random(seed)
    content = [random_value(chance) for _ in range(60)]
    boxed(content).save(tmp_path / "box.ek")
    assert_same(ek.load(tmp_path / "box.ek").fitted._content, content)


class Undeclared(ek.Model):
    def __init__(self):
        self.slope = 2.0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((print,), "holds a builtin_function"),
        ((np.array([None]),), "array of Python objects"),
        ((Undeclared(),), "`Undeclared.slope` is not a field"),
        ((0, 3), "`Box.needs` does not hold"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(boxed, path, content, message):
    before = path.read_bytes()
    with pytest.raises(ek.ModelFileError, match=message):
        boxed(*content).save(path)
    assert path.read_bytes() == before


def test_trust_reaches_verify(boxed, path):
    boxed(0, "a.B").save(path)
    assert ek.load(path, trust=["a.B"]).fitted.needs == "a.B"
    with pytest.raises(ek.ModelFileError, match=r"trust a\.B first"):
        ek.load(path)


def test_a_newer_format_and_a_missing_plugin_are_named(path):
    with editing(path) as manifest:
        manifest["packages"]["acme"] = {"name": "acme-parts", "version": "2.1"}
        manifest["values"].append(["acme.Net", {}])
    with pytest.raises(ek.ModelFileError, match=r"`acme.Net`, from the package acme-parts.*2\.1"):
        ek.load(path)
    with editing(path) as manifest:
        manifest["version"] = 99
    with pytest.raises(ek.ModelFileError, match="format version 99"):
        ek.load(path)


@pytest.mark.parametrize(("copies", "message"), [(2, "repeats its own members"), (1, "more than 300 deep")])
def test_sharing_and_nesting_have_limits(path, copies, message):
    with editing(path) as manifest:
        values = manifest["values"]
        inner = values[-1][1]["fitted"]
        for _ in range(200):
            values += [["tuple", *[inner] * copies], ["ensemblekit.FoldAverage", {"models": [len(values)]}]]
            inner = [len(values) - 1]
    with pytest.raises(ek.ModelFileError, match=message):
        ek.load(path)


def test_the_unpacked_size_has_a_limit(path):
    members = unpack(path)
    pack(path, members, zipfile.ZIP_DEFLATED)
    assert ek.load(path).rounds == 3
    pack(path, members | {"arrays/0.npy": bytes(2**25)}, zipfile.ZIP_DEFLATED)
    with pytest.raises(ek.ModelFileError, match="would unpack to"):
        ek.load(path)


def test_an_array_of_objects_is_refused(path):
    np.save(content := io.BytesIO(), np.array([None]), allow_pickle=True)
    pack(path, unpack(path) | {"arrays/0.npy": content.getvalue()})
    with pytest.raises(ek.ModelFileError, match="not the array of numbers"):
        ek.load(path)


def test_a_damaged_file_is_refused_or_unchanged(model, frame, path):
    chance, whole, expected = random.Random(0), path.read_bytes(), model.predict_proba(frame)
    for attempt in range(150):
        content, at = bytearray(whole), chance.randrange(len(whole))
        content[at] ^= 1 << chance.randrange(8)
        path.write_bytes(content if attempt % 3 else whole[:at])
        with contextlib.suppress(ek.ModelFileError):
            assert np.array_equal(ek.load(path).predict_proba(frame), expected)


def alter(chance, members):
    if chance.random() < 0.3:
        name = chance.choice([each for each in members if each.endswith(".npy")])
        content = bytearray(members[name])
        content[chance.randrange(len(content))] = chance.choice([0, 1, 2, 127, 255])
        return {name: bytes(content)}
    manifest = json.loads(members["manifest.json"])
    index = chance.randrange(len(manifest["values"]))
    holder = entry = manifest["values"][index]
    key = chance.randrange(len(entry))
    if isinstance(entry[-1], dict) and entry[-1]:
        holder, key = entry[-1], chance.choice(list(entry[-1]))
    near = [max(0, index - chance.randrange(30))]
    holder[key] = chance.choice(
        [near, near, [chance.randrange(index + 1)], None, -1, 0, 7, 2**62, 0.5, "F", True]
    )
    return {"manifest.json": json.dumps(manifest)}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_altered_file_is_refused_or_still_runs(frame, path):
    chance, members, ran = random.Random(0), unpack(path), 0
    for _ in range(400):
        pack(path, members | alter(chance, members))
        with contextlib.suppress(ek.EnsembleKitError):
            loaded = ek.load(path)
            assert loaded.predict(frame).shape == (len(frame),)
            ran += 1
            assert len(loaded.decision_function(frame)) == len(frame)
            assert len(list(loaded.staged_predict(frame))) == loaded.rounds
            assert repr(loaded) and loaded.history.ndim == loaded.member_weights.ndim == 1
    assert 20 < ran < 300


def test_a_model_with_fewer_rounds_than_learners_still_opens(model, frame, path):
    with editing(path) as manifest:
        for kind, fields, *_ in (entry for entry in manifest["values"] if len(entry) > 1):
            if kind == "ensemblekit.Ensemble" and fields["rounds"] is None:
                fields["rounds"] = 2
    assert (loaded := ek.load(path)).spec.model.rounds == 2
    assert np.array_equal(loaded.predict_proba(frame), model.predict_proba(frame))


def test_trees_verified_together_are_refused_exactly_when_one_alone_is(frame):
    model = ek.fit({"model": BOOSTED}, frame[["a", "kind", "y"]], "y")
    sound, chance, refused = [member.model for member in model.members], random.Random(0), 0
    names = [field.name for field in attrs.fields(ek.Trees) if field.type in ("Array", "Floats", "Ints")]
    assert all(len(each.category_sets) for each in sound)

    def passes(verify):
        with contextlib.suppress(ValueError), np.errstate(all="ignore"):
            return verify() is None
        return False

    for _ in range(1500):
        k, name = chance.randrange(3), chance.choice([*names, *["nodes"] * 5])
        array = getattr(sound[k], name).copy()
        cells = array[chance.choice(NODE.names)] if name == "nodes" else array
        if chance.random() < 0.15:
            array = chance.choice(
                [array[1:], array[None], np.concatenate([array, array]), cells.astype("f4")]
            )
        else:
            cells[chance.randrange(len(cells))] = np.array(chance.randrange(-9, 25)).astype(cells.dtype)
        forest = [attrs.evolve(each, **{name: array}) if j == k else each for j, each in enumerate(sound)]
        alone = passes(forest[k].verify)
        assert passes(partial(verify_all, forest)) == alone
        refused += not alone
    assert 300 < refused < 1200
