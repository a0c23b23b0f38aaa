"""Problems as files. docs/file-formats.md gives the layouts.

A convex problem has its rows, and beside them either the paper's variables or its terms: `terms` lists their
names, and `term1_…` describes the first.
"""

import inspect
import re
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from c2s_cvx._support.labels import encode
from c2s_cvx._support.validation import type_name
from c2s_cvx.convex.objective.declaration import naming_term
from c2s_cvx.convex.objective.terms import BoundTerm, Term
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files import layout, split
from c2s_cvx.files.arrays import FilePath, Variables, is_sparse
from c2s_cvx.losses import LOSSES, as_loss
from c2s_cvx.penalties import BUILT_IN, L1, Penalty
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem

AnyProblem = Problem | SplitProblem | Subproblem

# A convex problem's arrays. Each is an attribute, an argument of the constructor and a variable by one name.
_ROW_OPTIONS = ("sample_weight",)
_ROW_ARRAYS = ("X", "y", *_ROW_OPTIONS)

_PAPER_REQUIRED = ("attribute", "user", "lambdas")
_PAPER_OPTIONS = ("feature_scales", "attribute_ridge", "user_ridge")
_NAMES = (*_ROW_ARRAYS, "loss", "loss_threshold", "terms", "feature_names", *_PAPER_REQUIRED, *_PAPER_OPTIONS)

_NUMBERED = r"term([1-9]\d*)_(\w+)"
_PENALTY_FIELDS = ("strength", "weights", "blocks")
_FIELDS = ("penalty", *_PENALTY_FIELDS, "by", "features", "ridge", "scales", "nonnegative", "group_index")


def require_problem(problem: Any) -> None:
    """Require a problem of either model, or one of SPLIT's subproblems."""
    if not isinstance(problem, AnyProblem):
        raise ValueError(
            "problem must be a Problem, a HierarchicalProblem, a SplitProblem or a subproblem, "
            f"not {type_name(problem)}"
        )


def save_problem(path: FilePath, problem: AnyProblem) -> None:
    """Write a problem as `.npz` or `.mat`. An existing file is replaced only once the new one is whole.

    Parameters
    ----------
    path : str or path
        Its suffix picks the format.
    problem : Problem, SplitProblem or one of its subproblems
        With built-in penalties and a built-in loss. A sparse X stays sparse.

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> from c2s_cvx.penalties import L1
    >>> save_problem("lasso.mat", c2s.Problem([[1.0]], [3.0], {"w": c2s.Term(L1(2.0))}))
    """
    require_problem(problem)
    layout.write(path, problem_variables(problem))


def load_problem(path: FilePath) -> Any:
    """Read a problem from an `.npz` or `.mat` file. Nothing in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    Problem, HierarchicalProblem, SplitProblem or one of its subproblems
        Whichever the file's variables describe.

    Examples
    --------
    >>> import numpy as np
    >>> np.savez("lasso.npz", X=[[1.0]], y=[3.0], terms=["w"], term1_penalty="L1", term1_strength=2.0)
    >>> load_problem("lasso.npz").objective({"w": [2.0]})
    5.0
    """
    with layout.reading(path, _NAMES + split.NAMES, _NUMBERED) as variables:
        # A saved workspace may hold stray variables of the other layouts, so the surest signs come first.
        if "terms" in variables and any(re.fullmatch(_NUMBERED, name) for name in variables):
            return _read_terms(variables)
        if "lambdas" not in variables and variables.keys() & split.SETTINGS:
            return split.from_variables(variables)
        if "lambdas" not in variables and "terms" in variables:
            return _read_terms(variables)
        return _read_hierarchical(variables)


def problem_variables(problem: AnyProblem) -> dict[str, Any]:
    """The variables of a problem's file. Those that are None are left out of it."""
    if not isinstance(problem, Problem):
        return split.to_variables(problem)
    problem.require_plain_targets("a problem's file")
    loss: Any = problem.loss_function
    if type(loss) not in map(type, LOSSES.values()):
        raise ValueError(f"{type(loss).__name__} is not a built-in loss, and a file holds no code")
    variables = {name: getattr(problem, name) for name in (*_ROW_ARRAYS, "loss")}
    variables |= {f"loss_{name}": value for name, value in asdict(loss).items()}
    if isinstance(problem, HierarchicalProblem):
        return variables | _hierarchical_variables(problem)
    names = problem.column_names
    variables["terms"] = list(problem.terms)
    variables["feature_names"] = names if names and all(isinstance(name, str) for name in names) else None
    for number, (name, term) in enumerate(problem.terms.items(), 1):
        with naming_term(name):
            variables |= {f"term{number}_{field}": value for field, value in _term_fields(term).items()}
    return variables


