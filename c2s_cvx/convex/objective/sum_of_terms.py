"""A loss and a sum of terms, validated once and immutable: what the solvers and the certificate work on."""

from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.validation import Array, float_array, frozen
from c2s_cvx.convex.objective.declaration import bind_terms, naming_term
from c2s_cvx.convex.objective.design import Design
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm, Point, Term
from c2s_cvx.losses import Loss, SmoothLoss, as_loss

_STATE = ("rows", "column_names", "y", "sample_weight", "loss_function")


class SumOfTerms:
    """The data and the objective of a `Problem`, without the methods that need a solver."""

    rows: Rows
    design: Design
    terms: Mapping[str, BoundTerm]
    column_names: tuple[Any, ...] | None
    X: Any
    y: Array
    sample_weight: Array | None
    loss: str
    loss_function: Loss
    n_rows: int
    n_features: int

    def __init__(
        self,
        X: Any,
        y: Any,
        terms: Mapping[str, Term | BoundTerm],
        *,
        loss: str | Loss = "squared",
        sample_weight: Any = None,
    ) -> None:
        self._set_rows(Rows.of(X), X)
        self._set_targets(self._checked_y(y), self._checked_weights(sample_weight), as_loss(loss))
        self._set_terms(bind_terms(terms, self.X.shape, self.column_names))

    def _set_rows(self, rows: Rows, given: Any = None) -> None:
        names = getattr(given, "columns", None)
        n_rows, n_features = rows.matrix.shape
        self.__dict__.update(
            rows=rows,
            X=rows.matrix,
            n_rows=n_rows,
            n_features=n_features,
            column_names=None if names is None else tuple(names),
        )

    def _set_targets(self, y: Array, sample_weight: Array | None, loss: Loss) -> None:
        loss.check_targets("y", y)
        self.__dict__.update(y=y, sample_weight=sample_weight, loss=loss.name, loss_function=loss)

    def _set_terms(self, terms: dict[str, BoundTerm], design: Design | None = None) -> None:
        self.__dict__.update(terms=MappingProxyType(terms), design=design or Design(self.rows, terms))

    def _checked_y(self, y: Any) -> Array:
        y = float_array("y", y, 1)
        validation.require_length("y", y, self.n_rows)
        return y

    def _checked_weights(self, sample_weight: Any) -> Array | None:
        return None if sample_weight is None else validation.row_weights(sample_weight, self.n_rows)

    def _copy(self, kind: type[Any]) -> Any:
        """An object of this kind with the same rows and targets, no terms yet, and nothing cached."""
        other = object.__new__(kind)
        other._set_rows(self.rows)
        other.__dict__.update({name: self.__dict__[name] for name in (*_STATE, "loss")})
        return other

    def replace(self, **changes: Any) -> Self:
        """A problem on the same X and groups, which are shared, with something else changed.

        Parameters
        ----------
        strengths : mapping from term names to numbers, optional
            New strengths for these terms' penalties.
        y, sample_weight, loss : optional
            As the constructor takes them.
        """
        for name in changes:
            validation.choice("the argument to replace", name, ("strengths", "y", "sample_weight", "loss"))
        other = self._copy(type(self))
        other._set_targets(
            self._checked_y(changes["y"]) if "y" in changes else self.y,
            self._checked_weights(changes["sample_weight"])
            if "sample_weight" in changes
            else self.sample_weight,
            as_loss(changes.get("loss", self.loss_function)),
        )
        terms, strengths = dict(self.terms), changes.get("strengths", {})
        if not isinstance(strengths, Mapping):
            raise ValueError(f"strengths must be a dictionary from term names to numbers, not {strengths!r}")
        for name, strength in strengths.items():
            validation.choice("a term in strengths", name, terms)
            with naming_term(name):
                terms[name] = terms[name].with_strength(strength)
        other._set_terms(terms, self.design)
        return other

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} is immutable; use problem.replace({name}=...)")

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in _STATE} | {"terms": dict(self.terms)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set_rows(state["rows"])
        self.__dict__["column_names"] = state["column_names"]
        # Pickling and deep copies drop the read-only flag.
        weights = None if state["sample_weight"] is None else frozen(state["sample_weight"])
        self._set_targets(frozen(state["y"]), weights, state["loss_function"])
        self._set_terms(state["terms"])

    @cached_property
    def groups(self) -> Mapping[str, tuple[Any, ...]]:
        """For each term, the label of each column of its weights, in sorted order."""
        return MappingProxyType({name: term.grouping.labels for name, term in self.terms.items()})

    @property
    def strengths(self) -> dict[str, float]:
        """The strength of each term that has a penalty."""
        return {name: term.strength for name, term in self.terms.items() if term.penalty is not None}

    @property
    def smooth_loss(self) -> SmoothLoss:
        """`loss_function`, for code that needs its curvature."""
        if not isinstance(self.loss_function, SmoothLoss):
            raise ValueError(f'the {self.loss} loss has a kink, so only method="cvxpy" can take it')
        return self.loss_function

    def zero_point(self) -> Point:
        """Zero weights for every term, by name."""
        return {name: np.zeros(term.shape) for name, term in self.terms.items()}

    def point(self, answer: Any, name: str = "answer") -> Point:
        """Each term's weights as a finite (features, groups) array, from a solution or a mapping.

        A vector will do for a term of one group or one feature, and a bare array for a problem of one term.
        """
        answer = getattr(answer, "coefficients", answer)
        if not isinstance(answer, Mapping):
            answer = self._as_mapping(answer, name)
        if answer.keys() != self.terms.keys():
            missing = [f"it lacks {term!r}" for term in self.terms if term not in answer]
            extra = [f"{term!r} is not a term" for term in answer if term not in self.terms]
            raise ValueError(
                f"{name} must have weights for {', '.join(map(repr, self.terms))}, but "
                + " and ".join(missing + extra)
            )
        return {label: _weights(label, answer[label], term.shape) for label, term in self.terms.items()}

    def _as_mapping(self, answer: Any, name: str) -> Mapping[str, Any]:
        if len(self.terms) > 1 or answer is None:
            raise ValueError(
                f"{name} must be a Solution or a dictionary with weights for "
                f"{', '.join(map(repr, self.terms))}, not {type(answer).__name__}"
            )
        return dict.fromkeys(self.terms, answer)

    def weighted(self, rows: Array) -> Array:
        """A vector over the rows times the sample weights."""
        return rows if self.sample_weight is None else self.sample_weight * rows

    def unweighted(self, rows: Array) -> Array:
        """A vector over the rows divided by the sample weights, and 0 where they are."""
        weight = self.sample_weight
        return rows if weight is None else rows / np.where(weight > 0, weight, np.inf)

    def total(self, rows: Array) -> float:
        """The weighted sum of a vector over the rows."""
        return float(np.add.reduce(self.weighted(rows)))

    def counted(self, fitted: Array) -> Array:
        """Fitted values with 0 on the rows of no weight, where the loss might otherwise overflow."""
        return fitted if self.sample_weight is None else np.where(self.sample_weight > 0, fitted, 0.0)

    def dual_at(self, fitted: Array) -> Array:
        """The weighted ν = −∂ℓ/∂f at these fitted values: twice the residual, for the squared loss."""
        return self.weighted(self.loss_function.dual(self.y, self.counted(fitted)))

    def loss_at(self, fitted: Array) -> float:
        """The loss of these fitted values."""
        return self.total(self.loss_function.values(self.y, self.counted(fitted)))

    def penalty_at(self, point: Point) -> float:
        """The sum of the terms' penalties and ridges."""
        total = 0.0
        for name, term in self.terms.items():
            total += term.value(point[name])
        return total

    def objective_at(self, point: Point) -> float:
        """Loss plus penalty, for arrays of the right shapes."""
        return self.loss_at(self.design.fitted(point)) + self.penalty_at(point)


def _weights(name: str, values: Any, shape: tuple[int, int]) -> Array:
    try:
        as_vector = 1 in shape and np.ndim(values) < 2
    except ValueError:  # ragged, which `float_array` puts into words
        as_vector = False
    array = float_array(name, np.atleast_1d(values), 1) if as_vector else float_array(name, values, 2)
    fits_as_vector = 1 in shape and 1 in (*array.shape, 1)[:2] and array.size == max(shape)
    if array.shape != shape and not fits_as_vector:
        hint = ": it looks transposed" * (array.shape[::-1] == shape)
        raise ValueError(f"{name} has shape {array.shape}, but this problem needs {shape}{hint}")
    return array.reshape(shape)
