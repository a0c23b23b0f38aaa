"""Small CVXPY problems over every cone, disguised in ways that doubles hold exactly, against known points.

    python -m reference.conic_disguises 2000

A problem of whole numbers in x is solved, and its solution made exactly feasible. It is then written in y,
for x = Ty with T a shear and a scaling by powers of two, or given a repeated column, other units, an offset
or a reversed sign. Objectives are computed in 120 digits, from formulas that owe nothing to CVXPY.
"""

import argparse
import warnings
from collections import Counter
from decimal import Decimal, InvalidOperation, localcontext
from itertools import product

import cvxpy as cp
import numpy as np

import c2s_cvx as c2s

TOL = 1e-6
KNOWN_ERROR = 2e-8  # how far above the optimum a known point may be
WIDTH = 4
EYE = np.eye(WIDTH)
exactly = np.vectorize(lambda number: Decimal(float(number)), otypes=[object])


def each(name, values):
    return np.array([getattr(value, name)() for value in values])


def nuclear_norm(M):
    (a, b), (_, d) = M @ M.T
    return (a + d + 2 * max(a * d - b * b, Decimal(0)).sqrt()).sqrt()


def log_determinant(x):
    return (x[0] + 1).ln() + (x[1] + 1 - (x[2] + x[3]) ** 2 / (x[0] + 1)).ln()


def matrix(x):
    return cp.bmat([[x[0] + 1, x[2] + x[3]], [x[2] + x[3], x[1] + 1]])


# Each as CVXPY has it and as a formula, of the residual r or of the variable x.
LOSSES = {
    "absolute": (cp.norm1, lambda r: abs(r).sum()),
    "squared": (cp.sum_squares, lambda r: r @ r),
    "root": (cp.norm2, lambda r: (r @ r).sqrt()),
    "logistic": (lambda r: cp.sum(cp.logistic(r)), lambda r: each("ln", 1 + each("exp", r)).sum()),
    "power": (
        lambda r: cp.sum(cp.power(cp.abs(r), 1.5, approx=False)),
        lambda r: abs(r) @ each("sqrt", abs(r)),
    ),
    "nuclear": (
        lambda r: cp.normNuc(cp.reshape(r, (2, 4), order="C")),
        lambda r: nuclear_norm(r.reshape(2, 4)),
    ),
}
PENALTIES = {
    "lasso": (cp.norm1, lambda x: abs(x).sum()),
    "group": (cp.norm2, lambda x: (x @ x).sqrt()),
    "inverse": (
        lambda x: cp.sum(cp.inv_pos(x) + cp.square(x)),
        lambda x: (each("sqrt", x) ** -2).sum() + x @ x,
    ),
    "barrier": (
        lambda x: 2 * cp.norm1(x) - cp.log_det(matrix(x)),
        lambda x: 2 * abs(x).sum() - log_determinant(x),
    ),
    "mean": (
        lambda x: cp.norm1(x) - cp.geo_mean(x + 1, approx=False),
        lambda x: abs(x).sum() - each("sqrt", each("sqrt", x + 1)).prod(),
    ),
}
CONSTRAINTS = {
    "none": lambda x: [],
    "box": lambda x: [x <= 0.5, x >= -0.5],
    "ball": lambda x: [cp.norm2(x) <= 1],
    "budget": lambda x: [cp.sum(x) == 1],
}
KINDS = list(product(LOSSES, PENALTIES, CONSTRAINTS))


class Case:
    """One drawn problem, a point of it that is exactly feasible, and that point's objective."""

    def __init__(self, random):
        self.loss, self.penalty, self.constraint = KINDS[random.integers(len(KINDS))]
        self.A, self.b = random.integers(-4, 5, (8, WIDTH)) * 1.0, random.integers(-6, 7, 8) * 1.0
        self.free, self.best = self._minimiser("none"), self._minimiser(self.constraint)
        point = exactly(self.best)
        if self.constraint == "budget":
            point[0] += 1 - point.sum()
        overshoot = {"box": 2 * abs(point).max(), "ball": (point @ point).sqrt()}.get(self.constraint, 0)
        point /= max(1, overshoot + Decimal("1e-100"))
        self.known = self.objective(point)

    def written(self, T, constraint, unit=1.0, offset=0.0, sign=1):
        """The problem in y. CVXPY's own products of these constants are exact."""
        y = cp.Variable(T.shape[1], name="y")
        value = LOSSES[self.loss][0](self.A @ T @ y - self.b) + PENALTIES[self.penalty][0](T @ y)
        sense = cp.Minimize if sign > 0 else cp.Maximize
        return cp.Problem(sense(sign * unit * (value + offset)), CONSTRAINTS[constraint](T @ y))

    def objective(self, x):
        """In 120 digits, and infinite outside the domain."""
        try:
            return LOSSES[self.loss][1](exactly(self.A) @ x - exactly(self.b)) + PENALTIES[self.penalty][1](x)
        except (InvalidOperation, ArithmeticError):
            return Decimal("inf")

    def _minimiser(self, constraint):
        problem = self.written(EYE, constraint)
        problem.solve(
            solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-11, accept_unknown=True
        )
        return problem.variables()[0].value


