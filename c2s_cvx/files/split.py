"""A `SplitProblem`, or one of its subproblems, as variables."""

from typing import Any

import numpy as np

from c2s_cvx._support.labels import encode
from c2s_cvx._support.validation import float_array, require_length
from c2s_cvx.files import layout
from c2s_cvx.files.arrays import Variables
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem

_NUMBERS = ("n_topics", "lambda1", "lambda2", "eta", "p", "q")
_FIXED = ("fixed_A", "fixed_B", "fixed_H", "fixed_W")
SETTINGS = ("view_sizes", *_NUMBERS)
NAMES = ("X", "y", "Y", "task", "sample_weight", "loss", "block", *SETTINGS, *_FIXED)


def to_variables(problem: SplitProblem | Subproblem) -> dict[str, Any]:
    """The variables of a problem's file."""
    if isinstance(problem, Subproblem):
        fixed = {f"fixed_{name}": values for name, values in problem.fixed.items()}
        return {**to_variables(problem.problem), "block": problem.block, **fixed}
    join: Any
    rows: dict[str, Any]
    if problem.rows.shared and problem.n_tasks > 1:
        join = np.column_stack
        rows = {"X": problem.Xs[0], "Y": join(problem.ys)}
    else:
        join = np.concatenate
        task = np.arange(problem.n_tasks, dtype=np.int32).repeat(list(map(len, problem.ys)))
        rows = {"X": join(problem.Xs), "y": problem.rows.y, "task": task}
    if problem.sample_weight is not None:
        rows["sample_weight"] = join(problem.sample_weight)
    # Floats throughout: in MATLAB, arithmetic with an integer rounds.
    numbers = {name: np.array(getattr(problem, name), float) for name in SETTINGS}
    return {**rows, **numbers, "loss": problem.loss}


def from_variables(variables: Variables) -> SplitProblem | Subproblem:
    """The problem that a file describes."""
    targets = ("Y",) if "Y" in variables else ("y", "task")
    variables.require("a SPLIT problem", "X", "view_sizes", *targets, *_NUMBERS)
    options = {name: variables.scalar(name) for name in (*_NUMBERS, "loss") if name in variables}
    Xs, ys, weights = _shared_rows(variables) if "Y" in variables else _rows_by_task(variables)
    problem = SplitProblem(Xs, ys, np.atleast_1d(variables["view_sizes"]), sample_weight=weights, **options)
    if "block" not in variables:
        return problem
    fixed = {
        name[-1]: layout.oriented(variables[name], problem.shape_of(name[-1]))
        for name in _FIXED
        if name in variables
    }
    return problem.subproblem(variables.scalar("block"), **fixed)


def _shared_rows(variables: Variables) -> tuple[Any, Any, Any]:
    X, Y = np.atleast_1d(variables["X"], variables["Y"])
    weights = (
        layout.oriented(variables["sample_weight"], (len(X),)) if variables.has("sample_weight") else None
    )
    return X, layout.oriented(Y, (len(X), 1)), weights


def _rows_by_task(variables: Variables) -> tuple[Any, Any, Any]:
    X = float_array("X", layout.oriented_design(np.atleast_1d(variables["X"]), variables["y"].size), 2)
    task = encode("task", np.atleast_1d(variables["task"]))[1]
    require_length("task", task, len(X))
    groups = np.split(np.argsort(task, kind="stable"), np.cumsum(np.bincount(task))[:-1])

    def by_task(name: str) -> list[np.ndarray]:
        values = float_array(name, np.atleast_1d(variables[name]), 1)
        require_length(name, values, len(X))
        return [values[rows] for rows in groups]

    weights = by_task("sample_weight") if variables.has("sample_weight") else None
    return [X[rows] for rows in groups], by_task("y"), weights
