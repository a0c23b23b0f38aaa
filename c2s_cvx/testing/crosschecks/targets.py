"""What `crosscheck` can test: how a function is called, and how its result is judged."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files.answers import answer_shapes
from c2s_cvx.losses import SmoothLoss, as_loss
from c2s_cvx.testing.cases import recipes
from c2s_cvx.testing.cases.shrinking import Reducer
from c2s_cvx.testing.crosschecks.findings import Arguments, Finding, Outcome
from c2s_cvx.testing.crosschecks.suites import Case, Suite
from c2s_cvx.testing.verdicts.answers import read_parts, read_point
from c2s_cvx.testing.verdicts.checking import Judge
from c2s_cvx.testing.verdicts.report import Report, Verdict
from c2s_cvx.testing.verdicts.split_check import compared

_POINT_ZEROS = 0.15  # the share of a random point that is zero
_GRADIENT_ROUNDING = 1e-13  # of the terms that a gradient is the sum of


class Target(ABC):
    """One kind of function."""

    @abstractmethod
    def named_cases(self, seed: int) -> Iterator[Case]: ...

    @abstractmethod
    def drawn_cases(self, examples: int, seed: int, small: bool = False) -> Iterator[Case]: ...

    @abstractmethod
    def reducer(self, case: Case) -> Reducer: ...

    @abstractmethod
    def arguments(self, case: Case) -> Arguments:
        """What the function is called with, in order."""

    @abstractmethod
    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        """The name and shape of each part of its result."""

    @abstractmethod
    def judge(
        self, case: Case, arguments: Arguments, answer: Any, judge: Judge, explain: bool
    ) -> Finding: ...

    @abstractmethod
    def untested(self) -> list[str]:
        """What the cases leave out."""

    def own_case(self, name: str, problem: Any) -> Case:
        """One of the user's own problems as a case."""
        raise ValueError("problems does not apply to a proximal operator, which takes none")

    def weakened(self, case: Case) -> Case:
        """The case with penalties so weak that a solver which averages the loss does not answer zero."""
        return case


class Solver(Target):
    """solver(problem), for the problems of a suite."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite

    def named_cases(self, seed: int) -> Iterator[Case]:
        return self.suite.named_cases(seed)

    def drawn_cases(self, examples: int, seed: int, small: bool = False) -> Iterator[Case]:
        return self.suite.drawn_cases(examples, seed, small)

    def own_case(self, name: str, problem: Any) -> Case:
        if not isinstance(problem, self.suite.kind):
            raise ValueError(f"{name} must be a {self.suite.kind.__name__}, not {type(problem).__name__}")
        return Case(name, problem, is_own=True)

    def reducer(self, case: Case) -> Reducer:
        return self.suite.reducer_for(case.subject) if case.is_own else self.suite.reducer

    def arguments(self, case: Case) -> Arguments:
        return {"problem": case.subject}

    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        return answer_shapes(arguments["problem"])

    def judge(self, case: Case, arguments: Arguments, answer: Any, judge: Judge, explain: bool) -> Finding:
        report = judge.report(arguments["problem"], answer, explain)
        if report.verdict == Verdict.STATIONARY:
            # Sound local solvers land in different minima, so the excess fails only where all are close.
            report = (
                replace(report, max_excess=inf) if case.optimum is None else compared(report, case.optimum)
            )
        return _finding(report)

    def untested(self) -> list[str]:
        return self.suite.untested()

    def weakened(self, case: Case) -> Case:
        return Case(f"{case.name}, with weaker penalties", self.suite.weakened(case.subject), case.seed)


def _finding(report: Report) -> Finding:
    if report.passed:
        return Finding(Outcome.PASSED, report.summary, report.suboptimality[0], report)
    if report.verdict == Verdict.STATIONARY:
        outcome = Outcome.ZERO if report.trivial else Outcome.LOCAL_MINIMUM
        return Finding(outcome, report.summary, report.excess or 0.0, report)
    return Finding(Outcome(report.verdict), report.summary, report.suboptimality[0], report)


class BlockUpdate(Solver):
    """update(subproblem) for one of SPLIT's blocks, the other two being held at a random point."""

    def __init__(self, suite: Suite, block: str) -> None:
        super().__init__(suite)
        self.block = block

    def arguments(self, case: Case) -> Arguments:
        return {"problem": recipes.random_subproblem(case.subject, self.block, case.seed)}


class Gradient(Solver):
    """gradient(problem, point): the loss's, in each term. A triple comes as three arguments."""

    def __init__(self, suite: Suite) -> None:
        super().__init__(suite)
        if not isinstance(loss := as_loss(suite.scope.loss), SmoothLoss):
            raise ValueError(f"the {loss.name} loss has no gradient to check")

    def arguments(self, case: Case) -> Arguments:
        point = recipes.random_point(case.subject, case.seed, _POINT_ZEROS)
        if isinstance(point, dict):
            return {"problem": case.subject, "point": point}
        return {"problem": case.subject, **dict(zip(answer_shapes(case.subject), point, strict=True))}

    def judge(self, case: Case, arguments: Arguments, answer: Any, judge: Judge, explain: bool) -> Finding:
        problem, *parts = arguments.values()
        point = arguments.get("point", parts)
        try:
            if isinstance(problem, Problem):
                point, given = problem.point(point), read_point(problem, answer)
            else:
                point = dict(zip("ABH", point, strict=True))
                given = dict(zip("ABH", read_parts(answer, self.shapes(arguments)), strict=True))
        except ValueError as error:
            return Finding(Outcome.INVALID, f"invalid: {error}")
        # A gradient that cancels to nothing is still known only to the rounding of its terms.
        objectives = problem.objective(problem.zeros()) + problem.objective(point)
        noise = (
            _GRADIENT_ROUNDING * objectives / (max(np.abs(part).max() for part in point.values()) or np.inf)
        )
        return compare(given, problem.gradient(point), judge.tolerance.tol, noise)


def compare(answer: dict[str, Array], expected: dict[str, Array], tol: float, noise: float) -> Finding:
    """Judge arrays that have one right value, each relative to its largest entry."""
    for name, right in expected.items():
        given = answer[name]
        errors, size = np.abs(given - right), float(np.abs(right).max())
        if errors.max() > tol * size + noise:
            index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            message = f"wrong: {name}{list(index)} is {given[index]:.9g}, but should be {right[index]:.9g}"
            ratio = float((given * right).sum() / (np.square(right).sum() or np.inf))
            if np.count_nonzero(right) > 1 and np.abs(given - ratio * right).max() <= tol * abs(ratio) * size:
                message += f". All of {name} is {ratio:.6g} times the right value"
            return Finding(Outcome.WRONG, message, float(errors.max()) / size if size else np.inf)
    return Finding(Outcome.PASSED, "right")
