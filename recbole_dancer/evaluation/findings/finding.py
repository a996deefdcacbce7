"""The answer to a yes-or-no question about a log, with the evidence for it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from typing_extensions import TypedDict

from recbole_dancer.advice import spell_for_caller
from recbole_dancer.evaluation.intervals.estimates import Interval

_FOR_POWER = 1.4  # (1.96 + 0.84) / 1.96: four new samples in five would then give an answer


Answer: TypeAlias = Literal["yes", "no", "unclear"]


class FindingSummary(TypedDict):
    """A `Finding` as result.json holds it."""

    answer: Answer
    effect: float | None
    interval: Interval | None
    summary: str
    applies: bool  # if not, the answer is unclear and the question is not displayed


@dataclass(frozen=True)
class Finding:
    answer: Answer
    effect: float | None  # None when it cannot be estimated
    interval: tuple[float, float] | None
    summary: str  # one or two plain sentences, with the effect's unit
    applies: bool = True

    def summarise(self) -> FindingSummary:
        return FindingSummary(
            answer=self.answer,
            effect=self.effect,
            interval=self.interval,
            summary=spell_for_caller(self.summary),
            applies=self.applies,
        )

    @staticmethod
    def unclear(summary: str) -> "Finding":
        """No estimate at all; the summary says why, and what would settle it."""
        return Finding("unclear", None, None, summary)

    @staticmethod
    def inapplicable(reason: str) -> "Finding":
        return Finding("unclear", None, None, reason, applies=False)


def answer_from_interval(interval: tuple[float, float], negligible: tuple[float, float]) -> Answer:
    """Is there an effect? `negligible` is the range of effects too small to matter.

    "no" needs the whole interval inside that range, and "yes" the whole interval outside it.
    """
    low, high = interval
    if negligible[0] <= low and high <= negligible[1]:
        return "no"
    if low > negligible[1] or high < negligible[0]:
        return "yes"
    return "unclear"


def data_factor_to_decide(effect: float, interval: tuple[float, float], threshold: float) -> float:
    """By what factor the data must grow to put the interval on one side of the threshold, if the
    effect stays as it is. One that is next to the threshold is measured to within it instead."""
    wanted = max(abs(effect - threshold) / _FOR_POWER, abs(threshold) / _FOR_POWER)
    return ((interval[1] - interval[0]) / 2 / wanted) ** 2


def more_data_advice(
    effect: float, interval: tuple[float, float], threshold: float, of: str, least: float = 2
) -> str:
    """A sentence. `of` is what there is too little of, in the plural."""
    factor = float(f"{max(2, least, data_factor_to_decide(effect, interval, threshold)):.1g}")
    return f"About {factor:,.0f} times as many {of} should settle it."
