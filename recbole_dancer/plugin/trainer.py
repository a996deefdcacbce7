"""What every trainer gains under the plugin: debiased evaluation, and a way to write no files."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from recbole.data.dataloader import NegSampleEvalDataLoader
from recbole.data.interaction import Interaction
from recbole.trainer import Trainer

from recbole_dancer.arrays import Floats
from recbole_dancer.data.log import Log
from recbole_dancer.errors import DivergedError, SettingsError
from recbole_dancer.evaluation.estimates import effective_sample_size
from recbole_dancer.evaluation.names import unweighted_name
from recbole_dancer.plugin import fields
from recbole_dancer.plugin.adapter import ArrayAdapter
from recbole_dancer.plugin.collectors import RankCollector, RatingCollector, RowCollector
from recbole_dancer.plugin.configuration import OBSERVES, RunConfig, settings_of
from recbole_dancer.plugin.tasks import learns_clicks
from recbole_dancer.solvers.scores import squashed

logger = logging.getLogger(__name__)


class _NoWriter:
    def __getattr__(self, _: str) -> Any:
        return lambda *_, **__: None


class DancerTrainer(Trainer):
    """Mixed in ahead of whichever trainer RecBole picks for the model."""

    def __init__(self, config: Any, model: Any) -> None:
        self.settings = settings_of(config)
        self._in_memory = isinstance(config, RunConfig)
        self._best: tuple[dict[str, torch.Tensor], dict[str, Any]] | None = None
        super().__init__(config, model)
        if self._in_memory:
            self.tensorboard = _NoWriter()
        rating = self.settings.task == "rating"
        self.eval_collector: RowCollector = (
            RatingCollector(config, self.predict_log) if rating else RankCollector(config)
        )

    def fit(self, *args: Any, **kwargs: Any) -> tuple[float, Any]:
        """The score is that of `valid_metric`, whatever stopped the training."""
        score, result = super().fit(*args, **kwargs)
        return (result or {}).get(self.valid_metric, score), result

    def evaluate(self, eval_data: Any, *args: Any, **kwargs: Any) -> dict[str, float] | None:
        """RecBole's figures, each followed by its interval, and the effective sample size."""
        result = self.point_estimates(eval_data, *args, **kwargs)
        if result is not None:
            for name, estimate in self.eval_collector.scored.estimates(result).items():
                for end, value in zip(("low", "high"), estimate.interval() or (), strict=False):
                    result[f"{name}_{end}"] = round(value, self.config["metric_decimal_place"])
            result["ess"] = round(effective_sample_size(self.eval_collector.scored.weight), 1)
            if reweighting := getattr(self.eval_collector.scored, "reweighting", None):
                result["reweighted_ess"] = round(effective_sample_size(reweighting.weight), 1)
        return result

    def point_estimates(self, eval_data: Any, *args: Any, **kwargs: Any) -> dict[str, float] | None:
        if not eval_data:
            return None
        self._held_out = eval_data._dataset
        self.eval_collector.begin(self._held_out)
        with self._same_negatives(eval_data):
            result = super().evaluate(eval_data, *args, **kwargs)
        return {name: float(value) for name, value in result.items()}

    @contextmanager
    def _same_negatives(self, loader: Any) -> Iterator[None]:
        """RecBole draws them from NumPy's generator, so each model and epoch would get others."""
        if self.config[OBSERVES] or not isinstance(loader, NegSampleEvalDataLoader):
            yield
            return
        state = np.random.get_state()
        held_out = self._held_out
        np.random.seed([held_out.data.seed, held_out.roles[held_out.rows[0]]])
        try:
            yield
        finally:
            np.random.set_state(state)

    @torch.no_grad()
    def predict_log(self, dataset: Any, log: Log) -> Floats:
        """Ratings for any rows under the dataset's ids."""
        self.model.eval()
        columns = {
            dataset.uid_field: log.user.astype(np.int64) + 1,
            dataset.iid_field: log.item.astype(np.int64) + 1,
            fields.AGE_BIN: dataset.timeline.age_bin(log).astype(np.int64),
            fields.ITEM_AGE: dataset.timeline.age_in_units(log),
            dataset.time_field: log.time,
        }
        rows = Interaction({k: torch.tensor(v) for k, v in columns.items() if v is not None})
        predictions = []
        for index in torch.arange(len(log)).split(self.test_batch_size):
            batch = dataset.join(fields.select(rows, index)).to(self.device)
            predictions.append(as_ratings(dataset, self.model.predict(batch)).cpu())
        return torch.cat(predictions).numpy()

    def restore_best(self) -> None:
        if self._best is not None:
            self.model.load_state_dict(self._best[0])
            self.model.load_other_parameter(self._best[1])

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

    def _valid_epoch(self, valid_data: Any, show_progress: bool = False) -> tuple[float, Any]:
        reported = self.evaluator.metrics
        if self._in_memory:  # nothing reads the other metrics of an epoch
            self.evaluator.metrics = [self.valid_metric.partition("@")[0]]
        try:
            result = self.point_estimates(valid_data, False, show_progress=show_progress)
        finally:
            self.evaluator.metrics = reported
        assert result is not None
        twin = unweighted_name(self.valid_metric)
        if twin == self.valid_metric or not self.settings.stop_unweighted:
            return result[self.valid_metric], result
        score = self.eval_collector.scored.estimate(twin).value
        return round(score, self.config["metric_decimal_place"]), result

    def _save_checkpoint(self, epoch: int, verbose: bool = True, **kwargs: Any) -> None:
        if not self._in_memory:
            return super()._save_checkpoint(epoch, verbose, **kwargs)
        state = {name: value.clone() for name, value in self.model.state_dict().items()}
        self._best = state, self.model.other_parameter()
        return None

    def _neg_sample_batch_eval(self, batched_data: Any) -> Any:
        interaction, scores, *positives = super()._neg_sample_batch_eval(batched_data)
        if self.settings.task == "rating":
            if not torch.is_tensor(scores) or scores.numel() != len(interaction):
                name = type(self.model).__name__
                raise SettingsError(f"{name}.predict must return a tensor with one value per row.")
            scores = as_ratings(self._held_out, scores)
        return interaction, scores, *positives

    def _full_sort_batch_eval(self, batched_data: Any) -> Any:
        interaction, scores, *positives = super()._full_sort_batch_eval(batched_data)
        masks_itself = isinstance(self.model, ArrayAdapter) or self._held_out.log.time is None
        if self.settings.existing_items_only and not masks_itself:
            field = (
                fields.QUERY_TIME if fields.QUERY_TIME in interaction else self._held_out.time_field
            )
            unborn = self._held_out.item_feat[fields.ITEM_BIRTH] > interaction[field][:, None]
            scores.masked_fill_(unborn.to(scores.device), -torch.inf)
        return interaction, scores, *positives


def as_ratings(dataset: Any, scores: torch.Tensor) -> torch.Tensor:
    """A context model's output lies between 0 and 1, as its labels did. A ranker's is put there."""
    scores, scale = scores.double().reshape(-1), dataset.scale
    if scores.isnan().any():
        raise DivergedError
    if dataset.config[OBSERVES]:
        return scores
    if learns_clicks(dataset.config):
        return squashed(scores)
    if dataset.label_is_scaled:
        return scale.low + (scale.high - scale.low) * scores
    if dataset.data.has_labels and ((scores - 0.5).abs() > 1).any():
        logger.warning(
            "%s predicts far outside 0 to 1, and is clipped. On labels, predict must give chances.",
            dataset.config["model"],
        )
    return scores.clamp(scale.low, scale.high)
