"""Checking declared terms against the data, and a user's own penalty against its laws.

Every error names the term.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.validation import Array, Indices, frozen, nonnegative_vector
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Observations, Rows
from c2s_cvx.convex.objective.terms import BoundTerm, Term
from c2s_cvx.penalties import BUILT_IN, Penalty, Shape, SumOfNorms, by_label

# A dual norm that is too small by this share would put a lower bound too high by as much.
_TOLERANCE = 1e-9
_THRESHOLDS = (0.05, 0.6, 0.999)  # at which a prox is tried, as shares of the level at which it is zero


@contextmanager
def naming_term(name: str) -> Iterator[None]:
    """Put the term's name before any complaint about bad input."""
    try:
        yield
    except ValueError as error:
        raise type(error)(f"term {name!r}: {error}") from None


def bind_terms(terms: Any, data: Observations) -> dict[str, BoundTerm]:
    """The terms, checked against the data."""
    if not isinstance(terms, Mapping):
        raise ValueError(f"terms must be a dictionary from names to Term objects, not {type(terms).__name__}")
    if not terms:
        raise ValueError('terms is empty: a problem needs at least one, such as {"weights": Term(L1(1.0))}')
    groupings = _Groupings(data.rows)
    bound = {}
    for name, term in terms.items():
        if not isinstance(name, str) or not name:
            raise ValueError(f"a term's name must be text, not {name!r}")
        with naming_term(name):
            if not isinstance(term, (Term, BoundTerm)):
                hint = f": write Term({term!r})" if isinstance(term, Penalty) else ""
                raise ValueError(f"it must be a Term, not {type(term).__name__}{hint}")
            bound[name] = _bind(term, groupings.of(term.by), data)
    return bound


def _bind(term: Term | BoundTerm, grouping: Grouping, data: Observations) -> BoundTerm:
    width = data.n_features
    names = data.column_names or ()
    features = _features(term.features, width, names)
    shape = (width if features is None else len(features), grouping.count)
    if names and features is not None:
        names = tuple(names[column] for column in features)
    validation.require_size("its weights", shape)
    ridge = checked_ridge("ridge", term.ridge, shape[0], names)
    penalty = term.penalty
    validation.choice("nonnegative", term.nonnegative, (False, True))
    if penalty is not None:
        if not isinstance(penalty, Penalty):
            raise ValueError(f"penalty must be a Penalty, such as L1(1.0), not {penalty!r}")
        if isinstance(penalty, SumOfNorms):
            penalty = penalty.in_order_of(names, grouping)
        penalty = penalty.for_shape(shape)
        kind = type(penalty).__name__
        if term.nonnegative and not penalty.absolute:
            raise ValueError(f"nonnegative needs a penalty that depends on sizes alone, and {kind} does not")
        if not isinstance(ridge, float) and not penalty.separable:
            raise ValueError(
                f"a ridge per feature needs a penalty that separates over features; {kind} does not"
            )
        require_laws(penalty, shape)
    strength = penalty.strength if penalty else 0.0
    scales = checked_scales("scales", term.scales, shape[0], names)
    return BoundTerm(grouping, shape, penalty, strength, features, ridge, scales, bool(term.nonnegative))


def checked_ridge(name: str, ridge: Any, n_features: int, names: Sequence[Any]) -> Array | float:
    """A number, or one per feature where they differ."""
    if ridge is None or np.isscalar(ridge):
        return 0.0 if ridge is None else validation.number(name, ridge, zero=True)
    ridges = _per_feature(name, ridge, n_features, names)
    return ridges if ridges.min() < ridges.max() else ridges.item(0)


def checked_scales(name: str, scales: Any, n_features: int, names: Sequence[Any]) -> Array | None:
    """A positive number per feature, or None."""
    if scales is None:
        return None
    scales = _per_feature(name, scales, n_features, names)
    if not scales.all():
        raise ValueError(f"{name} is 0 for feature {scales.argmin()}: scales must be positive")
    return scales


def _per_feature(name: str, values: Any, n_features: int, names: Sequence[Any]) -> Array:
    values = by_label(name, values, names)
    if np.ndim(values) == 1 and len(values) != n_features:
        raise ValueError(f"{name} has {len(values)} entries, but there are {n_features} features")
    return nonnegative_vector(name, values, n_features, "columns")


def _features(features: Any, width: int, column_names: tuple[Any, ...]) -> Indices | None:
    if features is None:
        return None
    if isinstance(features, slice):
        features = range(width)[features]
    given = np.atleast_1d(np.asarray(features, dtype=object)).tolist()
    if len(given) == width and all(isinstance(each, bool | np.bool_) for each in given):
        given = np.flatnonzero(given).tolist()
    if not given:
        raise ValueError("features is empty")
    named = {name: position for position, name in enumerate(column_names)}
    positions: dict[int, None] = {}
    for feature in given:
        position = named.get(feature) if isinstance(feature, str) else feature
        if (
            isinstance(position, bool)
            or not isinstance(position, int | np.integer)
            or not 0 <= position < width
        ):
            names = f", named {', '.join(map(repr, column_names[:8]))}" if column_names else ""
            more = ", …" if column_names and width > 8 else ""
            raise ValueError(f"unknown feature {feature!r}: X has columns 0 to {width - 1}{names}{more}")
        if position in positions:
            raise ValueError(f"feature {feature!r} is listed twice")
        positions[int(position)] = None
    return None if list(positions) == list(range(width)) else frozen(np.array(list(positions), np.intp))


