"""Methods that stretch the protocols, each written as a short plugin with no help from the core."""

import attrs
import click
import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit import testing
from ensemblekit.cli import main
from ensemblekit_plugins import Gradient, Stump, Tree

# A normal loss of two scores.


class NormalLikelihood(ek.Metric):
    kinds = ("regression",)
    higher_is_better = True

    def measure(self, outcome):
        mean, scale = outcome.outputs.T
        densities = -np.log(scale) - ((outcome.truth - mean) / scale) ** 2 / 2
        return np.average(densities, weights=outcome.weights)


class Normal(ek.Loss):
    """The scores are the mean and the logarithm of the standard deviation."""

    parameters = ("scale",)

    def value(self, y, scores):
        return scores[:, 1] + (y - scores[:, 0]) ** 2 * np.exp(-2 * scores[:, 1]) / 2

    def gradient(self, y, scores):
        error, precision = scores[:, 0] - y, np.exp(-2 * scores[:, 1])
        return np.column_stack([error * precision, 1 - error**2 * precision])

    def hessian(self, y, scores):  # the Fisher information
        return np.column_stack([np.exp(-2 * scores[:, 1]), np.full(len(y), 2.0)])

    def link(self, scores):
        return np.column_stack([scores[:, 0], np.exp(scores[:, 1])])

    def start(self, y, weights, width):
        mean = np.average(y, weights=weights)
        return np.array([mean, np.log(np.average((y - mean) ** 2, weights=weights)) / 2])

    def own_metric(self):
        return NormalLikelihood()


# A pairwise ranking loss that sees queries, and its metric.


def ordered_pairs(queries, relevance):
    """Return the rows of each pair from one query, the more relevant first."""
    return np.nonzero((queries[:, None] == queries) & (relevance[:, None] > relevance))


class PairsInOrder(ek.Metric):
    kinds = ("regression",)
    higher_is_better = True

    def measure(self, outcome):
        better, worse = ordered_pairs(outcome.field("group"), outcome.truth)
        lead = outcome.outputs[better, 0] - outcome.outputs[worse, 0]
        return np.average((np.sign(lead) + 1) / 2, weights=outcome.weights[better])


class Pairs(ek.Objective):
    @ek.cached_property
    def pairs(self):
        return ordered_pairs(self.rows.table.field("group"), self.rows.target.values)

    def value(self, scores):
        better, worse = self.pairs
        return np.bincount(better, np.logaddexp(0, scores[worse] - scores[better]), len(scores))

    def derivatives(self, scores):
        (better, worse), rows = self.pairs, len(scores)
        wrong = 1 / (1 + np.exp(scores[better] - scores[worse]))
        gradient = np.bincount(worse, wrong, rows) - np.bincount(better, wrong, rows)
        return gradient, sum(np.bincount(side, wrong * (1 - wrong), rows) for side in self.pairs)


class RankNet(ek.BaseLoss):
    def bind(self, rows):
        return Pairs(rows)

    def own_metric(self):
        return PairsInOrder()


# An updater that reweighs earlier members.


@attrs.define(eq=False)
class Dropouts(ek.State):
    steps: list  # each member's, for the training rows
    weights: list


class Dart(ek.Updater):
    """Fit each member as if a few earlier ones were absent, and then share their weight with it."""

    kinds = ("regression",)
    combiner = "sum"

    def usual_loss(self, kind):
        return "squared"

    def start(self, task):
        return Dropouts(task, [], [], start=task.recipe.loss.bind(task.job).start())

    def dropped(self, state, round):
        return (
            state.task.random(round).choice(round, min(round, 2), replace=False)
            if round
            else np.zeros(0, int)
        )

    def plan(self, state, round):
        kept = np.array(state.weights)
        kept[self.dropped(state, round)] = 0
        scores = state.start + (kept @ state.steps if round else 0)
        return [state.task.member_job(round, target=ek.Numbers(state.task.job.target.values - scores))]

    def update(self, state, fitted):
        dropped = self.dropped(state, len(state.steps))
        for k in dropped:
            state.weights[k] *= len(dropped) / (len(dropped) + 1)
        state.steps.append(fitted[0].outputs()[:, 0])
        state.weights.append(1 / (len(dropped) + 1))
        member = ek.Member(fitted[0].model, state.weights[-1])
        return ek.Round((member,), reweighs=(dropped, np.array(state.weights)[dropped]))


# A learner with no target.


