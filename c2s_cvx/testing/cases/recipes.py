"""Short descriptions of test problems, and the problems they stand for.

The named hard cases and the Hypothesis strategies both come through here.
"""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.terms import Point, Term
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import BlockL2, GroupL2, Penalty, SumOfNorms
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem
from c2s_cvx.testing.cases import data, free_fits, layouts
from c2s_cvx.testing.cases.data import Recipe, typical_size, unit
from c2s_cvx.testing.cases.declarations import Declaration, summand_of_entries, with_weights
from c2s_cvx.testing.cases.models import Extension, Model, TermPattern
from c2s_cvx.testing.cases.paper import PAPER

ORDINARY_FRACTION = 0.03  # of `lambda_max`
_SHARE_IN_USE = 0.75  # of a term's true weights
_RIDGE = 0.3  # beside the loss's curvature in one weight


@dataclass(frozen=True, kw_only=True)
class ProblemRecipe(Recipe):
    """A problem of some model. `rows` is a tree of sizes, and `fractions` are of each term's `lambda_max`.

    The problem has a minimiser. Unless `exact_fits` allows it, its optimum is not 0.
    """

    model: Model
    rows: layouts.Tree
    fractions: tuple[float, ...]
    features: int = 3
    labels: str = "sorted"
    extensions: tuple[Extension, ...] = ()
    exact_fits: bool = False

    def build(self) -> Problem:
        random = np.random.default_rng(self.seed)
        declaration = self._declare(random)
        problem = self._with_strengths(declaration)
        if not free_fits.has_minimiser(problem) or (
            not self.exact_fits and free_fits.may_fit_exactly(problem)
        ):
            return self._with_strengths(_contradicted(declaration, random))
        return problem

    def _declare(self, random: np.random.Generator) -> Declaration:
        """The problem, with every strength at 1."""
        model, sets = self.model, self._feature_sets()
        places, sizes = layouts.draw_places(random, self.rows, model.levels), layouts.leaves(self.rows)
        cell = np.repeat(np.arange(len(sizes)), sizes[0] if model.shared_rows else sizes)
        groups = [layouts.numbered(places[:, [*level.within, own]]) for own, level in enumerate(model.levels)]
        X = self.draw_design(random, cell, len(sets))
        if model.shared_rows:
            X = np.tile(X[: sizes[0]], (len(sizes), 1))
        ones = np.array([model.feature_sets[number].ones for number in sets])
        X[:, ones] = 1.0
        truth = np.zeros((len(sizes), len(sets)))
        for term in model.terms:
            columns = _columns(term, sets)
            group = np.zeros(len(sizes), np.intp) if term.level is None else groups[term.level]
            truth[:, columns] += _true_weights(random, term, len(columns), group.max() + 1)[group]
        y = self.draw_targets(random, cell, np.vecdot(X, truth[cell]))
        order = self._order(random, cell)
        labels = [
            data.draw_labels(random, self.labels, places[:, own] if level.compound else groups[own])[cell]
            for own, level in enumerate(model.levels)
        ]
        weights = data.draw_sample_weights(random, self.weights, len(y))
        X[:, ~ones] *= unit(self.x_unit)
        terms = {}
        for term, fraction in zip(model.terms, self.fractions, strict=True):
            by: Any = None if term.level is None else labels[term.level]
            if term.level is not None and (level := model.levels[term.level]).compound:
                by = (*(labels[above] for above in level.within), by)
            count = 1 if term.level is None else int(groups[term.level].max()) + 1
            terms[term.name] = replace(self._draw_term(random, term, fraction, X, count), by=by)
        matrix = sparse.csr_array(X) if model.sparse else X
        return model.declaration(matrix, y, terms, self.loss_function, weights).with_rows(order)

    def _feature_sets(self) -> Indices:
        """Each column's feature set. Every set has a column, and those that can grow share the rest."""
        growing = [number for number, each in enumerate(self.model.feature_sets) if not each.single]
        count = len(self.model.feature_sets)
        extra = np.resize(growing, max(self.features - count, 0) if growing else 0)
        return np.sort(np.append(np.arange(count), extra)).astype(np.intp)

    def _order(self, random: np.random.Generator, cell: Indices) -> Indices:
        if self.labels == "sorted":
            return np.arange(len(cell))
        order = random.permutation(len(cell))
        if self.model.shared_rows:  # the cells are interleaved, but each keeps its rows in order
            order[np.argsort(cell[order], kind="stable")] = np.arange(len(cell))
        return order

    def _draw_term(
        self, random: np.random.Generator, term: TermPattern, fraction: float, X: Array, groups: int
    ) -> Term:
        sets = self._feature_sets()
        columns = _columns(term, sets)
        ridge: Array | float = 0.0
        scales = None
        if term.scales or (term.name, "scales") in self.extensions:
            scales = random.lognormal(size=len(columns))
        if term.ridge or (term.name, "ridge") in self.extensions:
            curvature = float(np.square(X[:, columns]).sum()) / (len(columns) * groups) or 1.0
            weakening = min(fraction / ORDINARY_FRACTION, 1.0) or 1.0  # weak penalties come with weak ridges
            ridges = random.lognormal(size=len(columns) if term.ridge_per_feature else 1)
            if term.ridge_per_feature and term.penalty and fraction and not term.ridge:
                ridges[1:] *= random.random(len(columns) - 1) < 0.8
            ridges = _RIDGE * weakening * curvature * ridges * ~np.isin(sets[columns], term.unridged)
            ridge = ridges if np.ptp(ridges) else ridges.item(0)
        penalty = draw_penalty(random, term, np.isin(sets[columns], term.unpenalised), groups)
        return Term(penalty, features=columns, ridge=ridge, scales=scales, nonnegative=term.nonnegative)

    def _with_strengths(self, declaration: Declaration) -> Problem:
        problem = declaration.build()
        levels = free_fits.strength_levels(problem)
        pairs = zip(self.model.terms, self.fractions, strict=True)
        return problem.replace(
            strengths={term.name: fraction * levels[term.name] for term, fraction in pairs if term.penalty}
        )


