"""What the plugin's models share: they know each item's birth, and so its age at any time."""

from functools import cached_property
from typing import Any, ClassVar

import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch.nn.functional import pad

from recbole_dancer.arrays import Array
from recbole_dancer.plugin import fields


class AgeAwareModel(GeneralRecommender):
    dancer_name: ClassVar[str]
    input_type = InputType.POINTWISE

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.TIME = config["TIME_FIELD"]
        self.ranks = config["task"] == "ranking"
        self.scale = None if self.ranks else dataset.scale
        self.register_buffer("birth", dataset.item_feat[fields.ITEM_BIRTH].clone())
        self.register_buffer("inner_edges", torch.from_numpy(dataset.timeline.edges[1:]))
        self.last_time = float(dataset.timeline.last_seen.max())

    def score_rows(
        self, user: torch.Tensor, item: torch.Tensor, age: torch.Tensor, time: torch.Tensor
    ) -> torch.Tensor:
        raise NotImplementedError

    def score_items(self, users: torch.Tensor, ages: torch.Tensor, time: float) -> torch.Tensor:
        """(users, items) scores at one time, when item i is in bin `ages[i]`."""
        raise NotImplementedError

    def arrays(self) -> dict[str, Array]:
        """All that the matching scorer in `serving` needs."""
        raise NotImplementedError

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
        if self.ranks:
            return scores.masked_fill(self.birth[item] > time, -torch.inf)
        return self._within_scale(scores)

    def full_sort_predict(self, interaction: Interaction) -> torch.Tensor:
        return self.score_all(interaction[self.USER_ID], self.time_of(interaction)).view(-1)

    def score_all(self, users: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        """Each item at its age at the user's query time. One not born by then is never offered."""
        items = torch.arange(self.n_items, device=users.device)
        lists = [
            self.score_items(user[None], self.age_bin(items, at), float(at))
            for user, at in zip(users, time, strict=True)
        ]
        return torch.cat(lists).masked_fill_(self.birth > time[:, None], -torch.inf)

    def spread_over_items(self, by_age: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        """From (users, ages) to (users, items): the entry of each item's age, or -inf if unborn.

        In order of birth, the items of one age are neighbours, so no item's age is looked up.
        """
        births, place = self._birth_order
        lower_edges = pad(self.inner_edges, (1, 0)).flip(0)
        ends = torch.searchsorted(births, time[:, None] - lower_edges, right=True)
        runs = pad(pad(ends, (1, 0)), (0, 1), value=self.n_items).diff()
        oldest_first = pad(by_age.flip(1), (0, 1), value=-torch.inf)
        in_order = oldest_first.flatten().repeat_interleave(runs.flatten())
        return in_order.view(len(time), -1).index_select(1, place)

    @cached_property
    def _birth_order(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The births, sorted, and each item's place among them."""
        births, items = self.birth.sort()
        return births, items.argsort()

    def _within_scale(self, scores: torch.Tensor) -> torch.Tensor:
        assert self.scale is not None
        return scores.double().clamp(self.scale.low, self.scale.high)