class Surprise(ek.Metric):
    kinds = ("unsupervised",)

    def measure(self, outcome):
        return np.average(outcome.outputs[:, 0], weights=outcome.weights)


@attrs.frozen(eq=False)
class Density(ek.Model):
    direction: ek.Floats
    edges: ek.Floats
    surprises: ek.Floats

    def predict(self, table):
        return self.surprises[np.searchsorted(self.edges, table.matrix() @ self.direction), None]


class Loda(ek.Learner):
    """Minus the log density, by a histogram along one random direction (Pevny 2016)."""

    def abilities(self, kind):
        return ek.Abilities(kinds=("unsupervised",))

    def describe(self, asked):
        return attrs.evolve(asked, metric=Surprise())

    def fit(self, job):
        direction = job.random().normal(size=len(job.table.features))
        along = job.table.matrix() @ direction
        counts, edges = np.histogram(along, 12, (along.min() - 1e-9, along.max() + 1e-9), weights=job.weights)
        return Density(direction, edges, -np.log((np.pad(counts, 1) + 0.1) / len(job)))


# A task of its own, with a field.


class Durations(ek.Numbers):
    kind = "time_to_event"
    metrics = default_metrics = ()


class Hazards(ek.Objective):
    def value(self, scores):
        return self.rows.target.values * np.exp(scores) - self.rows.table.field("ended") * scores

    def derivatives(self, scores):
        expected = self.rows.target.values * np.exp(scores)
        return expected - self.rows.table.field("ended"), expected


class ConstantHazard(ek.BaseLoss):
    kinds = ("time_to_event",)

    def bind(self, rows):
        return Hazards(rows)

    def link(self, scores):
        return np.exp(scores)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def reloaded(model, folder):
    model.save(folder / "model.ek")
    return ek.load(folder / "model.ek")


def boosting(loss):
    return ek.as_spec("gradient_boosting").override({"model.loss": loss})


def test_each_passes_the_kit():
    testing.check_loss(Normal(), exact_hessian=False)
    testing.check_loss(RankNet())
    testing.check_metric(PairsInOrder())
    testing.check_updater(Dart())
    testing.check_learner(Loda())
    testing.check_metric(Surprise())
    testing.check_loss(ConstantHazard(), fields=["ended"])


@pytest.mark.parametrize("unit", [1e-3, 1, 1e4])
def test_a_normal_loss_learns_the_mean_and_the_scale(random, tmp_path, unit):
    X = random.random((6000, 2))
    mean, scale = unit * 5 * (X[:, 0] - 0.5), unit * (0.2 + X[:, 1])
    y = random.normal(mean, scale)
    model = reloaded(ek.fit(boosting(Normal()), X[:5000], y[:5000]), tmp_path)
    columns = model.predict_columns(X[5000:])
    assert list(columns) == ["prediction", "scale"] and "did not improve" in model.stop_reason
    assert (model.predict(X[5000:]) == columns["prediction"]).all()
    assert np.abs(columns["prediction"] - mean[5000:]).mean() < 0.15 * unit
    assert np.abs(columns["scale"] / scale[5000:] - 1).mean() < 0.15
    figures = ek.evaluate(model, X[5000:], y[5000:])
    assert figures["NormalLikelihood"] > figures.baseline["NormalLikelihood"] + 0.5


def test_a_loss_of_two_scores_is_bagged_or_refused(random):
    X = random.random((500, 2))
    y, booster = (
        random.normal(X[:, 0]),
        ek.Ensemble(learner=Stump(), updater=Gradient(), loss=Normal(), rounds=9),
    )
    bag = ek.fit(ek.Ensemble(learner=booster, combiner="bagging", rounds=2), X, y)
    assert bag.predict_columns(X)["scale"].mean() == pytest.approx(1, abs=0.2)
    with pytest.raises(ek.SpecError, match="`stacking` would lose its members' `scale`"):
        ek.fit(ek.Ensemble(learner=booster, combiner="stacking"), X, y)


def test_a_ranking_loss_sees_queries_and_stops_on_its_metric(random, tmp_path):
    query = np.arange(1500) // 10
    table = pd.DataFrame(
        {"query": query, "match": random.normal(size=1500), "fame": random.normal(size=150)[query]}
    )
    # Fame moves all of a query's rows alike, so it says nothing of their order.
    table["relevance"] = (table.match + 5 * table.fame + 0.5 * random.normal(size=1500)).round()
    model = reloaded(ek.fit(boosting(RankNet()), table[:1000], "relevance", group="query"), tmp_path)
    assert "validation PairsInOrder did not improve" in model.stop_reason
    assert (
        ek.evaluate(model, table[1000:])["PairsInOrder"] > 0.85 and ek.gain_importance(model)["match"] > 0.7
    )
    ranked = ek.compare({"ranker": boosting(RankNet())}, table, "relevance", group="query", folds=2)
    assert ranked.metric == "PairsInOrder" and ranked.best == "ranker"
    with pytest.raises(ek.DataError, match="no `group`"):
        ek.fit(boosting(RankNet()), table, "relevance")


