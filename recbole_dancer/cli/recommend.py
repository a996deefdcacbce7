"""The `recommend` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import stdout
from recbole_dancer.io.csv_output import write_csv


@click.command("recommend", cls=options.Verb)
@click.argument("model_dir")
@click.option("--user", "users", multiple=True, metavar="ID", help="May be repeated.")
@click.option("--all", "everyone", is_flag=True, help="Every user in the model's log.")
@click.option("--at", metavar="DATE", help="By default, the end of the log.")
@click.option(
    "-k", type=click.IntRange(min=1), default=10, show_default=True, help="Items per user."
)
@click.option("--items", metavar="FILE", help="An item file; adds a title column.")
@click.option("--encoding", metavar="NAME", help="Of the item files; UTF-8 by default.")
@click.option("--history", metavar="LIST", help="A new or known user's latest items, oldest first.")
@click.option("--among", metavar="FILE", help="Offer only these items.")
@click.option("--exclude", metavar="FILE", help="Never offer these items.")
@click.option(
    "--where", multiple=True, metavar="KEY=VALUE", help="By the catalogue; 5..9 is a range."
)
@click.option(
    "--repeats/--no-repeats", default=None, help="By default, as the model was evaluated."
)
@click.option(
    "--similar-to", multiple=True, metavar="ITEM", help="Items like this one, for no user."
)
@click.option("--explore", type=click.IntRange(min=0), default=0, help="Places drawn at random.")
@click.option("--seed", type=click.IntRange(min=0), help="Of that draw; a new one by default.")
@click.option(
    "--on-request/--ahead", default=None, help="For the next click, or for the coming days."
)
@options.own_class
def command(
    model_dir: str,
    users: tuple[str, ...],
    everyone: bool,
    at: str | None,
    k: int,
    items: str | None,
    encoding: str | None,
    own_class: str | None,
    among: str | None,
    exclude: str | None,
    where: tuple[str, ...],
    similar_to: tuple[str, ...],
    **personal: Any,
) -> None:
    """Print the top items that exist at a date, as CSV.

    If a user had no training rows, a `known` column says so.
    """
    from recbole_dancer.io.reading import read_titles
    from recbole_dancer.serving.queries import ItemFile

    has_history = personal["history"] is not None
    if [bool(users) or has_history, everyone, bool(similar_to)].count(True) != 1:
        raise click.UsageError("Give either --user or --all; or --history, or --similar-to.")
    if similar_to and (personal["explore"] or personal["repeats"] is not None):
        raise click.UsageError("--explore and --repeats are for a user's list, not --similar-to.")
    files = options.given({"among": among, "exclude": exclude})
    filters: dict[str, Any] = {key: ItemFile(file, encoding) for key, file in files.items()}
    filters["where"] = _conditions(where)
    model, asked = api.load(model_dir, own_class), users or ([""] if has_history else None)
    titles = None if items is None else read_titles(items, encoding)
    if similar_to:
        write_csv(model.similar(similar_to, k, at, titles, **filters), stdout())
        return
    hidden = ["known"] if model.knows(asked) else []
    blocks = model.recommend_in_blocks(asked, k, at, titles, **filters, **personal)
    for number, block in enumerate(blocks):
        write_csv(block.drop(columns=hidden), stdout(), header=number == 0)


def _conditions(texts: tuple[str, ...]) -> dict[str, list[str]]:
    """A key that is given twice allows either value."""
    where: dict[str, list[str]] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or key.endswith(("<", ">", "!")):
            raise click.UsageError(f"--where {text}: write key=value, or a range as key=5..9.")
        where.setdefault(key.strip(), []).append(value)
    return where
