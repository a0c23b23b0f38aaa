"""Running someone's solver over hard cases."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from statistics import mode
from typing import Any

from c2s_cvx._support.text import track
from c2s_cvx._support.validation import count, number
from c2s_cvx.convex.problem import Problem
from c2s_cvx.penalties import BUILT_IN
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.scopes import SplitScope
from c2s_cvx.testing.cases.shrinking import shrink
from c2s_cvx.testing.crosschecks.findings import CrosscheckResult, Finding, Outcome, UndecidedWarning
from c2s_cvx.testing.crosschecks.running import Program, run
from c2s_cvx.testing.crosschecks.targets import Case, Prox, Target, target_named
from c2s_cvx.testing.verdicts.bounds import DEFAULT_MAX_EXCESS, Tolerance
from c2s_cvx.testing.verdicts.checking import Judge
from c2s_cvx.testing.verdicts.reference import Reference
from c2s_cvx.testing.verdicts.report import Diagnosis

_MAX_EXPLAINED = 10  # failures; diagnosing one costs far more than judging it
_ZERO_PROBES = 3  # cases that were answered by zero, to run again with weaker penalties
_AT_EXAMPLES_SHAPE = ", at the example's shape"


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
    count("seed", seed, 0)
    count("max_shrinks", max_shrinks, 0)
    judge = Judge(Tolerance(number("tol", tol), atol, max_excess), reference=reference)
    if switches.get("exact_fits") and not atol:
        raise ValueError("exact_fits=True needs an atol: no error is small beside an optimum of 0")
    if atol or reference is not None:
        switches.setdefault("unit_orders", 0)

    cases = [Case(f"problems[{place}]", problem) for place, problem in enumerate(problems)]
    example = cases[0].subject if like is None and cases else like
    chosen = target_named(target, example, switches, judge)
    if reference is not None and type(chosen) is not Target:
        raise ValueError(f"reference applies to whole solvers, not to target {target!r}")
    if cases and isinstance(chosen, Prox):
        raise ValueError("problems does not apply to a proximal operator, which takes none")
    kind = SplitProblem if isinstance(chosen.suite.scope, SplitScope) else Problem
    for case in cases:
        if not isinstance(case.subject, kind):
            raise ValueError(f"{case.name} must be a {kind.__name__}, not {type(case.subject).__name__}")
    suite = chosen.suite
    recipes = [*(suite.named(seed) if catalogue else ()), *suite.drawn(examples, seed)]
    planned = len(cases) + len(recipes)
    if not planned:
        raise ValueError("there is nothing to run: examples is 0 and catalogue is off")

    built = (
        _case(chosen, name, recipe, example) for name, recipe in recipes
    )  # only as far as the search goes
    runs = list(_search(solver, chosen, track(chain(cases, built), planned, "Cross-checking"), max_failures))
    findings = tuple(finding for _, finding in runs)
    remarks = Counter(finding.report.reason for finding in findings if finding.report is not None)
    result = CrosscheckResult(
        findings,
        planned,
        judge.tolerance.tol,
        seed,
        notes=tuple(note for note, times in remarks.items() if note and 2 * times > len(findings)),
        untested=_untested(chosen, [case for case, _ in runs], catalogue),
        atol=judge.tolerance.atol,
    )
    failures = [(case, finding) for case, finding in runs if finding.failed]
    if failures:
        zeros = [case for case, finding in failures if _is_zero(finding)][:_ZERO_PROBES]
        probes = [_attempt(solver, chosen, _weakened(case), explain=True) for case in zeros]
        result = replace(result, diagnosis=_likeliest([*result.failures, *probes]))
        return _with_smallest(result, solver, chosen, failures, max_shrinks)
    if result.undecided:
        warnings.warn(result.summary, UndecidedWarning, stacklevel=2)
    return result


def _case(target: Target, name: str, recipe: Any, example: Any) -> Case:
    """The recipe's case, at the example's shape if the user's own penalty or reference fits no other."""
    is_users_model = isinstance(example, Problem) and (
        target.judge.reference
        or any(
            term.penalty and type(term.penalty) not in BUILT_IN.values() for term in example.terms.values()
        )
    )
    if not is_users_model:
        return Case(name, recipe.build(), recipe.seed, getattr(recipe, "optimum", None))
    with suppress(Exception):  # the user's code may raise anything
        case = Case(name, recipe.build(), recipe.seed)
        target.require(case)
        return case
    shape = example.terms[target.term.name].shape if isinstance(target, Prox) and target.term else example
    return Case(name + _AT_EXAMPLES_SHAPE, replace(recipe, shape=shape).build(), recipe.seed)


def _attempt(solver: Any, target: Target, case: Case, explain: bool = False) -> Finding:
    """Run and judge one case."""
    arguments = target.arguments(case)
    answer = run(solver, arguments, target.shapes(arguments))
    finding = answer if isinstance(answer, Finding) else target.finding(case, arguments, answer, explain)
    return replace(finding, case=case.name, arguments=arguments)


