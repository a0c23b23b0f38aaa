"""Short descriptions of test problems, and the problems they stand for.

The named hard cases and the Hypothesis strategies both come through here.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.convex.separation import SeparableError, require_minimiser
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem

PLAIN_DESIGNS = ("gaussian", "integers", "sparse", "positive")
AWKWARD_DESIGNS = (
    "correlated", "scaled columns", "scaled tasks", "offset",
    "duplicate column", "constant column", "zero column", "zero task",
)  # fmt: skip
TARGETS = ("noisy", "signs", "noise", "noiseless", "outlier", "offset", "zero task", "zero")
LABELS = ("sorted", "shuffled", "gapped", "text")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What both models share. `orders` is how awkward the design is; the units are powers of ten."""

    seed: int = 0
    design: str = "gaussian"
    orders: float = 0
    targets: str = "noisy"
    x_unit: float = 0
    y_unit: float = 0
    loss: str = "squared"

    def draw_design(self, random: np.random.Generator, task: np.ndarray, features: int) -> Array:
        X, spread = random.standard_normal((len(task), features)), 10.0**self.orders
        column = random.integers(features)
        match self.design:
            case "integers":
                X = np.round(2 * X)
            case "sparse":
                X *= random.random(X.shape) < 0.5
            case "positive":
                X = np.abs(X)
            case "correlated":
                X[:, 1:] = X[:, :1] + X[:, 1:] / spread
            case "scaled columns":
                X *= spread ** random.permutation(np.linspace(-0.5, 0.5, features))
            case "scaled tasks":
                X *= spread ** random.permutation(np.linspace(-0.5, 0.5, task.max() + 1))[task, None]
            case "offset":
                X += spread
            case "duplicate column":
                X[:, column] = X[:, column - 1]
            case "constant column":
                X[:, column] = 1.0
            case "zero column":
                X[:, column] = 0.0
            case "zero task":
                X[task == random.choice(task)] = 0.0
        return X

    def draw_targets(self, random: np.random.Generator, task: np.ndarray, signal: Array) -> Array:
        signal, noise = signal / (_size(signal) or 1.0), random.standard_normal(len(signal))
        y = signal + 0.3 * noise
        match self.targets:
            case "noise":
                y = noise
            case "noiseless":
                y = signal
            case "outlier":
                y[random.integers(len(y))] += 30.0
            case "offset":
                y += 5.0
            case "zero task":
                y[task == random.choice(task)] = 0.0
            case "zero":
                y[:] = 0.0
        if self.loss != "squared":
            return np.where(y < 0, -1.0, 1.0)
        return (np.sign(y) if self.targets == "signs" else y) * 10.0**self.y_unit


@dataclass(frozen=True, kw_only=True)
class HierarchicalRecipe(Recipe):
    """`rows[i][j]` counts the rows of user j of attribute i. `fractions` are of `lambda_max`."""

    features: int = 3
    rows: tuple[tuple[int, ...], ...] = ((6, 5, 7), (5, 8))
    fractions: tuple[float, float, float] = (0.03, 0.06, 0.12)
    labels: str = "sorted"
    weights: str | None = None  # "uneven", "counts" or "some zero"
    scales: bool = False
    user_ridge: bool = False
    attribute_ridge: bool = False

    def build(self) -> HierarchicalProblem:
        random, d = np.random.default_rng(self.seed), self.features
        pairs = np.array([(i, j) for i, users in enumerate(self.rows) for j in range(len(users))])
        task = np.repeat(np.arange(len(pairs)), np.concatenate(self.rows))
        X = self.draw_design(random, task, d)
        truth = sum(
            random.standard_normal((index.max() + 1, d))[index] * (random.random(support) < 0.75)
            for index, support in ((0 * pairs[:, 0], d), (pairs[:, 0], d), (np.unique(task), (len(pairs), 1)))
        )
        y = self.draw_targets(random, task, np.vecdot(X, np.asarray(truth)[task]))
        order = np.arange(len(y)) if self.labels == "sorted" else random.permutation(len(y))
        attribute, user = (self._names(random, codes)[task] for codes in pairs.T)
        weights, X = self._weights(random, len(y)), X * 10.0**self.x_unit
        options = self._extensions(random, float(np.square(X).sum() / (d * len(pairs))) or 1.0)

        def assemble(rows: np.ndarray, signs: Any) -> HierarchicalProblem:
            problem = HierarchicalProblem(
                X[rows], signs * y[rows], attribute[rows], user[rows], (1, 1, 1), loss=self.loss,
                sample_weight=None if weights is None else weights[rows], **options,
            )  # fmt: skip
            unit = max(problem.lambda_max()) or (_size(X) or 1.0) * (_size(y) or 1.0)
            # Symmetric data can cancel one of the three down to rounding noise, which is no scale to go by.
            tops = [top if top > 1e-9 * unit else unit for top in problem.lambda_max()]
            return problem.replace(lambdas=np.multiply(self.fractions, tops))

        try:
            require_minimiser(problem := assemble(order, 1.0))
        except SeparableError:  # each row once more, and once with the other label, cannot be separated
            return assemble(np.tile(order, 3), np.repeat([1.0, 1.0, -1.0], len(order)))
        return problem

    def _names(self, random: np.random.Generator, codes: np.ndarray) -> np.ndarray:
        if self.labels in ("sorted", "shuffled"):
            return codes
        gapped = random.permutation(np.cumsum(random.integers(2, 9, codes.max() + 1)))[codes]
        return gapped if self.labels == "gapped" else np.char.add("id", gapped.astype(str))

    def _weights(self, random: np.random.Generator, rows: int) -> Array | None:
        if self.weights is None:
            return None
        weights = random.integers(1, 5, rows) if self.weights == "counts" else random.lognormal(size=rows)
        if self.weights == "some zero":
            weights[1:] *= random.random(rows - 1) < 0.7
        return weights.astype(np.float64)

    def _extensions(self, random: np.random.Generator, curvature: float) -> dict[str, Any]:
        scales, ridges = random.lognormal(size=(2, self.features))
        if self.fractions[1] > 0:
            ridges[1:] *= random.random(self.features - 1) < 0.8
        return {
            "feature_scales": scales if self.scales else None,
            "user_ridge": 0.3 * curvature * random.lognormal() * self.user_ridge,
            "attribute_ridge": 0.3 * curvature * ridges if self.attribute_ridge else None,
        }


