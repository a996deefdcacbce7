"""Whether a study is a backtest, and where its cuts lie."""

import logging
from dataclasses import astuple, dataclass

import numpy as np

from recbole_dancer.arrays import Mask
from recbole_dancer.config.settings import Settings
from recbole_dancer.data.ages import times
from recbole_dancer.data.events import Events
from recbole_dancer.data.log import Log
from recbole_dancer.data.windows import Window, default_horizon, last_windows
from recbole_dancer.durations import as_length, in_words
from recbole_dancer.errors import SettingsError
from recbole_dancer.plugin.configuration import RunConfig
from recbole_dancer.plugin.tasks import needs_all_ranks
from recbole_dancer.tuning.experiment import Experiment
from recbole_dancer.workflows.backtest.targets import Targets

logger = logging.getLogger(__name__)

_USUAL_WINDOWS = 3
_LEAST_TRAINING = 0.05  # of the rows, before the first cut
_TUNING_USERS = 100  # the tuning period is stretched to find this many
_MANY_REPEATS = 0.1


class NoBacktest(SettingsError):
    """This log or these settings allow none."""


@dataclass(frozen=True)
class Plan:
    """A period to tune on, then the validation windows, then as many test windows."""

    horizon: float
    tuning: Window
    windows: list[Window]
    targets: Targets  # in `windows`
    repeats: bool

    @classmethod
    def of(cls, experiment: Experiment, config: RunConfig, settings: Settings) -> "Plan":
        log, count = experiment.data.log, settings.windows or _USUAL_WINDOWS
        _check_possible(experiment, config)
        events, repeats = Events.of(log), bool(experiment.given.get("repeatable"))
        horizon = settings.horizon_seconds or default_horizon(events, 2 * count + 1)
        on_clock = last_windows(events.end, horizon, 2 * count + 1)
        tuning, *windows = (Window(*events.clock.date(np.array(astuple(w)))) for w in on_clock)
        asked = f"windows={count} and horizon={as_length(horizon)}"
        if np.mean(events.time < on_clock[0].start) < _LEAST_TRAINING:
            raise NoBacktest(
                f"With {asked}, testing, validation and tuning take {2 * count + 1} windows, which "
                f"leave next to nothing to train on: the log spans {in_words(events.span)}. Ask "
                "for fewer or shorter ones."
            )
        every = Targets.of(log, windows)
        plan = cls(
            horizon, _stretched(log, tuning, repeats), windows, every.listable(repeats), repeats
        )
        empty = [
            own for own in on_clock[1:] if not len(events.time[events.between(own.start, own.end)])
        ]
        pause = f" {len(empty)} of the {len(windows)} windows hold no row, as the log has gaps."
        for part, entries in (("validation", ~plan.is_tested), ("test", plan.is_tested)):
            if not (entries & plan.targets.returning).any():
                raise NoBacktest(
                    f"With {asked}, no user comes back in the {part} windows"
                    f"{'' if repeats else ' for an item that is new to them'}."
                    f"{pause * bool(empty)} If users do come back, try a longer horizon"
                    f"{'' if repeats or not every.repeated.any() else ', or repeatable=true'}."
                )
        if empty:
            logger.warning("With %s,%s A longer horizon would fill them.", asked, pause)
        share = every.repeated[every.returning].mean()
        if "repeatable" not in experiment.given and share >= _MANY_REPEATS:
            logger.warning(
                "%.0f%% of what returning users pick is an item that they had before. These lists "
                "hold new items alone, and are judged on those; to offer repeats too, set "
                "repeatable=true.", 100 * share,
            )  # fmt: skip
        return plan

    @property
    def n_tests(self) -> int:
        return len(self.windows) // 2

    @property
    def is_tested(self) -> Mask:
        """Of the targets."""
        return self.targets.window >= self.n_tests


def chooses_split(experiment: Experiment) -> bool:
    return bool(experiment.given.get("eval_args")) or experiment.dataset.given_part is not None


def is_asked_for(experiment: Experiment) -> bool:
    """Beside a split, `horizon` only tells the models how far ahead to look."""
    given = experiment.given
    by_horizon = given.get("horizon") is not None and not chooses_split(experiment)
    return given.get("windows") is not None or by_horizon


def _check_possible(experiment: Experiment, config: RunConfig) -> None:
    if config["task"] != "ranking":
        raise NoBacktest("windows and horizon backtest lists, and not ratings. Add task=ranking.")
    if experiment.data.log.time is None:
        raise NoBacktest("windows and horizon need a log with times, and this one has none.")
    if chooses_split(experiment) or experiment.given.get("train_on_valid"):
        raise NoBacktest(
            "A backtest makes its own cuts. Give windows with one whole log, and without eval_args "
            "or train_on_valid."
        )
    for name in config["metrics"]:
        if needs_all_ranks(name):
            raise NoBacktest(f"{name} needs every item's rank, and a backtest scores lists.")


def returning_targets(log: Log, window: Window, repeats: bool) -> Targets:
    targets = Targets.of(log, [window]).listable(repeats)
    return targets.take(targets.returning)


def _stretched(log: Log, window: Window, repeats: bool) -> Window:
    time = times(log)
    while len(np.unique(log.user[returning_targets(log, window, repeats).row])) < _TUNING_USERS:
        longer = Window(2 * window.start - window.end, window.end)
        if (time < longer.start).sum() < 0.7 * (time < window.end).sum():
            break
        window = longer
    return window
