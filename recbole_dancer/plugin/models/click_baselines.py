"""The training of Rel-MF, PDA and TIDE. docs/methods/baselines.md gives their sources."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import elu, softplus

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer import scores
from recbole_dancer.data.events import Events
from recbole_dancer.data.popularity import best_half_life, decayed_counts, snapshot_times
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.models.adapter import ArrayAdapter
from recbole_dancer.plugin.models.factors import FactorAdapter, take
from recbole_dancer.rankers.base import half_life_in
from recbole_dancer.rankers.exposure_mf import UNSEEN

_BLOCK = 512  # users, and as many items, whose cells stand for all in one batch
_LONGEST_HALF_LIFE = 100  # spans of the log; without any decay, `RecentClicks` has no order
_FORGOTTEN = 50  # a decay by e ** -50


def relevance_loss(clicked: Tensor, exposure: Tensor, anywhere: Tensor, density: float) -> Tensor:
    """The mean over all cells of -y/exposure * log r - (1 - y/exposure) * log(1 - r).

    With r the sigmoid of a score, that is softplus(score) - y/exposure * score.
    """
    return softplus(anywhere).mean() - density * (clicked / exposure).mean()


class RelevanceAdapter(FactorAdapter):
    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        data = dataset.training_set
        rows, exposure = data.rows, np.maximum(data.propensity, config["weight_clip"])
        self._known = [
            torch.tensor(np.flatnonzero(own)) for own in (rows.user_known, rows.item_known)
        ]
        self._density = len(rows) / math.prod(map(len, self._known))
        self._mean_weight = float(np.mean(exposure ** -config["weight_power"]))
        self.assign(
            {"offset": scores.logit(np.array([min(self._density * self._mean_weight, 0.5)]))}
        )

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """Per click, as the penalty is."""
        theta, rows = self.theta(), (self.USER_ID, self.ITEM_ID, fields.AGE_BIN)
        user, item, age = (interaction[field] for field in rows)
        users, items = (
            own[torch.randint(len(own), (_BLOCK,))].to(self.device) for own in self._known
        )
        clicked = scores.score(self.form, theta, user, item, age, take)
        anywhere = scores.score_all(self.form, theta, users, items, torch.zeros_like(items), take)
        exposure = 1 / (interaction[fields.WEIGHT] * self._mean_weight)
        return relevance_loss(clicked, exposure, anywhere, self._density) / self._density


class _ScaledAdapter(ArrayAdapter):
    """Trained by BPR. Whenever it is evaluated, the array model is made anew from its factors."""

    by_gradient = True

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        rows, size = dataset.training_set.rows, self.settings.embedding_size
        self._clock = dataset.training_set.events.clock
        self.p, self.q = (
            torch.nn.Parameter(0.03 * torch.randn(len(known), size) * torch.tensor(known[:, None]))
            for known in (rows.user_known, rows.item_known)
        )

    def score_at(self, user: Tensor, item: Tensor, time: Tensor) -> Tensor:
        """Score pairs at times on the log's clock."""
        raise NotImplementedError

    def forecast(self) -> tuple[Floats, Floats]:
        """Moments, and as of each the (moments, items) factor of each item."""
        raise NotImplementedError

    def product(self, user: Tensor, item: Tensor) -> Tensor:
        return (take(self.p, user) * take(self.q, item)).sum(1)

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        user, time = interaction[self.USER_ID], self.time_of(interaction)
        reading = time.new_tensor(self._clock.to_clock_time(time.cpu().numpy()))
        own, other = (
            self.score_at(user, interaction[field], reading)
            for field in (self.ITEM_ID, self.NEG_ITEM_ID)
        )
        existed = self.birth[interaction[self.NEG_ITEM_ID]] <= time  # or it says nothing
        return (existed * softplus(other - own)).mean()

    def penalties(self) -> list[tuple[list[Tensor], float]]:
        return [([self.p, self.q], self.settings.reg_weight)]

    def train(self, mode: bool = True) -> Self:
        if not mode:
            self.arrays()
        return super().train(mode)

    @torch.no_grad()
    def arrays(self) -> dict[str, Floats]:
        moments, forecast = self.forecast()
        self.array_model = self.array_class({
            "user_factors": self.p.detach().cpu().numpy().copy(),
            "item_factors": self.q.detach().cpu().numpy().copy(),
            "moments": self._clock.to_calendar_time(moments),
            "forecast": forecast.astype(np.float32),
        })  # fmt: skip
        return self.array_model.state


