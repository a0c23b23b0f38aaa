"""What `crosscheck` can test: how a function is called, and how its result is judged."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from c2s_cvx import prox
from c2s_cvx._support.validation import EPSILON, Array, choice
from c2s_cvx.files.answers import answer_shapes
from c2s_cvx.losses import SmoothLoss, as_loss
from c2s_cvx.penalties import L1, SumOfNorms
from c2s_cvx.testing.cases import recipes
from c2s_cvx.testing.cases.declarations import with_weights
from c2s_cvx.testing.cases.scopes import SplitScope
from c2s_cvx.testing.crosschecks.findings import Arguments, Finding, Outcome
from c2s_cvx.testing.verdicts.checking import Judge, read_answer, read_parts
from c2s_cvx.testing.verdicts.report import Verdict
from c2s_cvx.testing.verdicts.split_check import compared

SPLIT_TARGETS = ("split", "split-gradient", "split-A", "split-B", "split-H", "prox-split")

_POINT_ZEROS = 0.15  # the share of a random point that is zero: enough to meet a norm's kink
_GRADIENT_ROUNDING = 1e-13  # of the terms that a gradient is the sum of
# Cases take these in turn. Their counts have no common factor, so that 42 cases meet every pair.
_PROX_PATTERNS = ("ordinary", "a zero row and column", "ties", "some zeros", "ordinary", "all zero")
_PROX_LEVELS = (None, 0.0, None, 0.5, None, 0.01, 100.0)  # of the largest entry; None is drawn


@dataclass(frozen=True)
class Case:
    """The `problem` is what shrinks. Any other argument is drawn from it and the seed.

    `optimum` is set where the global optimum of a SPLIT problem is known.
    """

    name: str
    problem: Any
    seed: int = 0
    optimum: float | None = None


@dataclass
class Target:
    """A whole solver, solver(problem). Subclasses test its parts."""

    judge: Judge

    def arguments(self, case: Case) -> Arguments:
        """What the function is called with, in order."""
        return {"problem": case.problem}

    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        """The name and shape of each part of its result."""
        return answer_shapes(arguments["problem"])

    def finding(self, case: Case, arguments: Arguments, answer: Any, explain: bool) -> Finding:
        """How good the answer is."""
        report = self.judge.report(arguments["problem"], answer, explain)
        outcome = report.verdict.value
        error = report.suboptimality[0]
        if report.verdict == Verdict.STATIONARY:
            # Sound local solvers land in different minima, so the excess fails only where all are close.
            report = (
                replace(report, max_excess=inf) if case.optimum is None else compared(report, case.optimum)
            )
            if not report.passed:
                outcome = Outcome.ZERO if report.trivial else Outcome.LOCAL_MINIMUM
                error = report.excess or 0.0
        return Finding(Outcome.PASSED if report.passed else Outcome(outcome), report.summary, error, report)


@dataclass
class BlockUpdate(Target):
    """update(subproblem) for one of SPLIT's blocks, the other two being held at a random point."""

    block: str

    def arguments(self, case: Case) -> Arguments:
        return {"problem": recipes.random_subproblem(case.problem, self.block, case.seed)}


class Gradient(Target):
    """gradient(problem, point): the loss's, in each term. A triple comes as three arguments."""

    def arguments(self, case: Case) -> Arguments:
        point = recipes.random_point(case.problem, case.seed, _POINT_ZEROS)
        if isinstance(point, dict):
            return {"problem": case.problem, "point": point}
        return {"problem": case.problem, **dict(zip(answer_shapes(case.problem), point, strict=True))}

    def finding(self, case: Case, arguments: Arguments, answer: Any, explain: bool) -> Finding:
        problem = case.problem
        point = read_answer(problem, arguments.get("point", arguments))
        # A gradient that cancels to nothing is still known only to the rounding of its terms.
        objectives = problem.objective(problem.zeros()) + problem.objective(point)
        noise = _GRADIENT_ROUNDING * objectives / (max(np.abs(part).max() for part in point.values()) or inf)
        try:
            given = read_answer(problem, answer)
        except ValueError as error:
            return Finding(Outcome.INVALID, f"invalid: {error}")
        return _compare(given, problem.gradient(point), self.judge.tolerance.tol, noise)


