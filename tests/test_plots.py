from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import c2s_cvx as c2s
from c2s_cvx import plots
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe

TEXTS = [r"$\broken{x$", "_a", "=1+1"]


@pytest.fixture(scope="module")
def solution():
    problem = HierarchicalRecipe(rows=((5, 6), (7,), (4, 5)), fractions=(0.03, 0.06, 0.02)).build()
    names = np.array(TEXTS)
    labels = names[problem.attribute_index], names[problem.task_index % 3]
    return c2s.solve(c2s.HierarchicalProblem(problem.X, problem.y, *labels, problem.lambdas))


@pytest.fixture(scope="module")
def planted():
    return c2s.datasets.planted_split(n_tasks=3, n_rows=30, view_sizes=(3, 4), n_topics=2)


@pytest.fixture(scope="module")
def factorised(planted):
    return c2s.solve(planted.problem(lambda1=1, lambda2=1, eta=1))


def drawn_texts(figure):
    figure.draw_without_rendering()
    return {text.get_text() for text in figure.findobj(Text)}


def images(figure):
    return {axes.get_title(): axes.images[0] for axes in figure.axes if axes.images}


def test_blocks_show_the_coefficients_and_keep_text_as_text(solution):
    figure = plots.blocks(SimpleNamespace(solution_=solution, feature_labels_=np.array(TEXTS)))
    assert set(TEXTS) <= drawn_texts(figure)
    shown = images(figure)
    assert [label.get_text() for label in shown["θ"].axes.get_yticklabels()] == TEXTS
    for title, block in (("θ", solution.theta[:, None]), ("P", solution.P), ("U", solution.U)):
        assert np.array_equal(shown[title].get_array().filled(0), block)
        assert np.array_equal(np.ma.getmaskarray(shown[title].get_array()), block == 0)


def test_the_truth_shares_the_colour_scale_even_with_an_empty_fit(solution):
    empty = c2s.solve(solution.problem.replace(lambdas=(np.inf,) * 3))
    shown = images(plots.blocks(empty, truth=solution))
    assert shown["fitted U"].get_clim() == shown["true U"].get_clim()
    assert shown["true U"].get_clim()[1] == np.abs(solution.U).max()


