"""A loss and a sum of terms, validated once and immutable: what the solvers and the certificate work on.

Inside the package a problem has one *row* for each target. With a matrix Y that is one for each output of
each row of X, in the order of `Y.ravel()`, and `shaped` turns a vector over them into Y's shape.

`design.fitted` is linear in the weights, and knows nothing of the offset. The methods here that take
`fitted` values add it.
"""

from collections.abc import Mapping
from functools import cached_property
from operator import attrgetter
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.sums import accurate_sum, ones
from c2s_cvx._support.validation import Array, float_array
from c2s_cvx.convex.objective.declaration import bind_terms, naming_term
from c2s_cvx.convex.objective.design import Design
from c2s_cvx.convex.objective.rows import Observations, Rows, dimensions
from c2s_cvx.convex.objective.terms import BoundTerm, Point, Term
from c2s_cvx.losses import Loss, SmoothLoss, as_loss


def _view(path: str) -> Any:
    """A read-only attribute that shows another, such as "data.rows"."""
    return property(attrgetter(path), doc="")


class SumOfTerms:
    """The data and the objective of a `Problem`, without the methods that need a solver.

    `data` is `Observations`, or the `Source` of rows in Dask partitions, which is then also `source`.
    """

    data: Any
    terms: Mapping[str, BoundTerm]
    loss_function: Loss
    loss: str = _view("loss_function.name")
    rows: Rows = _view("data.rows")
    X: Any = _view("data.rows.stored")
    targets: Array = _view("data.targets")
    sample_weight: Array | None = _view("data.sample_weight")
    offset: Array | None = _view("data.offset")
    column_names: tuple[Any, ...] | None = _view("data.column_names")
    n_rows: int = _view("data.n_rows")
    n_features: int = _view("data.n_features")
    n_outputs: int = _view("data.n_outputs")

    def __init__(
        self,
        X: Any,
        y: Any,
        terms: Mapping[str, Term | BoundTerm],
        *,
        loss: str | Loss = "squared",
        sample_weight: Any = None,
        offset: Any = None,
    ) -> None:
        data = Observations.checked(X, y, sample_weight, offset)
        self._hold(data, bind_terms(terms, data), as_loss(loss))
        data.require_suited(self.terms, self.loss_function)

    @classmethod
    def from_parts(
        cls, data: Any, terms: Mapping[str, BoundTerm], loss: Loss, design: Design | None = None
    ) -> Self:
        """A problem from parts that are known to fit together. Nothing is checked, and no array is copied.

        Pass another problem's `design` if the rows, groupings and features are the same: what has been worked
        out about them is then shared.
        """
        problem = cls.__new__(cls)
        problem._hold(data, terms, loss, design)
        return problem

    def _hold(
        self, data: Any, terms: Mapping[str, BoundTerm], loss: Loss, design: Design | None = None
    ) -> None:
        vars(self).update(data=data, terms=MappingProxyType(dict(terms)), loss_function=loss)
        if design is not None:
            vars(self)["design"] = design

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a {type(self).__name__} is immutable; use problem.replace({name}=...)")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_parts, (self.data, dict(self.terms), self.loss_function)

    def replace(self, **changes: Any) -> Self:
        """A problem on the same X and groups, which are shared, with something else changed.

        Parameters
        ----------
        strengths, ridges : mappings from term names to numbers, optional
            New strengths for these terms' penalties, and new ridges.
        y, sample_weight, offset, loss : optional
            As the constructor takes them.
        """
        return self._replaced(dict(self.terms), changes)

    def _replaced(self, terms: dict[str, BoundTerm], changes: dict[str, Any], *others: str) -> Self:
        """`replace`, from terms that already reflect the arguments named in `others`."""
        data = self.data
        known = ("strengths", "ridges", "y", "sample_weight", "offset", "loss", *others)
        for name, value in changes.items():
            validation.choice("the argument to replace", name, known)
            if name in ("y", "sample_weight", "offset"):
                data = data.with_column(name, value)
        for kind, change in (("strengths", BoundTerm.with_strength), ("ridges", BoundTerm.with_ridge)):
            values = changes.get(kind, {})
            if not isinstance(values, Mapping):
                raise ValueError(f"{kind} must be a dictionary from term names to numbers, not {values!r}")
            for name, value in values.items():
                validation.choice(f"a term in {kind}", name, terms)
                with naming_term(name):
                    terms[name] = change(terms[name], value)
        loss = as_loss(changes.get("loss", self.loss_function))
        data.require_suited(terms, loss)
        return self.from_parts(data, terms, loss, None if self.source else self.design)

    @cached_property
    def design(self) -> Design:
        """The linear map from the weights to the fitted values."""
        return Design(self.rows, self.terms)

    @property
    def kept_terms(self) -> dict[str, BoundTerm]:
        """The terms that no infinite strength removes."""
        return {name: term for name, term in self.terms.items() if not term.removed}

    @property
    def source(self) -> Any:
        """Where the rows are, if they are in Dask partitions. Otherwise None."""
        return None if isinstance(self.data, Observations) else self.data

    @property
    def y(self) -> Array:
        """The targets: a vector, or a matrix with a column for each output."""
        return self.shaped(self.targets)

    def shaped(self, rows: Array) -> Array:
        """A vector over the rows, in the shape of y."""
        return rows if self.n_outputs == 1 else self.rows.shaped(rows)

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

    @property
    def row_weights(self) -> Array:
        """The sample weights, or else ones, in an array of the caller's own."""
        return self.weighted(ones(self.n_rows))

    def weighted(self, rows: Array) -> Array:
        """A vector over the rows times the sample weights."""
        return rows if self.sample_weight is None else self.sample_weight * rows

    def unweighted(self, rows: Array) -> Array:
        """A vector over the rows divided by the sample weights, and 0 where they are."""
        weight = self.sample_weight
        return rows if weight is None else rows / np.where(weight > 0, weight, np.inf)

    def total(self, rows: Array) -> float:
        """The weighted sum of a vector over the rows."""
        return accurate_sum(self.weighted(rows))

    def counted(self, fitted: Array) -> Array:
        """Fitted values with 0 on the rows of no weight, where the loss might otherwise overflow."""
        return fitted if self.sample_weight is None else np.where(self.sample_weight > 0, fitted, 0.0)

    def with_offset(self, fitted: Any) -> Any:
        """The design's fitted values, as an array or an expression, plus the offset."""
        return fitted if self.offset is None else fitted + self.offset

    def predictor(self, fitted: Array) -> Array:
        """What the loss is taken of: the design's fitted values plus the offset, on the rows that count."""
        return self.counted(self.with_offset(fitted))

    def loss_at(self, fitted: Array) -> float:
        """The loss of the design's fitted values."""
        return self.total(self.loss_function.values(self.targets, self.predictor(fitted)))

    def dual_at(self, fitted: Array) -> Array:
        """The weighted ν = −∂ℓ/∂f there: twice the residual, for the squared loss."""
        return self.weighted(self.loss_function.dual(self.targets, self.predictor(fitted)))

    def curvature_at(self, fitted: Array) -> Array:
        """The weighted ∂²ℓ/∂f² there."""
        return self.weighted(self.smooth_loss.curvature(self.targets, self.predictor(fitted)))

    def residual_at(self, fitted: Array | float) -> Array:
        """The targets less the offset and these fitted values, for a loss of the residual."""
        return (self.targets if self.offset is None else self.targets - self.offset) - fitted

    def fitted_at(self, point: Point) -> Array:
        """The fitted values as users see them: with the offset, and in the shape of y."""
        return self.shaped(self.with_offset(self.design.fitted(point)))

    def penalty_at(self, point: Point) -> float:
        """The sum of the terms' penalties and ridges."""
        return sum([term.value(point[name]) for name, term in self.terms.items()])

    def objective_at(self, point: Point) -> float:
        """Loss plus penalty, for arrays of the right shapes."""
        return self.loss_at(self.design.fitted(point)) + self.penalty_at(point)


def _weights(name: str, values: Any, shape: tuple[int, int]) -> Array:
    as_vector = 1 in shape and dimensions(values) < 2
    array = float_array(name, np.atleast_1d(values), 1) if as_vector else float_array(name, values, 2)
    fits_as_vector = 1 in shape and array.shape in (shape[::-1], (max(shape),))
    if array.shape != shape and not fits_as_vector:
        hint = ": it looks transposed" * (array.shape[::-1] == shape)
        raise ValueError(f"{name} has shape {array.shape}, but this problem needs {shape}{hint}")
    return array.reshape(shape)
