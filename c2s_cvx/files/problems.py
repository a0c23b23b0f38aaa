"""Problems as files. docs/file-formats.md gives the layout."""

from typing import Any

import numpy as np

from c2s_cvx._support.labels import encode
from c2s_cvx._support.validation import float_array, require_length
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.files import layout
from c2s_cvx.files.arrays import FilePath, Variables
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem

Problem = HierarchicalProblem | SplitProblem | Subproblem

_HIERARCHICAL = ("X", "y", "attribute", "user", "lambdas")
_VECTOR_OPTIONS = ("sample_weight", "feature_scales", "attribute_ridge")
_SPLIT_NUMBERS = ("n_topics", "lambda1", "lambda2", "eta", "p", "q")
_FIXED = ("fixed_A", "fixed_B", "fixed_H", "fixed_W")
_NAMES = (
    *_HIERARCHICAL, *_VECTOR_OPTIONS, *_SPLIT_NUMBERS, *_FIXED,
    "loss", "user_ridge", "Y", "task", "view_sizes", "block",
)  # fmt: skip


def require_problem(problem: Any) -> None:
    """Require a problem of either model, or one of SPLIT's subproblems."""
    if not isinstance(problem, Problem):
        raise ValueError(
            f"problem must be a HierarchicalProblem, a SplitProblem or a subproblem, "
            f"not {type(problem).__name__}"
        )


def save_problem(path: FilePath, problem: Problem) -> None:
    """Write a problem of either model, or a SPLIT subproblem, as `.npz` or `.mat`."""
    require_problem(problem)
    layout.write(path, problem_variables(problem))


def load_problem(path: FilePath) -> Any:
    """Read a `HierarchicalProblem`, a `SplitProblem` or a subproblem. Nothing in the file is run."""
    with layout.reading(path, _NAMES) as variables:
        if not variables.keys() & {"view_sizes", *_SPLIT_NUMBERS} or "lambdas" in variables:
            return _read_hierarchical(variables)
        problem = _read_split(variables)
        if "block" not in variables:
            return problem
        fixed = {
            name[-1]: layout.oriented(variables[name], problem.shape_of(name[-1]))
            for name in _FIXED
            if name in variables
        }
        return problem.subproblem(variables.scalar("block"), **fixed)


def problem_variables(problem: Problem) -> dict[str, Any]:
    """The variables of a problem's file. Those that are None are left out of it."""
    if isinstance(problem, Subproblem):
        fixed = {f"fixed_{name}": values for name, values in problem.fixed.items()}
        return {**problem_variables(problem.problem), "block": problem.block, **fixed}
    if isinstance(problem, SplitProblem):
        if problem.rows.shared and problem.n_tasks > 1:
            rows: dict[str, Any] = {"X": problem.Xs[0], "Y": np.column_stack(problem.ys)}
        else:
            task = np.repeat(np.arange(problem.n_tasks, dtype=np.int32), [len(y) for y in problem.ys])
            rows = {"X": np.concatenate(problem.Xs), "y": problem.rows.y, "task": task}
        # Floats throughout: in MATLAB, arithmetic with an integer rounds.
        numbers = {name: np.array(getattr(problem, name), float) for name in ("view_sizes", *_SPLIT_NUMBERS)}
        return {**rows, **numbers, "loss": problem.loss}
    return {
        "X": problem.X,
        "y": problem.y,
        "attribute": _storable(problem.attributes)[problem.attribute_index],
        "user": _storable([user for _, user in problem.tasks])[problem.task_index],
        "lambdas": np.array(problem.lambdas),
        "loss": problem.loss,
        "user_ridge": problem.user_ridge or None,
        **{name: getattr(problem, name) for name in _VECTOR_OPTIONS},
        "attribute_index": problem.attribute_index.astype(np.int32),
        "task_index": problem.task_index.astype(np.int32),
    }


def _storable(labels: Any) -> np.ndarray:
    """Numbers and text as they are. Other labels, such as dates, become their ranks."""
    ranks = encode("labels", labels)[1]
    if all(isinstance(label, str | int | float | np.number) for label in labels):
        plain = np.array(labels)
        if plain.dtype.kind in "biufU" and np.array_equal(encode("labels", plain)[1], ranks):
            return plain
    return ranks


def _design(X: np.ndarray, rows: int) -> np.ndarray:
    return layout.oriented(X, (1, X.size) if rows == 1 else (rows, 1))


def _read_hierarchical(variables: Variables) -> HierarchicalProblem:
    X, y, attribute, user, lambdas = variables.require("a hierarchical problem", *_HIERARCHICAL)
    X, y, attribute, user = np.atleast_1d(X, y, attribute, user)
    options: dict[str, Any] = {
        name: variables.scalar(name) if name in ("loss", "user_ridge") or values.size == 1 else values
        for name in ("loss", "user_ridge", *_VECTOR_OPTIONS)
        if (values := variables.get(name)) is not None and values.size  # MATLAB's [] means "none"
    }
    return HierarchicalProblem(_design(X, y.size), y, attribute, user, lambdas.ravel().tolist(), **options)


def _read_split(variables: Variables) -> SplitProblem:
    targets = ("Y",) if "Y" in variables else ("y", "task")
    X, view_sizes, y, *_ = variables.require("a SPLIT problem", "X", "view_sizes", *targets, *_SPLIT_NUMBERS)
    X, view_sizes, y = np.atleast_1d(X, view_sizes, y)
    options = {name: variables.scalar(name) for name in (*_SPLIT_NUMBERS, "loss") if name in variables}
    if "Y" in variables:
        return SplitProblem(X, layout.oriented(y, (len(X), 1)), view_sizes, **options)
    X, y = float_array("X", _design(X, y.size), 2), float_array("y", y, 1)
    task = encode("task", np.atleast_1d(variables["task"]))[1]
    require_length("y", y, len(X))
    require_length("task", task, len(X))
    groups = np.split(np.argsort(task, kind="stable"), np.cumsum(np.bincount(task))[:-1])
    return SplitProblem([X[rows] for rows in groups], [y[rows] for rows in groups], view_sizes, **options)