def _read_rows(variables: Variables, *options: str) -> dict[str, Any]:
    """The rows, the loss and these options, as a problem's constructor takes them. A sparse X stays so."""
    X = variables.as_stored("X")
    y = np.atleast_1d(variables["y"])
    if not is_sparse(X) or (1 in X.shape and X.shape[0] != y.size):
        X = layout.oriented_design(np.atleast_1d(variables["X"]), y.size)
    elif X.shape[0] != y.size:  # before anything is allocated for the rows that X claims
        raise ValueError(f"y has {y.size} entries, but X has {X.shape[0]} rows")
    loss: Any = as_loss(variables.scalar("loss") if variables.has("loss") else "squared")
    if variables.has("loss_threshold"):
        if not hasattr(loss, "threshold"):
            raise ValueError(f"there is a loss_threshold, but the {loss.name} loss has none")
        loss = replace(loss, threshold=variables.scalar("loss_threshold"))
    given = {
        name: _number_or_vector(variables[name]) for name in _ROW_OPTIONS + options if variables.has(name)
    }
    return {"X": X, "y": y, "loss": loss, **given}


def _number_or_vector(values: np.ndarray) -> Any:
    """A single value as a number, which then stands for every entry."""
    return values.item() if values.size == 1 else values


def _row_labels(term: BoundTerm) -> list[np.ndarray]:
    """Each row's label, in each of the columns that define the term's groups."""
    return [_storable(key)[term.grouping.index] for key in term.grouping.keys]


def _storable(labels: np.ndarray) -> np.ndarray:
    """Numbers and text as they are. Other labels, such as dates, become their ranks."""
    if labels.dtype.kind in "biuf":
        return labels
    ranks = encode("labels", labels)[1]
    if all(isinstance(label, str | int | float | np.number) for label in labels):
        plain = np.array(list(labels))
        if plain.dtype.kind in "biufU" and np.array_equal(encode("labels", plain)[1], ranks):
            return plain
    return ranks


def _hierarchical_variables(problem: HierarchicalProblem) -> dict[str, Any]:
    attribute, user = _row_labels(problem.terms["U"])
    return {
        "attribute": attribute,
        "user": user,
        **{name: getattr(problem, name) for name in ("lambdas", *_PAPER_OPTIONS)},
        "user_ridge": problem.user_ridge or None,
        "attribute_index": problem.attribute_index.astype(np.int32),
        "task_index": problem.task_index.astype(np.int32),
    }


def _read_hierarchical(variables: Variables) -> HierarchicalProblem:
    variables.require("a hierarchical problem", "X", "y", *_PAPER_REQUIRED)
    return HierarchicalProblem(
        attribute=np.atleast_1d(variables["attribute"]),
        user=np.atleast_1d(variables["user"]),
        lambdas=variables["lambdas"].ravel().tolist(),
        **_read_rows(variables, *_PAPER_OPTIONS),
    )


def _term_fields(term: BoundTerm) -> dict[str, Any]:
    return {
        **({} if term.penalty is None else _penalty_fields(term.penalty, term.shape)),
        **{_by(place): labels for place, labels in enumerate(_row_labels(term))},
        "group_index": term.grouping.index.astype(np.int32) if term.grouping.keys else None,
        "features": None if term.features is None else term.features.astype(np.int32),
        "ridge": term.ridge if term.has_ridge else None,
        "scales": term.scales,
        "nonnegative": term.nonnegative or None,
    }