def stage_popularity(events: Events, n_stages: int) -> tuple[Floats, Floats]:
    """The ends of equally long stages, and in each an item's clicks over the top item's."""
    ends = np.unique(np.linspace(events.time[0], events.end, n_stages + 1)[1:])
    cell = ends.searchsorted(events.time) * events.n_items + events.item
    counts = np.bincount(cell, minlength=len(ends) * events.n_items).reshape(len(ends), -1) + UNSEEN
    return ends, counts / counts.max(1, keepdims=True)


def next_popularity(popularity: Floats, drift: float) -> Floats:
    """m + drift * (m - the m before), after each stage. It stays as high as an unseen item's."""
    change = np.diff(popularity, axis=0, prepend=popularity[:1])
    return np.maximum(popularity + drift * change, popularity.min(1, keepdims=True))


class PDAAdapter(_ScaledAdapter):
    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        ends, popularity = stage_popularity(dataset.training_set.events, self.settings.stages)
        self.register_buffer("ends", torch.from_numpy(ends))
        self.register_buffer("popularity", torch.from_numpy(popularity).float())

    def score_at(self, user: Tensor, item: Tensor, time: Tensor) -> Tensor:
        stage = torch.searchsorted(self.ends, time).clamp(max=len(self.ends) - 1)
        factor = self.popularity[stage, item] ** self.settings.popularity_power
        return (elu(self.product(user, item)) + 1) * factor

    def forecast(self) -> tuple[Floats, Floats]:
        coming = next_popularity(self.popularity.cpu().numpy(), self.settings.popularity_drift)
        return self.ends.cpu().numpy(), coming**self.settings.popularity_power


class RecentClicks:
    """An item's clicks before any time, each counted as 2 ** -(time since / half_life).

    Items lie on one axis, so far apart that each has forgotten the last, and one search serves all.
    """

    def __init__(self, events: Events, half_life: float) -> None:
        self._start, self._rate = events.time[0], math.log(2) / half_life
        self._gap = events.span * self._rate + _FORGOTTEN
        self._places = np.r_[-np.inf, np.sort(self._place(events.item, events.time))]
        self._log_sums = np.logaddexp.accumulate(self._places)

    def before(self, item: Any, time: Floats) -> Floats:
        place = self._place(item, time)
        return np.exp(self._log_sums[self._places.searchsorted(place) - 1] - place)

    def _place(self, item: Any, time: Floats) -> Floats:
        return item * self._gap + (time - self._start) * self._rate


class TIDEAdapter(_ScaledAdapter):
    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        data = dataset.training_set
        events = replace(data.events, weight=None)
        half_life = half_life_in(self.settings) or best_half_life(events, data.horizon)
        half_life = min(half_life, _LONGEST_HALF_LIFE * (events.span or 1))
        self._recent, self._moments = RecentClicks(events, half_life), snapshot_times(events)
        self._unit = self._recent.before(events.item, events.time).mean() + 1
        is_served = bool(self.settings.conformity and events.span)
        self._counts = decayed_counts(events, half_life, self._moments) * is_served
        self.quality, self.beta = (
            torch.nn.Parameter(torch.full((self.n_items,), math.log(math.expm1(start))))
            for start in (self.settings.initial_quality, 1.0)
        )

    def appeal(self, item: Tensor, recent: Floats) -> Tensor:
        conformity = softplus(take(self.beta, item)) * self.beta.new_tensor(recent / self._unit)
        return (softplus(take(self.quality, item)) + conformity).tanh()

    def score_at(self, user: Tensor, item: Tensor, time: Tensor) -> Tensor:
        recent = self._recent.before(item.cpu().numpy(), time.cpu().numpy())
        return softplus(self.product(user, item)) * self.appeal(item, recent)

    def forecast(self) -> tuple[Floats, Floats]:
        items = torch.arange(self.n_items, device=self.beta.device)
        return self._moments, self.appeal(items, self._counts).cpu().numpy()
