"""The block certificates on problems that doubles hold exactly but evaluate badly, judged in fractions."""

from fractions import Fraction

import numpy as np
import pytest

import c2s_cvx as c2s
from c2s_cvx.split.certificate import certify

pytestmark = pytest.mark.filterwarnings("ignore::c2s_cvx.ConvergenceWarning")
exact = np.vectorize(Fraction, otypes=[object])


def disguised(seed):
    """A problem of one topic and one view, and a good point, with a large offset in y or in a column."""
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(12), rng.integers(-4, 5, (12, 3))]
    A, H = rng.integers(-3, 4, (4, 1)).astype(float), np.array([[1.0, 2.0]])
    Y, size = X @ A @ H + rng.integers(-2, 3, (12, 2)), 2.0 ** rng.integers(20, 45)
    if seed % 2:
        Y, A[0] = Y + size * H, A[0] + size
    else:
        X[:, 2], A[1] = X[:, 2] + size * X[:, 1], A[1] - size * A[2]
    p, weights = 1 + seed // 2 % 2, rng.integers(1, 4, 12) if seed % 3 == 0 else None
    return (
        c2s.SplitProblem(X, Y, [4], 1, size**-p, 1.0, 1.0, p=p, sample_weight=weights),
        A,
        np.ones((1, 1)),
        H,
    )


def exact_terms(problem, A, B, H):
    A, B, H = exact(A), exact(B), exact(H)
    residuals = exact(problem.rows.y) - (exact(problem.Xs[0]) @ A @ B @ H).T.ravel()
    weights = exact(problem.rows.weighted(np.ones(len(residuals))))
    penalties = {
        "A": Fraction(problem.lambda1) * (abs(A) ** problem.p).sum(),
        "B": (B**2).sum(),
        "H": (H**2).sum(),
    }
    return (weights * residuals**2).sum(), penalties


def exactly_best_H(problem, A, B):
    column = (exact(problem.Xs[0]) @ exact(A) @ exact(B))[:, 0]
    weighted = exact(problem.rows.weighted(np.ones(24))[:12]) * column
    return np.array([[weighted @ exact(y) / (weighted @ column + 1) for y in problem.ys]])


@pytest.mark.parametrize("seed", range(40))
def test_no_lower_bound_is_above_a_point(seed):
    problem, A, B, H = disguised(seed)
    point = {"A": A, "B": B, "H": H}
    for name, given in point.items():
        block = problem.subproblem(name, **{other: point[other] for other in point if other != name})
        answer = c2s.solve(block)
        rivals = [given, answer.x] + ([exactly_best_H(problem, A, B)] if name == "H" else [])
        terms = (exact_terms(problem, **{**point, name: x}) for x in rivals)
        values = [loss + penalties[name] for loss, penalties in terms]
        bounds = [answer.lower_bound, block.lower_bound(given), block.lower_bound(given, answer.dual)]
        assert max(bounds) <= min(values)
        assert answer.objective == pytest.approx(float(values[1]), rel=1e-10)
        assert answer.status != "optimal" or values[1] <= min(values) * (1 + Fraction(1e-8))


@pytest.mark.parametrize("seed", range(40))
def test_no_block_gains_more_than_its_certificate_says(seed):
    problem, A, B, H = disguised(seed)
    H = exactly_best_H(problem, A, B).astype(float) * (1 + 2.0**-50)
    before, after = (exact_terms(problem, A, B, each) for each in (H, exactly_best_H(problem, A, B)))
    before, after = (loss + sum(penalties.values()) for loss, penalties in (before, after))
    found = certify(problem, A, B, H)
    assert found.objective == pytest.approx(float(before), rel=1e-10)
    assert found.gains["H"] >= 1 - after / before


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("offset_in", ["y", "X"])
def test_offsets_of_a_million_are_still_certified(small, p, offset_in):
    problem = small(1, p=p)
    Xs = [np.c_[X[:, 1:] + 1e6 * (offset_in == "X"), np.ones(30)] for X in problem.Xs]
    problem = problem.replace(Xs=Xs, ys=[y + 1e6 * (offset_in == "y") for y in problem.ys])
    solution = c2s.solve(problem, restarts=0)
    assert solution.status == "stationary"
    assert solution.objective < 0.5 * problem.null_objective


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "weight"), [(1.0, 1e-170, 1.0), (1.0, 1e-162, 1.0), (1e40, 1e-100, 1e-125)]
)
def test_no_false_zero_where_squares_underflow(x_unit, y_unit, weight):
    X, y = x_unit * np.array([[1.0], [2.0]]), y_unit * np.array([3.0, 5.0])
    problem = c2s.SplitProblem(X, y, [1], 1, eta=1e-50, sample_weight=[weight] * 2)
    block, zero = problem.subproblem("H", A=[[1.0]], B=[[1.0]]), np.zeros((1, 1))
    best = exactly_best(X[:, 0], y, weight, problem.eta)
    assert best < Fraction(weight) * (exact(y) ** 2).sum() / 100
    assert block.lower_bound(zero) <= best
    assert not c2s.check(block, zero, explain=False).passed


def exactly_best(column, y, weight, ridge):
    """The optimum of a weighted ridge with one column."""
    column, y, weight = exact(column), exact(y), Fraction(weight)
    return weight * y @ y - (weight * column @ y) ** 2 / (weight * column @ column + Fraction(ridge))


def test_the_closed_forms_refuse_a_W_whose_powers_underflow(small):
    with pytest.raises(ValueError, match="W must be zero, or have an entry"):
        small(p=2).subproblem("B", W=np.full((12, 2), 1e-170))


def test_a_block_is_judged_on_the_raw_rows_and_not_on_its_rounded_design():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12, 2)) + 1e13
    A, y = np.array([[1 / 3], [-1 / 3]]), X[:, 0] - X[:, 1] + rng.standard_normal(12)
    block = c2s.SplitProblem(X, y, [2], 1).subproblem("H", A=A, B=[[1.0]])
    best = exactly_best((exact(X) @ exact(A))[:, 0], y, 1, 1)
    assert abs(c2s.solve(block.as_problem()).objective / best - 1) > 1e-6
    answer = c2s.solve(block)
    assert answer.lower_bound <= best
    assert answer.status != "optimal" or answer.objective <= best * (1 + 1e-8)
