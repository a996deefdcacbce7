"""Saving and serving a RecBole model: its config, training data and weights, as JSON and arrays."""

import logging
from contextlib import suppress
from dataclasses import astuple
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.utils import FeatureSource, FeatureType, ModelType

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.data.ages import Timeline, times
from recbole_dancer.data.log import Log
from recbole_dancer.debiasing.losses import loss_named
from recbole_dancer.durations import SECONDS
from recbole_dancer.errors import ModelFileError
from recbole_dancer.evaluation.ratings import Scale
from recbole_dancer.io.output import plain
from recbole_dancer.models.contract import Model
from recbole_dancer.plugin import fields
from recbole_dancer.plugin.configuration import RunConfig, settings_of
from recbole_dancer.plugin.dataset import stock_class
from recbole_dancer.plugin.process_state import PrivateState
from recbole_dancer.plugin.registration import register
from recbole_dancer.plugin.specs import ModelRef
from recbole_dancer.serving.storage import IS_UNFAITHFUL, SavedModel, unfaithful
from recbole_dancer.solvers.rows import Rows

logger = logging.getLogger(__name__)

_FIELD_KINDS = ("token", "float", "token_seq", "float_seq")
_ROWS_AT_ONCE = 1 << 16
_SOURCES = {source.value: source for source in FeatureSource}
# These may name a user's class, which serving neither needs nor imports.
_FOR_TRAINING_ONLY = ("model", "propensity_model", "eval_propensity_model")


def saved_model(name: str, model: Any, dataset: Any, settings: dict[str, Any]) -> SavedModel:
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
        "others": {k: v for k, v in other.items() if isinstance(v, int | float)},
        "has_labels": dataset.training_set.has_labels,
        "buckets": dataset.field2bucketnum,
        "output_range": [dataset.scale.low, dataset.scale.high] if scaled else [0, 1],
        "scale": astuple(dataset.scale) if dataset.config["task"] == "rating" else None,
    }
    return SavedModel(name, arrays, plain(details))


