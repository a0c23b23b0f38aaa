"""Hypothesis strategies for problems and points of both models.

Hypothesis chooses the structure: sizes, conditioning, units, penalties. The numbers themselves come from
a drawn seed, which keeps drawing fast and the data generic.
"""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from c2s_cvx._support.validation import Array, choice
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem
from c2s_cvx.testing.cases import recipes
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe, SplitRecipe
from c2s_cvx.testing.cases.scopes import HierarchicalScope, Scope, SplitScope

__all__ = ["hierarchical_problems", "points", "seeds", "split_problems", "split_subproblems"]


def seeds() -> st.SearchStrategy[int]:
    """Seeds for NumPy's generators."""
    # Hypothesis mixes constants of 100 and more from whatever modules are loaded into its draws. Two
    # digits at a time keep a seeded run the same in every program.
    return st.builds(lambda high, low: 100 * high + low, st.integers(0, 99), st.integers(0, 99))


def hierarchical_problems(**switches: Any) -> st.SearchStrategy[HierarchicalProblem]:
    """Small hierarchical problems, each with a minimiser. The switches, with their defaults:

    - sizes: `max_features=6`, `max_attributes=3`, `max_users=4` (per attribute), `max_rows=10` (per task)
    - `condition_orders=3`: columns scaled, correlated or offset by up to 10³, or degenerate; 0 for neither
    - `unit_orders=8`: X and y each times 1e-8 … 1e8, with λ to match
    - `min_fraction=1e-3` (of `lambda_max`), `zero_lambdas=True`, `infinite_lambdas=False`
    - `awkward_labels=True`: shuffled rows, gapped and text ids
    - `sample_weights=False`, `extensions=False` (scales and ridges), `loss="squared"`
    """
    return hierarchical_recipes(HierarchicalScope.of(switches)).map(HierarchicalRecipe.build)


def split_problems(**switches: Any) -> st.SearchStrategy[SplitProblem]:
    """Small SPLIT problems. The switches, with their defaults:

    - sizes: `max_features=6`, `max_views=3`, `max_tasks=4`, `max_topics=3`, `max_rows=10` (per task)
    - `condition_orders=3`, `unit_orders=8` and `loss="squared"`, as for `hierarchical_problems`
    - `p=None`, `q=None`: 1 or 2 pins that exponent
    - `shared_designs=True`: some problems have one X for all tasks
    """
    return split_recipes(SplitScope.of(switches)).map(SplitRecipe.build)


def split_subproblems(block: str, **switches: Any) -> st.SearchStrategy[Subproblem]:
    """The convex problem in "A", "B" or "H", with the other two drawn and held fixed."""
    choice("block", block, "ABH")
    return st.builds(recipes.random_subproblem, split_problems(**switches), st.just(block), seeds())


def points(problem: HierarchicalProblem | SplitProblem) -> st.SearchStrategy[tuple[Array, Array, Array]]:
    """(θ, P, U) or (A, B, H) with a finite objective, in the problem's units, dense or with zero groups."""
    return st.builds(recipes.random_point, st.just(problem), seeds(), st.sampled_from((0.0, 0.3, 0.7)))


def _common(draw: st.DrawFn, scope: Scope) -> dict[str, Any]:
    designs = recipes.PLAIN_DESIGNS + (recipes.AWKWARD_DESIGNS if scope.condition_orders else ())
    units = st.sampled_from((0, 0, 0, 0.25, -0.25, 0.5, -0.5, 1, -1))
    return {
        "seed": draw(seeds()),
        "design": draw(st.sampled_from(designs)),
        "orders": scope.condition_orders * draw(st.integers(1, 3)) / 3,
        "targets": draw(st.sampled_from(("noisy",) * 6 + recipes.TARGETS[1:-1] * 2 + ("zero",))),
        "x_unit": scope.unit_orders * draw(units),
        "y_unit": scope.unit_orders * draw(units),
        "loss": scope.loss,
    }


def _sizes(most: int) -> st.SearchStrategy[int]:
    """1 … most. Hypothesis favours a strategy's first value, and problems of size 1 test little."""
    return st.sampled_from(sorted(range(1, most + 1), key=lambda size: size == 1))


@st.composite
def hierarchical_recipes(draw: st.DrawFn, scope: HierarchicalScope) -> HierarchicalRecipe:
    """The recipes behind `hierarchical_problems`."""
    menu = [0.1, 0.03, 0.3, 0.01, 0.05, 0.2, 0.6, scope.min_fraction**0.5, scope.min_fraction]
    menu = [max(fraction, scope.min_fraction) for fraction in 2 * menu] + [0.999, 1.0, 1.001, 10.0]
    menu += [0.0] * 2 * scope.zero_lambdas + [np.inf] * 2 * scope.infinite_lambdas
    fraction, extension = st.sampled_from(menu), st.booleans() if scope.extensions else st.just(False)
    weights = (None, "uneven", "counts", "some zero") if scope.sample_weights else (None,)
    return HierarchicalRecipe(
        features=draw(_sizes(scope.max_features)),
        rows=tuple(
            tuple(draw(_sizes(scope.max_rows)) for _ in range(draw(_sizes(scope.max_users))))
            for _ in range(draw(_sizes(scope.max_attributes)))
        ),
        fractions=(draw(fraction), draw(fraction), draw(fraction)),
        labels=draw(st.sampled_from(recipes.LABELS if scope.awkward_labels else ("sorted",))),
        weights=draw(st.sampled_from(weights)),
        scales=draw(extension),
        user_ridge=draw(extension),
        attribute_ridge=draw(extension),
        **_common(draw, scope),
    )


@st.composite
def split_recipes(draw: st.DrawFn, scope: SplitScope) -> SplitRecipe:
    """The recipes behind `split_problems`."""
    views = draw(_sizes(min(scope.max_views, scope.max_features)))
    return SplitRecipe(
        view_sizes=tuple(draw(_sizes(scope.max_features // views)) for _ in range(views)),
        rows=tuple(draw(_sizes(scope.max_rows)) for _ in range(draw(_sizes(scope.max_tasks)))),
        topics=draw(_sizes(scope.max_topics)),
        exponents=draw(st.sampled_from(scope.exponents)),
        fraction=draw(st.sampled_from((0.03, 0.1, 0.01, 0.003, 0.3, 3.0))),
        shared=scope.shared_designs and draw(st.booleans()),
        **_common(draw, scope),
    )
