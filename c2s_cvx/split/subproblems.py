"""SPLIT's convex subproblems, each with a duality gap computed from the raw rows."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, choice, float_array, require_length
from c2s_cvx.split.evaluation import ACCURACY, ROUNDING, DualVector, Evaluation
from c2s_cvx.split.objective import Factors, SplitObjective

_MUCH = 0.3  # a gap with this share owed to rounding is worth double-doubles
Parent = TypeVar("Parent", bound=SplitObjective)  # the problem that a subproblem was taken from


class Subproblem(ABC, Generic[Parent]):
    """A convex problem in the variable named `block`, of shape `shape`, with `fixed` held fixed.

    Its objective leaves out the terms that do not depend on that variable.
    """

    def __init__(self, problem: Parent, block: str, fixed: dict[str, Array]) -> None:
        self.problem, self.block, self.fixed = problem, block, fixed
        self.shape = problem.shape_of(block)
        self.nonnegative = block in ("B", "rho")

    def __repr__(self) -> str:
        return f"Subproblem({self.block} given {', '.join(self.fixed)}, of {self.problem})"

    def validated(self, x: Any) -> Array:
        """A copy of x, or a ValueError if it has the wrong shape, is not finite or is not feasible."""
        return self.problem.validated(self.block, x)

    @abstractmethod
    def objective(self, x: Any) -> float:
        """The value at x."""

    @abstractmethod
    def gap(self, x: Any, dual: Any = None) -> float:
        """A proven upper bound on objective(x) − optimum.

        `dual` is any vector ν over the rows, made feasible here; the default comes from x's own residual.
        That default can be far above the true error. The `dual` of a solved subproblem is sharp.
        """

    def lower_bound(self, x: Any, dual: Any = None) -> float:
        """A proven lower bound on the optimum."""
        return max(self.objective(x) - self.gap(x, dual), 0.0)


class FitSubproblem(Subproblem[Parent]):
    """minimise loss(Θ(x)) + weight·Σ magnitudes(x)^power, where Θ is linear in x."""

    weight: float
    power: int

    @abstractmethod
    def adjoint(self, correlations: Array) -> Array:
        """The adjoint of the map from x to Θ."""

    @abstractmethod
    def live_entries(self) -> np.ndarray:
        """The entries of x that reach Θ. The others are zero at the optimum."""

    def factors(self, x: Array) -> Factors:
        """(A, B, H) at x."""
        return Factors(**self.fixed, **{self.block: x})

    def evaluate(self, x: Array) -> Evaluation:
        """The loss at x, with its rounding error."""
        return self.problem.evaluate(self.factors(x), self.penalty(x))

    def own_dual(self, x: Array) -> Array:
        """The dual vector of x's own residual."""
        return self.problem.rows.weighted(self.evaluate(x).own_dual)

    def magnitudes(self, x: Array) -> Array:
        """The sizes that are penalised."""
        return np.abs(x)

    def penalty(self, x: Array) -> float:
        """The objective less the loss."""
        return self.weight * float((self.magnitudes(x) ** self.power).sum())

    def fitted(self, x: Array) -> Array:
        """The fitted values at x, task after task."""
        A, B, H = self.factors(x)
        return self.problem.fitted_by(self.problem.penalty.combine(A, B) @ H)

    def objective(self, x: Any) -> float:
        x = self.validated(x)
        return self.evaluate(x).loss + self.penalty(x)

    def gradient(self, x: Any) -> Array:
        """The gradient of the loss in x (for the hinge, one subgradient)."""
        return -self.adjoint(self.problem.correlations(self.own_dual(self.validated(x))))

    def gap(self, x: Any, dual: Any = None) -> float:
        evaluation = self.evaluate(x := self.validated(x))
        if dual is None:
            values = evaluation.own_dual
        else:
            dual = float_array("dual", dual, 1)
            require_length("dual", dual, len(self.problem.rows.y), "rows over all tasks")
            values = self.problem.unweighted_dual(dual)
        return self.gap_at(x, DualVector(evaluation, values), ACCURACY * (evaluation.loss + self.penalty(x)))

    def gap_at(self, x: Array, dual: DualVector, enough: float) -> float:
        """`gap` from parts at hand. Above `enough`, it uses double-doubles if rounding is much of the cause.

        It is the sum of the loss's and the penalty's Fenchel–Young gaps, so nothing cancels against ‖y‖².
        """
        (values, errors), penalty = dual.correlations, self.penalty(x)
        shrink, excess, charged = self.gap_from(x, values, errors)
        gap = dual.mismatch(shrink) + excess
        if gap > enough and charged > _MUCH * gap:
            shrink, excess, _ = self.gap_from(x, *dual.compensated_correlations)
            gap = dual.mismatch(shrink) + excess
        return max(gap + ROUNDING * penalty, 0.0)

    def gap_from(self, x: Array, correlations: Array, errors: Array) -> tuple[float, float, float]:
        """The factor that makes ν feasible and the penalty's share of the gap, at the worst within `errors`.

        The third number is about how much of that share is owed to the errors.
        """
        n_terms = self.problem.n_tasks + 4 + (self.problem.n_features if self.block in ("B", "H") else 0)
        slopes = self.adjoint(correlations)
        radii = self._absolute.adjoint(errors + n_terms * EPSILON * np.abs(correlations))
        if self.power == 2:
            ends = np.array([slopes - radii, slopes + radii])  # the gap is convex, so largest at one of them
            binding = np.maximum(ends, 0.0) if self.nonnegative else ends
            excesses = np.square(2 * self.weight * x - binding) / (4 * self.weight) + (binding - ends) * x
            charged = np.abs(excesses[0] - excesses[1]).sum() + np.square(radii).sum() / (4 * self.weight)
            return 1.0, float((1 + ROUNDING) * excesses.max(axis=0).sum()), float(charged)
        binding = np.maximum(slopes + radii, 0.0) if self.nonnegative else np.abs(slopes) + radii
        shrink = self.weight / max(self.weight, (1 + ROUNDING) * float(self.magnitudes(binding).max()))
        penalty, share = self.penalty(x), float(radii.max()) / self.weight
        excess = penalty - shrink * float((slopes * x - radii * np.abs(x)).sum())
        return shrink, excess, share * (2 * penalty + share * self.problem.null_objective)

    @cached_property
    def _absolute(self) -> "FitSubproblem[Parent]":
        """The subproblem whose fixed variables are the sizes of these. Its adjoint carries error bounds."""
        return _FITS[self.block](self.problem, **{name: np.abs(each) for name, each in self.fixed.items()})


