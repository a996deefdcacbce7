"""Downloading MovieLens from GroupLens, when a user asks for it."""

import shutil
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit
from urllib.request import urlopen
from zipfile import BadZipFile, ZipFile

from recbole_dancer.errors import LogError, unknown_name
from recbole_dancer.progress import progress_bar

GROUPLENS = "https://files.grouplens.org/datasets/movielens"
TERMS = """\
MovieLens is published by GroupLens Research at the University of Minnesota. In short:
  - It is for research. Commercial use needs GroupLens's permission.
  - Do not state or imply that GroupLens or the university endorses your work.
  - Publications must cite Harper and Konstan (2015), https://doi.org/10.1145/2827872.
  - It comes with no warranty, and each release limits how it may be passed on.
The README that is saved with the data has the terms that bind you."""

_TIMEOUT_SECONDS = 60
_CHUNK = 1 << 18


@dataclass(frozen=True)
class Release:
    name: str
    ratings: str = "ratings.csv"
    titles: str = "movies.csv"
    readme: str = "README.txt"
    titles_encoding: str = "utf-8"

    @property
    def files(self) -> tuple[str, ...]:
        return self.ratings, self.titles, self.readme

    def is_beside(self, path: Path) -> bool:
        """Whether all of its files are, as after an earlier download."""
        return all(path.with_name(name).is_file() for name in self.files)

    @classmethod
    def named(cls, name: str) -> "Release":
        """With or without `ml-`, in any case."""
        full = "ml-" + name.lower().removeprefix("ml-")
        if full not in RELEASES:
            raise unknown_name("dataset", name, RELEASES)
        return RELEASES[full]


RELEASES = {
    release.name: release
    for release in (
        Release("ml-latest-small"),
        Release("ml-1m", "ratings.dat", "movies.dat", "README", titles_encoding="latin-1"),
        Release("ml-25m"),
        Release("ml-32m"),
    )
}


def fetch(release: Release, folder: Path, mirror: str = GROUPLENS) -> None:
    """Write the release's ratings, titles and README into `folder`, and nothing else of it."""
    url = f"{mirror.rstrip('/')}/{release.name}.zip"
    with tempfile.TemporaryFile(dir=folder) as download:
        download.writelines(_chunks(url))
        unpack(release, download, folder, url)


def unpack(release: Release, zipped: str | IO[bytes], folder: Path, origin: str) -> None:
    if isinstance(zipped, str) and not Path(zipped).is_file():
        raise LogError(f"There is no file {zipped}.")
    try:
        with ZipFile(zipped) as archive:
            for name in release.files:
                # Reading a member to its end checks its CRC.
                with archive.open(f"{release.name}/{name}") as packed:
                    _save(packed, folder / name)
    except KeyError:
        raise LogError(f"{origin} holds no {release.name}/{name}. Check its name.") from None
    except (BadZipFile, zlib.error, EOFError) as error:
        raise LogError(f"{origin} is not a whole zip file: {error}. Download it again.") from None
    titles = folder / release.titles
    if release.titles_encoding != "utf-8":  # so that it reads like every other file
        titles.write_bytes(titles.read_bytes().decode(release.titles_encoding).encode())


def _save(packed: IO[bytes], path: Path) -> None:
    with path.open("wb") as file:
        shutil.copyfileobj(packed, file)


def _chunks(url: str) -> Iterator[bytes]:
    try:
        if urlsplit(url).scheme not in ("http", "https"):
            raise ValueError("the address must begin with https:// or http://")
        with (
            urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            progress_bar("Downloading", response.length, "B") as bar,
        ):
            bar.unit_scale = True
            while chunk := response.read(_CHUNK):
                bar.update(len(chunk))
                yield chunk
    except (OSError, HTTPException, ValueError) as error:
        raise LogError(
            f"Cannot download {url}: {error}. Check the connection, name another --mirror, or "
            "download it by hand and pass it as --zip."
        ) from error
