"""Connecting to databases: their URLs, their engines, and errors that never show a password."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recbole_dancer.errors import SettingsError, needing_extra, without_passwords

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

# Drivers differ in what they let a query do, so the driver that a URL names is not used.
_DRIVERS = {
    "sqlite": "sqlite+pysqlite",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
_URL_SCHEME = re.compile(r"[a-zA-Z][\w+]+://")
_LIBPQ_KEYWORD = re.compile(r"(?i)\b(host|dbname|password)=")
_URL_ADVICE = "Write a database's URL as postgresql://user@host/name."
# In each of these URLs, a part of the password would pass for something that messages show.
_UNESCAPED_PASSWORDS = (
    re.compile(r"[^/]*//[^/:]*:[^@?]*\s[^@]*@"),  # user:a b@host
    re.compile(r"[^/]*//[^/:]*:[^@]*@[^?]*(\?[^=]*)?@"),  # user:a@b@host
    re.compile(r"[^/]*//[^/:]*:\d*(/[^?@]*)?\?\w+=.*@"),  # host:5432/name?password=a@b
)
_QUOTED_TEXT = re.compile(r"""\"[^"]*"|(?<!\w)'[^']*'""")
_WORD = re.compile(r"[^\W_]+")


def is_url(source: object) -> bool:
    return isinstance(source, str) and bool(_URL_SCHEME.match(source))


def database_url(address: str | Path) -> "URL":
    """Return the URL of a database that is given by its URL or by a SQLite file's name."""
    with needing_extra("sql", "A database"):
        from sqlalchemy import URL, exc, make_url

    text = str(address)
    if not is_url(address):
        if _LIBPQ_KEYWORD.search(text):
            raise SettingsError(_URL_ADVICE)
        return URL.create("sqlite", database=str(Path(address).expanduser()))
    if any(pattern.match(text) for pattern in _UNESCAPED_PASSWORDS):
        raise SettingsError("In a database's password, write @ as %40 and a space as %20.")
    try:
        return make_url(re.sub("^postgres:", "postgresql:", text))
    except (exc.ArgumentError, ValueError):
        raise SettingsError(_URL_ADVICE) from None


def create_database_engine(url: "URL", connect_args: dict[str, Any], **options: Any) -> "Engine":
    """Return an engine for SQLite, PostgreSQL, MySQL or MariaDB. `options` go to SQLAlchemy.

    It is set up so that the server's own defaults do not change what is read.
    """
    from sqlalchemy import create_engine, event, exc

    is_postgresql = url.get_backend_name() == "postgresql"
    if is_postgresql:
        connect_args = connect_args | {"client_encoding": "utf8"}
    url = url.set(drivername=_DRIVERS[url.get_backend_name()])
    with needing_extra("sql", "This database"):
        try:
            engine = create_engine(url, connect_args=connect_args, hide_parameters=True, **options)
        except (ValueError, TypeError, exc.ArgumentError):
            raise url_option_error() from None
    if is_postgresql:
        event.listen(engine, "connect", _use_standard_styles)
    return engine


def _use_standard_styles(connection: Any, _record: object) -> None:
    """Have PostgreSQL write dates and intervals in the only styles that psycopg can parse."""
    connection.execute("set datestyle = iso; set intervalstyle = postgres", prepare=False)
    connection.commit()


def url_option_error() -> SettingsError:
    """Return the error for a URL's bad option. It omits the option, which may hold a password."""
    return SettingsError(
        "An option after the ? of the database's URL is unknown or has a wrong value. In a "
        "password there, write & as %26."
    )


def describe_database_error(error: Exception, url: "URL") -> str:
    """Return the first line of a database's error, without anything from the URL's query.

    A password with an unescaped & is split into options, which a driver then names as unknown.
    """
    option_values = [value for values in url.normalized_query.values() for value in values]
    secret_words = set(_WORD.findall(" ".join([*url.query, *option_values])))

    def hide_if_secret(quoted: re.Match[str]) -> str:
        return quoted[0] if secret_words.isdisjoint(_WORD.findall(quoted[0])) else "***"

    cause = getattr(error, "orig", error)  # SQLAlchemy keeps the driver's error there.
    message = cause.args[-1] if cause.args else cause  # PyMySQL puts a code before its message.
    first_line = str(message).strip().partition("\n")[0]
    first_line = _QUOTED_TEXT.sub(hide_if_secret, first_line)
    for value in option_values:
        first_line = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", "***", first_line)
    return without_passwords(first_line)
