"""The laws that tie together the methods of a penalty, and those of a loss.

Each law is a claim about each built-in penalty, on drawn shapes and summand weights, or about each built-in
loss, on drawn targets and fitted values.
"""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from c2s_cvx._support import conic
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate.gap import ridge_conjugate
from c2s_cvx.convex.objective.declaration import checked_ridge
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.losses import LOSSES, Huber, SmoothLoss
from c2s_cvx.penalties import BUILT_IN, Penalty
from c2s_cvx.testing.cases.models import TermPattern, example_of
from c2s_cvx.testing.cases.recipes import draw_penalty
from c2s_cvx.testing.claims import oracles
from c2s_cvx.testing.claims.cases import seed_claim
from c2s_cvx.testing.claims.claim import Comparison, Law, worst_entry

_CONIC_VALUE = 1e-7  # how far a conic solver's objective may be from the optimum
_CONIC_POINT = 1e-4  # and its point: about the square root of that


def _of_penalty(law: Law, kind: Any, random: np.random.Generator) -> Iterator[Comparison]:
    """Give a law a penalty of strength 1 and a dense matrix, and then one with zeros and ties.

    Half of the penalties that take weights get them. Some of those are 0, unless the law is of the dual norm.
    """
    features, groups = shape = random.integers(1, [6, 5])
    has_free = law not in (_dual_norm, _zero)
    pattern = TermPattern(
        "", example_of(kind), weights=random.random() < 0.5, zero_weights=has_free, scattered_blocks=True
    )
    penalty = draw_penalty(random, pattern, np.zeros(features, bool), groups)
    for W in filter(np.any, [random.standard_normal(shape), random.integers(-2, 3, shape) / 1.0]):
        yield from law(penalty, W, random)


def _minimum(objective: Any, *constraints: Any) -> float:
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    conic.run(problem, conic.DEFAULT_SOLVER)
    return problem.value


def _norm(penalty: Penalty, W: Array, random: np.random.Generator) -> Iterator[Comparison]:
    W = W * 10 ** random.uniform(-8, 8)
    yield Comparison("the norm", penalty.norm(W), "=", oracles.norm(penalty, W))


def _dual_norm(penalty: Penalty, G: Array, random: np.random.Generator) -> Iterator[Comparison]:
    W = cp.Variable(G.shape)
    largest = -_minimum(cp.vdot(G, W), penalty.expression(W) <= 1)
    yield Comparison("the dual norm", penalty.dual_norm(G), "=", largest, tolerance=_CONIC_VALUE)
    yield Comparison("its bound from sizes", penalty.dual_norm_within(abs(G)), ">=", penalty.dual_norm(G))


def is_minimiser(
    closed: Array, W: Any, objective: Any, *constraints: Any, tolerance: float = _CONIC_VALUE
) -> Iterator[Comparison]:
    """A closed form against CVXPY's answer to a problem of about unit size."""
    least = _minimum(objective, *constraints)
    yield Comparison(
        "the distance from CVXPY's answer", np.abs(closed - W.value).max(), "=", 0, 1, _CONIC_POINT
    )
    W.value = closed
    yield Comparison("the objective", objective.value, "<=", least, 1, tolerance)


def _prox(penalty: Penalty, Z: Array, random: np.random.Generator) -> Iterator[Comparison]:
    threshold = random.uniform(0.1, 1.5)
    W = cp.Variable(Z.shape)
    objective = cp.sum_squares(W - Z) / 2 + threshold * penalty.expression(W)
    return is_minimiser(penalty.prox(Z, threshold), W, objective)


def _zero(penalty: Penalty, G: Array, random: np.random.Generator) -> Iterator[Comparison]:
    G = G * 10 ** random.uniform(-8, 8)
    for share in (1 + 1e-9, 1 - 1e-9):
        remains: Any = penalty.prox(G, share * penalty.dual_norm(G)).any()
        yield Comparison(f"whether anything remains at {share} of the dual norm", remains, "=", share < 1)


def _expresses(expression: Any, value: float, scale: float = 0.0) -> Iterator[Comparison]:
    yield Comparison("whether CVXPY finds it convex", expression.is_convex(), "=", 1)
    yield Comparison("the expression's value", expression.value, "=", value, scale)


def _penalty_expression(penalty: Penalty, W: Array, random: np.random.Generator) -> Iterator[Comparison]:
    return _expresses(penalty.expression(cp.Variable(W.shape, value=W)), penalty.norm(W))


