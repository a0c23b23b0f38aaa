"""Eq. 5 of Yang et al. as a problem of three terms, under the paper's own names."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from c2s_cvx._support import cluster, validation
from c2s_cvx._support.validation import Array, Indices, frozen, number
from c2s_cvx.convex.objective.declaration import checked_ridge, checked_scales
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Observations
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.paper import ragged
from c2s_cvx.convex.partitioned.blocks import Source
from c2s_cvx.convex.partitioned.frames import Cells, NumberReader
from c2s_cvx.convex.problem import Problem
from c2s_cvx.convex.solution import Solution
from c2s_cvx.losses import Loss, as_loss
from c2s_cvx.penalties import L1, FeatureL2, GroupL2

Blocks = tuple[Array, Array, Array]
Lambdas = tuple[float, float, float]

TERM_NAMES = ("theta", "P", "U")
_PENALTY_OPTIONS = ("lambdas", "feature_scales", "user_ridge", "attribute_ridge")


class HierarchicalSolution(Solution):
    """A `Solution` of a `HierarchicalProblem`. θ, P and U need not be unique."""

    problem: "HierarchicalProblem"

    @property
    def theta(self) -> Array:
        """θ, of shape (features,)."""
        return self.coefficients["theta"][:, 0]

    @property
    def P(self) -> Array:
        """P, of shape (features, attributes)."""
        return self.coefficients["P"]

    @property
    def U(self) -> Array:
        """U, of shape (features, tasks)."""
        return self.coefficients["U"]

    @property
    def weights(self) -> Array:
        """θ + p_a + u_t, of shape (features, tasks)."""
        return self.problem.task_weights(self.theta, self.P, self.U).T

    @property
    def nonzeros(self) -> tuple[int, int, int]:
        """How many entries of θ, rows of P and columns of U are not zero."""
        return int(np.count_nonzero(self.theta)), int(self.P.any(axis=1).sum()), int(self.U.any(axis=0).sum())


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
    sample_weight, loss, offset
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

    solution_class = HierarchicalSolution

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
        offset: Any = None,
    ) -> None:
        data = Observations.checked(X, y, sample_weight, offset)
        if data.n_outputs > 1:
            raise ValueError(f"y has {data.n_outputs} columns, and this model has one output. Use a Problem")
        groupings = _groupings(attribute, user, data.n_rows)
        terms = _three_terms(data, groupings, lambdas, feature_scales, user_ridge, attribute_ridge)
        self._hold(data, terms, as_loss(loss))
        data.require_suited(terms, self.loss_function)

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
        read = NumberReader(frame, features, target, sample_weight, [attribute, user], as_loss(loss))
        data: Any
        if cluster.is_dask(frame):
            cells = Cells(frame, [attribute, user])
            data = Source(frame[read.columns], cells, read, len(read.features), tuple(read.features))
            groupings = _groupings(cells.table[attribute], cells.table[user], len(cells.sizes))
        else:
            data = Observations.checked(*read(frame), None)._replace(column_names=tuple(read.features))
            groupings = _groupings(frame[attribute], frame[user], data.n_rows)
        terms = _three_terms(data, groupings, lambdas, **options)
        data.require_suited(terms, read.loss)
        return HierarchicalProblem.from_parts(data, terms, read.loss)

    def replace(self, **changes: Any) -> Self:
        """A problem on the same X and labels, which are shared, with `y`, `lambdas` or any option changed.

        `strengths` is another name for `lambdas`, or a mapping from term names that changes some of them.
        """
        if not isinstance(changes.get("strengths", {}), Mapping):
            changes["lambdas"] = changes.pop("strengths")
        terms = dict(self.terms)
        if not changes.keys().isdisjoint(_PENALTY_OPTIONS):
            options = [changes[name] if name in changes else getattr(self, name) for name in _PENALTY_OPTIONS]
            terms = _three_terms(self.data, [term.grouping for term in terms.values()], *options)
        return self._replaced(terms, changes, *_PENALTY_OPTIONS)

    def cvxpy_model(self) -> Any:
        """A `CvxpyModel` whose variables are also its attributes `theta`, `P` and `U`. θ is a vector."""
        from c2s_cvx.convex.symbolic.model import CvxpyModel

        model: Any = CvxpyModel(self, vectors=["theta"])
        model.theta, model.P, model.U = model.variables.values()
        return model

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

    @property
    def n_attributes(self) -> int:
        """The number of columns of P."""
        return self.terms["P"].shape[1]

    @property
    def n_tasks(self) -> int:
        """The number of columns of U."""
        return self.terms["U"].shape[1]

    @property
    def attribute_index(self) -> Indices:
        """Each row's column of P."""
        return self.design.groupings["P"].index

    @property
    def task_index(self) -> Indices:
        """Each row's column of U."""
        return self.design.groupings["U"].index

    @property
    def task_attribute(self) -> Any:
        """Each task's column of P."""
        return self.terms["U"].grouping.parents(self.terms["P"].grouping)

    @property
    def lambdas(self) -> Any:
        """(λ1, λ2, λ3)."""
        return tuple(self.strengths.values())

    @property
    def feature_scales(self) -> Array | None:
        """s, or None."""
        return self.terms["U"].scales

    @property
    def user_ridge(self) -> Any:
        """μ."""
        return self.terms["U"].ridge

    @property
    def attribute_ridge(self) -> Array | None:
        """μ_l for each feature, or None."""
        return frozen(np.full(self.n_features, self.terms["P"].ridge)) if self.terms["P"].has_ridge else None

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
        return self._max_curvature() * factor * self._term_squared_norm("U")


