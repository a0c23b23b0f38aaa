"""From a user's `cvxpy.Problem` to its cone program and back, and the reasons to refuse one."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.quad_form import QuadForm

from c2s_cvx._support.validation import EPSILON, MAX_MAGNITUDE, Array, TooLargeError
from c2s_cvx.conic.bound import ConeProgram, NoProof, is_semidefinite
from c2s_cvx.conic.cones import NONNEGATIVE, Cones

MAX_VARIABLES = 20_000  # of the cone program
MAX_BLOCK = 5_050  # variables in one row, or entries of one semidefinite cone: each makes a dense block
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
        sides = [self.objective, *(side for each in self.constraints for side in each.args)]
        self.domain = [each for side in sides for each in side.domain]
        self._parts = list(_parts([self.objective], True)) + list(_parts(self.constraints, False))
        self.rounding = EPSILON * sum(part.size + 1 for part, _ in self._parts)

        own = cp.Problem(cp.Minimize(self.objective), self.constraints)
        data, self._chain, self._inverses = own.get_problem_data(cp.CLARABEL, ignore_dpp=True, solver_opts={})
        cones, width = Cones(data["dims"]), len(data["c"])
        P = scipy.sparse.csr_array(data.get("P", (width, width)))
        is_void = (data["b"] == np.inf) & (cones.kind == NONNEGATIVE)
        A = scipy.sparse.csr_array(data["A"].multiply(~is_void[:, None]))
        A.eliminate_zeros()
        b = np.where(is_void, 1.0, data["b"])
        d = float(self._inverses[-1][cp.settings.OFFSET])
        if not (np.abs(np.r_[P.data, data["c"], d, A.data, b]) <= MAX_MAGNITUDE).all():
            raise ValueError(f"problem's constants must be finite and at most {MAX_MAGNITUDE:g} in size")
        self.program = ConeProgram(P=(P + P.T) / 2, c=data["c"], d=d, A=A, b=b, cones=cones)

    def solution(self, x: Array, z: Array) -> Any:
        """CVXPY's `Solution` for this point of the cone program."""
        result = SimpleNamespace(status="Solved", x=x, z=z, obj_val=0.0, solve_time=None, iterations=None)
        solution = self._chain.invert(result, self._inverses)
        solution.primal_vars = {each.id: dense(solution.primal_vars[each.id]) for each in self.variables}
        return solution

    def require_size(self) -> None:
        """Raise `TooLargeError` if a proof would take too long."""
        program = self.program
        lengths = np.r_[np.diff(program.A.indptr), np.diff(program.P.indptr)].astype(float)
        sizes = {
            "variables": (len(program.c), MAX_VARIABLES),
            "variables in one row, or entries in one semidefinite cone": (
                max([lengths.max(), *(side * (side + 1) / 2 for side in program.cones.dims.psd)]),
                MAX_BLOCK,
            ),
            "as the sum of its rows' squared lengths": (lengths @ lengths, MAX_WORK),
        }
        for what, (size, limit) in sizes.items():
            if size > limit:
                raise TooLargeError(
                    f"problem's cone program has {size:,.0f} {what}; a proof can take {limit:,}"
                )

    def require_convex_forms(self) -> None:
        """Raise `NoProof` for a quadratic form that CVXPY factorises, dropping any small wrong curvature."""
        for part, is_in_P in self._parts:
            if isinstance(part, QuadForm) and not (is_in_P and self.program.P.nnz):
                matrix = scipy.sparse.csr_array(part.args[1].value) * (1.0 if part.is_atom_convex() else -1.0)
                is_symmetric = abs(matrix - matrix.T).max() <= _ASYMMETRY * abs(matrix).max()
                if part.args[1].is_complex() or not (is_symmetric and is_semidefinite(matrix + matrix.T)):
                    raise NoProof(f"the quadratic form of {str(part.args[0])[:80]} is not provably convex")


def dense(value: Any) -> Array:
    """A value of CVXPY's as an array."""
    return value.toarray() if scipy.sparse.issparse(value) else np.asarray(value)


def _require_convex(problem: cp.Problem) -> None:
    unset = [each.name() for each in problem.parameters() if each.value is None]
    faults = {
        "is not convex by CVXPY's rules (DCP)": not problem.is_dcp(),
        "has integer variables, so it is not convex": problem.is_mixed_integer(),
        f"has parameters without a value: {unset}": unset,
        "has no variables": not problem.variables(),
    }
    for fault, is_present in faults.items():
        if is_present:
            raise ValueError(f"problem {fault}")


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
