"""Weights without a penalty: their constraints on the dual point, and problems with no minimiser."""

import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse

import c2s_cvx as c2s
from c2s_cvx import Term
from c2s_cvx.convex import driver
from c2s_cvx.convex.certificate import cholesky, separation
from c2s_cvx.convex.certificate.separation import _escape_direction, require_minimiser
from c2s_cvx.penalties import L1, GroupL2

RANDOM, ROWS = np.random.default_rng(0), np.arange(120)
Z, NOISE = RANDOM.normal(size=(120, 3)), RANDOM.normal(size=120)
ONES, WHOLE = np.ones((120, 1)), RANDOM.integers(-9, 9, (120, 2))
COLOUR, SIZE = np.eye(5)[RANDOM.integers(5, size=120)], np.eye(3)[RANDOM.integers(3, size=120)]
MANY = RANDOM.integers(-(2**40), 2**40, (120, 40)) / 2**40
Y = Z @ [1, 2, 3] + NOISE


def standardised(columns):
    return (columns - columns.mean(axis=0)) / columns.std(axis=0)


def least_squares(X, y=Y):
    return np.linalg.lstsq(X, y, rcond=1e-10)[0]


DEPENDENT = {
    "repeated": np.c_[Z, Z[:, 1], -4 * Z[:, 0]],
    "constants": np.c_[0.1 * ONES, Z, 0.7 * ONES, 0 * ONES],
    "a sum of whole numbers": np.c_[WHOLE, WHOLE @ [1, 1], WHOLE @ [3, -7]],
    "thirds of whole numbers": np.c_[3 * WHOLE, WHOLE @ [1, 1]],
    "sevenths of forty columns": np.c_[7 * MANY, MANY.sum(axis=1)],
    "indicators": np.c_[ONES, COLOUR, SIZE, Z],
    "standardised indicators": np.c_[standardised(np.c_[COLOUR, SIZE, Z]), ONES],
    "repeated rows of a wide design": RANDOM.normal(size=(7, 30))[ROWS % 7],
}


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("X", DEPENDENT.values(), ids=DEPENDENT)
def test_exactly_dependent_columns_are_certified(X, layout):
    assert c2s.certify(c2s.Problem(layout(X), Y, {"w": Term()}), least_squares(X)).relative_gap < 1e-12


@pytest.mark.parametrize("method", ["fast", "cvxpy"])
@pytest.mark.parametrize("lambdas", [(0, 5, 5), (5, 0, 5), (0, 0, 0)])
@pytest.mark.parametrize("name", ["repeated", "indicators", "standardised indicators"])
def test_the_solvers_reach_that_certificate(name, lambdas, method):
    problem = c2s.HierarchicalProblem(DEPENDENT[name], Y, ROWS % 2, ROWS % 4, lambdas, sample_weight=ROWS % 5)
    assert c2s.solve(problem, method).status == "optimal"


def test_columns_dependent_only_up_to_rounding_are_independent():
    X = np.c_[Z, 0.1 * Z[:, 0] + Z[:, 2]]
    problem = c2s.Problem(X, Y, {"w": Term()})
    # The rounding errors of the last column are a fourth direction, and the fit along it is better.
    errors = [float(Fraction(d) - Fraction(0.1) * Fraction(a) - Fraction(c)) for a, _, c, d in X]
    wider = np.c_[Z, errors / np.linalg.norm(errors)]
    optimum = np.square(Y - wider @ least_squares(wider)).sum()
    certificate = c2s.certify(problem, least_squares(X))
    assert certificate.lower_bound <= optimum < certificate.objective * (1 - 1e-5)
    with pytest.warns(
        c2s.ConvergenceWarning, match=r"term 'w', feature 3 is a combination of features \[0, 2\]"
    ):
        assert c2s.solve(problem).status == "stalled"


def test_one_row_that_breaks_a_dependence_counts_unless_it_has_no_weight():
    X = np.c_[Z, Z[:, 0]]
    X[77, 3] = np.nextafter(X[77, 3], 9)
    problem = c2s.Problem(X, Y, {"w": Term()})
    assert c2s.certify(problem, least_squares(X)).lower_bound == 0
    weights, others = ROWS != 77, least_squares(X[ROWS != 77], Y[ROWS != 77])
    assert c2s.certify(problem.replace(sample_weight=weights), others).relative_gap < 1e-12


def test_crossed_free_terms_take_one_joint_projection(monkeypatch):
    user, item = ROWS % 11, ROWS % 7
    terms = {
        "slopes": Term(features=[1, 2, 3]),
        "user": Term(by=user, features=[0]),
        "item": Term(by=item, features=[0]),
    }
    slopes, users, items = np.split(least_squares(np.c_[Z, np.eye(11)[user], np.eye(7)[item]]), [3, 14])
    point = {"slopes": slopes, "user": users, "item": items}
    best = c2s.certify(c2s.Problem(np.c_[ONES, Z], Y, terms), point)
    worse = c2s.certify(c2s.Problem(np.c_[ONES, Z], Y, terms), point | {"item": 0 * items})
    assert best.relative_gap < 1e-12 and worse.lower_bound == pytest.approx(best.objective, rel=1e-12)
    monkeypatch.setattr(cholesky, "MAX_FILL", 20)
    refused = c2s.certify(c2s.Problem(np.c_[ONES, Z], Y, terms), point)
    assert refused.lower_bound == 0 and "21 unpenalised weights" in refused.obstacle


