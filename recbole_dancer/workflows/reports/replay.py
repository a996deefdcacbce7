"""What a replay shows, in plain words: what updating live adds, and how fast a fit goes stale."""

from recbole_dancer.durations import duration_in_words
from recbole_dancer.evaluation.metrics.names import display_name
from recbole_dancer.results import Change, ReplaySummary
from recbole_dancer.workflows.reports.formats import figure
from recbole_dancer.workflows.reports.headline import RIVALS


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
        f"{score['updates']} if it is updated with every event. That is "
        f"{_beside(replay['gain_over']['nothing'])} {score['nothing']} without updates, and "
        f"{_beside(replay['gain_over']['history'])} {score['history']} if each query only brings "
        "the user's own history."
    )
    if rival["model"] == model and rival["test"] == replay["test"]["updates"]:
        return text
    return (
        f"{text} It is {_beside(rival['change'])} {figure(rival['test'][metric])} of the best live "
        f"baseline, {RIVALS[rival['model']]}."
    )


def staleness(replay: ReplaySummary) -> str:
    """Say how much of the live score a model keeps without updates, as its fit grows older."""
    judged = [
        (duration_in_words(own["seconds_after_fit"]), loss["value"], ends[1] < 0)
        for own in replay["stretches"]
        if (loss := own["history_change"]) and (ends := loss["interval"])
    ]
    if not judged:
        return "Too few users asked to show how fast a fit goes stale."
    span, last, _ = judged[-1]
    if not (stale := next((own for own in judged if own[2]), None)):
        return f"Given each user's history, a fit is not clearly worse after {span}."
    later = "" if stale is judged[-1] else f", and {-last:.0%} as it nears {span}"
    return (
        f"A fit goes stale within {stale[0]}: without updates, even with the user's history, it "
        f"loses {-stale[1]:.0%} of its live score by then{later * (last < 0)}."
    )


def _beside(change: Change | None) -> str:
    """Return the words that set a score beside another, which follows them."""
    if change is None:
        return "against the"
    if not (ends := change["interval"]):
        return "from too few users to be set against the"
    if ends[0] * ends[1] <= 0:
        return "not clearly different from the"
    if change["value"] >= 2:
        times, low, high = (1 + own for own in (change["value"], *ends))
        return f"{times:.1f} times (95% interval {low:.1f} to {high:.1f}) the"
    word, sign = ("above", 1) if change["value"] > 0 else ("below", -1)
    low, high = sorted(sign * end for end in ends)
    return f"{sign * change['value']:.0%} (95% interval {low:.0%} to {high:.0%}) {word} the"
