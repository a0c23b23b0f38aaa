"""Declaring a problem as terms, and evaluating it."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import c2s_cvx as c2s
from c2s_cvx import Term
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear

RANDOM = np.random.default_rng(0)
X = np.c_[np.ones(40), RANDOM.normal(size=(40, 3)) * (RANDOM.random((40, 3)) < 0.7)]
Y, ROWS = RANDOM.normal(size=40) + 5, np.arange(40)
REGION, USER, ITEM = np.array(["south", "north"])[ROWS % 2], ROWS % 3, ROWS // 8
SCALES = np.array([1.0, 2, 0.5, 3])
TERMS = {
    "intercept": Term(features=[0]),
    "common": Term(L1(3.0), features=[3, 1], nonnegative=True),
    "region": Term(FeatureL2(2.0), by=REGION, ridge=[0, 1, 2, 3]),
    "user": Term(GroupL2(1.0), by=(REGION, USER), ridge=0.5, scales=SCALES),
    "item": Term(by=ITEM, features=[0], ridge=2.0),
}
POINT = {name: np.abs(RANDOM.normal(size=W.shape)) for name, W in c2s.Problem(X, Y, TERMS).zeros().items()}


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csc_matrix])
def test_the_objective_is_the_equation(layout):
    weights = ROWS % 4
    problem = c2s.Problem(layout(X), Y, TERMS, sample_weight=weights)
    assert problem.groups["region"] == ("north", "south") and problem.groups["intercept"] == (None,)
    assert problem.groups["user"][:4] == (("north", 0), ("north", 1), ("north", 2), ("south", 0))
    intercept, common, region, user, item = POINT.values()
    fitted = [
        intercept[0, 0]
        + X[i, [3, 1]] @ common[:, 0]
        + X[i] @ region[:, problem.groups["region"].index(REGION[i])]
        + X[i] @ user[:, problem.groups["user"].index((REGION[i], USER[i]))]
        + item[0, ITEM[i]]
        for i in ROWS
    ]
    scaled = user / SCALES[:, None]
    penalty = (
        3 * common.sum() + 2 * np.linalg.norm(region, axis=1).sum() + [0, 1, 2, 3] @ (region**2).sum(axis=1)
    )
    penalty += np.linalg.norm(scaled, axis=0).sum() + 0.5 * (scaled**2).sum() + 2 * (item**2).sum()
    np.testing.assert_allclose(problem.fitted(POINT), fitted, rtol=1e-13)
    assert problem.objective(POINT) == pytest.approx(weights @ (Y - fitted) ** 2 + penalty, rel=1e-13)
    assert problem.objective(POINT | {"common": -common}) == np.inf


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_the_gradient_matches_a_difference(layout, loss):
    problem = c2s.Problem(layout(X / 3), Y, TERMS, loss=loss, sample_weight=ROWS % 4)
    for name, gradient in problem.gradient(POINT).items():
        step = 1e-6 * np.random.default_rng(1).normal(size=gradient.shape)
        ahead, behind = (problem.fitted(POINT | {name: POINT[name] + side * step}) for side in (1, -1))
        rise = problem.loss_at(ahead) - problem.loss_at(behind)
        assert rise == pytest.approx(2 * (gradient * step).sum(), rel=1e-5)


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson"])
def test_lambda_max_fits_the_free_terms_first(loss):
    problem = c2s.Problem(X, Y, TERMS | {"common": Term(L1(1, [0, 1, 2]), features=[1, 2, 3])}, loss=loss)
    levels = problem.lambda_max()
    assert list(levels) == ["common", "region", "user"]

    def penalised_weights(factors):
        strengths = {name: level * factors.get(name, 1.001) for name, level in levels.items()}
        found = c2s.solve(problem.replace(strengths=strengths), tol=1e-11).coefficients
        return [found["common"][1:].any(), found["region"].any(), found["user"].any()]

    assert penalised_weights({}) == [False] * 3
    for place, name in enumerate(levels):
        assert penalised_weights({name: 0.99})[place]


def test_short_forms_of_a_point():
    lasso = c2s.Problem(X, Y, {"w": Term(L1(1))})
    forms = np.arange(4.0), np.arange(4.0)[:, None], np.arange(4.0)[None], {"w": [0, 1, 2, 3]}
    assert {lasso.objective(form) for form in forms} == {lasso.objective(forms[0])}
    problem = c2s.Problem(X, Y, TERMS)
    assert problem.objective(POINT | {"item": POINT["item"][0]}) == problem.objective(POINT)
    for point, message in [
        (np.zeros(4), "dictionary with weights for 'intercept'"),
        (
            {"users": 0, **{name: W for name, W in POINT.items() if name != "user"}},
            "lacks 'user' and 'users' is not",
        ),
        (POINT | {"user": POINT["user"].T}, r"user has shape \(6, 4\), but this problem needs \(4, 6\)"),
        (POINT | {"common": [1, np.nan]}, "common has nan at row 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            problem.objective(point)


def test_a_hierarchical_problem_is_three_terms_and_answers_in_the_form_given():
    paper = c2s.HierarchicalProblem(X, Y, REGION, USER, (3, 2, 1), user_ridge=0.5, feature_scales=SCALES)
    same = c2s.Problem(X, Y, {"theta": Term(L1(3)), "P": Term(FeatureL2(2), by=REGION), "U": TERMS["user"]})
    assert isinstance(paper, c2s.Problem) and paper.groups == same.groups
    assert paper.lambda_max() == tuple(same.lambda_max().values())
    solution = c2s.solve(paper)
    assert same.objective(solution) == paper.objective(solution.theta, solution.P, solution.U)
    as_triple, as_mapping = (
        paper.gradient(solution.theta, solution.P, solution.U),
        paper.gradient(solution.coefficients),
    )
    assert as_triple[0].shape == (4,) and np.array_equal(as_triple[2], as_mapping["U"])
    assert paper.replace(strengths={"P": 7}).lambdas == (3, 7, 1)
    assert c2s.solve_path(paper, [{"P": 7}])[0].problem.lambdas == (3, 7, 1)


def test_features_by_name_mask_or_slice():
    frame = pd.DataFrame(X, columns=list("abcd"))
    for features in (["b", "c"], slice(1, 3), [False, True, True, False], np.array([1, 2]), range(1, 3)):
        assert c2s.Problem(frame, Y, {"w": Term(features=features)}).terms["w"].features.tolist() == [1, 2]


@pytest.mark.parametrize("clone", [lambda p: p, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))])
@pytest.mark.parametrize("layout", [np.array, scipy.sparse.csr_array])
def test_later_edits_reach_no_problem(clone, layout):
    mine, weights, by = layout(X), np.ones(4), USER.copy()
    penalty = FeatureL2(2.0, weights)
    problem = clone(c2s.Problem(mine, Y, {"w": Term(penalty, by=by)}))
    before = problem.objective(np.ones((4, 3)))
    mine *= 0
    weights[:], by[:], penalty.weights = 0, 0, None
    assert problem.objective(np.ones((4, 3))) == before
    with pytest.raises(TypeError):
        problem.terms["w"] = None
    with pytest.raises(AttributeError):
        problem.terms["w"].penalty.strength = 0


def test_terms_can_be_reused_on_the_same_rows():
    problem = c2s.Problem(X, Y, TERMS)
    fewer = problem.with_terms({name: problem.terms[name] for name in ("user", "item")})
    point = {name: POINT[name] for name in fewer.terms}
    assert fewer.X is problem.X and fewer.objective(point) == problem.objective(problem.zeros() | point)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (Term(by=USER[1:]), "by has 39 entries, but X has 40 rows"),
        (Term(by=(USER, ITEM[1:])), r"by\[1\] has 39 entries"),
        (Term(by=np.where(ROWS == 7, np.nan, USER)), "by is missing at row 7"),
        (Term(by="user"), "by must hold one label per row"),
        (Term(features=[4]), "unknown feature 4"),
        (Term(features=[-1]), "unknown feature -1"),
        (Term(features=["price"]), "unknown feature 'price'"),
        (Term(features=[0.5]), "unknown feature 0.5"),
        (Term(features=[1, 1]), "feature 1 is listed twice"),
        (Term(features=[]), "features is empty"),
        (Term(L1(-1)), "strength must be a number of at least 0, not -1"),
        (Term(L1(np.nan)), "strength"),
        (Term(L1), "penalty must be a Penalty"),
        (L1(1), r"write Term\(L1\(1\)\)"),
        (Term(L1(1, [1, 2])), "one weight per feature.*4 of them, not 2"),
        (Term(GroupL2(1, [1, -2, 1]), by=USER), "weights has -2.0"),
        (Term(BlockL2(1, [0, 1])), "one label per feature"),
        (Term(BlockL2(1, [0, 1, None, 1])), "blocks is missing at row 2"),
        (Term(ridge=-1), "ridge"),
        (Term(ridge=[1, 2]), "ridge has 2 entries, but there are 4 features"),
        (Term(GroupL2(1), ridge=[1, 2, 3, 4]), "separates over features"),
        (Term(scales=[1, 0, 1, 1]), "scales is 0 for feature 1"),
        (Term(Nuclear(1), nonnegative=True), "nonnegative needs"),
        (Term(FeatureMax(1), nonnegative="yes"), "nonnegative must be"),
    ],
)
def test_a_bad_term_is_named(term, message):
    with pytest.raises(ValueError, match=f"term 'odd one': .*{message}"):
        c2s.Problem(X, Y, {"fine": Term(), "odd one": term})


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: c2s.Problem(X, Y, {}), "terms is empty"),
        (lambda: c2s.Problem(X, Y, [Term()]), "dictionary from names"),
        (lambda: c2s.Problem(X, -Y, TERMS, loss="poisson"), "y has .* at row 0"),
        (
            lambda: c2s.Problem(scipy.sparse.csr_array(np.where(X > 1.5, np.inf, X)), Y, TERMS),
            r"inf at row \d+, col",
        ),
        (lambda: c2s.Problem(X, Y, TERMS).replace(strengths={"users": 1}), "not 'users'"),
        (lambda: c2s.Problem(X, Y, TERMS).replace(strengths={"item": 1}), "term 'item': it has no penalty"),
        (lambda: c2s.solve(c2s.Problem(X, np.sign(Y - 5), TERMS, loss="hinge")), 'method="cvxpy"'),
        (lambda: c2s.Problem(X, Y, TERMS, loss="poisson").lipschitz(), "no Lipschitz constant"),
        (lambda: c2s.losses.Huber(0), "threshold"),
        (lambda: c2s.certify(TERMS, POINT), "or a cvxpy.Problem, not a dict"),
    ],
)
def test_other_bad_input(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def test_block_weights_with_labels_go_by_their_labels():
    X, y = np.eye(2), np.array([1.0, 1.0])
    penalty = BlockL2(1.0, ["size", "age"], weights=pd.Series({"size": 0.0, "age": 9.0}))
    solution = c2s.solve(c2s.Problem(X, y, {"w": c2s.Term(penalty)}))
    assert solution.coefficients["w"].ravel() == pytest.approx([1, 0], abs=1e-6)


def test_a_problem_finds_an_arrow_tables_columns_by_name():
    table = pytest.importorskip("pyarrow").table({"x": [1.0, 2.0], "z": [5.0, 3.0]})
    solution = c2s.solve(c2s.Problem(table, [2.0, 4.0], {"w": c2s.Term(features=["x"])}))
    assert solution.coefficients["w"].item() == pytest.approx(2)


def test_every_labelled_argument_goes_by_its_labels():
    random = np.random.default_rng(0)
    frame, by = pd.DataFrame(random.normal(size=(6, 3)), columns=list("cab")), list("yxyxyx")
    per_feature, per_group = pd.Series([1.0, 2, 3], list("abc")), pd.Series([5.0, 7], list("yx"))
    both = pd.DataFrame(np.outer(per_feature, per_group), per_feature.index, per_group.index)

    def bound(penalty=None, **options):
        return c2s.Problem(frame, np.ones(6), {"w": c2s.Term(penalty, by=by, **options)}).terms["w"]

    assert (
        bound(scales=per_feature).scales.tolist()
        == bound(ridge=dict(per_feature)).ridge.tolist()
        == [3, 1, 2]
    )
    assert bound(FeatureL2(1, per_feature), features=["b", "a"]).penalty.weights.tolist() == [2, 1]
    assert bound(GroupL2(1, per_group)).penalty.weights.tolist() == [7, 5]
    assert bound(L1(1, both)).penalty.weights.tolist() == [21, 15, 7, 5, 14, 10]
    assert bound(BlockL2(1, per_feature)).penalty.blocks.tolist() == [2, 0, 1]
    assert bound(GroupL2(1, pd.Series([5.0, 7]))).penalty.weights.tolist() == [5, 7]
    with pytest.raises(ValueError, match="term 'w': weights has labels, but not 'x'"):
        bound(GroupL2(1, per_group.rename({"x": "z"})))
    with pytest.raises(ValueError, match="term 'w': weights has 1e-200"):
        bound(GroupL2(1, [1, 1e-200]))


def test_a_bad_cell_of_an_arrow_table_is_named():
    table = pytest.importorskip("pyarrow").table({"x": [1.0, 2.0], "z": [5.0, np.nan]})
    with pytest.raises(ValueError, match="X has nan at row 1, column 'z':"):
        c2s.Problem(table, [2.0, 4.0], {"w": c2s.Term()})
