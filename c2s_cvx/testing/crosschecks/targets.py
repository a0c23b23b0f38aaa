"""What `crosscheck` can test: where its inputs come from, and how its output is judged."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.files.answers import answer_shapes
from c2s_cvx.split.subproblems import block_subproblems
from c2s_cvx.testing import seeded, strategies
from c2s_cvx.testing.cases import catalogue, recipes
from c2s_cvx.testing.cases.reducers import HierarchicalReducer, SplitReducer
from c2s_cvx.testing.cases.scopes import HierarchicalScope, Scope, SplitScope
from c2s_cvx.testing.cases.shrinking import Reducer
from c2s_cvx.testing.crosschecks.findings import Arguments, Finding, Outcome
from c2s_cvx.testing.verdicts.answers import read_parts
from c2s_cvx.testing.verdicts.checking import check
from c2s_cvx.testing.verdicts.report import Verdict
from c2s_cvx.testing.verdicts.split_diagnosis import penalties_of

_STRIDE = 3


@dataclass(frozen=True)
class Case:
    """The `subject` is what shrinks. Any other argument is drawn from it and the seed."""

    name: str
    subject: Any
    seed: int = 0


class Target(ABC):
    """One kind of function. `switches` say what is drawn for it."""

    reducer: Reducer

    @abstractmethod
    def named_cases(self, seed: int) -> Iterator[Case]: ...

    @abstractmethod
    def drawn_cases(self, examples: int, seed: int, small: bool = False) -> Iterator[Case]: ...

    @abstractmethod
    def arguments(self, case: Case) -> Arguments:
        """What the function is called with, in order."""

    @abstractmethod
    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        """The name and shape of each part of its result."""

    @abstractmethod
    def judge(self, arguments: Arguments, answer: Any, tol: float, explain: bool) -> Finding: ...

    def weakened(self, case: Case) -> Case:
        """The case with penalties so weak that a solver which averages the loss does not answer zero."""
        return case


@lru_cache(16)  # a test suite checks many solvers on the same draws
def _recipes(scope: Scope, examples: int, seed: int) -> list[Any]:
    strategy: Any = (
        strategies.split_recipes if isinstance(scope, SplitScope) else strategies.hierarchical_recipes
    )
    # Hypothesis follows a draw with several near copies, which would waste a slow solver's time.
    return seeded.sample(strategy(scope), _STRIDE * examples, seed)[::_STRIDE]


class Solver(Target):
    """solver(problem) for either model."""

    def __init__(self, model: str, switches: dict[str, Any]) -> None:
        self.switches, self.split = switches, model == "split"
        self.scope: Any = (SplitScope if self.split else HierarchicalScope).of(switches)
        self.reducer = SplitReducer() if self.split else HierarchicalReducer()

    def named_cases(self, seed: int) -> Iterator[Case]:
        cases = catalogue.split_cases if self.split else catalogue.hierarchical_cases
        for name, recipe in cases(self.scope, self.switches, seed):
            yield Case(name, recipe.build(), seed)

    def drawn_cases(self, examples: int, seed: int, small: bool = False) -> Iterator[Case]:
        limits = {"max_features": 3} | ({} if self.split else {"max_attributes": 2, "max_users": 2})
        sizes: Any = {name: min(size, getattr(self.scope, name)) for name, size in limits.items() if small}
        for number, recipe in enumerate(_recipes(replace(self.scope, **sizes), examples, seed), 1):
            # With no penalty to damp it, the full condition number is past any first-order method.
            orders = recipe.orders / 2 if 0 in getattr(recipe, "fractions", ()) else recipe.orders
            yield Case(f"drawn {number}", replace(recipe, orders=orders).build(), recipe.seed)

    def arguments(self, case: Case) -> Arguments:
        return {"problem": case.subject}

    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        return answer_shapes(arguments["problem"])

    def judge(self, arguments: Arguments, answer: Any, tol: float, explain: bool) -> Finding:
        problem = arguments["problem"]
        try:  # `check` would take a string for the path of a file
            parts = read_parts(answer, self.shapes(arguments))
        except ValueError as error:
            return Finding(Outcome.INVALID, f"invalid: {error}")
        report = check(problem, parts if len(parts) > 1 else parts[0], tol, explain=explain)
        if report.trivial:
            return Finding(Outcome.ZERO, report.summary, report.excess or 0.0, report)
        low, high = report.suboptimality
        if report.verdict in (Verdict.SUBOPTIMAL, Verdict.UNDECIDED):
            # No solver gets within a share of an optimum of 0, so errors count against a floor as well.
            if report.optimum:
                errors = report.objective - report.optimum[1], report.objective - report.optimum[0]
            else:
                errors = low * report.objective, high * max(report.objective, problem.resolution)
            low, high = np.minimum((low, high), np.divide(errors, self._floor(problem))).tolist()
        verdict = report.verdict if report.verdict == Verdict.INVALID else Verdict.of(low, high, tol)
        outcome = Outcome.PASSED if verdict == Verdict.OPTIMAL else Outcome(verdict)
        return Finding(outcome, report.summary, low, report)

    def weakened(self, case: Case) -> Case:
        problem = case.subject
        if self.split:
            weaker = problem.with_penalties(*np.divide(penalties_of(problem), 2 * len(problem.rows.y)))
        else:
            weaker = problem.replace(lambdas=np.divide(problem.lambdas, 2 * problem.n_rows))
        return Case(f"{case.name}, with weaker penalties", weaker, case.seed)

    def _floor(self, problem: Any) -> float:
        if isinstance(problem, HierarchicalProblem):
            return min(10 * self.scope.min_fraction, 0.01) * (
                problem.loss_at(np.zeros(problem.n_rows)) or 1.0
            )
        return 0.01 * (getattr(problem, "problem", problem).null_objective or 1.0)


class BlockUpdate(Solver):
    """update(subproblem) for one of SPLIT's blocks, the other two being held at a random point."""

    def __init__(self, block: str, switches: dict[str, Any]) -> None:
        super().__init__("split", switches)
        self.block = block

    def arguments(self, case: Case) -> Arguments:
        return {"problem": recipes.random_subproblem(case.subject, self.block, case.seed)}


