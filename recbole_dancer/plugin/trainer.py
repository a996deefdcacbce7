"""What every trainer gains under the plugin: the core's evaluator, and a way to write no files."""

from typing import Any

import torch
from recbole.trainer import Trainer

from recbole_dancer.data.splits import Part
from recbole_dancer.errors import DivergedError, SettingsError
from recbole_dancer.evaluation.intervals.estimates import effective_sample_size
from recbole_dancer.plugin.config_keys import ONLY_ADDS_METRICS
from recbole_dancer.plugin.configuration import ADDED_METRICS, RunConfig, settings_of
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.fitting.recbole_model import model_of
from recbole_dancer.plugin.models.descriptions import describe
from recbole_dancer.plugin.repairs.checkpoints import load_checkpoint
from recbole_dancer.plugin.stock_metrics import stock_metric
from recbole_dancer.training.fit import Fit


class _NoWriter:
    def __getattr__(self, _: str) -> Any:
        return lambda *_, **__: None


class DancerTrainer(Trainer):
    """It is mixed in ahead of whichever trainer RecBole picks for the model."""

    def __init__(self, config: Any, model: Any) -> None:
        self.settings, self._in_memory = settings_of(config), isinstance(config, RunConfig)
        self._best: tuple[dict[str, torch.Tensor], dict[str, Any]] | None = None
        self._fit: Fit | None = None
        metrics = config["metrics"]
        config["metrics"] = [name for name in metrics if name.lower() not in ADDED_METRICS]
        super().__init__(config, model)  # RecBole's evaluator is built for its own metrics alone
        config["metrics"] = metrics
        if self._in_memory:
            self.tensorboard = _NoWriter()

    def fit(self, *args: Any, **kwargs: Any) -> tuple[float, Any]:
        """The score is that of `valid_metric`, whatever stopped the training."""
        score, result = super().fit(*args, **kwargs)
        return (result or {}).get(self.valid_metric, score), result

    def evaluate(
        self,
        eval_data: Any,
        load_best_model: bool = True,
        model_file: str | None = None,
        show_progress: bool = False,
    ) -> dict[str, float] | None:
        """Return each metric with its interval, and the effective sample size."""
        if not eval_data:
            return None
        plain = {}
        if self.config[ONLY_ADDS_METRICS]:
            plain = super().evaluate(eval_data, load_best_model, model_file, show_progress)
        elif load_best_model:
            saved = load_checkpoint(model_file or self.saved_model_file, map_location=self.device)
            self.model.load_state_dict(saved["state_dict"])
            self.model.load_other_parameter(saved.get("other_parameter"))
        evaluation = self._fitted(eval_data._dataset).evaluate(eval_data._dataset.part)
        assert evaluation is not None
        scores = evaluation.scores
        scored = evaluation.scored
        places = self.config["metric_decimal_place"]
        result = scores.metrics | {name: float(value) for name, value in plain.items()}
        for name, interval in scores.intervals.items():
            shift = result[name] - scores.metrics[name]  # to RecBole's figure, where it has its own
            for end, value in zip(("low", "high"), interval or (), strict=False):
                result[f"{name}_{end}"] = round(value + shift, places)
        result["ess"] = round(effective_sample_size(scored.weight), 1)
        if reweighting := getattr(scored, "reweighting", None):
            result["reweighted_ess"] = round(effective_sample_size(reweighting.weight), 1)
        return result

    def restore_best(self) -> None:
        if self._best is not None:
            self.model.load_state_dict(self._best[0])
            self.model.load_other_parameter(self._best[1])

    def _fitted(self, dataset: Any) -> Fit:
        """Return the model as it now is, ready to be evaluated on the dataset's split."""
        if self._fit is None or self._fit.weighted_log is not dataset.weighted_log:
            spec = describe(self.config.model_class)
            self._fit = Fit(
                spec,
                self.settings,
                dataset.weighted_log,
                dataset.roles,
                recbole_metric=stock_metric,
            )
        self._fit.model = model_of(self.model, dataset)
        return self._fit

    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> tuple[float, Any]:
        if self.config[ONLY_ADDS_METRICS]:
            return super()._valid_epoch(valid_data, show_progress)
        fit = self._fitted(valid_data._dataset)
        # Only RecBole's own loop logs an epoch's other metrics.
        evaluation = None if self._in_memory else fit.evaluate(Part.VALID)
        return fit.stopping_score(), evaluation.scores.metrics if evaluation else {}

    def _train_epoch(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super()._train_epoch(*args, **kwargs)
        except KeyError as error:
            if error.args != (fields.PROPENSITY,):
                raise
            raise SettingsError(
                f"{type(self.model).__name__} reads {fields.PROPENSITY}, which needs "
                "`applies_weights = True` in its class, and a debias that imputes nothing."
            ) from None

    def _check_nan(self, loss: torch.Tensor) -> None:
        if torch.isnan(loss):
            raise DivergedError

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        if not self._in_memory:
            return super()._save_checkpoint(epoch, verbose, **kwargs)
        state = {name: value.clone() for name, value in self.model.state_dict().items()}
        self._best = state, self.model.other_parameter()
        return None
