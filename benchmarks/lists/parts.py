"""What DancerRank's parts add, in NDCG@10 on validation rows.

Models are fitted on the first 80% of each log, and scored on the next tenth. No setting switches
these parts off, so the studies patch them out.
"""

from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product
from pathlib import Path
from unittest.mock import patch

import click
import pandas as pd

import recbole_dancer
from benchmarks.options import data_option, subset_option
from benchmarks.protocols.backtest import VALIDATION_START, backtest
from benchmarks.protocols.logs import CATALOGUES, WITH_REPEATS, read_events
from benchmarks.protocols.replay import REPLAYED_LOGS, replay, replay_fitted, split_for_replay
from benchmarks.protocols.tables import geometric_mean, standard_error
from benchmarks.worlds.routines import routine_log
from recbole_dancer.data.event_store import checkpoints
from recbole_dancer.rankers.dancer_rank import DancerRank, batch_head, batch_training, sources
from recbole_dancer.rankers.dancer_rank.feature_groups import FeatureGroup
from recbole_dancer.rankers.dancer_rank.features import FEATURES, Heads
from recbole_dancer.serving.recommender import Recommender

LEARNERS = {  # Each is left out by making this function of this module return None.
    "the forecast": (batch_training, "_fit_forecast"),
    "breakouts": (batch_head, "lift_breakouts"),
    "the cap on undated items": (batch_head, "cap_undated_items"),
}


def report(label: str, with_part: pd.Series, without_part: pd.Series) -> float:
    """Print both figures and the standard error of their difference, and return their ratio."""
    error = standard_error(with_part - without_part.to_numpy())
    print(
        f"{label}: {with_part.mean():.4f} with, {without_part.mean():.4f} without (± {error:.4f})",
        flush=True,
    )
    return with_part.mean() / without_part.mean()


def report_mean(part: str, ratios: list[float]) -> None:
    print(f"With {part} over without, as a geometric mean: {geometric_mean(ratios):.3f}")


def retired(names: list[str]) -> AbstractContextManager:
    """Return a context in which new fits leave these features out."""
    rows = {name: replace(FEATURES[name], heads=Heads.RETIRED) for name in names}
    return patch.dict(FEATURES, rows)


def ranking_every_item(model: Recommender, n_items: int) -> Recommender:
    """Return a copy of a model that has had no update, whose candidates are all items."""
    state = model._served.model.state
    limits = replace(state.real_time.limits, n_personal_items=n_items, n_candidates=n_items)
    state = replace(state, real_time=replace(state.real_time, limits=limits))
    return Recommender(model._facts, model._saved, DancerRank(state))


@click.command("retrieval")
@data_option
@subset_option("--log", "logs", REPLAYED_LOGS)
def retrieval(data: Path, logs: list[str]) -> None:
    """Measure what DancerRank loses by reranking 200 candidates in place of every item."""
    ratios = []
    for name in logs:
        events = read_events(data, name)
        n_items = events["item"].nunique() + 1  # The index 0 stands for no item.
        split = split_for_replay(events, VALIDATION_START)
        repeats = name in WITH_REPEATS
        model = recbole_dancer.fit("DancerRank", log=split.past, repeatable=repeats).model
        with patch.object(checkpoints, "N_LEADERS", n_items):
            of_all_items = replay_fitted(ranking_every_item(model, n_items), split)
        ratios.append(report(name, replay_fitted(model, split), of_all_items))
    report_mean("retrieval", ratios)


@click.command("titles")
@data_option
@subset_option("--log", "logs", ["ifdb", "movietweetings", "online-retail"])
def titles(data: Path, logs: list[str]) -> None:
    """Measure what DancerRank gains from the titles of a user's latest items."""
    ratios = []
    for name in logs:
        rows = read_events(data, name)
        catalogue = data / CATALOGUES[name]
        with_titles = replay("DancerRank", rows, VALIDATION_START, catalogue=catalogue)
        with retired(["words_to_last", "rare_words"]), patch.dict(sources.LIVE_WEIGHTS, words=0):
            without_titles = replay("DancerRank", rows, VALIDATION_START, catalogue=catalogue)
        ratios.append(report(name, with_titles, without_titles))
    report_mean("the latest titles", ratios)


@click.command("routines")
@subset_option("--world", "worlds", ["personal", "shared", "none"])
def routines(worlds: list[str]) -> None:
    """Measure what DancerRank gains from the hour and the weekday, in simulated visits."""
    names = [name for name, row in FEATURES.items() if row.group is FeatureGroup.ROUTINES]
    for world in worlds:
        rows = routine_log(world, seed=1, rows=20_000, users=400)
        rows = rows.rename(columns={"timestamp": "time"})
        repeats = world != "shared"
        with_routines = replay("DancerRank", rows, VALIDATION_START, repeats)
        with retired(names):
            without_routines = replay("DancerRank", rows, VALIDATION_START, repeats)
        report(world, with_routines, without_routines)


@click.command("learners")
@data_option
@subset_option("--log", "logs", [name for name in REPLAYED_LOGS if name not in WITH_REPEATS])
def learners(data: Path, logs: list[str]) -> None:
    """Measure what batch lists gain from the forecast, breakouts and the cap on undated items.

    A backtest is noisier than a replay, so it is also made one tenth earlier.
    """
    ratios: dict[str, list[float]] = {part: [] for part in LEARNERS}
    for name, start in product(logs, (VALIDATION_START - 0.1, VALIDATION_START)):
        rows = read_events(data, name)
        settings: dict[str, object] = {"replay_queries": 0}
        if name in CATALOGUES:
            settings["catalogue"] = data / CATALOGUES[name]
        whole = backtest("DancerRank", rows, start, **settings)
        for part, (module, function) in LEARNERS.items():
            with patch.object(module, function, return_value=None):
                without_part = backtest("DancerRank", rows, start, **settings)
            ratios[part].append(report(f"{name} from {start:.0%}, {part}", whole, without_part))
    for part, by_log in ratios.items():
        report_mean(part, by_log)