class Gradient(Solver):
    """gradient(problem, theta, P, U) or gradient(problem, A, B, H): the loss's, in each block."""

    def __init__(self, model: str, switches: dict[str, Any]) -> None:
        super().__init__(model, switches)
        if self.scope.loss == "hinge":
            raise ValueError("the hinge loss has no gradient to check")

    def arguments(self, case: Case) -> Arguments:
        point = recipes.random_point(case.subject, case.seed, 0.15)
        return {"problem": case.subject, **dict(zip(answer_shapes(case.subject), point, strict=True))}

    def judge(self, arguments: Arguments, answer: Any, tol: float, explain: bool) -> Finding:
        problem, *point = arguments.values()
        if self.split:
            blocks = block_subproblems(problem, *point).values()
            expected = [block.gradient(x) for block, x in zip(blocks, point, strict=True)]
            objective = problem.null_objective + problem.objective(*point)
        else:
            expected = problem.gradient(*point)
            objective = problem.loss_at(np.zeros(problem.n_rows)) + problem.objective(*point)
        # A gradient that cancels to nothing is still known only to the rounding of its terms.
        noise = 1e-13 * objective / (max(np.abs(part).max() for part in point) or np.inf)
        return compare(answer, dict(zip(self.shapes(arguments), expected, strict=True)), tol, noise)


def compare(answer: Any, expected: dict[str, Array], tol: float, noise: float) -> Finding:
    """Judge arrays that have one right value, each relative to its largest entry."""
    try:
        parts = read_parts(answer, {name: right.shape for name, right in expected.items()})
    except ValueError as error:
        return Finding(Outcome.INVALID, f"invalid: {error}")
    for given, (name, right) in zip(parts, expected.items(), strict=True):
        errors, size = np.abs(given - right), float(np.abs(right).max())
        if errors.max() > tol * size + noise:
            index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            message = f"wrong: {name}{list(index)} is {given[index]:.9g}, but should be {right[index]:.9g}"
            ratio = float((given * right).sum() / (np.square(right).sum() or np.inf))
            if np.count_nonzero(right) > 1 and np.abs(given - ratio * right).max() <= tol * abs(ratio) * size:
                message += f". All of {name} is {ratio:.6g} times the right value"
            return Finding(Outcome.WRONG, message, float(errors.max()) / size if size else np.inf)
    return Finding(Outcome.PASSED, "right")
