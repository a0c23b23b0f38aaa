"""Hypothesis strategies for problems and points.

Hypothesis chooses the structure: terms, sizes, conditioning, units, penalties. The numbers themselves come
from a drawn seed, which keeps drawing fast and the data generic. `crosscheck` draws from these too.
"""

from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np
from hypothesis import strategies as st

from c2s_cvx._support.validation import choice
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import BlockL2, SumOfNorms
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem
from c2s_cvx.testing.cases import recipes
from c2s_cvx.testing.cases.models import FeatureSet, Level, Model, TermPattern, example_of
from c2s_cvx.testing.cases.recipes import ProblemRecipe, SplitRecipe
from c2s_cvx.testing.cases.scopes import (
    ROWS_WITHOUT_GROUPS,
    AnyModelScope,
    HierarchicalScope,
    ProblemScope,
    Scope,
    SplitScope,
    scope_like,
)

__all__ = ["hierarchical_problems", "points", "problems", "seeds", "split_problems", "split_subproblems"]

_ORDINARY_FRACTIONS = (0.1, 0.03, 0.3, 0.01, 0.05, 0.2, 0.6, 0.003)
_LARGE_FRACTIONS = (0.999, 1.0, 1.001, 10.0)
_FEATURE_SETS: tuple[tuple[FeatureSet, ...], ...] = (
    ("columns",),
    ("ones", "columns"),
    ("columns", "columns"),
    ("columns", "columns", "ones"),
)
_build = methodcaller("build")


def seeds() -> st.SearchStrategy[int]:
    """Seeds for NumPy's generators."""
    # Two digits at a time are spread evenly, where one wide range would favour small seeds.
    return st.builds(lambda high, low: 100 * high + low, st.integers(0, 99), st.integers(0, 99))


def problems(like: Problem | None = None, **switches: Any) -> st.SearchStrategy[Problem]:
    """Small convex problems, of one model or of any. Each has a minimiser.

    Parameters
    ----------
    like : Problem, optional
        An example, whose terms, nesting and loss every problem has. Without one, the models are drawn too:
        nested and crossed groupings, every penalty and loss, summand weights, ridges, scales, subsets of
        features, intercepts, sign constraints, free terms, sample weights and sparse X.
    **switches
        What is drawn.

        - Sizes: ``max_features=6``, ``max_groups=4`` (within one group of the level above) and
          ``max_rows=10`` (per finest group; 30 for a model with no groups).
        - ``condition_orders=3``: columns scaled, correlated or offset by up to 10³, or degenerate.
        - ``unit_orders=8``: X and y each times 1e-8 … 1e8, with penalties to match.
        - ``min_fraction=1e-6`` (of `lambda_max`), ``zero_lambdas=True``, ``infinite_lambdas=False``.
        - ``awkward_labels=True``: shuffled rows, gapped and text ids.
        - ``exact_fits=False``: problems whose optimum is 0, which can only be judged with an `atol`.
        - ``max_outputs=1``: above 1, y is a matrix. It is 4 for an example with a matrix Y.
        - ``loss``, ``sample_weights`` and ``offset``, as in the example.
        - ``extensions=False``: added scales and ridges.

        Without an example, ``max_groups`` is 3, and ``sample_weights``, ``infinite_lambdas`` and
        ``extensions`` are on. These choose the models: ``max_terms=4``, ``max_levels=3`` (groupings),
        ``penalties`` (classes, or instances of your own), ``losses`` or one ``loss``, ``crossed=True``,
        ``free_terms=True``, ``nonnegative=True`` and ``sparse=True``.

    Returns
    -------
    SearchStrategy of Problem

    Examples
    --------
    >>> from hypothesis import given, settings
    >>> @settings(max_examples=3, deadline=None, database=None)
    ... @given(problems(losses=["squared", "logistic"], max_terms=2))
    ... def test_sizes(problem):
    ...     assert len(problem.terms) <= 2
    >>> test_sizes()
    """
    if like is not None:
        return problem_recipes(scope_like(like, switches)).map(_build)
    return any_recipes(**switches).map(_build)


def any_recipes(**switches: Any) -> st.SearchStrategy[ProblemRecipe]:
    """The recipes behind `problems` without an example."""
    if "loss" in switches:
        switches["losses"] = [switches["loss"]]
    scope = AnyModelScope.of(switches, zero_lambdas=switches.get("free_terms", True))
    return _recipes_of_any_model(scope, switches.get("max_rows", ROWS_WITHOUT_GROUPS))


