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
from recbole_dancer.data.ages import bin_of
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.csv_output import ids_by_written_form
from recbole_dancer.io.ids import as_id, without_point
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.output import whole_folder
from recbole_dancer.io.reading import read_pairs, read_titles
from recbole_dancer.io.times import format_date, parse_date
from recbole_dancer.models.contract import SCORES_AT_ONCE, Model
from recbole_dancer.notices import logger
from recbole_dancer.serving.facts import LogFacts
from recbole_dancer.serving.filters import CatalogueFilter
from recbole_dancer.serving.lists import Request, check_count, choose
from recbole_dancer.serving.queries import Id, Items, NamedItems, Users, ids_in, items_in, listed_in
from recbole_dancer.serving.scorer import Scorer
from recbole_dancer.serving.storage import (
    IS_SQUASHED,
    RANKER,
    READING,
    REPEATS,
    TRAINED_SHARE,
    SavedModel,
    write_model,
)

When = str | float | date | None
Titles: TypeAlias = str | Path | pd.DataFrame | Mapping[Any, str] | None
Where = Mapping[str, object] | None


class Recommender:
    """It never changes, so any number of threads may ask it at once."""

    def __init__(self, facts: LogFacts, saved: SavedModel, model: Model) -> None:
        self._facts, self._saved, self._model = facts, saved, model
        self._scorer = Scorer(facts, model, bool(saved.details.get(IS_SQUASHED)))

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
        user = _positions(self._users, log.user_ids)[log.user]
        item = _positions(self._items, log.item_ids)[log.item]
        time = np.full(len(log), np.nan) if log.time is None else log.time
        time = np.where(
            np.isnan(time), np.nan if facts.last_time is None else facts.last_time, time
        )
        query = user, item, bin_of(np.nan_to_num(time) - facts.birth[item], facts.age_edges), time
        frame = pd.DataFrame({
            "user": log.user_ids[log.user],
            "item": log.item_ids[log.item],
            "timestamp": time,
            "prediction": self._within_scale(self._scorer.pairs(*query)),
            "known": facts.user_trained[user] & facts.item_trained[item],
        })  # fmt: skip
        return frame.assign(sd=self._model.spread(*query)) if sd else frame

    def recommend(
        self,
        user: Users = None,
        k: int = 10,
        at: When = None,
        titles: Titles = None,
        *,
        history: Iterable[Id] | pd.DataFrame | None = None,
        among: Items = None,
        exclude: Items = None,
        where: Where = None,
        repeats: bool | None = None,
        explore: int = 0,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """The top `k` items that exist at date `at`. docs/serving.md explains the options.

        `user` is one id, several, or None for all. A user without training rows gets a list that
        is not personal, with `known` False, unless `history` gives their items, oldest first.
        """
        blocks = self.recommend_in_blocks(
            user, k, at, titles, history=history, among=among, exclude=exclude, where=where,
            repeats=repeats, explore=explore, seed=seed,
        )  # fmt: skip
        frames = list(blocks)
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def recommend_in_blocks(
        self,
        user: Users = None,
        k: int = 10,
        at: When = None,
        titles: Titles = None,
        *,
        history: Iterable[Id] | pd.DataFrame | None = None,
        among: Items = None,
        exclude: Items = None,
        where: Where = None,
        repeats: bool | None = None,
        explore: int = 0,
        seed: int | None = None,
    ) -> Iterator[pd.DataFrame]:
        """`recommend`, a block of users at a time."""
        time = self._time(at)
        names, users = self._find("" if user is None and history is not None else user)
        latest = None if history is None else self._history_ids(history, names)
        request = Request(
            k,
            repeats=self._repeats if repeats is None else repeats,
            history=None if latest is None else self._history_items(latest),
            explore=explore,
            rng=_generator(seed, names, latest, time) if explore else None,
        )
        request = self._filtered(request, names, among, exclude, where)
        if request.history is None and (strangers := ~self._facts.user_trained[users]).any():
            logger.warning(
                "%d of the users, such as %r, had no training rows. They get a fallback that is "
                "not personal. Check the ids, or pass a history.",
                strangers.sum(), names[strangers][0],
            )  # fmt: skip
        if self._facts.scale is not None and not self._saved.details.get(IS_SQUASHED):
            logger.warning("%s", self._rating_notice)
        if (share := self._saved.details.get(TRAINED_SHARE, 1)) < 1:
            logger.warning(
                "This model was trained on %d%% of its log, as the rest was held out. To serve, "
                "train it on the whole log: fit --like this model.", 100 * share,
            )  # fmt: skip
        titled = self._titled(titles)
        yield from map(titled, self._blocks(names, users, time, request))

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
        time, sources = self._time(at), ids_in(item, "item")
        if not sources:
            raise SettingsError("similar needs an item, and was given none.")
        request = self._filtered(
            Request(k, self._facts.birth <= time), np.array([""], object), among, exclude, where
        )
        frame = pd.concat([self._similar_to(own, request) for own in sources], ignore_index=True)
        return self._titled(titles)(frame if len(sources) > 1 else frame.drop(columns="source"))

    def knows(self, user: Users = None) -> bool:
        """Whether all of these users had training rows."""
        return bool(self._facts.user_trained[self._find(user)[1]].all())

    def _similar_to(self, source: str, request: Request) -> pd.DataFrame:
        if not (own := _positions(self._items, [source])[0]):
            raise SettingsError(f"The model knows no item {source!r}.")
        if (likeness := self._model.likeness(own)) is None:
            raise SettingsError(f"{self.name} cannot say which items are alike. DancerRank can.")
        is_other = np.arange(len(likeness)) != own
        if not self._facts.item_trained[own] and not (
            self._model.reads_features and likeness[is_other].any()
        ):
            raise SettingsError(
                f"{self.name} had no training row of the item {source!r}, and knows of nothing "
                "that it shares with another."
            )
        scores = np.where(request.allowed & is_other, likeness, -np.inf)[None]
        top = choose(scores, request, self._facts.tie_order)
        columns = {"item": self._item_ids[top.item], "score": scores[0, top.item].astype(float)}
        return pd.DataFrame({"source": source, "rank": top.place + 1, **columns})

    def _find(self, user: Users) -> tuple[Texts, Ints]:
        names = np.array(self._facts.user_ids if user is None else ids_in(user, "user"), object)
        return names, _positions(self._users, names)

    def _filtered(
        self, request: Request, names: Texts, among: Items, exclude: Items, where: Where
    ) -> Request:
        """Return the request with these filters. A table with users filters for each in turn."""
        allowed = self._filter.allowed(where) if where else np.ones(len(self._facts.birth), bool)
        allowed &= True if request.allowed is None else request.allowed
        for option, given in (("among", among), ("exclude", exclude)):
            if given is None:
                continue
            named = items_in(given, headers=self._headers)
            if names.tolist() == [""]:  # a visitor without an id, or `similar`
                named = NamedItems(named.of_user(None, option))
            items = self._known_items(named.items, option)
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
                request = replace(request, excluded=by_user)
            elif lacking := [name for name in names if name not in by_user]:
                raise SettingsError(
                    f"among has a column of users, and no row for {lacking[0]!r}. To allow its "
                    "items for everyone, pass them alone."
                )
            else:
                request = replace(request, among=by_user)
        return replace(request, allowed=allowed)

    def _known_items(self, ids: list[str], option: str) -> Ints:
        """Return their positions, with 0 for one that is unknown."""
        items = _positions(self._items, ids)
        if not items.all():
            logger.warning(
                "%s: the model does not know %d of these %d items, such as %r. Check the ids.",
                *(option, (items == 0).sum(), len(items), ids[items.argmin()]),
            )
        return items

    def _history_ids(self, given: Any, names: Texts) -> list[str]:
        if len(names) != 1:
            raise SettingsError("A history is one user's. Ask for each user in turn.")
        if isinstance(given, str | bytes):
            text = as_id(given)
            return [text] if text in self._items else ids_in(listed_in(text), "item")
        return items_in(given, headers=self._headers, is_history=True).of_user(
            names[0] or None, "history"
        )

    def _history_items(self, history: list[str]) -> Ints | None:
        """Return the positions of the items that the model knows, or None if it knows none."""
        items = self._known_items(history, "history")
        if not items.any():
            return None
        if self._facts.scale is not None:
            raise SettingsError(
                f"{self.name} cannot use a history, which has no ratings. Use a ranker, such as "
                "the ranker/ that compare saves."
            )
        if not self._model.is_personal:
            logger.warning(
                "%s cannot use a history, except to leave its items out. DancerRank can.", self.name
            )
        return items[items > 0]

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
    def _headers(self) -> dict[str, str]:
        """Those that the user named for the log's columns, by role."""
        return self._saved.details.get(READING, {}).get("usual_columns", {})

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
        self, names: Texts, users: Ints, time: float, request: Request
    ) -> Iterator[pd.DataFrame]:
        step = max(1, SCORES_AT_ONCE // len(self._facts.birth))
        for start in range(0, max(len(users), 1), step):
            block = slice(start, start + step)
            yield self._top(names[block], users[block], time, request)

    def _top(self, names: Texts, users: Ints, time: float, request: Request) -> pd.DataFrame:
        facts = self._facts
        scores = self._scorer.listable(self._scorer.queries(users, time), names, request)
        top = choose(scores, request, facts.tie_order)
        return pd.DataFrame({
            "user": names[top.line],
            "rank": top.place + 1,
            "item": pd.Series(self._item_ids[top.item], dtype=object),
            "score": self._within_scale(scores[top.line, top.item]),
            "known": facts.user_trained[users[top.line]],
            **top.more,
        })  # fmt: skip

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

    def _within_scale(self, scores: Floats) -> Floats:
        scale = self._facts.scale
        return (
            scores.astype(float) if scale is None else scores.astype(float).clip(scale[0], scale[1])
        )

    @cached_property
    def _users(self) -> dict[str, int]:
        return _places(self._facts.user_ids)

    @cached_property
    def _items(self) -> dict[str, int]:
        return _places(self._facts.item_ids)

    @cached_property
    def _item_ids(self) -> Texts:
        return np.array(["", *self._facts.item_ids], object)

    @cached_property
    def _filter(self) -> CatalogueFilter:
        if self._facts.catalogue is None:
            raise SettingsError("where needs a model that was trained with --catalogue.")
        return CatalogueFilter(self._facts.catalogue, self._facts.item_ids)


def lists_without_notices(model: Recommender, users: Iterable[Id], k: int) -> pd.DataFrame:
    """Return `model.recommend(users, k)` without the warnings that are meant for a user."""
    blocks = model._blocks(*model._find(users), model._time(None), Request(k, None, model._repeats))
    return pd.concat(blocks, ignore_index=True)


def try_out(model: Recommender) -> None:
    """Ask for a list, which fails where the parts of a model do not fit together."""
    lists_without_notices(model, [model._facts.user_ids[model._facts.user_trained[1:].argmax()]], 1)


def _generator(
    seed: int | None, users: Texts, history: list[str] | None, time: float
) -> np.random.Generator:
    """Under one seed, queries for other users, histories or dates must still draw independently."""
    if seed is None:
        return np.random.default_rng()
    check_count("seed", seed, 0)
    query = [*users, "", *(history or ()), repr(time)]
    digest = hashlib.sha256("\n".join(query).encode(errors="backslashreplace")).digest()
    return np.random.default_rng([seed, int.from_bytes(digest)])


def _places(ids: list[str]) -> dict[str, int]:
    """From 1. An id is also found as our own CSV writes it, and `7.0` as `7`."""
    places = {name: place for place, name in enumerate(ids, 1)}
    forms = {without_point(own): own for own in ids if own.endswith(".0")}
    forms |= ids_by_written_form(ids)
    return {form: places[own] for form, own in forms.items()} | places


def _positions(places: Mapping[str, int], ids: Iterable[str]) -> Ints:
    """0 for an id that is unknown."""
    return np.array([places.get(each) or places.get(without_point(each), 0) for each in ids], int)
