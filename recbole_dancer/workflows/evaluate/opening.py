"""Opening the log for `evaluate`. Impressions with propensities need no split and no users."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from recbole_dancer.data.impressions import Impressions
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import DancerError
from recbole_dancer.experiments.data_summary import LogSummary
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.loading.cleaning import clean
from recbole_dancer.io.readers.log import RawLog, has_user_column, read_raw_log
from recbole_dancer.notices import muted_warnings
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.spec import ModelRef

_OF_CLICKS_ALONE = ("not_positive", "not_random", "repeated_in_period")  # reasons to leave out


class OpenedLog(NamedTuple):
    experiment: Experiment
    shown: Impressions | None
    is_split: bool  # if not, the experiment has no test rows, and all impressions are judged


def may_use_all(source: DataSource, user_settings: UserSettings) -> bool:
    """Say whether the user gave one log, and chose no test rows in it."""
    return source.log is not None and "eval_args" not in user_settings


def open_log(source: DataSource, model: ModelRef, user_settings: UserSettings) -> OpenedLog:
    """Split the log as `run` would. If that fails, its impressions may still be judged."""
    try:
        experiment = Experiment.open(source, model, user_settings)
    except DancerError:
        if user_settings.task != "ranking" or not may_use_all(source, user_settings):
            raise
        raw = _read_without_users(source.with_settings(user_settings.to_config()))
        if not raw.log.is_impression_log or raw.log.propensity is None:
            raise
        return _unsplit(raw, model, user_settings)
    return OpenedLog(experiment, experiment.data.impressions, is_split=True)


def describe_impressions(
    shown: Impressions, of_clicks: LogSummary, source: DataSource
) -> LogSummary:
    """Return the description of the data, with every impression counted, clicked or not."""
    log = shown.log.renumbered()
    left_out = {why: n for why, n in of_clicks["left_out"].items() if why not in _OF_CLICKS_ALONE}
    described: dict[str, Any] = {
        **of_clicks,
        "source": source.describe(),
        "rows": len(log),
        "users": log.n_users if has_user_column(log) else 0,
        "items": log.n_items,
        "left_out": left_out,
    }
    if "split" in described:
        for part in Part:
            described[f"{part.name.lower()}_rows"] = int(np.count_nonzero(shown.part == part))
    return cast(LogSummary, described)


def _read_without_users(source: DataSource) -> RawLog:
    if isinstance(source.log, Log):
        return RawLog(source.log)
    assert source.log is not None
    return read_raw_log(source.log, source.options, keep_unrated=True, needs_users=False)


def _unsplit(raw: RawLog, model: ModelRef, user_settings: UserSettings) -> OpenedLog:
    # What would trouble a model's training has no bearing on a click rate.
    with muted_warnings():
        experiment = Experiment.open(DataSource(log=raw.log), model, user_settings, whole=True)
    all_tested = replace(raw, part=np.full(len(raw.log), Part.TEST, np.int8))
    cleaned, _ = clean(all_tested, experiment.settings(model), "split")
    return OpenedLog(experiment, cleaned.shown, is_split=False)
