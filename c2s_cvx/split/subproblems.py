"""SPLIT's convex subproblems, and their duality gaps from the raw rows with every rounding error.

Those that hold the loss are solved and modelled as a `Problem`, whose design is a product of X and the fixed
factors, rounded to doubles. Where columns or targets have large offsets, the rounding moves its optimum by
more than `tol`. So answers are judged here, by one gap that serves every block and forms no design.

A sum of n products is within n·eps of the sum of their sizes, which Cauchy–Schwarz bounds by the columns'
lengths. Where that is too coarse, double-double arithmetic squares the factor n·eps.
"""

import warnings
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import (
    EPSILON,
    MAX_MAGNITUDE,
    Array,
    Mask,
    TooLargeError,
    choice,
    float_array,
    frozen,
    require_length,
)
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.split.penalty import Factors, ratio
from c2s_cvx.status import ConvergenceWarning, Status

if TYPE_CHECKING:
    from c2s_cvx.convex.problem import Problem
    from c2s_cvx.split.problem import SplitProblem

ROUNDING = 32 * EPSILON  # of a formula row by row, and of its pairwise sum
ACCURACY = 1e-11  # the most that an objective's relative error may be, where double-doubles can help it
# What underflow can hide of a length or a product, even once data of the largest allowed size multiply it.
UNDERFLOW = 1e-140
_FIXED = {"A": ["B, H"], "B": ["A, H", "W"], "H": ["A, B"], "W": ["H"], "rho": ["W"]}
_ROUNDING_SHARE = 0.3  # a gap with this share owed to rounding is worth double-doubles
_MAX_DESIGN = 50_000_000  # entries of a design in A or W: 400 MB, and far past what a conic solver takes
_NEARLY_ENTERING = 0.8  # of λ1: a zero of A with a smaller slope is likely to stay zero
_LOST = 1e-250  # the most that underflow can take from a penalty, a loss or their shares of a gap


class Evaluation:
    """The loss at (A, B, H), to within `error`.

    `others` is the rest of the objective, against which that error is measured. `targets` and `fitted` are
    y and f, or 0 and f − y where the loss depends on nothing else and the difference is known better.
    """

    def __init__(self, problem: "SplitProblem", factors: Factors, others: float) -> None:
        A, B, H = factors
        self.problem = problem
        self.rows = rows = problem.rows
        self.lengths = np.sqrt(rows.column_squares) / problem.n_views + UNDERFLOW  # (designs, features)
        W = problem.penalty.combine(A, B)
        sizes = np.vecdot(self.lengths @ np.abs(W), np.abs(H.T))  # bounds on each ‖|X_t| |W| |h_t|‖ / V
        radii = 0.5 * EPSILON * (len(W) + len(H) + 8) * sizes + UNDERFLOW
        self._set(rows.y, rows.apply_product(W / problem.n_views, H), radii)
        if self.error > ACCURACY * (self.loss + others) and H.any():
            subtracted = rows.y * problem.loss_function.of_residual
            fitted, errors = _precise_fitted(problem, factors, subtracted)
            self._set(rows.y - subtracted, fitted, self.norms(errors))

    def _set(self, targets: Array, fitted: Array, radii: Array) -> None:
        """`radii` bounds the length of each task's errors in `fitted`."""
        loss = self.problem.loss_function
        self.targets = targets
        self.fitted = fitted
        self.radii = radii
        self.loss = float(self.rows.weighted(loss.values(targets, fitted)).sum())
        self.own_dual = loss.dual(targets, fitted)  # per unit of weight
        slopes = loss.steepest(targets, fitted, self.own_dual, radii.repeat(self.rows.counts))
        self.error = float(self.norms(self.rows.weighted(slopes)) @ radii) + ROUNDING * self.loss

    def norms(self, vector: Array) -> Array:
        """A bound on the length of each task's part of a vector over the rows."""
        return np.sqrt(self.rows.task_sums(np.square(vector))) + UNDERFLOW

    def mismatch(self, dual: Array) -> float:
        """The loss's share of a duality gap, for an admissible ν per unit of weight, rounding included."""
        total = self.rows.weighted(self.problem.loss_function.mismatch(self.targets, self.fitted, dual)).sum()
        return float((1 + ROUNDING) * total + self.error + self.norms(self.rows.weighted(dual)) @ self.radii)


