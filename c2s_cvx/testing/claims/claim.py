"""What a claim is, and how one is verified."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
from hypothesis.strategies import SearchStrategy
from numpy.typing import ArrayLike

from c2s_cvx._support.validation import choice, count
from c2s_cvx.status import ConvergenceWarning
from c2s_cvx.testing import seeded

EXAMPLES = 20  # enough to catch every mutant of the tests, in seconds


@dataclass(frozen=True)
class Comparison:
    """A computed value against a claimed one.

    Parameters
    ----------
    what : str
        What was computed, for the report.
    computed, claimed : float
    relation : {"<=", ">=", "=", ">"}
    scale : float
        The margin is taken relative to this, or by default to the larger value.
    tolerance : float
        How far the margin may fall below 0.

    Examples
    --------
    >>> comparison = Comparison("the error", 1.0, "<=", 4.0)
    >>> comparison.holds, comparison.margin
    (True, 0.75)
    """

    what: str
    computed: float
    relation: str
    claimed: float
    scale: float = 0.0
    tolerance: float = 1e-9

    @property
    def margin(self) -> float:
        """The room to spare. An equality has none at best, and NaN has none at all."""
        computed = float(self.computed)
        claimed = float(self.claimed)
        if computed == claimed:
            return 0.0
        room = computed - claimed
        room = {"<=": -room, ">=": room, ">": room, "=": -abs(room)}[self.relation]
        if not math.isfinite(room):
            return 1.0 if room > 0 else -math.inf
        return room / (float(self.scale) or max(abs(computed), abs(claimed)))

    @property
    def holds(self) -> bool:
        return self.margin > 0 if self.relation == ">" else self.margin >= -self.tolerance

    def __str__(self) -> str:
        return f"{self.what}: computed {self.computed:.6g}, claimed {self.relation} {self.claimed:.6g}"


def worst_entry(
    what: str,
    computed: ArrayLike,
    relation: str,
    claimed: ArrayLike,
    scale: ArrayLike = 0.0,
    tolerance: float = 1e-9,
) -> Comparison:
    """Of the comparisons between two arrays, entry by entry, the one with the least margin."""
    entries = np.broadcast(computed, claimed, scale)
    comparisons = (Comparison(what, one, relation, other, size, tolerance) for one, other, size in entries)
    return min(comparisons, key=lambda comparison: comparison.margin)


Measure = Callable[[Any], Iterable[Comparison]]
Law = Callable[..., Iterable[Comparison]]
Cases = Callable[[str], SearchStrategy[Any]]


Kind = Literal["false", "misprint", "vacuous"]


@dataclass(frozen=True)
class Erratum:
    """What is wrong with a printed statement, and a small case that shows it.

    Parameters
    ----------
    printed : str
        What the paper says.
    counterexample : str
        The case, in words.
    compare : callable
        Gives a `Comparison` that fails on that case. For a vacuous statement, it is of what a reader would
        take the statement to promise.
    kind : {"false", "misprint", "vacuous"}
        A misprint is a slip that the paper itself gets right elsewhere. A vacuous statement is true, but
        promises nothing in such a case.
    cause : str
        Where the trouble comes from. Errata with the same cause count as one mistake.
    """

    printed: str
    counterexample: str
    compare: Callable[[], Comparison] = field(repr=False)
    kind: Kind = "false"
    cause: str = ""


@dataclass(frozen=True)
class Claim:
    """A true statement, as a property. With an `erratum`, it is the correction of a printed one.

    Parameters
    ----------
    name, source, statement : str
    measure : callable
        Takes a case, and yields a `Comparison` for everything that must hold of it.
    cases : callable
        Takes a loss's name, and gives a Hypothesis strategy for cases.
    losses : tuple of str
        The losses that the claim is about; none if the loss plays no part.
    erratum : Erratum, optional
    share : float
        The share of the examples that a slow claim runs.
    stored : tuple
        Cases that are hard or nearly tight, and run every time.

    Examples
    --------
    >>> from hypothesis.strategies import integers
    >>> def measure(n):
    ...     yield Comparison("n²", n**2, ">=", n)
    >>> Claim("squares", "my notes", "n² ≥ n.", measure, lambda loss: integers(-9, 9)).verify().verdict
    'holds'
    """

    name: str
    source: str
    statement: str
    measure: Measure = field(repr=False)
    cases: Cases = field(repr=False)
    losses: tuple[str, ...] = ()
    erratum: Erratum | None = None
    share: float = field(default=1.0, repr=False)
    stored: tuple[Any, ...] = field(default=(), repr=False)

    def verify(
        self, examples: int = EXAMPLES, seed: int = 0, loss: str | None = None, *, shrink: bool = True
    ) -> "Result":
        """Run the property on `examples` cases under each of its losses, and recompute any counterexample.

        Parameters
        ----------
        examples : int
        seed : int
            The same seed draws the same cases.
        loss : str, optional
            Only under this one of the claim's losses.
        shrink : bool
            Whether to look for a simpler case after a failure.

        Returns
        -------
        Result
        """
        examples = math.ceil(count("examples", examples) * self.share)
        count("seed", seed, 0)
        if loss is not None:
            choice(f"loss, for the claim {self.name!r},", loss, (*self.losses, None))
        result = Result(self, self.losses if loss is None else (loss,))
        began = time.perf_counter()
        try:
            with warnings.catch_warnings(action="error", category=ConvergenceWarning):
                if self.erratum:
                    result.counterexample = self.erratum.compare()
                for name in result.losses or ("squared",):
                    for case in self.stored:
                        if getattr(case, "loss", name) == name:
                            result.record(case)
                    seeded.run(result.record, self.cases(name), examples=examples, seed=seed, shrink=shrink)
        except Exception as error:  # a solver that gives up fails the claim, and the other claims still run
            result.failure = str(error) if isinstance(error, _Refuted) else f"{type(error).__name__}: {error}"
        else:
            result.case = None
            if result.worst is None:
                result.failure = "no example gave anything to compare"
            elif result.counterexample and result.counterexample.holds:
                result.failure = f"the counterexample refutes nothing ({result.counterexample})"
        result.seconds = time.perf_counter() - began
        return result


class _Refuted(AssertionError):
    pass


@dataclass
class Result:
    """What verifying a claim showed. Print it.

    Attributes
    ----------
    examples : int
        How many cases were measured.
    worst : Comparison
        The one that failed, or else the one with the least margin.
    counterexample : Comparison or None
        The erratum's, recomputed.
    failure : str or None
    case : object
        After a failure, `claim.measure(case)` repeats it.
    """

    claim: Claim
    losses: tuple[str, ...]
    examples: int = 0
    worst: Comparison | None = None
    counterexample: Comparison | None = None
    failure: str | None = None
    case: Any = None
    seconds: float = 0.0

    def record(self, case: Any) -> None:
        """Measure one case, and raise if it refutes the claim."""
        self.examples += 1
        self.case = case
        for comparison in self.claim.measure(case):
            if not comparison.holds:
                self.worst = comparison
                raise _Refuted(comparison)
            if self.worst is None or (self.worst.holds and comparison.margin < self.worst.margin):
                self.worst = comparison

    @property
    def passed(self) -> bool:
        """Whether the property held, and any counterexample still refutes what is printed."""
        return self.failure is None

    @property
    def verdict(self) -> str:
        """One of "holds" and "FAILED"; or, with an erratum, "false as printed", "misprint" or "vacuous"."""
        if not self.passed:
            return "FAILED"
        return self.claim.erratum.kind.replace("false", "false as printed") if self.claim.erratum else "holds"

    def __str__(self) -> str:
        claim = self.claim
        lines: dict[str, Any] = {"statement": claim.statement}
        if erratum := claim.erratum:
            example = f"{erratum.counterexample}\n    {self.counterexample or 'could not be computed'}"
            lines = {
                "printed": erratum.printed,
                "cause": erratum.cause,
                "example" if erratum.kind == "vacuous" else "counterexample": example,
                "correction": claim.statement,
            }
        lines |= {
            f"closest of {self.examples} examples": self.passed and self.worst,
            "failure": self.failure,
            "case": self.case is not None and repr(self.case),
        }
        details = "".join(f"\n  {label}: {text}" for label, text in lines.items() if text)
        return f"{claim.name} ({claim.source}): {self.verdict}{details}"


def claim(set_up: Law, name: str, source: str, statement: str, **options: Any) -> Callable[[Law], Claim]:
    """Turn a function that yields comparisons into a `Claim`. `set_up(law, case)` calls it on a case."""
    return lambda law: Claim(name, source, statement, partial(set_up, law), **options)


def chords(
    what: str, function: Callable[[Any], float], start: Any, end: Any, random: np.random.Generator
) -> Iterator[Comparison]:
    """A convex function is below its chords to `end` from `start` and from zero. A norm meets the second."""
    share = random.random()
    for first in (start, 0 * end):
        between = function(first + share * (end - first))
        yield Comparison(what, between, "<=", (1 - share) * function(first) + share * function(end))
