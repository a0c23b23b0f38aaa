"""Reading whatever a solver returned."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, float_array
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.testing.cases.paper import argument_name
from c2s_cvx.testing.verdicts.bounds import accuracy_for, objective_of
from c2s_cvx.testing.verdicts.tolerance import Tolerance

CONIC_ROUNDING = 1e-8  # how far a conic solver's weights may cross a bound, relative to their size


def read_point(problem: Problem, answer: Any) -> Point:
    """Each term's weights, from any form of answer. Other entries of a dictionary are ignored."""
    if isinstance(answer, Mapping) and answer.keys() >= problem.terms.keys():
        answer = {name: answer[name] for name in problem.terms}
    return problem.point(answer, "the answer")


def repaired(problem: Problem, given: Point, tolerance: Tolerance) -> tuple[Point, float]:
    """The point with a conic solver's tiny negative weights at 0. Any other breach raises a ValueError.

    The number bounds the objective before that repair, and is 0 if there was none.
    """
    point = {name: term.feasible(given[name]) for name, term in problem.terms.items()}
    breach = None
    for name, term in problem.terms.items():
        W = given[name]
        if term.nonnegative and W.min() < 0:
            sizes = W / np.maximum(natural_sizes(problem, name), W.max()).clip(np.finfo(float).tiny)
            feature, group = np.unravel_index(sizes.argmin(), W.shape)
            breach = f"{name} has {W[feature, group]} at row {feature}, column {group}, but is nonnegative"
            if sizes.min() < -CONIC_ROUNDING:
                raise ValueError(breach)
            W = np.maximum(W, 0.0)
        if not np.array_equal(point[name], W):
            strength = argument_name(problem, name, "strength")
            raise ValueError(f"{name} is not zero, but {strength} is infinite, which removes it")
    if breach is None:
        return point, 0.0

    # The two ends could be level with a dip between them. A convex function level at three points is flat.
    halfway = {name: (given[name] + point[name]) / 2 for name in point}
    signed = problem.with_terms(
        {name: term._replace(nonnegative=False) for name, term in problem.terms.items()}
    )
    accuracy = accuracy_for(tolerance.tol)
    objectives = np.array(
        [objective_of(certify_point(signed, each, None, accuracy)) for each in (given, halfway, point)]
    )
    change = objectives.max() - objectives.min()
    if not change <= tolerance.allowed(objectives.min()):
        raise ValueError(f"{breach}. Raising such weights to 0 changes the objective by {change:.3g}")
    return point, float(objectives.max())


def natural_sizes(problem: Problem, name: str) -> Array:
    """For each feature of a term, the weight at which it alone gives fitted values of the usual size."""
    lengths = problem.rows.column_norms[problem.terms[name].columns, None]
    fitted = np.linalg.norm(problem.y) if problem.loss_function.of_residual else np.sqrt(problem.n_rows)
    return fitted / np.where(lengths > 0, lengths, lengths.max() or 1.0)


def read_parts(answer: Any, shapes: dict[str, tuple[int, ...]]) -> tuple[Array, ...]:
    """Finite arrays of these shapes, from a tuple, a dict or an object. A ValueError says what is wrong."""
    names = list(shapes)
    if all(hasattr(answer, name) for name in names):
        parts = [getattr(answer, name) for name in names]
    elif isinstance(answer, Mapping) and answer.keys() >= shapes.keys():
        parts = [answer[name] for name in names]
    elif len(names) == 1 and answer is not None:
        parts = [answer]
    elif isinstance(answer, tuple | list) and len(answer) == len(names):
        parts = list(answer)
    else:
        size = f" of length {len(answer)}" if isinstance(answer, tuple | list) else ""
        raise ValueError(f"the answer must be ({', '.join(names)}), not a {type(answer).__name__}{size}")
    arrays = []
    for part, (name, shape) in zip(parts, shapes.items(), strict=True):
        if part is None:
            raise ValueError(f"{name} is None")
        arrays.append(array := float_array(name, part, len(shape)))
        if array.shape != shape:
            hint = ": it looks transposed" if array.shape[::-1] == shape else ""
            raise ValueError(f"{name} has shape {array.shape}, but must have {shape}{hint}")
    return tuple(arrays)


def precision_note(parts: Iterable[Array]) -> str | None:
    """A note if the numbers have evidently passed through single precision."""
    values = np.concatenate([part.ravel() for part in parts])
    spare_bits = np.frexp(values[values != 0])[0] * 2.0**24
    # Round numbers fit in single precision too, but leave its last bits unused.
    if (spare_bits % 1 == 0).all() and (spare_bits % 16 != 0).sum() >= 2:
        return "Every entry is a single-precision number, so the solver seems to work in float32."
    return None
