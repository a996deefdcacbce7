"""Tuning one model on one log, over those keys of its search space that the user has not set."""

import math
from collections.abc import Collection, Sequence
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
    WEIGHT_POWERS,
    Candidate,
    CompassSearch,
    Grid,
    SearchSpace,
    Stage,
    WeightPowerGrid,
    grids,
)
from recbole_dancer.notices import logger
from recbole_dancer.progress import progress_bar
from recbole_dancer.settings import PLUGIN_KEYS, Settings
from recbole_dancer.training.gradient_keys import unused_gradient_keys, warn_of_unused_gradient_keys
from recbole_dancer.training.known_names import model_specific_keys, recbole_keys
from recbole_dancer.training.model_defaults import ModelRef
from recbole_dancer.wording import format_count

_RANKING_POWERS = (0.0, 0.5, 1.0)
_LOGGED_POWERS = (1.0, 0.5, 0.0)  # a tie goes to the first
_LOW_POWER = WEIGHT_POWERS[1]
_USUAL_TUNING_GAIN = 0.05  # as a share of the error


@dataclass(frozen=True)
class Leader:
    """A model that needs no tuning, with its error on the rows by which the others are tuned."""

    name: str
    method: str  # of the trials that measured the error
    error: Estimate

    @classmethod
    def from_model(cls, experiment: Experiment, model: ModelRef, fixed: Candidate) -> "Leader":
        """Train the model with the `fixed` settings, and measure its error as tuning would."""
        trials = choose_trials(experiment, model, fixed, SearchSpace())
        return cls(describe_model(model).name, trials.method, trials.score(fixed))

    def outruns(self, error: Estimate, is_tuned: bool) -> bool:
        """Return whether another model's error is clearly above the leader's.

        If that model is not tuned yet, the gap must exceed what tuning usually gains.
        """
        _, interval = error.minus(self.error)
        margin = 0.0 if is_tuned else _USUAL_TUNING_GAIN * self.error.value
        return interval is not None and bool(interval[0] > margin)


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

    `resume` says that `start` was tuned under another loss, so that only the stages from the
    weights' power onward remain. A model that starts far behind the `leader` is not searched.
    """
    fixed = fixed or {}
    start = start or {}
    name = describe_model(model).name
    settings = experiment.settings(model, fixed)
    space = search_space(experiment, model, fixed)
    preset = {**experiment.user_settings.to_config(), **fixed}
    if settings.solver == "als":  # Of a comparison's models, only these could have read the keys.
        warn_of_unused_gradient_keys(describe_model(model), settings, preset)
    fixed = fixed | _without_keys(space.fixed, preset)
    best = _without_keys(start, preset) | fixed

    estimator_stages = _estimator_stages(experiment, settings)
    stages = _plan_stages(space.stages, estimator_stages, settings, start if resume else None)
    if not stages:
        return Tuning(best)

    best = {key: preset.get(key, value) for key, value in space.start.items()} | best
    if loss_named(settings.debias).imputes and WeightPowerGrid.key not in preset:
        # Under this loss's full weights, the first stages would settle on far too strong a penalty.
        best.setdefault(WeightPowerGrid.key, _LOW_POWER)
    trials = choose_trials(experiment, model, fixed, space)
    trials.experiment.fit_propensities(model, fixed)
    stages = _stages_with_a_choice(stages, preset, settings, trials)

    with progress_bar(f"Tuning {name}", None, "trial") as bar:

        def score(candidates: Sequence[Candidate]) -> list[Estimate]:
            estimates = _score_on_workers(trials, candidates, cache)
            bar.update(len(estimates))
            return estimates

        if leader and trials.method == leader.method:
            # The leader has no age correction either, and it would take five more fits.
            corrects_ages = experiment.settings(model, best).age_correction
            shortcut: Candidate = {"age_correction": False} if corrects_ages else {}
            (error,) = score([best | shortcut])
            if leader.outruns(error, is_tuned=resume):
                only_trial = Trial(shortcut, error.value)
                return Tuning(best, [only_trial], trials.method, trials.metric, behind=leader.name)
        defaults = _defaults_of_own_settings(model, settings)
        search = Search(score, smaller_is_better(trials.metric), lambda tried: defaults | tried)
        best = search.run(stages, best, start_competes=resume)

    if search.trials:
        chosen = ", ".join(f"{key}={value}" for key, value in _without_keys(best, fixed).items())
        loss = experiment.settings(model, best).debias
        n_trials = format_count(len(search.trials), "trial")
        logger.info("Tuned %s (%s) in %s: %s.", name, loss, n_trials, chosen or "the defaults")
    tried = [Trial(_without_keys(trial.settings, fixed), trial.score) for trial in search.trials]
    return Tuning(best, tried, trials.method, trials.metric)


def tune_before_cutoffs(
    experiment: Experiment,
    model: ModelRef,
    fixed: Candidate,
    start: Candidate | None = None,
    resume: bool = False,
    cache: ResultCache | None = None,
    search: bool = True,
) -> Tuning:
    """Tune a model for a splitter with cutoffs, on the period before its validation targets.

    Even without a `search`, that period also decides the number of epochs of a model that stops
    early, and the power of a forecast. The other arguments are as for `tune`.
    """
    start = start or {}
    settings = experiment.settings(model, start | fixed)
    description = describe_model(model)
    validates = description.stops_early(settings) or description.chooses_forecast_power(settings)
    search = search and bool(search_space(experiment, model, fixed).stages)
    tuning = Tuning(_without_keys(start, experiment.user_settings.stated_keys) | fixed)
    if not (search or validates):
        return tuning
    splitter = experiment.splitter.for_tuning(stops_early=validates)
    if splitter is None:
        logger.warning("No user comes back in the tuning period, so no model is tuned.")
        return tuning

    metric_name = settings.valid_metric.partition("@")[0]
    user = experiment.user_settings.updated({"metrics": [metric_name]})
    if split_metric_name(metric_name)[0] != "Reweighted":
        user = user.without({"reference_date"})  # The date may lie beyond these rows.
    past = experiment.with_splitter(splitter).with_settings(user)
    if search:
        tuning = tune(past, model, fixed, start, resume, cache)
    if validates:
        tuning = replace(tuning, best=tuning.best | past.choose_on_validation(model, tuning.best))
    return tuning


def tune_power(experiment: Experiment, model: ModelRef, fixed: Candidate) -> Candidate:
    """Return `fixed` with the `weight_power` that has the least weighted error on held-out rows.

    It is for logged propensities, whose error is unbiased. It reads the training rows alone.
    """
    trials = power_trials(experiment, model)
    search = Search(lambda candidates: [_score(trials, candidate) for candidate in candidates])
    best = search.run([Grid(WeightPowerGrid.key, _LOGGED_POWERS)], fixed)
    logger.info("Chose weight_power=%g on %s.", best[WeightPowerGrid.key], trials.method)
    return best


def search_space(
    experiment: Experiment, model: ModelRef, fixed: Candidate | None = None
) -> SearchSpace:
    """Return the model's search space, with the user's grid, if any, in place of its stages."""
    description = describe_model(model)
    settings = experiment.settings(model, fixed)
    data = experiment.data
    ratings = data.log.take(data.is_training).rating if settings.task == "rating" else None
    space = description.search_space_for(settings, loss_named(settings.debias), ratings)
    if description.corrects_exposure(settings):  # Any power would bring the weights back.
        unweighted = [stage for stage in space.stages if not isinstance(stage, WeightPowerGrid)]
        space = replace(space, stages=unweighted)
    grid = settings.search_space
    if grid is None:
        return space

    if description.model_class is not None:
        # In a comparison, one grid serves all models, so some of its keys are for the others.
        model_specific = model_specific_keys() | (grid.keys() - recbole_keys())
        grid = _without_keys(grid, model_specific - description.config_keys - PLUGIN_KEYS)
    stages = grids(_without_keys(grid, unused_gradient_keys(description, settings)))
    if WeightPowerGrid.key not in grid and any(
        isinstance(stage, WeightPowerGrid) for stage in space.stages
    ):
        stages.append(WeightPowerGrid())
    return replace(space, stages=stages)


def _without_keys(values: Candidate, keys: Collection[str]) -> Candidate:
    return {key: value for key, value in values.items() if key not in keys}


def _defaults_of_own_settings(model: ModelRef, settings: Settings) -> Candidate:
    """Return the values that a model's own settings have in a trial which does not state them."""
    description = describe_model(model)
    if description.solver_defaults:  # A trial that changes the solver changes those values too.
        return {}
    keys = filter(description.has_setting, description.config_keys)
    return {key: settings.get(key) for key in keys}


