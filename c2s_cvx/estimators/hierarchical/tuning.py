"""Choosing the model and its penalties: by the mixed model if that settles it, else by cross-validation."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.methods import solve_path
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.estimators.folds import Split, dealt_folds, run_jobs, walk
from c2s_cvx.estimators.hierarchical.mixed import evidence_of_few_deviating
from c2s_cvx.estimators.hierarchical.models import (
    ATTRIBUTE,
    BLOCKS,
    SEARCH_TOL,
    TASK,
    Candidate,
    Models,
    Triple,
)
from c2s_cvx.estimators.hierarchical.sampling import sample_rows, subset

Path = tuple[Problem, Triple, list[dict[str, float]]]  # a problem, its ridges, and strengths to solve it at

_SEARCH_ROWS = 20_000  # folds are drawn from a sample of about this many rows, or of 20 for each feature
_SPARSE_MUST_GAIN = 0.01  # sparse models vary more from sample to sample, so a tie goes to the ridges
_CLOSE = 0.05  # a model whose loss is within this share of the best is worth tuning further
_LEAST_EVIDENCE = 5.0  # in log-likelihood, that few users deviate
_WORTH_A_STEP = 3e-4  # the share of the loss that a step along the grid must gain
_MAX_STEPS = 24
_HEATS = 3  # folds after each of which the candidates that are clearly behind drop out
_BEHIND = 2.5  # in standard errors
_LEAST_HELD_OUT = 100  # rows in a fold, for such an error to mean anything


class Start(NamedTuple):
    """The best weights so far on a fold, with their loss and their candidate's ridges."""

    loss: float
    ridges: Triple
    point: Point


class Fold(NamedTuple):
    """The rows to fit and the rows to hold out, each with the part of its weight that it has there."""

    train: Indices
    train_weight: Array
    test: Indices
    test_weight: Array


class Folds(NamedTuple):
    """How to fold a problem, whose row i is `copies[i]` observations from row `source[i]` of the table.

    `given` are the folds of the user's splitter, which are always used, and on all rows.
    """

    source: Indices
    copies: Array
    given: list[Split] | None
    n_splits: int
    random_state: Any

    def of(self, sample: Problem, rows: Indices) -> list[Fold]:
        """The folds of a problem made of these rows. The halves of a tie stay together."""
        _, first, each = np.unique(self.source[rows], return_index=True, return_inverse=True)
        task = sample.terms[TASK].grouping.index[first]
        splits = self.given or dealt_folds(
            self.n_splits, sample.X[first], sample.y[first], task, self.random_state
        )
        # A row of several observations is spread over our folds, as they would be.
        copies = np.ceil(self.copies[rows][first]).astype(np.intp)
        repeated = np.flatnonzero(copies > 1) if self.given is None else first[:0]
        chances = np.full(len(splits), 1 / len(splits))
        seed = check_random_state(self.random_state).randint(2**31)
        spread = np.random.default_rng(seed).multinomial(copies[repeated], chances) / copies[repeated, None]
        folds = []
        for split, held_out in zip(splits, spread.T, strict=True):
            parts = np.array([np.isin(np.arange(len(first)), part) for part in split], dtype=float)
            parts[:, repeated] = 1 - held_out, held_out
            weights = parts[:, each] * sample.weighted(np.ones(len(rows)))
            train, test = map(np.flatnonzero, weights)
            # With one class, or no counts, a fold's intercept would have no best value.
            if len(train) and len(test) and (sample.loss_function.of_residual or np.ptp(sample.y[train])):
                folds.append(Fold(train, weights[0, train], test, weights[1, test] / weights[1].sum()))
        return folds


