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
_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class Release:
    """One release of MovieLens, with the names of the files to keep from its zip."""

    name: str
    ratings: str = "ratings.csv"
    titles: str = "movies.csv"
    readme: str = "README.txt"
    titles_encoding: str = "utf-8"

    @property
    def files(self) -> tuple[str, ...]:
        return self.ratings, self.titles, self.readme

    def is_beside(self, path: Path) -> bool:
        """Say whether the folder of `path` holds all the release's files, as after a download."""
        return all(path.with_name(name).is_file() for name in self.files)

    @classmethod
    def named(cls, name: str) -> "Release":
        """Return the release with this name, which may lack `ml-` and be in any case."""
        full_name = "ml-" + name.lower().removeprefix("ml-")
        if full_name not in RELEASES:
            raise unknown_name("dataset", name, RELEASES)
        return RELEASES[full_name]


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
    """Download the release, and write only its ratings, titles and README into `folder`."""
    url = f"{mirror.rstrip('/')}/{release.name}.zip"
    with tempfile.TemporaryFile(dir=folder) as download:
        download.writelines(_download_chunks(url))
        unpack(release, download, folder, url)


def unpack(release: Release, zipped: str | IO[bytes], folder: Path, origin: str) -> None:
    """Extract the release's files from a zip into `folder`. Messages call the zip `origin`."""
    if isinstance(zipped, str) and not Path(zipped).is_file():
        raise LogError(f"There is no file {zipped}.")
    try:
        with ZipFile(zipped) as archive:
            for name in release.files:
                # Reading a member to its end checks its CRC.
                with (
                    archive.open(f"{release.name}/{name}") as member,
                    (folder / name).open("wb") as file,
                ):
                    shutil.copyfileobj(member, file)
    except KeyError:
        raise LogError(f"{origin} holds no {release.name}/{name}. Check its name.") from None
    except (BadZipFile, zlib.error, EOFError) as error:
        raise LogError(f"{origin} is not a whole zip file: {error}. Download it again.") from None
    if release.titles_encoding != "utf-8":
        # In UTF-8 the titles can be read with no option, like every other file.
        titles = folder / release.titles
        text = titles.read_bytes().decode(release.titles_encoding)
        titles.write_bytes(text.encode())


def _download_chunks(url: str) -> Iterator[bytes]:
    """Yield the bytes at an HTTP address, with a progress bar. Raise `LogError` on failure."""
    try:
        if urlsplit(url).scheme not in ("http", "https"):
            raise ValueError("the address must begin with https:// or http://")
        with (
            urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            progress_bar("Downloading", response.length, "B") as bar,
        ):
            bar.unit_scale = True
            while chunk := response.read(_CHUNK_BYTES):
                bar.update(len(chunk))
                yield chunk
    except (OSError, HTTPException, ValueError) as error:
        raise LogError(
            f"Cannot download {url}: {error}. Check the connection, name another --mirror, or "
            "download it by hand and pass it as --zip."
        ) from error
