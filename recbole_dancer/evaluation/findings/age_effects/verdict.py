"""From the trend and the bends of an age curve to one answer in plain words."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.durations import SECONDS
from recbole_dancer.evaluation.findings.age_effects.regression import Coefficient
from recbole_dancer.evaluation.findings.age_effects.rows import AgedRows
from recbole_dancer.evaluation.findings.finding import (
    Finding,
    answer_from_interval,
    more_data_advice,
)
from recbole_dancer.evaluation.intervals.estimates import Interval

_ALPHA = 0.025  # for the trend, and again for all the bends together
_ALPHA_OF_DIRECTION = 0.1  # Only the trend's direction counts, so this is 5% on one side.
_MIN_AGEING_SHARE = 0.05  # of the variance of ages, within items


@dataclass(frozen=True)
class AgeQuestion:
    """The wording and the scale of one question about item age: on selection, or on ratings."""

    verb: str  # as in "an item is rated"
    describe_effect: Callable[[float], str]  # as in "0.30 points lower"
    comparison: str  # "than" or "as"
    quality: str  # as in "provided newer items are just as good"
    negligible: float  # An effect within this much of 0 does not matter.
    negligible_words: str
    calendar_cause: str  # what else could change all items as time passes
    caveat: str = ""  # a sentence that follows every yes

    def comparison_phrase(self, effect: float) -> str:
        """Return words such as "rated 0.30 points lower than"."""
        return f"{self.verb} {self.describe_effect(effect)} {self.comparison}"

    @property
    def no_cohort_effect(self) -> str:
        """The words for the assumption that items do not differ by their date of birth."""
        return f"newer items are, in themselves, just as {self.quality} as older ones"

    def finding(self, effect: float, interval: Interval, summary: str) -> Finding:
        """Return a finding that says whether this effect is more than negligible."""
        answer = answer_from_interval(interval, (-self.negligible, self.negligible))
        return Finding(answer, effect, interval, summary)


@dataclass(frozen=True)
class AgeEstimates:
    """The regressions' results for one question, and the ways in which a rise may be false."""

    gap: Coefficient  # the oldest items against the youngest on one date, as they are observed
    trends: list[Coefficient]  # the same, adjusted for what can be; all of them must agree
    within_items: Coefficient  # how one item changes with time, whether through age or the date
    bends: list[Coefficient]
    births_are_guessed: bool = False  # That fakes a rising trend.
    rise_may_be_survivors: bool = False  # The items born within the log do not show a rise.


def conclude(question: AgeQuestion, rows: AgedRows, estimates: AgeEstimates) -> Finding:
    """Answer whether age has an effect, and say why.

    "yes" needs evidence within items: a bend, or a trend that each item follows as it ages. "no"
    needs the trend and every bend to be negligible.
    """
    trend = _trend_finding(question, estimates.trends)
    bends = [
        _bend_finding(question, rows.edges, age_bin, bend)
        for age_bin, bend in enumerate(estimates.bends)
    ]
    clear_bends = [bend for bend in bends if bend.answer == "yes"]
    direction = np.sign(estimates.trends[0].value)
    may_be_dating = estimates.births_are_guessed and direction > 0
    may_be_survivors = estimates.rise_may_be_survivors and direction > 0
    items_do_age = rows.share_within_items() >= _MIN_AGEING_SHARE
    holds_within_items = (
        trend.answer == "yes"
        and items_do_age
        and clear_direction(estimates.within_items, question.negligible) == direction
    )

    if holds_within_items and not may_be_dating and not may_be_survivors:
        return _with_sentences(trend, _why_it_counts(question, bool(clear_bends)), question.caveat)
    if clear_bends:
        clearest = max(clear_bends, key=_distance_from_zero)
        return _with_sentences(clearest, "This allows for user, item and date.", question.caveat)
    undecided = [finding for finding in [trend, *bends] if finding.answer != "no"]
    if not undecided:
        bound = f"Any effect of age is within {question.negligible_words}"
        return _with_sentences(trend, f"{bound}, provided {question.no_cohort_effect}.")

    if may_be_dating:
        return _as_unclear(
            max(bends, key=_distance_from_zero, default=trend),
            "That is not a clear effect of age, and the trend itself may be false. Without release "
            "dates, an item's age counts from its first interaction, which makes obscure items "
            "look young. To settle it, add the column release_date to the catalogue, or name your "
            "own with birth_field.",
        )
    if holds_within_items:
        return _as_unclear(
            trend,
            "So old and new items differ, but the trend is not clear among the items that are "
            "known to have come out during the log. The cause may be survivorship: of the earlier "
            "items, perhaps only the better ones are left.",
        )
    for difference in (_trend_finding(question, [estimates.gap]), trend):
        if difference.answer == "yes":
            return _as_unclear(difference, _why_it_does_not_count(question, items_do_age))
    widest = max(undecided, key=_interval_width)
    assert widest.effect is not None and widest.interval is not None
    return _as_unclear(
        trend,
        f"The log can neither show an effect of age beyond {question.negligible_words} nor rule "
        "one out.",
        more_data_advice(abs(widest.effect), widest.interval, question.negligible, "rows"),
    )


