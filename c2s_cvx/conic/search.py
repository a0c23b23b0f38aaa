"""Looking for a good point, and for a dual point that `bound` can prove. No proof relies on anything here."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import qdldl
import scipy.sparse

from c2s_cvx._support.conic import last_iterate
from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.conic.bound import ConeProgram
from c2s_cvx.conic.cones import ZERO
from c2s_cvx.status import SolverError

_ACCURACY = 1e-12  # about the most that Clarabel reaches; it stops by itself where it cannot
_INWARD_SHARES = (0.03, 0.4)  # of the allowed gap, spent on holding the dual point inside its cone
_LEAST_SHARE = 1e-3  # of its cone's size, or of the largest entry if it is free: an entry of 0 may move too
_LOOSENED = 1e-6  # of a direction's total slack: less is the solver's noise
_RIDGE = 1e-6  # settles the exponents that the entries leave open
_NO_POINT = {"PrimalInfeasible": "infeasible", "DualInfeasible": "unbounded"}


class Scaled(NamedTuple):
    """A program in other units, and the powers of two that multiply its rows, variables and objective."""

    program: ConeProgram
    rows: Array | float
    columns: Array
    unit: float


def equilibrate(program: ConeProgram) -> Scaled:
    """Curtis and Reid's scaling, which brings the entries' logarithms closest to 0, whatever the units."""
    # The unknowns are the exponents of the variables, of 1 (held at 0), of the objective and of the cones.
    one = len(program.c)
    of_row = one + 2 + program.cones.owner
    entries = scipy.sparse.hstack([program.matrix, np.r_[program.b, program.c][:, None]], format="coo")
    count = one + 2 + len(of_row)
    unknowns = scipy.sparse.diags_array(np.arange(count) != one, format="csr", dtype=float)
    # An entry is scaled by its column, by its cone or its variable, and in P and c by the objective too.
    incidence = unknowns[entries.col] + unknowns[np.r_[of_row, :one][entries.row]]
    incidence += unknowns[one + (entries.row >= len(of_row))]
    normal = incidence.T @ incidence + _RIDGE * scipy.sparse.eye_array(count)
    exponents = qdldl.Solver(normal).solve(-np.log2(abs(entries.data)) @ incidence)
    scales = np.ldexp(1.0, exponents.round().astype(int))
    rows, columns, unit = scales[of_row], scales[:one], scales[one + 1]
    with np.errstate(all="raise"), suppress(FloatingPointError):  # short of underflow, no digit changes
        P = unit * program.P * columns * columns[:, None]
        A = program.A * columns * rows[:, None]
        c, d, b = unit * program.c * columns, unit * program.d, rows * program.b
        return Scaled(ConeProgram(P.tocsr(), c, d, A.tocsr(), b, program.cones), rows, columns, unit)
    return Scaled(program, 1.0, np.ones(one), 1.0)


def solve(program: ConeProgram) -> tuple[Array, Array]:
    """Clarabel's last x and z, or a `SolverError`."""
    data = vars(program) | {"A": program.A.tocsc(), "dims": program.cones.dims}
    status, x, z = last_iterate(data, _ACCURACY)
    if status in _NO_POINT:
        raise SolverError(
            f"Clarabel reports that the problem is {_NO_POINT[status]}: its word, and not a proof"
        )
    return np.nan_to_num(x), z


def dual_points(
    program: ConeProgram, x: Array, z: Array, tol: float, atol: float
) -> Iterator[tuple[Array, Array]]:
    """Pairs (u, z) to try, from the solver's own on, each meant to lose less than the tolerance."""
    yield x, z
    allowed = max(tol * abs(program.d + x @ (program.c + program.P @ x / 2)), atol)
    cones = program.cones
    slacks = abs(cones.total(cones.centre * (program.b - program.A @ x)))
    # Holding z inside by this much costs the same in every cone, or less where the cone is active.
    inward = cones.centre * allowed / len(z) / (slacks + abs(x).mean())
    yield from _held_inside(program, _INWARD_SHARES[0] * inward, True)
    is_kept = ~_loosened(program)
    for share in _INWARD_SHARES:
        yield from _held_inside(program, share * inward, is_kept)


def _held_inside(program: ConeProgram, inward: Array, is_kept: Any) -> Iterator[tuple[Array, Array]]:
    """The best z that is `inward` inside the kept cones, if there is one. Dropping the others is sound."""
    A = program.A * np.c_[is_kept]
    b = np.where(is_kept, program.b, program.cones.centre)
    with suppress(SolverError):
        x, z = solve(replace(program, c=program.c + inward @ A, A=A, b=b))
        yield x, (z + inward) * is_kept


def _loosened(program: ConeProgram) -> Mask | np.bool_:
    """The cones that some direction loosens at no cost. There every dual point is on the boundary."""
    cones = copy.deepcopy(program.cones)
    cones.dims.zero += 2 + len(program.c)
    A = scipy.sparse.vstack([np.array([cones.centre @ program.A, program.c]), program.P, program.A])
    b = -np.eye(1, A.shape[0])[0]
    with suppress(SolverError):  # an interior-point method finds the direction that loosens the most
        direction = solve(ConeProgram(0 * program.P, 0 * program.c, 0.0, A, b, cones))[0]
        if abs(b - A @ direction)[: cones.dims.zero].max() < _LOOSENED:
            return cones.total(cones.centre * (program.A @ direction)) < -_LOOSENED
    return np.False_


def mobility(program: ConeProgram, u: Array, z: Array) -> Array:
    """How freely each entry of (z, u) may be moved: in proportion to its size, so that few change sign."""
    sizes = abs(np.r_[abs(z) + _LEAST_SHARE * program.cones.total(abs(z)), u])
    is_held = np.pad(program.cones.kind != ZERO, (0, len(u)))
    return sizes + ~is_held * _LEAST_SHARE * sizes.max()
