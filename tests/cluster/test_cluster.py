"""Every test here runs on one real cluster of two worker processes."""

import json
import os
import sys
import threading
import time

import attrs
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest

import ensemblekit as ek
from ensemblekit.base.threads import raise_if_cancelled
from ensemblekit.cli import main
from ensemblekit.cluster.workers import Workers
from ensemblekit.engine.backend import use_cluster
from ensemblekit.engine.executor import run_jobs, use_executor
from ensemblekit_plugins import Bootstrap

BOOSTER = {"learner": {"type": "tree", "max_leaves": 8}, "updater": "gradient", "rounds": 10}
FOREST = {"learner": {"type": "tree", "max_features": "sqrt"}, "combiner": "bagging", "rounds": 40}
STACK = {"learner": ["linear", BOOSTER, {**FOREST, "rounds": 5}], "combiner": "stacking"}


def pasted(learner, rounds, **updater):
    updater = {"type": "bootstrap", "replace": False, **updater}
    return {"model": {"learner": learner, "updater": updater, "rounds": rounds}}


@pytest.fixture(scope="module")
def cluster(two_workers):
    # For as long as this, Dask keeps calling a worker that has been killed.
    with two_workers({"distributed.comm.timeouts.connect": "3s"}, memory_limit=0) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, 60)
    return cluster


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(3000, 4)), columns=list("abcd"))
    frame["colour"] = random.choice(["red", "green", "blue"], len(frame))
    score = frame.a + frame.b * frame.c + (frame.colour == "red") + random.logistic(size=len(frame)) / 3
    frame.loc[::7, "d"] = np.nan
    return frame.assign(y=np.where(score > 0.3, "yes", "no"))


def saved(model, folder):
    model.save(folder / "model.ek")
    return (folder / "model.ek").read_bytes()


def keys_held(client):
    return client.run_on_scheduler(lambda dask_scheduler: [str(key) for key in dask_scheduler.tasks])


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def spy(record):
    """Return a learner that calls `record(job)` on the worker, and whose models keep the tuple it gives."""

    @attrs.frozen
    class Seen(ek.Model):
        seen: tuple
        outputs: int

        def predict(self, table):
            return np.full((len(table), self.outputs), 1 / self.outputs)

    @attrs.frozen(kw_only=True)
    class Spy(ek.Learner):
        def abilities(self, kind):
            return ek.Abilities(gaps=True, categories=True)

        def fit(self, job):
            return Seen(record(job), job.target.outputs)

    return Spy()


# A table in memory


@pytest.mark.parametrize(
    "model",
    [
        FOREST,
        STACK,
        {"learner": ["knn", BOOSTER, "stump"], "combiner": "vote"},
        {
            "learner": BOOSTER,
            "updater": {"type": "bootstrap", "column_share": 0.6, "out_of_bag": True},
            "rounds": 6,
        },
        {**FOREST, "rounds": 500, "early_stopping": {"patience": 2}},
    ],
    ids=["forest", "stack", "vote", "bagged boosters", "early stop"],
)
def test_the_model_file_is_the_local_one_and_both_workers_made_it(client, table, tmp_path, model):
    with distributed.get_task_stream(client) as stream:
        spread = ek.fit({"model": model}, table, "y", client=client)
    assert saved(spread, tmp_path) == saved(ek.fit({"model": model}, table, "y"), tmp_path)
    assert len({task["worker"] for task in stream.data if "ensemblekit-job" in str(task["key"])}) == 2
    assert eventually(lambda: not keys_held(client))


def test_folds_are_spread_and_give_the_local_figures(client, table):
    spec = {"model": BOOSTER}
    with distributed.get_task_stream(client) as stream:
        figures = ek.cross_validate(spec, table, "y", client=client)
    assert figures.metrics == ek.cross_validate(spec, table, "y").metrics
    assert sum("ensemblekit-job" in str(task["key"]) for task in stream.data) == 5


def test_a_comparison_is_spread_and_gives_the_local_standings(client, table):
    def figures(comparison):
        return [attrs.evolve(each, seconds=0) for each in comparison.standings]

    specs = {"booster": {"model": BOOSTER}, "linear": "linear"}
    with distributed.get_task_stream(client) as stream:
        spread = ek.compare(specs, table, "y", folds=3, client=client)
    assert figures(spread) == figures(ek.compare(specs, table, "y", folds=3))
    assert sum("ensemblekit-job" in str(task["key"]) for task in stream.data) == 2 * 3
    assert eventually(lambda: not keys_held(client))


