"""Options that several verbs share, and RecBole's `--key=value` settings."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from recbole_dancer.api import NEW_RUN_FOLDER
from recbole_dancer.errors import SettingsError, likely_meant, unknown_name

Decorator = Callable[[Any], Any]

_LISTS = (
    "--config_files",
    "--config-files",
    "--models",
    "--log",
    "--lists",
    "--predictions",
    "--similar-to",
    "--users-for",
)


def _together(*decorators: Decorator) -> Decorator:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _switch(name: str, help_text: str) -> Decorator:
    """A flag that is a setting too, and so may also be written as `--key=value`."""
    names = f"--{name}", f"--{name.replace('-', '_')}"
    return click.option(
        *names, type=bool, is_flag=False, flag_value=True, default=None, metavar="", help=help_text
    )


reading = _together(
    click.option("--columns", metavar="LIST", help="By position, as user,item,-,timestamp."),
    click.option("--user-column", metavar="HEADER", help="The header of the users."),
    click.option("--item-column", metavar="HEADER", help="The header of the items."),
    click.option("--rating-column", metavar="HEADER", help="The header, or none to read clicks."),
    click.option("--time-column", metavar="HEADER", help="The header of the times, or none."),
    click.option("--query", metavar="SQL", help="For a database; or a table's or a sheet's name."),
    click.option("--encoding", metavar="NAME", help="Of the log; UTF-8 by default."),
    click.option(
        "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 03/04/21."
    ),
    click.option("--time-unit", metavar="UNIT", help="Of times that are counts: s, ms, h, d, ..."),
    click.option("--timezone", metavar="NAME", help="Of times with no offset, as Europe/Paris."),
)
events = _together(
    click.option(
        "--event-column", metavar="HEADER", help="The header of the kinds of event, or none."
    ),
    click.option("--events", metavar="LIST", help="Which kinds count, as view=1,purchase=5."),
    click.option("--quantity-column", metavar="HEADER", help="The header of the counts, or none."),
    click.option("--click-column", metavar="HEADER", help="The header of the 1s and 0s, or none."),
    click.option(
        "--propensity-column", metavar="HEADER", help="The header of the chances, or none."
    ),
)
drop_incomplete = _switch("drop-incomplete", "Leave out rows with an empty field, however many.")
screening = _together(
    _switch("keep-stray-times", "Believe dates that lie far from the rest."), drop_incomplete
)


def parts(flag: str, help_text: str | None = None, required: bool = False) -> Decorator:
    """A log, which may come in several files."""

    def one_or_all(_: click.Context, __: click.Parameter, files: Sequence[str]) -> object:
        return list(files) if len(files) > 1 else next(iter(files), None)

    return click.option(
        flag, multiple=True, required=required, metavar="FILE", callback=one_or_all, help=help_text
    )


catalogue_reading = _together(
    click.option("--catalogue-query", metavar="SQL", help="As --query, for the catalogue."),
    click.option("--catalogue-encoding", metavar="NAME", help="UTF-8 by default."),
)
data = _together(
    click.option(
        "--dataset", "-d", metavar="NAME", help="RecBole's atomic files, under data_path."
    ),
    parts("--log", "A raw log: files, a folder of parts, a database's URL, or - for stdin."),
    parts("--train", "A raw log that is already split."),
    parts("--valid", "By default, a tenth of --train."),
    parts("--test", "Its test rows."),
    click.option("--catalogue", metavar="FILE", help="Items, with titles, releases and features."),
    catalogue_reading,
    click.option("--user-features", metavar="FILE", help="Users, with their features."),
    click.option("--user-features-encoding", metavar="NAME", help="UTF-8 by default."),
    click.option(
        "--promotions", metavar="FILE", help="Rows of item,start,end to discount; or auto."
    ),
    reading,
    events,
    screening,
    click.option(
        "--missing-rating",
        "--missing_rating",
        metavar="LIST",
        help="Values that mean no rating, as -1; or none.",
    ),
)
output = _together(
    click.option(
        "--out", metavar="DIR", default=NEW_RUN_FOLDER, help="By default, a new folder under runs/."
    ),
    click.option("--overwrite", is_flag=True, help="Replace an earlier result in --out."),
)
rows_output = _together(
    click.option("--out", metavar="FILE", help="Ending in .csv, .jsonl or .parquet; or print CSV."),
    click.option("--overwrite", is_flag=True, help="Replace that file."),
)
own_class = click.option(
    "--model", "own_class", metavar="FILE.py:NAME", help="Needed for a model of your own class."
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Send the runs to a Dask cluster.")
config_files = click.option(
    "--config_files", "--config-files", multiple=True, metavar="FILE ...", help="YAML settings."
)


def models(help_text: str) -> Decorator:
    def names_in(value: str) -> list[str]:
        is_path = Path(value.partition(".py:")[0] + ".py").is_file()  # which keeps its spaces
        return [value] if is_path else value.replace(",", " ").split()

    def split(_: click.Context, __: click.Parameter, values: Sequence[str]) -> list[str] | None:
        return [name for value in values for name in names_in(value)] or None

    return click.option(
        "--models", multiple=True, metavar="NAME ...", callback=split, help=help_text
    )


class Verb(click.Command):
    """It refuses a second file or list for one option, as Click would drop the first in silence."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and option.metavar in ("FILE", "LIST", "SQL") and not option.multiple:
                raise SettingsError(f"{option.opts[0]} is given twice. Join the two into one.")
        return super().parse_args(ctx, args)