def _score(trials: Trials, candidate: Candidate) -> Estimate:
    """Return a candidate's score, which is NaN if its training diverges."""
    try:
        return trials.score(candidate)
    except DivergedError:
        return Estimate.exact(math.nan)


def _score_on_workers(
    trials: Trials, candidates: Sequence[Candidate], cache: ResultCache | None
) -> list[Estimate]:
    """Return the candidates' scores in order. Without a cache, they are scored in this process."""
    label = f"Trials of {describe_model(trials.model).name}"
    cache = cache or ResultCache(Workers())
    by_index = dict(cache.run(label, _score, trials, candidates, Estimate))
    estimates = [estimate for _, estimate in sorted(by_index.items()) if estimate is not None]
    if len(estimates) < len(candidates):
        raise SettingsError(f"{label}: {KILLED}")
    return estimates


def _estimator_stages(experiment: Experiment, settings: Settings) -> list[Stage]:
    """Return the stages that tune the training propensities' estimator, if this run needs any."""
    loss = loss_named(settings.debias)
    estimator = experiment.weighted_log.training_estimator(settings)
    has_weights = loss.weighted and settings.weighs_rows
    if has_weights and loss.accepts(estimator) and settings.propensity_settings is None:
        return grids(estimator.search_space, within="propensity_settings")
    return []


