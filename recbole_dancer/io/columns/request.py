"""Which column holds what."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache

from recbole_dancer.errors import LogError, SettingsError, unknown_name
from recbole_dancer.io.columns.headers import (
    HEADERS,
    VAGUE_HEADERS,
    is_known_header,
    is_time,
    normalized_name,
    possible_role,
)
from recbole_dancer.io.options import NO_COLUMN, ReadOptions
from recbole_dancer.io.table import OTHER, UNREAD
from recbole_dancer.notices import logger

_POSITION_NAMES = (
    *("user", "item", "rating", "timestamp", "propensity", "event", "quantity", "click", "-"),
)
# Beside one of these, a column called `score` is a recommender's, and no rating.
_OF_LISTS = {"rank", "position", "random", "known", *HEADERS["click"]}
# Beside one of these, `action` is the item if no other column is, as in bandit logs.
_OF_BANDITS = {*HEADERS["propensity"], *HEADERS["probability"], *HEADERS["rank"]}
_OUTCOMES = {"rating", "click", "event", "quantity"}  # the roles that say what a user did
_DATE_OR_CLOCK = re.compile(r"(.*)(?:date|time)")


@dataclass(frozen=True)
class ColumnRequest:
    """The roles to look for in a source, and what the user has said about them."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    named: dict[str, str] = field(default_factory=dict)  # role -> header
    positions: tuple[str, ...] | None = None  # the role of each column
    preferred: dict[str, str | None] = field(default_factory=dict)  # role -> header, if present
    others: bool = False  # whether the remaining columns are read too
    quiet: bool = False
    is_log: bool = False
    is_batch: bool = False  # whether the rows continue a log that a model was fitted on
    usual: tuple[str, ...] = ()  # the roles that an earlier part of the log had
    keys: Mapping[str, str | None] = field(default_factory=dict)  # from `key=value` folders
    query: str | None = None  # which chooses the rows, in a source that holds several tables
    query_option: str = "--query"
    has_other_parts: bool = False

    @classmethod
    def from_options(
        cls, options: ReadOptions, optional: tuple[str, ...], is_log: bool = False
    ) -> "ColumnRequest":
        required = ("user", "item")
        headers = {role: getattr(options, f"{role}_column", None) for role in required + optional}
        named = {role: header for role, header in headers.items() if header is not None}
        if "birth" not in named:  # in a log it is read only when asked for
            optional = tuple(role for role in optional if role != "birth")
        unwanted = [role for role in optional if named.get(role, "").lower() == NO_COLUMN]
        named = {role: header for role, header in named.items() if role not in unwanted}
        optional = tuple(role for role in optional if role not in unwanted)
        positions = None if options.columns is None else _parse_positions(options.columns)
        usual: dict[str, str | None] = {**(options.usual_columns or {})}
        return cls(required, optional, named, positions, usual, is_log=is_log, query=options.query)

    def is_header(self, cells: Sequence[str]) -> bool:
        in_file = [role for role in self.required if role not in self.keyed] or self.required
        return all(self._candidates(role, cells) for role in in_file)

    def with_keys(self, keys: Mapping[str, str | None], fixed: Collection[str]) -> "ColumnRequest":
        """Return this request for a file under these `key=value` folders.

        A `fixed` key has one value in all parts, so it describes the export and not its rows. It
        is used only if the user named it, or it gives the user, the item or the event.
        """
        roles = replace(self, keys=keys).keyed.items()
        needed = {
            key for role, key in roles if role in self.named or role in ("user", "item", "event")
        }
        return replace(self, keys={k: v for k, v in keys.items() if k in needed or k not in fixed})

    @property
    def keyed(self) -> dict[str, str]:
        """The folders' key for each role that has one. A file's own column comes before it."""
        if not self.keys:
            return {}
        keys, roles = list(self.keys), self.required + self.optional
        found = {role: keys[own[0]] for role in roles if (own := self._candidates(role, keys))}
        return found | {
            OTHER + key: key for key in keys if self.others and key not in found.values()
        }

    def in_header(self, header: Sequence[str], source: str) -> dict[str, int]:
        """The position of each role that is present."""
        found = self._by_position(self.positions or (), len(header), source)
        for role in self.named:
            if role not in self.keyed or self._candidates(role, header):
                found[role] = self._only(role, header, source)
        if self.positions is None:
            for role in self.required + self.optional:
                free = ["" if i in found.values() else cell for i, cell in enumerate(header)]
                if role not in found and self._candidates(role, free):
                    found[role] = self._only(role, free, source)
        if self.others and self.required[0] not in found | self.keyed:
            # The log's ids will show whether this is the column.
            found = {role: n for role, n in found.items() if n} | {self.required[0]: 0}
        self._check(found, header, source)
        if "time" in found:
            found |= self._date_and_clock(found["time"], header)
        if not self.quiet and not self.others:
            self._announce(found, header, source)
        if self.is_log and self.positions is None:
            self._refuse_bare_lists(found, header, source)
            self._warn_if_renamed(found, header, source)
            found |= self._unread_to_check(found, header)
        return found | self._others(found, header)

    def _refuse_bare_lists(self, found: dict[str, int], header: Sequence[str], source: str) -> None:
        outcomes = _OUTCOMES & (found | self.keyed).keys()
        is_lists = {"rank", "score"} <= {*map(normalized_name, header)}
        if is_lists and "rating" in self.optional and not outcomes:
            raise LogError(
                f"{source} holds recommended lists, and no column that says what users did with "
                "them. Name one with --click-column or --rating-column. If every row was clicked, "
                "pass --rating-column none."
            )

    def _warn_if_renamed(self, found: dict[str, int], header: Sequence[str], source: str) -> None:
        unread = [cell for n, cell in enumerate(header) if n not in found.values()]
        for role in self.usual if unread else ():
            if role in self.optional and role not in found | self.keyed:
                logger.warning(
                    "%s has no %s column, though the model's log had. If it is among %s, name it "
                    "with %s.", source, role, _listed(unread), _option(role),
                )  # fmt: skip

    def _unread_to_check(self, found: dict[str, int], header: Sequence[str]) -> dict[str, int]:
        """Return the columns that may have a role which the user has not settled."""
        present = (found | self.keyed).keys()
        is_settled = {*self.named} | {
            role
            for role, position in found.items()
            if normalized_name(header[position]) == normalized_name(self.preferred.get(role) or "")
        }
        doubtful = set()
        if not self.is_batch:  # A few rows cannot show which column is the better one.
            doubtful |= ({"user", "item", "time"} & present) - is_settled
        if "time" in self.optional and "time" not in present:
            doubtful.add("time")
        # A rating or a click stands whatever follows it. A purchase that counts as one does not.
        is_rated = "rating" in present or ("click" in present and "click" not in is_settled)
        if "event" in self.optional and not is_rated:
            doubtful |= {"event", "reversal"}
        if "click" in self.optional and not {"rating", "click", "event"} & present:
            doubtful.add("click")

        def needs_check(cell: str) -> bool:
            role = possible_role(cell)
            if role == "time" and "time" in present and not is_known_header(cell):
                return False  # Wide exports have many dates, which would slow every read.
            return role in doubtful

        return {
            UNREAD + cell: position
            for position, cell in enumerate(header)
            if position not in found.values() and needs_check(cell)
        }

    def _date_and_clock(self, position: int, header: Sequence[str]) -> dict[str, int]:
        """Of a pair such as `order_date` and `order_time`."""
        plain = [normalized_name(cell) for cell in header]
        match = _DATE_OR_CLOCK.fullmatch(plain[position])
        is_chosen = "time" in self.named or self.positions
        if not match or (is_chosen and match[0].endswith("time")):
            return {}
        pair = {"time": match[1] + "date", "clock": match[1] + "time"}
        return (
            {role: plain.index(name) for role, name in pair.items()}
            if {*pair.values()} <= {*plain}
            else {}
        )

    def _others(self, found: dict[str, int], names: Sequence[str]) -> dict[str, int]:
        left = {n: name for n, name in enumerate(names) if self.others and n not in found.values()}
        for name, count in Counter(filter(None, left.values())).items():
            if count > 1:
                raise LogError(f"{count} columns are called {name!r}. Rename one.")
        return {OTHER + name: n for n, name in left.items() if name}

    def without_header(self, first_row: Sequence[str], source: str) -> dict[str, int]:
        for role in self.named.keys() - self.keyed.keys():
            raise LogError(
                f"{source} has no header, so {_option(role)} cannot find {self.named[role]!r}. "
                "Add a header, or name the columns by position with --columns."
            )
        roles = self.positions or self._usual_order(first_row, source)
        found = self._by_position(roles, len(first_row), source)
        self._check(found, first_row, source)
        names = [f"column {n + 1}" for n in range(len(first_row))]
        if self.others and "title" in found and len(names) > 2:
            names[2] = "genres"  # as in MovieLens
        found |= self._others(found, names)
        role_at = {position: role for role, position in found.items()}
        mapping = ", ".join(role_at.get(i, "-").removeprefix(OTHER) for i in range(len(first_row)))
        if not self.quiet and len(first_row) > 1:
            logger.info("%s has no header; its columns are read as %s.", source, mapping)
        return found

    def _usual_order(self, row: Sequence[str], source: str) -> tuple[str, ...]:
        is_list_of_items = self.required == ("item",) and not (self.others or self.is_log)
        if is_list_of_items and len(row) > 1:
            raise LogError(f"{source} has several columns and no header. Put one id on each line.")
        if self.others:
            return (*self.required, *self.optional[:1])[: len(row)]
        if self.is_log and len(row) == 2:
            return ("user", "item")
        if len(row) <= 2 or not self.optional or len(self.required) > 2:
            return self.required[: len(row)]
        if len(row) == 3:
            timed = "rating" not in self.optional or is_time(row[2])
            return ("user", "item", "time" if timed else "rating")
        if len(row) == 4 and not is_time(row[2]):
            return ("user", "item", "rating", "time")
        raise LogError(
            f"{source} has no header, and its columns are in no usual order: {_listed(row)}. "
            "Name them with --columns, as in --columns user,item,-,rating,timestamp."
        )

    def _by_position(self, roles: Sequence[str], width: int, source: str) -> dict[str, int]:
        if len(roles) > width:
            raise LogError(f"{source} has {width} columns, but --columns names {len(roles)}.")
        return {role: i for i, role in enumerate(roles) if role in self.required + self.optional}

    def _candidates(self, role: str, header: Sequence[str]) -> list[int]:
        has_pairs = self.is_log or {"user", "item"} <= {*self.required}
        is_alone = role == self.required[0] and not has_pairs
        named, preferred = self.named.get(role), self.preferred.get(role)
        return [*_places_of(role, tuple(header), named, preferred, is_alone)]

    def _only(self, role: str, header: Sequence[str], source: str) -> int:
        candidates = self._candidates(role, header)
        if not candidates:
            hint = unknown_name("column", self.named[role], filter(None, header))
            raise LogError(f"{source}: {_option(role)} matches no header. {hint}")
        if len(candidates) > 1:
            raise LogError(
                f"{source} has {len(candidates)} columns called {header[candidates[0]]!r}. "
                "Rename one, or choose by position with --columns."
            )
        return candidates[0]

    def _check(self, found: dict[str, int], cells: Sequence[str], source: str) -> None:
        for role in self.required:
            if role not in found | self.keyed:
                remedy = (
                    f"Name it with {_option(role)}, or by position with --columns."
                    if self.required == ("user", "item")
                    else f"Give it the header {role!r}."
                )
                raise LogError(f"{source} has no {role} column; found {_listed(cells)}. {remedy}")
        for position in found.values():
            if len(roles := [role for role in found if found[role] == position]) > 1:
                raise LogError(
                    f"{source}: {cells[position]!r} is given as both {' and '.join(roles)}. "
                    "Give each its own column."
                )

    def _announce(self, found: dict[str, int], header: Sequence[str], source: str) -> None:
        mapping = ", ".join(
            f"{role} = {header[found[role]]!r}" for role in sorted(found, key=found.__getitem__)
        )
        mapping += "".join(
            f", {role} = the folders' {key!r}"
            for role, key in self.keyed.items()
            if role not in found
        )
        unread = [cell for i, cell in enumerate(header) if cell and i not in found.values()]
        logger.info("%s: %s%s.", source, mapping, f"; other: {_listed(unread)}" if unread else "")
        absent = set(self.optional) - (found | self.keyed).keys()
        hints = {"time": "times"}
        if not (found | self.keyed).keys() & _OUTCOMES:
            hints |= {
                "rating": "ratings",
                "quantity": "counts, as of plays",
                "click": "clicks as 0 and 1",
            }
        options = [f"{_option(role)} for {what}" for role, what in hints.items() if role in absent]
        unknown = [
            cell
            for cell in unread
            if not (is_known_header(cell) or normalized_name(cell) in _OF_LISTS)
        ]
        if options and unknown and not self.positions:
            logger.warning(
                "%s has columns that are not read: %s. To use one, name it with %s.",
                *(source, _listed(unknown), "; ".join(options)),
            )