class FeatureSubproblem(FitSubproblem[Parent]):
    """A given B and H (Eq. 27): a lasso for p = 1, a ridge for p = 2."""

    def __init__(self, problem: Parent, B: Array, H: Array) -> None:
        super().__init__(problem, "A", {"B": B, "H": H})
        self.weight, self.power, self.scales = problem.lambda1, problem.p, problem.penalty.expand(B)

    def adjoint(self, correlations: Array) -> Array:
        return (correlations @ self.fixed["H"].T) * self.scales

    def live_entries(self) -> np.ndarray:
        return (self.scales > 0) & self.fixed["H"].any(axis=1)


class ViewSubproblem(FitSubproblem[Parent]):
    """B ≥ 0 given A and H."""

    def __init__(self, problem: Parent, A: Array, H: Array) -> None:
        super().__init__(problem, "B", {"A": A, "H": H})
        self.weight, self.power = problem.lambda2, problem.q

    def adjoint(self, correlations: Array) -> Array:
        return self.problem.penalty.view_sums((correlations @ self.fixed["H"].T) * self.fixed["A"])

    def live_entries(self) -> np.ndarray:
        return (self.problem.penalty.masses(self.fixed["A"]) > 0) & self.fixed["H"].any(axis=1)


class TaskSubproblem(FitSubproblem[Parent]):
    """H given A and B (Eq. 29): a ridge for each task."""

    def __init__(self, problem: Parent, A: Array, B: Array) -> None:
        super().__init__(problem, "H", {"A": A, "B": B})
        self.weight, self.power, self.W = problem.eta, 2, A * problem.penalty.expand(B)

    def adjoint(self, correlations: Array) -> Array:
        return self.W.T @ correlations

    def live_entries(self) -> np.ndarray:
        return np.broadcast_to(self.W.any(axis=0)[:, None], self.shape)