def _in_term(penalty: Penalty, Z: Array, random: np.random.Generator) -> Iterator[Comparison]:
    strength, step = random.uniform(0.2, 1.0, 2)
    scales, ridge = random.lognormal(sigma=0.3, size=(2, len(Z), 1))
    if not penalty.separable:
        ridge[:] = ridge[0]
    term = BoundTerm(
        Grouping.whole(1),  # the rows play no part
        Z.shape,
        penalty,
        ridge=checked_ridge("ridge", ridge.ravel(), len(Z), ()),
        scales=scales.ravel(),
        nonnegative=penalty.absolute and random.random() < 0.5,
    ).with_strength(strength)
    W = cp.Variable(Z.shape)
    scaled = cp.multiply(1 / scales, W)
    signs = [W >= 0] * term.nonnegative
    value = strength * penalty.expression(scaled) + cp.sum_squares(cp.multiply(np.sqrt(ridge), scaled))
    closed = term.prox(Z, step)
    yield from is_minimiser(closed, W, cp.sum_squares(scaled - Z / scales) / 2 + step * value, *signs)
    yield Comparison("the term's value", term.value(closed), "=", value.value)
    conjugate = -_minimum(value - cp.vdot(Z, W), *signs)
    yield Comparison("the conjugate", ridge_conjugate(term, Z, 0 * Z), "=", conjugate, 1, _CONIC_VALUE)


# Each law's name, its test, the share of the examples that it takes, and what it says.
_OF_PENALTY = (
    ("norm", _norm, 1.0, "`norm` is its formula, at any scale and with zeros and ties."),
    ("dual-norm", _dual_norm, 0.5, "`dual_norm(G)` is the largest ⟨G, W⟩ over W of norm at most 1."),
    ("prox", _prox, 0.25, "`prox(Z, t)` is the W that CVXPY finds to minimise ½‖W − Z‖² + t·norm(W)."),
    ("zero", _zero, 1.0, "`prox(G, t)` is zero exactly when `dual_norm(G)` is at most t."),
    ("expression", _penalty_expression, 1.0, "`expression` is convex, and its value is `norm`."),
    (
        "term",
        _in_term,
        0.25,
        "With scales, a ridge and any sign constraint, the prox and conjugate are CVXPY's.",
    ),
)


_ROWS = 30  # enough for each sign and size of fitted value to turn up
_STEP = 1e-5  # of a central difference
_DIFFERENCE = 1e-7  # its error: the step squared, plus rounding over the step
_FAR = 50.0  # beyond every drawn target and fitted value


class _Rows(NamedTuple):
    """A loss at drawn rows. `other` is a second set of fitted values, and `scale` each row's size."""

    loss: Any
    y: Array
    fitted: Array
    other: Array
    scale: Array
    formulas: oracles.Formulas
    random: np.random.Generator


def _draw_loss(name: str, random: np.random.Generator) -> _Rows:
    loss = LOSSES[name]
    if isinstance(loss, Huber):
        loss = Huber(random.uniform(0.3, 3.0))
    if loss.binary:
        y = random.choice([-1.0, 1.0], _ROWS)
    else:
        y = 2 * random.standard_normal(_ROWS) if loss.of_residual else 1.0 * random.poisson(1.5, _ROWS)
    fitted, other = random.uniform(-1, 1, (2, _ROWS)) * random.choice([0.3, 2.0, 10.0], _ROWS)
    formulas = oracles.formulas(loss, y)
    return _Rows(loss, y, fitted, other, 1 + formulas.value(fitted) + formulas.value(other), formulas, random)


def _value(rows: _Rows) -> Iterator[Comparison]:
    values = rows.loss.values(rows.y, rows.fitted)
    yield worst_entry("the loss", values, "=", rows.formulas.value(rows.fitted), rows.scale)
    yield worst_entry("the loss", values, ">=", 0, 1)


def _slope(rows: _Rows) -> Iterator[Comparison]:
    loss, y, fitted, other, scale, _, random = rows
    dual = loss.dual(y, fitted)
    for near in (other, fitted + _STEP, fitted - _STEP):  # the last two pin the slope down
        tangent = loss.values(y, fitted) - dual * (near - fitted)
        yield worst_entry("the loss against its tangent", loss.values(y, near), ">=", tangent, scale, 1e-13)
    radius = random.lognormal(-1, 1, _ROWS).clip(max=3.0)
    ends = np.abs([loss.dual(y, fitted - radius), loss.dual(y, fitted + radius)])
    yield worst_entry("the steepest slope nearby", ends, "<=", loss.steepest(y, fitted, dual, radius), scale)


