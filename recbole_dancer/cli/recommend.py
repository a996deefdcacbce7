"""The `recommend` verb."""

import sys

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.files.output import write_csv


@click.command("recommend")
@click.argument("model_dir")
@click.option("--user", "users", multiple=True, metavar="ID", help="May be repeated.")
@click.option("--all", "everyone", is_flag=True, help="Every user in the model's log.")
@click.option("--at", metavar="DATE", help="By default, the end of the log.")
@click.option(
    "-k", type=click.IntRange(min=1), default=10, show_default=True, help="Items per user."
)
@click.option("--items", metavar="FILE", help="An item file; adds a title column.")
@click.option("--encoding", default="utf-8", metavar="NAME", help="Of the item file.")
@options.own_class
def command(
    model_dir: str,
    users: tuple[str, ...],
    everyone: bool,
    at: str | None,
    k: int,
    items: str | None,
    encoding: str,
    own_class: str | None,
) -> None:
    """Print the top items that exist at a date and are new to the user, as CSV.

    If a user had no training rows, their list is a fallback and a `known` column says so.
    """
    from recbole_dancer.files.reading import read_titles

    if bool(users) == everyone:
        raise click.UsageError("Give either --user or --all.")
    model, asked = api.load(model_dir, own_class), users or None
    titles = read_titles(items, encoding) if items else None
    hidden = ["known"] if model.knows(asked) else []
    for number, block in enumerate(model.recommend_in_blocks(asked, k, at, titles)):
        write_csv(block.drop(columns=hidden), sys.stdout, header=number == 0)
