"""Recognising the three-level model in a sum of terms, and translating points to and from its form."""

from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.sums import is_ascending, ones
from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.penalties import L1, FeatureL2, GroupL2

_EVERY = slice(None)
_DEGREES = 1, 2  # of a norm and of a ridge
_ABSENT = FeatureL2(np.inf)
# Feature l costs common·|θ_l| + common_ridge·θ_l² + attribute·‖P[l, :]‖ + attribute_ridge·‖P[l, :]‖².
PENALTY = np.dtype([(name, float) for name in ("common", "common_ridge", "attribute", "attribute_ridge")])


class ThreeLevels(NamedTuple):
    """θ with `L1`, P with `FeatureL2` by attribute, and U with `GroupL2` by task, each with a ridge or not.

    The solver holds [θ, P] as one (features, 1 + attributes) array and U as a row per task, all divided by
    U's `scales`. Its tasks are sorted by attribute; `task_order` lists the problem's in that order, if it
    differs.
    """

    problem: SumOfTerms
    owners: dict[str, Mask | None]  # the terms that make up θ, and which of their features each one holds
    attribute_name: str | None  # without such a term, P is one column of zeros
    task_name: str
    task_attribute: Indices
    task_order: Indices | None
    scales: Array
    penalties: np.ndarray  # a PENALTY for each feature
    is_free: bool  # whether any weights of θ or P are

    @property
    def task_term(self) -> BoundTerm:
        """U's term."""
        return self.problem.terms[self.task_name]

    @property
    def n_attributes(self) -> int:
        """The number of P's columns."""
        return 1 if self.attribute_name is None else self.problem.terms[self.attribute_name].shape[1]

    def sorted_tasks(self) -> Grouping:
        """U's grouping, with the tasks numbered in the solver's order."""
        tasks = self.task_term.grouping
        return (
            tasks if self.task_order is None else Grouping(self.task_order.argsort()[tasks.index], tasks.keys)
        )

    def shared(self, point: Point) -> Array:
        """[θ, P] of a point."""
        terms = self.problem.terms
        shared = np.zeros((len(self.scales), 1 + self.n_attributes))
        for name in self.owners:
            shared[_features(terms[name]), :1] += point[name]
        if self.attribute_name is not None:
            shared[_features(terms[self.attribute_name]), 1:] = point[self.attribute_name]
        absorbed = self.penalties["common"] == np.inf
        shared[absorbed, 1:] += shared[absorbed, :1]
        shared[absorbed, 0] = 0.0
        return shared / self.scales[:, None]

    def point(self, shared: Array, users: Array) -> Point:
        """The problem's own point."""
        terms = self.problem.terms
        if self.task_term.scales is not None:
            shared = shared * self.scales[:, None]
            users = users * self.scales
        point = dict.fromkeys(
            terms, users.T if self.task_order is None else users[self.task_order.argsort()].T
        )
        if self.attribute_name is not None:
            point[self.attribute_name] = shared[_features(terms[self.attribute_name]), 1:].copy()
        for name, held in self.owners.items():
            common = shared[_features(terms[name]), :1]
            point[name] = common.copy() if held is None else np.where(held[:, None], common, 0.0)
        return point


def three_levels(problem: SumOfTerms) -> ThreeLevels | None:
    """The problem as the three-level solver sees it, or None if it has another shape."""
    terms = problem.terms
    width = problem.n_features
    if len(terms) < 2:
        return None
    *common_names, task_name = sorted(terms, key=lambda name: terms[name].shape[1])
    has_attributes = len(common_names) > 1 and _has(terms[common_names[-1]], FeatureL2)
    attribute_name = common_names.pop() if has_attributes else None
    task = terms[task_name]
    whole = terms[common_names[0]].grouping
    attribute = terms[attribute_name] if attribute_name else BoundTerm(whole, (width, 1), _ABSENT, np.inf)
    if not (
        _has(task, GroupL2)
        and (task.strength or (task.has_ridge and isinstance(task.ridge, float)))
        and task.features is None
        and getattr(task.penalty, "weights", None) is None
        and all(_has(terms[name], L1) and terms[name].shape[1] == 1 for name in common_names)
        and (parents := task.grouping.parents(attribute.grouping)) is not None
    ):
        return None
    scales = ones(width) if task.scales is None else task.scales.copy()
    costs = np.zeros((width, 4))  # the fields of PENALTY
    _fill_costs(costs[:, 2:], attribute, task)
    owners: dict[str, Mask | None] = dict.fromkeys(common_names)
    if len(common_names) == 1:
        _fill_costs(costs, terms[common_names[0]], task)
    else:
        # Of several terms on one feature, the cheapest takes all the weight, unless it has a ridge.
        offers = np.zeros((len(common_names), width, 2))
        for offer, name in zip(offers, common_names, strict=True):
            _fill_costs(offer, terms[name], task)
        strengths, ridges = offers.T
        owner = np.lexsort((ridges, strengths))[:, 0]
        costs[:, :2] = offers[owner, np.arange(width)]
        if costs[(strengths < np.inf).sum(axis=1) > 1, 1].any():
            return None
        owners = {name: (owner == k)[_features(terms[name])] for k, name in enumerate(common_names)}
    is_free = int(np.count_nonzero(costs[:, ::2])) < 2 * width  # the quick test, without the ridges
    if is_free:
        free = costs[:, ::2] + costs[:, 1::2] == 0
        is_free = bool(free.any())
        costs[free[:, 1], 0] = np.inf  # a free row of P leaves nothing for θ to do
    penalties = costs.ravel().view(PENALTY)
    order = None if is_ascending(parents) else parents.argsort(kind="stable")
    task_attribute = parents if order is None else parents[order]
    return ThreeLevels(
        problem, owners, attribute_name, task_name, task_attribute, order, scales, penalties, is_free
    )


def _has(term: BoundTerm, kind: type) -> bool:
    return not term.nonnegative and (type(term.penalty) is kind or not term.strength)


def _features(term: BoundTerm) -> Indices | slice:
    return _EVERY if term.features is None else term.features


def _fill_costs(costs: Array, term: BoundTerm, task: BoundTerm) -> None:
    """Write a term's strength and ridge on each feature, in U's units. One that it lacks costs infinity."""
    features = _features(term)
    if term.features is not None:
        costs[:, 0] = np.inf
    penalty: Any = term.penalty  # a `SumOfNorms`, if it has any strength
    costs[features, 0] = penalty.thresholds(term.strength) if term.strength else 0.0
    if term.has_ridge:
        costs[features, 1] = term.ridge
    if term.scales is not None:
        costs[features, :2] /= term.scales[:, None] ** _DEGREES
    if task.scales is not None:
        costs[:, :2] *= task.scales[:, None] ** _DEGREES
