"""Why an item is in a list: the seen item and the feature group that raised its score most."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import (
    Floats,
    Ints,
    Texts,
    distinct_latest_first,
    index_or_unknown,
    pad_to_width,
)
from recbole_dancer.data.event_store.queries import NO_HISTORY, Queries, QueryEvents
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import (
    ExplainsScores,
    SequenceScorer,
    sequence_scorer_of,
    similarities_to,
)
from recbole_dancer.models.base import FoldIn, FoldInModel
from recbole_dancer.models.contract import Model
from recbole_dancer.models.lists import Lists
from recbole_dancer.models.served import ServedModel
from recbole_dancer.models.top import top_items
from recbole_dancer.rankers.with_forecast import WithForecast

# Each item that is removed from a history costs one scoring. Up to this many, all are tried.
_MAX_EXHAUSTIVE_ITEMS = 30
# Of a longer history, the latest items are tried, and those most like each listed item.
_N_LATEST_ITEMS = 10
_N_SIMILAR_ITEMS = 4
# A feature group's contribution is measured from its mean over so many of the user's best items.
_N_REFERENCE_ITEMS = 200


class _Explanation(NamedTuple):
    """What one list is explained by."""

    causes: Ints
    """For each listed item, the seen item whose removal lowers it most, or 0 for none."""
    group_scores: dict[str, Floats] | None
    """Each feature group's part of every item's score, if the model can say."""


def explain_lists(
    served: ServedModel, queries: Queries, lists: Lists, scores: Floats
) -> dict[str, Texts]:
    """Return the columns `because` and `driver` for lists that were selected from `scores`.

    They hold an item id and the name of a feature group, or None where nothing raised the score.
    """
    if not (served.uses_later_events and served.model.description.is_personalized):
        raise SettingsError(f"{served.model.name} cannot explain its lists. DancerRank can.")
    n_entries = len(lists.item)
    because = np.full(n_entries, None)
    driver = np.full(n_entries, None)
    is_random = np.zeros(n_entries, bool) if lists.is_random is None else lists.is_random
    driver[is_random] = "Drawn at random"

    for query_index in np.unique(lists.query[~is_random]):
        is_explained = (lists.query == query_index) & ~is_random
        listed = lists.item[is_explained]
        causes, group_scores = _explain(served, queries.take(np.array([query_index])), listed)
        cause_ids = [served.item_ids[item] if item else None for item in causes.tolist()]
        because[is_explained] = cause_ids
        if group_scores is not None:
            driver[is_explained] = _leading_groups(group_scores, listed, scores[query_index])
    return {"because": because, "driver": driver}


def _explain(served: ServedModel, query: Queries, listed: Ints) -> _Explanation:
    """Explain one query's list."""
    sequence_scorer = sequence_scorer_of(served.model)
    if sequence_scorer is not None and not served.store.is_live_at(query.shared_time):
        return _explain_sequence(served, sequence_scorer, query, listed)

    query = _with_whole_history(served, query)
    group_scores = None
    if served.store.is_live and isinstance(served.model, ExplainsScores):
        group_scores = served.model.scores_by_feature_group(query, served.store)
    return _Explanation(_most_influential_items(served, query, listed), group_scores)


def _explain_sequence(
    served: ServedModel, scorer: SequenceScorer, query: Queries, listed: Ints
) -> _Explanation:
    """Explain a list that a sequence model made, from the user's whole sequence."""
    n_items = len(served.items)
    later_events = served.store.with_histories(query).history.events
    sequence = scorer.sequence_of(int(query.fitted_users[0]), served.store.seen, later_events)
    if not len(sequence.events):  # A cold-start user's list is not the model's.
        return _Explanation(np.zeros(len(listed), int), None)

    history = sequence.events["item"].astype(int)
    # Nobody has seen item 0, so removing it gives the scores as they are.
    removed = np.r_[0, _items_worth_removing(history, listed, served.model)]
    remainders = [replace(sequence, events=sequence.events[history != item]) for item in removed]
    scores = scorer.score(remainders)
    causes = removed[pad_to_width(scores, n_items)[:, listed].argmin(axis=0)]
    group_scores = {
        group: pad_to_width(terms, n_items, np.nan)
        for group, terms in scorer.scores_by_group(sequence).items()
    }
    return _Explanation(causes, group_scores)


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
    """Return for each listed item the seen item whose removal lowers it most, or 0 for none."""
    model = served.model
    events = query.history.events
    history = events["item"][events["weight"] > 0].astype(int)
    if not served.store.is_live:
        fitted_items = served.store.seen.of_user(query.fitted_users[0])
        history = np.concatenate([fitted_items, history[history < query.n_fitted_items]])
    reads_store = served.store.is_live
    if isinstance(model, WithForecast):  # No one user's item moves the forecast.
        model = model.ranker
        history = history[history < query.n_fitted_items]
        reads_store = False

    # Nobody has seen item 0, so removing it gives the scores as they are.
    removed = np.r_[0, _items_worth_removing(history, listed, model)]
    if reads_store:
        scores = model.score(_leave_one_out_queries(query, removed), served.store)[:, listed]
    else:
        assert isinstance(model, FoldInModel)
        remainders = (FoldIn.of_new_user(history[history != item]) for item in removed)
        scores = np.array([model.fold_in(remainder, query) for remainder in remainders])
        scores = pad_to_width(scores, len(served.items))[:, listed]
    return removed[scores.argmin(axis=0)]


def _items_worth_removing(history: Ints, listed: Ints, model: Model) -> Ints:
    """Return the history's items that may explain the listed ones. A short history gives all."""
    latest_first = distinct_latest_first(history)
    if len(latest_first) <= _MAX_EXHAUSTIVE_ITEMS:
        return latest_first

    listed_repeats = listed[np.isin(listed, latest_first)]
    chosen = [latest_first[:_N_LATEST_ITEMS], listed_repeats]
    similarities = similarities_to(model, listed)
    if similarities is None:
        return latest_first[:_MAX_EXHAUSTIVE_ITEMS]
    for similarity in similarities:
        to_history = similarity[index_or_unknown(latest_first, len(similarity))]
        most_similar = np.argsort(-to_history, kind="stable")[:_N_SIMILAR_ITEMS]
        chosen.append(latest_first[most_similar])
    return np.unique(np.concatenate(chosen))


def _leave_one_out_queries(query: Queries, items: Ints) -> Queries:
    """Return a copy of one query for each of `items`, without the events on that item."""
    events = query.history.events
    copy_index, event_index = np.nonzero(items[:, None] != events["item"])
    copies = replace(query, history=NO_HISTORY).take(np.zeros(len(items), int))
    return replace(copies, history=QueryEvents(copy_index, events[event_index]))


def _leading_groups(
    group_scores: dict[str, Floats], listed: Ints, scores: Floats
) -> list[str | None]:
    """Return the feature group that lifts each listed item furthest above the user's best items.

    `scores`, and each group's part of them, are over all items. If no group lifts it, that is None.
    """
    # The first row, of zeros, wins where no lift is positive.
    names = [None, *group_scores]
    contributions = np.array([np.zeros(len(scores)), *group_scores.values()])
    best_items = top_items(scores[None], _N_REFERENCE_ITEMS).item
    reference = np.ma.masked_invalid(contributions[:, best_items]).mean(axis=1).filled(0)
    lifts = np.nan_to_num(contributions[:, listed] - reference[:, None])
    return [names[group] for group in lifts.argmax(axis=0)]