@dataclass(frozen=True, kw_only=True)
class HierarchicalRecipe(ProblemRecipe):
    """A problem of the paper's model. `rows[i][j]` counts the rows of user j of attribute i."""

    model: Model = field(default=PAPER, repr=False)
    rows: layouts.Tree = ((6, 5, 7), (5, 8))
    fractions: tuple[float, ...] = (0.03, 0.06, 0.12)

    def build(self) -> HierarchicalProblem:
        return cast(HierarchicalProblem, super().build())


def _columns(term: TermPattern, sets: Indices) -> Indices:
    return np.concatenate([np.flatnonzero(sets == number) for number in term.features])


def _true_weights(random: np.random.Generator, term: TermPattern, features: int, groups: int) -> Array:
    """A row per group, with zeros where the penalty likes them."""
    weights = random.standard_normal((groups, features))
    return weights * (
        random.random((groups, 1) if isinstance(term.penalty, GroupL2) else features) < _SHARE_IN_USE
    )


def draw_penalty(
    random: np.random.Generator, term: TermPattern, unpenalised: np.ndarray, groups: int
) -> Penalty | None:
    """The term's penalty at strength 1, with blocks and weights for this many features and groups."""
    if term.penalty is None:
        return None
    penalty, features = term.penalty.with_strength(1.0), len(unpenalised)
    if isinstance(penalty, BlockL2):
        starts = (random.random(features) < 0.4) | np.diff(unpenalised, prepend=unpenalised[0])
        blocks = np.cumsum(starts)
        penalty = type(penalty)(
            1.0, 2 * random.permutation(blocks) + unpenalised if term.scattered_blocks else blocks
        )
        penalty = penalty.for_shape((features, groups))
    if not isinstance(penalty, SumOfNorms) or term.weights is None:
        return penalty
    summands = summand_of_entries(penalty, (features, groups))
    weights = random.lognormal(sigma=0.5, size=summands.max() + 1)
    if term.weights == "some zero":
        weights[1:] *= random.random(len(weights) - 1) < 0.7
    weights[summands[unpenalised]] = 0.0
    return with_weights(penalty, weights)


def _contradicted(declaration: Declaration, random: np.random.Generator) -> Declaration:
    """Each row again with another target. No weights can then fit the rows exactly, or separate them."""
    y, loss = declaration.y, declaration.loss
    if loss.binary:
        targets = [y, y, -y]
    elif loss.of_residual:
        targets = [y, y + (typical_size(y) or 1.0) * random.standard_normal(len(y))]
    else:
        targets = [y, y + 1]
    repeated = declaration.with_rows(np.tile(np.arange(len(y)), len(targets)))
    return replace(repeated, y=np.concatenate(targets))


