"""Lengths of time as users write them, such as 7d."""

import re

DAY = 86_400.0
# The length of each unit of item age, from the longest to the shortest.
SECONDS = {"year": 365 * DAY, "month": 365 * DAY / 12, "week": 7 * DAY, "day": DAY, "hour": 3600.0}

_SECONDS_IN_UNIT = {**SECONDS, "minute": 60.0, "second": 1.0}
_UNIT_OF_ABBREVIATION = {
    "y": "year",
    "mo": "month",
    "w": "week",
    "d": "day",
    "h": "hour",
    "min": "minute",
    "s": "second",
}
_NUMBER_AND_UNIT = re.compile(r"(\d+\.?\d*|\.\d+) *([a-z]+)")
_MAX_SECONDS = 1000 * SECONDS["year"]


def parse_duration(text: object) -> float:
    """Return the number of seconds in a duration such as "7d" or "2 hours", or raise ValueError.

    A bare number is refused, and so is the unit `m`, which may mean minutes or months.
    """
    if match := _NUMBER_AND_UNIT.fullmatch(str(text).strip().lower()):
        number, written_unit = match.groups()
        unit = _UNIT_OF_ABBREVIATION.get(written_unit, written_unit.removesuffix("s"))
        if unit in _SECONDS_IN_UNIT:
            seconds = float(number) * _SECONDS_IN_UNIT[unit]
            if 0 < seconds <= _MAX_SECONDS:
                return seconds
    units = ", ".join(_UNIT_OF_ABBREVIATION)
    raise ValueError(f"write a length above 0 with its unit, as in 7d; units are {units}")


def format_duration(seconds: float) -> str:
    """Return a duration as text that `parse_duration` reads back, such as "7d" or "90min"."""
    for abbreviation in ("d", "h", "min"):
        unit_seconds = _SECONDS_IN_UNIT[_UNIT_OF_ABBREVIATION[abbreviation]]
        if seconds % unit_seconds == 0:
            return f"{seconds / unit_seconds:.12g}{abbreviation}"
    return f"{seconds:.12g}s"


def duration_in_words(seconds: float) -> str:
    """Return a duration for a message, such as "14 days" or "1.5 hours".

    It is rounded to two significant digits, unless it is a whole number of days.
    """
    units = ("year", "day", "hour", "minute")
    unit = next((unit for unit in units if seconds >= _SECONDS_IN_UNIT[unit]), "second")
    digits = 3 if unit == "day" and seconds % DAY == 0 else 2
    count = float(f"{seconds / _SECONDS_IN_UNIT[unit]:.{digits}g}")
    return f"1 {unit}" if count == 1 else f"{count:g} {unit}s"
