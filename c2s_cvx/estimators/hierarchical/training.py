"""From a frame to the standardised problem behind every model, and from its solution back to effects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import Term
from c2s_cvx.convex.paper.problem import HierarchicalSolution
from c2s_cvx.convex.problem import Problem
from c2s_cvx.convex.solution import Solution
from c2s_cvx.estimators.hierarchical.effects import Effect, Effects
from c2s_cvx.estimators.hierarchical.groups import Groups, IdReader
from c2s_cvx.estimators.hierarchical.models import ATTRIBUTE, COMMON, SHARED, TASK, Models
from c2s_cvx.losses import as_loss
from c2s_cvx.tables.standardisation import Standardisation


@dataclass(frozen=True)
class Structure:
    """Which columns define groups. `categories` get an intercept for each group, and the rest slopes too."""

    attribute: Any
    user: Any
    group_by: Sequence[tuple[Any, ...]]
    categories: list[Any]

    def columns(self) -> dict[str, tuple[Any, ...]]:
        """The columns of each term's grouping, by the term's name."""
        attribute, user = ((name,) * (name is not None) for name in (self.attribute, self.user))
        found = {COMMON: (), ATTRIBUTE: attribute, TASK: attribute + user}
        if attribute and user:
            found[SHARED] = user
        for columns in (*self.group_by, *zip(self.categories)):
            if set(columns) == set(found.get(SHARED, ())):  # asked for, so every model has it
                del found[SHARED]
            if set(columns) not in map(set, found.values()):
                found[f"by {' × '.join(map(str, columns))}"] = columns
        return found


class Training:
    """The training rows as `models`. Row i of their problems comes from row `source[i]` of the design.

    The design's last column is the intercept's if there is one, and `widths` gives
    the number of its columns that each column of the frame became. With `frequencies`, a weight counts
    observations. Otherwise it is an exposure for counts, and a relative precision for real targets.
    """

    def __init__(
        self,
        design: Any,
        widths: list[int],
        y: Array,
        weight: Array,
        ids: IdReader,
        structure: Structure,
        *,
        loss: str,
        standardise: bool,
        frequencies: bool,
    ) -> None:
        intercept = design.shape[1] > sum(widths)
        if not design.shape[1]:
            raise ValueError("X has no features, and there is no intercept: there is nothing to fit")
        self.scaling = Standardisation.learn(
            design, weight, centre=standardise and intercept, scale=standardise
        )
        if intercept:
            self.scaling.centres[-1], self.scaling.factors[-1] = 0.0, 1.0
        design = self.scaling.apply(design)

        self.offset = 0.0
        self.source = np.arange(len(y))
        copies = np.maximum(weight, 1.0) if frequencies else np.ones(len(y))
        mean_weight = float(weight.mean()) if as_loss(loss).of_residual and not frequencies else 1.0
        if intercept and loss == "poisson" and y.any():  # in the unit of exposure that has one event
            rate = float(np.average(y, weights=weight))
            self.offset = np.log(rate)
            y = y / rate
            weight = weight * rate
        if intercept and as_loss(loss).of_residual:
            self.offset = float(np.average(y, weights=weight) if as_loss(loss).quadratic else np.median(y))
            y = y - self.offset
        if as_loss(loss).binary and len(
            ties := np.flatnonzero(y == 0)
        ):  # a win and a loss, of half weight each
            self.source = np.append(self.source, ties)
            design, weight = design[self.source], (weight * np.where(y == 0, 0.5, 1.0))[self.source]
            y = np.append(np.where(y == 0, 1.0, y), -np.ones(len(ties)))

        self.categories, self.groups, terms = structure.categories, dict[str, Groups](), {}
        for name, columns in structure.columns().items():
            groups, grouping = ids.groups(columns, self.source)
            if name != SHARED or grouping.count < len(
                self.groups[TASK].codes
            ):  # else users keep to one attribute
                only_intercept = len(columns) == 1 and columns[0] in structure.categories
                terms[name] = Term(by=grouping, features=[design.shape[1] - 1] if only_intercept else None)
                self.groups[name] = groups
        base = Problem(design, y, terms, loss=loss, sample_weight=None if (weight == 1).all() else weight)
        absent = {
            name
            for name, column in ((ATTRIBUTE, structure.attribute), (TASK, structure.user))
            if column is None
        }
        # Where no group has two rows, its effects cannot be told from noise.
        single = {
            name
            for name, groups in self.groups.items()
            if name != COMMON and len(groups.codes) == copies.sum()
        }
        blocks = np.repeat(np.arange(len(widths) + intercept), [*widths, *[1] * intercept])
        units, centred = self._units(base, blocks), standardise and intercept
        self.models = Models(
            base, absent, single, intercept, centred, blocks, units, mean_weight, copies[self.source]
        )

    def _units(self, base: Problem, blocks: Indices) -> Array:
        """Variances that give each column of the frame the same say, and its categories equal raw effects."""
        weight = base.weighted(np.ones(base.n_rows))
        squares, raw = base.rows.column_squares(weight / weight.sum()), np.square(self.scaling.spreads)
        typical = (np.bincount(blocks, raw * squares) / np.bincount(blocks))[blocks]
        return np.where(squares > 0, raw / np.where(typical > 0, typical, 1.0), 1.0)

    def effects(self, solution: Solution) -> Effects:
        """The solution's weights on the raw columns."""
        terms = {}
        for name, term in solution.problem.terms.items():
            if not term.removed:
                weights, shift = self.scaling.select(term.columns).restore(solution.coefficients[name].T)
                weights[:, -1] += shift + self.offset * (name == COMMON)
                terms[name] = Effect(term.columns, weights)
        return Effects(self.groups, terms, self.categories)


class EstimatorSolution(HierarchicalSolution):
    """The solution behind an estimator. Its problem has the terms "theta", "P" and "U", and may have more."""

    @property
    def weights(self) -> Array:
        """θ + p_a + u_t, of shape (features, tasks)."""
        groupings: dict[str, Grouping] = self.problem.design.groupings
        return self.theta[:, None] + self.P[:, groupings[TASK].parents(groupings[ATTRIBUTE])] + self.U
