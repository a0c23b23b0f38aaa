"""Cross-check other libraries, and print the table of docs/scoreboard.md.

    python -m reference.adapters.scoreboard --adelie-python PATH

An answer is wrong only in the library's own terms: the objective that its documentation states must be higher
there than at a known point, and the answer must break the library's stopping rule. The smallest such failure
is written as a script that needs the library and NumPy alone, and is run again in a new process.
"""

import argparse
import inspect
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import c2s_cvx as c2s
from reference.adapters import libraries, rules
from reference.adapters.translations import ELASTIC_NET, LASSO, LOGISTIC, MULTI_TASK, Translation

TOLERANCES = {"default": 1e-3, "tight": 1e-6}  # the relative error that counts as right
_HEADER = (
    "Solver",
    "Setting",
    "Right",
    "Within its rule",
    "Wrong (warned)",
    "Raised",
    "Refused",
    "Worst error",
    "Smallest failure",
)


@dataclass(frozen=True)
class Entry:
    """The library stops once `rule` is below its tolerance, of which `limits` has the default and the tight.

    `any_units` says that the library documents a rule that scales with the data.
    """

    name: str
    function: Callable
    translation: Translation
    rule: Callable = rules.duality_gap
    limits: tuple[float, float] = (1e-4, 1e-13)
    any_units: bool = False


ENTRIES = (
    Entry("scikit-learn `Lasso`", libraries.sklearn_lasso, LASSO, any_units=True),
    Entry("scikit-learn `ElasticNet`", libraries.sklearn_elastic_net, ELASTIC_NET, any_units=True),
    Entry("scikit-learn `MultiTaskLasso`", libraries.sklearn_multi_task_lasso, MULTI_TASK, any_units=True),
    Entry(
        "scikit-learn `LogisticRegression`",
        libraries.sklearn_logistic,
        LOGISTIC,
        rules.relative_subgradient,
        (1e-4, 1e-10),
    ),
    Entry("celer `Lasso`", libraries.celer_lasso, LASSO, any_units=True),
    Entry("skglm `Lasso`", libraries.skglm_lasso, LASSO, rules.largest_subgradient, (1e-4, 1e-10)),
    Entry("adelie `grpnet`", libraries.adelie_lasso, LASSO, rules.largest_step, (1e-7, 1e-20)),
    Entry(
        "glum `GeneralizedLinearRegressor`",
        libraries.glum_lasso,
        LASSO,
        rules.summed_subgradient,
        (1e-4, 1e-12),
    ),
)


@dataclass
class Adapter:
    """A library, in a process of its own, as a solver for `crosscheck`. It keeps every reply."""

    entry: Entry
    tight: bool
    worker: subprocess.Popen
    replies: dict[str, dict] = field(default_factory=dict)

    def __call__(self, problem):
        reply = self.reply(problem)
        if is_refusal(reply):  # left out of the counts, and so of the shrinking
            return c2s.solve(problem)
        if "error" in reply:
            raise RuntimeError(f"{reply['error']}: {reply['message']}")
        error, keeps_rule = self.own_verdict(problem)
        if keeps_rule and error > TOLERANCES["tight" if self.tight else "default"]:
            return c2s.solve(problem)  # counted apart, and no failure to shrink
        return self.entry.translation.point(*reply["answer"])

    def reply(self, problem):
        arguments = {
            name: np.asarray(value).tolist()
            for name, value in self.entry.translation.arguments(problem).items()
        }
        request = json.dumps({"function": self.entry.function.__name__, "tight": self.tight, **arguments})
        if request not in self.replies:
            print(request, file=self.worker.stdin, flush=True)
            self.replies[request] = json.loads(self.worker.stdout.readline())
        return self.replies[request]

    def own_verdict(self, problem):
        """The answer's relative error by the library's objective, and whether it meets the library's rule."""
        translation = self.entry.translation
        arguments = translation.arguments(problem)
        weights, intercept = map(np.array, self.reply(problem)["answer"])
        better_weights, better_intercept = translation.answer(problem, c2s.solve(problem).coefficients)
        theirs = translation.objective(weights=weights, intercept=intercept, **arguments)
        ours = translation.objective(weights=better_weights, intercept=better_intercept, **arguments)
        measure = self.entry.rule(weights=weights, intercept=intercept, excess=theirs - ours, **arguments)
        return theirs / ours - 1, measure <= self.entry.limits[self.tight]


def is_refusal(reply):
    """A library that rejects its input by name, such as labels of one class, makes no claim about it."""
    return reply.get("error") == "ValueError"


