"""Tables that show how a fitted ensemble works on some rows."""

import numpy as np

import ensemblekit as ek
from ensemblekit import Floats, Ints
from ensemblekit_plugins.combiners.sums import Sum
from ensemblekit_plugins.losses.classification import margins

_HEAVIEST = 10


def boosting_tables(model: ek.EnsembleModel, rows: ek.Rows) -> ek.Tables:
    """Weak to strong: each member's edge, the error that falls, and the margins that grow."""
    assert isinstance(rows.target, ek.Classes)
    history = {name: column[: len(model.record.rounds)] for name, column in model.history.items()}
    truth, rounds = rows.target.values, history["round"]
    staged = (model.decide(outputs) != truth for outputs in model.staged(rows.table))
    errors = {"round": rounds, "error on these rows": [_mean(wrong, rows) for wrong in staged]}
    if "bound" in history:
        errors["bound on the training error"] = history["bound"].clip(max=1)
    return {
        "Each member's edge over guessing": {"round": rounds, "edge": history["edge"]},
        "Error and its bound" if "bound" in history else "Error": errors,
        "Margins: the share of rows at or below each": _margin_shares(model, rows, truth),
        "The rows that boosting would weigh most": _heaviest(model, rows, rows.target),
    }


def _margin_shares(model: ek.EnsembleModel, rows: ek.Rows, truth: Ints) -> dict[str, Floats]:
    """A margin is the true class's lead, as a share of the lead that sure, unanimous members would give."""
    sure = model.recipe.updater.contribution(np.eye(1, model.record.outputs))
    full_lead, kept = _leads(np.zeros(1, np.intp), sure)[0], len(model.record.rounds)
    found = {}
    for rounds in sorted({max(1, kept // 30), max(1, kept // 5), kept}):
        early = model.first(rounds)
        votes = sum(abs(member.weight) for member in early.record.members)
        found[f"after round {rounds}"] = _leads(truth, _plain_sum(early, rows)) / (votes * full_lead)
    reach = max(np.abs(each).max() for each in found.values()) or 1.0
    grid, shares = np.linspace(-reach, reach, 201), rows.weights / rows.weights.sum()
    return {"margin": grid} | {name: (each <= grid[:, None]) @ shares for name, each in found.items()}


def _plain_sum(model: ek.EnsembleModel, rows: ek.Rows) -> Floats:
    """Return the scores as boosting saw them, before any temperature."""
    combiner = model.recipe.combiner
    return model.scores(rows.table) * (combiner.divisor if isinstance(combiner, Sum) else 1.0)


def _leads(truth: Ints, scores: Floats) -> Floats:
    if scores.shape[1] == 1:
        return margins(truth, scores[:, 0])
    is_true = truth[:, None] == np.arange(scores.shape[1])
    leads: Floats = scores[is_true] - np.where(is_true, -np.inf, scores).max(axis=1)
    return leads


def _heaviest(model: ek.EnsembleModel, rows: ek.Rows, target: ek.Classes) -> dict[str, ek.Array]:
    logs = np.log(model.balance.weights(rows)) - margins(target.values, ek.flat(_plain_sum(model, rows)))
    weights, labels = np.exp(logs - logs.max()), np.array(target.labels, object)
    top = np.argsort(-weights, kind="stable")[:_HEAVIEST]
    return {
        "row": rows.table.ids[top] + 1,
        "label": labels[target.values[top]],
        "predicted": labels[model.decide(model.predict(rows.table.take(top)))],
        "share of the weight": weights[top] / weights.sum(),
    }


def bagging_tables(model: ek.EnsembleModel, rows: ek.Rows) -> ek.Tables:
    """Members that err in different places are better together than each is alone."""
    truth, classes = rows.target.values, isinstance(rows.target, ek.Classes)

    def answers(outputs: Floats) -> ek.Array:
        return model.decide(model.balance.corrected(outputs)) if classes else outputs[:, 0]

    def distance(first: ek.Array, second: ek.Array) -> float:
        return _mean(first != second, rows) if classes else _mean((first - second) ** 2, rows) ** 0.5

    each = [answers(member.model.predict(rows.table)) for member in model.record.members]
    alone = np.array([distance(own, truth) for own in each])
    together = distance(answers(model.combined.predict(rows.table)), truth)
    error, apart = ("error", "disagreement") if classes else ("RMSE", "RMS difference")
    diversity = {"error of the ensemble": together, "error of a typical member": alone.mean()}
    if len(each) > 1:  # bags are drawn independently, so neighbours are as good as any pairs
        diversity[f"{apart} of two members"] = np.mean(list(map(distance, each, each[1:])))

    tables: ek.Tables = {}
    rounds = np.arange(1, len(model.record.rounds) + 1)
    for name, column in model.history.items():
        if name.startswith("out_of_bag_") and name != "out_of_bag_coverage":
            tables["Out of bag"] = {"round": rounds, name.removeprefix("out_of_bag_"): column[: len(rounds)]}
    if not tables and model.recipe.combiner.accumulator(model.record.first(0), model.recipe, 0) is not None:
        staged = (model.decide(own) if classes else own[:, 0] for own in model.staged(rows.table))
        tables[f"Together and alone: {error} on these rows"] = {
            "round": rounds,
            "the ensemble": [distance(own, truth) for own in staged],
            "a typical member": alone.cumsum() / rounds,
        }
    return tables | {"The members' diversity": {"figure": list(diversity), error: list(diversity.values())}}


def _mean(values: ek.Array, rows: ek.Rows) -> float:
    return float(np.average(values, weights=rows.weights))
