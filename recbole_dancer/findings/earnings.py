"""Would a system's lists earn more clicks than those that made the log?"""

from recbole_dancer.evaluation.click_rate import Earnings
from recbole_dancer.evaluation.estimates import MIN_EFFECTIVE_ROWS, MIN_USERS, bootstrap
from recbole_dancer.findings.finding import Finding

_NEGLIGIBLE_GAIN, _MOST_NEVER_SHOWN = 0.01, 0.2
_GAIN_TO_FIND, _FOR_POWER = 0.2, 2.8  # the second is in standard errors: 1.96 + 0.84


def earns_more(earnings: Earnings) -> Finding:
    rate, logged, never = earnings.rate, earnings.logged, earnings.never_shown
    remedy = _remedy(logged.value, earnings.items, earnings.k)
    if never > _MOST_NEVER_SHOWN and (earnings.effective_rows >= MIN_EFFECTIVE_ROWS or never > 0.5):
        return Finding.unclear(
            f"About {never:.0%} of its places hold items that the log could never have shown to "
            f"that user, so its click rate is largely a guess. {remedy}"
        )
    interval = bootstrap(lambda own, other: own / other - 1, [rate, logged])
    if earnings.effective_rows < MIN_EFFECTIVE_ROWS or rate.n_users < MIN_USERS or not interval:
        return Finding.unclear(
            f"Its items were shown too seldom: {earnings.effective_rows:.0f} effective rows, from "
            f"{rate.n_users:,} users. {remedy}"
        )
    gain, (low, high) = rate.value / logged.value - 1, interval
    summary = (
        f"{rate.value:.1%} of its top {earnings.k} would be clicked, against {logged.value:.1%} of "
        f"what the log showed: {gain:+.0%} (95% interval {low:+.0%} to {high:+.0%})."
    )
    if never > _MOST_NEVER_SHOWN / 2:
        summary += f" For about {never:.0%} of its places, the log has no evidence."
    if low > 0 or high <= _NEGLIGIBLE_GAIN:
        return Finding("yes" if low > 0 else "no", gain, interval, summary)
    more = max(2, ((high - low) / 2 / 1.96 * _FOR_POWER / max(abs(gain), 0.05)) ** 2)
    summary += f" About {float(f'{more:.1g}'):,.0f} times as much exploration should settle it."
    return Finding("unclear", gain, interval, summary)


def without_propensities(click_rate: float, n_items: int, k: int) -> Finding:
    return Finding.unclear(
        "The log has no propensities, so it cannot say what other lists would earn. "
        + _remedy(click_rate, n_items, k)
    )


def _remedy(click_rate: float, n_items: int, k: int) -> str:
    """A random item is in a given list with the chance k / n_items."""
    rate = min(max(click_rate, 1e-4), 0.5)
    matches = max((_FOR_POWER / _GAIN_TO_FIND) ** 2 * (1 - rate) / rate, 2 * MIN_EFFECTIVE_ROWS)
    count = float(f"{matches * max(n_items / k, 1):.1g}")
    return (
        f"About {count:,.0f} impressions of random items, as recommend --explore draws them, would "
        f"show a gain of {_GAIN_TO_FIND:.0%}."
    )