class _Groupings:
    """The groupings of one declaration. Terms that name the same columns share theirs."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.known: dict[tuple[int, ...], Grouping] = {}
        self.columns: dict[int, Grouping] = {}

    def of(self, by: Any) -> Grouping:
        if isinstance(by, Grouping):  # a bound term's, which already tells the outputs apart
            validation.require_length("by", by.index, self.rows.shape[0])
            return by
        several = isinstance(by, tuple) and by and all(map(_is_column, by))
        key = tuple(map(id, by)) if several else (id(by),)
        if key not in self.known:
            if several:
                columns = [self._column(f"by[{place}]", labels) for place, labels in enumerate(by)]
            else:
                columns = [self._column("by", by)]
            self.known[key] = self._by_output(reduce(Grouping.split, columns))
        return self.known[key]

    def _column(self, name: str, labels: Any) -> Grouping:
        n_rows = self.rows.stored.shape[0]
        if labels is None:
            return Grouping.whole(n_rows)
        if id(labels) not in self.columns:
            self.columns[id(labels)] = Grouping.of(name, labels, n_rows)
        return self.columns[id(labels)]

    def _by_output(self, grouping: Grouping) -> Grouping:
        """A grouping of the rows of X, divided by output."""
        if (count := self.rows.repeats) == 1:
            return grouping
        outputs = Grouping(np.arange(self.rows.shape[0]) % count, (np.arange(count),))
        return Grouping(grouping.index.repeat(count), grouping.keys).split(outputs)


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def require_laws(penalty: Penalty, shape: Shape) -> None:
    """Raise `ValueError`, naming the law, unless the penalty obeys them all on weights of this shape.

    A norm, its dual norm and its proximal operator determine one another, so a slip in one shows against the
    other two. With W = prox(Z, t), the remainder Z − W has dual norm t and pairs with W to t·norm(W).
    """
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

    W = cp.Variable(shape)
    kind = type(penalty).__name__
    expression = penalty.expression(W)
    if not (isinstance(expression, cp.Expression) and expression.is_scalar() and expression.is_convex()):
        raise ValueError(f"{kind}.expression must return a scalar expression that CVXPY knows to be convex")
    for Z in _trials(shape):
        W.value = Z
        value = np.asarray(expression.value).item()
        norm = penalty.norm(Z.copy())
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
    draws = random.random(shape)
    yield 1.0 * (draws == draws.max())


def _laws(penalty: Penalty, Z: Array) -> Iterator[tuple[str, float, float, float]]:
    """Each law, its two sides, and the size that they are compared on."""
    size = penalty.norm(Z.copy())
    level = penalty.dual_norm(Z.copy())
    yield "a norm and its dual norm are positive and finite", 0 < size * level < np.inf, 1.0, 1.0
    yield "norm(-3 W) = 3 norm(W)", penalty.norm(-3 * Z), 3 * size, size
    yield "dual_norm(-3 G) = 3 dual_norm(G)", penalty.dual_norm(-3 * Z), 3 * level, level
    beyond = penalty.prox(Z.copy(), level * (1 + _TOLERANCE))
    yield "prox(Z, t) is zero from t = dual_norm(Z) on", abs(beyond).max(), 0.0, abs(Z).max()
    for share in _THRESHOLDS:
        given = Z.copy()
        threshold = share * level
        W = penalty.prox(given, threshold)
        yield "prox leaves its argument as it was", abs(given - Z).max(), 0.0, 0.0
        yield "prox keeps the shape of its argument", np.shape(W) == Z.shape, 1.0, 0.0
        yield "dual_norm(Z - prox(Z, t)) = t", penalty.dual_norm(Z - W), threshold, level
        pairing = float(np.vdot(Z - W, W))
        yield "<Z - W, W> = t norm(W) at W = prox(Z, t)", pairing, threshold * penalty.norm(W), level * size
    if penalty.absolute:
        yield "`absolute` is true, so norm(W) = norm(|W|)", size, penalty.norm(np.abs(Z)), size
        yield "`absolute` is true, so dual_norm(G) = dual_norm(|G|)", level, penalty.dual_norm(abs(Z)), level
    if penalty.separable:
        feature = np.indices(Z.shape)[0]
        for part in (feature % 2 == 0, feature < len(Z) // 2):
            parts = penalty.norm(Z * part) + penalty.norm(Z * ~part)
            yield "`separable` is true, so the norm is a sum over features", size, parts, size
