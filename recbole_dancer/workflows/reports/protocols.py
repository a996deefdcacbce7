"""Backtests and replays in words: how models were tested, and what live updates add."""

from typing import NamedTuple

from recbole_dancer.durations import duration_in_words, parse_duration
from recbole_dancer.evaluation.backtest import BacktestSummary
from recbole_dancer.evaluation.intervals.estimates import Change
from recbole_dancer.evaluation.metrics.names import display_name
from recbole_dancer.evaluation.replay import ReplaySummary
from recbole_dancer.wording import format_count
from recbole_dancer.workflows.reports.headline import BASELINE_NAMES, is_clear
from recbole_dancer.workflows.reports.text import format_day, format_figure

# From this gain on, "3.2 times" reads more easily than "220% above".
_GAIN_SHOWN_AS_A_FACTOR = 2


def backtest_phrase(backtest: BacktestSummary) -> str:
    """Return the words that follow "The models are scored", for a backtest."""
    test_windows = [window for window in backtest["windows"] if window["part"] == "test"]
    n_lists = sum(window["returning_users"] for window in test_windows)
    users = format_count(backtest["returning_users"], "returning user")
    horizon = duration_in_words(parse_duration(backtest["horizon"]))
    return (
        f"in a backtest of {format_count(len(test_windows), 'window')} of {horizon}: "
        f"{n_lists:,} lists for {users}, {_seen_items_phrase(backtest['repeats'])}"
    )


def replay_phrase(replay: ReplaySummary) -> str:
    """Return the words that follow "The models are scored", for a replay."""
    return (
        f"in a replay of {replay['queries']:,} events from {format_day(replay['start'])} on, each "
        f"predicted at its own time, {_seen_items_phrase(replay['repeats'])}"
    )


def _seen_items_phrase(allows_repeats: bool) -> str:
    return "with seen items allowed" if allows_repeats else "with seen items left out"


def describe_live_gain(replay: ReplaySummary) -> str:
    """Say how a model with live updates scores against itself without them, and a baseline."""
    metric = replay["metric"]
    scores = {feed: format_figure(metrics[metric]) for feed, metrics in replay["test"].items()}
    gain_over = replay["gain_over"]
    text = (
        f"In real time, {replay['model']} has {display_name(metric)} {scores['updates']} if it is "
        f"updated with every event. That is {_comparison_words(gain_over['nothing'])} "
        f"{scores['nothing']} without updates, and {_comparison_words(gain_over['history'])} "
        f"{scores['history']} if each request only brings the user's history."
    )
    baseline = replay["simple_rival"]
    if baseline["model"] == replay["model"] and baseline["test"] == replay["test"]["updates"]:
        return text  # The model is itself the best baseline.
    return (
        f"{text} It is {_comparison_words(baseline['change'])} "
        f"{format_figure(baseline['test'][metric])} of the best real-time baseline, "
        f"{BASELINE_NAMES[baseline['model']]}."
    )


def _comparison_words(change: Change | None) -> str:
    """Return the middle of "That is 12% (...) above the 0.1200", which compares two scores."""
    if change is None:
        return "against the"
    if change["interval"] is None:
        return "from too few users to be set against the"
    if not is_clear(change):
        return "not clearly different from the"
    gain = change["value"]
    low, high = change["interval"]
    if gain >= _GAIN_SHOWN_AS_A_FACTOR:
        return f"{1 + gain:.1f} times (95% interval {1 + low:.1f} to {1 + high:.1f}) the"
    if gain > 0:
        return f"{gain:.0%} (95% interval {low:.0%} to {high:.0%}) above the"
    return f"{-gain:.0%} (95% interval {-high:.0%} to {-low:.0%}) below the"


class _LossWithoutUpdates(NamedTuple):
    """What a model loses in one quarter of a replay when it gets only the user's history."""

    time_since_fit: str
    share: float  # of its score with live updates
    is_clear: bool


def describe_staleness(replay: ReplaySummary) -> str:
    """Say how much of its real-time score a model loses without updates, as its fit grows older."""
    losses = []
    for stretch in replay["stretches"]:
        change = stretch["history_change"]
        if change is not None and change["interval"] is not None:
            _, high = change["interval"]
            time_since_fit = duration_in_words(stretch["seconds_after_fit"])
            losses.append(_LossWithoutUpdates(time_since_fit, -change["value"], is_clear=high < 0))
    if not losses:
        return "The replay has too few users to show how fast a fit goes stale."

    last = losses[-1]
    first_clear = next((loss for loss in losses if loss.is_clear), None)
    if first_clear is None:
        return f"Given each user's history, a fit is not clearly worse after {last.time_since_fit}."
    text = (
        f"A fit goes stale within {first_clear.time_since_fit}: without updates, even with the "
        f"user's history, it loses {first_clear.share:.0%} of its real-time score by then"
    )
    if first_clear is not last and last.share > 0:
        text += f", and {last.share:.0%} as it nears {last.time_since_fit}"
    return f"{text}."
