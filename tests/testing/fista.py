"""A plain FISTA with restarts, for the squared loss. It shares no code with the package."""

from dataclasses import dataclass

import numba
import numpy as np

import c2s_cvx as c2s
from c2s_cvx.penalties import L1, FeatureMax, GroupL2

_RANDOM = np.random.default_rng(0)
_X, _Y = _RANDOM.normal(size=(60, 3)), _RANDOM.normal(size=60)
_USER, _ITEM = _RANDOM.integers(5, size=60), _RANDOM.integers(4, size=60)

EXAMPLES = {
    "paper": c2s.HierarchicalProblem(_X, _Y, _ITEM, _USER, (1, 1, 1)),
    "lasso": c2s.Problem(_X, _Y, {"w": c2s.Term(L1(1))}),
    "lasso with intercept": c2s.Problem(
        np.c_[_X, np.ones(60)], _Y, {"w": c2s.Term(L1(1), features=[0, 1, 2]), "b": c2s.Term(features=[3])}
    ),
    "dirty": c2s.Problem(
        _X, _Y, {"shared": c2s.Term(FeatureMax(1), by=_USER), "own": c2s.Term(L1(1), by=_USER)}
    ),
    "crossed": c2s.Problem(
        _X,
        _Y,
        {
            "common": c2s.Term(L1(1)),
            "user": c2s.Term(GroupL2(1), by=_USER),
            "item": c2s.Term(GroupL2(1), by=_ITEM),
        },
    ),
}


@dataclass
class Part:
    """A term: each row's group, the number of groups, the strength, and the norm's name."""

    index: np.ndarray
    count: int
    strength: float
    norm: str

    @classmethod
    def of(cls, term):
        return cls(term.grouping.index, term.shape[1], term.penalty.strength, type(term.penalty).__name__)

    def summands(self, features):
        """The summand of each weight, as (groups, features)."""
        entries = np.arange(self.count * features).reshape(self.count, features)
        return {"L": entries, "F": entries % features, "G": entries // features}[self.norm[0]]


@dataclass
class Settings:
    iterations: int = 2_000_000
    tol: float = 1e-13
    relative: bool = True
    epsilon: float = 0.0
    guarded: bool = True
    jitter: float = 0.0
    dtype: type = np.float64


def minimise(X, y, weight, parts, settings):
    """Each part's weights, from the design with all of them side by side."""
    members = np.column_stack([np.eye(part.count)[part.index] for part in parts])
    design = (members[:, :, None] * X[:, None, :]).reshape(len(y), -1)
    gram = 2 * design.T @ (weight[:, None] * design) + settings.jitter * np.eye(design.shape[1])
    linear, lipschitz = 2 * design.T @ (weight * y), np.linalg.eigvalsh(gram)[-1] or 1.0
    numbers = [len(parts) * part.summands(X.shape[1]).ravel() + place for place, part in enumerate(parts)]
    summands, summand = np.unique(np.concatenate(numbers), return_inverse=True)
    owners = [parts[place] for place in summands % len(parts)]
    point = _descend(
        (gram / lipschitz).astype(settings.dtype).astype(float),
        (linear / lipschitz).astype(settings.dtype).astype(float),
        summand,
        np.array([part.strength / lipschitz for part in owners]),
        np.array([part.norm.endswith("Max") for part in owners]),
        settings.iterations,
        settings.tol,
        settings.relative,
        settings.epsilon,
        settings.guarded,
    )
    ends = np.cumsum([part.count for part in parts])[:-1]
    return [block.T for block in np.split(point.reshape(-1, X.shape[1]), ends)]


def solve(problem):
    """For a problem whose terms are all penalised and use every feature."""
    parts = [Part.of(term) for term in problem.terms.values()]
    return dict(
        zip(
            problem.terms,
            minimise(problem.X, problem.y, np.ones(problem.n_rows), parts, Settings()),
            strict=True,
        )
    )


@numba.njit(error_model="numpy")
def _descend(gram, linear, summand, thresholds, is_max, iterations, tol, relative, epsilon, guarded):
    """At step 1. Entry i is in `summand[i]`, whose norm is the 2-norm or the largest size."""
    point, ahead, momentum = np.zeros_like(linear), np.zeros_like(linear), 1.0
    squares, levels, totals, counts = np.zeros((4, len(thresholds)))
    for _ in range(iterations):
        new = np.dot(gram, ahead)
        squares[:], levels[:] = 0.0, 0.0
        for i in range(len(new)):
            new[i] = ahead[i] - new[i] + linear[i]
            squares[summand[i]] += new[i] ** 2
        rising = is_max.any()
        while rising:  # Michelot's method for the level at which each ∞-norm clips
            totals[:], counts[:], rising = 0.0, 0.0, False
            for i in range(len(new)):
                if abs(new[i]) >= levels[summand[i]]:
                    totals[summand[i]] += abs(new[i])
                    counts[summand[i]] += 1
            for j in range(len(levels)):
                if counts[j] and (totals[j] - thresholds[j]) / counts[j] > levels[j]:
                    levels[j], rising = (totals[j] - thresholds[j]) / counts[j], True
        change = size = uphill = 0.0
        for i in range(len(new)):
            j = summand[i]
            norm = squares[j] ** 0.5
            if is_max[j]:
                new[i] = min(max(new[i], -levels[j]), levels[j])
            elif norm > 0 or not guarded:
                new[i] *= max(norm - thresholds[j], 0.0) / (norm + epsilon)
            change, size = max(change, abs(new[i] - ahead[i])), max(size, abs(new[i]))
            uphill += (ahead[i] - new[i]) * (new[i] - point[i])
        momentum = 1.0 if uphill > 0 else momentum + 1
        for i in range(len(new)):
            ahead[i] = new[i] + (momentum - 1) / (momentum + 2) * (new[i] - point[i])
        point = new
        if not change > tol * (size if relative else 1.0):
            break
    return point
