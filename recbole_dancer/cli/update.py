"""The `update` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show


@click.command("update", cls=options.WithLists)
@click.argument("model_dir")
@options.parts("--log", "The later rows. They are read as the model's log was.")
@click.option("--catalogue", metavar="FILE", help="New or changed items.")
@options.catalogue_reading
@options.reading
@options.drop_incomplete
@options.own_class
@options.output
def command(
    model_dir: str, own_class: str | None, out: str, overwrite: bool, **keywords: Any
) -> None:
    """Add later events, users and items to a saved model, with no refit."""
    from recbole_dancer.workflows.reports.formats import left_out_lines
    from recbole_dancer.workflows.update import FILES, update_model

    result = api.saving(
        lambda _: update_model(api.load(model_dir, own_class), **keywords), out, FILES, overwrite
    ).summary
    added = result["data"]
    show(
        f"{result['model']} is updated. New rows: {added['rows']:,}; new users: "
        f"{added['users']:,}; new items: {added['items']:,}."
    )
    for line in left_out_lines(added["left_out"]):
        show(line)
