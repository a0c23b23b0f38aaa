import math
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st
from scipy import stats

from c2s_cvx import ConvergenceWarning
from c2s_cvx.testing.claims import CLAIMS, Claim, Comparison, Erratum, cases, select
from c2s_cvx.testing.claims.oracles import quadratic_tail, scalar_search
from c2s_cvx.testing.claims.split import scalar_optimum

# Worked by hand, or with a scalar search outside the package. The errata page quotes them.
COUNTEREXAMPLES = {
    "majorisation": (0.81, 0.6 + 0.03 * 3**0.5),
    "rate": (13, 9),
    "lemma-3": (2 * stats.norm.sf(6**0.5), 0.00636708),
    "theorem-1": (5000, 1536),
    "theorem-1-cone": (1000 - 12**0.5, 0),
    "assumption-1": (0, 0),
    "remark-1": (11**0.5, 11**0.5 / 2),
    "split-equation-4": (2 ** (-1 / 3), 2 ** (1 / 6)),
    "split-equation-12": (3 * 2 ** (-2 / 3), 2),
    "split-equation-13": (2 ** (-1 / 3), 1),
    "split-equation-18": (2 ** (-2 / 3), 1),
    "split-similarity": (-1, 0),
    "split-theorem-1": (3.12666, 3.05018),
    "split-theorem-2": (12, 8),
    "split-theorem-3": (1.34700, 2.10322),
    "split-smoothness": (1, 1e-6),
    "split-proposition-1": (7 + 16 / (1 + 3.5**3), 5.75),
}
NOT_FALSE = {
    **dict.fromkeys(["majorisation", "rate", "theorem-1", "split-theorem-2"], "misprint"),
    **dict.fromkeys(["theorem-1-cone", "assumption-1", "remark-1"], "vacuous"),
}


@pytest.mark.parametrize("name", CLAIMS)
def test_every_claim_behaves_as_catalogued(name):
    result = CLAIMS[name].verify()
    assert result.passed, str(result)
    assert result.verdict == NOT_FALSE.get(name, "false as printed" if name in COUNTEREXAMPLES else "holds")
    if name in COUNTEREXAMPLES:
        values = result.counterexample.computed, result.counterexample.claimed
        assert values == pytest.approx(COUNTEREXAMPLES[name], rel=1e-5)


def test_the_docs_cover_the_catalogue():
    docs = Path(__file__).parents[2] / "docs"
    guide, errata = ((docs / name).read_text(encoding="utf-8") for name in ("claims.md", "errata.md"))
    for name in CLAIMS:  # a law is listed as its subject and its ending
        parts = [(name[:cut], name[cut:]) for cut in range(len(name)) if name[cut] == "-"]
        assert f"`{name}`" in guide or any(f"`{one}`" in guide and f"`…{law}`" in guide for one, law in parts)
    sections = {section.split()[0].lower(): section for section in errata.split("\n## ")}
    for name in COUNTEREXAMPLES:
        assert f"`c2s-cvx verify {name}`" in sections[CLAIMS[name].erratum.kind.replace("print", "prints")]


def below(limit):
    return Claim(
        "toy", "here", "small", lambda n: [Comparison("n", n, "<=", limit)], lambda _: st.integers(0, 99)
    )


def test_a_refuted_claim_gives_its_simplest_case():
    result = below(41).verify(200)
    assert (result.verdict, result.case, result.worst.computed) == ("FAILED", 42, 42)
    assert "n: computed 42, claimed <= 41" in str(result)


def test_the_worst_margin_is_the_smallest_seen():
    result = below(198).verify(200)
    assert (result.passed, result.case, result.examples, result.worst.margin) == (True, None, 100, 0.5)


def test_a_counterexample_that_refutes_nothing_fails_the_claim():
    claim = replace(below(100), erratum=Erratum("", "", lambda: Comparison("n", 1, "<=", 2)))
    assert "refutes nothing" in claim.verify().failure


def test_a_claim_that_compares_nothing_fails():
    assert not replace(below(100), measure=lambda _: []).verify().passed


def test_an_uncertified_solve_fails_the_claim_whatever_the_warning_filters():
    def measure(_):
        warnings.warn("stalled", ConvergenceWarning, stacklevel=1)
        yield Comparison("n", 0, "=", 0)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert replace(below(100), measure=measure).verify().failure == "ConvergenceWarning: stalled"


@pytest.mark.parametrize(
    ("computed", "relation", "claimed", "holds"),
    [
        (1 + 1e-10, "<=", 1, True),
        (1e-20 * (1 + 1e-8), "<=", 1e-20, False),
        (0.9, ">=", 1, False),
        (0.9, "=", 1, False),
        (1.1, "=", 1, False),
        (0, ">", 0, False),
        (1, "<=", math.inf, True),
        (math.inf, "<=", 1, False),
        (math.nan, "<=", 1, False),
        (1, ">=", math.nan, False),
    ],
)
def test_comparisons(computed, relation, claimed, holds):
    assert Comparison("", computed, relation, claimed).holds == holds


def test_the_seed_decides_the_examples():
    first, again, other = (CLAIMS["lemma-2"].verify(seed=seed).worst for seed in (1, 1, 2))
    assert first == again != other


def test_selection():
    assert [claim.name for claim in select(["lemma-[12]", "lemma-2"])] == ["lemma-2", "lemma-1"]
    assert select("rate") == [CLAIMS["rate"]]
    assert {"convexity", "lipschitz", "strong-duality", "split-theorem-1"} <= {
        claim.name for claim in select(loss="logistic")
    }
    assert CLAIMS["convexity"] not in select(loss="hinge")
    with pytest.raises(ValueError, match="loss, for the claim 'convexity'"):
        CLAIMS["convexity"].verify(loss="hinge")


@pytest.mark.parametrize("degrees", [1, 2, 7, 72])
@pytest.mark.parametrize("probability", [0.3, 1e-3, 1e-14])
def test_exact_tails_of_equal_weights(degrees, probability):
    level = 1e-9 * stats.chi2.isf(probability, degrees)
    assert quadratic_tail(np.full(degrees, 1e-9), level) == pytest.approx(probability, rel=1e-7, abs=0)


def test_exact_tail_of_unequal_weights():
    # 3χ²(2) + χ²(2) is a sum of exponentials with means 6 and 2.
    tail = 1.5 * math.exp(-40 / 6) - 0.5 * math.exp(-40 / 2)
    assert quadratic_tail(np.array([3.0, 3, 1, 1, 0]), 40) == pytest.approx(tail, rel=1e-7)


def test_scalar_searches():
    targets = np.array([1e-30, 1.0, 7e20])
    assert scalar_search(lambda x: targets / x + x / targets, (3,)) == pytest.approx(targets, rel=1e-6, abs=0)
    problem = cases.scalar_split()
    assert problem.objective(*scalar_optimum(problem)) == pytest.approx(5.525776, abs=1e-6)
