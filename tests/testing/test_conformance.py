import attrs
import numpy as np
import pytest

import ensemblekit as ek
from ensemblekit import testing
from ensemblekit.parts import registry
from ensemblekit_plugins import (
    Bootstrap,
    Each,
    Exponential,
    Gradient,
    Log,
    Mean,
    Poisson,
    Samme,
    Squared,
    Stump,
    Tree,
)
from ensemblekit_plugins.metrics import Mae

NEEDED = {
    "ensemble": {"learner": "stump", "updater": "gradient", "rounds": 20},
    "loss": {"loss": "huber"},
    "sklearn": {"estimator": "Ridge"},
}


def check(part):
    getattr(testing, f"check_{registry.noun_of(type(part))}")(part)


@pytest.mark.parametrize(
    "entry",
    [entry for entry in registry.entries() if entry.package == "ensemblekit"],
    ids=lambda entry: f"{registry.noun_of(entry.role)}-{entry.name}",
)
def test_every_built_in_conforms(entry, tmp_path):
    options = NEEDED.get(entry.name, {})
    if entry.name == "saved":
        options = {"path": tmp_path / "model.ek"}
        ek.fit("stump", np.eye(3), [0.5, 1.5, 2.5]).save(options["path"])
    check(entry.part(**options))


@pytest.mark.parametrize(
    "part",
    [
        Tree(monotone={"x1": -1}, max_features=2),
        Tree(splitter="random", vector_leaves=True, max_depth=4),
        Gradient(row_share=0.5, column_share=0.7),
        Bootstrap(balanced=True, out_of_bag=True),
        Samme(balanced=True),
    ],
    ids=repr,
)
def test_built_ins_conform_with_other_options(part):
    check(part)


@attrs.frozen(eq=False)
class Constant(ek.Model):
    outputs: ek.Floats

    def predict(self, table):
        return np.tile(self.outputs, (len(table), 1))


class Average(ek.Learner):
    """A sound learner, which each subclass below spoils in one way."""

    model, declared = Constant, ek.Abilities()

    def abilities(self, kind):
        return self.declared

    def fit(self, job):
        return self.model(self.average(job, job.weights))

    def average(self, job, weights):
        y = job.target.values
        rows = np.eye(job.target.outputs)[y] if job.target.kind == "classification" else y[:, None]
        return np.average(rows, axis=0, weights=weights)


class IgnoresWeights(Average):
    def fit(self, job):
        return Constant(self.average(job, None))


class Resampled(IgnoresWeights):
    declared = ek.Abilities(weights=False)


class Unseeded(Average):
    def fit(self, job):
        return Constant(self.average(job, np.random.default_rng().random(len(job))))


class Scribbles(Average):
    def fit(self, job):
        job.weights[:] = 1
        return super().fit(job)


class CountsClasses(Average):
    def average(self, job, weights):
        return super().average(job, weights)[np.unique(job.target.values) if job.target.outputs > 1 else [0]]


class ClaimsGradients(Average):
    declared = ek.Abilities(gradients=True)


def predicting(change, **abilities):
    class Changed(Constant):
        def predict(self, table):
            return change(super().predict(table), table.matrix())

    declared = ek.Abilities(kinds=("regression",), **abilities)
    return type("Spoilt", (Average,), {"model": Changed, "declared": declared})()


class Closure(ek.Model):
    def __init__(self, outputs):
        self.predict = Constant(outputs).predict


class Unsaveable(Average):
    model = Closure


def spoilt(base, **changes):
    return type(f"Spoilt{base.__name__}", (base,), changes)()


@attrs.define(eq=False)
class Counting(ek.State):
    done: int = 0


class Fading(ek.Updater):
    """Each round gives the first rows less weight."""

    def start(self, task):
        return Counting(task)

    def plan(self, state, round):
        first = np.arange(len(state.task.job)) < 100
        return [state.task.member_job(round, weights=np.where(first, 1 / (1 + state.done), 1.0))]

    def update(self, state, fitted):
        state.done += 1
        return super().update(state, fitted)


class SumsToOne(Each):
    def plan(self, state, round):
        weights = state.task.job.weights
        return [state.task.member_job(round, weights=weights / weights.sum())]


