"""Choosing the model and its penalties: by the mixed model if that settles it, else by cross-validation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.methods import solve
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.paper.suggestion import balanced
from c2s_cvx.convex.problem import Problem
from c2s_cvx.estimators.folds import dealt_folds, run_jobs, sample_rows, subset, walk
from c2s_cvx.estimators.hierarchical.elimination import Level
from c2s_cvx.estimators.hierarchical.groups import TASK
from c2s_cvx.estimators.hierarchical.mixed import MixedModel
from c2s_cvx.estimators.hierarchical.models import SEARCH_TOL, Candidate, Models

_SEARCH_ROWS = 10_000  # folds are drawn from a sample of about this many rows, or of 20 for each feature
_SPARSE_MUST_GAIN = 0.01  # sparse models vary more from sample to sample, so a tie goes to the ridges
_CLOSE = 0.05  # a model whose loss is within this share of the best is worth tuning further
_LEAST_EVIDENCE = 5.0  # in log-likelihood, that few users deviate
_WORTH_A_STEP = 3e-4  # the share of the loss that a step along the grid must gain
_GRID = range(-24, 25)  # past its ends a penalty acts as 0 or infinity
_BEHIND = 2.5  # standard errors, by which a candidate drops out
_LEAST_HELD_OUT = 100  # rows in a fold, for such an error to mean anything


class Fold(NamedTuple):
    """The sample with no weight on the held-out rows, and those rows with their shares of the test."""

    problem: Problem
    test: Indices
    test_weight: Array


@dataclass(eq=False)
class Search:
    """The search on one set of `models`. Penalties are for all rows, even if the folds are of a sample.

    `cv` is a number of folds, or those of the user's splitter, which are always used, and on all rows.
    """

    models: Models
    cv: Any
    random_state: Any
    n_jobs: int | None

    def __post_init__(self) -> None:
        self._own_folds = isinstance(self.cv, list)
        self._held_out: dict[Candidate, list[Array]] = {}  # predictions, on each fold that was fitted

    def choose(self, model: str) -> Candidate:
        """The best candidate of the "paper" model, the "scaled" model, or with "auto" of either."""
        models = self.models
        if model == "paper":
            return self._best_paper()
        if not models.wide and not self._own_folds and (model == "scaled" or not self._sparse_may_win()):
            return models.mixed_candidate()
        if model == "scaled" or not self.folds:
            return self._best_scaled()
        sparse = self._best_paper()
        scaled = self._best_scaled(sparse)
        losses = self._race([sparse, scaled])
        has_slopes = TASK not in models.absent and models.intercept and models.base.n_features > 1
        if losses[0] < (1 + _CLOSE) * losses[1] and has_slopes:
            sparse = self._best([sparse, Candidate("scaled", sparse.lambdas)])
        loss = self._race([sparse, scaled])[1]
        gain, error = self._difference(scaled, sparse)
        return sparse if gain > max(_SPARSE_MUST_GAIN * loss, 2 * error) else scaled

    def results(self, chosen: Candidate) -> pd.DataFrame:
        """One row per candidate tried. `penalty` is the one that varies along a `model`'s curve."""
        if self._held_out:
            self._fit([chosen])
            losses: Any = np.array(
                [fold.test_weight @ each for fold, each in zip(self.folds, self._losses(chosen), strict=True)]
            )
        else:
            mixed = self.models.mixed
            losses = np.average(mixed.left_out_losses(mixed.leverages), weights=mixed.weight)
        rows = []
        for candidate, fitted in (self._held_out or {chosen: []}).items():
            common, _, user = candidate.lambdas
            if candidate.ridges[0]:
                curve = "scaled, ridges alone", candidate.ridges[0]
            elif candidate.model == "scaled":
                curve = ("scaled", common) if any(candidate.ridges) else ("paper, scaled intercepts", user)
            else:
                curve = (f"paper, λ1 = {common:.3g}", user) if user < math.inf else ("paper", common)
            deficit = self._difference(candidate, chosen)[0] if fitted else 0.0
            rows.append((*curve, *candidate.lambdas, losses.mean() + deficit, losses.std(), len(fitted)))
        columns = ["model", "penalty", "lambda1", "lambda2", "lambda3", "mean_loss", "std_loss", "folds"]
        return pd.DataFrame(rows, columns=columns)

    def held_out_fitted(self, candidate: Candidate) -> tuple[Indices, Array]:
        """The rows that the folds hold out, and the candidate's predictions of them."""
        self._fit([candidate])
        return self.sample_rows[np.concatenate([fold.test for fold in self.folds])], np.concatenate(
            self._held_out[candidate]
        )

    @cached_property
    def sample_rows(self) -> Indices:
        """The rows that the folds are drawn from."""
        base = self.models.base
        share = 1.0 if self._own_folds else max(_SEARCH_ROWS, 20 * base.n_features) / base.n_rows
        return sample_rows([base.terms[TASK].grouping], share)

    @cached_property
    def sample(self) -> Problem:
        """The base problem on those rows."""
        return subset(self.models.base, self.sample_rows)

    @cached_property
    def folds(self) -> list[Fold]:
        """The folds of `sample`. The halves of a tie stay together."""
        sample, rows = self.sample, self.sample_rows
        _, first, each = np.unique(self.models.source[rows], return_index=True, return_inverse=True)
        task = sample.terms[TASK].grouping.index[first]
        splits = (
            self.cv
            if self._own_folds
            else dealt_folds(self.cv, sample.X[first], sample.y[first], task, self.random_state)
        )
        # A row of several observations is spread over our folds, as they would be.
        copies = np.ceil(self.models.copies[rows][first]).astype(np.intp)
        repeated = (copies > 1) & (not self._own_folds)
        chances = np.full(len(splits), 1 / len(splits))
        seed = check_random_state(self.random_state).randint(2**31)
        spread = np.random.default_rng(seed).multinomial(copies[repeated], chances) / copies[repeated, None]
        folds = []
        for split, held_out in zip(splits, spread.T, strict=True):
            parts = np.array([np.isin(np.arange(len(first)), part) for part in split], dtype=float)
            parts[:, repeated] = 1 - held_out, held_out
            train, test = parts[:, each] * sample.row_weights
            # With one class, or no counts, a fold's intercept would have no best value.
            if (
                train.any()
                and test.any()
                and (sample.loss_function.of_residual or np.ptp(sample.y[train > 0]))
            ):
                folds.append(
                    Fold(
                        sample.replace(sample_weight=train), np.flatnonzero(test), test[test > 0] / test.sum()
                    )
                )
        return folds

    def _sparse_may_win(self) -> bool:
        """Whether there are many features for the rows, or signs that few users deviate."""
        mixed = self.models.mixed
        # A loss lower by some share is a log-likelihood higher by half that share per row. Half will do.
        needed = max(_LEAST_EVIDENCE, _SPARSE_MUST_GAIN / 4 * mixed.n_observations)
        return self.models.base.n_features > self.models.n_observations / 10 or any(
            _evidence_of_few_deviating(mixed, level) > needed for level in mixed.levels if level.name == TASK
        )

    def _best_scaled(self, *rivals: Candidate) -> Candidate:
        """The mixed model. On wide data its ridge on θ is a guess, so it is tuned and set against a lasso."""
        models = self.models
        if not models.wide:
            return self._best([models.mixed_candidate()])

        def ridge(step: int) -> Candidate:
            # The guess comes from the strongest features, and so is too weak.
            return models.mixed_candidate(4.0 ** (1 - step))

        if not models.mixed.levels:  # without groups, the paper's model is the lasso
            return ridge(self._walk(ridge, 0))
        _, attribute, task = models.mixed_candidate().lambdas
        chance = self._chance[0]
        task = task or 0.1 * self._typical_user(np.sqrt(models.variances[TASK]))
        # The group penalty does the rest of U's shrinking.
        lasso = Candidate("scaled", (0.7 * chance, attribute or 1.4 * chance, task), ridges=(0.0, 1.0, 0.8))
        guess, *others = self._race([ridge(0), lasso, *rivals])
        return (
            self._best([lasso, ridge(self._walk(ridge, 0))]) if guess < (1 + _CLOSE) * min(others) else lasso
        )

    def _best_paper(self) -> Candidate:
        """Walk downhill over λ3 (in steps of √2), then λ1 and λ2 (in steps of 2), then λ3 again."""
        models = self.models
        typical = math.inf if TASK in models.absent else self._typical_user(1.0)
        paper = HierarchicalProblem.from_parts(models.base.data, models.base.terms, models.loss)

        def at(shared_step: int, user_step: int) -> Candidate:
            lambdas = balanced(paper, self._chance[0] * 2.0**-shared_step, typical * 2.0 ** (-user_step / 2))
            return Candidate("paper", models.with_absent(lambdas))

        user_step = self._walk(lambda step: at(1, step), 2)
        shared_step = self._walk(lambda step: at(step, user_step), 1)
        return at(shared_step, self._walk(lambda step: at(shared_step, step), user_step))

    def _walk(self, at: Callable[[int], Candidate], first: int) -> int:
        """The best step of a line of candidates."""
        return walk(
            lambda steps: self._race(list(map(at, steps))), range(first - 1, first + 2), _GRID, _WORTH_A_STEP
        )

    @cached_property
    def _chance(self) -> tuple[float, Array]:
        """A chance correlation with the pooled residual on all rows, and each sampled user's actual ones."""
        models, sample = self.models, self.sample
        _, correlations, chance = (
            models.pooled_on_all_rows if sample is models.base else models.pooled(sample)
        )
        common, _, task = self._shrinkage(sample)
        return chance / common, correlations[TASK] / task

    def _typical_user(self, scales: Array | float) -> float:
        """The λ3 at which the median user would just keep to the pooled fit."""
        norms = np.linalg.norm(self._chance[1].T * scales, axis=1)
        return np.median(norms[norms > 0]) if norms.any() else 1.0

    def _shrinkage(self, part: Problem) -> Array:
        """What takes penalties from all rows to a part: chance correlations grow as the root of the rows."""
        base = self.models.base
        share = part.row_weights.sum() / base.row_weights.sum()
        return np.sqrt([share, share, share * base.terms[TASK].shape[1] / part.terms[TASK].shape[1]])

    def _best(self, candidates: list[Candidate]) -> Candidate:
        return candidates[np.argmin(self._race(candidates))]

    def _race(self, candidates: list[Candidate]) -> list[float]:
        """Each one's held-out loss: that of the leader, plus its deficit until it dropped out.

        Our own folds are fitted one at a time, until only one candidate is not clearly behind.
        """
        count = len(self.folds)
        if not count:
            return [0.0] * len(candidates)
        stops_early = not self._own_folds and len(self.folds[0].test) >= _LEAST_HELD_OUT
        running = list(dict.fromkeys(candidates))
        deficits: dict[Candidate, tuple[float, float]] = {}
        for done in range(1 if stops_early else count, count + 1):
            self._fit(running, done)
            losses = {each: self._difference(each, None, done)[0] for each in running}
            leader = min(running, key=losses.__getitem__)
            deficits |= {each: self._difference(each, leader, done) for each in running}
            running = [each for each in running if deficits[each][0] <= _BEHIND * deficits[each][1]]
            if len(running) == 1:
                break
        return [losses[leader] + deficits[each][0] for each in candidates]

    def _losses(self, candidate: Candidate) -> list[Array]:
        """The held-out rows' losses, in each fold that the candidate has been fitted to."""
        fitted = zip(self.folds, self._held_out[candidate], strict=False)
        return [self.models.loss.values(self.sample.y[fold.test], scores) for fold, scores in fitted]

    def _difference(
        self, first: Candidate, second: Candidate | None, most: int | None = None
    ) -> tuple[float, float]:
        """The first's mean loss less any second's, and its standard error, on the folds that both have."""
        losses = self._losses(first)[:most]
        if second:
            losses = list(map(np.subtract, losses, self._losses(second)))
        shares = np.concatenate([fold.test_weight for fold in self.folds[: len(losses)]]) / len(losses)
        differences = np.concatenate(losses)
        mean = float(shares @ differences)
        return mean, float(np.linalg.norm(shares * (differences - mean)))

    def _fit(self, candidates: list[Candidate], count: int | None = None) -> None:
        """Fit the candidates to those of the first `count` folds that they have not been fitted to."""
        owners, jobs = [], []
        for candidate in candidates:
            fitted = self._held_out.setdefault(candidate, [])
            for rows, test, _ in self.folds[len(fitted) : count]:
                owners.append(fitted)
                jobs.append((self.models.problem(candidate.times(self._shrinkage(rows)), rows), test))
        results = run_jobs(_fit_fold, jobs, self.n_jobs, "Cross-validating")
        for fitted, scores in zip(owners, results, strict=True):
            fitted.append(scores)


