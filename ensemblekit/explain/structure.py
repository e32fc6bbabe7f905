"""What a model is made of, in words."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import attrs
import numpy as np

from ensemblekit.base.arrays import Floats
from ensemblekit.base.errors import check_count
from ensemblekit.data.columns import counted
from ensemblekit.data.user_columns import column_of, printable
from ensemblekit.engine.ensemble_model import EnsembleModel
from ensemblekit.engine.wrappers import FoldAverage, innermost
from ensemblekit.explain.importance import gain_shares
from ensemblekit.model.trained import TrainedModel
from ensemblekit.parts.model import Model
from ensemblekit.parts.registry import name_of
from ensemblekit.table.targets import KINDS
from ensemblekit.trees import LEAF, Trees
from ensemblekit.workflows.predicting import as_model

MEMBERS = 5
_NESTED_MEMBERS = 2
_MOST_LEAVES_ALONE, _MOST_LEAVES_AMONG = 64, 8  # for a tree to be printed as rules
_MOST_LABELS = 12


@attrs.frozen
class _Words:
    labels: Sequence[str]  # empty where the outputs are not classes
    whole: set[str]  # the features in which training saw no missing value


def describe(model: Any, *, members: int = MEMBERS) -> str:
    """Return a model's task, structure, columns and spec as text. Small trees appear as rules.

    Args:
        model: A trained model, or its file.
        members: How many of the ensemble's members to list.
    """
    model = as_model(model)
    check_count("members", members)
    gains = gain_shares(model) or {}
    columns = model.schema.describe_columns()
    cells = [(name, use, f"{gains[name]:6.1%} of the gain" if name in gains else "") for name, use in columns]
    sections = {
        "Structure": structure(model, members),
        **_short_tables(model),
        "Columns": _aligned(cells),
        "Spec": map(printable, model.spec.to_yaml(strict=False).splitlines()),
    }
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items()]
    return "\n\n".join([task_of(model), *blocks])


def _short_tables(model: TrainedModel) -> dict[str, list[str]]:
    """Return what the fit has to say in a few rows, such as its decision thresholds."""
    tables = {}
    for title, table in model.fitted.diagnostics().items():
        rows = list(islice(zip(*table.values(), strict=True), _MOST_LABELS + 1))
        if 0 < len(rows) <= _MOST_LABELS:
            cells = [
                [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows
            ]
            tables[printable(title)] = _aligned([list(table), *cells])
    return tables


def task_of(model: TrainedModel) -> str:
    schema = model.schema
    target = "" if schema.target is None else f" {schema.target},"
    labels = ", ".join(schema.labels[:_MOST_LABELS]) + ", ..." * (len(schema.labels) > _MOST_LABELS)
    described = model.description
    what = described.statistic or ("a number" if schema.kind in KINDS else "a score")
    what = f"one of {len(schema.labels):,} classes ({labels})" if schema.labels else what
    further = (*described.parameters, *described.extras)
    what += f", with {' and '.join(further)}" * bool(further)
    columns = counted(sum(rule.is_feature for rule in schema.columns), "column")
    positive = "" if described.positive is None else f" The class of interest is {described.positive_label}."
    return printable(f"Predicts{target} {what}{',' * bool(target or further)} from {columns}.{positive}")


def structure(model: TrainedModel, members: int = MEMBERS) -> list[str]:
    schema = model.schema
    whole = {each.name for each, gaps in zip(schema.features, schema.profile.gaps, strict=True) if not gaps}
    lines = _outline(model.fitted, _Words(schema.labels, whole), members, _MOST_LEAVES_ALONE)
    return [printable(line) for line in islice(lines, 100 * (members + 1))]  # nesting multiplies lines


def _outline(model: Model, words: _Words, members: int, most_leaves: int) -> Iterator[str]:
    """Yield a heading, then indented details."""
    model = innermost(model)
    if isinstance(model, EnsembleModel):
        yield from _ensemble(model, words, members)
    elif isinstance(model, FoldAverage):
        lines = _outline(model.models[0], words, members, most_leaves)
        yield f"mean of {len(model.models)} folds' models, of which the first is: {next(lines)}"
        yield from lines
    elif (trees := model.trees()) is not None:
        yield from _trees(trees, words, most_leaves)
    else:
        yield re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(model).__name__).lower()


def _ensemble(model: EnsembleModel, words: _Words, shown: int) -> Iterator[str]:
    recipe, members = model.recipe, model.record.members
    parts = {"updater": recipe.updater, "combiner": recipe.combiner, "loss": recipe.loss}
    named = ", ".join(f"{role} {name_of(part)}" for role, part in parts.items() if part is not None)
    yield f"ensemble of {counted(len(members), 'member')}: {named}"
    if recipe.rounds != 1:
        yield f"  stopped because {model.stop_reason}"
    of_classes = recipe.updater.member_kind(recipe.kind) == "classification"
    weights = recipe.combiner.member_weights(model.combined, model.record)
    for number, (member, weight) in enumerate(zip(members[:shown], weights, strict=False), start=1):
        # A member of no weight, such as a gate, may have classes of its own.
        own = words if of_classes and weight else attrs.evolve(words, labels=())
        lines = _outline(member.model, own, _NESTED_MEMBERS, _MOST_LEAVES_AMONG)
        yield f"  member {number}, weight {weight:.4g}: {next(lines)}"
        yield from (f"  {line}" for line in lines)
    if len(rest := weights[shown:]):
        low, high = f"{rest.min():.4g}", f"{rest.max():.4g}"
        yield f"  and {len(rest):,} more, of weight {low if low == high else f'{low} to {high}'}"


def _trees(trees: Trees, words: _Words, most_leaves: int) -> Iterator[str]:
    features = trees.nodes["feature"]
    leaves = int(np.count_nonzero(features == LEAF))
    heading = f"{'tree' if trees.count == 1 else f'{trees.count:,} trees'} with {leaves:,} "
    heading += "leaf" if leaves == 1 else "leaves"
    if leaves > most_leaves:
        first = features[0]
        yield heading + ("" if first == LEAF else f", first split on {column_of(trees.features[first])}")
        return

    def leaf_text(shares: Floats) -> str:
        return f"{words.labels[int(shares.argmax())]} ({shares.max():.1%})"

    yield heading
    nodes = trees.nodes.copy()  # or rules would say "or missing" of columns that had no missing values
    whole = [j for j, each in enumerate(trees.features) if each.name in words.whole]
    nodes["gaps_left"][np.isin(features, whole)] = False
    trees = attrs.evolve(trees, nodes=nodes)
    gives_classes = trees.is_single and len(words.labels) == len(trees.base)
    yield from (f"  {line}" for line in trees.rules(leaf_text if gives_classes else None))


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 50) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
