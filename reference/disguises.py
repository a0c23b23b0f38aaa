"""Well-behaved problems in disguises that defeat double precision: `python -m reference.disguises 2000`.

A small problem of whole numbers is solved, and then its variables are changed in a way that doubles hold
exactly. Its solution, changed likewise in 120-digit arithmetic, is a known point of the disguised problem. No
lower bound may exceed that point's objective.
"""

import argparse
import warnings
from collections import Counter
from decimal import Decimal, localcontext

import numpy as np

import c2s_cvx as c2s
from c2s_cvx.convex.certificate.separation import SeparableError
from c2s_cvx.penalties import L1, FeatureL2, FeatureMax, GroupL2

DIGITS = 120
METHODS = {"fast": {}, "cvxpy": {}, "apg": {"max_iter": 150}}
decimals = np.vectorize(Decimal, otypes=[object])
NORMS = {
    L1: lambda W: abs(W).sum(),
    FeatureL2: lambda W: sum(square.sqrt() for square in (W * W).sum(axis=1)),
    GroupL2: lambda W: sum(square.sqrt() for square in (W * W).sum(axis=0)),
    FeatureMax: lambda W: abs(W).max(axis=1).sum(),
}
LOSSES = {
    "squared": lambda y, f: (y - f) ** 2,
    "huber": lambda y, f: (y - f) ** 2 if abs(y - f) <= 1 else 2 * abs(y - f) - 1,
    "logistic": lambda y, f: max(-y * f, 0) + (1 + (-min(abs(f), 10**4 + 0 * f)).exp()).ln(),
    "poisson": lambda y, f: min(f, 10**4 + 0 * f).exp() - y * f + (y * y.ln() - y if y else 0),
}


def exact_objective(problem, point):
    """The objective at weights of any precision, to far more digits than a double has."""
    with localcontext(prec=DIGITS):
        X, fitted, total = decimals(problem.X), 0, 0
        for name, term in problem.terms.items():
            W = decimals(point[name])
            fitted = fitted + (X[:, term.columns] * W.T[term.grouping.index]).sum(axis=1)
            W = W if term.scales is None else W / decimals(term.scales)[:, None]
            total += Decimal(term.ridge) * (W * W).sum()
            if term.strength and W.any():
                total += Decimal(term.strength) * NORMS[type(term.penalty)](W)
        rows = zip(
            decimals(problem.weighted(np.ones(problem.n_rows))), decimals(problem.y), fitted, strict=True
        )
        return total + sum(weight * LOSSES[problem.loss](y, f) for weight, y, f in rows if weight)


def _plain(random):
    """Whole numbers, the first column all ones, and three terms that are often Yang et al.'s."""
    rows, features = int(random.integers(12, 60)), int(random.integers(2, 6))
    X = np.c_[np.ones(rows), random.integers(-4, 5, (rows, features - 1))]
    loss = random.choice(["squared", "logistic", "huber", "poisson"], p=[0.64, 0.16, 0.1, 0.1])
    y = X @ random.integers(-2, 3, features) + random.integers(-5, 6, rows)
    y = {"logistic": np.sign(y + random.integers(-15, 16, rows) + 0.5), "poisson": np.abs(y)}.get(loss, y)
    strengths = random.choice([0, 0, 2.0**-60, 2.0**-20, 1, 8, np.inf], 3)
    return {
        "X": X,
        "y": y,
        "groups": (np.arange(rows) % 2, np.arange(rows) % 3),
        "strengths": strengths,
        "loss": str(loss),
        "weights": random.integers(0, 4, rows).astype(float) if random.random() < 0.5 else None,
        "shape": random.choice(["hierarchical", "hierarchical", "crossed", "dirty"]),
    }


