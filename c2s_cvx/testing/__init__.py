"""Checking answers, solvers and the papers. Each name loads its module on first use."""

from importlib import import_module
from typing import Any

_HOMES = {
    "verdicts.report": ("Diagnosis", "Report", "Verdict", "Violation"),
    "verdicts.checking": ("check",),
    "crosschecks.crosschecking": ("crosscheck",),
    "crosschecks.findings": ("CrosscheckResult", "Finding", "UndecidedWarning"),
    "crosschecks.program": ("Program",),
    "assertions": ("assert_optimal", "assert_same_fit", "assert_solver_correct", "assert_stationary"),
    "strategies": ("hierarchical_problems", "points", "split_problems", "split_subproblems"),
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return import_module(f"{__name__}.strategies")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "strategies"]