def fixed_effects(persons):
    random, n = np.random.default_rng(0), 10 * persons
    design = np.c_[np.ones(n), random.normal(size=(n, 3))]
    terms = {"slopes": Term(features=[1, 2, 3]), "person": Term(by=np.arange(n) % persons, features=[0])}
    return c2s.Problem(design, design[:, 1] + random.normal(size=n), terms)


def test_one_way_fixed_effects_take_memory_in_proportion():
    c2s.solve(fixed_effects(100))
    problem = fixed_effects(4000)  # X is 1.3 MB
    tracemalloc.start()
    try:
        c2s.solve(problem)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_one_way_fixed_effects_are_certified():
    assert c2s.solve(fixed_effects(20_000)).status == "optimal"


def test_fixed_effects_as_sparse_indicators_behind_an_intercept():
    problem = fixed_effects(9000)
    best = c2s.solve(problem).coefficients
    X = scipy.sparse.hstack([problem.X, scipy.sparse.vstack([scipy.sparse.eye_array(9000)] * 10)])
    weights = np.r_[0, best["slopes"].ravel(), best["person"].ravel()]
    assert c2s.certify(c2s.Problem(X, problem.y, {"w": Term()}), weights).relative_gap < 1e-7


@pytest.mark.parametrize("seed", range(20))
def test_the_factorisation_bounds_the_least_singular_value_of_the_columns_it_keeps(seed):
    random = np.random.default_rng(seed)
    X = random.integers(-9, 9, (40, 25)) * (random.random((40, 25)) < random.uniform(0.05, 0.3))
    X[:, 12] = X[:, 3] - X[:, 7]
    X = X * 10.0 ** random.integers(0, 9, 25)
    matrix = scipy.sparse.csr_array(X)
    factor = cholesky.Cholesky(matrix.tocsc(), matrix, np.zeros(25, np.intp))
    kept = X[:, factor.is_kept] / np.linalg.norm(X[:, factor.is_kept], axis=0)
    assert not factor.is_kept[12] and kept.shape[1] == np.linalg.matrix_rank(X / (abs(X).max(axis=0) + 1))
    assert factor.inverse_norms[0] == pytest.approx(2 * np.linalg.norm(np.linalg.pinv(kept)), rel=1e-9)
    weights = factor.is_kept / (abs(X).max(axis=0) + 1)
    assert factor.solve(X.T @ X @ weights) == pytest.approx(weights, rel=1e-6)


def test_a_free_term_with_a_sign_constraint():
    from scipy.optimize import nnls

    X = np.c_[Z * [1, -1, 1], Z[:, 0], ONES]
    problem, (weights, residual) = c2s.Problem(X, Y, {"w": Term(nonnegative=True)}), nnls(X, Y)
    assert weights[1] == 0 and c2s.certify(problem, weights).relative_gap < 1e-12
    for point in (np.zeros(5), np.ones(5), weights * [1, 1, 0, 1, 1]):
        assert 0 < c2s.certify(problem, point).lower_bound <= residual**2 * (1 + 1e-15)


def test_summands_of_weight_zero_are_free_at_any_strength():
    best = np.append(least_squares(Z[:, :2]), 0)
    for strength in (1e6, np.inf):
        problem = c2s.Problem(Z, Y, {"w": Term(L1(strength, [0, 0, 1]))})
        assert c2s.certify(problem, best).relative_gap < 1e-12
        assert c2s.certify(problem, np.zeros(3)).lower_bound == pytest.approx(problem.objective(best))


def test_an_exact_fit_is_optimal_and_nothing_else_with_a_tiny_loss_is():
    X, y = RANDOM.normal(size=(5, 9)) * np.logspace(-3, 3, 9), RANDOM.normal(size=5)
    problem = c2s.Problem(X, y, {"w": Term()})
    solution = c2s.solve(problem)
    assert solution.status == "optimal" and c2s.certify(problem, solution).exact_fit
    assert c2s.certify(problem, solution.coefficients["w"] * (1 + 1e-12)).relative_gap == np.inf
    penalised = c2s.Problem(X, y, {"w": Term(L1(1e-300))})
    assert not c2s.certify(penalised, solution).exact_fit
    twice = c2s.Problem(X, y, {"one": Term(), "other": Term()})
    cancelling = c2s.certify(twice, {"one": np.full(9, 1e20), "other": np.full(9, -1e20)})
    assert not cancelling.exact_fit and cancelling.objective == pytest.approx(y @ y, rel=1e-6)


def test_a_loss_that_underflows_proves_nothing():
    problem = c2s.Problem(Z, 1e-200 * Y, {"w": Term()})
    assert c2s.certify(problem, np.zeros(3)).relative_gap == np.inf


