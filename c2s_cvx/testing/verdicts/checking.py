"""Judging one answer."""

import os
from dataclasses import replace
from typing import Any

from c2s_cvx._support.validation import number
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.files.answers import answer_shapes, load_answer
from c2s_cvx.files.problems import load_problem
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.verdicts.answers import precision_note, read_parts
from c2s_cvx.testing.verdicts.exact import require_provable
from c2s_cvx.testing.verdicts.hierarchical_check import check_hierarchical
from c2s_cvx.testing.verdicts.report import Report, Verdict
from c2s_cvx.testing.verdicts.split_check import check_block, check_split, feasible


def check(
    problem: Any, answer: Any, tol: float = 1e-6, *, exact: bool = False, explain: bool = True
) -> Report:
    """Prove an answer right or wrong, and say what is wrong with it.

    `answer` is a solution, or (θ, P, U) for a `HierarchicalProblem`, (A, B, H) for a `SplitProblem`, or
    one array for a SPLIT subproblem. Either argument may be the path of a saved file. Only the objective
    is judged, so coefficients that are not unique are never held against an answer.

    `exact=True` evaluates the bounds in rational arithmetic, for the paper's hierarchical model with
    positive λ and at most 200,000 entries of X. `explain=False` gives the verdict and bounds alone.
    """
    tol = number("tol", tol, zero=True)
    if isinstance(problem, str | os.PathLike):
        problem = load_problem(problem)
    shapes = answer_shapes(problem)
    if exact:
        require_provable(problem)
    if isinstance(answer, str | os.PathLike):
        answer = load_answer(answer, problem)
    try:
        parts: Any = read_parts(answer, shapes)
        if isinstance(problem, SplitProblem):
            parts = parts[0], feasible(problem, "B", parts[1]), parts[2]
        elif not isinstance(problem, HierarchicalProblem) and problem.nonnegative:
            parts = (feasible(problem.problem, problem.block, parts[0]),)
    except ValueError as error:
        return Report(Verdict.INVALID, tol, reason=str(error))
    if isinstance(problem, HierarchicalProblem):
        report = check_hierarchical(problem, parts, tol, exact, explain)
    elif isinstance(problem, SplitProblem):
        report = check_split(problem, parts, tol, explain)
    else:
        report = check_block(problem, parts[0], tol, explain)
    if report.verdict == Verdict.UNDECIDED:
        return replace(report, reason="The bounds lie on both sides of tol. A larger tol would settle it.")
    return replace(report, reason=report.reason or precision_note(parts))
