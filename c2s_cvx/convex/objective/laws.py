"""Testing a user's own penalty before a certificate rests on it.

A norm, its dual norm and its proximal operator determine one another, so a slip in one shows against the
other two. With W = prox(Z, t), the remainder Z − W has dual norm t and pairs with W to t·norm(W).
"""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.penalties import BUILT_IN, Penalty, Shape

# A dual norm that is too small by this share would put a lower bound too high by as much.
_TOLERANCE = 1e-9
_THRESHOLDS = (0.05, 0.6, 0.999)  # shares of the level at which the prox is zero


def require_laws(penalty: Penalty, shape: Shape) -> None:
    """Raise `ValueError`, naming the law, unless the penalty obeys them all on weights of this shape."""
    if type(penalty) in BUILT_IN.values():  # `verify` tests these
        return
    free = penalty.free(shape)
    for Z in _trials(shape):
        Z = Z if free is None else Z * ~free
        for law, left, right, scale in _laws(penalty, Z) if Z.any() else ():
            if not abs(left - right) <= _TOLERANCE * scale:
                raise ValueError(
                    f"{type(penalty).__name__} breaks a law that the certificate needs: {law}. "
                    f"On weights of shape {shape} the two sides are {left:.12g} and {right:.12g}"
                )


def require_expression(penalty: Penalty, shape: Shape) -> None:
    """Raise `ValueError` unless the penalty's CVXPY expression is its norm, on weights of this shape."""
    if type(penalty) in BUILT_IN.values():
        return
    import cvxpy as cp

    W, kind = cp.Variable(shape), type(penalty).__name__
    expression = penalty.expression(W)
    if not (isinstance(expression, cp.Expression) and expression.is_scalar() and expression.is_convex()):
        raise ValueError(f"{kind}.expression must return a scalar expression that CVXPY knows to be convex")
    for Z in _trials(shape):
        W.value = Z
        value, norm = np.asarray(expression.value).item(), penalty.norm(Z.copy())
        if not abs(value - norm) <= _TOLERANCE * norm:
            raise ValueError(
                f"{kind}.expression disagrees with {kind}.norm. "
                f"On weights of shape {shape} they give {value:.12g} and {norm:.12g}"
            )


def _trials(shape: Shape) -> Iterator[Array]:
    """Dense, sparse, uneven, flat and single-entry matrices, at several sizes."""
    random = np.random.default_rng(0)
    yield random.standard_normal(shape)
    yield 1e3 * random.standard_normal(shape) * (random.random(shape) < 0.3)
    yield 1e-3 * random.standard_normal(shape) * np.exp(2 * random.standard_normal(shape))
    yield -np.ones(shape)
    yield 1.0 * (np.arange(shape[0] * shape[1]) == random.integers(shape[0] * shape[1])).reshape(shape)


def _laws(penalty: Penalty, Z: Array) -> Iterator[tuple[str, float, float, float]]:
    """Each law, its two sides, and the size that they are compared on."""
    size, level, largest = penalty.norm(Z.copy()), penalty.dual_norm(Z.copy()), float(np.abs(Z).max())
    yield "a norm and its dual norm are positive and finite", float(0 < size * level < np.inf), 1.0, 1.0
    yield "norm(-3 W) = 3 norm(W)", penalty.norm(-3 * Z), 3 * size, size
    yield "dual_norm(-3 G) = 3 dual_norm(G)", penalty.dual_norm(-3 * Z), 3 * level, level
    beyond = penalty.prox(Z.copy(), level * (1 + _TOLERANCE))
    yield "prox(Z, t) is zero from t = dual_norm(Z) on", float(np.abs(beyond).max()), 0.0, largest
    for share in _THRESHOLDS:
        given, threshold = Z.copy(), share * level
        W = penalty.prox(given, threshold)
        yield "prox leaves its argument as it was", float(np.abs(given - Z).max()), 0.0, 0.0
        yield "prox keeps the shape of its argument", float(np.shape(W) == Z.shape), 1.0, 0.0
        yield "dual_norm(Z - prox(Z, t)) = t", penalty.dual_norm(Z - W), threshold, level
        pairing = float(((Z - W) * W).sum())
        yield "<Z - W, W> = t norm(W) at W = prox(Z, t)", pairing, threshold * penalty.norm(W), level * size
    if penalty.absolute:
        yield "`absolute` is true, so norm(W) = norm(|W|)", size, penalty.norm(np.abs(Z)), size
        yield (
            "`absolute` is true, so dual_norm(G) = dual_norm(|G|)",
            level,
            penalty.dual_norm(np.abs(Z)),
            level,
        )
    if penalty.separable:
        for part in (np.arange(len(Z)) % 2 == 0, np.arange(len(Z)) < len(Z) // 2):
            parts = penalty.norm(Z * part[:, None]) + penalty.norm(Z * ~part[:, None])
            yield "`separable` is true, so the norm is a sum over features", size, parts, size
