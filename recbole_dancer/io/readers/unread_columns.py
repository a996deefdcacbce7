"""Checks of the columns that no header or option gave a role, but that may deserve one.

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
from recbole_dancer.io.columns.headers import is_time, normalized_name, possible_role
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.readers.row_checks import FEW_ROWS
from recbole_dancer.io.table import UNREAD, Column, Table
from recbole_dancer.io.values.event_types import EventTypes, parse_event_weights
from recbole_dancer.io.values.fields import are_flags, is_yes, to_clicks
from recbole_dancer.io.values.ids import as_texts, is_placeholder
from recbole_dancer.io.values.numbers import is_empty

_SAMPLED_ROWS = 100_000
_OF_A_VISIT = re.compile(r"session|device|cookie|anon|pseudo")  # One user may have many such ids.


def check_unread_columns(table: Table, options: ReadOptions) -> None:
    """Take the unread columns out of the table, and refuse the log if one of them is needed."""
    unread = [table.pop(role) for role in list(table) if role.startswith(UNREAD)]
    roles = [possible_role(column.header or "") for column in unread]
    for column, role in zip(unread, roles, strict=True):
        if role in ("user", "item"):
            _refuse_better_ids(role, table[role], column, options)
        elif role == "event":
            _refuse_named_types(column, table.get("event"), options)
        elif role == "click":
            _refuse_positive_flag(column)
        elif role == "time" and "time" in table:
            _refuse_better_times(table, column)
        elif role == "time":
            _refuse_dates(column)

    if "event" not in roles and "reversal" not in roles:
        return
    is_positive = _positive_rows(table, options, len(unread[0]))
    if not is_positive.any():
        return
    # A column of types goes first, as one choice of types often settles the flags too.
    for checked_role, refuse in (
        ("event", _refuse_negative_types),
        ("reversal", _refuse_reversals),
    ):
        for column, role in zip(unread, roles, strict=True):
            if role == checked_role:
                refuse(column.without(~is_positive), "event" in table)


def _positive_rows(table: Table, options: ReadOptions, n_rows: int) -> Mask:
    """Mark the rows that would count as positives."""
    counts = np.ones(n_rows, bool)
    if "event" in table and options.events is not None:
        counts &= EventTypes.of(table["event"]).weights(parse_event_weights(options.events)) > 0
    if "click" in table:
        counts &= to_clicks(table["click"]) > 0
    return counts


@dataclass(frozen=True)
class _IdSample:
    """The ids in an even sample of a column's rows."""

    codes: Ints  # It is -1 where a cell is empty or a placeholder.
    n_distinct: int

    @classmethod
    def of(cls, column: Column) -> "_IdSample":
        codes, ids = pd.factorize(as_texts(_sampled(column)))
        is_known = np.array([bool(name) and not is_placeholder(name) for name in ids])
        return cls(np.where(is_known[codes], codes, -1), int(is_known.sum()))

    @property
    def n_known(self) -> int:
        return int((self.codes >= 0).sum())

    @property
    def repeats(self) -> bool:
        return 2 * self.n_distinct <= self.n_known

    def determines(self, other: "_IdSample") -> bool:
        """Say whether most of these ids go with one of the other's, as a variant has a product."""
        pairs = pd.DataFrame({"id": self.codes, "other": other.codes})[self.codes >= 0]
        return bool(pairs.groupby("id")["other"].nunique().median() == 1)


def _refuse_better_ids(role: str, chosen: Column, unread: Column, options: ReadOptions) -> None:
    """Refuse a column of users or items that only has the header of one, beside the true one."""
    if len(chosen) <= FEW_ROWS:
        return
    fault = _fault_of(role, chosen, unread, options)
    if fault:
        raise LogError(
            f"{chosen.locate(0)}: the {role}s would be read from {chosen.header!r}, which {fault}. "
            f"They are more likely in {unread.header!r}. Say which column holds them, as in "
            f'--{role}-column "{unread.header}".'
        )


def _fault_of(role: str, column: Column, unread: Column, options: ReadOptions) -> str | None:
    """Return what makes the chosen ids less likely than the unread column's, if anything does."""
    chosen = _IdSample.of(column)
    other = _IdSample.of(unread)
    is_mostly_unknown = 2 * chosen.n_known < len(chosen.codes)
    accepts_loss = options.drop_incomplete and chosen.n_known > 0
    if is_mostly_unknown and other.n_known > chosen.n_known and not accepts_loss:
        return "has no id in most rows"
    has_far_fewer = 2 * chosen.n_distinct < other.n_distinct
    if has_far_fewer and chosen.n_distinct == 1:
        return "has only one id"
    is_a_handful = has_far_fewer and chosen.n_distinct < FEW_ROWS
    if role == "user":
        is_of_visits = _OF_A_VISIT.search(normalized_name(unread.header or ""))
        return f"has only {chosen.n_distinct} values" if is_a_handful and not is_of_visits else None
    if not other.repeats or other.n_distinct == 1:
        return None
    if has_far_fewer and not other.determines(chosen):
        return f"has only {chosen.n_distinct} values, as an order's line numbers do"
    # A small shop may have a handful of product ids, each with many variants.
    if is_a_handful and not normalized_name(column.header or "").endswith("id"):
        return f"has only {chosen.n_distinct} values, as categories do"
    if chosen.n_distinct == len(chosen.codes):
        return "has a new value in every row, as a row's own number does"
    return None