def _build(X, y, groups, strengths, loss, weights, shape):
    options, (first, second), (a, b, c) = {"loss": loss, "sample_weight": weights}, groups, strengths
    if shape == "hierarchical":
        return c2s.HierarchicalProblem(X, y, first, second, strengths, **options)
    if shape == "crossed":
        terms = {"rows": c2s.Term(GroupL2(b), by=first), "columns": c2s.Term(FeatureL2(c), by=second)}
    else:
        terms = {
            "shared": c2s.Term(FeatureMax(b), by=first),
            "own": c2s.Term(L1(c), by=first, ridge=2.0**-30),
        }
    return c2s.Problem(X, y, {"theta": c2s.Term(L1(a)), **terms}, **options)


def disguised(seed):
    """A problem, and an objective that one of its points attains. None if it has no minimiser."""
    random = np.random.default_rng(seed)
    plain = _plain(random)
    try:
        solution = quiet_solve(_build(**plain), "fast")
    except SeparableError:
        return None
    point = {name: decimals(W) for name, W in solution.coefficients.items()}
    X, y, rows = plain["X"].copy(), plain["y"].copy(), len(plain["y"])
    weights, of_residual = plain["weights"], solution.problem.loss_function.of_residual
    factor, (source, target) = 2 ** int(random.integers(10, 48)), random.permutation(X.shape[1])[:2]
    row = random.integers(rows)
    with localcontext(prec=DIGITS):
        for disguise in random.choice(5, random.integers(1, 3), replace=False):
            if disguise == 0:  # add a large multiple of one column to another
                X[:, target] += factor * X[:, source]
                for W in point.values():
                    W[source] -= factor * W[target]
            elif disguise == 1:  # change one column's unit
                X[:, source] *= factor
                for W in point.values():
                    W[source] /= factor
            elif disguise == 2 and of_residual:  # offset y
                y = y + factor * plain["X"][:, 0]
                cheapest = min(point, key=lambda name: solution.problem.terms[name].strength)
                point[cheapest][0] += factor
            elif disguise == 3:  # scale one row against its weight, which leaves a squared loss as it is
                weights = np.ones(rows) if weights is None else weights.copy()
                X[row], y[row], weights[row] = (
                    X[row] * factor,
                    y[row] * factor**of_residual,
                    weights[row] / factor**2,
                )
            else:  # one row far heavier than the rest
                weights = np.ones(rows) if weights is None else weights.copy()
                weights[row] *= factor
    problem = _build(**plain | {"X": X, "y": y, "weights": weights})
    return problem, exact_objective(problem, point)


def quiet_solve(problem, method):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", c2s.ConvergenceWarning)
        return c2s.solve(problem, method, **METHODS[method])


def examine(seed):
    """Each method's status, after checking its certificate against every known point."""
    if (case := disguised(seed)) is None:
        return {}
    problem, known = case
    solutions = {}
    for method in METHODS:
        try:
            solutions[method] = quiet_solve(problem, method)
        except (SeparableError, c2s.SolverError):
            solutions[method] = None
    reached = {
        method: exact_objective(problem, each.coefficients) for method, each in solutions.items() if each
    }
    known = min([known, *reached.values()])
    for method, objective in reached.items():
        solution = solutions[method]
        for certificate in (solution, c2s.certify(problem, solution)):
            assert certificate.lower_bound <= known, (
                f"seed {seed}, {method}: {certificate} against {known:.17g}"
            )
            assert objective - known <= certificate.gap or not certificate.lower_bound, (
                f"seed {seed}, {method}"
            )
        if solution.status == "optimal" and solution.lower_bound:
            assert objective <= known * Decimal(1 + 1e-8), f"seed {seed}, {method}: a false optimum"
        elif solution.status == "optimal":  # an exact fit
            assert objective <= 2.0**-52 * problem.objective(problem.zeros()), f"seed {seed}, {method}"
    return {method: str(each.status) if each else "refused" for method, each in solutions.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many problems")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    tallies, seed = {method: Counter() for method in METHODS}, options.first
    while tallies["fast"].total() < options.count:
        for method, status in examine(seed).items():
            tallies[method][status] += 1
        seed += 1
    print("No lower bound was above a known objective.")
    for method, tally in tallies.items():
        print(f"{method}: " + ", ".join(f"{count} {status}" for status, count in tally.most_common()))


if __name__ == "__main__":
    main()
