"""The paper's five models (Section 8.1) as RecBole classes, for ratings or for clicks.

Each has its parameters in `__init__` and its equation in `forward`, which takes three index
tensors of shape (rows,) and returns a score for each row. Their parent, `FactorRecommender`, builds
the loss and all predictions on `forward`. docs/guide/extending.md shows how to subclass them.

The notation is that of docs/methods/dancer.md. The paper's t is the item's age, so the parameters
that have a row for each period are called `age_factors` and `age_offsets`.
"""

from typing import Any

from recbole.config import Config
from torch import Tensor, zeros
from torch.nn import Parameter

from recbole_dancer.dancer.rating_models import factors
from recbole_dancer.plugin.models.factors import FactorRecommender, take_rows


class MF(FactorRecommender):
    """Matrix factorisation: p_u . q_i + b + b_u + b_i."""

    array_class = factors.MF

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.user_factors = Parameter(zeros(self.n_users, self.embedding_size))
        self.item_factors = Parameter(zeros(self.n_items, self.embedding_size))
        self.offset = Parameter(zeros(1))
        self.user_offsets = Parameter(zeros(self.n_users))
        self.item_offsets = Parameter(zeros(self.n_items))
        self.init_parameters(dataset)

    def forward(self, user: Tensor, item: Tensor, period: Tensor) -> Tensor:
        p_u = take_rows(self.user_factors, user)
        q_i = take_rows(self.item_factors, item)
        b_u = take_rows(self.user_offsets, user)
        b_i = take_rows(self.item_offsets, item)
        return (p_u * q_i).sum(dim=1) + self.offset + b_u + b_i


class TMF(FactorRecommender):
    """Time-aware matrix factorisation: p_u . q_i + b + b_u + b_i + b_t."""

    array_class = factors.TMF

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.user_factors = Parameter(zeros(self.n_users, self.embedding_size))
        self.item_factors = Parameter(zeros(self.n_items, self.embedding_size))
        self.offset = Parameter(zeros(1))
        self.user_offsets = Parameter(zeros(self.n_users))
        self.item_offsets = Parameter(zeros(self.n_items))
        self.age_offsets = Parameter(zeros(self.n_periods))
        self.init_parameters(dataset)

    def forward(self, user: Tensor, item: Tensor, period: Tensor) -> Tensor:
        p_u = take_rows(self.user_factors, user)
        q_i = take_rows(self.item_factors, item)
        b_u = take_rows(self.user_offsets, user)
        b_i = take_rows(self.item_offsets, item)
        b_t = take_rows(self.age_offsets, period)
        return (p_u * q_i).sum(dim=1) + self.offset + b_u + b_i + b_t


class TTF(FactorRecommender):
    """Time-aware tensor factorisation: p_u . (q_i * a_t)."""

    array_class = factors.TTF

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.user_factors = Parameter(zeros(self.n_users, self.embedding_size))
        self.item_factors = Parameter(zeros(self.n_items, self.embedding_size))
        self.age_factors = Parameter(zeros(self.n_periods, self.embedding_size))
        self.init_parameters(dataset)

    def forward(self, user: Tensor, item: Tensor, period: Tensor) -> Tensor:
        p_u = take_rows(self.user_factors, user)
        q_i = take_rows(self.item_factors, item)
        a_t = take_rows(self.age_factors, period)
        return (p_u * (q_i * a_t)).sum(dim=1)


class TTFPlusPlus(FactorRecommender):
    """TTF++, which adds the period's factors to the item's: p_u . (q_i + a_t)."""

    array_class = factors.TTFPlusPlus

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.user_factors = Parameter(zeros(self.n_users, self.embedding_size))
        self.item_factors = Parameter(zeros(self.n_items, self.embedding_size))
        self.age_factors = Parameter(zeros(self.n_periods, self.embedding_size))
        self.init_parameters(dataset)

    def forward(self, user: Tensor, item: Tensor, period: Tensor) -> Tensor:
        p_u = take_rows(self.user_factors, user)
        q_i = take_rows(self.item_factors, item)
        a_t = take_rows(self.age_factors, period)
        return (p_u * (q_i + a_t)).sum(dim=1)


class TMTF(FactorRecommender):
    """Time-aware matrix and tensor factorisation: p_u . (q_i + a_t) + b + b_u + b_i + b_t."""

    array_class = factors.TMTF

    def __init__(self, config: Config, dataset: Any) -> None:
        super().__init__(config, dataset)
        self.user_factors = Parameter(zeros(self.n_users, self.embedding_size))
        self.item_factors = Parameter(zeros(self.n_items, self.embedding_size))
        self.age_factors = Parameter(zeros(self.n_periods, self.embedding_size))
        self.offset = Parameter(zeros(1))
        self.user_offsets = Parameter(zeros(self.n_users))
        self.item_offsets = Parameter(zeros(self.n_items))
        self.age_offsets = Parameter(zeros(self.n_periods))
        self.init_parameters(dataset)

    def forward(self, user: Tensor, item: Tensor, period: Tensor) -> Tensor:
        p_u = take_rows(self.user_factors, user)
        q_i = take_rows(self.item_factors, item)
        a_t = take_rows(self.age_factors, period)
        b_u = take_rows(self.user_offsets, user)
        b_i = take_rows(self.item_offsets, item)
        b_t = take_rows(self.age_offsets, period)
        return (p_u * (q_i + a_t)).sum(dim=1) + self.offset + b_u + b_i + b_t
