"""Can ClickRate and `earns_more` be believed? Simulated logs in which the truth is known.

    python -m benchmarks.click_rate [--logs 40] [--first-seed 0] [--worlds plain server ...]

`evaluate` judges three systems on each log: one worse than the logging system, one about as good,
and one better. impression_worlds.py and served_world.py describe the worlds.
"""

import argparse
import logging
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from tabulate import tabulate

import recbole_dancer
from benchmarks.impression_worlds import WORLDS, Study
from benchmarks.served_world import served_studies

NEGLIGIBLE_GAIN = 0.01  # up to which `earns_more` may answer "no"


def outcomes(study: Study) -> Iterator[dict[str, object]]:
    """Yield, for each system, how the result of `evaluate` compares with the truth."""
    result = recbole_dancer.evaluate(log=study.log, lists=study.lists, threads=1).summary
    for system in result["models"]:
        name = system["name"]
        finding = system["click_rate"]["earns_more"]
        gain = study.true_gain[name]
        is_false = {"yes": gain <= 0, "no": gain > NEGLIGIBLE_GAIN, "unclear": False}
        rate_interval = system["intervals"]["test"].get(result["metric"])
        yield {
            "system": name,
            "true_gain": gain,
            "says_yes": finding["answer"] == "yes",
            "is_false": is_false[finding["answer"]],
            "gain_is_covered": covers(finding["interval"], gain),
            "rate_is_covered": covers(rate_interval, study.true_rate.get(name)),
        }


def covers(interval: tuple[float, float] | None, truth: float | None) -> float:
    """Return 1 or 0, or NaN if there is no interval or no truth."""
    if interval is None or truth is None:
        return np.nan
    return float(interval[0] <= truth <= interval[1])


def summarise(studies: Iterable[Study]) -> dict[str, str]:
    rows = pd.DataFrame([outcome for study in studies for outcome in outcomes(study)])
    better = rows[rows["system"] == "better"]
    shares = {
        "False answers": rows.groupby("system")["is_false"].mean().max(),
        "Gains with an interval": rows["gain_is_covered"].notna().mean(),
        "It covers": rows["gain_is_covered"].mean(),
        "ClickRate's covers": rows["rate_is_covered"].mean(),
        "The better one's gain": better["true_gain"].mean(),
        "It is found": better["says_yes"].mean(),
    }
    return {name: "" if np.isnan(share) else f"{share:.0%}" for name, share in shares.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [*WORLDS, "server"]
    parser.add_argument("--logs", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--worlds", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)

    seeds = range(arguments.first_seed, arguments.first_seed + arguments.logs)
    table = []
    for name in arguments.worlds:
        studies = served_studies(seeds) if name == "server" else map(WORLDS[name], seeds)
        table.append({"World": name, **summarise(studies)})
    print(tabulate(table, "keys", "github"))


if __name__ == "__main__":
    main()
