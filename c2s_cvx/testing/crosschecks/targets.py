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
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases import recipes
from c2s_cvx.testing.cases.models import TermPattern
from c2s_cvx.testing.cases.scopes import Scope, SplitScope, scope_like
from c2s_cvx.testing.crosschecks.findings import Arguments, Finding, Outcome
from c2s_cvx.testing.crosschecks.suites import Suite, convex_suite, prox_suite, split_suite
from c2s_cvx.testing.verdicts.checking import Judge, read_answer, read_parts
from c2s_cvx.testing.verdicts.report import Verdict
from c2s_cvx.testing.verdicts.split_check import compared

_POINT_ZEROS = 0.15  # the share of a random point that is zero: enough to meet a norm's kink
_GRADIENT_ROUNDING = 1e-13  # of the terms that a gradient is the sum of
_SPLIT_TARGETS = ("split", "split-gradient", "split-A", "split-B", "split-H", "prox-split")


@dataclass(frozen=True)
class Case:
    """The `subject` is what shrinks. Any other argument is drawn from it and the seed.

    `optimum` is set where the global optimum of a SPLIT problem is known.
    """

    name: str
    subject: Any
    seed: int = 0
    optimum: float | None = None


@dataclass
class Target:
    """A whole solver, solver(problem), on the cases of a suite. Subclasses test its parts."""

    suite: Suite
    judge: Judge

    def arguments(self, case: Case) -> Arguments:
        """What the function is called with, in order."""
        return {"problem": case.subject}

    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        """The name and shape of each part of its result."""
        return answer_shapes(arguments["problem"])

    def require(self, case: Case) -> None:
        """Raise if the user's model does not fit the case's shape. A problem has tried its own penalties."""
        if self.judge.reference:
            sizes = {name: W.size for name, W in case.subject.zero_point().items()}
            for variable in self.judge.reference(case.subject).variables():
                if sizes.get(variable.name(), variable.size) != variable.size:
                    raise ValueError(
                        f"reference: variable {variable.name()!r} does not have its term's shape"
                    )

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
        return {"problem": recipes.random_subproblem(case.subject, self.block, case.seed)}


class Gradient(Target):
    """gradient(problem, point): the loss's, in each term. A triple comes as three arguments."""

    def arguments(self, case: Case) -> Arguments:
        point = recipes.random_point(case.subject, case.seed, _POINT_ZEROS)
        if isinstance(point, dict):
            return {"problem": case.subject, "point": point}
        return {"problem": case.subject, **dict(zip(answer_shapes(case.subject), point, strict=True))}

    def finding(self, case: Case, arguments: Arguments, answer: Any, explain: bool) -> Finding:
        problem = case.subject
        point = read_answer(problem, arguments.get("point", arguments))
        try:
            given = read_answer(problem, answer)
        except ValueError as error:
            return Finding(Outcome.INVALID, f"invalid: {error}")
        # A gradient that cancels to nothing is still known only to the rounding of its terms.
        objectives = problem.objective(problem.zeros()) + problem.objective(point)
        noise = _GRADIENT_ROUNDING * objectives / (max(np.abs(part).max() for part in point.values()) or inf)
        return _compare(given, problem.gradient(point), self.judge.tolerance.tol, noise)


