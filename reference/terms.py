"""A loss and a sum of terms, in plain loops and plain CVXPY: the oracle for the tests. For small problems.

    minimise  Σ_i ω_i ℓ(y_i, f_i)  +  Σ_k (λ_k Ω_k(W_k / s_k) + μ_k‖W_k / s_k‖²)

Every formula is written twice, in NumPy for `objective` and in CVXPY for `solve`, and neither uses the other.
"""

import warnings
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np


@dataclass(frozen=True)
class Term:
    """`groups` numbers each row's group from 0, and `features` lists columns of X. `kind` names the norm."""

    groups: np.ndarray
    features: np.ndarray
    kind: str | None = None
    strength: float = 0.0
    weights: np.ndarray | None = None  # one per summand
    blocks: np.ndarray | None = None
    ridge: np.ndarray | float = 0.0
    scales: np.ndarray | float = 1.0
    nonnegative: bool = False

    @property
    def shape(self):
        return len(self.features), self.groups.max() + 1


@dataclass(frozen=True)
class Model:
    X: np.ndarray
    y: np.ndarray
    terms: dict[str, Term]
    loss: str = "squared"
    sample_weight: np.ndarray | float = 1.0
    threshold: float = 1.0  # Huber's


def summands(term):
    """Each summand of the penalty: its strength, and the features and groups whose entries it takes."""
    features, groups = (list(range(size)) for size in term.shape)
    if term.kind is None:
        return []
    if term.kind == "L1":
        parts = [([j], [g]) for j in features for g in groups]
    elif term.kind in ("FeatureL2", "FeatureMax"):
        parts = [([j], groups) for j in features]
    elif term.kind == "GroupL2":
        parts = [(features, [g]) for g in groups]
    elif term.kind == "BlockL2":
        parts = [([j for j in features if term.blocks[j] == b], groups) for b in np.unique(term.blocks)]
    else:
        assert term.kind == "Nuclear", term.kind
        parts = [(features, groups)]
    weights = np.ones(len(parts)) if term.weights is None else term.weights
    return [(term.strength * w, *part) for w, part in zip(weights, parts, strict=True) if w and term.strength]


def penalty(term, W):
    """One term's penalty and ridge: infinite where W breaks a constraint."""
    if term.nonnegative and (W < 0).any():
        return np.inf
    W = W / np.reshape(term.scales, (-1, 1))
    total = np.sum(np.reshape(term.ridge, (-1, 1)) * W**2)
    for strength, features, groups in summands(term):
        part = W[np.ix_(features, groups)]
        if part.any():
            order = "nuc" if term.kind == "Nuclear" else "fro"
            total += strength * (
                abs(part).max() if term.kind == "FeatureMax" else np.linalg.norm(part, order)
            )
    return float(total)


def fitted(model, point):
    """Each row's fitted value, in extended precision where the machine has it."""
    values = np.zeros(len(model.y), np.longdouble)
    for name, term in model.terms.items():
        for i, row in enumerate(model.X.astype(np.longdouble)):
            values[i] += row[term.features] @ point[name][:, term.groups[i]]
    return values


def loss(model, f):
    """The weighted loss of these fitted values."""
    y, delta = model.y, model.threshold
    f = np.where(model.sample_weight > 0, f, 0.0)
    rows = {
        "squared": lambda: (y - f) ** 2,
        "huber": lambda: np.where(abs(y - f) <= delta, (y - f) ** 2, 2 * delta * abs(y - f) - delta**2),
        "logistic": lambda: np.logaddexp(0, -y * f),
        "hinge": lambda: np.maximum(0, 1 - y * f),
        "poisson": lambda: np.exp(f) - y * f + y * np.log(np.where(y > 0, y, 1)) - y,
    }[model.loss]()
    return float(np.sum(model.sample_weight * rows))


def objective(model, point):
    """The objective at a mapping from term names to arrays of shape (features, groups)."""
    penalties = [penalty(term, point[name]) for name, term in model.terms.items()]
    return loss(model, fitted(model, point)) + sum(penalties)


def solve(model):
    """The best point that Clarabel finds in several systems of units. Raises if it finds none.

    Each solve after the first looks for a correction to the best point so far, in units of its objective.
    """
    best = {name: np.zeros(term.shape) for name, term in model.terms.items()}
    lowest, found, idle = objective(model, best), False, 0
    for whiten in (False, True) * 5:
        if lowest == 0:
            return best
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            point, converged = _solve_from(model, best, lowest, whiten)
            value = np.inf if point is None else objective(model, point)
        found |= value <= lowest * (1 + 1e-6)
        idle = 0 if value < lowest * (1 - 1e-8) else idle + 1
        if value < lowest:
            best, lowest = point, value
        if found and idle >= (1 if converged and whiten else 2):
            break
    if not found:
        raise RuntimeError("the oracle found no point")
    return best