class Search:
    """The search on one set of `models`. Penalties are for all rows, even if the folds are of a sample."""

    def __init__(self, models: Models, folds: Folds, n_jobs: int | None) -> None:
        self.models, self._folds, self.own_folds, self.n_jobs = models, folds, folds.given is not None, n_jobs
        self.attributes, self.users = (name not in models.absent for name in (ATTRIBUTE, TASK))
        self.losses: dict[Candidate, Array] = {}
        self._held_out: dict[Candidate, list[Array]] = {}  # predictions, on each fold that was fitted
        # Kept only for the default folds, which are few.
        self._starts: dict[int, Start] = {}
        self._problems: dict[tuple[int, str, Triple], Problem] = {}

    def choose(self, model: str) -> Candidate:
        """The best candidate of the "paper" model, the "scaled" model, or with "auto" of either."""
        if model == "paper":
            return self._best_paper()
        if not self.models.wide and not self.own_folds and (model == "scaled" or not self._sparse_may_win()):
            mixed = self.models.mixed
            self.losses[self.models.mixed_candidate()] = np.array(
                [np.average(mixed.left_out_losses(), weights=mixed.weight)]
            )
            return self.models.mixed_candidate()
        if model == "scaled" or not self.folds:
            return self._best_scaled()
        sparse = self._best_paper()
        scaled = self._best_scaled()
        close = self._loss(sparse) < (1 + _CLOSE) * self._loss(scaled)
        if close and self.users and self.models.intercept and self.models.base.n_features > 1:
            sparse = self._best([sparse, Candidate("scaled", sparse.lambdas)])
        gains = self.losses[scaled] - self.losses[sparse]
        doubt = 2 * gains.std() / math.sqrt(max(len(gains) - 1, 1))  # two standard errors
        return sparse if gains.mean() > max(_SPARSE_MUST_GAIN * self._loss(scaled), doubt) else scaled

    def results(self) -> pd.DataFrame:
        """One row per candidate tried. `penalty` is the one that varies along a `model`'s curve."""
        rows = []
        for candidate, losses in self.losses.items():
            common, _, user = candidate.lambdas
            curve, penalty = (f"paper, λ1 = {common:.3g}", user) if self.users else ("paper", common)
            if candidate.ridges[0]:
                curve, penalty = "scaled, ridges alone", candidate.ridges[0]
            elif candidate.model == "scaled":
                curve, penalty = (
                    ("scaled", common) if any(candidate.ridges) else ("paper, scaled intercepts", user)
                )
            rows.append(
                (
                    curve,
                    penalty,
                    *candidate.lambdas,
                    losses.mean(),
                    losses.std(),
                    len(self._held_out.get(candidate, ())),
                )
            )
        return pd.DataFrame(
            rows,
            columns=["model", "penalty", "lambda1", "lambda2", "lambda3", "mean_loss", "std_loss", "folds"],
        )

    def held_out_fitted(self, candidate: Candidate) -> tuple[Indices, Array]:
        """The rows that the folds hold out, and the candidate's predictions of them."""
        self._fit([candidate], len(self.folds))
        return self.sample_rows[np.concatenate([fold.test for fold in self.folds])], np.concatenate(
            self._held_out[candidate]
        )

    @cached_property
    def sample_rows(self) -> Indices:
        """The rows that the folds are drawn from."""
        base = self.models.base
        share = 1.0 if self.own_folds else max(_SEARCH_ROWS, 20 * base.n_features) / base.n_rows
        return sample_rows([base.terms[TASK].grouping], share)

    @cached_property
    def sample(self) -> Problem:
        """The base problem on those rows."""
        base = self.models.base
        return base if len(self.sample_rows) == base.n_rows else subset(base, self.sample_rows)

    @cached_property
    def folds(self) -> list[Fold]:
        """The folds of `sample`."""
        return self._folds.of(self.sample, self.sample_rows)

    def _sparse_may_win(self) -> bool:
        """Whether there are many features for the rows, or signs that few users deviate."""
        mixed = self.models.mixed
        # A loss lower by some share is a log-likelihood higher by half that share per row. Half will do.
        needed = max(_LEAST_EVIDENCE, _SPARSE_MUST_GAIN / 4 * mixed.copies.sum())
        return self.models.base.n_features > self.models.n_observations / 10 or any(
            evidence_of_few_deviating(mixed, level) > needed for level in mixed.levels if level.name == TASK
        )

    def _best_scaled(self) -> Candidate:
        """The mixed model. On wide data its ridge on θ is a guess, so it is tuned and set against a lasso."""
        if not self.models.wide:
            return self._best([self.models.mixed_candidate()])

        def ridge(step: int) -> Candidate:
            # The guess comes from the strongest features, and so is too weak.
            return self.models.mixed_candidate(4.0 ** (1 - step))

        if len(self.models.variances) == 1:  # without groups, the paper's model is the lasso
            return self._walk(ridge, 0)[1]
        _, attribute, task = self.models.mixed_candidate().lambdas
        chance, ridges = self._chance[0], (0.0, 1.0, 0.8)  # the group penalty does the rest of U's shrinking
        task = task or 0.1 * self._typical_user(np.sqrt(self.models.variances[TASK]))
        lasso = self._best([Candidate("scaled", (0.7 * chance, attribute or 1.4 * chance, task), ridges)])
        return self._best([lasso, self._walk(ridge, 0)[1]]) if self._may_win(ridge(0)) else lasso

    def _may_win(self, candidate: Candidate) -> bool:
        """Whether on the first fold the candidate comes close to the best that has been tried."""
        if not self.folds:
            return False
        self._fit([candidate], 1)
        return self._fold_loss(candidate, 0) < (1 + _CLOSE) * min(
            self._fold_loss(each, 0) for each in self.losses
        )

    def _best_paper(self) -> Candidate:
        """Walk downhill over λ3 (in steps of √2), then λ1 and λ2 (in steps of 2), then λ3 again."""
        typical = self._typical_user(1.0) if self.users else math.inf
        tasks, attributes = (self.models.base.terms[name].grouping for name in (TASK, ATTRIBUTE))
        users_per_attribute = np.bincount(np.asarray(tasks.parents(attributes)))

        def at(shared_step: int, user_step: int) -> Candidate:
            # Past these bounds U could stand in for P, and P for θ.
            user = typical * 2.0 ** (-user_step / 2)
            shared = min(
                self._chance[0] * 2.0**-shared_step, 0.5 * user * float(np.linalg.norm(users_per_attribute))
            )
            common = min(1.2, 0.85 * math.sqrt(attributes.count)) * shared if self.attributes else shared
            return Candidate("paper", self.models.with_absent((common, shared, user)))

        if not self.users:
            return self._walk(lambda step: at(step, 0), 1)[1]
        user_step, _ = self._walk(lambda step: at(1, step), 2)
        shared_step, _ = self._walk(lambda step: at(step, user_step), 1)
        return self._walk(lambda step: at(shared_step, step), user_step)[1]

    def _walk(self, at: Callable[[int], Candidate], first: int) -> tuple[int, Candidate]:
        """Widen a line of candidates around `first` while its best is at an end, and clearly the best."""

        def losses_at(steps: range) -> list[float]:
            self._best([at(step) for step in steps])
            return [self._loss(at(step)) for step in steps]

        step = walk(losses_at, range(first - 1, first + 2), range(-_MAX_STEPS, _MAX_STEPS + 1), _WORTH_A_STEP)
        return step, at(step)

    @cached_property
    def _chance(self) -> tuple[float, Array]:
        """A chance correlation with the pooled residual on all rows, and each sampled user's actual ones."""
        models, sample = self.models, self.sample
        _, dual, chance = models.pooled_on_all_rows if sample is models.base else models.pooled(sample)
        return chance / self._shrinkage(self.sample)[0], self.sample.design.correlations(dual)[TASK]

    def _typical_user(self, scales: Array | float) -> float:
        """The λ3 at which the median user would just keep to the pooled fit."""
        norms = np.linalg.norm(self._chance[1].T * scales, axis=1)
        return float(np.median(norms[norms > 0]) / self._shrinkage(self.sample)[2]) if norms.any() else 1.0

    def _shrinkage(self, part: Problem) -> Array:
        """What takes penalties from all rows to a part: chance correlations grow as the root of the rows."""
        base = self.models.base
        share = part.total(np.ones(part.n_rows)) / base.total(np.ones(base.n_rows))
        return np.sqrt([share, share, share * base.terms[TASK].shape[1] / part.terms[TASK].shape[1]])

    def _loss(self, candidate: Candidate) -> float:
        return float(self.losses[candidate].mean()) if candidate in self.losses else 0.0

    def _best(self, candidates: Sequence[Candidate]) -> Candidate:
        untried = dict.fromkeys(candidate for candidate in candidates if candidate not in self.losses)
        new = sorted(untried, key=lambda each: (each.ridges, each.lambdas[::-1]), reverse=True)
        if new and self.folds:
            self._cross_validate(new)
        return min(candidates, key=self._loss)

    def _cross_validate(self, new: list[Candidate]) -> None:
        """Fill in `losses`. A candidate that drops out gets the leader's, plus its deficit until then."""
        count, best, behind = len(self.folds), sorted(self.losses, key=self._loss)[:1], {}
        if not self.own_folds and len(self.folds[0].test) >= _LEAST_HELD_OUT:
            for done in range(1, min(_HEATS + 1, count)):
                self._fit(new, done)
                losses = {each: [self._row_losses(each, k) for k in range(done)] for each in (*best, *new)}
                shares = np.concatenate([self._shares(k) for k in range(done)]) / done
                leader = min(losses, key=lambda each: shares @ np.concatenate(losses[each]))
                for each in new:
                    differences = np.concatenate(losses[each]) - np.concatenate(losses[leader])
                    deficit = float(shares @ differences)
                    if deficit > _BEHIND * np.linalg.norm(shares * (differences - deficit)):
                        behind[each] = leader, deficit
                new = [each for each in new if each not in behind]
        self._fit(new, count)
        self.losses |= {each: np.array([self._fold_loss(each, k) for k in range(count)]) for each in new}
        for each, (leader, deficit) in reversed(behind.items()):  # an early leader may have dropped out later
            self.losses[each] = self.losses[leader] + deficit

    def _shares(self, fold: int) -> Array:
        """The weights of the rows that a fold holds out, adding up to 1."""
        return self.folds[fold].test_weight

    def _row_losses(self, candidate: Candidate, fold: int) -> Array:
        return self.models.loss.values(self.sample.y[self.folds[fold].test], self._held_out[candidate][fold])

    def _fold_loss(self, candidate: Candidate, fold: int) -> float:
        return float(self._shares(fold) @ self._row_losses(candidate, fold))

    def _fit(self, candidates: list[Candidate], count: int) -> None:
        """Fit the candidates to those of the first `count` folds that they have not been fitted to."""
        due, jobs = {}, []
        for fold, (_, _, test, _) in enumerate(self.folds[:count]):
            if missing := [each for each in candidates if len(self._held_out.setdefault(each, [])) <= fold]:
                due[fold] = missing
                jobs.append((self._paths(missing, fold), test, self._shares(fold), self._starts.get(fold)))
        results = run_jobs(_fit_fold, jobs, self.n_jobs, "Cross-validating")
        for (fold, missing), (predictions, start) in zip(due.items(), results, strict=True):
            for candidate, fitted in zip(missing, predictions, strict=True):
                self._held_out[candidate].append(fitted)
            if not self.own_folds:
                self._starts[fold] = start

    def _paths(self, candidates: list[Candidate], fold: int) -> list[Path]:
        paths = []
        for _, run in groupby(candidates, key=lambda each: (each.model, each.ridges)):
            alike = list(run)
            shrinkage = self._shrinkage(problem := self._on_fold(alike[0], fold))
            grid = [dict(zip(BLOCKS, (shrinkage * each.lambdas).tolist(), strict=True)) for each in alike]
            paths.append((problem, alike[0].ridges, grid))
        return paths

    def _on_fold(self, candidate: Candidate, fold: int) -> Problem:
        """Its problem, at any strengths. Held-out rows get no weight, so X and the groups stay the same."""
        if (problem := self._problems.get(key := (fold, candidate.model, candidate.ridges))) is None:
            weight = np.bincount(*self.folds[fold][:2], minlength=self.sample.n_rows)
            rows = self.sample.replace(sample_weight=weight)
            problem = self.models.problem(candidate, rows)
            if not self.own_folds:
                self._problems[key] = problem
        return problem


def _fit_fold(
    paths: list[Path], test: Indices, shares: Array, best: Start | None
) -> tuple[list[Array], Start]:
    predictions = []
    for problem, ridges, grid in paths:
        start = best.point if best and best.ridges == ridges else None
        for solution in solve_path(problem, grid, tol=SEARCH_TOL, start=start):
            predictions.append(fitted := solution.fitted[test])
            loss = float(shares @ problem.loss_function.values(problem.y[test], fitted))
            if best is None or loss < best.loss:
                best = Start(loss, ridges, dict(solution.coefficients))
    assert best is not None
    return predictions, best