@dataclass(frozen=True, kw_only=True)
class SplitRecipe(Recipe):
    """`rows[t]` counts the rows of task t. At a `fraction` near 1 the penalties leave only Θ = 0."""

    view_sizes: tuple[int, ...] = (2, 3)
    rows: tuple[int, ...] = (9, 7, 8)
    topics: int = 2
    exponents: tuple[int, int] = (1, 2)
    fraction: float = 0.03
    shared: bool = False

    def build(self) -> SplitProblem:
        random, d, tasks = np.random.default_rng(self.seed), sum(self.view_sizes), len(self.rows)
        sizes = (self.rows[0],) * tasks if self.shared else self.rows
        task, ends = np.repeat(np.arange(tasks), sizes), np.cumsum(sizes)[:-1]
        X = self.draw_design(random, task, d)
        if self.shared:
            X = np.tile(X[: sizes[0]], (tasks, 1))
        Theta = random.standard_normal((tasks, self.topics)) @ random.standard_normal((self.topics, d))
        y = self.draw_targets(random, task, np.vecdot(X, Theta[task]))
        if not y.any() and self.targets != "zero":  # that would be an exact fit
            y = replace(self, targets="noise").draw_targets(random, task, y)
        X *= unit(self.x_unit)
        # Each penalty is set so that its factor, at a third of Θ's orders of magnitude, costs alike.
        y_size = typical_size(y) or 1.0
        factors = np.cbrt(y_size / (typical_size(X) or 1.0)) * random.lognormal(sigma=0.4, size=3)
        cost = self.fraction * y_size**2 * len(y) / (tasks + d)
        lambda1, lambda2, eta = cost / factors ** np.array([*self.exponents, 2])
        Xs = [X[: sizes[0]]] * tasks if self.shared else np.split(X, ends)
        (p, q), weights = self.exponents, data.draw_sample_weights(random, self.weights, len(y))
        if weights is not None and not weights @ np.abs(y):  # that would be an exact fit
            weights += 1.0
        return SplitProblem(
            Xs, np.split(y, ends), self.view_sizes, self.topics, lambda1, lambda2, eta, p, q, self.loss,
            sample_weight=None if weights is None else np.split(weights, ends),
        )  # fmt: skip


def random_weights(problem: Problem, seed: int, zeros: float = 0.3) -> Point:
    """A point of finite objective in the problem's own units, with about this share of summands at zero."""
    random, loss, point = np.random.default_rng(seed), problem.loss_function, {}
    fitted_size = (typical_size(problem.y) or 1.0) if loss.of_residual else 1.0
    counts = not (loss.of_residual or loss.binary)  # their eᶠ must not overflow
    for name, term in problem.terms.items():
        lengths = problem.rows.column_norms[term.columns]
        spread = lengths.max() if counts else typical_size(lengths) / np.sqrt(problem.n_rows)
        W = 0.5 * fitted_size / (spread or 1.0) * random.standard_normal(term.shape)
        summands = summand_of_entries(term.penalty, term.shape) if isinstance(term.penalty, SumOfNorms) else 0
        W *= (random.random(np.max(summands) + 1) >= zeros)[summands]
        point[name] = term.feasible(np.abs(W) if term.nonnegative else W)
    return point


def random_point(problem: Any, seed: int, zeros: float = 0.3) -> Any:
    """`random_weights` in the form that the problem's `objective` takes, or (A, B, H) for SPLIT."""
    if isinstance(problem, Problem):
        point = random_weights(problem, seed, zeros)
        return problem.blocks(point) if isinstance(problem, HierarchicalProblem) else point
    random = np.random.default_rng(seed)
    X, y = np.concatenate(problem.rows.designs), problem.rows.y
    size = np.cbrt((typical_size(y) or 1.0) / (typical_size(X) or 1.0))
    A, B, H = (
        size * random.standard_normal(shape) * (random.random(shape) >= zeros)
        for shape in map(problem.shape_of, "ABH")
    )
    return A, np.abs(B), H


def random_subproblem(problem: SplitProblem, block: str, seed: int) -> Subproblem:
    """The subproblem in "A", "B" or "H" at a random point."""
    point = dict(zip("ABH", random_point(problem, seed, 0.15), strict=True))
    del point[block]
    return problem.subproblem(block, **point)
