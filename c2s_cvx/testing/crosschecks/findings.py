"""What `crosscheck` returns, and its counterexample as text, as Python and as a file."""

import math
import textwrap
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from c2s_cvx._support.text import printable, wrapped
from c2s_cvx.convex.objective.terms import Term
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.files.answers import answer_variables
from c2s_cvx.files.arrays import FilePath, write_versioned
from c2s_cvx.files.problems import SPLIT_SETTINGS, problem_variables
from c2s_cvx.losses import LOSSES, Loss
from c2s_cvx.penalties import Penalty
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem
from c2s_cvx.testing.cases.models import PAPER_EXTENSIONS, ROW_OPTIONS, arguments_of, declared
from c2s_cvx.testing.verdicts.report import Basis, Diagnosis, Report, Verdict, headed, tolerances

Arguments = dict[str, Any]

_MAX_PRINTED_LINES = 40  # of code: one screen
_MAX_LISTED = 10  # undecided cases; as many as the failures, by default
_SPREAD = "Excess over the best known point: median {:.2g}, nine in ten within {:.2g}, largest {:.2g}."
_SWITCHES = {
    "units far from 1": "unit_orders=0",
    "rows not sorted by group": "awkward_labels=False",
    "ids other than 0, 1, 2, ...": "awkward_labels=False",
    "a strength of 0": "zero_lambdas=False",
}


class UndecidedWarning(UserWarning):
    """Some of a cross-check's cases were proven neither right nor wrong."""


class Outcome(StrEnum):
    """How one run went."""

    PASSED = "passed"
    UNDECIDED = "undecided"
    SUBOPTIMAL = "suboptimal"
    INVALID = "invalid"
    ZERO = "zero"  # SPLIT's zero, where a better point is known
    LOCAL_MINIMUM = "local minimum"  # of SPLIT, far above a known optimum
    WRONG = "wrong"  # a gradient or a proximal operator
    EXCEPTION = "exception"
    TIMEOUT = "timeout"
    CHANGED_INPUTS = "changed inputs"


class Case(NamedTuple):
    """The `problem` is what shrinks. Any other argument is drawn from it and the seed.

    `optimum` is set where the global optimum of a SPLIT problem is known.
    """

    name: str
    problem: Any
    seed: int = 0
    optimum: float | None = None


@dataclass(frozen=True)
class Finding:
    """One run. `error` is its proven relative error, and `details` a traceback or a program's output."""

    outcome: Outcome
    message: str
    error: float = 0.0
    report: Report | None = field(default=None, repr=False)
    details: str = field(default="", repr=False)
    case: str = ""
    arguments: Arguments = field(default_factory=dict, repr=False, compare=False)
    source: Any = field(default=None, repr=False, compare=False)  # the `Case` of that name

    @property
    def failed(self) -> bool:
        return self.outcome not in (Outcome.PASSED, Outcome.UNDECIDED)


def file_variables(arguments: Arguments) -> dict[str, Any]:
    """A function's arguments as the variables of a file."""
    variables: dict[str, Any] = {}
    for name, value in arguments.items():
        if name == "problem":
            variables |= problem_variables(value)
        elif name == "point":
            variables |= answer_variables(value)
        else:
            variables[name] = float(value) if isinstance(value, int) else value
    return variables


