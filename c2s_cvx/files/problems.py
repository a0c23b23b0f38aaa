"""Problems as files. docs/file-formats.md gives the layouts.

A convex problem has its rows, and beside them either the paper's variables or its terms: `terms` lists their
names, and `term1_…` describes the first.
"""

import inspect
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from numbers import Real
from typing import Any

import numpy as np

from c2s_cvx._support.labels import encode
from c2s_cvx._support.validation import choice, float_array, require_length, type_name
from c2s_cvx.convex.objective.declaration import naming_term
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm, Term
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files.arrays import (
    FilePath,
    Variables,
    integer_if_whole,
    is_sparse,
    opened,
    oriented,
    write_versioned,
)
from c2s_cvx.losses import LOSSES, as_loss
from c2s_cvx.penalties import BUILT_IN, L1, Penalty
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem

AnyProblem = Problem | SplitProblem | Subproblem
Readers = Mapping[str, Callable[[Variables, str], Any]]


def _number_or_vector(variables: Variables, name: str) -> Any:
    """A single value as a number, which then stands for every entry."""
    return variables.scalar(name) if variables[name].size == 1 else variables.vector(name)


def _positions(variables: Variables, name: str) -> list[Any]:
    """Whatever is not a whole number is left for `Problem` to refuse."""
    return list(map(integer_if_whole, variables.vector(name).tolist()))


# Each field is an attribute, an argument of a constructor and a variable by one name. Here is how it is read.
_ROW_FIELDS: Readers = dict.fromkeys(("sample_weight", "offset"), _number_or_vector)
_PAPER_FIELDS: Readers = dict.fromkeys(("feature_scales", "attribute_ridge", "user_ridge"), _number_or_vector)
_PENALTY_FIELDS: Readers = {
    "strength": Variables.scalar,
    "weights": Variables.vector,
    "blocks": Variables.vector,
}
_TERM_FIELDS: Readers = {
    "features": _positions,
    "ridge": _number_or_vector,
    "scales": Variables.vector,
    "nonnegative": Variables.scalar,
}
_PAPER_VECTORS = ("attribute", "user", "lambdas")
_SPLIT_NUMBERS = ("n_topics", "lambda1", "lambda2", "eta", "p", "q")
SPLIT_SETTINGS = ("view_sizes", *_SPLIT_NUMBERS)
_NUMBERED = re.compile(r"term([1-9]\d*)_(\w+)")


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
    write_versioned(path, problem_variables(problem))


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
    with opened(path) as variables:
        # Before version 3, a saved workspace could hold anything under this name. It had no terms on a Y.
        is_early = variables.version() < 3 and not ("terms" in variables and _targets(variables) == "Y")
        if is_early and variables.data.pop("offset", None):
            warnings.warn(f"{path}: offset is ignored. To use it, save format_version = 3", stacklevel=2)
        # A saved workspace may hold stray variables of the other layouts, so the surest signs come first.
        if "terms" in variables and any(map(_NUMBERED.fullmatch, variables)):
            return _read_terms(variables)
        if "lambdas" not in variables:
            if variables.keys() & SPLIT_SETTINGS:
                return _read_split(variables)
            if "terms" in variables:
                return _read_terms(variables)
        variables.require("a hierarchical problem", "X", "y", *_PAPER_VECTORS)
        vectors: Any = {name: variables.vector(name) for name in _PAPER_VECTORS}
        return HierarchicalProblem(**_read_rows(variables, "y"), **vectors, **_read(variables, _PAPER_FIELDS))


def problem_variables(problem: AnyProblem) -> dict[str, Any]:
    """The variables of a problem's file. Those that are None are left out of it."""
    if isinstance(problem, Subproblem):
        fixed = {f"fixed_{name}": values for name, values in problem.fixed.items()}
        return _split_variables(problem.problem) | fixed | {"block": problem.block}
    if isinstance(problem, SplitProblem):
        return _split_variables(problem)
    loss: Any = problem.loss_function
    if type(loss) not in map(type, LOSSES.values()):
        raise ValueError(f"{type(loss).__name__} is not a built-in loss, and a file holds no code")
    variables = {"X": problem.X, "Y" if problem.n_outputs > 1 else "y": problem.y, "loss": problem.loss}
    variables |= {f"loss_{name}": value for name, value in asdict(loss).items()}
    if problem.offset is not None or problem.n_outputs > 1:
        variables["format_version"] = 3.0
    for name in _ROW_FIELDS:
        if getattr(problem, name) is not None:
            variables[name] = problem.shaped(getattr(problem, name))
    if isinstance(problem, HierarchicalProblem):
        variables["attribute"], variables["user"] = _row_labels(problem.terms["U"], 1)
        variables |= {name: getattr(problem, name) for name in ("lambdas", *_PAPER_FIELDS)}
        variables["attribute_index"] = problem.attribute_index.astype(np.int32)
        variables["task_index"] = problem.task_index.astype(np.int32)
        return variables | {"user_ridge": problem.user_ridge or None}
    variables["terms"] = list(problem.terms)
    if all(isinstance(name, str) for name in problem.column_names or ()):
        variables["feature_names"] = problem.column_names
    for number, (name, term) in enumerate(problem.terms.items(), 1):
        with naming_term(name):
            variables |= {
                f"term{number}_{field}": value for field, value in _term_fields(problem, term).items()
            }
    return variables


