"""Inject a campaign for five items into ml-latest-small, and see how much reweighting undoes.

python benchmarks/campaign.py RATINGS_CSV
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
from tabulate import tabulate

from recbole_dancer.arrays import Ints
from recbole_dancer.data.campaigns import find_campaigns, first_of_each_pair
from recbole_dancer.data.log import Log, concatenate
from recbole_dancer.evaluation.metrics.leave_one_out import constant_list_score, list_gains
from recbole_dancer.evaluation.reweighting import Reweighting, interaction_matrix
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.io.values.times import parse_date

MONTH = 30 * 86_400
ACCEPTED = 0.3  # the chance that a user takes an offered item
MIN_ROWS = 20  # of a campaign's item
DRAWS = 20


@dataclass(frozen=True)
class Scenario:
    log: Log
    reference: float
    promoted: Ints
    unrelated: Ints


def with_campaign(log: Log, reference: float, start: float, seed: int) -> Scenario:
    """For a month from `start`, five items are offered to every user who has joined by then.

    They and five unrelated items are drawn from those with 20 to 60 rows at the reference date.
    """
    rng = np.random.default_rng(seed)
    rows = interaction_matrix(log, reference).sum(0)
    items = rng.choice(np.flatnonzero((rows >= MIN_ROWS) & (rows <= 60)), 10, replace=False)
    joined = interaction_matrix(log, start).sum(1) > 0
    open_to = joined[:, None] & (interaction_matrix(log)[:, items[:5]].toarray() == 0)
    user, offer = np.nonzero(open_to & (rng.random(open_to.shape) < ACCEPTED))
    time = start + 1 + rng.integers(MONTH, size=len(user)).astype(float)
    taken = Log(user, items[offer], log.user_ids, log.item_ids, time=time)
    return Scenario(
        concatenate([replace(log, rating=None), taken]), reference, items[:5], items[5:]
    )


def campaign_alone(log: Log, seed: int) -> Scenario:
    return with_campaign(log, log.time.max(), log.time.max(), seed)


def campaign_and_growth(log: Log, seed: int) -> Scenario:
    """The log's last seven years follow the reference, with their new users and items."""
    return with_campaign(
        log, parse_date("2012", "reference", None), parse_date("2016", "start", None), seed
    )


def campaign_and_long_growth(log: Log, seed: int) -> Scenario:
    """Too many users have joined since, with too few of the old items, for exact weights."""
    return with_campaign(
        log, parse_date("2001", "reference", None), parse_date("2016", "start", None), seed
    )


def constant_ratios(scenario: Scenario, p: int | None) -> tuple[float, float, float]:
    """The divergence left, and both lists' scores over those at the reference. p=0 is plain."""
    log = scenario.log
    fitted = Reweighting.fit(log, scenario.reference, p or None)
    if p == 0:
        fitted = replace(fitted, weights=np.ones(log.n_items))
    before = interaction_matrix(log, scenario.reference)
    promoted, unrelated = (
        constant_list_score(fitted.interactions, gains, fitted.weights).value
        / constant_list_score(before, gains).value
        for gains in (list_gains(i, log.n_items) for i in (scenario.promoted, scenario.unrelated))
    )
    return fitted.summarise()["divergence_after"], promoted, unrelated


def constant_table(scenarios: list[Scenario]) -> str:
    table = []
    for p in (0, 1, 3, 5, 20, 100, 1000, None):
        gap, *ratios = np.array([constant_ratios(scenario, p) for scenario in scenarios]).T
        cells = [f"{np.median(r):.4f} ({r.min():.4f} to {r.max():.4f})" for r in ratios]
        table.append([{0: "plain", None: "all"}.get(p, p), f"{np.median(gap):.1e}", *cells])
    headers = ["p", "Divergence", "Campaign's items", "Unrelated items"]
    return tabulate(table, headers, tablefmt="github", disable_numparse=True)


def detection(scenarios: list[Scenario]) -> str:
    found = others = 0
    for scenario in scenarios:
        listed = {campaign.item for campaign in find_campaigns(first_of_each_pair(scenario.log))}
        found += len(listed & set(scenario.promoted))
        others += len(listed - set(scenario.promoted))
    return f"Listed {found} of {5 * len(scenarios)} promoted items, and {others} others."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratings")
    log = read_log(parser.parse_args().ratings)
    for make in (campaign_alone, campaign_and_growth, campaign_and_long_growth):
        scenarios = [make(log, seed) for seed in range(DRAWS)]
        print(f"\n{make.__name__}", constant_table(scenarios), detection(scenarios), sep="\n")
        print(Reweighting.fit(scenarios[0].log, scenarios[0].reference).summarise())


if __name__ == "__main__":
    main()
