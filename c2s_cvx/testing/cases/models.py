"""What problems of one model have in common: terms, nesting and features, without sizes or numbers."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from c2s_cvx._support.validation import Indices
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import BlockL2, Penalty
from c2s_cvx.testing.cases.declarations import Declaration, dense

Extension = tuple[str, str]  # a term's name, and "scales" or "ridge"


class Level(NamedTuple):
    """A grouping. It is nested in the earlier levels `within`, and crossed with the other earlier ones.

    A `compound` level is declared by a tuple of labels: those of the levels above it, and then its own.
    """

    within: tuple[int, ...] = ()
    compound: bool = False


class FeatureSet(NamedTuple):
    """Columns that every term treats alike. A `single` set stays one column; `ones` is an intercept."""

    single: bool = False
    ones: bool = False


@dataclass(frozen=True)
class TermPattern:
    """A term without its numbers. `features`, `unpenalised` and `unridged` list feature sets."""

    name: str
    penalty: Penalty | None = None  # only its kind matters
    level: int | None = None
    features: tuple[int, ...] = (0,)
    weights: Literal["positive", "some zero"] | None = None
    unpenalised: tuple[int, ...] = ()
    scattered_blocks: bool = False
    ridge: bool = False
    ridge_per_feature: bool = False
    unridged: tuple[int, ...] = ()
    scales: bool = False
    nonnegative: bool = False


@dataclass(frozen=True)
class Model:
    """`levels` run from coarse to fine. With `shared_rows`, every finest group has the same X."""

    terms: tuple[TermPattern, ...]
    levels: tuple[Level, ...] = ()
    feature_sets: tuple[FeatureSet, ...] = (FeatureSet(),)
    shared_rows: bool = False
    sparse: bool = False

    declaration: ClassVar[type[Declaration]] = Declaration

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """The model that this problem is an example of."""
        groupings, sets = distinct_groupings(problem), feature_set_of_columns(problem)
        levels = tuple(
            Level(
                tuple(above for above in range(place) if grouping.parents(groupings[above]) is not None),
                len(grouping.keys) > 1,
            )
            for place, grouping in enumerate(groupings)
        )
        sizes = np.bincount(sets)
        feature_sets = []
        for number, size in enumerate(sizes.tolist()):
            ones = (
                len(sizes) > 1 and size == 1 and (dense(problem.X[:, [np.argmax(sets == number)]]) == 1).all()
            )
            feature_sets.append(FeatureSet(bool(ones or size == 1 < sizes.max()), bool(ones)))
        terms = tuple(_pattern(name, term, groupings, sets) for name, term in problem.terms.items())
        sparse = not isinstance(problem.X, np.ndarray)
        return cls(terms, levels, tuple(feature_sets), shares_rows(problem), sparse)

    @property
    def extensions(self) -> tuple[Extension, ...]:
        """The scales and ridges that `extensions=True` may add."""
        penalised = [term for term in self.terms if term.penalty]
        return tuple(
            (term.name, kind) for term in penalised for kind in ("scales", "ridge") if not getattr(term, kind)
        )


def distinct_groupings(problem: Problem) -> list[Grouping]:
    """The different ways in which the terms divide the rows, from coarse to fine."""
    found: list[Grouping] = []
    for term in sorted(problem.terms.values(), key=lambda term: term.shape[1]):
        if term.grouping.keys and not any(_same(term.grouping, other) for other in found):
            found.append(term.grouping)
    return found


def finest_cells(problem: Problem) -> Indices:
    """Each row's number in the grouping by all of the problem's groupings at once."""
    cells = Grouping.whole(problem.n_rows)
    for grouping in distinct_groupings(problem):
        cells = cells.split(grouping)
    return cells.index


def shares_rows(problem: Problem) -> bool:
    """Whether there are several finest groups, and each has the same X: a matrix of targets, in effect."""
    cells = finest_cells(problem)
    sizes = np.bincount(cells)
    if len(sizes) == 1 or sizes.min() < sizes.max():
        return False
    rows = np.argsort(cells, kind="stable").reshape(len(sizes), -1)
    return not any((problem.X[each] != problem.X[rows[0]]).sum() for each in rows[1:])


def feature_set_of_columns(problem: Problem) -> Indices:
    """Each column's feature set. The sets are numbered in order of appearance."""
    roles = np.zeros((problem.n_features, len(problem.terms), 3), bool)
    for place, term in enumerate(problem.terms.values()):
        roles[term.columns, place, 0] = True
        roles[term.columns, place, 1] = _unpenalised(term)
        roles[term.columns, place, 2] = _unridged(term)
    _, first, inverse = np.unique(
        roles.reshape(len(roles), -1), axis=0, return_index=True, return_inverse=True
    )
    return np.argsort(np.argsort(first))[inverse.ravel()]


def _same(one: Grouping, other: Grouping) -> bool:
    return one.count == other.count and one.parents(other) is not None


def _unpenalised(term: BoundTerm) -> np.ndarray:
    free = term.penalty.free(term.shape) if term.penalty else None
    return np.zeros(term.shape[0], bool) if free is None else np.asarray(free.all(axis=1))


def _unridged(term: BoundTerm) -> np.ndarray:
    return np.broadcast_to(term.has_ridge & np.equal(term.ridge, 0), term.shape[:1])


def _pattern(name: str, term: BoundTerm, groupings: list[Grouping], sets: Indices) -> TermPattern:
    def sets_of(columns: Indices) -> tuple[int, ...]:
        return tuple(dict.fromkeys(sets[columns].tolist()))

    penalty, unpenalised = term.penalty, _unpenalised(term)
    weights: Literal["positive", "some zero"] | None = None
    if penalty and getattr(penalty, "weights", None) is not None:
        free = penalty.free(term.shape)
        weights = "positive" if free is None or not free[~unpenalised].any() else "some zero"
    places = (place for place, other in enumerate(groupings) if _same(term.grouping, other))
    return TermPattern(
        name,
        penalty,
        level=next(places) if term.grouping.keys else None,
        features=sets_of(term.columns),
        weights=weights,
        unpenalised=sets_of(term.columns[unpenalised]),
        scattered_blocks=isinstance(penalty, BlockL2) and bool((np.diff(penalty.blocks) < 0).any()),
        ridge=term.has_ridge,
        ridge_per_feature=np.ndim(term.ridge) == 1 and np.ptp(np.asarray(term.ridge)[~_unridged(term)]) > 0,
        unridged=sets_of(term.columns[_unridged(term)]),
        scales=term.scales is not None,
        nonnegative=term.nonnegative,
    )
