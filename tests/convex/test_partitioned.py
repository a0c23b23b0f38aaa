"""Problems over Dask partitions, against the same problems in memory, on a real local cluster."""

import itertools
import os
import pickle
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import c2s_cvx as c2s
from c2s_cvx._support import cluster
from c2s_cvx.convex.partitioned import shards
from c2s_cvx.convex.partitioned.frames import Cells, find_cells
from tests.instances import rows

ROLES = {"target": "y", "attribute": "topic", "user": "rater"}
pytestmark = pytest.mark.usefixtures("workers")


@pytest.fixture(params=["few cells", "many cells"])
def layout(request, monkeypatch):
    if request.param == "many cells":
        monkeypatch.setattr("c2s_cvx.convex.partitioned.solver.has_few_cells", lambda *_: False)
    return request.param


def table(loss="squared"):
    """Shuffled rows of short and tall tasks, with text ids and some weights of 0."""
    X, y, attribute, user = rows(2, 5, (2, 40), 3, 6)
    frame = pd.DataFrame(X + 0.5).add_prefix("x").assign(one=1.0, y=y if loss == "squared" else np.sign(y))
    frame = frame.assign(
        topic=np.array(["b", "c", "a"])[attribute], rater=7 * user, w=np.arange(len(y)) % 4 / 2
    )
    return frame.sample(frac=1, random_state=0).reset_index(drop=True)


def both(frame, lambdas=(8, 6, 4), **options):
    options = {**ROLES, "lambdas": lambdas, "sample_weight": "w", **options}
    return (c2s.HierarchicalProblem.from_frame(each, **options) for each in (dd.from_pandas(frame, 3), frame))


def assert_same_optimum(partitioned, in_memory):
    solution, expected = c2s.solve(partitioned), c2s.solve(in_memory, tol=1e-11)
    assert solution.status == "optimal" and partitioned.tasks == in_memory.tasks
    assert solution.objective == pytest.approx(in_memory.objective(solution), rel=1e-13)
    assert solution.lower_bound <= expected.objective <= solution.objective * (1 + 1e-11)
    assert solution.nonzeros == expected.nonzeros


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("squared", {}),
        ("logistic", {"lambdas": (1, 1, 1)}),
        ("squared", {"lambdas": (0, np.inf, 0), "user_ridge": 2.0, "feature_scales": [1, 2, 3, 1, 2, 3]}),
        ("logistic", {"lambdas": (0, 1, 1), "attribute_ridge": 0.5}),
    ],
    ids=["paper", "logistic", "free and ridge", "free logistic"],
)
def test_the_optimum_is_that_in_memory(layout, loss, options):
    assert_same_optimum(*both(table(loss), loss=loss, **options))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("common", [2, 0])
def test_no_lower_bound_is_above_the_optimum(loss, common):
    partitioned, in_memory = both(table(loss), (common, 2, 1), loss=loss)
    optimum, random = c2s.solve(in_memory, tol=1e-12), np.random.default_rng(0)
    # The optimum under other penalties has a small gap of its own, which a lost constraint would report.
    others = [
        c2s.solve(in_memory.replace(lambdas=each)).coefficients for each in ((3, 2, 1), (common, 2, 1.2))
    ]
    for size in (1e-3, 1e-6):
        noise = {name: 1 + random.normal(0, size, W.shape) for name, W in optimum.coefficients.items()}
        others.append({name: W * noise[name] for name, W in optimum.coefficients.items()})
    for point in others:
        found, expected = c2s.certify(partitioned, point), c2s.certify(in_memory, point)
        assert found.lower_bound <= optimum.objective and found.gap >= 0.999 * expected.gap
    assert found.relative_gap < 1e-3


def test_the_verbs_that_need_no_rows(layout):
    partitioned, in_memory = both(table())
    assert isinstance(partitioned, c2s.HierarchicalProblem) and repr(partitioned) == repr(in_memory)
    assert partitioned.lambda_max() == pytest.approx(in_memory.lambda_max(), rel=1e-12)
    solution = c2s.solve(in_memory.replace(lambdas=(9, 9, 9)))
    again = pickle.loads(pickle.dumps(partitioned)).replace(lambdas=(9, 9, 1), strengths={"U": 9})
    assert c2s.solve(again, start=solution, tol=1e-4).iterations == 0


def test_whatever_needs_the_rows_says_so(tmp_path):
    partitioned, in_memory = both(table())
    for attempt in (
        lambda: c2s.solve(partitioned, "cvxpy"),
        lambda: c2s.solve(partitioned, "apg"),
        lambda: c2s.cvxpy_model(partitioned),
        lambda: c2s.check(partitioned, in_memory.zeros()),
        lambda: c2s.save_problem(tmp_path / "problem.npz", partitioned),
        lambda: partitioned.gradient(in_memory.zeros()),
    ):
        with pytest.raises(ValueError, match="needs the rows in memory"):
            attempt()
    with pytest.raises(ValueError, match=r"term 'U'.*only the common weights"):
        partitioned.replace(lambdas=(1, 1, 0))
    with pytest.raises(ValueError, match="over partitions, loss"):
        next(both(table(), loss="huber"))


def test_dependent_free_columns_are_named_and_not_certified():
    partitioned, _ = both(table().assign(again=1.0), (0, 6, 4))
    with pytest.warns(c2s.ConvergenceWarning, match="not provably independent"):
        assert c2s.solve(partitioned).status == "stalled"