@dataclass(frozen=True, repr=False)
class CrosscheckResult:
    """Every run, and the smallest failure found. Print it.

    Attributes
    ----------
    passed : bool
        Whether every case was proven right. Also the result's truth value.
    findings, failures, undecided : tuple of Finding
        One for each case that was run, out of `planned`; those that failed; those that could not be decided.
    diagnosis : Diagnosis or None
        The explanation that was confirmed on the most failing cases.
    smallest : Finding or None
        The shrunk failure. `counterexample` is its problem, and `code` the same as Python.
    needs : tuple of str
        The traits without which it does not fail.
    untested : tuple of str
        What the cases left out.
    """

    findings: tuple[Finding, ...]
    planned: int
    tol: float
    seed: int
    smallest: Finding | None = None
    needs: tuple[str, ...] = ()
    diagnosis: Diagnosis | None = None
    notes: tuple[str, ...] = ()
    untested: tuple[str, ...] = ()
    atol: float = 0.0

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.failed)

    @property
    def undecided(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.outcome == Outcome.UNDECIDED)

    @property
    def passed(self) -> bool:
        """No case failed, and none was left undecided."""
        return not (self.failures or self.undecided)

    @property
    def _reports(self) -> tuple[Report, ...]:
        """The report of `check` on each answer that got one."""
        return tuple(finding.report for finding in self.findings if finding.report is not None)

    @property
    def excesses(self) -> tuple[float, ...]:
        """How far each stationary SPLIT answer lies above the best known point, in rising order."""
        return tuple(
            sorted(each.excess or 0.0 for each in self._reports if each.verdict == Verdict.STATIONARY)
        )

    def __bool__(self) -> bool:
        """`passed`, so that `assert crosscheck(...)` can fail."""
        return self.passed

    @property
    def counterexample(self) -> Any:
        """The smallest failing problem, or None. For a gradient or a prox, the tuple of arguments."""
        if self.smallest is None:
            return None
        values = tuple(self.smallest.arguments.values())
        return values if len(values) > 1 else values[0]

    @property
    def code(self) -> str | None:
        """Python that defines the counterexample, as `problem` and any other arguments."""
        return None if self.smallest is None else as_code(self.smallest.arguments)

    def save(self, path: FilePath) -> None:
        """Write the counterexample as `.npz` or `.mat`, for `load_problem` or another language."""
        if self.smallest is None:
            raise ValueError("there is no counterexample to save: no case failed")
        write_versioned(path, file_variables(self.smallest.arguments))

    @property
    def summary(self) -> str:
        """The result in one line."""
        word = "passed" if self.passed else "FAILED" if self.failures else "INCONCLUSIVE"
        right = sum(finding.outcome == Outcome.PASSED for finding in self.findings)
        is_compared = any(report.basis == Basis.REFERENCE for report in self._reports)
        skipped = self.planned - len(self.findings)
        return (
            f"{word}: {right} {'agree with the reference' if is_compared else 'right'}, "
            f"{len(self.failures)} wrong, {len(self.undecided)} undecided"
            f"{f', {skipped} not run' if skipped else ''} of {self.planned} cases "
            f"({tolerances(self)}, seed = {self.seed})"
        )

    def __repr__(self) -> str:
        listed = self.failures + self.undecided[:_MAX_LISTED]
        lines = [self.summary, *(f"  {finding.case}: {finding.message}" for finding in listed)]
        if self.diagnosis:
            lines.append(f"\nDiagnosis: {self.diagnosis.description}")
        if self.excesses:
            lines.append(_SPREAD.format(*np.quantile(self.excesses, (0.5, 0.9, 1), method="nearest")))
        if self.passed:
            lines.append(f"Not tested: {'; '.join(self.untested)}.")
        lines += map("Note: {}".format, self.notes)
        text = wrapped("\n".join(lines))
        return f"{text}\n\n{self._describe(self.smallest)}" if self.smallest else text

    def _describe(self, smallest: Finding) -> str:
        worst = getattr(smallest.report, "worst", None)
        switches = ", ".join(sorted({_SWITCHES[trait] for trait in self.needs if trait in _SWITCHES}))
        details = {
            "worst": worst and worst.description,
            "needs": "; ".join(self.needs),
            "to skip": switches and f"If the solver does not claim that: {switches}",
        }
        code = as_code(smallest.arguments).rstrip()
        if code.count("\n") >= _MAX_PRINTED_LINES:
            code = wrapped(f"It is too long to print: {smallest.source.problem!r}. Save it instead.")
        output = textwrap.indent(printable(smallest.details), "  ")
        return "\n\n".join(
            filter(None, [headed(f"Smallest failure: {smallest.message}", details), output, code])
        )

    def to_dict(self) -> dict[str, Any]:
        """The result as plain values, for JSON."""

        def plain(finding: Finding, *others: str) -> dict[str, Any]:
            return _attributes(finding, "case", "outcome", "message", "error", *others)

        return _attributes(
            self, "passed", "tol", "atol", "seed", "planned", "notes", "untested", "excesses"
        ) | {
            "cases": len(self.findings),
            "failures": list(map(plain, self.failures)),
            "undecided": list(map(plain, self.undecided)),
            "diagnosis": self.diagnosis and vars(self.diagnosis),
            "counterexample": self.smallest
            and plain(self.smallest, "details") | _attributes(self, "needs", "code"),
        }


