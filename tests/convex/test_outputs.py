"""An offset and a matrix Y, against their long ways round."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import c2s_cvx as c2s
from c2s_cvx import Problem, Term
from c2s_cvx.convex.certificate.separation import SeparableError
from c2s_cvx.losses import LOSSES
from c2s_cvx.penalties import L1, FeatureL2, GroupL2
from reference.disguises import decimals

RANDOM = np.random.default_rng(0)
ROWS, OUTPUTS = 24, 3
X = np.c_[np.ones(ROWS), RANDOM.normal(size=(ROWS, 3))]
Y = X @ RANDOM.normal(size=(4, OUTPUTS)) + 2 * RANDOM.normal(size=(ROWS, OUTPUTS))
OFFSET, WEIGHTS = RANDOM.normal(size=Y.shape), RANDOM.integers(4, size=Y.shape)
SHOP = np.array(["b", "a"])[np.arange(ROWS) % 2]


def targets(loss):
    return {"logistic": np.sign(Y), "hinge": np.sign(Y), "poisson": np.round(np.abs(Y))}.get(loss, Y)


def declared(by=None, shop=SHOP):
    return {
        "intercept": Term(by=by, features=[0]),
        "slopes": Term(FeatureL2(4.0), by=by, features=[1, 2, 3]),
        "shop": Term(GroupL2(2.0), by=shop if by is None else (shop, by), ridge=0.3),
    }


def repeated(loss, **options):
    """X repeated for each output, as one would without a matrix Y."""
    terms = declared(np.tile(range(OUTPUTS), ROWS), SHOP.repeat(OUTPUTS))
    options = {name: values.ravel() for name, values in options.items()}
    return Problem(X.repeat(OUTPUTS, axis=0), targets(loss).ravel(), terms, loss=loss, **options)


def drawn_point(problem):
    return {name: np.random.default_rng(1).normal(0, 0.3, term.shape) for name, term in problem.terms.items()}


def methods(loss):
    return ["cvxpy"] if loss == "hinge" else ["cvxpy", "apg", "fast"]


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_matrix_y_is_x_repeated_for_each_output(loss, layout):
    options = {"sample_weight": WEIGHTS, "offset": OFFSET} if layout is np.asarray else {}
    short, long = (
        Problem(layout(X), targets(loss), declared(), loss=loss, **options),
        repeated(loss, **options),
    )
    assert short.groups == long.groups and short.groups["shop"][:2] == (("a", 0), ("a", 1))
    point, expected = drawn_point(long), c2s.solve(long, "cvxpy")
    np.testing.assert_allclose(short.fitted(point), long.fitted(point).reshape(Y.shape), atol=1e-14)
    for name, gradient in short.gradient(point).items():
        np.testing.assert_allclose(gradient, long.gradient(point)[name], atol=1e-12)
    if loss != "hinge":  # whose optimal dual point need not be unique
        assert short.lambda_max() == pytest.approx(long.lambda_max(), rel=1e-6)
    for method in methods(loss):
        solution = c2s.solve(short, method)
        assert solution.status == "optimal" and solution.fitted.shape == solution.dual.shape == Y.shape
        assert long.objective(solution) == pytest.approx(expected.objective, rel=2e-8)
        certificate = c2s.certify(short, point, solution.dual)
        assert certificate.lower_bound == pytest.approx(expected.objective, rel=1e-7)
        assert certificate.dual.shape == Y.shape
    model = c2s.cvxpy_model(short)
    for name, variable in model.variables.items():
        variable.value = point[name]
    np.testing.assert_allclose(model.fitted.value, short.fitted(point), atol=1e-14)
    assert model.problem.objective.value == pytest.approx(long.objective(point), rel=1e-12)


@pytest.mark.parametrize("loss", LOSSES)
def test_an_offset_is_a_column_whose_weight_is_held_at_one(loss):
    import cvxpy as cp

    y, offset, options = targets(loss)[:, 0], OFFSET[:, 0], {"loss": loss, "sample_weight": WEIGHTS[:, 0]}
    short = Problem(X, y, declared(), **options).replace(offset=offset)
    terms = declared() | {"shop": Term(GroupL2(2.0), by=SHOP, ridge=0.3, features=range(4))}
    long = Problem(np.c_[X, offset], y, terms | {"offset": Term(features=[4])}, **options)
    model = c2s.cvxpy_model(long)
    expected = cp.Problem(model.problem.objective, [model.variables["offset"] == 1]).solve("CLARABEL")
    for method in methods(loss):
        solution = c2s.solve(short, method)
        assert solution.status == "optimal" and solution.objective == pytest.approx(expected, rel=1e-6)
        point = {**solution.coefficients, "offset": [1.0]}
        assert long.objective(point) == pytest.approx(solution.objective, rel=1e-12)
        np.testing.assert_allclose(solution.fitted, long.fitted(point), atol=1e-13)
    assert c2s.solve(short, "cvxpy", polish=False).objective == pytest.approx(expected, rel=1e-6)
    assert c2s.cvxpy_model(short).problem.solve("CLARABEL") == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_lambda_max_is_where_the_weights_vanish_under_an_offset(loss):
    terms = {"intercept": Term(features=[0]), "slopes": Term(L1(1.0), features=[1, 2, 3])}
    problem = Problem(X, targets(loss), terms, loss=loss, offset=OFFSET[:, 0])
    for share in (0.999, 1.001):
        solution = c2s.solve(problem.replace(strengths={"slopes": share * problem.lambda_max()["slopes"]}))
        assert solution.coefficients["slopes"].any() == (share < 1)


def test_a_large_offset_costs_no_accuracy():
    whole = np.round(Y[:, 0])
    plain, shifted = Problem(X, whole, declared()), Problem(X, whole + 2.0**50, declared(), offset=2.0**50)
    solution = c2s.solve(plain, tol=1e-12)
    certificate = c2s.certify(shifted, solution, solution.dual)
    assert certificate.relative_gap < 1e-10 and certificate.objective == pytest.approx(
        solution.objective, 1e-13
    )


def test_the_matrix_products_lie_within_their_error_bounds():
    random = np.random.default_rng(0)
    design, V = random.normal(size=(2100, 2)) * [1, 1e9] + 1e6, random.normal(size=(2100, 2))
    problem = Problem(design, V, {"w": Term()})
    found, errors = problem.design.bounded_correlations(V.ravel())
    misses = abs(decimals(design).T @ decimals(V) - decimals(found["w"]))
    assert misses.any() and (misses <= errors["w"]).all()
    assert (errors["w"] < 1e-11 * np.abs(design).T @ np.abs(V)).all()
    sizes = problem.design.fitted_with_sizes({"w": V[:2]})[1]
    np.testing.assert_allclose(sizes, (np.abs(design) @ np.abs(V[:2])).ravel())


def test_certifying_never_repeats_x():
    design, outputs = RANDOM.normal(size=(400, 300)), RANDOM.normal(size=(400, 40))
    terms = {"w": Term(FeatureL2(1e3)), "own": Term(L1(1e3), by=np.arange(400) % 2), "b": Term(features=[0])}
    c2s.certify(small := Problem(design[:, :5], outputs, terms), small.zeros())  # loads the kernels
    tracemalloc.start()
    try:
        problem = Problem(design, outputs, terms)
        c2s.certify(problem, problem.zeros())
        assert tracemalloc.get_traced_memory()[1] < 10 * (design.nbytes + outputs.nbytes)
    finally:
        tracemalloc.stop()


def test_copies_keep_the_outputs_and_the_offset():
    problem = Problem(X, Y, declared(), offset=OFFSET, sample_weight=WEIGHTS[:, 0])
    point = drawn_point(problem)
    expected = repeated("squared", offset=OFFSET, sample_weight=WEIGHTS[:, [0, 0, 0]]).objective(point)
    for other in (
        pickle.loads(pickle.dumps(problem)),
        problem.with_terms(problem.terms),
        problem.replace(y=Y),
    ):
        assert other.X.shape == X.shape and np.array_equal(other.y, Y) and not other.offset.flags.writeable
        assert other.objective(point) == pytest.approx(expected)


def test_separation_names_the_output():
    labels = np.c_[np.sign(Y[:, 0]), np.ones(ROWS)]
    with pytest.raises(SeparableError, match="term 'intercept', group 1"):
        c2s.solve(Problem(X, labels, declared(), loss="logistic", offset=OFFSET[:, 0]), "cvxpy")


def spoiled(values, value):
    values = np.array(values, float)
    values[(5, 2)[: values.ndim]] = value
    return values


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": spoiled(Y, np.nan)}, "y has nan at row 5, column 2"),
        ({"y": Y[1:]}, "y has (23 entries, but X has 24 rows|shape \\(23, 3\\))"),
        ({"y": Y[:, :0]}, "y has (no outputs|shape)"),
        ({"y": Y[..., None]}, "y must be .-dimensional"),
        ({"y": spoiled(np.sign(Y), 0), "loss": "logistic"}, "y has 0 at row 5, column 2"),
        ({"offset": spoiled(Y[:, 0], np.inf)}, "offset has inf at row 5"),
        ({"offset": spoiled(Y, np.nan)}, "offset has nan at row 5, column 2"),
        ({"offset": Y.T}, r"offset has shape \(3, 24\).*\(24, 3\): it looks transposed"),
        ({"offset": Y[0]}, r"offset has shape \(3,\)"),
        ({"sample_weight": spoiled(WEIGHTS, -1)}, "sample_weight has -1.0 at row 5, column 2"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        Problem(**{"X": X, "y": Y, "terms": declared()} | changes)
    with pytest.raises(ValueError, match=message):
        Problem(X, Y, declared()).replace(**changes)


def test_the_papers_model_has_one_output_and_its_theory_no_offset():
    ids = np.arange(len(X)) % 2, np.arange(len(X)) % 3
    with pytest.raises(ValueError, match="this model has one output"):
        c2s.HierarchicalProblem(X, Y, *ids, (1, 1, 1))
    with pytest.raises(ValueError, match="the paper's model"):
        c2s.theory._require_papers_model(c2s.HierarchicalProblem(X, Y[:, 0], *ids, (1, 1, 1), offset=1.0))
