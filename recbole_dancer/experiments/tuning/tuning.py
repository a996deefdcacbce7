"""Tuning a model on a log: its own search space, less what the user has set."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.errors import DivergedError, SettingsError
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, Estimate
from recbole_dancer.evaluation.metrics.names import smaller_is_better, split_metric_name
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.search import Search, Trial, Tuning
from recbole_dancer.experiments.tuning.trials import Trials, choose_trials, power_trials
from recbole_dancer.experiments.tuning.workers import KILLED, Workers
from recbole_dancer.models.search_space import (
    POWERS,
    Candidate,
    Grid,
    Power,
    SearchSpace,
    Stage,
    grids,
)
from recbole_dancer.notices import logger
from recbole_dancer.progress import progress_bar
from recbole_dancer.settings import PLUGIN_KEYS, Settings
from recbole_dancer.training.known_names import keys_of_some_models, recbole_keys
from recbole_dancer.training.spec import ModelRef

_CLICK_POWERS = (0.0, 0.5, 1.0)
_LOGGED_POWERS = (1.0, 0.5, 0.0)  # a tie goes to the first
_LOW_POWER = POWERS[1]
_USUAL_GAIN = 0.05  # of the error
_ESTIMATOR = "propensity_settings"


@dataclass(frozen=True)
class Leader:
    """A model that needs no tuning, with its error on the rows by which the others are tuned."""

    name: str
    method: str
    error: Estimate

    @classmethod
    def of(cls, experiment: Experiment, model: ModelRef, fixed: Candidate) -> "Leader":
        trials = choose_trials(experiment, model, fixed, SearchSpace())
        return cls(describe_model(model).name, trials.method, trials.score(fixed))

    def outruns(self, error: Estimate, is_tuned: bool) -> bool:
        """Say whether this error is surely behind, and if untuned, by more than tuning gains."""
        interval = error.minus(self.error)[1]
        return bool(interval and interval[0] > _USUAL_GAIN * self.error.value * (not is_tuned))


def tune(
    experiment: Experiment,
    model: ModelRef,
    fixed: Candidate | None = None,
    start: Candidate | None = None,
    resume: bool = False,
    cache: ResultCache | None = None,
    leader: Leader | None = None,
) -> Tuning:
    """Search every key that neither the user nor `fixed` sets, beginning at `start`.

    `resume` says that `start` was tuned under another loss, so only the stages from the power
    onward remain. If `start` has a power too, only a low one and the default rival it.
    A model whose start is far behind the `leader` on the same rows is not searched.
    """
    fixed, start, spec = dict(fixed or {}), start or {}, describe_model(model)
    settings, space = experiment.settings(model, fixed), search_space(experiment, model, fixed)
    taken = {**experiment.user_settings.to_config(), **fixed}
    fixed.update({key: value for key, value in space.fixed.items() if key not in taken})
    best = {**{key: value for key, value in start.items() if key not in taken}, **fixed}
    stages = _with_estimator(space.stages, experiment, settings, resume, Power.key in start)
    if not stages:
        return Tuning(best)

    best = {key: taken.get(key, value) for key, value in space.start.items()} | best
    if loss_named(settings.debias).imputes and Power.key not in taken:
        # Under its full weights the first stages would settle on a penalty far too strong.
        best.setdefault(Power.key, _LOW_POWER)
    trials = choose_trials(experiment, model, fixed, space)
    trials.experiment.fit_propensities(model, fixed)
    stages = [own for stage in stages if (own := _adapted(stage, taken, settings, trials))]

    def score(candidates: Sequence[Candidate]) -> list[Estimate]:
        label = f"Trials of {spec.name}"
        work = cache or ResultCache(Workers())
        found = dict(work.run(label, _score, trials, candidates, Estimate))
        bar.update(len(found))
        if None in found.values():
            raise SettingsError(f"{label}: {KILLED}")
        return [estimate for _, estimate in sorted(found.items()) if estimate]

    search = Search(score, smaller_is_better(trials.metric))
    with progress_bar(f"Tuning {spec.name}", None, "trial") as bar:
        if leader and trials.method == leader.method:
            # The leader has no age correction either, and it would take five more fits.
            corrects_ages = experiment.settings(model, best).age_correction
            quick = {"age_correction": False} if corrects_ages else {}
            if leader.outruns(first := score([best | quick])[0], resume):
                tried = [Trial(dict(quick), first.value)]
                return Tuning(best, tried, trials.method, trials.metric, leader.name)
        best = search.run(stages, best, start_competes=resume)

    def searched(candidate: Candidate) -> Candidate:
        return {key: value for key, value in candidate.items() if key not in fixed}

    logger.info("Tuned %s on %s: %s", spec.name, trials.method, searched(best))
    tried = [Trial(searched(trial.settings), trial.score) for trial in search.trials]
    return Tuning(best, tried, trials.method, trials.metric)


def tune_before_cuts(
    experiment: Experiment,
    model: ModelRef,
    fixed: Candidate,
    start: Candidate | None = None,
    resume: bool = False,
    cache: ResultCache | None = None,
    search: bool = True,
) -> Tuning:
    """Tune on the period before validation, where a model also finds when to stop."""
    settings = experiment.settings(model, {**(start or {}), **fixed})
    stops_early = describe_model(model).stops_early(settings)
    search = search and bool(search_space(experiment, model, fixed).stages)
    tuning = Tuning(
        {k: v for k, v in (start or {}).items() if k not in experiment.user_settings} | fixed
    )
    if not (search or stops_early):
        return tuning
    splitter = experiment.splitter.for_tuning(stops_early)
    if splitter is None:
        logger.warning("No user comes back in the tuning period, so no model is tuned.")
        return tuning
    user = experiment.user_settings.updated({"metrics": [settings.valid_metric.partition("@")[0]]})
    if (
        split_metric_name(settings.valid_metric)[0] != "Reweighted"
    ):  # its date may lie beyond these rows
        user = user.without({"reference_date"})
    past = replace(experiment, splitter=splitter, user_settings=user)
    tuning = tune(past, model, fixed, start, resume, cache) if search else tuning
    epochs = {"epochs": past.fit(model, tuning.best).best_epoch} if stops_early else {}
    return replace(tuning, best=tuning.best | epochs)


def search_space(
    experiment: Experiment, model: ModelRef, fixed: Candidate | None = None
) -> SearchSpace:
    """Return the model's own space, or the user's grid in its place."""
    spec, settings, data = describe_model(model), experiment.settings(model, fixed), experiment.data
    ratings = data.log.take(data.is_training).rating if settings.task == "rating" else None
    space = spec.search_space_for(settings, loss_named(settings.debias), ratings)
    if (grid := settings.search_space) is None:
        return space
    if spec.model_class is not None:  # in a comparison, some keys are the other models'
        foreign = (keys_of_some_models() | (grid.keys() - recbole_keys())) - spec.config_keys
        foreign -= PLUGIN_KEYS
        grid = {key: values for key, values in grid.items() if key not in foreign}
    tempers = Power.key not in grid and any(isinstance(each, Power) for each in space.stages)
    return replace(space, stages=[*grids(grid), *[Power()] * tempers])


def tune_power(experiment: Experiment, model: ModelRef, fixed: Candidate) -> Candidate:
    """Return `fixed` with the `weight_power` that has the least weighted error on held-out rows.

    It is for logged propensities, whose error is unbiased, and for a log with no validation rows.
    """
    trials = power_trials(experiment, model)
    search = Search(lambda candidates: [_score(trials, each) for each in candidates])
    best = search.run([Grid(Power.key, _LOGGED_POWERS)], fixed)
    logger.info("Chose weight_power=%g on %s.", best[Power.key], trials.method)
    return best


def _score(trials: Trials, candidate: Candidate) -> Estimate:
    try:
        return trials.score(candidate)
    except DivergedError:
        return Estimate.exact(math.nan)


def _with_estimator(
    stages: Sequence[Stage],
    experiment: Experiment,
    settings: Settings,
    resume: bool,
    has_power: bool,
) -> list[Stage]:
    """The stages that remain, with those of the propensity estimator just before the power."""
    at = next((n for n, stage in enumerate(stages) if isinstance(stage, Power)), len(stages))
    before, after = list(stages[:at]), list(stages[at:])
    if resume and after:
        before = []
        if has_power:
            after[0] = Grid(Power.key, [_LOW_POWER, settings.weight_power])
    loss, estimator = (
        loss_named(settings.debias),
        experiment.weighted_log.training_estimator(settings),
    )
    if loss.weighted and loss.accepts(estimator) and settings.propensity_settings is None:
        before += grids(estimator.search_space, within=_ESTIMATOR)
    return before + after


def _adapted(stage: Stage, taken: Candidate, settings: Settings, trials: Trials) -> Stage | None:
    """None for a stage that has nothing to choose in this run."""
    if not isinstance(stage, Power):
        is_taken = getattr(stage, "key", None) in taken and not getattr(stage, "within", None)
        return None if is_taken else stage
    if stage.key in taken or not loss_named(settings.debias).weighted:
        return None
    if trials.effective_rows < MIN_EFFECTIVE_ROWS:
        logger.warning("Too few effective rows to choose weight_power by, so it is set to 0.")
        return Power(values=[0.0])
    stage = replace(stage, penalty=None if stage.penalty in taken else stage.penalty)
    return stage if settings.task == "rating" else replace(stage, values=_CLICK_POWERS)
