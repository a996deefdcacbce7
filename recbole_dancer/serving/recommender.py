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

from recbole_dancer.arrays import Floats, Ints, Texts
from recbole_dancer.data.event_store.queries import NO_HISTORY, Queries, QueryEvents
from recbole_dancer.data.event_store.records import NO_EVENTS
from recbole_dancer.data.features import Features
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.output.folders import staged_folder
from recbole_dancer.io.readers.features import read_titles
from recbole_dancer.io.readers.log import read_pairs
from recbole_dancer.io.sources import is_frame
from recbole_dancer.io.values.ids import as_id
from recbole_dancer.io.values.times import format_date, parse_date
from recbole_dancer.models.abilities import PredictsStd
from recbole_dancer.models.contract import MODELS, SCORES_AT_ONCE, Model
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.lists import ListRequest, check_count, select_lists
from recbole_dancer.models.scorer import Scorer
from recbole_dancer.models.served import ServedModel
from recbole_dancer.models.storage import (
    IS_OF_IMPRESSIONS,
    IS_SQUASHED,
    RANKER,
    REPEATS,
    TRAINED_SHARE,
    SavedModel,
    write_model,
)
from recbole_dancer.models.updates import UpdateCounts, Updater
from recbole_dancer.notices import logger, muted_warnings
from recbole_dancer.serving.audiences import likeliest_users
from recbole_dancer.serving.batches import BatchReader, Rows
from recbole_dancer.serving.explanations import explanations
from recbole_dancer.serving.histories import GivenHistories, History, read_histories
from recbole_dancer.serving.locking import SharedLock
from recbole_dancer.serving.neighbours import neighbours
from recbole_dancer.serving.queries import Id, Items, Users, ids_in
from recbole_dancer.serving.rules import RuleReader, Rules

When = str | float | date | None
Titles: TypeAlias = str | Path | pd.DataFrame | Mapping[Any, str] | None


