"""The one adapter that makes a RecBole model of an array model."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch.nn.functional import pad

from recbole_dancer.arrays import Array
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.models.abilities import train_in_steps
from recbole_dancer.models.contract import Model
from recbole_dancer.models.migrations import migrate_state
from recbole_dancer.models.training_set import TrainingSet
from recbole_dancer.plugin.data import fields


class Penalty(NamedTuple):
    """An L2 penalty on some parameters, with its weight on the scale of a loss summed over rows."""

    parameters: list[torch.Tensor]
    weight: float


class ArrayAdapter(GeneralRecommender):
    """It knows each item's birth, and so its age at any time."""

    array_class: ClassVar[type[Model]]
    input_type = InputType.POINTWISE
    applies_weights = True
    trains_by_gradient = False

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.TIME = config["TIME_FIELD"]
        spec, values = self.array_class.description, config.final_config_dict
        self.settings = spec.model_settings(values)
        rates = config["task"] == "rating" and spec.predicts_labels
        self.scale = dataset.scale if rates else None
        self.register_buffer("birth", dataset.item_feat[fields.ITEM_BIRTH].clone())
        self.register_buffer("inner_edges", torch.from_numpy(dataset.timeline.edges[1:]))
        self.last_time = float(dataset.timeline.last_seen.max())
        self.array_model = self.array_class()

    def epochs(self, data: TrainingSet) -> Iterator[float]:
        return train_in_steps(self.array_model, data, self.settings)

    def arrays(self) -> dict[str, Array]:
        """The state from which the array class scores as this does."""
        return self.array_model.to_arrays()

    def score_rows(
        self, user: torch.Tensor, item: torch.Tensor, age: torch.Tensor, time: torch.Tensor
    ) -> torch.Tensor:
        if self.array_model.state is None:  # RecBole traces one prediction before it trains
            return torch.zeros_like(time)
        columns = (column.cpu().numpy() for column in (user, item, age, time))
        return torch.tensor(self.array_model.predict(*columns), device=user.device).double()

    def age_bin(self, item: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        return torch.bucketize(time - self.birth[item], self.inner_edges, right=True)

    def time_of(self, interaction: Interaction) -> torch.Tensor:
        for field in (self.TIME, fields.QUERY_TIME):
            if field in interaction:
                return interaction[field]
        return self.birth.new_full((len(interaction[self.USER_ID]),), self.last_time)

    def predict(self, interaction: Interaction) -> torch.Tensor:
        item, time = interaction[self.ITEM_ID], self.time_of(interaction)
        scores = self.score_rows(interaction[self.USER_ID], item, self.age_bin(item, time), time)
        if self.scale is None:
            return scores.masked_fill(self.birth[item] > time, -torch.inf)
        # A loss in a subclass needs the ratings' own single precision.
        return (scores if self.training else scores.double()).clamp(self.scale.low, self.scale.high)

    def full_sort_predict(self, interaction: Interaction) -> torch.Tensor:
        """Each item is scored at its age at the query's time. One not born by then gets -inf."""
        if type(self).predict is not ArrayAdapter.predict:
            raise NotImplementedError  # so that RecBole ranks by the subclass's `predict`
        time, edges = self.time_of(interaction), pad(self.inner_edges, (1, 0))
        queries = Queries(
            users=interaction[self.USER_ID].cpu().numpy(),
            times=time.cpu().numpy(),
            is_real_time=np.zeros(len(time), bool),
            n_fitted_users=self.n_users,
            item_births=self.birth.cpu().numpy(),
            age_edges=edges.cpu().numpy(),
        )
        model = self.array_class.from_arrays(self.arrays())
        scores = model.score(queries, EventStore.empty(self.n_items))
        lists = torch.tensor(scores[:, : self.n_items], device=time.device)  # the log's items alone
        return lists.masked_fill_(self.birth > time[:, None], -torch.inf).view(-1)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *more: Any) -> None:
        """The array model's state rides in torch's, so checkpoints and early stopping keep it."""
        super()._save_to_state_dict(destination, prefix, *more)
        for name, values in self.array_model.to_arrays().items():
            destination[prefix + name] = torch.from_numpy(
                np.require(values, requirements=["C", "W"])
            )

    def _load_from_state_dict(self, tensors: dict[str, Any], prefix: str, *more: Any) -> None:
        own = {*self._parameters, *self._buffers, *self._modules}
        names = [key.removeprefix(prefix) for key in tensors if key.startswith(prefix)]
        arrays = {
            name: tensors.pop(prefix + name).cpu().numpy()
            for name in names
            if name.partition(".")[0] not in own
        }
        self.array_model = self.array_class.from_arrays(
            migrate_state(self.array_class.name, arrays)
        )
        super()._load_from_state_dict(tensors, prefix, *more)