def test_reweighing_costs_a_file_little_after_a_thousand_rounds(random, tmp_path):
    X = random.normal(size=(100, 3))
    y, sizes = X[:, 0] + random.normal(size=100), []
    for rounds in (500, 1000):
        model = ek.fit(
            ek.Ensemble(learner=Stump(), updater=Dart(), rounds=rounds), X, y, validation=(X + 0.1, y)
        )
        assert (reloaded(model, tmp_path).predict(X) == model.predict(X)).all()
        sizes.append((tmp_path / "model.ek").stat().st_size)
    assert len(model.members) == 1000 and sizes[1] < 2.1 * sizes[0]
    assert model.member_weights[0] < 1 == model.first(1).member_weights[0]
    for rounds in (7, 1000):
        errors = model.first(rounds).predict(X + 0.1) - y
        assert model.history["validation_loss"][rounds - 1] == pytest.approx((errors**2).mean() / 2)


def test_reweighing_stops_early(random):
    X = random.normal(size=(300, 3))
    spec = ek.Ensemble(
        learner=Tree(), updater=Dart(), rounds=200, early_stopping=ek.EarlyStopping(patience=5)
    )
    assert "did not improve" in ek.fit(spec, X, X[:, 0] + random.normal(size=300)).stop_reason


def test_a_learner_needs_no_target(random, tmp_path):
    table = pd.DataFrame(random.normal(size=(1000, 3)), columns=["a", "b", "c"])
    spec = ek.Ensemble(
        learner=Loda(), combiner="bagging", rounds=500, early_stopping=ek.EarlyStopping(patience=5)
    )
    assert "validation Surprise did not improve" in ek.fit(spec, table).stop_reason
    model = reloaded(ek.fit(attrs.evolve(spec, rounds=30, early_stopping=None), table), tmp_path)
    assert model.predict(table * 0 + 4).min() > np.quantile(model.predict(table), 0.99)
    assert ek.cross_validate(spec, table, folds=2)["Surprise"] < ek.evaluate(model, table * 3)["Surprise"]
    assert ek.report(model, table * 3, tmp_path / "page.html") and "a score" in ek.describe(model)
    with pytest.raises(ek.DataError, match="takes no target"):
        ek.fit(spec, table, "a")


def test_a_plugin_adds_a_task_and_reads_a_field(random, tmp_path):
    x = random.integers(2, size=4000)
    life = random.exponential(1 / (1 + 2 * x))
    table = pd.DataFrame({"x": x, "days": life.clip(max=0.5), "ended": (life < 0.5) * 1})
    model = reloaded(ek.fit(boosting(ConstantHazard()), table, "days", fields=["ended"]), tmp_path)
    assert model.description.kind == "time_to_event"
    assert model.predict(pd.DataFrame({"x": [0, 1]})) == pytest.approx([1, 3], rel=0.1)
    ek.report(model, table, tmp_path / "page.html")
    assert "Left out. By permutation: This model has no metric" in (tmp_path / "page.html").read_text()


def test_a_plugin_supplies_specs_and_commands(register, tmp_path, capsys, xy):
    (path := tmp_path / "tiny.yaml").write_text(
        "# Three stumps.\nmodel: {learner: stump, combiner: bagging, rounds: 3}"
    )

    class Extras:
        @ek.hookimpl
        def ensemblekit_specs(self):
            return {"tiny": path, "auto": path}

        @ek.hookimpl
        def ensemblekit_commands(self):
            return {"greet": click.command()(lambda: print("hello")), "specs": click.command()(lambda: None)}

    register(Extras())
    assert (
        ek.fit("tiny", *xy).rounds
        == ek.fit({"model": {"learner": "tiny", "combiner": "mean"}}, *xy).rounds + 2
    )
    assert ek.as_spec("auto").model.rounds != 3  # installing a package changes no built-in
    assert main(["greet"]) == main(["specs"]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("hello") and "Three stumps." in printed
