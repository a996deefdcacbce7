"""A log with its ages and its split: all that a run knows before it fits anything."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import Timeline, build_timeline, latest_per_group
from recbole_dancer.data.checks import MIN_SAMPLE_ROWS
from recbole_dancer.data.events import Events
from recbole_dancer.data.features import IndexedFeatures, SideInformation
from recbole_dancer.data.impressions import Impressions
from recbole_dancer.data.log import EventTypeCount, Log, is_binary
from recbole_dancer.data.rating_scale import RatingScale
from recbole_dancer.data.repeats import Repeats
from recbole_dancer.data.splits import LEFT_OUT, Part, Split, whole_split
from recbole_dancer.data.tie_breaking import Fingerprints, tie_order

if TYPE_CHECKING:
    from recbole_dancer.settings import Settings


@dataclass(frozen=True)
class SplitLog:
    log: Log
    timeline: Timeline
    split: Split
    test_is_random: bool = False
    sample: Log | None = None  # ratings of randomly shown items, under the log's ids
    repeats: Repeats | None = None
    has_test_file: bool = False
    excluded_rows: Log | None = None  # rows that no model sees, though their items are not new
    side_information: SideInformation = field(default_factory=SideInformation)
    read_options: dict[str, Any] = field(default_factory=dict)  # the options that it was read under
    event_types: dict[str, EventTypeCount] = field(default_factory=dict)  # of events in its source
    given_sequences: Log | None = None  # each user's last one, where rows bring their own
    is_truncated: bool = False  # whether the log went on, and its catalogue is of a later date
    impressions: Impressions | None = (
        None  # clicked or not, for as long as the test rows stay these
    )
    seed: int = 0  # of all that is random in an evaluation, whichever seed trains the model

    def with_split(self, split: Split) -> "SplitLog":
        """Split first, then merge repeats: a later part never alters an earlier one."""
        is_same_test = np.array_equal(split.assigned == Part.TEST, self.split.assigned == Part.TEST)
        merged = self.repeats.merged(split) if self.repeats else split
        return replace(self, split=merged, impressions=self.impressions if is_same_test else None)

    def truncated_to(
        self, rows: Log, excluded_rows: Log | None, settings: "Settings"
    ) -> "SplitLog":
        """Return the log that its earlier rows would have made by themselves, all in training.

        Ids, their order and the age bins owe nothing to any other row.
        """
        log = rows.renumbered()
        timeline = build_timeline(log, settings, quiet=True)
        return replace(
            self,
            log=log,
            timeline=timeline,
            split=whole_split(log),
            sample=None,
            impressions=None,
            repeats=Repeats.from_log(log, timeline),
            excluded_rows=excluded_rows,
            is_truncated=True,
        )

    def without_merged_repeats(self) -> "SplitLog":
        kept = self.split.part != LEFT_OUT
        split = replace(self.split, part=self.split.part[kept], unmerged=None)
        return (
            self
            if kept.all()
            else replace(self, log=self.log.take(kept), split=split, repeats=None)
        )

    @cached_property
    def age_bin(self) -> Ints:
        return self.timeline.age_bin(self.log).astype(np.uint8)

    @property
    def is_training(self) -> Mask:
        return self.split.part == Part.TRAIN

    @cached_property
    def training_events(self) -> Events:
        """With the repeats that were merged. A label of 0 is no event."""
        rows = self.repeats.with_copies(self.split) if self.repeats else self.is_training
        return Events.from_log(
            self.log.take(rows & (self.log.rating == 1) if self.has_labels else rows)
        )

    @cached_property
    def has_labels(self) -> bool:
        return is_binary(self.log.rating)

    @property
    def is_self_selected(self) -> Mask:
        """The rows that users chose to give, which are the ones that selection bias shaped."""
        part = self.split.part
        return (part != LEFT_OUT) & ((part != Part.TEST) | (not self.test_is_random))

    def one_per_cell(self, rows: Mask) -> Mask:
        """The latest of these in each cell. One that a cut runs through has rows in two parts."""
        return rows & ~self.repeats.superseded(rows) if self.repeats else rows

    @cached_property
    def is_self_selected_cell(self) -> Mask:
        return self.one_per_cell(self.is_self_selected)

    @cached_property
    def scale(self) -> RatingScale:
        assert self.log.rating is not None
        return RatingScale.from_ratings(self.log.rating[self.is_training], self.log.rating)

    @cached_property
    def catalogue(self) -> IndexedFeatures | None:
        """The log's items, then those that have no row. Any that a filter removed stay out.

        An item with neither a row nor a release date exists only from the end of the whole log.
        """
        items, ids, aside = (
            self.side_information.items,
            self.log.item_ids.tolist(),
            self.excluded_rows,
        )
        if not items:
            return None
        removed = aside.item_ids.tolist() if aside and "filtered" in self.log.left_out else []
        absent = items.ids_missing_from(ids + removed)
        if self.is_truncated:
            absent = list(compress(absent, ~np.isnan(items.release_times(absent))))
        return IndexedFeatures(items, ids + absent)

    @cached_property
    def has_history(self) -> Mask:
        """Whether each row follows another of its user, so that a sequence model can score it."""
        rows = np.flatnonzero(self.split.part != LEFT_OUT)
        rows = rows[np.argsort(self.log.time_or_zero[rows], kind="stable")]
        follows = np.ones(len(self.log), bool)
        first = rows[np.unique(self.log.user[rows], return_index=True)[1]]
        follows[first] = self.given_sequences is not None
        return follows

    def is_repeat(self, part: Part) -> Mask:
        """Say of each row of this part whether its pair is in training too."""
        pair = self.log.pair
        return np.isin(pair[self.split.part == part], pair[self.is_training])

    @property
    def has_usable_sample(self) -> bool:
        return self.sample is not None and len(self.sample) >= MIN_SAMPLE_ROWS

    @cached_property
    def training_fingerprints(self) -> Fingerprints:
        rows = self.split.assigned == Part.TRAIN
        return Fingerprints.from_log(self.log if rows.all() else self.log.take(rows))

    @cached_property
    def tie_order(self) -> Ints:
        return tie_order(self.training_fingerprints, self.timeline.birth, self.seed)

    def training_cutoffs(self) -> Floats:
        """Per user, the time up to which a missing training row means that nothing was rated."""
        if not self.split.by_time:
            return self.timeline.last_seen
        if self.split.cutoff is not None:
            return np.minimum(self.timeline.last_seen, self.split.cutoff)
        training = self.is_training
        return latest_per_group(
            self.log.user[training], self.log.time_or_zero[training], self.log.n_users
        )