@dataclass
class Prox(Target):
    """prox(z, threshold): argmin over x of ½‖x − z‖² + threshold·penalty(x).

    z is the problem's Xᵀy, as in a solver's first step. A term's also takes any `blocks` and `weights`. With
    no term it is SPLIT's ‖x‖_p^r, and takes p and r.
    """

    term: str | None

    def arguments(self, case: Case) -> Arguments:
        problem = case.problem
        if self.term is None:
            z, threshold = _prox_input(problem.correlations(problem.rows.y), case.seed, problem.penalty.r)
            return {"z": z[:, 0], "threshold": threshold, "p": problem.p, "r": problem.penalty.r}
        term = problem.terms[self.term]
        z, threshold = _prox_input(problem.design.correlations(problem.targets)[self.term], case.seed, 1)
        z = z if term.grouping.keys else z[:, 0]
        arguments = {"z": z, "threshold": threshold}
        for name in ("blocks", "weights") if isinstance(term.penalty, SumOfNorms) else ():
            value = getattr(term.penalty, name, None)
            if value is not None:
                arguments[name] = value.reshape(z.shape) if isinstance(term.penalty, L1) else value
        return arguments

    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        return {"x": arguments["z"].shape}

    @np.errstate(over="ignore")  # a user's prox may divide a huge threshold by a floor under a zero norm
    def finding(self, case: Case, arguments: Arguments, answer: Any, explain: bool) -> Finding:
        try:
            x = read_parts(answer, self.shapes(arguments))["x"]
        except ValueError as error:
            return Finding(Outcome.INVALID, f"invalid: {error}")
        z, threshold, *others = arguments.values()
        tol = self.judge.tolerance.tol
        noise = (tol + 8 * EPSILON) * np.abs(z).max() or tol * threshold
        readings = self._readings(case.problem, z, threshold)
        _, right = next(readings)
        if self.term is None:  # the penalty is not convex, so two points far apart can both be best
            p, r = others
            given, best = (
                np.square(each - z).sum() / 2 + threshold * np.linalg.norm(each, p) ** r
                for each in (x, right)
            )
            if given <= best * (1 + max(tol**2, 16 * EPSILON)):
                right = x
        finding = _compare({"x": x}, {"x": right}, 0.0, noise)
        for cause, other in readings if finding.failed else ():
            if other.any() and np.abs(x - other.reshape(x.shape)).max() <= noise:
                return replace(finding, message=f"{finding.message}. It would be right if {cause}")
        return finding

    def _readings(self, problem: Any, z: Array, threshold: float) -> Iterator[tuple[str, Array]]:
        """The right answer, and then what the usual mistakes would give."""
        Z = z.reshape(len(z), -1)
        term: Any = self.term and problem.terms[self.term].with_strength(1.0)
        for cause, factor in (("", 1), ("the threshold were halved", 0.5), ("the threshold were doubled", 2)):
            if term:
                yield cause, term.shrink(Z, factor * threshold).reshape(z.shape)
            else:
                yield cause, prox.norm_power_threshold(z, factor * threshold, problem.p, problem.penalty.r)
        with suppress(Exception):  # not every penalty takes another shape, or has weights
            yield "the groups lay along the other axis", term.shrink(Z.T, threshold).T
        with suppress(Exception):
            yield "the weights were all 1", with_weights(term.penalty, None).prox(Z, threshold)
        yield "each entry were a group", prox.soft_threshold(z, threshold)


def _prox_input(z: Array, seed: int, power: float) -> tuple[Array, float]:
    """z in the seed's pattern, and a threshold to match for a penalty of this degree."""
    random = np.random.default_rng(seed)
    size = np.abs(z).max().item() or 1.0
    match _PROX_PATTERNS[seed % len(_PROX_PATTERNS)]:
        case "a zero row and column":
            z[-1] = z[:, 1:2] = 0.0
        case "ties":
            z = np.round(2 * z / size) * size / 2
        case "some zeros":
            z *= random.random(z.shape) < 0.6
        case "all zero":
            z *= 0.0
    level = _PROX_LEVELS[seed % len(_PROX_LEVELS)]
    return z.copy(), (round(random.random(), 2) if level is None else level) * size ** (2 - power)


def _compare(answer: dict[str, Array], expected: dict[str, Array], tol: float, noise: float) -> Finding:
    """Judge arrays that have one right value, each relative to its largest entry."""
    for name, right in expected.items():
        given = answer[name]
        errors = np.abs(given - right)
        size = np.abs(right).max()
        if errors.max() > tol * size + noise:
            index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            message = f"wrong: {name}{list(index)} is {given[index]:.9g}, but should be {right[index]:.9g}"
            ratio = np.vdot(given, right) / (np.vdot(right, right) or inf)
            if np.count_nonzero(right) > 1 and np.abs(given - ratio * right).max() <= tol * abs(ratio) * size:
                message += f". All of {name} is {ratio:.6g} times the right value"
            return Finding(Outcome.WRONG, message, float(errors.max() / size) if size else inf)
    return Finding(Outcome.PASSED, "right")


def target_named(name: str, scope: Any, judge: Judge) -> Target:
    """What `crosscheck`'s `target` stands for, on the cases of this scope."""
    names = ["solver", "gradient", *SPLIT_TARGETS]
    if not isinstance(scope, SplitScope):
        names += ["hierarchical", *(f"prox-{term.name}" for term in scope.model.terms if term.penalty)]
    choice("target", name, names)
    if name.startswith("prox-"):
        return Prox(judge, None if isinstance(scope, SplitScope) else name.removeprefix("prox-"))
    if name.endswith("gradient"):
        loss = as_loss(scope.loss)
        if not isinstance(loss, SmoothLoss):
            raise ValueError(f"the {loss.name} loss has no gradient to check")
        return Gradient(judge)
    return BlockUpdate(judge, name[-1]) if name.startswith("split-") else Target(judge)
