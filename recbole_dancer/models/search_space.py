"""What tuning tries, as data: a `SearchSpace` of stages. `experiments/tuning/` runs it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

Candidate: TypeAlias = dict[str, Any]  # The values of some config keys.

WEIGHT_POWERS = (0.0, 0.25, 0.5, 0.75, 1.0)  # The values of `weight_power` that tuning tries.


class OpenEnded(list[Any]):
    """An open-ended list of rising grid values.

    While the best value is at one of its ends, tuning extends it past that end, up to `most`.
    """

    def __init__(self, values: Sequence[float], most: float = 1e9) -> None:
        super().__init__(values)
        self.most = most

    def beyond(self, value: float) -> float | None:
        """Return the next value outwards from `value`, or None inside the grid or at a limit.

        The step is the ratio of the two outermost positive values at that end.
        """
        positive = [grid_value for grid_value in self if grid_value > 0]
        if value >= self[-1]:
            further = min(value * positive[-1] / positive[-2], self.most)
        elif value <= self[0]:
            further = value * positive[0] / positive[1]
        else:
            return None
        further = max(round(further), 1) if isinstance(value, int) else round_significant(further)
        return None if further == value else further


@dataclass(frozen=True)
class Grid:
    """A stage that tries each of these values for one key."""

    key: str
    values: Sequence[Any]
    within: str | None = None  # The config key whose dict holds `key`, if it is nested in one.


@dataclass(frozen=True)
class ScaledGrid:
    """A stage that tries a key's best value so far, times each of these factors."""

    key: str
    factors: Sequence[float]


@dataclass(frozen=True)
class WeightPowerGrid:
    """A stage that tries each power of the weights. It is skipped in a run without weights."""

    penalty: str | None = None  # A key whose best value moves with the power, so both vary.
    values: Sequence[float] = WEIGHT_POWERS
    key = "weight_power"


@dataclass(frozen=True)
class SearchAxis:
    """One key of a compass search. A step multiplies it by `step`, or adds `step` if `linear`."""

    key: str
    start: float
    step: float
    low: float = 1e-3
    high: float = 1e5
    linear: bool = False

    def moved(self, value: float, steps: float) -> float:
        """Return `value` after this many steps, which may be negative, kept within the bounds."""
        moved = value + self.step * steps if self.linear else value * self.step**steps
        return round_significant(min(max(moved, self.low), self.high))


@dataclass(frozen=True)
class CompassSearch:
    """A stage that steps along each axis while that helps, and then halves the step.

    It ends after `budget` trials. Unlike a grid it has no edge, so it suits methods whose best
    values lie far apart.
    """

    axes: Sequence[SearchAxis]
    budget: int


Stage: TypeAlias = Grid | ScaledGrid | WeightPowerGrid | CompassSearch


@dataclass(frozen=True)
class SearchSpace:
    """Stages that run in order, each around the best settings so far."""

    stages: Sequence[Stage] = ()
    start: Candidate = field(default_factory=dict)
    """The settings of the first trial."""
    fixed: Candidate = field(default_factory=dict)
    """The settings of every trial, unless the user sets those keys."""
    for_fold: Callable[[Candidate, float], Candidate] | None = None
    """Adapts a candidate to a share of the rows, for a model that needs no early stopping."""


def grids(values_by_key: Mapping[str, Sequence[Any]], within: str | None = None) -> list[Stage]:
    """Return one grid stage for each key, in the mapping's order."""
    return [Grid(key, values, within) for key, values in values_by_key.items()]


def round_significant(value: float) -> float:
    """Round to three significant digits, so that a tuned value is easy to read and to type."""
    return float(f"{value:.3g}")
