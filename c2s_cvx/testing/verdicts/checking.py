"""Judging one answer."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, count, float_array, is_cvxpy_problem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files.answers import answer_shapes, load_answer
from c2s_cvx.files.problems import load_problem
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.models import lambdas_of
from c2s_cvx.testing.verdicts.bounds import DEFAULT_MAX_EXCESS, Tolerance
from c2s_cvx.testing.verdicts.convex_check import Reference, check_against, check_convex, check_cvxpy
from c2s_cvx.testing.verdicts.exact import require_provable
from c2s_cvx.testing.verdicts.report import InvalidAnswerError, Report, Verdict, reading_answer
from c2s_cvx.testing.verdicts.split_check import check_block, check_split

DEFAULT_RESTARTS = 8
_UNDECIDED = "The bounds lie on both sides of tol. A larger tol would settle it."


def check(
    problem: Any,
    answer: Any = None,
    tol: float = 1e-6,
    *,
    atol: float = 0.0,
    exact: bool = False,
    explain: bool = True,
    reference: Reference | None = None,
    max_excess: float = DEFAULT_MAX_EXCESS,
    restarts: int = DEFAULT_RESTARTS,
) -> Report:
    """Prove an answer right or wrong, and say what is wrong with it.

    Only the objective is judged, so weights that are not unique are never held against an answer.

    Parameters
    ----------
    problem : Problem, cvxpy.Problem, SplitProblem, SPLIT subproblem, or the path of a saved one
    answer : solution, point, or the path of a saved answer
        A point maps term names to arrays. A `HierarchicalProblem` also takes its triple, a `SplitProblem`
        takes (A, B, H), and a problem of one term or block takes a bare array. For a `cvxpy.Problem` it maps
        variables or their names to values, by default those that they hold; any left out are minimised over.
    tol : float
        The largest error that passes, as a share of the optimum.
    atol : float
        An error up to this also passes, in the objective's own units. A problem whose optimum is 0 needs it.
    exact : bool
        Evaluate the bounds in rational arithmetic. That takes the squared loss, any built-in penalty but
        `Nuclear`, at most 200,000 entries of X and at most 60 free weights.
    explain : bool
        Whether to look for the cause of a wrong answer.
    reference : callable, optional
        ``reference(problem)`` returns a `cvxpy.Problem` whose variables are named after the terms. The answer
        is then judged for that model. Where no proof is found, it at best "agrees" with the conic solver.
    max_excess : float
        For SPLIT: a stationary answer fails if it is further than this above the best known point.
    restarts : int
        For SPLIT: the random starts from which that point is sought.

    Returns
    -------
    Report

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> lasso = c2s.Problem([[1.0], [2.0]], [3.0, 1.0], {"w": c2s.Term(c2s.penalties.L1(2.0))})
    >>> check(lasso, [0.8]).passed
    True
    >>> check(lasso, [0.6]).diagnoses[0].description
    "It is optimal if the loss has a factor of 1/2: that is, for the strengths {'w': 4}."
    """
    judge = Judge(Tolerance(tol, atol, max_excess), exact, reference, count("restarts", restarts, 0))
    if isinstance(problem, str | os.PathLike):
        problem = load_problem(problem)
    if isinstance(answer, str | os.PathLike):
        answer = load_answer(answer, problem)
    return judge.report(problem, answer, explain)


@dataclass(frozen=True)
class Judge:
    """The options of `check`, which `crosscheck` applies to each of its cases."""

    tolerance: Tolerance
    exact: bool = False
    reference: Reference | None = None
    restarts: int = 0

    def report(self, problem: Any, answer: Any, explain: bool) -> Report:
        """The verdict on whatever a solver returned."""
        if self.reference is not None and (
            self.exact or not (isinstance(problem, Problem) and callable(self.reference))
        ):
            raise ValueError(
                "reference must be a function of a Problem, and does not go with SPLIT or exact=True"
            )
        if self.exact:
            require_provable(problem)
        try:
            if is_cvxpy_problem(problem):
                return check_cvxpy(problem, answer, self.tolerance)
            point = read_answer(problem, answer)
            if self.reference is not None:
                report = check_against(problem, point, self.reference, self.tolerance)
            elif isinstance(problem, Problem):
                report = check_convex(problem, point, self.tolerance, self.exact, explain)
            elif isinstance(problem, SplitProblem):
                report = check_split(problem, point, self.tolerance, self.restarts, explain)
            else:
                report = check_block(problem, point["x"], self.tolerance, explain)
        except InvalidAnswerError as error:
            return self.tolerance.report(Verdict.INVALID, reason=str(error))
        implied = next((each.lambdas for each in report.diagnoses if each.lambdas), None)
        if report.passed:
            implied = lambdas_of(getattr(problem, "problem", problem))
        note = _UNDECIDED if report.verdict == Verdict.UNDECIDED else _precision_note(point.values())
        return replace(report, reason=report.reason or note, implied_lambdas=implied)


def read_answer(problem: Any, answer: Any) -> dict[str, Array]:
    """Each part of any form of answer, by name. Other entries of a dictionary are ignored."""
    if not isinstance(problem, Problem):
        return read_parts(answer, answer_shapes(problem))
    if isinstance(answer, Mapping) and answer.keys() >= problem.terms.keys():
        answer = {name: answer[name] for name in problem.terms}
    with reading_answer():
        return problem.point(answer, "the answer")


@reading_answer()
def read_parts(answer: Any, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    """Finite arrays of these shapes, from a tuple, a dictionary or an object."""
    if all(hasattr(answer, name) for name in shapes):
        answer = [getattr(answer, name) for name in shapes]
    elif isinstance(answer, Mapping) and answer.keys() >= shapes.keys():
        answer = [answer[name] for name in shapes]
    elif len(shapes) == 1 and answer is not None:
        answer = [answer]
    if not isinstance(answer, tuple | list) or len(answer) != len(shapes):
        size = f" of length {len(answer)}" if isinstance(answer, tuple | list) else ""
        raise ValueError(f"the answer must be ({', '.join(shapes)}), not a {type(answer).__name__}{size}")

    arrays = {}
    for part, (name, shape) in zip(answer, shapes.items(), strict=True):
        arrays[name] = array = float_array(name, part, len(shape))
        if array.shape != shape:
            hint = ": it looks transposed" if array.shape[::-1] == shape else ""
            raise ValueError(f"{name} has shape {array.shape}, but must have {shape}{hint}")
    return arrays


def _precision_note(parts: Iterable[Array]) -> str | None:
    """A note if the numbers have evidently passed through single precision."""
    values = np.concatenate([part.ravel() for part in parts])
    spare_bits = np.frexp(values[values != 0])[0] * 2.0**24
    # Round numbers fit in single precision too, but leave its last bits unused.
    if (spare_bits % 1 == 0).all() and (spare_bits % 16 != 0).sum() >= 2:
        return "Every entry is a single-precision number, so the solver seems to work in float32."
    return None
