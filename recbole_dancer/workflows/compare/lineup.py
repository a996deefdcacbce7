"""Which models compete, and under which losses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from recbole_dancer.dancer.losses import LOSSES, Loss, loss_named
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.evaluation.baselines import REAL_TIME_BASELINES
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.comparison import ModelConfig
from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger
from recbole_dancer.settings import UserSettings
from recbole_dancer.training.known_names import check_training_keys
from recbole_dancer.training.model_defaults import ModelRef, losses_to_compare

AskedModel: TypeAlias = ModelRef | tuple[ModelRef, str]

_WITH_LOSS = re.compile(r"(.+\.py:\w+|[^:.]+):(\w+)", re.IGNORECASE)
_FOR_SOME_MODELS = ("solver", "age_correction")
_MOST_DENSE_ITEMS = 5000


@dataclass(frozen=True)
class Request:
    model: ModelRef
    loss: type[Loss] | None = None  # None stands for every loss that suits the model

    @property
    def spec(self) -> ModelDescription:
        return describe_model(self.model)

    @property
    def argument(self) -> str:
        return self.spec.reference + (f":{self.loss.name}" if self.loss else "")


def parse_models(models: Sequence[AskedModel]) -> list[Request]:
    """Each is a name, a class or `file.py:Name`; with one loss, `TMF:dancer` or a pair."""
    requests = []
    named: dict[str, ModelRef] = {}
    for asked in models:
        match = _WITH_LOSS.fullmatch(asked) if isinstance(asked, str) else None
        pair: Any = (
            match.groups() if match else asked if isinstance(asked, tuple) else (asked, None)
        )
        spec = describe_model(import_user_class(pair[0]))
        model = spec.user_class or spec.name
        if named.setdefault(spec.name, model) != model:
            raise SettingsError(f"Two of the models are called {spec.name}. Rename one.")
        requests.append(Request(model, pair[1] and loss_named(pair[1])))
    return requests


def line_up(asked: Sequence[Request], experiment: Experiment) -> list[ModelConfig]:
    user_settings, task = experiment.user_settings, str(experiment.settings(DEFAULT_MODEL).task)
    losses: dict[ModelRef, set[type[Loss]]] = {}
    for request in asked or _by_default(experiment):
        suitable = losses_to_compare(request.spec, task)
        if (
            experiment.data.log.is_impression_log and not asked
        ):  # the chance of a click needs no weights
            suitable = suitable[:1]
        if "debias" in user_settings:  # naive stays, as what the others are measured against
            wanted = loss_named(user_settings.debias)
            kept = [loss for loss in suitable if loss is wanted or not loss.weighted]
            if asked and request.spec.is_iterative and request.spec.accepts(wanted, task):
                kept.append(wanted)
            suitable = kept or suitable
        losses.setdefault(request.model, set()).update([request.loss] if request.loss else suitable)
    return [
        _model_config(model, loss, user_settings)
        for model, own in losses.items()
        for loss in LOSSES
        if loss in own
    ]


def check_model_settings(user_settings: UserSettings, configs: Sequence[ModelConfig]) -> None:
    entered = [(describe_model(each.model), loss_named(each.fixed["debias"])) for each in configs]
    for name in user_settings.model_settings or ():
        if not any(_is_for(name, *each) for each in entered):
            raise unknown_name("model in model_settings", name, {spec.name for spec, _ in entered})


def _is_for(name: str, spec: ModelDescription, loss: type[Loss]) -> bool:
    return name.lower() in (spec.name.lower(), f"{spec.name}:{loss.name}".lower())


def _by_default(experiment: Experiment) -> Iterator[Request]:
    n_items = experiment.data.log.n_items
    names = default_models(experiment.log_kind, experiment.user_settings.repeatable)
    if experiment.splitter.is_real_time:
        names += REAL_TIME_BASELINES
    for request in map(Request, names):
        if request.spec.inverts_item_matrix and n_items > _MOST_DENSE_ITEMS:
            logger.warning(
                "%s is left out: its time grows as the cube of the %s items. To enter it, name "
                "the models with --models.", request.spec.name, f"{n_items:,}",
            )  # fmt: skip
        else:
            yield request


def _model_config(model: ModelRef, loss: type[Loss], user_settings: UserSettings) -> ModelConfig:
    spec = describe_model(model)
    fixed: Candidate = {"debias": loss.name}
    fixed.update(
        {
            key: None
            for key in _FOR_SOME_MODELS
            if key in user_settings and not spec.has_setting(key)
        }
    )
    if "age_correction" in user_settings and not loss.weighted:
        fixed.setdefault("age_correction", False)
    for name, own in sorted(
        (user_settings.model_settings or {}).items(), key=lambda pair: ":" in pair[0]
    ):
        if _is_for(name, spec, loss):
            check_training_keys(own, spec.config_keys, f"model_settings of {name}")
            check_training_keys(
                own.get("search_space") or {}, spec.config_keys, f"search_space of {name}"
            )
            fixed.update(own)
    after = loss.tuned_after and f"{spec.name} ({loss.tuned_after})"
    return ModelConfig(f"{spec.name} ({loss.name})", model, fixed, after)


def default_models(task: str, repeats: bool) -> list[str]:
    from recbole_dancer.plugin.models.descriptions import (
        default_lineup,  # some of them are RecBole's
    )

    return default_lineup(task, repeats)
