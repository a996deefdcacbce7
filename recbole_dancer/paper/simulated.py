"""Tables 3 and 4: learning from a biased log whose truth is known (the paper's Section 9)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.losses import Dancer
from recbole_dancer.data.ages import PAPER_BINS
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.durations import SECONDS
from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.tuning.comparison import Outcome
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger
from recbole_dancer.paper import authors, curves
from recbole_dancer.paper.curves import Curve, Figures, Showcase
from recbole_dancer.paper.methods import Method, Run
from recbole_dancer.paper.ratings import (
    PLAIN,
    TRAINING,
    Lineup,
    RatingBenchmark,
    debiased_benchmark,
    without_unseen_items,
)
from recbole_dancer.paper.simulation.paper_world import (
    PaperWorld,
    PaperWorldSettings,
    mean_by_age,
    paper_world,
)
from recbole_dancer.settings import FILTER_KEYS, UserSettings

WEIGHTS = {
    "StaticIPS": {"debias": "static", "propensity_model": "Pop"},
    "DANCER": {"debias": "dancer", "propensity_model": "logged"},
}
_TIME_AWARE = "TMF"
ESTIMATED_PROPENSITIES = ("TG-Pop", "T-Pop")

_VALID_SHARE = 1 / 8
_OLDEST_BIN = PAPER_BINS[-1] * SECONDS["year"]  # a log that reaches it gets the paper's bins
_FIRST_REG = 1.0  # true ratings carry no noise but rounding, so they want little penalty


def fit_world(
    experiment: Experiment, user_settings: UserSettings, settings: PaperWorldSettings, seed: int
) -> PaperWorld:
    """Step 1 trains a debiased TMF as the authors did. `experiment` has its propensities."""
    loss = {**WEIGHTS["DANCER"], "weight_power": 1.0}
    benchmark, method = debiased_benchmark(experiment), Method("Truth", _TIME_AWARE, loss)
    recipe = authors.truth_settings(experiment, loss, user_settings)
    als = {key: value for key, value in TRAINING["als"].items() if key not in user_settings}
    fit = benchmark.fit(method, als if user_settings.solver == "als" else recipe)
    training = experiment.data.log.take(experiment.data.is_training)
    rating = np.asarray(training.rating)
    if (
        fit.settings.solver != "als"
        and np.mean((fit.predict(training) - rating) ** 2) > rating.var()
    ):
        logger.warning(
            "From the authors' start at 0, training did not reach this log's ratings. ALS fits the "
            "truth instead, which will drift less than the authors' does."
        )
        fit = benchmark.fit(method, als)

    def true_rating(rows: Log) -> Floats:
        return fit.data.scale.nearest(fit.predict(rows))

    data = experiment.data.without_merged_repeats()
    return paper_world(data.log, data.timeline, true_rating, settings, seed)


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


def as_published(method: Method, experiment: Experiment, user_settings: UserSettings) -> Method:
    """Nothing is tuned, and each method stops early on its own loss."""
    if (rates := authors.TABLE_3.get((str(method.model), method.loss.name))) is None:
        return method
    fixed = {**method.fixed, **authors.settings(experiment, method.fixed, rates, user_settings)}
    fixed["valid_metric"] = f"{method.loss.metric_prefix}MSE"
    return replace(method, fixed=fixed, axes=())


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
        return replace(self.score(fit), by_age=overall, showcases=items)


def open_benchmark(
    real: Experiment, paper: PaperWorld, showcases: list[Log], seed: int
) -> SimulatedBenchmark:
    """All methods validate on SNIPS under the true propensities: no baseline is tuned blind."""
    timeline = real.data.timeline
    # The filters picked the rows of the real log, and must not thin the simulated one.
    user_settings = real.user_settings.without(FILTER_KEYS).updated(
        {"age_unit": timeline.unit, "age_bins": timeline.bins, "test_is_random": True}
    )
    experiment = _open(paper.world.log, paper.world.test, user_settings, seed)
    renamed = (
        rows.with_ids(experiment.data.log.user_ids, experiment.data.log.item_ids)
        for rows in showcases
    )
    own = tuple(
        replace(rows.take((rows.user >= 0) & (rows.item >= 0)), row=None) for rows in renamed
    )
    return SimulatedBenchmark(experiment, PLAIN, "SNIPSMSE", without_unseen_items(experiment), own)


def ready_made_benchmark(
    source: DataSource, user_settings: UserSettings, seed: int
) -> SimulatedBenchmark:
    """A test file with propensities was drawn as the log was, so its rows are weighted by 1 / p.

    Those of its pairs that are in the log are left out, as are items that are not.
    """
    if source.train is None or source.test is None or source.valid is not None:
        raise SettingsError("--simulated takes the log as --train and its truth as --test, alone.")
    user_settings = user_settings.with_defaults({"birth_field": "release"})
    log, test = (
        source.with_settings(user_settings.to_config()).read_held_out(f, user_settings.birth_field)
        for f in (source.train, source.test)
    )
    if log.propensity is None or log.rating is None or log.time is None:
        raise LogError("A simulated log needs ratings, times and true propensities.")
    if log.release is not None and np.nanmax(log.time - log.release[log.item]) > _OLDEST_BIN:
        user_settings = (
            user_settings
            if "age_unit" in user_settings
            else user_settings.with_defaults({"age_bins": PAPER_BINS})
        )
    is_random = test.propensity is None
    experiment = _open(log, test, user_settings.updated({"test_is_random": is_random}), seed)
    experiment = replace(experiment, source=source.describe())
    whole, roles = experiment.data.log, experiment.data.split.part.copy()
    pair, tested = whole.pair, roles == Part.TEST
    known = np.isin(pair, pair[~tested]), np.isin(whole.item, whole.item[~tested])
    roles[tested & (known[0] | ~known[1])] = LEFT_OUT
    if not (roles == Part.TEST).any():
        raise LogError("No test row is a new pair of an item that the log has.")
    metrics = {name: name if is_random else f"SNIPS{name}" for name in PLAIN}
    return SimulatedBenchmark(experiment, metrics, "SNIPSMSE", roles)


def _open(log: Log, test: Log, user_settings: UserSettings, seed: int) -> Experiment:
    validates = np.random.default_rng([seed, 3]).random(len(log)) < _VALID_SHARE
    if validates.all() or not validates.any():
        raise LogError(f"The simulated log has only {len(log)} rows. Use more data.")
    source = DataSource(train=log.take(~validates), valid=log.take(validates), test=test)
    return Experiment.open(source, _TIME_AWARE, user_settings)


def rows_of(table: int, outcomes: Sequence[Outcome[Run]]) -> dict[str, Outcome[Run]]:
    """Table 3 compares methods, and Table 4 the propensities of the last of them."""
    if table == 3:
        return {o.config.name: o for o in outcomes if not o.config.estimates_propensities}
    rows = {o.config.name: o for o in outcomes if o.config.estimates_propensities}
    for outcome in outcomes:
        if is_proposed(method := outcome.config):
            rows[method.name.replace("TMF-DANCER", "Ground Truth")] = outcome
    return dict(sorted(rows.items(), key=lambda row: row[1].config.tunes_weights))


def is_proposed(method: Method) -> bool:
    """TMF-DANCER, under the true propensities."""
    is_dancer = method.model == _TIME_AWARE and method.loss is Dancer
    return is_dancer and not method.estimates_propensities


def is_rival(method: Method, other: Method) -> bool:
    """TMF-DANCER must beat every baseline. With tuned weights, also their tuned twins."""
    is_baseline = not is_proposed(other) and not other.estimates_propensities
    return is_proposed(method) and is_baseline and method.tunes_weights >= other.tunes_weights


def predictions(benchmark: SimulatedBenchmark, outcomes: Sequence[Outcome[Run]]) -> Figures:
    """Figure 4."""
    methods = [outcome.config for outcome in rows_of(3, outcomes).values()]
    return {
        "simulated_test": curves.profile(benchmark.experiment.data.timeline, benchmark.test_rows),
        "methods": {
            m.name: {"model": m.model, "debias": m.loss.name, "tunes_weights": m.tunes_weights}
            for m in methods
        },
        "predicted": _over_seeds(outcomes, lambda run: run.by_age),
    }


def world_figures(
    data: SplitLog,
    paper: PaperWorld,
    items: list[int],
    outcomes: Sequence[Outcome[Run]],
    titles: Mapping[str, str],
) -> Figures:
    """Figures 3 and 5, which need the laws of the world."""

    def showcase(place: int, item: int) -> Showcase:
        cells, item_id = curves.at_every_age(data, item), data.log.item_ids[item]
        return {
            "title": titles.get(item_id, f"Item {item_id}"),
            "propensity": paper.propensity_by_age(item).tolist(),
            "truth": mean_by_age(data.timeline, cells, paper.true_rating(cells)).tolist(),
            "predicted": _over_seeds(outcomes, lambda run: run.showcases[place]),
        }

    return {
        "simulated_log": curves.profile(data.timeline, paper.world.log),
        "true_mean": to_plain_data(paper.world.mean_rating_by_age),
        "showcases": [showcase(place, item) for place, item in enumerate(items)],
    }


def _over_seeds(
    outcomes: Sequence[Outcome[Run]], curve_of: Callable[[Run], list[float]]
) -> dict[str, Curve]:
    rows = rows_of(3, outcomes).items()
    return {name: np.mean([*map(curve_of, own.runs)], axis=0).tolist() for name, own in rows}