def hierarchical_problems(**switches: Any) -> st.SearchStrategy[HierarchicalProblem]:
    """Small problems of the paper's model, each with a minimiser.

    Parameters
    ----------
    **switches
        Those of `problems` with an example. ``max_attributes=3`` and ``max_users=4`` (per attribute) take the
        place of ``max_groups``.

    Returns
    -------
    SearchStrategy of HierarchicalProblem
    """
    return problem_recipes(HierarchicalScope.of(switches)).map(_build)


def split_problems(**switches: Any) -> st.SearchStrategy[SplitProblem]:
    """Small SPLIT problems.

    Parameters
    ----------
    **switches
        - Sizes: ``max_features=6``, ``max_views=3``, ``max_tasks=4``, ``max_topics=3`` and
          ``max_rows=10`` (per task).
        - ``condition_orders``, ``unit_orders``, ``exact_fits``, ``loss`` and ``sample_weights``, as for
          `problems`.
        - ``p=None``, ``q=None``: 1 or 2 pins that exponent.
        - ``shared_designs=True``: some problems have one X for all tasks.

    Returns
    -------
    SearchStrategy of SplitProblem
    """
    return split_recipes(SplitScope.of(switches)).map(_build)


def split_subproblems(block: str, **switches: Any) -> st.SearchStrategy[Subproblem]:
    """SPLIT's convex problem in one block, with the other two drawn and held fixed.

    Parameters
    ----------
    block : {"A", "B", "H"}
    **switches
        Those of `split_problems`.

    Returns
    -------
    SearchStrategy of Subproblem
    """
    choice("block", block, "ABH")
    return st.builds(recipes.random_subproblem, split_problems(**switches), st.just(block), seeds())


def points(problem: Problem | SplitProblem) -> st.SearchStrategy[Any]:
    """Points of finite objective, in the problem's units, dense or with zeros where its penalties put them.

    Parameters
    ----------
    problem : Problem or SplitProblem

    Returns
    -------
    SearchStrategy
        Of dictionaries from term names to arrays; of triples for a `HierarchicalProblem` or a `SplitProblem`.
    """
    return st.builds(recipes.random_point, st.just(problem), seeds(), st.sampled_from((0.0, 0.3, 0.7)))


def _data(draw: st.DrawFn, scope: Scope) -> dict[str, Any]:
    designs = recipes.PLAIN_DESIGNS + (recipes.AWKWARD_DESIGNS if scope.condition_orders else ())
    targets = ("noisy",) * 6 + ("strong",) * 2 + recipes.UNUSUAL_TARGETS * 2 + ("zero",) * scope.exact_fits
    units = st.sampled_from((0, 0, 0, 0.25, -0.25, 0.5, -0.5, 1, -1))
    return {
        "seed": draw(seeds()),
        "design": draw(st.sampled_from(designs)),
        "orders": scope.condition_orders * draw(st.integers(1, 3)) / 3,
        "targets": draw(st.sampled_from(targets)),
        "x_unit": scope.unit_orders * draw(units),
        "y_unit": scope.unit_orders * draw(units),
        "weights": draw(st.sampled_from((None, *recipes.SAMPLE_WEIGHTS * scope.sample_weights))),
    }


def _sizes(most: int) -> st.SearchStrategy[int]:
    """1 … most. Hypothesis favours a strategy's first value, and problems of size 1 test little."""
    return st.sampled_from([*range(2, most + 1), 1])


def _sometimes(draw: st.DrawFn, allowed: bool = True) -> bool:
    return allowed and draw(st.sampled_from((False, False, False, True)))


def _tree(draw: st.DrawFn, widths: list[int], max_rows: int) -> Any:
    """A `recipes.Tree` with at most this many branches at each level."""
    if not widths:
        return draw(_sizes(max_rows))
    return tuple(_tree(draw, widths[1:], max_rows) for _ in range(draw(_sizes(widths[0]))))