class DualVector:
    """The admissible ν nearest to a proposal, or else that of the point's own residual.

    `values` is per unit of weight. The correlations X_tᵀν_t / V come with bounds on their errors.
    """

    def __init__(self, evaluation: Evaluation, proposal: Array | None = None) -> None:
        self.evaluation = evaluation
        self.problem = problem = evaluation.problem
        rows = problem.rows
        self.values = evaluation.own_dual
        if proposal is not None:
            per_unit = ratio(proposal, rows.row_weights)
            self.values = problem.loss_function.admissible(rows.y, per_unit)
        self.weighted = rows.weighted(self.values)
        errors = 0.5 * EPSILON * (rows.counts + 8) * evaluation.norms(self.weighted) * evaluation.lengths.T
        self.correlations = problem.correlations(self.weighted), errors

    def mismatch(self, shrink: float) -> float:
        """The loss's share of the gap at ν times `shrink`."""
        return self._whole_mismatch if shrink == 1 else self.evaluation.mismatch(shrink * self.values)

    @cached_property
    def _whole_mismatch(self) -> float:
        return self.evaluation.mismatch(self.values)

    @cached_property
    def precise_correlations(self) -> tuple[Array, Array]:
        """`correlations` in double-doubles."""
        tasks = zip(self.problem.rows.split(self.weighted), self.problem.Xs, strict=True)
        sums = np.stack([_product(_exact(dual), X) for dual, X in tasks], axis=2)
        return _rounded(sums, self.problem.n_views)


# A precise vector has three rows: its high part, its low part, and a bound on its error.


def _exact(vector: Array) -> Array:
    return np.outer([1.0, 0.0, 0.0], vector)


def _product(vector: Array, matrix: Array) -> Array:
    """A precise vector times a matrix."""
    from c2s_cvx.convex.objective.compensated import add_correlations  # it loads numba

    sums = np.zeros((3, 1, matrix.shape[1]))
    add_correlations(frozen(matrix.ravel()), None, None, np.zeros(len(matrix), np.intp), vector, sums)
    return sums[:, 0]


def _rounded(sums: Array, divisor: int) -> tuple[Array, Array]:
    """Precise sums over a divisor as doubles, and bounds on their errors."""
    high, low, error = sums
    values = (high + low) / divisor
    return values, 2 * (error + EPSILON * np.abs(values))


def _precise_fitted(problem: "SplitProblem", factors: Factors, subtracted: Array) -> tuple[Array, Array]:
    """Every X_t (A ∘ B) h_t / V − `subtracted`, rounded only at the end, and bounds on the errors."""
    A, B, H = factors
    sums = []
    for X, h, y in zip(problem.Xs, H.T, problem.rows.split(subtracted), strict=True):
        views = zip(B, problem.penalty.views, strict=True)
        theta = [_product(_product(_exact(h), np.diag(scales)), A[view].T) for scales, view in views]
        coefficients = np.hstack([*theta, _exact(np.array([-problem.n_views]))])
        sums.append(_product(coefficients, np.vstack([X.T, y])))
    return _rounded(np.hstack(sums), problem.n_views)


class Subproblem(ABC):
    """A convex problem in the variable named `block`, of shape `shape`, with `fixed` held fixed.

    Its objective leaves out the terms that do not depend on that variable.
    """

    def __init__(self, problem: "SplitProblem", block: str, fixed: dict[str, Array]) -> None:
        self.problem = problem
        self.block = block
        self.fixed = fixed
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


class BlockAnswer(NamedTuple):
    """A solver's point and dual vector, which nobody has judged. `exhausted`: it ran out of iterations."""

    x: Array
    dual: Any
    exhausted: bool = False