def _penalty_fields(penalty: Penalty, shape: tuple[int, int]) -> dict[str, Any]:
    kind = type(penalty)
    if kind not in BUILT_IN.values():
        raise ValueError(f"{kind.__name__} is not a built-in penalty, and a file holds no code")
    weights = getattr(penalty, "weights", None)
    return {
        "penalty": kind.__name__,
        "strength": penalty.strength,
        "weights": weights.reshape(shape) if kind is L1 and weights is not None else weights,
        "blocks": getattr(penalty, "blocks", None),
    }


def _by(place: int) -> str:
    """The field of a grouping's first column, its second, and so on."""
    return f"by{place + 1}" if place else "by"


def term_names(variables: Variables) -> list[str]:
    """The names in `terms`."""
    names = variables["terms"].ravel().tolist()
    if variables["terms"].dtype.kind != "U" or len(set(names)) < len(names):
        raise ValueError("terms must hold the terms' names: text, with no name twice")
    return names


def _read_terms(variables: Variables) -> Problem:
    variables.require("a problem of terms", "X", "y", "terms")
    names = term_names(variables)
    rows = _read_rows(variables)
    fields = [Variables() for _ in names]
    for match in filter(None, (re.fullmatch(_NUMBERED, name) for name in variables)):
        variable, number, field = match.group(0, 1, 2)
        if int(number) > len(names):
            raise ValueError(f"there is a variable {variable}, but terms has {len(names)} names")
        if variables.has(variable):
            fields[int(number) - 1][field] = variables[variable]
    if "feature_names" in variables and not is_sparse(rows["X"]):
        import pandas as pd

        columns = variables["feature_names"].ravel()
        if columns.shape != rows["X"].shape[1:]:
            raise ValueError(f"feature_names has {len(columns)} names, but X has shape {rows['X'].shape}")
        rows["X"] = pd.DataFrame(rows["X"], columns=columns.tolist(), copy=False)
    terms = {}
    label_columns: list[np.ndarray] = []
    for name, given in zip(names, fields, strict=True):
        with naming_term(name):
            terms[name] = _read_term(given, label_columns)
    return Problem(terms=terms, **rows)


def _read_term(given: Variables, label_columns: list[np.ndarray]) -> Term:
    by: list[np.ndarray] = []
    while _by(len(by)) in given:
        by.append(_shared(given.pop(_by(len(by))).ravel(), label_columns))
    for field in sorted(given.keys() - _FIELDS):  # a misspelt one would otherwise change the problem unseen
        raise ValueError(f"{field!r} is not one of {', '.join(_FIELDS)}, or a next column by2, by3, …")
    return Term(
        _read_penalty(given),
        by=tuple(by) if len(by) > 1 else by[0] if by else None,
        features=_positions(given["features"].ravel()) if "features" in given else None,
        ridge=_number_or_vector(given["ridge"]) if "ridge" in given else 0.0,
        scales=given.get("scales"),
        nonnegative=given.scalar("nonnegative") if "nonnegative" in given else False,
    )


def _shared(labels: np.ndarray, known: list[np.ndarray]) -> np.ndarray:
    """An equal column that was read before, if there is one, so that its terms share their groups."""
    for column in known:
        if column.dtype == labels.dtype and np.array_equal(column, labels):
            return column
    known.append(labels)
    return labels


def _positions(features: np.ndarray) -> list[Any]:
    """MATLAB has only floats. Whatever is not a whole number is left for `Problem` to refuse."""
    return [
        int(each) if isinstance(each, float) and each.is_integer() else each for each in features.tolist()
    ]


def _read_penalty(given: Variables) -> Penalty | None:
    name = given.scalar("penalty") if "penalty" in given else None
    if name is not None and name not in BUILT_IN:
        raise ValueError(f"its penalty must be one of {', '.join(BUILT_IN)}, not {name!r}")
    parameters: Any = inspect.signature(BUILT_IN[name]).parameters if name else {}
    arguments: Any = {}
    for field in _PENALTY_FIELDS:
        if field in given:
            if field not in parameters:
                raise ValueError(f"{name or 'a term with no penalty'} takes no {field}")
            array = given[field]
            arguments[field] = array.ravel() if array.squeeze().ndim < 2 else array
        elif field in parameters and field != "weights":
            raise ValueError(f"{name} needs its {field}")
    return BUILT_IN[name](**arguments | {"strength": given.scalar("strength")}) if name else None
