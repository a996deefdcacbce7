"""BayesTMTF as a RecBole model. docs/bayes.md describes it."""

from typing import Any

import torch

from recbole_dancer.arrays import Array
from recbole_dancer.models.bayes import posterior
from recbole_dancer.plugin.models.base import AgeAwareModel


class BayesTMTF(AgeAwareModel):
    """The posterior mean of TMTF with implicit feedback and calendar terms."""

    dancer_name = "BayesTMTF"

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.posterior: dict[str, Array] = {}  # filled by the trainer
        self.other_parameter_name = ["posterior"]

    def score_rows(
        self, user: torch.Tensor, item: torch.Tensor, age: torch.Tensor, time: torch.Tensor
    ) -> torch.Tensor:
        if not self.posterior:  # RecBole traces one prediction before it trains
            return torch.zeros_like(time)
        columns = (column.cpu().numpy() for column in (user, item, age, time))
        return torch.from_numpy(posterior.predict_mean(self.posterior, *columns)).to(user.device)

    def score_items(self, users: torch.Tensor, ages: torch.Tensor, time: float) -> torch.Tensor:
        scores = posterior.score_all(self.posterior, users.cpu().numpy(), ages.cpu().numpy(), time)
        return torch.from_numpy(scores).to(users.device)

    def arrays(self) -> dict[str, Array]:
        return self.posterior
