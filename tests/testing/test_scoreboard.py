"""The scoreboard blames a library only for what it does in its own terms."""

import sys
from dataclasses import replace

from reference.adapters.scoreboard import ENTRIES, rows

LASSO, FEW = ENTRIES[0], {"catalogue": False, "examples": 4, "unit_orders": 0, "condition_orders": 0}


def test_a_fault_of_the_adapter_is_not_counted(tmp_path):
    def doubled(problem):
        arguments = LASSO.translation.arguments(problem)
        return arguments | {"alpha": 2 * arguments["alpha"]}

    faulty = replace(LASSO, translation=replace(LASSO.translation, arguments=doubled))
    _, (_, _, right, wrong, *_, smallest) = rows(faulty, sys.executable, tmp_path, **FEW)
    assert "not confirmed" in right and wrong == "0 (0)" and smallest == "not confirmed"


def test_a_right_adapter_gets_every_easy_case_right(tmp_path):
    _, (_, setting, right, *_) = rows(LASSO, sys.executable, tmp_path, **FEW)
    assert (setting, right) == ("tight", "4 of 4")
