"""The attributes by which a user's RecBole class describes itself; see docs/guide/extending.md."""

import json
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, field_validator

from recbole_dancer.errors import SettingsError, likely_meant
from recbole_dancer.notices import logger
from recbole_dancer.settings import Settings, Tag, Task, validated
from recbole_dancer.training.known_names import keys_in_source, keys_of_some_models, recbole_keys

# A model that chose these for itself would be scored on other rows, candidates or weights.
_SHARED_KEYS = Settings.tagged(Tag.DATA | Tag.TEST) - {"valid_metric"} | {"seed"}


class Declared(BaseModel):
    tasks: Annotated[list[Task], Field(min_length=1)] | None = None
    losses: Annotated[list[str], Field(min_length=1)] | None = None
    applies_weights: bool = False
    defaults: dict[str, Any] = {}
    search_space: dict[str, Annotated[list[Any], Field(min_length=1)]] | None = None

    @field_validator("defaults", "search_space")
    @classmethod
    def _can_be_saved(cls, values: Any) -> Any:
        try:
            json.dumps(values, default=np.generic.item)
        except TypeError:
            raise ValueError("values are saved, so they must be numbers, text or lists") from None
        return values

    @classmethod
    def by(cls, model: type) -> "Declared":
        declared = validated(
            cls, {k: getattr(model, k) for k in cls.model_fields if hasattr(model, k)}
        )
        if shared := _SHARED_KEYS & declared.keys:
            raise SettingsError(
                f"{model.__name__} sets or searches {min(shared)}, which decides how every model "
                "is evaluated. Give it as a setting of the run."
            )
        return declared

    @property
    def keys(self) -> set[str]:
        return {*self.defaults, *(self.search_space or ())}


def own_keys_of(model: type) -> set[str]:
    """Return the keys that a class reads, less those that shape every run of RecBole's."""
    of_every_run = recbole_keys() - keys_of_some_models()
    return keys_in_source(model, ("recbole_dancer",)) - of_every_run


def warn_of_misspellings(model: type) -> None:
    """Only a warning: a class may have any attribute, and read its keys in any way."""
    declared = Declared.by(model)
    keys = {*recbole_keys(), *Settings.model_fields, *own_keys_of(model)}
    for written, known in ((vars(model), Declared.model_fields), (declared.keys, keys)):
        for name in sorted(set(written) - set(known)):
            if near := likely_meant(name, known):
                logger.warning(
                    "%s has %r, which nothing seems to read. Did you mean %r?",
                    model.__name__,
                    name,
                    near,
                )
