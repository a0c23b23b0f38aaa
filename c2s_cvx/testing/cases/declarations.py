"""A problem as its constructor's arguments, which can be edited, printed and built again."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm, Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import LOSSES, Loss
from c2s_cvx.penalties import BlockL2, Penalty, SumOfNorms


@dataclass(frozen=True, eq=False)
class Declaration:
    """What `Problem` takes. Each term's `by` is None, an array of labels or a tuple of such arrays."""

    X: Any
    y: Array
    terms: dict[str, Term]
    loss: Loss
    sample_weight: Array | None = None

    constructor: ClassVar[Callable[..., Problem]] = Problem

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """The declaration that builds this problem again."""
        terms = {name: _declared(term) for name, term in problem.terms.items()}
        return cls(problem.X, problem.y, terms, problem.loss_function, problem.sample_weight)

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, without those left at their defaults."""
        arguments = {"X": self.X, "y": self.y, "terms": self.terms}
        if self.loss != LOSSES["squared"]:
            arguments["loss"] = self.loss.name if self.loss == LOSSES.get(self.loss.name) else self.loss
        return arguments | ({} if self.sample_weight is None else {"sample_weight": self.sample_weight})

    def build(self) -> Problem:
        return type(self).constructor(**self.arguments())

    def with_terms(self, change: Callable[[Term], Term]) -> Self:
        """The declaration with each term changed."""
        return replace(self, terms={name: change(term) for name, term in self.terms.items()})

    def with_rows(self, rows: Indices) -> Self:
        """Only these rows, in this order. Every group must keep a row, or have no weights of its own."""
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        selected = replace(self, X=self.X[rows], y=self.y[rows], sample_weight=weights)
        return selected.with_terms(lambda term: relabelled(term, lambda labels: labels[rows]))


def dense(X: Any) -> Array:
    """X as an array, whether or not it is sparse."""
    return X if isinstance(X, np.ndarray) else X.toarray()


def relabelled(term: Term, change: Callable[[np.ndarray], np.ndarray]) -> Term:
    """The term with each of its columns of labels changed."""
    if term.by is None:
        return term
    return replace(term, by=tuple(map(change, term.by)) if isinstance(term.by, tuple) else change(term.by))


def restricted(problem: Problem, kind: type[Declaration], rows: Indices, columns: Indices) -> Declaration:
    """The problem on these rows and on these columns, in rising order. Every term must keep a column."""
    whole, terms = kind.of(problem), {}
    for name, term in problem.terms.items():
        kept = np.flatnonzero(np.isin(term.columns, columns))
        terms[name] = replace(
            whole.terms[name],
            penalty=_restricted_penalty(term, kept, np.unique(term.grouping.index[rows])),
            features=None if term.features is None else np.searchsorted(columns, term.features[kept]),
            ridge=term.ridge if isinstance(term.ridge, float) else term.ridge[kept],
            scales=None if term.scales is None else term.scales[kept],
        )
    return replace(whole, X=whole.X[:, columns], terms=terms).with_rows(rows)


def with_weights(penalty: SumOfNorms, weights: Array | None) -> SumOfNorms:
    """The same norm with other weights on its summands."""
    other = copy.copy(penalty)
    other.weights = weights
    return other


def summand_of_entries(penalty: SumOfNorms, shape: tuple[int, int]) -> Indices:
    """The number of each entry's summand, as an array of this shape."""
    return np.broadcast_to(penalty.partition(shape), shape)


def _restricted_penalty(term: BoundTerm, features: Indices, groups: Indices) -> Penalty | None:
    penalty = smaller = term.penalty
    if isinstance(penalty, BlockL2):
        smaller = type(penalty)(penalty.strength, penalty.blocks[features])
    if isinstance(penalty, SumOfNorms) and isinstance(smaller, SumOfNorms) and penalty.weights is not None:
        summands = summand_of_entries(smaller, (len(features), len(groups)))
        weights = np.empty(summands.max() + 1)
        weights[summands] = penalty.weights[summand_of_entries(penalty, term.shape)][np.ix_(features, groups)]
        return with_weights(smaller, weights)
    return smaller


def _declared(term: BoundTerm) -> Term:
    return Term(
        term.penalty,
        by=_labels(term.grouping),
        features=term.features,
        ridge=term.ridge,
        scales=term.scales,
        nonnegative=term.nonnegative,
    )


def _labels(grouping: Grouping) -> Any:
    columns = tuple(key[grouping.index] for key in grouping.keys)
    return columns[0] if len(columns) == 1 else columns or None
