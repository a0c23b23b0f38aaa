from types import SimpleNamespace

from hypothesis import given, note, settings, strategies

import c2s_cvx as c2s
from c2s_cvx.testing import seeded
from c2s_cvx.testing.claims import CLAIMS

DRAWS = seeded.sample(strategies.integers(), 10, seed=1)


@settings(max_examples=2)
@given(strategies.integers(0, 9))
def test_the_kit_runs_inside_a_users_property(seed):
    assert CLAIMS["convexity"].verify(examples=3, seed=seed).passed
    assert c2s.crosscheck(c2s.solve, seed=seed, examples=3, catalogue=False).passed


@settings(max_examples=2)
@given(strategies.data())
def test_neither_disturbs_the_other(data):
    assert seeded.sample(strategies.integers(), 10, seed=1) == DRAWS
    note("this needs the user's property to be current again")
    data.draw(strategies.booleans())


def test_a_run_needs_none_of_hypothesiss_internals(monkeypatch):
    monkeypatch.setattr(seeded, "importlib", SimpleNamespace(import_module=lambda name: object()))
    monkeypatch.setattr(seeded, "configuration", object())
    assert sorted(seeded.sample(strategies.booleans(), 5)) == [False, True]
