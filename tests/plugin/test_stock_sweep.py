"""Every stock model is served as it was evaluated, or is refused as the docs say."""

import re
from pathlib import Path

import pytest

from recbole_dancer.training.known_names import stock_names
from tests.plugin.stock_sweep import outcome

PAGE = (Path(__file__).parents[2] / "docs/reference/stock-models.md").read_text(encoding="utf-8")
DOCUMENTED_OUTCOMES = {
    name: text
    for names, text in re.findall(r"^\| (.+?) \| (.+?) \|$", PAGE, re.MULTILINE)
    for name in names.split(", ")
}


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(stock_names()))
def test_the_outcome_is_the_documented_one(name):
    assert outcome(name).replace(name, "It") == DOCUMENTED_OUTCOMES[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(stock_names()))
def test_the_outcome_is_the_same_with_exposure_taken_out_and_forecast(name):
    found = outcome(name, task="ranking", debias="dancer", forecast_power=0.5)
    assert found.replace(name, "It") == DOCUMENTED_OUTCOMES[name]
