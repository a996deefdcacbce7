"""A trained model that answers in the user's own ids and dates."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.ages import bin_of
from recbole_dancer.errors import SettingsError
from recbole_dancer.files.options import ReadOptions
from recbole_dancer.files.output import whole_folder
from recbole_dancer.files.reading import read_pairs, read_titles
from recbole_dancer.files.times import format_date, parse_date
from recbole_dancer.models.contract import Model
from recbole_dancer.serving.facts import LogFacts
from recbole_dancer.serving.storage import RANKER, REPEATS, SavedModel, write_model
from recbole_dancer.serving.top import top_items

logger = logging.getLogger(__name__)

_SCORES_AT_ONCE = 1 << 22

Id = str | int
When = str | float | date | None
Titles = str | Path | Mapping[str, str] | None


class Recommender:
    def __init__(self, facts: LogFacts, saved: SavedModel, model: Model) -> None:
        self._facts, self._saved, self._model = facts, saved, model

    def __repr__(self) -> str:
        facts = self._facts
        return (
            f"<Recommender {self.name}: {len(facts.user_ids)} users, {len(facts.item_ids)} items>"
        )

    @property
    def name(self) -> str:
        return self._saved.name

    def save(self, folder: str | Path) -> None:
        """Write a new folder that `recbole_dancer.load` reads. It appears whole or not at all."""
        with whole_folder(Path(folder)) as staging:
            write_model(staging, self._facts, self._saved)

    def predict(
        self, pairs: str | Path | pd.DataFrame, sd: bool = False, **reading: Any
    ) -> pd.DataFrame:
        """A rating (or a ranking model's score) for each row's user, item and time.

        A row without a time is taken at the end of the log. `known` is False where the user or
        the item had no training row. `sd` adds BayesTMTF's predictive standard deviation.
        """
        facts, log = self._facts, read_pairs(pairs, ReadOptions(**reading))
        user = self._users.get_indexer(log.user_ids)[log.user] + 1
        item = self._items.get_indexer(log.item_ids)[log.item] + 1
        time = np.full(len(log), np.nan) if log.time is None else log.time
        time = np.where(
            np.isnan(time), np.nan if facts.last_time is None else facts.last_time, time
        )
        query = user, item, bin_of(np.nan_to_num(time) - facts.birth[item], facts.age_edges), time
        predictions = self._model.score(*query)
        if not self._personal_for_all:
            predictions = np.where((user == 0) | (item == 0), facts.fallback[item], predictions)
        frame = pd.DataFrame({
            "user": log.user_ids[log.user],
            "item": log.item_ids[log.item],
            "timestamp": time,
            "prediction": self._within_scale(predictions),
            "known": facts.user_trained[user] & facts.item_trained[item],
        })  # fmt: skip
        return frame.assign(sd=self._model.spread(*query)) if sd else frame

    def recommend(
        self,
        user: Id | Iterable[Id] | None = None,
        k: int = 10,
        at: When = None,
        titles: Titles = None,
    ) -> pd.DataFrame:
        """The top `k` items that exist at date `at` and that the log never pairs with the user.

        A model that was evaluated with repeats may offer any item.
        `user` is one id, several, or None for all. A user without training rows gets a list that
        is not personal, with `known` False. `titles` is an item file or a mapping.
        """
        return pd.concat(self.recommend_in_blocks(user, k, at, titles), ignore_index=True)

    def recommend_in_blocks(
        self,
        user: Id | Iterable[Id] | None = None,
        k: int = 10,
        at: When = None,
        titles: Titles = None,
    ) -> Iterator[pd.DataFrame]:
        """`recommend`, a block of users at a time."""
        facts, time = self._facts, self._time(at)
        if k < 1:
            raise SettingsError(f"k is {k}; it must be at least 1.")
        names, users = self._find(user)
        if (strangers := ~facts.user_trained[users]).any():
            logger.warning(
                "%d of the users, such as %r, had no training rows. They get a fallback that is "
                "not personal.", strangers.sum(), names[strangers][0],
            )  # fmt: skip
        if facts.scale is not None:
            logger.warning("%s", self._rating_notice)
        lookup = read_titles(titles) if isinstance(titles, str | Path) else titles
        for frame in self._blocks(names, users, k, time):
            yield frame if lookup is None else frame.assign(title=frame["item"].map(lookup))

    def knows(self, user: Id | Iterable[Id] | None = None) -> bool:
        """Whether all of these users had training rows."""
        return bool(self._facts.user_trained[self._find(user)[1]].all())

    def _find(self, user: Id | Iterable[Id] | None) -> tuple[np.ndarray, Ints]:
        names = np.array(self._facts.user_ids if user is None else _as_ids(user), dtype=object)
        return names, self._users.get_indexer(names) + 1

    @property
    def _rating_notice(self) -> str:
        ranker = self._saved.details.get(RANKER)
        remedy = (
            f"use ranker/, beside model/: it holds {ranker}"
            if ranker
            else "train a ranker such as DancerRank, or run compare with task=ranking"
        )
        return (
            f"{self.name} predicts ratings. Its lists are the items that a user would rate highest "
            f"if they had them, which differ little between users. For what a user will choose "
            f"next, {remedy}."
        )

    def _blocks(
        self, names: np.ndarray, users: Ints, k: int, time: float
    ) -> Iterator[pd.DataFrame]:
        step = max(1, _SCORES_AT_ONCE // len(self._facts.birth))
        for start in range(0, max(len(users), 1), step):
            yield self._top(names[start : start + step], users[start : start + step], k, time)

    def _top(self, names: np.ndarray, users: Ints, k: int, time: float) -> pd.DataFrame:
        facts = self._facts
        scores = self._scores(users, time)
        scores[:, facts.birth > time] = -np.inf
        if not self._saved.details.get(REPEATS):
            for row, user in zip(scores, users, strict=True):
                start, end = facts.history_starts[user : user + 2]
                row[facts.history[start:end]] = -np.inf
        line, place, item = top_items(scores, k, facts.tie_order)
        return pd.DataFrame({
            "user": names[line],
            "rank": place + 1,
            "item": self._items[item - 1],
            "score": self._within_scale(scores[line, item]),
            "known": facts.user_trained[users[line]],
        })  # fmt: skip

    def _scores(self, users: Ints, time: float) -> Floats:
        """A new (users, items) array."""
        facts = self._facts
        ages = bin_of(time - facts.birth, facts.age_edges)
        personal = facts.user_trained[users] | self._personal_for_all
        if len(users) and personal.all():
            return self._model.score_all(users, ages, time)
        scores = np.tile(facts.fallback, (len(users), 1))
        if personal.any():
            scores[personal] = self._model.score_all(users[personal], ages, time)
        return scores

    def _time(self, at: When) -> float:
        facts = self._facts
        if at is None:
            return facts.last_time or 0.0
        if facts.last_time is None:
            raise SettingsError("This model's log had no times, so it cannot answer as of a date.")
        time = parse_date(at, "at")
        if time < facts.birth.min():
            first = format_date(facts.birth.min())
            raise SettingsError(
                f"No item exists at {format_date(time)}; the first is from {first}."
            )
        return time

    @property
    def _personal_for_all(self) -> bool:
        """Whether the model's own known terms serve for an unknown user or item."""
        return self._model.scores_unknown and self._facts.scale is not None

    def _within_scale(self, scores: Floats) -> Floats:
        scale = self._facts.scale
        return (
            scores.astype(float) if scale is None else scores.astype(float).clip(scale[0], scale[1])
        )

    @cached_property
    def _users(self) -> pd.Index:
        return pd.Index(self._facts.user_ids, dtype=object)

    @cached_property
    def _items(self) -> pd.Index:
        return pd.Index(self._facts.item_ids, dtype=object)


def lists_without_notices(model: Recommender, users: Iterable[Id], k: int) -> pd.DataFrame:
    """`model.recommend(users, k)`, for a study that knows that some users are strangers."""
    return pd.concat(model._blocks(*model._find(users), k, model._time(None)), ignore_index=True)


def _as_ids(users: Id | Iterable[Id]) -> list[str]:
    """The user 7 is the user "7", as in a file."""
    listed = [users] if isinstance(users, str) or not isinstance(users, Iterable) else users
    return [str(int(u) if isinstance(u, float) and u % 1 == 0 else u).strip() for u in listed]
