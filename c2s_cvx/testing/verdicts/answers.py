"""Reading whatever a solver returned."""

from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, float_array


def read_parts(answer: Any, shapes: dict[str, tuple[int, ...]]) -> tuple[Array, ...]:
    """Finite arrays of these shapes, from a tuple, a dict or an object. A ValueError says what is wrong."""
    names = list(shapes)
    if all(hasattr(answer, name) for name in names):
        parts = [getattr(answer, name) for name in names]
    elif isinstance(answer, dict) and answer.keys() >= shapes.keys():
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


def precision_note(parts: tuple[Array, ...]) -> str | None:
    """A note if the numbers have evidently passed through single precision."""
    values = np.concatenate([part.ravel() for part in parts])
    spare_bits = np.frexp(values[values != 0])[0] * 2.0**24
    # Round numbers fit in single precision too, but leave its last bits unused.
    if (spare_bits % 1 == 0).all() and (spare_bits % 16 != 0).sum() >= 2:
        return "Every entry is a single-precision number, so the solver seems to work in float32."
    return None
