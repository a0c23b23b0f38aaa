"""Why a hierarchical answer is wrong: a nearby problem for which a certificate shows it optimal."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem, Lambdas
from c2s_cvx.convex.separation import SeparableError
from c2s_cvx.testing.verdicts import mistakes
from c2s_cvx.testing.verdicts.bounds import Bounds, hierarchical_bounds
from c2s_cvx.testing.verdicts.report import Diagnosis, triple
from c2s_cvx.testing.verdicts.violations import group_gains


def confirming_level(low: float, tol: float) -> float:
    """A borderline answer nearly solves anything nearby, so a cause must explain most of its error."""
    return min(tol, low / 30)


def diagnose(problem: HierarchicalProblem, blocks: Blocks, bounds: Bounds, tol: float) -> list[Diagnosis]:
    """Every confirmed explanation of a suboptimal answer, the likeliest first."""
    level, found = confirming_level(bounds.low, tol), dict[str, Diagnosis]()

    def solves(other: HierarchicalProblem) -> bool:
        # One step on one group rules out nearly every candidate, without a solve.
        gain = max(gains.max() for gains in group_gains(other, blocks))
        objective = other.objective(*blocks)
        if not gain <= level * max(objective, other.objective_floor) < np.inf:
            return False
        try:
            return hierarchical_bounds(other, blocks, level).high <= level
        except SeparableError:
            return False

    if not any(block.any() for block in blocks):
        lambdas = tuple(np.maximum(problem.lambdas, problem.lambda_max()).tolist())
        description = (
            f"It is all zero, which is optimal only for lambdas of at least {triple(problem.lambda_max())}. "
            "An averaged loss, an absolute threshold or an early exit can each do that."
        )
        return (
            [Diagnosis("all zero", description, lambdas)] if solves(problem.replace(lambdas=lambdas)) else []
        )
    for cause, description, values in mistakes.other_penalties(problem):
        if cause not in found and solves(other := problem.replace(lambdas=values)):
            text = f"It is optimal if {description}: that is, for lambdas = {triple(other.lambdas)}."
            found[cause] = Diagnosis(cause, text, other.lambdas)
    for cause, description, other in mistakes.other_problems(problem):
        if cause not in found and solves(other):
            found[cause] = Diagnosis(cause, f"It is optimal if {description}.")
    for cause, description, repaired in mistakes.repairs(problem, blocks, bounds.bracket.point):
        if cause not in found and hierarchical_bounds(problem, repaired, level, bounds.bracket).high <= level:
            found[cause] = Diagnosis(cause, f"It is optimal once {description}.")
    if not any(diagnosis.lambdas for diagnosis in found.values()):
        for lambdas in _estimates(problem, blocks):
            if solves(problem.replace(lambdas=lambdas)):
                return [*found.values(), other_lambdas(problem.lambdas, lambdas)]
    return list(found.values())


def other_lambdas(given: tuple[float, ...], implied: tuple[float, ...], names: str = "") -> Diagnosis:
    """Penalties that no named mistake accounts for. `names` lists them if they are not `lambdas[i]`."""
    labels = names.split() or [f"lambdas[{level}]" for level in range(len(given))]
    changes = [
        f"{label} is {new / old:.4g} times the problem's" if old else f"{label} is not 0"
        for label, old, new in zip(labels, given, implied, strict=True)
        if f"{new:.4g}" != f"{old:.4g}"
    ]
    text = f"It fits the penalties {triple(implied)}: {'; '.join(changes) or 'nearly the right ones'}."
    return Diagnosis("other penalties", text, implied)


def _estimates(problem: HierarchicalProblem, blocks: Blocks) -> Iterator[Lambdas]:
    """The penalties that the answer's optimality conditions point to, changing as few as possible first.

    In a block that is in use, λ is ⟨−gradient, block⟩ over the block's norm. An idle block allows any λ
    from its dual norm up.
    """
    pulls = [-gradient for gradient in problem.gradient(*blocks)]
    if problem.attribute_ridge is not None:
        pulls[1] -= 2 * problem.attribute_ridge[:, None] * blocks[1]
    scales = 1.0 if problem.feature_scales is None else problem.feature_scales[:, None]
    pulls[2] -= 2 * problem.user_ridge * blocks[2] / np.square(scales)
    estimates = []
    for pull, block, norms, duals, top in zip(
        pulls,
        blocks,
        problem.group_norms(*blocks),
        problem.dual_norms(*pulls),
        problem.lambda_max(),
        strict=True,
    ):
        largest, average = float(duals.max()), float((pull * block).sum() / (norms.sum() or np.inf))
        estimate = average if average > 0.99 * largest else largest
        estimates.append(estimate if estimate > 1e-7 * top else 0.0)
    for size in (1, 2, 3):
        for changed in combinations(range(3), size):
            common, attribute, user = (
                estimates[level] if level in changed else problem.lambdas[level] for level in range(3)
            )
            if attribute or problem.attribute_ridge is None or problem.attribute_ridge.all():
                yield common, attribute, user
