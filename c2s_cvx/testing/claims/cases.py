"""What claims are tried on: recipes and seeds, which print short and rebuild a failure exactly."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from c2s_cvx.api import solve
from c2s_cvx.convex.paper.problem import Blocks, HierarchicalProblem
from c2s_cvx.losses import LOSSES, SMOOTH_LOSSES
from c2s_cvx.split.problem import SPLIT_LOSSES, SplitProblem
from c2s_cvx.testing import strategies
from c2s_cvx.testing.cases.recipes import SplitRecipe
from c2s_cvx.testing.cases.scopes import HierarchicalScope, SplitScope
from c2s_cvx.testing.claims.claim import Cases
from c2s_cvx.testing.verdicts.bounds import methods_for

SQUARED = ("squared",)
SQUARED_AND_LOGISTIC = ("squared", "logistic")
ALL_LOSSES = tuple(LOSSES)
ALL_SMOOTH = tuple(SMOOTH_LOSSES)
ALL_OF_SPLIT = tuple(SPLIT_LOSSES)


def hierarchical(**switches: Any) -> Cases:
    return lambda loss: strategies.problem_recipes(HierarchicalScope(loss=loss, **switches))


def any_terms(**switches: Any) -> Cases:
    return lambda loss: strategies.any_recipes(loss=loss, **switches)


def split(**switches: Any) -> Cases:
    return lambda loss: strategies.split_recipes(SplitScope(loss=loss, **switches))


def seeds(loss: str) -> SearchStrategy[int]:
    return strategies.seeds()


PAPER = hierarchical()
WEIGHTED = hierarchical(sample_weights=True, infinite_lambdas=True)
EXTENDED = hierarchical(sample_weights=True, infinite_lambdas=True, extensions=True)
SPLIT = split()


def any_problems(loss: str) -> SearchStrategy[Any]:
    """Any model, or the paper's own, which has a solver to itself."""
    return any_terms()(loss) | EXTENDED(loss)


def every_exponent(recipe: SplitRecipe) -> Iterator[SplitProblem]:
    """The recipe's problem under each of the four (p, q)."""
    return (replace(recipe, exponents=exponents).build() for exponents in SplitScope().exponents)


def generator(recipe: Any) -> np.random.Generator:
    """Random numbers that are independent of those in the recipe's data."""
    return np.random.default_rng([recipe.seed, 1])


def one_attribute(rows: Any, y: Any, lambdas: Any) -> HierarchicalProblem:
    """A problem for a counterexample: each row belongs to a user of its own."""
    return HierarchicalProblem(rows, y, np.zeros(len(y), int), np.arange(len(y)), lambdas)


def moved(point: Blocks, direction: Blocks, length: float = 1.0) -> Blocks:
    """point + length·direction."""
    first, second, third = (at + length * along for at, along in zip(point, direction, strict=True))
    return first, second, third


def scalar_split(lambda1: float = 1.0, lambda2: float = 1.0, p: int = 1) -> SplitProblem:
    """The problem of SPLIT's counterexamples: (4 − abh)² + λ1|a|^p + λ2·b² + h²."""
    return SplitProblem([[[1.0]]], [[4.0]], [1], 1, lambda1, lambda2, 1.0, p, 2)


def solve_certified(problem: Any, start: Any = None) -> Any:
    """A problem or subproblem, by the fast method where its loss allows."""
    return solve(problem, methods_for(getattr(problem, "problem", problem))[0], start=start)
