"""Certified solvers, cross-checks and property tests for two multi-task models.

Each public name loads its module on first use, so importing the package costs almost nothing.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "api": ("cvxpy_model", "solve", "solve_path"),
    "status": ("ConvergenceWarning", "SolverError", "Status"),
    "_support.validation": ("TooLargeError",),
    "convex.hierarchical": ("HierarchicalProblem",),
    "convex.solution": ("Solution",),
    "convex.certificate": ("certify",),
    "convex.suggestion": ("suggest_lambdas",),
    "split.problem": ("SplitProblem",),
    "split.solution": ("SplitSolution",),
    "testing": ("Verdict", "check", "crosscheck"),
    "files": ("load_answer", "load_problem", "save_answer", "save_problem"),
    "estimators.hierarchical.pointwise": ("HierarchicalClassifier", "HierarchicalRegressor"),
    "estimators.hierarchical.ranker": ("HierarchicalRanker",),
    "estimators.folds": ("WithinTaskKFold",),
    "estimators.split": ("SplitClassifier", "SplitRegressor"),
    "estimators.hierarchical.storage": ("load_model", "save_model"),
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}
_SUBMODULES = ("datasets", "files", "plots", "prox", "testing", "theory")

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"c2s_cvx.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'c2s_cvx' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"c2s_cvx.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
