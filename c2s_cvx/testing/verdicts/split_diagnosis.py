"""Why a SPLIT answer is wrong: a nearby problem for which a certificate shows it right."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import FitSubproblem
from c2s_cvx.testing.verdicts.diagnosis import other_strengths
from c2s_cvx.testing.verdicts.mistakes import loss_factors
from c2s_cvx.testing.verdicts.report import Diagnosis, listed


def penalties_of(problem: SplitProblem) -> tuple[float, float, float]:
    """(λ1, λ2, η)."""
    return problem.lambda1, problem.lambda2, problem.eta


def implied_weight(subproblem: FitSubproblem, x: Array) -> float:
    """The penalty's weight at which rescaling x gains nothing."""
    size = subproblem.power * subproblem.penalty(x) / subproblem.weight
    return float(-(subproblem.gradient(x) * x).sum() / size) if size else subproblem.weight


def diagnose(
    problem: SplitProblem, solves: Callable[[SplitProblem], bool], estimate: list[float]
) -> list[Diagnosis]:
    """The nearby problems that the answer `solves`. `estimate` is tried if no named mistake fits."""
    found, given = [], penalties_of(problem)
    for cause, description, penalties in _other_penalties(problem):
        with suppress(ValueError):  # penalties out of range
            if solves(other := problem.with_penalties(*penalties)):
                text = f"It is right if {description}: that is, for the penalties {listed(penalties)}."
                found.append(Diagnosis(cause, text, penalties_of(other)))
    for cause, description, other in _other_problems(problem):
        with suppress(ValueError):  # W given H is convex for one pair of exponents only
            if all(cause != earlier.cause for earlier in found) and solves(other):
                found.append(Diagnosis(cause, f"It is right if {description}."))
    if not any(diagnosis.lambdas for diagnosis in found):
        with suppress(ValueError):
            if solves(other := problem.with_penalties(*estimate)):
                found.append(other_strengths(["lambda1", "lambda2", "eta"], given, penalties_of(other)))
    return found


def _other_penalties(problem: SplitProblem) -> Iterator[tuple[str, str, Any]]:
    penalties, powers = np.array(penalties_of(problem)), np.array([problem.p, problem.q, 2])
    for cause, description, factor in loss_factors(len(problem.rows.y), problem.n_tasks):
        yield cause, description, factor * penalties
    yield "halved squares", "the loss and every squared penalty have a factor of 1/2", 2 * penalties / powers
    yield "penalty order", "lambda1 and lambda2 are swapped", penalties[[1, 0, 2]]


def _other_problems(problem: SplitProblem) -> Iterator[tuple[str, str, Any]]:
    if problem.n_views > 1:
        scaled = {id(X): X * problem.n_views for X in problem.rows.designs}  # a shared design stays shared
        yield (
            "no 1/V",
            "predictions are not divided by the number of views",
            problem.replace(Xs=[scaled[id(X)] for X in problem.Xs]),
        )
    for p, q in ((3 - problem.p, problem.q), (problem.p, 3 - problem.q), (3 - problem.p, 3 - problem.q)):
        yield "other exponents", f"p = {p} and q = {q}", problem.replace(p=p, q=q)
