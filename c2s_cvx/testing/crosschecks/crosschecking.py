"""Running someone's solver over hard cases."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from c2s_cvx._support.progress import track
from c2s_cvx._support.validation import choice, count, number
from c2s_cvx.convex.problem import Problem
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.scopes import scope_like
from c2s_cvx.testing.crosschecks.examination import Examiner
from c2s_cvx.testing.crosschecks.findings import CrosscheckResult, Finding, Outcome, UndecidedWarning
from c2s_cvx.testing.crosschecks.program import Program
from c2s_cvx.testing.crosschecks.prox_targets import SplitProx, TermProx
from c2s_cvx.testing.crosschecks.suites import Case, ConvexSuite, SplitSuite
from c2s_cvx.testing.crosschecks.targets import BlockUpdate, Gradient, Solver, Target
from c2s_cvx.testing.verdicts.checking import Judge
from c2s_cvx.testing.verdicts.reference import Reference
from c2s_cvx.testing.verdicts.tolerance import DEFAULT_MAX_EXCESS, Tolerance

_MAX_EXPLAINED = 10  # failures; diagnosing one costs far more than judging it


def crosscheck(
    solver: Callable[..., Any] | Program,
    tol: float = 1e-6,
    seed: int = 0,
    *,
    like: Problem | SplitProblem | None = None,
    problems: Iterable[Problem | SplitProblem] = (),
    reference: Reference | None = None,
    target: str = "solver",
    atol: float = 0.0,
    max_excess: float = DEFAULT_MAX_EXCESS,
    examples: int = 60,
    catalogue: bool = True,
    max_failures: int = 10,
    max_shrinks: int = 300,
    **switches: Any,
) -> CrosscheckResult:
    """Run a solver on named hard cases and on drawn problems, and shrink a failure.

    Each answer is judged as `check` judges it. A wrong answer, an exception and a changed input each fail.

    Parameters
    ----------
    solver : callable or Program
        By default it takes a problem, and returns a point or a solution.
    tol, atol : float
        As for `check`. An absolute tolerance means nothing across units, so with one `unit_orders` is 0
        unless given.
    seed : int
        The same seed gives the same cases.
    like : Problem or SplitProblem, optional
        An example. The cases have its terms, its nesting, its intercepts and its loss, with other sizes and
        numbers. By default it is the first of `problems`, or else the paper's hierarchical model.
    problems : iterable of problems
        Your own, which run first.
    reference : callable, optional
        As for `check`. Your model need not be the same in all units, so `unit_orders` is 0 unless given.
    target : str
        What `solver` computes.

        - "solver" (also "hierarchical"), "split": problem → point
        - "gradient", "split-gradient": (problem, point) → the loss's gradient. The point of a
          `HierarchicalProblem` or a `SplitProblem` comes as three arguments.
        - "prox-" and a term's name: (z, threshold) → x; "prox-split": (z, threshold, p, r) → x
        - "split-A", "split-B", "split-H": subproblem → that block
    max_excess : float
        For SPLIT: how far above the optimum an answer may be, on the cases where that is known.
    examples : int
        How many problems to draw.
    catalogue : bool
        Whether to run the named cases.
    max_failures : int
        The search stops after this many.
    max_shrinks : int
        Further runs to spend on making a failure small.
    **switches
        Those of `testing.problems` and `testing.split_problems`, which widen or narrow the cases.

    Returns
    -------
    CrosscheckResult

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> lasso = c2s.Problem([[1.0]], [1.0], {"w": c2s.Term(c2s.penalties.L1(1.0))})
    >>> def halved_loss(problem):
    ...     return c2s.solve(problem.replace(sample_weight=0.5))
    >>> crosscheck(halved_loss, like=lasso, max_failures=2, max_shrinks=0).diagnosis.cause
    'half loss'
    """
    if not (callable(solver) or isinstance(solver, Program)):
        raise ValueError(f"solver must be a function or a Program, not {type(solver).__name__}")
    if not isinstance(catalogue, bool):
        raise ValueError("catalogue must be True or False. To run your own problems, pass problems=[...]")
    if not isinstance(problems, Iterable):
        raise ValueError(f"problems must be a list of problems, not {type(problems).__name__}")
    count("max_failures", max_failures)
    count("examples", examples, 0)
    judge, problems = (
        Judge(Tolerance(number("tol", tol), atol, max_excess), reference=reference),
        list(problems),
    )
    if switches.get("exact_fits") and not atol:
        raise ValueError("exact_fits=True needs an atol: no error is small beside an optimum of 0")
    if atol or reference is not None:
        switches.setdefault("unit_orders", 0)
    chosen = _target(target, next(iter(problems), None) if like is None else like, switches)
    if reference is not None and type(chosen) is not Solver:
        raise ValueError(f"reference applies to whole solvers, not to target {target!r}")
    examiner = Examiner(solver, chosen, judge, count("seed", seed, 0), count("max_shrinks", max_shrinks, 0))
    cases = [
        *(chosen.own_case(f"problems[{place}]", problem) for place, problem in enumerate(problems)),
        *(chosen.named_cases(seed) if catalogue else ()),
        *chosen.drawn_cases(examples, seed),
    ]
    if not cases:
        raise ValueError("there is nothing to run: examples is 0 and catalogue is off")
    findings, failures = _search(examiner, cases, max_failures)
    remarks = Counter(finding.report.reason for finding in findings if finding.report is not None)
    result = CrosscheckResult(
        tuple(findings),
        len(cases),
        judge.tolerance.tol,
        seed,
        notes=tuple(note for note, times in remarks.items() if note and 2 * times > len(findings)),
        untested=(*_beyond(chosen, cases), *["the named cases"] * (not catalogue), *chosen.untested()),
        atol=judge.tolerance.atol,
    )
    if failures:
        return examiner.examine(result, failures)
    if result.undecided:
        warnings.warn(result.summary, UndecidedWarning, stacklevel=2)
    return result


def _target(name: str, example: Any, switches: dict[str, Any]) -> Target:
    split_targets = ("split", "split-gradient", "split-A", "split-B", "split-H")
    if name in split_targets or isinstance(example, SplitProblem):
        choice("target", name, ("solver", "gradient", "prox-split", *split_targets))
        if name == "prox-split":
            return SplitProx({"p": example.p, "q": example.q} | switches)
        suite = SplitSuite(example, switches)
        if name in ("solver", "split"):
            return Solver(suite)
        return Gradient(suite) if name.endswith("gradient") else BlockUpdate(suite, name[-1])
    proxes = {f"prox-{term.name}": term for term in scope_like(example, {}).model.terms if term.penalty}
    choice("target", name, ("solver", "hierarchical", "gradient", *proxes, *split_targets, "prox-split"))
    if name.startswith("prox-"):
        return TermProx(proxes[name], switches) if name in proxes else SplitProx(switches)
    return (Gradient if name == "gradient" else Solver)(ConvexSuite(example, switches))


def _search(
    examiner: Examiner, cases: list[Case], max_failures: int
) -> tuple[list[Finding], list[tuple[Case, Finding]]]:
    findings: list[Finding] = []
    failures: list[tuple[Case, Finding]] = []
    for case in track(cases, len(cases), "Cross-checking"):
        findings.append(finding := examiner.attempt(case, explain=len(failures) < _MAX_EXPLAINED))
        if finding.failed:
            failures.append((case, finding))
        if len(failures) == max_failures or finding.outcome == Outcome.TIMEOUT:
            break
    return findings, failures


def _beyond(target: Target, cases: list[Case]) -> list[str]:
    """The sizes that no case exceeds, and the local minima that none can judge."""
    sizes = [target.reducer(case).sizes(case.subject) for case in cases]
    largest = {name: max(each.get(name, 0) for each in sizes) for name in ("features", "rows")}
    beyond = ["more than " + " or ".join(f"{size:,} {name}" for name, size in largest.items() if size)]
    is_local = type(target) is Solver and isinstance(cases[0].subject, SplitProblem)
    return beyond + ["poor local minima"] * (is_local and all(case.optimum is None for case in cases))
