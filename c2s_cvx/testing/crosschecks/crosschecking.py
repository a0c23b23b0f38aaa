"""Running someone's solver over hard cases."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from statistics import mode
from typing import Any

from c2s_cvx._support.text import track
from c2s_cvx._support.validation import count, number, require_kind
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import as_loss
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing import seeded, strategies
from c2s_cvx.testing.cases.catalogue import problem_cases, split_cases
from c2s_cvx.testing.cases.models import scaled_strengths
from c2s_cvx.testing.cases.scopes import Scope, SplitScope, scope_like
from c2s_cvx.testing.cases.shrinking import shrink
from c2s_cvx.testing.crosschecks.findings import Case, CrosscheckResult, Finding, Outcome, UndecidedWarning
from c2s_cvx.testing.crosschecks.running import Program
from c2s_cvx.testing.crosschecks.targets import SPLIT_TARGETS, Target, target_kind
from c2s_cvx.testing.verdicts.bounds import DEFAULT_MAX_EXCESS, Tolerance
from c2s_cvx.testing.verdicts.checking import Judge
from c2s_cvx.testing.verdicts.convex_check import Reference
from c2s_cvx.testing.verdicts.report import Diagnosis

_MAX_EXPLAINED = 10  # failures; diagnosing one costs far more than judging it
_ZERO_PROBES = 3  # cases that were answered by zero, to run again with weaker penalties
_STRIDE = 3  # Hypothesis follows a draw with several near copies, which would waste a slow solver's time
_AT_EXAMPLES_SHAPE = ", at the example's shape"
_LEFT_OUT = {  # by each switch that is off
    "exact_fits": "exact fits",
    "sample_weights": "sample weights",
    "offset": "an offset",
    "unit_orders": "units far from 1",
    "condition_orders": "badly conditioned columns",
    "zero_lambdas": "strengths of 0",
    "infinite_lambdas": "infinite strengths",
    "extensions": "added scales and ridges",
    "awkward_labels": "shuffled rows and awkward ids",
}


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
    example: Any = cases[0].problem if like is None and cases else like
    is_split = isinstance(example, SplitProblem) or target in SPLIT_TARGETS
    kind = SplitProblem if is_split else Problem
    for case in cases:
        require_kind(case.name, case.problem, kind)
    scope = scope_like(example, switches, kind)
    chosen = target_kind(target, scope)(target, solver, judge)
    if reference is not None and type(chosen) is not Target:
        raise ValueError(f"reference applies to whole solvers, not to target {target!r}")
    named = (split_cases if is_split else problem_cases)(scope, switches, seed) if catalogue else ()
    recipes = [*named, *_drawn(scope, examples, seed)]
    planned = len(cases) + len(recipes)
    if not planned:
        raise ValueError("there is nothing to run: examples is 0 and catalogue is off")

    # Each is built only if the search gets that far.
    built = (
        _case(name, recipe, place, example, reference) for place, (name, recipe) in enumerate(recipes, seed)
    )
    findings = tuple(_search(chosen, track(chain(cases, built), planned, "Cross-checking"), max_failures))
    remarks = Counter(getattr(finding.report, "reason", None) for finding in findings)
    result = CrosscheckResult(
        findings,
        planned,
        judge.tolerance.tol,
        seed,
        notes=tuple(note for note, times in remarks.items() if note and 2 * times > len(findings)),
        untested=_untested(chosen, scope, [finding.source for finding in findings], catalogue),
        atol=judge.tolerance.atol,
    )
    if result.failures:
        zeros = [finding.source for finding in result.failures if _is_zero(finding)][:_ZERO_PROBES]
        probes = [chosen.attempt(_weakened(case), explain=True) for case in zeros]
        result = replace(result, diagnosis=_likeliest([*result.failures, *probes]))
        return _with_smallest(result, chosen, scope, max_shrinks)
    if result.undecided:
        warnings.warn(result.summary, UndecidedWarning, stacklevel=2)
    return result


@lru_cache(16)  # a test suite checks many solvers on the same draws
def _drawn(scope: Scope, examples: int, seed: int) -> list[tuple[str, Any]]:
    strategy: Any = strategies.split_recipes if isinstance(scope, SplitScope) else strategies.problem_recipes
    recipes = seeded.sample(strategy(scope), _STRIDE * examples, seed)[::_STRIDE]
    return [(f"drawn {place}", recipe) for place, recipe in enumerate(recipes, 1)]


def _case(name: str, recipe: Any, seed: int, example: Any, reference: Reference | None) -> Case:
    """The recipe's case, at the example's shape if the user's own penalty or reference fits no other."""
    try:
        problem = recipe.build()
        _require_fit(problem, reference)
    except Exception:  # the user's code may raise anything
        if not isinstance(example, Problem):
            raise
        return Case(name + _AT_EXAMPLES_SHAPE, replace(recipe, shape=example).build(), seed)
    return Case(name, problem, seed, getattr(recipe, "optimum", None))