@st.composite
def problem_recipes(draw: st.DrawFn, scope: ProblemScope) -> ProblemRecipe:
    """The recipes behind `problems` and `hierarchical_problems`."""
    # Tuning weakens all penalties together, so one factor is drawn for all.
    weakening = draw(st.sampled_from((1.0,) * 5 + (1e-2, 1e-3, 1e-5)))
    menu = [max(weakening * fraction, scope.min_fraction) for fraction in 2 * _ORDINARY_FRACTIONS]
    menu += [scope.min_fraction, *_LARGE_FRACTIONS]
    menu += [0.0] * 2 * scope.zero_lambdas + [np.inf] * 2 * scope.infinite_lambdas
    return scope.recipe(
        features=draw(_sizes(scope.max_features)),
        rows=_tree(draw, [getattr(scope, name) for name in scope.width_switches], scope.max_rows),
        fractions=tuple(draw(st.sampled_from(menu)) for _ in scope.model.terms),
        labels=draw(st.sampled_from(recipes.LABELS if scope.awkward_labels else ("sorted",))),
        extensions=tuple(each for each in scope.model.extensions if scope.extensions and draw(st.booleans())),
        outputs=draw(st.integers(2, scope.max_outputs)) if scope.max_outputs > 1 else 1,
        **_data(draw, scope),
    )


@st.composite
def _recipes_of_any_model(draw: st.DrawFn, scope: AnyModelScope, rows_without_groups: int) -> ProblemRecipe:
    levels: list[Level] = []
    for number in range(draw(st.sampled_from((*range(1, scope.max_levels + 1), 0)))):
        parent = draw(st.integers(-1, number - 1)) if scope.crossed else number - 1  # −1 stands for all rows
        within = () if parent < 0 else (*levels[parent].within, parent)
        levels.append(Level(within, compound=bool(within) and draw(st.booleans())))
    feature_sets = draw(st.sampled_from([sets for sets in _FEATURE_SETS if len(sets) <= scope.max_features]))
    # The terms take the levels in turn, so that few levels go unused.
    places = draw(st.permutations((*range(len(levels)), None)))
    terms = tuple(
        _term(draw, scope, len(feature_sets), f"term{number}", places[number % len(places)])
        for number in range(draw(_sizes(scope.max_terms)))
    )
    model = Model(terms, tuple(levels), feature_sets, sparse=_sometimes(draw, scope.sparse))
    loss = draw(st.sampled_from(scope.losses))
    rows = scope.max_rows if levels else rows_without_groups
    return draw(problem_recipes(replace(scope, model=model, loss=loss, max_rows=rows)))


def _term(draw: st.DrawFn, scope: AnyModelScope, sets: int, name: str, level: int | None) -> TermPattern:
    kinds = (*scope.penalties, *scope.penalties, *[None] * 2 * (scope.free_terms or scope.extensions))
    penalty = example_of(draw(st.sampled_from(kinds)))
    features = tuple(range(sets))
    if sets > 1 and draw(st.booleans()):
        features = tuple(draw(st.permutations(features))[: draw(st.integers(1, sets))])
    weighted = isinstance(penalty, SumOfNorms) and _sometimes(draw)
    ridge = scope.extensions and (
        _sometimes(draw) if penalty else not scope.free_terms or draw(st.booleans())
    )
    per_feature = ridge and (penalty is None or penalty.separable) and draw(st.booleans())
    return TermPattern(
        name,
        penalty,
        level,
        features,
        weights=weighted,
        zero_weights=weighted and scope.free_terms and draw(st.booleans()),
        scattered_blocks=isinstance(penalty, BlockL2) and draw(st.booleans()),
        ridge=ridge,
        ridge_per_feature=per_feature,
        unridged=features[:1] * _sometimes(draw, per_feature and scope.free_terms and len(features) > 1),
        scales=_sometimes(draw, scope.extensions),
        nonnegative=_sometimes(draw, scope.nonnegative and (penalty is None or penalty.absolute)),
    )


@st.composite
def split_recipes(draw: st.DrawFn, scope: SplitScope) -> SplitRecipe:
    """The recipes behind `split_problems`."""
    views = draw(_sizes(min(scope.max_views, scope.max_features)))
    return SplitRecipe(
        view_sizes=tuple(draw(_sizes(scope.max_features // views)) for _ in range(views)),
        rows=_tree(draw, [scope.max_tasks], scope.max_rows),
        topics=draw(_sizes(scope.max_topics)),
        exponents=draw(st.sampled_from(scope.exponents)),
        fraction=draw(st.sampled_from((0.03, 0.1, 0.01, 0.003, 0.3, 3.0))),
        loss=scope.loss,
        shared=scope.shared_designs and draw(st.booleans()),
        **_data(draw, scope),
    )
