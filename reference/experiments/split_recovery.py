"""Fig. 2 and Table 1 of SPLIT's supplement: how closely SPLIT₁ recovers a designed model."""

import pandas as pd

import c2s_cvx as c2s
from c2s_cvx._support.text import track
from c2s_cvx.cli.output import print_table
from c2s_cvx.split.similarity import similarities
from reference.experiments import common

PRINTED = {"A": 0.8394, "B": 0.9341, "W": 0.9902, "H": 0.9944, "Theta": 0.9944}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=10, help="data sets, from consecutive seeds")
    options = parser.parse_args()
    scores = []
    for seed in track(range(options.seed, options.seed + options.repeats), options.repeats, "Data sets"):
        planted = c2s.datasets.planted_split(seed)
        solution = c2s.solve(planted.problem(lambda1=1e1, lambda2=1e3, eta=1e4))
        scores.append(similarities(solution, planted))
        if seed == options.seed:
            common.save(c2s.plots.factors(solution, truth=planted), options.out, "split_recovery")
    table = pd.DataFrame(scores).agg(["mean", "min", "max"])
    table.loc["the supplement"] = PRINTED
    print_table(["similarity", *table.columns], table.map("{:.4f}".format).itertuples())
    table.to_csv(common.destination(options.out, "split_table_1.csv"))


if __name__ == "__main__":
    main()