def test_a_search_is_spread_and_finds_the_local_spec(client, table):
    spec, options = {"model": BOOSTER}, {"trials": 5, "folds": 2}
    with distributed.get_task_stream(client) as stream:
        spread = ek.tune(spec, table, "y", client=client, **options)
    local = ek.tune(spec, table, "y", **options)
    assert (spread.trials, spread.spec, spread.score) == (local.trials, local.spec, local.score)
    assert sum("ensemblekit-job" in str(task["key"]) for task in stream.data) >= 5 * 2
    assert eventually(lambda: not keys_held(client))


def test_a_table_is_prepared_once_on_each_worker_however_many_calls_use_it(client):
    def prepare(table, _):
        time.sleep(0.02)
        return table.store.derive("bins", lambda: (os.getpid(), time.time_ns())), table

    table = ek.Table.of(np.ones((10, 2)))
    with use_cluster(client):
        first = list(run_jobs(lambda item: prepare(table, item), range(8)))
        client.amm.run_once()  # Dask now drops the spare copies
        time.sleep(0.3)
        second = list(run_jobs(lambda item: prepare(*item), [(table, k) for k in range(8)]))
    assert len({bins for bins, _ in first + second}) == 2
    assert all(returned is table for _, returned in first + second)


def test_jobs_inside_jobs_go_back_to_a_cluster_that_has_threads_to_spare(client, table, tmp_path):
    with distributed.get_task_stream(client) as stream, use_executor(Workers(client, share=12)):
        spread = ek.fit({"model": STACK}, table, "y")
    assert sum("ensemblekit-job" in str(task["key"]) for task in stream.data) == 3 + 3 * 6
    assert saved(spread, tmp_path) == saved(ek.fit({"model": STACK}, table, "y"), tmp_path)


def test_callbacks_see_every_round_here_and_may_stop_the_fit(client, table):
    seen, lock = [], threading.Lock()  # which could not be sent

    def watch(progress):
        with lock:
            seen.append(progress.round)
        return progress.round == 5

    model = ek.fit({"model": {**FOREST, "rounds": 10**6}}, table, "y", client=client, callbacks=[watch])
    assert seen == [1, 2, 3, 4, 5] and model.rounds == 5


def test_ctrl_c_cancels_waiting_jobs_and_running_ones(client):
    def endless(item):
        while item:
            raise_if_cancelled()
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), use_cluster(client):
        for _ in run_jobs(endless, range(100)):
            assert eventually(
                lambda: all(client.run(lambda dask_worker: dask_worker.state.executing_count).values())
            )
            raise KeyboardInterrupt
    assert eventually(lambda: not keys_held(client))
    assert eventually(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values()))


def test_errors_read_as_they_do_locally(client, table):
    spec = {"model": {"learner": {**BOOSTER, "loss": "poisson"}, "combiner": "bagging", "rounds": 4}}
    with pytest.raises(ek.DataError) as local:
        ek.fit(spec, table, "a")
    with pytest.raises(ek.DataError) as spread:
        ek.fit(spec, table, "a", client=client)
    assert str(spread.value) == str(local.value)
    with pytest.raises(ek.PluginError, match=r"`Spy`.*ZeroDivisionError"):
        ek.fit(pasted(spy(lambda job: 1 / 0), 4), table, "y", client=client)
    with pytest.raises(ek.EnsembleKitError, match="`client` must be"):
        ek.fit("tree", table, "y", client=2)


PLUGIN = """
import attrs
import ensemblekit as ek
from ensemblekit_plugins import Stump

@ek.register
@attrs.frozen(kw_only=True)
class Homemade(ek.Learner):
    def fit(self, job):
        return ek.train(attrs.evolve(job, learner=Stump())).model
"""


def test_a_worker_that_lacks_a_plugin_or_has_another_is_named_before_any_work(client, table, tmp_path):
    (file := tmp_path / "homemade.py").write_text(PLUGIN)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "homemade.py").write_text(PLUGIN + "# edited")
    lacking, edited = sorted(client.nthreads())
    client.run(lambda: sys.path.append(str(elsewhere)), workers=[edited])
    module = ek.register(file)
    try:
        with distributed.get_task_stream(client) as stream, pytest.raises(ek.PluginError) as error:
            ek.fit(pasted("homemade", 4), table, "y", client=client)
    finally:
        ek.unregister(module)
        del sys.modules["homemade"]
    assert f"{lacking} lacks `homemade`" in str(error.value)
    assert f"{edited} has `homemade` with the digest" in str(error.value)
    assert not stream.data


