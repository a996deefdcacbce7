"""The factor models as torch parameters, so that Adam can train them, for ratings or clicks."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

import torch
from recbole.data.interaction import Interaction
from torch.nn.functional import binary_cross_entropy_with_logits, pad, softplus

from recbole_dancer.arrays import Array, Floats
from recbole_dancer.debiasing.training_set import TrainingSet
from recbole_dancer.models.factors import FactorModel
from recbole_dancer.plugin import fields
from recbole_dancer.plugin.adapter import ArrayAdapter
from recbole_dancer.solvers import scores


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

    def score_items(self, users: torch.Tensor, ages: torch.Tensor, time: float) -> torch.Tensor:
        theta, items = self.theta(corrected=True), torch.arange(self.n_items, device=users.device)
        values = scores.score_all(self.form, theta, users, items, ages, take)
        return scores.finished(theta, values, users[:, None], items)

    def score_all(self, users: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        """Where age only adds a term that is the same for all items, one product serves."""
        if (
            self.form.age_factors == "multiply"
            or "item_means" in self._names
            or self.logistic_loss
            or self._scores_otherwise
        ):
            return super().score_all(users, time)
        theta = self.theta(corrected=True)
        ages = torch.arange(len(self.age_correction), device=users.device)
        # The padding item's own terms are zero, which leaves those of the user and the age.
        by_age = scores.score_all(self.form, theta, users, torch.zeros_like(ages), ages, take)
        values = self._spread_over_items(by_age, time).add_(self.item_offsets)
        return values.addmm_(take(self.user_factors, users), self.item_factors.T)

    @property
    def _scores_otherwise(self) -> bool:
        return type(self).score_items is not FactorAdapter.score_items

    def _spread_over_items(self, by_age: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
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