@dataclass(frozen=True, kw_only=True)
class SplitRecipe(Recipe):
    """`rows[t]` counts the rows of task t. At a `fraction` near 1 the penalties leave only Θ = 0."""

    view_sizes: tuple[int, ...] = (2, 3)
    rows: tuple[int, ...] = (9, 7, 8)
    topics: int = 2
    exponents: tuple[int, int] = (1, 2)
    fraction: float = 0.03
    shared: bool = False

    def build(self) -> SplitProblem:
        random, d, tasks = np.random.default_rng(self.seed), sum(self.view_sizes), len(self.rows)
        sizes = (self.rows[0],) * tasks if self.shared else self.rows
        task, ends = np.repeat(np.arange(tasks), sizes), np.cumsum(sizes)[:-1]
        X = self.draw_design(random, task, d)
        if self.shared:
            X = np.tile(X[: sizes[0]], (tasks, 1))
        Theta = random.standard_normal((tasks, self.topics)) @ random.standard_normal((self.topics, d))
        y = self.draw_targets(random, task, np.vecdot(X, Theta[task]))
        X *= 10.0**self.x_unit
        # Each penalty is set so that its factor, at a third of Θ's orders of magnitude, costs alike.
        y_size = _size(y) or 1.0
        factors = np.cbrt(y_size / (_size(X) or 1.0)) * random.lognormal(sigma=0.4, size=3)
        cost = self.fraction * y_size**2 * len(y) / (tasks + d)
        lambda1, lambda2, eta = cost / factors ** np.array([*self.exponents, 2])
        Xs = [X[: sizes[0]]] * tasks if self.shared else np.split(X, ends)
        p, q = self.exponents
        return SplitProblem(
            Xs, np.split(y, ends), self.view_sizes, self.topics, lambda1, lambda2, eta, p, q, self.loss
        )


def _size(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean()))


def random_point(problem: Any, seed: int, zeros: float = 0.3) -> tuple[Array, Array, Array]:
    """(θ, P, U) or (A, B, H) in the problem's own units, with about this share of groups at zero."""
    random = np.random.default_rng(seed)

    def draw(shape: tuple[int, ...], groups: tuple[int, ...]) -> Array:
        return random.standard_normal(shape) * (random.random(groups) >= zeros)

    if isinstance(problem, HierarchicalProblem):
        d, size = problem.n_features, 0.5 * (_size(problem.y) or 1.0) / (_size(problem.X) or 1.0)
        shapes = ((d,), (d,)), ((d, problem.n_attributes), (d, 1)), ((d, problem.n_tasks), (problem.n_tasks,))
        theta, P, U = (
            size * draw(*shape) * (strength < np.inf)
            for shape, strength in zip(shapes, problem.lambdas, strict=True)
        )
        return theta, P, U
    size = np.cbrt((_size(problem.rows.y) or 1.0) / (_size(np.concatenate(problem.rows.designs)) or 1.0))
    A, B, H = (size * draw(problem.shape_of(name), problem.shape_of(name)) for name in "ABH")
    return A, np.abs(B), H


def random_subproblem(problem: SplitProblem, block: str, seed: int) -> Subproblem:
    """The subproblem in "A", "B" or "H" at a random point."""
    point = dict(zip("ABH", random_point(problem, seed, 0.15), strict=True))
    del point[block]
    return problem.subproblem(block, **point)
