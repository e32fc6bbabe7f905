"""What a model is made of, in words."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from ensemblekit.arrays import Floats
from ensemblekit.data.columns import counted
from ensemblekit.ensemble_model import EnsembleModel
from ensemblekit.explain.columns import column_of, printable
from ensemblekit.explain.importance import gain_shares
from ensemblekit.explain.study import check_count
from ensemblekit.model import TrainedModel
from ensemblekit.parts.learner import Model
from ensemblekit.predicting import as_model
from ensemblekit.registry import name_of
from ensemblekit.trees import LEAF, Trees
from ensemblekit.wrappers import Encoded, FoldAverage

MEMBERS = 5
_NESTED_MEMBERS = 2
_MOST_LEAVES_ALONE, _MOST_LEAVES_AMONG = 64, 8  # for a tree to be printed as rules
_MOST_LABELS = 12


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
        "Columns": _aligned(cells),
        "Spec": map(printable, model.spec.to_yaml().splitlines()),
    }
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items()]
    return "\n\n".join([task_of(model), *blocks])


def task_of(model: TrainedModel) -> str:
    schema = model.schema
    target = "" if schema.target is None else f" {schema.target},"
    labels = ", ".join(schema.labels[:_MOST_LABELS]) + ", ..." * (len(schema.labels) > _MOST_LABELS)
    what = f"one of {len(schema.labels):,} classes ({labels})" if schema.labels else "a number"
    columns = counted(sum(rule.is_feature for rule in schema.columns), "column")
    return printable(f"Predicts{target} {what}{',' * bool(target)} from {columns}.")


def structure(model: TrainedModel, members: int = MEMBERS) -> list[str]:
    lines = _outline(model.fitted, model.schema.labels, members, _MOST_LEAVES_ALONE)
    return [printable(line) for line in islice(lines, 100 * (members + 1))]  # nesting multiplies lines


def _outline(model: Model, labels: Sequence[str], members: int, most_leaves: int) -> Iterator[str]:
    """Yield a heading, then indented details. `labels` is empty where the outputs are not classes."""
    while isinstance(model, Encoded):
        model = model.model
    if isinstance(model, EnsembleModel):
        yield from _ensemble(model, labels, members)
    elif isinstance(model, FoldAverage):
        lines = _outline(model.models[0], labels, members, most_leaves)
        yield f"mean of {len(model.models)} folds' models, of which the first is: {next(lines)}"
        yield from lines
    elif (trees := model.trees()) is not None:
        yield from _trees(trees, labels, most_leaves)
    else:
        yield re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(model).__name__).lower()


def _ensemble(model: EnsembleModel, labels: Sequence[str], shown: int) -> Iterator[str]:
    recipe, members = model.recipe, model.record.members
    parts = {"updater": recipe.updater, "combiner": recipe.combiner, "loss": recipe.loss}
    named = ", ".join(f"{role} {name_of(part)}" for role, part in parts.items() if part is not None)
    yield f"ensemble of {counted(len(members), 'member')}: {named}"
    yield f"  stopped because {model.stop_reason}"
    if recipe.updater.member_kind(recipe.kind) != "classification":
        labels = ()
    weights = recipe.combiner.member_weights(model.combined, model.record)
    for number, (member, weight) in enumerate(zip(members[:shown], weights, strict=False), start=1):
        # A member of no weight, such as a gate, may have classes of its own.
        lines = _outline(member.model, labels if weight else (), _NESTED_MEMBERS, _MOST_LEAVES_AMONG)
        yield f"  member {number}, weight {weight:.4g}: {next(lines)}"
        yield from (f"  {line}" for line in lines)
    if len(rest := weights[shown:]):
        low, high = f"{rest.min():.4g}", f"{rest.max():.4g}"
        yield f"  and {len(rest):,} more, of weight {low if low == high else f'{low} to {high}'}"


def _trees(trees: Trees, labels: Sequence[str], most_leaves: int) -> Iterator[str]:
    features = trees.nodes["feature"]
    leaves = int(np.count_nonzero(features == LEAF))
    heading = f"{'tree' if trees.count == 1 else f'{trees.count:,} trees'} with {leaves:,} "
    heading += "leaf" if leaves == 1 else "leaves"
    if leaves > most_leaves:
        first = features[0]
        yield heading + ("" if first == LEAF else f", first split on {column_of(trees.features[first])}")
        return

    def verdict(shares: Floats) -> str:
        return f"{labels[int(shares.argmax())]} ({shares.max():.1%})"

    yield heading
    gives_classes = trees.is_single and len(labels) == len(trees.base)
    yield from (f"  {line}" for line in trees.rules(verdict if gives_classes else None))


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 50) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