@pytest.mark.parametrize(
    ("y", "loss", "term", "place"),
    [
        (
            np.where(ROWS % 4 == 3, 0, 2),
            "poisson",
            Term(by=ROWS % 4, features=[0]),
            "zero counts.*'free', group 3",
        ),
        (
            np.sign(NOISE) + 2 * (ROWS % 4 == 1) > 0,
            "logistic",
            Term(by=ROWS % 4, features=[0]),
            "labels.*group 1",
        ),
        (Z[:, 0] > 0, "logistic", Term(nonnegative=True), "labels.*'free'"),
        (Z[:, 0] > 0, "logistic", Term(L1(1, [1, 0, 1, 1])), "labels.*'free'"),
        (Z[:, 0] > 0, "logistic", Term(ridge=[1, 0, 1, 1]), "labels.*'free'"),
    ],
)
@pytest.mark.parametrize("large", [0, np.inf], ids=["after a short solve", "at once"])
def test_a_problem_with_no_minimiser_is_refused_with_the_cause(y, loss, term, place, large, monkeypatch):
    monkeypatch.setattr(driver, "_LARGE", large)
    y = 2 * y - 1 if loss == "logistic" else y
    problem = c2s.Problem(np.c_[ONES, Z], y, {"held": Term(GroupL2(1)), "free": term}, loss=loss)
    with pytest.raises(ValueError, match=f"{place}.*no minimiser"):
        c2s.solve(problem)


def test_a_dual_point_inside_its_range_saves_the_search_for_separation(monkeypatch):
    monkeypatch.setattr(driver, "_LARGE", 0)
    monkeypatch.delattr(separation, "_search")
    problem = c2s.Problem(np.c_[ONES, Z], np.sign(NOISE), {"w": Term()}, loss="logistic")
    assert c2s.solve(problem).status == "optimal"


def test_separation_is_judged_on_the_weights_and_signs_that_count():
    labels = np.where(Z[:, 0] > 0, 1, -1)
    assert (
        c2s.solve(c2s.Problem(-Z[:, :1], labels, {"w": Term(nonnegative=True)}, loss="logistic")).objective
        > 80
    )
    labels[5] *= -1
    problem = c2s.Problem(Z[:, :1], labels, {"w": Term()}, loss="logistic")
    assert c2s.solve(problem).status == "optimal"
    with pytest.raises(ValueError, match="separable"):
        c2s.solve(problem.replace(sample_weight=ROWS != 5))


def test_separation_along_the_difference_of_two_large_columns():
    start = np.round(1e12 * (1 + RANDOM.random(120)))
    gap = RANDOM.integers(1, 2000, 120) * np.sign(NOISE)
    with pytest.raises(ValueError, match="separable"):
        c2s.solve(c2s.Problem(np.c_[start, start + gap], np.sign(gap), {"w": Term()}, loss="logistic"))


@pytest.mark.parametrize(
    "X",
    [
        np.c_[ONES, Z] * np.where(ROWS == 0, 2.0**47, 1)[:, None],
        np.c_[ONES, 1.7e15 * (1 + Z[:, :2] / 99) * (ROWS > 0)[:, None]],
    ],
    ids=["a huge row", "a time stamp of zero"],
)
def test_one_odd_row_is_not_taken_for_separation(X):
    counted = np.where(ROWS == 0, 2.0**-94, 1)
    require_minimiser(c2s.Problem(X, np.sign(NOISE), {"w": Term()}, loss="logistic", sample_weight=counted))
    # The linear program must agree where the search for a dual point does not settle the matter.
    columns = np.ones(X.shape[1], bool)
    assert _escape_direction(scipy.sparse.csr_array(X), np.sign(NOISE), ~columns, columns) is None


@pytest.mark.parametrize(
    ("loss", "target", "intercept"), [("squared", 0.1, 0.1), ("poisson", 3.0, np.log(3))]
)
def test_constant_targets_are_fitted_exactly_beside_a_ridge(loss, target, intercept):
    X = np.c_[np.ones(50), np.random.default_rng(0).normal(size=(50, 2))]
    terms = {"intercept": c2s.Term(features=[0]), "w": c2s.Term(ridge=1.0)}
    solution = c2s.solve(c2s.Problem(X, np.full(50, target), terms, loss=loss))
    assert solution.status == "optimal" and not solution.coefficients["w"].any()
    assert solution.coefficients["intercept"].item() == pytest.approx(intercept, rel=1e-15)


def test_a_start_of_huge_weights_that_cancel_is_left_behind():
    X = np.round(4 * np.c_[ONES, Z])[:30]
    y = X @ [1, 2, 3, 4] + NOISE[:30]
    problem = c2s.Problem(X, y, {"one": Term(), "other": Term(), "own": Term(L1(2.0), by=ROWS[:30] % 2)})
    start = {"one": 2.0**48 + np.arange(1.0, 5), "other": np.full(4, -(2.0**48)), "own": np.zeros((4, 2))}
    assert c2s.solve(problem, start=start).objective == pytest.approx(c2s.solve(problem).objective, rel=2e-8)
