"""A comparison of models: tune each once, then test it under each seed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from recbole_dancer.errors import DancerError, SettingsError
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.experiments.tuning.workers import KILLED
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger, recorded_warnings
from recbole_dancer.progress import progress_bar
from recbole_dancer.training.spec import ModelRef

Value = TypeVar("Value")
Scores = TypeVar("Scores", covariant=True)


@dataclass(frozen=True)
class ModelConfig:
    name: str
    model: ModelRef
    fixed: Candidate = field(default_factory=dict)
    after: str | None = None  # an earlier model, from whose tuned settings its search starts
    is_random: bool = True  # if not, one run stands for all seeds
    is_behind: bool = False  # tuning found that it cannot win, so a test may spare its extras


class Testbed(Protocol[Scores]):
    """Data on which models are tuned and tested. It can be sent to another process."""

    scores_type: ClassVar[type]

    def tune(self, config: Any, earlier: Tuning | None) -> Tuning:
        """It never depends on a test outcome."""

    def test(self, config: Any, settings: Candidate, seed: int) -> Scores: ...


@dataclass(frozen=True)
class Attempt(Generic[Value]):
    value: Value | None
    error: str | None = None
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome(Generic[Scores]):
    """How one model did."""

    config: Any
    tuning: Tuning
    runs: Sequence[Scores]  # one per seed
    seconds: float = 0.0
    error: str | None = None


@dataclass(frozen=True)
class Comparison:
    cache: ResultCache
    seeds: Sequence[int]
    forgiving: bool = False  # if so, a model that fails costs the others nothing

    def tune(
        self, label: str, benchmark: Testbed[Any], configs: Sequence[ModelConfig]
    ) -> dict[str, Attempt[Tuning]]:
        """Those that start from one another's settings are one task."""
        chains: list[list[ModelConfig]] = []
        for config in configs:
            chain = next((c for c in chains if any(e.name == config.after for e in c)), None)
            chains.append([config]) if chain is None else chain.append(config)
        tasks = [[(config,) for config in chain] for chain in chains]
        attempts = self._attempts(f"{label}, tuning", _tune, benchmark, tasks, Tuning)
        return {config.name: attempt for (config,), attempt in attempts}

    def run(
        self, label: str, benchmark: Testbed[Scores], configs: Sequence[ModelConfig]
    ) -> list[Outcome[Scores]]:
        tuned = self.tune(label, benchmark, configs)
        tasks = [
            [(replace(config, is_behind=bool(tuning.behind)), tuning.best, seed)]
            for config in configs
            if (tuning := tuned[config.name].value)
            for seed in (self.seeds if config.is_random else self.seeds[:1])
        ]
        tested = self._attempts(f"{label}, testing", _test, benchmark, tasks, benchmark.scores_type)
        outcomes = []
        for config in configs:
            first = tuned[config.name]
            runs = [attempt for step, attempt in tested if step[0].name == config.name]
            error = next((each.error for each in (first, *runs) if each.error), None)
            if error:
                logger.warning("%s failed: %s", config.name, error)
            seconds = sum(each.seconds for each in (first, *runs))
            scores = [run.value for run in runs if run.value is not None]
            outcomes.append(Outcome(config, first.value or Tuning({}), scores, seconds, error))
        return outcomes

    def _attempts(
        self,
        label: str,
        work: Callable[..., list[Attempt[Value]]],
        benchmark: Testbed[Any],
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


def _tune(shared: tuple[Testbed[Any], bool], chain: Sequence[tuple]) -> list[Attempt[Tuning]]:
    benchmark, forgiving = shared
    done: dict[str | None, Attempt[Tuning]] = {}
    for (config,) in chain:
        earlier = done[config.after].value if config.after in done else None
        done[config.name] = _attempt(forgiving, benchmark.tune, config, earlier)
    return list(done.values())


def _test(shared: tuple[Testbed[Value], bool], steps: Sequence[tuple]) -> list[Attempt[Value]]:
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
