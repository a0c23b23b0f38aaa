"""An answer's objective and feasibility, from the user's own expressions, whose values stay as they are."""

from collections.abc import Mapping
from math import inf
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.quad_form import QuadForm
from cvxpy.constraints.cones import Cone

from c2s_cvx._support.validation import MAX_MAGNITUDE, Array
from c2s_cvx.conic.model import Model, dense

Values = dict[int, Array]  # by the variable's id


class Evaluation(NamedTuple):
    """A point's objective to within `error`, and what it may have gained by crossing constraints.

    `breach` says why it is not feasible.
    """

    values: Values
    objective: float = inf
    error: float = 0.0
    gain: float = 0.0
    breach: str | None = None

    @property
    def ceiling(self) -> float:
        """The most that its objective can be, once it has paid back its gain."""
        return self.objective + self.error + self.gain


def read_answer(variables: list[cp.Variable], answer: Any) -> Values:
    """The values that an answer gives, by name or by variable. By default, those that the variables hold."""
    if answer is None:
        answer = {each: each.value for each in variables if each.value is not None}
    answer = getattr(answer, "coefficients", answer)
    if not (isinstance(answer, Mapping) and answer):
        raise ValueError("answer must map variables or their names to values, unless the variables hold some")
    values = {}
    for key, given in answer.items():
        matches = [each for each in variables if each is key or (isinstance(key, str) and each.name() == key)]
        if len(matches) != 1:
            raise ValueError(
                f"answer has {key}, which must be just one of {[each.name() for each in variables]}"
            )
        value = dense(given)
        shape = matches[0].shape
        if value.dtype.kind not in "biufc" or not np.isfinite(value).all():
            raise ValueError(f"answer for {key} must hold finite numbers")
        if value.squeeze().shape != tuple(length for length in shape if length != 1):
            raise ValueError(f"answer for {key} has shape {value.shape}, but the variable has {shape}")
        values[matches[0].id] = value.reshape(shape) * np.float64(1)
    return values


def evaluate(model: Model, given: Values, solution: Any, least_sizes: Values, slack: float) -> Evaluation:
    """Judge values for all variables, by the sizes and the multipliers in the solver's `solution`.

    A constraint may be missed by `slack` times the sizes of its terms. A variable's size is its largest
    entry, in the answer or the solution, whichever is less, so that a huge one excuses no breach.
    """
    optimum = solution.primal_vars
    values, sizes = {}, {}
    for variable in model.variables:
        key = variable.id
        largest = min(abs(given[key]).max(), abs(optimum[key]).max())
        sizes[key] = np.full(variable.shape, largest) + least_sizes.get(key, 0.0)
        values[key] = declared(variable, given[key])
        if (abs(values[key] - given[key]) > slack * sizes[key]).any():
            return Evaluation(given, breach=f"{variable} breaks what its variable declares, such as its sign")

    gain = 0.0
    for number, constraint in enumerate(model.constraints + model.domain):
        scale = _total(constraint, [_value(side, optimum, sizes, slack) for side in constraint.args])
        residual, rounding = _miss(constraint, values, np.max(scale) or 1.0, model.rounding)
        miss = residual + rounding
        if not (miss <= slack * scale).all():
            name = f"constraint {number}" if number < len(model.constraints) else "the domain of an atom"
            return Evaluation(given, breach=f"it breaks {name}, {str(constraint)[:80]}, by {miss.max():.3g}")
        if constraint.id in solution.dual_vars:
            prices = abs(np.ravel(solution.dual_vars[constraint.id], "F"))
            gain += np.sum(prices * (miss.ravel("F") if miss.size == prices.size else miss.max()))
        else:  # a domain's multiplier is spread over the rows of its atom
            gain += residual.sum() * solution.attr["all multipliers"]

    objective, magnitude = _value(model.objective, values, values, model.rounding)
    # The answer as given may gain by crossing what its variables declare.
    gain += abs(objective - _value(model.objective, given, given, model.rounding)[0]).item()
    error = model.rounding * magnitude.item()
    if not np.isfinite(objective + error + gain):
        return Evaluation(given, breach="the objective is not finite there")
    return Evaluation(given, objective.item(), error, float(gain))


def declared(variable: cp.Variable, value: Array) -> Array:
    """The value projected on each of the variable's attributes in turn, as CVXPY takes only one."""
    for name, setting in variable.attributes.items():
        if setting is not None and setting is not False:
            value = dense(cp.Variable(variable.shape, **{name: setting}).project(value))
    return value if variable.is_complex() else value.real


def _miss(constraint: Any, values: Values, unit: float, rounding: float) -> tuple[Array, Array]:
    """By how much each entry of a constraint is missed, and that amount's error.

    CVXPY measures it, for some cones with a solver, so the sides are first divided by their `unit`.
    """
    sides = [_value(side, values, values, rounding) for side in constraint.args]
    residual = constraint.copy([cp.Constant(dense(value) / unit) for value, _ in sides]).residual
    return unit * abs(residual), rounding * _total(constraint, sides)


def _total(constraint: Any, sides: list[tuple[Any, Any]]) -> Any:
    """The sides' magnitudes together: for each entry, or one for a whole cone."""
    magnitudes = (dense(magnitude) for _, magnitude in sides)
    return sum(map(np.max, magnitudes) if isinstance(constraint, Cone) else magnitudes)


def _value(expression: Any, values: Values, sizes: Values, step: float) -> tuple[Any, Any]:
    """An expression's value, and its magnitude: the sum of its terms' sizes, where variables have `sizes`.

    Relative changes of `step` in those terms move the value by at most `step` times the magnitude.
    """
    if isinstance(expression, cp.Variable):
        return values[expression.id], abs(sizes[expression.id])
    if expression.is_constant():
        value = expression.value
        if isinstance(value, np.ndarray):  # a bound may be infinite
            value = value.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
        return value, abs(value)
    arguments, magnitudes = zip(*(_value(each, values, sizes, step) for each in expression.args), strict=True)
    value = _apply(expression, arguments)
    if isinstance(expression, AffAtom | QuadForm) and not isinstance(expression, cp.imag):
        return value, abs(_apply(expression, magnitudes))
    arguments = tuple(map(dense, arguments))
    magnitude = _finite_size(value)
    for place, argument in enumerate(arguments):
        if not expression.args[place].is_constant():
            # These directions move an entrywise atom, a monotone one and a norm the furthest.
            moves = (step * magnitudes[place] * sign for sign in (1, -1, np.sign(argument)))
            moved = [
                _apply(expression, [*arguments[:place], argument + move, *arguments[place + 1 :]])
                for move in moves
            ]
            magnitude = magnitude + _finite_size(moved - value).max(axis=0) / step
    # Just outside its domain, 1/x would be negative.
    return abs(value) if expression.is_nonneg() else value, magnitude


def _finite_size(values: Array) -> Array:
    """0 stands for whatever lies outside an atom's domain."""
    return np.where(np.isfinite(values), abs(values), 0.0)


def _apply(atom: Any, arguments: Any) -> Array:
    try:
        return dense(atom.numeric(list(arguments))).reshape(atom.shape)
    except ValueError:  # such as a Cholesky factorisation outside the atom's domain
        return np.full(atom.shape, np.nan)