class FitSubproblem(Subproblem):
    """minimise loss(Θ(x)) + weight·Σ magnitudes(x)^power, where Θ is linear in x.

    In A it is Eq. 27 and in H Eq. 29. W takes the place of A beside B = 1, and pays for its blocks' 2-norms.
    """

    def __init__(self, problem: "SplitProblem", block: str, fixed: dict[str, Array]) -> None:
        super().__init__(problem, block, fixed)
        if block == "W" and (problem.p, problem.q) != (2, 2):
            raise ValueError(f"W given H is convex only for p = q = 2, not p = {problem.p}, q = {problem.q}")
        self.weight, self.power = {
            "A": (problem.lambda1, problem.p),
            "B": (problem.lambda2, problem.q),
            "H": (problem.eta, 2),
            "W": (problem.penalty.gamma, 1),
        }[block]

    def factors(self, x: Array) -> Factors:
        """(A, B, H) at x."""
        if self.block == "W":
            return Factors(x, np.ones(self.problem.shape_of("B")), self.fixed["H"])
        return Factors(**self.fixed, **{self.block: x})

    def magnitudes(self, x: Array) -> Array:
        """The sizes that are penalised."""
        return np.hypot.reduceat(np.abs(x), self.problem.penalty.starts) if self.block == "W" else np.abs(x)

    def penalty(self, x: Array) -> float:
        """The objective less the loss."""
        return self.weight * float((self.magnitudes(x) ** self.power).sum())

    def evaluate(self, x: Array) -> Evaluation:
        """The loss at x, with its rounding error."""
        return Evaluation(self.problem, self.factors(x), self.penalty(x))

    def objective(self, x: Any) -> float:
        x = self.validated(x)
        return self.evaluate(x).loss + self.penalty(x)

    def gradient(self, x: Any) -> Array:
        """The gradient of the loss in x (for the hinge, one subgradient)."""
        x = self.validated(x)
        return -self._adjoint(self.problem.correlations(self.own_dual(x)), *self.factors(x))

    def own_dual(self, x: Array) -> Array:
        """The dual vector of x's own residual."""
        return self.problem.rows.weighted(self.evaluate(x).own_dual)

    def _adjoint(self, correlations: Array, A: Array, B: Array, H: Array) -> Array:
        """The adjoint of the map from x to Θ, beside these other factors."""
        penalty = self.problem.penalty
        if self.block == "H":
            return penalty.combine(A, B).T @ correlations
        in_W = correlations @ H.T
        return penalty.view_sums(in_W * A) if self.block == "B" else penalty.combine(in_W, B)

    def gap(self, x: Any, dual: Any = None) -> float:
        x = self.validated(x)
        if dual is not None:
            dual = float_array("dual", dual, 1)
            require_length("dual", dual, len(self.problem.rows.y), "rows over all tasks")
        evaluation = self.evaluate(x)
        return self.gap_at(x, DualVector(evaluation, dual), ACCURACY * (evaluation.loss + self.penalty(x)))

    def gap_at(self, x: Array, dual: DualVector, enough: float) -> float:
        """`gap` from parts at hand. Above `enough`, it uses double-doubles if rounding is much of the cause.

        It is the sum of the loss's and the penalty's Fenchel–Young gaps, so nothing cancels against ‖y‖².
        """
        rows = self.problem.rows
        if not (x.any() or np.logical_and(rows.y, rows.row_weights).any()):
            return 0.0  # nothing but zeros went in, so nothing was rounded
        shrink, excess, owed = self._penalty_gap(x, *dual.correlations)
        gap = dual.mismatch(shrink) + excess
        if gap > enough and owed > _ROUNDING_SHARE * gap:
            shrink, excess, _ = self._penalty_gap(x, *dual.precise_correlations)
            gap = dual.mismatch(shrink) + excess
        return max(gap + (ROUNDING + len(x) * EPSILON) * self.penalty(x), 0.0) + _LOST

    def _penalty_gap(self, x: Array, correlations: Array, errors: Array) -> tuple[float, float, float]:
        """The factor that makes ν feasible and the penalty's share of the gap, at the worst within `errors`.

        The third number is about how much of that share is owed to the errors.
        """
        factors = self.factors(x)
        n_terms = self.problem.n_tasks + 4 + (self.problem.n_features if self.block in "BH" else 0)
        slopes = self._adjoint(correlations, *factors)
        errors = errors + n_terms * EPSILON * np.abs(correlations)
        radii = self._adjoint(errors, *map(np.abs, factors)) + UNDERFLOW
        if self.power == 2:
            ends = np.array([slopes - radii, slopes + radii])  # the gap is convex, so largest at one of them
            binding = np.maximum(ends, 0.0) if self.nonnegative else ends
            excesses = np.square(2 * self.weight * x - binding) / (4 * self.weight) + (binding - ends) * x
            owed = np.abs(excesses[0] - excesses[1]).sum() + np.square(radii).sum() / (4 * self.weight)
            return 1.0, float((1 + ROUNDING) * excesses.max(axis=0).sum()), float(owed)
        binding = np.maximum(slopes + radii, 0.0) if self.nonnegative else np.abs(slopes) + radii
        level = (1 + ROUNDING + len(x) * EPSILON * (self.block == "W")) * float(
            self.magnitudes(binding).max()
        )
        shrink = self.weight / max(self.weight, level)
        penalty = self.penalty(x)
        share = float(radii.max()) / self.weight
        excess = penalty - shrink * float((slopes * x - radii * np.abs(x)).sum())
        return shrink, excess, share * (2 * penalty + share * self.problem.null_objective)

    def as_problem(self, entries: Mask | None = None, held: Array | None = None) -> "Problem":
        """This subproblem as a `Problem` with the one term "x", whose weights are x, column after column.

        In A, B or W, `entries` may mark those to keep; the others are zero, or as in `held`, which must
        be zero on those kept.
        """
        from c2s_cvx.convex.objective.terms import Term  # these load numba
        from c2s_cvx.convex.problem import Problem
        from c2s_cvx.penalties import L1, BlockL2

        problem = self.problem
        topics, places = np.nonzero((np.ones(self.shape) if entries is None else entries).T)
        if self.block in "AW" and len(problem.rows.y) * len(places) > _MAX_DESIGN:
            raise TooLargeError(
                f"the problem in {self.block} has {len(problem.rows.y):,} rows and {len(places):,} weights, "
                f'whose product may be at most {_MAX_DESIGN:,}. Use method="fast", which solves SPLIT and '
                "its block A for every loss but the hinge"
            )
        A, B, H = self.factors(np.ones(self.shape))
        W = problem.penalty.combine(A, B) / problem.n_views

        def design(X: Array, h: Array) -> Array:
            if self.block == "H":
                return X @ W
            if self.block == "B":
                by_view = np.stack([X[:, view] @ W[view] for view in problem.penalty.views], axis=1)
                return by_view[:, places, topics] * h[topics]
            return X[:, places] * (W[places, topics] * h[topics])

        if self.block == "H":
            term = Term(ridge=self.weight, by=np.arange(problem.n_tasks).repeat(problem.rows.counts))
        elif self.block == "W":
            term = Term(BlockL2(self.weight, topics * problem.n_views + problem.penalty.view_of[places]))
        elif self.power == 1:
            term = Term(L1(self.weight), nonnegative=self.nonnegative)
        else:
            term = Term(ridge=self.weight, nonnegative=self.nonnegative)
        X = np.vstack(list(map(design, problem.Xs, H.T)))
        if np.abs(X).max() > MAX_MAGNITUDE:
            raise TooLargeError(f"X times the fixed factors exceeds {MAX_MAGNITUDE:g} in size. Rescale them")
        offset = problem.fitted(self.factors(held)) if held is not None and held.any() else None
        rows = problem.rows
        return Problem(X, rows.y, {"x": term}, loss=problem.loss, sample_weight=rows.weights, offset=offset)

    def promising_entries(self, x: Array) -> Mask:
        """In A, those of the blocks in use, less a smooth lasso's zeros that are far from entering."""
        if self.block != "A":
            return np.ones(self.shape, bool)
        entries = self.problem.penalty.expand(self.fixed["B"] > 0)
        if self.power == 1 and isinstance(self.problem.loss_function, SmoothLoss):
            entries &= (x != 0) | (np.abs(self.gradient(x)) > _NEARLY_ENTERING * self.weight)
        return entries

    def minimise(
        self, method: str, entries: Mask | None = None, held: Array | None = None, **options: Any
    ) -> BlockAnswer:
        """Solve `as_problem(entries, held)`. The options are those of `solve`."""
        from c2s_cvx.api import solve

        x = np.zeros(self.shape) if held is None else held.copy()
        solved = np.ones(self.shape, bool) if entries is None else entries
        if not solved.any():
            return BlockAnswer(x, self.own_dual(x))
        with warnings.catch_warnings():  # the caller judges the answer. Other threads' warnings still pass.
            warnings.filterwarnings("ignore", category=ConvergenceWarning, module=__name__)
            solution = solve(self.as_problem(solved, held), method, **options)
        x.T[solved.T] = solution.coefficients["x"].ravel("F")
        return BlockAnswer(x, solution.dual, solution.status == Status.ITERATION_LIMIT)


