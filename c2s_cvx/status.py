"""What a solve can end as."""

from enum import StrEnum


class Status(StrEnum):
    """The certificate's word on an answer. A solver's own status never decides it."""

    OPTIMAL = "optimal"
    STATIONARY = "stationary"
    ZERO = "zero"
    ITERATION_LIMIT = "iteration_limit"
    STALLED = "stalled"


class ConvergenceWarning(UserWarning):
    """A solve ended without the certificate that was asked for."""


class SolverError(RuntimeError):
    """A conic solver returned no point at all."""
