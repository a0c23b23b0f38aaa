"""The examples of the README, the manual and the docstrings run. Sphinx checks the links, in .ci/run."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "c2s_cvx").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_python_blocks_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in blocks(page):
        try:
            exec(compile(block, page.name, "exec"), names)
        except ModuleNotFoundError as error:
            if error.name not in ("skglm", "celer"):  # the peers are not needed for the tests
                raise


@pytest.mark.parametrize("name", MODULES_WITH_EXAMPLES)
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, attempted = doctest.testmod(
        importlib.import_module(name),
        verbose=False,
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
    )
    assert attempted and not failed


def test_every_page_is_in_the_contents():
    listed = {"README", "index", *(ROOT / "docs" / "index.md").read_text(encoding="utf-8").splitlines()}
    assert [page.name for page in PAGES if page.stem not in listed] == []


def test_ci_runs_the_readmes_test_command():
    command = next(
        line for line in (ROOT / "README.md").read_text(encoding="utf-8").splitlines() if "/pytest" in line
    )
    assert command in (ROOT / ".ci" / "run").read_text()
