"""The last step of loading: labels, births, the split, and the unbiased sample."""

from dataclasses import dataclass, field, replace

import numpy as np

from recbole_dancer.arrays import Ints, Mask
from recbole_dancer.data.ages import build_timeline
from recbole_dancer.data.checks import align_sample, check_ready_made_split, warn_of_dominant_ids
from recbole_dancer.data.features import SideInformation
from recbole_dancer.data.leaks import without_leaks
from recbole_dancer.data.log import Log, concatenate
from recbole_dancer.data.rating_scale import check_scale
from recbole_dancer.data.repeats import Repeats
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.data.splits import (
    LEFT_OUT,
    Part,
    Split,
    is_split_by_time,
    ready_made_split,
    whole_split,
)
from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.io.loading.cleaning import HeldOutBy, clean
from recbole_dancer.io.loading.splitting import split_with_repeats
from recbole_dancer.io.readers.log import RawLog
from recbole_dancer.notices import logger
from recbole_dancer.settings import DataSettings


@dataclass(frozen=True)
class Loading:
    """What a log is loaded with, apart from its rows."""

    settings: DataSettings
    held_out_by: HeldOutBy = "split"
    side_information: SideInformation = field(default_factory=SideInformation)
    sample: Log | None = None

    def load(self, raw: RawLog) -> SplitLog:
        """Clean and divide a raw log."""
        if (threshold := self.settings.threshold) and (
            raw.log.rating is None
            or [*threshold] != [self.settings.get("RATING_FIELD") or "rating"]
        ):
            raise SettingsError(
                f"threshold={threshold}: name one field of the log, as in {{rating: 4}}."
            )
        return self.divide(*clean(raw, self.settings, self.held_out_by))

    def divide(self, raw: RawLog, split: Split | None, sequences: Log | None = None) -> SplitLog:
        """Date and split rows that are clean. `split` is one that was made before the filters.

        `sequences` is for RecBole's session format, in which each row has a history of its own, so
        that none repeats another.
        """
        settings = self.settings
        log = _dated_by_catalogue(self._labelled(raw.log), self.side_information)
        warn_of_dominant_ids(log)
        timeline = build_timeline(log, settings)
        repeats = None if sequences else Repeats.from_log(log, timeline)
        is_whole = self.held_out_by == "nothing" and not settings.test_is_random
        if is_whole:
            split = whole_split(log)
        elif raw.part is not None:
            split = _ready_made(log, raw.part, repeats, settings.seed)
        elif settings.test_is_random:
            raise SettingsError(
                "test_is_random is for a test file of randomly shown items: use --train and "
                "--test. Rows split off a log were chosen by its users."
            )
        elif split is None:
            assert repeats is not None
            split = split_with_repeats(repeats, settings.eval_args, settings.seed)
        if settings.train_on_valid or self.held_out_by == "nothing":
            split = split.training_on(Part.VALID)
        return SplitLog(
            log,
            timeline,
            split,
            test_is_random=settings.test_is_random,
            sample=self._aligned_sample(log, split),
            repeats=repeats,
            has_test_file=raw.part is not None and not is_whole,
            excluded_rows=concatenate(raw.set_aside) if raw.set_aside else None,
            side_information=without_leaks(self.side_information, log, split.part),
            read_options=raw.reading,
            event_types=raw.kinds,
            given_sequences=sequences,
            seed=settings.seed,
            impressions=raw.shown,
        ).with_split(split)

    def _labelled(self, log: Log) -> Log:
        """Check the scale of ratings that will be learned from, and apply `threshold` to them."""
        settings = self.settings
        if settings.task != "rating" or log.rating is None:
            return log
        if settings.missing_rating != ():
            check_scale(log.rating, settings.missing_rating or ())
        return log.with_binary_labels(*settings.threshold.values()) if settings.threshold else log

    def _aligned_sample(self, log: Log, split: Split) -> Log | None:
        if (sample := self.sample) is None:
            return None
        if sample.rating is not None:
            is_code = np.isin(sample.rating, self.settings.missing_rating or ())
            sample = self._labelled(RawLog(sample).without(is_code, "empty_rating").log)
        # A log with times may be split again, so any of its rows may come to be tested.
        return align_sample(
            sample, log, log.take(split.rows(Part.TEST)) if log.time is None else log
        )


def _ready_made(log: Log, files: Ints, repeats: Repeats | None, seed: int) -> Split:
    by_time = is_split_by_time(log, files)

    def assign(rows: Mask | slice) -> Split:
        return ready_made_split(log.take(rows), files[rows], by_time, seed)

    if repeats is None:
        return assign(slice(None))
    copies, split = check_ready_made_split(log, files), repeats.split(assign, by_time, files)
    return replace(split, part=np.where(copies, LEFT_OUT, split.part).astype(np.int8))


def _dated_by_catalogue(log: Log, side_information: SideInformation) -> Log:
    """Check that the files describe this log, and take release dates from them if it has none."""
    items, users = side_information.items, side_information.users
    for features, of, ids in ((items, "item", log.item_ids), (users, "user", log.user_ids)):
        if not features or not (lacking := features.indices_of(ids) < 0).any():
            continue
        example = f"the log's {ids[lacking][0]!r} is not among ids such as {features.ids[0]!r}"
        spare = set(features.ids_missing_from(ids))
        if stripped := next((i for i in ids[lacking] if i.lstrip("0") in spare), None):
            raise LogError(
                f"The log has the {of} {stripped!r}, and the file of {of}s has it without its "
                "leading zeros, as a spreadsheet saves it. Export that column as text."
            )
        if lacking.all():
            raise LogError(f"The file of {of}s describes none of the log's: {example}.")
        count = f"{lacking.sum()} {of}s"
        logger.warning("%s have no features: %s. Add them to that file.", count, example)
    if items and items.release and log.release is None:
        return replace(log, release=items.release_times(log.item_ids))
    return log