class RebuiltModel(Model):
    """The RecBole model is built again on first use."""

    scores_unknown = False

    def __init__(self, model: ModelRef, saved: SavedModel) -> None:
        super().__init__(saved.state)
        self._class, self._details = model, saved.details
        vars(self)["name"] = saved.name

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("name", "state", "_class", "_details")}

    def score(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return self._score_by(self._model, user, item, age, time)

    def scores_like(self, trained: Any, rows: Log, age: Ints) -> bool:
        """A user's class may keep what it learns where no file reaches."""
        query = rows.user + 1, rows.item + 1, age, times(rows)
        with suppress(NotImplementedError):
            served, evaluated = self.score(*query), self._score_by(trained.eval(), *query)
            return np.allclose(served, evaluated, rtol=1e-3, atol=1e-4, equal_nan=True)
        return True

    @torch.no_grad()
    def _score_by(
        self,
        model: Any,
        user: Ints,
        item: Ints,
        age: Ints,
        time: Floats,
        recent: Ints | None = None,
    ) -> Floats:
        dataset, scores = self._rebuilt[1], []
        time = np.nan_to_num(time)
        exact_age = (time - dataset.timeline.birth[item]).clip(0) / SECONDS[dataset.timeline.unit]
        with self._private_state():
            columns = {
                dataset.iid_field: torch.tensor(item).long(),
                fields.AGE_BIN: torch.tensor(age).long(),
                fields.ITEM_AGE: torch.tensor(exact_age).float(),
                dataset.time_field: torch.tensor(time),
            }
            for start in range(0, len(user), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                batch = self._batch(user[rows], {k: v[rows] for k, v in columns.items()}, recent)
                scores.append(model.predict(batch).reshape(-1))
            return self._rescaled(torch.cat(scores))

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self._all_scores(users, ages, time)

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        return self.score_after(0, history[:0], history, ages, time)

    def score_after(
        self, user: int, earlier: Ints, latest: Ints, ages: Ints, time: float
    ) -> Floats:
        """Only a sequence model reads a user's items when it scores."""
        if "recent_items" not in self.state:
            return super().score_history(latest, ages, time)
        stored = self.state["recent_items"][user]
        items = np.r_[stored[stored > 0], latest][-len(stored) :]
        recent = np.pad(items, (0, len(stored) - len(items)))[None]
        return self._all_scores(np.array([user]), ages, time, recent)[0]

    def item_vectors(self) -> Floats | None:
        return self.state.get("state.item_embedding.weight")

    @torch.no_grad()
    def _all_scores(
        self, users: Ints, ages: Ints, time: float, recent: Ints | None = None
    ) -> Floats:
        moment = torch.tensor([time] * len(users), dtype=torch.float64)
        try:
            with self._private_state():
                batch = self._batch(users, {fields.QUERY_TIME: moment}, recent)
                scores = self._rescaled(self._model.full_sort_predict(batch))
        except NotImplementedError:
            items = np.tile(np.arange(len(ages)), len(users))
            query = users.repeat(len(ages)), items, ages[items], np.full(len(items), time)
            scores = self._score_by(self._model, *query, recent)
        return scores.reshape(len(users), -1)

    def _rescaled(self, scores: torch.Tensor) -> Floats:
        low, high = self._details["output_range"]
        return low + (high - low) * scores.double().numpy()

    def _batch(
        self, user: Ints, columns: dict[str, torch.Tensor], recent: Ints | None
    ) -> Interaction:
        """`recent` is one list of items, in place of each user's own."""
        dataset = self._rebuilt[1]
        columns = {dataset.uid_field: torch.tensor(user).long(), **columns}
        if "recent_items" in self.state:
            own = (
                self.state["recent_items"][user] if recent is None else recent.repeat(len(user), 0)
            )
            lists, config = torch.tensor(own).long(), dataset.config
            columns[dataset.iid_field + config["LIST_SUFFIX"]] = lists
            columns[config["ITEM_LIST_LENGTH_FIELD"]] = (lists > 0).sum(1).clamp(min=1)
            # Some models compute their loss as they score, and read these for it.
            columns[f"{config['NEG_PREFIX']}{dataset.iid_field}{config['LIST_SUFFIX']}"] = lists
            columns.setdefault(dataset.iid_field, lists[:, 0])
        for field, value in self._context.items():
            columns[field] = value.expand(len(user), *value.shape)
        return dataset.join(Interaction(columns))

    @cached_property
    def _context(self) -> dict[str, torch.Tensor]:
        """A context model's fields that a row has and a query lacks, at their commonest value."""
        model, dataset = self._rebuilt
        read = [f for kind in _FIELD_KINDS for f in getattr(model, f"{kind}_field_names", ())]
        given = (dataset.uid_field, dataset.iid_field, fields.AGE_BIN, fields.ITEM_AGE)
        columns = {
            f: dataset.inter_feat[f] for f in read if f in dataset.inter_feat and f not in given
        }
        if columns:
            logger.warning(
                "%s reads %s of each row, which a query does not have. It takes a typical value. "
                "To serve what was evaluated, train it without them.",
                *(self.name, ", ".join(columns)),
            )
        return {
            field: (own.median(0) if own.is_floating_point() else own.mode(0)).values
            for field, own in columns.items()
        }

    def _group(self, prefix: str) -> dict[str, Array]:
        held = self.state.items()
        return {k.removeprefix(f"{prefix}."): v for k, v in held if k.startswith(f"{prefix}.")}

    def _tensors(self, prefix: str) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self._group(prefix).items()}

    def _private_state(self) -> Any:
        """Seeded afresh, so that no answer depends on the queries before it."""
        config = self._config
        threads = torch.get_num_threads()
        return PrivateState(config["seed"], True, config["device"], threads).active()

    @cached_property
    def _config(self) -> RunConfig:
        register()
        kept = {k: v for k, v in self._details["settings"].items() if k not in _FOR_TRAINING_ONLY}
        return RunConfig(self._class, self._details["dataset"], {**kept, "use_gpu": False}, True)

    @property
    def _model(self) -> Any:
        if self._details.get(IS_UNFAITHFUL):
            raise unfaithful(self.name)
        return self._rebuilt[0]

    @cached_property
    def _rebuilt(self) -> tuple[Any, Any]:
        with self._private_state():
            dataset = self._dataset()
            model = self._config.model_class(self._config, dataset)
            try:
                model.load_state_dict(self._tensors("state"))
            except RuntimeError as error:
                raise ModelFileError(
                    f"{self.name} has changed since it was saved: {error}"
                ) from error
            model.load_other_parameter(
                {**self._tensors("other"), **self._details.get("others", {})}
            )
        return model.eval(), dataset

    def _dataset(self) -> Any:
        config, details = self._config, self._details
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
    dataset.scale = details.get("scale") and Scale(*details["scale"])
    user, item, age = (
        feat[f].numpy() for f in (dataset.uid_field, dataset.iid_field, fields.AGE_BIN)
    )
    ones, shape = np.ones(len(user)), (len(dataset.user_feat), len(birth), len(bins))
    rows, labels = Rows(user, item, age, ones, ones, *shape), details.get("has_labels", False)
    dataset.training_set = SimpleNamespace(
        rows=rows, has_labels=labels, seed=settings.seed, loss=loss_named(settings.debias)
    )


def _recent_items(dataset: Any) -> Ints:
    """(users, longest list): each user's latest items, oldest first, padded with 0."""
    log, longest = dataset.data.without_merged().log, dataset.config["MAX_ITEM_LIST_LENGTH"]
    log = dataset.last_given_sequences or log
    log = log.take(np.lexsort((times(log), log.user)))
    sizes = np.bincount(log.user, minlength=log.n_users)
    place = np.arange(len(log)) - (np.cumsum(sizes) - np.minimum(sizes, longest))[log.user]
    recent, kept = np.zeros((dataset.user_num, longest), np.int32), place >= 0
    recent[log.user[kept] + 1, place[kept]] = log.item[kept] + 1
    return recent
