"""Checks of a log's columns that no header or option gave a role, but that may deserve one.

A header only raises a doubt. The log is refused if the column's values show that ignoring it
would give a wrong model, and the message names the column. Only the rows that count are
judged, so a log is accepted once --events has left out all that were taken back.
"""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Ints, Mask
from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.headers import looks_like_time, normalized_name, possible_role
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.row_checks import FEW_ROWS
from recbole_dancer.io.table import UNREAD_PREFIX, Column, Table
from recbole_dancer.io.values.event_types import EventTypes, parse_event_weights
from recbole_dancer.io.values.fields import are_flags, is_yes, to_clicks
from recbole_dancer.io.values.ids import is_placeholder, trimmed_texts
from recbole_dancer.io.values.numbers import is_empty

_SAMPLED_ROWS = 100_000
# One user may have many ids under such a header.
_VISIT_ID_HEADER = re.compile(r"session|device|cookie|anon|pseudo")


def check_unread_columns(table: Table, options: ReadOptions) -> None:
    """Take the unread columns out of the table, and refuse the log if one of them is needed."""
    unread = [table.pop(role) for role in list(table) if role.startswith(UNREAD_PREFIX)]
    event_columns = []
    reversal_columns = []
    for column in unread:
        role = possible_role(column.header or "")
        if role in ("user", "item"):
            _refuse_likelier_ids(role, table[role], column, options)
        elif role == "event":
            _refuse_named_event_types(column, table.get("event"), options)
            event_columns.append(column)
        elif role == "reversal":
            reversal_columns.append(column)
        elif role == "click":
            _refuse_positive_flag(column)
        elif role == "time" and "time" in table:
            _refuse_likelier_times(table, column)
        elif role == "time":
            _refuse_ignored_dates(column)

    if not event_columns and not reversal_columns:
        return
    is_positive = _is_positive(table, options, n_rows=len(unread[0]))
    if not is_positive.any():
        return
    # Event types go first, as one choice of types often settles the flags too.
    for column in event_columns:
        _refuse_negative_types(column.without_rows(~is_positive), has_event_column="event" in table)
    for column in reversal_columns:
        _refuse_reversals(column.without_rows(~is_positive), has_event_column="event" in table)


def _is_positive(table: Table, options: ReadOptions, n_rows: int) -> Mask:
    """Mark the rows that are positive interactions if the unread columns are ignored."""
    is_positive = np.ones(n_rows, bool)
    if "event" in table and options.events is not None:
        weights = parse_event_weights(options.events)
        is_positive &= EventTypes.from_column(table["event"]).row_weights(weights) > 0
    if "click" in table:
        is_positive &= to_clicks(table["click"]) > 0
    return is_positive


@dataclass(frozen=True)
class _IdSample:
    """The ids in an even sample of a column's rows."""

    codes: Ints  # It is -1 where a cell is empty or a placeholder.
    n_distinct: int

    @classmethod
    def from_column(cls, column: Column) -> "_IdSample":
        codes, ids = pd.factorize(trimmed_texts(_sample_rows(column)))
        is_real_id = np.array([bool(text) and not is_placeholder(text) for text in ids])
        return cls(np.where(is_real_id[codes], codes, -1), int(is_real_id.sum()))

    @property
    def n_rows_with_id(self) -> int:
        return int((self.codes >= 0).sum())

    @property
    def has_repeats(self) -> bool:
        """Say whether an id has at least two rows on average."""
        return 2 * self.n_distinct <= self.n_rows_with_id

    def determines(self, other: "_IdSample") -> bool:
        """Say whether most of these ids go with just one of `other`, as a SKU with a product."""
        pairs = pd.DataFrame({"id": self.codes, "other": other.codes})[self.codes >= 0]
        return bool(pairs.groupby("id")["other"].nunique().median() == 1)


def _refuse_likelier_ids(role: str, chosen: Column, unread: Column, options: ReadOptions) -> None:
    """Refuse the log if the unread column is more likely than the chosen one to hold the ids."""
    if len(chosen) <= FEW_ROWS:
        return
    flaw = _flaw_of_chosen_ids(role, chosen, unread, options)
    if flaw:
        raise LogError(
            f"{chosen.locate(0)}: the {role}s would be read from {chosen.header!r}, which {flaw}. "
            f"They are more likely in {unread.header!r}. Say which column holds them, as in "
            f'--{role}-column "{unread.header}".'
        )


def _flaw_of_chosen_ids(
    role: str, chosen_column: Column, unread_column: Column, options: ReadOptions
) -> str | None:
    """Return a phrase for what makes the chosen ids less likely than the unread ones, or None."""
    chosen = _IdSample.from_column(chosen_column)
    unread = _IdSample.from_column(unread_column)
    n_rows = len(chosen.codes)
    is_mostly_empty = 2 * chosen.n_rows_with_id < n_rows
    user_accepts_loss = options.drop_incomplete and chosen.n_rows_with_id > 0
    if is_mostly_empty and unread.n_rows_with_id > chosen.n_rows_with_id and not user_accepts_loss:
        return "has no id in most rows"
    has_far_fewer_ids = 2 * chosen.n_distinct < unread.n_distinct
    if has_far_fewer_ids and chosen.n_distinct == 1:
        return "has only one id"
    has_a_handful = has_far_fewer_ids and chosen.n_distinct < FEW_ROWS

    if role == "user":
        unread_holds_visits = _VISIT_ID_HEADER.search(normalized_name(unread_column.header or ""))
        if has_a_handful and not unread_holds_visits:
            return f"has only {chosen.n_distinct} values"
        return None

    if not unread.has_repeats or unread.n_distinct == 1:
        return None
    if has_far_fewer_ids and not unread.determines(chosen):
        return f"has only {chosen.n_distinct} values, as an order's line numbers do"
    # A small shop may have a handful of product ids, each with many variants.
    if has_a_handful and not normalized_name(chosen_column.header or "").endswith("id"):
        return f"has only {chosen.n_distinct} values, as categories do"
    if chosen.n_distinct == n_rows:
        return "has a new value in every row, as a row's own number does"
    return None


