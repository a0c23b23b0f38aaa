"""Each library's own stopping rule, as the number that it compares with its tolerance.

A rule takes an answer and the library's arguments. `excess` is how far the library's objective is above a
known point's.
"""

import numpy as np


def duality_gap(X, y, weights, intercept, excess, **strengths):
    """scikit-learn's least squares and celer: the gap over ‖y − ȳ‖² / n. No gap is below the excess."""
    return excess / np.var(y, axis=0).sum() if np.ptp(y, axis=0).any() else 0.0


def largest_subgradient(X, y, weights, intercept, excess, alpha):
    """skglm: the largest entry of the least subgradient, the intercept's included."""
    residual = X @ weights + intercept - y
    return max(_least_subgradient(X.T @ residual / len(y), weights, alpha).max(), abs(residual.mean()))


def summed_subgradient(X, y, weights, intercept, excess, alpha):
    """glum: the 1-norm of the least subgradient, on columns that it has centred and scaled."""
    residual = X @ weights + intercept - y
    sizes = _least_subgradient((X - X.mean(axis=0)).T @ residual / len(y), weights, alpha)
    return (sizes / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)).sum() + abs(residual.mean())


def relative_subgradient(X, y, weights, intercept, excess, C):
    """liblinear: the 1-norm of the least subgradient, over that at zero times the rarer class's share."""

    def size(w):
        return _least_subgradient(-C * X.T @ (y * np.exp(-np.logaddexp(0, y * (X @ w)))), w, 1.0).sum()

    return size(weights) / (min(np.mean(y > 0), np.mean(y < 0)) * size(0 * weights) or np.inf)


def largest_step(X, y, weights, intercept, excess, alpha):
    """adelie: the largest var(xⱼ)·Δwⱼ² in one more sweep of coordinate descent, over var(y)."""
    X = X - X.mean(axis=0)
    residual = y - y.mean() - X @ weights
    largest = 0.0
    for column, weight in zip(X.T, weights, strict=True):
        if variance := column.var():
            pull = column @ residual / len(y) + variance * weight
            step = np.sign(pull) * max(abs(pull) - alpha, 0) / variance - weight
            residual -= step * column
            largest = max(largest, variance * step**2)
    return largest / (y.var() or np.inf)


def _least_subgradient(gradient, weights, strength):
    """Each entry's size in the least subgradient of a loss plus strength·‖weights‖₁."""
    in_use = np.abs(gradient + strength * np.sign(weights))
    return np.where(weights == 0, np.maximum(np.abs(gradient) - strength, 0), in_use)
