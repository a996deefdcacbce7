"""DancerRank: a blend of signals, weighed on the log's own past; see docs/methods/rankers.md."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, pad_to_width
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.events import Events
from recbole_dancer.data.features import IndexedFeatures
from recbole_dancer.data.histories import Histories
from recbole_dancer.data.popularity import latest_snapshot, snapshot_times
from recbole_dancer.data.state import flatten, restore
from recbole_dancer.models.abilities import (
    AcceptsCatalogue,
    ExplainsScores,
    HasItemSimilarity,
    cosines,
)
from recbole_dancer.models.base import FoldIn
from recbole_dancer.models.contract import MODELS
from recbole_dancer.rankers.base import PSEUDO_COUNT, LiveRanker
from recbole_dancer.rankers.dancer_rank.ahead import WEIGHT, Ahead
from recbole_dancer.rankers.dancer_rank.breakouts import usual_surge
from recbole_dancer.rankers.dancer_rank.candidates import fit_weights
from recbole_dancer.rankers.dancer_rank.content import Content
from recbole_dancer.rankers.dancer_rank.signals import (
    AGAIN,
    HALF_LIVES,
    RECENT,
    UNINFORMED,
    BlendSettings,
    PastFits,
    among_light_users,
    fit_personal,
    item_signals,
    live_signals,
    signal_named,
)
from recbole_dancer.rankers.dancer_rank.untried import first_pick_rate
from recbole_dancer.rankers.solvers.sparse_matrix import links_in

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.settings import Settings as RunSettings

_DRIVER = "driver."
_BOUNDS = "usual_surge", "first_pick_rate"  # they act on the sum of the terms


@MODELS.add
class DancerRank(HasItemSimilarity, ExplainsScores, AcceptsCatalogue, LiveRanker):
    """The sum of weight * signal. An item that the user has had gets a second set of weights."""

    description = replace(
        LiveRanker.description,
        feature_sources=("item",),
        gives_log_odds=True,
        losses=("dancer",),
        settings_class=BlendSettings,
        defaults={"debias": "dancer"},
        impressions_model="DancerCTR",
        cost=60,
    )

    def fit(self, data: "TrainingSet", settings: BlendSettings) -> None:
        events, horizon, moments = data.events, data.horizon, snapshot_times(data.events)
        content = Content.of(data.catalogue, events.clock) if data.catalogue else None
        if data.catalogue:
            events = replace(events, n_items=len(data.catalogue))
        fits, requests = PastFits(data, settings, content), {}
        weights, shares = fit_weights(events, data, fits, content)
        if events.span and settings.replay_queries:
            from recbole_dancer.rankers.dancer_rank.replay import fit_requests

            requests = fit_requests(events, data, fits, settings.replay_queries)
        del fits
        weights = weights or UNINFORMED
        # The terms of an item alone are summed now: for all items, and for those had before.
        tables = np.zeros((1 + data.repeats, len(moments), events.n_items), np.float32)
        for name, values in item_signals(events, horizon, moments, content):
            for table, prefix in zip(tables, ("", AGAIN), strict=False):
                table += weights.get(prefix + name, 0) * values
        self.state = {
            **fit_personal(events, horizon, data, settings, content),
            **{WEIGHT + name: np.array([value], np.float32) for name, value in weights.items()},
            **{_DRIVER + name: np.array([share]) for name, share in shares.items()},
            "moments": events.clock.to_calendar_time(moments),
            "item_terms": tables,
            **live_signals(events, data),
            **requests,
        }
        fitted = restore(FittedEvents, self.state).add_cold_start(data.events, horizon)
        self.state |= flatten(fitted)
        if events.span:
            self.state["light_share"] = _light_share(events, horizon, self.state["live.counts"])
            self.state["usual_surge"] = usual_surge(events, horizon)
            self.state |= flatten(fitted.add_user_counts(events))
        if content:
            self.state["first_pick_rate"] = first_pick_rate(events, horizon)

    def score_users(self, users: Ints, time: float) -> Floats:
        return self._on_fitted_items.as_fitted(
            Histories.restored(self.state).take(users), self.place(time)
        )

    def place(self, time: Any) -> Any:
        return latest_snapshot(self.state["moments"], time)

    def snapshot_times(self, times: Floats) -> Floats:
        return self.state["moments"][self.place(times)]

    @cached_property
    def fitted_events(self) -> FittedEvents | None:
        return restore(FittedEvents, self.state) if "live.counts" in self.state else None

    def fold_in(self, history: FoldIn, query: Queries) -> Floats:
        time = query.shared_time
        own = Histories.restored(self.state).continued(history.user, history.later_items)
        return self._on_fitted_items.as_fitted(own, self.place(time))[0]

    def score_live(self, visits: Queries, live: EventStore) -> Floats:
        scores = np.empty((len(visits), live.n_items), np.float32)
        is_request = visits.is_real_time & ("network.linear" in self.state)
        if is_request.any():
            from recbole_dancer.rankers.dancer_rank.request import request_scores

            for line, visit in enumerate(visits.user_histories()):
                if is_request[line]:
                    scores[line] = request_scores(self.state, self._ahead.content, live, visit)
        if not is_request.all():
            scores[~is_request] = self._ahead.live(live, visits.take(~is_request))
        return scores

    def with_catalogue(self, catalogue: IndexedFeatures, places: Ints) -> "DancerRank":
        if "release" not in self.state:  # it has learned nothing about a catalogue
            return self
        content = Content.of(catalogue, restore(FittedEvents, self.state).events.clock).take(places)
        kept = {key: array for key, array in self.state.items() if not key.startswith("tags.")}
        rarity = pad_to_width(self.state["rarity"], len(places), fill=1)
        return DancerRank({**kept, **content.state, "rarity": rarity})

    def item_similarity(self, item: int) -> Floats:
        """Who else had it counts most, and what it is counts the more the fewer did."""
        links, scores = links_in(self.state, "links.all"), np.zeros(self.n_items)
        assert links is not None
        if item < self.n_items:
            scores = links[[item]].toarray()[0] + cosines(self.state["item_factors"], item) / 4
        for tags in self._ahead.content.tables.values() if self._ahead.content else ():
            if item < tags.shape[0]:
                alike = (0.1 + self.state["rarity"][item]) * (tags @ tags[[item]].toarray()[0])
                scores = pad_to_width(scores, len(alike)) + alike
        return scores

    def feature_group_shares(self) -> dict[str, float]:
        held = self.state.items()
        return {k.removeprefix(_DRIVER): float(v[0]) for k, v in held if k.startswith(_DRIVER)}

    def scores_by_feature_group(self, visit: Queries, live: EventStore) -> dict[str, Floats]:
        if visit.is_real_time[0] and "network.linear" in self.state:
            from recbole_dancer.rankers.dancer_rank.request import request_terms

            return request_terms(
                self.state, self._ahead.content, live, next(visit.user_histories())
            )
        calm = {k: v for k, v in self.state.items() if not k.startswith((WEIGHT, *_BOUNDS))}
        weights: dict[str, dict[str, Array]] = defaultdict(dict)
        for key in self.state.keys() - calm.keys() - {*_BOUNDS}:
            weights[signal_named(key.removeprefix(WEIGHT)).driver][key] = self.state[key]
        terms = {
            k: DancerRank(calm | weights[k]).score_live(visit, live)[0] for k in sorted(weights)
        }
        bounded = self.score_live(visit, live)[0] - sum(terms.values())
        return terms | {RECENT: terms.get(RECENT, 0) + bounded}

    @property
    def n_items(self) -> int:
        return len(self.state["item_factors"])

    @cached_property
    def _ahead(self) -> Ahead:
        return Ahead(self.state, Content.restored(self.state))

    @cached_property
    def _on_fitted_items(self) -> Ahead:
        """The fit's moments have no terms for the items that a later catalogue added."""
        content, n_items = self._ahead.content, self.n_items
        if content is None or len(content.release) == n_items:
            return self._ahead
        state = {**self.state, "rarity": self.state["rarity"][:n_items]}
        return Ahead(state, content.take(np.arange(n_items)))

    @classmethod
    def check(cls, settings: BlendSettings, run: "RunSettings", loss: "LossProperties") -> None:
        settings.check()


def _light_share(events: Events, horizon: float, counts: Floats) -> Floats:
    """Return how much of each item's recent count is left if busy users count for less.

    Later counts are taken to keep that share. An item without any gets the mean.
    """
    (light,) = among_light_users(events.without_repeats(), horizon, np.array([events.end]))
    recent = counts[[*HALF_LIVES].index("recent")]
    return ((light + PSEUDO_COUNT * light.sum() / recent.sum()) / (recent + PSEUDO_COUNT)).astype(
        np.float32
    )
