"""Temperature scaling (Guo, Pleiss, Sun and Weinberger 2017), for a sum that was fitted to all the rows."""

import attrs
import numpy as np

import ensemblekit as ek
from ensemblekit_plugins.combiners.held_out import truth_of

_SHARE, _FEWEST, _MOST = 0.2, 8, 5000  # held-out rows
_TEMPERATURES = 2 ** (np.arange(49) / 4)


def fit_temperature(model: ek.EnsembleModel, task: ek.Task, plain: ek.Combiner) -> float:
    """Fit a calibration model without some rows, and return the temperature that those rows ask for."""
    job, loss, ensemble = task.job, task.recipe.loss, task.job.learner
    assert loss is not None and isinstance(ensemble, ek.Ensemble)
    if len(job) * _SHARE < _FEWEST or not model.record.rounds or job.is_late():
        return 1.0
    rounds = max(len(model.record.rounds), len(task.recipe.learners))
    learner = attrs.evolve(
        ensemble, combiner=plain, rounds=rounds, early_stopping=None, columns=None, transform=()
    )
    try:
        inside, outside = ek.hold_out(job, min(_SHARE, _MOST / len(job)), ek.derive_seed(job.seed, -2))
        # The model has seen every class, so one that the calibration model lacks says nothing about it.
        known = np.unique(truth_of(job)[inside])
        outside = outside[np.isin(truth_of(job)[outside], known)]
        if len(known) < 2 or not len(outside):
            return 1.0
        calibration, rows = learner.fit(task.member_job(-2, learner=learner, rows=inside)), job.take(outside)
    except ek.DataError:  # too few groups or times, or a member that cannot do without those rows
        return 1.0
    if calibration.stop_reason.startswith("the time limit"):
        return 1.0

    # Smoothing the labels, as in Platt 1999, keeps a model that makes no mistakes from being certain.
    scores, doubt = calibration.scores(rows.table), 1 / (len(job) + 2)
    targets = (1 - doubt) * (truth_of(rows)[:, None] == np.arange(job.target.outputs))
    targets = (targets + doubt / job.target.outputs) * rows.weights[:, None]

    def log_loss(temperature: float) -> float:
        chances = calibration.balance.corrected(loss.outputs(scores / temperature, "classification"))
        return -float((targets * np.log(chances.clip(1e-300))).sum())

    # One member that makes no mistakes changes the size of a sum, so the two are compared on rows both saw.
    seen = job.table.take(inside[:: 1 + len(inside) // _MOST])
    own, theirs = (_spread(each.scores(seen)) for each in (model, calibration))
    return max(1.0, float(min(_TEMPERATURES, key=log_loss)) * own / theirs) if theirs else 1.0


def _spread(scores: ek.Floats) -> float:
    return float((np.abs(scores) if scores.shape[1] == 1 else np.ptp(scores, axis=1)).mean())
