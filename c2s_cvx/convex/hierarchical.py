"""The hierarchical problem: Eq. 5 of Yang et al., validated once and immutable."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.labels import encode, encode_integers
from c2s_cvx._support.validation import EPSILON, Array, Indices, float_array, frozen, nonnegative_vector
from c2s_cvx.convex.rows.kernels import add_correlations, fitted_values, group_norms
from c2s_cvx.losses import SMOOTH_LOSSES, SmoothLoss

Blocks = tuple[Array, Array, Array]
Lambdas = tuple[float, float, float]


class HierarchicalProblem:
    """Minimise Σ_i ω_i ℓ(y_i, ⟨x_i, θ + p_a + u_t⟩) + λ1‖θ‖₁ + λ2 Σ_l ‖P[l, :]‖₂ + λ3 Σ_t ‖u_t‖₂.

    One row per observation, in any order. A task t is an (attribute, user) pair, and the columns of P
    and U follow sorted label order. Each of `lambdas` may be 0 (no penalty) or infinite (no block).
    `loss` is "squared", (y − f)², or "logistic", log(1 + exp(−y·f)) for y = ±1; ω is `sample_weight`.

    The last three arguments extend the paper's model. With `feature_scales` s, U's penalty is taken of
    u_t / s. `user_ridge` μ adds μ‖u_t / s‖², and `attribute_ridge` μ_l (one number, or one per feature)
    adds μ_l‖P[l, :]‖².
    """

    X: Array
    y: Array
    attribute_index: Indices
    task_index: Indices
    task_attribute: Indices
    lambdas: Lambdas
    sample_weight: Array | None
    loss: str
    loss_function: SmoothLoss
    feature_scales: Array | None
    user_ridge: float
    attribute_ridge: Array | None
    n_rows: int
    n_features: int
    n_attributes: int
    n_tasks: int
    _attribute_labels: np.ndarray
    _user_labels: np.ndarray

    def __init__(
        self,
        X: Any,
        y: Any,
        attribute: Any,
        user: Any,
        lambdas: Sequence[float],
        *,
        sample_weight: Any = None,
        loss: str = "squared",
        feature_scales: Any = None,
        user_ridge: float = 0.0,
        attribute_ridge: Any = None,
    ) -> None:
        X, y = float_array("X", X, 2), float_array("y", y, 1)
        if not X.size:
            raise ValueError(f"X has no {'features' if len(X) else 'rows'}: its shape is {X.shape}")
        attributes, attribute_index = encode("attribute", attribute)
        users, user_index = encode("user", user)
        for name, values in (("y", y), ("attribute", attribute_index), ("user", user_index)):
            validation.require_length(name, values, len(X))
        pairs, task_index = encode_integers(attribute_index * len(users) + user_index)
        task_attribute, task_user = np.divmod(pairs, len(users))
        self.__dict__.update(
            X=X,
            attribute_index=frozen(attribute_index),
            task_index=frozen(task_index),
            task_attribute=frozen(task_attribute),
            n_rows=len(X),
            n_features=X.shape[1],
            n_attributes=len(attributes),
            n_tasks=len(pairs),
            _attribute_labels=attributes,
            _user_labels=users[task_user],
        )
        self._configure(y, lambdas, sample_weight, loss, feature_scales, user_ridge, attribute_ridge)

    def _configure(
        self,
        y: Array,
        lambdas: Any,
        sample_weight: Any,
        loss: str,
        feature_scales: Any,
        user_ridge: Any,
        attribute_ridge: Any,
    ) -> None:
        validation.choice("loss", loss, SMOOTH_LOSSES)
        SMOOTH_LOSSES[loss].check_targets("y", y)
        lambdas = _lambdas(lambdas)
        if sample_weight is not None:
            sample_weight = validation.row_weights(sample_weight, self.n_rows)
        if feature_scales is not None:
            feature_scales = nonnegative_vector("feature_scales", feature_scales, self.n_features, "columns")
            if not feature_scales.all():
                raise ValueError(
                    f"feature_scales is 0 for feature {feature_scales.argmin()}: scales must be positive"
                )
        if attribute_ridge is not None:
            attribute_ridge = nonnegative_vector(
                "attribute_ridge", attribute_ridge, self.n_features, "columns"
            )
            if not attribute_ridge.any():
                attribute_ridge = None
            elif lambdas[1] == 0 and not attribute_ridge.all():
                raise ValueError(
                    f"attribute_ridge is 0 for feature {attribute_ridge.argmin()}: with lambdas[1] = 0 it "
                    "must be positive for every feature or for none"
                )
        self.__dict__.update(
            y=y,
            lambdas=lambdas,
            sample_weight=sample_weight,
            loss=loss,
            loss_function=SMOOTH_LOSSES[loss],
            feature_scales=feature_scales,
            user_ridge=validation.number("user_ridge", user_ridge, zero=True),
            attribute_ridge=attribute_ridge,
        )

    @classmethod
    def from_tasks(
        cls, Xs: Any, ys: Any, lambdas: Sequence[float], *, sample_weight: Any = None, **options: Any
    ) -> Self:
        """Build from ragged lists: `Xs[i][j]` and `ys[i][j]` belong to user j of attribute i.

        `sample_weight` is nested like `ys`. Other options are the constructor's.
        """
        from c2s_cvx.convex.ragged import flatten

        X, y, attribute, user, weights = flatten(Xs, ys, sample_weight)
        return cls(X, y, attribute, user, lambdas, sample_weight=weights, **options)

    def replace(self, **changes: Any) -> Self:
        """A problem on the same X and labels, which are shared, with `y`, `lambdas` or any option changed."""
        names = ("y", "lambdas", "sample_weight", "loss", "feature_scales", "user_ridge", "attribute_ridge")
        for name in changes:
            validation.choice("the argument to replace", name, names)
        if "y" in changes:
            changes["y"] = float_array("y", changes["y"], 1)
            validation.require_length("y", changes["y"], self.n_rows)
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__)
        for derived in ("_lambda_max", "_rounding", "objective_floor"):
            other.__dict__.pop(derived, None)
        other._configure(*(changes.get(name, getattr(self, name)) for name in names))
        return other

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"a HierarchicalProblem is immutable; use problem.replace({name}=...)")

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickling and deep copies drop the read-only flag.
        self.__dict__.update(
            {key: frozen(value) if isinstance(value, np.ndarray) else value for key, value in state.items()}
        )

    def __repr__(self) -> str:
        return (
            f"HierarchicalProblem({self.n_rows} rows, {self.n_features} features, "
            f"{self.n_attributes} attributes, {self.n_tasks} tasks, "
            f"lambdas=({', '.join(f'{value:.6g}' for value in self.lambdas)}), loss={self.loss!r})"
        )

    @cached_property
    def attributes(self) -> tuple[Any, ...]:
        """The attribute of each column of P."""
        labels = self._attribute_labels
        return tuple(labels if labels.dtype.kind in "mM" else labels.tolist())

    @cached_property
    def tasks(self) -> tuple[tuple[Any, Any], ...]:
        """The (attribute, user) pair of each column of U."""
        users = self._user_labels if self._user_labels.dtype.kind in "mM" else self._user_labels.tolist()
        return tuple(zip((self.attributes[index] for index in self.task_attribute), users, strict=True))

    @cached_property
    def first_tasks(self) -> Indices:
        """Each attribute's first task; its tasks are consecutive."""
        return frozen(self.task_attribute.searchsorted(np.arange(self.n_attributes)))

    @cached_property
    def objective_floor(self) -> float:
        """eps·‖y‖²: objectives below it are rounding noise, so relative gaps are taken against it."""
        return EPSILON * self.total(np.square(self.y))

    @property
    def is_extended(self) -> bool:
        """Whether scales or ridges change the paper's penalty."""
        return self.feature_scales is not None or self.attribute_ridge is not None or self.user_ridge > 0

    def zeros(self) -> Blocks:
        """θ, P and U, all zero."""
        d = self.n_features
        return np.zeros(d), np.zeros((d, self.n_attributes)), np.zeros((self.n_tasks, d)).T

    def blocks(self, answer: Any, name: str = "answer") -> Blocks:
        """(θ, P, U) from a triple or a solution, checked to be finite and of the right shapes."""
        parts = (answer.theta, answer.P, answer.U) if hasattr(answer, "theta") else answer
        if not isinstance(parts, tuple | list) or len(parts) != 3:
            raise ValueError(f"{name} must be (theta, P, U) or a Solution, not {type(answer).__name__}")
        d = self.n_features
        shapes = {"theta": (d,), "P": (d, self.n_attributes), "U": (d, self.n_tasks)}
        arrays = []
        for part, (label, shape) in zip(parts, shapes.items(), strict=True):
            arrays.append(float_array(label, part, len(shape)))
            if arrays[-1].shape != shape:
                raise ValueError(f"{label} has shape {arrays[-1].shape}, but this problem needs {shape}")
        return arrays[0], arrays[1], arrays[2]

    def weighted(self, rows: Array) -> Array:
        """A vector over the rows times the sample weights."""
        return rows if self.sample_weight is None else self.sample_weight * rows

    def total(self, rows: Array) -> float:
        """The weighted sum of a vector over the rows."""
        return float(np.add.reduce(self.weighted(rows)))

    def task_weights(self, theta: Array, P: Array, U: Array) -> Array:
        """θ + p_a + u_t, one row per task."""
        weights = np.add(P.T, theta, dtype=np.float64).take(self.task_attribute, axis=0)
        weights += U.T
        return weights

    def fitted(self, theta: Array, P: Array, U: Array) -> Array:
        """⟨x_i, θ + p_a + u_t⟩ for every row."""
        weights, out = self.task_weights(theta, P, U), np.empty(self.n_rows)
        if weights.shape[1] != self.n_features:
            raise ValueError(f"theta has {weights.shape[1]} entries, but X has {self.n_features} columns")
        fitted_values(self.X, self.task_index, weights, out)
        return out

    def correlations(self, vector: Array) -> Blocks:
        """The adjoint of `fitted`: X_tᵀ vector_t summed over all tasks, per attribute, and per task."""
        validation.require_length("the vector", vector, self.n_rows)
        sums = np.zeros((self.n_tasks + self.n_attributes + 1, self.n_features))
        add_correlations(self.X, self.task_index, self.task_attribute, np.array(vector, np.float64), sums)
        return sums[-1], sums[self.n_tasks : -1].T, sums[: self.n_tasks].T

    def dual_at(self, fitted: Array) -> Array:
        """The weighted ν = −∂ℓ/∂f at these fitted values: twice the residual, for the squared loss."""
        return self.weighted(self.loss_function.dual(self.y, fitted))

    def loss_at(self, fitted: Array) -> float:
        """The loss of these fitted values."""
        return self.total(self.loss_function.values(self.y, fitted))

    def group_norms(self, theta: Array, P: Array, U: Array) -> Blocks:
        """What each λ multiplies: |θ_l| and ‖P[l, :]‖ per feature, and ‖u_t / s‖ per task."""
        return self.measure((theta, P, U))[0]

    def dual_norms(self, common: Array, attribute: Array, user: Array) -> Blocks:
        """What each λ bounds in a dual point's `correlations`, group by group."""
        return self.measure((common, attribute, user), dual=True)[0]

    def measure(self, blocks: Blocks, dual: bool = False) -> tuple[Blocks, Lambdas, Lambdas]:
        """`group_norms` or `dual_norms`, with each block's sum and its largest."""
        (theta, P, U), d = blocks, self.n_features
        if not len(theta) == len(P) == len(U) == d:
            raise ValueError(f"theta, P and U must each have {d} rows, one per feature")
        if (scales := self.feature_scales) is not None:
            U = U * scales[:, None] if dual else U / scales[:, None]
        norms = np.empty(2 * d + U.shape[1])
        sums, largest = group_norms(
            np.asarray(theta, float), np.asarray(P, float), np.asarray(U, float), norms
        )
        return (norms[:d], norms[d : 2 * d], norms[2 * d :]), sums, largest

    def penalty(self, theta: Array, P: Array, U: Array) -> float:
        """Ω(θ, P, U), ridges included."""
        norms, sums, _ = self.measure((theta, P, U))
        total = 0.0
        for strength, size in zip(self.lambdas, sums, strict=True):
            total += strength * size if size else 0.0  # ∞ · 0 is 0 here
        if self.attribute_ridge is not None:
            total += float((self.attribute_ridge * np.square(norms[1])).sum())
        if self.user_ridge:
            total += self.user_ridge * float(np.square(norms[2]).sum())
        return total

    def objective(self, theta: Any, P: Any, U: Any) -> float:
        """Loss plus penalty, for θ (features,), P (features, attributes) and U (features, tasks)."""
        blocks = self.blocks((theta, P, U))
        return self.loss_at(self.fitted(*blocks)) + self.penalty(*blocks)

    def gradient(self, theta: Any, P: Any, U: Any) -> Blocks:
        """The gradient of the loss in θ, P and U."""
        return self.correlations(-self.dual_at(self.fitted(*self.blocks((theta, P, U)))))

    def lambda_max(self) -> Lambdas:
        """All three blocks vanish if and only if all three λ are at least these."""
        return self._lambda_max

    @cached_property
    def _lambda_max(self) -> Lambdas:
        return self.measure(self.correlations(self.dual_at(np.zeros(self.n_rows))), dual=True)[2]

    def lipschitz(self, kind: str = "exact") -> float:
        """The Lipschitz constant of `gradient`: "exact", a cheap "tight" bound, or "paper" (Prop. 2)."""
        from c2s_cvx.convex.lipschitz import KINDS

        validation.choice("kind", kind, KINDS)
        return self.loss_function.max_curvature * KINDS[kind](self)

    def free_level(self, lambdas: Lambdas | None = None) -> int | None:
        """The finest block with no penalty at all (0 for θ, 1 for P, 2 for U), if there is one."""
        common, attribute, user = lambdas or self.lambdas
        if user == 0 and not self.user_ridge:
            return 2
        if attribute == 0 and self.attribute_ridge is None:
            return 1
        return 0 if common == 0 else None

    def significant_lambdas(self) -> Lambdas:
        """`lambdas`, with 0 for any so small that rounding in Xᵀν could exceed it."""
        scale = 1.0 if self.feature_scales is None else self.feature_scales.max()
        levels = zip(self.lambdas, (self._rounding, self._rounding, self._rounding * scale), strict=True)
        common, attribute, user = (value if value > level else 0.0 for value, level in levels)
        return common, attribute if self.attribute_ridge is None else self.lambdas[1], user

    @cached_property
    def _rounding(self) -> float:
        longest = np.einsum("ij,ij->j", self.X, self.X).max()
        return 1e-11 * float(np.sqrt(longest * np.square(self.dual_at(np.zeros(self.n_rows))).sum()))


def _lambdas(values: Any) -> Lambdas:
    try:
        common, attribute, user = values
    except (TypeError, ValueError):
        raise ValueError(f"lambdas must be three numbers, for theta, P and U, not {values!r}") from None
    return (
        validation.number("lambdas[0]", common, zero=True, infinite=True),
        validation.number("lambdas[1]", attribute, zero=True, infinite=True),
        validation.number("lambdas[2]", user, zero=True, infinite=True),
    )
