"""The laws that tie a penalty's norm, dual norm, proximal operator and CVXPY expression together.

Each law is a claim about each built-in penalty, on drawn shapes and summand weights.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from c2s_cvx._support import conic
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate.gap import ridge_conjugate
from c2s_cvx.convex.objective.terms import Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import BUILT_IN, BlockL2, Penalty, SumOfNorms
from c2s_cvx.testing.claims import cases, textbook
from c2s_cvx.testing.claims.claim import Claim, Comparison

_CONIC_VALUE = 1e-7  # how far a conic solver's objective may be from the optimum
_CONIC_POINT = 1e-4  # and its point: about the square root of that


def _draw(kind: Any, random: np.random.Generator, free: bool = True) -> tuple[Penalty, Array, Array]:
    """A penalty of strength 1 and two matrices for it: a dense one, and one with zeros and ties.

    Half of the penalties that take weights get them, and with `free` some of those weights are 0.
    """
    shape = (int(random.integers(1, 6)), int(random.integers(1, 5)))
    arguments = [random.integers(3, size=shape[0])] if kind is BlockL2 else []
    penalty = kind(1.0, *arguments)
    if isinstance(penalty, SumOfNorms) and random.random() < 0.5:
        weights = random.lognormal(sigma=0.5, size=penalty.partition(shape).max() + 1)
        weights[1:] *= random.random(len(weights) - 1) >= 0.3 * free
        penalty = kind(1.0, *arguments, weights=weights)
    return penalty.for_shape(shape), random.standard_normal(shape), random.integers(-2, 3, shape) / 1.0


def _minimum(objective: Any, *constraints: Any) -> float:
    conic.run(problem := cp.Problem(cp.Minimize(objective), list(constraints)), conic.DEFAULT_SOLVER)
    return problem.value


def _norm(kind: Any, random: np.random.Generator) -> Iterator[Comparison]:
    penalty, dense, tied = _draw(kind, random)
    factor = -(10 ** random.uniform(-8, 8))
    for W in (dense, tied, factor * dense):
        yield Comparison("the norm", penalty.norm(W), "=", textbook.norm(penalty, W))
    yield Comparison("norm(cW)", penalty.norm(factor * dense), "=", -factor * penalty.norm(dense))
    yield Comparison(
        "norm(V + W)", penalty.norm(dense + tied), "<=", penalty.norm(dense) + penalty.norm(tied)
    )


def _dual_norm(kind: Any, random: np.random.Generator) -> Iterator[Comparison]:
    penalty, G, tied = _draw(kind, random, free=False)
    W = cp.Variable(G.shape)
    largest = -_minimum(-cp.sum(cp.multiply(G, W)), penalty.expression(W) <= 1)
    yield Comparison("the dual norm", penalty.dual_norm(G), "=", largest, tolerance=_CONIC_VALUE)
    yield Comparison("the dual norm", penalty.dual_norm(tied), "=", textbook.dual_norm(penalty, tied))
    yield Comparison("⟨G, W⟩", float(np.vdot(tied, G)), "<=", penalty.dual_norm(tied) * penalty.norm(G))
    bound = penalty.dual_norm_within(np.abs(G))
    yield Comparison("the dual norm and its bound from sizes", textbook.dual_norm(penalty, G), "<=", bound)


def _is_minimiser(closed: Array, W: Any, objective: Any, *constraints: Any) -> Iterator[Comparison]:
    """A closed form against CVXPY's answer to a problem of about unit size."""
    least = _minimum(objective, *constraints)
    yield Comparison(
        "the distance from CVXPY's answer", np.abs(closed - W.value).max(), "=", 0, 1, _CONIC_POINT
    )
    W.value = closed
    yield Comparison("the objective", objective.value, "<=", least, 1, _CONIC_VALUE)


def _prox(kind: Any, random: np.random.Generator) -> Iterator[Comparison]:
    penalty, *matrices = _draw(kind, random)
    Z, threshold = matrices[random.integers(2)], random.uniform(0.1, 1.5)
    W = cp.Variable(Z.shape)
    objective = cp.sum_squares(W - Z) / 2 + threshold * penalty.expression(W)
    yield from _is_minimiser(penalty.prox(Z, threshold), W, objective)


