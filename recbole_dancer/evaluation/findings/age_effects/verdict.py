"""From the trend and the bends of an age curve to one answer in plain words."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.evaluation.findings.age_effects.regression import Coefficient
from recbole_dancer.evaluation.findings.age_effects.rows import AgedRows
from recbole_dancer.evaluation.findings.finding import (
    Finding,
    answer_from_interval,
    more_data_advice,
)

_ALPHA = 0.025  # for the trend, and again for all the bends together
_ALPHA_OF_DIRECTION = 0.1  # only the trend's direction counts, so this is 5% on one side
_LEAST_AGEING = 0.05  # of the variance of ages, within items


@dataclass(frozen=True)
class Question:
    """The words and the scale in which one question is answered."""

    verb: str  # "an item is rated"
    amount: Callable[[float], str]  # "0.30 points lower"
    comparison: str  # "than"
    quality: str  # "provided newer items are just as good"
    negligible: float
    negligible_words: str
    calendar_cause: str  # what else could change all items as time passes
    caveat: str = ""  # a sentence that follows every yes

    def compare(self, effect: float) -> str:
        return f"{self.verb} {self.amount(effect)} {self.comparison}"

    def alike_items(self) -> str:
        return f"newer items are, in themselves, just as {self.quality} as older ones"

    def finding(self, effect: float, interval: tuple[float, float], summary: str) -> Finding:
        answer = answer_from_interval(interval, (-self.negligible, self.negligible))
        return Finding(answer, effect, interval, summary)


@dataclass(frozen=True)
class Evidence:
    gap: Coefficient  # the oldest items against the youngest on one date, as they are observed
    trends: list[Coefficient]  # the same, adjusted for what can be; all of them must agree
    within_items: Coefficient  # how one item changes with time, whether through age or the date
    bends: list[Coefficient]
    rise_is_suspect: bool = False  # births are guessed, which fakes a rising trend
    rise_may_be_survivors: bool = False  # the items born within the log do not show a rise


def conclude(question: Question, rows: AgedRows, evidence: Evidence) -> Finding:
    """Yes needs evidence within items: a bend, or a trend that each item follows as it ages."""
    trend = _trend(question, evidence.trends)
    bends = [_bend(question, rows.edges, *numbered) for numbered in enumerate(evidence.bends)]
    clear_bends = [bend for bend in bends if bend.answer == "yes"]
    direction = np.sign(evidence.trends[0].value)
    is_artefact = evidence.rise_is_suspect and direction > 0
    may_be_survivors = evidence.rise_may_be_survivors and direction > 0
    items_age = rows.share_within_items() >= _LEAST_AGEING
    within = direction_of(evidence.within_items, question.negligible) if items_age else 0

    comparisons_agree = trend.answer == "yes" and within == direction
    if comparisons_agree and not is_artefact and not may_be_survivors:
        return _add(trend, _support(question, bool(clear_bends)), question.caveat)
    if clear_bends:
        clearest = max(clear_bends, key=_distance_from_zero)
        return _add(clearest, "This allows for user, item and date.", question.caveat)

    open_parts = [part for part in [trend, *bends] if part.answer != "no"]
    if not open_parts:
        bound = f"Any effect of age is within {question.negligible_words}"
        return _add(trend, f"{bound}, provided {question.alike_items()}.")
    if is_artefact:
        shown = max(bends, key=_distance_from_zero, default=trend)
        return _add(
            replace(shown, answer="unclear"),
            "A steady trend cannot be judged, because dating items by their first interaction "
            "makes obscure ones look young; release dates (birth_field) would settle it.",
        )
    if comparisons_agree:
        return _add(
            replace(trend, answer="unclear"),
            "So old and new items differ, but the trend is not clear among the items that are "
            "known to have come out during the log. The cause may be survivorship: of the earlier "
            "items, perhaps only the better ones are left.",
        )
    for difference in (_trend(question, [evidence.gap]), trend):
        if difference.answer == "yes":
            return _add(replace(difference, answer="unclear"), _doubt(question, items_age))
    widest = max(open_parts, key=_width)
    assert widest.effect is not None and widest.interval is not None
    return _add(
        replace(trend, answer="unclear"),
        f"The log can neither show an effect of age beyond {question.negligible_words} nor rule "
        "one out.",
        more_data_advice(abs(widest.effect), widest.interval, question.negligible, "rows"),
    )


def direction_of(change: Coefficient, negligible: float) -> int:
    """1 for a clear rise that is large enough to matter, -1 for such a fall, and otherwise 0."""
    low, high = change.interval(_ALPHA_OF_DIRECTION)
    if abs(change.value) <= negligible or low <= 0 <= high:
        return 0
    return 1 if change.value > 0 else -1


def _support(question: Question, has_a_bend: bool) -> str:
    """Why a trend counts as an effect of age."""
    same_way = "The same item moves that way too as it gets older."
    if has_a_bend:
        return f"{same_way} The change is uneven over ages, so age itself has some effect."
    return (
        f"{same_way} That is an effect of age provided {question.alike_items()}, or the "
        f"change within items does not come from {question.calendar_cause}."
    )


def _doubt(question: Question, items_age: bool) -> str:
    """Why a difference between old and new items does not count as an effect of age."""
    reason = "the log does not show that the same item changes this way because it ages"
    if not items_age:
        reason = "the evidence is only between items, as none ages much within this log"
    return (
        f"So old and new items differ, but {reason}. The cause may be survivorship (which old "
        f"items are still {question.verb}), or a change in the catalogue or in who chooses what."
    )


def _trend(question: Question, trends: list[Coefficient]) -> Finding:
    """The first estimate, with its interval stretched to hold the other estimates."""
    ends = [*trends[0].interval(_ALPHA), *(trend.value for trend in trends[1:])]
    effect = trends[0].value
    summary = f"On the same date, the oldest items are {question.compare(effect)} the youngest."
    return question.finding(effect, (min(ends), max(ends)), summary)


def _bend(question: Question, edges: Floats, position: int, bend: Coefficient) -> Finding:
    summary = (
        f"At an age of {_age_range(edges, position)}, an item is {question.compare(bend.value)} a "
        "steady trend with age would imply."
    )
    return question.finding(bend.value, bend.interval(_ALPHA / len(edges)), summary)


def _distance_from_zero(finding: Finding) -> float:
    assert finding.interval is not None
    return max(finding.interval[0], -finding.interval[1])


def _width(finding: Finding) -> float:
    assert finding.interval is not None
    return finding.interval[1] - finding.interval[0]


def _add(finding: Finding, *sentences: str) -> Finding:
    return replace(finding, summary=" ".join([finding.summary, *filter(None, sentences)]))


def _age_range(edges: Floats, position: int) -> str:
    hours = edges / 3600
    units = {"years": 365 * 24, "months": 365 * 2, "days": 24, "hours": 1}
    unit = next((name for name, length in units.items() if hours[1] >= length), "hours")
    low, *later = (f"{age:.4g}" for age in hours[position:] / units[unit])
    return f"{low} to {later[0]} {unit}" if later else f"{low} {unit} or more"
