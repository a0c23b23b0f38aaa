"""Benchmark instances of the hierarchical objective, and an independent judge of any answer.

NumPy and SciPy only. Rows are sorted by task; `attribute` and `user` are integer codes per row.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp


@dataclass(frozen=True)
class Instance:
    X: np.ndarray
    y: np.ndarray
    attribute: np.ndarray
    user: np.ndarray
    lambdas: tuple[float, float, float]

    @property
    def task(self) -> np.ndarray:
        """Per row, the rank of its (attribute, user) pair in sorted order."""
        return np.unique(self.attribute * (self.user.max() + 1) + self.user, return_inverse=True)[1]


def correlations(X, r, attribute, task):
    """The largest dual norm of 2 X'r in each block: (common, attribute, user)."""
    rows = np.arange(len(r))
    per_attribute = sp.csr_array((2 * r, (attribute, rows))) @ X
    per_task = sp.csr_array((2 * r, (task, rows))) @ X
    return np.array(
        [
            np.abs(per_attribute.sum(0)).max(),
            np.linalg.norm(per_attribute, axis=0).max(),
            np.linalg.norm(per_task, axis=1).max(),
        ]
    )


def judge(inst, theta, P, U):
    """Objective and duality gap at theta (d,), P (d, attributes), U (d, tasks)."""
    task = inst.task
    r = inst.y - np.einsum("nd,nd->n", inst.X, theta + P.T[inst.attribute] + U.T[task])
    norms = [np.abs(theta).sum(), np.linalg.norm(P, axis=1).sum(), np.linalg.norm(U, axis=0).sum()]
    objective = r @ r + np.dot(inst.lambdas, norms)
    s = 1 / max(1.0, (correlations(inst.X, r, inst.attribute, task) / inst.lambdas).max())
    return objective, objective - (2 * s * (r @ inst.y) - s * s * (r @ r))


def with_penalties(X, y, attribute, user, strength):
    """Penalties at `strength` times the all-zero level, in proportions that keep every block in play."""
    inst = Instance(X, y, attribute, user, (1.0, 1.0, 1.0))
    _, shared, personal = correlations(X, y, attribute, inst.task)
    n_attributes = attribute.max() + 1
    lambda2 = strength * shared
    lambda1 = min(1.2, 0.9 * np.sqrt(n_attributes)) * lambda2
    return Instance(X, y, attribute, user, (lambda1, lambda2, min(0.5, 3 * strength) * personal))


def draw(seed, attributes, users, rows, d, rho, support, strength, signs=False):
    """AR(rho) features; a sparse common part, row-sparse attribute part, a fifth of users deviating."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(rows[0], rows[1] + 1, attributes * users)
    task = np.repeat(np.arange(attributes * users), sizes)
    X = rng.standard_normal((len(task), d))
    for j in range(1, d):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    theta = rng.standard_normal(d) * (rng.permutation(d) < support)
    P = rng.standard_normal((attributes, d)) * (rng.permutation(d) < support)
    U = rng.standard_normal((attributes * users, d)) * np.sqrt(support / d)
    U *= rng.random((attributes * users, 1)) < 0.2
    y = np.einsum("nd,nd->n", X, theta + P[task // users] + U[task]) + rng.standard_normal(len(task))
    return with_penalties(X, np.sign(y) if signs else y, task // users, task % users, strength)


def paper(seed):
    """Sized like the simulation of Yang et al. (2018), on raw columns, with the penalties of its Fig. 2."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(50), 240)
    X = 2 * rng.standard_normal((len(task), 50))
    theta = rng.normal(1, 2, 50) * (np.arange(50) >= 15)
    P = rng.normal(1, np.sqrt(5), (5, 50)) * ~np.isin(np.arange(50), np.arange(19, 35))
    U = rng.normal(1, np.sqrt(10), (50, 50)) * (np.arange(50) % 10 >= 2)[:, None]
    y = np.einsum("nd,nd->n", X, theta + P[task // 10] + U[task]) + rng.standard_normal(len(task))
    alpha = 2 * np.sqrt(50 * 50 + 10)
    return Instance(X, y, task // 10, task % 10, (100 * alpha, 2.5 * np.sqrt(500) * alpha, 32 * alpha))


WORKLOADS = {
    "tiny": lambda seed: draw(seed, 2, 3, (6, 12), 5, 0.3, 3, 0.05),
    "paper": paper,
    "dense-users": lambda seed: draw(seed, 5, 10, (200, 300), 50, 0.6, 30, 0.002),
    "shoes-shaped": lambda seed: draw(seed, 6, 10, (48, 48), 990, 0.9, 30, 0.1, signs=True),
    "crowd": lambda seed: draw(seed, 20, 500, (3, 40), 30, 0.5, 12, 0.02),
    "tall": lambda seed: draw(seed, 4, 5, (10000, 10000), 100, 0.9, 30, 0.005),
}


def logistic(name, seed):
    """A workload for the logistic loss: signs as labels, at the same fraction of the all-zero level."""
    strength = {"tiny": 0.05, "dense-users": 0.002, "shoes-shaped": 0.1, "crowd": 0.02}[name]
    base = WORKLOADS[name](seed)
    inst = with_penalties(base.X, np.sign(base.y), base.attribute, base.user, strength)
    return replace(inst, lambdas=tuple(lam / 4 for lam in inst.lambdas))


def as_group_lasso(inst):
    """The same problem as a weighted group lasso: sparse design, group sizes, weights, unpack."""
    n, d = inst.X.shape
    task = inst.task
    n_a, n_t = inst.attribute.max() + 1, task.max() + 1
    j = np.arange(d)
    columns = np.hstack(
        [
            np.broadcast_to(j, (n, d)),
            d + j * n_a + inst.attribute[:, None],
            d + d * n_a + task[:, None] * d + j,
        ]
    )
    Z = sp.csr_matrix(
        (np.tile(inst.X, 3).ravel(), columns.ravel(), np.arange(n + 1) * 3 * d),
        shape=(n, d * (1 + n_a + n_t)),
    ).tocsc()
    counts = [d, d, n_t]

    def unpack(w):
        return w[:d], w[d : d + d * n_a].reshape(d, n_a), w[d + d * n_a :].reshape(n_t, d).T

    return Z, np.repeat([1, n_a, d], counts), np.repeat(inst.lambdas, counts), unpack
