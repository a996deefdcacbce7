"""Would a system's lists earn more clicks than those that made the log?"""

import math

from typing_extensions import TypedDict

from recbole_dancer.evaluation.findings.finding import Finding, FindingSummary
from recbole_dancer.evaluation.intervals.estimates import (
    MIN_EFFECTIVE_ROWS,
    MIN_USERS,
    Change,
    bootstrap,
)
from recbole_dancer.evaluation.off_policy.click_rate import ClickRateEstimate, Comparison
from recbole_dancer.evaluation.off_policy.logging_policy import MINOR_SHARE

_NEGLIGIBLE_GAIN = 0.01
_MOST_NEVER_SHOWN = 0.2
_FEWEST_CLICKS = 15
_GAIN_TO_FIND = 0.2
_SMALLEST_GAIN_TO_FIND = 0.05
_FOR_POWER = 2.8  # standard errors: 1.96 + 0.84
_DIGITS = 6  # so that the rounding error between equal systems is no gain


class ClickRateSummary(TypedDict):
    """What one system's lists would earn, beside those of the log."""

    k: int
    rows: int
    effective_rows: float
    never_shown: float  # the share of its places whose items the log could not have shown
    adjusts_for_position: bool
    exposure: str  # "all" impressions are compared, or "first" lists; or else it is "unequal"
    continuation: float  # the chance that a user reads on after a click
    incumbent: Change  # the click rate of the system that made the log
    earns_more: FindingSummary  # its effect is the gain over that, as a share


def click_rate_finding(earnings: ClickRateEstimate) -> Finding:
    """The effect is the gain as a share. It is None where the log cannot support an estimate."""
    if earnings.evidence.exposure == "unequal":
        return Finding.unclear(
            "A click seems to depend on how often the user has seen the item, so items that are "
            "new to them cannot be set against those that the log repeats. This log does not show "
            "how its own system does on equal terms. Judge on one that goes back to the first "
            f"visits of {MIN_EFFECTIVE_ROWS} users or more, or run an A/B test."
        )
    system = earnings.comparisons[0].system.value
    incumbent = earnings.incumbent.value
    interval = _interval_of_gain(earnings)
    doubt = _doubt(earnings)
    if doubt or not interval or not incumbent:
        remedy = _remedy(incumbent, earnings.evidence.items, earnings.k)
        return Finding.unclear(f"{doubt or 'The log has too few clicks.'} {remedy}")

    gain = round(system / incumbent - 1, _DIGITS)
    low, high = interval
    summary = (
        f"{system:.1%} of its top {earnings.n_compared} would be clicked, against "
        f"{incumbent:.1%} for the system that made the log: {gain:+.0%} (95% interval "
        f"{low:+.0%} to {high:+.0%})."
    )
    summary = " ".join([summary, *_remarks(earnings)])
    if low > 0:
        return Finding("yes", gain, interval, summary)
    if high > _NEGLIGIBLE_GAIN and earnings.latest_incumbent is not None:
        summary += " To compare with today's system alone, judge on the rows since it changed."
        return Finding("unclear", gain, interval, summary)
    if high > _NEGLIGIBLE_GAIN:
        return Finding("unclear", gain, interval, f"{summary} {_more_data(gain, low, high)}")
    if high >= 0 and earnings.n_compared < earnings.k:
        summary += " The log gave its other places to exploration, so those cannot be compared."
        return Finding("unclear", gain, interval, summary)
    return Finding("no", gain, interval, summary)


def summarise_click_rate(earnings: ClickRateEstimate) -> ClickRateSummary:
    """Return an off-policy estimate's diagnostics and its finding, for result.json."""
    return {
        "k": earnings.k,
        "rows": earnings.evidence.rows,
        "effective_rows": earnings.support.effective_rows,
        "never_shown": earnings.support.never_shown,
        "adjusts_for_position": earnings.evidence.adjusts_for_position,
        "exposure": earnings.evidence.exposure,
        "continuation": earnings.evidence.continuation,
        "incumbent": earnings.incumbent.summarise(),
        "earns_more": click_rate_finding(earnings).summarise(),
    }


def no_propensities_finding(click_rate: float, n_items: int, k: int) -> Finding:
    return Finding.unclear(
        "The log has no propensities, so it cannot say what other lists would earn. "
        + _remedy(click_rate, n_items, k)
    )


