"""Do selection and ratings depend on item age? See docs/methods/findings.md for what can be known.

Age is date minus birth, so a straight line in age cannot be told from one in date and one in
birth. The *bends* of the age curve are identified whatever items and dates do. Its straight-line
*trend* is not: between items it is mixed with how old and new items differ, and within an item with
how the whole site changes. A trend counts only if both comparisons show it.
"""

from collections.abc import Sequence

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.findings.age_effects.ratings import (
    RatingTrends,
    log_wait_for_rating,
    rating_bends,
    rating_gap,
    rating_within_items,
)
from recbole_dancer.evaluation.findings.age_effects.rows import AgedRows, aged_rows
from recbole_dancer.evaluation.findings.age_effects.selection import (
    selection_bends,
    selection_trend,
    selection_within_items,
)
from recbole_dancer.evaluation.findings.age_effects.verdict import (
    Evidence,
    Question,
    conclude,
    direction_of,
)
from recbole_dancer.evaluation.findings.finding import Finding

NEGLIGIBLE_RATE_RATIO = 1.1
NEGLIGIBLE_RATING_SDS = 0.05

_FEWEST_ROWS, _FEWEST_USERS, _FEWEST_ITEMS = 500, 20, 20
_LEAST_BIRTH_SPREAD = 0.03  # the SD of births, as a share of the range of ages
_NO_TIMES = "The log has no times, so items have no ages."


def selection_depends_on_age(
    log: Log, birth: Floats, bin_edges_seconds: Sequence[float] | Floats, seed: int
) -> Finding:
    """Is an item chosen more or less often as it ages? The effect is the log of a rate ratio."""
    if log.time is None:
        return Finding.inapplicable(_NO_TIMES)
    rows = aged_rows(log, birth, np.asarray(bin_edges_seconds, dtype=float), seed)
    if obstacle := _obstacle(rows):
        return Finding.unclear(obstacle)
    question = Question(
        verb="chosen",
        quality="popular",
        amount=_times_as_often,
        comparison="as",
        negligible=float(np.log(NEGLIGIBLE_RATE_RATIO)),
        negligible_words=f"a factor of {NEGLIGIBLE_RATE_RATIO}",
        calendar_cause="falling or rising traffic, or competition from new items",
    )
    trend = selection_trend(rows)
    evidence = Evidence(
        gap=trend,
        trends=[trend],
        within_items=selection_within_items(rows, rising=trend.value > 0),
        bends=selection_bends(rows),
        rise_is_suspect=_births_are_guessed(rows),
    )
    return conclude(question, rows, evidence)


def ratings_depend_on_age(
    log: Log, birth: Floats, bin_edges_seconds: Sequence[float] | Floats, seed: int
) -> Finding:
    """Is an item rated differently as it ages? The effect is in points of the rating scale."""
    if log.rating is None:
        return Finding.inapplicable("The log has clicks but no ratings.")
    if log.time is None:
        return Finding.inapplicable(_NO_TIMES)
    rows = aged_rows(log, birth, np.asarray(bin_edges_seconds, dtype=float), seed)
    if obstacle := _obstacle(rows):
        return Finding.unclear(obstacle)
    assert rows.rating is not None
    if np.ptp(rows.rating) == 0:
        return Finding.inapplicable(
            "All ratings are the same, so they carry no more than clicks do."
        )
    negligible = NEGLIGIBLE_RATING_SDS * float(rows.rating.std())
    question = Question(
        verb="rated",
        quality="good",
        amount=lambda effect: f"{abs(effect):.2f} points {'lower' if effect < 0 else 'higher'}",
        comparison="than",
        negligible=negligible,
        negligible_words=f"{negligible:.2g} points",
        calendar_cause="a steady drift in how everyone rates",
        caveat="A change in who rates an item, such as fans first, counts as an effect of age.",
    )
    trends = RatingTrends(rows)
    all_items = np.ones(len(rows.birth), dtype=bool)
    evidence = Evidence(
        gap=rating_gap(rows),
        trends=[trends.among(all_items), trends.among(all_items, log_wait_for_rating(rows))],
        within_items=rating_within_items(rows),
        bends=rating_bends(rows),
        rise_may_be_survivors=not _rises_among_new_items(rows, trends, negligible),
    )
    return conclude(question, rows, evidence)


def _obstacle(rows: AgedRows) -> str | None:
    found = len(rows.time), len(np.unique(rows.user)), len(np.unique(rows.item))
    if np.less(found, (_FEWEST_ROWS, _FEWEST_USERS, _FEWEST_ITEMS)).any():
        return (
            f"Too little data: without each item's first interaction there are {found[0]:,} rows "
            f"from {found[1]:,} users on {found[2]:,} items. The test needs {_FEWEST_ROWS} rows, "
            f"{_FEWEST_USERS} users and {_FEWEST_ITEMS} items."
        )
    if len(rows.edges) < 2:
        return "Nearly all rows fall in one age bin. Choose a finer age_unit or age_bins."
    if rows.seniority()[rows.item].std() < _LEAST_BIRTH_SPREAD:
        return (
            "Nearly all items were born at about the same time, so their age cannot be told from "
            "the calendar. A period in which new items keep arriving would settle it."
        )
    return None


def _rises_among_new_items(rows: AgedRows, trends: RatingTrends, negligible: float) -> bool:
    """Survivors from before the log look better with age. Items born within it are not culled."""
    new_items = rows.born_within_log() & (rows.counts() > 0)
    if new_items.sum() < _FEWEST_ITEMS:
        return False
    return direction_of(trends.among(new_items), negligible) > 0


def _births_are_guessed(rows: AgedRows) -> bool:
    """Then popular items, which surface sooner, look older than their peers."""
    return bool(np.mean(rows.entry == rows.birth) > 0.05)


def _times_as_often(effect: float) -> str:
    ratio = np.exp(effect)
    return f"{ratio:.2f} times as often" if ratio >= 0.05 else f"1/{1 / ratio:,.0f} as often"
