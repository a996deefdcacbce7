"""The events that a query brings with it, for one user or for many."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Array, Ints, Texts
from recbole_dancer.data.event_store.records import NO_EVENTS
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.io.readers.log import ANY_USER, RawLog
from recbole_dancer.io.values.ids import as_id, integer_spelling
from recbole_dancer.models.ids import find_items_or_warn
from recbole_dancer.models.served import ServedModel
from recbole_dancer.models.updates import log_to_records
from recbole_dancer.notices import logger
from recbole_dancer.serving.batches import BatchReader
from recbole_dancer.serving.queries import Id, as_table, ids_in, listed_in

History: TypeAlias = Iterable[Id] | pd.DataFrame | None


@dataclass(frozen=True)
class GivenHistories:
    """The mappings go by the users' names in the query. A visitor without an id is ""."""

    users: list[str] = field(default_factory=list)
    rows: dict[str, Array] = field(default_factory=dict)  # oldest first; a time may be NaN
    barred: dict[str, Ints] = field(default_factory=dict)
    items: list[str] = field(default_factory=list)  # of all rows, as they were given

    def end_of(self, user: str, now: float) -> float:
        """Return the time of the user's last row, or `now` if that is later."""
        return float(np.fmax.reduce(self.rows.get(user, NO_EVENTS)["time"], initial=now))


def read_histories(
    given: Any, asked: Texts | None, reader: BatchReader, served: ServedModel
) -> GivenHistories:
    """Read items, or a table of events. If no users are `asked` for, those of the table are."""
    raw = _events_in(given, reader, served)
    logs = [raw.log, *raw.excluded_rows]
    found = list(dict.fromkeys(np.concatenate([log.user_ids for log in logs])))
    if has_users := ANY_USER not in found and bool(found):
        users = found if asked is None else asked.tolist()
    elif asked is not None and len(asked) != 1:
        raise SettingsError("A history without a column of users is one user's. Add that column.")
    else:
        users = [""] if asked is None else asked.tolist()

    def by_user(log: Log) -> dict[str, Array]:
        items = find_items_or_warn(served.item_ids, log.item_ids.tolist(), "history")
        rows = log_to_records(log, np.arange(log.n_users), items)
        if served.facts.last_time is None:
            rows["time"] = np.nan
        rows = rows[rows["item"] > 0]
        rows = rows[np.lexsort((rows["time"], rows["user"]))]
        groups = np.split(rows, rows["user"].searchsorted(np.arange(1, log.n_users)))
        own = dict(zip(map(integer_spelling, log.user_ids), groups, strict=False))
        keys = {name: integer_spelling(name) if has_users else ANY_USER for name in users}
        return {name: own[key] for name, key in keys.items() if len(own.get(key, ()))}

    rows, barred = by_user(raw.log), dict[str, Ints]()
    for log in raw.excluded_rows:
        for name, own in by_user(log).items():
            barred[name] = np.r_[barred.get(name, own["item"]), own["item"]]
    if rows:
        _check_model(served)
    return GivenHistories(users, rows, barred, raw.log.item_ids[raw.log.item].tolist())


def _events_in(given: Any, reader: BatchReader, served: ServedModel) -> RawLog:
    is_records = isinstance(given, list | tuple) and given and isinstance(given[0], Mapping)
    if is_records or as_table(given) is not None:
        return reader.events(given, needs_users=False)
    if isinstance(given, str | bytes):
        text = as_id(given)
        given = [text] if served.item_ids.find([text])[0] else listed_in(text)
    item, ids = pd.factorize(np.array(ids_in(given, "item"), object))
    return RawLog(Log(np.zeros(len(item), int), item, np.array([ANY_USER], object), ids))


def _check_model(served: ServedModel) -> None:
    model = served.model
    if served.facts.scale is not None and not served.follows_users:
        raise SettingsError(
            f"{model.name} cannot use a history, which has no ratings. Use a ranker, such as "
            "the ranker/ that compare saves."
        )
    if not model.reads_histories:
        raise SettingsError(f"{model.name} cannot use a history. DancerRank can.")
    if not model.description.is_personalized:
        logger.warning(
            "%s cannot use a history, except to leave its items out. DancerRank can.", model.name
        )
