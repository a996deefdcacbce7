"""How often the two age findings are false, and how often they find a true effect.

python -m benchmarks.age_findings [--logs 40] [--first-seed 0] [--only TEXT]
"""

import argparse
from collections import Counter
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from benchmarks.age_worlds import YEAR, YEARS, AgeWorld, draw_log
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.findings.age_effects.findings import (
    ratings_depend_on_age,
    selection_depends_on_age,
)
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WORLDS, WorldSettings


@dataclass(frozen=True)
class Case:
    name: str
    world: AgeWorld | WorldSettings
    selection_depends: bool
    ratings_depend: bool

    def draw(self, seed: int) -> Log:
        if isinstance(self.world, AgeWorld):
            return draw_log(self.world, seed)
        return synthetic_world(self.world, seed).log


def churn(**changes: object) -> WorldSettings:
    """Return the `churn` world with no effect of age, unless the changes add one."""
    no_effect = {
        "users": 400,
        "items": 400,
        "rows": 20_000,
        "test_rows": 1,
        "sample_rows": 0,
        "rating_by_age": (0,),
        "popularity_by_age": (1,),
    }
    return WorldSettings(**WORLDS["churn"].model_dump() | no_effect | changes)


DRIFT = {"rating_by_age": (0.3, -0.3)}
DECAY = {"popularity_by_age": (4, 1)}
CURVED = {"popularity_by_age": (3, 1.6, 1.1, 0.8, 0.6, 0.5, 0.4), "rating_by_age": (0.3, -0.3, 0.3)}
SPARSE = {"items": 4000, "popularity_spread": 1.5, "activity_spread": 1.2}
COHORTS = {"popularity_by_birth": (1, 3), "rating_by_birth": (-0.3, 0.3)}
FALLING = {"lifetimes": "random", "stars_per_year_of_age": -0.06}

CASES = [
    Case("Churn", churn(), False, False),
    Case("Churn, sparse", churn(**SPARSE), False, False),
    Case("Churn, newer items better and more popular", churn(**COHORTS), False, False),
    Case(
        "Churn, newer items better and more popular, on a site that does not change",
        churn(**COHORTS, activity_by_date=(1,), rating_by_date=(0,)),
        False,
        False,
    ),
    Case(
        "Churn, older items better and more popular",
        churn(popularity_by_birth=(3, 1), rating_by_birth=(0.3, -0.3)),
        False,
        False,
    ),
    Case("Churn, steady decay", churn(**DECAY), True, False),
    Case("Churn, steady rise in popularity", churn(popularity_by_age=(1, 4)), True, False),
    Case("Churn, rising ratings", churn(rating_by_age=(-0.3, 0.3)), False, True),
    Case("Churn, steady decay and drift", churn(**DECAY, **DRIFT), True, True),
    Case("Churn, steady decay and drift, sparse", churn(**SPARSE, **DECAY, **DRIFT), True, True),
    Case(
        "Churn, steady decay and drift, a few hits",
        churn(popularity_spread=1.5, **DECAY, **DRIFT),
        True,
        True,
    ),
    Case("Churn, curved decay, U-shaped ratings", churn(**CURVED), True, True),
    Case("Control: lifetimes ignore quality", AgeWorld(lifetimes="random"), True, False),
    Case("Better items last longer", AgeWorld(lifetimes="by quality"), True, False),
    Case(
        "Better items last longer, and all ratings jump",
        AgeWorld(lifetimes="by quality", site_wide_step=0.4),
        True,
        False,
    ),
    Case(
        "Better items last longer, and all ratings creep up",
        AgeWorld(lifetimes="by quality", stars_per_calendar_year=0.06),
        True,
        False,
    ),
    Case("Onboarding", AgeWorld(lifetimes="short", bulk_rating="first day"), True, False),
    Case("Bulk rating on any day", AgeWorld(lifetimes="short", bulk_rating="any day"), True, False),
    Case(
        "Users grow harsher and turn to new items",
        AgeWorld(lifetimes="short", stars_per_year_of_tenure=-0.2),
        True,
        False,
    ),
    Case("Harsher users join later", AgeWorld(stars_per_year_of_joining=-0.12), False, False),
    Case(
        "Popular items are better, sparse, and all ratings creep down",
        AgeWorld(items=4000, popular_is_better=True, stars_per_calendar_year=-0.06),
        False,
        False,
    ),
    Case("Only the best old items are left", AgeWorld(back_catalogue_years=15), False, False),
    Case(
        "Only the best old items are left, and all ratings jump",
        AgeWorld(back_catalogue_years=15, site_wide_step=0.4),
        False,
        False,
    ),
    Case(
        "Only the best old items are left, and all ratings creep up",
        AgeWorld(back_catalogue_years=15, stars_per_calendar_year=0.06),
        False,
        False,
    ),
    Case(
        "Only the best old items are left, 1,500 items, and all ratings creep up",
        AgeWorld(items=1500, back_catalogue_years=15, stars_per_calendar_year=0.06),
        False,
        False,
    ),
    Case(
        "Ratings rise with age, and only the best old items are left",
        AgeWorld(back_catalogue_years=15, stars_per_year_of_age=0.06),
        False,
        True,
    ),
    Case("Fans rate first", AgeWorld(fans_first=0.5), False, True),
    Case("Ratings fall with age", AgeWorld(**FALLING), True, True),
    Case(
        "Ratings fall with age, and better items last longer",
        AgeWorld(lifetimes="by quality", stars_per_year_of_age=-0.06),
        True,
        True,
    ),
    Case(
        "Ratings fall with age, and all ratings jump",
        AgeWorld(**FALLING, site_wide_step=0.4),
        True,
        True,
    ),
    Case(
        "Ratings fall with age, and all ratings creep up as fast",
        AgeWorld(**FALLING, stars_per_calendar_year=0.06),
        True,
        True,
    ),
]


def tally(case: Case, seeds: range) -> list[str]:
    """Count each finding's answers, first without release dates and then with them."""
    edges = np.arange(YEARS) * YEAR
    findings = (selection_depends_on_age, ratings_depend_on_age)
    answers = {(finding, dated): Counter() for finding in findings for dated in (False, True)}
    for seed in seeds:
        log = case.draw(seed)
        first_row = earliest_per_group(log.item, log.time, log.n_items)
        for (finding, dated), counts in answers.items():
            birth = log.release if dated else first_row
            counts[finding(log, birth, edges, seed).answer] += 1
    return [f"{counts['yes']} / {counts['no']}" for counts in answers.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="Run the worlds whose name holds this text.")
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.logs)
    truth = {True: "yes", False: "no"}
    table = []
    for case in CASES:
        if args.only in case.name:
            cells = tally(case, seeds)
            selection = [truth[case.selection_depends], *cells[:2]]
            ratings = [truth[case.ratings_depend], *cells[2:]]
            table.append([case.name, *selection, *ratings])
    columns = ["Undated", "Dated"]
    headers = ["World", "Selection: truth", *columns, "Ratings: truth", *columns]
    print("A cell counts the answers yes / no. The rest are unclear.")
    print(tabulate(table, headers, tablefmt="github"))


if __name__ == "__main__":
    main()
