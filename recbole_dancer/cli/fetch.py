"""The `fetch` verb."""

import click

from recbole_dancer.cli import options
from recbole_dancer.cli.printing import show
from recbole_dancer.io.output.folders import DataOutputFiles, output_folder


@click.command("fetch")
@click.argument("name")
@click.option("--mirror", metavar="URL", help="Where NAME.zip is served; GroupLens by default.")
@click.option("--zip", "downloaded", metavar="FILE", help="NAME.zip, if you have it already.")
@options.output
def command(
    name: str, mirror: str | None, downloaded: str | None, out: str, overwrite: bool
) -> None:
    """Download MovieLens. NAME is ml-latest-small, ml-1m, ml-25m or ml-32m."""
    from recbole_dancer.io.movielens import GROUPLENS, TERMS, Release, fetch, unpack

    if mirror and downloaded:
        raise click.UsageError("Give either --mirror or --zip.")
    release = Release.named(name)
    outputs = DataOutputFiles(release.name, release.files, recognises=release.is_beside)
    show(f"{TERMS}\n")
    with output_folder(out or None, outputs, overwrite) as staging:
        if downloaded:
            unpack(release, downloaded, staging, downloaded)
        else:
            fetch(release, staging, mirror or GROUPLENS)
    for role, file in zip(("Ratings", "Titles", "Terms"), release.files, strict=True):
        show(f"{role}: {staging.parent / file}")
