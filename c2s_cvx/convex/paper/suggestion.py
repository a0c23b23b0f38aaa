"""Penalties that keep all three blocks in play."""

import numpy as np

from c2s_cvx._support.validation import number, type_name
from c2s_cvx.convex.methods import solve
from c2s_cvx.convex.paper.problem import HierarchicalProblem, Lambdas

_TRIALS = 8  # each divides one penalty by 3, so together they span more than three orders of magnitude


def balanced(problem: HierarchicalProblem, attribute: float, user: float) -> Lambdas:
    """(λ1, λ2, λ3) from a proposed λ2 and λ3, outside the regions where a block is redundant.

    P is redundant once λ2 ≥ ñ·λ3, with ñ² the sum of squared users per attribute, and θ once λ1 ≥ √n_a·λ2.
    """
    attribute = min(attribute, 0.5 * user * float(np.linalg.norm(np.bincount(problem.task_attribute))))
    return min(1.2, 0.85 * problem.n_attributes**0.5) * attribute, attribute, user


def suggest_lambdas(problem: HierarchicalProblem, strength: float = 0.01) -> Lambdas:
    """Penalties under which θ, P and U are all non-zero, where the data allow; `problem.lambdas` is ignored.

    λ2 starts at `strength` times its `lambda_max`, and λ3 at the median user's gradient norm once the shared
    blocks are fitted. While a block stays empty, its penalty is lowered. These are for looking at a problem:
    to predict, let an estimator cross-validate.
    """
    if not isinstance(problem, HierarchicalProblem):
        raise ValueError(
            f"problem must be a HierarchicalProblem, not {type_name(problem)}. For other terms, take a share "
            "of problem.lambda_max()"
        )
    _, attribute, user = problem.lambda_max()
    if not user:
        return 1.0, 1.0, 1.0
    attribute = number("strength", strength) * (attribute or user)
    solution = solve(problem.replace(lambdas=(*balanced(problem, attribute, np.inf)[:2], np.inf)), tol=1e-3)
    gradient_norms = np.linalg.norm(problem.terms["U"].unscaled(problem.gradient(solution)[2]), axis=0)
    user = max(float(np.median(gradient_norms)), 1e-4 * user)
    lambdas = balanced(problem, attribute, user)
    filled = {}  # how many blocks are not zero under each setting that was tried
    for _ in range(_TRIALS):
        solution = solve(problem.replace(lambdas=lambdas), tol=1e-5, start=solution)
        common, rows, users = in_use = [block.any() for block in solution.coefficients.values()]
        filled[lambdas] = sum(in_use)
        if not users:
            lambdas = balanced(problem, lambdas[1], lambdas[2] / 3)
        elif not rows and problem.n_attributes > 1:  # one attribute leaves nothing for P to tell apart
            lambdas = balanced(problem, lambdas[1] / 3, lambdas[2])
        elif not common:
            lambdas = (lambdas[0] / 3, *lambdas[1:])
        else:
            break
    return max(filled, key=filled.__getitem__)
