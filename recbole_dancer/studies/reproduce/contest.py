"""The protocol behind every table: tune each method once, then repeat it over the seeds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

from recbole_dancer.studies.reproduce.search import Axis, Candidate, search
from recbole_dancer.training.journal import Journal


@dataclass(frozen=True)
class Method:
    name: str  # its row in the table
    model: str
    fixed: Candidate = field(default_factory=dict)
    axes: tuple[Axis, ...] = ()
    finally_try: Candidate = field(default_factory=dict)
    is_random: bool = True  # if not, one run stands for all seeds


class Contest(Protocol):
    """Data on which methods are tuned and scored. It can be sent to another process."""

    def validate(self, method: Method, settings: Candidate) -> float:
        """The loss to tune by. It never depends on a test outcome."""

    def test(self, method: Method, settings: Candidate, seed: int) -> dict[str, Any]:
        """The method's metrics, by name."""

    def describe(self) -> dict[str, int]:
        """Counts of its rows or cells."""


@dataclass(frozen=True)
class Entry:
    """How one method did."""

    trials: list[dict[str, Any]]  # `settings` and validation `loss`, the chosen one first
    runs: list[dict[str, Any]]  # one per seed


@dataclass(frozen=True)
class Referee:
    journal: Journal
    seeds: Sequence[int]
    budget: int  # trials for each method that has anything to tune

    def tune(
        self, label: str, contest: Contest, methods: Sequence[Method]
    ) -> dict[str, list[dict[str, Any]]]:
        tunable = [method for method in methods if method.axes]
        tasks = [(method, self.budget) for method in tunable]
        searches = self.journal.run(f"{label}, tuning", _tune, contest, tasks)
        return {method.name: trials for method, trials in zip(tunable, searches, strict=True)}

    def hold(self, label: str, contest: Contest, methods: Sequence[Method]) -> dict[str, Entry]:
        searches = self.tune(label, contest, methods)
        entries = {method.name: Entry(searches.get(method.name, []), []) for method in methods}
        tasks = [
            (method, chosen(entries[method.name].trials), seed)
            for method in methods
            for seed in (self.seeds if method.is_random else self.seeds[:1])
        ]
        runs = self.journal.run(f"{label}, runs", _test, contest, tasks)
        for (method, _, _), run in zip(tasks, runs, strict=True):
            entries[method.name].runs.append(run)
        return entries


def chosen(trials: Sequence[dict[str, Any]]) -> Candidate:
    return trials[0]["settings"] if trials else {}


def _tune(contest: Contest, task: tuple[Method, int]) -> list[dict[str, Any]]:
    method, budget = task
    trials = search(
        lambda settings: contest.validate(method, settings), method.axes, budget, method.finally_try
    )
    return [asdict(trial) for trial in trials]


def _test(contest: Contest, task: tuple[Method, Candidate, int]) -> dict[str, Any]:
    return contest.test(*task)
