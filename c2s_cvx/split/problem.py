"""The SPLIT problem (Sun et al. 2019, supplement, Eq. 1) and its two equivalent forms."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from c2s_cvx._support.validation import (
    EPSILON,
    MAX_MAGNITUDE,
    Array,
    choice,
    count,
    float_array,
    frozen,
    number,
    require_nonnegative,
    require_size,
)
from c2s_cvx.losses import LOSSES
from c2s_cvx.split.reduction import Penalty
from c2s_cvx.split.rows import read_rows
from c2s_cvx.split.subproblems import Subproblem, build_subproblem


class SplitProblem:
    """minimise Σ_t L(y_t, X_t Θ[:, t] / V) + λ1 Σ|A|^p + λ2 Σ B^q + η‖H‖², with Θ = (A ∘ B) H and B ≥ 0.

    Give one design per task in `Xs` and one vector per task in `ys`, or one matrix for all tasks with `ys`
    of shape (rows, tasks). The columns are V consecutive views of `view_sizes` features. A is (features,
    topics), B (views, topics) and H (topics, tasks). `loss` is "squared" (with no ½), or "logistic" or
    "hinge" for labels ±1. The data are copied.
    """

    def __init__(
        self,
        Xs: Any,
        ys: Any,
        view_sizes: Any,
        n_topics: int = 4,
        lambda1: float = 1.0,
        lambda2: float = 1.0,
        eta: float = 1.0,
        p: int = 1,
        q: int = 2,
        loss: str = "squared",
    ) -> None:
        choice("loss", loss, LOSSES)
        choice("p", p, (1, 2))
        choice("q", q, (1, 2))
        self.loss_function = LOSSES[loss]
        self.rows = read_rows(Xs, ys, self.loss_function)
        self.n_features, self.n_tasks = self.rows.designs[0].shape[1], len(self.rows.tasks)
        self.view_sizes = read_view_sizes(view_sizes, self.n_features)
        self.n_views = len(self.view_sizes)
        self.n_topics = self._read_topics(n_topics)
        sizes = frozen(np.array(self.view_sizes, dtype=np.intp))
        self.penalty = Penalty(sizes, **_read_penalties(lambda1, lambda2, eta), p=int(p), q=int(q))
        # The objective at Θ = 0, and the size below which an objective is rounding error.
        self.null_objective = self.total_loss(np.zeros(len(self.rows.y)))
        self.resolution = max(EPSILON * self.null_objective, float(np.finfo(np.float64).tiny))

    lambda1 = property(lambda self: self.penalty.lambda1, doc="The weight of Σ|A|^p.")
    lambda2 = property(lambda self: self.penalty.lambda2, doc="The weight of Σ B^q.")
    eta = property(lambda self: self.penalty.eta, doc="The weight of ‖H‖².")
    p = property(lambda self: self.penalty.p, doc="The exponent of A.")
    q = property(lambda self: self.penalty.q, doc="The exponent of B.")
    loss = property(lambda self: self.loss_function.name, doc="The name of the loss.")

    @property
    def Xs(self) -> list[Array]:
        """One read-only design per task: the same array repeated, where tasks share it."""
        return list(self.rows.designs) * (self.n_tasks if self.rows.shared else 1)

    @property
    def ys(self) -> list[Array]:
        """One read-only vector of targets per task."""
        return self.rows.split(self.rows.y)

    def __repr__(self) -> str:
        return (
            f"SplitProblem({self.n_tasks} tasks, view_sizes={list(self.view_sizes)}, "
            f"n_topics={self.n_topics}, lambda1={self.lambda1:g}, lambda2={self.lambda2:g}, "
            f"eta={self.eta:g}, p={self.p}, q={self.q}, loss={self.loss!r})"
        )

    def with_penalties(
        self, lambda1: float | None = None, lambda2: float | None = None, eta: float | None = None
    ) -> "SplitProblem":
        """The same data, not copied, under other penalties. Those left out stay as they are."""
        pairs = zip((lambda1, lambda2, eta), (self.lambda1, self.lambda2, self.eta), strict=True)
        other = copy.copy(self)
        other.penalty = replace(
            self.penalty, **_read_penalties(*(old if new is None else new for new, old in pairs))
        )
        return other

    def with_combined_penalty(self, penalty: float) -> "SplitProblem":
        """The same data with λ1 = λ2 = η, such that λ1^(1/p)·λ2^(1/q)·η^(1/2) is `penalty`."""
        each = number("penalty", penalty) ** (1 / (1 / self.p + 1 / self.q + 1 / 2))
        return self.with_penalties(each, each, each)

    def with_topics(self, n_topics: int) -> "SplitProblem":
        """The same data, not copied, with another number of topics."""
        other = copy.copy(self)
        other.n_topics = self._read_topics(n_topics)
        return other

    def _read_topics(self, n_topics: int) -> int:
        n_topics = count("n_topics", n_topics)
        require_size("the factors for n_topics", (max(self.n_features, self.n_tasks, n_topics), n_topics))
        return n_topics

    def shape_of(self, name: str) -> tuple[int, int]:
        """The shape of "A", "B", "H", "W", "rho" or "Theta"."""
        d, V, K, T = self.n_features, self.n_views, self.n_topics, self.n_tasks
        return {"A": (d, K), "W": (d, K), "B": (V, K), "rho": (V, K), "H": (K, T), "Theta": (d, T)}[name]

    def validated(self, name: str, values: Any) -> Array:
        """A finite, read-only copy of the variable `name`, or a ValueError that says what is wrong."""
        array = float_array(name, values, 2)
        if array.shape != self.shape_of(name):
            raise ValueError(f"{name} must have shape {self.shape_of(name)}, not {array.shape}")
        if name in ("B", "rho"):
            require_nonnegative(name, array)
        return array

    def validated_factors(self, A: Any, B: Any, H: Any) -> tuple[Array, Array, Array]:
        """`validated` for all of (A, B, H)."""
        return self.validated("A", A), self.validated("B", B), self.validated("H", H)

    def fitted(self, Theta: Array) -> Array:
        """Every X_t Θ[:, t] / V, task after task."""
        return self.rows.apply(Theta / self.n_views)

    def correlations(self, dual: Array) -> Array:
        """The adjoint of `fitted`: column t is X_tᵀν_t / V."""
        return self.rows.adjoint(dual) / self.n_views

    def total_loss(self, fitted: Array) -> float:
        """The loss of these fitted values, summed over all rows."""
        return float(self.loss_function.values(self.rows.y, fitted).sum())

    def terms(self, A: Any, B: Any, H: Any) -> tuple[float, float, float, float]:
        """The loss, and the penalties on A, B and H."""
        A, B, H = self.validated_factors(A, B, H)
        return self.total_loss(self.fitted((A * self.penalty.expand(B)) @ H)), *self.penalty.terms(A, B, H)

    def objective(self, A: Any, B: Any, H: Any) -> float:
        """Eq. 1."""
        return sum(self.terms(A, B, H))

    def reduced_objective(self, W: Any, H: Any) -> float:
        """Eq. 2: the loss + γ Σ‖w‖_p^r + η‖H‖². It is Eq. 1 at `penalty.factor(W)`."""
        W, H = self.validated("W", W), self.validated("H", H)
        return self._loss_and_ridge(W, H) + float(self.penalty.costs(W).sum())

    def variational_objective(self, W: Any, rho: Any, H: Any) -> float:
        """Eq. 5: the loss + μ1 Σ‖w‖_p^(2r) / ρ + μ2 Σρ + η‖H‖². It is Eq. 2 at `penalty.best_rho(W)`."""
        W, H = self.validated("W", W), self.validated("H", H)
        return self._loss_and_ridge(W, H) + self.subproblem("rho", W=W).objective(rho)

    def _loss_and_ridge(self, W: Array, H: Array) -> float:
        return self.total_loss(self.fitted(W @ H)) + self.eta * float(np.square(H).sum())

    def subproblem(self, block: str, **fixed: Any) -> Subproblem:
        """The convex problem in one block, with the named variables held fixed.

        "A" takes B and H; "B" takes A and H, or W alone; "H" takes A and B; "rho" takes W; and, for
        p = q = 2 only, "W" takes H.
        """
        return build_subproblem(self, block, fixed)


def read_view_sizes(view_sizes: Any, n_features: int) -> tuple[int, ...]:
    """Positive whole numbers that add up to the number of columns."""
    given = float_array("view_sizes", view_sizes, 1)
    sizes = tuple(
        count(f"view_sizes[{view}]", int(size) if size.is_integer() else size)
        for view, size in enumerate(given.tolist())
    )
    if sum(sizes) != n_features:
        raise ValueError(f"view_sizes add up to {sum(sizes)}, but X has {n_features} columns")
    return sizes


def _read_penalties(lambda1: float, lambda2: float, eta: float) -> dict[str, Any]:
    penalties = {"lambda1": lambda1, "lambda2": lambda2, "eta": eta}
    for name, value in penalties.items():
        if number(name, value, zero=True) == 0:
            raise ValueError(
                f"{name} must be above 0: with one factor free, all scale moves into it and the "
                "minimum is never reached"
            )
        if not 1 / MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
            raise ValueError(
                f"{name} must lie between {1 / MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}, not {value}"
            )
    return {name: float(value) for name, value in penalties.items()}
