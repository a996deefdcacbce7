"""DancerRank for the coming days: the weighted sum of its signals, for every item."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Array, Floats, Mask, pad_to_width
from recbole_dancer.data.event_store.pool import ItemPool
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.histories import Histories
from recbole_dancer.rankers.dancer_rank.breakouts import lift_breakouts
from recbole_dancer.rankers.dancer_rank.content import Content, pool_at
from recbole_dancer.rankers.dancer_rank.signals import (
    AGAIN,
    HALF_LIVES,
    content_signals,
    encoder_in,
    link_signals,
    n_seen,
    repeat_signals,
    signals_of_counts,
    tag_profiles,
)
from recbole_dancer.rankers.dancer_rank.untried import hold_untried

WEIGHT = "weight."


@dataclass(frozen=True)
class Ahead:
    state: Mapping[str, Array]
    content: Content | None

    def as_fitted(self, own: Histories, place: int) -> Floats:
        """Return (users, items) scores as of one of the fit's moments."""
        state, terms = self.state, self.state["item_terms"][:, place]
        is_seen = state["rarity"] < 1 if self.content else np.ones(terms.shape[1], bool)
        time = state["events.time"][-1] if "events.time" in state else np.inf
        pool = pool_at(time, is_seen, self.content)
        is_latest = place == len(state["moments"]) - 1 and "live.counts" in state
        counts = None
        if is_latest:
            counts = pool.take(state.get("live.user_counts", state["live.counts"]))
        return self._blend(own, own, terms, is_seen, pool, counts)

    def live(self, live: EventStore, visits: Queries) -> Floats:
        """Return (visits, items) scores from every event before their time."""
        state, time, fitted = self.state, visits.shared_time, len(self.state["item_factors"])
        fading, now = HALF_LIVES["steady"] * state["horizon"][0], live.last_event_before(time)
        own, known = (
            Histories.from_events(visits.history_as_events(n), fading, now)
            for n in (live.n_items, fitted)
        )
        is_seen, fit_end = live.first_seen < time, state["events.time"][-1]
        pool = pool_at(time, is_seen, self.content, slice(fitted, None), since=fit_end)
        counts = live.counts(time, pool)
        terms = self._live_terms(counts, pool.take(live.first_seen), time, pool)
        if not pool.is_whole:  # the rest have had no row, and keep their terms from the fit
            terms, renewed = pad_to_width(state["item_terms"][:, -1], live.n_items).copy(), terms
            terms[:, pool.items] = renewed
        user_counts = live.user_counts(time, pool)
        if user_counts is not None:
            counts = user_counts
        return self._blend(own, known, terms, is_seen, pool, counts)

    def _live_terms(
        self, decayed: Floats, first_seen: Floats, time: float, pool: ItemPool
    ) -> Floats:
        """Return what `item_terms` holds for a moment of the fit, for this later one."""
        state, counts = self.state, dict(zip(HALF_LIVES, decayed[:, None], strict=True))
        if "light_share" in state:
            counts["light"] = counts["recent"] * pool.take(
                state["light_share"], state["light_share"][0]
            )
        else:
            counts = {"lasting": counts["lasting"]}
        signals = signals_of_counts(
            counts, np.where(first_seen < time, first_seen, np.inf), state["horizon"][0],
            np.array([time]), self.content and self.content.within(pool),
        )  # fmt: skip
        terms = np.zeros((len(state["item_terms"]), len(pool)), np.float32)
        for name, (values,) in signals:
            for own, prefix in zip(terms, ("", AGAIN), strict=False):
                own += self._weight(prefix + name) * values
        return terms

    def _blend(
        self, own: Histories, known: Histories, terms: Floats, is_seen: Mask, pool: ItemPool,
        counts: Floats | None,
    ) -> Floats:  # fmt: skip
        """Add the personal signals to the items' terms.

        `known` is `own` without the items that came after the fit. `counts` are the pool's live
        counts of users, if the list is for the future.
        """
        (for_all, *for_repeats), state = terms, self.state
        scores, had = np.empty((len(own.sizes), len(for_all)), np.float32), (own.line, own.item)
        taste, factors = encoder_in(state).encode(known), state["item_factors"]
        width = n_seen(state)
        np.matmul(self._weight("taste") * taste, factors[:width].T, out=scores[:, :width])
        scores[:, :width] += for_all[:width]
        scores[:, width:] = for_all[width:]
        if for_repeats:
            affinity = (taste[known.line] * factors[known.item]).sum(1)
            scores[known.line, known.item] += self._weight(AGAIN + "taste") * affinity
        for name, add in link_signals(state, known):
            add(self._weight(name), self._weight(AGAIN + name), scores[:, :width])
        if self.content and pool.is_whole:
            scores += self._content_terms(
                own, tag_profiles(state, self.content, own), pool, bool(for_repeats)
            )
        elif self.content:
            for line, row in enumerate(scores):
                self._add_retrieved(row, own.take(np.array([line])), pool, bool(for_repeats))
        if for_repeats:
            scores[had] += for_repeats[0][own.item]
            for name, values in repeat_signals(state, own).items():
                scores[had] += self._weight(name) * values
        barred = slice(0) if for_repeats else had
        if self.content and "first_pick_rate" in state:
            hold_untried(scores, is_seen, self.content.release, state["first_pick_rate"][0], barred)
        if counts is not None and "usual_surge" in state:
            lift_breakouts(
                scores, counts, counts.sum(1), state["usual_surge"][0], barred, pool.items
            )
        return scores

    def _add_retrieved(self, scores: Floats, own: Histories, pool: ItemPool, repeats: bool) -> None:
        """Add one user's content terms. An item that is not retrieved is taken to share no tag."""
        assert self.content is not None
        profiles, members = tag_profiles(self.state, self.content, own), pool.slot > 0
        members[self.content.retrieved(profiles)] = members[own.item] = True
        (terms,) = self._content_terms(own, profiles, pool := ItemPool.from_mask(members), repeats)
        scores += terms[0]  # item 0 has no tags
        scores[pool.items] += terms - terms[0]

    def _content_terms(
        self, own: Histories, profiles: Mapping[str, Floats], pool: ItemPool, repeats: bool
    ) -> Floats:
        assert self.content is not None
        terms, had = (
            np.zeros((len(own.sizes), len(pool)), np.float32),
            (own.line, pool.slot[own.item]),
        )
        for name, values in content_signals(self.state, self.content, profiles, pool):
            terms += self._weight(name) * values
            if repeats:
                terms[had] += self._weight(AGAIN + name) * values[had]
        return terms

    def _weight(self, signal: str) -> float:
        return float(self.state.get(WEIGHT + signal, [0])[0])