def _plan_stages(
    model_stages: Sequence[Stage],
    estimator_stages: Sequence[Stage],
    settings: Settings,
    resumed_from: Candidate | None,
) -> list[Stage]:
    """Return the stages to run, with the estimator's placed just before the weights' power.

    A search that is `resumed_from` another loss's result skips the model's stages before the power.
    If that result has a power too, only a low power and the default one compete with it.
    """
    power_indices = (
        i for i, stage in enumerate(model_stages) if isinstance(stage, WeightPowerGrid)
    )
    power_index = next(power_indices, len(model_stages))
    before_power = list(model_stages[:power_index])
    from_power = list(model_stages[power_index:])
    if resumed_from is not None and from_power:
        before_power = []
        if WeightPowerGrid.key in resumed_from:
            from_power[0] = Grid(WeightPowerGrid.key, [_LOW_POWER, settings.weight_power])
    return [*before_power, *estimator_stages, *from_power]


def _stages_with_a_choice(
    stages: Sequence[Stage], preset_keys: Collection[str], settings: Settings, trials: Trials
) -> list[Stage]:
    """Drop the stages whose key is preset, and adapt that of the weights' power to this run."""
    kept: list[Stage] = []
    for stage in stages:
        is_nested = isinstance(stage, Grid) and bool(stage.within)
        if not isinstance(stage, CompassSearch) and not is_nested and stage.key in preset_keys:
            continue
        if not isinstance(stage, WeightPowerGrid):
            kept.append(stage)
        elif loss_named(settings.debias).weighted:
            kept.append(_adapt_power_stage(stage, preset_keys, settings, trials))
    return kept


def _adapt_power_stage(
    stage: WeightPowerGrid, preset_keys: Collection[str], settings: Settings, trials: Trials
) -> WeightPowerGrid:
    """Return the stage with the powers that suit the task and the amount of evidence."""
    if trials.effective_rows < MIN_EFFECTIVE_ROWS:
        logger.warning("Too few effective rows to choose weight_power by, so it is set to 0.")
        return WeightPowerGrid(values=[0.0])
    if stage.penalty in preset_keys:
        stage = replace(stage, penalty=None)
    return stage if settings.task == "rating" else replace(stage, values=_RANKING_POWERS)