def _curvature(rows: _Rows) -> Iterator[Comparison]:
    loss, y, fitted, other, scale, formulas, _ = rows
    below, at, above = (loss.curvature(y, fitted + side * _STEP) for side in (-1, 0, 1))
    difference = (loss.dual(y, fitted - _STEP) - loss.dual(y, fitted + _STEP)) / (2 * _STEP)
    # Between the two ends, since Huber's curvature jumps.
    nearest = np.median([below, difference, above], axis=0)
    yield worst_entry("the slope's change", difference, "=", nearest, scale, _DIFFERENCE)
    yield worst_entry("the curvature", at, "<=", loss.max_curvature, 1.0)
    direct = formulas.value(other) - formulas.value(fitted) + loss.dual(y, fitted) * (other - fitted)
    yield worst_entry("the divergence", loss.divergence(y, fitted, other - fitted), "=", direct, scale)
    tiny = np.full(_ROWS, 1e-12)  # the formula above would give rounding alone
    yield worst_entry(
        "a tiny step's divergence", loss.divergence(y, fitted, tiny) / tiny**2, "=", at / 2, scale
    )


def _conjugate(rows: _Rows) -> Iterator[Comparison]:
    loss, y, fitted, other, scale, formulas, random = rows
    proposal = loss.dual(y, other) + random.standard_normal(_ROWS)
    dual = np.clip(proposal, formulas.lowest, formulas.highest)
    yield worst_entry("the nearest admissible ν", loss.admissible(y, proposal), "=", dual, scale)
    mismatch = loss.mismatch(y, fitted, dual)
    expected = formulas.value(fitted) - formulas.dual_value(dual) + dual * fitted
    yield worst_entry("the mismatch", mismatch, "=", expected, scale)
    yield worst_entry("the mismatch", mismatch, ">=", 0, scale)
    yield worst_entry(
        "the slope's own mismatch", loss.mismatch(y, fitted, loss.dual(y, fitted)), "=", 0, scale
    )
    yield worst_entry("whether ν can move", loss.mobility(y, dual) > 0, "=", dual == proposal, 1.0)


def _loss_expression(rows: _Rows) -> Iterator[Comparison]:
    loss, y, fitted, _, scale, _, random = rows
    for weights in (None, random.integers(3, size=_ROWS) * random.lognormal(size=_ROWS)):
        total = np.sum(loss.values(y, fitted) * (1.0 if weights is None else weights))
        yield from _expresses(
            loss.expression(y, cp.Variable(_ROWS, value=fitted), weights), total, scale.sum()
        )


def smoothness(name: str, random: np.random.Generator) -> Iterator[Comparison]:
    """The laws of this loss's slope and, unless it has a kink, of its curvature."""
    rows = _draw_loss(name, random)
    yield from _slope(rows)
    if isinstance(rows.loss, SmoothLoss):
        yield from _curvature(rows)


def _escape(rows: _Rows) -> Iterator[Comparison]:
    value = rows.formulas.value
    escape = rows.loss.escape(rows.y)
    falling = sum(side * (value(side * 2 * _FAR) < value(side * _FAR)) for side in (-1, 1))
    yield worst_entry("the direction in which it falls", 0 if escape is None else escape, "=", falling, 1.0)


_OF_LOSS = (
    ("value", _value, "`values` is its formula, and never negative."),
    (
        "slope",
        _slope,
        "The loss is convex with minus `dual` as a subgradient, and `steepest` bounds the slopes nearby.",
    ),
    (
        "curvature",
        _curvature,
        "`curvature` is the second derivative, and `divergence` the rise above a tangent.",
    ),
    (
        "conjugate",
        _conjugate,
        "`mismatch` is ℓ(f) + ℓ*(−ν) + νf on the admissible ν: at least 0, and 0 at `dual`.",
    ),
    (
        "expression",
        _loss_expression,
        "`expression` is convex, and its value is the weighted sum of `values`.",
    ),
    (
        "escape",
        _escape,
        "`escape` gives the direction, if there is one, in which a row's loss falls for ever.",
    ),
)


def _of_loss(law: Any, name: str, random: np.random.Generator) -> Iterator[Comparison]:
    return law(_draw_loss(name, random))


LAWS = [
    seed_claim(
        f"{re.sub(r'(?<=.)(?=[A-Z])', '-', name).lower()}-{law}",  # FeatureL2 is feature-l2
        f"this package, {name}",
        statement,
        share=share,
    )(partial(_of_penalty, measure, kind))
    for name, kind in BUILT_IN.items()
    for law, measure, share, statement in _OF_PENALTY
] + [
    seed_claim(f"{name}-{law}", f"this package, {name.title()}", statement, losses=(name,))(
        partial(_of_loss, measure, name)
    )
    for name, loss in LOSSES.items()
    for law, measure, statement in _OF_LOSS
    if measure is not _curvature or isinstance(loss, SmoothLoss)
]
