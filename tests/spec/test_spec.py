import contextlib
import random
import re

import attrs
import jsonschema
import pytest
import yaml

import ensemblekit as ek
from ensemblekit.spec import bundled_specs
from ensemblekit.spec.sources import with_settings
from ensemblekit_plugins import SammeR, Stump, Tree

NESTED = """\
version: 1
data: {target: größe, drop: [id]}
model:
  combiner: mean
  learner:
    - stump
    - learner: {type: tree, max_leaves: 8}
      updater: {type: gradient, learning_rate: 1e-1}  # a comment
      rounds: 5
"""


@pytest.fixture(scope="module")
def validator():
    schema = ek.Spec.json_schema()
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize("name", bundled_specs())
def test_a_bundled_spec_round_trips_and_fits_the_schema(name, validator):
    spec = ek.as_spec(name)
    assert ek.Spec.from_yaml(spec.to_yaml()) == spec == ek.as_spec(spec.to_dict(defaults=True))
    validator.validate(yaml.safe_load(bundled_specs()[name].read_text()))
    validator.validate(spec.to_dict(defaults=True))


@pytest.mark.parametrize(
    "model", ["nothing", {"type": "tree", "max_leafs": 3}, {"type": "tree", "min_leaf": 0}, {"rounds": 3}]
)
def test_the_schema_refuses_what_the_reader_does(model, validator):
    assert not validator.is_valid({"model": model})
    with pytest.raises(ek.SpecError):
        ek.as_spec({"model": model})


def test_yaml_and_python_say_the_same():
    text = "model: {learner: stump, updater: {type: samme_r, learning_rate: 0.5}, rounds: 100}"
    composed = ek.Ensemble(learner=Stump(), updater=SammeR(learning_rate=0.5), rounds=100)
    assert ek.Spec.from_yaml(text) == ek.as_spec(composed) == ek.as_spec(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("max_leaves", "max_leafs", "7:29: `tree` has no option `max_leafs`. Did you mean `max_leaves`?"),
        ("- stump", "- stmp", "6:7: There is no learner `stmp`. Did you mean `stump`?"),
        ("rounds: 5", "rounds: many", "9:7: `rounds` of `ensemble` must be a whole number"),
        ("rounds: 5", "rounds: 5\n      rounds: 6", "10:7: duplicate key `rounds`, first given on line 9"),
        ("rounds: 5", "combiner: vote", "9:7: The members of `gradient` are terms of a sum"),
        ("  combiner", "\tcombiner", "4:1: YAML does not allow a tab here"),
        ("target:", "targt:", "2:8: `data` has no option `targt`. Did you mean `target`?"),
        ("drop: [id]", "task: regresion", "2:23: `task` cannot be `regresion`. Did you mean `regression`"),
        ("version: 1", "version: 2", "1:1: This release reads specs of `version` 1"),
        ("version: 1", "rounds: 2", "1:1: `rounds` belongs under `model`"),
        ("version: 1", "target: y", "1:1: The spec has no key `target`. It belongs under `data`"),
        (
            "type: gradient",
            "typ: gradient",
            "8:17: This needs a `type`, naming an updater. Did you mean `type`",
        ),
        ("type: gradient, ", "", "8:7: This needs a `type`, naming an updater. Choose from"),
        ("- stump", "- STUMP", "6:7: There is no learner `STUMP`. Did you mean `stump`?"),
        ("  combiner: mean\n  ", "\xa0 combiner: mean\n", "4:1: YAML does not take a no-break space"),
        ("[id]", "!!python/object/apply:os.getcwd []", "2:29: a spec holds plain values"),
        ("[id]", "[id", "2:32: this is not valid YAML"),
    ],
)
def test_an_error_gives_its_place(tmp_path, old, new, message):
    (path := tmp_path / "churn.yaml").write_text(NESTED.replace(old, new), encoding="utf-8")
    with pytest.raises(ek.SpecError, match=re.escape(f"churn.yaml:{message}")):
        ek.as_spec(path)


def test_the_task_narrows_the_kinds():
    assert ek.as_spec("bagging").kinds == ("classification", "regression")
    assert ek.as_spec("bagging").override(data={"task": "regression"}).kinds == ("regression",)
    with pytest.raises(ek.SpecError, match=r":4:3: The updater `samme` cannot do regression"):
        ek.Spec.from_yaml("data: {task: regression}\nmodel:\n  learner: stump\n  updater: samme")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (path := tmp_path / "spec.yaml").write_text(NESTED, encoding=encoding, newline=newline)
    assert ek.as_spec(str(path)) == ek.Spec.from_yaml(NESTED)


def test_any_column_name_round_trips():
    chance = random.Random(0)
    pieces = ["1e3", "null", "no", "<<", "~", "é", "\x85", "\u2028", "\0", "\xa0", *"=:#-'\" \n\t"]
    for _ in range(150):
        name = "".join(chance.choices(pieces, k=chance.randrange(4)))
        spec = ek.Spec(Tree(monotone={name: 1}), {"target": name, "drop": [name]})
        assert ek.Spec.from_yaml(spec.to_yaml()) == spec


