"""Answers as files. docs/file-formats.md gives the layout."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from c2s_cvx.convex.paper.problem import TERM_NAMES
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files.arrays import VARIABLE_NAME, FilePath, Variables, opened, oriented, write_versioned
from c2s_cvx.files.problems import AnyProblem, require_problem, term_names
from c2s_cvx.split.subproblems import Subproblem

Shapes = dict[str, tuple[int, ...]]

_FACTORS = ("A", "B", "H")
_FIXED_LAYOUTS = (TERM_NAMES, _FACTORS, ("x",))
_NUMBERED = r"term[1-9]\d*"
_RESERVED = rf"terms|format_version|{_NUMBERED}"


def answer_shapes(problem: AnyProblem) -> Shapes:
    """The name and shape of each part of an answer to this problem."""
    require_problem(problem)
    if isinstance(problem, Subproblem):
        return {"x": problem.shape}
    zeros = problem.zeros()
    parts = zeros if isinstance(zeros, dict) else answer_variables(zeros)
    return {name: part.shape for name, part in parts.items()}


def save_answer(path: FilePath, answer: Any) -> None:
    """Write an answer as `.npz` or `.mat`. An existing file is replaced only once the new one is whole.

    Parameters
    ----------
    path : str or path
        Its suffix picks the format.
    answer : solution, mapping, triple or array
        A mapping takes term names to weights. A triple is (θ, P, U) or (A, B, H). An array answers a problem
        of one term, or a subproblem of SPLIT.

    Examples
    --------
    >>> save_answer("answer.mat", {"common": [1.0, 2.0], "own": [[0.0, 0.5], [0.0, 0.0]]})
    """
    write_versioned(path, answer_variables(answer))


def answer_variables(answer: Any) -> dict[str, Any]:
    """The variables of an answer's file."""
    for names in _FIXED_LAYOUTS:
        if all(hasattr(answer, name) for name in names):
            return {name: getattr(answer, name) for name in names}
    point = getattr(answer, "coefficients", answer)
    if isinstance(point, Mapping):
        parts = {_variable(name, number): part for number, (name, part) in enumerate(point.items(), 1)}
        return {"terms": list(point), **parts}
    if isinstance(answer, np.ndarray):
        return {"x": answer}
    if not isinstance(answer, tuple | list) or len(answer) != 3:
        raise ValueError(
            "answer must be a solution, a dictionary of weights, (theta, P, U), (A, B, H) or an array, "
            f"not {type(answer).__name__}"
        )
    # A is a matrix with as many columns as H has rows; θ is a vector.
    is_split = np.shape(answer[0])[1:] == np.shape(answer[1])[1:] == np.shape(answer[2])[:1]
    return dict(zip(_FACTORS if is_split else TERM_NAMES, answer, strict=True))


def _variable(name: str, number: int) -> str:
    """A term's own name, unless it cannot be a variable's."""
    if not isinstance(name, str):
        raise ValueError(f"a term's name must be text, not {name!r}")
    return name if VARIABLE_NAME.fullmatch(name) and not re.fullmatch(_RESERVED, name) else f"term{number}"


def load_answer(path: FilePath, problem: AnyProblem | None = None) -> Any:
    """Read an answer from an `.npz` or `.mat` file. Its values are left for `check` to judge.

    Parameters
    ----------
    path : str or path
    problem : Problem, SplitProblem or one of its subproblems, optional
        It says which variables to read, and lets a part that is a vector be saved as a row or a column.

    Returns
    -------
    dict, tuple or array
        Weights by term name; (θ, P, U) or (A, B, H); or the array that answers a subproblem.

    Examples
    --------
    >>> save_answer("answer.npz", {"common": [1.0, 2.0]})
    >>> load_answer("answer.npz")
    {'common': array([1., 2.])}
    """
    if problem is None:
        parts, is_by_name = _read_unaided(path)
    else:
        parts = read_parts(path, answer_shapes(problem))
        is_by_name = isinstance(problem, Problem) and isinstance(problem.zeros(), dict)
    return parts if is_by_name else parts.get("x", tuple(parts.values()))


def read_parts(path: FilePath, shapes: Shapes) -> dict[str, np.ndarray]:
    """The parts of an answer with these names, each vector turned to fit its shape."""
    with opened(path) as variables:
        return {name: oriented(part, shapes[name]) for name, part in _find(variables, shapes).items()}


def _read_unaided(path: FilePath) -> tuple[dict[str, np.ndarray], bool]:
    """An answer's parts, and whether the file lists them as terms."""
    with opened(path) as variables:
        names = max(_FIXED_LAYOUTS, key=lambda names: len(variables.keys() & names))
        listed = _listed_terms(variables)
        is_stray = variables.keys() >= set(names) and set(listed).isdisjoint(names)
        if listed and not is_stray:
            return _find(variables, listed), True
        parts = _find(variables, names)
        if "theta" in parts:
            parts["theta"] = variables.vector("theta")
        return parts, False


def _listed_terms(variables: Variables) -> list[str]:
    """The names in `terms`, unless there is none, or it is something else in a saved workspace."""
    with suppress(KeyError, ValueError):
        return term_names(variables)
    return []


def _find(variables: Variables, names: Collection[str]) -> dict[str, np.ndarray]:
    """Each part, under its number or else its name. The file's own list of terms decides the numbers."""
    variables.version()
    order: Collection[str] = _listed_terms(variables)
    if set(order) != set(names):
        if order and any(re.fullmatch(_NUMBERED, name) for name in variables):
            raise ValueError(f"it answers the terms {', '.join(order)}, not {', '.join(names)}")
        order = names
    places = {}
    for number, name in enumerate(order, 1):
        usual = _variable(name, number)
        spellings = [f"term{number}", usual, *["x"] * (len(names) == 1)]
        places[name] = next(filter(variables.__contains__, spellings), usual)
    variables.require("an answer", *places.values())
    return {name: variables[places[name]] for name in names}