def _refuse_better_times(table: Table, unread: Column) -> None:
    """Refuse times that are the same in all of a user's rows, as of an export or a sign-up."""
    if "user" not in table or "clock" in table or not _holds_dates(unread):
        return
    columns = {"user": table["user"], "chosen": table["time"], "other": unread}
    sample = pd.DataFrame({name: _IdSample.of(column).codes for name, column in columns.items()})
    times_per_user = sample.groupby("user").nunique()
    has_one_time = sample["chosen"].nunique() == 1
    is_of_users = times_per_user["chosen"].max() == 1 and times_per_user["other"].mean() >= 2
    if sample["other"].nunique() > FEW_ROWS and (has_one_time or is_of_users):
        raise LogError(
            f"{unread.locate(0)}: the times would be read from {table['time'].header!r}, which is "
            f"the same in all of a user's rows. They are more likely in {unread.header!r}. Say "
            f'which column holds them, as in --time-column "{unread.header}".'
        )


def _refuse_named_types(unread: Column, chosen: Column | None, options: ReadOptions) -> None:
    """Refuse a column that holds more of the types which --events names than the chosen one."""
    if options.events is None:
        return
    named = parse_event_weights(options.events).keys()
    found_in_chosen = named & set(EventTypes.of(chosen).names if chosen else ())
    if len(named & set(EventTypes.of(unread).names)) > len(found_in_chosen):
        raise LogError(
            f"{unread.locate(0)}: the kinds that --events names are in {unread.header!r}. "
            f'Pass --event-column "{unread.header}".'
        )


def _refuse_negative_types(column: Column, has_events: bool) -> None:
    """Refuse a column such as `status`, in which some rows failed or were taken back."""
    kinds = EventTypes.of(column)
    if not has_events:
        kinds.refuse_negatives(f'--event-column "{column.header}" ')
    elif kinds.negatives:
        _ask_to_remove(column, kinds.among(kinds.negatives))


def _refuse_positive_flag(column: Column) -> None:
    """Refuse a column such as `purchased`, whose rows with a no would count as positives."""
    no_values = _values_of_flag(column, answer=False)
    has_empty_cells = _values_of_flag(column, answer=True) and is_empty(column).any()
    if no_values or has_empty_cells:
        raise LogError(
            f"{column.locate(0)}: {column.header!r} says yes in only some rows, but every row "
            f'would count as a positive. Pass --click-column "{column.header}" to count only '
            "those, or --click-column none to count every row."
        )


def _refuse_reversals(column: Column, has_events: bool) -> None:
    """Refuse a column such as `refunded` or `cancelled_at` that is set in some rows."""
    if _holds_dates(column):
        _ask_to_remove(column, ~is_empty(column))
    yes_values = _values_of_flag(column, answer=True)
    if not yes_values:
        return
    no_values = _values_of_flag(column, answer=False)
    if has_events or not no_values or is_empty(column).any():
        _ask_to_remove(column, EventTypes.of(column).among(yes_values))
    raise LogError(
        f"{column.locate(0)}: {column.header!r} says yes in some rows, which would count as "
        f'positives. Pass --event-column "{column.header}" --events "{",".join(no_values)}" to '
        "leave them out, or --event-column none to count every row."
    )


def _ask_to_remove(column: Column, rows: Mask) -> None:
    """--events chooses rows by the filled cells of one column, so it cannot leave these out."""
    first_row = int(rows.argmax())
    raise LogError(
        f"{column.locate(first_row)}: {column.header!r} is {str(column.values[first_row])!r}, but "
        f"the row would count as a positive. Remove such rows ({rows.sum():,}) from the log. To "
        "count them all the same, remove that column, or pass --event-column none."
    )


def _values_of_flag(column: Column, answer: bool) -> list[str]:
    """Return the column's spellings of yes or of no. There are none unless it is a flag."""
    values = EventTypes.of(column).names
    return [value for value in values if is_yes(value) == answer] if are_flags(values) else []


def _refuse_dates(column: Column) -> None:
    """Refuse a column of dates in a log that would otherwise be read without times."""
    if _holds_dates(column):
        raise LogError(
            f"{column.locate(0)}: the log has no known time column, but {column.header!r} holds "
            f'dates. If they say when each row happened, pass --time-column "{column.header}"; '
            "otherwise pass --time-column none."
        )


def _holds_dates(column: Column) -> bool:
    sample = _sampled(column)
    filled = pd.unique(as_texts(sample)[~is_empty(sample)])
    return len(filled) > 0 and all(map(is_time, filled))


def _sampled(column: Column) -> Column:
    step = len(column) // _SAMPLED_ROWS + 1
    return column.holding(column.values.take(np.arange(0, len(column), step)))
