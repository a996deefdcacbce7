"""Tables 3 and 4: learning from a biased log whose truth is known (the paper's Section 9)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Texts
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part
from recbole_dancer.debiasing.losses import Dancer
from recbole_dancer.errors import LogError
from recbole_dancer.files.data_source import DataSource
from recbole_dancer.files.output import plain
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.results import Curve, Figures, Showcase
from recbole_dancer.simulation.paper_world import (
    PaperWorld,
    PaperWorldSettings,
    mean_by_age,
    paper_world,
)
from recbole_dancer.studies.reproduce import curves
from recbole_dancer.studies.reproduce.methods import Method, Run
from recbole_dancer.studies.reproduce.ratings import (
    PLAIN,
    Lineup,
    RatingBenchmark,
    debiased_benchmark,
    without_unseen_items,
)
from recbole_dancer.training.contest import Contest, Outcome
from recbole_dancer.training.experiment import Experiment

WEIGHTS = {
    "StaticIPS": {"debias": "static", "propensity_model": "Pop"},
    "DANCER": {"debias": "dancer", "propensity_model": "logged"},
}
_TIME_AWARE = "TMF"
ESTIMATED_PROPENSITIES = ("TG-Pop", "T-Pop")

_VALID_SHARE = 1 / 8
_FIRST_REG = 1.0  # true ratings carry no noise but rounding, so they want little penalty
# Settings that picked the rows of the real log, and must not thin the simulated one.
_FILTERS = ("user_inter_num_interval", "item_inter_num_interval", "val_interval", "rm_dup_inter")


def fit_world(
    experiment: Experiment, lineup: Lineup, contest: Contest, settings: PaperWorldSettings
) -> PaperWorld:
    """Step 1 takes Table 2's debiased TMF as the truth. `experiment` has its propensities."""
    benchmark = debiased_benchmark(experiment)
    method = next(method for method in lineup.debiased() if method.model == _TIME_AWARE)
    tuning = contest.tune("Debiased ratings", benchmark, [method])[method.name].value
    assert tuning is not None
    fit = benchmark.fit(method, tuning.best)

    def true_rating(rows: Log) -> Floats:
        return fit.dataset.scale.nearest(fit.predict(rows))

    data = experiment.data.without_merged()
    return paper_world(data.log, data.timeline, true_rating, settings, contest.seeds[0])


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
            replace(
                lineup.method(name, "TMF", debias="dancer", propensity_model=name),
                estimates_propensities=True,
            )
            for name in ESTIMATED_PROPENSITIES
        ]
    return lineup.with_tuned_weights(listed)


@dataclass(frozen=True)
class SimulatedBenchmark(RatingBenchmark):
    """Each run also gives its mean prediction per age: on the test set, and for two items."""

    showcases: tuple[Log, ...] = ()

    @property
    def test_rows(self) -> Log:
        return self.experiment.data.log.take(self.roles == Part.TEST)

    def test(self, method: Method, settings: Candidate, seed: int) -> Run:
        fit, data = self.fit(method, settings, seed=seed), self.experiment.data
        shown = (self.test_rows, *self.showcases)
        overall, *items = (mean_by_age(data.timeline, r, fit.predict(r)).tolist() for r in shown)
        return Run(self.score(fit), overall, items)


def open_benchmark(
    real: Experiment, paper: PaperWorld, showcases: list[Log], seed: int
) -> SimulatedBenchmark:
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
    return SimulatedBenchmark(experiment, PLAIN, "SNIPSMSE", without_unseen_items(experiment), own)


def rows_of(table: int, outcomes: Sequence[Outcome[Run]]) -> dict[str, Outcome[Run]]:
    """Table 3 compares methods, and Table 4 the propensities of the last of them."""
    if table == 3:
        return {o.contender.name: o for o in outcomes if not o.contender.estimates_propensities}
    rows = {o.contender.name: o for o in outcomes if o.contender.estimates_propensities}
    for outcome in outcomes:
        if is_proposed(method := outcome.contender):
            rows[method.name.replace("TMF-DANCER", "Ground Truth")] = outcome
    return dict(sorted(rows.items(), key=lambda row: row[1].contender.tunes_weights))


def is_proposed(method: Method) -> bool:
    """TMF-DANCER, under the true propensities."""
    is_dancer = method.model == _TIME_AWARE and method.loss is Dancer
    return is_dancer and not method.estimates_propensities


def is_rival(method: Method, other: Method) -> bool:
    """TMF-DANCER must beat every baseline. With tuned weights, also their tuned twins."""
    is_baseline = not is_proposed(other) and not other.estimates_propensities
    return is_proposed(method) and is_baseline and method.tunes_weights >= other.tunes_weights


def figures(
    data: SplitLog,
    paper: PaperWorld,
    items: list[int],
    outcomes: Sequence[Outcome[Run]],
    titles: Mapping[str, str],
) -> Figures:
    """Figures 3 to 5. Predictions are means over the seeds."""
    timeline, rows = data.timeline, rows_of(3, outcomes)

    def predicted(curve_of: Callable[[Run], list[float]]) -> dict[str, Curve]:
        return {n: np.mean([*map(curve_of, o.runs)], axis=0).tolist() for n, o in rows.items()}

    def showcase(place: int, item: int) -> Showcase:
        cells, item_id = curves.at_every_age(data, item), data.log.item_ids[item]
        return {
            "title": titles.get(item_id, f"Item {item_id}"),
            "propensity": paper.propensity_by_age(item).tolist(),
            "truth": mean_by_age(timeline, cells, paper.true_rating(cells)).tolist(),
            "predicted": predicted(lambda run: run.showcases[place]),
        }

    return {
        "simulated_log": curves.profile(timeline, paper.world.log),
        "true_mean": plain(paper.world.mean_rating_by_age),
        "methods": {
            m.name: {"model": m.model, "debias": m.loss.name, "tunes_weights": m.tunes_weights}
            for m in (outcome.contender for outcome in rows.values())
        },
        "predicted": predicted(lambda run: run.by_age),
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
