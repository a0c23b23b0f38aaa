"""Where a cross-check's cases come from: the named ones and the drawn ones of one model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
from hypothesis import strategies as st

from c2s_cvx._support.validation import choice
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import as_loss
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing import seeded, strategies
from c2s_cvx.testing.cases import catalogue
from c2s_cvx.testing.cases.scopes import Scope, SplitScope, scope_like
from c2s_cvx.testing.cases.shrinking import ProblemReducer, ProxReducer, Reducer, SplitReducer

_STRIDE = 3  # Hypothesis follows a draw with several near copies, which would waste a slow solver's time
_PATTERNS = ("ordinary", "some zero entries", "a zero row and column", "all zero", "ties", "mixed sizes")


@dataclass(frozen=True)
class Suite:
    """Recipes for the cases of one model, and how a failing case is cut down.

    `named` takes a seed, and `strategy` the scope. `gaps` says of each trait whether the cases lack it.
    """

    scope: Any
    named: Callable[[int], Iterator[tuple[str, Any]]]
    strategy: Callable[[Any], st.SearchStrategy[Any]]
    reducer: Reducer
    gaps: dict[str, bool]

    def drawn(self, examples: int, seed: int) -> Iterator[tuple[str, Any]]:
        for number, recipe in enumerate(_sample(self.strategy, self.scope, examples, seed), 1):
            yield f"drawn {number}", recipe


@lru_cache(16)  # a test suite checks many solvers on the same draws
def _sample(strategy: Any, scope: Scope, examples: int, seed: int) -> list[Any]:
    return seeded.sample(strategy(scope), _STRIDE * examples, seed)[::_STRIDE]


def _gaps(scope: Scope) -> dict[str, bool]:
    return {
        f"losses other than {as_loss(scope.loss).name}": True,
        "exact fits": not scope.exact_fits,
        "sample weights": not scope.sample_weights,
        "units far from 1": not scope.unit_orders,
        "badly conditioned columns": not scope.condition_orders,
    }


def convex_suite(example: Problem | None, switches: dict[str, Any]) -> Suite:
    """Problems like an example, or else the paper's."""
    scope = scope_like(example, switches)
    model = scope.model
    gaps = _gaps(scope) | {
        f"strengths below {scope.min_fraction:g} of lambda_max": True,
        "an offset": not scope.offset,
        "strengths of 0": not scope.zero_lambdas,
        "infinite strengths": not scope.infinite_lambdas,
        "added scales and ridges": bool(model.extensions) and not scope.extensions,
        "shuffled rows and awkward ids": bool(model.levels) and not scope.awkward_labels,
        "groups with rows of their own": model.shared_rows,
        "dense X" if model.sparse else "sparse X": True,
    }
    named = partial(catalogue.problem_cases, scope, switches)
    return Suite(scope, named, strategies.problem_recipes, ProblemReducer(model, scope.exact_fits), gaps)


def split_suite(example: SplitProblem | None, switches: dict[str, Any]) -> Suite:
    """SPLIT problems, with the loss and the exponents of an example if there is one."""
    defaults = {}
    if isinstance(example, SplitProblem):
        is_weighted = example.sample_weight is not None
        defaults = {"loss": example.loss, "p": example.p, "q": example.q, "sample_weights": is_weighted}
    elif example is not None:
        raise ValueError(f"like must be a SplitProblem for this target, not {type(example).__name__}")
    scope = SplitScope.of(switches, **defaults)
    named = partial(catalogue.split_cases, scope, switches)
    return Suite(scope, named, strategies.split_recipes, SplitReducer(), _gaps(scope))


@dataclass(frozen=True)
class ProxRecipe:
    """The arguments of a proximal operator: a matrix z of this `size`, a threshold, and any of SPLIT's."""

    seed: int
    exponents: tuple[int, int] | None
    shape: tuple[int, int] = (5, 4)
    pattern: str = "ordinary"
    level: float = 0.5
    size: float = 1.0

    def build(self) -> dict[str, Any]:
        random = np.random.default_rng(self.seed)
        z = random.standard_normal(self.shape)
        match self.pattern:
            case "some zero entries":
                z *= random.random(z.shape) < 0.6
            case "a zero row and column":
                z[-1] = z[:, -1] = 0.0
            case "all zero":
                z *= 0.0
            case "ties":
                z = np.round(z)
            case "mixed sizes":
                z *= 10.0 ** random.integers(-3, 3, z.shape)
        if self.exponents is None:
            return {"z": self.size * z, "threshold": self.level * self.size}
        p, q = self.exponents
        r = p * q / (p + q)
        return {"z": self.size * z, "threshold": self.level * self.size ** (2 - r), "p": p, "r": r}


def prox_suite(kind: type[Scope], switches: dict[str, Any]) -> Suite:
    """Arguments for a term's proximal operator or, given `SplitScope`, for SPLIT's."""
    for name in switches:
        choice(
            "a switch for a proximal operator",
            name,
            ("max_features", "unit_orders", *"pq" * (kind is SplitScope)),
        )
    scope = kind.of(switches)
    gaps = {"infinite thresholds": True, "units far from 1": not scope.unit_orders}
    return Suite(scope, partial(_prox_cases, scope), _prox_recipes, ProxReducer(), gaps)


def _prox_cases(scope: Scope, seed: int) -> Iterator[tuple[str, ProxRecipe]]:
    rows = min(5, scope.max_features)
    cases: dict[str, Any] = {pattern: {"pattern": pattern, "level": 1.0} for pattern in _PATTERNS} | {
        "threshold 0": {"level": 0.0},
        "a small threshold": {"level": 0.01},
        "a large threshold": {"level": 100.0},
        "zeros at threshold 0": {"pattern": "a zero row and column", "level": 0.0},
        "one feature": {"shape": (1, 4)},
        "one column": {"shape": (rows, 1)},
        "square": {"shape": (rows, rows)},
    }
    if scope.unit_orders:
        cases |= {"tiny z": {"size": 0.1**scope.unit_orders}, "huge z": {"size": 10.0**scope.unit_orders}}
    for exponents, name in product(getattr(scope, "exponents", [None]), cases):
        ending = ", p = {}, q = {}".format(*exponents) if exponents else ""
        yield name + ending, replace(ProxRecipe(seed, exponents, (rows, 4)), **cases[name])


def _prox_recipes(scope: Scope) -> st.SearchStrategy[ProxRecipe]:
    return st.builds(
        ProxRecipe,
        strategies.seeds(),
        st.sampled_from(getattr(scope, "exponents", [None])),
        shape=st.tuples(st.integers(1, scope.max_features), st.integers(1, 4)),
        pattern=st.sampled_from(_PATTERNS[:1] * 4 + _PATTERNS),
        level=st.integers(0, 25).map(lambda tenths: tenths / 10),
        size=st.sampled_from([10.0 ** (share * scope.unit_orders) for share in (0, 0, 0.5, -0.5, 1, -1)]),
    )