def test_aliases_and_merges():
    text = "model: {combiner: mean, learner: [&a {type: tree, l2: 1, min_leaf: 2}, {l2: 3, <<: *a}, *a]}"
    first, merged = Tree(l2=1, min_leaf=2), Tree(l2=3, min_leaf=2)
    assert ek.Spec.from_yaml(text).model.learner == (first, merged, first)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("#" * 2**21, "at most 1,048,576 bytes"),
        ("model: " + "[" * 500, "at most 40 deep"),
        ("model: &a {learner: *a}", "contain itself"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(35)),
            "30,000 values",
        ),
    ],
    ids=["empty", "size", "depth", "cycle", "expansion"],
)
def test_limits(text, message):
    with pytest.raises(ek.SpecError, match=message):
        ek.Spec.from_yaml(text)


def test_settings():
    settings = ["model.learner.0.min_leaf=4", "model.learner.1.learner.max_leaves=null", "seed=7"]
    settings += ["model.learner.1.early_stopping.patience=2", "model.learner.2=tree", "data.drop=[a, no]"]
    spec = with_settings(ek.Spec.from_yaml(NESTED), settings)
    stump, boosted, added = spec.model.learner
    assert (stump, added, spec.seed, spec.data.drop) == (Stump(min_leaf=4), Tree(), 7, ("a", "no"))
    assert (boosted.learner, boosted.rounds, boosted.early_stopping.patience) == (Tree(), 5, 2)


def test_a_setting_reaches_the_updater_that_a_combiner_implies():
    spec = ek.Spec.from_yaml("model: {learner: tree, combiner: bagging}")
    assert with_settings(spec, ["model.updater.row_share=0.5"]).model.updater.row_share == 0.5


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.rounds", "PATH=VALUE"),
        ("model.round=3", "Did you mean `rounds`"),
        ("rounds=3", "Write `model.rounds`"),
        ("model.learner.5.l2=1", "index, from 0 to 1"),
        ("model..l2=1", "not a path"),
        ("seed=-1", "at least 0"),
    ],
)
def test_a_wrong_setting_is_refused(setting, message):
    with pytest.raises(ek.SpecError, match=message):
        with_settings(ek.Spec.from_yaml(NESTED), [setting])


def test_a_name_that_is_no_spec():
    assert ek.as_spec("tree").model == Tree()
    with pytest.raises(ek.SpecError, match="Did you mean `random_forest`"):
        ek.as_spec("random_forrest")


def test_any_edit_gives_a_spec_that_round_trips_or_a_spec_error():
    chance, accepted = random.Random(0), 0
    pieces = [
        *"[]{}:,-&*!|>'\"#?\t\n\0=",
        "null",
        "1e999",
        ".nan",
        "*a",
        "&a ",
        "<<: ",
        "type",
        "tree",
        "9" * 40,
    ]
    pieces += ['"\\U99999999"', "true", "[]", "{}", "-1", "0.5", "learner", "ensemble", "%YAML 1.9\n---\n"]
    for _ in range(700):
        tokens = re.findall(r"\w+|\W", NESTED)
        for _ in range(chance.randint(1, 2)):
            tokens[chance.randrange(len(tokens))] = chance.choice(
                [chance.choice(pieces), chance.choice(tokens), ""]
            )
        spec = None
        with contextlib.suppress(ek.SpecError):
            spec = ek.Spec.from_yaml("".join(tokens))
        if spec is not None:
            accepted += 1
            assert ek.Spec.from_yaml(spec.to_yaml()) == spec
    assert accepted > 20


def test_a_bundled_spec_is_a_learner_whose_options_can_be_replaced():
    forest = ek.as_spec("random_forest").model
    assert ek.Spec.from_yaml("model: random_forest").model == forest
    spec = ek.Spec.from_yaml("model: {learner: {type: random_forest, rounds: 7}, combiner: threshold}")
    assert spec == ek.as_spec(ek.Ensemble(learner=attrs.evolve(forest, rounds=7), combiner="threshold"))
    assert (
        "random_forest" not in spec.to_yaml()
    )  # a saved spec must not follow later changes to the bundled one
    for model in ("random_forest", {"type": "random_forest", "rounds": 7}):
        jsonschema.validate({"model": model}, ek.Spec.json_schema())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("{learner: random_forrest, combiner: mean}", "Did you mean `random_forest`"),
        ("{learner: tuned.yaml, combiner: mean}", "Copy the `model`"),
        ("{learner: tree, updater: gradient, learning_rate: 0.1}", "belongs under `learner` or `updater`"),
        ("{learner: tree, updater: gradient, max_depth: 2}", "belongs under `learner`,"),
    ],
)
def test_a_misplaced_name_is_pointed_home(model, message):
    with pytest.raises(ek.SpecError, match=message):
        ek.Spec.from_yaml(f"model: {model}")
