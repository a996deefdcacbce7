"""The mean-rating baselines of the paper's Section 8.1."""

from typing import Any

import numpy as np
import torch

from recbole_dancer.arrays import Array, Floats
from recbole_dancer.factors.rows import Rows
from recbole_dancer.models.averages import item_age_means, item_means
from recbole_dancer.plugin.models.base import AgeAwareModel


class Avg(AgeAwareModel):
    """The item's mean training rating."""

    dancer_name = "Avg"

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.register_buffer("means", torch.from_numpy(self.table(dataset.rating_rows())))

    @staticmethod
    def table(rows: Rows) -> Floats:
        return np.tile(item_means(rows)[:, None], rows.n_ages)

    def score_rows(
        self, user: torch.Tensor, item: torch.Tensor, age: torch.Tensor, time: torch.Tensor
    ) -> torch.Tensor:
        return self.means[item, age]

    def score_items(self, users: torch.Tensor, ages: torch.Tensor, time: float) -> torch.Tensor:
        return self.means.gather(1, ages[:, None]).T.repeat(len(users), 1)

    def arrays(self) -> dict[str, Array]:
        return {"means": self.means.cpu().numpy()}


class TAvg(Avg):
    """The item's mean training rating at that age."""

    dancer_name = "T-Avg"
    table = staticmethod(item_age_means)
