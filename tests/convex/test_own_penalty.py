"""A user's own penalty is held to its laws before a certificate rests on it."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import brentq

import c2s_cvx as c2s
from c2s_cvx import penalties

RANDOM = np.random.default_rng(0)
X, Y, TASK = RANDOM.normal(size=(30, 4)), RANDOM.normal(size=30), np.arange(30) % 3
ROTATION = np.linalg.qr(RANDOM.normal(size=(4, 4)))[0]


class RotatedL1(penalties.Penalty):
    def norm(self, W):
        return np.abs(ROTATION @ W).sum()

    def dual_norm(self, G):
        return np.abs(ROTATION @ G).max()

    def prox(self, Z, threshold):
        return ROTATION.T @ c2s.prox.soft_threshold(ROTATION @ Z, threshold)

    def expression(self, W):
        return cp.sum(cp.abs(ROTATION @ W))


def declare(penalty, design=X, **options):
    return c2s.Problem(design, Y, {"mine": c2s.Term(penalty, by=TASK, **options)})


@pytest.mark.parametrize("ridge", [0, 0.5])
@pytest.mark.parametrize("method", ["fast", "cvxpy", "apg"])
def test_it_is_solved_and_certified_like_the_same_norm_built_in(method, ridge):
    mine, built_in = (
        declare(RotatedL1(3.0), ridge=ridge),
        declare(penalties.L1(3.0), X @ ROTATION.T, ridge=ridge),
    )
    assert c2s.solve(mine, method).objective == pytest.approx(c2s.solve(built_in).objective, rel=2e-8)
    assert mine.lambda_max() == pytest.approx(built_in.lambda_max())
    point = RANDOM.normal(size=(4, 3)) / 10
    assert c2s.certify(mine, point).gap == pytest.approx(c2s.certify(built_in, ROTATION @ point).gap)


@pytest.mark.parametrize(
    ("slip", "law"),
    [
        ({"dual_norm": lambda self, G: 0.999999 * RotatedL1.dual_norm(self, G)}, "is zero from"),
        ({"dual_norm": lambda self, G: np.linalg.norm(G)}, r"dual_norm\(Z - prox"),
        ({"norm": lambda self, W: 1.001 * RotatedL1.norm(self, W)}, "<Z - W, W>"),
        ({"norm": lambda self, W: np.square(W).sum()}, r"norm\(-3 W\)"),
        ({"prox": lambda self, Z, t: RotatedL1.prox(self, Z, 2 * t)}, r"dual_norm\(Z - prox"),
        (
            {"prox": lambda self, Z, t: np.multiply(RotatedL1.prox(self, Z, t), 1, out=Z)},
            "leaves its argument",
        ),
        ({"absolute": True}, "`absolute` is true"),
        ({"separable": True}, "`separable` is true"),
    ],
)
def test_a_broken_law_is_refused_at_once(slip, law):
    with pytest.raises(ValueError, match=f"term 'mine': Slipped breaks a law.*{law}"):
        declare(type("Slipped", (RotatedL1,), slip)(1.0))


@pytest.mark.parametrize("kind", penalties.BUILT_IN.values())
def test_subclasses_of_the_built_in_penalties_pass(kind):
    arguments = {
        penalties.Nuclear: (),
        penalties.BlockL2: ([0, 0, 1, 2], [0, 1, 2]),
        penalties.GroupL2: ([2, 0, 1],),
    }
    penalty = type("Mine", (kind,), {})(1.0, *arguments.get(kind, ([1, 0, 2, 3],)))
    assert declare(penalty).objective(np.zeros((4, 3))) == pytest.approx(Y @ Y)


def test_only_the_first_certificate_takes_a_dual_norm_for_each_weight(monkeypatch):
    calls = []
    original = RotatedL1.dual_norm
    monkeypatch.setattr(RotatedL1, "dual_norm", lambda self, G: calls.append(G.size) or original(self, G))
    design, y = RANDOM.normal(size=(2000, 4)), RANDOM.normal(size=2000)
    groups = np.arange(2000) // 2
    mine = c2s.Problem(design, y, {"w": c2s.Term(RotatedL1(3.0), by=groups)})
    best = c2s.solve(
        c2s.Problem(design @ ROTATION.T, y, {"w": c2s.Term(penalties.L1(3.0), by=groups)}), tol=1e-11
    )
    c2s.certify(mine.replace(strengths={"w": 5.0}), best)
    calls.clear()
    assert c2s.certify(mine, ROTATION.T @ best.coefficients["w"], best.dual).relative_gap < 1e-9
    assert len(calls) < 100


@pytest.mark.parametrize("seed", range(5))
def test_the_bound_from_sizes_covers_the_worst_signs(seed):
    sizes = np.random.default_rng(seed).lognormal(0, 3, (4, 3))
    assert RotatedL1(1.0).dual_norm_within(sizes) >= (np.abs(ROTATION) @ sizes).max()


def test_the_bound_from_sizes_follows_a_norm_that_was_changed():
    class Stretched(RotatedL1):
        def dual_norm(self, G):
            return self.factor * super().dual_norm(G)

    penalty, bounds = Stretched(1.0), []
    for penalty.factor in (1.0, 8.0):
        bounds.append(penalty.for_shape((4, 3)).dual_norm_within(np.ones((4, 3))))
    assert bounds[1] == 8 * bounds[0]


class SparseGroupLasso(penalties.Penalty):
    absolute = True

    def norm(self, W):
        return (np.abs(W).sum() + np.linalg.norm(W, axis=0).sum()) / 2

    def prox(self, Z, threshold):
        sparse = c2s.prox.soft_threshold(Z, threshold / 2)
        return c2s.prox.group_soft_threshold(sparse, threshold / 2, axis=0)

    def dual_norm(self, G):
        size = float(np.abs(G).max())
        if not 0 < size < np.inf:
            return size

        def excess(level):
            return np.linalg.norm(c2s.prox.soft_threshold(G / size, level / 2), axis=0).max() - level / 2

        return size * brentq(excess, 0, 2, xtol=1e-300)

    def expression(self, W):
        return (cp.sum(cp.abs(W)) + cp.sum(cp.norm(W, 2, axis=0))) / 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [45, 79])
def test_newton_raises_no_linear_algebra_error_on_time_stamps(seed):
    random = np.random.default_rng(seed)
    design = 8192 * np.c_[1.7e12 + random.normal(size=12), random.normal(size=(12, 2)), np.ones(12)]
    penalty = SparseGroupLasso(1e4)
    terms = {"own": c2s.Term(penalty, by=np.arange(12) % 8), "common": c2s.Term(penalty)}
    problem = c2s.Problem(design, random.normal(size=12), terms, loss="huber", sample_weight=np.ones(12))
    assert c2s.solve(problem).objective <= problem.objective(problem.zeros())
