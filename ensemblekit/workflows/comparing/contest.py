"""`ek.compare`: fit several specs on the same folds."""

from typing import Any

import attrs

from ensemblekit.base.errors import EnsembleKitError, warn
from ensemblekit.base.threads import thread_budget
from ensemblekit.engine.backend import use_cluster
from ensemblekit.workflows.comparing.entrants import by_name, read_entrants
from ensemblekit.workflows.comparing.ranking import choose_metrics, rank
from ensemblekit.workflows.comparing.standings import Comparison
from ensemblekit.workflows.cross_fitting import (
    FOLDS,
    check_folds,
    cross_fit,
    splits_for,
)
from ensemblekit.workflows.framing import job_for, outputs_of, rows_of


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
        entrants = read_entrants(by_name(specs), data, target, seed, options)
        warn(*dict.fromkeys(caution for _, each in entrants.values() for caution in each.cautions))
        first, dataset = next(iter(entrants.values()))
        jobs = {name: job_for(*entrant) for name, entrant in entrants.items()}
        ranking, metrics = choose_metrics([outputs_of(job, dataset) for job in jobs.values()], metric)
        splits = splits_for(first, rows_of(dataset), folds or FOLDS)
        answers = {}
        with use_cluster(client):
            for name, answer in zip(jobs, cross_fit(dataset, list(jobs.values()), splits), strict=True):
                if isinstance(answer, EnsembleKitError):
                    answer.args = (f"{name}: {answer}",)
                    raise answer
                answers[name] = answer
        notes = tuple(dict.fromkeys(note for _, each in entrants.values() for note in each.notes))
        return attrs.evolve(rank(dataset, splits, answers, ranking, metrics), notes=notes)
