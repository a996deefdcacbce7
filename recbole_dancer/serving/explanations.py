"""Why an item is in a list: the user's item that raised its score most, and the leading driver."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Texts, index_or_unknown
from recbole_dancer.data.event_store.queries import NO_HISTORY, Queries, QueryEvents
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import ExplainsScores, similarity_to
from recbole_dancer.models.base import FoldIn, FoldInModel
from recbole_dancer.models.lists import Lists
from recbole_dancer.models.served import ServedModel
from recbole_dancer.models.top import top_items

_ALL_TRIED = 30  # of a longer history, only the latest items and those most like a listed one
_LATEST, _MOST_ALIKE = 10, 4
_RIVALS = 200  # the user's best candidates, above whose mean a driver must lift an item


def explanations(
    served: ServedModel, queries: Queries, lists: Lists, scores: Floats
) -> dict[str, Texts]:
    """Return the columns `because` and `driver`. They are empty where nothing raised the item."""
    if not (served.follows_users and served.model.description.is_personalized):
        raise SettingsError(f"{served.model.name} cannot explain its lists. DancerRank can.")
    because, driver = np.full((2, len(lists.item)), None)
    is_drawn = np.zeros(len(lists.item), bool) if lists.is_random is None else lists.is_random
    driver[is_drawn] = "Drawn at random"
    for index in np.unique(lists.query[~is_drawn]):
        is_explained = (lists.query == index) & ~is_drawn
        query = _with_whole_history(served, queries.take(np.array([index])))
        listed = lists.item[is_explained]
        items = _most_influential_items(served, query, listed)
        because[is_explained] = [served.item_ids[item] if item else None for item in items.tolist()]
        terms = {}
        if served.store.is_live and isinstance(served.model, ExplainsScores):
            terms = served.model.scores_by_feature_group(query, served.store)
        driver[is_explained] = _drivers(terms, listed, scores[index])
    return {"because": because, "driver": driver}


def _with_whole_history(served: ServedModel, query: Queries) -> Queries:
    """Return one query with its history. For a live model, that has the training events too.

    A live model reads those only at a time after its fit, so an earlier query is moved there.
    """
    store = served.store
    if not store.is_live or query.shared_time > store.fit_end:
        return store.with_histories(query)
    batch_query = replace(
        query,
        times=np.array([np.nextafter(store.fit_end, np.inf)]),
        history=query.history.before(query.times),
        is_real_time=np.zeros(1, bool),
        infers_real_time=False,
    )
    return store.with_histories(batch_query)


def _most_influential_items(served: ServedModel, query: Queries, listed: Ints) -> Ints:
    """Return for each listed item the user's item whose removal lowers it most, or 0 for none."""
    model = served.model
    events = query.history.events
    history = events["item"][events["weight"] > 0].astype(int)
    if not served.store.is_live:
        fitted_items = served.store.seen.of_user(query.fitted_users[0])
        history = np.r_[fitted_items, history[history < query.n_fitted_items]]
    # Nobody has had item 0, so removing it gives the scores as they are.
    tried = np.r_[0, _worth_trying(history, listed, partial(similarity_to, model))]
    if served.store.is_live:
        without = model.score(_each_without(query, tried), served.store)[:, listed]
    else:
        assert isinstance(model, FoldInModel)
        rests = (FoldIn.of_new_user(history[history != item]) for item in tried)
        without = np.array([model.fold_in(rest, query)[listed] for rest in rests])
    return tried[without.argmin(0)]


def _worth_trying(history: Ints, listed: Ints, likeness: Callable[[int], Floats | None]) -> Ints:
    items = np.array([*dict.fromkeys(history[::-1].tolist())], int)
    if len(items) <= _ALL_TRIED:
        return items
    chosen = [items[:_LATEST], listed[np.isin(listed, items)]]
    for alike in map(likeness, listed.tolist()):
        if alike is None:
            return items[:_ALL_TRIED]
        closeness = alike[index_or_unknown(items, len(alike))]
        chosen.append(items[np.argsort(-closeness, kind="stable")[:_MOST_ALIKE]])
    return np.unique(np.concatenate(chosen))


def _each_without(query: Queries, items: Ints) -> Queries:
    """Return one query several times over, each time without the events on one of these items."""
    events = query.history.events
    copy, row = np.nonzero(items[:, None] != events["item"])
    copies = replace(query, history=NO_HISTORY).take(np.zeros(len(items), int))
    return replace(copies, history=QueryEvents(copy, events[row]))


def _drivers(terms: dict[str, Floats], listed: Ints, scores: Floats) -> list[str | None]:
    table = np.array([np.zeros(len(scores)), *terms.values()])
    rivals = np.ma.masked_invalid(table[:, top_items(scores[None], _RIVALS, None)[2]])
    lifts = np.nan_to_num(table[:, listed] - rivals.mean(1).filled(0)[:, None])
    return [[None, *terms][best] for best in lifts.argmax(0)]
