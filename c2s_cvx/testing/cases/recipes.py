"""Short descriptions of test problems, and the problems they stand for: awkward in chosen ways, but fair.

The named hard cases and the Hypothesis strategies both come through here.
"""

from dataclasses import dataclass, field
from math import log2
from typing import Any

import numpy as np
from scipy import sparse

from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.certificate.feasibility import free_entries
from c2s_cvx.convex.certificate.separation import SeparableError, require_minimiser
from c2s_cvx.convex.objective.terms import Point, Term
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import Huber, Loss, as_loss
from c2s_cvx.penalties import BlockL2, GroupL2, Penalty, SumOfNorms
from c2s_cvx.split.penalty import Factors
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem
from c2s_cvx.testing.cases.models import (
    PAPER,
    Extension,
    Model,
    TermPattern,
    feature_set_of_columns,
    finest_cells,
    free_columns,
    places_in_cells,
    recast,
    restricted,
    summand_of_entries,
    with_weights,
)

PLAIN_DESIGNS = ("gaussian", "integers", "sparse", "positive")
AWKWARD_DESIGNS = (
    "correlated", "scaled columns", "scaled tasks", "offset",
    "duplicate column", "constant column", "zero column", "zero task",
)  # fmt: skip
UNUSUAL_TARGETS = ("strong", "signs", "noise", "noiseless", "outlier", "offset", "zero task")
LABELS = ("sorted", "shuffled", "gapped", "text")
SAMPLE_WEIGHTS = ("uneven", "counts", "some zero")

# Beside a signal of size 1.
_NOISE = 0.3
_FAINT_NOISE = 0.003
_OUTLIER = 30.0
_OFFSET = 5.0
_HUBER_THRESHOLD = 0.25  # so that residuals lie on both sides of it
_LARGEST_LOG_RATE = 7.0  # counts of about a thousand
_CANCELLED = 1e-9  # a sum this far below its terms is rounding error

# `rows[i][j]` counts the rows at place i of the first level and place j of the second, and so on for any
# number of levels. With no level it is a number. A leaf is a cell.
Tree = int | tuple[Any, ...]

ORDINARY_FRACTION = 0.03  # of `lambda_max`
_SHARE_IN_USE = 0.75  # of a term's true weights
_RIDGE = 0.3  # beside the loss's curvature in one weight


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What both models share. `orders` is how awkward the design is; the units are powers of ten."""

    seed: int = 0
    design: str = "gaussian"
    orders: float = 0
    targets: str = "noisy"
    x_unit: float = 0
    y_unit: float = 0
    loss: str | Loss = "squared"
    weights: str | None = None  # one of `SAMPLE_WEIGHTS`

    @property
    def loss_function(self) -> Loss:
        """The loss, with its threshold in the units of y."""
        loss = as_loss(self.loss)
        return Huber(loss.threshold * unit(self.y_unit)) if isinstance(loss, Huber) else loss

    def draw_design(self, random: np.random.Generator, task: Indices, features: int, shared: bool) -> Array:
        """X, in ordinary units. If `shared`, every task has the same rows."""
        X = random.standard_normal((len(task), features))
        spread = 10.0**self.orders
        column = random.integers(features)
        match self.design:
            case "integers":
                X = np.round(2 * X)
            case "sparse":
                X *= random.random(X.shape) < 0.5
            case "positive":
                X = np.abs(X)
            case "correlated":
                X[:, 1:] = X[:, :1] + X[:, 1:] / spread
            case "scaled columns":
                X *= spread ** random.permutation(np.linspace(-0.5, 0.5, features))
            case "scaled tasks":
                X *= spread ** random.permutation(np.linspace(-0.5, 0.5, task.max() + 1))[task, None]
            case "offset":
                X += spread
            case "duplicate column":
                X[:, column] = X[:, column - 1]
            case "paired columns":  # one pair is left if an intercept takes a column
                X[:, 1::2] = X[:, :-1:2]
            case "constant column":
                X[:, column] = 1.0
            case "zero column":
                X[:, column] = 0.0
            case "zero task":
                X[task == random.choice(task)] = 0.0
        return X[places_in_cells(task)] if shared else X

    def draw_targets(self, random: np.random.Generator, task: Indices, signal: Array) -> Array:
        """y, of the kind that the loss takes, and in its final units."""
        signal = signal / typical_size(signal)
        noise = random.standard_normal(len(signal))
        y = signal + _NOISE * noise
        match self.targets:
            case "strong":
                y = signal + _FAINT_NOISE * noise
            case "signs":
                y = np.sign(y)
            case "noise":
                y = noise
            case "noiseless":
                y = signal
            case "outlier":
                y[random.integers(len(y))] += _OUTLIER
            case "offset":
                y += _OFFSET
            case "zero task":
                y[task == random.choice(task)] = 0.0
            case "zero":
                y[:] = 0.0
        loss = self.loss_function
        if loss.binary:
            return np.where(y < 0, -1.0, 1.0)
        if not loss.of_residual:  # counts, whose logarithm follows the signal
            return np.round(np.exp(np.minimum(y, _LARGEST_LOG_RATE))) * ((y != 0) | (self.targets == "zero"))
        return y * (loss.threshold / _HUBER_THRESHOLD if isinstance(loss, Huber) else unit(self.y_unit))

    def draw_sample_weights(self, random: np.random.Generator, rows: int) -> Any:
        """Weights of the recipe's kind, not all zero."""
        if self.weights is None:
            return None
        weights = (
            1.0 * random.integers(1, 5, rows) if self.weights == "counts" else random.lognormal(size=rows)
        )
        if self.weights == "some zero":
            weights[1:] *= random.random(rows - 1) < 0.7
        return weights


