"""Spelling the options in a message as the caller would type them.

Every message names an option as the command line has it, such as `--user-column` or
`--time-column none`. For a caller in Python, `spell_for_caller` turns those into `user_column=` and
`time_column="none"`. Errors, warnings and findings all pass through it, so whoever writes a message
has two things to remember: put a user's own text in quotes, where it is never rewritten, and add a
new option to the sets below. A test finds any that is missing there.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The options that take no value on the command line, by their keywords.
SWITCHES = frozenset(
    {"drop_incomplete", "explain", "force", "keep_stray_times", "on_request"}
    | {"overwrite", "repeats", "sd", "tune"}
)
OPTIONS_WITH_VALUES = frozenset(
    # The data, and how it is read.
    {"dataset", "log", "train", "valid", "test", "catalogue", "user_features", "promotions"}
    | {"columns", "user_column", "item_column", "rating_column", "time_column", "event_column"}
    | {"quantity_column", "click_column", "propensity_column", "events", "missing_rating"}
    | {"query", "catalogue_query", "date_order", "time_unit", "timezone", "encoding"}
    | {"catalogue_encoding", "user_features_encoding", "lists_encoding", "predictions_encoding"}
    # The verbs' own options.
    | {"model", "models", "like", "seeds", "config_files", "out", "scheduler", "lists"}
    | {"predictions", "reference", "reweight_items", "items", "metric", "steps", "dates", "rounds"}
    | {"user", "at", "history", "among", "exclude", "where", "at_most", "boost", "explore", "seed"}
    | {"erase", "withdraw", "restore", "outcome"}
    | {"host", "port", "store", "workers", "keep", "challenger", "share"}
    # The config keys that messages write as options.
    | {"debias", "eval_args", "item_inter_num_interval", "period", "repeatable", "task", "windows"}
)

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# A word that may hold commas and full stops, but does not end in the sentence's punctuation.
_WORD = r"""[^\s'"()]*[^\s'"().,;:]"""
_QUOTED_TEXT_OR_OPTION = re.compile(
    # An apostrophe after a letter, as in "the log's", opens no quotation.
    rf"(?<!\w){_QUOTED}|(?<![^\s(])--(?P<name>[a-z]\w*(?:-\w+)*)(?![\w/\\-]|\.\w)"
)
_VALUE_AFTER_EQUALS_SIGN = re.compile(rf"=(?P<value>{_QUOTED}|{_WORD})")
_VALUE_AFTER_SPACE = re.compile(rf" (?P<value>{_QUOTED}|{_WORD})")
# After an option, a word in lower case goes on with the sentence, unless it is one of these.
_LOWER_CASE_VALUES = frozenset({"none", "auto", "dmy", "mdy", "ymd", "s", "ms", "d"})
_ORDINARY_WORD = re.compile(r"[a-z]+|--.*")

_is_command_line = False  # For the whole process, so that it also holds in a server's threads.
_is_spelling_deferred: ContextVar[bool] = ContextVar("is_spelling_deferred", default=False)


@contextmanager
def command_line_advice() -> Iterator[None]:
    """Leave options as they are written, because the command line is the caller."""
    global _is_command_line
    previous = _is_command_line
    _is_command_line = True
    try:
        yield
    finally:
        _is_command_line = previous


def is_command_line() -> bool:
    """Say whether the command line is the caller, which a new process has to be told."""
    return _is_command_line


def inherit_caller(was_command_line: bool) -> None:
    """Make this process spell options as its parent does, given the parent's `is_command_line`."""
    global _is_command_line
    _is_command_line = was_command_line


@contextmanager
def deferred_advice() -> Iterator[None]:
    """Leave options as they are written in a worker's task, as only its parent knows the caller."""
    token = _is_spelling_deferred.set(True)
    try:
        yield
    finally:
        _is_spelling_deferred.reset(token)


def spell_for_caller(message: str) -> str:
    """Return a message with its options as flags on the command line, and as keywords in Python."""
    if "--" not in message or _is_command_line or _is_spelling_deferred.get():
        return message
    return _with_keywords(message)


def _with_keywords(message: str) -> str:
    """Replace each known option outside quotes, together with its value, by a Python keyword."""
    pieces = []
    position = 0
    while match := _QUOTED_TEXT_OR_OPTION.search(message, position):
        keyword = (match["name"] or "").replace("-", "_")
        if keyword not in SWITCHES and keyword not in OPTIONS_WITH_VALUES:
            pieces.append(message[position : match.end()])
            position = match.end()
            continue
        pieces.append(message[position : match.start()])
        values, position = _read_values(message, match.end(), keyword)
        is_label = not values and message.startswith(":", position)  # as in "--events: ..."
        pieces.append(keyword if is_label else _as_keyword_argument(keyword, values))
        if values and message.startswith(" --", position):
            pieces.append(",")
    return "".join(pieces) + message[position:]


def _read_values(message: str, start: int, keyword: str) -> tuple[list[str], int]:
    """Return the values of the option that ends at the index `start`, and where they end."""
    if match := _VALUE_AFTER_EQUALS_SIGN.match(message, start):
        return [match["value"]], match.end()
    values: list[str] = []
    end = start
    while keyword not in SWITCHES and (match := _VALUE_AFTER_SPACE.match(message, end)):
        value = match["value"]
        if _ORDINARY_WORD.fullmatch(value) and value not in _LOWER_CASE_VALUES:
            break
        values.append(value)
        end = match.end()
        if keyword != "models":  # No other option is advised with several values.
            break
    return values, end


def _as_keyword_argument(keyword: str, values: list[str]) -> str:
    """Write an option and its values as in a Python call. Without a value it ends at the `=`."""
    if not values:
        return f"{keyword}=True" if keyword in SWITCHES else f"{keyword}="
    if keyword == "models":
        names = [_as_literal(name) for name in values if name != "none"]
        return f"models=[{', '.join(names)}]"
    return f"{keyword}={_as_literal(values[0])}"


def _as_literal(value: str) -> str:
    """Write a value from the command line as Python: a number, a boolean or a quoted text."""
    if value in ("true", "false"):
        return value.capitalize()
    if value.startswith(("'", '"')) or re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value):
        return value
    escaped = value.replace("\\", "\\\\")
    return f'"{escaped}"'