def test_one_deviant_among_100_000_tasks_stays_visible():
    U = np.zeros((4, 100_000))
    U[2, 54_321] = -3.0
    figure = plots.blocks(SimpleNamespace(theta=np.ones(4), P=np.ones((4, 1000)), U=U), ["x" * 500] * 4)
    assert max(map(len, drawn_texts(figure))) <= 40
    image = images(figure)["U"]
    assert image.get_array().shape[1] <= 250 and len(image.axes.get_xticks()) <= 10
    ((row, column),) = np.argwhere(image.get_array().filled(0) == -3)
    assert (row, column) == (2, 54_321 * image.get_array().shape[1] // 100_000)


def test_factors_put_the_topics_in_the_order_and_sign_of_the_truth(planted):
    A, W, H = -planted.A[:, ::-1], -planted.W[:, ::-1], -planted.H[::-1]
    swapped = SimpleNamespace(A=A, B=planted.B[:, ::-1], W=W, H=H, Theta=W @ H, view_sizes=(3, 4))
    shown = images(plots.factors(swapped, truth=planted))
    for name in ("A", "B", "W = A ∘ B", "H", "Θ = WH"):
        fitted, true = (shown[f"{word} {name}"].get_array().filled(0) for word in ("fitted", "true"))
        assert np.allclose(fitted, true)


def test_factors_of_a_solution(factorised):
    figure = plots.factors(factorised, [*TEXTS, *"abcd"])
    assert set(TEXTS) <= drawn_texts(figure)
    assert np.array_equal(images(figure)["H"].get_array().filled(0), factorised.H)


def test_convergence_of_several_runs(solution):
    figure = plots.convergence(dict(zip(TEXTS, (solution, [4, 3, 2], [2.0]), strict=True)), optimum=2)
    assert set(TEXTS) <= drawn_texts(figure)
    left, right = figure.axes
    assert np.array_equal(left.lines[0].get_ydata(), solution.history)
    assert np.array_equal(right.lines[1].get_ydata(), [1, 0.5, np.nan], equal_nan=True)


def test_convergence_of_split_shows_its_terms(factorised):
    total, *terms = (line.get_ydata() for line in plots.convergence(factorised).axes[0].lines)
    assert len(terms) == 4 and np.allclose(sum(terms), total)


def test_a_history_of_one_zero_can_be_drawn_in_a_given_figure():
    figure = Figure()
    assert plots.convergence([0.0], figure=figure) is figure
    assert "iteration" in drawn_texts(figure)


def test_a_path_is_drawn_against_the_penalty_that_varies(solution):
    solutions = c2s.solve_path(solution.problem, [(1, np.inf, user) for user in (100, 1, 0.1)])
    sizes, shares = plots.path(solutions).axes
    assert (sizes.get_xlabel(), sizes.get_xscale()) == ("λ3", "log")
    assert sizes.lines[2].get_xdata().tolist() == [0.1, 1, 100]
    assert shares.lines[2].get_ydata().tolist() == [each.nonzeros[2] / 5 for each in solutions[::-1]]


def test_a_path_of_any_terms():
    terms = {"free": c2s.Term(), TEXTS[0]: c2s.Term(c2s.penalties.GroupL2(1.0), by=[0, 1, 2, 3])}
    problem = c2s.Problem([[1.0]] * 4, [-9.0, -1.0, 1.0, 9.0], terms)
    figure = plots.path(c2s.solve_path(problem, [{TEXTS[0]: strength} for strength in (100, 10, 0.1)]))
    assert [line.get_ydata().tolist() for line in figure.axes[1].lines][1] == [1, 0.5, 0]
    assert {"free", TEXTS[0], f"strength of {TEXTS[0]}"} <= drawn_texts(figure)


def test_a_split_path(planted):
    solutions = c2s.solve_path(planted.problem(), [1, 1e12])
    shares = plots.path(solutions, [1, 1e12]).axes[1]
    assert shares.lines[2].get_ydata().tolist() == [1, 0]
    assert plots.path(solutions).axes[0].get_xlabel() == "solution"


def test_cross_validation_marks_the_lowest_loss():
    results = pd.DataFrame(
        {
            "model": [TEXTS[0], TEXTS[0], *TEXTS[1:]],
            "penalty": [10, 1, 3, 5],
            "mean_loss": [2, 3, 1, np.nan],
            "std_loss": [0.1, 0.2, 0, np.nan],
        }
    )
    figure = plots.cross_validation(SimpleNamespace(cv_results_=results))
    assert set(TEXTS) <= drawn_texts(figure)
    first, *_, star = figure.axes[0].lines
    assert (first.get_xydata().tolist(), star.get_xydata().tolist()) == ([[1, 3], [10, 2]], [[3, 1]])
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda solution: plots.blocks(solution, ["a"]), "feature_names has 1 entries"),
        (lambda solution: plots.blocks(object()), "solution must be"),
        (lambda solution: plots.factors(solution), "solution must be"),
        (lambda solution: plots.blocks(solution, truth=SimpleNamespace(theta=[1], P=1, U=1)), "truth"),
        (lambda solution: plots.convergence({}), "at least one run"),
        (lambda solution: plots.convergence({"a": [1, np.nan]}), r"runs\['a'\] has nan at row 1"),
        (lambda solution: plots.path(solution), "solutions must be a list"),
        (lambda solution: plots.path([solution, 3]), r"solutions\[1\]"),
        (lambda solution: plots.path([solution], [1, 2]), "penalties has 2 entries"),
        (lambda solution: plots.cross_validation(solution), "cv_results_"),
    ],
)
def test_bad_input(solution, call, message):
    with pytest.raises(ValueError, match=message):
        call(solution)


def test_an_estimators_plots_name_everything_and_have_no_empty_panels():
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(rng.normal(size=(600, 45)))
        .add_prefix("x")
        .assign(who=TEXTS * 200, shop=np.arange(600) % 7)
    )
    y = X.x0 + X.shop + (X.who == "_a") + rng.normal(size=600)
    model = c2s.HierarchicalRegressor(user="who", group_by=["shop"]).fit(X, y)
    figure = plots.blocks(model)
    assert list(images(figure)) == ["common", "by who", "by shop"]
    assert {*model.feature_labels_, *TEXTS} <= drawn_texts(figure)
    (axes,) = plots.effects(model).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == list("0123456")
    np.testing.assert_allclose(axes.lines[1].get_xdata(), np.arange(7) - 3, atol=0.4)
    widths = [np.ptp(bar[:, 0]) for bar in axes.collections[0].get_segments()]
    np.testing.assert_allclose(widths, 3.92 * model.summary().effects["shop"].standard_error)
    assert set(TEXTS) <= drawn_texts(plots.effects(model, "who", "x0"))
    with pytest.raises(ValueError, match="grouping must be one of 'who', 'shop'"):
        plots.effects(model, "x0")
    split = c2s.SplitClassifier(penalty=1.0).fit(X.iloc[:, :45], y > 3)
    assert {*X.columns[:45], "(intercept)"} <= drawn_texts(plots.factors(split))
