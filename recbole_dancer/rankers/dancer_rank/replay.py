"""What DancerRank learns its requests from: the end of its own log, played back event by event."""

from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Ints, pad_to_width
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.records import to_records
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.events import Events
from recbole_dancer.data.state import restore
from recbole_dancer.rankers.dancer_rank.request import Shortlist, shortlist
from recbole_dancer.rankers.dancer_rank.signals import PastFits, live_signals
from recbole_dancer.rankers.solvers.network import Choices, fit_network
from recbole_dancer.threads import blas_threads

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import TrainingSet

_REPLAYED, _MOST_ROWS = 0.25, 300_000  # the share of the log that is played back, and its limit
# A query reads its user's whole history. With this limit the work stays linear in that history,
# and no single user, such as a bot, has much say in what the network learns.
_MAX_QUERIES_PER_USER = 200
_FEWEST_PICKS = 30
_STRETCH = 256  # rows


def fit_requests(
    events: Events, data: "TrainingSet", fits: PastFits, most_queries: int
) -> dict[str, Array]:
    """Return the network that orders a request's shortlist, or nothing if too few picks teach it.

    The taste and the links that it meets are fitted before the replay, as they will be in service.
    """
    cut = events.time[-1 - min(int(_REPLAYED * len(events)), _MOST_ROWS)]
    start, end, fitted = int(events.time.searchsorted(cut)), len(events), None
    if fits.kept and (1 - _REPLAYED) * len(events) <= fits.kept[0] <= len(events) - _MOST_ROWS:
        start, fitted = fits.kept  # on a long log, what follows that fit serves as well
        end = start + _MOST_ROWS
    queries = _queries(events, start, end, data.repeats, most_queries)
    if not start or len(queries) < _FEWEST_PICKS:
        return {}
    past, later, content = events.take(slice(start)), events.take(slice(start, end)), fits.content
    state = (fitted or fits.of(past)) | live_signals(past, data)
    del past  # with what it has cached
    live, rng = (
        EventStore.from_fitted(restore(FittedEvents, state)),
        np.random.default_rng(data.seed),
    )
    rows = to_records(later, rng.integers(1, 2**32, len(later)))

    signals, contexts, picks, done = [], [], [], 0

    def ask(query: int) -> Shortlist:
        user, time = int(later.user[query]), float(later.time[query])
        visit = live.history(user, time)
        return shortlist(state, content, live, visit, with_had=False)

    # A query sees only the rows before it, so those of a short stretch can be asked side by side.
    stretches = np.split(queries, np.flatnonzero(np.diff(queries // _STRETCH)) + 1)
    with blas_threads(1), ThreadPoolExecutor(data.threads) as threads:
        for own in stretches:
            live.insert(rows[done : (done := later.time.searchsorted(later.time[own[-1]]))])
            live.prepare_for(float(later.time[own[0]]))
            lists = (threads.map if data.threads > 1 else map)(ask, own)
            for query, listed in zip(own, lists, strict=True):
                # The shortlist is made without the pick, so a logit fitted within it is not biased.
                for place in np.flatnonzero(listed.items == later.item[query]):
                    signals.append(listed.signals.astype(np.float16))
                    contexts.append(listed.context)
                    picks.append(place)
    if len(picks) < _FEWEST_PICKS:
        return {}

    sizes = np.array([len(own) for own in signals])
    table = np.zeros((len(sizes), sizes.max(), signals[0].shape[1]), np.float16)
    for line, own in zip(table, signals, strict=True):
        line[: len(own)] = own
    prior = pad_to_width(np.ones(1), table.shape[2])  # the priority alone
    network = fit_network(
        Choices(table, np.array(contexts), sizes, np.array(picks)), prior, data.seed
    )
    return {f"network.{name}": array for name, array in network.items()}


def _queries(events: Events, start: int, end: int, repeats: bool, most: int) -> Ints:
    """Return places among the events from `start` to `end`, each about as often as its weight.

    A user's first event is no query, as a user without events gets the popular list.
    """
    users = events.user[start:end]
    first_seen = earliest_per_group(events.user, events.time, events.n_users)
    is_query = (repeats | events.is_first)[start:end] & (first_seen[users] < events.time[start:end])
    n_queries = np.bincount(users, is_query)[users]
    kept_share = _MAX_QUERIES_PER_USER / n_queries.clip(min=_MAX_QUERIES_PER_USER)
    weight = is_query * events.weights[start:end] * kept_share
    ends = weight.cumsum()
    count = min(most, int(np.minimum(weight, 1).sum()))
    return ends.searchsorted((np.arange(count) + 0.5) * ends[-1] / max(count, 1))
