"""Fig. 2 of Yang et al.: how much of θ, P and U is recovered, there and where few users deviate."""

from dataclasses import replace
from typing import Any

import numpy as np

import c2s_cvx as c2s
from c2s_cvx.cli.output import print_table
from c2s_cvx.datasets import Simulation
from reference.experiments import common
from reference.experiments.yang_protocol import FIGURE_2_T, SIGMA, figure_2_problem, split


def few_deviate(simulation: Simulation) -> Simulation:
    """The same rows and noise, with only each attribute's users 3 and 7 still deviating."""
    problem = simulation.problem((1, 1, 1))
    removed = simulation.U * [user not in (3, 7) for _, user in problem.tasks]
    y = simulation.y - problem.fitted(*problem.zeros()[:2], removed)
    return replace(simulation, y=y, U=simulation.U - removed)


def scores(solution: Any, truth: Simulation) -> list[str]:
    """For each block: groups rightly found, groups wrongly found, and the relative error."""
    cells = []
    for part, axis in (("theta", ()), ("P", 1), ("U", 0)):
        fitted, true = getattr(solution, part), getattr(truth, part)
        found, present = fitted.any(axis=axis), true.any(axis=axis)
        cells.append(
            f"{(found & present).sum()} of {present.sum()}, "
            f"{(found & ~present).sum()} of {(~present).sum()}, "
            f"{np.linalg.norm(fitted - true) / np.linalg.norm(true):.2f}"
        )
    return cells


def main() -> None:
    options = common.parser(__doc__).parse_args()
    simulation = c2s.datasets.paper_simulation(options.seed)
    training, _, norms = split(simulation, 0.8, np.random.default_rng(options.seed))
    problem = figure_2_problem(training)
    print(f"t = {FIGURE_2_T:g} gives delta(t) = {c2s.theory.paper_confidence(problem, FIGURE_2_T):.2f}")
    # Eq. 1 multiplies the weights by the columns' lengths, which differ a little from task to task.
    unit = norms.mean()
    scaled = replace(simulation, theta=unit * simulation.theta, P=unit * simulation.P, U=unit * simulation.U)
    sparse = few_deviate(simulation)
    raw = sparse.problem((1, 1, 1))
    cases = {
        "yang_recovery": ("The paper's simulation and penalties", problem, scaled),
        "recovery": (
            "Shared, per-attribute and per-user weights, when 2 users in 10 deviate",
            raw.replace(lambdas=np.multiply(c2s.theory.corrected_lambdas(raw, SIGMA), (1, 1.5, 2))),
            sparse,
        ),
    }
    rows = []
    for name, (title, problem, truth) in cases.items():
        solution = c2s.solve(problem)
        figure = c2s.plots.blocks(solution, truth=truth)
        figure.suptitle(f"{title} (grey is exactly zero)")
        common.save(figure, options.out, name)
        rows.append([name, ", ".join(f"{value:.0f}" for value in problem.lambdas), *scores(solution, truth)])
    print("Each block: true groups found, zero groups wrongly used, relative error")
    print_table(["figure", "lambdas", "theta", "P", "U"], rows)


if __name__ == "__main__":
    main()
