"""The laws that tie a loss's value, slope, curvature, conjugate and CVXPY expression together.

Each law is a claim about each built-in loss, on drawn targets and fitted values.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.losses import LOSSES, Huber, SmoothLoss
from c2s_cvx.testing.claims import cases, textbook
from c2s_cvx.testing.claims.claim import Claim, Comparison, worst_entry

_ROWS = 30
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
    formulas: textbook.Formulas
    random: np.random.Generator


def _draw(name: str, seed: int) -> _Rows:
    random, loss = np.random.default_rng(seed), LOSSES[name]
    if isinstance(loss, Huber):
        loss = Huber(random.uniform(0.3, 3.0))
    if loss.binary:
        y = random.choice([-1.0, 1.0], _ROWS)
    else:
        y = 2 * random.standard_normal(_ROWS) if loss.of_residual else 1.0 * random.poisson(1.5, _ROWS)
    fitted, other = random.uniform(-1, 1, (2, _ROWS)) * random.choice([0.3, 2.0, 10.0], _ROWS)
    formulas = textbook.formulas(loss, y)
    return _Rows(loss, y, fitted, other, 1 + formulas.value(fitted) + formulas.value(other), formulas, random)


def _value(rows: _Rows) -> Iterator[Comparison]:
    loss, y, fitted, other, scale, formulas, random = rows
    values, share = loss.values(y, fitted), random.random()
    yield worst_entry("the loss", values, "=", formulas.value(fitted), scale)
    yield worst_entry("the loss", values, ">=", 0, scale)
    chord = (1 - share) * values + share * loss.values(y, other)
    yield worst_entry(
        "the loss between", loss.values(y, fitted + share * (other - fitted)), "<=", chord, scale
    )


def _slope(rows: _Rows) -> Iterator[Comparison]:
    loss, y, fitted, other, scale, _, random = rows
    dual = loss.dual(y, fitted)
    for near in (other, fitted + _STEP, fitted - _STEP):  # the last two pin the slope down
        tangent = loss.values(y, fitted) - dual * (near - fitted)
        yield worst_entry("the loss against its tangent", loss.values(y, near), ">=", tangent, scale, 1e-13)
    radius = random.lognormal(-1, 1, _ROWS).clip(max=3.0)
    ends = np.maximum(*(np.abs(loss.dual(y, fitted + side * radius)) for side in (-1, 1)))
    yield worst_entry("the steepest slope nearby", ends, "<=", loss.steepest(y, fitted, dual, radius), scale)


def _curvature(rows: _Rows) -> Iterator[Comparison]:
    loss, y, fitted, other, scale, formulas, _ = rows
    below, at, above = (loss.curvature(y, fitted + side * _STEP) for side in (-1, 0, 1))
    difference = (loss.dual(y, fitted - _STEP) - loss.dual(y, fitted + _STEP)) / (2 * _STEP)
    # Between the two ends, since Huber's curvature jumps.
    yield worst_entry("the slope's change", difference, "<=", np.maximum(below, above), scale, _DIFFERENCE)
    yield worst_entry("the slope's change", difference, ">=", np.minimum(below, above), scale, _DIFFERENCE)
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


def _expression(rows: _Rows) -> Iterator[Comparison]:
    loss, y, fitted, _, scale, _, random = rows
    variable = cp.Variable(_ROWS, value=fitted)
    for weights in (None, random.integers(3, size=_ROWS) * random.lognormal(size=_ROWS)):
        expression = loss.expression(y, variable, weights)
        total = (loss.values(y, fitted) * (1.0 if weights is None else weights)).sum()
        yield Comparison("whether CVXPY finds it convex", expression.is_convex(), "=", 1)
        yield Comparison("the expression's value", expression.value, "=", total, scale.sum())


def _escape(rows: _Rows) -> Iterator[Comparison]:
    loss, y, value = rows.loss, rows.y, rows.formulas.value
    escape = loss.escape(y)
    falling = sum(side * (value(0 * y + side * 2 * _FAR) < value(0 * y + side * _FAR)) for side in (-1, 1))
    yield worst_entry("the direction in which it falls", 0 if escape is None else escape, "=", falling, 1.0)


Law = Callable[[_Rows], Iterator[Comparison]]

_LAWS: tuple[tuple[str, Law, str], ...] = (
    ("value", _value, "`values` is its formula, never negative, and convex."),
    ("slope", _slope, "Minus `dual` is a subgradient, and `steepest` bounds the slopes nearby."),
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
    ("expression", _expression, "`expression` is convex, and its value is the weighted sum of `values`."),
    (
        "escape",
        _escape,
        "`escape` gives the direction, if there is one, in which a row's loss falls for ever.",
    ),
)


def _measure(law: Law, name: str, seed: int) -> Iterator[Comparison]:
    return law(_draw(name, seed))


LAWS = [
    Claim(
        f"{name}-{law}",
        f"this package, {type(loss).__name__}",
        statement,
        partial(_measure, measure, name),
        cases.seeds,
        losses=(name,),
    )
    for name, loss in LOSSES.items()
    for law, measure, statement in _LAWS
    if measure is not _curvature or isinstance(loss, SmoothLoss)
]
