import subprocess
import sys

import numpy as np
import pytest
from hypothesis import configuration, given
from hypothesis import strategies as st

from c2s_cvx.convex.certificate.separation import require_minimiser
from c2s_cvx.testing import hierarchical_problems, points, seeded, split_problems


def test_each_switch_widens_what_is_drawn():
    everything = {"sample_weights": True, "extensions": True, "infinite_lambdas": True}
    drawn = seeded.sample(hierarchical_problems(**everything), 150)
    traits = {
        "zero weights": lambda p: p.sample_weight is not None and not p.sample_weight.all(),
        "scales": lambda p: p.feature_scales is not None,
        "ridges": lambda p: p.user_ridge and p.attribute_ridge is not None,
        "zero lambda": lambda p: 0 in p.lambdas,
        "infinite lambda": lambda p: np.inf in p.lambdas,
        "tiny": lambda p: 0 < np.abs(p.X).max() < 1e-6,
        "huge": lambda p: np.abs(p.y).max() > 1e6,
        "text ids": lambda p: isinstance(p.attributes[0], str),
        "one-row task": lambda p: np.bincount(p.task_index).min() == 1,
    }
    assert [name for name, trait in traits.items() if not any(map(trait, drawn))] == []


@given(hierarchical_problems(loss="logistic", sample_weights=True))
def test_logistic_problems_have_a_minimiser(problem):
    require_minimiser(problem)
    assert set(problem.y) <= {-1, 1}


@given(st.one_of(hierarchical_problems(infinite_lambdas=True), split_problems(loss="hinge")), st.data())
def test_points_have_a_finite_objective(problem, data):
    assert np.isfinite(problem.objective(*data.draw(points(problem))))


@given(split_problems(max_features=4, max_tasks=2, p=2, shared_designs=False))
def test_split_problems_keep_to_their_switches(problem):
    assert problem.n_features <= 4 and problem.p == 2 and len(problem.rows.designs) == problem.n_tasks <= 2


def test_a_seeded_run_raises_for_the_simplest_example_and_restores_the_home():
    home = configuration.storage_directory(intent_to_write=False).path

    def test(number):
        if number > 40:
            raise OverflowError(number)

    with pytest.raises(OverflowError, match="41"):
        seeded.run(test, st.integers(0, 99))
    assert configuration.storage_directory(intent_to_write=False).path == home


def test_a_seed_gives_the_same_draws_whatever_is_imported(tmp_path):
    (tmp_path / "numbers_of_mine.py").write_text(f"NUMBERS = {list(range(1000, 900_000, 999))}")
    script = """
from hypothesis import strategies
from c2s_cvx.testing import seeded
before = seeded.sample(strategies.integers(0, 10**6), 300)
import numbers_of_mine
assert seeded.sample(strategies.integers(0, 10**6), 300) == before
"""
    (tmp_path / "draw.py").write_text(script)
    subprocess.run([sys.executable, tmp_path / "draw.py"], check=True)
