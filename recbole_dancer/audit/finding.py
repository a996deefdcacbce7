"""The answer to a yes-or-no question about a log, with the evidence for it."""

from dataclasses import dataclass

from recbole_dancer.results import Answer, FindingSummary


@dataclass(frozen=True)
class Finding:
    answer: Answer
    effect: float | None  # None when it cannot be estimated
    interval: tuple[float, float] | None
    summary: str  # one or two plain sentences, with the effect's unit

    def described(self) -> FindingSummary:
        return FindingSummary(
            answer=self.answer, effect=self.effect, interval=self.interval, summary=self.summary
        )

    @staticmethod
    def unclear(summary: str) -> "Finding":
        """No estimate at all; the summary says why."""
        return Finding("unclear", None, None, summary)


def answer_from(interval: tuple[float, float], negligible: tuple[float, float]) -> Answer:
    """Is there an effect? `negligible` is the range of effects too small to matter.

    "no" needs the whole interval inside that range, and "yes" the whole interval outside it.
    """
    low, high = interval
    if negligible[0] <= low and high <= negligible[1]:
        return "no"
    if low > negligible[1] or high < negligible[0]:
        return "yes"
    return "unclear"
