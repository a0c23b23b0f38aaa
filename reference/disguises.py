"""Well-behaved problems in disguises that defeat double precision: `python -m reference.disguises 2000`.

A small problem of whole numbers is solved, and then its variables are changed in a way that doubles hold
exactly. Its solution, changed likewise in 120-digit arithmetic, is a known point of the disguised problem. No
lower bound may exceed that point's objective, and `check` may pass no answer that is further above it than
its tolerance. Some problems also get sign constraints, and some get units as small as 1e-160.
"""

import argparse
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from decimal import Decimal, localcontext
from typing import NamedTuple

import numpy as np

import c2s_cvx as c2s
from c2s_cvx.convex.certificate.separation import SeparableError
from c2s_cvx.penalties import L1, FeatureL2, FeatureMax, GroupL2

DIGITS = 120
CHECK_TOLERANCE = 1e-6
SMALLEST_UNIT = -532  # a power of two: about 1e-160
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
            if term.nonnegative and (W < 0).any():
                return Decimal("inf")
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


def _build(X, y, groups, strengths, loss, weights, shape, signed=(), ridge=2.0**-30, scale=None):
    options, (first, second), (a, b, c) = {"loss": loss, "sample_weight": weights}, groups, strengths
    if shape == "hierarchical":
        problem = c2s.HierarchicalProblem(X, y, first, second, strengths, **options)
    else:
        terms = {"rows": c2s.Term(GroupL2(b), by=first), "columns": c2s.Term(FeatureL2(c), by=second)}
        if shape == "dirty":
            terms = {
                "shared": c2s.Term(FeatureMax(b), by=first),
                "own": c2s.Term(L1(c), by=first, ridge=ridge),
            }
        problem = c2s.Problem(X, y, {"theta": c2s.Term(L1(a)), **terms}, **options)
    if not (signed or scale):
        return problem
    return problem.with_terms(
        {
            name: term._replace(nonnegative=place in signed, scales=scale)
            for place, (name, term) in enumerate(problem.terms.items())
        }
    )


def _in_tiny_units(random, arguments, point):
    """The same problem, with X, y, the weights of the rows or the scales in a tiny unit, a power of two."""
    kinds = ["X", "sample weights", "scales"] + ["y", "X and y"] * (arguments["loss"] == "squared")
    kind, exponent = random.choice(kinds), int(random.integers(SMALLEST_UNIT, -26))
    x, y, weight, scale = (
        2.0**exponent if kind in each else 1.0
        for each in (["X", "X and y"], ["y", "X and y"], ["sample weights"], ["scales"])
    )
    weights = np.ones(len(arguments["y"])) if arguments["weights"] is None else arguments["weights"]
    with localcontext(prec=DIGITS):
        point = {name: W * Decimal(y) / Decimal(x) for name, W in point.items()}
    # Where a strength underflows the problem is another, but the point is still one of its points.
    with np.errstate(invalid="ignore"):
        strengths = np.nan_to_num(
            arguments["strengths"] * (x * y * weight * scale), nan=np.inf, posinf=np.inf
        )
    return point, arguments | {
        "X": arguments["X"] * x,
        "y": arguments["y"] * y,
        "weights": weights * weight,
        "strengths": strengths,
        "ridge": 2.0**-30 * weight * (x * scale) ** 2,
        "scale": None if scale == 1 else scale,
    }


class Case(NamedTuple):
    """A problem, and an objective that one of its points attains."""

    problem: c2s.Problem
    known: Decimal
    is_tiny: bool


def disguised(seed, plain_draws=False):
    """A `Case`, or None if it has no minimiser. `plain_draws` leaves out the signs and the tiny units."""
    random, extra = np.random.default_rng(seed), np.random.default_rng([seed, 1])
    plain = _plain(random)
    if not plain_draws and extra.random() < 0.3:
        plain["signed"] = extra.choice(3, extra.integers(1, 4), replace=False).tolist()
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
                multiple = -factor if "signed" in plain else factor  # so that no weight turns negative
                X[:, target] += multiple * X[:, source]
                for W in point.values():
                    W[source] -= multiple * W[target]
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
    arguments = plain | {"X": X, "y": y, "weights": weights}
    is_tiny = not plain_draws and extra.random() < 0.25
    if is_tiny:
        point, arguments = _in_tiny_units(extra, arguments, point)
    problem = _build(**arguments)
    return Case(problem, exact_objective(problem, point), is_tiny)


