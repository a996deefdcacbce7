"""RecBole's usual training keys, which mean nothing to a model that has a solver of its own."""

from collections.abc import Mapping
from typing import Any

from recbole_dancer.models.description import ModelDescription
from recbole_dancer.notices import logger
from recbole_dancer.settings import Settings

_GRADIENT_KEYS = ("learning_rate", "weight_decay", "train_batch_size", "learner", "clip_grad_norm")


def unused_gradient_keys(description: ModelDescription, settings: Settings) -> list[str]:
    """Return the keys of training by gradient that this model does not read in this run."""
    if description.model_class is None:
        reads_them = description.is_iterative or description.is_user_defined
    else:
        reads_them = description.uses_gradient_solver(settings)
    if reads_them:
        return []
    return [key for key in _GRADIENT_KEYS if key not in description.config_keys]


def warn_of_unused_gradient_keys(
    description: ModelDescription, settings: Settings, stated: Mapping[str, Any]
) -> None:
    """Name the unused keys that the user has `stated`, by themselves or in `search_space`.

    They do not switch the solver, because one config file often serves several models.
    """
    searched = stated.get("search_space") or {}
    ignored = ", ".join(
        key
        for key in unused_gradient_keys(description, settings)
        if stated.get(key) is not None or key in searched
    )
    if not ignored:
        return
    if settings.solver == "als":
        logger.warning("%s: no effect under solver=als. For gradients, set solver=adam.", ignored)
    else:
        logger.warning(
            "%s: no effect on %s, which has a solver of its own.", ignored, description.name
        )
