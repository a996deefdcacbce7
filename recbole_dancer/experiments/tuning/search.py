"""The one search: stages of candidates, each around the best so far, and none scored twice."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.evaluation.intervals.estimates import Estimate
from recbole_dancer.models.search_space import (
    Candidate,
    Compass,
    Grid,
    Open,
    Power,
    Scaled,
    Stage,
    rounded,
)

_PENALTY_FACTORS = (0.8, 1.15)
_MAX_WIDENINGS = 6
_MAX_HALVINGS = 12  # by then a step is below the three digits that a value keeps


class TuningSummary(TypedDict):
    """A `Tuning` as result.json holds it."""

    best: dict[str, Any]
    method: str | None
    metric: str | None
    trials: list[dict[str, Any]]  # each with its `score`


@dataclass(frozen=True)
class Trial:
    settings: Candidate
    score: float


@dataclass(frozen=True)
class Tuning:
    best: Candidate
    trials: list[Trial] = field(default_factory=list)  # in the order tried
    method: str | None = None  # how they were scored; None if there was nothing to tune
    metric: str | None = None
    behind: str | None = None  # the model that it was so far behind that its search was stopped

    def summarise(self) -> TuningSummary:
        """Return the chosen settings and every trial, for result.json."""
        trials = [{**trial.settings, "score": trial.score} for trial in self.trials]
        return {"best": self.best, "method": self.method, "metric": self.metric, "trials": trials}


class Search:
    def __init__(
        self, score: Callable[[Sequence[Candidate]], Iterable[Estimate]], smaller_wins: bool = True
    ) -> None:
        self._score, self._sign = score, 1 if smaller_wins else -1
        self._candidates: list[Candidate] = []
        self._estimates: list[Estimate] = []

    @property
    def trials(self) -> list[Trial]:
        return [Trial(candidate, self._estimate(candidate).value) for candidate in self._candidates]

    def run(
        self, stages: Iterable[Stage], best: Candidate, start_competes: bool = False
    ) -> Candidate:
        """The settings at the start give way to the first stage's, unless they compete."""
        for stage in stages:
            if isinstance(stage, Compass):
                best = self._walk(stage, best)
            elif isinstance(stage, Power):
                best = self._choose_power(stage, best)
            else:
                holder = [best] if start_competes or best in self._candidates else []
                best = self._best_of([*holder, *_variants(stage, best)])
                if isinstance(stage, Grid) and isinstance(stage.values, Open):
                    best = self._widen(stage.key, stage.values, best)
        return best

    def _widen(self, key: str, values: Open, best: Candidate) -> Candidate:
        for _ in range(_MAX_WIDENINGS):
            if best.get(key) is None or (further := values.beyond(best[key])) is None:
                break
            if (leader := self._best_of([best, {**best, key: further}])) is best:
                break
            best = leader
        return best

    def _estimate(self, candidate: Candidate) -> Estimate:
        return self._estimates[self._candidates.index(candidate)]

    def _best_of(self, candidates: Sequence[Candidate]) -> Candidate:
        """A tie goes to the earlier, and a run that diverged loses."""
        known = len(self._candidates)
        for candidate in candidates:
            if candidate not in self._candidates:
                self._candidates.append(candidate)
        self._estimates += self._score(self._candidates[known:])
        losses = [self._sign * self._estimate(candidate).value for candidate in candidates]
        return candidates[int(np.argmin(np.nan_to_num(losses, nan=np.inf)))]

    def _choose_power(self, stage: Power, best: Candidate) -> Candidate:
        """The best, if it beats the first by a standard error: weights must earn their place."""
        if len(stage.values) == 1:
            return {**best, stage.key: stage.values[0]}
        bases = (
            _variants(Scaled(stage.penalty, _PENALTY_FACTORS), best) if stage.penalty else [best]
        )
        candidates = [{**base, stage.key: power} for power in stage.values for base in bases]
        leader, naive = self._best_of(candidates), self._best_of(candidates[: len(bases)])
        if np.isnan(self._estimate(naive).value):
            return leader
        gap, interval = self._estimate(naive).minus(self._estimate(leader))
        standard_error = (interval[1] - interval[0]) / 3.92 if interval else 0.0
        return leader if self._sign * gap > standard_error else naive

    def _walk(self, stage: Compass, best: Candidate) -> Candidate:
        spent_at = len(self._candidates) + stage.budget
        best = self._best_of([{**best, **{axis.key: axis.start for axis in stage.axes}}])
        for halvings in range(_MAX_HALVINGS):
            for axis in stage.axes:
                origin = best
                for steps in (0.5**halvings, -(0.5**halvings)):
                    here = None
                    while best is not here and len(self._candidates) < spent_at:
                        here, moved = best, axis.moved(best[axis.key], steps)
                        best = self._best_of([best, {**best, axis.key: moved}])
                    if best is not origin:
                        break
        return best


def _variants(stage: Grid | Scaled, best: Candidate) -> list[Candidate]:
    key = stage.key
    if isinstance(stage, Scaled):
        return [{**best, key: rounded(best.get(key, 0) * factor)} for factor in stage.factors]
    if group := stage.within:
        return [{**best, group: {**best.get(group, {}), key: value}} for value in stage.values]
    return [{**best, key: value} for value in stage.values]
