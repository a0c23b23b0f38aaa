"""A problem as its constructor's arguments, which can be edited, printed and built again.

This is also the one place that knows the two papers' own words for their terms.
"""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from c2s_cvx._support.validation import Array, Indices, Mask, require_size
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm, Term
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files.problems import SPLIT_SETTINGS
from c2s_cvx.losses import LOSSES, Loss
from c2s_cvx.penalties import L1, BlockL2, Penalty, SumOfNorms
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem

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


def paper_arguments(problem: Problem) -> dict[str, Any]:
    """What `HierarchicalProblem` takes to build a problem that has the paper's three terms."""
    arguments = arguments_of(problem)
    terms = arguments.pop("terms")
    arguments["attribute"], arguments["user"] = declared(problem, terms["U"]).by
    arguments["lambdas"] = tuple(problem.strengths.values())
    return arguments | {word: getattr(terms[name], kind) for (name, kind), word in PAPER_EXTENSIONS.items()}


def rebuilt(problem: Problem, **changes: Any) -> Problem:
    """A problem of the same class, with some of `Problem`'s arguments changed."""
    other = Problem(**arguments_of(problem) | changes)
    return problem.from_parts(other.data, other.terms, other.loss_function)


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


def as_code(arguments: dict[str, Any]) -> str:
    """Python that defines each of these names. Numbers keep every digit, and text is quoted."""
    from rich.pretty import pretty_repr

    imports: set[str] = set()

    def call(function: str, /, *positional: Any, **named: Any) -> Any:
        """What rich prints as this call."""
        items = [(None, value) for value in positional] + list(named.items())
        shown = [(name, written(value)) for name, value in items if value is not None]
        return type(function, (), {"__rich_repr__": lambda self: shown})()

    def written(value: Any) -> Any:
        match value:
            case Subproblem():
                return call("c2s.SplitProblem.subproblem", value.problem, value.block, **value.fixed)
            case HierarchicalProblem():
                return call("c2s.HierarchicalProblem", **_without_zeros(paper_arguments(value)))
            case Problem():
                terms = {name: declared(value, term) for name, term in value.terms.items()}
                return call("c2s.Problem", **arguments_of(value) | {"terms": terms})
            case SplitProblem():
                return call("c2s.SplitProblem", **_split_arguments(value))
            case Term():
                options = _without_zeros(vars(value))
                return call("c2s.Term", options.pop("penalty", None), **options)
            case Loss() if value == LOSSES.get(value.name):
                return value.name
            case Penalty() | Loss():  # its parameters are taken to be its strength and its public attributes
                kind = type(value)
                if kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__:
                    imports.add(f"from {kind.__module__} import {kind.__name__}")
                public = {name: each for name, each in vars(value).items() if not name.startswith("_")}
                return call(kind.__name__, getattr(value, "strength", None), **public)
            case sparse.sparray():
                imports.add("from scipy.sparse import csr_array")
                return call("csr_array", (value.data, value.indices, value.indptr), shape=value.shape)
            case np.ndarray() if value.dtype.kind in "mM":
                return call("np.array", value.view(np.int64).tolist(), str(value.dtype))
            case np.ndarray():
                return call("np.array", value.tolist())
            case dict():
                return {key: written(item) for key, item in value.items()}
            case tuple() | list():
                return type(value)(map(written, value))
            case math.inf:
                return call("float", "inf")
        return value

    lines = [f"{name} = {pretty_repr(written(value))}" for name, value in arguments.items()]
    return "\n".join(["import numpy as np", "import c2s_cvx as c2s", *sorted(imports), "", *lines, ""])


def _without_zeros(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if np.ndim(value) or value}


def _split_arguments(problem: SplitProblem) -> dict[str, Any]:
    arguments = {
        name: getattr(problem, name) for name in ("Xs", "ys", *SPLIT_SETTINGS, "loss", "sample_weight")
    }
    if problem.rows.shared:  # one X, and a column for each task in the others
        columns = {name: np.transpose(arguments[name]) for name in ("ys", "sample_weight") if arguments[name]}
        return arguments | columns | {"Xs": problem.Xs[0]}
    return arguments