class ScaleSubproblem(Subproblem):
    """B in Eq. 23, or ρ in Eq. 5, given W: minimise Σ numerators / x^inverse_power + weight·x^power.

    The loss plays no part, and the gap is exact but for rounding.
    """

    def __init__(self, problem: "SplitProblem", block: str, fixed: dict[str, Array]) -> None:
        super().__init__(problem, block, fixed)
        penalty = problem.penalty
        W = fixed["W"]
        if 0 < np.abs(W).max() < 1 / MAX_MAGNITUDE:  # its powers would underflow
            raise ValueError(f"W must be zero, or have an entry of at least {1 / MAX_MAGNITUDE:g} in size")
        if block == "B":
            self.numerators = penalty.lambda1 * penalty.masses(W)
            self.weight = penalty.lambda2
            self.inverse_power, self.power = penalty.p, penalty.q
            self.minimiser = penalty.best_B(W)
        else:
            mu1, self.weight = penalty.mu
            self.numerators = mu1 * penalty.masses(W) ** (2 * penalty.r / penalty.p)
            self.inverse_power = self.power = 1
            self.minimiser = penalty.best_rho(W)
        self._least = (1 - 4 * ROUNDING - len(W) * EPSILON) * float(penalty.costs(W).sum())

    def objective(self, x: Any) -> float:
        x = self.validated(x)
        used = self.numerators > 0
        with np.errstate(divide="ignore", over="ignore"):
            ratios = self.numerators[used] / x[used] ** self.inverse_power
        return float(ratios.sum() + self.weight * (x**self.power).sum())

    def gap(self, x: Any, dual: Any = None) -> float:
        return max(self.objective(x) - self._least, 0.0)

    def lower_bound(self, x: Any, dual: Any = None) -> float:
        return self._least


def build_subproblem(problem: "SplitProblem", block: str, fixed: dict[str, Any]) -> Subproblem:
    """The subproblem in `block`, after checking the fixed variables."""
    choice("block", block, _FIXED)
    given = ", ".join(sorted(fixed))
    if given not in _FIXED[block]:
        wanted = " or ".join(f"({names})" for names in _FIXED[block])
        raise ValueError(f"the subproblem in {block} takes {wanted} as fixed, not ({given})")
    arrays = {name: problem.validated(name, values) for name, values in fixed.items()}
    return (ScaleSubproblem if given == "W" else FitSubproblem)(problem, block, arrays)


def block_subproblems(problem: "SplitProblem", factors: Factors) -> list[FitSubproblem]:
    """The subproblems in A, B and H at one point."""
    named = factors._asdict()
    return [
        FitSubproblem(problem, block, {name: named[name] for name in named if name != block})
        for block in named
    ]