def quiet_solve(problem, method):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", c2s.ConvergenceWarning)
        return c2s.solve(problem, method, **METHODS[method])


def wrong_answer(random, problem, point):
    """The point with a mistake planted in it: of a factor, a sign, one term or one weight."""
    point = {name: np.array(W) for name, W in point.items()}
    used = [name for name, W in point.items() if W.any()] or list(point)
    W, size = point[random.choice(used)], 10.0 ** random.uniform(-3, 0)
    entry = tuple(random.integers(W.shape))
    mistake = random.integers(4)
    if mistake == 0:
        W *= 1 - size
    elif mistake == 1:
        W[np.unravel_index(np.abs(W).argmax(), W.shape)] *= -1
    elif mistake == 2:
        W[:] = 0.0
    else:  # where that weight was 0 under a sign constraint, clipping would hide the mistake
        W[entry] -= size * (np.abs(W).max() or 1.0)
    return point


def judge_wrong_answer(seed, problem, point, known):
    """What `check` makes of a planted mistake, after making sure that it does not pass a bad answer."""
    wrong = wrong_answer(np.random.default_rng([seed, 2]), problem, point)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = c2s.check(problem, wrong, CHECK_TOLERANCE, explain=False)
    objectives = [exact_objective(problem, wrong)]
    if objectives[0].is_infinite():  # it may pass only if it is as good with and without its repair
        repaired = {name: problem.terms[name].feasible(W) for name, W in wrong.items()}
        unsigned = {name: term._replace(nonnegative=False) for name, term in problem.terms.items()}
        free = {name: term.with_strength(0.0) if term.removed else term for name, term in unsigned.items()}
        objectives = [exact_objective(problem, repaired), exact_objective(problem.with_terms(free), wrong)]
    if max(objectives) <= known * Decimal(1 + 2 * CHECK_TOLERANCE):
        return "harmless"
    assert not report.passed, f"seed {seed}: a false pass, {max(objectives):.17g} against {known:.17g}"
    return str(report.verdict)


def examine(seed, methods=METHODS, plain_draws=False):
    """Each method's status, once its certificate has met every known point, and `check`'s verdict."""
    if (case := disguised(seed, plain_draws)) is None:
        return {}
    problem, solutions = case.problem, {}
    for method in methods:
        with suppress(SeparableError, c2s.SolverError):
            solutions[method] = quiet_solve(problem, method)
    reached = {method: exact_objective(problem, each.coefficients) for method, each in solutions.items()}
    known = min([case.known, *reached.values()])
    # Weights past 1e50 can be found, in tiny units, but not given.
    answers = [
        each for each in solutions.values() if all(abs(W).max() <= 1e50 for W in each.coefficients.values())
    ]
    for method, solution in solutions.items():
        objective, where = reached[method], f"seed {seed}, {method}"
        for certificate in [solution, *[c2s.certify(problem, each) for each in answers if each is solution]]:
            assert certificate.lower_bound <= known, f"{where}: {certificate} against {known:.17g}"
            assert objective - known <= certificate.gap or not certificate.lower_bound, where
        if solution.status == "optimal" and solution.lower_bound:
            assert objective <= known * Decimal(1 + 1e-8), f"{where}: a false optimum"
        elif solution.status == "optimal":  # an exact fit
            assert objective <= Decimal(2.0**-52) * exact_objective(problem, problem.zero_point()), where
    found = {
        method: str(solutions[method].status) if method in solutions else "refused" for method in methods
    }
    if solutions and not plain_draws:
        point = answers[0].coefficients if answers else problem.zero_point()
        found["wrong answers"] = judge_wrong_answer(seed, problem, point, known)
    return {f"{name}, {'tiny' if case.is_tiny else 'ordinary'} units": each for name, each in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many problems")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument(
        "--plain-draws", action="store_true", help="no tiny units, sign constraints or wrong answers"
    )
    options = parser.parse_args()
    tallies, seed, done = defaultdict(Counter), options.first, 0
    while done < options.count:
        found = examine(seed, options.methods, options.plain_draws)
        for name, status in found.items():
            tallies[name][status] += 1
        done += bool(found)
        seed += 1
    print(
        "No lower bound was above a known objective"
        + ", and no bad answer passed" * (not options.plain_draws)
    )
    for name, tally in sorted(tallies.items()):
        print(f"{name}: " + ", ".join(f"{count} {status}" for status, count in tally.most_common()))


if __name__ == "__main__":
    main()