def unit(orders: float) -> float:
    """The power of two nearest 10^orders. Scaling by it is exact, so dependent columns stay exactly so."""
    return 2.0 ** round(orders * log2(10))


def typical_size(values: Array) -> float:
    """The root mean square, or 1 where that is 0."""
    return float(np.sqrt(np.square(values).mean())) or 1.0


def strength_levels(problem: Problem) -> dict[str, float]:
    """Each penalty's `lambda_max`: exactly so for the squared loss or a free intercept, and nearly otherwise.

    Where that is 0, the level is of the size that it would have if nothing cancelled. No solver is used.
    """
    problem = problem.replace(strengths=dict.fromkeys(problem.strengths, 1.0))
    dual = problem.loss_function.dual(problem.targets, problem.predictor(np.zeros(problem.n_rows)))
    correlations = problem.design.correlations(problem.weighted(_unexplained(problem, dual)))
    levels = {}
    for name in problem.strengths:
        term = problem.terms[name]
        size = typical_size(problem.rows.column_norms[term.columns]) * typical_size(problem.weighted(dual))
        level = term.dual_norm(correlations[name])
        levels[name] = level if level > _CANCELLED * size else size
    return levels


def is_fair(problem: Problem, exact_fits: bool) -> bool:
    """Whether there is a minimiser and, unless `exact_fits` allows otherwise, an optimum above 0."""
    loss = problem.loss_function
    try:  # a margin loss reaches 0, if ever, on labels that can be separated
        require_minimiser(problem.replace(loss="logistic") if loss.binary and not exact_fits else problem)
    except SeparableError:
        return False
    counted = problem.row_weights > 0
    if exact_fits or loss.binary or not (loss.of_residual or problem.targets[counted].all()):
        return True
    best_fit = problem.targets if loss.of_residual else np.log(np.where(counted, problem.targets, 1.0))
    offset = problem.predictor(np.zeros(problem.n_rows))
    return bool(
        np.linalg.norm(_unexplained(problem, best_fit - offset)[counted])
        > _CANCELLED * np.linalg.norm([best_fit[counted], offset[counted]])
    )


def _unexplained(problem: Problem, vector: Array) -> Array:
    """The residual of a weighted least-squares fit of a vector by the free weights."""
    design = free_columns(problem, free_entries(problem))
    sqrt_weights = np.sqrt(problem.row_weights)
    lengths = np.linalg.norm(design, axis=0)
    design = design / np.where(lengths > 0, lengths, 1.0)
    return vector - design @ np.linalg.lstsq(design * sqrt_weights[:, None], vector * sqrt_weights)[0]


