"""Algorithm 1 of Yang et al.: accelerated proximal gradient with backtracking."""

from collections.abc import Iterator

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate import certify_blocks
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.convex.polish import polish
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.prox import group_soft_threshold, soft_threshold

_MAX_ITERATIONS = 50_000


class ProximalGradient:
    """The paper's algorithm. `rho` is its ρ0 (by default a lower bound on L), and `growth` its η."""

    def __init__(self, accelerate: bool = True, rho: float | None = None, growth: float = 2.0) -> None:
        self.accelerate = accelerate
        self.rho = None if rho is None else validation.number("rho", rho)
        self.growth = validation.number("growth", growth)
        if self.growth <= 1:
            raise ValueError(f"growth must be above 1, not {growth}")

    def __call__(
        self, problem: HierarchicalProblem, tol: float, max_iter: int | None, start: Blocks | None
    ) -> Outcome:
        blocks = start or problem.zeros()
        certificate = certify_blocks(problem, blocks)
        history, limit = [certificate.objective], max_iter or _MAX_ITERATIONS
        iterates, next_check, next_polish = self.iterates(problem, blocks), 10, 100
        while certificate.relative_gap > tol and len(history) <= limit:
            blocks, objective = next(iterates)
            history.append(objective)
            if len(history) > min(next_check, limit):
                next_check += 10 + next_check // 50
                duals = [None, certificate.dual]
                # An iterate's own residual proves only the square root of its error. A polished dual
                # point lets the iteration stop when it is there; the iterates themselves are untouched.
                if tol > 0 and len(history) > next_polish and certificate.relative_gap < 0.1:
                    _, sharp = polish(problem, blocks, tol / 100)
                    next_polish = limit + 1 if sharp.relative_gap <= tol / 100 else 4 * len(history)
                    duals.append(sharp.dual)
                certificate = min(
                    (certify_blocks(problem, blocks, dual) for dual in duals), key=lambda option: option.gap
                )
        return Outcome(blocks, certificate, history, exhausted=len(history) > limit)

    def iterates(self, problem: HierarchicalProblem, blocks: Blocks) -> Iterator[tuple[Blocks, float]]:
        """Each iterate and its objective, without end."""
        loss, scales = problem.loss_function, _scales(problem)
        columns = np.einsum("i,ij,ij->j", problem.weighted(np.ones(problem.n_rows)), problem.X, problem.X)
        rho = self.rho or loss.max_curvature * columns.max() or 1.0
        reference, momentum = blocks, 1.0
        while True:
            fitted = problem.fitted(*reference)
            pull = problem.correlations(problem.dual_at(fitted))
            while True:  # the candidate is recomputed for every trial ρ
                candidate = proximal_step(problem, reference, pull, rho)
                theta, P, U = (new - old for new, old in zip(candidate, reference, strict=True))
                change = problem.fitted(theta, P, U)
                # Eq. 6 with the linear terms cancelled by hand, so that it still works near the optimum.
                rise = problem.total(loss.divergence(problem.y, fitted, change))
                if not rise > rho / 2 * sum(np.square(part).sum() for part in (theta, P, U / scales)):
                    break
                rho *= self.growth
            yield candidate, problem.loss_at(fitted + change) + problem.penalty(*candidate)
            following = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
            share = (momentum - 1) / following if self.accelerate else 0.0
            theta, P, U = (new + share * (new - old) for new, old in zip(candidate, blocks, strict=True))
            reference, blocks, momentum = (theta, P, U), candidate, following


def proximal_step(problem: HierarchicalProblem, point: Blocks, pull: Blocks, rho: float) -> Blocks:
    """Eqs. 10–12 from `point`, where `pull` is minus the loss's gradient. U steps in the units u / s."""
    (common, attribute, user), scales = problem.lambdas, _scales(problem)
    theta = soft_threshold(point[0] + pull[0] / rho, common / rho)
    P = group_soft_threshold(point[1] + pull[1] / rho, attribute / rho, axis=1)
    U = group_soft_threshold(point[2] / scales + pull[2] * (scales / rho), user / rho, axis=0)
    if problem.attribute_ridge is not None:
        P /= 1 + 2 * problem.attribute_ridge[:, None] / rho
    return theta, P, U * (scales / (1 + 2 * problem.user_ridge / rho))


def _scales(problem: HierarchicalProblem) -> Array | float:
    return 1.0 if problem.feature_scales is None else problem.feature_scales[:, None]
