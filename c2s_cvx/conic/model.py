"""From a user's `cvxpy.Problem` to its cone program and back, and the reasons to refuse one."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.quad_form import QuadForm

from c2s_cvx._support.validation import EPSILON, MAX_MAGNITUDE, Array
from c2s_cvx.conic.bound import ConeProgram
from c2s_cvx.conic.cones import NONNEGATIVE, Cones
from c2s_cvx.convex.certificate.dependence import is_semidefinite

MAX_VARIABLES = 20_000  # of the cone program
MAX_ROW = 5_000  # a row's variables make a dense block of the factor
MAX_SIDE = 100  # the 5,050 entries of such a cone make a dense block for Clarabel
MAX_WORK = 10**10  # the rows' squared lengths, summed: about ten seconds for one factorisation
_ASYMMETRY = 64 * EPSILON  # of its largest entry: what a matrix such as A·D·Aᵀ gets from rounding
# CVXPY values these only within a tolerance of its own, or by a solver; the last is not convex.
_REFUSED = {"indicator", "perspective", "perspectiveatom", "partialproblem", "suppfuncatom", "finiteset"}


class Model:
    """A convex problem, turned to be minimised. Nothing here changes the user's objects.

    `rounding` bounds the relative error of any sum that its expressions form.
    """

    def __init__(self, problem: cp.Problem) -> None:
        _require_convex(problem)
        self.sign = 1 if isinstance(problem.objective, cp.Minimize) else -1
        self.objective = problem.objective.expr if self.sign > 0 else -problem.objective.expr
        self.constraints = problem.constraints
        self.variables = problem.variables()
        self._parts = [*_parts([self.objective], True), *_parts(self.constraints, False)]
        sides = [self.objective, *(side for each in self.constraints for side in each.args)]
        self.domain = [each for side in sides for each in side.domain]
        self.rounding = EPSILON * sum(part.size + 1 for part, _ in self._parts)

        own = cp.Problem(cp.Minimize(self.objective), self.constraints)
        data, self._chain, self._inverses = own.get_problem_data(cp.CLARABEL, ignore_dpp=True, solver_opts={})
        cones = Cones(data["dims"])
        width = len(data["c"])
        P = scipy.sparse.csr_array(data.get("P", (width, width)))
        self._is_real = (data["b"] != np.inf) | (cones.kind != NONNEGATIVE)  # x ≤ ∞ becomes 0 ≤ 1
        A = scipy.sparse.csr_array(data["A"].multiply(self._is_real[:, None]))
        A.eliminate_zeros()
        b = np.where(self._is_real, data["b"], 1.0)
        d = float(self._inverses[-1][cp.settings.OFFSET])
        if not (abs(np.r_[P.data, data["c"], d, A.data, b]) <= MAX_MAGNITUDE).all():
            raise ValueError(f"problem's constants must be finite and at most {MAX_MAGNITUDE:g} in size")
        self.program = ConeProgram(P=(P + P.T) / 2, c=data["c"], d=d, A=A, b=b, cones=cones)

    def solution(self, x: Array, z: Any) -> Any:
        """CVXPY's `Solution` for this point of the cone program."""
        result = SimpleNamespace(
            status="Solved", x=x, z=z * self._is_real, obj_val=0.0, solve_time=None, iterations=None
        )
        solution = self._chain.invert(result, self._inverses)
        solution.primal_vars = {each.id: dense(solution.primal_vars[each.id]) for each in self.variables}
        solution.attr["all multipliers"] = np.sum(abs(z))
        return solution

    def past_limit(self) -> str | None:
        """Why a proof would take too long, if it would."""
        program = self.program
        lengths = np.diff(program.matrix.indptr).astype(float)
        return (
            past(len(program.c), MAX_VARIABLES, "variables")
            or past(lengths.max(), MAX_ROW, "variables in one row")
            or past(max(program.cones.dims.psd, default=0), MAX_SIDE, "rows in a semidefinite constraint")
            or past(lengths @ lengths, MAX_WORK, "as the sum of its rows' squared lengths")
        )

    def doubtful_form(self) -> str | None:
        """A quadratic form that is not provably convex, of those that CVXPY factorises.

        CVXPY drops any small wrong curvature from those. The others are in P, which `bound` tests.
        """
        for part, is_summand in self._parts:
            if isinstance(part, QuadForm) and not (is_summand and self.program.P.nnz):
                matrix = scipy.sparse.csr_array(part.args[1].value) * (1.0 if part.is_atom_convex() else -1.0)
                is_symmetric = abs(matrix - matrix.T).max() <= _ASYMMETRY * abs(matrix).max()
                if part.args[1].is_complex() or not (is_symmetric and is_semidefinite(matrix + matrix.T)):
                    return "a quadratic form is not provably convex"
        return None


def past(size: float, limit: int, what: str) -> str | None:
    """A message, if this size of a cone program is past its limit."""
    return (
        f"the cone program has {size:,.0f} {what}, and a proof can take {limit:,}" if size > limit else None
    )


def dense(value: Any) -> Array:
    """A value of CVXPY's as an array."""
    return value.toarray() if scipy.sparse.issparse(value) else np.asarray(value)


def _require_convex(problem: cp.Problem) -> None:
    if not problem.is_dcp():
        raise ValueError("problem is not convex by CVXPY's rules (DCP)")
    if problem.is_mixed_integer():
        raise ValueError("problem has integer variables, so it is not convex")
    if not problem.variables():
        raise ValueError("problem has no variables")
    for parameter in problem.parameters():
        if parameter.value is None:
            raise ValueError(f"problem's parameter {parameter} has no value")


def _parts(parents: list[Any], is_summand: bool) -> Iterator[tuple[Any, bool]]:
    """Every expression that depends on a variable, and whether it enters the objective linearly."""
    for part in parents:
        if type(part).__name__.lower() in _REFUSED:
            raise ValueError(
                f"problem uses {type(part).__name__}. Write it with variables and convex constraints"
            )
        if isinstance(part, cp.Constraint) or not part.is_constant():
            yield part, is_summand
            yield from _parts(part.args, is_summand and isinstance(part, AffAtom))