def cell_sizes(tree: Tree, *path: int) -> dict[tuple[int, ...], int]:
    """The size of each cell, by its place at each level."""
    if isinstance(tree, int):
        return {path: tree}
    return {
        cell: size
        for place, branch in enumerate(tree)
        for cell, size in cell_sizes(branch, *path, place).items()
    }


@dataclass(frozen=True, kw_only=True)
class ProblemRecipe(Recipe):
    """A problem of some model. `fractions` are of each term's `lambda_max`.

    The problem has a minimiser. Unless `exact_fits` allows it, its optimum is not 0. Given an example as
    `shape`, it has that one's groups, features, outputs and penalties, whatever the recipe says of them.
    """

    model: Model
    rows: Tree
    fractions: tuple[float, ...]
    features: int = 3
    outputs: int = 1
    offset: bool = False
    labels: str = "sorted"
    extensions: tuple[Extension, ...] = ()
    exact_fits: bool = False
    shape: Problem | None = field(default=None, repr=False)

    def build(self) -> Problem:
        random = np.random.default_rng(self.seed)
        problem = self._with_strengths(self._draw(random))
        return (
            problem
            if is_fair(problem, self.exact_fits)
            else self._with_strengths(_contradicted(problem, random))
        )

    def _draw(self, random: np.random.Generator) -> Problem:
        model = self.model
        outline, sets = (
            (self.shape, feature_set_of_columns(self.shape)) if self.shape else self._draw_outline(random)
        )
        cell = finest_cells(outline)
        X = self.draw_design(random, cell, len(sets), model.shared_rows)
        ones = np.take(model.feature_sets, sets) == "ones"
        X[:, ones] = 1.0
        truth = np.zeros((outline.n_rows, len(sets)))
        for term in outline.terms.values():  # with zeros where the penalty likes them
            W = random.standard_normal(term.shape[::-1])
            W *= (
                random.random((len(W), 1) if isinstance(term.penalty, GroupL2) else term.shape[0])
                < _SHARE_IN_USE
            )
            truth[:, term.columns] += W[term.grouping.index]
        row = np.arange(outline.n_rows) // outline.n_outputs  # of X, for each target
        y = self.draw_targets(random, cell[row], np.vecdot(X[row], truth))
        weights = self.draw_sample_weights(random, len(y))
        offset = random.standard_normal(len(y)) if self.offset else None
        if offset is not None and self.loss_function.of_residual:
            offset *= typical_size(y)
            y += offset
        X[:, ~ones] *= unit(self.x_unit)

        terms = {}
        for pattern, fraction in zip(model.terms, self.fractions, strict=True):
            term = outline.terms[pattern.name]._replace(ridge=0.0, scales=None)
            if pattern.scales or (pattern.name, "scales") in self.extensions:
                term = term._replace(scales=random.lognormal(size=term.shape[0]))
            if pattern.ridge or (pattern.name, "ridge") in self.extensions:
                curvature = np.square(X[:, term.columns]).sum() / term.size or 1.0
                term = term._replace(
                    ridge=curvature * _draw_ridges(random, pattern, fraction, sets[term.columns])
                )
            terms[pattern.name] = term
        matrix = sparse.csr_array(X) if model.sparse else X
        return Problem(
            matrix, outline.shaped(y), terms, loss=self.loss_function, sample_weight=weights, offset=offset
        )

    def _draw_outline(self, random: np.random.Generator) -> tuple[Problem, Indices]:
        """A problem with its groups, features and penalties but no data; and each column's feature set."""
        # Every feature set has a column, and those that can grow share the rest.
        kinds = self.model.feature_sets
        growing = [number for number, kind in enumerate(kinds) if kind == "columns"]
        sets = np.sort([*range(len(kinds)), *growing * self.features][: max(self.features, len(kinds))])

        cells = cell_sizes(self.rows)
        places = np.array(list(cells))
        sizes = list(cells.values())
        cell = np.arange(len(sizes)).repeat(sizes[0] if self.model.shared_rows else sizes)
        if self.labels != "sorted":
            random.shuffle(cell)

        levels: dict[int | None, Any] = {None: (None, 1)}
        labels = []
        for own, level in enumerate(self.model.levels):
            if len(level.within) < own:  # crossed: each branch meets a random choice of the same groups
                branch = _numbered(places[:, :own])
                choices = random.random((branch.max() + 1, places[:, own].max() + 1)).argsort(axis=1)
                places[:, own] = choices[branch, places[:, own]]
            group = _numbered(places[:, [*level.within, own]])[cell]
            ids = places[cell, own] if level.compound else group
            if self.labels in ("gapped", "text"):
                ids = random.permutation(np.cumsum(random.integers(2, 9, ids.max() + 1)))[ids]
            labels.append(np.char.mod("id%d", ids) if self.labels == "text" else ids)
            by = tuple(labels[each] for each in (*level.within, own)) if level.compound else labels[own]
            levels[own] = by, group.max() + 1

        terms = {}
        for term in self.model.terms:
            by, groups = levels[term.level]
            columns = np.concatenate([np.flatnonzero(sets == number) for number in term.features])
            penalty = draw_penalty(
                random, term, np.isin(sets[columns], term.unpenalised), groups * self.outputs
            )
            terms[term.name] = Term(penalty, by=by, features=columns, nonnegative=term.nonnegative)
        return Problem(np.zeros((len(cell), len(sets))), np.zeros((len(cell), self.outputs)), terms), sets

    def _with_strengths(self, problem: Problem) -> Problem:
        fractions = dict(zip(problem.terms, self.fractions, strict=True))
        return problem.replace(
            strengths={name: fractions[name] * level for name, level in strength_levels(problem).items()}
        )