def _zero(kind: Any, random: np.random.Generator) -> Iterator[Comparison]:
    penalty, *matrices = _draw(kind, random, free=False)
    for G in filter(np.any, matrices):
        G = G * 10 ** random.uniform(-8, 8)
        for side, share, remains in (("above", 1 + 1e-9, 0), ("below", 1 - 1e-9, 1)):
            nonzero = bool(penalty.prox(G, share * penalty.dual_norm(G)).any())
            yield Comparison(f"whether anything remains just {side} the dual norm", nonzero, "=", remains)


def _expression(kind: Any, random: np.random.Generator) -> Iterator[Comparison]:
    penalty, *matrices = _draw(kind, random)
    expression = penalty.expression(W := cp.Variable(matrices[0].shape))
    yield Comparison("whether CVXPY finds it convex", expression.is_convex(), "=", 1)
    for W.value in matrices:
        yield Comparison("the expression's value", expression.value, "=", penalty.norm(W.value))


def _in_term(kind: Any, random: np.random.Generator) -> Iterator[Comparison]:
    penalty, Z, _ = _draw(kind, random)
    (features, groups), (strength, step) = Z.shape, random.uniform(0.2, 1.0, 2)
    scales, ridge = random.lognormal(sigma=0.3, size=(2, features, 1))
    if not penalty.separable:
        ridge[:] = ridge[0]
    declared = Term(
        penalty.with_strength(strength),
        by=np.arange(groups),
        ridge=ridge.ravel(),
        scales=scales.ravel(),
        nonnegative=penalty.absolute and bool(random.integers(2)),
    )
    term = Problem(np.ones((groups, features)), np.ones(groups), {"term": declared}).terms["term"]
    W = cp.Variable(Z.shape)
    scaled, signs = cp.multiply(1 / scales, W), [W >= 0] * term.nonnegative
    value = strength * penalty.expression(scaled) + cp.sum_squares(cp.multiply(np.sqrt(ridge), scaled))
    closed = term.prox(Z, step)
    yield from _is_minimiser(closed, W, cp.sum_squares(scaled - Z / scales) / 2 + step * value, *signs)
    yield Comparison("the term's value", term.value(closed), "=", value.value)
    conjugate = -_minimum(value - cp.sum(cp.multiply(Z, W)), *signs)
    yield Comparison("the conjugate", ridge_conjugate(term, Z, 0 * Z), "=", conjugate, 1, _CONIC_VALUE)


Law = Callable[[Any, np.random.Generator], Iterator[Comparison]]

# Each law's name, its test, the share of the examples that it takes, and what it says.
_LAWS: tuple[tuple[str, Law, float, str], ...] = (
    ("norm", _norm, 1.0, "`norm` is its formula, scales with W, and obeys the triangle inequality."),
    ("dual-norm", _dual_norm, 0.5, "`dual_norm(G)` is the largest ⟨G, W⟩ over W of norm at most 1."),
    ("prox", _prox, 0.5, "`prox(Z, t)` is the W that CVXPY finds to minimise ½‖W − Z‖² + t·norm(W)."),
    ("zero", _zero, 1.0, "`prox(G, t)` is zero exactly when `dual_norm(G)` is at most t."),
    ("expression", _expression, 1.0, "`expression` is convex, and its value is `norm`."),
    (
        "term",
        _in_term,
        0.5,
        "With scales, a ridge and any sign constraint, the prox and conjugate are CVXPY's.",
    ),
)


def _measure(law: Law, kind: type[Penalty], seed: int) -> Iterator[Comparison]:
    return law(kind, np.random.default_rng(seed))


LAWS = [
    Claim(
        f"{re.sub(r'(?<=.)(?=[A-Z])', '-', name).lower()}-{law}",  # FeatureL2 is feature-l2
        f"this package, {name}",
        statement,
        partial(_measure, measure, kind),
        cases.seeds,
        share=share,
    )
    for name, kind in BUILT_IN.items()
    for law, measure, share, statement in _LAWS
]
