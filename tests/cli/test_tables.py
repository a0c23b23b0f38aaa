"""`solve`, `fit` and `predict` on tables as people save them."""

import gzip
import io
import json
import lzma

import numpy as np
import pandas as pd
import pytest

import c2s_cvx as c2s
from c2s_cvx.cli import main
from c2s_cvx.cli.options import Reading
from c2s_cvx.tables import formats as tables
from tests.instances import ratings

FRAME, Y = ratings(users=4, size=6)
TABLE = FRAME.assign(rater=FRAME.rater.replace({"u0": "007", "u1": "7", "u2": "NA", "u3": "Zoë"}), rating=Y)
CLEAN = TABLE.to_csv(index=False)
COLUMNS = ["--target", "rating", "--attribute", "topic", "--user", "rater", "--lambdas", "3", "3", "3"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clean.csv").write_bytes(CLEAN.encode())

    def command(*arguments, status=0):
        returned, captured = main([str(argument) for argument in arguments]), capsys.readouterr()
        assert returned == status, captured.err
        return (
            json.loads(captured.out)
            if "--json" in arguments
            else captured.err
            if status == 2
            else captured.out
        )

    return command


def results(run, name, *options):
    """What the three commands make of a file. The model that predicts was fitted on the clean one."""
    run("fit", "clean.csv", *COLUMNS, "--out", "clean.npz")
    return (
        run("solve", name, *COLUMNS, *options, "--json")["objective"],
        run("fit", name, *COLUMNS, *options, "--out", "model.npz", "--json")["objective"],
        *run("predict", "clean.npz", name, *options, "--json")["predictions"],
    )


def with_header(header):
    return header + CLEAN[CLEAN.index("\n") :]


def saved_by(method, **options):
    stream = io.BytesIO()
    getattr(TABLE, method)(stream, index=False, **options)
    return stream.getvalue()


SAME = {
    "semicolons.csv": TABLE.to_csv(index=False, sep=";"),
    "tabs.txt": TABLE.to_csv(index=False, sep="\t"),
    "quoted.csv": TABLE.to_csv(index=False, quoting=1),
    "mark.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "blank-lines.csv": "\n\n" + CLEAN.replace("\n", "\n\n", 5) + "\n \n",
    "empty-rows.csv": ",,,,,\n" + CLEAN.replace("\n", "\n,,,,,\n", 5),
    "empty-column.csv": CLEAN.replace("\n", ",\n"),
    "padded.csv": CLEAN.replace(",", " , "),
    "header.csv": with_header(" Topic,RATER ,Price,HEEL, Colour,Rating"),
    "accents.csv": CLEAN.replace("ë", "e\u0308"),
    "index.csv": TABLE.to_csv(),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.csv.xz": lzma.compress(CLEAN.encode()),
    "packed.zip": saved_by("to_csv", compression="zip"),
    "packed.tar": saved_by("to_csv", compression="tar"),
    "table.parquet": saved_by("to_parquet"),
    "table.xlsx": saved_by("to_excel"),
}
EXPLAINED = {
    "decimal commas": (
        TABLE.to_csv(index=False, sep=";", decimal=",").encode(),
        "--decimal ','",
        ["--decimal", ","],
    ),
    "title": (f"Survey, spring\n\n{CLEAN}".encode(), "--skip-rows 2", ["--skip-rows", "2"]),
    "legacy encoding": (CLEAN.encode("cp1252"), "--encoding cp1252", ["--encoding", "cp1252"]),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding utf-16", ["--encoding", "utf-16"]),
    "spaces": (TABLE.to_csv(index=False, sep=" ").encode(), "--sep", ["--sep", " "]),
}


@pytest.mark.filterwarnings("ignore:left out")
@pytest.mark.parametrize("name", SAME)
def test_a_saved_form_gives_the_clean_result(run, tmp_path, name):
    (tmp_path / name).write_bytes(SAME[name] if isinstance(SAME[name], bytes) else SAME[name].encode())
    assert results(run, name) == pytest.approx(results(run, "clean.csv"), rel=1e-12)


@pytest.mark.parametrize(("contents", "advice", "options"), EXPLAINED.values(), ids=EXPLAINED)
def test_an_ambiguous_form_names_the_option_that_reads_it(run, tmp_path, contents, advice, options):
    (tmp_path / "odd.csv").write_bytes(contents)
    assert results(run, "odd.csv", *options) == pytest.approx(results(run, "clean.csv"), rel=1e-12)
    for command in (["solve", *COLUMNS], ["fit", *COLUMNS, "--out", "m.npz"], ["predict", "clean.npz"]):
        assert advice in run(*command, "odd.csv", status=2)


def with_cell(column, cell):
    table = TABLE.astype({column: object})
    table.loc[3, column] = cell
    return table.to_csv(index=False)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (with_cell("price", "n/a"), "column 'price', line 5 has 'n/a'"),
        (with_cell("price", ""), "column 'price', line 5 is empty"),
        (with_cell("rating", "?"), "column 'rating', line 5 has '?'"),
        (with_cell("rater", " "), "column 'rater', line 5 is empty"),
        (
            TABLE.assign(price="$" + (TABLE.price // 10).astype(str)).to_csv(index=False),
            "column 'price', line 2 has '$",
        ),
        (with_header("topic,rater,price,price,colour,rating"), "more than one column 'price'"),
        (with_header("topic,rater,price,heel,rating"), "more cells than"),
        (CLEAN + "a,b,1,2,c,3,4\n", "line 50"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "empty"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_damaged_table_is_refused_with_the_place(run, tmp_path, contents, message):
    (tmp_path / "bad.csv").write_bytes(contents.encode())
    assert message in run("solve", "bad.csv", *COLUMNS, status=2)


NAMES = ["Jean\xa0Luc", "山田\u3000太郎", "Zoe\u0308", "می\u200cرود"]


@pytest.fixture
def predict(run, tmp_path):
    """Predicts a file of the columns who, x and z, and reads the result back."""
    x = np.random.default_rng(0).normal(size=(80, 2))
    frame = pd.DataFrame({"who": NAMES * 20, "x": x[:, 0], "z": x[:, 1], "y": x[:, 0] + np.arange(80) % 4})
    frame.to_csv(tmp_path / "train.csv", index=False)
    run("fit", "train.csv", "--target", "y", "--user", "who", "--out", "m.npz")

    def command(text, out="p.csv", status=0):
        (tmp_path / "new.csv").write_bytes(text.encode())
        message = run("predict", "m.npz", "new.csv", "--out", out, status=status)
        return message if status else pd.read_csv(tmp_path / out)

    return command


def test_carriage_returns_do_not_shift_the_first_row(predict):
    assert predict("note,who,x,z,age\r,7,1,2,30\r,7,1,2,30\r").prediction.nunique() == 1


def test_a_stray_quote_swallows_no_rows_and_a_note_may_have_lines(predict):
    stray = 'who\tx\tz\tnote\n7\t1\t2\t"big\n7\t2\t2\tb\n7\t3\t2\tsize 5"\n7\t4\t2\td\n'
    assert "'note', line 2 opens a quote" in predict(stray, status=2)
    assert len(predict('who,x,z,note\n7,1,2,"one, two, three, four\nand five"\n7,2,2,b\n')) == 2


def test_a_comma_in_a_header_is_not_the_separator(predict):
    assert len(predict("who\theight, cm\tx\tz\n7\t170\t1\t2\n7\t180\t2\t2\n")) == 2


def test_ids_come_out_as_they_went_in(predict):
    assert list(predict("who,x,z\n" + "".join(f"{name},1,2\n" for name in NAMES)).who) == NAMES


def test_the_suffix_names_the_format_or_is_refused(predict):
    for out in ("p.csv.gz", "p.csv.zip", "p.csv.xz"):
        assert len(predict("who,x,z\n7,1,2\n", out)) == 1
    for out in ("p.json", "p.xls", "p.parquet.gz"):
        assert "must end in" in predict("who,x,z\n7,1,2\n", out, status=2)


def test_a_hidden_first_sheet_is_passed_over_and_tiny_numbers_are_kept(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as writer:
        pd.DataFrame({"x": [1]}).to_excel(writer, sheet_name="old", index=False)
        pd.DataFrame({"x": [2]}).to_excel(writer, sheet_name="new", index=False)
        writer.book["old"].sheet_state, writer.book.active = "hidden", 1
    assert tables.read_table(tmp_path / "book.xlsx", Reading()).x.tolist() == [2]
    (tmp_path / "tiny.csv").write_text("x\n0.000000000000000000012345\n")
    assert tables.read_table(tmp_path / "tiny.csv", Reading()).x.tolist() == [1.2345e-20]


def test_ids_stay_text_and_mean_the_same_in_fit_and_predict(run, tmp_path):
    assert run("solve", "clean.csv", *COLUMNS, "--json")["tasks"] == 8
    run("fit", "clean.csv", *COLUMNS, "--out", "model.npz")
    expected = (
        c2s.HierarchicalRegressor("topic", "rater", lambdas=(3, 3, 3))
        .fit(TABLE.drop(columns="rating"), Y)
        .predict(TABLE)
    )
    rows = np.flatnonzero(TABLE.rater.isin(["007", "7"]))[::-1]  # alone, these ids look like numbers
    TABLE.iloc[rows].to_csv(tmp_path / "some.csv", index=False)
    run("predict", "model.npz", "some.csv", "--out", "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", dtype={"rater": str})
    assert written.rater.tolist() == TABLE.rater.iloc[rows].tolist()
    np.testing.assert_allclose(written.prediction, expected[rows])


def test_solve_says_what_it_used_and_its_methods_agree(run, tmp_path):
    TABLE.assign(rownames=range(len(TABLE))).to_csv(tmp_path / "numbered.csv", index=False)
    text = run("solve", "numbered.csv", *COLUMNS[:6])
    assert (
        "colour=red" in text
        and "ids: rownames" in text
        and "Intercept: added" in text
        and "Lambdas: " in text
    )
    report = run(
        "solve",
        "numbered.csv",
        *COLUMNS[:6],
        "--method",
        "all",
        "--solver",
        "clarabel",
        "--features",
        "heel",
        "colour",
        "--json",
    )
    assert report["features"][0] == "heel" and [row["method"] for row in report["methods"]] == [
        "fast",
        "cvxpy",
        "apg",
    ]
    assert np.ptp([row["objective"] for row in report["methods"]]) < 2e-8 * report["methods"][0]["objective"]


def test_solve_on_simulated_data_and_saved_problems(run, tmp_path):
    report = run("solve", "--json", "--out", "answer.npz")
    assert report["status"] == "optimal" and report["relative_gap"] <= 1e-8 and all(report["nonzeros"])
    problem = c2s.datasets.paper_simulation().problem(report["lambdas"])
    assert problem.objective(*c2s.load_answer(tmp_path / "answer.npz")) == pytest.approx(report["objective"])
    c2s.save_problem(tmp_path / "problem.mat", problem)
    assert run("solve", "problem.mat", "--json")["objective"] == report["objective"]
    assert run("solve", "--max-iter", "1", "--json", status=1)["status"] == "iteration_limit"


def test_solve_split(run, tmp_path):
    assert run("solve", "--model", "split", "--json")["status"] == "stationary"
    X = np.random.default_rng(0).normal(5, 100, (60, 6))
    np.savez(tmp_path / "views.npz", X=X, Y=np.sign(X[:, :3] - 5), view_sizes=[2, 4])
    for loss in ("squared", "logistic"):
        report = run("solve", "views.npz", "--model", "split", "--topics", "2", "--loss", loss, "--json")
        assert (report["status"], report["n_topics"], report["loss"]) == ("stationary", 2, loss)


def test_a_classifier_and_a_ranker_from_tables(run, tmp_path):
    labels = np.where(Y.median() < Y, "like", "dislike")
    TABLE.assign(rating=labels).to_csv(tmp_path / "labels.csv", index=False)
    assert run("solve", "labels.csv", *COLUMNS, "--loss", "logistic", "--json")["status"] == "optimal"
    assert run("fit", "labels.csv", *COLUMNS[:6], "--out", "model.npz", "--json")["kind"] == "classifier"
    report = run("predict", "model.npz", "labels.csv", "--json")
    assert np.mean(report["predictions"] == labels) > 0.8
    assert np.array_equal(np.greater(report["probabilities"], 0.5), np.equal(report["predictions"], "like"))

    (tmp_path / "items.csv").write_text("item,size\n01,1\n1,2\n02,4\n")
    (tmp_path / "pairs.csv").write_text("who,a,b,y\n" + "p,01,1,-1\np,02,1,1\nq,01,02,-1\nq,1,1,0\n" * 5)
    pairs = ["--first", "a", "--second", "b", "--items", "items.csv"]
    assert (
        run("fit", "pairs.csv", "--target", "y", "--user", "who", *pairs, "--out", "model.npz", "--json")[
            "kind"
        ]
        == "ranker"
    )
    assert run("predict", "model.npz", "pairs.csv", "--json")["predictions"] == [-1, 1, -1, 0] * 5


def test_crossed_groups_intervals_and_bradley_terry_from_tables(run, tmp_path):
    run(
        "fit",
        "clean.csv",
        "--target",
        "rating",
        "--user",
        "rater",
        "--group-by",
        "colour",
        "topic,colour",
        "--out",
        "m.npz",
    )
    model = c2s.HierarchicalRegressor(user="rater", group_by=["colour", ("topic", "colour")]).fit(
        TABLE, TABLE.rating
    )
    run("predict", "m.npz", "clean.csv", "--interval", "0.8", "--out", "p.csv")
    written = pd.read_csv(tmp_path / "p.csv")
    assert list(written) == ["rater", "colour", "topic", "prediction", "lower", "upper"]
    np.testing.assert_allclose(written[["lower", "upper"]], model.predict_interval(TABLE, 0.8), rtol=1e-6)

    (tmp_path / "games.csv").write_text("a,b,y\n" + "p,q,win\nq,p,tie\nq,r,win\nr,p,loss\n" * 9)
    pairs = ["--first", "a", "--second", "b", "--intercept"]
    report = run("fit", "games.csv", "--target", "y", *pairs, "--out", "m.npz", "--json")
    assert report["features"] == ["item=p", "item=q", "item=r", "(intercept)"]
    assert report["common"][0] > report["common"][1] > report["common"][2] and report["common"][3] > 0
    assert "--interval does not apply" in run("predict", "m.npz", "games.csv", "--interval", "0.9", status=2)


def test_ids_that_differ_in_spacing_alone_are_one_or_draw_a_warning(run, tmp_path, capsys):
    table = TABLE.assign(rater=["Ann Lee", "Ann\xa0Lee", "Bo Yu", "Bo  Yu"] * 12)
    table.to_csv(tmp_path / "spaced.csv", index=False)
    assert main(["solve", "spaced.csv", *COLUMNS, "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["tasks"] == 6 and "'Bo  Yu' and 'Bo Yu'" in err


def test_a_row_of_totals_is_refused_and_a_user_named_total_is_not(run, tmp_path, capsys):
    for y, status in ((TABLE["rating"].sum(), 2), (1.0, 0)):
        table = pd.concat([TABLE, TABLE.tail(1).assign(rater="Total", rating=y)])
        table.to_csv(tmp_path / "summed.csv", index=False)
        assert main(["solve", "summed.csv", *COLUMNS]) == status
    assert f"column 'rater', line {len(table) + 1} begins a row of totals" in capsys.readouterr().err


def test_users_text_stays_text(run, tmp_path):
    names = {"007": "=1+1", "7": "[bold]x", "NA": "\x1b[2J", "Zoë": "-3"}
    TABLE.replace({"rater": names}).rename(columns={"heel": "=2+2", "price": "[red]\x1b[0m"}).to_csv(
        tmp_path / "text.csv", index=False
    )
    printed = run("solve", "text.csv", *COLUMNS, "--out", "weights.csv") + run(
        "fit", "text.csv", *COLUMNS, "--out", "model.npz"
    )
    printed += run("predict", "model.npz", "text.csv")
    assert "[red]" in printed and "[bold]x" in printed and "\x1b" not in printed
    run("predict", "model.npz", "text.csv", "--out", "out.xlsx")
    assert set(pd.read_excel(tmp_path / "out.xlsx", dtype=str).rater) == {
        "'=1+1",
        "[bold]x",
        "\\x1b[2J",
        "-3",
    }
    weights = pd.read_csv(tmp_path / "weights.csv")
    assert "'=2+2" in weights.columns and "'=1+1" in set(weights.user)


def test_thousands_of_categories_and_huge_files_are_refused(run, tmp_path, monkeypatch):
    big = TABLE.sample(6000, replace=True, random_state=0).assign(
        colour=[f"c{i % 3000}" for i in range(6000)]
    )
    big.to_csv(tmp_path / "big.csv", index=False)
    assert "'colour' has 3,000 categories" in run("solve", "big.csv", *COLUMNS, status=2)
    monkeypatch.setattr(tables, "MAX_BYTES", 100)
    assert "the limit is" in run("solve", "clean.csv", *COLUMNS, status=2)


def test_a_failed_write_leaves_the_old_file_and_inputs_are_never_overwritten(run, tmp_path, monkeypatch):
    assert "also an input" in run("solve", "clean.csv", *COLUMNS, "--out", "clean.csv", status=2)
    (tmp_path / "old.csv").write_text("kept")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    assert "No space left" in run("solve", "clean.csv", *COLUMNS, "--out", "old.csv", status=2)
    assert (tmp_path / "old.csv").read_text() == "kept" and len(list(tmp_path.iterdir())) == 2


def test_a_table_of_weights_has_a_row_for_each_group_or_task(run, tmp_path):
    run("solve", "clean.csv", *COLUMNS, "--out", "answer.npz")
    run("solve", "clean.csv", *COLUMNS, "--out", "weights.tsv")
    table = pd.read_csv("weights.tsv", sep="\t", keep_default_na=False)
    assert list(table)[:4] == ["block", "attribute", "user", "price"] and set(table.user) == {
        "",
        *TABLE.rater,
    }
    np.testing.assert_allclose(table.iloc[:, 3:].T, np.column_stack(c2s.load_answer("answer.npz")))
    tasks = run("solve", "--model", "split", "--out", "tasks.csv", "--json")["tasks"]
    assert pd.read_csv("tasks.csv").task.tolist() == list(range(tasks))


def test_parquet_categories_lose_their_padding_and_stay_categories(tmp_path):
    pd.DataFrame({"dose": pd.Categorical(["1.5", " 1.5 ", "2"])}).to_parquet(tmp_path / "rows.parquet")
    dose = tables.read_table(tmp_path / "rows.parquet", Reading()).dose
    assert dose.dtype == "category" and dose.tolist() == ["1.5", "1.5", "2"]
