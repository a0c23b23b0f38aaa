"""The outcomes of comparisons, as +1 (the first item wins), −1 and 0 (a tie)."""

import inspect

import numpy as np

from c2s_cvx._support.validation import Array, float_array

_WORDS = {"win": 1.0, "loss": -1.0, "tie": 0.0, "true": 1.0, "false": -1.0}


def read_outcomes(y: np.ndarray, ties_expected: bool = False) -> Array:
    """Outcomes from booleans, from the words win, loss and tie, or from +1, −1 and 0.

    Numbers that are only 0 and 1 are refused, unless 0 is already known to mean a tie.
    """
    if y.dtype.kind == "b":
        return np.where(y, 1.0, -1.0)
    if y.dtype.kind in "OU":
        words = [_WORDS.get(str(cell).lower()) for cell in y]
        if None not in words:
            return np.array(words)
        if words[0] is not None:
            raise ValueError(
                f"y has {y[words.index(None)]!r} at row {words.index(None)}: not win, loss or tie"
            )
    outcomes = float_array("y", y, 1)
    if (wrong := ~np.isin(outcomes, (-1, 0, 1))).any():
        raise ValueError(
            f"y has {outcomes[wrong][0]:g} at row {wrong.argmax()}: pairs are labelled -1, 0 or +1"
        )
    if outcomes.min() == 0 and not ties_expected:
        raise ValueError(
            "y has only 0 and 1, so 0 could be a loss or a tie. For a loss, use True and False (y == 1), or "
            "+1 and -1. For a tie, use the words 'win' and 'tie'"
        )
    return outcomes


def renumbered_classes() -> int:
    """Into how many classes 0, 1, … `cross_val_predict` has renumbered y for the running fit; else 0.

    It does that to any y before it asks for scores or probabilities, and tells the estimator nothing. So
    its 0 and 1, which are a loss and a win, differ from a user's only in who is calling.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_fit_and_predict" and frame.f_globals["__name__"].startswith("sklearn."):
            arguments = frame.f_locals
            return 0 if arguments.get("method", "predict") == "predict" else len(set(arguments["y"]))
        frame = frame.f_back
    return 0
