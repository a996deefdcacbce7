"""Which kinds of event count, and how much."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.log import EventTypeCount
from recbole_dancer.errors import LogError, SettingsError, likely_meant
from recbole_dancer.io.columns.headers import spaced_name
from recbole_dancer.io.table import Column
from recbole_dancer.io.values.ids import encode_ids
from recbole_dancer.notices import logger

_MAX_WEIGHT = 1e6
_NAMED_KINDS, _COUNTED_KINDS = 12, 100
_RATINGS = {"rating", "rate", "rated", "review"}
# Words that show an item to have been turned down, taken back, never paid for, or only shown.
_NEGATIVE = re.compile(
    r"\b(refund|return(?!ing)|cancel|remov|delet|reject|declin|dismiss|dislik|down ?vot"
    r"|thumbs? ?down|skip|hid(e|den)|block|mute|report|flag|spam|abandon|charge ?back|negative"
    r"|hate|ignor|fail|void|error|fraud|expir|revers|disput|denied|abort|incomplete"
    r"|un ?(lik|fav|follow|sub|sav|star|book|pin|watch|wish|click|install|paid|success)"
    r"|impression|shown|display|expos|served|(not?|non) |swipe left|down$)"
)
# Only types with one of these words are advised as positives, as others may be anything.
_POSITIVE = re.compile(
    r"\b(view|click|open|read|play|watch|listen|like|love|fav|save|bookmark|share|comment|follow"
    r"|add|cart|wish|buy|bought|purchas|order|sale|sold|transaction|book|download|install"
    r"|rat(e|ing)|review|complet|paid|succe|deliver|ship|fulfil|confirm|approv|processing)"
)


def _folded(kind: object) -> str:
    """Return an event type as it is compared. Some sources write true and false as 1 and 0."""
    name = str(kind).strip().casefold()
    return {"true": "1", "false": "0"}.get(name, name)


def is_negative(kind: str) -> bool:
    """Say whether the name of an event type shows that the user did not get or want the item."""
    return bool(_NEGATIVE.search(spaced_name(kind)) or re.fullmatch(r"0|-\d+", kind))


def parse_event_weights(events: str | Mapping[str, float] | Iterable[str]) -> dict[str, float]:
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
        name = _folded(kind)
        if not name or name in weights or not 0 <= weight <= _MAX_WEIGHT:
            raise SettingsError(
                f"--events: {kind}={given} will not do. Name each kind once, with a weight from 0 "
                "to a million, as in view=1,purchase=5."
            )
        weights[name] = weight
    if not any(weights.values()):
        raise SettingsError("--events must give some kind a weight above 0.")
    return weights


@dataclass(frozen=True)
class EventTypes:
    """Each row's kind of event. Case does not matter, so the names are in lower case."""

    codes: Ints  # positions in `names`; -1 for an empty cell
    names: list[str]
    # The first `_COUNTED_KINDS` names as typed, since capitals part words, as in RemoveFromCart.
    spellings: dict[str, str]
    header: str | None

    @classmethod
    def of(cls, column: Column) -> "EventTypes":
        codes, typed = encode_ids(column)
        places, names = pd.factorize(np.array([_folded(name) for name in typed], object))
        spellings = {_folded(name): name for name in typed[:_COUNTED_KINDS]}
        return cls(np.r_[places, -1].astype(np.int32)[codes], list(names), spellings, column.header)

    def among(self, names: Iterable[str]) -> Mask:
        return np.isin(self.codes, [self.names.index(n) for n in names if n in self.names])

    @property
    def is_rating(self) -> Mask:
        return self.among(_RATINGS)

    def check_named(self, given: Mapping[str, float]) -> None:
        """Refuse, or warn of, a kind that is named and that no row has."""
        missing = [name for name in given if name not in self.names]
        for name in missing:
            problem = f"--events names {name!r}, but the log's events are {self._listed}."
            if likely_meant(name, set(self.names) - given.keys()) or len(missing) == len(given):
                raise LogError(problem)
            logger.warning("%s Check its spelling.", problem)

    def weights(self, given: Mapping[str, float]) -> Floats:
        """Return 0 for a kind that does not count, and NaN for an empty cell. The least is 1."""
        least = min(weight for weight in given.values() if weight)
        return np.array([*(given.get(name, 0) / least for name in self.names), np.nan])[self.codes]

    @property
    def negatives(self) -> list[str]:
        """The types whose names show that the user did not get or want the item."""
        return [name for name, typed in self.spellings.items() if is_negative(typed)]

    def refuse_negatives(self, naming_option: str = "") -> None:
        """Refuse to count every type alike if some are negative.

        `naming_option` goes before --events in the advice, for a column that must be named first.
        """
        negatives = self.negatives
        if not negatives:
            return
        positives = [
            name
            for name, typed in self.spellings.items()
            if name not in negatives and "," not in name and _POSITIVE.search(spaced_name(typed))
        ]
        advice = f'{naming_option}--events "{",".join(positives[:_NAMED_KINDS]) or "KIND"}"'
        n_empty = np.count_nonzero(self.codes < 0)
        if n_empty:
            advice += f" --drop-incomplete, which also leaves out the {n_empty:,} empty rows"
        if len(positives) + len(negatives) < len(self.names):
            advice += ", and add any of the others that count"
        raise LogError(
            f"The column {self.header or 'event'!r} has {self._listed}, and {negatives[0]!r} "
            f"does not show that a user wanted the item. Name the kinds that do, as in {advice}. "
            "A kind with the weight 0, as in dislike=0, bars its item for that user. To count "
            "every row, pass --event-column none."
        )

    def warn_if_several(self) -> None:
        if len(self.names) > 1:
            logger.warning(
                "Every kind of event counts alike: %s. To choose and weigh them, pass --events, "
                "as in view=1,purchase=5.", self._listed,
            )  # fmt: skip

    def counts(self, time: Floats | None) -> dict[str, EventTypeCount]:
        """Return how many rows the commonest kinds have, and when."""
        times = pd.Series(np.zeros(len(self.codes)) if time is None else time, copy=False)
        table = times.groupby(self.codes).agg(["count", "min", "max"]).drop(-1, errors="ignore")
        rows = table.dropna().nlargest(_COUNTED_KINDS, "count").itertuples()
        return {self.names[code]: EventTypeCount(*figures) for code, *figures in rows}

    @property
    def _listed(self) -> str:
        listed = ", ".join(repr(name[:30]) for name in self.names[:_NAMED_KINDS])
        return listed + ", ..." * (len(self.names) > _NAMED_KINDS)
