"""One run: settings in; a result and a model out. Every study goes through here."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from recbole_dancer.arrays import Ints
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import Split
from recbole_dancer.errors import SettingsError
from recbole_dancer.files.data_source import DEFAULT_DATASET, DataSource
from recbole_dancer.plugin.configuration import RunConfig, read_config_files, settings_of
from recbole_dancer.plugin.dataset import DancerDataset, extended, stock_class
from recbole_dancer.plugin.fitting import Fit
from recbole_dancer.plugin.known_names import model_name
from recbole_dancer.plugin.registration import register
from recbole_dancer.propensity.selection import Selection
from recbole_dancer.settings import Settings

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "TMF"

# RecBole's own ways of writing files; a run writes only its own folder.
_SIDE_OUTPUTS = ("save_dataset", "save_dataloaders", "log_wandb")


def merge_settings(
    config_files: Sequence[str | Path], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """RecBole's precedence: later files over earlier ones, and keys over files."""
    register()  # it repairs the YAML loader
    files = [config_files] if isinstance(config_files, str | Path) else config_files
    return {**read_config_files(files), **overrides}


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
    def open(cls, source: DataSource, model: str, given: Mapping[str, Any]) -> "Experiment":
        """The defaults of `model` decide how the log is loaded and split."""
        register()
        started, given = time.perf_counter(), dict(given)
        given.pop("model", None)
        configured = given.pop("dataset", DEFAULT_DATASET)
        if not source.is_raw:
            source = replace(source, dataset=source.dataset or str(configured))
        for key in _SIDE_OUTPUTS:
            if given.get(key):
                raise SettingsError(f"{key} works only under RecBole's own run_recbole.")
        sample_file = given.get("unbiased_sample")
        if not isinstance(sample_file, str | Path):
            given.pop("unbiased_sample", None)
        name = source.dataset or "log"
        # A bad setting is reported before a long read.
        config = RunConfig(model_name(model), name, given, has_ratings=source.is_raw or None)
        raw = source.read(config["birth_field"]) if source.is_raw else None
        if raw is not None and raw.log.rating is None:
            config = RunConfig(model, name, given, has_ratings=False)
        if raw is not None and hasattr(stock_class(config), "_load_kg"):
            raise SettingsError(f"{model} needs a knowledge graph, so it takes only --dataset.")
        sample = None if sample_file is None else source.read_file(sample_file)
        dataset = extended(stock_class(config))(config, raw, sample)
        log = dataset.log
        logger.info(
            "Loaded %s rows, %s users and %s items.",
            *(f"{n:,}" for n in (len(log), log.n_users, log.n_items)),
        )
        seconds = time.perf_counter() - started
        return cls(dataset, dataset.selection, given, source.describe(), seconds)

    @property
    def data(self) -> SplitLog:
        return self.selection.data

    def resplit(self, split: Split) -> "Experiment":
        return replace(self, selection=self.selection.resplit(split))

    def config(self, model: str, overrides: Mapping[str, Any] | None = None) -> RunConfig:
        register()
        settings = {**self.given, **(overrides or {})}
        return RunConfig(
            model, self.dataset.dataset_name, settings, self.data.log.rating is not None
        )

    def settings(self, model: str, overrides: Mapping[str, Any] | None = None) -> Settings:
        return settings_of(self.config(model, overrides))

    def fit(
        self, model: str, overrides: Mapping[str, Any] | None = None, roles: Ints | None = None
    ) -> Fit:
        """Train through RecBole's loop.

        `roles` gives each row a Part, or -1 to leave it out, in place of the split. Rows that
        train must be among the split's training rows, whose propensities they keep.
        """
        return Fit(self.dataset.recast(self.config(model, overrides), self.selection, roles))

    def fit_propensities(self, model: str, overrides: Mapping[str, Any] | None = None) -> None:
        """Fit now what such a run will need, so that worker processes do not each repeat it."""
        settings = self.settings(model, overrides)
        self.selection.evaluation(settings)
        if settings.debias != "naive":
            self.selection.training(settings)
