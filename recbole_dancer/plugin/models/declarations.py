"""The attributes by which a user's class describes itself; see docs/reference/own-classes.md."""

import json
from collections.abc import Collection, Iterable
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, field_validator

from recbole_dancer.errors import SettingsError, likely_meant
from recbole_dancer.notices import logger
from recbole_dancer.settings import ALL_KEYS, PROTOCOL_KEYS, Task, validated
from recbole_dancer.training.known_names import keys_in_source, model_specific_keys, recbole_keys

# A model that chose these for itself would be scored on other rows, candidates or weights.
_SHARED_KEYS = PROTOCOL_KEYS - {"valid_metric"} | {"seed"}


class UserAttributes(BaseModel):
    """The optional class attributes, validated. They become part of the model's description."""

    tasks: Annotated[list[Task], Field(min_length=1)] | None = None
    losses: Annotated[list[str], Field(min_length=1)] | None = None
    applies_weights: bool = False
    defaults: dict[str, Any] = {}
    search_space: dict[str, Annotated[list[Any], Field(min_length=1)]] | None = None

    @field_validator("defaults", "search_space")
    @classmethod
    def _check_can_be_saved(cls, values: dict[str, Any] | None) -> dict[str, Any] | None:
        try:
            json.dumps(values, default=np.generic.item)
        except TypeError:
            raise ValueError("values are saved, so they must be numbers, text or lists") from None
        return values

    @classmethod
    def from_class(cls, model: type) -> "UserAttributes":
        """Read a class's attributes. Refuse one that sets a key which all models must share."""
        present = {name: getattr(model, name) for name in cls.model_fields if hasattr(model, name)}
        attributes = validated(cls, present)
        shared_keys = _SHARED_KEYS & attributes.config_keys
        if shared_keys:
            raise SettingsError(
                f"{model.__name__} sets or searches {min(shared_keys)}, which decides how every "
                "model is evaluated. Give it as a setting of the run."
            )
        return attributes

    @property
    def config_keys(self) -> set[str]:
        """The config keys that the class gives a default or a search space."""
        return {*self.defaults, *(self.search_space or ())}


def model_keys_in_source(model: type) -> set[str]:
    """Return the config keys that a class's code reads, less those of every RecBole run."""
    keys_of_every_run = recbole_keys() - model_specific_keys()
    return keys_in_source(model, ("recbole_dancer",)) - keys_of_every_run


def warn_of_misspellings(model: type) -> None:
    """Warn of attributes and declared keys of a user's class that nearly match known ones.

    They are no errors, because a class may have any attribute and read its keys in any way.
    """
    declared_keys = UserAttributes.from_class(model).config_keys
    known_keys = {*recbole_keys(), *ALL_KEYS, *model_keys_in_source(model)}
    _warn_of_near_misses(model, vars(model), UserAttributes.model_fields)
    _warn_of_near_misses(model, declared_keys, known_keys)


def _warn_of_near_misses(model: type, names: Iterable[str], known: Collection[str]) -> None:
    """Warn of each of the model's names that is not known, but looks like a known one."""
    for name in sorted(set(names) - set(known)):
        suggestion = likely_meant(name, known)
        if suggestion:
            logger.warning(
                "%s has %r, which nothing seems to read. Did you mean %r?",
                model.__name__,
                name,
                suggestion,
            )
