"""The training of Rel-MF, PDA and TIDE. docs/methods/baselines.md gives their sources."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import elu, softplus

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.dancer import scores
from recbole_dancer.data.events import Events
from recbole_dancer.data.popularity import best_half_life, decayed_counts, snapshot_times
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.models.adapter import ArrayAdapter, Penalty
from recbole_dancer.plugin.models.factors import Cells, take_rows
from recbole_dancer.plugin.models.paper import MF
from recbole_dancer.rankers.base import PSEUDO_COUNT, half_life_in

_BLOCK_SIZE = 512  # In a batch of Rel-MF, this many users by as many items stand for all cells.
_MAX_INITIAL_RELEVANCE = 0.5
_INITIAL_FACTOR_STD = 0.03
_MAX_HALF_LIFE_IN_SPANS = 100  # Of the log. `RecentClicks` needs some decay to order its clicks.
_LOG_DECAY_BETWEEN_ITEMS = 50  # A decay by e ** -50 leaves nothing of the previous item's clicks.


def relevance_loss(
    click_scores: Tensor, exposure: Tensor, cell_scores: Tensor, density: float
) -> Tensor:
    """Return Rel-MF's loss: the mean over all cells of -y/e * log r - (1 - y/e) * log(1 - r).

    Here y is 1 for a click, e is its exposure, and r is the sigmoid of the score. That equals
    softplus(score) - y/e * score. `cell_scores` are those of random cells, and `density` is the
    share of all cells that has a click.
    """
    return softplus(cell_scores).mean() - density * (click_scores / exposure).mean()


class RelMFAdapter(MF):
    """MF under the log loss of relevance. Its global offset starts at the mean relevance."""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        data = dataset.training_set
        if data is None:  # The model was saved, and will only predict.
            return
        rows = data.rows
        self._known_users = torch.tensor(np.flatnonzero(rows.user_known))
        self._known_items = torch.tensor(np.flatnonzero(rows.item_known))
        self._density = len(rows) / (len(self._known_users) * len(self._known_items))
        exposure = np.maximum(data.propensity, config["weight_clip"])
        self._mean_weight = float(np.mean(exposure ** -config["weight_power"]))
        mean_relevance = min(self._density * self._mean_weight, _MAX_INITIAL_RELEVANCE)
        self.assign({"offset": scores.logit(np.array([mean_relevance]))})

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """Return Rel-MF's loss per click, which is the scale of the trainer's penalty."""
        users = self._draw_block(self._known_users)
        items = self._draw_block(self._known_items)
        click_scores = self.score_cells(self.cells_of(interaction))
        cell_scores = self._score_block(users, items)
        exposure = 1 / (interaction[fields.WEIGHT] * self._mean_weight)
        return relevance_loss(click_scores, exposure, cell_scores, self._density) / self._density

    def _score_block(self, users: Tensor, items: Tensor) -> Tensor:
        """Return the score of each of these users for each of these items, in any order."""
        if self.overrides("forward"):
            user, item = torch.cartesian_prod(users, items).T
            return self.score_cells(Cells(user, item, torch.randint_like(item, self.n_periods)))
        products = take_rows(self.user_factors, users) @ take_rows(self.item_factors, items).T
        b_u = take_rows(self.user_offsets, users)
        b_i = take_rows(self.item_offsets, items)
        return products + b_u[:, None] + (b_i + self.offset)

    def _draw_block(self, ids: Tensor) -> Tensor:
        return ids[torch.randint(len(ids), (_BLOCK_SIZE,))].to(self.device)


class Snapshots(NamedTuple):
    """A value for each item as of each of several times on the log's clock."""

    times: Floats
    values: Floats  # (times, items)