def _interval_of_gain(earnings: ClickRateEstimate) -> tuple[float, float] | None:
    intervals = [_interval_of(comparison) for comparison in earnings.comparisons]
    if intervals[0] is None:
        return None
    # An incumbent that learns about its users is better than its first lists show.
    low = min(interval[0] for interval in intervals if interval)
    high = intervals[0][1]
    if earnings.latest_incumbent is not None:
        # An answer must hold against the incumbent's last version too.
        latest = _interval_of(Comparison(earnings.comparisons[0].system, earnings.latest_incumbent))
        if latest:
            low = min(low, latest[0])
            high = max(high, latest[1])
    if earnings.compared_support.lacks_items:
        # Items that could not have been shown may earn nothing, or twice as much as the others.
        unknown = earnings.compared_support.never_shown
        low = (1 + low) * (1 - unknown) - 1
        high = (1 + high) * (1 + unknown) - 1
    return round(low, _DIGITS), round(high, _DIGITS)


def _interval_of(comparison: Comparison) -> tuple[float, float] | None:
    rates = [comparison.system, comparison.incumbent]
    return bootstrap(lambda system, incumbent: system / incumbent - 1, rates)


def _remarks(earnings: ClickRateEstimate) -> list[str]:
    """Return a sentence for each thing that the estimate had to allow for."""
    evidence = earnings.evidence
    remarks = []
    if evidence.exposure == "first":
        remarks.append(
            "Earlier showings seem to change the chance of a click, so both figures are for a "
            "user's first list. That is fair only if the log goes back to their first visit."
        )
    if earnings.latest_incumbent is not None:
        remarks.append(
            "The system that made the log seems to have changed: as it was at the end, it would "
            f"have earned {earnings.latest_incumbent.value:.1%}. The interval allows for both."
        )
    if evidence.continuation < 1:
        remarks.append(
            f"Users stop reading after {1 - evidence.continuation:.0%} of their clicks, and both "
            "figures allow for that."
        )
    if evidence.unexplored_share >= MINOR_SHARE:
        remarks.append(
            f"Both figures leave out the {evidence.unexplored_share:.0%} of the rows whose lists "
            "had no exploration."
        )
    if evidence.heavy_user_share:
        remarks.append(
            f"{evidence.heavy_user_share:.0%} of the rows come from a few users or segments, and "
            "the interval assumes that those stay the same."
        )
    if earnings.support.never_shown > _MOST_NEVER_SHOWN / 2:
        share = earnings.support.never_shown
        remarks.append(f"For about {share:.0%} of its places, the log has no evidence.")
    return remarks


def _more_data(gain: float, low: float, high: float) -> str:
    """Say how much data would tell a gain from none. No amount tells equal systems apart."""
    standard_error = (high - low) / 2 / 1.96
    difference = max(abs(gain), _SMALLEST_GAIN_TO_FIND)
    factor = max(2, (standard_error * _FOR_POWER / difference) ** 2)
    rounded = float(f"{factor:.1g}")
    return (
        f"About {rounded:,.0f} times as much exploration should show a difference of "
        f"{difference:.0%}, if there is one."
    )


def _doubt(earnings: ClickRateEstimate) -> str | None:
    """Return why the log can give no estimate, if that is so."""
    support = earnings.support
    is_thin = support.effective_rows < MIN_EFFECTIVE_ROWS
    expected_clicks, seen_clicks = support.explored_clicks or (math.inf, math.inf)
    if support.never_shown > (0.5 if is_thin else _MOST_NEVER_SHOWN):
        return (
            f"About {support.never_shown:.0%} of its places hold items that the log could seldom "
            "or never have shown to that user, so its click rate is largely a guess."
        )
    if is_thin or earnings.rate.n_users < MIN_USERS:
        return f"Its items were shown too seldom: {support.effective_rows:.0f} effective rows."
    if max(expected_clicks, seen_clicks) < _FEWEST_CLICKS:
        return f"Where its items came up by chance, they have only about {seen_clicks:.0f} clicks."
    if not seen_clicks:
        return "It lists no item that its user clicked, as if it had been made from these rows."
    if support.is_displaced:
        return (
            "It is judged on other places than the log's, and no random positions show their worth."
        )
    return None


def _remedy(click_rate: float, n_items: int, k: int) -> str:
    """A random item is in a given list with the chance k / n_items."""
    rate = min(max(click_rate, 1e-4), 0.5)
    matches = max((_FOR_POWER / _GAIN_TO_FIND) ** 2 * (1 - rate) / rate, 2 * MIN_EFFECTIVE_ROWS)
    count = float(f"{matches * max(n_items / k, 1):.1g}")
    return (
        f"About {count:,.0f} impressions of random items, as recommend --explore draws them, would "
        f"show a gain of {_GAIN_TO_FIND:.0%}."
    )