def script(entry, tight, problem):
    """A program that shows a failure with the library and NumPy alone. It prints the relative error."""
    translation = entry.translation
    arguments = translation.arguments(problem)
    weights, intercept = translation.answer(problem, c2s.solve(problem).coefficients)
    values = arguments | {"better_weights": weights, "better_intercept": intercept}
    assignments = [
        f"{name} = np.array({np.asarray(value).tolist()})" if np.ndim(value) else f"{name} = {float(value)}"
        for name, value in values.items()
    ]
    strengths, objective = ", ".join(list(arguments)[2:]), translation.objective.__name__
    return "\n".join([
        "import numpy as np\n\n",
        *(inspect.getsource(function) + "\n" for function in (entry.function, translation.objective)),
        *assignments,
        f"answer = {entry.function.__name__}(X, y, {strengths}, tight={tight})",
        f"better = {objective}(X, y, better_weights, better_intercept, {strengths})",
        f"print({objective}(X, y, *answer, {strengths}) / better - 1)\n",
    ])  # fmt: skip


def smallest_failure(adapter, result, python, path):
    """The shrunk failure in words, once its script has shown it again."""
    if result.smallest is None:
        return ""
    problem, reply = result.counterexample, adapter.reply(result.counterexample)
    path.write_text(script(adapter.entry, adapter.tight, problem), encoding="utf-8")
    run = subprocess.run([python, path], capture_output=True, text=True, check=False)
    size = "{} × {}".format(*adapter.entry.translation.arguments(problem)["X"].shape)
    if "error" in reply:
        return (
            f"{size}: `{reply['error']}`"
            if run.returncode and reply["error"] in run.stderr
            else "not confirmed"
        )
    if run.returncode or (error := float(run.stdout.split()[-1])) <= result.tol:
        return "not confirmed"
    needs = "".join(f", needs {trait}" for trait in result.needs)
    return f"{size}: {error:.1e}, {'warns' if reply['warned'] else 'silent'}{needs}"


def rows(entry, python, folder, **options):
    """The table's row for each setting."""
    command = [python, libraries.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        for setting, tol in TOLERANCES.items():
            adapter = Adapter(entry, setting == "tight", worker)
            # No library is asked for a strength of 0, which scikit-learn and celer advise against.
            scope = {"zero_lambdas": False, "unit_orders": 8 if entry.any_units else 0} | options
            result = c2s.crosscheck(
                adapter, tol, like=entry.translation.example, max_failures=1000, max_shrinks=60, **scope
            )
            path = folder / f"{entry.function.__name__}_{setting}.py"
            yield (
                entry.name,
                setting,
                *counts(adapter, result),
                smallest_failure(adapter, result, python, path),
            )


def counts(adapter, result):
    """The cells from "Right" to "Worst error"."""
    tally = Counter()
    errors = []
    for finding in result.findings:
        problem = finding.arguments["problem"]
        reply = adapter.reply(problem)
        if "error" in reply:
            tally["refused" if is_refusal(reply) else "raised"] += 1
            continue
        error, keeps_rule = adapter.own_verdict(problem)
        if error <= result.tol:
            tally["right" if finding.outcome == "passed" else "unconfirmed"] += 1
        else:
            errors.append(error)
            tally["within" if keeps_rule else "wrong"] += 1
            tally["warned"] += reply["warned"] and not keeps_rule
    right = f"{tally['right']} of {len(result.findings) - tally['refused']}"
    right += f" ({tally['unconfirmed']} not confirmed)" * bool(tally["unconfirmed"])
    wrong = f"{tally['wrong']} ({tally['warned']})"
    worst = f"{np.max(errors):.1e}" if errors else ""
    return right, tally["within"], wrong, tally["raised"], tally["refused"], worst


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="run only the solvers whose names contain one of these")
    parser.add_argument("--python", default=sys.executable, help="has scikit-learn, celer, skglm and glum")
    parser.add_argument(
        "--adelie-python", help="has adelie, which needs NumPy 1; without it, adelie is left out"
    )
    parser.add_argument(
        "--scripts", type=Path, default=Path("build/scoreboard"), help="folder for the failures"
    )
    options = parser.parse_args()
    options.scripts.mkdir(parents=True, exist_ok=True)
    print("|", " | ".join(_HEADER), "|\n|" + "---|" * len(_HEADER))
    for entry in ENTRIES:
        python = options.adelie_python if entry.function is libraries.adelie_lasso else options.python
        if python and any(name in entry.name for name in options.names or [""]):
            for row in rows(entry, python, options.scripts):
                print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