class _ScaledMFAdapter(ArrayAdapter):
    """MF whose score is scaled by a multiplier of the item and the time. It is trained by BPR.

    `p` and `q` are the user and item embeddings, under the names that checkpoints have.
    """

    trains_by_gradient = True
    builtin_parameters = ("p", "q", "quality", "beta")

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        data = dataset.training_set
        self._is_saved = data is None  # A saved model answers by its array model alone.
        if self._is_saved:
            return
        rows = data.rows
        self._clock = data.events.clock
        self.p = self._random_embeddings(rows.user_known)
        self.q = self._random_embeddings(rows.item_known)

    def _random_embeddings(self, has_rows: Mask) -> torch.nn.Parameter:
        """Return small random embeddings, which are zero for the ids without training rows."""
        values = _INITIAL_FACTOR_STD * torch.randn(len(has_rows), self.settings.embedding_size)
        return torch.nn.Parameter(values * torch.tensor(has_rows[:, None]))

    def score_at(self, user: Tensor, item: Tensor, time: Tensor) -> Tensor:
        """Score (user, item) pairs for training, at times on the log's clock."""
        raise NotImplementedError

    def forecast(self) -> Snapshots:
        """Return the multiplier of each item's score in lists, as of each snapshot."""
        raise NotImplementedError

    def dot_product(self, user: Tensor, item: Tensor) -> Tensor:
        return (take_rows(self.p, user) * take_rows(self.q, item)).sum(dim=1)

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """Return the BPR loss. A negative sample that did not exist yet is ignored."""
        user = interaction[self.USER_ID]
        negative = interaction[self.NEG_ITEM_ID]
        time = self.time_of(interaction)
        clock_time = time.new_tensor(self._clock.to_clock_time(time.cpu().numpy()))
        positive_score = self.score_at(user, interaction[self.ITEM_ID], clock_time)
        negative_score = self.score_at(user, negative, clock_time)
        existed = self.birth[negative] <= time
        return (existed * softplus(negative_score - positive_score)).mean()

    def penalties(self) -> list[Penalty]:
        return [Penalty([self.p, self.q], self.settings.reg_weight)]

    def train(self, mode: bool = True) -> Self:
        """Switch between training and evaluation. For evaluation, rebuild the array model."""
        if not mode:
            self.arrays()
        return super().train(mode)

    @torch.no_grad()
    def arrays(self) -> dict[str, Floats]:
        """Rebuild the array model from the current parameters, and return its arrays."""
        if self._is_saved:
            return super().arrays()
        forecast = self.forecast()
        arrays = {
            "user_factors": self.p.detach().cpu().numpy().copy(),
            "item_factors": self.q.detach().cpu().numpy().copy(),
            "moments": self._clock.to_calendar_time(forecast.times),
            "forecast": forecast.values.astype(np.float32),
        }
        self.array_model = self.array_class.from_arrays(arrays)
        return arrays


def stage_popularity(events: Events, n_stages: int) -> Snapshots:
    """Cut the log into equally long stages, and return each item's popularity as of their ends.

    An item's popularity is its smoothed count of clicks in the stage, over the top item's.
    """
    stage_ends = np.unique(np.linspace(events.time[0], events.end, n_stages + 1)[1:])
    stage_and_item = stage_ends.searchsorted(events.time) * events.n_items + events.item
    counts = np.bincount(stage_and_item, minlength=len(stage_ends) * events.n_items)
    smoothed = counts.reshape(len(stage_ends), -1) + PSEUDO_COUNT
    return Snapshots(stage_ends, smoothed / smoothed.max(axis=1, keepdims=True))


def next_popularity(popularity: Floats, drift: float) -> Floats:
    """Forecast the (stages, items) popularity m after each stage t: m_t + drift * (m_t - m_t-1).

    No forecast falls below the popularity of an item without clicks.
    """
    change = np.diff(popularity, axis=0, prepend=popularity[:1])
    return np.maximum(popularity + drift * change, popularity.min(axis=1, keepdims=True))