class SwapsLeaves(Stump):
    def fit(self, job):
        fitted = super().fit(job)
        return attrs.evolve(fitted, leaves=3 - fitted.leaves)


@attrs.frozen
class HoldsFunction(Squared):
    scale: object = np.sqrt


@attrs.frozen(eq=False)
class Rebuilt(ek.Encoder):
    def apply(self, table):
        return ek.Table.of(table.matrix())


BROKEN = [
    ("value", lambda: spoilt(Squared, value=lambda _, y, s: np.mean((y - s) ** 2) / 2)),
    ("gradient", lambda: spoilt(Squared, gradient=lambda _, y, s: y - s)),
    ("gradient", lambda: spoilt(Squared, value=lambda _, y, s: (y - s) ** 2)),
    ("hessian", lambda: spoilt(Log, hessian=lambda self, y, s: self.link(s))),
    ("start", lambda: spoilt(Squared, start=lambda _, y, weights, width: np.array([y.mean()]))),
    ("link", lambda: spoilt(Poisson, link=lambda _, s: s)),
    ("link", lambda: spoilt(Exponential, link=Log().link)),
    ("differentiate", lambda: spoilt(Squared, differentiate=Poisson().differentiate)),
    ("step", lambda: spoilt(Squared, step=lambda *_: -1.0)),
    ("saved", HoldsFunction),
    ("fits", lambda: spoilt(Average, fit=lambda *_: 1 / 0)),
    ("fits", lambda: Tree(columns=["absent"])),
    ("weights", IgnoresWeights),
    ("repeatable", Unseeded),
    ("inputs", Scribbles),
    ("classes", CountsClasses),
    ("gradients", ClaimsGradients),
    ("saved", Unsaveable),
    ("outputs", lambda: spoilt(Average, model=lambda _, outputs: Constant(2 * outputs))),
    ("outputs", lambda: predicting(lambda out, x: out[:, 0])),
    ("rows", lambda: predicting(lambda out, x: out + x.mean())),
    ("gaps", lambda: predicting(lambda out, x: out + x[:, :1], gaps=True)),
    ("categories", lambda: predicting(lambda out, x: out + x[:, -1:], gaps=True, categories=True)),
    ("monotone", lambda: predicting(lambda out, x: out - x[:, :1], monotone={"x0": 1})),
    ("leaves", SwapsLeaves),
    ("jobs", SumsToOne),
    ("independent", lambda: spoilt(Fading, independent=True)),
    ("resume", lambda: spoilt(Fading, replay=lambda _, state, round, members: ek.Round(tuple(members)))),
    ("learns", lambda: spoilt(Samme, vote=lambda *_: -1.0)),
    ("accumulator", lambda: spoilt(Mean, accumulator=Mean(weights=(1, 0, 0)).accumulator)),
    ("member_weights", lambda: spoilt(Mean, member_weights=lambda *_: np.ones(1))),
    ("shorten", lambda: spoilt(Mean, shorten=lambda _, model, record, recipe: record.members[2].model)),
    ("direction", lambda: spoilt(Mae, higher_is_better=True)),
    ("weights", lambda: spoilt(Mae, measure=lambda _, got: np.abs(got.truth - got.outputs[:, 0]).mean())),
    ("identity", lambda: spoilt(ek.Transform, fit=lambda *_: Rebuilt())),
]


@pytest.mark.parametrize("part", [Average(), Resampled(), Fading()], ids=repr)
def test_the_parts_that_get_spoilt_are_sound(part):
    check(part)


@pytest.mark.parametrize(("rule", "make"), BROKEN, ids=[rule for rule, _ in BROKEN])
def test_a_broken_part_fails_the_rule_that_it_breaks(rule, make):
    with pytest.raises(testing.ConformanceError) as caught:
        check(make())
    assert caught.value.rule == rule, caught.value


def test_a_failure_says_what_was_found_and_what_to_do():
    with pytest.raises(
        AssertionError, match=r"rule `gradient` on numbers: `gradient` gives .*\n.*Check its sign"
    ):
        check(BROKEN[1][1]())
    with pytest.raises(AssertionError, match="pass an instance"):
        testing.check_loss(Squared)