@dataclass
class Prox(Target):
    """prox(z, threshold): argmin over x of ½‖x − z‖² + threshold·penalty(x).

    A term's also takes any `blocks` and `weights`. With no term it is SPLIT's ‖x‖_p^r, and takes p and r.
    """

    term: TermPattern | None

    def arguments(self, case: Case) -> Arguments:
        arguments = dict(case.subject)
        z = case.subject["z"]
        if self.term is None or self.term.level is None:
            arguments["z"] = z = z[:, 0]
        if self.term and isinstance(self.term.penalty, SumOfNorms):
            random = np.random.default_rng(case.seed)
            penalty = recipes.draw_penalty(random, self.term, np.zeros(len(z), bool), z.size // len(z))
            for name in ("blocks", "weights"):
                if (value := getattr(penalty, name, None)) is not None:
                    arguments[name] = value.reshape(z.shape) if isinstance(penalty, L1) else value
        return arguments

    def shapes(self, arguments: Arguments) -> dict[str, tuple[int, ...]]:
        return {"x": arguments["z"].shape}

    def require(self, case: Case) -> None:
        self._right(**self.arguments(case))

    def _right(self, z: Array, threshold: float, **others: Any) -> Array:
        if self.term is None:
            return prox.norm_power_threshold(z, threshold, **others)
        penalty: Any = self.term.penalty
        Z = z.reshape(len(z), -1)
        if others:
            penalty = type(penalty)(1.0, **others).for_shape(Z.shape)
        return penalty.prox(np.maximum(Z, 0.0) if self.term.nonnegative else Z, threshold).reshape(z.shape)

    def finding(self, case: Case, arguments: Arguments, answer: Any, explain: bool) -> Finding:
        try:
            x = read_parts(answer, self.shapes(arguments))["x"]
        except ValueError as error:
            return Finding(Outcome.INVALID, f"invalid: {error}")
        z, threshold, *others = arguments.values()
        tol = self.judge.tolerance.tol
        noise = (tol + 8 * EPSILON) * np.abs(z).max() or tol * threshold
        right = self._right(**arguments)
        if self.term is None:  # the penalty is not convex, so two points far apart can both be best
            p, r = others
            given, best = (
                np.square(each - z).sum() / 2 + threshold * np.linalg.norm(each, p) ** r
                for each in (x, right)
            )
            if given <= best * (1 + max(tol**2, 16 * EPSILON)):
                right = x
        finding = _compare({"x": x}, {"x": right}, 0.0, noise)
        for cause, other in self._misreadings(**arguments) if finding.failed else ():
            if other.any() and np.abs(x - other).max() <= noise:
                return replace(finding, message=f"{finding.message}. It would be right if {cause}")
        return finding

    def _misreadings(self, z: Array, threshold: float, **others: Any) -> Iterator[tuple[str, Array]]:
        """What the usual mistakes would give."""
        yield "the threshold were halved", self._right(z, threshold / 2, **others)
        yield "the threshold were doubled", self._right(z, 2 * threshold, **others)
        if z.ndim == 2 and not others:
            with suppress(Exception):  # a user's penalty may raise anything for another shape
                yield "the groups lay along the other axis", self._right(z.T, threshold).T
        if "weights" in others:
            yield "the weights were all 1", self._right(z, threshold, **others | {"weights": None})
        yield "each entry were a group", prox.soft_threshold(z, threshold)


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


def target_named(name: str, example: Any, switches: dict[str, Any], judge: Judge) -> Target:
    """What `crosscheck`'s `target` stands for, on cases like the example."""
    is_split = isinstance(example, SplitProblem)
    terms = () if is_split else scope_like(example, {}).model.terms
    proxes = {f"prox-{term.name}": term for term in terms if term.penalty}
    choice(
        "target", name, ("solver", *["hierarchical"] * (not is_split), "gradient", *proxes, *_SPLIT_TARGETS)
    )
    if name in proxes:
        return Prox(prox_suite(Scope, switches), judge, proxes[name])
    if name == "prox-split":
        exponents = {"p": example.p, "q": example.q} if is_split else {}
        return Prox(prox_suite(SplitScope, exponents | switches), judge, None)

    suite = (split_suite if is_split or name in _SPLIT_TARGETS else convex_suite)(example, switches)
    if name.endswith("gradient"):
        loss = as_loss(suite.scope.loss)
        if not isinstance(loss, SmoothLoss):
            raise ValueError(f"the {loss.name} loss has no gradient to check")
        return Gradient(suite, judge)
    return BlockUpdate(suite, judge, name[-1]) if name.startswith("split-") else Target(suite, judge)
