"""The manual's Sphinx set-up. Build it with `sphinx-build -W docs build/html`."""

import re
import tomllib
from enum import Enum
from importlib import import_module
from pathlib import Path

project = "c2s_cvx"
with (Path(__file__).parents[1] / "pyproject.toml").open("rb") as file:
    release = tomllib.load(file)["project"]["version"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
default_role = "literal"  # `name` in a docstring is code, as in Markdown
myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only: quoted words are mostly Python strings

html_theme = "furo"
html_static_path, html_css_files = ["_static"], ["wide.css"]
html_title = project
html_show_copyright = html_copy_source = False

autodoc_member_order = "groupwise"
autodoc_typehints = "none"  # the Parameters sections give the types in words
autodoc_preserve_defaults = True
autosummary_ignore_module_all = False
napoleon_google_docstring = napoleon_use_rtype = False
napoleon_use_param = False  # keeps "a, b : type" as one entry
napoleon_custom_sections = [("Attributes", "params_style")]

# autosummary cannot see the names that these packages load on first use.
for package in map(import_module, ("c2s_cvx", "c2s_cvx.testing")):
    vars(package).update({name: getattr(package, name) for name in package.__all__})
    vars(package).pop("__dir__", None)
# A name that the top level exports has its page there, and only there.
for package in map(import_module, ("c2s_cvx.files", "c2s_cvx.testing")):
    package.__all__ = sorted(set(package.__all__) - set(import_module("c2s_cvx").__all__))

# Members that the package's own modules call across files, and that users have no need of.
_INTERNALS = {
    # of problems
    "counted", "curvature_at", "dual_at", "evaluate", "fitted_by", "is_extended",
    "is_least_squares", "loss_and_gradient", "loss_at", "objective_at", "penalty_at",
    "reduced_value", "smooth_loss", "total", "total_loss", "unweighted", "validated",
    "validated_factors", "weighted", "zero_point", "certify_partitions", "cvxpy_model", "data", "design",
    "fitted_at", "from_parts", "predictor", "residual_at", "rows", "shaped",
    "row_weights", "solution_class", "source", "targets", "in_order_of", "with_offset",
    # of penalties and losses
    "admissible", "check_targets", "escape", "for_shape", "free", "mismatch", "mobility", "partition",
    "steepest", "thresholds",
    # of estimators and reports
    "basis", "id_columns", "record", "reserved_columns", "run",
}  # fmt: skip

# Code in backticks and *emphasis*, or else a character that reStructuredText would take for markup.
_MARKUP = re.compile(r"(`+[^`]*`+|(?<!\S)\*[a-z][a-z ]*[a-z]\*(?!\w))|([|*]|_(?!\w))")


def keep_formulas(app, what, name, value, options, lines):
    """In our docstrings |W|, θ* and coef_ are what they look like. Code is left alone."""
    paragraphs, code_indent = "\n".join(lines).split("\n\n"), None
    for index, paragraph in enumerate(paragraphs):
        indent = len(paragraph) - len(paragraph.lstrip(" "))
        if code_indent is not None and indent > code_indent:
            continue
        code_indent = indent if paragraph.endswith("::") else None
        prose, prompt, example = paragraph.partition(">>>")
        paragraphs[index] = _MARKUP.sub(lambda match: match[1] or f"\\{match[2]}", prose) + prompt + example
    lines[:] = "\n\n".join(paragraphs).split("\n")


def skip_internals(app, what, name, value, skip, options):
    """Keep an enum's values. Leave out our internals, and what comes from scikit-learn, `str` or `tuple`."""
    if isinstance(value, Enum):
        return False
    if what == "class" and name in _INTERNALS:
        return True
    function = getattr(value, "fget", None) or getattr(value, "func", value)
    is_ours = str(getattr(function, "__module__", "")).startswith(project)
    return True if what == "class" and not is_ours else None


def setup(app):
    app.connect("autodoc-process-docstring", keep_formulas, priority=400)  # before napoleon adds markup
    app.connect("autodoc-skip-member", skip_internals)
