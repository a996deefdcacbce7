"""What the paper's models share as RecBole classes: the loss, the penalties and the predictions.

All of them are built on `forward`, which each model defines in `paper.py`. ALS and the arrays that
are served use its NumPy twin, in `dancer/scores.py`, and so only where `forward` is unchanged.
"""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from recbole.config import Config
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from recbole_dancer.arrays import Array, Floats
from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.dancer.rating_models.factors import FactorModel, uses_log_loss
from recbole_dancer.dancer.scores import LOG_LOSS_SCALE, sigmoid
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.training_set import TrainingSet
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.models.adapter import ArrayAdapter, Penalty

_PAIRS_PER_BLOCK = 1 << 14  # So many rows of factors stay in the processor's cache.
_MIN_PROBABILITY = 1e-6


class Cells(NamedTuple):
    """Parallel index tensors of (user, item, period) cells."""

    user: Tensor
    item: Tensor
    period: Tensor


def take_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return `table[rows]`. Unlike indexing, this has a deterministic gradient on a CPU."""
    return table.index_select(0, rows)


class FactorRecommender(ArrayAdapter):
    """A RecBole model that trains and predicts by `forward(user, item, period)`.

    On ratings, `forward` gives the rating. On labels it gives the log odds, and on clicks a score
    to rank by.
    """

    array_class: ClassVar[type[FactorModel]]

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.RATING = config["RATING_FIELD"]
        self.LABEL = config["LABEL_FIELD"]
        self.embedding_size = self.settings.embedding_size
        self.trains_by_gradient = self.settings.solver != "als"
        score_function = self.array_class.score_function
        self.builtin_parameters = score_function.learned_parameters

        predicts_ratings = self.scale is not None
        self.uses_log_loss = predicts_ratings and uses_log_loss(
            dataset.has_labels, self.settings.loss_type, loss_named(config["debias"])
        )
        if self.uses_log_loss:
            self.penalty_scale = 1 / LOG_LOSS_SCALE
        # Without offsets there is nothing to say of an unseen id, so the item's mean stands in.
        self._falls_back_on_means = predicts_ratings and not score_function.has_offsets
        if self._falls_back_on_means:
            self.register_buffer("user_known", torch.zeros(self.n_users))
            self.register_buffer("item_known", torch.zeros(self.n_items))
            self.register_buffer("item_means", torch.zeros(self.n_items))
        self.register_buffer("age_correction", torch.zeros(self.n_periods))

    def init_parameters(self, dataset: Any) -> None:
        """Start from small random factors whose scores are near the mean rating."""
        data = dataset.training_set
        if data is None:  # The model was saved, and its values are about to be loaded.
            return
        theta = self.array_class.initial_parameters(data, self.settings, self.scale is not None)
        self.assign({name: getattr(theta, name) for name in self._fitted_names})

    def forward(self, user: Tensor, item: Tensor, period: Tensor) -> Tensor:
        """Return the score of each (user, item, period) row. All four have the shape (rows,)."""
        raise NotImplementedError

    # Training

    def calculate_loss(self, interaction: Interaction) -> Tensor:
        """Return the batch's mean weighted loss (Equations 3, 4 and 8), without the penalty."""
        if self.scale is not None:
            score = self._training_scores(interaction, self.cells_of(interaction))
            error = self.error(score, interaction[self.RATING])
            return (interaction[fields.WEIGHT] * error).mean()
        if self.settings.loss_type == "BPR":
            return self._pairwise_click_loss(interaction)
        return self._pointwise_click_loss(interaction)

    def error(self, score: Tensor, rating: Tensor) -> Tensor:
        """Return each row's squared error, or on labels its log loss."""
        if self.uses_log_loss:
            return softplus(score) - rating * score
        return (score - rating).square()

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
        """Score one item for each row's user, in the period that it was in at the row's time."""
        user = interaction[self.USER_ID]
        period = self.period_at(user, item, self.time_of(interaction))
        return self._training_scores(interaction, Cells(user, item, period))

    def _training_scores(self, interaction: Interaction, cells: Cells) -> Tensor:
        """Return the scores that the loss fits, for one cell in each row of a batch.

        They come from `forward`. If a subclass adds parameters and leaves `forward` as it is, only
        its `predict` can be using them, so they come from that.
        """
        if self.overrides("forward") or not self.added_parameters():
            return self.score_cells(cells)
        cell_fields = {self.ITEM_ID: cells.item, fields.PERIOD: cells.period}
        predicted = self.predict(Interaction(interaction.interaction | cell_fields))
        if self.uses_log_loss:
            return predicted.logit(_MIN_PROBABILITY)
        return predicted.masked_fill(predicted.isneginf(), 0)  # An unborn item has no weight.

    def penalties(self) -> list[Penalty]:
        """Return the L2 penalties of Equation 11, which spare the global offset."""
        parameters = dict(self.named_parameters())
        return self.penalties_on(parameters, self.settings.reg_weight, self.settings.offset_reg)

    def penalties_on(
        self, parameters: Mapping[str, Tensor], factor_reg: float, offset_reg: float
    ) -> list[Penalty]:
        """Return one L2 penalty for the factors among these parameters, and one for the offsets."""
        names = self.array_class.score_function.learned_parameters
        factors = [parameters[name] for name in names if name.endswith("factors")]
        offsets = [parameters[name] for name in names if name.endswith("offsets")]
        return [Penalty(factors, factor_reg), Penalty(offsets, offset_reg)]

    def cells_of(self, interaction: Interaction) -> Cells:
        """Return the user, the item and the period of each row of a batch."""
        return Cells(
            interaction[self.USER_ID], interaction[self.ITEM_ID], interaction[fields.PERIOD]
        )

    def score_cells(self, cells: Cells) -> Tensor:
        """Call `forward`, and refuse a result that would broadcast against the ratings."""
        scores = self(*cells)
        if not torch.is_tensor(scores) or scores.shape != cells.user.shape:
            found = tuple(scores.shape) if torch.is_tensor(scores) else type(scores).__name__
            raise SettingsError(
                f"{type(self).__name__}.forward must return a tensor with one score for each row, "
                f"of shape {tuple(cells.user.shape)}. It returns {found}."
            )
        return scores

    # Prediction

    def score_rows(self, user: Tensor, item: Tensor, period: Tensor, time: Tensor) -> Tensor:
        """Return `forward` plus the age correction, as a rating, a probability or a score."""
        scores = self.score_cells(Cells(user, item, period)) + self.age_correction[period]
        if self.uses_log_loss:
            scores = sigmoid(scores)
        if not self._falls_back_on_means:
            return scores
        both_known = self.user_known[user] * self.item_known[item]
        return both_known * scores + (1 - both_known) * self.item_means[item]

    def score_all_items(self, user: Tensor, time: Tensor) -> Tensor:
        """Return the (users, items) scores. The paper's own equations are one matrix product."""
        if not (self.overrides("forward") or self.overrides("score_rows")):
            return super().score_all_items(user, time)
        blocks = []
        n_pairs = len(user) * self.n_items
        for start in range(0, n_pairs, _PAIRS_PER_BLOCK):
            pair = torch.arange(start, min(start + _PAIRS_PER_BLOCK, n_pairs), device=user.device)
            query = pair // self.n_items
            item = pair % self.n_items
            period = self.period_at(user[query], item, time[query])
            blocks.append(self.score_rows(user[query], item, period, time[query]))
        return torch.cat(blocks).view(len(user), self.n_items)

    # The same model as arrays, for ALS and for serving without torch

    def epochs(self, data: TrainingSet) -> Iterator[float]:
        """Run ALS from the current parameters, copy each sweep's result in, and yield its loss."""
        als_model = self.array_class.from_arrays(self.arrays())
        self.age_correction.zero_()
        for loss in als_model.epochs(data, self.settings):
            arrays = als_model.to_arrays()
            self.assign({name: arrays[name] for name in self._fitted_names})
            # The solver's age offsets include the correction, and for some models nothing else.
            if "age_offsets" not in self._fitted_names:
                self.assign({"age_correction": arrays["age_offsets"]})
            yield loss

    def arrays(self) -> dict[str, Array]:
        """Return the model as `FactorParameters`, with the age correction in the age offsets."""
        arrays = self._neutral_arrays()
        for name in self._fitted_names:
            arrays[name] = getattr(self, name).detach().cpu().numpy().copy()
        arrays["age_offsets"] += self.age_correction.cpu().numpy()
        return arrays

    @torch.no_grad()
    def assign(self, arrays: Mapping[str, Floats]) -> None:
        """Copy these arrays into the model's tensors of the same names."""
        for name, values in arrays.items():
            getattr(self, name).copy_(torch.from_numpy(values))

    @property
    def _fitted_names(self) -> list[str]:
        """The fields of `FactorParameters` that this model has as tensors."""
        names = self.array_class.score_function.learned_parameters
        if self._falls_back_on_means:
            names += ["user_known", "item_known", "item_means"]
        return names

    def _neutral_arrays(self) -> dict[str, Array]:
        """Return the fields of `FactorParameters` that stand for terms which a model may lack."""
        arrays = {
            "age_factors": np.zeros((self.n_periods, self.embedding_size), np.float32),
            "user_offsets": np.zeros(self.n_users, np.float32),
            "item_offsets": np.zeros(self.n_items, np.float32),
            "age_offsets": np.zeros(self.n_periods, np.float32),
            "offset": np.zeros(1, np.float32),
        }
        if self.uses_log_loss:
            arrays["logistic"] = np.ones(1, np.float32)
        return arrays

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Load torch's state. In earlier releases it also held the terms that the model lacks."""
        for name in self._neutral_arrays():
            if hasattr(self, name) or prefix + name not in state_dict:
                continue
            stored = state_dict.pop(prefix + name)
            if name == "age_offsets":  # ALS left the age correction there.
                correction = prefix + "age_correction"
                state_dict[correction] = state_dict[correction] + stored
        torch.nn.Module._load_from_state_dict(self, state_dict, prefix, *args)
