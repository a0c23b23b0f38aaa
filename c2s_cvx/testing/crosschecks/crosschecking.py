"""Running someone's solver over hard cases, and shrinking what fails."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from c2s_cvx._support.progress import track
from c2s_cvx._support.validation import choice, count, number
from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.convex.separation import SeparableError, require_minimiser
from c2s_cvx.testing.cases.shrinking import shrink
from c2s_cvx.testing.crosschecks import running
from c2s_cvx.testing.crosschecks.findings import CrosscheckResult, Finding, Outcome, UndecidedWarning
from c2s_cvx.testing.crosschecks.program import Program
from c2s_cvx.testing.crosschecks.prox_targets import Prox
from c2s_cvx.testing.crosschecks.targets import BlockUpdate, Case, Gradient, Solver, Target
from c2s_cvx.testing.verdicts.report import Diagnosis

TARGETS: dict[str, Callable[[dict[str, Any]], Target]] = {
    "hierarchical": partial(Solver, "hierarchical"),
    "split": partial(Solver, "split"),
    **{f"split-{block}": partial(BlockUpdate, block) for block in "ABH"},
    "gradient": partial(Gradient, "hierarchical"),
    "split-gradient": partial(Gradient, "split"),
    **{f"prox-{block}": partial(Prox, block) for block in ("theta", "P", "U", "split")},
}
_SMALL = {"features": 3, "tasks": 4}
_MAX_EXPLAINED = 10
_SECOND_SEARCH = 40


def crosscheck(
    solver: Callable[..., Any] | Program,
    tol: float = 1e-6,
    seed: int = 0,
    *,
    target: str = "hierarchical",
    examples: int = 60,
    catalogue: bool = True,
    max_failures: int = 10,
    max_shrinks: int = 300,
    **switches: Any,
) -> CrosscheckResult:
    """Run a solver on the named hard cases and on `examples` drawn problems, and shrink a failure.

    `solver` is a function or a `Program`, and `target` says what it computes:

    - "hierarchical": problem → (θ, P, U); "split": problem → (A, B, H)
    - "split-A", "split-B", "split-H": subproblem → that block
    - "gradient", "split-gradient": (problem, three blocks) → the loss's three gradients
    - "prox-theta", "prox-P", "prox-U": (z, threshold) → x; "prox-split": (z, threshold, p, r) → x

    By default the problems are the papers' own. The `switches` of `hierarchical_problems` and
    `split_problems` widen or narrow them. A wrong answer, an exception and a changed input each fail.
    The search stops at `max_failures`, and shrinking after `max_shrinks` more runs.
    """
    if not (callable(solver) or isinstance(solver, Program)):
        raise ValueError(f"solver must be a function or a Program, not {type(solver).__name__}")
    choice("target", target, TARGETS)
    count("max_failures", max_failures)
    count("examples", examples, 0)
    session = _Session(
        solver,
        TARGETS[target](switches),
        number("tol", tol),
        count("seed", seed, 0),
        count("max_shrinks", max_shrinks, 0),
    )
    cases = [
        *(session.target.named_cases(seed) if catalogue else ()),
        *session.target.drawn_cases(examples, seed),
    ]
    if not cases:
        raise ValueError("there is nothing to run: examples is 0 and catalogue is off")
    findings: list[Finding] = []
    failures: list[tuple[Case, Finding]] = []
    for case in track(cases, len(cases), "Cross-checking"):
        findings.append(finding := session.attempt(case, explain=len(failures) < _MAX_EXPLAINED))
        if finding.failed:
            failures.append((case, finding))
        if len(failures) == max_failures or finding.outcome == Outcome.TIMEOUT:
            break
    remarks = (finding.report.reason for finding in findings if finding.report is not None)
    notes = [note for note, times in Counter(filter(None, remarks)).items() if 2 * times > len(findings)]
    result = CrosscheckResult(tuple(findings), len(cases), session.tol, seed, notes=tuple(notes))
    if failures:
        result = session.examine(result, failures)
    elif result.undecided:
        warnings.warn(result.summary, UndecidedWarning, stacklevel=2)
    return result


@dataclass
class _Session:
    solver: Any
    target: Target
    tol: float
    seed: int
    budget: int  # runs left for shrinking

    def attempt(self, case: Case, explain: bool = False) -> Finding:
        arguments = self.target.arguments(case)
        finding = answer = running.run(self.solver, self.target, arguments)
        if not isinstance(answer, Finding):
            finding = self.target.judge(arguments, answer, self.tol, explain)
        return replace(finding, case=case.name, arguments=arguments)

    def examine(self, result: CrosscheckResult, failures: list[tuple[Case, Finding]]) -> CrosscheckResult:
        """The result with a diagnosis and the smallest failure."""
        zeros = [case for case, finding in failures if _answered_zero(finding)][:3]
        probes = [self.attempt(self.target.weakened(case), explain=True) for case in zeros]
        diagnosis = _likeliest((*result.failures, *probes))
        # Shrink the commonest kind of failure, from its first case, which is the plainest.
        outcome = Counter(finding.outcome for _, finding in failures).most_common(1)[0][0]
        case, finding = next(pair for pair in failures if pair[1].outcome == outcome)
        if outcome == Outcome.TIMEOUT or not self.budget:
            return replace(result, smallest=finding, diagnosis=diagnosis)
        self.budget -= (reserve := self.budget // 3)
        case, finding, needs = self._shrink(case, finding)
        self.budget += reserve
        if self._oversize(case):  # removing parts can get stuck where a fresh, small problem fails too
            for fresh in self.target.drawn_cases(min(_SECOND_SEARCH, self.budget // 2), self.seed + 1, True):
                self.budget -= 1
                if _alike(other := self.attempt(fresh), finding):
                    case, finding, needs = self._shrink(fresh, other)
                    break
        notes = result.notes
        if (again := self.attempt(case, explain=True)).failed:
            finding = again
        else:
            notes += ("The smallest failure passed when run again: the solver is random, or keeps state.",)
        return replace(result, smallest=finding, needs=tuple(needs), diagnosis=diagnosis, notes=notes)

    def _oversize(self, case: Case) -> bool:
        sizes = self.target.reducer.sizes(case.subject)
        return any(sizes.get(name, 0) > size for name, size in _SMALL.items())

    def _shrink(self, case: Case, finding: Finding) -> tuple[Case, Finding, list[str]]:
        least = min(finding.error / 2, 10 * self.tol)  # stay clear of the tolerance

        def fails(subject: Any) -> bool | None:
            nonlocal finding
            if self.budget <= 0 or not _solvable(subject):
                return None
            other = self.attempt(replace(case, subject=subject))
            self.budget = 0 if other.outcome == Outcome.TIMEOUT else self.budget - 1
            if _alike(other, finding) and other.error >= least:
                finding = other
                return True
            return False if other.outcome == Outcome.PASSED else None

        subject, needs = shrink(case.subject, self.target.reducer, fails)
        return replace(case, subject=subject), finding, needs


def _alike(new: Finding, old: Finding) -> bool:
    """The same outcome and type of exception, with no slide to an optimum of 0, which convicts anyone."""
    kinds = [finding.message.split(":")[1] for finding in (new, old) if finding.outcome == Outcome.EXCEPTION]
    return new.outcome == old.outcome and len(set(kinds)) < 2 and _fits_exactly(new) <= _fits_exactly(old)


def _fits_exactly(finding: Finding) -> bool:
    report = finding.report
    return report is not None and report.optimum is not None and report.optimum[0] <= 1e-12 * report.objective


def _answered_zero(finding: Finding) -> bool:
    report = finding.report
    return report is not None and (report.trivial or any(one.cause == "all zero" for one in report.diagnoses))


def _solvable(subject: Any) -> bool:
    try:
        if isinstance(subject, HierarchicalProblem):
            require_minimiser(subject)
    except SeparableError:
        return False
    return True


def _likeliest(findings: Iterable[Finding]) -> Diagnosis | None:
    """The cause that is confirmed on most of the suboptimal answers."""
    explained = [
        (finding.case, finding.report.diagnoses)
        for finding in findings
        if finding.report is not None and finding.report.diagnosis and finding.failed
    ]
    # Answers of zero say little, so they count only if there is nothing else.
    explained = [pair for pair in explained if not pair[1] or pair[1][0].cause != "all zero"] or explained
    if not explained:
        return None
    votes = Counter(diagnosis.cause for _, diagnoses in explained for diagnosis in diagnoses)
    for cause, times in votes.most_common(1):
        if 2 * times > len(explained):
            case, found = next((case, one) for case, each in explained for one in each if one.cause == cause)
            basis = f"Confirmed on {times} of {len(explained)} cases, such as {case!r}."
            return replace(found, description=f"{found.description} {basis}")
    return Diagnosis(
        "unconverged",
        "No nearby problem fits most of its wrong answers. It looks unconverged, or it mishandles "
        "what the failing cases have in common.",
    )
