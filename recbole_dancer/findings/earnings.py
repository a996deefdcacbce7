"""Would a system's lists earn more clicks than those that made the log?"""

import math

from recbole_dancer.evaluation.click_rate import Earnings, Support
from recbole_dancer.evaluation.estimates import MIN_EFFECTIVE_ROWS, MIN_USERS, bootstrap
from recbole_dancer.findings.finding import Finding

_NEGLIGIBLE_GAIN, _MOST_NEVER_SHOWN, _FEWEST_CLICKS = 0.01, 0.2, 15
_GAIN_TO_FIND, _FOR_POWER = 0.2, 2.8  # the second is in standard errors: 1.96 + 0.84


def earns_more(earnings: Earnings) -> Finding:
    """The effect is the gain as a share. It is None where the log cannot support an estimate."""
    rate, incumbent, support = earnings.compared, earnings.incumbent, earnings.support
    interval = bootstrap(lambda own, other: own / other - 1, [rate, incumbent])
    if (doubt := _doubt(support, rate.n_users)) or not interval or not incumbent.value:
        remedy = _remedy(incumbent.value, support.items, earnings.k)
        return Finding.unclear(f"{doubt or 'The log has too few clicks.'} {remedy}")
    gain, (low, high) = rate.value / incumbent.value - 1, interval
    summary = (
        f"{rate.value:.1%} of its top {earnings.n_compared} would be clicked, against "
        f"{incumbent.value:.1%} for the system that made the log: {gain:+.0%} (95% interval "
        f"{low:+.0%} to {high:+.0%})."
    )
    if support.never_shown > _MOST_NEVER_SHOWN / 2:
        summary += f" For about {support.never_shown:.0%} of its places, the log has no evidence."
    if low > 0 or high <= _NEGLIGIBLE_GAIN:
        return Finding("yes" if low > 0 else "no", gain, interval, summary)
    more = max(2, ((high - low) / 2 / 1.96 * _FOR_POWER / max(abs(gain), 0.05)) ** 2)
    summary += f" About {float(f'{more:.1g}'):,.0f} times as much exploration should settle it."
    return Finding("unclear", gain, interval, summary)


def _doubt(support: Support, n_users: int) -> str | None:
    """Return why the log can give no estimate, if that is so."""
    is_thin, never = support.effective_rows < MIN_EFFECTIVE_ROWS, support.never_shown
    due, seen = support.explored_clicks or (math.inf, math.inf)
    if never > (0.5 if is_thin else _MOST_NEVER_SHOWN):
        return (
            f"About {never:.0%} of its places hold items that the log could seldom or never have "
            "shown to that user, so its click rate is largely a guess."
        )
    if is_thin or n_users < MIN_USERS:
        rows = f"{support.effective_rows:.0f} effective rows, from {n_users:,} users"
        return f"Its items were shown too seldom: {rows}."
    if max(due, seen) < _FEWEST_CLICKS:
        return f"Where its items came up by chance, they have only about {seen:.0f} clicks."
    if not seen:
        return "It lists no item that its user clicked, as if it had been made from these rows."
    if support.is_displaced:
        return (
            "It is judged on other places than the log's, and no random positions show their worth."
        )
    return None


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
