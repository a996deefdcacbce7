"""The options that several verbs share, as decorators."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import click

from recbole_dancer.cli.verb import ListOption

Decorator: TypeAlias = Callable[[Any], Any]


def _combine(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds all of these options, in this order."""

    def decorate(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _boolean_setting(flag: str, help_text: str) -> Decorator:
    """Return a switch that is a config key too, and so may also be written as `--key=value`."""
    as_key = "--" + flag.removeprefix("--").replace("-", "_")
    return click.option(
        flag,
        as_key,
        type=bool,
        is_flag=False,
        flag_value=True,
        default=None,
        metavar="",
        help=help_text,
    )


def _column(flag: str, help_text: str) -> Decorator:
    return click.option(flag, metavar="HEADER", help=help_text)


def _one_file_or_a_list(
    _context: click.Context, _option: click.Parameter, files: Sequence[str]
) -> str | list[str] | None:
    """Return the files as the Python functions take them: None, one name, or a list of names."""
    if len(files) > 1:
        return list(files)
    return files[0] if files else None


def log(help_text: str, required: bool = False) -> Decorator:
    """Return the option `--log`, which takes one or more files."""
    return click.option(
        "--log",
        cls=ListOption,
        required=required,
        metavar="FILE",
        callback=_one_file_or_a_list,
        help=help_text,
    )


def _part_of_split(flag: str, help_text: str) -> Decorator:
    """Return an option such as `--train`, which may be repeated to give several files."""
    return click.option(
        flag, multiple=True, metavar="FILE", callback=_one_file_or_a_list, help=help_text
    )


def _split_model_names(
    _context: click.Context, _option: click.Parameter, values: Sequence[str]
) -> list[str] | None:
    """Split each value at commas and spaces, unless it names a class in a file that exists."""
    names = []
    for value in values:
        path_without_ending, _, _ = value.partition(".py:")
        if Path(f"{path_without_ending}.py").is_file():
            names.append(value)
        else:
            names += value.replace(",", " ").split()
    return names or None


def models(help_text: str) -> Decorator:
    """Return the option `--models`, which takes one or more names."""
    return click.option(
        "--models", cls=ListOption, metavar="NAME ...", callback=_split_model_names, help=help_text
    )


reading = _combine(
    click.option(
        "--columns", metavar="LIST", help="The columns by position, as user,item,-,timestamp."
    ),
    _column("--user-column", "The column of user ids."),
    _column("--item-column", "The column of item ids."),
    _column("--rating-column", "The column of ratings, or none to read clicks."),
    _column("--time-column", "The column of times, or none."),
    click.option("--query", metavar="SQL", help="A query, or the name of a table or a sheet."),
    click.option("--encoding", metavar="NAME", help="The file's encoding; UTF-8 by default."),
    click.option(
        "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="How to read 03/04/21."
    ),
    click.option("--time-unit", metavar="UNIT", help="The unit of numeric times: s, ms, h, d, ..."),
    click.option(
        "--timezone", metavar="NAME", help="The zone of times with no offset, as Europe/Paris."
    ),
)
events = _combine(
    _column("--event-column", "The column of event types, or none."),
    click.option(
        "--events", metavar="LIST", help="The event types that count, as view=1,purchase=5."
    ),
    _column("--quantity-column", "The column of quantities, or none."),
    _column("--click-column", "The column of clicks, as 1 or 0, or none."),
    _column("--propensity-column", "The column of logged propensities, or none."),
)
drop_incomplete = _boolean_setting(
    "--drop-incomplete", "Leave out rows with an empty field, however many there are."
)
screening = _combine(
    _boolean_setting("--keep-stray-times", "Keep rows whose times are outliers."), drop_incomplete
)
catalogue_reading = _combine(
    click.option("--catalogue-query", metavar="SQL", help="As --query, for the catalogue."),
    click.option(
        "--catalogue-encoding", metavar="NAME", help="The catalogue's encoding; UTF-8 by default."
    ),
)
data = _combine(
    click.option("--dataset", "-d", metavar="NAME", help="A RecBole dataset, under data_path."),
    log("A raw log: files, a folder of parts, a database's URL, or - for stdin."),
    _part_of_split("--train", "The training rows of a log that is already split."),
    _part_of_split("--valid", "Its validation rows; by default, a tenth of --train."),
    _part_of_split("--test", "Its test rows."),
    click.option(
        "--catalogue", metavar="FILE", help="The items' titles, release dates and features."
    ),
    catalogue_reading,
    click.option("--user-features", metavar="FILE", help="The users' features."),
    click.option(
        "--user-features-encoding", metavar="NAME", help="That file's encoding; UTF-8 by default."
    ),
    click.option(
        "--promotions", metavar="FILE", help="Promotions to discount, as item,start,end; or auto."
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
output_folder = _combine(
    # An empty `out` stands for a new folder, since in Python None means that nothing is written.
    click.option(
        "--out",
        metavar="DIR",
        default="",
        help="The folder to write to; by default, a new one under runs/.",
    ),
    click.option("--overwrite", is_flag=True, help="Replace an earlier result in --out."),
)
output_file = _combine(
    click.option(
        "--out", metavar="FILE", help="A .csv, .jsonl or .parquet file; by default, CSV is printed."
    ),
    click.option("--overwrite", is_flag=True, help="Replace that file."),
)
model_class = click.option(
    "--model",
    "model_class",
    metavar="FILE.py:NAME",
    help="The model's class, if it is one of your own.",
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Send the runs to a Dask cluster.")
config_files = click.option(
    "--config_files",
    "--config-files",
    cls=ListOption,
    metavar="FILE ...",
    help="YAML files of settings. Later ones override earlier ones.",
)