def test_a_worker_with_another_version_is_named(client, table):
    old, current = sorted(client.nthreads())
    client.run(
        lambda: sys.modules["ensemblekit.cluster.versions"]._found.update(ensemblekit="0.0.1"), workers=[old]
    )
    try:
        with pytest.raises(
            ek.PluginError, match=f"{old} has `ensemblekit` 0.0.1, not {ek.__version__}"
        ) as error:
            ek.fit({"model": FOREST}, table, "y", client=client)
    finally:
        client.run(lambda: sys.modules["ensemblekit.cluster.versions"]._found.clear(), workers=[old])
    assert current not in str(error.value)


# A table in partitions


def test_partitions_agree_on_the_schema_of_the_whole_table(client):
    rows, random = 60_000, np.random.default_rng(1)
    frame = pd.DataFrame(
        {
            "late": np.where(np.arange(rows) < rows - 3, np.nan, 1.5),
            "town": [f"town {k // 30}" for k in range(rows)],
            "rare": ["usual"] * (rows - 1) + ["once"],
            "code": [f"c{k}" for k in range(rows)],
            "grade": np.arange(rows) // 7000,
            "price": [f"${k % 97}.50" for k in range(rows)],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(rows) // 100, "D"),
            "x": random.normal(size=rows),
            "y": ["a"] * 30_000 + ["b"] * 29_989 + [None] * 10 + ["c"],
        }
    )
    parts = dd.from_pandas(frame, npartitions=10).astype({"grade": "category"})
    model = ek.fit(pasted("stump", 10), parts, "y", client=client)
    local = ek.fit("stump", frame.astype({"grade": "category"}), "y")
    assert model.schema.columns == local.schema.columns
    assert list(model.classes) == ["a", "b", "c"]
    np.testing.assert_allclose(model.baseline, local.baseline)
    np.testing.assert_array_equal(model.schema.profile.high[[0, -1]], local.schema.profile.high[[0, -1]])
    assert "Set aside 10 rows with no target or no weight." in model.notes


def test_each_row_goes_to_one_member_with_its_group_and_its_weight(client):
    row = np.arange(4000)
    frame = pd.DataFrame({"x": row, "shop": [f"s{k % 200}" for k in row], "w": row % 3, "y": row >= 2000})

    def record(job):
        return job.table.matrix()[:, 0].astype(int), job.table.groups, job.weights, job.target.values

    parts = dd.from_pandas(frame, npartitions=4)
    model = ek.fit(pasted(spy(record), 4), parts, "y", group="shop", weight="w", client=client)
    seen = [member.seen for member in model.members]
    assert sorted(np.concatenate([rows for rows, *_ in seen])) == list(row[row % 3 > 0])
    assert sum(len(set(rows % 200)) for rows, *_ in seen) == 200
    for rows, groups, weights, target in seen:
        assert len(set(zip(rows % 200, groups, strict=True))) == len(set(groups)) == len(set(rows % 200))
        np.testing.assert_allclose(weights, rows % 3 / (rows % 3).mean())
        np.testing.assert_array_equal(target, rows >= 2000)


def test_a_bag_is_a_share_of_all_the_rows_up_to_one_partition(client, table):
    parts = dd.from_pandas(table, npartitions=4)
    model = ek.fit(pasted(spy(lambda job: (len(job),)), 4, row_share=0.1), parts, "y", client=client)
    assert sum(member.seen[0] for member in model.members) == pytest.approx(4 * 300, abs=2)


def test_no_partition_is_left_unused_unless_the_spec_asks_for_so_few_rounds(client, table):
    class Brief(Bootstrap):
        def usual_rounds(self, learners):
            return 2

    parts, counter = dd.from_pandas(table, npartitions=4), spy(lambda job: (len(job),))
    ensemble = ek.Ensemble(learner=counter, updater=Brief(replace=False))
    model = ek.fit(ensemble, parts, "y", client=client)
    assert sum(member.seen[0] for member in model.members) == len(table)
    model = ek.fit(attrs.evolve(ensemble, rounds=2), parts, "y", client=client)
    assert model.rounds == 2 and any("some are unused" in note for note in model.notes)


