"""`ek.compare`: several specs on the same folds, and whether their differences are more than chance."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import attrs
import numpy as np

from ensemblekit import evaluation
from ensemblekit.arrays import Floats, Ints
from ensemblekit.cross_fitting import (
    FOLDS,
    Answers,
    baseline_answers,
    basis_of,
    check_folds,
    cross_fit,
    splits_for,
)
from ensemblekit.data import DataOptions, Dataset
from ensemblekit.ensemble import Ensemble
from ensemblekit.errors import DataError, EnsembleKitError, SpecError
from ensemblekit.executor import use_cluster
from ensemblekit.fitting import job_for, read_for_spec
from ensemblekit.folds import Split
from ensemblekit.options.building import Named
from ensemblekit.parts.loss import Loss
from ensemblekit.parts.metric import Metric
from ensemblekit.registry import create, name_of
from ensemblekit.spec import Spec, as_spec
from ensemblekit.targets import Kind
from ensemblekit.threads import thread_budget

BASELINE = "baseline"
_BLOCKS = 20
_FEWEST_ROWS = 10  # held out; with fewer, no difference is called real
_OWN_TO_A_SPEC = ("drop", "categorical", "numeric", "dates")  # other keys of `data` decide rows and targets


@attrs.frozen
class Standing:
    """How one spec did."""

    name: str
    score: float
    difference: float  # its score less the best one
    margin: float  # half the width of that difference's 95% interval; NaN if the rows are too few to say
    seconds: float  # for one fit and its predictions: the median over the folds
    metrics: dict[str, float]

    @property
    def worse(self) -> bool:
        """Whether it is behind the best by more than chance explains."""
        return abs(self.difference) > self.margin


@attrs.frozen(eq=False, repr=False)
class Comparison(Mapping[str, Standing]):
    """Each spec's standing by name, the best first. The baseline is among them."""

    metric: str
    standings: tuple[Standing, ...]
    basis: str  # which rows the figures come from
    notes: tuple[str, ...] = ()

    @property
    def best(self) -> str:
        return self.standings[0].name

    @property
    def tied(self) -> tuple[str, ...]:
        """The names of those that cannot be told apart from the best."""
        return tuple(each.name for each in self.standings[1:] if not each.worse)

    def to_dict(self) -> dict[str, Any]:
        standings = [attrs.asdict(each) | {"worse": each.worse} for each in self.standings]
        summary = {name: getattr(self, name) for name in ("metric", "best", "tied", "basis", "notes")}
        return summary | {"standings": standings}

    def __getitem__(self, name: str) -> Standing:
        return {each.name: each for each in self.standings}[name]

    def __iter__(self) -> Iterator[str]:
        return (each.name for each in self.standings)

    def __len__(self) -> int:
        return len(self.standings)

    def __repr__(self) -> str:
        return self.to_text()

    def to_text(self, width: float = math.inf) -> str:
        """Return the table, without those of the further metrics that would not fit in `width`."""
        others = [name for name in self.standings[0].metrics if name != self.metric]
        rows = [["spec", self.metric, "from the best (95%)", "seconds", *others]]
        for each in self.standings:
            gap = f"{'+' * (each.difference > 0)}{_shown(each.difference, 3)} +/- {_shown(each.margin, 2)}"
            cells = [_shown(each.score, 5), "best" if each.name == self.best else gap, f"{each.seconds:.2f}"]
            rows.append([each.name, *cells, *(_shown(each.metrics[name], 4) for name in others)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        while len(widths) > len(rows[0]) - len(others) and sum(widths) + 2 * len(widths) > width:
            widths.pop()
        lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        verdict = f"`{self.best}` is better than the rest by more than chance explains."
        if self.tied:
            tied = ", ".join(f"`{name}`" for name in self.tied)
            verdict = f"`{self.best}` scored best, but on these rows it cannot be told apart from {tied}."
        return "\n".join([f"On {self.basis}:", *lines, verdict])


def _shown(figure: float, digits: int) -> str:
    return "undefined" if math.isnan(figure) else f"{float(f'{figure:.{digits}g}'):g}"


def compare(
    specs: Any,
    data: Any,
    target: Any = None,
    *,
    metric: Any = None,
    folds: int = FOLDS,
    seed: int | None = None,
    threads: int | None = None,
    client: Any = None,
    **options: Any,
) -> Comparison:
    """Measure several specs, and a baseline, on the same folds. The folds obey `group` and `time`.

    Args:
        specs: A list of anything that `fit` takes as a spec, or a mapping from names of your choice to those.
        data: An array, a data frame or a path.
        target: A column's name, or an array.
        metric: What ranks them. By default their losses' own metric, or else log loss, accuracy or RMSE.
        folds: How many folds.
        seed: Overrides every spec's. The folds follow the first spec's.
        threads: The most threads to use. Only the times depend on it.
        client: A Dask client, or a scheduler's address, to spread the fits over.
        **options: Any key of a spec's `data`, as in `fit`.
    """
    check_folds(folds)
    with thread_budget(threads):
        entrants = _read(_by_name(specs), data, target, seed, options)
        first, dataset = next(iter(entrants.values()))
        ranking, metrics = choose_metrics(
            [spec for spec, _ in entrants.values()], dataset.schema.kind, metric
        )
        jobs = {name: job_for(*entrant) for name, entrant in entrants.items()}
        splits = splits_for(first, job_for(first, dataset), folds or FOLDS)
        answers = {}
        with use_cluster(client):
            for name, answer in zip(jobs, cross_fit(dataset, list(jobs.values()), splits), strict=True):
                if isinstance(answer, EnsembleKitError):
                    answer.args = (f"{name}: {answer}",)
                    raise answer
                answers[name] = answer
        notes = tuple(dict.fromkeys(note for _, each in entrants.values() for note in each.notes))
        return attrs.evolve(rank(dataset, splits, answers, ranking, metrics), notes=notes)


def _by_name(specs: Any) -> dict[str, Spec]:
    if isinstance(specs, Mapping) and "model" not in specs:
        pairs = [(str(name), as_spec(source)) for name, source in specs.items()]
    else:
        pairs = []
        for source in specs if isinstance(specs, list | tuple) else [specs]:
            spec = as_spec(source)
            pairs.append(
                (str(source) if isinstance(source, str | os.PathLike) else name_of(spec.model), spec)
            )
    if not pairs:
        raise SpecError("There are no specs to compare.")
    named: dict[str, Spec] = {}
    for name, spec in pairs:
        candidates = [name, *(f"{name} ({number})" for number in range(2, len(pairs) + 2))]
        named[next(each for each in candidates if each not in named and each != BASELINE)] = spec
    return named


def _read(
    specs: dict[str, Spec], data: Any, target: Any, seed: int | None, options: dict[str, Any]
) -> dict[str, tuple[Spec, Dataset]]:
    """Read the table once, and again only for a spec that drops or types its columns differently."""
    given = {key: value for key, value in (options | {"target": target}).items() if value is not None}
    given = _shared_options(specs, given) | given
    kinds = set.intersection(*(set(spec.kinds) for spec in specs.values()))
    if not kinds:
        tasks = "; ".join(f"`{name}`: {' or '.join(spec.kinds)}" for name, spec in specs.items())
        raise SpecError(f"These specs have no task in common ({tasks}).")
    if any(set(spec.kinds) != kinds for spec in specs.values()):
        given.setdefault("task", kinds.pop())
    # A spec that says nothing about the data must not win by a column that another drops as a leak.
    usual = next((spec.data for spec in specs.values() if spec.data != DataOptions()), DataOptions())
    read: dict[str, tuple[Spec, Dataset]] = {}
    entrants = {}
    for name, spec in specs.items():
        spec = attrs.evolve(spec, data=usual) if spec.data == DataOptions() else spec
        columns = repr([getattr(spec.data, key) for key in _OWN_TO_A_SPEC if key not in given])
        if columns not in read:
            if read and isinstance(data, str) and data == "-":
                raise DataError("These specs use different columns, so the table must be a file, not a pipe.")
            read[columns] = read_for_spec(spec, data, seed=seed, **given)
        entrants[name] = attrs.evolve(spec.override(seed=seed), data=read[columns][0].data), read[columns][1]
    return entrants


def _shared_options(specs: dict[str, Spec], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return what any spec says about the rows and the target, which then holds for all."""
    shared: dict[str, Any] = {}
    for key in (key for key in attrs.fields_dict(DataOptions) if key not in (*_OWN_TO_A_SPEC, *given)):
        said = {value: name for name, spec in specs.items() if (value := getattr(spec.data, key)) is not None}
        if len(said) > 1:
            both = " and ".join(f"`{value}` in {name}" for value, name in said.items())
            raise SpecError(f"Specs can be compared only on the same task, but `data.{key}` is {both}.")
        if said:
            (shared[key],) = said
    return shared


def choose_metrics(specs: Sequence[Spec], kind: Kind, wanted: Any) -> tuple[str, dict[str, Metric]]:
    """Return the name of the metric that ranks these specs, and every metric that all of them have."""
    each = [evaluation.metrics_for(spec, kind, [] if wanted is None else [wanted]) for spec in specs]
    metrics = {name: metric for name, metric in each[0].items() if all(o.get(name) == metric for o in each)}
    if wanted is not None:
        ranking = Named(Metric).take(wanted)
    elif len(own := {_own_metric(spec, kind) for spec in specs}) > 1 or (ranking := own.pop()) is None:
        ranking = create(Metric, next(name for name in ("log_loss", "accuracy", "rmse") if name in metrics))
    return name_of(ranking), metrics | {name_of(ranking): ranking}


def _own_metric(spec: Spec, kind: Kind) -> Metric | None:
    model = spec.model
    loss = model.recipe(kind).loss if isinstance(model, Ensemble) else getattr(model, "loss", None)
    return loss.own_metric() if isinstance(loss, Loss) else None


def rank(
    dataset: Dataset,
    splits: Sequence[Split],
    answers: Mapping[str, Answers],
    ranking: str,
    metrics: Mapping[str, Metric],
) -> Comparison:
    """Rank these answers and the baseline's by the metric named `ranking`."""
    answers, metric = {**answers, BASELINE: baseline_answers(dataset, splits)}, metrics[ranking]
    figures = {
        name: {title: each.measure(dataset, metrics[title]) for title in metrics}
        for name, each in answers.items()
    }
    order = sorted(answers, key=lambda name: cost(metric, figures[name][ranking]))
    if not math.isfinite(top := figures[order[0]][ranking]):
        raise DataError(f"The held-out rows leave `{ranking}` undefined. Choose another metric.")
    partitions = _partitions(dataset, splits)

    def without_each_block(each: Answers, blocks: Ints) -> Floats:
        return np.array([each.measure(dataset, metric, blocks != block) for block in np.unique(blocks)])

    best, standings = [without_each_block(answers[order[0]], blocks) for blocks, _ in partitions], []
    for name in order:
        with np.errstate(invalid="ignore", over="ignore"):
            margins = [
                _jackknife_margin(without_each_block(answers[name], blocks) - theirs) * widening
                for (blocks, widening), theirs in zip(partitions, best, strict=True)
            ]
        margin = 0.0 if name == order[0] else float(np.max(margins)) if margins else math.nan
        score = figures[name][ranking]
        standings.append(Standing(name, score, score - top, margin, answers[name].seconds, figures[name]))
    return Comparison(ranking, tuple(standings), basis_of(dataset.table, splits))


def cost(metric: Metric, score: float) -> float:
    """Return a number that is least for the best score, and greatest for an undefined one."""
    return math.inf if math.isnan(score) else -score if metric.higher_is_better else score


def _partitions(dataset: Dataset, splits: Sequence[Split]) -> list[tuple[Ints, float]]:
    """Return ways to cut the held-out rows into blocks, each with the factor that widens its margin.

    Blocks of rows, groups or times show the luck of the held-out rows. Folds show that of the training rows
    too, but they share those, so their variance is corrected (Nadeau and Bengio 2003). A few folds can agree
    by accident, so neither serves alone.
    """
    table = dataset.table.take(np.concatenate([outside for _, outside in splits]))
    partitions: list[tuple[Ints, float]] = []
    if len(table) < _FEWEST_ROWS:
        return partitions
    if table.times is not None:
        earlier = np.searchsorted(np.sort(table.times), table.times)
        partitions.append((earlier * _BLOCKS // len(table), 1.0))
    if table.groups is not None or table.times is None:
        units = np.unique(table.ids if table.groups is None else table.groups, return_inverse=True)[1]
        partitions.append((np.random.default_rng(0).permutation(int(units.max()) + 1)[units] % _BLOCKS, 1.0))
    fitted, held_out = np.array([(len(inside), len(outside)) for inside, outside in splits]).T
    overlap = 1 + len(splits) * held_out.sum() / fitted.sum()
    partitions.append((np.repeat(np.arange(len(splits)), held_out), math.sqrt(overlap)))
    return [(blocks, widening) for blocks, widening in partitions if np.ptp(blocks) > 0]


def _jackknife_margin(estimates: Floats) -> float:
    """Return half of a 95% interval, given the estimate without each block. It suits any metric."""
    freedom, unit = len(estimates) - 1, float(np.abs(estimates).max()) or 1.0  # squares must not overflow
    return _student(freedom) * math.sqrt(freedom) * float(np.std(estimates / unit)) * unit


@cache
def _student(freedom: int) -> float:
    """Return the 97.5th percentile of Student's t, whose angle has the density cos ** (freedom - 1)."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