class WithLists(Verb):
    """A verb whose list options take several values each."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, _one_value_per_flag(args))


class WithSettings(WithLists):
    """A verb that also takes any config key as `--key=value`, and gets it as a keyword."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.ignore_unknown_options = ctx.allow_extra_args = True
        rest = super().parse_args(ctx, args)
        if rest:
            from recbole_dancer.io.config_files import parse_value

            for key, text in self._settings(rest, ctx).items():
                ctx.params[key] = parse_value(key, text)
        return []

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[--key=value ...]"]

    def _settings(self, words: list[str], ctx: click.Context) -> dict[str, str]:
        from recbole_dancer.settings import Settings

        settings: dict[str, str] = {}
        flags = [flag for parameter in self.get_params(ctx) for flag in parameter.opts]
        while words:
            word = words.pop(0)
            flag, equals, text = word.partition("=")
            key = flag.removeprefix("--").replace("-", "_")
            if not word.startswith("--"):
                raise SettingsError(
                    f"Unexpected argument {word!r}. Name a file with --log, and write a setting "
                    "as --key=value."
                )
            if key == "quiet":
                raise SettingsError("--quiet goes before the verb: recbole-dancer --quiet VERB.")
            is_like_a_flag = likely_meant(flag, flags) or sorted(flag) in map(sorted, flags)
            if key in ctx.params or (is_like_a_flag and key not in Settings.model_fields):
                raise unknown_name("option", flag, flags)
            if not equals:
                text = words.pop(0) if words and not words[0].startswith("--") else "true"
            if settings.setdefault(key, text) != text:
                raise SettingsError(f"{flag} is given twice, as {settings[key]} and as {text}.")
        return settings


def _one_value_per_flag(words: list[str]) -> list[str]:
    """Click has no option of many values, so `--models A B` becomes `--models A --models B`."""
    spelled: list[str] = []
    listing = None
    for word in words:
        if word.startswith("-") and word != "-":
            flag = word.partition("=")[0]
            listing = flag if flag in _LISTS else None
        elif listing and spelled[-1] != listing:
            spelled.append(listing)
        spelled.append(word)
    return spelled


def given(keywords: dict[str, Any]) -> dict[str, Any]:
    """The options that were set."""
    return {name: value for name, value in keywords.items() if value is not None}