@pytest.mark.parametrize(
    "learner", ["linear", "knn", STACK, {"learner": "stump", "updater": "samme", "rounds": 5}]
)
def test_a_class_that_most_partitions_lack_spoils_nothing(client, table, learner):
    frame = table.assign(y=["odd", *table.y[1:]]).sort_values("y")
    model = ek.fit(pasted(learner, 3), dd.from_pandas(frame, npartitions=3, sort=False), "y", client=client)
    probabilities = model.predict_proba(table)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert list(model.classes) == ["no", "odd", "yes"]
    assert (model.predict(table) == table.y).mean() > 0.7


def test_rates_are_fitted_and_counts_predicted_from_series_given_apart(client):
    random = np.random.default_rng(2)
    frame = pd.DataFrame({"x": random.integers(2, size=20_000), "years": random.uniform(0.5, 3, 20_000)})
    frame["claims"] = random.poisson((1 + 2 * frame.x) * frame.years)
    parts = dd.from_pandas(frame, npartitions=4)
    model = ek.fit(pasted("stump", 4), parts[["x"]], parts.claims, exposure=parts.years, client=client)
    assert model.baseline[0] == pytest.approx(frame.claims.sum() / frame.years.sum())
    assert model.description.least == 0
    counts = client.compute(model.predict(parts[["x"]], exposure=parts.years)).result()
    np.testing.assert_allclose(counts, (1 + 2 * frame.x) * frame.years, rtol=0.03)


def test_a_fit_on_partitions_can_be_continued_exactly(client, table, tmp_path):
    parts, checkpoints = dd.from_pandas(table, npartitions=3), []
    keep = [lambda progress: checkpoints.append(progress.model())]
    whole = ek.fit({"model": {**FOREST, "rounds": 6}}, parts, "y", client=client, callbacks=keep)
    continued = ek.fit({"model": {**FOREST, "rounds": 6}}, parts, "y", client=client, resume=checkpoints[1])
    np.testing.assert_array_equal(continued.predict_proba(table), whole.predict_proba(table))
    assert checkpoints[1].ensemble.rows == whole.ensemble.rows == len(table)


@pytest.mark.parametrize(
    ("model", "obstacle"),
    [
        (BOOSTER, "The updater `gradient`"),
        ({**BOOSTER, "class_weight": "balanced"}, "The updater `gradient`"),
        ("linear", "A lone `linear`"),
        ({**FOREST, "rounds": 3, "early_stopping": {}}, "The outermost `early_stopping`"),
    ],
)
def test_a_spec_that_needs_all_the_rows_is_refused_with_one_that_works(client, table, model, obstacle):
    parts = dd.from_pandas(table, npartitions=3)
    with distributed.get_task_stream(client) as stream, pytest.raises(ek.SpecError, match=obstacle) as error:
        ek.fit({"model": model}, parts, "y", client=client)
    assert not stream.data
    shown = ek.Spec.from_yaml(str(error.value).partition("averages them: ")[2])
    assert ek.fit(shown, parts, client=client).rounds == 3


def test_nothing_is_collected_unasked(client, table):
    parts = dd.from_pandas(table, npartitions=3)
    with pytest.raises(ek.DataError, match="never collected"):
        ek.fit("stump", table, "y", validation=parts)
    with pytest.raises(ek.DataError, match="cannot be held out"):
        ek.cross_validate(pasted("stump", 3), parts, "y", client=client)
    with pytest.raises(ek.EnsembleKitError, match="fitted on a Dask cluster"):
        ek.fit(pasted("stump", 3), parts, "y")


def test_a_bad_row_is_placed_in_its_own_partition(client, table):
    frame = table.assign(count=1.0, w=1.0)
    frame.loc[2005, ["count", "w"]] = -1
    parts = dd.from_pandas(frame, npartitions=3)
    with pytest.raises(ek.DataError, match="partition 2, row 5: the weight is -1"):
        ek.fit(pasted("stump", 3), parts, "y", weight="w", client=client)
    with pytest.raises(ek.DataError, match="partition 2, row 5: the loss `poisson`"):
        ek.fit(pasted({**BOOSTER, "loss": "poisson"}, 3), parts, "count", client=client)


def test_a_damaged_file_in_a_folder_is_a_data_error(client, table, tmp_path):
    table.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.parquet").write_text("not Parquet at all")
    with pytest.raises(ek.DataError, match="Cannot read"):
        ek.fit(pasted("stump", 2), tmp_path, "y", client=client)