class Recommender:
    """Any number of threads may ask it at once. Each query sees all of an update, or none."""

    def __init__(self, facts: LogFacts, saved: SavedModel, model: Model) -> None:
        self._fitted, self._saved, self._lock = facts, saved, SharedLock()
        self._served = ServedModel(facts, model)
        self._updater = Updater(self._served)
        self.reader = BatchReader(facts, saved)
        self._scorer = Scorer(self._served, bool(saved.details.get(IS_SQUASHED)))
        self.rules = RuleReader(self._served, self.reader.headers, self.reader.timezone)
        if saved.updates:
            self._updater.restore(saved.updates)

    def __repr__(self) -> str:
        users, items = len(self._served.user_ids), len(self._served.item_ids)
        return f"<Recommender {self.name}: {users} users, {items} items>"

    @property
    def name(self) -> str:
        return self._saved.name

    @property
    def last_event(self) -> float | None:
        """The Unix time of the latest event that it holds, or None if its log had no times."""
        return None if self._fitted.last_time is None else self._served.store.now

    @property
    def users(self) -> list[str]:
        """The ids of all of its users."""
        return self._served.user_ids.all

    @property
    def catalogue(self) -> Features | None:
        return self._served.items.catalogue

    def save(self, folder: str | Path) -> None:
        """Write a new folder that `recbole_dancer.load` reads. It appears whole or not at all."""
        with staged_folder(Path(folder)) as staging, self._lock.reading():
            updates = self._updater.to_saved() if self._served.has_updates else None
            facts = replace(self._fitted, catalogue=self._served.items.catalogue)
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
        raw = self.reader.later_events([] if events is None else events, **reading)
        with self._lock.writing():
            described = None
            if catalogue is not None:
                described = self.reader.catalogue(
                    catalogue, self._served.items.catalogue, **reading
                )
            counts = self._updater.update(raw, described)
            if described or counts["items"]:
                self.rules.forget_items()
        if not self._served.store.is_live and "_limits" not in vars(self):
            logger.warning("%s", self._limits)
        return counts

    def predict(
        self, pairs: str | Path | pd.DataFrame, sd: bool = False, **reading: Any
    ) -> pd.DataFrame:
        """A rating (or a ranking model's score) for each row's user, item and time.

        A row without a time is taken at the end of the log. `known` is False where the user or
        the item had no training row. `sd` adds BayesTMTF's predictive standard deviation.
        """
        options = ReadOptions(**{"timezone": self.reader.timezone, **reading})
        log = read_pairs(pairs, options)
        served = self._served
        with self._lock.reading():
            user = served.user_ids.find(log.user_ids)[log.user]
            item = served.item_ids.find(log.item_ids)[log.item]
            time = np.full(len(log), np.nan) if log.time is None else log.time
            asked = np.where(np.isnan(time), self._time(None), time)
            end = np.nan if self._facts.last_time is None else served.store.now
            frame = pd.DataFrame({
                "user": log.user_ids[log.user],
                "item": log.item_ids[log.item],
                "timestamp": np.where(np.isnan(time), end, time),
                "prediction": self._within_scale(self._scorer.predict(user, item, asked)),
                "known": served.knows_users(user) & served.knows_items(item),
            })  # fmt: skip
            query = self._scorer.fitted_rows(user, item, asked)
            if not sd:
                return frame
            if not isinstance(served.model, PredictsStd):
                able = ", ".join(model.name for model in MODELS if issubclass(model, PredictsStd))
                raise SettingsError(
                    f"{served.model.name} gives no standard deviation; {able} does."
                )
            return frame.assign(sd=served.model.predict_std(*query))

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
        where: Mapping[str, object] | None = None,
        at_most: Mapping[str, int] | None = None,
        boost: Mapping[str, float] | None = None,
        repeats: bool | None = None,
        explore: int = 0,
        seed: int | None = None,
        on_request: bool | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """Return each user's best `k` items, as the columns user, rank, item, score and known.

        Args:
            user: One id, several, or None for all. A user without rows gets a list that is not
                personal, with `known` False.
            k: The length of each list.
            at: The date at which the items must exist. By default it is just after the last event.
            titles: A file, frame or mapping that adds a column of titles.
            history: Items or events that the model has not seen, oldest first.
            among: The only items to offer, as ids, a text such as "a,b", a path or a frame.
            exclude: Items never to offer, in any of those forms.
            where: The values or ranges that an item must have in columns of the catalogue.
            at_most: How many of a list's items may share a value of each of these columns.
            boost: How strongly to lean the order towards each of these columns of numbers.
            repeats: Whether to offer what the user has had. By default, as it was evaluated.
            explore: How many places get an item that is drawn at random, with its propensity.
            seed: The seed of that draw.
            on_request: Whether the user is waiting for the list, or it is for the coming days.
            explain: Whether to add the columns `because` and `driver`.
        """
        with self._lock.reading():
            asked = self._ask(
                user, k, at, history=history, among=among, exclude=exclude, where=where,
                at_most=at_most, boost=boost, repeats=repeats, explore=explore, seed=seed,
                on_request=on_request, explain=explain,
            )  # fmt: skip
            frames = [*map(self._titled(titles), self._blocks(*asked))]
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def recommend_in_blocks(
        self,
        user: Users = None,
        k: int = 10,
        at: When = None,
        titles: Titles = None,
        **options: Any,
    ) -> Iterator[pd.DataFrame]:
        """Yield `recommend`'s rows, a block of users at a time. An update may come between two."""
        with self._lock.reading():
            blocks = map(self._titled(titles), self._blocks(*self._ask(user, k, at, **options)))
        while True:
            with self._lock.reading():
                if (block := next(blocks, None)) is None:
                    return
            yield block

    def similar(
        self,
        item: Id | Iterable[Id] | None,
        k: int = 10,
        at: When = None,
        titles: Titles = None,
        **rules: Any,
    ) -> pd.DataFrame:
        """Return the `k` items most like this one, of those that exist at the date `at`.

        Several items get a list each, and the column `source` says whose it is. None stands for
        all that the model can compare. The `rules` are `recommend`'s `among`, `exclude`, `where`,
        `at_most` and `boost`.
        """
        with self._lock.reading():
            time = self._time(at)
            items = self._served.item_ids
            exists = self._served.items.birth <= time
            exists[self._served.confirmations.barred_at(time)] = False
            request = self.rules.applied(
                Rules(**rules), ListRequest(k, exists), np.array([""], object)
            )
            sources = np.flatnonzero(exists) if item is None else self._items(item, "similar")
            source, place, found, score = neighbours(self._served, sources, request, item is None)
            columns = {"rank": place + 1, "item": items.ids_of(found), "score": score}
            whose = {"source": items.ids_of(source)} if item is None or len(sources) > 1 else {}
        return self._titled(titles)(pd.DataFrame(whose | columns))

    def users_for(
        self, item: Id | Iterable[Id], k: int = 10, at: When = None, *, repeats: bool | None = None
    ) -> pd.DataFrame:
        """Return the `k` users most likely to pick an item, as item, rank, user and score.

        A score is the user's share of the item's expected picks. Those who have had it are left
        out, unless lists may repeat. Several items cost no more than one.
        """
        if self._predicts_ratings:
            raise SettingsError(self._rating_notice)
        with self._lock.reading():
            items, time = self._items(item, "users_for"), self._time(at)
            repeats = self._repeats if repeats is None else repeats
            request = ListRequest(k, repeats=repeats)
            if (is_later := self._served.items.birth[items] > time).any():
                later = self._served.item_ids[items[is_later][0]]
                raise SettingsError(f"The item {later!r} does not exist yet. Give a later at.")
            line, place, user, share = likeliest_users(
                self._scorer, items, time, request, is_dated=at is not None
            )
            return pd.DataFrame({
                "item": self._served.item_ids.ids_of(items[line]),
                "rank": place + 1,
                "user": self._served.user_ids.ids_of(user),
                "score": share,
            })  # fmt: skip

    def knows(self, user: Users = None) -> bool:
        """Whether the model has learned from rows of all of these users."""
        with self._lock.reading():
            return bool(self._served.knows_users(self._find(user)[1]).all())

    def _ask(
        self, user: Users, k: int, at: When, *, history: History = None,
        repeats: bool | None = None, explore: int = 0, seed: int | None = None,
        on_request: bool | None = None, explain: bool = False, **rules: Any,
    ) -> tuple[Texts, Queries, ListRequest, bool]:  # fmt: skip
        """Return the users' ids, their queries, what the lists may hold, and `explain`."""
        time, histories = self._time(at), GivenHistories()
        if on_request and at is None:
            time = self._served.store.just_after_now
        named = None if user is None and history is not None else self._find(user)[0]
        if history is not None:
            histories = read_histories(history, named, self.reader, self._served)
        names, users = self._find(histories.users if named is None else named)
        times = (
            self._served.store.undated_query_times(users, time)
            if at is None
            else np.full(len(names), time)
        )
        if at is None and histories.rows:  # each asks just after their own last event
            ends = np.nextafter(
                [histories.end_of(name, self._served.store.now) for name in names], np.inf
            )
            times = np.where([name in histories.rows for name in names], ends.clip(times), times)
        request = ListRequest(
            k,
            repeats=self._repeats if repeats is None else repeats,
            excluded=histories.barred,
            explore=explore,
            rng=_generator(seed, names, histories.items, time) if explore else None,
        )
        if on_request not in (True, False, None):
            raise SettingsError(f"on_request is {on_request!r}; it must be True or False.")
        passed = NO_HISTORY
        if histories.rows:
            passed = QueryEvents.from_histories([histories.rows.get(n, NO_EVENTS) for n in names])
        queries = self._served.queries(
            users, times, real_time=on_request, is_dated=at is not None, history=passed
        )
        request = self.rules.applied(Rules(**rules), request, names)
        self._warn(names[~self._served.knows_users(users, times.max(initial=time))], histories)
        return names, queries, request, explain

    def _warn(self, unknown: Texts, histories: GivenHistories) -> None:
        if strangers := [name for name in unknown if name and name not in histories.rows]:
            logger.warning(
                "User %r had no training rows%s, so the list is not personal. Check the ids, or "
                "pass a history.", strangers[0],
                f" (nor had {len(strangers) - 1:,} more)" * (len(strangers) > 1),
            )  # fmt: skip
        if self._predicts_ratings:
            logger.warning("%s", self._rating_notice)
        if (share := self._saved.details.get(TRAINED_SHARE, 1)) < 1:
            logger.warning(
                "This model was trained on %d%% of its log, as the rest was held out. To serve, "
                "train it on the whole log: fit --like this model.", 100 * share,
            )  # fmt: skip

    def _find(self, user: Users) -> tuple[Texts, Ints]:
        names = np.array(
            self._served.user_ids.all if user is None else ids_in(user, "user"), object
        )
        return names, self._served.user_ids.find(names)

    def _items(self, item: Id | Iterable[Id], method: str) -> Ints:
        if not (ids := ids_in(item, "item")):
            raise SettingsError(f"{method} needs an item, and was given none.")
        if not (positions := self._served.item_ids.find(ids)).all():
            raise SettingsError(f"The model knows no item {ids[positions.argmin()]!r}.")
        return positions

    def _titled(self, titles: Titles) -> Callable[[pd.DataFrame], pd.DataFrame]:
        catalogue = self._served.items.catalogue
        if titles is None and not (catalogue and catalogue.titles):
            return lambda frame: frame
        if isinstance(titles, str | Path) or is_frame(titles):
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
    def _predicts_ratings(self) -> bool:
        gives_chances = self._saved.details.keys() & {IS_SQUASHED, IS_OF_IMPRESSIONS}
        return bool(self._facts.scale) and not gives_chances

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
        self, names: Texts, queries: Queries, request: ListRequest, explain: bool
    ) -> Iterator[pd.DataFrame]:
        step = max(1, SCORES_AT_ONCE // len(self._served.items))
        for start in range(0, max(len(queries), 1), step):
            block = slice(start, start + step)
            yield self._top(names[block], queries.take(block), request, explain)

    def _top(
        self, names: Texts, queries: Queries, request: ListRequest, explain: bool
    ) -> pd.DataFrame:
        scores = self._scorer.listable_scores(queries, names, request)
        top = select_lists(scores, request, self._served.items.tie_order)
        why = explanations(self._served, queries, top, scores) if explain else {}
        is_known = self._served.knows_users(queries.users, queries.times.max(initial=0))
        return pd.DataFrame({
            "user": names[top.query],
            "rank": top.position + 1,
            "item": pd.Index(self._served.item_ids.ids_of(top.item), dtype=object),
            "score": self._within_scale(scores[top.query, top.item]),
            "known": is_known[top.query],
            **top.exploration_columns,
            **why,
        }, copy=False)  # fmt: skip

    def _time(self, at: When) -> float:
        facts = self._facts
        if at is None:
            return self._served.default_query_time
        if facts.last_time is None:
            raise SettingsError("This model's log had no times, so it cannot answer as of a date.")
        time = parse_date(at, "at", self.reader.timezone)
        if time < self._served.items.birth.min():
            first = format_date(self._served.items.birth.min())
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
        return self._served.facts

    @cached_property
    def _limits(self) -> str:
        """What a model that is not live makes of an update."""
        reads = self._served.follows_users and self._served.model.description.is_personalized
        return (
            f"{self.name} {'follows' if reads else 'only leaves out'} each user's later items. It "
            f"cannot offer new items or follow popularity{'' if reads else ' or taste'} until it "
            "is fitted again. A newly fitted DancerRank, ExposureMF, RecentPop or BuyAgain can."
        )


def lists_without_notices(model: Recommender, users: Iterable[Id], k: int) -> pd.DataFrame:
    """Return `model.recommend(users, k)` without the warnings that are meant for a user."""
    names, positions = model._find(users)
    queries = model._served.queries(positions, model._time(None), is_dated=False)
    blocks = model._blocks(names, queries, ListRequest(k, repeats=model._repeats), explain=False)
    return pd.concat(blocks, ignore_index=True)


def try_out(model: Recommender) -> None:
    """Ask for both kinds of list, which fails where the parts of a model do not fit together."""
    user = model._facts.user_ids[model._facts.seen.is_trained[1:].argmax()]
    with muted_warnings():
        for on_request in (False, True):
            model.recommend(user, 1, on_request=on_request)


def share_fitted(model: Recommender, events: Rows) -> float:
    """Return the share of these events whose user had that item in the model's own log."""
    with muted_warnings():
        log, facts = model.reader.later_events(events).log, model._fitted
    log = log.take(log.is_positive)
    users = model._served.store.fitted_users(model._served.user_ids.find(log.user_ids))[log.user]
    pairs = zip(users, model._served.item_ids.find(log.item_ids)[log.item], strict=True)
    return float(np.mean([item in facts.seen.of_user(user) for user, item in pairs] or 1))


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
