"""One run: settings in; a result and a model out. Every study goes through here."""

import hashlib
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.arrays import Array, Ints
from recbole_dancer.config.settings import Settings
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Part, Split
from recbole_dancer.debiasing.losses import training_propensities
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.estimates import effective_sample_size
from recbole_dancer.evaluation.names import parts
from recbole_dancer.io.config_files import read_config_files
from recbole_dancer.io.data_source import DEFAULT_DATASET, DataSource
from recbole_dancer.io.times import format_date
from recbole_dancer.models.search_space import Power, SearchSpace, grids
from recbole_dancer.plugin.configuration import RunConfig, settings_of
from recbole_dancer.plugin.dataset import DancerDataset, extended, stock_class
from recbole_dancer.plugin.declarations import warn_of_misspellings
from recbole_dancer.plugin.eval_args import split_rows
from recbole_dancer.plugin.failures import explained
from recbole_dancer.plugin.fitting import Fit
from recbole_dancer.plugin.known_names import (
    check_keys,
    check_training_keys,
    keys_of_some_models,
    recbole_keys,
)
from recbole_dancer.plugin.past import rows_before
from recbole_dancer.plugin.process_state import PROCESS_LOCK
from recbole_dancer.plugin.registration import register
from recbole_dancer.plugin.repairs.configuration import SOURCE_STAMP
from recbole_dancer.plugin.specs import ArraySpec, ModelRef, spec_of
from recbole_dancer.propensity.estimator import PropensityEstimator
from recbole_dancer.propensity.held_out import HeldOut
from recbole_dancer.propensity.selection import Selection
from recbole_dancer.user_classes import imported, source_digest
from recbole_dancer.versions import versions

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "TMF"

# RecBole's own ways of writing files; a run writes only its own folder.
_SIDE_OUTPUTS = ("save_dataset", "save_dataloaders", "log_wandb")
_ESTIMATORS = ("propensity_model", "eval_propensity_model")


