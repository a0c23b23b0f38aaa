"""Problems as files. docs/file-formats.md gives the layouts."""

import re
from typing import Any

from c2s_cvx._support.validation import type_name
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files import hierarchical, layout, split, terms
from c2s_cvx.files.arrays import FilePath, Variables
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem

AnyProblem = Problem | SplitProblem | Subproblem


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
    with layout.reading(path, {*terms.NAMES, *hierarchical.NAMES, *split.NAMES}, terms.NUMBERED) as variables:
        return _model_of(variables).from_variables(variables)


def _model_of(variables: Variables) -> Any:
    """The module that reads these variables. A saved workspace may hold stray ones of the other layouts."""
    if "terms" in variables and any(re.fullmatch(terms.NUMBERED, name) for name in variables):
        return terms
    if "lambdas" in variables:
        return hierarchical
    if variables.keys() & split.SETTINGS:
        return split
    return terms if "terms" in variables else hierarchical


def problem_variables(problem: AnyProblem) -> dict[str, Any]:
    """The variables of a problem's file. Those that are None are left out of it."""
    if isinstance(problem, Problem):
        problem.require_plain_targets("a problem's file")
    if isinstance(problem, HierarchicalProblem):
        return hierarchical.to_variables(problem)
    return terms.to_variables(problem) if isinstance(problem, Problem) else split.to_variables(problem)
