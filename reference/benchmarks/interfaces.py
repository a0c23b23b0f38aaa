"""Time every interface on a small and a large input, and at ten times each size in turn.

python -m reference.benchmarks.interfaces [--parts table scaling start] [--only TEXT]
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import tracemalloc
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import c2s_cvx as c2s
from reference.benchmarks import split_workloads
from reference.benchmarks.hierarchical_workloads import draw
from reference.benchmarks.peers import best_time, timed

# Attributes, users per attribute, rows per task, features. For SPLIT, tasks stand in for users and views
# for attributes.
SIZES = {
    "small": (2, 5, 20, 5),
    "base": (4, 25, 40, 12),
    "10× rows": (4, 25, 400, 12),
    "10× users": (4, 250, 40, 12),
    "10× attributes": (40, 25, 40, 12),
    "10× features": (4, 25, 40, 120),
    "large": (10, 500, 40, 30),
}
PATIENCE = 15  # seconds for one call
IDS = {"attribute": "attribute", "user": "user"}


def shell(*arguments, environment=None):
    subprocess.run(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True, env=environment
    )


def command(*arguments):
    return partial(shell, "-m", "c2s_cvx", *arguments)


def instance(attributes, users, rows, features):
    drawn = draw(5, attributes, users, (rows, rows), features, 0.5, max(2, features // 3), 0.02)
    return drawn.X, drawn.y, drawn.attribute, drawn.user, drawn.lambdas


def interfaces(size, folder):
    """The calls to time, by name."""
    X, y, attribute, user, lambdas = arguments = instance(*size)
    problem = c2s.HierarchicalProblem(*arguments)
    logistic = problem.replace(y=np.sign(y), loss="logistic", lambdas=np.divide(lambdas, 12))
    frame = pd.DataFrame(X).add_prefix("x").assign(attribute=attribute, user=user)
    solution = c2s.solve(problem)
    answer = solution.theta, solution.P, 0.9 * solution.U
    fitted = cache(lambda: c2s.HierarchicalRegressor(**IDS, lambdas=lambdas).fit(frame, y))
    table, model, saved, answers = (
        Path(folder) / name for name in ("rows.csv", "model.npz", "problem.npz", "answer.npz")
    )
    frame.round(6).assign(y=y.round(6)).to_csv(table, index=False)
    c2s.save_problem(saved, problem)
    c2s.save_answer(answers, solution)
    c2s.save_model(model, fitted())
    columns = [table, "--target", "y", "--attribute", "attribute", "--user", "user"]

    views, tasks, rows, features = max(size[0], 2), size[1] // 5 + 1, 5 * size[2], max(3, size[3] // 2)
    multi = split_workloads.draw(5, tasks, rows, [features] * views, 2, 0.3, (3.0, 3.0, 3.0), shared=True)
    Y = np.column_stack(multi.ys)
    split = c2s.SplitProblem(multi.Xs[0], Y, multi.view_sizes, 2, 3.0, 3.0, 3.0)
    np.savez(views_file := Path(folder) / "views.npz", X=multi.Xs[0], Y=Y, view_sizes=multi.view_sizes)

    return {
        "`HierarchicalProblem`": partial(c2s.HierarchicalProblem, *arguments),
        "`solve`": partial(c2s.solve, problem),
        "`solve`, logistic": partial(c2s.solve, logistic),
        "`solve`, cvxpy": partial(c2s.solve, problem, "cvxpy"),
        "`solve`, apg": partial(c2s.solve, problem, "apg"),
        "`solve_path`, 10 points": partial(
            c2s.solve_path, problem, np.outer(np.geomspace(10, 0.3, 10), lambdas)
        ),
        "`cvxpy_model`": partial(c2s.cvxpy_model, problem),
        "`certify`": partial(c2s.certify, problem, solution),
        "`suggest_lambdas`": partial(c2s.suggest_lambdas, problem),
        "`lipschitz`, exact": problem.lipschitz,
        "`lipschitz`, tight": partial(problem.lipschitz, "tight"),
        "`check`, a wrong answer": partial(c2s.check, problem, answer),
        "`save_problem`": partial(c2s.save_problem, saved, problem),
        "`load_problem`": partial(c2s.load_problem, saved),
        "`HierarchicalRegressor.fit`": partial(c2s.HierarchicalRegressor(**IDS).fit, frame, y),
        "`HierarchicalClassifier.fit`": partial(c2s.HierarchicalClassifier(**IDS).fit, frame, y > 0),
        "`HierarchicalRanker.fit`": partial(c2s.HierarchicalRanker(**IDS).fit, frame, np.sign(y)),
        "`predict`": partial(fitted().predict, frame),
        "`summary`": fitted().summary,
        "`save_model`, `load_model`": lambda: (c2s.save_model(model, fitted()), c2s.load_model(model)),
        "`plots.blocks`, saved": lambda: c2s.plots.blocks(solution).savefig(Path(folder) / "blocks.png"),
        "SPLIT `solve`": partial(c2s.solve, split),
        "SPLIT `solve`, cvxpy": partial(c2s.solve, split, "cvxpy"),
        "SPLIT `check`": partial(c2s.check, split, c2s.solve(split)),
        "`SplitRegressor.fit`": lambda: c2s.SplitRegressor(view_sizes=multi.view_sizes).fit(multi.Xs[0], Y),
        "`SplitClassifier.fit`": lambda: c2s.SplitClassifier(view_sizes=multi.view_sizes).fit(
            multi.Xs[0], 1 * (Y > 0)
        ),
        "`c2s-cvx solve`": command("solve", *columns),
        "`c2s-cvx solve --model split`": command("solve", views_file, "--model", "split", "--topics", 2),
        "`c2s-cvx check`": command("check", saved, answers),
        "`c2s-cvx fit`": command("fit", *columns, "--out", Path(folder) / "new.npz"),
        "`c2s-cvx predict`": command("predict", model, table),
    }


def cell(call, patience):
    def give_up(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(patience)
    try:
        first, _ = timed(call)
    except c2s.TooLargeError:
        return "–"
    except TimeoutError:
        return f"> {patience}"
    finally:
        signal.alarm(0)
    return f"{best_time(call, first if first > 1 and patience == PATIENCE else None, budget=0.2):.2g}"


def table(options):
    """Seconds, with default threads. A dash is a refusal for size."""
    cells = {}
    for label, size in SIZES.items():
        if label not in (options.sizes or SIZES):
            continue
        with tempfile.TemporaryDirectory() as folder:
            for name, call in interfaces(size, folder).items():
                if options.only in name:
                    # The first call of the first size also compiles and imports.
                    cells.setdefault(name, {})[label] = cell(call, 60 if label == "small" else PATIENCE)
                    print(label, name, cells[name][label], file=sys.stderr)
    labels = list(next(iter(cells.values())))
    print("| Interface |", " | ".join(labels), "|\n|---|" + "---:|" * len(labels))
    for name, row in cells.items():
        print(f"| {name} |", " | ".join(row.values()), "|")


def scaling(_):
    """From raw arrays to a certificate, as users and rows grow; then time and memory at two million rows."""

    def solve(arguments):
        assert c2s.solve(c2s.HierarchicalProblem(*arguments)).status == "optimal"

    for what, before, after in (
        ("users", (20, 50, 20, 30), (20, 500, 20, 30)),
        ("rows", (20, 50, 20, 30), (20, 50, 200, 30)),
        ("rows", (5, 10, 300, 50), (5, 10, 3000, 50)),
    ):
        small, large = (best_time(partial(solve, instance(*size))) for size in (before, after))
        print(f"10× the {what}, from {before}: {small:.3g} s to {large:.3g} s, {large / small:.1f}×")
    arguments = instance(20, 5000, 20, 30)
    tracemalloc.start()
    seconds, _ = timed(partial(solve, arguments))
    print(
        f"100,000 tasks, 2,000,000 rows: {seconds:.2f} s, "
        f"{tracemalloc.get_traced_memory()[1] / arguments[0].nbytes:.2f} × X"
    )
    tracemalloc.stop()


def start(_):
    """New processes."""
    first = (
        "import c2s_cvx as c, numpy as n; c.solve(c.HierarchicalProblem(n.eye(6), range(6), [0, 1] * 3, "
        "[0, 0, 1] * 2, (1, 1, 1)))"
    )
    print(
        "import sklearn.linear_model: "
        f"{best_time(partial(shell, '-c', 'import sklearn.linear_model'), budget=4):.2f} s"
    )
    with tempfile.TemporaryDirectory() as folder:
        run = partial(shell, "-c", first, environment=os.environ | {"NUMBA_CACHE_DIR": folder})
        print(f"first solve: {timed(run)[0]:.2f} s compiling, then {best_time(run, budget=3):.2f} s")
    for arguments in (["--help"], ["verify"], ["crosscheck", "c2s_cvx:solve"]):
        print(f"c2s-cvx {' '.join(arguments)}: {best_time(command(*arguments)):.2f} s")


def main():
    parts = {part.__name__: part for part in (table, scaling, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sizes", nargs="+", choices=SIZES)
    parser.add_argument("--only", default="", help="only interfaces whose name has this text")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