class GroupSubproblem(FitSubproblem[Parent]):
    """W given H in Eq. 2, which for p = q = 2 is a group lasso over the blocks."""

    def __init__(self, problem: Parent, H: Array) -> None:
        if (problem.p, problem.q) != (2, 2):
            raise ValueError(f"W given H is convex only for p = q = 2, not p = {problem.p}, q = {problem.q}")
        super().__init__(problem, "W", {"H": H})
        self.weight, self.power = problem.penalty.gamma, 1

    def magnitudes(self, x: Array) -> Array:
        return np.sqrt(self.problem.penalty.masses(x))

    def factors(self, x: Array) -> Factors:
        return Factors(x, np.ones(self.problem.shape_of("B")), self.fixed["H"])

    def adjoint(self, correlations: Array) -> Array:
        return correlations @ self.fixed["H"].T

    def live_entries(self) -> np.ndarray:
        return np.broadcast_to(self.fixed["H"].any(axis=1), self.shape)


class ScaleSubproblem(Subproblem[Parent]):
    """B in Eq. 23, or ρ in Eq. 5, given W: minimise Σ numerators / x^inverse_power + weight·x^power.

    The loss plays no part, and the gap is exact but for rounding.
    """

    def __init__(self, problem: Parent, block: str, W: Array) -> None:
        super().__init__(problem, block, {"W": W})
        penalty, masses = problem.penalty, problem.penalty.masses(W)
        if block == "B":
            self.numerators, self.weight = penalty.lambda1 * masses, penalty.lambda2
            self.inverse_power, self.power, self.minimiser = penalty.p, penalty.q, penalty.best_B(W)
        else:
            self.numerators, self.weight = (
                penalty.mu[0] * masses ** (2 * penalty.r / penalty.p),
                penalty.mu[1],
            )
            self.inverse_power, self.power, self.minimiser = 1, 1, penalty.best_rho(W)
        self.optimum = float(penalty.costs(W).sum())

    def objective(self, x: Any) -> float:
        x, used = self.validated(x), self.numerators > 0
        with np.errstate(divide="ignore", over="ignore"):
            ratios = self.numerators[used] / x[used] ** self.inverse_power
        return float(ratios.sum() + self.weight * (x**self.power).sum())

    def gap(self, x: Any, dual: Any = None) -> float:
        return max(self.objective(x) - self.lower_bound(x), 0.0)

    def lower_bound(self, x: Any, dual: Any = None) -> float:
        return (1 - 4 * ROUNDING) * self.optimum


_FIXED = {"A": ["B, H"], "B": ["A, H", "W"], "H": ["A, B"], "W": ["H"], "rho": ["W"]}
_FITS: dict[str, Any] = {
    "A": FeatureSubproblem,
    "B": ViewSubproblem,
    "H": TaskSubproblem,
    "W": GroupSubproblem,
}


def build_subproblem(problem: Parent, block: str, fixed: dict[str, Any]) -> Subproblem[Parent]:
    """The subproblem in `block`, after checking the fixed variables."""
    choice("block", block, _FIXED)
    given = ", ".join(sorted(fixed))
    if given not in _FIXED[block]:
        wanted = " or ".join(f"({names})" for names in _FIXED[block])
        raise ValueError(f"the subproblem in {block} takes {wanted} as fixed, not ({given})")
    arrays = {name: problem.validated(name, values) for name, values in fixed.items()}
    if given == "W":
        return ScaleSubproblem(problem, block, arrays["W"])
    return _FITS[block](problem, **arrays)


def block_subproblems(problem: Parent, A: Array, B: Array, H: Array) -> dict[str, FitSubproblem[Parent]]:
    """The subproblems in A, B and H at one point."""
    return {
        "A": FeatureSubproblem(problem, B, H),
        "B": ViewSubproblem(problem, A, H),
        "H": TaskSubproblem(problem, A, B),
    }
