"""Running one case, and finding out what the failures have in common."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from c2s_cvx._support.validation import TooLargeError
from c2s_cvx.testing.cases.shrinking import shrink
from c2s_cvx.testing.crosschecks import running
from c2s_cvx.testing.crosschecks.findings import CrosscheckResult, Finding, Outcome
from c2s_cvx.testing.crosschecks.suites import Case
from c2s_cvx.testing.crosschecks.targets import Target
from c2s_cvx.testing.verdicts.checking import Judge
from c2s_cvx.testing.verdicts.report import Diagnosis

_SMALL_FEATURES, _SMALL_GROUPS = 3, 4  # a counterexample that can be worked through on paper
_SECOND_SEARCH = 40  # small drawn problems to try where shrinking gets stuck
_ZERO_PROBES = 3


@dataclass
class Examiner:
    """One solver under test."""

    solver: Any
    target: Target
    judge: Judge
    seed: int
    budget: int  # runs left for shrinking

    def attempt(self, case: Case, explain: bool = False) -> Finding:
        """Run and judge one case."""
        arguments = self.target.arguments(case)
        finding = answer = running.run(self.solver, self.target, arguments)
        if not isinstance(answer, Finding):
            finding = self.target.judge(case, arguments, answer, self.judge, explain)
        return replace(finding, case=case.name, arguments=arguments)

    def examine(self, result: CrosscheckResult, failures: list[tuple[Case, Finding]]) -> CrosscheckResult:
        """The result with a diagnosis and the smallest failure."""
        zeros = [case for case, finding in failures if _answered_zero(finding)][:_ZERO_PROBES]
        probes = [self.attempt(self.target.weakened(case), explain=True) for case in zeros]
        diagnosis = _likeliest((*result.failures, *probes))
        # Shrink the commonest kind of failure, from its first case, which is the plainest.
        outcome = Counter(finding.outcome for _, finding in failures).most_common(1)[0][0]
        case, finding = next(pair for pair in failures if pair[1].outcome == outcome)
        # A local minimum cannot be shrunk: a part of its problem has no known optimum.
        if outcome in (Outcome.TIMEOUT, Outcome.LOCAL_MINIMUM) or not self.budget:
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
        sizes = self.target.reducer(case).sizes(case.subject)
        groups = max((size for name, size in sizes.items() if name not in ("features", "rows")), default=0)
        return not case.is_own and (sizes["features"] > _SMALL_FEATURES or groups > _SMALL_GROUPS)

    def _shrink(self, case: Case, finding: Finding) -> tuple[Case, Finding, list[str]]:
        case, reducer = replace(case, optimum=None), self.target.reducer(case)
        least = min(finding.error / 2, 10 * self.judge.tolerance.tol)  # stay clear of the tolerance

        def fails(subject: Any) -> bool | None:
            nonlocal finding
            if self.budget <= 0 or not reducer.admits(subject):
                return None
            other = self.attempt(replace(case, subject=subject))
            self.budget = 0 if other.outcome == Outcome.TIMEOUT else self.budget - 1
            if _alike(other, finding) and other.error >= least:
                finding = other
                return True
            return False if other.outcome == Outcome.PASSED else None

        try:
            subject, needs = shrink(case.subject, reducer, fails)
        except TooLargeError:  # one of the user's own, with too many free weights to test its parts
            subject, needs = case.subject, []
        return replace(case, subject=subject), finding, needs


def _alike(new: Finding, old: Finding) -> bool:
    """The same outcome and, for an exception, the same type."""
    kinds = [finding.message.split(":")[1] for finding in (new, old) if finding.outcome == Outcome.EXCEPTION]
    return new.outcome == old.outcome and len(set(kinds)) < 2


def _answered_zero(finding: Finding) -> bool:
    report = finding.report
    return report is not None and (report.trivial or any(one.cause == "all zero" for one in report.diagnoses))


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
