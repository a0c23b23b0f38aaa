"""Each stage of the search alone, where the others would hide its failure."""

import numpy as np
import pytest

import c2s_cvx as c2s
from c2s_cvx.split import blocks
from c2s_cvx.split.fast import coordinate, search, solver
from c2s_cvx.split.fast.search import FeatureSet
from c2s_cvx.split.start import RidgeFits, _quartimax
from reference.benchmarks.split_starts import draw


def descent_from(problem, W, H):
    return FeatureSet(problem).descent(problem, W, H)


@pytest.mark.parametrize("p", [1, 2])
def test_mixing_undoes_a_rotation_of_the_topics(small, p):
    problem = small(p=p)
    best, turn = c2s.solve(problem), np.array([[0.96, -0.28], [0.28, 0.96]])
    run = descent_from(problem, best.W @ turn, turn.T @ best.H)
    excess = run.point.value - best.objective
    run.mix()
    assert run.point.value - best.objective < 0.3 * excess


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_newton_steps_alone_converge(small, loss):
    problem = small(loss=loss)
    best = c2s.solve(problem, tol=1e-11)
    run = descent_from(problem, best.W * np.random.default_rng(0).uniform(0.99, 1.01, best.W.shape), best.H)
    assert run.point.value > best.objective * (1 + 1e-6)
    for _ in range(8):
        run.newton()
    assert run.point.value < best.objective * (1 + 1e-11)


def sweeps_needed(problem):
    """Of sweeps alone, from the default start to a gain of 1e-9."""
    run = descent_from(problem, *RidgeFits(problem).spectral(problem))
    for sweeps in range(2000):
        before, run.point = run.point, run.sweep()
        if before.value - run.point.value < 1e-9 * before.value:
            return sweeps


def test_anderson_and_momentum_each_save_sweeps(small, monkeypatch):
    problem = small(p=2, n_topics=3)
    with monkeypatch.context() as patch:
        patch.setattr(coordinate.Anderson, "propose", lambda *_: None)
        momentum = sweeps_needed(problem)
    forgetful = property(lambda _: None, lambda *_: None)
    monkeypatch.setattr(coordinate.CoordinateDescent, "previous", forgetful, raising=False)
    anderson = sweeps_needed(problem)
    monkeypatch.setattr(coordinate.Anderson, "propose", lambda *_: None)
    assert max(anderson, momentum) < 0.8 * sweeps_needed(problem)


def test_the_start_is_rotated_towards_a_sparse_one():
    sparse = np.kron(np.eye(2), np.ones((3, 1)))
    turned = sparse @ np.array([[0.8, -0.6], [0.6, 0.8]])
    np.testing.assert_allclose(np.abs(turned @ _quartimax(turned)).min(axis=1), 0, atol=0.05)


def without(monkeypatch, move, problem):
    """The objective from one start, and that without one kind of move."""
    whole = c2s.solve(problem, restarts=0).objective
    monkeypatch.setattr(search, move, lambda *_: ())
    return whole, c2s.solve(problem, restarts=0).objective


@pytest.mark.parametrize(("move", "seed"), [("without_topic", 65), ("with_flipped_block", 88)])
def test_each_kind_of_move_finds_a_lower_minimum(monkeypatch, move, seed):
    whole, lesser = without(monkeypatch, move, draw(seed)[1])
    assert whole < 0.998 * lesser


def test_a_new_topic_is_the_one_that_was_lost(small):
    problem = small(1)
    best = c2s.solve(problem)
    run = descent_from(problem, best.W * [1, 0], best.H)
    moves = search.with_new_topic(problem.penalty, run.expansion(), run.point.used)
    lowest = min(run.at(W, H).value for W, H in moves)
    assert lowest - best.objective < 0.5 * (run.point.value - best.objective)


def test_a_dying_block_is_set_to_zero(small):
    problem = small()
    best = c2s.solve(problem)
    assert not best.B.all()
    run = descent_from(problem, best.W + 1e-20, best.H)
    assert run.point.used.all()
    run.take_first(problem.penalty.pruned(run.point.W, run.point.H, run.point.value))
    np.testing.assert_array_equal(run.point.used, best.B > 0)


def test_the_further_starts_are_new_and_disturbed_in_turn(small):
    problem, launched = small(), []
    features, fits = FeatureSet(problem), RidgeFits(problem)

    def launch(point):
        launched.append(point[0])
        return search.LocalSearch(problem, features, point, 1000)

    first = launch(fits.spectral(problem))
    first.search(1e-8)
    W = first.factors()[0]
    best, reached = search.further_starts(first, fits, launch)
    spectral, new, disturbed, *_ = launched
    assert np.linalg.matrix_rank(new) == 2 and not np.allclose(new, spectral)
    assert disturbed.all() and not W.all()
    assert np.corrcoef(disturbed.ravel(), W.ravel())[0, 1] > 0.5
    assert len(reached) == len(launched) and best.value == min(reached)


def test_a_newton_step_gives_a_sharp_dual_vector(small):
    problem = small(p=2)
    A, B, H = (np.random.default_rng(0).random(problem.shape_of(name)) for name in "ABH")
    block = problem.subproblem("H", A=A, B=B)
    bound = block.lower_bound(H, solver._newton_on_H(block, H))
    assert bound == pytest.approx(c2s.solve(block).objective, rel=1e-7)


def test_a_block_A_that_descent_does_not_solve_is_solved_as_a_problem(small, monkeypatch):
    block = small().subproblem("A", B=np.ones((3, 2)), H=np.eye(2, 4))
    monkeypatch.setattr(solver, "_SWEEPS_ON_A", 1)
    assert c2s.solve(block).status == "optimal"


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_large_block_A_goes_to_the_conic_solver_in_pieces(small, monkeypatch, loss):
    problem = small(loss=loss)
    whole = c2s.solve(problem, "cvxpy")
    monkeypatch.setattr(blocks, "_PIECE_ENTRIES", 5)
    block = problem.subproblem("A", B=whole.B, H=whole.H)
    pieces = blocks._pieces(block, whole.A)
    assert max(map(np.sum, pieces)) == 5
    np.testing.assert_array_equal(sum(pieces), block.promising_entries(whole.A))
    again = block.minimise("cvxpy", pieces[0], whole.A * ~pieces[0], tol=1e-11).x
    np.testing.assert_allclose(again, whole.A, atol=1e-4)
    assert c2s.solve(problem, "cvxpy", start=(1.1 * whole.A, whole.B, whole.H)).objective == pytest.approx(
        whole.objective, rel=1e-7
    )


def test_extrapolation_goes_far_along_a_line_of_small_rounds(small):
    problem = small()
    best = c2s.solve(problem)
    before, after = (problem.penalty.balance(share * best.W, best.H) for share in (0.9, 0.901))
    reached = blocks._extrapolated(problem, before, after)
    excesses = [problem.reduced_value(*point) - best.objective for point in (reached, after)]
    assert excesses[0] < 0.2 * excesses[1]


def test_compression_keeps_the_objective(small):
    problem = small(sample_weight=list(np.random.default_rng(0).random((4, 30))))
    compressed, point = blocks._compressed(problem), c2s.solve(problem).coefficients
    assert compressed.rows.counts.tolist() == [13] * 4
    assert compressed.objective(point) == pytest.approx(problem.objective(point), rel=1e-12)
