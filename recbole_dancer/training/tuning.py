"""Choosing regularisation and the weights' power, one key at a time."""

import logging
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import numpy as np
import yaml

from recbole_dancer.catalog import FACTOR_MODELS, OWN_MODELS
from recbole_dancer.metrics.estimates import MIN_EFFECTIVE_ROWS, Estimate
from recbole_dancer.metrics.names import smaller_is_better
from recbole_dancer.progress import progress_bar
from recbole_dancer.studies.summary import POWERS
from recbole_dancer.training.experiment import Experiment
from recbole_dancer.training.trials import Candidate, Trials, choose_trials
from recbole_dancer.training.workers import Workers

logger = logging.getLogger(__name__)

_CLICK_POWERS = (0.0, 0.5, 1.0)
_PENALTY_FACTORS = (0.8, 1.15)


@dataclass(frozen=True)
class Tuning:
    best: Candidate
    method: str | None = None  # None if the model has nothing to tune
    metric: str | None = None
    trials: list[dict[str, Any]] = field(default_factory=list)  # settings, and their `score`


def tune(
    experiment: Experiment,
    model: str,
    fixed: Candidate | None = None,
    workers: Workers | None = None,
    start: Candidate | None = None,
    resume: bool = False,
) -> Tuning:
    """Search every key that neither the user nor `fixed` sets, beginning at `start`.

    `resume` says that `start` was tuned under another loss, so only the stages from the power
    onward remain. If `start` has a power too, only a low one and the default rival it.
    """
    fixed, start = dict(fixed or {}), dict(start or {})
    config = experiment.config(model, fixed)
    taken = {**experiment.given, **fixed}
    rating_factors = config["model"] in FACTOR_MODELS and config["task"] == "rating"
    if rating_factors and config["debias"] in ("dancer", "dr") and "age_correction" not in taken:
        fixed["age_correction"] = True
    stages = _stages(config)
    if resume and "power" in stages:
        stages = stages[stages.index("power") :]
        if "weight_power" in start:
            stages[0] = {"weight_power": [POWERS[1], config["weight_power"]]}
    best = {**{key: value for key, value in start.items() if key not in taken}, **fixed}
    if not stages:
        return Tuning(best)
    experiment.fit_propensities(model, fixed)
    search = _Search(choose_trials(experiment, config["model"], fixed), workers or Workers())
    ratings = experiment.data.log.take(experiment.data.training).rating
    spread = float(ratings.std()) if rating_factors and ratings is not None else 1.0
    if config["model"] in FACTOR_MODELS:
        best.setdefault("reg_weight", config["reg_weight"])
    if config["debias"] == "dr" and "weight_power" not in taken:
        # Under its full weights the first stages would settle on a penalty far too strong.
        best.setdefault("weight_power", POWERS[1])
    with progress_bar(f"Tuning {model}", len(stages), "stage") as bar:
        for stage in stages:
            if stage == "power":
                if config["debias"] != "naive" and "weight_power" not in taken:
                    best = _choose_power(search, best, rating_factors and "reg_weight" not in taken)
            else:
                ((key, values),) = stage.items()
                if isinstance(values, dict):
                    values = [_rounded(best.get(key, 0) * factor) for factor in values["times"]]
                elif key == "reg_weight":
                    values = [_rounded(value * (spread or 1)) for value in values]
                if key not in taken:
                    tried = [best] * (resume or best in search.candidates)
                    best = search.best_of([*tried, *({**best, key: value} for value in values)])
            bar.update()
    trials = [
        {**{k: v for k, v in candidate.items() if k not in fixed}, "score": estimate.value}
        for candidate, estimate in zip(search.candidates, search.estimates, strict=True)
    ]
    chosen = {key: value for key, value in best.items() if key not in fixed}
    logger.info("Tuned %s on %s: %s", model, search.trials.method, chosen)
    return Tuning(best, search.trials.method, search.trials.metric, trials)


class _Search:
    """Remembers every candidate's score, so that none is run twice."""

    def __init__(self, trials: Trials, workers: Workers) -> None:
        self.trials, self._workers = trials, workers
        self.sign = 1 if smaller_is_better(trials.metric) else -1
        self.candidates: list[Candidate] = []
        self.estimates: list[Estimate] = []

    def estimate(self, candidate: Candidate) -> Estimate:
        return self.estimates[self.candidates.index(candidate)]

    def best_of(self, candidates: list[Candidate]) -> Candidate:
        known = len(self.candidates)
        for candidate in candidates:
            if candidate not in self.candidates:
                self.candidates.append(candidate)
        self.estimates += self.trials.score(self.candidates[known:], self._workers)
        losses = [self.sign * self.estimate(candidate).value for candidate in candidates]
        return candidates[int(np.argmin(np.nan_to_num(losses, nan=np.inf)))]


def _choose_power(search: _Search, best: Candidate, vary_penalty: bool) -> Candidate:
    """The best power, if it beats power 0 by a standard error: weights must earn their place."""
    if search.trials.effective_rows < MIN_EFFECTIVE_ROWS:
        logger.warning("Too few effective rows to choose weight_power by, so it is set to 0.")
        return {**best, "weight_power": 0.0}
    settings = search.trials.experiment.settings(search.trials.model, best)
    # The best penalty moves with the power, and the direction depends on the log.
    penalties: list[Candidate] = [{}]
    if vary_penalty:
        penalties = [{"reg_weight": _rounded(best["reg_weight"] * f)} for f in _PENALTY_FACTORS]
    powers = POWERS if settings.task == "rating" else _CLICK_POWERS
    candidates = [{**best, "weight_power": p, **penalty} for p in powers for penalty in penalties]
    leader, naive = search.best_of(candidates), search.best_of(candidates[: len(penalties)])
    gap, interval = search.estimate(naive).minus(search.estimate(leader))
    standard_error = (interval[1] - interval[0]) / 3.92 if interval else 0.0
    return leader if search.sign * gap > standard_error else naive


def _stages(config: Any) -> list[Any]:
    spaces = yaml.safe_load((files(__package__) / "search_spaces.yaml").read_bytes())
    model = config["model"]
    if model in FACTOR_MODELS:
        return spaces[config["solver"] if config["task"] == "rating" else "factors_ranking"]
    if model in spaces:
        return spaces[model]
    return (
        []
        if model in OWN_MODELS or config["MODEL_TYPE"].name == "TRADITIONAL"
        else spaces["gradient"]
    )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