def _search(
    solver: Any, target: Target, cases: Iterable[Case], max_failures: int
) -> Iterator[tuple[Case, Finding]]:
    """A finding for each case in turn, until enough have failed or one runs out of time."""
    failures = 0
    for case in cases:
        finding = _attempt(solver, target, case, explain=failures < _MAX_EXPLAINED)
        yield case, finding
        failures += finding.failed
        if failures == max_failures or finding.outcome == Outcome.TIMEOUT:
            break


def _untested(target: Target, cases: list[Case], catalogue: bool) -> tuple[str, ...]:
    """What the cases leave out."""
    sizes = [target.suite.reducer.sizes(case.subject) for case in cases]
    largest = [
        f"{max(each[name] for each in sizes):,} {name}" for name in ("features", "rows") if name in sizes[0]
    ]
    is_local = type(target) is Target and isinstance(cases[0].subject, SplitProblem)
    gaps = {
        f"more than {' or '.join(largest)}": True,
        "shapes that the model does not fit": any(case.name.endswith(_AT_EXAMPLES_SHAPE) for case in cases),
        "poor local minima": is_local and all(case.optimum is None for case in cases),
        "the named cases": not catalogue,
    } | target.suite.gaps
    return tuple(filter(gaps.get, gaps))


def _is_zero(finding: Finding) -> bool:
    report = finding.report
    return report is not None and (report.trivial or any(one.cause == "all zero" for one in report.diagnoses))


def _weakened(case: Case) -> Case:
    """The case with penalties so weak that a solver which averages the loss does not answer zero."""
    problem = case.subject
    if isinstance(problem, Problem):
        rows = problem.n_rows
        strengths = problem.strengths
    else:
        rows = len(problem.rows.y)
        strengths = {"A": problem.lambda1, "B": problem.lambda2, "H": problem.eta}
    weaker = problem.replace(strengths={name: each / (2 * rows) for name, each in strengths.items()})
    return Case(f"{case.name}, with weaker penalties", weaker, case.seed)


def _likeliest(findings: list[Finding]) -> Diagnosis | None:
    """The cause that is confirmed on most of the suboptimal answers."""
    wrong: Any = [
        each for each in findings if each.failed and each.report is not None and each.report.diagnosis
    ]
    # Answers of zero say little, so they count only if there is nothing else.
    wrong = [finding for finding in wrong if not _is_zero(finding)] or wrong
    if not wrong:
        return None
    by_cause: dict[str, dict[str, Diagnosis]] = {}
    for finding in wrong:
        for diagnosis in finding.report.diagnoses:
            by_cause.setdefault(diagnosis.cause, {})[finding.case] = diagnosis
    confirmed = max(by_cause.values(), key=len, default={})
    if 2 * len(confirmed) <= len(wrong):
        return Diagnosis(
            "unconverged",
            "No nearby problem fits most of its wrong answers. It looks unconverged, or it mishandles "
            "what the failing cases have in common.",
        )

    case, first = next(iter(confirmed.items()))
    text = f"{first.description} Confirmed on {len(confirmed)} of {len(wrong)} cases, such as {case!r}."
    factors = [diagnosis.factors for diagnosis in confirmed.values() if diagnosis.factors]
    for name in sorted(set().union(*factors)):
        values = [each.get(name, 1.0) for each in factors]
        if f"{min(values):.3g}" != f"{max(values):.3g}":
            text += (
                f" The factor on {name} varies between cases, from {min(values):.3g} to {max(values):.3g}."
            )
    return replace(first, description=text)


def _with_smallest(
    result: CrosscheckResult, solver: Any, target: Target, failures: list[tuple[Case, Finding]], budget: int
) -> CrosscheckResult:
    """Shrink the commonest kind of failure in at most `budget` runs, from its first case, the plainest."""
    outcome = mode(finding.outcome for _, finding in failures)
    case, original = next(pair for pair in failures if pair[1].outcome == outcome)
    # A local minimum cannot be shrunk: a part of its problem has no known optimum.
    if outcome in (Outcome.TIMEOUT, Outcome.LOCAL_MINIMUM) or not budget:
        return replace(result, smallest=original)
    least = min(original.error / 2, 10 * result.tol)  # stay clear of the tolerance
    latest = original

    def fails(subject: Any) -> bool | None:
        nonlocal budget, latest
        smaller = Case(case.name, subject, case.seed)
        try:
            if not (budget and target.suite.reducer.admits(subject)):
                return None
            target.require(smaller)
            finding = _attempt(solver, target, smaller)
        except Exception:  # the user's penalty or reference does not fit it, or it is too large to judge
            return None
        budget = 0 if finding.outcome == Outcome.TIMEOUT else budget - 1
        # An exception must stay of its type, which its message names.
        is_alike = (
            outcome != Outcome.EXCEPTION or finding.message.split(":")[1] == original.message.split(":")[1]
        )
        if finding.outcome == outcome and is_alike and finding.error >= least:
            latest = finding
            return True
        return False if finding.outcome == Outcome.PASSED else None

    subject, needs = shrink(case.subject, target.suite.reducer, fails)
    again = _attempt(solver, target, Case(case.name, subject, case.seed), explain=True)
    if again.failed:
        return replace(result, smallest=again, needs=tuple(needs))
    note = "The smallest failure passed when run again: the solver is random, or keeps state."
    return replace(result, smallest=latest, needs=tuple(needs), notes=(*result.notes, note))
