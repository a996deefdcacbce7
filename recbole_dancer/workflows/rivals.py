"""The simple rivals that a model must beat to be worth its while, tested just as it was."""

from collections.abc import Mapping
from dataclasses import replace

from recbole_dancer.evaluation.intervals.estimates import MIN_USERS, Estimate
from recbole_dancer.evaluation.metrics.names import smaller_is_better
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import spec_of
from recbole_dancer.results import Change, SimpleRival
from recbole_dancer.settings import Settings, Tag

YARDSTICK = "RecentPop"
LIVE_BASELINES = ["SequentialRules", "SessionKNN"]
# A rival takes none of the settings that the user meant for other models.
_OF_OTHER_MODELS = Settings.tagged(Tag.FIT) - {"once_per_pair"} | {"model_settings"}


def simple_rivals(
    experiment: Experiment, settings: Settings, entered: Mapping[str, ModelEvaluation]
) -> dict[str, ModelEvaluation]:
    """Return their figures by name. Those that were not `entered` already are tested now."""
    names = [YARDSTICK] + ["BuyAgain"] * settings.repeatable
    names += LIVE_BASELINES * bool(experiment.replay)
    if settings.task == "rating":
        names = ["ShrunkRate" if experiment.data.log.is_impression_log else "Avg", "Offsets"]
    shared = {key: settings.get(key) for key in ("task", "metrics", "valid_metric")}
    own_keys = set[str]().union(*(spec_of(name).config_keys for name in names)) - _OF_OTHER_MODELS
    dropped = _OF_OTHER_MODELS | own_keys
    plain = replace(
        experiment, given={k: v for k, v in experiment.given.items() if k not in dropped}
    )
    # An entered rival has been tuned and tested, and stands unless the user's settings reached it.
    is_altered = experiment.given.keys() & {*own_keys, "model_settings", "search_space"}
    known = {} if is_altered else entered
    return {name: known.get(name) or plain.test(name, shared).tested for name in names}


def best_rival(rivals: Mapping[str, ModelEvaluation], metric: str) -> str:
    """Return the name of the one that is best on the validation rows."""
    pick = min if smaller_is_better(metric) else max
    return pick(rivals, key=lambda name: rivals[name].valid.metrics[metric])


def describe_best_rival(
    own: ModelEvaluation, rivals: Mapping[str, ModelEvaluation], metric: str
) -> SimpleRival:
    """Set a model beside the rival that is best on the validation rows."""
    name = best_rival(rivals, metric)
    theirs = rivals[name].test
    change = lift(own.test.estimates.get(metric), theirs.estimates.get(metric))
    return {"model": name, "metric": metric, "test": theirs.metrics, "change": change}


def lift(own: Estimate | None, baseline: Estimate | None) -> Change | None:
    """Return one score over another, less 1. Too few users give it no interval."""
    if own is None or baseline is None or not baseline.value > 0:
        return None
    ratio, interval = own.ratio_to(baseline)
    if interval is None or own.n_users < MIN_USERS:
        return {"value": ratio - 1, "interval": None}
    low, high = interval
    return {"value": ratio - 1, "interval": (low - 1, high - 1)}
