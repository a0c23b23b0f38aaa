"""Choosing the model and its penalties by cross-validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx._support.validation import Array
from c2s_cvx.api import solve, solve_path
from c2s_cvx.convex.hierarchical import HierarchicalProblem, Lambdas
from c2s_cvx.convex.suggestion import balanced
from c2s_cvx.estimators.folds import Split
from c2s_cvx.estimators.hierarchical import variances
from c2s_cvx.estimators.parallel import run_jobs

_SEARCH_TOL = 1e-3  # on the gap, which is about the square root of the error
_SPARSE_MUST_GAIN = 0.01  # sparse models vary more from sample to sample, so a tie goes to the ridges
_VARIANCE_FEATURES = 100
_VARIANCE_TASKS = 2_000
_LOWEST_STEP = 24


@dataclass(frozen=True)
class Candidate:
    """A model with its penalties. `ridges` multiplies both ridges of the scaled model.

    Without ridges, the scaled model is the paper's with a scale for the intercept alone.
    """

    model: str
    lambdas: Lambdas
    ridges: float = 0.0


@dataclass
class Search:
    """The search on one problem. A block whose λ is infinite in `problem` stays out of every candidate."""

    problem: HierarchicalProblem
    intercept: bool
    splits: Sequence[Split]
    n_jobs: int | None
    losses: dict[Candidate, Array] = field(default_factory=dict)
    extension: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        problem = self.problem
        self.attributes, self.users = (strength < np.inf for strength in problem.lambdas[1:])
        self.sizes = np.sqrt(np.einsum("ij,ij->j", problem.X, problem.X) / problem.n_rows)
        self.sizes[self.sizes == 0] = self.sizes.max() or 1.0
        self.wide = problem.n_features > min(_VARIANCE_FEATURES, problem.n_rows / 10)
        # Penalties are measured against the pooled fit's residual. A lasso keeps it from vanishing.
        size = math.sqrt(np.square(self.sizes).mean())
        null = size * _length(problem.dual_at(np.zeros(problem.n_rows)))
        pooled = solve(
            problem.replace(lambdas=((1.0 if self.wide else 0.02) * null or 1.0, np.inf, np.inf)),
            tol=_SEARCH_TOL,
        )
        self.pooled, self.dual = pooled.theta, problem.dual_at(pooled.fitted)
        self.noise = size * _length(self.dual) or 1.0  # a feature's pull by chance alone

    def configure(self, candidate: Candidate) -> HierarchicalProblem:
        """The problem that a candidate stands for."""
        options = {}
        if candidate.ridges:
            options = {
                name: value * (1 if name == "feature_scales" else candidate.ridges)
                for name, value in self.extension.items()
            }
        elif candidate.model == "scaled":
            scales = self.extension["feature_scales"] * self.sizes
            ratio = scales[-1] / math.sqrt(np.square(scales[:-1]).mean())
            options = {"feature_scales": np.append(np.ones(len(scales) - 1), ratio)}
        return self.problem.replace(lambdas=candidate.lambdas, **options)

    def choose(self, model: str) -> Candidate:
        """The best candidate of the "paper" model, the "scaled" model, or with "auto" of either."""
        if model == "paper" or not (self.users or self.attributes):
            return self._best_paper()
        scaled = self._best(self.scaled_candidates())
        if model == "scaled":
            return scaled
        sparse = self._best_paper()
        close = self._loss(sparse) < (1 + 5 * _SPARSE_MUST_GAIN) * self._loss(scaled)
        if close and self.users and self.intercept and self.problem.n_features > 1:
            sparse = self._best([sparse, Candidate("scaled", sparse.lambdas)])
        if not self.splits:
            return scaled
        gains = self.losses[scaled] - self.losses[sparse]
        doubt = 2 * gains.std() / math.sqrt(max(len(gains) - 1, 1))  # two standard errors
        return sparse if gains.mean() > max(_SPARSE_MUST_GAIN * self._loss(scaled), doubt) else scaled

    def results(self) -> pd.DataFrame:
        """One row per candidate tried. `penalty` is the one that varies along a `model`'s curve."""
        rows = []
        for candidate, losses in self.losses.items():
            common, _, user = candidate.lambdas
            curve, penalty = ("paper", common) if not self.users else (f"paper, λ1 = {common:.3g}", user)
            if candidate.model == "scaled":
                curve, penalty = f"scaled, ridges × {candidate.ridges:g}", user if self.users else common
            rows.append((curve, penalty, *candidate.lambdas, losses.mean(), losses.std()))
        return pd.DataFrame(
            rows, columns=["model", "penalty", "lambda1", "lambda2", "lambda3", "mean_loss", "std_loss"]
        )

    def scaled_candidates(self) -> list[Candidate]:
        """Estimate the scales and ridges. Returns the candidates that use them, the usual winner first."""
        found = self._variances()
        # The squared loss is 2σ² times a log-likelihood. A logit is about 2/σ² times the fit to ±1 labels.
        unit = float(self.problem.weighted(np.ones(self.problem.n_rows)).mean())
        unit *= 1.0 if self.problem.loss == "squared" else found.noise / 8
        user = np.inf
        if self.users:
            self.extension.update(feature_scales=np.sqrt(found.user) / self.sizes, user_ridge=0.8 * unit)
            user = self._typical_pull(self.problem.replace(feature_scales=self.extension["feature_scales"]))
        if self.attributes:
            self.extension.update(attribute_ridge=unit * self.sizes**2 / found.attribute)
        # Each setting is (λ1 in units of chance, λ3 in units of the median user's pull, ridges).
        if self.problem.n_features > _VARIANCE_FEATURES:
            settings = [(0.7, 0.1, 1.0)]
        else:
            # The second is all but the mixed model itself, which wins where users differ far more than noise.
            settings = [
                (0.05, 0.1, 1.0),
                (0.001, 0.0003, 1.2),
                (0.7, 0.1, 1.0),
                *[(1.5, 0.1, 1.0)] * self.wide,
            ]
            settings += [(0.05, 0.1, 0.4)] * (self.problem.loss == "logistic")
        attribute = self.noise if self.attributes else np.inf
        return [
            Candidate(
                "scaled",
                (level * self.noise, min(2 * level, max(level, 0.1)) * attribute, share * user),
                ridges,
            )
            for level, share, ridges in settings
        ]

    def _variances(self) -> variances.Variances:
        """Estimated on a sample of the tasks, and on wide data from the features that matter most."""
        problem, d = self.problem, self.problem.n_features
        rank = (
            np.abs(self.pooled) * self.sizes + 1e-9 * np.abs(problem.correlations(self.dual)[0]) / self.noise
        )
        rank[-1] += np.inf if self.intercept else 0.0
        kept = np.sort(np.argsort(-rank)[: max(1, min(_VARIANCE_FEATURES, problem.n_rows // 5))])
        weight = problem.weighted(np.ones(problem.n_rows))
        rows = (np.random.default_rng(0).permutation(problem.n_tasks) < _VARIANCE_TASKS)[
            problem.task_index
        ] & (weight > 0)
        rows = rows if rows.any() else weight > 0
        ids = problem.attribute_index[rows], problem.task_index[rows]
        X, weight = problem.X[np.ix_(rows, kept)] / self.sizes[kept], weight[rows] / weight.mean()
        sample = HierarchicalProblem(X, problem.y[rows], *ids, (0, 0, 0), sample_weight=weight)
        found = variances.estimate(sample, self.intercept, self.users, self.attributes)
        spread = []
        for part in found[:2]:
            # The slopes' total variance is shared out among all features.
            full = np.full(d, np.median(part))
            full[kept] = part
            full[: d - self.intercept] *= len(kept) / d
            spread.append(full)
        return variances.Variances(spread[0], spread[1], found.noise)

    def _best_paper(self) -> Candidate:
        """Walk downhill over λ3 (in steps of √2), then λ1 and λ2 (in steps of 2), then λ3 again."""
        pull = self._typical_pull(self.problem) if self.users else np.inf

        def at(shared_step: int, user_step: int) -> Candidate:
            attribute, user = self.noise * 2.0**-shared_step, pull * 2.0 ** (-user_step / 2)
            if not self.attributes:
                return Candidate("paper", (min(attribute, 0.5 * user * self.problem.n_tasks), np.inf, user))
            return Candidate("paper", balanced(self.problem, attribute, user))

        position = [1, 2]
        for axis in (1, 0, 1) if self.users else (0,):
            low, high = position[axis] - 1, position[axis] + 1
            while True:
                line = {
                    step: at(step, position[1]) if axis == 0 else at(position[0], step)
                    for step in range(low, high + 1)
                }
                best = self._best(list(line.values()))
                position[axis] = next(step for step, candidate in line.items() if candidate == best)
                # Go on only while the best is at an end, and clearly better than its neighbour.
                inner = line[min(max(position[axis], low + 1), high - 1)]
                if (
                    not self._loss(best) < (1 - 3e-4) * self._loss(inner)
                    or abs(position[axis]) >= _LOWEST_STEP
                ):
                    break
                low, high = (low - 1, high) if position[axis] == low else (low, high + 2)
        return best

    def _typical_pull(self, problem: HierarchicalProblem) -> float:
        pulls = problem.dual_norms(*problem.correlations(self.dual))[2]
        return float(np.median(pulls[pulls > 0])) if pulls.any() else 1.0

    def _loss(self, candidate: Candidate) -> float:
        return float(self.losses[candidate].mean()) if self.splits else 0.0

    def _best(self, candidates: list[Candidate]) -> Candidate:
        new = sorted(
            dict.fromkeys(c for c in candidates if c not in self.losses),
            key=lambda c: (-c.ridges, -c.lambdas[2], -c.lambdas[0]),
        )
        if new and self.splits:
            paths = [
                (self.configure(group[0]), [candidate.lambdas for candidate in group])
                for ridges in dict.fromkeys(candidate.ridges for candidate in new)
                if (group := [candidate for candidate in new if candidate.ridges == ridges])
            ]
            jobs = [(paths, split) for split in self.splits]
            losses = run_jobs(
                _held_out_losses, jobs, self.n_jobs, f"Cross-validating the {new[0].model} model"
            )
            self.losses.update(zip(new, np.transpose(losses), strict=True))
        return min(candidates, key=self._loss)


def _length(vector: Array) -> float:
    return math.sqrt(np.square(vector).sum())


def _held_out_losses(paths: list[tuple[HierarchicalProblem, list[Lambdas]]], split: Split) -> list[float]:
    """The mean loss on one fold's test rows. They get zero weight, so X and the tasks stay as they are."""
    losses, start = [], None
    for problem, grid in paths:
        train, test = (
            problem.weighted(np.bincount(rows, minlength=problem.n_rows).astype(float)) for rows in split
        )
        # Chance pulls grow as the root of the rows, and the penalties should keep pace with them.
        shrink = math.sqrt(train.sum() / problem.total(np.ones(problem.n_rows)))
        fold = problem.replace(sample_weight=train)
        for start in solve_path(fold, shrink * np.array(grid), tol=_SEARCH_TOL, start=start):  # noqa: B020
            losses.append(
                float((test * problem.loss_function.values(problem.y, start.fitted)).sum() / test.sum())
            )
    return losses