def merge_settings(
    config_files: Sequence[str | Path], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """RecBole's precedence: later files over earlier ones, and keys over files."""
    register()  # it repairs the YAML loader
    given = {**read_config_files(config_files), **overrides}
    for key in given.keys() & _ESTIMATORS:
        if isinstance(given[key], PropensityEstimator):
            raise SettingsError(f"{key} takes the class. Its keywords go in propensity_settings.")
        given[key] = imported(given[key])
    return given


@dataclass(frozen=True)
class Experiment:
    """A log, loaded and split once, on which any number of models can be trained.

    Runs share its rows and its fitted propensities. It can be sent to another process.
    """

    dataset: DancerDataset
    selection: Selection
    given: dict[str, Any]  # the user's settings
    source: dict[str, str]
    load_seconds: float

    @classmethod
    def open(
        cls,
        source: DataSource,
        model: ModelRef,
        given: Mapping[str, Any],
        others: Sequence[ModelRef] = (),
        whole: bool = False,
    ) -> "Experiment":
        """The defaults of `model` decide how the log is loaded and split.

        `others` will be trained too, so `given` may hold their keys. If `whole`, every row trains.
        """
        register()
        started, given = time.perf_counter(), dict(given)
        given.pop("model", None)
        configured = given.pop("dataset", DEFAULT_DATASET)
        if not source.is_raw:
            source = replace(source, dataset=source.dataset or str(configured))
            given |= {"encoding": source.options.encoding} if source.options.encoding else {}
        for key in _SIDE_OUTPUTS:
            if given.get(key):
                raise SettingsError(f"{key} works only under RecBole's own run_recbole.")
        sample_file = given.get("unbiased_sample")
        if not isinstance(sample_file, str | Path):
            given.pop("unbiased_sample", None)
        name = source.dataset or "log"
        # A bad setting is reported before a long read.
        specs = [spec_of(each) for each in (model, *others)]
        own_keys = {key for spec in specs for key in spec.keys}
        check_keys(given, own_keys, strict=True)
        check_training_keys(Settings.among(given).search_space or {}, own_keys, "search_space")
        for spec in specs:
            if spec.is_users:
                warn_of_misspellings(spec.recbole_class, spec.declared)
        config = RunConfig(model, name, given, has_ratings=source.is_raw or None)
        source = source.under(given)
        raw, descriptions = source.read(config["birth_field"])
        if raw is not None and raw.log.rating is None:
            config = RunConfig(model, name, given, has_ratings=False)
        if raw is not None and hasattr(stock_class(config), "_load_kg"):
            raise SettingsError(
                f"{specs[0].name} needs a knowledge graph, so it takes only --dataset."
            )
        sample = None if sample_file is None else source.read_file(sample_file)
        # Loading hides warnings, by filters that all threads share.
        with PROCESS_LOCK, explained(config.model_class):
            dataset = extended(stock_class(config))(config, raw, sample, whole, descriptions)
        log = dataset.log
        ends = () if log.time is None else (log.time.min(), log.time.max())
        days = " to ".join(format_date(end)[:10] for end in ends)
        logger.info(
            "Loaded %s rows, %s users and %s items%s.",
            *(f"{n:,}" for n in (len(log), log.n_users, log.n_items)),
            days and f", from {days}",
        )
        seconds = time.perf_counter() - started
        return cls(dataset, dataset.selection, given, source.describe(), seconds)

    @property
    def data(self) -> SplitLog:
        return self.selection.data

    def resplit(self, split: Split) -> "Experiment":
        return replace(self, selection=self.selection.resplit(split))

    def before(self, cut: float) -> "Experiment":
        """As if the log ended there, with every row in training."""
        past = rows_before(self.dataset, cut)
        return replace(self, dataset=past, selection=past.selection)

    def split_by(self, eval_args: Mapping[str, Any]) -> "Experiment":
        assert self.data.repeats is not None
        return self.resplit(split_rows(self.data.repeats, eval_args, self.dataset.config["seed"]))

    def config(self, model: ModelRef, overrides: Mapping[str, Any] | None = None) -> RunConfig:
        register()
        settings = {**self.given, **(overrides or {})}
        has_ratings = self.data.log.rating is not None
        name = self.dataset.dataset_name
        return RunConfig(model, name, settings, has_ratings, self.data.has_labels)

    def settings(self, model: ModelRef, overrides: Mapping[str, Any] | None = None) -> Settings:
        return settings_of(self.config(model, overrides))

    def fit(
        self, model: ModelRef, overrides: Mapping[str, Any] | None = None, roles: Ints | None = None
    ) -> Fit:
        """Train through RecBole's loop.

        `roles` gives each row a Part, or LEFT_OUT, in place of the split. Rows that
        train must be among the split's training rows, whose propensities they keep.
        """
        return Fit(self.dataset.recast(self.config(model, overrides), self.selection, roles))

    def fit_propensities(self, model: ModelRef, overrides: Mapping[str, Any] | None = None) -> None:
        """Fit now what such a run will need, so that worker processes do not each repeat it."""
        settings = self.settings(model, overrides)
        self.selection.evaluation(settings)
        self.selection.for_fitting.evaluation(settings)
        training_propensities(self.selection, settings)

    def search_space(
        self, model: ModelRef, overrides: Mapping[str, Any] | None = None
    ) -> SearchSpace:
        config, ratings = (
            self.config(model, overrides),
            self.data.log.take(self.data.training).rating,
        )
        spec = spec_of(model)
        space = spec.search_space(config, ratings if config["task"] == "rating" else None)
        if (grid := config["search_space"]) is None:
            return space
        if isinstance(spec, ArraySpec):  # in a comparison, some keys are the other models'
            foreign = (keys_of_some_models() | (grid.keys() - recbole_keys())) - spec.keys
            foreign -= Settings.model_fields.keys()
            grid = {key: values for key, values in grid.items() if key not in foreign}
        tempers = Power.key not in grid and any(isinstance(each, Power) for each in space.stages)
        power = [Power()] * tempers
        return replace(space, stages=[*grids(grid), *power])

    def effective_rows(self, part: Part, metric: str, model: ModelRef = DEFAULT_MODEL) -> float:
        """What the rows of this part are worth under the metric's weights."""
        rows = self.data.split.rows(part)
        if not parts(metric)[0]:
            return len(rows)
        return effective_sample_size(HeldOut(self.selection, self.settings(model), rows).weight)

    def identity(self, models: Sequence[ModelRef] = (), *more: Array) -> list[Any]:
        """For a cache: it changes with the rows, the split, the settings or the code."""
        data, digest = self.data, hashlib.sha256()
        arrays: list[Any] = [data.timeline.birth, data.split.part, *more]
        for log in filter(None, (data.log, data.sample)):
            arrays += [
                log.user,
                log.item,
                log.rating,
                log.time,
                log.propensity,
                log.weight,
                log.quantity,
                log.stars,
            ]
        for values in arrays:
            digest.update(b"-" if values is None else np.ascontiguousarray(values).tobytes())
        digest.update(repr((data.log.user_ids.tolist(), data.log.item_ids.tolist())).encode())
        digest.update(repr(self.dataset.descriptions).encode())
        classes = [*(spec_of(m).users_class for m in models), *map(self.given.get, _ESTIMATORS)]
        return [
            digest.hexdigest(),
            self.dataset.config[SOURCE_STAMP],  # of a dataset's other files
            {key: value for key, value in self.given.items() if key != "threads"},
            [source_digest(each) for each in classes if isinstance(each, type)],
            versions(),
        ]
