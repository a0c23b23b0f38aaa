"""Reading whatever a solver returned."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, float_array
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.problem import Problem
from c2s_cvx.testing.cases.paper import argument_name

CONIC_ROUNDING = 1e-8  # how far a conic solver's weights may cross a bound, relative to their size


def read_point(problem: Problem, answer: Any) -> Point:
    """Each term's weights, from any form of answer. Other entries of a dictionary are ignored."""
    if isinstance(answer, Mapping) and answer.keys() >= problem.terms.keys():
        answer = {name: answer[name] for name in problem.terms}
    return problem.point(answer, "the answer")


def feasible_point(problem: Problem, point: Point) -> Point:
    """The point with a conic solver's tiny negative weights at 0. Any other breach raises a ValueError."""
    feasible = dict(point)
    for name, term in problem.terms.items():
        W = point[name]
        if term.nonnegative and W.min() < 0:
            slack = CONIC_ROUNDING * np.maximum(natural_sizes(problem, name), W.max())
            for feature, group in np.argwhere(-slack > W)[:1]:
                raise ValueError(
                    f"{name} has {W[feature, group]} at row {feature}, column {group}, but is nonnegative"
                )
            feasible[name] = W = np.maximum(W, 0.0)
        if not np.array_equal(term.feasible(W), W):
            strength = argument_name(problem, name, "strength")
            raise ValueError(f"{name} is not zero, but {strength} is infinite, which removes it")
    return feasible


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
