"""DancerRank: a blend of signals, weighed on the log's own past. docs/lists.md describes it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, widened
from recbole_dancer.data.events import Events
from recbole_dancer.data.features import Described
from recbole_dancer.data.histories import Histories
from recbole_dancer.data.popularity import moments_of
from recbole_dancer.live.state import events_in
from recbole_dancer.live.visits import Visits
from recbole_dancer.models.blend.breakouts import lift_breakouts, usual_surge
from recbole_dancer.models.blend.candidates import fit_weights
from recbole_dancer.models.blend.content import Content
from recbole_dancer.models.blend.signals import (
    AGAIN,
    HALF_LIVES,
    RECENT,
    UNINFORMED,
    BlendSettings,
    among_light_users,
    content_signals,
    fit_personal,
    item_signals,
    live_signals,
    personal_signals,
    repeat_signals,
    signal_named,
    signals_of_counts,
)
from recbole_dancer.models.contract import MODELS, cosines
from recbole_dancer.models.exposure import UNSEEN
from recbole_dancer.models.rankers import Ranker
from recbole_dancer.solvers.links import links_in

if TYPE_CHECKING:
    from recbole_dancer.config.settings import Settings as RunSettings
    from recbole_dancer.debiasing.losses import Loss
    from recbole_dancer.debiasing.training_set import TrainingSet
    from recbole_dancer.live.log import LiveLog

_WEIGHT, _DRIVER = "weight.", "driver."


@MODELS.add
class DancerRank(Ranker):
    """The sum of weight * signal. An item that the user has had gets a second set of weights."""

    Settings = BlendSettings
    losses, cost, gives_log_odds = ("dancer",), 60, True
    reads_features, for_impressions = ("item",), "DancerCTR"

    def fit(self, data: "TrainingSet", settings: BlendSettings) -> None:
        events, horizon, moments = data.events, data.horizon, moments_of(data.events)
        content = Content.of(data.catalogue, events.clock) if data.catalogue else None
        if data.catalogue:
            events = replace(events, n_items=len(data.catalogue))
        weights, shares = fit_weights(events, data, settings, content)
        weights = weights or UNINFORMED
        # The terms of an item alone are summed now: for all items, and for those had before.
        tables = np.zeros((1 + data.repeats, len(moments), events.n_items), np.float32)
        for name, values in item_signals(events, horizon, moments, content):
            for table, prefix in zip(tables, ("", AGAIN), strict=False):
                table += weights.get(prefix + name, 0) * values
        self.state = {
            **fit_personal(events, horizon, data, settings, content),
            **{_WEIGHT + name: np.array([value], np.float32) for name, value in weights.items()},
            **{_DRIVER + name: np.array([share]) for name, share in shares.items()},
            "moments": events.clock.date(moments),
            "item_terms": tables,
            **live_signals(events, data),
        }
        if events.span:
            from recbole_dancer.models.blend.replay import fit_requests

            self.state["light_share"] = _light_share(events, horizon, self.state["live.counts"])
            self.state["usual_surge"] = usual_surge(events, horizon)
            self.state |= fit_requests(events, data, settings, content)

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.restored(self.state).take(users), time)

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.of_one(history), time)[0]

    def score_after(
        self, user: int, earlier: Ints, latest: Ints, ages: Ints, time: float
    ) -> Floats:
        return self._scores(Histories.restored(self.state).continued(user, latest), time)[0]

    def score_live(self, live: "LiveLog", visits: Visits) -> Floats:
        scores = np.empty((len(visits), live.n_items), np.float32)
        is_request = visits.is_request & ("network.linear" in self.state)
        if is_request.any():
            from recbole_dancer.models.blend.request import request_scores

            for line, visit in enumerate(visits):
                if is_request[line]:
                    scores[line] = request_scores(self.state, live, visit)
        if not is_request.all():
            ahead = visits.take(~is_request)
            fading = HALF_LIVES["steady"] * self.state["horizon"][0]
            now = live.last_before(visits.time)

            def histories(n_items: int) -> Histories:
                return Histories.of(ahead.events(n_items), fading, now)

            counts = live.counts(visits.time)
            terms = self._live_terms(counts, live.first_seen, visits.time)
            scores[~is_request] = self._blend(histories, terms, counts)
        return scores

    def described_by(self, catalogue: Described, places: Ints) -> "DancerRank":
        if "release" not in self.state:  # it has learned nothing about a catalogue
            return self
        content = Content.of(catalogue, events_in(self.state).clock).take(places)
        kept = {key: array for key, array in self.state.items() if not key.startswith("tags.")}
        rarity = widened(self.state["rarity"], len(places), fill=1)
        return DancerRank({**kept, **content.state, "rarity": rarity})

    def likeness(self, item: int) -> Floats:
        """Who else had it counts most, and what it is counts the more the fewer did."""
        links, scores = links_in(self.state, "links.all"), np.zeros(self.n_items)
        assert links is not None
        if item < self.n_items:
            scores = links[[item]].toarray()[0] + cosines(self.state["item_factors"], item) / 4
        for tags in Content.tables_in(self.state).values():
            if item < tags.shape[0]:
                alike = (0.1 + self.state["rarity"][item]) * (tags @ tags[[item]].toarray()[0])
                scores = widened(scores, len(alike)) + alike
        return scores

    def _scores(self, own: Histories, time: float) -> Floats:
        state, place = self.state, self.place(time)
        counts = state.get("live.counts") if place == len(state["moments"]) - 1 else None
        return self._blend(lambda _: own, state["item_terms"][:, place], counts)

    def _live_terms(self, decayed: Floats, first_seen: Floats, time: float) -> Floats:
        """Return what `item_terms` holds for a moment of the fit, for this later one."""
        state, counts = self.state, dict(zip(HALF_LIVES, decayed[:, None], strict=True))
        n_items = len(first_seen)
        if "light_share" in state:
            share = widened(state["light_share"], n_items, state["light_share"][0])
            counts["light"] = counts["recent"] * share
        else:
            counts = {"lasting": counts["lasting"]}
        content = Content.restored(state, n_items)
        signals = signals_of_counts(
            counts, np.where(first_seen < time, first_seen, np.inf), state["horizon"][0],
            np.array([time]), content,
        )  # fmt: skip
        terms = np.zeros((len(state["item_terms"]), n_items), np.float32)
        for name, (values,) in signals:
            for own, prefix in zip(terms, ("", AGAIN), strict=False):
                own += self._weight(prefix + name) * values
        return terms

    def _blend(
        self, histories: Callable[[int], Histories], terms: Floats, counts: Floats | None
    ) -> Floats:
        """Add the personal signals to the items' terms. `histories` is for the first n items.

        `counts` are the live ones, if the list is for the future.
        """
        (for_all, *for_repeats), state = terms, self.state
        own = histories(len(for_all))
        scores, had = np.tile(for_all, (len(own.sizes), 1)), (own.line, own.item)
        signals = chain(
            personal_signals(state, histories(self.n_items)),
            content_signals(state, own, len(for_all)),
        )
        for name, values in signals:
            values = widened(values, len(for_all))
            if for_repeats:
                scores[had] += self._weight(AGAIN + name) * values[had]
            values *= self._weight(name)
            scores += values
        if for_repeats:
            scores[had] += for_repeats[0][own.item]
            for name, values in repeat_signals(state, own).items():
                scores[had] += self._weight(name) * values
        if counts is not None and "usual_surge" in state:
            barred = slice(0) if for_repeats else had
            lift_breakouts(scores, counts, counts.sum(1), state["usual_surge"][0], barred)
        return scores

    def _weight(self, signal: str) -> float:
        return float(self.state.get(_WEIGHT + signal, [0])[0])

    def drivers(self) -> dict[str, float]:
        held = self.state.items()
        return {k.removeprefix(_DRIVER): float(v[0]) for k, v in held if k.startswith(_DRIVER)}

    def terms_by_driver(self, live: "LiveLog", visit: Visits) -> dict[str, Floats]:
        if visit.is_request[0] and "network.linear" in self.state:
            from recbole_dancer.models.blend.request import request_terms

            return request_terms(self.state, live, next(iter(visit)))
        calm = {k: v for k, v in self.state.items() if not k.startswith((_WEIGHT, "usual_surge"))}
        weights: dict[str, dict[str, Array]] = defaultdict(dict)
        for key in self.state.keys() - calm.keys() - {"usual_surge"}:
            weights[signal_named(key.removeprefix(_WEIGHT)).driver][key] = self.state[key]
        terms = {
            k: DancerRank(calm | weights[k]).score_live(live, visit)[0] for k in sorted(weights)
        }
        breakouts = self.score_live(live, visit)[0] - sum(terms.values())
        return terms | {RECENT: terms.get(RECENT, 0) + breakouts}

    @property
    def n_items(self) -> int:
        return len(self.state["item_factors"])

    @classmethod
    def defaults(cls, task: str, solver: str | None) -> dict[str, Any]:
        return {**super().defaults(task, solver), "debias": "dancer"}

    @classmethod
    def check(cls, settings: BlendSettings, run: "RunSettings", loss: "type[Loss]") -> None:
        settings.check()


def _light_share(events: Events, horizon: float, counts: Floats) -> Floats:
    """Return how much of each item's recent count is left if busy users count for less.

    Later counts are taken to keep that share. An item without any gets the mean.
    """
    (light,) = among_light_users(events.news(), horizon, np.array([events.end]))
    recent = counts[[*HALF_LIVES].index("recent")]
    return ((light + UNSEEN * light.sum() / recent.sum()) / (recent + UNSEEN)).astype(np.float32)
