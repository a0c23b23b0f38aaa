"""What problems of one model have in common: terms, nesting and features, without sizes or numbers."""

from dataclasses import dataclass
from functools import reduce
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from c2s_cvx._support.validation import Indices, Mask
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, GroupL2, Penalty
from c2s_cvx.testing.cases.declarations import PAPER_EXTENSIONS, columns_of_ones, row_grouping

Extension = tuple[str, str]  # a term's name, and "scales" or "ridge"
FeatureSet = Literal["columns", "one column", "ones"]  # columns that every term treats alike


class Level(NamedTuple):
    """A grouping. It is nested in the earlier levels `within`, and crossed with the other earlier ones.

    A `compound` level is declared by a tuple of labels: those of the levels above it, and then its own.
    """

    within: tuple[int, ...] = ()
    compound: bool = False


@dataclass(frozen=True)
class TermPattern:
    """A term without its numbers. `features`, `unpenalised` and `unridged` list feature sets."""

    name: str
    penalty: Penalty | None = None  # only its kind matters
    level: int | None = None
    features: tuple[int, ...] = (0,)
    weights: bool = False  # on the summands
    zero_weights: bool = False  # besides those of `unpenalised`
    unpenalised: tuple[int, ...] = ()
    scattered_blocks: bool = False
    ridge: bool = False
    ridge_per_feature: bool = False
    unridged: tuple[int, ...] = ()
    scales: bool = False
    nonnegative: bool = False


@dataclass(frozen=True)
class Model:
    """`levels` run from coarse to fine. With `shared_rows`, every finest group has the same X.

    `extensions` are the scales and ridges that ``extensions=True`` may add.
    """

    terms: tuple[TermPattern, ...]
    levels: tuple[Level, ...] = ()
    feature_sets: tuple[FeatureSet, ...] = ("columns",)
    shared_rows: bool = False
    sparse: bool = False
    extensions: tuple[Extension, ...] = ()

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """The model that this problem is an example of."""
        own = {name: row_grouping(problem, term) for name, term in problem.terms.items()}
        levels: dict[Grouping, Level] = {}
        places = {}
        for grouping in sorted((each for each in own.values() if each.keys), key=attrgetter("count")):
            within = []
            for place, other in enumerate(levels):
                if grouping.parents(other) is not None:
                    within.append(place)
                    if other.count == grouping.count:  # it divides the rows in the same way
                        places[grouping] = place
            if grouping not in places:
                places[grouping] = len(levels)
                levels[grouping] = Level(tuple(within), compound=len(grouping.keys) > 1)

        sets = feature_set_of_columns(problem)
        sizes = np.bincount(sets)
        feature_sets: list[FeatureSet] = []
        for number, size in enumerate(sizes):
            if size == 1 < len(sizes) and columns_of_ones(problem)[sets == number].all():
                feature_sets.append("ones")
            else:
                feature_sets.append("one column" if size == 1 < sizes.max() else "columns")

        terms = tuple(
            _pattern(name, term, places.get(own[name]), sets[term.columns])
            for name, term in problem.terms.items()
        )
        extensions = tuple(
            (term.name, kind)
            for term in terms
            for kind in ("scales", "ridge")
            if term.penalty and not getattr(term, kind)
        )
        return cls(
            terms,
            tuple(levels.values()),
            tuple(feature_sets),
            shares_rows(problem),
            problem.rows.is_sparse,
            extensions,
        )


PAPER = Model(
    terms=(
        TermPattern("theta", L1(1.0)),
        TermPattern("P", FeatureL2(1.0), level=0, ridge_per_feature=True),
        TermPattern("U", GroupL2(1.0), level=1),
    ),
    levels=(Level(), Level(within=(0,), compound=True)),
    extensions=tuple(PAPER_EXTENSIONS),
)


def example_of(kind: Any) -> Any:
    """A penalty of this class, for a `TermPattern`. A penalty, or None, is its own example."""
    if not isinstance(kind, type):
        return kind
    return kind(1.0, blocks=[0]) if issubclass(kind, BlockL2) else kind(1.0)


def finest_cells(problem: Problem) -> Indices:
    """The number of each row of X in the grouping by all of the problem's groupings at once."""
    groupings = (row_grouping(problem, term) for term in problem.terms.values())
    return reduce(Grouping.split, sorted(groupings, key=attrgetter("count"))).index


def places_in_cells(cells: Indices) -> Indices:
    """Each row's place among the rows of its cell, where all cells are of one size."""
    return np.argsort(np.argsort(cells, kind="stable")) % np.bincount(cells).max()


def shares_rows(problem: Problem) -> bool:
    """Whether there are several finest groups, and each has the same X: a matrix of targets, in effect."""
    cells = finest_cells(problem)
    if not cells.any() or np.ptp(np.bincount(cells)):
        return False
    return not (problem.X[cells == 0][places_in_cells(cells)] != problem.X).sum()


def feature_set_of_columns(problem: Problem) -> Indices:
    """Each column's feature set. The sets are numbered in order of appearance."""
    roles = np.zeros((problem.n_features, len(problem.terms)))
    for place, term in enumerate(problem.terms.values()):
        roles[term.columns, place] = 1 + _free(term).all(axis=1) + 2 * _unridged(term)
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(role.tobytes(), len(numbers)) for role in roles])


def _free(term: BoundTerm) -> Mask:
    free = term.penalty.free(term.shape) if term.penalty else None
    return np.zeros(term.shape, bool) if free is None else free


def _unridged(term: BoundTerm) -> Mask:
    return term.has_ridge & (np.full(term.shape[0], term.ridge) == 0)


def _pattern(name: str, term: BoundTerm, level: int | None, sets: Indices) -> TermPattern:
    unpenalised = _free(term).all(axis=1)
    return TermPattern(
        name,
        term.penalty,
        level=level,
        features=tuple(dict.fromkeys(sets)),
        weights=getattr(term.penalty, "weights", None) is not None,
        zero_weights=bool(_free(term)[~unpenalised].any()),
        unpenalised=tuple(set(sets[unpenalised])),
        scattered_blocks=isinstance(term.penalty, BlockL2) and bool((np.diff(term.penalty.blocks) < 0).any()),
        ridge=term.has_ridge,
        ridge_per_feature=len(np.setdiff1d(term.ridge, 0)) > 1,
        unridged=tuple(set(sets[_unridged(term)])),
        scales=term.scales is not None,
        nonnegative=term.nonnegative,
    )
