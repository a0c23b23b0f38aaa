"""Checking declared terms against the data. Every error names the term."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.validation import Array, Indices, frozen, nonnegative_vector
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.laws import require_laws
from c2s_cvx.convex.objective.terms import BoundTerm, Term
from c2s_cvx.penalties import Penalty


@contextmanager
def naming_term(name: str) -> Iterator[None]:
    """Put the term's name before any complaint about bad input."""
    try:
        yield
    except ValueError as error:
        raise type(error)(f"term {name!r}: {error}") from None


def bind_terms(
    terms: Any, shape: tuple[int, int], column_names: tuple[Any, ...] | None
) -> dict[str, BoundTerm]:
    """The terms, checked against an X of this shape."""
    if not isinstance(terms, Mapping):
        raise ValueError(f"terms must be a dictionary from names to Term objects, not {type(terms).__name__}")
    if not terms:
        raise ValueError('terms is empty: a problem needs at least one, such as {"weights": Term(L1(1.0))}')
    groupings = _Groupings(shape[0])
    bound = {}
    for name, term in terms.items():
        if not isinstance(name, str) or not name:
            raise ValueError(f"a term's name must be text, not {name!r}")
        with naming_term(name):
            if not isinstance(term, Term | BoundTerm):
                hint = f": write Term({term!r})" if isinstance(term, Penalty) else ""
                raise ValueError(f"it must be a Term, not {type(term).__name__}{hint}")
            features = _features(term.features, shape[1], column_names)
            bound[name] = _bind(term, groupings.of(term.by), features, shape[1])
    return bound


def _bind(term: Term | BoundTerm, grouping: Grouping, features: Indices | None, width: int) -> BoundTerm:
    shape = (width if features is None else len(features), grouping.count)
    validation.require_size("its weights", shape)
    ridge, penalty = checked_ridge("ridge", term.ridge, shape[0]), term.penalty
    validation.choice("nonnegative", term.nonnegative, (False, True))
    if penalty is not None:
        if not isinstance(penalty, Penalty):
            raise ValueError(f"penalty must be a Penalty, such as L1(1.0), not {penalty!r}")
        penalty, kind = penalty.for_shape(shape), type(penalty).__name__
        if term.nonnegative and not penalty.absolute:
            raise ValueError(f"nonnegative needs a penalty that depends on sizes alone, and {kind} does not")
        if not isinstance(ridge, float) and not penalty.separable:
            raise ValueError(
                f"a ridge per feature needs a penalty that separates over features; {kind} does not"
            )
        require_laws(penalty, shape)
    strength = penalty.strength if penalty else 0.0
    scales = checked_scales("scales", term.scales, shape[0])
    return BoundTerm(grouping, shape, penalty, strength, features, ridge, scales, bool(term.nonnegative))


def checked_ridge(name: str, ridge: Any, n_features: int) -> Array | float:
    """A number, or one per feature where they differ."""
    if ridge is None or np.isscalar(ridge):
        return 0.0 if ridge is None else validation.number(name, ridge, zero=True)
    ridges = _per_feature(name, ridge, n_features)
    return ridges if ridges.min() < ridges.max() else ridges.item(0)


def checked_scales(name: str, scales: Any, n_features: int) -> Array | None:
    """A positive number per feature, or None."""
    if scales is None:
        return None
    scales = _per_feature(name, scales, n_features)
    if not scales.all():
        raise ValueError(f"{name} is 0 for feature {scales.argmin()}: scales must be positive")
    return scales


def _per_feature(name: str, values: Any, n_features: int) -> Array:
    if np.ndim(values) == 1 and len(values) != n_features:
        raise ValueError(f"{name} has {len(values)} entries, but there are {n_features} features")
    return nonnegative_vector(name, values, n_features, "columns")


def _features(features: Any, width: int, column_names: tuple[Any, ...] | None) -> Indices | None:
    if features is None:
        return None
    if isinstance(features, slice):
        features = range(width)[features]
    given = np.atleast_1d(np.asarray(features, dtype=object)).tolist()
    if len(given) == width and all(isinstance(each, bool | np.bool_) for each in given):
        given = np.flatnonzero(given).tolist()
    if not given:
        raise ValueError("features is empty")
    named = {name: position for position, name in enumerate(column_names or ())}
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
    """The groupings of one declaration. A column that several terms name is encoded once."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows
        self.known: dict[tuple[int, ...], Grouping] = {}

    def of(self, by: Any) -> Grouping:
        several = isinstance(by, tuple) and by and all(map(_is_column, by))
        columns = by if several else (by,)
        key = tuple(map(id, columns))
        if key not in self.known:
            names = [f"by[{place}]" for place in range(len(columns))] if several else ["by"]
            self.known[key] = reduce(Grouping.split, map(self._column, names, columns))
        return self.known[key]

    def _column(self, name: str, labels: Any) -> Grouping:
        if (key := (id(labels),)) not in self.known:
            if isinstance(labels, Grouping):
                validation.require_length(name, labels.index, self.n_rows)
                self.known[key] = labels
            else:
                whole = labels is None
                self.known[key] = (
                    Grouping.whole(self.n_rows) if whole else Grouping.of(name, labels, self.n_rows)
                )
        return self.known[key]


def _is_column(value: Any) -> bool:
    return isinstance(value, Grouping) or (hasattr(value, "__len__") and not isinstance(value, str | bytes))
