"""What `check` returns."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from fractions import Fraction
from math import inf, nan
from typing import Any

from c2s_cvx._support.text import wrapped

Strengths = tuple[float, ...] | dict[str, float]


class Verdict(StrEnum):
    """What has been proven about an answer.

    "undecided" means that the bounds straddle the tolerance. "agrees" proves nothing: the answer has the
    objective that a conic solver reached on a `reference` model, for which no proof was found.
    """

    OPTIMAL = "optimal"
    STATIONARY = "stationary"
    AGREES = "agrees"
    SUBOPTIMAL = "suboptimal"
    UNDECIDED = "undecided"
    INVALID = "invalid"


class Basis(StrEnum):
    """What an answer is compared with."""

    OPTIMUM = "optimum"
    MAXIMUM = "maximum"  # the optimum of a CVXPY problem that maximises
    BLOCKS = "blocks"  # the best that each of SPLIT's blocks can do alone
    REFERENCE = "reference"  # a conic solver's point


_CLAIMS = {
    Basis.OPTIMUM: "{} above the optimum",
    Basis.MAXIMUM: "{} below the optimum",
    Basis.BLOCKS: "one block alone can lower the objective by {}",
}


class InvalidAnswerError(Exception):
    """Why an answer is invalid. A `ValueError` is a fault of the call instead."""


@contextmanager
def reading_answer() -> Iterator[None]:
    """Blame the answer for any bad input."""
    try:
        yield
    except ValueError as error:
        raise InvalidAnswerError(error) from None


@dataclass(frozen=True)
class Violation:
    """The weights furthest from optimal. Changing them alone gains `gain` of the objective.

    `block` is a term, or one of SPLIT's blocks. `index` numbers the summand of the term's penalty: a feature,
    a group, a block of features or an entry. It is None where the penalty has no summands.
    """

    block: str
    index: int | None
    gain: float
    description: str


@dataclass(frozen=True)
class Diagnosis:
    """A mistake that explains an answer: a certificate shows it optimal for the problem so changed.

    `cause` is a short, stable name. `lambdas` is set if the strengths are all that changed, in the form
    of the problem's `lambda_max()`. Where no named mistake accounts for them, `factors` holds the ratio of
    each changed one to the problem's.
    """

    cause: str
    description: str
    lambdas: Strengths | None = None
    factors: dict[str, float] | None = field(default=None, compare=False)


@dataclass(frozen=True, repr=False)
class Report:
    """A verdict, its proof and, for a wrong answer, the likely cause. Print it.

    Attributes
    ----------
    verdict : Verdict
    passed : bool
        Also the report's truth value.
    suboptimality : (float, float)
        Proven bounds on objective / optimum − 1. For a whole SPLIT answer they bound the share of the
        objective that any one block could gain.
    optimum : (float, float) or None
        Proven bounds on the optimum of a convex problem.
    best_objective, excess : float or None
        Where no optimum is known: the lowest objective found, and objective / best_objective − 1.
    worst : Violation or None
    diagnosis : str or None
        Why the answer is suboptimal, in words.
    diagnoses : tuple of Diagnosis
        Every confirmed explanation.
    implied_lambdas : tuple, dict or None
        Strengths for which the answer is optimal, in the form of the problem's `lambda_max()`.
    reason : str or None
        What makes the answer invalid, or a remark on the verdict.
    exact_bounds : (Fraction, Fraction) or None
        `suboptimality`, if it was proven in rational arithmetic.
    """

    verdict: Verdict
    tol: float
    suboptimality: tuple[float, float] = (0.0, inf)
    objective: float = nan
    optimum: tuple[float, float] | None = None
    reason: str | None = None
    worst: Violation | None = None
    diagnoses: tuple[Diagnosis, ...] = ()
    implied_lambdas: Strengths | None = None
    best_objective: float | None = None
    excess: float | None = None
    trivial: bool = False  # a SPLIT answer of zero, where a better point is known
    exact_bounds: tuple[Fraction | float, Fraction | float] | None = field(default=None, compare=False)
    atol: float = 0.0
    max_excess: float = inf
    basis: Basis = Basis.OPTIMUM

    @property
    def passed(self) -> bool:
        """Whether the answer is optimal, agrees with the reference, or is stationary and not far beaten."""
        if self.verdict == Verdict.STATIONARY:
            return not self.trivial and (self.excess or 0.0) <= self.max_excess
        return self.verdict in (Verdict.OPTIMAL, Verdict.AGREES)

    def __bool__(self) -> bool:
        """`passed`, so that `assert check(...)` can fail."""
        return self.passed

    @property
    def diagnosis(self) -> str | None:
        """Why a suboptimal answer is so, in words."""
        if self.verdict != Verdict.SUBOPTIMAL or self.worst is None:
            return None
        if not self.diagnoses:
            return "It looks unconverged: it is not optimal for any nearby problem that was tried."
        first, *others = self.diagnoses
        also = f" It fits these as well: {', '.join(other.cause for other in others)}." if others else ""
        return first.description + also

    @property
    def summary(self) -> str:
        """The verdict and its ground, in one line."""
        if self.verdict == Verdict.INVALID:
            return f"invalid: {self.reason}"
        if self.verdict == Verdict.STATIONARY and not self.passed:
            lead = f"{self.excess:.3g} above the objective of a known point"
            if self.trivial:
                return f"stationary, but zero: {lead}"
            return (
                f"stationary, but a poor local minimum: {lead} (relative; max_excess = {self.max_excess:g})"
            )
        limits = tolerances(self) + ("; in exact arithmetic" if self.exact_bounds else "")
        if self.basis == Basis.REFERENCE:
            return (
                f"agrees: {self.excess:.3g} above the conic solver's point (relative; {limits}). "
                "That is agreement, not proof"
            )
        if self.passed and self.suboptimality[1] > self.tol:
            error = self.suboptimality[1] * self.objective
            if self.optimum:
                error = abs(self.objective - self.optimum[self.basis == Basis.MAXIMUM])
            return f"{self.verdict}: its error is at most {error:.3g} (absolute; {limits})"
        low, high = (f"{bound:.3g}" for bound in self.suboptimality)
        amount = f"at most {high}" if self.passed else low if low == high else f"between {low} and {high}"
        return f"{self.verdict}: {_CLAIMS[self.basis].format(amount)} (relative; {limits})"

    def __repr__(self) -> str:
        if self.verdict == Verdict.INVALID:
            return wrapped(self.summary)
        details = {
            "objective": f"{self.objective:.12g}",
            "optimum": self.optimum and "between {:.12g} and {:.12g}".format(*self.optimum),
            "best known": self.excess is not None
            and f"{self.best_objective:.12g} (excess {self.excess:.3g})",
            "worst": self.worst and self.worst.description,
            "diagnosis": self.diagnosis,
            "note": self.reason,
        }
        return headed(self.summary, details)

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values, for JSON."""
        document = {**asdict(self), "passed": self.passed, "diagnosis": self.diagnosis}
        document["exact"] = document.pop("exact_bounds") is not None
        return document


def tolerances(result: Any) -> str:
    """A result's `tol`, and any `atol`, in words."""
    return f"tol = {result.tol:g}" + (f", atol = {result.atol:g}" if result.atol else "")


def headed(heading: str, details: dict[str, Any]) -> str:
    """A heading, over an indented and labelled line for each detail that is not empty."""
    lines = (wrapped(f"  {label:<12}{text}", indent=12) for label, text in details.items() if text)
    return "\n".join([wrapped(heading), *lines])
