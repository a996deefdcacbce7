"""The paper's factor models as RecBole models, for ratings or for clicks.

Their parameters are torch tensors, which either Adam or the ALS solver fills in. The score
functions are in `dancer/scores.py`, and serve both.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from recbole_dancer.arrays import Array, Floats
from recbole_dancer.dancer.rating_models.factors import FactorModel
from recbole_dancer.dancer.scores import LOG_LOSS_SCALE, FactorParameters
from recbole_dancer.data.state import flatten
from recbole_dancer.models.training_set import TrainingSet
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.models.adapter import ArrayAdapter, Penalty


class Cells(NamedTuple):
    """Parallel index tensors of (user, item, age bin) cells."""

    user: Tensor
    item: Tensor
    age: Tensor


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`. Unlike indexing, this has a deterministic gradient on a CPU."""
    return table.index_select(0, rows)


class FactorAdapter(ArrayAdapter):
    """The RecBole class behind MF, TMF, TTF, TTF++ and TMTF."""

    array_class: ClassVar[type[FactorModel]]

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.RATING = config["RATING_FIELD"]
        self.LABEL = config["LABEL_FIELD"]
        self.score_function = self.array_class.score_function
        self.trains_by_gradient = self.settings.solver != "als"
        theta = self.array_class.initial_parameters(
            dataset.training_set, self.settings, predicts_ratings=bool(self.scale)
        )
        self.uses_log_loss = theta.logistic is not None
        initial = flatten(theta)
        self._theta_names = list(initial)
        for name, values in initial.items():
            if name in self.score_function.learned_parameters:
                self.register_parameter(name, torch.nn.Parameter(torch.from_numpy(values)))
            else:
                self.register_buffer(name, torch.from_numpy(values))
        self.register_buffer("age_correction", torch.zeros_like(self.age_offsets.detach()))

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """Return the batch's mean weighted loss (Equations 3, 4 and 8), without the penalty."""
        if self.scale is not None:
            predicted = self.raw_scores(self.cells_of(interaction))
            error = self.error(predicted, interaction[self.RATING])
            return (interaction[fields.WEIGHT] * error).mean()
        if self.settings.loss_type == "BPR":
            return self._pairwise_click_loss(interaction)
        return self._pointwise_click_loss(interaction)

    def _pairwise_click_loss(self, interaction: Interaction) -> Tensor:
        """Return the weighted BPR loss. A negative sample that did not exist yet is ignored."""
        negative = interaction[self.NEG_ITEM_ID]
        existed = self.birth[negative] <= self.time_of(interaction)
        negative_score = self._scores_at_row_time(interaction, negative)
        positive_score = self._scores_at_row_time(interaction, interaction[self.ITEM_ID])
        weight = interaction[fields.WEIGHT] * existed
        return (weight * softplus(negative_score - positive_score)).mean()

    def _pointwise_click_loss(self, interaction: Interaction) -> Tensor:
        """Return the log loss. Clicks are weighted, and negatives count 1 if they existed then."""
        item = interaction[self.ITEM_ID]
        label = interaction[self.LABEL]
        existed = self.birth[item] <= self.time_of(interaction)
        weight = torch.where(label > 0, interaction[fields.WEIGHT], existed.float())
        score = self._scores_at_row_time(interaction, item)
        return binary_cross_entropy_with_logits(score, label, weight)

    def _scores_at_row_time(self, interaction: Interaction, item: Tensor) -> Tensor:
        """Score one item for each row's user, at the age that the item had at the row's time."""
        age = self.age_bin(item, self.time_of(interaction))
        return self.raw_scores(Cells(interaction[self.USER_ID], item, age))

    def error(self, score: Tensor, rating: Tensor) -> Tensor:
        """Return each row's squared error, or on labels its log loss."""
        if self.uses_log_loss:
            return softplus(score) - rating * score
        return (score - rating).square()

    def penalties(self) -> list[Penalty]:
        """Return the L2 penalties of Equation 11, which spare the global offset."""
        return self.penalties_on(
            vars(self.theta()), self.settings.reg_weight, self.settings.offset_reg
        )

    def penalties_on(
        self, theta: Mapping[str, Tensor], factor_reg: float, offset_reg: float
    ) -> list[Penalty]:
        """Return one L2 penalty for the factors among these parameters, and one for the offsets."""
        scale = LOG_LOSS_SCALE if self.uses_log_loss else 1
        learned = self.score_function.learned_parameters
        factors = [theta[name] for name in learned if name.endswith("factors")]
        offsets = [theta[name] for name in learned if name.endswith("offsets")]
        return [Penalty(factors, factor_reg / scale), Penalty(offsets, offset_reg / scale)]

    def cells_of(self, interaction: Interaction) -> Cells:
        """Return the user, the item and the age bin of each row of a batch."""
        return Cells(
            interaction[self.USER_ID], interaction[self.ITEM_ID], interaction[fields.AGE_BIN]
        )

    def raw_scores(self, cells: Cells, theta: FactorParameters | None = None) -> Tensor:
        """Score cells as training does, with no sigmoid and no age correction.

        `theta` replaces the model's own parameters.
        """
        if theta is None:
            theta = self.theta()
        return self.score_function.score(theta, cells.user, cells.item, cells.age, take_rows)

    def score_rows(self, user: Tensor, item: Tensor, age: Tensor, time: Tensor) -> Tensor:
        theta = self.theta(with_age_correction=True)
        return theta.to_predictions(self.raw_scores(Cells(user, item, age), theta), user, item)

    def theta(self, with_age_correction: bool = False) -> FactorParameters:
        """Return the model's tensors. Predictions get the age correction; losses do not."""
        theta = FactorParameters(**{name: getattr(self, name) for name in self._theta_names})
        if with_age_correction:
            theta.age_offsets = theta.age_offsets + self.age_correction
        return theta

    def epochs(self, data: TrainingSet) -> Iterator[float]:
        """Run ALS from the current parameters, copy each sweep's result in, and yield its loss."""
        als_model = self.array_class.from_arrays(self.arrays())
        self.age_correction.zero_()  # The solver's age offsets will include the correction.
        for loss in als_model.epochs(data, self.settings):
            self.assign(als_model.to_arrays())
            yield loss

    def arrays(self) -> dict[str, Array]:
        theta = self.theta(with_age_correction=True)
        return {
            name: getattr(theta, name).detach().cpu().numpy().copy() for name in self._theta_names
        }

    @torch.no_grad()
    def assign(self, arrays: Mapping[str, Floats]) -> None:
        """Copy these arrays into the model's tensors of the same names."""
        for name, values in arrays.items():
            getattr(self, name).copy_(torch.from_numpy(values))