def as_code(arguments: dict[str, Any]) -> str:
    """Python that defines each of these names. Numbers keep every digit, and text is quoted."""
    from rich.pretty import pretty_repr

    imports: set[str] = set()

    def call(function: str, /, *positional: Any, **named: Any) -> Any:
        """What rich prints as this call."""
        items = [(None, value) for value in positional] + list(named.items())
        shown = [(name, written(value)) for name, value in items if value is not None]
        return type(function, (), {"__rich_repr__": lambda self: shown})()

    def written(value: Any) -> Any:
        match value:
            case Subproblem():
                return call("c2s.SplitProblem.subproblem", value.problem, value.block, **value.fixed)
            case HierarchicalProblem():
                return call("c2s.HierarchicalProblem", **_paper_arguments(value))
            case Problem():
                terms = {name: declared(value, term) for name, term in value.terms.items()}
                return call("c2s.Problem", **arguments_of(value) | {"terms": terms})
            case SplitProblem():
                return call("c2s.SplitProblem", **_split_arguments(value))
            case Term():
                options = _without_zeros(vars(value))
                return call("c2s.Term", options.pop("penalty", None), **options)
            case Loss() if value == LOSSES.get(value.name):
                return value.name
            case Penalty() | Loss():  # its parameters are taken to be its strength and its public attributes
                kind = type(value)
                if kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__:
                    imports.add(f"from {kind.__module__} import {kind.__name__}")
                public = {name: each for name, each in vars(value).items() if not name.startswith("_")}
                return call(kind.__name__, getattr(value, "strength", None), **public)
            case sparse.sparray():
                imports.add("from scipy.sparse import csr_array")
                return call("csr_array", (value.data, value.indices, value.indptr), shape=value.shape)
            case np.ndarray() if value.dtype.kind in "mM":
                return call("np.array", value.view(np.int64).tolist(), str(value.dtype))
            case np.ndarray():
                return call("np.array", value.tolist())
            case dict():
                return {key: written(item) for key, item in value.items()}
            case tuple() | list():
                return type(value)(map(written, value))
            case math.inf:
                return call("float", "inf")
        return value

    lines = [f"{name} = {pretty_repr(written(value))}" for name, value in arguments.items()]
    return "\n".join(["import numpy as np", "import c2s_cvx as c2s", *sorted(imports), "", *lines, ""])


def _without_zeros(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if np.ndim(value) or value}


def _attributes(owner: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}


def _paper_arguments(problem: HierarchicalProblem) -> dict[str, Any]:
    attribute, user = declared(problem, problem.terms["U"]).by
    rows = {
        "X": problem.X,
        "y": problem.y,
        "attribute": attribute,
        "user": user,
        "loss": problem.loss_function,
    }
    return rows | _without_zeros(_attributes(problem, "lambdas", *ROW_OPTIONS, *PAPER_EXTENSIONS.values()))


def _split_arguments(problem: SplitProblem) -> dict[str, Any]:
    arguments = _attributes(problem, "Xs", "ys", *SPLIT_SETTINGS, "loss", "sample_weight")
    if problem.rows.shared:  # one X, and a column for each task in the others
        columns = {name: np.transpose(arguments[name]) for name in ("ys", "sample_weight") if arguments[name]}
        return arguments | columns | {"Xs": problem.Xs[0]}
    return arguments