def _fit_fold(problem: Problem, test: Indices) -> Array:
    return solve(problem, tol=SEARCH_TOL).fitted[test]


def _evidence_of_few_deviating(model: MixedModel, level: Level) -> float:
    """The log-likelihood gained if only a share of the level's groups deviate, each by that much more.

    Each group's weights are treated as `rank` directions that the data determine equally well.
    """
    weights, covariance, *_ = level.estimate
    responses = np.eye(len(level.inverse)) - covariance @ level.inverse
    freedom = np.maximum(np.einsum("gjj->g", responses), EPSILON)
    squares = np.maximum(np.einsum("gjk,gkj->g", responses, responses), EPSILON**2)
    reliability = np.minimum(squares / freedom, 1 - 1e-9)
    rank = freedom**2 / squares
    statistic = np.vecdot(weights @ level.inverse, weights) / model.dispersion / reliability

    def log_likelihood(multiple: float) -> Array:
        variance = 1 - reliability + reliability * multiple
        return -0.5 * (rank * np.log(variance) + statistic / variance)

    mixtures = (
        np.logaddexp(np.log(share) + log_likelihood(1 / share), np.log1p(-share) + log_likelihood(0.0))
        for share in (0.5, 0.2, 0.05)
    )
    return max(map(np.sum, mixtures)) - log_likelihood(1.0).sum()
