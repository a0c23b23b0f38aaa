"""Fig. 1 of SPLIT's supplement, on synthetic data: Algorithm 1 as printed, corrected, and the fast method."""

from itertools import islice

import numpy as np
from matplotlib.figure import Figure

import c2s_cvx as c2s
from c2s_cvx._support.text import track
from c2s_cvx.cli.output import print_table
from c2s_cvx.split.solution import History
from c2s_cvx.testing.claims.split import algorithm_1
from reference.experiments import common

# The supplement does not describe its synthetic data. These are small enough for thousands of iterations.
DATA = {"n_rows": 60, "view_sizes": (6, 9, 12, 15)}
TOLERANCE, MOST_ITERATIONS = 1e-5, 10_000


def history(problem: c2s.SplitProblem, start: tuple, as_printed: bool) -> History:
    """Iterate until the objective changes by less than the supplement's tolerance."""
    terms = [problem.terms(*start)]
    iterations = islice(algorithm_1(problem, *start, as_printed), 2, 3 * MOST_ITERATIONS, 3)
    for point in track(iterations, MOST_ITERATIONS, "Algorithm 1"):
        terms.append(problem.terms(*point))
        if abs(sum(terms[-1]) / sum(terms[-2]) - 1) < TOLERANCE:
            break
    return History.of(terms)


def main() -> None:
    options = common.parser(__doc__).parse_args()
    problem = c2s.datasets.planted_split(options.seed, **DATA).problem(lambda1=1, lambda2=1, eta=1)
    generator = np.random.default_rng([options.seed, 1])
    A, H = (generator.standard_normal(problem.shape_of(name)) for name in "AH")
    start = A, np.ones(problem.shape_of("B")), H
    fast = c2s.solve(problem, start=start)
    runs = {
        "Algorithm 1 as printed": history(problem, start, True),
        "Algorithm 1 corrected": history(problem, start, False),
        "fast method": fast.history,
    }
    rows = [
        (name, len(run) - 1, (np.diff(run.objective) > 0).sum(), f"{run.objective[-1]:.2f}")
        for name, run in runs.items()
    ]
    print_table(["method", "iterations", "of which rose", "final objective"], rows)
    print(f"The fast method's history holds only the steps that gained. In full: {fast}")
    figure = Figure((10, 7))
    upper, lower = figure.subfigures(2)
    c2s.plots.convergence(runs["Algorithm 1 as printed"], figure=upper).suptitle("Algorithm 1 as printed")
    c2s.plots.convergence(runs, figure=lower).suptitle("Three methods from the same start")
    common.save(figure, options.out, "split_convergence")


if __name__ == "__main__":
    main()
