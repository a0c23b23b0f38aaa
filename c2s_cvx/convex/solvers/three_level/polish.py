"""From a near-optimal point to exact zeros and a gap at rounding level, on the raw rows.

Each round decides which groups are zero by a proximal test, then takes a Newton step on the rest. The
Newton model's dual point stays sharp even when the step is too small to change the stored weights.
"""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex import spans
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem, as_blocks, as_point
from c2s_cvx.convex.newton_system import Stiffness, newton_step, penalty_model, solve_damped
from c2s_cvx.convex.three_blocks import certify_blocks
from c2s_cvx.prox import group_soft_threshold

MAX_HESSIAN_ENTRIES = 20_000_000  # tasks × features²
_ROUNDS = 100
_IDLE_ROUNDS = 8


def polish_blocks(
    problem: HierarchicalProblem, blocks: Blocks, tol: float, dual: Array | None = None
) -> tuple[Blocks, Certificate]:
    """The first polished point that meets `tol`, else the best point seen, the given one included."""
    best = blocks, certify_blocks(problem, blocks, dual, tol)
    if problem.n_tasks * problem.n_features**2 > MAX_HESSIAN_ENTRIES:
        return best
    point, lowest, idle = _Point(problem, blocks), np.inf, 0
    with np.errstate(all="ignore"):  # a wild step is caught by its certificate
        for _ in range(_ROUNDS):
            try:
                point.choose_support()
                proposal = point.step()
            except np.linalg.LinAlgError:
                break
            blocks = point.blocks()
            options = (
                certify_blocks(problem, blocks, candidate, tol)
                for candidate in (proposal, None, best[1].dual)
            )
            certificate = min(options, key=lambda option: option.gap)
            if certificate.relative_gap <= tol:
                return blocks, certificate
            idle += not (certificate.objective < lowest * (1 - 1e-9) or certificate.gap < 0.8 * best[1].gap)
            if certificate.gap < best[1].gap:
                best = blocks, certificate
            lowest = min(lowest, certificate.objective)
            if idle == _IDLE_ROUNDS or certificate.objective == np.inf:
                break
    return best


class _Point:
    """θ, P and U/s as three arrays with one group per row, so that all three are treated alike."""

    def __init__(self, problem: HierarchicalProblem, blocks: Blocks) -> None:
        self.problem = problem
        self.scales = (
            np.ones(problem.n_features) if problem.feature_scales is None else problem.feature_scales
        )
        self.groups = [blocks[0][:, None].copy(), blocks[1].copy(), blocks[2].T / self.scales]
        self.ridges = (
            0.0,
            0.0 if problem.attribute_ridge is None else problem.attribute_ridge[:, None],
            problem.user_ridge,
        )
        self.curvature = np.empty(0)
        self._linearise()

    def blocks(self, groups: list[Array] | None = None) -> Blocks:
        common, rows, users = groups or self.groups
        return common[:, 0].copy(), rows.copy(), (users * self.scales).T

    def _linearise(self) -> None:
        problem = self.problem
        fitted = problem.design.fitted(as_point(self.blocks()))
        self.objective = problem.loss_at(fitted) + problem.penalty_at(as_point(self.blocks()))
        self.dual = problem.dual_at(fitted)
        common, rows, users = as_blocks(problem.design.correlations(self.dual))
        self.pulls = [common[:, None], rows, users.T * self.scales]
        curvature = problem.weighted(problem.smooth_loss.curvature(problem.y, fitted))
        if not np.array_equal(curvature, self.curvature):
            self.curvature = curvature
            self.hessians = np.empty((problem.n_tasks, problem.n_features, problem.n_features))
            for tasks, _, designs in spans.batches(problem, 2, np.sqrt(curvature)):
                self.hessians[tasks] = designs.mT @ designs
            self.diagonal = np.einsum("tll->tl", self.hessians)

    def choose_support(self) -> None:
        """Zero each group that its own proximal step would zero, and revive each that it would not."""
        per_feature = self.diagonal.sum(axis=0)[:, None]
        bounds = (per_feature, per_feature, (self.diagonal @ self.scales**2)[:, None])
        for group, pull, bound, strength, ridge in zip(
            self.groups, self.pulls, bounds, self.problem.lambdas, self.ridges, strict=True
        ):
            if strength > 0:
                target = group_soft_threshold(bound * group + pull, strength * (1 + 1e-12))
                flips = target.any(axis=1) != group.any(axis=1)
                group[flips] = (target / np.where(bound > 0, bound + 2 * ridge, 1.0))[flips]
        self._linearise()

    def step(self) -> Array:
        """Newton's step. Where it takes a group through zero, stop there, drop the group and go again."""
        while True:
            steps = self._direction()
            proposal = self.dual - self.curvature * self.problem.design.fitted(as_point(self.blocks(steps)))
            # The share of its own length that the step takes off each penalised group.
            shares = [
                np.nan_to_num(-np.vecdot(group, step) / np.vecdot(group, group), posinf=0.0) * (strength > 0)
                for group, step, strength in zip(self.groups, steps, self.problem.lambdas, strict=True)
            ]
            largest = max(1.0, *(share.max() for share in shares))
            origin, before = self.groups, self.objective
            for length in 0.25 ** np.arange(8):
                self.groups = [
                    group + length / largest * step for group, step in zip(origin, steps, strict=True)
                ]
                self._linearise()
                if self.objective <= before * (1 + 1e-9) + self.problem.objective_floor:
                    break
            if largest == 1 or length < 1:
                return np.nan_to_num(proposal)
            for group, share in zip(self.groups, shares, strict=True):
                group[share >= largest * (1 - 1e-9)] = 0.0
            self._linearise()

    def _direction(self) -> list[Array]:
        problem, scales = self.problem, self.scales
        units, across, along, forces = zip(
            *map(penalty_model, self.groups, self.pulls, problem.lambdas, self.ridges), strict=True
        )

        # Eliminate the users in the support.
        active = np.flatnonzero(across[2] < np.inf)
        unit, coupling = units[2][active], scales[:, None] * self.hessians[active]
        radial = unit[:, :, None] * unit[:, None, :]
        stiffness = (
            across[2][active, None, None] * (np.eye(len(scales)) - radial)
            + along[2][active, None, None] * radial
        )
        system = coupling * scales + stiffness
        right = np.concatenate([coupling, forces[2][active][..., None]], axis=2)
        solved = solve_damped(system, right, self.diagonal[active] * scales**2 + across[2][active, None])
        response, own = solved[..., :-1], solved[..., -1:]
        hessians, absorbed = self.hessians.copy(), np.zeros(self.diagonal.shape)
        hessians[active] = stiffness @ response / scales[:, None]  # H − H K⁻¹H, free of cancellation
        absorbed[active] = (coupling.mT @ own)[..., 0]
        absorbed = np.add.reduceat(absorbed, problem.first_tasks).T

        common, rows = newton_step(
            np.add.reduceat(hessians, problem.first_tasks),
            self.diagonal.sum(axis=0),
            Stiffness(along[0], across[1], along[1], units[1]),
            forces[0][:, 0] - absorbed.sum(axis=1),
            forces[1] - absorbed,
        )
        users = np.zeros(self.diagonal.shape)
        users[active] = (own - response @ (common + rows.T)[problem.task_attribute[active], :, None])[..., 0]
        return [common[:, None], rows, users]
