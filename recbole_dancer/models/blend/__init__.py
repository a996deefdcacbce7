"""DancerRank: a blend of signals, weighed on the log's own past. docs/lists.md describes it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.histories import Histories
from recbole_dancer.data.popularity import moments_of
from recbole_dancer.models.blend.candidates import fit_weights
from recbole_dancer.models.blend.content import Content
from recbole_dancer.models.blend.signals import (
    AGAIN,
    UNINFORMED,
    fit_personal,
    item_signals,
    personal_signals,
    repeat_signals,
)
from recbole_dancer.models.contract import MODELS, cosines
from recbole_dancer.models.exposure import TasteSettings
from recbole_dancer.models.rankers import Ranker
from recbole_dancer.solvers.links import links_in

if TYPE_CHECKING:
    from recbole_dancer.config.settings import Settings as RunSettings
    from recbole_dancer.debiasing.losses import Loss
    from recbole_dancer.debiasing.training_set import TrainingSet

_WEIGHT, _DRIVER = "weight.", "driver."


@MODELS.add
class DancerRank(Ranker):
    """The sum of weight * signal. An item that the user has had gets a second set of weights."""

    Settings = TasteSettings
    losses, cost = ("dancer",), 60
    reads_features = ("item",)

    def fit(self, data: "TrainingSet", settings: TasteSettings) -> None:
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
        }

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.restored(self.state).take(users), time)

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        return self._scores(Histories.of_one(history), time)[0]

    def score_after(
        self, user: int, earlier: Ints, latest: Ints, ages: Ints, time: float
    ) -> Floats:
        return self._scores(Histories.restored(self.state).continued(user, latest), time)[0]

    def likeness(self, item: int) -> Floats:
        """Who else had it counts most, and what it is counts the more the fewer did."""
        links = links_in(self.state, "links.all")
        assert links is not None
        scores = links[[item]].toarray()[0] + cosines(self.state["item_factors"], item) / 4
        for tags in Content.tables_in(self.state).values():
            scores += (0.1 + self.state["rarity"][item]) * (tags @ tags[[item]].toarray()[0])
        return scores

    def _scores(self, own: Histories, time: float) -> Floats:
        for_all, *for_repeats = self.state["item_terms"][:, self.place(time)]
        scores, had = np.tile(for_all, (len(own.sizes), 1)), (own.line, own.item)
        for name, values in personal_signals(self.state, own):
            if for_repeats:
                scores[had] += self._weight(AGAIN + name) * values[had]
            values *= self._weight(name)
            scores += values
        if for_repeats:
            scores[had] += for_repeats[0][own.item]
            for name, values in repeat_signals(self.state, own).items():
                scores[had] += self._weight(name) * values
        return scores

    def _weight(self, signal: str) -> float:
        return float(self.state.get(_WEIGHT + signal, [0])[0])

    def drivers(self) -> dict[str, float]:
        held = self.state.items()
        return {k.removeprefix(_DRIVER): float(v[0]) for k, v in held if k.startswith(_DRIVER)}

    @property
    def n_items(self) -> int:
        return len(self.state["item_factors"])

    @classmethod
    def defaults(cls, task: str, solver: str | None) -> dict[str, Any]:
        return {**super().defaults(task, solver), "debias": "dancer"}

    @classmethod
    def check(cls, settings: TasteSettings, run: "RunSettings", loss: "type[Loss]") -> None:
        settings.check()
