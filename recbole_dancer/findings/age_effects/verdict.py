"""From the trend and the bends of an age curve to one answer in plain words."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from recbole_dancer.arrays import Floats
from recbole_dancer.findings.age_effects.regression import Coefficient
from recbole_dancer.findings.age_effects.rows import AgedRows
from recbole_dancer.findings.finding import Finding, answer_from, would_settle

_ALPHA = 0.025  # for the trend, and again for all the bends together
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

    def compare(self, effect: float) -> str:
        return f"{self.verb} {self.amount(effect)} {self.comparison}"

    def finding(self, effect: float, interval: tuple[float, float], summary: str) -> Finding:
        answer = answer_from(interval, (-self.negligible, self.negligible))
        return Finding(answer, effect, interval, summary)


def conclude(
    question: Question,
    rows: AgedRows,
    trends: list[Coefficient],
    bends: list[Coefficient],
    rise_is_suspect: bool,
) -> Finding:
    """Yes if the trend or any bend is clearly there, and no if all are clearly negligible."""
    trend = _trend(question, trends)
    curve = [_bend(question, rows.edges, position, bend) for position, bend in enumerate(bends)]
    clearest = max(curve, key=_distance_from_zero, default=None)
    answers = {part.answer for part in [trend, *curve]}
    artefact = rise_is_suspect and trends[0].value > 0

    if "yes" in answers and rows.share_within_items() < _LEAST_AGEING:
        shown = trend if trend.answer == "yes" and not artefact else clearest
        if shown and shown.answer == "yes":
            return _add(
                shown,
                "The evidence is only between items: none ages much within this log, so it does "
                "not show that an item changes as it ages.",
            )
    if trend.answer == "yes" and not artefact:
        if clearest and clearest.answer == "yes":
            return _add(trend, "At least part of that is age, and not which items came when.")
        return _add(
            trend,
            "That is an effect of age provided newer items are, in themselves, just as "
            f"{question.quality} as older ones, which no log can show.",
        )
    if clearest and clearest.answer == "yes":
        return _add(clearest, "This allows for user, item and date.")
    if answers == {"no"}:
        return _add(trend, f"Any effect of age is within {question.negligible_words}.")
    if artefact:
        reason = (
            "A steady trend cannot be judged, because dating items by their first interaction "
            "makes obscure ones look young; release dates (birth_field) would settle it."
        )
        return _add(replace(clearest or trend, answer="unclear"), reason)
    doubtful = max((part for part in [trend, *curve] if part.answer != "no"), key=_width)
    assert doubtful.effect is not None and doubtful.interval is not None
    remedy = would_settle(abs(doubtful.effect), doubtful.interval, question.negligible, "rows")
    return _add(
        replace(trend, answer="unclear"),
        f"The log can neither show an effect of age beyond {question.negligible_words} nor rule "
        f"one out. {remedy}",
    )


def _trend(question: Question, trends: list[Coefficient]) -> Finding:
    """The first estimate, with an interval that spans those of all of them."""
    ends = [end for trend in trends for end in trend.interval(_ALPHA)]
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


def _add(finding: Finding, sentence: str) -> Finding:
    return replace(finding, summary=f"{finding.summary} {sentence}")


def _age_range(edges: Floats, position: int) -> str:
    hours = edges / 3600
    units = {"years": 365 * 24, "months": 365 * 2, "days": 24, "hours": 1}
    unit = next((name for name, length in units.items() if hours[1] >= length), "hours")
    low, *later = (f"{age:.4g}" for age in hours[position:] / units[unit])
    return f"{low} to {later[0]} {unit}" if later else f"{low} {unit} or more"
