"""The trainers of the plugin's own models. Under ALS and Gibbs sampling, an epoch is one sweep."""

from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction

from recbole_dancer.debiasing.age_correction import SampledCells, age_correction, doubly_robust_rows
from recbole_dancer.factors.als import AlsConfig, AlternatingLeastSquares
from recbole_dancer.factors.rows import Rows
from recbole_dancer.plugin import fields
from recbole_dancer.plugin.loaders import TrainingRows
from recbole_dancer.plugin.trainer import DancerTrainer
from recbole_dancer.propensity.held_out import draw_cells

_AUXILIARY_SWEEPS = 8
_CELLS_PER_ROW, _MAX_CELLS = 4, 20_000_000


class _NoOptimizer:
    """RecBole's checkpoints expect one, and building torch's takes a second."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class AverageTrainer(DancerTrainer):
    """The model computes its means when it is built."""

    def _build_optimizer(self, **_: Any) -> Any:
        return _NoOptimizer()

    def _train_epoch(self, *_: Any, **__: Any) -> float:
        return 0.0


class FactorTrainer(DancerTrainer):
    def fit(self, train_data: Any, *args: Any, **kwargs: Any) -> Any:
        dataset, n_rows = train_data._dataset, len(train_data._dataset)
        if self.settings.task == "rating":
            rows = dataset.rating_rows()
            if self.settings.age_correction:
                shifts = age_correction(self._als, rows, dataset.training_weights(power=1.0))
                self.model.assign({"age_correction": shifts})
            if self.settings.debias == "dr":
                rows = doubly_robust_rows(self._als, rows, self._sampled_cells(dataset))
            if self.settings.solver == "als":
                self._theta = self.model.arrays(corrected=False)
                self._solver = AlternatingLeastSquares(self._als, rows)
            elif self.settings.debias == "dr":
                train_data = self._loader_of(rows, dataset)
            del rows
        if self.settings.solver == "adam":
            # The gradient of reg * |theta|^2, on the scale of a mean loss.
            for group in self.optimizer.param_groups:
                group["weight_decay"] = self.weight_decay + 2 * group["reg"] / n_rows
        return super().fit(train_data, *args, **kwargs)

    @property
    def _als(self) -> AlsConfig:
        reg, offset_reg = self.config["reg_weight"], self.settings.offset_reg_weight
        return AlsConfig(
            form=self.model.form,
            size=self.config["embedding_size"],
            reg=reg,
            offset_reg=reg if offset_reg is None else offset_reg,
            sweeps=_AUXILIARY_SWEEPS,
            cg_steps=self.settings.cg_steps,
            threads=self.settings.n_threads,
            seed=self.settings.seed,
        )

    def _build_optimizer(self, **kwargs: Any) -> Any:
        if self.settings.solver == "als":
            return _NoOptimizer()
        als = self._als
        penalties = {"factors": als.reg, "offsets": als.offset_reg, "offset": 0.0}
        groups = [
            {
                "params": [p for n, p in self.model.named_parameters() if n.endswith(kind)],
                "reg": reg,
            }
            for kind, reg in penalties.items()
        ]
        groups = [group for group in groups if group["params"]]
        if self.learner.lower() == "adam":
            return torch.optim.Adam(groups, lr=self.learning_rate, fused=True)
        return super()._build_optimizer(params=groups, **kwargs)

    def _train_epoch(self, train_data: Any, epoch_idx: int, *args: Any, **kwargs: Any) -> float:
        if self.settings.solver == "adam":
            return super()._train_epoch(train_data, epoch_idx, *args, **kwargs)
        loss = self._solver.sweep(self._theta)
        self.model.assign(self._theta)
        return loss / len(train_data._dataset)

    def _sampled_cells(self, dataset: Any) -> SampledCells:
        grid = dataset.selection.training(self.settings).grid
        n = min(_CELLS_PER_ROW * len(dataset), _MAX_CELLS)
        cells, _ = draw_cells(grid, dataset.log, n, self.settings.seed)
        age = dataset.timeline.age_bin(cells)
        return SampledCells(cells.user + 1, cells.item + 1, age, grid.size / len(dataset))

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


class GibbsTrainer(DancerTrainer):
    def fit(self, train_data: Any, *args: Any, **kwargs: Any) -> Any:
        from recbole_dancer.models.bayes.sampler import GibbsSampler

        dataset = train_data._dataset
        rows, time = dataset.rating_rows(), dataset.log.time
        self._sampler = GibbsSampler(
            rows.user, rows.item, rows.age, None if time is None else time[dataset.rows],
            rows.rating, rows.weight,
            n_users=rows.n_users, n_items=rows.n_items, n_ages=rows.n_ages,
            n_factors=self.config["embedding_size"], sweeps=self.epochs,
            seed=self.settings.seed, threads=self.settings.n_threads,
        )  # fmt: skip
        return super().fit(train_data, *args, **kwargs)

    def _build_optimizer(self, **_: Any) -> Any:
        return _NoOptimizer()

    def _train_epoch(self, train_data: Any, epoch_idx: int, *_: Any, **__: Any) -> float:
        loss = self._sampler.sweep()
        done = epoch_idx + 1
        if done == self.epochs or (self.eval_step > 0 and done % self.eval_step == 0):
            self.model.posterior = self._sampler.posterior()
        return loss
