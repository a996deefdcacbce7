"""The `serve` verb."""

from typing import Any

import click

from recbole_dancer import api
from recbole_dancer.cli import options


@click.command("serve", cls=options.Verb)
@click.argument("model_dir")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any other needs RECBOLE_DANCER_TOKEN."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option(
    "--store", metavar="URL", envvar="RECBOLE_DANCER_STORE", show_envvar=True,
    help="A SQLite file or a PostgreSQL URL; by default, a file beside MODEL_DIR.",
)  # fmt: skip
@click.option("--workers", type=click.IntRange(1, 256), default=1, show_default=True)
@options.own_class
def command(model_dir: str, own_class: str | None, **where: Any) -> None:
    """Serve lists over HTTP, take in events, and follow the nightly model."""
    api.serve(model_dir, model=own_class, **where)
