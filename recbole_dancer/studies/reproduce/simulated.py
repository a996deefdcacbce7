"""Tables 3 and 4: learning from a biased log whose truth is known (the paper's Section 9)."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Texts
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import LogError
from recbole_dancer.files.data_source import DataSource
from recbole_dancer.simulation.paper_world import (
    PaperWorld,
    PaperWorldSettings,
    mean_by_age,
    paper_world,
)
from recbole_dancer.studies.reproduce import curves
from recbole_dancer.studies.reproduce.contest import Entry, Method, Referee, chosen
from recbole_dancer.studies.reproduce.ratings import (
    PLAIN,
    TUNED,
    Lineup,
    RatingContest,
    debiased_contest,
    without_unseen_items,
)
from recbole_dancer.studies.reproduce.search import Candidate
from recbole_dancer.training.experiment import Experiment

WEIGHTS = {
    "StaticIPS": {"debias": "static", "propensity_model": "Pop"},
    "DANCER": {"debias": "dancer", "propensity_model": "logged"},
}
TRUE_PROPENSITIES = "Ground Truth"  # Table 4's name for TMF-DANCER
ESTIMATED_PROPENSITIES = ("TG-Pop", "T-Pop")

_VALID_SHARE = 1 / 8
_FIRST_REG = 1.0  # true ratings carry no noise but rounding, so they want little penalty
# Settings that picked the rows of the real log, and must not thin the simulated one.
_FILTERS = ("user_inter_num_interval", "item_inter_num_interval", "val_interval", "rm_dup_inter")


def fit_world(
    experiment: Experiment, lineup: Lineup, referee: Referee, settings: PaperWorldSettings
) -> PaperWorld:
    """Step 1 takes Table 2's debiased TMF as the truth. `experiment` has its propensities."""
    contest = debiased_contest(experiment)
    method = next(method for method in lineup.debiased() if method.name == "TMF")
    trials = referee.tune("Debiased ratings", contest, [method]).get(method.name, [])
    fit = contest.fit(method, chosen(trials))

    def true_rating(rows: Log) -> Floats:
        return fit.dataset.scale.nearest(fit.predict(rows))

    data = experiment.data
    return paper_world(data.log, data.timeline, true_rating, settings, referee.seeds[0])


def methods(lineup: Lineup, tables: set[int]) -> list[Method]:
    lineup = replace(lineup, first_reg=_FIRST_REG, first_offset_reg=_FIRST_REG)
    listed = [lineup.method("TMF-DANCER", "TMF", **WEIGHTS["DANCER"])]
    if 3 in tables:
        listed = [lineup.method(model, model) for model in ("Avg", "T-Avg", "MF", "TMF")]
        listed += [
            lineup.method(f"{model}-{name}", model, **weights)
            for name, weights in WEIGHTS.items()
            for model in ("MF", "TMF")
        ]
    if 4 in tables:
        listed += [
            lineup.method(name, "TMF", debias="dancer", propensity_model=name)
            for name in ESTIMATED_PROPENSITIES
        ]
    return lineup.with_tuned_weights(listed)


@dataclass(frozen=True)
class SimulatedContest(RatingContest):
    """Each run also gives its mean prediction per age: on the test set, and for two items."""

    showcases: tuple[Log, ...] = ()

    @property
    def test_rows(self) -> Log:
        return self.experiment.data.log.take(self.roles == Part.TEST)

    def test(self, method: Method, settings: Candidate, seed: int) -> dict[str, Any]:
        fit, data = self.fit(method, settings, seed=seed), self.experiment.data
        shown = (self.test_rows, *self.showcases)
        overall, *items = (mean_by_age(data.timeline, r, fit.predict(r)) for r in shown)
        return {**self.score(fit), "by_age": overall, "showcases": items}


def open_contest(
    real: Experiment, paper: PaperWorld, showcases: list[Log], seed: int
) -> SimulatedContest:
    """All methods validate on SNIPS under the true propensities: no baseline is tuned blind."""
    log, timeline = paper.world.log, real.data.timeline
    validates = np.random.default_rng([seed, 3]).random(len(log)) < _VALID_SHARE
    if validates.all() or not validates.any():
        raise LogError(f"The simulated log has only {len(log)} rows. Use more data.")
    source = DataSource(
        train=log.take(~validates), valid=log.take(validates), test=paper.world.test
    )
    given = {key: value for key, value in real.given.items() if key not in _FILTERS}
    given.update(age_unit=timeline.unit, age_bins=list(timeline.bins), test_is_random=True)
    experiment = Experiment.open(source, "TMF", given)
    own = tuple(_under_ids(experiment.data.log, rows) for rows in showcases)
    return SimulatedContest(experiment, PLAIN, "SNIPSMSE", without_unseen_items(experiment), own)


def rows_of(table: int, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Table 3 compares methods, and Table 4 the propensities of the last of them."""
    estimated = {n: e for n, e in entries.items() if n.startswith(ESTIMATED_PROPENSITIES)}
    if table == 3:
        return {name: entry for name, entry in entries.items() if name not in estimated}
    true = {
        name.replace("TMF-DANCER", TRUE_PROPENSITIES): entry
        for name, entry in entries.items()
        if name.startswith("TMF-DANCER")
    }
    return dict(sorted({**estimated, **true}.items(), key=lambda row: row[0].endswith(TUNED)))


def rivals(rows: Collection[str]) -> dict[str, list[str]]:
    """TMF-DANCER must beat every baseline. With tuned weights, also their tuned twins."""
    return {
        name: [
            other
            for other in rows
            if not other.startswith("TMF-DANCER") and name.endswith(TUNED) >= other.endswith(TUNED)
        ]
        for name in rows
        if name.startswith("TMF-DANCER")
    }


def figures(
    data: SplitLog,
    paper: PaperWorld,
    items: list[int],
    entries: Mapping[str, Entry],
    titles: Mapping[str, str],
) -> dict[str, Any]:
    """Figures 3 to 5. Predictions are means over the seeds."""
    timeline = data.timeline

    def predicted(key: str) -> dict[str, Floats]:
        return {
            name: np.array([run[key] for run in entry.runs], dtype=float).mean(axis=0)
            for name, entry in rows_of(3, entries).items()
        }

    def showcase(place: int, item: int) -> dict[str, Any]:
        rows, item_id = curves.at_every_age(data, item), data.log.item_ids[item]
        return {
            "title": titles.get(item_id, f"Item {item_id}"),
            "propensity": paper.propensity_by_age(item),
            "truth": mean_by_age(timeline, rows, paper.true_rating(rows)),
            "predicted": {name: means[place] for name, means in predicted("showcases").items()},
        }

    return {
        "simulated_log": curves.profile(timeline, paper.world.log),
        "true_mean": paper.world.mean_rating_by_age,
        "predicted": predicted("by_age"),
        "showcases": [showcase(place, item) for place, item in enumerate(items)],
    }


def _under_ids(log: Log, rows: Log) -> Log:
    """`rows` as `log` numbers its users and items. Those that it lacks cannot be predicted."""

    def places(ids: Texts, among: Texts) -> np.ndarray:
        return pd.Index(among).get_indexer(pd.Index(ids))

    user = places(rows.user_ids, log.user_ids)[rows.user]
    item = places(rows.item_ids, log.item_ids)[rows.item]
    renamed = Log(user, item, log.user_ids, log.item_ids, time=rows.time)
    return renamed.take((user >= 0) & (item >= 0))
