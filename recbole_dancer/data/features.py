"""What is known of items or users apart from the log: a catalogue, or users' features."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import regex

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import indices_of

# Chinese, Japanese and Thai put no spaces between words, and Korean joins its endings to them.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Line_Break=Complex_Context}\u30fc]"
_UNSPACED_RUN = regex.compile(rf"(?:{_UNSPACED}\p{{M}}*)+")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]+")  # the vowels of Indic scripts are marks
_IDEOGRAPH = regex.compile(r"\p{Han}")  # it has a meaning by itself
_LETTER = regex.compile(r".\p{M}*")


def split_words(text: str) -> list[str]:
    """Return the words in lower case. Where no spaces part them, pairs of letters stand in."""
    text = unicodedata.normalize("NFKC", text).casefold()
    words = _WORD.findall(_UNSPACED_RUN.sub(" ", text)) + _IDEOGRAPH.findall(text)
    for run in _UNSPACED_RUN.findall(text):
        words += ["".join(pair) for pair in pairwise(_LETTER.findall(run))] or [run]
    return words


FeatureType = Literal["category", "number", "date", "text"]

_NUMBER_BINS = 8
_EMPTY: dict[str, Any] = {"category": [], "text": ""}


@dataclass(frozen=True)
class Feature:
    """One value for each id: a list of categories, a number, a Unix time, or a text."""

    kind: FeatureType
    values: list[Any]

    @property
    def is_filled(self) -> bool:
        return any(value not in (None, "", []) for value in self.values)

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "date")

    def tokens(self) -> list[list[str]]:
        """Each id's categories, words, or range of numbers."""
        if self.kind == "text":
            return [list(dict.fromkeys(split_words(text))) for text in self.values]
        if self.kind == "category":
            return [list(dict.fromkeys(name.casefold() for name in own)) for own in self.values]
        numbers = np.array(self.values, float)
        edges = np.unique(numbers[~np.isnan(numbers)])
        if len(edges) > _NUMBER_BINS:
            edges = np.nanquantile(numbers, np.arange(_NUMBER_BINS) / _NUMBER_BINS)
        bins = edges.searchsorted(numbers, "right") - 1
        return [
            [] if np.isnan(x) else [f"{edges[n]:g}+"] for x, n in zip(numbers, bins, strict=True)
        ]


@dataclass(frozen=True)
class Tags:
    """Which positions have which tokens, as pairs in order of position."""

    owner: Ints
    tag: Ints
    column: Ints  # of each tag: which feature it is from

    def __len__(self) -> int:
        return len(self.column)


@dataclass(frozen=True)
class Features:
    """Plain data, which a saved model holds as JSON."""

    ids: list[str]
    columns: dict[str, Feature]  # by header
    title: str | None = None  # the header of the titles
    release: list[float | None] | None = None  # Unix seconds
    read_at: float | None = field(default=None, repr=False, compare=False)  # Unix seconds too
    withheld: Sequence[str] = ()  # columns that no model may learn from; this is not saved

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Features":
        columns = {name: Feature(**column) for name, column in saved["columns"].items()}
        return cls(**{**saved, "columns": columns})

    def as_plain(self) -> dict[str, Any]:
        columns = {name: vars(column) for name, column in self.columns.items()}
        return {"columns": columns} | {
            k: getattr(self, k) for k in ("ids", "title", "release", "read_at")
        }

    def updated_with(self, later: "Features") -> "Features":
        """Return these with the later rows, whose columns replace those of an id that both have."""
        ids = self.ids + later.ids_missing_from(self.ids)
        places = indices_of(later.ids, ids).tolist()

        def merged(old: list[Any] | None, new: list[Any] | None, empty: Any) -> list[Any]:
            values = (old or []) + [empty] * (len(ids) - len(old or ()))
            for place, value in zip(places, new or (), strict=False):
                values[place] = value
            return values

        columns = {}
        for name, column in (later.columns | self.columns).items():
            old, new = (
                own.columns[name].values if name in own.columns else None for own in (self, later)
            )
            columns[name] = Feature(column.kind, merged(old, new, _EMPTY.get(column.kind)))
        release = (
            merged(self.release, later.release, None) if self.release or later.release else None
        )
        return Features(ids, columns, self.title or later.title, release, self.read_at)

    @cached_property
    def titles(self) -> dict[str, str]:
        texts = self.columns[self.title].values if self.title else []
        return {own: text for own, text in zip(self.ids, texts, strict=False) if text}

    @property
    def learnable(self) -> dict[str, Feature]:
        return {name: own for name, own in self.columns.items() if name not in self.withheld}

    def indices_of(self, ids: Iterable[str]) -> Ints:
        """Return where each id stands among `self.ids`, or -1."""
        return indices_of(list(ids), self.ids)

    def release_times(self, ids: Iterable[str]) -> Floats:
        """NaN where unknown."""
        known = np.array([*(self.release or [None] * len(self.ids)), None], float)
        return known[self.indices_of(ids)]

    def ids_missing_from(self, ids: Iterable[str]) -> list[str]:
        present = set(ids)
        return [own for own in self.ids if own not in present]

    def tags(self, ids: Iterable[str], kinds: Iterable[FeatureType], most: int) -> Tags:
        """Of `ids`, numbered from 1: the commonest tokens that some of them share and some lack."""
        places, kinds = self.indices_of(ids), set(kinds)
        tokens = [own.tokens() for own in self.learnable.values() if own.kind in kinds]
        pairs = [
            (owner, (column, token))
            for owner, place in enumerate(places, 1)
            for column, own in enumerate(tokens)
            for token in (own[place] if place >= 0 else ())
        ]
        counts = Counter(token for _, token in pairs).most_common()
        kept = [token for token, count in counts if 1 < count < len(places)][:most]
        number = {token: n for n, token in enumerate(kept)}
        found = [(owner, number[token]) for owner, token in pairs if token in number]
        owner, tag = np.array(found, np.int32).reshape(-1, 2).T
        return Tags(owner, tag, np.unique([column for column, _ in kept], return_inverse=True)[1])


@dataclass(frozen=True)
class IndexedFeatures:
    """Features under a model's positions: 0, the log's ids, then any that have no row."""

    features: Features
    ids: list[str]

    def __len__(self) -> int:
        return len(self.ids) + 1

    def tags(self, kinds: Iterable[FeatureType], most: int) -> Tags:
        return self.features.tags(self.ids, kinds, most)

    @property
    def release(self) -> Floats:
        return np.r_[np.nan, self.features.release_times(self.ids)]


@dataclass(frozen=True)
class SideInformation:
    """The files that came with a log: its catalogue, and its users' features."""

    items: Features | None = None
    users: Features | None = None
