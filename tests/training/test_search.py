import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recbole_dancer.studies.reproduce.search import Axis, search

REG = Axis("reg", start=12.0, step=3.0)
POWER = Axis("power", start=0.25, step=0.25, low=0, high=1, linear=True)


def bowl(reg, power=0.0):
    return lambda c: math.log(c["reg"] / reg) ** 2 + (c.get("power", power) - power) ** 2


@given(st.floats(0.05, 3000), st.floats(0, 1), st.integers(1, 15), st.booleans())
def test_it_spends_exactly_its_budget_on_distinct_settings(reg, power, budget, with_extra):
    tried = []

    def loss(candidate):
        tried.append(candidate)
        return bowl(reg, power)(candidate)

    trials = search(loss, [REG, POWER], budget, {"extra": True} if with_extra else None)
    assert len(tried) == len({tuple(c.items()) for c in tried}) == budget
    assert all(0 <= candidate["power"] <= 1 for candidate in tried)
    assert trials[0].loss == min(map(bowl(reg, power), tried))


@pytest.mark.parametrize("reg", [0.1, 9.0, 2000.0])
def test_it_reaches_an_optimum_far_from_its_start(reg):
    assert search(bowl(reg), [REG], 12)[0].settings["reg"] == pytest.approx(reg, rel=0.2)


def test_a_diverged_trial_is_never_chosen():
    trials = search(lambda c: math.nan if c["reg"] > 10 else c["reg"], [REG], 4)
    assert trials[0].settings == {"reg": 1.33}


@pytest.mark.parametrize("gain", [-1, 1])
def test_the_last_option_is_kept_only_if_it_helps(gain):
    trials = search(lambda c: bowl(4)(c) - gain * c.get("on", 0), [REG], 5, {"on": True})
    assert ("on" in trials[0].settings) == (gain > 0)
