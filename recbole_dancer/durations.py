"""Lengths of time as users write them, such as 7d."""

import re

DAY = 86_400.0
SECONDS = {"year": 365 * DAY, "month": 365 * DAY / 12, "week": 7 * DAY, "day": DAY, "hour": 3600.0}

_UNITS = {**SECONDS, "minute": 60.0, "second": 1.0}
_SHORT = {"y": "year", "mo": "month", "w": "week", "d": "day", "h": "hour", "min": "minute"}
_SHORT |= {"s": "second"}
_LENGTH = re.compile(r"(\d+\.?\d*|\.\d+) *([a-z]+)")


def parse_duration(text: object) -> float:
    """A bare number is refused, and so is `m`, which may be minutes or months."""
    if match := _LENGTH.fullmatch(str(text).strip().lower()):
        unit = _SHORT.get(match[2], match[2].removesuffix("s"))
        if (
            unit in _UNITS
            and 0 < (seconds := float(match[1]) * _UNITS[unit]) <= 1000 * _UNITS["year"]
        ):
            return seconds
    raise ValueError(
        f"write a length above 0 with its unit, as in 7d; units are {', '.join(_SHORT)}"
    )


def format_duration(seconds: float) -> str:
    """Text that `parse_duration` reads."""
    short = next((s for s in ("d", "h", "min") if seconds % _UNITS[_SHORT[s]] == 0), "s")
    return f"{seconds / _UNITS[_SHORT[short]]:.12g}{short}"


def duration_in_words(seconds: float) -> str:
    """To two digits, as in "14 days"."""
    unit = next((u for u in ("year", "day", "hour", "minute") if seconds >= _UNITS[u]), "second")
    count = float(f"{seconds / _UNITS[unit]:.{3 if unit == 'day' and seconds % DAY == 0 else 2}g}")
    return f"{count:g} {unit}{'s' * (count != 1)}"