def _require_fit(problem: Problem, reference: Reference | None) -> None:
    """Raise if the user's model does not fit the problem's shape. A problem has tried its own penalties."""
    for variable in reference(problem).variables() if reference else ():
        term = problem.terms.get(variable.name())
        if term and variable.size != term.size:
            raise ValueError(f"reference: variable {variable.name()!r} does not have its term's shape")


def _search(target: Target, cases: Iterable[Case], max_failures: int) -> Iterator[Finding]:
    """A finding for each case in turn, until enough have failed or one runs out of time."""
    failures = 0
    for case in cases:
        finding = target.attempt(case, explain=failures < _MAX_EXPLAINED)
        yield finding
        failures += finding.failed
        if failures == max_failures or finding.outcome == Outcome.TIMEOUT:
            break


def _untested(target: Target, scope: Any, cases: list[Case], catalogue: bool) -> tuple[str, ...]:
    """What the cases leave out."""
    is_split = isinstance(scope, SplitScope)
    features = max(case.problem.n_features for case in cases)
    rows = max(_count_rows(case.problem) for case in cases)
    gaps = {
        f"more than {features:,} features or {rows:,} rows": True,
        "shapes that the model does not fit": any(case.name.endswith(_AT_EXAMPLES_SHAPE) for case in cases),
        "poor local minima": is_split and type(target) is Target and not any(case.optimum for case in cases),
        "the named cases": not catalogue,
        f"losses other than {as_loss(scope.loss).name}": True,
    } | {words: not getattr(scope, switch, True) for switch, words in _LEFT_OUT.items()}
    if not is_split:
        gaps |= {
            f"strengths below {scope.min_fraction:g} of lambda_max": True,
            "groups with rows of their own": scope.model.shared_rows,
            "a matrix Y": scope.max_outputs == 1,
            "dense X" if scope.model.sparse else "sparse X": True,
        }
    return tuple(filter(gaps.get, gaps))


def _is_zero(finding: Finding) -> bool:
    report = finding.report
    return report is not None and (report.trivial or any(one.cause == "all zero" for one in report.diagnoses))


def _count_rows(problem: Problem | SplitProblem) -> int:
    return problem.n_rows if isinstance(problem, Problem) else len(problem.rows.y)


def _weakened(case: Case) -> Case:
    """The case with penalties so weak that a solver which averages the loss does not answer zero."""
    weaker = scaled_strengths(case.problem, 0.5 / _count_rows(case.problem))
    return Case(f"{case.name}, with weaker penalties", case.problem.replace(strengths=weaker), case.seed)


def _likeliest(findings: list[Finding]) -> Diagnosis | None:
    """The cause that is confirmed on most of the suboptimal answers."""
    wrong: Any = [each for each in findings if each.report is not None and each.report.diagnosis]
    # Answers of zero say little, so they count only if there is nothing else.
    wrong = [finding for finding in wrong if not _is_zero(finding)] or wrong
    if not wrong:
        return None
    by_cause: dict[str, dict[str, Diagnosis]] = defaultdict(dict)
    for finding in wrong:
        for diagnosis in finding.report.diagnoses:
            by_cause[diagnosis.cause][finding.case] = diagnosis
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
        least, most = (f"{end(each.get(name, 1.0) for each in factors):.3g}" for end in (min, max))
        if least != most:
            text += f" The factor on {name} varies between cases, from {least} to {most}."
    return replace(first, description=text)


def _with_smallest(result: CrosscheckResult, target: Target, scope: Scope, budget: int) -> CrosscheckResult:
    """Shrink the commonest kind of failure in at most `budget` runs, from its first case, the plainest."""
    outcome = mode(finding.outcome for finding in result.failures)
    smallest = next(finding for finding in result.failures if finding.outcome == outcome)
    # A local minimum cannot be shrunk: a part of its problem has no known optimum.
    if outcome in (Outcome.TIMEOUT, Outcome.LOCAL_MINIMUM) or not budget:
        return replace(result, smallest=smallest)
    least = min(smallest.error / 2, 10 * result.tol)  # stay clear of the tolerance

    def fails(problem: Any) -> bool | None:
        nonlocal budget, smallest
        if not budget:
            return None
        _require_fit(problem, target.judge.reference)
        finding = target.attempt(Case(smallest.case, problem, smallest.source.seed))
        budget = 0 if finding.outcome == Outcome.TIMEOUT else budget - 1
        # An exception must stay of its type, which its message names.
        is_alike = (
            outcome != Outcome.EXCEPTION or finding.message.split(":")[:2] == smallest.message.split(":")[:2]
        )
        if finding.outcome == outcome and is_alike and finding.error >= least:
            smallest = finding
            return True
        return False if finding.outcome == Outcome.PASSED else None

    result = replace(result, needs=tuple(shrink(smallest.source.problem, scope, fails)))
    again = target.attempt(smallest.source, explain=True)
    if again.failed:
        return replace(result, smallest=again)
    note = "The smallest failure passed when run again: the solver is random, or keeps state."
    return replace(result, smallest=smallest, notes=(*result.notes, note))
