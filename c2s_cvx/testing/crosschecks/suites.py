"""Where a cross-check's problems come from: the named cases and the drawn ones of one model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import as_loss
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing import seeded, strategies
from c2s_cvx.testing.cases import catalogue
from c2s_cvx.testing.cases.models import Model
from c2s_cvx.testing.cases.reducers import ProblemReducer, SplitReducer
from c2s_cvx.testing.cases.scopes import ProblemScope, Scope, SplitScope, scope_like
from c2s_cvx.testing.cases.shrinking import Reducer
from c2s_cvx.testing.verdicts.split_diagnosis import penalties_of

_STRIDE = 3  # Hypothesis follows a draw with several near copies, which would waste a slow solver's time
_SMALL = {"max_features": 3, "max_groups": 2, "max_attributes": 2, "max_users": 2}


@dataclass(frozen=True)
class Case:
    """The `subject` is what shrinks. Any other argument is drawn from it and the seed.

    `optimum` is set where the global optimum of a SPLIT problem is known.
    """

    name: str
    subject: Any
    seed: int = 0
    optimum: float | None = None
    is_own: bool = False  # one of the user's own problems


class Suite(ABC):
    """The problems of one model. `limits` are the switches that the user gave."""

    kind: type
    scope: Scope
    reducer: Reducer

    @abstractmethod
    def named_cases(self, seed: int) -> Iterator[Case]: ...

    def drawn_cases(self, examples: int, seed: int, small: bool = False) -> Iterator[Case]:
        names = _SMALL.keys() & self.scope.names() if small else ()
        sizes: Any = {name: min(_SMALL[name], getattr(self.scope, name)) for name in names}
        for number, recipe in enumerate(_recipes(replace(self.scope, **sizes), examples, seed), 1):
            yield Case(f"drawn {number}", recipe.build(), recipe.seed)

    def reducer_for(self, subject: Any) -> Reducer:
        """The reducer for one of the user's own problems."""
        return self.reducer

    @abstractmethod
    def weakened(self, problem: Any) -> Any:
        """The problem with penalties so weak that a solver which averages the loss does not answer zero."""

    def untested(self) -> list[str]:
        """What lies outside the scope."""
        scope = self.scope
        absent = {
            "exact fits": not scope.exact_fits,
            "sample weights": not scope.sample_weights,
            "units far from 1": not scope.unit_orders,
            "badly conditioned columns": not scope.condition_orders,
        }
        return [f"losses other than {as_loss(scope.loss).name}", *(name for name in absent if absent[name])]


@lru_cache(16)  # a test suite checks many solvers on the same draws
def _recipes(scope: Scope, examples: int, seed: int) -> list[Any]:
    strategy: Any = strategies.split_recipes if isinstance(scope, SplitScope) else strategies.problem_recipes
    return seeded.sample(strategy(scope), _STRIDE * examples, seed)[::_STRIDE]


class ConvexSuite(Suite):
    """Problems like an example, or else the paper's."""

    kind = Problem
    scope: ProblemScope

    def __init__(self, example: Problem | None, limits: dict[str, Any]) -> None:
        self.limits, self.scope = limits, scope_like(example, limits)
        self.reducer = ProblemReducer(self.scope.model, self.scope.exact_fits)

    def named_cases(self, seed: int) -> Iterator[Case]:
        for name, recipe in catalogue.problem_cases(self.scope, self.limits, seed):
            yield Case(name, recipe.build(), seed)

    def reducer_for(self, subject: Problem) -> Reducer:
        return ProblemReducer(
            replace(self.scope.model, shared_rows=Model.of(subject).shared_rows), self.scope.exact_fits
        )

    def weakened(self, problem: Problem) -> Problem:
        return problem.replace(
            strengths={name: each / (2 * problem.n_rows) for name, each in problem.strengths.items()}
        )

    def untested(self) -> list[str]:
        scope, model = self.scope, self.scope.model
        absent = {
            f"strengths below {scope.min_fraction:g} of lambda_max": True,
            "strengths of 0": not scope.zero_lambdas,
            "infinite strengths": not scope.infinite_lambdas,
            "added scales and ridges": bool(model.extensions) and not scope.extensions,
            "shuffled rows and awkward ids": bool(model.levels) and not scope.awkward_labels,
            "groups with rows of their own": model.shared_rows,
            "dense X" if model.sparse else "sparse X": True,
        }
        return [*super().untested(), *(name for name in absent if absent[name])]


class SplitSuite(Suite):
    """SPLIT problems, with the loss and the exponents of an example if there is one."""

    kind, reducer = SplitProblem, SplitReducer()
    scope: SplitScope

    def __init__(self, example: SplitProblem | None, limits: dict[str, Any]) -> None:
        if not isinstance(example, SplitProblem | None):
            raise ValueError(f"like must be a SplitProblem for this target, not {type(example).__name__}")
        defaults = {} if example is None else {name: getattr(example, name) for name in ("loss", "p", "q")}
        is_weighted = example is not None and example.sample_weight is not None
        self.limits, self.scope = limits, SplitScope.of(limits, sample_weights=is_weighted, **defaults)

    def named_cases(self, seed: int) -> Iterator[Case]:
        for name, recipe in catalogue.split_cases(self.scope, self.limits, seed):
            yield Case(name, recipe.build(), seed)
        for name, known in catalogue.known_optimum_cases(self.scope, self.limits, seed):
            yield Case(name, known.build(), seed, known.optimum)

    def weakened(self, problem: SplitProblem) -> SplitProblem:
        return problem.with_penalties(*np.divide(penalties_of(problem), 2 * len(problem.rows.y)))
