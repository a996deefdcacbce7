"""The factor models as torch parameters, so that Adam can train them, for ratings or clicks."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from recbole.data.interaction import Interaction
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from recbole_dancer.arrays import Array, Floats
from recbole_dancer.dancer import scores
from recbole_dancer.dancer.rating_models.factors import FactorModel
from recbole_dancer.models.training_set import TrainingSet
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.models.adapter import ArrayAdapter


def take(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return table.index_select(0, rows)  # unlike indexing, on a CPU its gradient is deterministic


class FactorAdapter(ArrayAdapter):
    array_class: ClassVar[type[FactorModel]]

    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.form = self.array_class.form
        self.RATING, self.LABEL = config["RATING_FIELD"], config["LABEL_FIELD"]
        self.pairwise = self.settings.loss_type == "BPR"
        self.by_gradient = self.settings.solver != "als"
        theta = self.array_class.start(dataset.training_set, self.settings, bool(self.scale))
        self._names, self.logistic_loss = list(theta), "logistic" in theta
        for name, values in theta.items():
            if name in self.form.learned:
                self.register_parameter(name, torch.nn.Parameter(torch.from_numpy(values)))
            else:
                self.register_buffer(name, torch.from_numpy(values))
        self.register_buffer("age_correction", torch.zeros_like(self.age_offsets.detach()))

    def epochs(self, data: TrainingSet) -> Iterator[float]:
        solving = self.array_class(self.arrays())
        self.age_correction.zero_()  # its state has the correction in the offsets
        for loss in solving.epochs(data, self.settings):
            self.assign(solving.state)
            yield loss

    def theta(self, corrected: bool = False) -> dict[str, torch.Tensor]:
        """The age correction shifts predictions; training never sees it."""
        theta = {name: getattr(self, name) for name in self._names}
        if corrected:
            theta["age_offsets"] = theta["age_offsets"] + self.age_correction
        return theta

    def arrays(self) -> dict[str, Array]:
        return {k: v.detach().cpu().numpy().copy() for k, v in self.theta(corrected=True).items()}

    @torch.no_grad()
    def assign(self, arrays: Mapping[str, Floats]) -> None:
        for name, values in arrays.items():
            getattr(self, name).copy_(torch.from_numpy(values))

    def error(self, score: torch.Tensor, rating: torch.Tensor) -> torch.Tensor:
        """Each row's squared error, or on labels its log loss."""
        return softplus(score) - rating * score if self.logistic_loss else (score - rating).square()

    def penalties(self) -> list[tuple[list[torch.Tensor], float]]:
        """Equation 11's, which spares the global offset."""
        return self.penalised(self.theta(), self.settings.reg_weight, self.settings.offset_reg)

    def penalised(
        self, theta: Mapping[str, torch.Tensor], reg: float, offset_reg: float
    ) -> list[tuple[list[torch.Tensor], float]]:
        scale = scores.LOG_LOSS_SCALE if self.logistic_loss else 1
        return [
            ([theta[name] for name in self.form.learned if name.endswith(kind)], weight / scale)
            for kind, weight in (("factors", reg), ("offsets", offset_reg))
        ]

    def calculate_loss(self, interaction: Interaction) -> torch.Tensor:
        """The batch's mean weighted loss (Equations 3, 4 and 8). The trainer adds the penalty."""
        user, item = interaction[self.USER_ID], interaction[self.ITEM_ID]
        weight, theta = interaction[fields.WEIGHT], self.theta()
        if self.scale is not None:
            predicted = scores.score(
                self.form, theta, user, item, interaction[fields.AGE_BIN], take
            )
            return (weight * self.error(predicted, interaction[self.RATING])).mean()
        time = self.time_of(interaction)

        def score(items: torch.Tensor) -> torch.Tensor:
            return scores.score(self.form, theta, user, items, self.age_bin(items, time), take)

        # A sampled item that did not exist yet says nothing against it.
        if self.pairwise:
            other = interaction[self.NEG_ITEM_ID]
            return (
                weight * (self.birth[other] <= time) * softplus(score(other) - score(item))
            ).mean()
        clicked = interaction[self.LABEL]
        weight = torch.where(clicked > 0, weight, (self.birth[item] <= time).float())
        return binary_cross_entropy_with_logits(score(item), clicked, weight)

    def score_rows(
        self, user: torch.Tensor, item: torch.Tensor, age: torch.Tensor, time: torch.Tensor
    ) -> torch.Tensor:
        theta = self.theta(corrected=True)
        values = scores.score(self.form, theta, user, item, age, take)
        return scores.finished(theta, values, user, item)
