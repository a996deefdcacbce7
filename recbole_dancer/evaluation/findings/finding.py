"""The answer to a yes-or-no question about a log, with the evidence for it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from typing_extensions import TypedDict

from recbole_dancer.advice import spell_for_caller
from recbole_dancer.evaluation.intervals.estimates import Interval

Z_OF_95_PERCENT = 1.96
Z_FOR_POWER = 2.8  # An effect of 1.96 + 0.84 standard errors is detected four times in five.
_MARGINS_FOR_POWER = 1.4  # the same, in margins of a 95% interval

Answer: TypeAlias = Literal["yes", "no", "unclear"]


class FindingSummary(TypedDict):
    """A `Finding` as result.json holds it."""

    answer: Answer
    effect: float | None
    interval: Interval | None
    summary: str
    applies: bool


@dataclass(frozen=True)
class Finding:
    """Yes, no or unclear, with the size of the effect and an explanation for the user."""

    answer: Answer
    effect: float | None  # None if it cannot be estimated
    interval: Interval | None
    summary: str  # a few plain sentences, which give the effect's unit
    applies: bool = True  # If not, the answer is unclear and the question is not displayed.

    @staticmethod
    def unclear(summary: str) -> "Finding":
        """Return a finding with no estimate. The summary says why, and what would settle it."""
        return Finding("unclear", None, None, summary)

    @staticmethod
    def inapplicable(reason: str) -> "Finding":
        """Return the finding for a question that makes no sense for this log."""
        return Finding("unclear", None, None, reason, applies=False)

    def summarise(self) -> FindingSummary:
        """Return the finding as plain data, for result.json."""
        return FindingSummary(
            answer=self.answer,
            effect=self.effect,
            interval=self.interval,
            summary=spell_for_caller(self.summary),
            applies=self.applies,
        )


def answer_from_interval(interval: Interval, negligible: Interval) -> Answer:
    """Say whether there is an effect, given the range of effects that are too small to matter.

    "no" needs the whole interval inside that range, and "yes" the whole interval outside it.
    """
    low, high = interval
    if negligible[0] <= low and high <= negligible[1]:
        return "no"
    if low > negligible[1] or high < negligible[0]:
        return "yes"
    return "unclear"


def data_factor_to_decide(effect: float, interval: Interval, threshold: float) -> float:
    """Return by what factor the data must grow to put the interval on one side of the threshold.

    The effect is taken to stay as it is. No amount of data would decide one that lies right at the
    threshold, so the distance that must be resolved is at least the threshold's size.
    """
    low, high = interval
    margin = (high - low) / 2
    wanted_margin = max(abs(effect - threshold), abs(threshold)) / _MARGINS_FOR_POWER
    return (margin / wanted_margin) ** 2


def more_data_advice(
    effect: float, interval: Interval, threshold: float, of: str, least: float = 2
) -> str:
    """Return a sentence on how many times as much data would settle an unclear finding.

    `of` names what there is too little of, such as "users". The factor is at least `least`, and 2.
    """
    factor = max(2, least, data_factor_to_decide(effect, interval, threshold))
    return f"About {round_to_one_digit(factor):,.0f} times as many {of} should settle it."


def round_to_one_digit(value: float) -> float:
    """Round to one significant digit, so that a rough figure does not look precise."""
    return float(f"{value:.1g}")
