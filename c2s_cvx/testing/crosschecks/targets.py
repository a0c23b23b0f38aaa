"""What `crosscheck` can test: how a function is called, and how its result is judged."""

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
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases import recipes
from c2s_cvx.testing.cases.models import with_weights
from c2s_cvx.testing.cases.scopes import SplitScope
from c2s_cvx.testing.crosschecks.findings import Arguments, Case, Finding, Outcome
from c2s_cvx.testing.crosschecks.running import run
from c2s_cvx.testing.verdicts.checking import Judge, read_answer, read_parts
from c2s_cvx.testing.verdicts.report import InvalidAnswerError, Verdict
from c2s_cvx.testing.verdicts.split_check import compared

_RIGHT = Finding(Outcome.PASSED, "right")
_POINT_ZEROS = 0.15  # the share of a random point that is zero: enough to meet a norm's kink
_GRADIENT_ROUNDING = 1e-13  # of the terms that a gradient is the sum of
# Cases take these in turn. Their counts have no common factor, so that 42 cases meet every pair.
_PROX_PATTERNS = ("ordinary", "a zero row and column", "ties", "some zeros", "ordinary", "all zero")
_PROX_LEVELS = (None, 0.0, None, 0.5, None, 0.01, 100.0)  # of the largest entry; None is drawn


@dataclass
class Target:
    """A whole solver, solver(problem). Subclasses test its parts."""

    name: str
    solver: Any
    judge: Judge

    def attempt(self, case: Case, explain: bool = False) -> Finding:
        """Run and judge one case."""
        arguments = self.arguments(case)
        answer = run(self.solver, arguments, self.shapes(arguments))
        try:
            finding = (
                answer if isinstance(answer, Finding) else self.finding(case, arguments, answer, explain)
            )
        except InvalidAnswerError as error:
            finding = Finding(Outcome.INVALID, f"invalid: {error}")
        return replace(finding, case=case.name, arguments=arguments, source=case)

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


class BlockUpdate(Target):
    """update(subproblem) for one of SPLIT's blocks, the other two being held at a random point."""

    def arguments(self, case: Case) -> Arguments:
        return {"problem": recipes.random_subproblem(case.problem, self.name[-1], case.seed)}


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
        return _compare(
            read_answer(problem, answer), problem.gradient(point), self.judge.tolerance.tol, noise
        )


class Prox(Target):
    """prox(z, threshold): argmin over x of ½‖x − z‖² + threshold·penalty(x).

    z is the problem's Xᵀy, as in a solver's first step. A term's also takes any `blocks` and `weights`.
    SPLIT's penalty is ‖x‖_p^r, and takes p and r.
    """

    def arguments(self, case: Case) -> Arguments:
        problem = case.problem
        if isinstance(problem, SplitProblem):
            r = problem.penalty.r
            z, threshold = _prox_input(problem.correlations(problem.rows.y), case.seed, r)
            return {"z": z[:, 0], "threshold": threshold, "p": problem.p, "r": r}
        name = self.name.removeprefix("prox-")
        term = problem.terms[name]
        z, threshold = _prox_input(problem.design.correlations(problem.targets)[name], case.seed, 1)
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
        given = read_parts(answer, self.shapes(arguments))
        z, threshold, *others = arguments.values()
        tol = self.judge.tolerance.tol
        noise = (tol + 8 * EPSILON) * np.abs(z).max() or tol * threshold
        Z = z.reshape(len(z), -1)
        term: Any = None
        if isinstance(case.problem, SplitProblem):
            p, r = others

            def shrink(Z: Array, threshold: float) -> Array:
                return prox.norm_power_threshold(Z.ravel(), threshold, p, r)

            # The penalty is not convex, so two points far apart can both be best.
            value, least = (
                np.square(x - z).sum() / 2 + threshold * np.linalg.norm(x, p) ** r
                for x in (given["x"], shrink(z, threshold))
            )
            if value <= least * (1 + max(tol**2, 16 * EPSILON)):
                return _RIGHT
        else:
            term = case.problem.terms[self.name.removeprefix("prox-")].with_strength(1.0)
            shrink = term.shrink
        finding = _compare(given, {"x": shrink(Z, threshold).reshape(z.shape)}, 0.0, noise)
        mistakes = {
            "the threshold were halved": lambda: shrink(Z, threshold / 2),
            "the threshold were doubled": lambda: shrink(Z, 2 * threshold),
            "the groups lay along the other axis": lambda: shrink(Z.T, threshold).T,
            "the weights were all 1": lambda: with_weights(term.penalty, None).prox(Z, threshold),
            "each entry were a group": lambda: prox.soft_threshold(z, threshold),
        }
        for cause, result in mistakes.items() if finding.failed and given["x"].any() else ():
            with suppress(Exception):  # not every penalty takes another shape, or has weights
                if np.abs(given["x"] - result().reshape(z.shape)).max() <= noise:
                    return replace(finding, message=f"{finding.message}. It would be right if {cause}")
        return finding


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
    return _RIGHT


SPLIT_TARGETS = {
    "split": Target,
    "split-gradient": Gradient,
    "split-A": BlockUpdate,
    "split-B": BlockUpdate,
    "split-H": BlockUpdate,
    "prox-split": Prox,
}


def target_kind(name: str, scope: Any) -> type[Target]:
    """What `crosscheck`'s `target` stands for, on the cases of this scope."""
    kinds = {"solver": Target, "gradient": Gradient} | SPLIT_TARGETS
    if not isinstance(scope, SplitScope):
        kinds |= {"hierarchical": Target} | {
            f"prox-{term.name}": Prox for term in scope.model.terms if term.penalty
        }
    choice("target", name, kinds)
    loss = as_loss(scope.loss)
    if kinds[name] is Gradient and not isinstance(loss, SmoothLoss):
        raise ValueError(f"the {loss.name} loss has no gradient to check")
    return kinds[name]