def _term_fields(problem: Problem, term: BoundTerm) -> dict[str, Any]:
    index: Any = term.grouping.index.astype(np.int32)
    fields: dict[str, Any] = {
        **{_by(place): labels for place, labels in enumerate(_row_labels(term, problem.n_outputs))},
        "group_index": problem.shaped(index) if term.grouping.keys else None,
        "features": None if term.features is None else term.features.astype(np.int32),
        "ridge": term.ridge if term.has_ridge else None,
        "scales": term.scales,
        "nonnegative": term.nonnegative or None,
    }
    if term.penalty is None:
        return fields
    kind = type(term.penalty)
    if kind not in BUILT_IN.values():
        raise ValueError(f"{kind.__name__} is not a built-in penalty, and a file holds no code")
    fields |= {field: getattr(term.penalty, field, None) for field in _PENALTY_FIELDS}
    if kind is L1 and fields["weights"] is not None:
        fields["weights"] = fields["weights"].reshape(term.shape)
    return fields | {"penalty": kind.__name__}


def _row_labels(term: BoundTerm, n_outputs: int) -> list[np.ndarray]:
    """Each row's label, in each of the columns that define the term's groups, but for the output."""
    keys = term.grouping.keys[: -1 if n_outputs > 1 else None]
    return [_storable(key)[term.grouping.index[::n_outputs]] for key in keys]


def _storable(labels: np.ndarray) -> np.ndarray:
    """Numbers and text as they are. Other labels, such as dates, become their ranks."""
    if labels.dtype == object and all(isinstance(label, str | Real) for label in labels):
        plain = np.array(labels.tolist())
        labels = plain if np.array_equal(plain, labels) else labels
    return labels if labels.dtype.kind in "biufU" else encode("labels", labels)[1]


def _by(place: int) -> str:
    """The field of a grouping's first column, its second, and so on."""
    return f"by{place + 1}" if place else "by"


def _split_variables(problem: SplitProblem) -> dict[str, Any]:
    # Floats throughout: in MATLAB, arithmetic with an integer rounds.
    variables: dict[str, Any] = {name: np.array(getattr(problem, name), float) for name in SPLIT_SETTINGS}
    join: Any
    if problem.rows.shared and problem.n_tasks > 1:
        join = np.column_stack
        variables |= {"X": problem.Xs[0], "Y": join(problem.ys)}
    else:
        join = np.concatenate
        task = np.arange(problem.n_tasks, dtype=np.int32).repeat(list(map(len, problem.ys)))
        variables |= {"X": join(problem.Xs), "y": join(problem.ys), "task": task}
    return variables | {
        "loss": problem.loss,
        "sample_weight": problem.sample_weight and join(problem.sample_weight),
    }


def _read(variables: Variables, readers: Readers) -> dict[str, Any]:
    """Those of these optional fields that are given."""
    return {name: read(variables, name) for name, read in readers.items() if variables.has(name)}


def _read_design(variables: Variables, n_rows: int) -> Any:
    """X, turned if it is one row or one feature. A sparse X stays so."""
    X = variables.as_stored("X")
    if is_sparse(X) and X.shape[0] == n_rows:
        return X
    if is_sparse(X) and 1 not in X.shape:  # before anything is allocated for the rows that X claims
        raise ValueError(f"y has {n_rows} entries, but X has {X.shape[0]} rows")
    X = np.atleast_1d(variables["X"])
    return oriented(X, (1, X.size) if n_rows == 1 else (n_rows, 1))