@lru_cache(maxsize=1024)  # a live model reads the same header for every event
def _places_of(
    role: str, header: tuple[str, ...], named: str | None, preferred: str | None, is_alone: bool
) -> tuple[int, ...]:
    """Return the columns that fit a role best. It `is_alone` in a list of items or of users."""
    if exact := tuple(i for i, cell in enumerate(header) if cell.strip() == named):
        return exact
    names = HEADERS.get(role, []) if named is None else [normalized_name(named)]
    if is_alone:  # there `id` can be nothing else, where `artist` can
        names = sorted([*names, "id"], key=lambda name: name in VAGUE_HEADERS)
    plain = [normalized_name(cell) for cell in header]
    if named is None:
        is_of_lists = role == "rating" and _OF_LISTS.intersection(plain)
        names = [
            normalized_name(preferred or ""),
            *(n for n in names if n != "score" or not is_of_lists),
        ]
        if role == "item" and _OF_BANDITS.intersection(plain):
            names.append("action")
    best = next((c for name in names for c in plain if c and fnmatchcase(c, name)), None)
    return tuple(i for i, name in enumerate(plain) if name == best)


def _parse_positions(text: str) -> tuple[str, ...]:
    names = [name.strip().lower() for name in text.split(",")]
    names = ["timestamp" if name == "time" else name for name in names]
    for name in names:
        if name not in _POSITION_NAMES:
            raise unknown_name("--columns entry", name, _POSITION_NAMES)
        if name != "-" and names.count(name) > 1:
            raise SettingsError(f"--columns has {name!r} twice. Write - for a column to skip.")
    return tuple("time" if name == "timestamp" else name for name in names)


def _option(role: str) -> str:
    return "birth_field" if role == "birth" else f"--{role}-column"


def _listed(cells: Sequence[str]) -> str:
    return ", ".join(repr(cell[:40]) for cell in cells[:20]) + (", ..." if cells[20:] else "")
