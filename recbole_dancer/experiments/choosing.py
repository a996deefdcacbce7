"""Choosing between a backtest, a replay and a fixed split. A new splitter is chosen here."""

from contextlib import suppress

from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.evaluation.backtest import Backtest, NoBacktest
from recbole_dancer.evaluation.replay import NoReplay, Replay
from recbole_dancer.evaluation.splitters import Splitter
from recbole_dancer.notices import logger
from recbole_dancer.settings import ProtocolSettings, UserSettings


def asks_for_cutoffs(user_settings: UserSettings, is_ready_made: bool) -> bool:
    """Return whether the user asked for a backtest or a replay.

    Beside a ready-made or chosen split, `horizon` only tells the models how far ahead to look.
    """
    if user_settings.windows is not None or user_settings.replay:
        return True
    has_split = is_ready_made or bool(user_settings.eval_args.stated_keys)
    return user_settings.horizon is not None and not has_split


def obstacle_to_cutoffs(
    settings: ProtocolSettings, user_settings: UserSettings, has_times: bool, is_ready_made: bool
) -> str | None:
    """Return why the settings or the log rule out a backtest and a replay, or None."""
    if settings.replay and settings.windows:
        return "windows is for a backtest, and replay=true asks for a replay. Give one of them."
    if settings.task != "ranking":
        return "windows, horizon and replay judge lists, and not ratings. Add task=ranking."
    if not has_times:
        return "windows, horizon and replay need a log with times, and this one has none."
    if is_ready_made or user_settings.eval_args.stated_keys or settings.train_on_valid:
        return (
            "A backtest makes its own cuts, as does a replay. Give windows or replay with one "
            "whole log, and without eval_args or train_on_valid."
        )
    return None


def choose_splitter(
    data: SplitLog, settings: ProtocolSettings, user_settings: UserSettings
) -> Splitter | None:
    """Return a splitter with cutoffs, or None if the log must keep its fixed split.

    A backtest comes first. The replay is for users who ask for it, and for a log in which few users
    come back. If the user asked for one that cannot be had, this raises `SettingsError`.
    """
    is_required = asks_for_cutoffs(user_settings, data.has_test_file)
    obstacle = obstacle_to_cutoffs(
        settings, user_settings, data.log.time is not None, data.has_test_file
    )
    if obstacle and is_required:
        raise NoBacktest(obstacle)
    if obstacle:
        return None
    if settings.replay:
        return Replay.from_log(data, settings)
    try:
        return Backtest.from_log(data, settings, is_required or settings.replay is False)
    except NoBacktest as reason:
        if is_required:
            raise
        return _replace_backtest(data, settings, reason)


def _replace_backtest(
    data: SplitLog, settings: ProtocolSettings, reason: NoBacktest
) -> Splitter | None:
    """Warn that there is no backtest, and return a replay if one is allowed and possible."""
    if settings.replay is None:
        with suppress(NoReplay):
            replay = Replay.from_log(data, settings)
            logger.warning("%s So lists are judged in a replay, as if made in real time.", reason)
            return replay
    logger.warning("%s So each user's last rows are held out, in place of a backtest.", reason)
    return None
