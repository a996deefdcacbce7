"""The trainers of array models."""

from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recbole_dancer.models.rating_rows import Rows
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.data.loaders import TrainingRows
from recbole_dancer.plugin.trainer import DancerTrainer


class _NoOptimizer:
    """RecBole's checkpoints expect one, and building torch's takes a second."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class ArrayTrainer(DancerTrainer):
    """An epoch is one step of the model's own solver."""

    def fit(self, train_data: Any, *args: Any, **kwargs: Any) -> Any:
        self._steps = self.model.epochs(train_data._dataset.training_set)
        try:
            return super().fit(train_data, *args, **kwargs)
        finally:
            del self._steps  # and the solver's memory

    def _build_optimizer(self, **_: Any) -> Any:
        return _NoOptimizer()

    def _train_epoch(self, *_: Any, **__: Any) -> float:
        return float(next(self._steps, 0.0))


class GradientTrainer(DancerTrainer):
    """RecBole's own loop, with the penalty of Equation 11 as weight decay."""

    def fit(self, train_data: Any, *args: Any, **kwargs: Any) -> Any:
        dataset, model = train_data._dataset, self.model
        if model.scale is not None:
            data = dataset.training_set
            _, rows, shifts = model.array_class.prepare(data, model.settings)
            model.assign({"age_correction": shifts})
            train_data = self._loader_of(rows, dataset) if data.loss.imputes else train_data
            del rows
        for group in self.optimizer.param_groups:  # on the scale of a mean loss
            group["weight_decay"] = self.weight_decay + 2 * group["reg"] / len(dataset)
        return super().fit(train_data, *args, **kwargs)

    def _build_optimizer(self, **kwargs: Any) -> Any:
        """A parameter that the model does not list is not penalised."""
        groups = [{"params": own, "reg": reg} for own, reg in self.model.penalties()]
        listed = {id(each) for group in groups for each in group["params"]}
        left = [each for each in self.model.parameters() if id(each) not in listed]
        groups.append({"params": left, "reg": 0.0})
        groups = [group for group in groups if group["params"]]
        if self.learner.lower() == "adam":
            return torch.optim.Adam(groups, lr=self.learning_rate, fused=True)
        return super()._build_optimizer(params=groups, **kwargs)

    def _loader_of(self, rows: Rows, dataset: Any) -> TrainingRows:
        columns = {
            dataset.uid_field: rows.user.astype(np.int64),
            dataset.iid_field: rows.item.astype(np.int64),
            fields.AGE_BIN: rows.age.astype(np.int64),
            self.config["RATING_FIELD"]: rows.rating.astype(np.float32),
            fields.WEIGHT: (rows.weight / rows.weight.mean()).astype(np.float32),
        }
        feat = Interaction({name: torch.from_numpy(values) for name, values in columns.items()})
        return TrainingRows(self.config, dataset.copy(feat), None, shuffle=True)
