"""A problem taken apart: into its constructor's arguments, which can be edited, and into its model.

A model is what like problems have in common: terms, nesting and features, without sizes or numbers. This is
also the one place that knows the two papers' own words for their terms.
"""

import copy
from dataclasses import dataclass, replace
from functools import reduce
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self, TypeVar

import numpy as np

from c2s_cvx._support.validation import Array, Indices, Mask, require_size
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm, Term
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, GroupL2, Penalty, SumOfNorms
from c2s_cvx.split.problem import SplitProblem

PAPER_EXTENSIONS = {
    ("U", "scales"): "feature_scales",
    ("U", "ridge"): "user_ridge",
    ("P", "ridge"): "attribute_ridge",
}
_PAPERS_WORDS = PAPER_EXTENSIONS | {
    ("theta", "strength"): "lambdas[0]",
    ("P", "strength"): "lambdas[1]",
    ("U", "strength"): "lambdas[2]",
    ("P", "group"): "attribute",
    ("U", "group"): "task",
    ("A", "strength"): "lambda1",
    ("B", "strength"): "lambda2",
    ("H", "strength"): "eta",
}
_PAPERS_PROBLEMS = (HierarchicalProblem, SplitProblem)
ROW_OPTIONS = ("sample_weight", "offset")  # vectors with an entry for each target, or None
_ALL = slice(None)
_MAX_ENTRIES = 20_000_000  # of the free columns, which are held densely

Kind = TypeVar("Kind", bound=Problem)
Extension = tuple[str, str]  # a term's name, and "scales" or "ridge"
FeatureSet = Literal["columns", "one column", "ones"]  # columns that every term treats alike


def argument_name(problem: Problem | SplitProblem, term: str, attribute: str) -> str:
    """What the user calls a term's "strength", "ridge" or "scales", or one "group" of it."""
    words = _PAPERS_WORDS if isinstance(problem, _PAPERS_PROBLEMS) else {}
    return words.get((term, attribute), f"{term} group" if attribute == "group" else f"{term}'s {attribute}")


def strengths_of(problem: Problem | SplitProblem) -> dict[str, float]:
    """The strengths, as `replace` takes them."""
    if isinstance(problem, Problem):
        return problem.strengths
    return {"A": problem.lambda1, "B": problem.lambda2, "H": problem.eta}


def scaled_strengths(problem: Problem | SplitProblem, factor: float) -> dict[str, float]:
    """Every strength times this factor."""
    return {name: factor * strength for name, strength in strengths_of(problem).items()}


def lambdas_of(problem: Problem | SplitProblem) -> Any:
    """The strengths as the user gave them: by name, or as a triple for the papers' own models."""
    strengths = strengths_of(problem)
    return tuple(strengths.values()) if isinstance(problem, _PAPERS_PROBLEMS) else strengths


def columns_of_ones(problem: Problem) -> Mask:
    """Which columns of X, be it dense or sparse, are all 1."""
    return (problem.X == 1).sum(axis=0) == len(problem.y)


def summand_of_entries(penalty: Penalty | None, shape: tuple[int, int]) -> Indices:
    """The number of each entry's summand. With no penalty each entry is one; any other norm is one whole."""
    penalty = penalty or L1(0.0)
    return np.broadcast_to(penalty.partition(shape) if isinstance(penalty, SumOfNorms) else 0, shape)


def free_columns(problem: Problem, entries: dict[str, Mask]) -> Array:
    """The design's columns for these entries of these terms."""
    require_size("the free columns", (problem.n_rows, sum(map(np.sum, entries.values()))), _MAX_ENTRIES)
    parts = (problem.design.matrix(name)[:, mask.ravel("F")].toarray() for name, mask in entries.items())
    return np.hstack([np.empty((problem.n_rows, 0)), *parts])


def with_weights(penalty: SumOfNorms, weights: Array | None) -> SumOfNorms:
    """The same norm with other weights on its summands."""
    other = copy.copy(penalty)
    other.weights = weights
    return other


def arguments_of(problem: Problem) -> dict[str, Any]:
    """What `Problem` takes to build a problem again."""
    arguments = {"X": problem.X, "y": problem.y, "terms": dict(problem.terms), "loss": problem.loss_function}
    return arguments | {name: getattr(problem, name) for name in ROW_OPTIONS}


def row_grouping(problem: Problem, term: BoundTerm) -> Grouping:
    """A term's groups of the rows of X, before a matrix Y divides each of them by output."""
    outputs = problem.n_outputs
    if outputs == 1:
        return term.grouping
    keys = tuple(key[::outputs] for key in term.grouping.keys[:-1])
    return Grouping(term.grouping.index[::outputs] // outputs, keys)


def declared(problem: Problem, term: BoundTerm, rows: Any = _ALL) -> Term:
    """A term as it is declared for these rows of X, with its groups as labels."""
    grouping = row_grouping(problem, term)
    labels = tuple(key[grouping.index[rows]] for key in grouping.keys)
    return Term(
        term.penalty,
        by=labels[0] if len(labels) == 1 else labels or None,
        features=term.features,
        ridge=term.ridge,
        scales=term.scales,
        nonnegative=term.nonnegative,
    )


def recast(kind: type[Kind], problem: Problem) -> Kind:
    """The same rows, terms and loss as a problem of another class, which they must suit."""
    return kind.from_parts(problem.data, problem.terms, problem.loss_function)


def rebuilt(problem: Problem, **changes: Any) -> Problem:
    """A problem of the same class, with some of `Problem`'s arguments changed."""
    return recast(type(problem), Problem(**arguments_of(problem) | changes))


def restricted(problem: Problem, rows: Any = _ALL, features: Any = _ALL, outputs: Any = _ALL) -> Problem:
    """The problem on these rows of X, and these features and outputs in rising order."""
    columns = np.arange(problem.n_features)[features]
    targets = np.arange(problem.n_rows).reshape(-1, problem.n_outputs)[rows][:, outputs]
    terms = {}
    for name, term in problem.terms.items():
        kept = np.isin(term.columns, columns)
        penalty: Any = term.penalty
        if isinstance(penalty, BlockL2):
            penalty = type(penalty)(penalty.strength, penalty.blocks[kept], penalty.weights)
        if isinstance(penalty, SumOfNorms) and penalty.weights is not None:
            summands = summand_of_entries(term.penalty, term.shape)[kept][:, term.grouping.index[targets]]
            penalty = with_weights(penalty, penalty.weights[np.unique(summands)])  # they keep their order
        terms[name] = replace(
            declared(problem, term, rows),
            penalty=penalty,
            features=np.searchsorted(columns, term.columns[kept]),
            ridge=np.broadcast_to(term.ridge, len(kept))[kept],
            scales=None if term.scales is None else term.scales[kept],
        )
    options = {
        name: values[targets] for name in ROW_OPTIONS if (values := getattr(problem, name)) is not None
    }
    return rebuilt(problem, X=problem.X[rows][:, columns], y=problem.targets[targets], terms=terms, **options)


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
    if kind is None or isinstance(kind, Penalty):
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
