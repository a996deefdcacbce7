"""Which kinds of event count, and how much."""

import logging
import math
from collections.abc import Iterable, Mapping

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.errors import LogError, SettingsError, likely_meant
from recbole_dancer.files.ids import encode_ids
from recbole_dancer.files.table import Column

logger = logging.getLogger(__name__)

_MAX_WEIGHT = 1e6
_NAMED_KINDS = 8


def parse_events(events: str | Mapping[str, float] | Iterable[str]) -> dict[str, float]:
    """From `view=1,purchase=5`, a mapping, or names. A name alone weighs 1."""
    entries = events.split(",") if isinstance(events, str) else events
    pairs = (
        entries.items()
        if isinstance(entries, Mapping)
        else (entry.rsplit("=", 1) if "=" in entry else (entry, 1) for entry in map(str, entries))
    )
    weights: dict[str, float] = {}
    for kind, given in pairs:
        try:
            weight = float(given)
        except (TypeError, ValueError):
            weight = math.nan
        name = str(kind).strip().casefold()
        if not name or name in weights or not 0 <= weight <= _MAX_WEIGHT:
            raise SettingsError(
                f"--events: {kind}={given} will not do. Name each kind once, with a weight from 0 "
                "to a million, as in view=1,purchase=5."
            )
        weights[name] = weight
    if not any(weights.values()):
        raise SettingsError("--events must give some kind a weight above 0.")
    return weights


def event_weights(column: Column, weights: Mapping[str, float] | None) -> Floats | None:
    """For each row: 0 for a kind that does not count, NaN for an empty cell. The least is 1."""
    codes, names = encode_ids(column)
    kinds = [name.casefold() for name in names]
    listed = ", ".join(repr(name[:30]) for name in names[:_NAMED_KINDS])
    listed += ", ..." * (len(names) > _NAMED_KINDS)
    if weights is None:
        if len(set(kinds)) > 1 and not set(kinds) <= {"0", "1"}:
            logger.warning(
                "Every kind of event counts alike: %s. To choose and weigh them, pass --events, "
                "as in view=1,purchase=5.", listed,
            )  # fmt: skip
        return None
    missing = [name for name in weights if name not in kinds]
    for name in missing:
        meant = likely_meant(name, set(kinds) - weights.keys())
        if meant or len(missing) == len(weights):
            raise LogError(f"--events names {name!r}, but the log's events are {listed}.")
        logger.warning("--events names %r, which no row is. The log has %s.", name, listed)
    least = min(weight for weight in weights.values() if weight)
    return np.array([*(weights.get(kind, 0) / least for kind in kinds), np.nan])[codes]
