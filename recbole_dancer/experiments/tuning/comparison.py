"""Running a comparison of models: tune each one once, then test it under each seed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from recbole_dancer.errors import DancerError, SettingsError
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.search import Tuning
from recbole_dancer.experiments.tuning.workers import KILLED
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger, recorded_warnings
from recbole_dancer.progress import progress_bar
from recbole_dancer.training.model_defaults import ModelRef

Value = TypeVar("Value")
Scores = TypeVar("Scores", covariant=True)


@dataclass(frozen=True)
class ModelConfig:
    """One entry in a comparison."""

    name: str
    model: ModelRef
    fixed: Candidate = field(default_factory=dict)  # settings that tuning leaves alone
    after: str | None = None  # an earlier entry, from whose tuned settings its search starts
    is_random: bool = True  # if not, one run stands for all seeds
    is_behind: bool = False  # tuning found that it cannot win, so a test may skip its extras


class Testbed(Protocol[Scores]):
    """The data on which models are tuned and tested. It can be sent to another process."""

    scores_type: ClassVar[type]  # what `test` returns, so that a cache can read it back

    def tune(self, config: Any, earlier: Tuning | None) -> Tuning:
        """Tune an entry, never on test rows. `earlier` is the tuning of its `after` entry."""

    def test(self, config: Any, settings: Candidate, seed: int) -> Scores:
        """Train an entry with these settings and this seed, and return its scores."""


@dataclass(frozen=True)
class Attempt(Generic[Value]):
    """The value or the error of one piece of work, with its time and its warnings."""

    value: Value | None
    error: str | None = None
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome(Generic[Scores]):
    """How one entry did."""

    config: Any
    tuning: Tuning
    runs: Sequence[Scores]  # one for each seed
    seconds: float = 0.0
    error: str | None = None


class _Context(NamedTuple):
    """What all tasks of a comparison share."""

    testbed: Testbed[Any]
    is_forgiving: bool


class _TestRun(NamedTuple):
    config: ModelConfig
    settings: Candidate
    seed: int

    @property
    def name(self) -> str:
        return self.config.name


Step = TypeVar("Step", ModelConfig, _TestRun)  # a task is a list of steps, for one worker


@dataclass(frozen=True)
class Comparison:
    cache: ResultCache
    seeds: Sequence[int]
    forgiving: bool = False  # if so, an entry that fails is reported, and the others go on

    def run(
        self, label: str, testbed: Testbed[Scores], configs: Sequence[ModelConfig]
    ) -> list[Outcome[Scores]]:
        """Tune and then test each entry, and return their outcomes in order."""
        tunings = self.tune(label, testbed, configs)
        tasks = []
        for config in configs:
            tuning = tunings[config.name].value
            if tuning is not None:
                tuned = replace(config, is_behind=bool(tuning.behind))
                seeds = self.seeds if config.is_random else self.seeds[:1]
                tasks += [[_TestRun(tuned, tuning.best, seed)] for seed in seeds]
        tests = self._run_tasks(f"{label}, testing", _test, testbed, tasks, testbed.scores_type)

        outcomes: list[Outcome[Scores]] = []
        for config in configs:
            runs = [attempt for step, attempt in tests if step.name == config.name]
            outcome = _combine_attempts(config, tunings[config.name], runs)
            if outcome.error:
                logger.warning("%s failed: %s", config.name, outcome.error)
            outcomes.append(outcome)
        return outcomes

    def tune(
        self, label: str, testbed: Testbed[Any], configs: Sequence[ModelConfig]
    ) -> dict[str, Attempt[Tuning]]:
        """Tune each entry, and return the attempts by name."""
        tasks = _chain_warm_starts(configs)
        attempts = self._run_tasks(f"{label}, tuning", _tune, testbed, tasks, Tuning)
        return {config.name: attempt for config, attempt in attempts}

    def _run_tasks(
        self,
        label: str,
        work: Callable[[_Context, Sequence[Step]], list[Attempt[Value]]],
        testbed: Testbed[Any],
        tasks: Sequence[Sequence[Step]],
        value_type: type[Value],
    ) -> list[tuple[Step, Attempt[Value]]]:
        """Run the tasks on the workers, and return each of their steps with its attempt, in order.

        A task with a failed step is not cached, so it is tried again when the study resumes.
        """
        logger.info("%s: %d tasks.", label, len(tasks))
        finished = self.cache.run(
            label,
            work,
            _Context(testbed, self.forgiving),
            tasks,
            list[Attempt[value_type]],  # type: ignore[valid-type]
            worth_keeping=lambda attempts: not any(attempt.error for attempt in attempts),
        )
        attempts_by_task = {}
        with progress_bar(label, len(tasks), "task") as bar:
            for index, attempts in finished:
                if attempts is None:
                    if not self.forgiving:
                        raise SettingsError(f"{tasks[index][0].name} failed. {KILLED}")
                    attempts = [Attempt(None, KILLED) for _ in tasks[index]]
                attempts_by_task[index] = attempts
                bar.update()

        steps: list[tuple[Step, Attempt[Value]]] = []
        for index, task in enumerate(tasks):
            steps += zip(task, attempts_by_task[index], strict=True)
        for _, attempt in steps:
            for warning in attempt.warnings:
                logger.warning("%s", warning)
        return steps


def _chain_warm_starts(configs: Sequence[ModelConfig]) -> list[list[ModelConfig]]:
    """Group the entries so that each follows the one from whose tuned settings it starts."""
    chains: list[list[ModelConfig]] = []
    for config in configs:
        for chain in chains:
            if any(earlier.name == config.after for earlier in chain):
                chain.append(config)
                break
        else:
            chains.append([config])
    return chains


def _combine_attempts(
    config: ModelConfig, tuning: Attempt[Tuning], runs: Sequence[Attempt[Value]]
) -> Outcome[Value]:
    """Return one entry's outcome, with the total time and the first error of its attempts."""
    attempts: list[Attempt[Any]] = [tuning, *runs]
    return Outcome(
        config,
        tuning.value or Tuning({}),
        runs=[run.value for run in runs if run.value is not None],
        seconds=sum(attempt.seconds for attempt in attempts),
        error=next((attempt.error for attempt in attempts if attempt.error), None),
    )


def _tune(context: _Context, chain: Sequence[ModelConfig]) -> list[Attempt[Tuning]]:
    """Tune a chain of entries in order, each starting from its `after` entry's result."""
    attempts: dict[str | None, Attempt[Tuning]] = {}
    for config in chain:
        earlier = attempts[config.after].value if config.after in attempts else None
        work = partial(context.testbed.tune, config, earlier)
        attempts[config.name] = _attempt(work, context.is_forgiving)
    return list(attempts.values())


def _test(context: _Context, runs: Sequence[_TestRun]) -> list[Attempt[Any]]:
    """Train and score each run on the testbed."""
    return [_attempt(partial(context.testbed.test, *run), context.is_forgiving) for run in runs]


def _attempt(work: Callable[[], Value], is_forgiving: bool) -> Attempt[Value]:
    """Call `work`, and record its time and warnings. If `is_forgiving`, record any error too."""
    started = time.perf_counter()
    value = None
    message = None
    with recorded_warnings(show=False) as warnings:
        try:
            value = work()
        except Exception as error:
            if not is_forgiving:
                raise
            is_ours = isinstance(error, DancerError)
            message = str(error) if is_ours else f"{type(error).__name__}: {error}"
    return Attempt(value, message, time.perf_counter() - started, warnings)
