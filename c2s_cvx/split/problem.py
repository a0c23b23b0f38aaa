"""SPLIT's data and objective (Sun et al. 2019, supplement, Eqs. 1, 2 and 5)."""

import copy
import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from c2s_cvx._support.validation import (
    MAX_MAGNITUDE,
    Array,
    Indices,
    choice,
    count,
    float_array,
    frozen,
    number,
    require_nonnegative,
    require_size,
)
from c2s_cvx.losses import Hinge, Logistic, Loss, SmoothLoss, Squared
from c2s_cvx.split.penalty import Factors, SplitPenalty
from c2s_cvx.split.rows import TaskRows, read_rows, read_view_sizes
from c2s_cvx.split.subproblems import Evaluation, Subproblem, build_subproblem

SPLIT_LOSSES: dict[str, Loss] = {loss.name: loss for loss in (Squared(), Logistic(), Hinge())}
_FLATTEST = 1e-20  # the least curvature of a row, so that Newton steps stay finite
_STRENGTHS = {"A": "lambda1", "B": "lambda2", "H": "eta"}


class SplitProblem:
    """Multi-view, multi-task learning by multiplicative sparse feature decomposition (Sun et al. 2019).

    ::

        minimise  Σ_t L(y_t, X_t Θ[:, t] / V) + λ1 Σ|A|^p + λ2 Σ B^q + η‖H‖²      Θ = (A ∘ B) H,  B ≥ 0

    A is (features, topics), B (views, topics) and H (topics, tasks). The problem is not convex.

    Parameters
    ----------
    Xs : list of (rows, features) arrays, or one such array
        One design per task, or one for all tasks. The data are copied.
    ys : list of vectors, or a (rows, tasks) array
        One vector of targets for each design, or one column per task for a single design.
    view_sizes : sequence of int
        The number of consecutive columns in each of the V views.
    n_topics : int, default 4
        The number of columns of A and B.
    lambda1, lambda2, eta : float, default 1
        The positive weights of the penalties on A, B and H.
    p, q : {1, 2}, default 1 and 2
        The exponents of the penalties on A and B.
    loss : {"squared", "logistic", "hinge"} or the loss object, default "squared"
        The squared loss has no ½. The other two need labels ±1.
    sample_weight : optional
        Weights of the rows' losses, shaped like `ys`; with a single design, one vector may serve all tasks.
        A weight of 0 leaves a target out.

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> problem = c2s.SplitProblem([[1.0]], [4.0], view_sizes=[1], n_topics=1)
    >>> round(c2s.solve(problem).objective, 4)
    5.5258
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
        loss: str | Loss = "squared",
        *,
        sample_weight: Any = None,
    ) -> None:
        name = loss.name if isinstance(loss, Loss) else loss
        choice("loss", name, SPLIT_LOSSES)
        choice("p", p, (1, 2))
        choice("q", q, (1, 2))
        self.loss_function = SPLIT_LOSSES[name]
        self.rows = read_rows(Xs, ys, self.loss_function, sample_weight)
        self.n_features = self.rows.designs[0].shape[1]
        self.n_tasks = len(self.rows.tasks)
        self.view_sizes = read_view_sizes(view_sizes, self.n_features)
        self.n_views = len(self.view_sizes)
        self.n_topics = self._read_topics(n_topics)
        strengths = _read_strengths(lambda1=lambda1, lambda2=lambda2, eta=eta)
        sizes = frozen(np.array(self.view_sizes, dtype=np.intp))
        self.penalty = SplitPenalty(sizes, **strengths, p=int(p), q=int(q))
        self.null_objective = self.total_loss(np.zeros(len(self.rows.y)))  # at Θ = 0

    lambda1 = property(lambda self: self.penalty.lambda1, doc="The weight of Σ|A|^p.")
    lambda2 = property(lambda self: self.penalty.lambda2, doc="The weight of Σ B^q.")
    eta = property(lambda self: self.penalty.eta, doc="The weight of ‖H‖².")
    p = property(lambda self: self.penalty.p, doc="The exponent of A.")
    q = property(lambda self: self.penalty.q, doc="The exponent of B.")
    loss = property(lambda self: self.loss_function.name, doc="The name of the loss.")

    @property
    def Xs(self) -> list[Array]:
        """One read-only design per task: the same array repeated, where tasks share it."""
        return self.rows.task_designs

    @property
    def ys(self) -> list[Array]:
        """One read-only vector of targets per task."""
        return self.rows.split(self.rows.y)

    @property
    def sample_weight(self) -> list[Array] | None:
        """One read-only vector of weights per task, if any were given."""
        return None if self.rows.weights is None else self.rows.split(self.rows.weights)

    @property
    def is_least_squares(self) -> bool:
        """Whether the loss is squared, so that rows can be compressed."""
        return self.loss_function.quadratic

    def __repr__(self) -> str:
        return (
            f"SplitProblem({self.n_tasks} tasks, view_sizes={list(self.view_sizes)}, "
            f"n_topics={self.n_topics}, lambda1={self.lambda1:g}, lambda2={self.lambda2:g}, "
            f"eta={self.eta:g}, p={self.p}, q={self.q}, loss={self.loss!r})"
        )

    def replace(self, *, strengths: Mapping[str, float] | None = None, **changes: Any) -> Self:
        """This problem with some arguments changed.

        Parameters
        ----------
        strengths : mapping, optional
            New penalties by the factor they weigh: "A" for λ1, "B" for λ2 and "H" for η.
        **changes
            Any arguments of the constructor. The rows are shared, not copied, if only the penalties and
            `n_topics` change.

        Returns
        -------
        SplitProblem

        Examples
        --------
        >>> from c2s_cvx import SplitProblem
        >>> problem = SplitProblem([[1.0]], [4.0], [1]).replace(n_topics=2, strengths={"H": 5})
        >>> problem.n_topics, problem.eta
        (2, 5.0)
        """
        for factor, strength in (strengths or {}).items():
            choice("a key of strengths", factor, _STRENGTHS)
            changes[_STRENGTHS[factor]] = strength
        if changes.keys() <= {"n_topics", *_STRENGTHS.values()}:
            other = copy.copy(self)
            other.n_topics = self._read_topics(changes.pop("n_topics", self.n_topics))
            other.penalty = dataclasses.replace(self.penalty, **_read_strengths(**changes))
            return other
        names = tuple(inspect.signature(SplitProblem).parameters)
        for name in changes:
            choice("an argument of replace", name, names)
        return type(self)(**{name: getattr(self, name) for name in names} | changes)

    def with_penalties(
        self, lambda1: float | None = None, lambda2: float | None = None, eta: float | None = None
    ) -> Self:
        """The same data, not copied, under other penalties. Those left out stay as they are."""
        given = zip("ABH", (lambda1, lambda2, eta), strict=True)
        return self.replace(strengths={factor: value for factor, value in given if value is not None})

    def with_combined_penalty(self, penalty: float) -> Self:
        """The same data with λ1 = λ2 = η, such that λ1^(1/p)·λ2^(1/q)·η^(1/2) is `penalty`."""
        each = number("penalty", penalty) ** (1 / (1 / self.p + 1 / self.q + 1 / 2))
        return self.with_penalties(each, each, each)

    def with_topics(self, n_topics: int) -> Self:
        """The same data, not copied, with another number of topics."""
        return self.replace(n_topics=n_topics)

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

    def validated_factors(self, A: Any, B: Any = None, H: Any = None) -> Factors:
        """`validated` for a point: A, B and H, or one tuple of them, or a mapping from their names."""
        given = A if B is None and H is None else (A, B, H)
        if isinstance(given, Mapping) and given.keys() == set("ABH"):
            given = [given[name] for name in "ABH"]
        if not isinstance(given, tuple | list) or len(given) != 3:
            raise ValueError('a point must be (A, B, H), or a mapping with the keys "A", "B" and "H"')
        return Factors(*map(self.validated, "ABH", given))

    def zeros(self) -> dict[str, Array]:
        """The point at which A, B and H are zero, by name."""
        return {name: np.zeros(self.shape_of(name)) for name in "ABH"}

    def objective(self, A: Any, B: Any = None, H: Any = None) -> float:
        """Eq. 1.

        Parameters
        ----------
        A, B, H : arrays
            The point. Or give one mapping from those names, such as `solution.coefficients`.

        Returns
        -------
        float

        Examples
        --------
        >>> from c2s_cvx import SplitProblem
        >>> SplitProblem([[1.0]], [4.0], [1], n_topics=1).objective([[3.5]], [[1.0]], [[1.0]])
        5.75
        """
        return sum(self.terms(A, B, H))

    def terms(self, A: Any, B: Any = None, H: Any = None) -> tuple[float, float, float, float]:
        """The loss, and the penalties on A, B and H, at a point given as for `objective`."""
        factors = self.validated_factors(A, B, H)
        penalties = self.penalty.terms(*factors)
        return Evaluation(self, factors, sum(penalties)).loss, *penalties

    def fitted(self, A: Any, B: Any = None, H: Any = None) -> Array:
        """Every X_t Θ[:, t] / V, task after task, at a point given as for `objective`, or at Θ itself."""
        if B is None and H is None and isinstance(A, np.ndarray):
            return self.fitted_by(self.validated("Theta", A))
        A, B, H = self.validated_factors(A, B, H)
        return self.fitted_by(self.penalty.combine(A, B) @ H)

    def gradient(self, A: Any, B: Any = None, H: Any = None) -> dict[str, Array]:
        """The loss's gradient in A, B and H, by name, at a point given as for `objective`.

        For the hinge it is one subgradient.
        """
        A, B, H = self.validated_factors(A, B, H)
        _, in_W, in_H = self.loss_and_gradient(self.penalty.combine(A, B), H)
        return {"A": self.penalty.combine(in_W, B), "B": self.penalty.view_sums(in_W * A), "H": in_H}

    def reduced_objective(self, W: Any, H: Any) -> float:
        """Eq. 2: the loss + γ Σ‖w‖_p^r + η‖H‖². It is Eq. 1 at `penalty.factor(W)`."""
        return self.reduced_value(self.validated("W", W), self.validated("H", H))

    def variational_objective(self, W: Any, rho: Any, H: Any) -> float:
        """Eq. 5: the loss + μ1 Σ‖w‖_p^(2r) / ρ + μ2 Σρ + η‖H‖². It is Eq. 2 at `penalty.best_rho(W)`."""
        W, H = self.validated("W", W), self.validated("H", H)
        loss = self.total_loss(self.fitted_by(W @ H))
        return loss + self.penalty.ridge(H) + self.subproblem("rho", W=W).objective(rho)

    def subproblem(self, block: str, **fixed: Any) -> Subproblem:
        """The convex problem in one block, with the named variables held fixed.

        Parameters
        ----------
        block : {"A", "B", "H", "rho", "W"}
            The variable to solve for.
        **fixed : arrays
            "A" takes B and H; "B" takes A and H, or W alone; "H" takes A and B; "rho" takes W; and, for
            p = q = 2 only, "W" takes H.

        Returns
        -------
        Subproblem
            `solve`, `check` and `cvxpy_model` take it.

        Examples
        --------
        >>> import c2s_cvx as c2s
        >>> problem = c2s.SplitProblem([[1.0]], [4.0], view_sizes=[1], n_topics=1)
        >>> c2s.solve(problem.subproblem("H", A=[[1.0]], B=[[1.0]])).x.round(3)
        array([[2.]])
        """
        return build_subproblem(self, block, fixed)

    # What follows is for solvers and certificates, and does not validate its arguments.

    def on_rows(self, rows: TaskRows, sizes: Indices) -> Self:
        """This problem on other rows for the same targets, whose views have these sizes."""
        other = copy.copy(self)
        other.rows = rows
        other.penalty = dataclasses.replace(self.penalty, sizes=sizes)
        other.view_sizes = tuple(sizes.tolist())
        other.n_features = sum(other.view_sizes)
        return other

    def on_rows_of(self, other: "SplitProblem") -> Self:
        """This problem's penalties and topics on the rows and views of another."""
        return self if other.rows is self.rows else self.on_rows(other.rows, other.penalty.sizes)

    def reduced_value(self, W: Array, H: Array) -> float:
        """Eq. 2."""
        return self.total_loss(self.fitted_by(W @ H)) + self.penalty.reduced(W, H)

    def loss_and_gradient(self, W: Array, H: Array) -> tuple[float, Array, Array]:
        """The loss at Θ = W H, and its gradients in W and in H."""
        if not self.rows.shared:
            fitted = self.fitted_by(W @ H)
            in_Theta = -self.correlations(self.dual_at(fitted))
            return self.total_loss(fitted), in_Theta @ H.T, W.T @ in_Theta
        # Going through the topics, of which there are few, saves most of the work.
        X = self.rows.designs[0]
        loadings = H / self.n_views
        topics = W.T @ X.T
        fitted = (loadings.T @ topics).ravel()
        slopes = -self.dual_at(fitted).reshape(self.n_tasks, -1)
        return self.total_loss(fitted), (loadings @ slopes @ X).T, topics @ slopes.T / self.n_views

    def fitted_by(self, Theta: Array) -> Array:
        """Every X_t Θ[:, t] / V, task after task."""
        return self.rows.apply(Theta / self.n_views)

    def correlations(self, dual: Array) -> Array:
        """The adjoint of `fitted_by`: column t is X_tᵀν_t / V."""
        return self.rows.adjoint(dual) / self.n_views

    def total_loss(self, fitted: Array) -> float:
        """The loss of these fitted values, summed over all rows."""
        return float(self.rows.weighted(self.loss_function.values(self.rows.y, fitted)).sum())

    def dual_at(self, fitted: Array) -> Array:
        """ν, the negative gradient of `total_loss`."""
        return self.rows.weighted(self.loss_function.dual(self.rows.y, fitted))

    def curvature_at(self, fitted: Array) -> Array:
        """The second derivative of a smooth loss on each row."""
        assert isinstance(self.loss_function, SmoothLoss)
        return self.rows.weighted(np.maximum(self.loss_function.curvature(self.rows.y, fitted), _FLATTEST))


def _read_strengths(**strengths: float) -> dict[str, Any]:
    for name, value in strengths.items():
        if number(name, value, zero=True) == 0:
            raise ValueError(
                f"{name} must be above 0: with one factor free, all scale moves into it and the "
                "minimum is never reached"
            )
        if not 1 / MAX_MAGNITUDE <= value <= MAX_MAGNITUDE:
            raise ValueError(
                f"{name} must lie between {1 / MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}, not {value}"
            )
    return {name: float(value) for name, value in strengths.items()}
