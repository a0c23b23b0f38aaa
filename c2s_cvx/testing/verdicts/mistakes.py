"""The mistakes that people make with the hierarchical model, each as a nearby problem or a repair."""

from collections.abc import Iterator
from itertools import permutations, product
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.testing.cases.reducers import hierarchical_arguments
from c2s_cvx.testing.verdicts.regrouped import Axes, RegroupedProblem
from c2s_cvx.testing.verdicts.violations import BLOCK_NAMES

Mistake = tuple[str, str, Any]  # a cause, its description, and what to test

_GROUPINGS: tuple[tuple[str, str, Axes], ...] = (
    ("P on the wrong axis", "P is grouped by column (attribute), not by row (feature)", ((), (0,), (0,))),
    ("U on the wrong axis", "U is grouped by row (feature), not by column (task)", ((), (1,), (1,))),
    ("P and U on the wrong axes", "P is grouped by column and U by row, not the reverse", ((), (0,), (1,))),
    ("P not grouped", "P has an entrywise 1-norm, not a 2-norm per row", ((), (), (0,))),
    ("U not grouped", "U has an entrywise 1-norm, not a 2-norm per column", ((), (1,), ())),
    ("P and U not grouped", "P and U have entrywise 1-norms, not 2-norms per group", ((), (), ())),
    ("P as one group", "P has one Frobenius norm, not a 2-norm per row", ((), (0, 1), (0,))),
    ("U as one group", "U has one Frobenius norm, not a 2-norm per column", ((), (1,), (0, 1))),
    ("theta as one group", "theta has a 2-norm, not a 1-norm", ((0,), (1,), (0,))),
)


def loss_factors(rows: float, tasks: int) -> Iterator[Mistake]:
    """The usual constants in front of the loss, as the factor that they put on every penalty."""
    yield "half loss", "the loss has a factor of 1/2", 2.0
    yield "mean loss", "the loss is averaged over the rows", rows
    yield "half mean loss", "the loss is divided by twice the number of rows, as in scikit-learn", 2.0 * rows
    yield "loss over tasks", "the loss is divided by the number of tasks", tasks
    yield "double loss", "the loss counts twice, or every threshold is halved", 0.5


def other_penalties(problem: HierarchicalProblem) -> Iterator[Mistake]:
    """Mistakes that only change the three penalties."""
    lambdas = np.array(problem.lambdas)
    total_weight = float(problem.weighted(np.ones(problem.n_rows)).sum())
    for rows in dict.fromkeys((problem.n_rows, total_weight)):
        for cause, description, factor in loss_factors(rows, problem.n_tasks):
            yield cause, description, factor * lambdas
    for order in list(permutations(range(3)))[1:]:
        names = ", ".join(BLOCK_NAMES[level] for level in order)
        description = f"the penalties are read in the order ({names}), not (theta, P, U)"
        yield "penalty order", description, lambdas[np.argsort(order)]
    roots = np.sqrt([1, problem.n_attributes, problem.n_features])
    for groups, used in (("P and U", (0, 1, 1)), ("P", (0, 1, 0)), ("U", (0, 0, 1))):
        description = f"each group of {groups} is weighted by the square root of its size"
        yield "group weights", description, lambdas * roots**used


