"""Why an item is in a list: the user's item that raised its score most, and the leading driver."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Texts, index_or_unknown
from recbole_dancer.data.event_store.visits import Visits
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.abilities import ExplainsScores, similarity_to
from recbole_dancer.models.lists import Lists, Request
from recbole_dancer.models.scorer import Scorer
from recbole_dancer.models.top import top_items

_ALL_TRIED = 30  # of a longer history, only the latest items and those most like a listed one
_LATEST, _MOST_ALIKE = 10, 4
_RIVALS = 200  # the user's best candidates, above whose mean a driver must lift an item


def explanations(
    scorer: Scorer, names: Texts, users: Ints, times: Floats, request: Request, lists: Lists,
    scores: Floats,
) -> dict[str, Texts]:  # fmt: skip
    """Return the columns `because` and `driver`. They are empty where nothing raised the item."""
    if not (scorer.updates.follows_users and scorer.model.description.is_personalized):
        raise SettingsError(f"{scorer.model.name} cannot explain its lists. DancerRank can.")
    because, driver = np.full((2, len(lists.item)), None)
    is_drawn = lists.more.get("random", np.zeros(len(lists.item), bool))
    driver[is_drawn] = "Drawn at random"
    for line in {*map(int, lists.line[~is_drawn])}:
        own = (lists.line == line) & ~is_drawn
        query = users[line], names[line], times[line], request, lists.item[own], scores[line]
        items, driver[own] = _of_one_list(scorer, *query)
        because[own] = [scorer.updates.items[item] if item else None for item in items.tolist()]
    return {"because": because, "driver": driver}


def _of_one_list(
    scorer: Scorer,
    user: int,
    name: str,
    time: float,
    request: Request,
    listed: Ints,
    scores: Floats,
) -> tuple[Ints, list[str | None]]:
    """Return the user's item whose removal lowers each listed one most, and each one's driver."""
    updates, model = scorer.updates, scorer.model
    # A live model has all of the user's rows only as of a time after its fit.
    moment = max(time, float(np.nextafter(updates.fit_end, np.inf))) if updates.is_live else time
    visits = updates.visits(np.array([user]), moment, [request.history_of(name, time)], request)
    visits = replace(visits, is_request=visits.is_request & updates.is_live_at(time))
    history, terms = visits.rows["item"][visits.rows["weight"] > 0].astype(int), {}
    if updates.is_live:
        if isinstance(model, ExplainsScores):
            terms = model.scores_by_feature_group(updates.live, visits)
    else:
        earlier = scorer.facts.items_of(int(scorer.fitted_users(visits.user)[0]))
        history = np.r_[earlier, history[history <= len(updates.items.fitted)]]
    # Nobody has had item 0.
    tried = np.r_[0, _worth_trying(history, listed, partial(similarity_to, model))]
    if updates.is_live:
        without = model.score_live(updates.live, _each_without(visits, tried))[:, listed]
    else:
        ages = scorer.queries(visits.user, time).ages_at(time)
        rests = (history[history != item] for item in tried)
        without = np.array([model.score_history(own, ages, time)[listed] for own in rests])
    return tried[without.argmin(0)], _drivers(terms, listed, scores)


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


def _each_without(visits: Visits, items: Ints) -> Visits:
    """Return one visit several times over, each time without the rows of one of these items."""
    line, row = np.nonzero(items[:, None] != visits.rows["item"])
    user, is_request = (own.repeat(len(items)) for own in (visits.user, visits.is_request))
    return Visits(user, visits.time, line, visits.rows[row], is_request)


def _drivers(terms: dict[str, Floats], listed: Ints, scores: Floats) -> list[str | None]:
    table = np.array([np.zeros(len(scores)), *terms.values()])
    rivals = np.ma.masked_invalid(table[:, top_items(scores[None], _RIVALS, None)[2]])
    lifts = np.nan_to_num(table[:, listed] - rivals.mean(1).filled(0)[:, None])
    return [[None, *terms][best] for best in lifts.argmax(0)]
