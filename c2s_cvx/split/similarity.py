"""How close a learned model is to a known one (the supplement's Eq. 32 and Table 1)."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from c2s_cvx._support.validation import Array, Indices, float_array


def similarity(C: Any, D: Any) -> float:
    """1 − ‖C − D‖² / ‖D‖², after mapping each matrix onto [0, 1]. It is at most 1, and can be negative.

    Parameters
    ----------
    C, D : arrays of one shape

    Returns
    -------
    float

    Examples
    --------
    >>> similarity([[0, 1]], [[1, 0]])
    -1.0
    """
    C, D = float_array("C", C, 2), float_array("D", D, 2)
    if C.shape != D.shape or not D.size:
        raise ValueError(f"C and D must have the same shape and some entries, not {C.shape} and {D.shape}")
    C, D = ((M - M.min()) / np.ptp(M) if np.ptp(M) else np.ones_like(M) for M in (C, D))
    return float(1 - np.square(C - D).sum() / np.square(D).sum())


def match_topics(W: Array, target: Array) -> tuple[Indices, Array]:
    """The order and signs for which W[:, order] * signs points most nearly along `target`'s columns."""
    if W.shape != target.shape:
        raise ValueError(
            f"the models must have the same features and topics, not {W.shape} and {target.shape}"
        )
    lengths = np.outer(np.linalg.norm(target, axis=0), np.linalg.norm(W, axis=0))
    cosines = target.T @ W / np.where(lengths > 0, lengths, 1.0)
    topics, order = linear_sum_assignment(np.abs(cosines), maximize=True)
    return order, np.where(cosines[topics, order] < 0, -1.0, 1.0)


def similarities(learned: Any, truth: Any) -> dict[str, float]:
    """Eq. 32 for A, B, W, H and Theta of two models, once their topics are matched in order and sign.

    Parameters
    ----------
    learned, truth : solutions or planted data
        Anything with those five attributes.

    Returns
    -------
    dict

    Examples
    --------
    >>> from c2s_cvx.datasets import planted_split
    >>> similarities(truth := planted_split(n_rows=2), truth)["W"]
    1.0
    """
    order, signs = match_topics(learned.W, truth.W)
    matched = {
        "A": learned.A[:, order] * signs,
        "B": learned.B[:, order],
        "W": learned.W[:, order] * signs,
        "H": learned.H[order] * signs[:, None],
        "Theta": learned.Theta,
    }
    return {name: similarity(values, getattr(truth, name)) for name, values in matched.items()}