def clear_direction(change: Coefficient, negligible: float) -> int:
    """Return 1 for a clear rise that is large enough to matter, -1 for such a fall, or else 0."""
    low, high = change.interval(_ALPHA_OF_DIRECTION)
    if abs(change.value) <= negligible or low <= 0 <= high:
        return 0
    return 1 if change.value > 0 else -1


def _why_it_counts(question: AgeQuestion, has_a_bend: bool) -> str:
    """Return sentences on why a trend counts as an effect of age."""
    same_way = "The same item moves that way too as it gets older."
    if has_a_bend:
        return f"{same_way} The change is uneven over ages, so age itself has some effect."
    return (
        f"{same_way} That is an effect of age provided {question.no_cohort_effect}, or the "
        f"change within items does not come from {question.calendar_cause}."
    )


def _why_it_does_not_count(question: AgeQuestion, items_do_age: bool) -> str:
    """Return sentences on why a difference between old and new items is no effect of age."""
    if items_do_age:
        reason = "the log does not show that the same item changes this way because it ages"
    else:
        reason = "no item ages enough within this log to show that age is the cause"
    return (
        f"So old and new items differ, but {reason}. The cause may be survivorship (which old "
        f"items are still {question.verb}), or a change in the catalogue or in who chooses what."
    )


def _trend_finding(question: AgeQuestion, trends: list[Coefficient]) -> Finding:
    """Judge the first estimate of a trend, with its interval stretched to hold the others."""
    main, *others = trends
    ends = [*main.interval(_ALPHA), *(other.value for other in others)]
    phrase = question.comparison_phrase(main.value)
    summary = f"On the same date, the oldest items are {phrase} the youngest."
    return question.finding(main.value, (min(ends), max(ends)), summary)


def _bend_finding(question: AgeQuestion, edges: Floats, age_bin: int, bend: Coefficient) -> Finding:
    """Judge one age bin's distance from a steady trend, with Bonferroni's correction for all."""
    summary = (
        f"At an age of {_age_range_in_words(edges, age_bin)}, an item is "
        f"{question.comparison_phrase(bend.value)} a steady trend through all ages predicts for "
        "that age."
    )
    return question.finding(bend.value, bend.interval(_ALPHA / len(edges)), summary)


def _distance_from_zero(finding: Finding) -> float:
    """Return how far a finding's interval lies from 0. That is negative if it contains 0."""
    assert finding.interval is not None
    low, high = finding.interval
    return max(low, -high)


def _interval_width(finding: Finding) -> float:
    assert finding.interval is not None
    low, high = finding.interval
    return high - low


def _with_sentences(finding: Finding, *sentences: str) -> Finding:
    """Return the finding with these sentences added to its summary. Empty ones are skipped."""
    return replace(finding, summary=" ".join([finding.summary, *filter(None, sentences)]))


def _as_unclear(finding: Finding, *reasons: str) -> Finding:
    """Return the finding with the answer "unclear", and these reasons added to its summary."""
    return _with_sentences(replace(finding, answer="unclear"), *reasons)


def _age_range_in_words(edges: Floats, age_bin: int) -> str:
    """Describe an age bin, such as "3 to 5 years", in the longest unit that the first bin fills."""
    units = ("year", "month", "day")
    unit = next((unit for unit in units if edges[1] >= SECONDS[unit]), "hour")
    ages = edges / SECONDS[unit]
    if age_bin == len(edges) - 1:
        return f"{ages[age_bin]:.4g} {unit}s or more"
    return f"{ages[age_bin]:.4g} to {ages[age_bin + 1]:.4g} {unit}s"
