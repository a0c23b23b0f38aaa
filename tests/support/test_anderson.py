import numpy as np

from c2s_cvx._support.anderson import Anderson


def test_a_linear_iteration_is_solved_once_the_steps_span_the_space():
    rng = np.random.default_rng(0)
    matrix, shift = np.diag([0.9, 0.5, -0.3]), rng.standard_normal(3)
    anderson, x = Anderson(3, 3, memory=4, ridge=1e-15), np.zeros(3)
    for turn in range(6):  # past the memory, so that rows are overwritten
        following = matrix @ x + shift
        proposal = anderson.propose(following, following - x)
        assert (proposal is None) == (turn == 0)
        x = following
    np.testing.assert_allclose(proposal, np.linalg.solve(np.eye(3) - matrix, shift), rtol=1e-6)
    anderson.forget()
    assert anderson.propose(x, x) is None


def test_a_steady_drift_is_not_amplified():
    anderson = Anderson(2, 2, memory=3, ridge=1e-10)
    for turn in range(4):
        proposal = anderson.propose(np.full(2, float(turn)), np.array([1.0, 1.0 + 1e-13 * turn]))
    np.testing.assert_allclose(proposal, [3.0, 3.0], atol=0.01)


def test_a_converged_iteration_proposes_nothing():
    anderson = Anderson(2, 2, memory=3, ridge=1e-8)
    assert [anderson.propose(np.ones(2), np.zeros(2)) for _ in range(3)] == [None] * 3