def test_prediction_is_lazy_and_keeps_partitions_and_index(client, table):
    model = ek.fit({"model": BOOSTER}, table, "y")
    frame = table.set_axis(table.index * 10)
    parts = dd.from_pandas(frame, npartitions=5)
    parts = parts.map_partitions(lambda part: part[part.index >= 6000])  # leaves one empty
    frame = frame[frame.index >= 6000]
    for method in (model.predict, model.predict_proba, model.decision_function):
        lazy = method(parts)
        assert lazy.divisions == parts.divisions
        result = client.compute(lazy).result()
        assert result.index.equals(frame.index)
        np.testing.assert_array_equal(result.to_numpy(), method(frame))
    assert list(model.predict_proba(parts).columns) == ["p_no", "p_yes"]

    untouched = parts.map_partitions(lambda _: 1 / 0, meta=parts._meta)
    assert model.predict(untouched).npartitions == 5
    with pytest.raises(ek.DataError, match="`colour`"):
        model.predict(untouched.drop(columns="colour"))

    X = table[list("abcd")].to_numpy()
    model = ek.fit({"model": BOOSTER}, X, table.y)
    lazy = model.predict_proba(da.from_array(X, chunks=(700, 2)))
    assert lazy.chunks == ((700, 700, 700, 700, 200), (2,))
    np.testing.assert_array_equal(client.compute(lazy).result(), model.predict_proba(X))


def test_the_commands_take_a_scheduler_and_a_folder(client, table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, rows in (("train", table[:2400]), ("test", table[2400:])):
        dd.from_pandas(rows, npartitions=3).to_parquet(name, compute_kwargs={"scheduler": "sync"})
    scheduler = ["--scheduler", client.scheduler.address]

    def run(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr()

    fitted = run("fit", "pasting", "train", "--target", "y", "--set", "model.rounds=6", "--json", *scheduler)
    assert json.loads(fitted.out)["metrics"] == {} and json.loads(fitted.out)["training_rows"] == 2400
    assert "no held-out figures" in fitted.err
    model = ek.load("model.ek")
    tested = json.loads(run("evaluate", "model.ek", "test", "--json", *scheduler).out)
    assert tested["held_out"] and tested["metrics"] == ek.evaluate(model, table[2400:]).metrics
    assert not json.loads(run("evaluate", "model.ek", "train", "--json", *scheduler).out)["held_out"]
    run("predict", "model.ek", "test", "--out", "scored.csv")
    assert list(pd.read_csv("scored.csv").prediction) == list(model.predict(table[2400:]))


def test_pasted_boosters_come_within_two_percent_of_one_on_all_the_rows(client, real_table, tmp_path):
    train, test, target = real_table("covertype_binary")
    booster = {
        "learner": {"type": "tree", "max_leaves": 31},
        "updater": {"type": "gradient", "learning_rate": 0.1},
        "rounds": 100,
    }
    whole = ek.evaluate(ek.fit({"model": booster}, train, target), test)["log_loss"]
    for rows in (train, train.sort_values(target)):
        for k, some in enumerate(np.array_split(np.arange(len(rows)), 8)):
            rows.iloc[some].to_parquet(tmp_path / f"{k}.parquet", index=False)
        parts = dd.read_parquet(tmp_path)
        model = ek.fit(pasted(booster, 8), parts, target, client=client)
        assert ek.evaluate(model, test)["log_loss"] <= 1.02 * whole


# Lost workers. These come last, since a new worker must load the kernels again.


@pytest.mark.parametrize(
    ("model", "partitions", "killed"),
    [(FOREST, 0, 1), ({**STACK, "rounds": 12}, 0, 1), (FOREST, 4, 1), (FOREST, 0, 2)],
    ids=["forest", "stack", "partitions", "every worker"],
)
def test_a_lost_worker_does_not_change_the_model(client, table, tmp_path, model, partitions, killed):
    data = dd.from_pandas(table, npartitions=partitions) if partitions else table
    expected = ek.fit({"model": model}, data, "y", client=client if partitions else None)
    victims = dict(sorted(client.run(os.getpid).items())[:killed])

    def kill(progress):
        if progress.round == 1:
            for pid in victims.values():
                os.kill(pid, 9)

    survived = ek.fit({"model": model}, data, "y", client=client, callbacks=[kill])
    assert eventually(lambda: not victims.keys() & client.nthreads().keys())
    assert saved(survived, tmp_path) == saved(expected, tmp_path)
