"""Fig. 3 of Yang et al.: 100 iterations with and without Nesterov's acceleration, from ten random starts."""

import itertools

import numpy as np
from matplotlib.figure import Figure

import c2s_cvx as c2s
from c2s_cvx._support.text import track
from c2s_cvx._support.validation import Array
from c2s_cvx.cli.output import print_table
from c2s_cvx.convex.paper.problem import Blocks, HierarchicalProblem
from c2s_cvx.convex.solvers.apg import ProximalGradient
from reference.experiments import common
from reference.experiments.yang_protocol import figure_2_problem, split

ITERATIONS, STARTS = 100, 10


def mean_history(problem: HierarchicalProblem, starts: list[Blocks], accelerate: bool) -> Array:
    """The objective at each iteration, averaged over the starts."""
    histories = []
    for start in track(starts, len(starts), "Starts"):
        iterates = itertools.islice(ProximalGradient(accelerate).iterates(problem, start), ITERATIONS)
        histories.append([problem.objective(*start), *(objective for _, objective in iterates)])
    return np.mean(histories, axis=0)


def main() -> None:
    options = common.parser(__doc__).parse_args()
    simulation, generator = c2s.datasets.paper_simulation(options.seed), np.random.default_rng(options.seed)
    figure, rows = Figure((10, 6.5)), []
    for share, panel in zip((0.4, 0.8), figure.subfigures(2), strict=True):
        problem = figure_2_problem(split(simulation, share, generator)[0])
        starts = [
            tuple(generator.normal(size=block.shape) for block in problem.zeros()) for _ in range(STARTS)
        ]
        curves = {
            "accelerated": mean_history(problem, starts, True),
            "plain": mean_history(problem, starts, False),
        }
        optimum = c2s.solve(problem, tol=1e-10).objective
        c2s.plots.convergence(curves, optimum=optimum, figure=panel).suptitle(f"{share:.0%} of the rows")
        for name, curve in curves.items():
            excess = curve / optimum - 1
            within = np.flatnonzero(excess <= 0.01)
            first = within[0] if len(within) else "none"
            rows.append([f"{share:.0%}", name, f"{excess[50]:.1e}", f"{excess[100]:.1e}", first])
    print_table(["rows", "method", "excess at 50", "excess at 100", "first iteration within 1%"], rows)
    common.save(figure, options.out, "yang_acceleration")


if __name__ == "__main__":
    main()
