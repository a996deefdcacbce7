"""A model beside the best simple rival, in words."""

from collections.abc import Callable

from recbole_dancer.evaluation.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.evaluation.names import display_name, parts, smaller_is_better, unweighted_name
from recbole_dancer.report.formats import figure
from recbole_dancer.results import RunSummary, TaskComparison

RIVALS = {
    "RecentPop": "recent popularity",
    "BuyAgain": "each user's usual items",
    "SequentialRules": "next-item rules",
    "SessionKNN": "nearest neighbours",
    "Avg": "the item's average",
    "ShrunkRate": "the item's shrunk click rate",
    "Offsets": "shrunk user and item means",
}


def headline(result: RunSummary | TaskComparison, model: str) -> str:
    """Return a few words that claim a gain or a loss only if it is clear."""
    rival = result["simple_rival"]
    (prefix, base), name, change = parts(rival["metric"]), RIVALS[rival["model"]], rival["change"]
    if _is_rival(result, model):
        return f"nothing beats {name}"
    is_thin = prefix and result["weights"]["effective_sample_size"] < MIN_EFFECTIVE_ROWS
    if is_thin or not (change and (ends := change["interval"]) and ends[0] * ends[1] > 0):
        return f"no clear gain over {name}"
    if not smaller_is_better(rival["metric"]):
        return f"{change['value']:+.0%} against {name}"
    error = "log loss" if base == "LogLoss" else "squared " * (base == "MSE") + "error"
    error = "weighted " * bool(prefix) + error
    direction = "less" if change["value"] < 0 else "more"
    return f"{abs(change['value']):.0%} {direction} {error} than {name}"


def beside_rival(result: RunSummary | TaskComparison, model: str) -> str:
    """Return the figures behind the headline, as whole sentences."""
    rival, own = result["simple_rival"], result["test"]
    metric, theirs, change = rival["metric"], rival["test"], rival["change"]
    is_rival = _is_rival(result, model)
    text = f"On the test rows, {model} has {display_name(metric)} {figure(own[metric])}"

    def against(name: str, style: Callable[[float], str] = figure) -> str:
        return f", against {style(theirs[name])}" * (not is_rival)

    if not is_rival:
        text += f"{against(metric)} for {RIVALS[rival['model']]}, the best simple rival"
        if change and change["interval"]:
            value, low, high = (_percent(own) for own in (change["value"], *change["interval"]))
            is_better = (change["value"] < 0) == smaller_is_better(metric)
            text += f". That is a change of {value} (95% interval {low} to {high})"
            text += ", so it is behind" * (not is_better)
    if (plain := unweighted_name(metric)) != metric and plain in own:
        text += f". Counting all rows alike, it is {figure(own[plain])}{against(plain)}"
    if (hit := "hit@" + metric.partition("@")[2]) in own:
        share = "{:.0%}".format
        text += f". {share(own[hit])} of users get a list with something that they went on to pick"
        text += against(hit, share)
    return text + "."


def _percent(share: float) -> str:
    return f"{share:+.0%}" if abs(share) >= 0.005 else f"{share:+.1%}"


def _is_rival(result: RunSummary | TaskComparison, model: str) -> bool:
    """Say whether the model is the rival itself, and not the same class under other settings."""
    rival = result["simple_rival"]
    return model == rival["model"] and result["test"] == rival["test"]
