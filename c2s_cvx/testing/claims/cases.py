"""What claims are tried on: recipes and seeds, which print short and rebuild a failure exactly."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.split.problem import SPLIT_LOSSES, SplitProblem
from c2s_cvx.testing import strategies
from c2s_cvx.testing.cases.models import recast
from c2s_cvx.testing.cases.recipes import random_weights
from c2s_cvx.testing.cases.scopes import HierarchicalScope, SplitScope
from c2s_cvx.testing.claims.claim import Cases, Comparison, Law, claim
from c2s_cvx.testing.verdicts.bounds import methods_for

SQUARED = ("squared",)
ALL_OF_SPLIT = tuple(SPLIT_LOSSES)


def hierarchical(**switches: Any) -> Cases:
    return lambda loss: strategies.problem_recipes(HierarchicalScope(loss=loss, **switches))


def any_terms(**switches: Any) -> Cases:
    return lambda loss: strategies.any_recipes(loss=loss, **switches)


def split(**switches: Any) -> Cases:
    return lambda loss: strategies.split_recipes(SplitScope(loss=loss, **switches))


WEIGHTED = hierarchical(sample_weights=True, infinite_lambdas=True)
EXTENDED = hierarchical(sample_weights=True, infinite_lambdas=True, extensions=True)


class JoinedProblem(HierarchicalProblem):
    """The paper's problem, whose points may also be one matrix W = [θ P U], which adds and scales."""

    def split(self, W: Any) -> tuple[Any, Any, Any]:
        """The columns of θ, of P and of U."""
        end = 1 + self.n_attributes
        return W[:, :1], W[:, 1:end], W[:, end:]

    def _as_mapping(self, answer: Any, name: str) -> Mapping[str, Any]:
        return super()._as_mapping(self.split(answer), name)

    def draw(self, random: np.random.Generator, zeros: float = 0.3) -> Array:
        """A point with about this share of its summands at zero."""
        return joined(random_weights(self, random, zeros))

    def loss_of(self, W: Array) -> float:
        return self.loss_at(self.fitted(W))

    def slope(self, W: Array) -> Array:
        """The gradient of the loss."""
        return np.column_stack(self.gradient(W))


def joined(point: Mapping[str, Array]) -> Array:
    """[θ P U]."""
    return np.hstack(list(point.values()))


def one_attribute(rows: Any, y: Any, lambdas: Any = (1, 1, 1)) -> JoinedProblem:
    """A problem for a counterexample: each row belongs to a user of its own."""
    return JoinedProblem(rows, y, [0] * len(y), range(len(y)), lambdas)


def on_recipe(law: Law, recipe: Any) -> Iterable[Comparison]:
    """Give a law the recipe's problem, and random numbers that are independent of those in its data."""
    return law(recipe.build(), np.random.default_rng([recipe.seed, 1]))


def _on_joined(law: Law, recipe: Any) -> Iterable[Comparison]:
    return on_recipe(lambda problem, random: law(recast(JoinedProblem, problem), random), recipe)


def _on_seed(law: Law, seed: int) -> Iterable[Comparison]:
    return law(np.random.default_rng(seed))


paper_claim = partial(claim, _on_joined, cases=hierarchical())
seed_claim = partial(claim, _on_seed, cases=lambda loss: strategies.seeds())


def scalar_split(strength: float = 1.0, p: int = 1) -> SplitProblem:
    """The problem of SPLIT's counterexamples: (4 − abh)² + strength·(|a|^p + b²) + h²."""
    return SplitProblem([[[1.0]]], [[4.0]], [1], 1, strength, strength, 1.0, p, 2)


def solve_certified(problem: Any, start: Any = None) -> Any:
    """A problem or subproblem, by the fast method where its loss allows."""
    return solve(problem, methods_for(getattr(problem, "problem", problem))[0], start=start)
