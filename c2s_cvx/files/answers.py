"""Answers as files. docs/file-formats.md gives the layout."""

from typing import Any

import numpy as np

from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.files import layout
from c2s_cvx.files.arrays import FilePath
from c2s_cvx.files.problems import Problem, require_problem
from c2s_cvx.split.problem import SplitProblem

_HIERARCHICAL, _SPLIT, _BLOCK = _KINDS = ("theta", "P", "U"), ("A", "B", "H"), ("x",)


def answer_shapes(problem: Problem) -> dict[str, tuple[int, ...]]:
    """The name and shape of each part of an answer to this problem."""
    require_problem(problem)
    if isinstance(problem, HierarchicalProblem):
        d = problem.n_features
        return {"theta": (d,), "P": (d, problem.n_attributes), "U": (d, problem.n_tasks)}
    if isinstance(problem, SplitProblem):
        return {name: problem.shape_of(name) for name in _SPLIT}
    return {"x": problem.shape}


def save_answer(path: FilePath, answer: Any) -> None:
    """Write a solution, (θ, P, U), (A, B, H) or one block's array as `.npz` or `.mat`."""
    layout.write(path, _answer_variables(answer))


def _answer_variables(answer: Any) -> dict[str, Any]:
    for names in _KINDS:
        if all(hasattr(answer, name) for name in names):
            return {name: getattr(answer, name) for name in names}
    if isinstance(answer, np.ndarray):
        return {"x": answer}
    if not isinstance(answer, tuple | list) or len(answer) != 3:
        raise ValueError(
            f"answer must be a solution, (theta, P, U), (A, B, H) or an array, not {type(answer).__name__}"
        )
    first, second, third = map(np.asarray, answer)
    # A, B and H are matrices that share the side n_topics; θ is a vector.
    split = first.ndim == second.ndim == third.ndim == 2 and first.shape[1] == second.shape[1] == len(third)
    return dict(zip(_SPLIT if split else _HIERARCHICAL, (first, second, third), strict=True))


def load_answer(path: FilePath, problem: Problem | None = None) -> Any:
    """Read (θ, P, U), (A, B, H) or one block's array. Values are left for `check` to judge.

    θ may be a row or a column. Given the `problem`, so may every other part that is a vector.
    """
    shapes = {} if problem is None else answer_shapes(problem)
    with layout.reading(path, shapes or sum(_KINDS, ())) as variables:
        names = tuple(shapes) or max(_KINDS, key=lambda names: len(variables.keys() & names))
        parts = variables.require("an answer", *names)
    if names == _HIERARCHICAL:
        shapes.setdefault("theta", (parts[0].size,))
    parts = [
        layout.oriented(part, shapes.get(name, part.shape)) for name, part in zip(names, parts, strict=True)
    ]
    return parts[0] if names == _BLOCK else tuple(parts)
