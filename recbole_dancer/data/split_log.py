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
from recbole_dancer.data.tie_breaking import Fingerprints, tie_break_keys

if TYPE_CHECKING:
    from recbole_dancer.settings import DataKeys


@dataclass(frozen=True)
class SplitLog:
    """A loaded log, its timeline, its split, and the files that came with it.

    A *cell* is a user, an item and a propensity period.
    """

    log: Log
    timeline: Timeline
    split: Split
    test_is_random: bool = False  # whether the test items were shown to their users at random
    sample: Log | None = None  # ratings of randomly shown items, indexed by the log's ids
    repeats: Repeats | None = None
    has_test_file: bool = False
    excluded_rows: Log | None = None  # No model learns from these, but their items count as seen.
    side_information: SideInformation = field(default_factory=SideInformation)
    read_options: dict[str, Any] = field(default_factory=dict)
    event_types: dict[str, EventTypeCount] = field(default_factory=dict)  # in the log's source
    # Each user's last item sequence, if the source's rows come with ready-made sequences.
    given_sequences: Log | None = None
    # Whether this is only the earlier part of a log, so that its catalogue is of a later date.
    is_truncated: bool = False
    # All impressions, clicked or not. They are dropped if other rows become the test rows.
    impressions: Impressions | None = None
    seed: int = 0  # for all that is random in an evaluation, whichever seed trains the model

    def with_split(self, split: Split) -> "SplitLog":
        """Return the log under another split, with repeats merged within each of its parts.

        Splitting comes before merging, so that a later part never alters an earlier one.
        """
        is_same_test = np.array_equal(split.assigned == Part.TEST, self.split.assigned == Part.TEST)
        merged = self.repeats.merged(split) if self.repeats else split
        return replace(self, split=merged, impressions=self.impressions if is_same_test else None)

    def truncated_to(
        self, earlier_rows: Log, excluded_rows: Log | None, settings: "DataKeys"
    ) -> "SplitLog":
        """Return the log as it would be if only `earlier_rows` had been loaded, all for training.

        No later row affects the ids, their order or the bins.
        """
        log = earlier_rows.renumbered()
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
        """Return the log with only the rows that are in some part of the split."""
        is_kept = self.split.part != LEFT_OUT
        if is_kept.all():
            return self
        split = replace(self.split, part=self.split.part[is_kept], unmerged=None)
        return replace(self, log=self.log.take(is_kept), split=split, repeats=None)

    @cached_property
    def period_bin(self) -> Ints:
        """The bin of each row on the time axis: by default, its age bin."""
        return self.timeline.period_bin(self.log).astype(np.uint8)

    @property
    def is_training(self) -> Mask:
        return self.split.part == Part.TRAIN

    @cached_property
    def training_events(self) -> Events:
        """The positive training interactions that rankers learn from, with every repeat.

        The split keeps one row of each cell, so this restores a user's further rows on the same
        item.
        """
        if self.repeats:
            is_event = self.repeats.training_rows_with_duplicates(self.split)
        else:
            is_event = self.is_training
        if self.has_labels:
            is_event = is_event & (self.log.rating == 1)
        return Events.from_log(self.log.take(is_event))

    @cached_property
    def has_labels(self) -> bool:
        """Whether the ratings are all 0 or 1."""
        return is_binary(self.log.rating)

    @property
    def is_self_selected(self) -> Mask:
        """Whether each row is one that its user chose to give, so that selection bias shaped it."""
        is_used = self.split.part != LEFT_OUT
        return is_used & (self.split.part != Part.TEST) if self.test_is_random else is_used

    def one_per_cell(self, rows: Mask) -> Mask:
        """Narrow these rows to the latest of them in each cell.

        Merging is within parts, so a cell that a cutoff runs through still has a row in each part.
        """
        return rows & ~self.repeats.superseded(rows) if self.repeats else rows

    @cached_property
    def is_self_selected_cell(self) -> Mask:
        """Whether each row is the latest self-selected row of its cell."""
        return self.one_per_cell(self.is_self_selected)

    @cached_property
    def scale(self) -> RatingScale:
        """The scale of the training ratings."""
        assert self.log.rating is not None
        return RatingScale.from_ratings(self.log.rating[self.is_training], self.log.rating)

    @cached_property
    def catalogue(self) -> IndexedFeatures | None:
        """The features of the log's items, followed by those of items without any interaction.

        Items that a filter removed stay out. An item with neither a row nor a release date exists
        only from the end of the whole log, so a truncated log leaves it out too.
        """
        features = self.side_information.items
        if not features:
            return None
        logged_ids = self.log.item_ids.tolist()
        filtered_ids = []
        if self.excluded_rows and "filtered" in self.log.left_out:
            filtered_ids = self.excluded_rows.item_ids.tolist()
        cold_ids = features.ids_missing_from(logged_ids + filtered_ids)
        if self.is_truncated:
            has_release = ~np.isnan(features.release_times(cold_ids))
            cold_ids = list(compress(cold_ids, has_release))
        return IndexedFeatures(features, logged_ids + cold_ids)

    @cached_property
    def has_history(self) -> Mask:
        """Whether each row follows another of its user, so that a sequence model can score it."""
        has_history = np.ones(len(self.log), bool)
        if self.given_sequences is None:
            rows = np.flatnonzero(self.split.part != LEFT_OUT)
            rows = rows[np.argsort(self.log.time_or_zero[rows], kind="stable")]
            first_rows = rows[np.unique(self.log.user[rows], return_index=True)[1]]
            has_history[first_rows] = False
        return has_history

    def is_repeat(self, part: Part) -> Mask:
        """Say of each row of this part whether its user has a training row on the same item."""
        pair = self.log.pair
        return np.isin(pair[self.split.part == part], pair[self.is_training])

    @property
    def has_usable_sample(self) -> bool:
        """Whether there is an unbiased sample that is large enough to tune on."""
        return self.sample is not None and len(self.sample) >= MIN_SAMPLE_ROWS

    @cached_property
    def training_fingerprints(self) -> Fingerprints:
        """A hash of each user's and item's training rows, which orders them whatever their ids."""
        is_training = self.split.assigned == Part.TRAIN
        return Fingerprints.from_log(self.log if is_training.all() else self.log.take(is_training))

    @cached_property
    def tie_order(self) -> Ints:
        """Each item's tie-break key, with items from 1. Of equal scores, the lower key leads."""
        return tie_break_keys(self.training_fingerprints, self.timeline.birth, self.seed)

    def training_cutoffs(self) -> Floats:
        """Return the time at which each user's training period ends.

        Up to then, a cell without a training row was truly unobserved. Later, its row may be held
        out.
        """
        if not self.split.by_time:
            return self.timeline.last_seen
        if self.split.cutoff is not None:
            return np.minimum(self.timeline.last_seen, self.split.cutoff)
        is_training = self.is_training
        time = self.log.time_or_zero[is_training]
        return latest_per_group(self.log.user[is_training], time, self.log.n_users)