def _read_rows(variables: Variables, targets: str) -> dict[str, Any]:
    """The rows and the loss, as a problem's constructor takes them."""
    y = variables.vector("y") if targets == "y" else np.atleast_1d(variables["Y"])
    loss: Any = as_loss(variables.scalar("loss") if variables.has("loss") else "squared")
    if variables.has("loss_threshold"):
        if not hasattr(loss, "threshold"):
            raise ValueError(f"there is a loss_threshold, but the {loss.name} loss has none")
        loss = replace(loss, threshold=variables.scalar("loss_threshold"))
    return {"X": _read_design(variables, len(y)), "y": y, "loss": loss, **_read(variables, _ROW_FIELDS)}


def term_names(variables: Variables) -> list[str]:
    """The names in `terms`."""
    names = variables["terms"].ravel().tolist()
    if variables["terms"].dtype.kind != "U" or len(set(names)) < len(names):
        raise ValueError("terms must hold the terms' names: text, with no name twice")
    return names


def _targets(variables: Variables) -> str:
    """The name of the targets of a problem of terms."""
    return "Y" if "Y" in variables and "y" not in variables else "y"


def _read_terms(variables: Variables) -> Problem:
    targets = _targets(variables)
    variables.require("a problem of terms", "X", targets, "terms")
    rows = _read_rows(variables, targets)
    if "feature_names" in variables and not is_sparse(rows["X"]):
        import pandas as pd

        columns = variables.vector("feature_names").tolist()
        require_length("feature_names", columns, rows["X"].shape[-1], "columns")
        rows["X"] = pd.DataFrame(rows["X"], columns=columns, copy=False)
    names = term_names(variables)
    fields = [Variables() for _ in names]
    for match in filter(None, map(_NUMBERED.fullmatch, variables)):
        variable, number, field = match.group(0, 1, 2)
        if int(number) > len(names):
            raise ValueError(f"there is a variable {variable}, but terms has {len(names)} names")
        if variables.has(variable):
            fields[int(number) - 1][field] = variables.data[variable]
    terms = {}
    for name, given in zip(names, fields, strict=True):
        with naming_term(name):
            terms[name] = _read_term(given)
    return Problem(terms=terms, **rows)


def _read_term(given: Variables) -> Term:
    known = ["penalty", *_PENALTY_FIELDS, *_TERM_FIELDS, "group_index", "by"]
    by: list[np.ndarray] = []
    while known[-1] in given:
        by.append(given.vector(known[-1]))
        known.append(_by(len(by)))
    for field in sorted(given.keys() - known):  # a misspelt one would otherwise change the problem unseen
        raise ValueError(f"{field!r} is not one of {', '.join(known)}")
    return Term(
        _read_penalty(given), by=by[0] if len(by) == 1 else tuple(by) or None, **_read(given, _TERM_FIELDS)
    )


def _read_penalty(given: Variables) -> Penalty | None:
    arguments = _read(given, _PENALTY_FIELDS)
    if "penalty" not in given:
        if arguments:
            raise ValueError(f"a term with no penalty takes no {min(arguments)}")
        return None
    name = given.scalar("penalty")
    choice("its penalty", name, BUILT_IN)
    try:
        inspect.signature(BUILT_IN[name]).bind(**arguments)
    except TypeError as error:
        raise ValueError(f"{name}: {error}") from None
    return BUILT_IN[name](**arguments)


def _read_split(variables: Variables) -> SplitProblem | Subproblem:
    is_shared = "Y" in variables
    variables.require("a SPLIT problem", "X", *(["Y"] if is_shared else ["y", "task"]), *SPLIT_SETTINGS)
    options = {name: variables.scalar(name) for name in (*_SPLIT_NUMBERS, "loss") if name in variables}
    weights = _read(variables, {"sample_weight": Variables.vector})
    if is_shared:
        X = np.atleast_1d(variables["X"])
        rows: dict[str, Any] = {"Xs": X, "ys": oriented(variables["Y"], (len(X), 1))}
        rows |= {name: oriented(variables[name], (len(X),)) for name in weights}
    else:
        y = float_array("y", variables.vector("y"), 1)
        X = float_array("X", _read_design(variables, len(y)), 2)
        for name, values in {"y": y, **weights}.items():
            require_length(name, values, len(X))
        tasks = Grouping.of("task", variables.vector("task"), len(X))
        rows = {
            name: np.split(values[tasks.order], tasks.sizes.cumsum()[:-1])
            for name, values in {"Xs": X, "ys": y, **weights}.items()
        }
    problem = SplitProblem(**rows, view_sizes=variables.vector("view_sizes"), **options)
    if "block" not in variables:
        return problem
    fixed = {
        name: oriented(variables[f"fixed_{name}"], problem.shape_of(name))
        for name in "ABHW"
        if f"fixed_{name}" in variables
    }
    return problem.subproblem(variables.scalar("block"), **fixed)
