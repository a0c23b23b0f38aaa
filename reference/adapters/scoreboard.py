"""Cross-check other libraries, and print the table of docs/scoreboard.md.

    python -m reference.adapters.scoreboard --adelie-python PATH

A failure counts only if it also shows in the library's own terms: the objective that its documentation states
must be higher at its answer than at a known point. The smallest one is written as a script that needs the
library and NumPy alone, and is run again in a new process.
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
from reference.adapters import libraries
from reference.adapters.translations import ELASTIC_NET, LASSO, LOGISTIC, MULTI_TASK, Translation

TOLERANCES = {"default": 1e-3, "tight": 1e-6}  # the relative error that counts as right
_HEADER = (
    "Solver",
    "Setting",
    "Right",
    "Wrong (warned)",
    "Raised",
    "Refused",
    "Worst error",
    "Smallest failure",
)


@dataclass(frozen=True)
class Entry:
    """`any_units` says that the library documents a stopping rule that scales with the data."""

    name: str
    function: Callable
    translation: Translation
    any_units: bool = False


ENTRIES = (
    Entry("scikit-learn `Lasso`", libraries.sklearn_lasso, LASSO, any_units=True),
    Entry("scikit-learn `ElasticNet`", libraries.sklearn_elastic_net, ELASTIC_NET, any_units=True),
    Entry("scikit-learn `MultiTaskLasso`", libraries.sklearn_multi_task_lasso, MULTI_TASK, any_units=True),
    Entry("scikit-learn `LogisticRegression`", libraries.sklearn_logistic, LOGISTIC),
    Entry("celer `Lasso`", libraries.celer_lasso, LASSO, any_units=True),
    Entry("skglm `Lasso`", libraries.skglm_lasso, LASSO),
    Entry("adelie `grpnet`", libraries.adelie_lasso, LASSO),
    Entry("glum `GeneralizedLinearRegressor`", libraries.glum_lasso, LASSO),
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

    def own_error(self, problem):
        """The relative error of the library's answer, by its own objective and against our point."""
        translation = self.entry.translation
        known = translation.answer(problem, c2s.solve(problem).coefficients)
        theirs, ours = (
            translation.objective(
                weights=np.array(weights), intercept=np.array(intercept), **translation.arguments(problem)
            )
            for weights, intercept in (self.reply(problem)["answer"], known)
        )
        return theirs / ours - 1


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
    tally, errors = Counter(), []
    for finding in result.findings:
        reply = adapter.reply(problem := finding.arguments["problem"])
        if "error" in reply:
            tally["refused" if is_refusal(reply) else "raised"] += 1
        elif finding.outcome == "passed":
            tally["right"] += 1
        elif finding.failed and not (error := adapter.own_error(problem)) <= result.tol:
            errors.append(error)
            tally["warned"] += reply["warned"]
        else:
            tally["unconfirmed"] += 1
    right = f"{tally['right']} of {len(result.findings) - tally['refused']}"
    right += f" ({tally['unconfirmed']} not confirmed)" * bool(tally["unconfirmed"])
    worst = f"{np.max(errors):.1e}" if errors else ""
    return right, f"{len(errors)} ({tally['warned']})", tally["raised"], tally["refused"], worst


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
