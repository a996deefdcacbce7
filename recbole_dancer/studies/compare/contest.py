"""Tuning, training and scoring the contenders. One that fails costs the others nothing."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace

from recbole_dancer.data.splits import Part
from recbole_dancer.errors import DancerError
from recbole_dancer.metrics.estimates import Estimate
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.plugin.fitting import Fit
from recbole_dancer.progress import progress_bar
from recbole_dancer.studies.compare.benchmark import LogBenchmark
from recbole_dancer.studies.compare.lineup import Entry
from recbole_dancer.training.tuning import Tuning, tune
from recbole_dancer.training.workers import Workers

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    metrics: dict[str, float] = field(default_factory=dict)
    estimates: dict[str, Estimate] = field(default_factory=dict)

    @classmethod
    def of(cls, fit: Fit, part: Part) -> "Scores":
        evaluation = fit.evaluate(part)
        return cls(evaluation.metrics, evaluation.estimates) if evaluation else cls()


@dataclass(frozen=True)
class Contender:
    model: str
    debias: str
    error: str | None = None
    tuning: Tuning = field(default_factory=lambda: Tuning({}))
    best_epoch: int = 0
    valid: Scores = field(default_factory=Scores)
    test: Scores = field(default_factory=Scores)
    beside: Scores = field(default_factory=Scores)  # test rows of the random split
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        """It says so where tuning turned the weights off."""
        best, note = self.tuning.best, ""
        if self.debias != "naive" and best.get("weight_power") == 0:
            note = ", age correction only" if best.get("age_correction") else ", power 0"
        return f"{self.model} ({self.debias}{note})"


def hold_contest(
    benchmark: LogBenchmark, entries: Sequence[Entry], workers: Workers
) -> list[Contender]:
    for experiment in benchmark.experiments:
        for debias in {debias for entry in entries for debias in entry.debias}:
            experiment.fit_propensities("TMF", {"debias": debias, "age_correction": None})
    finished: dict[int, list[Contender]] = {}
    with progress_bar("Comparing", len(entries), "model") as bar:
        for position, contenders in _surviving(benchmark, entries, workers):
            finished[position] = contenders
            bar.update()
            logger.info(
                "Finished %s in %.0f s.",
                entries[position].model,
                sum(c.seconds for c in contenders),
            )
            for contender in contenders:
                for warning in contender.warnings:
                    logger.warning("%s", warning)
                if contender.error:
                    logger.warning("%s failed: %s", contender.name, contender.error)
    return [contender for position in sorted(finished) for contender in finished[position]]


def _surviving(
    benchmark: LogBenchmark, entries: Sequence[Entry], workers: Workers
) -> Iterator[tuple[int, list[Contender]]]:
    """If a worker process dies, the unfinished entries run one by one, to find which kills it."""
    waiting = dict(enumerate(entries))
    try:
        for position, contenders in workers.map(_run_entry, benchmark, entries):
            del waiting[position]
            yield position, contenders
    except BrokenProcessPool:
        for position, entry in waiting.items():
            try:
                yield position, workers.gather(_run_entry, benchmark, [entry])[0]
            except BrokenProcessPool:
                error = "Its process died, most likely for lack of memory."
                yield position, [Contender(entry.model, debias, error) for debias in entry.debias]


def _run_entry(benchmark: LogBenchmark, entry: Entry) -> list[Contender]:
    """A weighted loss starts from the naive one's tuned settings, and DR from DANCER's."""
    done: dict[str, Contender] = {}
    for debias in entry.debias:
        earlier = done.get("dancer" if debias == "dr" else "naive")
        started = time.perf_counter()
        with recorded_warnings(show=False) as warnings:
            try:
                contender = _run(benchmark, entry.model, debias, earlier)
            except Exception as error:
                cause = (
                    str(error)
                    if isinstance(error, DancerError)
                    else f"{type(error).__name__}: {error}"
                )
                contender = Contender(entry.model, debias, cause)
        done[debias] = replace(contender, seconds=time.perf_counter() - started, warnings=warnings)
    return list(done.values())


def _run(benchmark: LogBenchmark, model: str, debias: str, earlier: Contender | None) -> Contender:
    # One thread each: the workers use the cores, and the result is the same on any machine's count.
    fixed = {**benchmark.fixed(model, debias), "threads": 1}
    resume = earlier is not None and not earlier.error
    start = earlier.tuning.best if earlier and resume else benchmark.start(model)
    tuning = tune(benchmark.tuning, model, fixed, start=start, resume=resume)
    fit = benchmark.main.fit(model, tuning.best)
    contender = Contender(
        model,
        debias,
        None,
        tuning,
        fit.best_epoch,
        Scores.of(fit, Part.VALID),
        Scores.of(fit, Part.TEST),
    )
    if benchmark.beside is None or fit.reads_sequences:
        return contender
    return replace(contender, beside=Scores.of(benchmark.beside.fit(model, tuning.best), Part.TEST))
