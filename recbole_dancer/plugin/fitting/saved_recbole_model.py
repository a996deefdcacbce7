"""Saving and serving a RecBole model: its config, training data and weights, as JSON and arrays."""

import logging
from dataclasses import astuple
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.data.ages import Timeline
from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.errors import ModelFileError
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.models.abilities import HasItemEmbeddings
from recbole_dancer.models.rating_rows import Rows
from recbole_dancer.models.storage import IS_UNFAITHFUL, SavedModel, unfaithful_model_error
from recbole_dancer.plugin.configuration import RunConfig, settings_of
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.data.creation import stock_dataset_class
from recbole_dancer.plugin.fitting.process_state import isolated_run_state
from recbole_dancer.plugin.fitting.recbole_model import RecBoleModel, latest_items
from recbole_dancer.plugin.models.descriptions import describe
from recbole_dancer.plugin.registration import register
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.resolving import LogTraits, resolve
from recbole_dancer.training.spec import ModelRef

_SOURCES = {source.value: source for source in FeatureSource}
# These may name a user's class, which serving neither needs nor imports.
_FOR_TRAINING_ONLY = ("model", "propensity_model", "eval_propensity_model")


def saved_model(model: Any, dataset: Any, settings: dict[str, Any], before: int) -> SavedModel:
    """Return all that rebuilds a module, which has seen the rows of the parts `before` one."""
    tensors = {f"state.{key}": value for key, value in model.state_dict().items()}
    other = model.other_parameter()
    tensors.update({f"other.{k}": v for k, v in other.items() if torch.is_tensor(v)})
    for feat in dataset.feat_name_list:
        tensors.update({f"{feat}.{k}": v for k, v in getattr(dataset, feat).interaction.items()})
    arrays = {key: value.detach().cpu().numpy() for key, value in tensors.items()}
    arrays.update({f"tokens.{k}": np.asarray(v, str) for k, v in dataset.field2id_token.items()})
    arrays.update(
        {f"preloaded.{k}": dataset.get_preload_weight(k) for k in dataset._preloaded_weight}
    )
    if (recent := latest_items(dataset, before)) is not None:
        arrays["recent_items"] = recent
    details = {
        "dataset": dataset.dataset_name,
        "settings": settings,
        "feats": dataset.feat_name_list,
        "types": {field: kind.value for field, kind in dataset.field2type.items()},
        "sources": {f: getattr(s, "value", s) for f, s in dataset.field2source.items()},
        "lengths": dict(dataset.field2seqlen),
        "others": {k: v for k, v in other.items() if isinstance(v, int | float)},
        "has_labels": dataset.training_set.has_labels,
        "buckets": dataset.field2bucketnum,
        "output_range": dataset.output_range,
        "scale": astuple(dataset.scale) if dataset.config["task"] == "rating" else None,
    }
    return SavedModel(type(model).__name__, arrays, to_plain_data(details))


class RebuiltModel(HasItemEmbeddings, RecBoleModel):
    """The RecBole model is built again on first use."""

    def __init__(self, model: ModelRef, saved: SavedModel) -> None:
        self.state, self._class, self._details = dict(saved.state), model, saved.details
        vars(self)["name"] = saved.name

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("name", "state", "_class", "_details")}

    def item_embeddings(self) -> Floats | None:
        return self.state.get("state.item_embedding.weight")

    def _group(self, prefix: str) -> dict[str, Array]:
        held = self.state.items()
        return {k.removeprefix(f"{prefix}."): v for k, v in held if k.startswith(f"{prefix}.")}

    def _tensors(self, prefix: str) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self._group(prefix).items()}

    @cached_property
    def recent_items(self) -> Ints | None:
        return self.state.get("recent_items")

    @cached_property
    def module(self) -> Any:
        if self._details.get(IS_UNFAITHFUL):
            raise unfaithful_model_error(self.name)
        config = self.dataset.config
        with isolated_run_state(config):
            module = config.model_class(config, self.dataset)
        try:
            module.load_state_dict(self._tensors("state"))
        except RuntimeError as error:
            raise ModelFileError(f"{self.name} has changed since it was saved: {error}") from error
        module.load_other_parameter({**self._tensors("other"), **self._details.get("others", {})})
        return module.eval()

    @cached_property
    def dataset(self) -> Any:
        register()
        spec, details = describe(self._class), self._details
        kept = {k: v for k, v in details["settings"].items() if k not in _FOR_TRAINING_ONLY}
        settings = resolve(spec, UserSettings.parse({**kept, "use_gpu": False}), LogTraits())
        config = RunConfig(spec, settings, details["dataset"])
        dataset: Any = object.__new__(stock_dataset_class(config))
        vars(dataset).update(
            config=config, logger=logging.getLogger(), dataset_name=details["dataset"]
        )
        dataset._get_preset()
        dataset._get_field_from_config()
        vars(dataset).update(
            {feat: Interaction(self._tensors(feat)) for feat in details["feats"]},
            field2type={field: FeatureType(kind) for field, kind in details["types"].items()},
            field2source={f: _SOURCES.get(s, s) for f, s in details["sources"].items()},
            field2seqlen=details["lengths"],
            field2bucketnum=details["buckets"],
            field2id_token=self._group("tokens"),
            output_range=details["output_range"],
            _preloaded_weight=self._group("preloaded"),
            item_list_length_field=config["ITEM_LIST_LENGTH_FIELD"],
        )
        for field, tokens in dataset.field2id_token.items():
            dataset.field2token_id[field] = {token: k for k, token in enumerate(tokens)}
        _add_what_adapters_read(dataset, details)
        return dataset


def _add_what_adapters_read(dataset: Any, details: dict[str, Any]) -> None:
    """Enough to give a subclass of one of our models its shapes. Its values are then loaded."""
    settings, feat = settings_of(dataset.config), dataset.inter_feat
    stay = (
        dataset.user_feat[f][1:].numpy() for f in (fields.USER_FIRST_SEEN, fields.USER_LAST_SEEN)
    )
    bins = settings.age_bins or (0,)
    birth = dataset.item_feat[fields.ITEM_BIRTH].numpy()
    dataset.timeline = Timeline(birth, next(stay), next(stay), str(settings.age_unit), bins, 1.0, 1)
    dataset.scale = details.get("scale") and RatingScale(*details["scale"])
    user, item, age = (
        feat[f].numpy() for f in (dataset.uid_field, dataset.iid_field, fields.AGE_BIN)
    )
    ones, shape = np.ones(len(user)), (len(dataset.user_feat), len(birth), len(bins))
    rows, labels = Rows(user, item, age, ones, ones, *shape), details.get("has_labels", False)
    dataset.training_set = SimpleNamespace(
        rows=rows, has_labels=labels, seed=settings.seed, loss=loss_named(settings.debias)
    )
