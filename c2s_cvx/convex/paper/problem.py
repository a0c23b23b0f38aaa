"""Eq. 5 of Yang et al. as a problem of three terms, under the paper's own names."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from c2s_cvx._support import cluster, validation
from c2s_cvx._support.validation import Array, Indices, frozen
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.objective import lipschitz
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.paper import ragged
from c2s_cvx.convex.paper.three_terms import checked_lambdas, three_groupings, three_terms
from c2s_cvx.convex.partitioned.cells import Cells
from c2s_cvx.convex.partitioned.frames import NumberReader
from c2s_cvx.convex.partitioned.problem import Partitioned, Source, needs_memory, require_partitioned_loss
from c2s_cvx.convex.partitioned.solver import certify_partitioned, zero_levels
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import Loss, as_loss

Blocks = tuple[Array, Array, Array]
Lambdas = tuple[float, float, float]

TERM_NAMES = ("theta", "P", "U")
_PENALTY_OPTIONS = ("lambdas", "feature_scales", "user_ridge", "attribute_ridge")


class HierarchicalProblem(Problem):
    """The model of Yang et al. (2018): common weights, plus an attribute's, plus a user's.

    Minimise Σ_i ω_i ℓ(y_i, ⟨x_i, θ + p_a + u_t⟩) + λ1‖θ‖₁ + λ2 Σ_l ‖P[l, :]‖₂ + λ3 Σ_t ‖u_t‖₂.

    A `Problem` whose terms are "theta", "P" and "U". A task t is an (attribute, user) pair. Wherever a point
    is wanted, (θ, P, U) will do, with θ a vector; answers come in the form given.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (rows, features)
        One row per observation, in any order.
    y : array of shape (rows,)
    attribute, user : arrays of shape (rows,)
        Labels of any sortable kind. The columns of P and U follow sorted label order.
    lambdas : three numbers
        Each may be 0 (no penalty) or infinite (no block).
    sample_weight, loss
        As for `Problem`.
    feature_scales : array of shape (features,), optional
        s. U's penalty is taken of u_t / s.
    user_ridge : float
        μ, which adds μ‖u_t / s‖².
    attribute_ridge : float or array of shape (features,), optional
        μ_l, which adds μ_l‖P[l, :]‖².

    Examples
    --------
    >>> problem = HierarchicalProblem([[1.0]] * 3, [2, 6, 10], ["a"] * 3, [1, 2, 3], lambdas=(1, 100, 1))
    >>> problem.tasks
    (('a', 1), ('a', 2), ('a', 3))
    >>> problem.objective([4.0], [[0.0]], [[-1.5, 1.5, 5.5]])
    13.25
    """

    attribute_index: Indices
    task_index: Indices
    task_attribute: Indices
    lambdas: Lambdas
    feature_scales: Array | None
    user_ridge: float
    attribute_ridge: Array | None
    n_attributes: int
    n_tasks: int

    def __init__(
        self,
        X: Any,
        y: Any,
        attribute: Any,
        user: Any,
        lambdas: Sequence[float],
        *,
        sample_weight: Any = None,
        loss: str | Loss = "squared",
        feature_scales: Any = None,
        user_ridge: float = 0.0,
        attribute_ridge: Any = None,
    ) -> None:
        self._set_rows(Rows.of(X), X)
        self._set_targets(self._checked_y(y), self._checked_weights(sample_weight), as_loss(loss))
        groupings = three_groupings(attribute, user, self.n_rows)
        penalties = lambdas, feature_scales, user_ridge, attribute_ridge
        self._set_terms(three_terms(self.n_features, groupings, *penalties))

    def _terms_with(self, changes: dict[str, Any]) -> dict[str, BoundTerm]:
        """The three terms after any changes to `lambdas`, the scales and the ridges."""
        options = [changes.get(name, getattr(self, name)) for name in _PENALTY_OPTIONS]
        return three_terms(self.n_features, [term.grouping for term in self.terms.values()], *options)

    def _set_terms(self, terms: dict[str, BoundTerm], design: Any = None) -> None:
        super()._set_terms(terms, design)
        self._name_terms()

    def _name_terms(self) -> None:
        theta, P, U = self.terms.values()
        self.__dict__.update(
            attribute_index=P.grouping.index,
            task_index=U.grouping.index,
            task_attribute=U.grouping.parents(P.grouping),
            n_attributes=P.shape[1],
            n_tasks=U.shape[1],
            lambdas=(theta.strength, P.strength, U.strength),
            feature_scales=U.scales,
            user_ridge=U.ridge,
            attribute_ridge=frozen(np.full(self.n_features, P.ridge)) if P.has_ridge else None,
        )

    @classmethod
    def from_tasks(
        cls, Xs: Any, ys: Any, lambdas: Sequence[float], *, sample_weight: Any = None, **options: Any
    ) -> Self:
        """Build from ragged lists: `Xs[i][j]` and `ys[i][j]` belong to user j of attribute i.

        `sample_weight` is nested like `ys`. Other options are the constructor's.
        """
        X, y, attribute, user, weights = ragged.flatten(Xs, ys, sample_weight)
        return cls(X, y, attribute, user, lambdas, sample_weight=weights, **options)

    @staticmethod
    def from_frame(
        frame: Any,
        *,
        target: Any,
        attribute: Any,
        user: Any,
        lambdas: Sequence[float],
        features: Sequence[Any] | None = None,
        sample_weight: Any = None,
        loss: str | Loss = "squared",
        **options: Any,
    ) -> "HierarchicalProblem":
        """Build from the columns of a data frame. The rows of a Dask frame stay in their partitions.

        Parameters
        ----------
        frame : pandas or Dask data frame
            In any order. A Dask frame must give the same rows each time it is computed.
        target, attribute, user : column names
        lambdas : three numbers
        features : list of column names, optional
            Columns of numbers, used as they are. By default all that have no other role.
        sample_weight : column name, optional
        loss : str or Loss
            Over partitions, "squared" or "logistic".
        **options
            `feature_scales`, `user_ridge` and `attribute_ridge`.

        Returns
        -------
        HierarchicalProblem

        Examples
        --------
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"x": [1.0, 2.0], "y": [2.0, 3.0], "topic": "a", "rater": ["ann", "bo"]})
        >>> roles = {"target": "y", "attribute": "topic", "user": "rater"}
        >>> HierarchicalProblem.from_frame(frame, **roles, lambdas=(1, 1, 1)).tasks
        (('a', 'ann'), ('a', 'bo'))
        """
        read = NumberReader.of(frame, features, target, sample_weight, [attribute, user], as_loss(loss))
        problem: HierarchicalProblem
        if cluster.is_dask(frame):
            problem = PartitionedHierarchicalProblem(frame, read, attribute, user, lambdas, **options)
        else:
            (X, y, weights), ids = read(frame), (frame[attribute], frame[user])
            problem = HierarchicalProblem(X, y, *ids, lambdas, sample_weight=weights, loss=loss, **options)
        problem.__dict__["column_names"] = tuple(read.features)
        return problem

    def replace(self, **changes: Any) -> Self:
        """A problem on the same X and labels, which are shared, with `y`, `lambdas` or any option changed.

        `strengths`, a mapping from term names to numbers, changes some of `lambdas`.
        """
        for name in changes:
            validation.choice(
                "the argument to replace",
                name,
                ("y", "sample_weight", "loss", "strengths", *_PENALTY_OPTIONS),
            )
        other = self
        if not changes.keys().isdisjoint(_PENALTY_OPTIONS):
            other = self._copy(type(self))
            other._set_terms(self._terms_with(changes), self.design)
            changes = {name: value for name, value in changes.items() if name not in _PENALTY_OPTIONS}
        return Problem.replace(other, **changes) if changes or other is self else other

    def __repr__(self) -> str:
        return (
            f"HierarchicalProblem({self.n_rows} rows, {self.n_features} features, "
            f"{self.n_attributes} attributes, {self.n_tasks} tasks, "
            f"lambdas=({', '.join(f'{value:.6g}' for value in self.lambdas)}), loss={self.loss!r})"
        )

    @property
    def attributes(self) -> tuple[Any, ...]:
        """The attribute of each column of P."""
        return self.terms["P"].grouping.labels

    @property
    def tasks(self) -> tuple[tuple[Any, Any], ...]:
        """The (attribute, user) pair of each column of U."""
        return self.terms["U"].grouping.labels

    @cached_property
    def first_tasks(self) -> Indices:
        """Each attribute's first task; its tasks are consecutive."""
        return frozen(self.task_attribute.searchsorted(np.arange(self.n_attributes)))

    @property
    def is_extended(self) -> bool:
        """Whether scales or ridges change the paper's penalty."""
        return self.feature_scales is not None or self.attribute_ridge is not None or self.user_ridge > 0

    def _as_mapping(self, answer: Any, name: str) -> Mapping[str, Any]:
        parts = (answer.theta, answer.P, answer.U) if hasattr(answer, "theta") else answer
        if not isinstance(parts, tuple | list) or len(parts) != 3:
            raise ValueError(f"{name} must be (theta, P, U) or a Solution, not {type(answer).__name__}")
        return dict(zip(TERM_NAMES, parts, strict=True))

    def blocks(self, answer: Any, name: str = "answer") -> Blocks:
        """(θ, P, U) from any point, checked to be finite and of the right shapes."""
        return as_blocks(self.point(answer, name))

    def zeros(self) -> Blocks:
        """θ, P and U, all zero."""
        return as_blocks(self.zero_point())

    def fitted(self, theta: Any, P: Any = None, U: Any = None) -> Array:
        """⟨x_i, θ + p_a + u_t⟩ for every row."""
        return super().fitted(_given(theta, P, U))

    def penalty(self, theta: Any, P: Any = None, U: Any = None) -> float:
        """Ω(θ, P, U), ridges included."""
        return super().penalty(_given(theta, P, U))

    def objective(self, theta: Any, P: Any = None, U: Any = None) -> float:
        """Loss plus penalty, for θ (features,), P (features, attributes) and U (features, tasks)."""
        return super().objective(_given(theta, P, U))

    def gradient(self, theta: Any, P: Any = None, U: Any = None) -> Any:
        """The gradient of the loss in θ, P and U: a mapping if one was given, and otherwise a triple."""
        gradient = super().gradient(_given(theta, P, U))
        return gradient if isinstance(theta, Mapping) else as_blocks(gradient)

    def correlations(self, vector: Any) -> Blocks:
        """The adjoint of `fitted`: X_tᵀ vector_t summed over all tasks, per attribute, and per task."""
        return as_blocks(super().correlations(vector))

    def task_weights(self, theta: Array, P: Array, U: Array) -> Array:
        """θ + p_a + u_t, one row per task."""
        weights = np.add(P.T, theta, dtype=np.float64).take(self.task_attribute, axis=0)
        weights += U.T
        return weights

    def lambda_max(self) -> Lambdas:
        """All three blocks vanish if and only if all three λ are at least these."""
        common, attribute, user = self._levels.values()
        return common, attribute, user

    def lipschitz(self, kind: str = "exact") -> float:
        """The Lipschitz constant of `gradient`: "exact", a cheap "tight" bound, or "paper" (Prop. 2)."""
        validation.choice("kind", kind, ("exact", "tight", "paper"))
        if kind != "paper":
            return super().lipschitz(kind)
        factor = 3 * self.n_tasks * (self.n_tasks + self.n_attributes + 1) ** 0.5
        return lipschitz.constant(self, factor * lipschitz.of_term(self, "U"))


