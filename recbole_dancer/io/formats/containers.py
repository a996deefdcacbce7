"""Choosing one table in a source that may hold several."""

from collections.abc import Sequence
from zipfile import ZipFile

from recbole_dancer.errors import LogError
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.table import NoRowsError


def chosen_table(names: Sequence[str], wanted: ColumnRequest, source: str, kind: str) -> str:
    """Return the table, sheet or file that the query names, or else the only one."""
    query = (wanted.query or "").strip()
    found = [name for name in names if not query or query.casefold() == name.casefold()]
    if not names:
        raise NoRowsError(f"{source} has no {kind} to read.")
    if len(found) != 1:
        listed = ", ".join(map(repr, names[:20])) + ", ..." * (len(names) > 20)
        raise LogError(f"{source} has the {kind}s {listed}. Name one with {wanted.query_option}.")
    return found[0]


def chosen_member(archive: ZipFile, wanted: ColumnRequest, source: str) -> str:
    """Return the name of the archive's log. Notes, and what macOS adds, do not count."""
    members = {name: name.rpartition("/")[2] for name in archive.namelist()}
    skipped = (".", "_", "readme", "license", "licence")
    names = [
        name for name, last in members.items() if last and not last.lower().startswith(skipped)
    ]
    names = [name for name in names if members[name] == wanted.query] or names
    is_named = len(names) == 1 and members[names[0]] == wanted.query
    return names[0] if is_named else chosen_table(names, wanted, source, "file")
