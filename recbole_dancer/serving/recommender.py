"""A trained model that answers in the user's own ids and dates."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask, Texts, widened
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.ids import as_id, without_point
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.output import whole_folder
from recbole_dancer.io.reading import read_pairs, read_titles
from recbole_dancer.io.times import format_date, parse_date
from recbole_dancer.models.contract import SCORES_AT_ONCE, Model
from recbole_dancer.notices import logger
from recbole_dancer.results import UpdateCounts
from recbole_dancer.serving.batches import BatchReader, Rows
from recbole_dancer.serving.facts import LogFacts
from recbole_dancer.serving.filters import CatalogueFilter
from recbole_dancer.serving.histories import GivenHistories, History, read_histories
from recbole_dancer.serving.ids import known_items
from recbole_dancer.serving.lists import Request, check_count, choose
from recbole_dancer.serving.locking import SharedLock
from recbole_dancer.serving.queries import Id, Items, NamedItems, Users, ids_in, items_in
from recbole_dancer.serving.scorer import Scorer
from recbole_dancer.serving.storage import (
    IS_OF_IMPRESSIONS,
    IS_SQUASHED,
    RANKER,
    REPEATS,
    TRAINED_SHARE,
    SavedModel,
    write_model,
)
from recbole_dancer.serving.updates import Updates

When = str | float | date | None
Titles: TypeAlias = str | Path | pd.DataFrame | Mapping[Any, str] | None
Where = Mapping[str, object] | None


class Recommender:
    """Any number of threads may ask it at once. Each query sees all of an update, or none."""

    def __init__(self, facts: LogFacts, saved: SavedModel, model: Model) -> None:
        self._fitted, self._saved, self._lock = facts, saved, SharedLock()
        self._updates, self._reader = Updates(facts, model), BatchReader(facts, saved)
        self._scorer = Scorer(self._updates, bool(saved.details.get(IS_SQUASHED)))
        self._filter: CatalogueFilter | None = None
        if saved.updates:
            self._updates.restore(*saved.updates)

    def __repr__(self) -> str:
        users, items = len(self._updates.users), len(self._updates.items)
        return f"<Recommender {self.name}: {users} users, {items} items>"

    @property
    def name(self) -> str:
        return self._saved.name

    def save(self, folder: str | Path) -> None:
        """Write a new folder that `recbole_dancer.load` reads. It appears whole or not at all."""
        with whole_folder(Path(folder)) as staging, self._lock.reading():
            updates = None if self._updates.is_empty else self._updates.saved()
            facts = replace(self._fitted, catalogue=self._facts.catalogue)
            write_model(staging, facts, replace(self._saved, updates=updates))

    def update(
        self, events: Rows | None, catalogue: Rows | None = None, **reading: Any
    ) -> UpdateCounts:
        """Take in later events, users and items, in place and with no refit.

        Args:
            events: A path, a DataFrame or a list of dicts, which is read as the model's log was.
                A row without a time happens now. One that the model holds already is skipped.
            catalogue: Rows of new or changed items, which join the model's catalogue.
            **reading: Reading options, where they differ from those of the model's log.

        Returns:
            How many rows, users and items were new, and how many rows were left out and why.

        Raises:
            DancerError: If the rows cannot be read. The model is then as it was.
        """
        raw = self._reader.later_events([] if events is None else events, **reading)
        with self._lock.writing():
            described = None
            if catalogue is not None:
                described = self._reader.catalogue(catalogue, self._facts.catalogue, **reading)
            counts = self._updates.take_in(raw, described)
            if described or counts["items"]:
                self._filter = None
        if not self._updates.is_live and "_limits" not in vars(self):
            logger.warning("%s", self._limits)
        return counts

    def predict(
        self, pairs: str | Path | pd.DataFrame, sd: bool = False, **reading: Any
    ) -> pd.DataFrame:
        """A rating (or a ranking model's score) for each row's user, item and time.

        A row without a time is taken at the end of the log. `known` is False where the user or
        the item had no training row. `sd` adds BayesTMTF's predictive standard deviation.
        """
        log, updates = read_pairs(pairs, ReadOptions(**reading)), self._updates
        with self._lock.reading():
            user = updates.users.find(log.user_ids)[log.user]
            item = updates.items.find(log.item_ids)[log.item]
            time = np.full(len(log), np.nan) if log.time is None else log.time
            asked = np.where(np.isnan(time), self._time(None), time)
            end = np.nan if self._facts.last_time is None else updates.now
            frame = pd.DataFrame({
                "user": log.user_ids[log.user],
                "item": log.item_ids[log.item],
                "timestamp": np.where(np.isnan(time), end, time),
                "prediction": self._within_scale(self._scorer.pairs(user, item, asked)),
                "known": updates.knows_users(user) & updates.knows_items(item),
            })  # fmt: skip
            query = self._scorer.as_fitted(user, item, asked)
            return frame.assign(sd=updates.model.spread(*query)) if sd else frame

    def recommend(
        self,
        user: Users = None,
        k: int = 10,
        at: When = None,
        titles: Titles = None,
        *,
        history: History = None,
        among: Items = None,
        exclude: Items = None,
        where: Where = None,
        repeats: bool | None = None,
        explore: int = 0,
        seed: int | None = None,
        on_request: bool | None = None,
    ) -> pd.DataFrame:
        """The top `k` items that exist at date `at`. docs/serving.md explains the options.

        `user` is one id, several, or None for all. A user without training rows gets a list that
        is not personal, with `known` False, unless `history` gives their items, oldest first.
        `on_request` says whether they are waiting for the list; docs/live.md has the default.
        """
        with self._lock.reading():
            asked = self._ask(
                user, k, at, history, among, exclude, where, repeats, explore, seed, on_request
            )
            frames = [*map(self._titled(titles), self._blocks(*asked))]
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def recommend_in_blocks(
        self,
        user: Users = None,
        k: int = 10,
        at: When = None,
        titles: Titles = None,
        *,
        history: History = None,
        among: Items = None,
        exclude: Items = None,
        where: Where = None,
        repeats: bool | None = None,
        explore: int = 0,
        seed: int | None = None,
        on_request: bool | None = None,
    ) -> Iterator[pd.DataFrame]:
        """`recommend`, a block of users at a time. An update may come between two blocks."""
        with self._lock.reading():
            asked = self._ask(
                user, k, at, history, among, exclude, where, repeats, explore, seed, on_request
            )
            blocks = map(self._titled(titles), self._blocks(*asked))
        while True:
            with self._lock.reading():
                if (block := next(blocks, None)) is None:
                    return
            yield block

    def similar(
        self,
        item: Id | Iterable[Id],
        k: int = 10,
        at: When = None,
        titles: Titles = None,
        *,
        among: Items = None,
        exclude: Items = None,
        where: Where = None,
    ) -> pd.DataFrame:
        """The `k` items most like this one, of those that exist at date `at`.

        Several items get a list each, and the column `source` says whose it is.
        """
        if not (sources := ids_in(item, "item")):
            raise SettingsError("similar needs an item, and was given none.")
        with self._lock.reading():
            request = Request(k, self._facts.birth <= self._time(at))
            request = self._filtered(request, np.array([""], object), among, exclude, where)
            frame = pd.concat(
                [self._similar_to(own, request) for own in sources], ignore_index=True
            )
        return self._titled(titles)(frame if len(sources) > 1 else frame.drop(columns="source"))

    def knows(self, user: Users = None) -> bool:
        """Whether the model has learned from rows of all of these users."""
        with self._lock.reading():
            return bool(self._updates.knows_users(self._find(user)[1]).all())

    def _ask(
        self, user: Users, k: int, at: When, history: History, among: Items, exclude: Items,
        where: Where, repeats: bool | None, explore: int, seed: int | None, on_request: bool | None,
    ) -> tuple[Texts, Ints, Floats, Request]:  # fmt: skip
        """Return the users' ids, their positions and times, and what else was asked."""
        time, histories = self._time(at), GivenHistories()
        if on_request and at is None:
            time = self._updates.after_now
        named = None if user is None and history is not None else self._find(user)[0]
        if history is not None:
            histories = read_histories(history, named, self._reader, self._updates)
        names, users = self._find(histories.users if named is None else named)
        times = np.full(len(names), time)
        if at is None and histories.rows:  # each asks just after their own last event
            ends = np.nextafter(
                [histories.end_of(name, self._updates.now) for name in names], np.inf
            )
            times = np.where([name in histories.rows for name in names], ends, times)
        request = Request(
            k,
            repeats=self._repeats if repeats is None else repeats,
            is_dated=at is not None,
            on_request=on_request,
            histories=histories.rows,
            excluded=histories.barred,
            explore=explore,
            rng=_generator(seed, names, histories.items, time) if explore else None,
        )
        request = self._filtered(request, names, among, exclude, where)
        self._warn(names[~self._updates.knows_users(users, time)], histories)
        return names, users, times, request

    def _warn(self, unknown: Texts, histories: GivenHistories) -> None:
        if strangers := [name for name in unknown if name not in histories.rows]:
            logger.warning(
                "%d of the users, such as %r, had no training rows. They get a fallback that is "
                "not personal. Check the ids, or pass a history.", len(strangers), strangers[0],
            )  # fmt: skip
        if self._facts.scale and not self._saved.details.keys() & {IS_SQUASHED, IS_OF_IMPRESSIONS}:
            logger.warning("%s", self._rating_notice)
        if (share := self._saved.details.get(TRAINED_SHARE, 1)) < 1:
            logger.warning(
                "This model was trained on %d%% of its log, as the rest was held out. To serve, "
                "train it on the whole log: fit --like this model.", 100 * share,
            )  # fmt: skip

    def _similar_to(self, source: str, request: Request) -> pd.DataFrame:
        if not (own := self._updates.items.find([source])[0]):
            raise SettingsError(f"The model knows no item {source!r}.")
        model, is_fitted = self._updates.model, own <= len(self._updates.items.fitted)
        likeness = model.likeness(own) if is_fitted or model.reads_features else np.zeros(1)
        if likeness is None:
            raise SettingsError(f"{self.name} cannot say which items are alike. DancerRank can.")
        is_other = np.arange(len(self._facts.birth)) != own
        likeness = widened(likeness, len(is_other), -np.inf)
        if not self._facts.item_trained[own] and not (
            model.reads_features and np.nan_to_num(likeness[is_other], neginf=0).any()
        ):
            raise SettingsError(
                f"{self.name} had no training row of the item {source!r}, and knows of nothing "
                "that it shares with another."
            )
        scores = np.where(request.allowed & is_other, likeness, -np.inf)[None]
        top = choose(scores, request, self._facts.tie_order)
        columns = {
            "item": self._updates.items.named(top.item),
            "score": scores[0, top.item].astype(float),
        }
        return pd.DataFrame({"source": source, "rank": top.place + 1, **columns})

    def _find(self, user: Users) -> tuple[Texts, Ints]:
        names = np.array(self._updates.users.all if user is None else ids_in(user, "user"), object)
        return names, self._updates.users.find(names)

    def _filtered(
        self, request: Request, names: Texts, among: Items, exclude: Items, where: Where
    ) -> Request:
        """Return the request with these filters. A table with users filters for each in turn."""
        allowed = self._allowed_by(where) if where else np.ones(len(self._facts.birth), bool)
        allowed &= True if request.allowed is None else request.allowed
        for option, given in (("among", among), ("exclude", exclude)):
            if given is None:
                continue
            named = items_in(given, headers=self._reader.headers)
            if names.tolist() == [""]:  # a visitor without an id, or `similar`
                named = NamedItems(named.of_one_user(option))
            items = known_items(self._updates.items, named.items, option)
            if named.users is None:
                is_named = np.bincount(items, minlength=len(allowed)) > 0
                allowed &= is_named if option == "among" else ~is_named
                continue
            rows = (
                pd.Series(items)
                .groupby(np.array([*map(without_point, named.users)], object))
                .indices
            )
            by_user = {
                name: items[rows[key]] for name in names if (key := without_point(name)) in rows
            }
            if option == "exclude":
                barred = {k: np.r_[v, by_user.get(k, v)] for k, v in request.excluded.items()}
                request = replace(request, excluded=by_user | barred)
            elif lacking := [name for name in names if name not in by_user]:
                raise SettingsError(
                    f"among has a column of users, and no row for {lacking[0]!r}. To allow its "
                    "items for everyone, pass them alone."
                )
            else:
                request = replace(request, among=by_user)
        return replace(request, allowed=allowed)

    def _titled(self, titles: Titles) -> Callable[[pd.DataFrame], pd.DataFrame]:
        catalogue = self._facts.catalogue
        if titles is None and not (catalogue and catalogue.titles):
            return lambda frame: frame
        if isinstance(titles, str | Path | pd.DataFrame):
            lookup = read_titles(titles)
        elif titles is not None:
            lookup = {as_id(item): title for item, title in titles.items()}
        elif catalogue:
            lookup = catalogue.titles
        return lambda frame: frame.assign(title=[lookup.get(i, np.nan) for i in frame["item"]])

    @property
    def _repeats(self) -> bool:
        return bool(self._saved.details.get(REPEATS))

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
        self, names: Texts, users: Ints, times: Floats, request: Request
    ) -> Iterator[pd.DataFrame]:
        step = max(1, SCORES_AT_ONCE // len(self._facts.birth))
        for start in range(0, max(len(users), 1), step):
            block = slice(start, start + step)
            yield self._top(names[block], users[block], times[block], request)

    def _top(self, names: Texts, users: Ints, time: Floats, request: Request) -> pd.DataFrame:
        facts = self._facts
        scores = self._scorer.listable(self._scorer.queries(users, time), names, request)
        top = choose(scores, request, facts.tie_order)
        return pd.DataFrame({
            "user": names[top.line],
            "rank": top.place + 1,
            "item": pd.Index(self._updates.items.named(top.item), dtype=object),
            "score": self._within_scale(scores[top.line, top.item]),
            "known": self._updates.knows_users(users, time.max(initial=0))[top.line],
            **top.more,
        }, copy=False)  # fmt: skip

    def _time(self, at: When) -> float:
        facts = self._facts
        if at is None:
            return self._updates.after_now if self._updates.has_news else self._updates.now
        if facts.last_time is None:
            raise SettingsError("This model's log had no times, so it cannot answer as of a date.")
        time = parse_date(at, "at")
        if time < facts.birth.min():
            first = format_date(facts.birth.min())
            raise SettingsError(
                f"No item exists at {format_date(time)}; the first is from {first}."
            )
        return time

    def _within_scale(self, scores: Floats) -> Floats:
        scale = self._facts.scale
        return (
            scores.astype(float) if scale is None else scores.astype(float).clip(scale[0], scale[1])
        )

    @property
    def _facts(self) -> LogFacts:
        return self._updates.facts

    def _allowed_by(self, where: Mapping[str, object]) -> Mask:
        if self._facts.catalogue is None:
            raise SettingsError("where needs a model that was trained with --catalogue.")
        if self._filter is None:
            self._filter = CatalogueFilter(self._facts.catalogue, self._updates.items.all)
        return self._filter.allowed(where)

    @cached_property
    def _limits(self) -> str:
        """What a model that is not live makes of an update."""
        reads = self._updates.follows_users and self._updates.model.is_personal
        return (
            f"{self.name} {'follows' if reads else 'only leaves out'} each user's later items. It "
            f"cannot offer new items or follow popularity{'' if reads else ' or taste'} until it "
            "is fitted again. A newly fitted DancerRank, ExposureMF, RecentPop or BuyAgain can."
        )


def lists_without_notices(model: Recommender, users: Iterable[Id], k: int) -> pd.DataFrame:
    """Return `model.recommend(users, k)` without the warnings that are meant for a user."""
    names, positions = model._find(users)
    request = Request(k, None, model._repeats, is_dated=False)
    blocks = model._blocks(names, positions, np.full(len(names), model._time(None)), request)
    return pd.concat(blocks, ignore_index=True)


def try_out(model: Recommender) -> None:
    """Ask for a list, which fails where the parts of a model do not fit together."""
    lists_without_notices(model, [model._facts.user_ids[model._facts.user_trained[1:].argmax()]], 1)


def _generator(
    seed: int | None, users: Texts, history: list[str], time: float
) -> np.random.Generator:
    """Under one seed, queries for other users, histories or dates must still draw independently."""
    if seed is None:
        return np.random.default_rng()
    check_count("seed", seed, 0)
    query = [*users, "", *history, repr(time)]
    digest = hashlib.sha256("\n".join(query).encode(errors="backslashreplace")).digest()
    return np.random.default_rng([seed, int.from_bytes(digest)])
