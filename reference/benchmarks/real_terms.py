"""Solve the literature's models on real, unscaled data: `python -m reference.benchmarks.real_terms FOLDER`.

Prints each solve's seconds and stages, at strong and at weak penalties, and how often each stage ran.
"""

import sys
import time
from collections import Counter

import numpy as np

import c2s_cvx as c2s
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear
from reference import data

SHARES = (0.1, 1e-4)  # of `lambda_max`


def models(d, attribute, task):
    """The last of the d features is a column of ones."""
    T, intercept = c2s.Term, c2s.Term(features=[d - 1])
    return {
        "Yang et al.": [T(L1(1)), T(FeatureL2(1), by=attribute), T(GroupL2(1), by=task)],
        "lasso": [intercept, T(L1(1))],
        "elastic net": [intercept, T(L1(1), ridge=1.0)],
        "group lasso": [intercept, T(BlockL2(1, np.arange(d) // 3))],
        "joint features": [T(FeatureL2(1), by=task)],
        "trace norm": [T(Nuclear(1), by=task)],
        "dirty": [T(FeatureMax(1), by=task), T(L1(1), by=task)],
        "rMTFL": [T(FeatureL2(1), by=task), T(GroupL2(1), by=task)],
        "RMTL": [T(Nuclear(1), by=task), T(GroupL2(1), by=task)],
        "mixed": [T(), T(by=attribute, ridge=10.0), T(by=task, ridge=10.0)],
    }


def main(folder):
    stages = Counter()
    for name in ("school", "computer"):
        frame, y, _ = data.load(folder, name)
        X = np.c_[data.design(frame), np.ones(len(y))]
        for model, terms in models(X.shape[1], *data.codes(frame)).items():
            problem = c2s.Problem(X, y, {f"term{number}": term for number, term in enumerate(terms)})
            for share in SHARES:
                strengths = {term: share * level for term, level in problem.lambda_max().items()}
                began = time.process_time()
                solution = c2s.solve(problem.replace(strengths=strengths))
                seconds = time.process_time() - began
                print(
                    f"{name}, {model}, {share:g}: {solution.status} in {seconds:.2g} s",
                    *solution.stages,
                    flush=True,
                )
                stages.update(solution.stages)
    print(dict(stages))


if __name__ == "__main__":
    main(*sys.argv[1:])
