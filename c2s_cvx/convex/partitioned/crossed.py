"""Many short tasks under ridges alone, where a user's tasks also share an effect v across attributes.

Each shard holds whole users, and eliminates their u and v exactly. What is left is a linear system in
θ + P, which v couples across attributes. Conjugate gradients solve it, with a pass for each product.
"""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from c2s_cvx._support import cluster
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.objective.products import group_sums
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.partitioned.blocks import Block, block_problem
from c2s_cvx.convex.partitioned.few_cells import model_rows, model_systems, most_grams
from c2s_cvx.convex.partitioned.shards import SHARD_ENTRIES, Shards
from c2s_cvx.convex.partitioned.sums import Request, Sums

_MAX_PRODUCTS = 200
_LARGEST_USER = 10 * SHARD_ENTRIES


def is_crossed(problem: SumOfTerms) -> bool:
    """Whether the terms are θ, P, U and the users' shared effect, in that order, and have no norms."""
    if len(problem.terms) != 4:
        return False
    common, attribute, task, user = terms = problem.terms.values()
    return (
        not any(term.nonnegative or (term.strength and not (term is task and task.removed)) for term in terms)
        and all(term.features is None for term in (common, attribute, task))
        and all(task.grouping.parents(term.grouping) is not None for term in (attribute, user))
        and common.shape[1] == 1 < min(attribute.shape[1], user.shape[1])
        and attribute.shape[1] <= most_grams(problem.n_features)
        and np.bincount(user.grouping.index, _entries(problem)).max() <= _LARGEST_USER
    )


def _entries(problem: SumOfTerms) -> Array:
    """How many numbers a worker holds for each cell: its rows and its Gram matrix."""
    return (problem.source.cells.sizes + problem.n_features) * float(problem.n_features)


def _ridges(term: BoundTerm) -> Array:
    """The term's ridge on each of its features, in the units of its weights."""
    return term.scaled(term.scaled(np.ones((term.shape[0], 1)) * term.ridge_column))[:, 0]


class Crossed(Shards):
    """Passes over shards that hold whole users."""

    name = "conjugate gradients over shards"

    def __init__(self, problem: SumOfTerms) -> None:
        *_, task, user = problem.terms
        super().__init__(problem, (task, user), _entries(problem))

    def minimise(self, request: Request, sums: Sums, accuracy: float) -> Point:
        """The minimiser of the ridges plus the loss's quadratic model at the point of this pass."""
        common, attribute, *_ = terms = request.terms
        shards = cluster.persist(self.calls(_Eliminated, request), "Eliminating the users")
        (width, count), ridges = terms[attribute].shape, _ridges(terms[attribute])
        common_share = ridges / (count * ridges + _ridges(terms[common]))  # the best θ, over Σ(θ + p_a)

        def total(method: Any, *arguments: Any) -> Array:
            return cluster.total_over(shards, method, arguments, "Fitting the attributes")

        def product(flat: Array) -> Array:
            shared = flat.reshape(count, width)
            own = ridges * (shared - common_share * shared.sum(axis=0))
            return (own - total(_Eliminated.correlations, shared, 0.0)).ravel()

        blocks = total(_Eliminated.hessians, count)
        blocks[:-1] += np.diag(ridges)
        blocks[-1] += np.diag(count * common_share * _ridges(terms[common]))
        inverses = np.linalg.pinv(blocks, hermitian=True)

        def preconditioned(flat: Array) -> Array:
            """Each attribute on its own, plus all together, which is the direction that v flattens."""
            residuals = flat.reshape(count, width)
            return (
                np.vecdot(inverses[:-1], residuals[:, None]) + inverses[-1] @ residuals.sum(axis=0)
            ).ravel()

        start, size = (request.point[common] + request.point[attribute]).T, (count * width,) * 2
        shared = cg(
            LinearOperator(size, product, dtype=float),
            total(_Eliminated.correlations, 0 * start, 1.0).ravel(),
            start.ravel(),
            rtol=accuracy,
            maxiter=_MAX_PRODUCTS,
            M=LinearOperator(size, preconditioned, dtype=float),
        )[0].reshape(count, width)
        theta = (common_share * shared.sum(axis=0))[:, None]
        point = {common: theta, attribute: shared.T - theta}
        return point | self.collect(shards, _Eliminated.weights, shared)


class _Eliminated:
    """A shard's quadratic model, with each task's u eliminated.

    At the weights w = θ + p_a + v, a task's residuals then have the correlations `systems` @ [−w, 1].
    """

    def __init__(self, block: Block, request: Request) -> None:
        _, attribute, task, user = terms = request.terms
        problem = block_problem(block, terms, request.loss)
        fitted = problem.design.fitted(block.own(request.point, request.local))
        sqrt_weights, changes = model_rows(problem, fitted)
        tasks: Any = problem.terms[task].grouping
        systems: Any = model_systems(problem, tasks, sqrt_weights, fitted + changes).mT
        self.variances: Array = np.zeros(problem.n_features)
        if not terms[task].removed:
            ridges = _ridges(terms[task])
            systems = ridges[:, None] * np.linalg.solve(systems[..., :-1] + np.diag(ridges), systems)
            self.variances = 1 / ridges
        self.systems = systems
        self.features = terms[user].columns
        self.attribute = block.members[attribute][tasks.parents(problem.terms[attribute].grouping)]
        self.user = tasks.parents(problem.terms[user].grouping)
        self.n_users = len(block.members[user])
        own = group_sums(systems[:, self.features[:, None], self.features], self.user, self.n_users)
        self.inverses: Any = np.linalg.inv(own + np.diag(_ridges(terms[user])))

    def __sizeof__(self) -> int:
        """Dask spills to disk by this."""
        return self.systems.nbytes + self.inverses.nbytes

    def _solved(self, shared: Array, target_share: float) -> tuple[Array, Array]:
        """Each task's correlations at the best v, and that v."""
        weights = np.column_stack([-shared[self.attribute], np.full(len(self.user), target_share)])
        before = np.vecdot(self.systems, weights[:, None])[:, self.features]
        effects = np.vecdot(self.inverses, group_sums(before, self.user, self.n_users)[:, None])
        weights[:, self.features] -= effects[self.user]
        return np.vecdot(self.systems, weights[:, None]), effects

    def correlations(self, shared: Array, target_share: float) -> Array:
        """Those of each attribute, with the targets multiplied by `target_share`."""
        return group_sums(self._solved(shared, target_share)[0], self.attribute, len(shared))

    def hessians(self, count: int) -> Array:
        """Half the Hessian for each attribute alone, and last for all of them moving together."""

        def without_effects(grams: Array, inverses: Array) -> Array:
            return grams - grams[:, :, self.features] @ inverses @ grams[:, self.features]

        grams = self.systems[..., :-1]
        alone = group_sums(without_effects(grams, self.inverses[self.user]), self.attribute, count)
        together = without_effects(group_sums(grams, self.user, self.n_users), self.inverses)
        return np.concatenate([alone, together.sum(axis=0, keepdims=True)])

    def weights(self, shared: Array) -> tuple[Array, Array]:
        """A row of u for each task, and of v for each user."""
        correlations, effects = self._solved(shared, 1.0)
        return correlations * self.variances, effects
