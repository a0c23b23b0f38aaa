"""How many CVXPY problems are proven, at what cost, and how often a solver's own "optimal" is right.

    python -m reference.benchmarks.proofs models
    python -m reference.benchmarks.proofs programs FOLDER

FOLDER holds quadratic programs of Maros and Mészáros (1999), as the MAT files of
qpsolvers/maros_meszaros_qpbenchmark.
"""

import argparse
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
from scipy.io import loadmat

import c2s_cvx as c2s
from c2s_cvx._support import conic

UNITS = (1.0, 1e3, 1e-3)
SEEDS = 5
NO_BOUND = 9e19  # the files have 1e20 for a side that is missing


def draw(seed, units):
    """60 rows of 12 correlated features, and four outputs that are alike in pairs."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(60, 12)) + 0.5 * random.normal(size=(60, 1))
    truth = random.normal(size=(12, 2)) * (random.random((12, 1)) < 0.5)
    return units * X, units * (X @ truth.repeat(2, axis=1) + random.normal(size=(60, 4)))


def models(seed, units):
    """Models that terms cannot say, by name. The strengths follow the units."""
    X, Y = draw(seed, units)
    y, area = Y[:, 0], units**2
    w, long, twin, intercept = cp.Variable(12), cp.Variable(60), cp.Variable(13), cp.Variable()
    W, shares = cp.Variable((12, 4)), cp.Variable(12, nonneg=True)
    clusters, precision = cp.Variable((4, 4), PSD=True), cp.Variable((6, 6), symmetric=True)
    fit, joint_fit = cp.sum_squares(y - X @ w), cp.sum_squares(Y - X @ W)
    smooth_fit, shifted = cp.sum_squares(y.cumsum() - long), y - X @ w - intercept
    by_feature = cp.sum(cp.norm(W, 2, axis=1))
    edges = np.eye(4)[:, [0, 1, 1]] - np.eye(4)[:, [1, 2, 3]]
    chosen = cp.sum(cp.multiply(np.eye(4)[Y.argmax(axis=1)], X @ W))
    logistic = cp.sum(cp.logistic(-cp.multiply(np.sign(y), X @ w)))
    gaussian = cp.trace(np.cov(X[:, :6].T) @ precision) - cp.log_det(precision)
    table = {
        "fused lasso": [fit + area * (10 * cp.norm1(w) + 20 * cp.tv(w))],
        "trend filter": [smooth_fit + 30 * units * cp.norm1(cp.diff(long, 2))],
        "fused tasks": [
            joint_fit + area * (10 * by_feature + 30 * cp.sum(cp.norm(cp.diff(W, axis=1), 2, axis=0)))
        ],
        "task graph": [joint_fit + area * (15 * cp.sum(cp.abs(W)) + 5 * cp.sum_squares(W @ edges))],
        "overlapping groups": [fit + 25 * area * sum(cp.norm(w[j : j + 4]) for j in range(0, 9, 2))],
        "SLOPE": [fit + area * cp.dotsort(cp.abs(w), np.linspace(40, 10, 12))],
        "quantile": [cp.sum(cp.maximum(0.9 * shifted, -0.1 * shifted)) + units * cp.norm1(w)],
        "square-root lasso": [cp.norm(y - X @ w) + units * cp.norm1(w)],
        "simplex": [cp.sum_squares(y - X @ shares), cp.sum(shares) == 1],
        "norm ball": [cp.sum(cp.huber(y - X @ w, units)), cp.norm1(w) <= 2],
        "loose norm ball": [fit, cp.norm1(w) <= 1000],
        "isotonic": [smooth_fit, cp.diff(long) >= 0],
        "Dantzig selector": [cp.norm1(w), cp.norm_inf(X.T @ (y - X @ w)) <= 10 * area],
        "basis pursuit": [cp.norm1(long), X.T @ long == y[:12]],
        "multinomial": [cp.sum(cp.log_sum_exp(X @ W, axis=1)) - chosen + 3 * units * by_feature],
        "fused logistic": [logistic + units * (cp.norm1(w) + cp.tv(w))],
        "clustered tasks": [
            joint_fit + 10 * area * cp.matrix_frac(W.T, np.eye(4) / 2 + clusters),
            cp.trace(clusters) == 2,
            clusters << np.eye(4),
        ],
        "sparse and low rank": [joint_fit + area * (40 * cp.normNuc(W) + 5 * cp.sum(cp.abs(W)))],
        "graphical lasso": [gaussian + 0.1 * area * cp.sum(cp.abs(precision))],
        "portfolio": [cp.quad_form(w, np.cov(X.T)) - units * X.mean(axis=0) @ w, cp.sum(w) == 1, w >= -0.05],
        "zero strength": [fit + 0.0 * cp.norm1(w) + 20 * area * cp.tv(w)],
        "repeated column": [cp.norm1(y - np.c_[X, X[:, 0]] @ twin)],
    }
    return {name: cp.Problem(cp.Minimize(value), rest) for name, (value, *rest) in table.items()}


def model(name, seed):
    return models(seed, 1.0)[name]


def program(path):
    """Minimise ½xᵀPx + qᵀx + r with l ≤ Ax ≤ u."""
    file = loadmat(path)
    P, A = (file[name].astype(float).tocsr() for name in "PA")
    q, low, high = (file[name].astype(float).ravel() for name in "qlu")
    x, is_fixed = cp.Variable(len(q)), low == high
    sides = (
        (is_fixed, lambda rows: A[rows] @ x == low[rows]),
        (~is_fixed & (low > -NO_BOUND), lambda rows: A[rows] @ x >= low[rows]),
        (~is_fixed & (high < NO_BOUND), lambda rows: A[rows] @ x <= high[rows]),
    )
    objective = cp.quad_form(x, cp.psd_wrap(P)) / 2 + q @ x + file["r"].item()
    return cp.Problem(cp.Minimize(objective), [side(rows) for rows, side in sides if rows.any()])


def cost_ratio(build):
    """A proof's processor time over that of Clarabel through CVXPY, best of three on fresh problems."""

    def seconds(solve):
        problem, began = build(), time.process_time()
        solve(problem)
        return time.process_time() - began

    times = [
        (seconds(c2s.solve), seconds(lambda problem: problem.solve(solver="CLARABEL"))) for _ in range(3)
    ]
    ours, plain = np.min(times, axis=0)
    return ours / plain


