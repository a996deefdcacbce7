"""The paper's five factor models, for ratings and for clicks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import InputType
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from recbole_dancer.arrays import Array, Floats
from recbole_dancer.factors import scores
from recbole_dancer.models.averages import item_means
from recbole_dancer.plugin import fields
from recbole_dancer.plugin.models.base import AgeAwareModel


def _take(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return table.index_select(0, rows)  # unlike indexing, its gradient is deterministic


class FactorModel(AgeAwareModel):
    def __init__(self, config: Any, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.form = scores.FORMS[self.dancer_name]
        self.RATING, self.LABEL = config["RATING_FIELD"], config["LABEL_FIELD"]
        self.pairwise = config["MODEL_INPUT_TYPE"] == InputType.PAIRWISE
        n_ages, feat = len(dataset.timeline.bins), dataset.inter_feat
        user_known = np.bincount(feat[self.USER_ID], minlength=self.n_users) > 0
        item_known = np.bincount(feat[self.ITEM_ID], minlength=self.n_items) > 0
        rows = None if self.ranks else dataset.rating_rows()
        theta = scores.initial_parameters(
            self.form, user_known, item_known, n_ages, config["embedding_size"],
            mean=rows.mean if rows else 0.0, seed=config["seed"],
        )  # fmt: skip
        self.falls_back = rows is not None and not self.form.offsets
        if rows is not None and self.falls_back:
            extra = {
                "user_known": user_known,
                "item_known": item_known,
                "item_means": item_means(rows),
            }
            theta.update({name: values.astype(np.float32) for name, values in extra.items()})
        self._names = list(theta)
        for name, values in theta.items():
            if name in self.form.learned:
                self.register_parameter(name, torch.nn.Parameter(torch.from_numpy(values)))
            else:
                self.register_buffer(name, torch.from_numpy(values))
        self.register_buffer("age_correction", torch.zeros(n_ages))

    def theta(self, corrected: bool = False) -> dict[str, torch.Tensor]:
        """The age correction shifts predictions; training never sees it."""
        theta = {name: getattr(self, name) for name in self._names}
        if corrected:
            theta["age_offsets"] = theta["age_offsets"] + self.age_correction
        return theta

    def arrays(self, corrected: bool = True) -> dict[str, Array]:
        return {k: v.detach().cpu().numpy().copy() for k, v in self.theta(corrected).items()}

    @torch.no_grad()
    def assign(self, arrays: Mapping[str, Floats]) -> None:
        for name, values in arrays.items():
            getattr(self, name).copy_(torch.from_numpy(values))

    def calculate_loss(self, interaction: Interaction) -> torch.Tensor:
        """The batch's mean weighted loss (Equations 3, 4 and 8). The trainer adds the penalty."""
        user, item = interaction[self.USER_ID], interaction[self.ITEM_ID]
        weight, theta = interaction[fields.WEIGHT], self.theta()
        if not self.ranks:
            predicted = scores.score(
                self.form, theta, user, item, interaction[fields.AGE_BIN], _take
            )
            return (weight * (predicted - interaction[self.RATING]).square()).mean()
        time = self.time_of(interaction)

        def score(items: torch.Tensor) -> torch.Tensor:
            return scores.score(self.form, theta, user, items, self.age_bin(items, time), _take)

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
        values = scores.score(self.form, theta, user, item, age, _take)
        return scores.or_item_mean(theta, values, user, item) if self.falls_back else values

    def score_items(self, users: torch.Tensor, ages: torch.Tensor, time: float) -> torch.Tensor:
        theta, items = self.theta(corrected=True), torch.arange(self.n_items, device=users.device)
        values = scores.score_all(self.form, theta, users, items, ages, _take)
        return (
            scores.or_item_mean(theta, values, users[:, None], items) if self.falls_back else values
        )

    def score_all(self, users: torch.Tensor, time: torch.Tensor) -> torch.Tensor:
        """Where age only adds a term that is the same for all items, one product serves."""
        if self.form.age_factors == "multiply" or self.falls_back:
            return super().score_all(users, time)
        theta = self.theta(corrected=True)
        ages = torch.arange(len(self.age_correction), device=users.device)
        # The padding item's own terms are zero, which leaves those of the user and the age.
        by_age = scores.score_all(self.form, theta, users, torch.zeros_like(ages), ages, _take)
        values = self.spread_over_items(by_age, time).add_(self.item_offsets)
        return values.addmm_(_take(self.user_factors, users), self.item_factors.T)


class MF(FactorModel):
    """p_u . q_i + b + b_u + b_i"""

    dancer_name = "MF"


class TMF(FactorModel):
    """p_u . q_i + b + b_u + b_i + b_t"""

    dancer_name = "TMF"


class TTF(FactorModel):
    """p_u . (q_i * a_t)"""

    dancer_name = "TTF"


class TTFPlusPlus(FactorModel):
    """p_u . (q_i + a_t)"""

    dancer_name = "TTF++"


class TMTF(FactorModel):
    """p_u . (q_i + a_t) + b + b_u + b_i + b_t"""

    dancer_name = "TMTF"
