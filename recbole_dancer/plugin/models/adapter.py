"""The adapter that makes a RecBole model of one of our models, which work on NumPy arrays."""

from collections.abc import Collection, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor
from torch.nn.functional import pad

from recbole_dancer.arrays import Array
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.periods import Binning
from recbole_dancer.models.abilities import train_in_steps
from recbole_dancer.models.contract import Model
from recbole_dancer.models.migrations import migrate_state
from recbole_dancer.models.training_set import TrainingSet
from recbole_dancer.plugin.data import fields


class Penalty(NamedTuple):
    """An L2 penalty on some parameters, with its weight on the scale of a loss summed over rows."""

    parameters: list[Tensor]
    weight: float


def is_unchanged_adapter(model: type) -> bool:
    """Return whether this is the RecBole class of one of our models, and not a subclass of it."""
    return "array_class" in vars(model)


class ArrayAdapter(GeneralRecommender):
    """A RecBole model that wraps `array_model`, an instance of our model class `array_class`.

    It knows each item's birth and each user's first time, and so the period of any row or query.
    """

    array_class: ClassVar[type[Model]]
    input_type = InputType.POINTWISE
    applies_weights = True
    trains_by_gradient = False
    builtin_parameters: Collection[str] = ()  # The attributes that hold this package's parameters.
    penalty_scale = 1.0  # Multiplies every penalty, for a loss on another scale than squared error.

    @classmethod
    def overrides(cls, method: str) -> bool:
        """Return whether this is a user's subclass that has its own version of a method."""
        ours = next(ancestor for ancestor in cls.__mro__ if is_unchanged_adapter(ancestor))
        return getattr(cls, method, None) is not getattr(ours, method, None)

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        description = self.array_class.description
        self.TIME = config["TIME_FIELD"]
        self.settings = description.model_settings(config.final_config_dict)
        predicts_ratings = config["task"] == "rating" and description.predicts_labels
        self.scale = dataset.scale if predicts_ratings else None
        self.register_buffer("birth", dataset.item_feat[fields.ITEM_BIRTH].clone())
        # The lower edges of the bins in seconds, but for the first bin's 0.
        self.register_buffer("inner_edges", torch.from_numpy(dataset.timeline.edges[1:]))
        self.n_periods = len(dataset.timeline.bins)
        self.axis = dataset.timeline.axis
        self.user_first_seen = dataset.user_feat[fields.USER_FIRST_SEEN].numpy()
        self.last_time = float(dataset.timeline.last_seen.max())
        self.array_model = self.array_class()

    def predict(self, interaction: Interaction) -> Tensor:
        """Return each row's rating, or its ranking score, which is -inf before the item's birth."""
        user = interaction[self.USER_ID]
        item = interaction[self.ITEM_ID]
        time = self.time_of(interaction)
        has_time = self.TIME in interaction or fields.QUERY_TIME in interaction
        if fields.PERIOD in interaction and not has_time:
            period = interaction[fields.PERIOD]
        else:
            period = self.period_at(user, item, time)
        scores = self.score_rows(user, item, period, time)
        if self.scale is None:
            return scores.masked_fill(self.birth[item] > time, -torch.inf)
        if not self.training:  # In training, a subclass's loss needs the ratings' own float32.
            scores = scores.double()
        return scores.clamp(self.scale.low, self.scale.high)

    def full_sort_predict(self, interaction: Interaction) -> Tensor:
        """Return flattened (users, items) scores at each query's time. Unborn items get -inf."""
        if self.overrides("predict"):
            raise NotImplementedError  # RecBole then ranks by the subclass's own `predict`.
        time = self.time_of(interaction)
        scores = self.score_all_items(interaction[self.USER_ID], time)
        return scores.masked_fill_(self.birth > time[:, None], -torch.inf).view(-1)

    def score_all_items(self, user: Tensor, time: Tensor) -> Tensor:
        """Return the (users, items) scores at each user's time, neither clipped nor masked."""
        queries = Queries(
            users=user.cpu().numpy(),
            times=time.cpu().numpy(),
            is_real_time=np.zeros(len(time), dtype=bool),
            user_first_seen=self.user_first_seen,
            item_births=self.birth.cpu().numpy(),
            binning=self.binning,
        )
        model = self.array_class.from_arrays(self.arrays())
        all_scores = model.score(queries, EventStore.empty(self.n_items))
        # RecBole does not know the items that are only in a catalogue.
        return torch.tensor(all_scores[:, : self.n_items], device=time.device)

    def added_parameters(self) -> dict[str, Tensor]:
        """Return the trainable parameters that a user's subclass has added, by their names."""
        return {
            name: parameter
            for name, parameter in self.named_parameters()
            if parameter.requires_grad and name.partition(".")[0] not in self.builtin_parameters
        }

    def epochs(self, data: TrainingSet) -> Iterator[float]:
        """Train by the model's own solver, and yield the loss of each epoch."""
        return train_in_steps(self.array_model, data, self.settings)

    def arrays(self) -> dict[str, Array]:
        """Return the arrays from which `array_class` scores as this module now does."""
        return self.array_model.to_arrays()

    def score_rows(self, user: Tensor, item: Tensor, period: Tensor, time: Tensor) -> Tensor:
        """Return the model's score for each row, neither clipped nor masked."""
        if self.array_model.state is None:  # RecBole traces one prediction before it trains.
            return torch.zeros_like(time)
        columns = [column.cpu().numpy() for column in (user, item, period, time)]
        return torch.tensor(self.array_model.predict(*columns), device=user.device).double()

    @property
    def binning(self) -> Binning:
        return Binning(self.axis, pad(self.inner_edges, (1, 0)).cpu().numpy())

    def period_at(self, user: Tensor, item: Tensor, time: Tensor) -> Tensor:
        """Return the period of each (user, item, time), from 0. The arguments broadcast."""
        birth = self.birth[item].cpu().numpy()
        first_seen = self.user_first_seen[user.cpu().numpy()]
        bins = self.binning.bin_of(time.cpu().numpy(), birth, first_seen)
        return torch.as_tensor(bins, device=item.device).long()

    def time_of(self, interaction: Interaction) -> Tensor:
        """Return each row's timestamp, or else its query time, or else the end of the log."""
        for field in (self.TIME, fields.QUERY_TIME):
            if field in interaction:
                return interaction[field]
        return self.birth.new_full((len(interaction[self.USER_ID]),), self.last_time)

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Add the wrapped model's arrays to torch's state, which checkpoints then keep."""
        super()._save_to_state_dict(destination, prefix, *args)
        for name, values in self.array_model.to_arrays().items():
            shareable = np.require(values, requirements=["C_CONTIGUOUS", "WRITEABLE"])
            destination[prefix + name] = torch.from_numpy(shareable)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Rebuild the wrapped model from the entries that are not torch's, and load the rest."""
        torch_names = {*self._parameters, *self._buffers, *self._modules}
        arrays = {}
        for key in list(state_dict):
            name = key.removeprefix(prefix)
            if key.startswith(prefix) and name.partition(".")[0] not in torch_names:
                arrays[name] = state_dict.pop(key).cpu().numpy()
        current_arrays = migrate_state(self.array_class.name, arrays)
        self.array_model = self.array_class.from_arrays(current_arrays)
        super()._load_from_state_dict(state_dict, prefix, *args)