def other_problems(problem: HierarchicalProblem) -> Iterator[Mistake]:
    """Mistakes that change the loss, the groups or an extension."""
    weight, replace = problem.weighted(np.ones(problem.n_rows)), problem.replace
    for unit, index in (("task", problem.task_index), ("attribute", problem.attribute_index)):
        sizes = np.bincount(index)[index]
        for half, count in product((1, 2), (1, int(index.max()) + 1)):
            description = f"the loss is averaged within each {unit}" + (count > 1) * f", then over {unit}s"
            description += (half > 1) * ", with a factor of 1/2"
            yield f"mean per {unit}", description, replace(sample_weight=weight / (half * count * sizes))
    single = np.bincount(problem.task_index)[problem.task_index] == 1
    if single.any() and (weight * ~single).any():
        yield (
            "one-row tasks dropped",
            "tasks of one row are left out",
            replace(sample_weight=weight * ~single),
        )
    if (np.diff(problem.task_index) < 0).any():
        labels: dict[str, Any] = {
            "attribute": np.sort(problem.attribute_index),
            "user": np.sort(problem.task_index),
        }
        as_sorted = HierarchicalProblem(**hierarchical_arguments(problem) | labels)
        yield "rows assumed sorted", "the rows are taken to be sorted by task, which they are not", as_sorted
    if problem.sample_weight is not None:
        for cause, power in (("ignored", 0), ("squared", 2), ("square-rooted", 0.5)):
            yield f"weights {cause}", f"the sample weights are {cause}", replace(sample_weight=weight**power)
    if problem.loss == "squared":
        yield "centred y", "y is centred first", replace(y=problem.y - problem.y.mean())
    else:
        yield "other loss", "the loss is squared", replace(loss="squared")
    if problem.is_extended:
        yield from _other_extensions(problem)
        return
    for cause, description, axes in _GROUPINGS:
        yield cause, description, RegroupedProblem.of(problem, axes)
    common, attribute, user = problem.lambdas
    if attribute < np.inf and user < np.inf:
        for name, changes in (
            ("P", {"lambdas": (common, 0, user), "attribute_ridge": attribute}),
            ("U", {"lambdas": (common, attribute, 0), "user_ridge": user}),
            ("P and U", {"lambdas": (common, 0, 0), "attribute_ridge": attribute, "user_ridge": user}),
        ):
            yield "squared norms", f"the norms of {name} are squared", replace(**changes)


def _other_extensions(problem: HierarchicalProblem) -> Iterator[Mistake]:
    absent = {"feature_scales": None, "user_ridge": 0.0, "attribute_ridge": None}
    yield "extensions ignored", "scales and ridges are ignored", problem.replace(**absent)
    for name, nothing in absent.items():
        if np.any(value := getattr(problem, name)):
            yield f"{name} ignored", f"{name} is ignored", problem.replace(**{name: nothing})
            verb, other = ("inverted", 1 / value) if name == "feature_scales" else ("halved", value / 2)
            yield f"{name} {verb}", f"{name} is {verb}", problem.replace(**{name: other})


def repairs(problem: HierarchicalProblem, blocks: Blocks, best: Blocks) -> Iterator[Mistake]:
    """Mistakes in how a right answer was written down, each with the answer put right."""
    theta, P, U = blocks
    ordered_P, ordered_U = P[:, _matching(P, best[1])], U[:, _matching(U, best[2])]
    for names, parts in (("U", (P, ordered_U)), ("P", (ordered_P, U)), ("P and U", (ordered_P, ordered_U))):
        description = f"the columns of {names} are put in sorted label order"
        yield "permuted columns", description, (theta, *parts)
    rows = _matching(np.column_stack(blocks).T, np.column_stack(best).T)
    yield "permuted features", "the features are put back in the order of X", (theta[rows], P[rows], U[rows])
    for order, verb in (("F", "read column by column"), ("C", "read row by row")):
        reread_P, reread_U = (
            block.ravel("C" if order == "F" else "F").reshape(block.shape, order=order)  # type: ignore[call-overload]
            for block in (P, U)
        )
        for names, parts in (("U", (P, reread_U)), ("P", (reread_P, U)), ("P and U", (reread_P, reread_U))):
            yield "transposed", f"the entries of {names} are {verb}, undoing a transposition", (theta, *parts)
    yield "sign", "every sign is flipped", (-theta, -P, -U)
    V, owners = theta[:, None] + P, problem.task_attribute
    yield "blocks summed", "theta is taken out of P", (theta, P - theta[:, None], U)
    yield "blocks summed", "theta + P is taken out of U", (theta, P, U - V[:, owners])
    if problem.feature_scales is not None:
        scaled = U * problem.feature_scales[:, None]
        yield "scales not undone", "U is multiplied by feature_scales", (theta, P, scaled)


def _matching(given: Array, wanted: Array) -> Any:
    """The order of `given`'s columns that comes closest to `wanted`. Zero columns fill what is left."""
    from scipy.optimize import linear_sum_assignment

    sources, places = (np.argsort(-np.vecdot(side.T, side.T), kind="stable") for side in (given, wanted))
    # Beyond the largest columns, matching by size alone keeps the cost and the memory bounded.
    count = min(int(wanted.any(axis=0).sum()), 1000)
    closest = linear_sum_assignment(wanted[:, places[:count]].T @ given[:, sources[:count]], maximize=True)[1]
    order = np.empty_like(sources)
    order[places] = np.concatenate([sources[closest], sources[count:]])
    return order