def _solve_from(model, origin, size, whiten):
    """One conic solve for the step from `origin`, with the objective divided by `size`."""
    kept = np.broadcast_to(model.sample_weight, model.y.shape) > 0
    omega = np.broadcast_to(model.sample_weight, model.y.shape)[kept] / size
    y, start = model.y[kept], fitted(model, origin)[kept]

    # One column for each weight that may move, and how much its penalty resists a unit of it.
    entries, columns, resistances = [], [], []
    for name, term in model.terms.items():
        strengths = np.zeros(term.shape)
        for strength, features, groups in summands(term):
            strengths[np.ix_(features, groups)] = strength
        scales, ridge = (np.broadcast_to(each, term.shape[:1]) for each in (term.scales, term.ridge))
        for j, g in zip(*np.nonzero(strengths < np.inf), strict=True):
            entries.append((name, j, g))
            columns.append((model.X[:, term.features[j]] * (term.groups == g))[kept])
            resistances.append((strengths[j, g] / size + np.sqrt(ridge[j] / size)) / scales[j])
    if not entries:
        return origin, True
    Z = np.column_stack(columns)

    # The step is `basis` @ z: either each weight in a unit of its own, or with the columns made orthonormal.
    unit = 1 / np.sqrt(omega.sum()) if model.loss in ("squared", "huber") else 1.0
    stacked = np.vstack([np.sqrt(omega / omega.sum())[:, None] * Z / unit, np.diag(resistances)])
    lengths = np.linalg.norm(stacked, axis=0)
    basis = np.diag(1 / np.where(lengths > 0, lengths, 1.0))
    if whiten:
        _, values, directions = np.linalg.svd(stacked @ basis, full_matrices=False)
        basis = basis @ directions.T / np.where(values > 1e-13, values, 1.0)
    z = cp.Variable(len(entries))
    change = (Z @ basis / unit) @ z
    if model.loss in ("squared", "huber"):
        residual = ((y - start) / unit).astype(float) - change
        total = _loss_expression(replace(model, threshold=model.threshold / unit), omega * unit**2, residual)
    else:
        total = _loss_expression(replace(model, y=y), omega, start.astype(float) + change)

    constraints, moves = [], {}
    for name, term in model.terms.items():
        moves[name] = np.zeros((*term.shape, len(entries)))
        for (owner, j, g), row in zip(entries, basis, strict=True):
            if owner == name:
                moves[name][j, g] = row
        total += _penalty_expression(term, origin[name], moves[name], z, size)
        if term.nonnegative:
            reach = np.linalg.norm(moves[name], axis=2)
            if (able := reach > 0).any():  # CVXPY 1.8 takes no empty array
                rows = moves[name][able] / reach[able, None]
                constraints.append(rows @ z >= -origin[name][able] / reach[able])
    problem = cp.Problem(cp.Minimize(total), constraints)
    try:
        problem.solve(
            solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11, accept_unknown=True
        )
    except cp.SolverError:
        return None, False
    if z.value is None:
        return None, False
    point = {name: origin[name] + moves[name] @ z.value for name in model.terms}
    point = {name: np.maximum(W, 0) if model.terms[name].nonnegative else W for name, W in point.items()}
    return point, problem.status == cp.OPTIMAL


def _loss_expression(model, omega, argument):
    """`argument` is the residual for the squared and Huber losses, and the fitted value for the others."""
    y = model.y
    if model.loss == "squared":
        return cp.sum_squares(cp.multiply(np.sqrt(omega), argument))
    if model.loss == "huber":
        return omega @ cp.huber(argument, model.threshold)
    if model.loss == "logistic":
        return omega @ cp.logistic(-cp.multiply(y, argument))
    if model.loss == "hinge":
        return omega @ cp.pos(1 - cp.multiply(y, argument))
    counts = np.where(y > 0, y, 1)
    excess = argument - np.log(counts)
    return (omega * counts) @ cp.exp(excess) - (omega * y) @ (excess + 1)


def _penalty_expression(term, origin, moves, z, size):
    """The penalty and the ridge of origin + moves @ z, divided by `size`. Factors go inside the norms."""
    scales = np.reshape(term.scales, (-1, 1))

    def entries(factor, where):
        offsets, rows = (origin * factor / scales)[where], (moves * (factor / scales)[..., None])[where]
        return offsets.ravel() + rows.reshape(-1, z.size) @ z

    total = 0
    if np.any(term.ridge):
        total += cp.sum_squares(entries(np.sqrt(np.reshape(term.ridge, (-1, 1)) / size), ...))
    for strength, features, groups in summands(term):
        if strength < np.inf:
            part = entries(strength / size, np.ix_(features, groups))
            if term.kind == "Nuclear":
                total += cp.normNuc(cp.reshape(part, term.shape, order="C"))
            else:
                total += cp.norm(part, "inf" if term.kind == "FeatureMax" else 2)
    return total