def _refuse_likelier_times(table: Table, unread: Column) -> None:
    """Refuse the log if its chosen times never vary for a user, and the unread column's do.

    The chosen column then holds the time of the export, or of each user's sign-up.
    """
    if "user" not in table or "clock" in table or not _holds_dates(unread):
        return
    columns = {"user": table["user"], "chosen": table["time"], "unread": unread}
    sample = pd.DataFrame(
        {name: _IdSample.from_column(column).codes for name, column in columns.items()}
    )
    n_times_by_user = sample.groupby("user").nunique()
    is_export_time = sample["chosen"].nunique() == 1
    is_sign_up_time = n_times_by_user["chosen"].max() == 1 and n_times_by_user["unread"].mean() >= 2
    if sample["unread"].nunique() > FEW_ROWS and (is_export_time or is_sign_up_time):
        raise LogError(
            f"{unread.locate(0)}: the times would be read from {table['time'].header!r}, which is "
            f"the same in all of a user's rows. They are more likely in {unread.header!r}. Say "
            f'which column holds them, as in --time-column "{unread.header}".'
        )


def _refuse_ignored_dates(column: Column) -> None:
    """Refuse a column of dates in a log that would otherwise be read without times."""
    if _holds_dates(column):
        raise LogError(
            f"{column.locate(0)}: the log has no known time column, but {column.header!r} holds "
            f'dates. If they say when each row happened, pass --time-column "{column.header}"; '
            "otherwise pass --time-column none."
        )


def _refuse_named_event_types(unread: Column, chosen: Column | None, options: ReadOptions) -> None:
    """Refuse the log if the unread column has more of the types in --events than the chosen one."""
    if options.events is None:
        return
    named_types = parse_event_weights(options.events).keys()

    def count_named_types(column: Column) -> int:
        return len(named_types & set(EventTypes.from_column(column).names))

    n_in_chosen = 0 if chosen is None else count_named_types(chosen)
    if count_named_types(unread) > n_in_chosen:
        raise LogError(
            f"{unread.locate(0)}: the event types that --events names are in {unread.header!r}. "
            f'Pass --event-column "{unread.header}".'
        )


def _refuse_negative_types(column: Column, has_event_column: bool) -> None:
    """Refuse a column such as `status`, in which some rows failed or were taken back."""
    event_types = EventTypes.from_column(column)
    if not has_event_column:
        event_types.refuse_negative_types(needs_column_option=True)
    elif event_types.negative_names:
        raise _remove_rows_error(column, event_types.is_any_of(event_types.negative_names))


def _refuse_positive_flag(column: Column) -> None:
    """Refuse a column such as `purchased`, whose rows with a no would count as positives."""
    yes_words, no_words = _yes_and_no_words(column)
    if no_words or (yes_words and is_empty(column).any()):
        raise LogError(
            f"{column.locate(0)}: {column.header!r} says yes in only some rows, but every row "
            f'would count as a positive. Pass --click-column "{column.header}" to count only '
            "those, or --click-column none to count every row."
        )


def _refuse_reversals(column: Column, has_event_column: bool) -> None:
    """Refuse a column such as `refunded` or `cancelled_at` that is set in some rows."""
    if _holds_dates(column):
        raise _remove_rows_error(column, ~is_empty(column))
    yes_words, no_words = _yes_and_no_words(column)
    if not yes_words:
        return
    if has_event_column or not no_words or is_empty(column).any():
        raise _remove_rows_error(column, EventTypes.from_column(column).is_any_of(yes_words))
    raise LogError(
        f"{column.locate(0)}: {column.header!r} says yes in some rows, which would count as "
        f'positives. Pass --event-column "{column.header}" --events "{",".join(no_words)}" to '
        "leave them out, or --event-column none to count every row."
    )


def _remove_rows_error(column: Column, is_negative: Mask) -> LogError:
    """Return an error that asks the user to remove the marked rows from the log.

    It is for rows that --events cannot leave out, as that looks only at one column's filled cells.
    """
    first_row = int(is_negative.argmax())
    return LogError(
        f"{column.locate(first_row)}: {column.header!r} is {str(column.values[first_row])!r}, but "
        f"the row would count as a positive. Remove such rows ({is_negative.sum():,}) from the "
        "log. To count them all the same, remove that column, or pass --event-column none."
    )


def _yes_and_no_words(column: Column) -> tuple[list[str], list[str]]:
    """Return the column's words for yes and for no. Both are empty if it holds anything else."""
    words = EventTypes.from_column(column).names
    if not are_flags(words):
        return [], []
    yes_words = [word for word in words if is_yes(word)]
    no_words = [word for word in words if not is_yes(word)]
    return yes_words, no_words


def _holds_dates(column: Column) -> bool:
    """Say whether a sample of the column has filled cells, and all of them look like times."""
    sample = _sample_rows(column)
    filled = pd.unique(trimmed_texts(sample)[~is_empty(sample)])
    return len(filled) > 0 and all(map(looks_like_time, filled))


def _sample_rows(column: Column) -> Column:
    """Return at most `_SAMPLED_ROWS` of the column's values, evenly spaced."""
    step = len(column) // _SAMPLED_ROWS + 1
    return column.with_values(column.values.take(np.arange(0, len(column), step)))
