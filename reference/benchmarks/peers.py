"""Time one peer on one workload, in a process of its own. Prints its seconds at the first good tolerance.

A peer's design matrix is built outside the timer, and its tolerance is tightened until its objective is
truly within 1e-6 of the optimum. Nothing here imports c2s_cvx, so adelie can have its own environment.
"""

import sys
import time
import warnings

import numpy as np
import scipy.sparse as sp

from reference.benchmarks import hierarchical_workloads as workloads


def adelie(instance, loss):
    import adelie as ad

    design, sizes, weights, unpack = workloads.as_group_lasso(instance)
    d = instance.X.shape[1]
    shared = sp.csc_matrix(design[:, d : d * (2 + instance.attribute.max())])
    tasks = np.split(instance.X, np.cumsum(np.bincount(instance.task))[:-1])
    users = ad.matrix.block_diag([ad.matrix.dense(np.asfortranarray(rows)) for rows in tasks])
    parts = [ad.matrix.dense(np.asfortranarray(instance.X)), ad.matrix.sparse(shared), users]
    matrix = ad.matrix.concatenate(parts, axis=1)
    return grpnet(matrix, instance.y, loss, (sizes, weights, unpack))


def grpnet(matrix, y, loss, layout):
    """adelie's solver as a function of its tolerance, and the tolerances to try."""
    import adelie as ad

    (sizes, weights, unpack), n, squared = layout, len(y), loss == "squared"
    family = ad.glm.gaussian(y.copy()) if squared else ad.glm.binomial((y + 1) / 2)
    groups, level = np.cumsum(sizes) - sizes, np.array([1 / (2 * n if squared else n)])

    def run(tol):
        state = ad.grpnet(
            matrix, family, groups=groups, penalty=weights.astype(float), lmda_path=level, intercept=False,
            tol=tol, irls_tol=max(tol, 1e-9), max_iters=10**7, early_exit=False, progress_bar=False,
        )  # fmt: skip
        return unpack(state.betas[-1].toarray().ravel())

    return run, 10.0 ** -np.arange(5, 17)


def _tolerances(instance):
    """For solvers that stop on a gradient, in the units of a loss averaged over rows."""
    return max(instance.lambdas) / len(instance.y) * 10.0 ** -np.arange(1, 9, 0.5)


def skglm(instance, loss):
    from skglm import datafits, penalties, solvers

    design, sizes, weights, unpack = workloads.as_group_lasso(instance)
    n, squared = len(instance.y), loss == "squared"
    groups = np.r_[0, np.cumsum(sizes)].astype(np.int32), np.arange(design.shape[1], dtype=np.int32)
    datafit = (datafits.QuadraticGroup if squared else datafits.LogisticGroup)(*groups)
    penalty = penalties.WeightedGroupL2(1 / (2 * n if squared else n), weights.astype(float), *groups)
    design = design if squared else design.toarray(order="F")  # its logistic group solver is dense only
    kind = solvers.GroupBCD if squared else solvers.GroupProxNewton

    def run(tol, max_iter=1000):
        solver = kind(tol=tol, max_iter=max_iter, fit_intercept=False)
        return unpack(solver.solve(design, instance.y, datafit, penalty)[0])

    run(0.0, max_iter=1)  # compile
    return run, _tolerances(instance)


def celer(instance, loss):
    from celer import GroupLasso

    design, sizes, weights, unpack = workloads.as_group_lasso(instance)
    options = {"groups": sizes.tolist(), "alpha": 0.5 / len(instance.y), "weights": weights.astype(float)}

    def run(tol):
        return unpack(
            GroupLasso(**options, tol=tol, max_iter=1000, fit_intercept=False).fit(design, instance.y).coef_
        )

    return run, 10.0 ** -np.arange(3, 13)


def textbook(instance, loss):
    from reference import hierarchical

    Xs, ys = (hierarchical.nest(rows, instance.attribute, instance.user) for rows in (instance.X, instance.y))
    return (lambda _: hierarchical.solve(Xs, ys, instance.lambdas, loss=loss)), [None]


PEERS = {"adelie": adelie, "skglm": skglm, "celer": celer, "textbook": textbook}


def load(workload, seed, loss):
    return workloads.WORKLOADS[workload](seed) if loss == "squared" else workloads.logistic(workload, seed)


def objective(instance, loss, theta, P, U):
    fitted = np.einsum("nd,nd->n", instance.X, theta + P.T[instance.attribute] + U.T[instance.task])
    rows = (instance.y - fitted) ** 2 if loss == "squared" else np.logaddexp(0, -instance.y * fitted)
    norms = [np.abs(theta).sum(), np.linalg.norm(P, axis=1).sum(), np.linalg.norm(U, axis=0).sum()]
    return rows.sum() + np.dot(instance.lambdas, norms)


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def best_time(function, first=None, budget=0.5):
    """The best of as many runs as fit in the budget, and of at least one."""
    times = [] if first is None else [first]
    while not times or sum(times) < budget:
        times.append(timed(function)[0])
    return min(times)


def time_to_accuracy(run, tolerances, judge, optimum):
    for tol in tolerances:
        seconds, answer = timed(lambda tol=tol: run(tol))
        if judge(answer) <= optimum * (1 + 1e-6):
            print("reached", best_time(lambda tol=tol: run(tol), seconds), flush=True)
            return
        print("missed", seconds, flush=True)


def main(peer, workload, seed, loss, optimum):
    warnings.simplefilter("ignore")
    instance = load(workload, int(seed), loss)
    time_to_accuracy(
        *PEERS[peer](instance, loss), lambda answer: objective(instance, loss, *answer), float(optimum)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
