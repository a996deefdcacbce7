"""The one contest: tune each contender once, then test it under each seed."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from recbole_dancer.errors import DancerError, SettingsError
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.plugin.specs import ModelRef
from recbole_dancer.progress import progress_bar
from recbole_dancer.tuning.cache import ResultCache
from recbole_dancer.tuning.search import Tuning
from recbole_dancer.tuning.workers import KILLED

logger = logging.getLogger(__name__)

Value = TypeVar("Value")
Scores = TypeVar("Scores", covariant=True)


@dataclass(frozen=True)
class ModelConfig:
    name: str
    model: ModelRef
    fixed: Candidate = field(default_factory=dict)
    after: str | None = None  # an earlier contender, from whose tuned settings its search starts
    is_random: bool = True  # if not, one run stands for all seeds


class Benchmark(Protocol[Scores]):
    """Data on which contenders are tuned and tested. It can be sent to another process."""

    scores_type: ClassVar[type]

    def tune(self, contender: Any, earlier: Tuning | None) -> Tuning:
        """It never depends on a test outcome."""

    def test(self, contender: Any, settings: Candidate, seed: int) -> Scores: ...


@dataclass(frozen=True)
class Attempt(Generic[Value]):
    value: Value | None
    error: str | None = None
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome(Generic[Scores]):
    """How one contender did."""

    contender: Any
    tuning: Tuning
    runs: Sequence[Scores]  # one per seed
    seconds: float = 0.0
    error: str | None = None


@dataclass(frozen=True)
class Comparison:
    cache: ResultCache
    seeds: Sequence[int]
    forgiving: bool = False  # if so, a contender that fails costs the others nothing

    def tune(
        self, label: str, benchmark: Benchmark[Any], contenders: Sequence[ModelConfig]
    ) -> dict[str, Attempt[Tuning]]:
        """Those that start from one another's settings are one task."""
        chains: list[list[ModelConfig]] = []
        for contender in contenders:
            chain = next((c for c in chains if any(e.name == contender.after for e in c)), None)
            chains.append([contender]) if chain is None else chain.append(contender)
        tasks = [[(contender,) for contender in chain] for chain in chains]
        attempts = self._run(f"{label}, tuning", _tune, benchmark, tasks, Tuning)
        return {contender.name: attempt for (contender,), attempt in attempts}

    def hold(
        self, label: str, benchmark: Benchmark[Scores], contenders: Sequence[ModelConfig]
    ) -> list[Outcome[Scores]]:
        tuned = self.tune(label, benchmark, contenders)
        tasks = [
            [(contender, tuning.best, seed)]
            for contender in contenders
            if (tuning := tuned[contender.name].value)
            for seed in (self.seeds if contender.is_random else self.seeds[:1])
        ]
        tested = self._run(f"{label}, testing", _test, benchmark, tasks, benchmark.scores_type)
        outcomes = []
        for contender in contenders:
            first = tuned[contender.name]
            runs = [attempt for step, attempt in tested if step[0] is contender]
            error = next((each.error for each in (first, *runs) if each.error), None)
            if error:
                logger.warning("%s failed: %s", contender.name, error)
            seconds = sum(each.seconds for each in (first, *runs))
            scores = [run.value for run in runs if run.value is not None]
            outcomes.append(Outcome(contender, first.value or Tuning({}), scores, seconds, error))
        return outcomes

    def _run(
        self,
        label: str,
        work: Callable[..., list[Attempt[Value]]],
        benchmark: Benchmark[Any],
        tasks: Sequence[Sequence[tuple]],
        kind: type[Value],
    ) -> list[tuple[tuple, Attempt[Value]]]:
        """Each step of each task, with its attempt. A failure is tried again on resuming."""
        logger.info("%s: %d tasks.", label, len(tasks))
        finished = self.cache.run(
            label, work, (benchmark, self.forgiving), tasks,
            list[Attempt[kind]],  # type: ignore[valid-type]
            lambda attempts: not any(attempt.error for attempt in attempts),
        )  # fmt: skip
        by_task = {}
        with progress_bar(label, len(tasks), "task") as bar:
            for position, attempts in finished:
                if attempts is None and not self.forgiving:
                    raise SettingsError(f"{tasks[position][0][0].name} failed. {KILLED}")
                by_task[position] = attempts or [Attempt(None, KILLED)] * len(tasks[position])
                bar.update()
        steps = [
            pair for n, task in enumerate(tasks) for pair in zip(task, by_task[n], strict=True)
        ]
        for _, attempt in steps:
            for warning in attempt.warnings:
                logger.warning("%s", warning)
        return steps


def _tune(shared: tuple[Benchmark[Any], bool], chain: Sequence[tuple]) -> list[Attempt[Tuning]]:
    benchmark, forgiving = shared
    done: dict[str | None, Attempt[Tuning]] = {}
    for (contender,) in chain:
        earlier = done[contender.after].value if contender.after in done else None
        done[contender.name] = _attempt(forgiving, benchmark.tune, contender, earlier)
    return list(done.values())


def _test(shared: tuple[Benchmark[Value], bool], steps: Sequence[tuple]) -> list[Attempt[Value]]:
    benchmark, forgiving = shared
    return [_attempt(forgiving, benchmark.test, *step) for step in steps]


def _attempt(forgiving: bool, work: Callable[..., Value], *arguments: Any) -> Attempt[Value]:
    started, value, cause = time.perf_counter(), None, None
    with recorded_warnings(show=False) as warnings:
        try:
            value = work(*arguments)
        except Exception as error:
            if not forgiving:
                raise
            cause = ("" if isinstance(error, DancerError) else f"{type(error).__name__}: ") + str(
                error
            )
    return Attempt(value, cause, time.perf_counter() - started, warnings)
