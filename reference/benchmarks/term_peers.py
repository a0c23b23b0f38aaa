"""Time one peer on one workload of `term_workloads`, in a process of its own."""

import sys
import warnings

import numpy as np
import scipy.sparse as sp

from reference.benchmarks import fista_baseline
from reference.benchmarks import term_workloads as workloads
from reference.benchmarks.peers import grpnet, time_to_accuracy


def adelie(instance, loss):
    import adelie as ad

    design, sizes, weights, unpack = workloads.as_group_lasso(instance)
    X, parts, first = instance.X, [], 0
    for groups, kind, _ in instance.terms.values():
        width = X.shape[1] * (groups.max() + 1)
        if not sp.issparse(X) and not groups.any():
            parts.append(ad.matrix.dense(np.asfortranarray(X)))
        elif not sp.issparse(X) and kind == "GroupL2" and (np.diff(groups) >= 0).all():
            blocks = np.split(X, np.cumsum(np.bincount(groups))[:-1])
            parts.append(ad.matrix.block_diag([ad.matrix.dense(np.asfortranarray(rows)) for rows in blocks]))
        else:
            parts.append(ad.matrix.sparse(sp.csc_matrix(design[:, first : first + width])))
        first += width
    matrix = parts[0] if len(parts) == 1 else ad.matrix.concatenate(parts, axis=1)
    return grpnet(matrix, instance.y, loss, (sizes, weights, unpack))


def fista(instance, loss):
    return (lambda tol: fista_baseline.solve(instance, tol)), 10.0 ** -np.arange(2, 9, 0.5)


PEERS = {"adelie": adelie, "FISTA": fista}


def load(workload, seed, loss):
    return workloads.WORKLOADS[workload](seed) if loss == "squared" else workloads.logistic(workload, seed)


def objective(instance, loss, weights):
    terms = instance.terms.items()
    fitted = sum(workloads.fitted(instance.X, groups, weights[name]) for name, (groups, _, _) in terms)
    rows = (instance.y - fitted) ** 2 if loss == "squared" else np.logaddexp(0, -instance.y * fitted)
    return rows.sum() + sum(lam * workloads.NORMS[kind][0](weights[name]) for name, (_, kind, lam) in terms)


def main(peer, workload, seed, loss, optimum):
    warnings.simplefilter("ignore")
    instance = load(workload, int(seed), loss)
    time_to_accuracy(
        *PEERS[peer](instance, loss), lambda answer: objective(instance, loss, answer), float(optimum)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