def _groupings(attribute: Any, user: Any, n_rows: int) -> tuple[Grouping, Grouping, Grouping]:
    """All rows, the attributes and the tasks."""
    attributes = Grouping.of("attribute", attribute, n_rows)
    return Grouping.whole(n_rows), attributes, attributes.split(Grouping.of("user", user, n_rows))


def three_numbers(name: str, values: Any, infinite: bool = True) -> tuple[float, ...]:
    """A number of at least 0 for each of θ, P and U."""
    try:
        common, attribute, user = values
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be three numbers, for theta, P and U, not {values!r}") from None
    return tuple(
        number(f"{name}[{index}]", value, zero=True, infinite=infinite)
        for index, value in enumerate((common, attribute, user))
    )


def _three_terms(
    data: Observations | Source,
    groupings: Sequence[Grouping],
    lambdas: Any,
    feature_scales: Any = None,
    user_ridge: Any = 0.0,
    attribute_ridge: Any = None,
) -> dict[str, BoundTerm]:
    """The terms "theta", "P" and "U", from arguments that are checked here."""
    common, attribute, user = three_numbers("lambdas", lambdas)
    width = data.n_features
    names = data.column_names or ()
    attribute_ridge = checked_ridge("attribute_ridge", attribute_ridge, width, names)
    user_ridge = number("user_ridge", user_ridge, zero=True)
    scales = checked_scales("feature_scales", feature_scales, width, names)
    whole, attributes, tasks = groupings
    validation.require_size("U", (width, tasks.count))
    return {
        "theta": BoundTerm(whole, (width, 1), L1(common), common),
        "P": BoundTerm(
            attributes, (width, attributes.count), FeatureL2(attribute), attribute, ridge=attribute_ridge
        ),
        "U": BoundTerm(tasks, (width, tasks.count), GroupL2(user), user, ridge=user_ridge, scales=scales),
    }


def as_blocks(point: Point) -> Blocks:
    """(θ, P, U) from a point."""
    return point["theta"][:, 0], point["P"], point["U"]


def _given(theta: Any, P: Any, U: Any) -> Any:
    return theta if P is None and U is None else (theta, P, U)
