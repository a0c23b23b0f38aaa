"""What `check` returns."""

import textwrap
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from math import inf, nan
from typing import Any

from c2s_cvx._support.text import printable


class Verdict(StrEnum):
    """What has been proven about an answer. "undecided" means that the bounds straddle the tolerance."""

    OPTIMAL = "optimal"
    STATIONARY = "stationary"
    SUBOPTIMAL = "suboptimal"
    UNDECIDED = "undecided"
    INVALID = "invalid"

    @classmethod
    def of(cls, low: float | Fraction, high: float | Fraction, tol: float) -> "Verdict":
        """The verdict that these bounds on the suboptimality prove."""
        return cls.OPTIMAL if high <= tol else cls.SUBOPTIMAL if low > tol else cls.UNDECIDED


@dataclass(frozen=True)
class Violation:
    """The group of coefficients furthest from optimal. Changing it alone gains `gain` of the objective.

    `index` is a feature for "theta" and "P", a column for "U", and None for one of SPLIT's blocks.
    """

    block: str
    index: int | None
    gain: float
    description: str


@dataclass(frozen=True)
class Diagnosis:
    """A mistake that explains an answer: a certificate shows it optimal for the problem so changed.

    `cause` is a short, stable name. `lambdas` is set if the penalties are all that changed.
    """

    cause: str
    description: str
    lambdas: tuple[float, ...] | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """A verdict, its proof and, for a wrong answer, the likely cause. Print it.

    `suboptimality` holds proven bounds (low, high) on objective / optimum − 1, and `optimum` on the
    optimum. For a whole SPLIT answer, the first bounds the share of the objective that any one block could
    gain, and `excess` is objective / `best_objective` − 1. `diagnoses` lists every confirmed explanation.
    """

    verdict: Verdict
    tol: float
    suboptimality: tuple[float, float] = (0.0, inf)
    objective: float = nan
    optimum: tuple[float, float] | None = None
    reason: str | None = None
    worst: Violation | None = None
    diagnoses: tuple[Diagnosis, ...] = ()
    implied_lambdas: tuple[float, ...] | None = None
    best_objective: float | None = None
    excess: float | None = None
    trivial: bool = False  # a SPLIT answer of zero, where a better point is known
    exact_bounds: tuple[Fraction | float, Fraction | float] | None = field(default=None, compare=False)

    @property
    def passed(self) -> bool:
        """Whether the answer is proven optimal, or stationary and not a zero that can be beaten."""
        return self.verdict in (Verdict.OPTIMAL, Verdict.STATIONARY) and not self.trivial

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
        if self.trivial:
            return f"{self.verdict}, but zero: its objective is {self.excess:.3g} above that of a known point"
        low, high = (f"{bound:.3g}" for bound in self.suboptimality)
        amount = f"at most {high}" if self.passed else low if low == high else f"between {low} and {high}"
        claim = (
            f"{amount} above the optimum"
            if self.optimum
            else f"one block alone can lower the objective by {amount}"
        )
        proof = ", in exact arithmetic" if self.exact_bounds else ""
        return f"{self.verdict}: {claim} (relative; tol = {self.tol:g}){proof}"

    def __repr__(self) -> str:
        lines = {}
        if self.verdict != Verdict.INVALID:
            lines = {
                "objective": f"{self.objective:.12g}",
                "optimum": self.optimum and f"between {self.optimum[0]:.12g} and {self.optimum[1]:.12g}",
                "best known": self.excess is not None
                and f"{self.best_objective:.12g} (excess {self.excess:.3g})",
                "worst": self.worst and self.worst.description,
                "diagnosis": self.diagnosis,
                "note": self.reason,
            }
        return "\n".join([printable(self.summary), *(labelled(*line) for line in lines.items() if line[1])])

    def explained(self, diagnoses: list[Diagnosis]) -> "Report":
        """This report with these diagnoses, and the penalties that the first of them imply."""
        implied = next((diagnosis.lambdas for diagnosis in diagnoses if diagnosis.lambdas), None)
        return replace(self, diagnoses=tuple(diagnoses), implied_lambdas=implied)

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values, for JSON."""
        document = {**asdict(self), "passed": self.passed, "diagnosis": self.diagnosis}
        document["exact"] = document.pop("exact_bounds") is not None
        return document


def labelled(label: str, text: Any) -> str:
    """An indented, wrapped line of a report."""
    return textwrap.fill(
        printable(text),
        100,
        initial_indent=f"  {label:<12}",
        subsequent_indent=" " * 14,
        break_long_words=False,
    )


def triple(values: Any) -> str:
    """Penalties as text."""
    return f"({', '.join(f'{value:.6g}' for value in values)})"
