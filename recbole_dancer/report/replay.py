"""What a replay shows, in plain words: what updating live adds, and how fast a fit goes stale."""

from recbole_dancer.durations import in_words
from recbole_dancer.evaluation.names import display_name
from recbole_dancer.report.formats import figure
from recbole_dancer.report.headline import RIVALS
from recbole_dancer.results import Change, ReplaySummary

_STALE = 0.9  # of the score with updates


def replay_text(replay: ReplaySummary) -> str:
    return (
        f"in a replay of {replay['queries']:,} events from {replay['start'][:10]} on, each asked "
        f"for at its own moment, {'with' if replay['repeats'] else 'without'} items that the user "
        "had before"
    )


def live_gain(replay: ReplaySummary) -> str:
    metric, model, rival = replay["metric"], replay["model"], replay["simple_rival"]
    score = {feed: figure(own[metric]) for feed, own in replay["test"].items()}
    text = (
        f"Asked at the moment of each request, {model} has {display_name(metric)} "
        f"{score['updates']} if it is updated with every event. Left as it was fitted, it has "
        f"{score['nothing']}: updating {_adds(replay['gain_over']['nothing'])}. With the user's "
        f"own history in each query it has {score['history']}, and on top of that updating "
        f"{_adds(replay['gain_over']['history'])}."
    )
    if rival["model"] == model and rival["test"] == replay["test"]["updates"]:
        return text
    return (
        f"{text} The best live baseline, {RIVALS[rival['model']]}, has "
        f"{figure(rival['test'][metric])}; beside that, {model} {_adds(rival['change'])}."
    )


def staleness(replay: ReplaySummary) -> str:
    """Say how much of the live score a model keeps without updates, as its fit grows older."""
    kept = [
        (own["seconds_after_fit"], min(own["history"] / own["updates"], 1))
        for own in replay["stretches"]
        if own["updates"] and own["history"] is not None
    ]
    if len(kept) < 2 or not _is_clear(replay["gain_over"]["history"]):
        span = in_words(replay["stretches"][-1]["seconds_after_fit"])
        return (
            f"If each query brings the user's history, the fit shows no clear loss within {span}."
        )
    (soon, first), (late, last) = kept[0], kept[-1]
    pace = "slowly"
    if min(first, last) < _STALE:
        pace = f"within {in_words(soon if first < _STALE else late)}"
    return (
        f"Without updates, even with the user's history, it keeps {first:.0%} of its live score in "
        f"the first {in_words(soon)} after a fit, and {last:.0%} as it nears {in_words(late)}. "
        f"So a fit goes stale {pace}."
    )


def _is_clear(change: Change | None) -> bool:
    return bool(change and (ends := change["interval"]) and ends[0] * ends[1] > 0)


def _adds(change: Change | None) -> str:
    if change is None:
        return "cannot be given as a share"
    if not _is_clear(change):
        return "makes no clear difference"
    verb, sign = ("adds", 1) if change["value"] > 0 else ("loses", -1)
    if change["value"] >= 2:
        return f"makes it {1 + change['value']:.0f} times as good"
    low, high = sorted(sign * end for end in change["interval"] or ())
    return f"{verb} {sign * change['value']:.0%} (95% interval {low:.0%} to {high:.0%})"