class PartitionedHierarchicalProblem(Partitioned, HierarchicalProblem):
    """What `from_frame` makes of a Dask frame. Whatever needs the rows in memory raises `ValueError`."""

    attribute_index = task_index = property(needs_memory)

    def __init__(
        self,
        frame: Any,
        read: NumberReader,
        attribute: Any,
        user: Any,
        lambdas: Sequence[float],
        *,
        feature_scales: Any = None,
        user_ridge: float = 0.0,
        attribute_ridge: Any = None,
    ) -> None:
        require_partitioned_loss(read.loss)
        lambdas, cells = checked_lambdas(lambdas), Cells(frame, [attribute, user])
        width = len(read.features)
        groupings = three_groupings(cells.table[attribute], cells.table[user], len(cells.sizes))
        terms = three_terms(width, groupings, lambdas, feature_scales, user_ridge, attribute_ridge)
        source = Source(frame[list(dict.fromkeys([*read.columns, *cells.ids]))], cells, read, width)
        self.__setstate__({"source": source, "terms": terms, "loss": read.loss})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._name_terms()

    def replace(self, **changes: Any) -> Self:
        """A problem on the same frame, with `lambdas`, `strengths`, the scales or the ridges changed."""
        for name in changes:
            validation.choice(
                "over partitions, the argument to replace", name, ("strengths", *_PENALTY_OPTIONS)
            )
        terms = self._terms_with(changes)
        for name, strength in changes.get("strengths", {}).items():
            validation.choice("a term in strengths", name, terms)
            terms[name] = terms[name].with_strength(strength)
        (other := object.__new__(type(self))).__setstate__(self.__getstate__() | {"terms": terms})
        other.__dict__["column_names"] = self.column_names
        return other

    def certify_partitions(self, answer: Any) -> Certificate:
        """What `c2s_cvx.certify` does for this problem."""
        return certify_partitioned(self, self.point(answer))

    def objective(self, theta: Any, P: Any = None, U: Any = None) -> float:
        """Loss plus penalty, from a pass over the rows."""
        return self.certify_partitions(_given(theta, P, U)).objective

    @cached_property
    def _levels(self) -> dict[str, float]:
        return zero_levels(self.replace(lambdas=(1, 1, 1)))


def as_blocks(point: Point) -> Blocks:
    """(θ, P, U) from a point."""
    return point["theta"][:, 0], point["P"], point["U"]


def as_point(blocks: Blocks) -> Point:
    """A point from (θ, P, U)."""
    return {"theta": blocks[0][:, None], "P": blocks[1], "U": blocks[2]}


def _given(theta: Any, P: Any, U: Any) -> Any:
    return theta if P is None and U is None else (theta, P, U)