def test_empty_partitions_and_categories_that_differ_between_partitions(layout, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ENTRIES", 400)
    monkeypatch.setattr(shards, "_MOST_WAYS", 2)  # so that the rows are dealt in several rounds
    frame = table().sort_values("topic")
    parts = [part.astype({"topic": "category"}) for part in (frame[:50], frame[:0], frame[50:])]
    lazy = dd.from_map(lambda number: parts[number], range(3), meta=parts[1], enforce_metadata=False)
    partitioned = c2s.HierarchicalProblem.from_frame(lazy, **ROLES, lambdas=(8, 6, 4), sample_weight="w")
    assert_same_optimum(partitioned, list(both(frame))[1])


@pytest.mark.parametrize(("column", "value"), [("x2", np.nan), ("y", np.inf), ("w", -1.0), ("topic", None)])
def test_a_bad_cell_is_named(layout, column, value):
    frame = table()
    frame.loc[len(frame) - 1, column] = value
    with pytest.raises(ValueError, match=f"partition 2: (?=.*column '{column}').* row \\d+"):
        c2s.solve(next(both(frame)))


def test_partitions_keep_their_numbers_where_dask_would_join_them(tmp_path):
    frame = table().astype({"rater": float})
    frame.loc[len(frame) - 1, "rater"] = np.nan
    dd.from_pandas(frame, 8).to_parquet(tmp_path)
    with pytest.raises(ValueError, match="partition 7: column 'rater'"):
        c2s.HierarchicalProblem.from_frame(dd.read_parquet(tmp_path), **ROLES, lambdas=(1, 1, 1))


def test_an_id_that_appears_after_the_first_reading_is_refused(layout, tmp_path):
    frame, path = table(), tmp_path / "rows.parquet"
    frame.to_parquet(path)
    problem = c2s.HierarchicalProblem.from_frame(
        dd.from_map(pd.read_parquet, [path]), **ROLES, lambdas=(1, 1, 1)
    )
    frame.loc[3, "rater"] = 1
    frame.to_parquet(path)
    with pytest.raises(ValueError, match=r"partition 0: .*'rater'.* changed"):
        c2s.solve(problem)


def test_missing_ids_of_any_dtype_are_one_cell():
    parts = [
        pd.DataFrame({"shop": pd.Series(shops, dtype=dtype)})
        for shops, dtype in (([7, None, 8], "category"), ([None, 8], "Int64"), ([8, np.nan, 7], float))
    ]
    lazy = dd.from_map(lambda number: parts[number], range(3), meta=parts[0], enforce_metadata=False)
    cells = Cells(lazy, ["shop"], optional=["shop"])
    assert cells.sizes.tolist() == [2, 3, 3]
    assert [find_cells(cells.table, part).tolist() for part in parts] == [[0, 1, 2], [1, 2], [2, 1, 0]]
    assert find_cells(Cells(lazy, []).table, parts[1]).tolist() == [0, 0]


def test_killing_a_worker_changes_nothing(layout, workers, monkeypatch, tmp_path):
    """It dies in the middle of a pass. With many cells, it takes shards and their compressed rows with it."""
    partitioned, in_memory = both(table())
    total, passes, marker = cluster.total, itertools.count(), tmp_path / "killed"

    def die_once(part):
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    def interrupted(parts, add, description):
        if description == "Summing curvatures" or (layout == "few cells" and next(passes)):
            parts = [cluster.task(die_once, parts[0]), *parts[1:]]
        return total(parts, add, description)

    monkeypatch.setattr(cluster, "total", interrupted)
    assert_same_optimum(partitioned, in_memory)
    assert marker.exists()


def test_no_false_optimal_over_partitions_where_squares_underflow():
    random = np.random.default_rng(0)
    X = random.normal(size=(30, 3))
    y = X @ [1, 2, -1] + random.normal(size=30)

    def solved(unit):
        table = pd.DataFrame(unit * X, columns=list("abc")).assign(y=unit * y, t=0, u=np.arange(30) % 3)
        options = {"lambdas": (np.inf, np.inf, 0), "user_ridge": unit**2}
        frame = dd.from_pandas(table, npartitions=3)
        return c2s.solve(
            c2s.HierarchicalProblem.from_frame(frame, target="y", attribute="t", user="u", **options)
        )

    plain = solved(1.0)
    with pytest.warns(c2s.ConvergenceWarning):
        assert solved(1e-85).lower_bound * 1e170 <= plain.objective * (1 + 1e-12)


def test_partitions_certify_a_free_intercept_beside_a_year_column():
    random, n = np.random.default_rng(0), 20_000
    table = pd.DataFrame(
        {"one": 1.0, "age": random.integers(18, 80, n), "year": random.integers(2015, 2025, n)}
    )
    table = table.assign(income=np.round(np.exp(10.6 + 0.6 * random.normal(size=n))))
    table = table.assign(a=random.integers(4, size=n), u=random.integers(30, size=n))
    table["y"] = table.income / 3e4 + table.age / 20 + 0.3 * table.a + random.normal(size=n)
    roles = {"target": "y", "attribute": "a", "user": "u"}
    levels = c2s.HierarchicalProblem.from_frame(table, lambdas=(0, 1, 1), **roles).lambda_max()
    for frame in (table, dd.from_pandas(table, npartitions=3)):
        problem = c2s.HierarchicalProblem.from_frame(
            frame, lambdas=(0, levels[1] / 1e3, levels[2] / 1e3), **roles
        )
        assert c2s.solve(problem).status == "optimal"
