"""A compass search that spends a fixed number of trials, so that every method gets the same.

The best penalty ranges over orders of magnitude between methods and logs. One grid would fit some
methods and cut others off at its edge; this search walks on for as long as the loss falls.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Candidate = dict[str, Any]

_MAX_ROUNDS = 12  # by then a step is below the three digits that a value keeps


@dataclass(frozen=True)
class Axis:
    """One setting. The first step multiplies it by `step`, or adds `step` if it is `linear`."""

    key: str
    start: float
    step: float
    low: float = 1e-3
    high: float = 1e5
    linear: bool = False

    def moved(self, value: float, steps: float) -> float:
        value = value + self.step * steps if self.linear else value * self.step**steps
        return float(f"{min(max(value, self.low), self.high):.3g}")


@dataclass(frozen=True)
class Trial:
    settings: Candidate
    loss: float


def search(
    loss_of: Callable[[Candidate], float],
    axes: Sequence[Axis],
    budget: int,
    finally_try: Mapping[str, Any] | None = None,
) -> list[Trial]:
    """`budget` distinct trials, the best first. The last is spent on `finally_try`, if given."""
    trials: list[Trial] = []
    reserved = bool(finally_try) and budget > 1

    def attempt(candidate: Candidate) -> None:
        loss = loss_of(candidate)
        trials.append(Trial(candidate, loss if math.isfinite(loss) else math.inf))
        trials.sort(key=lambda trial: trial.loss)  # stable: a tie keeps the earlier one

    for candidate in _proposals(axes, lambda: trials[0].settings):
        if len(trials) == budget - reserved:
            break
        if all(candidate != trial.settings for trial in trials):
            attempt(candidate)
    if finally_try and reserved:
        attempt({**trials[0].settings, **finally_try})
    return trials


def _proposals(axes: Sequence[Axis], best: Callable[[], Candidate]) -> Iterator[Candidate]:
    """Along each axis in turn while that helps, then again with half the step."""
    yield {axis.key: axis.start for axis in axes}
    for halvings in range(_MAX_ROUNDS):
        for axis in axes:
            origin = best()
            for steps in (0.5**halvings, -(0.5**halvings)):
                while True:
                    here = best()
                    yield {**here, axis.key: axis.moved(here[axis.key], steps)}
                    if best() is here:
                        break
                if best() is not origin:
                    break
