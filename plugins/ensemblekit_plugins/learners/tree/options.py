"""The `tree` and `stump` learners, and what their options mean."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import attrs

import ensemblekit as ek

_FOR_CLASSES = ("gini", "entropy", "error")


@attrs.frozen(kw_only=True)
class Tree(ek.Learner):
    """A decision tree. With no options it grows until every leaf is pure.

    Options:
        criterion: What a split must lower. By default `gini` for classes, else `squared`; on gradients
            that is the Newton gain, for which `newton` is another name.
        max_depth: The most splits between the root and a leaf.
        max_leaves: The most leaves. The leaf that gains most is split first.
        min_leaf: The fewest rows in a leaf.
        max_features: The columns tried at each split: a count, a share such as 0.5, `sqrt` or `log2`.
            `auto` is `sqrt` for classes, and otherwise 0.75.
        l2: Shrinks a leaf as if it had this much more weight: a step towards zero, else towards the mean.
            By default 0, or up to 1 when gradient boosting fits classes to few rows.
        min_hessian: On gradients, the least sum of Hessians in a leaf.
        splitter: `random` tries one random threshold in each column: extremely randomised trees.
        monotone: Columns in which the prediction must only rise (1) or fall (-1). With two classes, that
            is the second's probability.
        bins: The most distinct values that a column keeps. `auto` keeps all on small tables, else 255.
        min_category: Categories with fewer rows in a node count as missing. By default 10 on gradients, or
            in a column of more than 32, unless that leaves nothing to split; and otherwise 1.
        vector_leaves: On the gradients of many classes, grow one tree for all of them, not one for each.
    """

    criterion: Literal["gini", "entropy", "error", "squared", "newton"] | None = None
    max_depth: ek.Count | None = None
    max_leaves: Annotated[int, ek.Range(at_least=2, at_most=10**9)] | None = None
    min_leaf: ek.Count = 1
    # An int is a count of columns; a float is a fraction.
    max_features: ek.Count | ek.Share | Literal["sqrt", "log2", "auto"] | None = attrs.field(
        default=None, eq=repr
    )
    l2: ek.NonNegative | None = None
    min_hessian: ek.NonNegative = 1e-3
    splitter: Literal["best", "random"] = "best"
    monotone: dict[str, Literal[-1, 1]] = attrs.field(factory=dict, hash=False)
    bins: Annotated[int, ek.Range(at_least=2, at_most=65_535)] | Literal["auto"] = "auto"
    min_category: ek.Count | None = None
    vector_leaves: bool = False

    def validate(self) -> None:
        if self.monotone and self.criterion in ("entropy", "error"):
            raise ek.SpecError("`monotone` works with the `gini` and `squared` criteria.", "criterion")

    def abilities(self, kind: ek.Kind) -> ek.Abilities:
        return ek.Abilities(gaps=True, categories=True, gradients=True, monotone=self.monotone)

    def needs(self) -> Sequence[ek.Feature]:
        return [*super().needs(), *map(ek.Feature, self.monotone)]

    def check(self, kind: ek.Kind) -> None:
        super().check(kind)
        if self.criterion is not None and (self.criterion in _FOR_CLASSES) != (kind == "classification"):
            fitted_to = "classes" if kind == "classification" else "numbers or gradients"
            raise ek.SpecError(f"The criterion `{self.criterion}` cannot fit {fitted_to}.", "criterion")

    def fit(self, job: ek.Job) -> ek.Fitted:
        from ensemblekit_plugins.learners.tree.grower import grow

        return grow(self, job)

    def search_space(self) -> ek.SearchSpace:
        space: ek.SearchSpace = {
            "min_leaf": ek.Span(1, 100, log=True),
            "max_features": ek.Span(0.1, 1.0),
            "l2": ek.Span(0.01, 30.0, log=True),
        }
        if self.max_leaves is not None:  # the size is searched in the terms that it was given in
            return space | {"max_leaves": ek.Span(2, max(128, 2 * self.max_leaves), log=True)}
        return space | ({"max_depth": ek.Span(1, max(10, 2 * self.max_depth))} if self.max_depth else {})

    def columns_tried(self, columns: int, of_classes: bool) -> int:
        """Return how many of this many columns each split tries."""
        share = ("sqrt" if of_classes else 0.75) if self.max_features == "auto" else self.max_features
        if isinstance(share, str):
            share = int(math.sqrt(columns) if share == "sqrt" else math.log2(columns))
        elif isinstance(share, float):
            share = int(share * columns)
        return columns if share is None else min(max(share, 1), columns)


@attrs.frozen(kw_only=True)
class Stump(Tree):
    """A tree with one split."""

    max_depth: int = attrs.field(default=1, init=False, repr=False)
    max_leaves: None = attrs.field(default=None, init=False, repr=False)

    def search_space(self) -> ek.SearchSpace:
        return {}