@dataclass(frozen=True, kw_only=True)
class HierarchicalRecipe(ProblemRecipe):
    """A problem of the paper's model. `rows[i][j]` counts the rows of user j of attribute i."""

    model: Model = field(default=PAPER, repr=False)
    rows: Tree = ((6, 5, 7), (5, 8))
    fractions: tuple[float, ...] = (0.03, 0.06, 0.12)

    def build(self) -> HierarchicalProblem:
        return recast(HierarchicalProblem, super().build())


def _numbered(places: Indices) -> Indices:
    """The rank of each row of this array among its distinct rows."""
    return np.unique(places, axis=0, return_inverse=True)[1].ravel()


def _draw_ridges(random: np.random.Generator, term: TermPattern, fraction: float, sets: Indices) -> Any:
    """A ridge for each feature, as a share of the loss's curvature. Weak penalties come with weak ridges."""
    ridges = random.lognormal(size=len(sets) if term.ridge_per_feature else 1)
    if term.ridge_per_feature and fraction and not term.ridge:
        ridges[1:] *= random.random(len(sets) - 1) < 0.8
    return _RIDGE * min(fraction / ORDINARY_FRACTION or 1.0, 1.0) * ridges * ~np.isin(sets, term.unridged)


def draw_penalty(
    random: np.random.Generator, term: TermPattern, unpenalised: Mask, groups: int
) -> Penalty | None:
    """The term's penalty, with blocks and weights for this many features and groups."""
    penalty = term.penalty
    shape = (len(unpenalised), groups)
    if isinstance(penalty, BlockL2):
        blocks = np.cumsum((random.random(shape[0]) < 0.4) | np.diff(unpenalised, prepend=unpenalised[0]))
        if term.scattered_blocks:
            blocks = 2 * random.permutation(blocks) + unpenalised
        penalty = type(penalty)(1.0, blocks).for_shape(shape)
    if not (isinstance(penalty, SumOfNorms) and term.weights):
        return penalty
    summands = summand_of_entries(penalty, shape)
    weights = random.lognormal(sigma=0.5, size=summands.max() + 1)
    if term.zero_weights:
        weights[1:] *= random.random(len(weights) - 1) < 0.7
    weights[summands[unpenalised]] = 0.0
    return with_weights(penalty, weights)


