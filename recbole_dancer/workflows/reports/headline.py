"""A model beside the best simple rival, in words."""

from collections.abc import Callable
from typing import Any

from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.evaluation.metrics.names import (
    display_name,
    smaller_is_better,
    split_metric_name,
    unweighted_name,
)
from recbole_dancer.results import RunSummary, TaskComparison
from recbole_dancer.workflows.reports.formats import figure

RIVALS = {
    "RecentPop": "recent popularity",
    "BuyAgain": "each user's usual items",
    "SequentialRules": "next-item rules",
    "SessionKNN": "nearest neighbours",
    "Avg": "the item's average",
    "ShrunkRate": "the item's shrunk click rate",
    "Offsets": "shrunk user and item means",
}


def rival_name(result: RunSummary | TaskComparison) -> str:
    """Return what the best simple rival is called in a sentence."""
    model = result["simple_rival"]["model"]
    if model == "RecentPop" and "dates" not in result["data"]:  # without times, nothing is recent
        return "popularity"
    return RIVALS[model]


def headline(result: RunSummary | TaskComparison, model: str) -> str:
    """Return a few words that claim a gain or a loss only if it is clear."""
    rival = result["simple_rival"]
    prefix, base = split_metric_name(rival["metric"])
    name = rival_name(result)
    change = rival["change"]
    if _is_rival(result, model):
        qualifier = " on the validation rows" if _is_beaten_in_the_test(result) else ""
        return f"nothing beats {name}{qualifier}"
    is_thin = prefix and result["weights"]["effective_sample_size"] < MIN_EFFECTIVE_ROWS
    if is_thin or not (change and (ends := change["interval"]) and ends[0] * ends[1] > 0):
        return f"no clear gain over {name}"
    if not smaller_is_better(rival["metric"]):
        return f"{_percent(change['value'])} against {name}"
    error = "log loss" if base == "LogLoss" else "squared " * (base == "MSE") + "error"
    error = "weighted " * bool(prefix) + error
    direction = "less" if change["value"] < 0 else "more"
    return f"{_percent(change['value'])[1:]} {direction} {error} than {name}"


def beside_rival(result: RunSummary | TaskComparison, model: str) -> str:
    """Return the figures behind the headline, as whole sentences."""
    rival, own = result["simple_rival"], result["test"]
    metric, theirs, change = rival["metric"], rival["test"], rival["change"]
    is_rival = _is_rival(result, model)
    text = f"On the test rows, {model} has {display_name(metric)} {figure(own[metric])}"

    def against(name: str, style: Callable[[float], str] = figure) -> str:
        return f", against {style(theirs[name])}" * (not is_rival)

    if not is_rival:
        text += f"{against(metric)} for {rival_name(result)}"
        text += ", the simple baseline that did best in validation"
        if change and change["interval"]:
            value, low, high = (_percent(own) for own in (change["value"], *change["interval"]))
            lowest, highest = change["interval"]
            is_clearly_worse = lowest > 0 if smaller_is_better(metric) else highest < 0
            text += f". That is a change of {value} (95% interval {low} to {high})"
            if is_clearly_worse:
                text += ", so it is behind"
    if (plain := unweighted_name(metric)) != metric and plain in own:
        text += f". Counting all rows alike, it is {figure(own[plain])}{against(plain)}"
    if (hit := "hit@" + metric.partition("@")[2]) in own:
        share = "{:.0%}".format
        text += f". {share(own[hit])} of the lists hold something that their user went on to pick"
        text += against(hit, share)
    return text + "."


def _percent(share: float) -> str:
    return f"{share:+.0%}" if abs(share) >= 0.005 else f"{share:+.1%}"


def _is_beaten_in_the_test(result: RunSummary | TaskComparison) -> bool:
    metric = result["simple_rival"]["metric"]
    models: Any = result.get("models", [])
    scores = [model["test"][metric] for model in models]
    best = min if smaller_is_better(metric) else max
    return bool(scores) and best(scores) != result["test"][metric]


def _is_rival(result: RunSummary | TaskComparison, model: str) -> bool:
    """Say whether the model is the rival itself, and not the same class under other settings."""
    rival = result["simple_rival"]
    return model == rival["model"] and result["test"] == rival["test"]
