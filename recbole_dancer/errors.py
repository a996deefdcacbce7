"""The errors that a user can cause. The command line prints them and exits with status 2."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

OUT_OF_MEMORY = (
    "There is not enough memory. Use a smaller model or batch, fewer threads, or a sample of users."
)

# A `Path` that was made from a URL has only one slash of the two.
_URL_START = r"\b[a-zA-Z][\w+]+:[/\\]+"
_URL_IN_TEXT = re.compile(_URL_START + r"""\S*[^\s.,:;'")]""")
# A secret given as an option, as in libpq's "host=shop password='two words'".
_SECRET_OPTION = re.compile(
    r"(?i)(\b(?:\w*(?:pass\w*|pwd|token|secret)|odbc_connect)=)(?:'[^']*'|\S*)"
)


def public_address(address: str) -> str:
    """Return a path or URL as it may be shown: with *** for a URL's password and its whole query.

    Unlike `without_passwords`, this knows where the URL ends, so a space does not stop it.
    """
    scheme = re.search(_URL_START, address)
    if scheme is None:
        return _SECRET_OPTION.sub(r"\1***", address)
    location, question_mark, query = address[scheme.end() :].partition("?")
    if "@" in query:  # The ? may be in the middle of a password.
        location = re.sub(r":.*", ":***", location)
    else:
        location = re.sub(r":.*@", ":***@", location)
    shown = address[: scheme.end()] + location
    return _SECRET_OPTION.sub(r"\1***", shown) + ("?***" if question_mark else "")


def without_passwords(text: str) -> str:
    """Return a message with *** for the password and the query of each URL in it."""
    text = _URL_IN_TEXT.sub(lambda url: public_address(url[0]), text)
    return _SECRET_OPTION.sub(r"\1***", text)


class DancerError(ValueError):
    """Bad input or usage. The message names the file, line or key, and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class SettingsError(DancerError):
    """A setting is unknown, out of range, or at odds with the data."""


class DivergedError(SettingsError):
    def __init__(
        self,
        message: str = "Training diverged. Lower learning_rate or weight_power; raise reg_weight.",
    ) -> None:
        super().__init__(message)


class LogError(DancerError):
    """An input file or frame cannot be read without guessing."""


class ModelFileError(DancerError):
    """A saved model is missing, damaged or of a newer format."""


class OutputError(DancerError):
    """A result cannot be written where it was asked for."""


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into one line that names the extra which installs the package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SettingsError(
            f"{purpose} needs {error.name}. Install the {extra} extra: pip install '.[{extra}]'"
        ) from None


def likely_meant(name: str, known: Iterable[str]) -> str | None:
    """The known name that this is a slip for, where other names are allowed too."""
    return next(iter(get_close_matches(name, known, n=1, cutoff=0.85)), None)


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> SettingsError:
    """An error that offers the nearest valid name, and all of them when they are few."""
    by_lower_case = {choice.lower(): choice for choice in valid}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    message = f"Unknown {kind} {name!r}."
    if nearest:
        message += f" Did you mean {by_lower_case[nearest[0]]!r}?"
    if len(by_lower_case) <= 16:
        message += f" Choose from: {', '.join(by_lower_case.values())}."
    return SettingsError(message)
