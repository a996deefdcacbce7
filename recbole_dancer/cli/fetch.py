"""The `fetch` verb."""

import click

from recbole_dancer.cli import options
from recbole_dancer.files.output import output_folder


@click.command("fetch")
@click.argument("name")
@click.option("--mirror", metavar="URL", help="Where NAME.zip is served; GroupLens by default.")
@options.output
def command(name: str, mirror: str | None, out: str, overwrite: bool) -> None:
    """Download MovieLens. NAME is ml-latest-small, ml-1m or ml-25m."""
    from recbole_dancer.files.movielens import GROUPLENS, TERMS, Release, fetch

    release = Release.named(name)
    click.echo(f"{TERMS}\n")
    with output_folder(out or None, release.files, overwrite, release.name) as staging:
        fetch(release, staging, mirror or GROUPLENS)
    for role, file in zip(("Ratings", "Titles", "Terms"), release.files, strict=True):
        click.echo(f"{role}: {staging.parent / file}")