class PDAAdapter(_ScaledMFAdapter):
    """(elu(p_u . q_i) + 1) * (the item's popularity in the row's stage) ** popularity_power"""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        if self._is_saved:
            return
        popularity = stage_popularity(dataset.training_set.events, self.settings.stages)
        self.register_buffer("ends", torch.from_numpy(popularity.times))
        self.register_buffer("popularity", torch.from_numpy(popularity.values).float())

    def score_at(self, user: Tensor, item: Tensor, time: Tensor) -> Tensor:
        stage = torch.searchsorted(self.ends, time).clamp(max=len(self.ends) - 1)
        multiplier = self.popularity[stage, item] ** self.settings.popularity_power
        return (elu(self.dot_product(user, item)) + 1) * multiplier

    def forecast(self) -> Snapshots:
        coming = next_popularity(self.popularity.cpu().numpy(), self.settings.popularity_drift)
        return Snapshots(self.ends.cpu().numpy(), coming**self.settings.popularity_power)


class RecentClicks:
    """Counts an item's clicks before any time, each as 2 ** -(time since / half_life).

    All clicks lie on one axis, in units of log decay, ordered by item and then by time. The items
    lie so far apart that none keeps anything of the one before. So one running sum and one binary
    search serve all items.
    """

    def __init__(self, events: Events, half_life: float) -> None:
        self._start_time = events.time[0]
        self._decay_rate = math.log(2) / half_life
        self._item_spacing = events.span * self._decay_rate + _LOG_DECAY_BETWEEN_ITEMS
        click_coordinates = np.sort(self._coordinate(events.item, events.time))
        self._coordinates = np.concatenate([[-np.inf], click_coordinates])
        self._log_running_sums = np.logaddexp.accumulate(self._coordinates)

    def before(self, item: Ints, time: Floats) -> Floats:
        """Return each item's decayed count of the clicks that came strictly before its time."""
        coordinate = self._coordinate(item, time)
        previous_click = self._coordinates.searchsorted(coordinate) - 1
        return np.exp(self._log_running_sums[previous_click] - coordinate)

    def _coordinate(self, item: Ints, time: Floats) -> Floats:
        """Return where an item at a time lies on the axis that all clicks share."""
        return item * self._item_spacing + (time - self._start_time) * self._decay_rate


class TIDEAdapter(_ScaledMFAdapter):
    """softplus(p_u . q_i) * tanh(quality_i + beta_i * the item's recent clicks)"""

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        if self._is_saved:
            return
        data = dataset.training_set
        events = replace(data.events, weight=None)
        half_life = half_life_in(self.settings) or best_half_life(events, data.horizon)
        half_life = min(half_life, _MAX_HALF_LIFE_IN_SPANS * (events.span or 1))
        self._recent_clicks = RecentClicks(events, half_life)
        self._typical_count = self._recent_clicks.before(events.item, events.time).mean() + 1
        self._snapshot_times = snapshot_times(events)
        self._snapshot_counts = decayed_counts(events, half_life, self._snapshot_times)
        if not (self.settings.conformity and events.span):  # Lists then rank by quality alone.
            self._snapshot_counts = np.zeros_like(self._snapshot_counts)
        self.quality = self._softplus_parameter(self.settings.initial_quality)
        self.beta = self._softplus_parameter(1.0)

    def _softplus_parameter(self, start: float) -> torch.nn.Parameter:
        """Return a parameter for each item whose softplus is `start`."""
        return torch.nn.Parameter(torch.full((self.n_items,), math.log(math.expm1(start))))

    def appeal(self, item: Tensor, recent_clicks: Floats) -> Tensor:
        """Return tanh(quality + conformity), where conformity grows with the recent clicks."""
        relative_clicks = self.beta.new_tensor(recent_clicks / self._typical_count)
        conformity = softplus(take_rows(self.beta, item)) * relative_clicks
        return (softplus(take_rows(self.quality, item)) + conformity).tanh()

    def score_at(self, user: Tensor, item: Tensor, time: Tensor) -> Tensor:
        recent_clicks = self._recent_clicks.before(item.cpu().numpy(), time.cpu().numpy())
        return softplus(self.dot_product(user, item)) * self.appeal(item, recent_clicks)

    def forecast(self) -> Snapshots:
        items = torch.arange(self.n_items, device=self.beta.device)
        appeal = self.appeal(items, self._snapshot_counts)
        return Snapshots(self._snapshot_times, appeal.cpu().numpy())