def _contradicted(problem: Problem, random: np.random.Generator) -> Problem:
    """Each row again with another target. No weights can then fit the rows exactly, or separate them."""
    y = problem.y
    loss = problem.loss_function
    if loss.binary:
        targets = np.r_[y, y, -y]
    else:
        targets = np.r_[y, y + (typical_size(y) * random.standard_normal(y.shape) if loss.of_residual else 1)]
    return restricted(problem, np.arange(len(targets)) % len(y)).replace(y=targets)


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
        random = np.random.default_rng(self.seed)
        features = sum(self.view_sizes)
        tasks = len(self.rows)
        task = np.arange(tasks).repeat(self.rows[0] if self.shared else self.rows)
        X = self.draw_design(random, task, features, self.shared)
        Theta = random.standard_normal((tasks, self.topics)) @ random.standard_normal((self.topics, features))
        y = self.draw_targets(random, task, np.vecdot(X, Theta[task]))
        X *= unit(self.x_unit)
        spread = random.lognormal(sigma=0.4, size=3) ** [*self.exponents, 2]
        weights = self.draw_sample_weights(random, len(y))
        counted = y if weights is None else weights * y
        if self.targets != "zero" and not counted.any():  # that would be an exact fit
            y[0] = unit(self.y_unit)
        p, q = self.exponents
        rows = by_task(task, X, y, weights, self.shared)
        problem = SplitProblem(
            **rows, view_sizes=self.view_sizes, n_topics=self.topics, p=p, q=q, loss=self.loss
        )
        return problem.with_penalties(*self.fraction * split_levels(problem) / spread)


def _factor_size(problem: SplitProblem) -> float:
    """The size of A, B and H if each has a third of Θ's orders of magnitude."""
    return np.cbrt(typical_size(problem.rows.y) / typical_size(np.concatenate(problem.rows.designs)))


def split_levels(problem: SplitProblem) -> Array:
    """λ1, λ2 and η at which factors of the usual size cost alike, and about what fitting nothing does."""
    y = problem.rows.y
    cost = typical_size(y) ** 2 * len(y) / (problem.n_tasks + problem.n_features)
    return cost / _factor_size(problem) ** np.array([problem.p, problem.q, 2])


def by_task(task: Indices, X: Array, y: Array, weights: Array | None, shared: bool) -> dict[str, Any]:
    """Rows that are sorted by task, as `SplitProblem` takes them."""
    ends = np.cumsum(np.bincount(task))[:-1]
    Xs = np.split(X, ends)
    return {
        "Xs": Xs[:1] * len(Xs) if shared else Xs,
        "ys": np.split(y, ends),
        "sample_weight": None if weights is None else np.split(weights, ends),
    }


def random_weights(problem: Problem, seed: Any, zeros: float = 0.3) -> Point:
    """A point of finite objective in the problem's own units, with about this share of summands at zero."""
    random = np.random.default_rng(seed)
    loss = problem.loss_function
    fitted_size = typical_size(problem.residual_at(0.0)) if loss.of_residual else 1.0
    counts = not (loss.of_residual or loss.binary)  # their eᶠ must not overflow
    point = {}
    for name, term in problem.terms.items():
        lengths = problem.rows.column_norms[term.columns]
        spread = lengths.max() if counts else np.linalg.norm(lengths) / np.sqrt(lengths.size * problem.n_rows)
        W = 0.5 * fitted_size / (spread or 1.0) * random.standard_normal(term.shape)
        summands = summand_of_entries(term.penalty, term.shape)
        W *= (random.random(summands.max() + 1) >= zeros)[summands]
        point[name] = term.feasible(np.abs(W) if term.nonnegative else W)
    return point


def random_point(problem: Any, seed: Any, zeros: float = 0.3) -> Any:
    """`random_weights` in the form that the problem's `objective` takes, or (A, B, H) for SPLIT."""
    if isinstance(problem, Problem):
        point = random_weights(problem, seed, zeros)
        return problem.blocks(point) if isinstance(problem, HierarchicalProblem) else point
    random = np.random.default_rng(seed)
    size = _factor_size(problem)
    A, B, H = (
        size * random.standard_normal(shape) * (random.random(shape) >= zeros)
        for shape in map(problem.shape_of, "ABH")
    )
    return Factors(A, np.abs(B), H)


def random_subproblem(problem: SplitProblem, block: str, seed: Any) -> Subproblem:
    """The subproblem in "A", "B" or "H" at a random point."""
    point = random_point(problem, seed, 0.15)._asdict()
    del point[block]
    return problem.subproblem(block, **point)
