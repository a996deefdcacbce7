"""Checks of the columns that no header or option gave a role, but that may deserve one.

A header only raises a doubt. The log is refused if the column's values show that ignoring it
would give a wrong model, and the message names the column. Naming a role's column, or `none` for
it, settles that role.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Ints
from recbole_dancer.errors import LogError
from recbole_dancer.io.events import EventKinds, parse_events
from recbole_dancer.io.fields import are_flags, is_yes
from recbole_dancer.io.headers import is_time, possible_role
from recbole_dancer.io.ids import as_texts
from recbole_dancer.io.numbers import is_empty
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.screening import FEW_ROWS, is_placeholder
from recbole_dancer.io.table import UNREAD, Column, Table

_SAMPLED_ROWS = 100_000


def check_unread_columns(table: Table, options: ReadOptions) -> None:
    """Take the unread columns out of the table, and refuse the log if one of them is needed."""
    unread = [table.pop(role) for role in list(table) if role.startswith(UNREAD)]
    for column in unread:
        role = possible_role(column.header or "")
        if role in ("user", "item"):
            _refuse_better_ids(role, table[role], column, options)
        elif role == "event":
            _refuse_event_types(column, table.get("event"), options)
        elif role == "click":
            _refuse_positive_flag(column)
        elif role == "reversal":
            _refuse_negative_flag(column, table.get("event"))
        else:
            _refuse_dates(column)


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
    fault = _fault_of(role, _IdSample.of(chosen), _IdSample.of(unread), options)
    if fault:
        raise LogError(
            f"{chosen.locate(0)}: the {role}s would be read from {chosen.header!r}, which {fault}. "
            f"They are more likely in {unread.header!r}. Say which column holds them, as in "
            f'--{role}-column "{unread.header}".'
        )


def _fault_of(role: str, chosen: _IdSample, other: _IdSample, options: ReadOptions) -> str | None:
    """Return what makes the chosen ids less likely than the other column's, if anything does."""
    is_mostly_unknown = 2 * chosen.n_known < len(chosen.codes)
    accepts_loss = options.drop_incomplete and chosen.n_known > 0
    if is_mostly_unknown and other.n_known > chosen.n_known and not accepts_loss:
        return "has no id in most rows"
    has_far_fewer = 2 * chosen.n_distinct < other.n_distinct
    if has_far_fewer and chosen.n_distinct == 1:
        return "has only one id"
    # A few users may have many sessions, and any user may come only once.
    if role == "user" or not other.repeats or other.n_distinct == 1:
        return None
    if has_far_fewer and (chosen.n_distinct < FEW_ROWS or not other.determines(chosen)):
        return f"has only {chosen.n_distinct} values, as an order's line numbers do"
    if chosen.n_distinct == len(chosen.codes):
        return "has a new value in every row, as a row's own number does"
    return None


def _refuse_event_types(unread: Column, chosen: Column | None, options: ReadOptions) -> None:
    """Refuse a column that holds the types which --events names, or types that are no positives."""
    kinds = EventKinds.of(unread)
    if options.events is not None:
        named = parse_events(options.events).keys()
        found_in_chosen = named & set(EventKinds.of(chosen).names if chosen else ())
        if len(named & set(kinds.names)) > len(found_in_chosen):
            raise LogError(
                f"{unread.locate(0)}: the kinds that --events names are in {unread.header!r}. "
                f'Pass --event-column "{unread.header}".'
            )
    if chosen is None:
        kinds.refuse_negatives(f'--event-column "{unread.header}" ')
    elif kinds.negatives:
        _refuse_second_filter(unread, chosen, kinds.negatives[0])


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


def _refuse_negative_flag(column: Column, event_column: Column | None) -> None:
    """Refuse a column such as `refunded`, whose rows with a yes would count as positives."""
    yes_values = _values_of_flag(column, answer=True)
    no_values = _values_of_flag(column, answer=False)
    if not yes_values:
        return
    if event_column is not None or not no_values:
        _refuse_second_filter(column, event_column, yes_values[0])
    raise LogError(
        f"{column.locate(0)}: {column.header!r} says yes in some rows, which would count as "
        f'positives. Pass --event-column "{column.header}" --events "{",".join(no_values)}" to '
        "leave them out, or --event-column none to count every row."
    )


def _refuse_second_filter(column: Column, event_column: Column | None, value: str) -> None:
    """--events chooses rows by one column only, so the user must remove these rows first."""
    settling = "none" if event_column is None else f'"{event_column.header}"'
    raise LogError(
        f"{column.locate(0)}: {column.header!r} is {value!r} in some rows, which would count as "
        "positives. Remove those rows from the log, as --query can. To count them all the same, "
        f"pass --event-column {settling}."
    )


def _values_of_flag(column: Column, answer: bool) -> list[str]:
    """Return the column's spellings of yes or of no. There are none unless it is a flag."""
    values = EventKinds.of(column).names
    return [value for value in values if is_yes(value) == answer] if are_flags(values) else []


def _refuse_dates(column: Column) -> None:
    """Refuse a column of dates in a log that would otherwise be read without times."""
    sample = _sampled(column)
    filled = as_texts(sample)[~is_empty(sample)]
    if len(filled) and all(map(is_time, filled)):
        raise LogError(
            f"{column.locate(0)}: the log has no known time column, but {column.header!r} holds "
            f'dates. If they say when each row happened, pass --time-column "{column.header}"; '
            "otherwise pass --time-column none."
        )


def _sampled(column: Column) -> Column:
    step = len(column) // _SAMPLED_ROWS + 1
    return column.holding(column.values.take(np.arange(0, len(column), step)))
