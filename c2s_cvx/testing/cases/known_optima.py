"""SPLIT problems whose global optimum has a closed form.

Each X_t / V has orthonormal columns, so the loss is a constant plus ‖Θ − Θ*‖². A topic w·hᵀ costs at least
c·(‖w‖₂‖h‖₂)^e, with e = 1 / (1/p + 1/q + 1/2), and all topics together at least c·Σ σ(Θ)^e (Rotfel'd's
inequality). Thresholding the singular values of Θ* minimises that bound. It is attained here, because each
left singular vector of Θ* is a single feature.
"""

from dataclasses import dataclass

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.prox import power_threshold
from c2s_cvx.split.problem import SplitProblem

# The weakest topic explains as much as the noise, so losing it doubles the objective. The penalties are
# a tiny part of it, so every local minimum that keeps all topics is close to the optimum.
_NOISE = 1.0
_PENALTY_PER_TOPIC = 1e-5
_SPARE_ROWS = 3


@dataclass(frozen=True, kw_only=True)
class KnownOptimumRecipe:
    """A planted model of full rank, with the squared loss. It needs a feature and a task for each topic."""

    seed: int
    view_sizes: tuple[int, ...]
    tasks: int
    topics: int
    exponents: tuple[int, int]

    @property
    def rows(self) -> int:
        return sum(self.view_sizes) + _SPARE_ROWS

    @property
    def singular_values(self) -> Array:
        return np.linspace(1.0, 2.0, self.topics)

    @property
    def power(self) -> float:
        """e: a topic of size s costs c·s^e at best."""
        return 1 / (1 / self.exponents[0] + 1 / self.exponents[1] + 1 / 2)

    @property
    def optimum(self) -> float:
        """The least objective of `build()`."""
        kept = power_threshold(self.singular_values, _PENALTY_PER_TOPIC / 2, self.power)
        costs = np.square(self.singular_values - kept) + _PENALTY_PER_TOPIC * kept**self.power
        return _NOISE + float(costs.sum())

    def build(self) -> SplitProblem:
        random, features = np.random.default_rng(self.seed), sum(self.view_sizes)

        def orthonormal(rows: int, columns: int) -> Array:
            return np.linalg.qr(random.standard_normal((rows, columns))).Q

        Theta = np.zeros((features, self.tasks))
        used = random.choice(features, self.topics, replace=False)
        Theta[used] = self.singular_values[:, None] * orthonormal(self.tasks, self.topics).T
        # The last column of each basis is the direction of that task's noise.
        bases = [orthonormal(self.rows, features + 1) for _ in range(self.tasks)]
        noise = np.sqrt(_NOISE / self.tasks)
        Xs = [len(self.view_sizes) * basis[:, :-1] for basis in bases]
        ys = [basis @ np.append(weights, noise) for basis, weights in zip(bases, Theta.T, strict=True)]
        (p, q), unit = self.exponents, _PENALTY_PER_TOPIC * self.power  # p·λ1 = q·λ2 = 2η = c·e
        return SplitProblem(Xs, ys, self.view_sizes, self.topics, unit / p, unit / q, unit / 2, p, q)