def run_models():
    for units in UNITS:
        failed = Counter()
        for seed in range(SEEDS):
            problems = models(seed, units)
            failed.update(name for name, each in problems.items() if c2s.solve(each).status != "optimal")
        print(f"units of {units:g}: {len(problems) - len(failed)} of {len(problems)} on every seed", *failed)
    return [cost_ratio(partial(model, name, 0)) for name in problems]


def run_programs(folder):
    paths, tallies = sorted(folder.glob("*.mat")), {name: Counter() for name in ("OSQP", "SCS", "CLARABEL")}
    proven = 0
    for path in paths:
        result = c2s.solve(program(path))
        if result.status != "optimal":
            print(f"{path.stem}: {result.obstacle or result.relative_gap}")
            continue
        proven += 1
        for solver, tally in tallies.items():
            problem = program(path)
            try:
                problem.solve(solver=solver)
            except cp.SolverError:
                continue
            if problem.status == cp.OPTIMAL:
                error = abs(problem.value / result.objective - 1)
                tally["says optimal"] += 1
                for tol in (1e-6, 1e-3):
                    tally[f"objective within {tol:g}"] += int(error <= tol)
                    tally[f"passes at {tol:g}"] += c2s.check(problem, tol=tol).passed
    print(f"{proven} of {len(paths)} proven. Of those:")
    for solver, tally in tallies.items():
        print(solver, dict(tally))
    return [cost_ratio(partial(program, path)) for path in paths]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("models", "programs"))
    parser.add_argument("folder", nargs="?", type=Path, default=Path())
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    conic._QUICK_ENTRIES = np.inf  # a child process would hide its time
    ratios = run_models() if options.kind == "models" else run_programs(options.folder)
    print(f"time over Clarabel's: median {np.median(ratios):.2f}, all {np.sort(ratios).round(1).tolist()}")


if __name__ == "__main__":
    main()