def disguise(random):
    """T, and the objective's unit, offset and sign."""
    T = EYE.copy()
    if random.random() < 0.5:
        T[0, 1] = 2.0 ** random.integers(1, 45)
    if random.random() < 0.5:
        T *= 2.0 ** random.integers(-20, 21, WIDTH)
    if random.random() < 0.3:
        T = np.c_[T, T[:, 2]]
    unit = 2.0 ** random.integers(-30, 31) if random.random() < 0.5 else 1.0
    return T, unit, float(random.choice([0, 0, -16, -1024, 2**20])), int(random.choice([1, -1]))


def examine(seed):
    """Raise if any promise is broken. Otherwise return what was proven, with and without the disguise."""
    random = np.random.default_rng(seed)
    with localcontext(prec=120), warnings.catch_warnings(action="ignore"):
        if seed % 10 == 9:
            return {"indefinite": examine_indefinite(random)}
        try:
            case = Case(random)
        except cp.SolverError:
            return {"plain": "skipped, as Clarabel gave no known point"}
        plain = _examine(case, random, EYE, 1.0, 0.0, 1, plant=False)
        return {"plain": plain, "disguised": _examine(case, random, *disguise(random), plant=True)}


def _examine(case, random, T, unit, offset, sign, plant):
    def error(y):
        return (case.objective(exactly(T) @ exactly(y)) - case.known) / abs(known)

    problem, known = case.written(T, case.constraint, unit, offset, sign), case.known + Decimal(offset)
    try:
        result = c2s.solve(problem, tol=TOL)
    except c2s.SolverError:
        return "no point"
    bound = result.lower_bound if sign > 0 else -result.upper_bound
    assert bound <= Decimal(unit) * known, f"the bound {bound} is above a known point"
    if result.status == "optimal":
        assert abs(error(result.coefficients["y"])) <= TOL + KNOWN_ERROR, "a false optimum"
    nearby = case.best + 10 ** random.uniform(-6, -1) * random.normal(size=WIDTH)
    nearby += (1 - nearby.sum()) / WIDTH * (case.constraint == "budget")
    # A point nearby, the optimum without the constraints, and a point that leaves most domains.
    for x in (nearby, case.free, case.best * [1, 1, -1, 1] - [0, 0, 1, 0]) if plant else ():
        y = np.pad(np.linalg.solve(T[:, :WIDTH], x), (0, T.shape[1] - WIDTH))
        report = c2s.check(problem, {"y": y}, TOL)
        assert not report.passed or abs(error(y)) <= TOL + KNOWN_ERROR, "a wrong answer passed"
        assert report.verdict != "suboptimal" or error(y) > TOL - KNOWN_ERROR, "a right answer failed"
    return str(result.status)


def examine_indefinite(random):
    """A form that CVXPY takes for convex, which falls by 100 or more far away. The optimum seems to be 1."""
    tiny, shear = 2.0 ** -random.integers(34, 52), np.array([[1.0, random.integers(2)], [0, 1]])
    far = 16 / np.sqrt(tiny)
    y, height = cp.Variable(2, name="y"), cp.Variable(name="height")
    form = cp.quad_form(y, cp.psd_wrap(shear.T @ np.diag([1, -tiny]) @ shear))
    box = [y <= far, y >= -far] * random.integers(2)
    if random.random() < 0.5:
        problem, answer = cp.Problem(cp.Minimize(form + 1), box), {"y": [0, 0]}
    else:
        problem = cp.Problem(cp.Minimize(height + 1), [form <= height, *box])
        answer = {"y": [0, 0], "height": 0}
    try:
        report = c2s.check(problem, answer, TOL)
    except ValueError:  # CVXPY noticed
        return "refused"
    assert not report.passed and (report.optimum is None or report.optimum[0] <= -99), (
        "an indefinite form passed"
    )
    return str(report.verdict)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many problems")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    tally = Counter()
    for seed in range(options.first, options.first + options.count):
        try:
            tally.update(examine(seed).items())
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    print("No bound was above a known objective, no optimum was false, and no wrong answer passed.")
    for (kind, outcome), count in sorted(tally.items()):
        print(f"{kind}: {count} {outcome}")


if __name__ == "__main__":
    main()
