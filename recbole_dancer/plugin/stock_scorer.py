"""Saving and serving one of RecBole's own models: its config, training data and weights."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType, ModelType

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.data.ages import times
from recbole_dancer.plugin import fields
from recbole_dancer.plugin.configuration import RunConfig
from recbole_dancer.plugin.dataset import stock_class
from recbole_dancer.plugin.registration import register
from recbole_dancer.serving.scorers import Scorer

_ROWS_AT_ONCE = 1 << 16
_SOURCES = {source.value: source for source in FeatureSource}


class StockScorer(Scorer):
    """The model is rebuilt on first use, from JSON and arrays alone."""

    scores_strangers = False

    @classmethod
    def of(cls, model: Any, dataset: Any, settings: dict[str, Any]) -> "StockScorer":
        tensors = {f"state.{name}": value for name, value in model.state_dict().items()}
        other = model.other_parameter()
        tensors.update({f"other.{k}": v for k, v in other.items() if torch.is_tensor(v)})
        for feat in dataset.feat_name_list:
            tensors.update(
                {f"{feat}.{k}": v for k, v in getattr(dataset, feat).interaction.items()}
            )
        arrays = {name: value.detach().cpu().numpy() for name, value in tensors.items()}
        arrays.update(
            {f"tokens.{k}": np.asarray(v, str) for k, v in dataset.field2id_token.items()}
        )
        if dataset.config["MODEL_TYPE"] == ModelType.SEQUENTIAL:
            arrays["recent_items"] = _recent_items(dataset)
        scaled = dataset.config["task"] == "rating" and dataset.label_is_scaled
        details = {
            "dataset": dataset.dataset_name,
            "settings": settings,
            "feats": dataset.feat_name_list,
            "types": {field: kind.value for field, kind in dataset.field2type.items()},
            "sources": {f: getattr(s, "value", s) for f, s in dataset.field2source.items()},
            "lengths": dict(dataset.field2seqlen),
            "buckets": dataset.field2bucketnum,
            "output_range": [dataset.scale.low, dataset.scale.high] if scaled else [0, 1],
        }
        return cls(dataset.config["model"], arrays, details)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("model", "arrays", "details")}

    @torch.no_grad()
    def score(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        model, dataset = self._rebuilt
        scores = []
        for start in range(0, len(user), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            columns = {dataset.iid_field: item[rows], fields.AGE_BIN: age[rows]}
            scores.append(model.predict(self._batch(user[rows], columns)).reshape(-1))
        return self._rescaled(torch.cat(scores))

    @torch.no_grad()
    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        try:
            scores = self._rescaled(self._rebuilt[0].full_sort_predict(self._batch(users, {})))
        except NotImplementedError:
            items = np.tile(np.arange(len(ages)), len(users))
            scores = self.score(users.repeat(len(ages)), items, ages[items], np.empty(0))
        return scores.reshape(len(users), -1)

    def _rescaled(self, scores: torch.Tensor) -> Floats:
        low, high = self.details["output_range"]
        return low + (high - low) * scores.double().numpy()

    def _batch(self, user: Ints, columns: dict[str, Ints]) -> Interaction:
        dataset = self._rebuilt[1]
        columns = {dataset.uid_field: user, **columns}
        if "recent_items" in self.arrays:
            recent, config = self.arrays["recent_items"][user], dataset.config
            columns[dataset.iid_field + config["LIST_SUFFIX"]] = recent
            columns[config["ITEM_LIST_LENGTH_FIELD"]] = np.maximum((recent > 0).sum(1), 1)
        return dataset.join(Interaction({k: torch.tensor(v).long() for k, v in columns.items()}))

    def _group(self, prefix: str) -> dict[str, Array]:
        held = self.arrays.items()
        return {k.removeprefix(f"{prefix}."): v for k, v in held if k.startswith(f"{prefix}.")}

    def _tensors(self, prefix: str) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self._group(prefix).items()}

    @cached_property
    def _rebuilt(self) -> tuple[Any, Any]:
        register()
        details = self.details
        settings = {**details["settings"], "use_gpu": False}
        config = RunConfig(self.model, details["dataset"], settings, has_ratings=True)
        dataset: Any = object.__new__(stock_class(config))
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
            item_list_length_field=config["ITEM_LIST_LENGTH_FIELD"],
        )
        for field, tokens in dataset.field2id_token.items():
            dataset.field2token_id[field] = {token: k for k, token in enumerate(tokens)}
        model = config.model_class(config, dataset)
        model.load_state_dict(self._tensors("state"))
        model.load_other_parameter(self._tensors("other"))
        return model.eval(), dataset


def _recent_items(dataset: Any) -> Ints:
    """(users, longest list): each user's latest items, oldest first, padded with 0."""
    log, longest = dataset.log, dataset.config["MAX_ITEM_LIST_LENGTH"]
    log = log.take(np.lexsort((times(log), log.user)))
    sizes = np.bincount(log.user, minlength=log.n_users)
    place = np.arange(len(log)) - (np.cumsum(sizes) - np.minimum(sizes, longest))[log.user]
    recent, kept = np.zeros((dataset.user_num, longest), np.int32), place >= 0
    recent[log.user[kept] + 1, place[kept]] = log.item[kept] + 1
    return recent
