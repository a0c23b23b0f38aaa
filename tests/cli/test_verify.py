import inspect
import json
import subprocess
import sys

import pytest

from c2s_cvx import theory
from c2s_cvx.cli import checks, main
from c2s_cvx.testing.claims import EXAMPLES


def test_the_table_has_verdicts_margins_and_corrections(capsys):
    assert main(["verify", "lemma-2", "split-similarity"]) == 0
    header, _, true, false, *details = capsys.readouterr().out.splitlines()
    assert "worst margin" in header
    assert "holds" in true and 0 < float(true.split()[2]) < 1
    assert "false as printed" in false and any("[1 − N, 1]" in line for line in details)
    assert any("computed -1, claimed >= 0" in line for line in details)
    assert details[-1] == "2 of 2 claims behave as catalogued (seed 0)."


@pytest.mark.parametrize("names", [[], ["lemma-3", "remark-1", "split-theorem-1", "huber-*"]])
def test_every_line_fits_80_columns_and_the_errata_are_counted_by_kind(capsys, names):
    assert main(["verify", *names, "--examples", "1"]) == 0
    output = capsys.readouterr().out
    assert max(map(len, output.splitlines())) <= 80
    assert names or "False as printed: 10 (distinct causes: 5). Misprints: 4. Vacuous: 3." in output


def test_json_with_a_loss(capsys):
    arguments = ["lemma-2", "split-smoothness", "--loss", "hinge", "--examples", "6", "--seed", "3", "--json"]
    assert main(["verify", *arguments]) == 0
    document = json.loads(capsys.readouterr().out)
    (entry,) = document["claims"]
    assert (document["passed"], document["seed"]) == (True, 3)
    assert (entry["name"], entry["losses"], entry["examples"]) == ("split-smoothness", ["hinge"], 3)
    assert entry["erratum"]["values"]["computed"] == 1
    assert entry["worst"]["margin"] >= -entry["worst"]["tolerance"]


def test_a_failure_exits_1_with_its_case_and_the_rest_still_run(capsys, monkeypatch):
    monkeypatch.setattr(theory, "chi_square_tail", lambda degrees, t: 0.0)
    assert main(["verify", "lemma-2", "split-similarity"]) == 1
    output = capsys.readouterr().out
    assert "FAILED" in output and "case: 0" in output and "1 of 2 claims" in output
    assert main(["verify", "lemma-2", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["passed"] is False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lemma-9"], "no claim is named 'lemma-9'"),
        (["--examples", "0"], "examples must be"),
        (["--seed", "-1"], "seed must be"),
        (["--loss", "absolute"], "loss must be one of"),
        (["lemma-3", "--loss", "hinge"], "none of these claims is about the hinge loss"),
    ],
)
def test_bad_input_exits_2(capsys, arguments, message):
    assert main(["verify", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_the_default_is_the_catalogues():
    assert inspect.signature(checks.verify).parameters["examples"].default == EXAMPLES


def test_it_needs_no_pytest_reference_or_ecos_and_leaves_no_files(tmp_path):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['pytest', 'reference', 'ecos']));"
        "from c2s_cvx.cli import main; sys.exit(main(['verify', 'proximal-steps', '--examples', '2']))"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert not list(tmp_path.iterdir())
