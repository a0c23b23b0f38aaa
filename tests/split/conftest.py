import numpy as np
import pytest

from c2s_cvx import SplitProblem
from reference.benchmarks.split_workloads import draw


@pytest.fixture(scope="session")
def small():
    """Makes the 12-feature problem of a seed: 4 tasks of 30 rows, 3 views, 2 topics."""

    def make(seed=0, loss="squared", shared=False, **changes):
        penalties = (3, 3, 3) if loss == "squared" else (0.3, 0.3, 0.3)
        instance = draw(seed, 4, 30, [3, 4, 5], 2, 0.3, penalties, shared=shared, signs=loss != "squared")
        return SplitProblem(**{**vars(instance), "loss": loss, **changes})

    return make


@pytest.fixture(scope="session")
def drawn():
    """Makes a tiny ragged problem of a seed, and a random point of it with some of B at zero."""

    def make(seed, p, q, loss="squared"):
        rng = np.random.default_rng(seed)
        sizes, tasks, topics = rng.integers(1, 5, rng.integers(1, 4)), rng.integers(1, 5), rng.integers(1, 4)
        Xs = [rng.standard_normal((rng.integers(1, 15), sizes.sum())) for _ in range(tasks)]
        Xs = Xs[:1] * tasks if rng.random() < 0.4 else Xs
        ys = [X @ rng.standard_normal(sizes.sum()) + rng.standard_normal(len(X)) for X in Xs]
        ys = ys if loss == "squared" else [np.sign(y) for y in ys]
        problem = SplitProblem(Xs, ys, sizes, topics, *10 ** rng.uniform(-1.5, 0.5, 3), p=p, q=q, loss=loss)
        A, B, H = (rng.standard_normal(problem.shape_of(name)) for name in "ABH")
        return problem, A, np.maximum(B + 1, 0), H

    return make
