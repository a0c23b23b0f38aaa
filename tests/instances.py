"""Small seeded inputs, and the bridge to the oracle."""

from importlib.util import find_spec

import numpy as np
import pandas as pd

import c2s_cvx as c2s
from reference import hierarchical as oracle
from reference import terms as plain_terms
from reference.benchmarks.hierarchical_workloads import draw

METHODS = {
    "fast": {},
    "clarabel": {"method": "cvxpy"},
    "ecos": {"method": "cvxpy", "solver": "ecos"},
    "apg": {"method": "apg"},
}
if not find_spec("ecos"):  # it is optional where it has no wheel
    del METHODS["ecos"]
EXACT = [name for name in METHODS if name != "apg"]


def rows(seed=0, features=4, sizes=(6, 12), attributes=2, users=3):
    """X, y, attribute and user."""
    instance = draw(seed, attributes, users, sizes, features, 0.3, 3, 0.05)
    return instance.X, instance.y, instance.attribute, instance.user


def at_fraction(X, y, attribute, user, fraction=(0.04, 0.05, 0.1), **options):
    """The problem at this fraction of `lambda_max`."""
    problem = c2s.HierarchicalProblem(X, y, attribute, user, (1, 1, 1), **options)
    return problem.replace(lambdas=np.multiply(fraction, problem.lambda_max()))


def oracle_arguments(problem):
    def nest(values):
        return oracle.nest(values, problem.attribute_index, problem.task_index)

    extensions = {
        "loss": problem.loss,
        "weights": None if problem.sample_weight is None else nest(problem.sample_weight),
        "scales": 1.0 if problem.feature_scales is None else problem.feature_scales,
        "user_ridge": problem.user_ridge,
        "attribute_ridge": 0.0 if problem.attribute_ridge is None else problem.attribute_ridge,
    }
    return (nest(problem.X), nest(problem.y), problem.lambdas), extensions


def plain(problem):
    """A problem of built-in penalties, as the oracle takes it."""
    terms = {
        name: plain_terms.Term(
            term.grouping.index,
            term.columns,
            term.penalty and type(term.penalty).__name__,
            term.strength,
            getattr(term.penalty, "weights", None),
            getattr(term.penalty, "blocks", None),
            term.ridge,
            1.0 if term.scales is None else term.scales,
            term.nonnegative,
        )
        for name, term in problem.terms.items()
    }
    weights = 1.0 if problem.sample_weight is None else problem.sample_weight
    threshold = getattr(problem.loss_function, "threshold", 1.0)
    return plain_terms.Model(problem.rows.dense(), problem.y, terms, problem.loss, weights, threshold)


def oracle_optimum(problem):
    """The objective of the oracle's own answer. It raises if it has none."""
    model = plain(problem)
    return plain_terms.objective(model, plain_terms.solve(model))


def assert_agrees_with_oracle(solution, optimum):
    """The solution is certified, its objective is what it says, and `optimum` confirms it from both sides."""
    assert solution.status == "optimal" and solution.relative_gap <= 1e-8
    recomputed = plain_terms.objective(plain(solution.problem), solution.coefficients)
    assert abs(solution.objective - recomputed) <= 1e-9 * recomputed
    assert solution.lower_bound <= optimum * (1 + 1e-11), "the oracle has a point below the lower bound"
    if recomputed > 0:  # no objective is negative, so 0 confirms itself
        assert optimum <= recomputed * (1 + 1e-6), "the oracle is too loose to confirm anything"


def oracle_objective(problem, blocks):
    """Eq. 5 as printed."""
    arguments, extensions = oracle_arguments(problem)
    return oracle.objective(*blocks, *arguments, **extensions)


def ratings(seed=0, users=8, size=12):
    """A frame of ratings with a text feature, in which each user has an offset of their own."""
    generator = np.random.default_rng(seed)
    user = np.repeat(np.arange(2 * users), size)
    frame = pd.DataFrame(
        {
            "topic": np.where(user < users, "bright", "shiny"),
            "rater": [f"u{index % users}" for index in user],
            "price": generator.normal(50, 10, len(user)).round(2),
            "heel": generator.normal(0, 1, len(user)).round(3),
            "colour": generator.choice(["red", "green", "blue"], len(user)),
        }
    )
    signal = 0.1 * frame.price + np.where(user < users, 1, -1) * frame.heel + (frame.colour == "red")
    y = signal + generator.normal(0, 1.5, 2 * users)[user] + generator.normal(0, 0.3, len(user))
    return frame, y.round(3).rename("rating")


# For a `distributed.Client` that a test starts as a user would.
LOOPBACK = {
    "n_workers": 1,
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "protocol": "tcp://",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    "silence_logs": "CRITICAL",
}
