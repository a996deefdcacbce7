"""Training the real-time head, by replaying the end of the log event by event."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.records import to_records
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.events import Events
from recbole_dancer.rankers.dancer_rank.counts import HALF_LIVES, half_lives_in_seconds
from recbole_dancer.rankers.dancer_rank.features import LOG_PRIORITY
from recbole_dancer.rankers.dancer_rank.item_models import ItemModelFitter
from recbole_dancer.rankers.dancer_rank.real_time_head import NetworkInputs, column_numbers
from recbole_dancer.rankers.dancer_rank.retrieval import SOURCES, Retriever
from recbole_dancer.rankers.dancer_rank.state import RealTimeState
from recbole_dancer.rankers.solvers.network import TrainingLists, fit_network
from recbole_dancer.threads import blas_threads

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import TrainingSet

_REPLAYED_SHARE = 0.25
_MAX_REPLAYED_ROWS = 300_000
# A query reads its user's whole history. With this limit the work stays linear in that history,
# and no single user, such as a bot, has much say in what the network learns.
_MAX_QUERIES_PER_USER = 200
_MIN_EXAMPLES = 30
_ROWS_PER_STRETCH = 256


class _Example(NamedTuple):
    """A replayed request whose candidates held the item that the user chose."""

    features: Floats  # (candidates, features), in half precision to save memory
    context: Floats
    chosen: int  # the index among the candidates


def fit_real_time_head(
    events: Events, data: "TrainingSet", fitter: ItemModelFitter, max_queries: int
) -> RealTimeState | None:
    """Train the network that reranks candidates, or return None if there are too few examples.

    The item models that it meets are fitted on the rows before the replay, as they are in service.
    """
    n_replayed = min(int(_REPLAYED_SHARE * len(events)), _MAX_REPLAYED_ROWS)
    start = int(events.time.searchsorted(events.time[-1 - n_replayed]))
    end = len(events)
    models = None
    # On a long log, the rows after the batch head's cutoff serve as well, and save a fit.
    earliest_start = (1 - _REPLAYED_SHARE) * len(events)
    if earliest_start <= fitter.prefix_length <= len(events) - _MAX_REPLAYED_ROWS:
        models = fitter.prefix_models
        start = fitter.prefix_length
        end = start + _MAX_REPLAYED_ROWS
    queries = _choose_queries(events, start, end, data.repeats, max_queries)
    if start == 0 or len(queries) < _MIN_EXAMPLES:
        return None

    past = events.take(slice(start))
    if models is None:
        models = fitter.fit(past)[0]
    fitted = FittedEvents.with_counts(past, half_lives_in_seconds(data.horizon))
    store = EventStore.from_fitted(fitted)
    del past  # This frees what it has cached.
    replayed = events.take(slice(start, end))

    source_weights = {name: source.weight for name, source in SOURCES.items()}
    retriever = Retriever(
        models, data.horizon, data.repeats, HALF_LIVES, source_weights, fitted.repeat_limits
    )
    first_user = store.history(int(replayed.user[0]), float(replayed.time[0]))
    first_request = retriever.retrieve(first_user, store, include_seen=False).request
    inputs = NetworkInputs.available_in(first_request)
    examples = list(_replay(replayed, queries, store, retriever, inputs, data))
    if len(examples) < _MIN_EXAMPLES:
        return None

    # The network starts by ranking as retrieval does.
    prior = np.array([float(feature.name == LOG_PRIORITY) for feature in inputs.of_candidates])
    return RealTimeState(
        network=fit_network(_stack(examples), prior, data.seed),
        feature_columns=column_numbers(inputs.of_candidates),
        context_columns=column_numbers(inputs.of_context),
        source_weights=source_weights,
    )


def _choose_queries(
    events: Events, start: int, end: int, allows_repeats: bool, max_queries: int
) -> Ints:
    """Return evenly spread events to use as queries, each about as often as its weight.

    They lie between rows `start` and `end`, and their indices count from `start`. A user's first
    event is no query, because a user without events gets the popular items.
    """
    users = events.user[start:end]
    user_first_seen = earliest_per_group(events.user, events.time, events.n_users)
    is_query = user_first_seen[users] < events.time[start:end]
    if not allows_repeats:
        is_query &= events.is_first[start:end]
    queries_of_user = np.bincount(users, is_query)[users]
    kept_share = _MAX_QUERIES_PER_USER / queries_of_user.clip(min=_MAX_QUERIES_PER_USER)
    weights = is_query * events.weights[start:end] * kept_share

    cumulative = weights.cumsum()
    n_queries = min(max_queries, int(np.minimum(weights, 1).sum()))
    return cumulative.searchsorted(
        (np.arange(n_queries) + 0.5) * cumulative[-1] / max(n_queries, 1)
    )


def _replay(
    replayed: Events,
    queries: Ints,
    store: EventStore,
    retriever: Retriever,
    inputs: NetworkInputs,
    data: "TrainingSet",
) -> Iterator[_Example]:
    """Append the events to the store in order, and yield an example for each query that has one."""
    tie_keys = np.random.default_rng(data.seed).integers(1, 2**32, len(replayed))
    records = to_records(replayed, tie_keys)

    def example_for(query: int) -> _Example | None:
        user = store.history(int(replayed.user[query]), float(replayed.time[query]))
        request = retriever.retrieve(user, store, include_seen=False).request
        # The chosen item is never added to the candidates, as that would bias a logit among them.
        matches = np.flatnonzero(request.candidates == replayed.item[query])
        if not len(matches):
            return None
        features = inputs.candidate_values(request).astype(np.float16)
        return _Example(features, inputs.context_values(request), int(matches[0]))

    # A query sees only the events before its time, so those of a short stretch can run in parallel.
    stretch_starts = np.flatnonzero(np.diff(queries // _ROWS_PER_STRETCH)) + 1
    n_appended = 0
    with blas_threads(1), ThreadPoolExecutor(data.threads) as executor:
        map_queries = executor.map if data.threads > 1 else map
        for stretch in np.split(queries, stretch_starts):
            n_needed = int(replayed.time.searchsorted(replayed.time[stretch[-1]]))
            store.insert(records[n_appended:n_needed])
            n_appended = n_needed
            store.prepare_for(float(replayed.time[stretch[0]]))
            for example in map_queries(example_for, stretch):
                if example is not None:
                    yield example


def _stack(examples: list[_Example]) -> TrainingLists:
    """Return the examples as arrays, in which short lists of candidates are padded with zeros."""
    n_candidates = np.array([len(example.features) for example in examples])
    n_features = examples[0].features.shape[1]
    features = np.zeros((len(examples), n_candidates.max(), n_features), np.float16)
    for padded, example in zip(features, examples, strict=True):
        padded[: len(example.features)] = example.features
    return TrainingLists(
        features=features,
        context=np.array([example.context for example in examples]),
        n_candidates=n_candidates,
        chosen=np.array([example.chosen for example in examples]),
    )
