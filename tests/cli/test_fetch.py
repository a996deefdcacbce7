"""`fetch`, against a server that the tests start on loopback."""

import io
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from zipfile import ZipFile

import pytest

from recbole_dancer.io.readers.features import read_titles
from recbole_dancer.io.readers.log import read_log

CSV = {
    "ratings.csv": b"userId,movieId,rating,timestamp\n1,7,4.5,964982703\n2,7,3.0,964982704\n",
    "movies.csv": "movieId,title,genres\n7,Misérables (1995),Drama\n".encode(),
    "README.txt": b"Usage License",
}
DAT = {
    "ratings.dat": b"1::7::4::964982703\n2::7::3::964982704\n",
    "movies.dat": "7::Misérables (1995)::Drama\n".encode("latin-1"),
    "README": b"Usage License",
}


def zipped(name, files):
    packed = io.BytesIO()
    with ZipFile(packed, "w") as archive:
        for file, content in files.items():
            archive.writestr(f"{name}/{file}", content)
    return packed.getvalue()


@pytest.fixture
def fetch(dancer, monkeypatch):
    """A function that serves `archives` and runs `fetch` with that server as its mirror."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    served = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in served else 404)
            self.end_headers()
            self.wfile.write(served.get(self.path, b""))

        def log_message(self, *_):
            pass

    def run(name, archives, *arguments, status=0):
        served.clear()
        served.update({f"/{key}.zip": content for key, content in archives.items()})
        mirror = f"--mirror=http://127.0.0.1:{server.server_port}/"
        return dancer("fetch", name, mirror, "--out=data", *arguments, status=status)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize(
    ("asked", "name", "files"),
    [("latest-small", "ml-latest-small", CSV), ("1M", "ml-1m", DAT), ("ml-25m", "ml-25m", CSV)],
)
def test_each_release_arrives_readable_with_its_terms(fetch, asked, name, files):
    others = {"tags.csv": b"", "../outside.txt": b""}
    printed = fetch(asked, {name: zipped(name, {**files, **others})}).stdout
    assert "Commercial use needs" in printed
    assert {str(path) for path in Path().rglob("*.*")} <= {f"data/{file}" for file in files}
    ratings, titles, readme = (Path("data", file) for file in files)
    assert len(read_log(ratings)) == 2
    assert read_titles(titles) == {"7": "Misérables (1995)"}
    assert readme.read_bytes() == b"Usage License"


WHOLE = zipped("ml-25m", CSV)


@pytest.mark.parametrize(
    ("archives", "message"),
    [
        ({}, "404"),
        ({"ml-25m": WHOLE[:-40]}, "whole zip file"),
        ({"ml-25m": WHOLE.replace(b"4.5", b"1.5")}, "CRC"),
        ({"ml-25m": zipped("ml-25m", {"ratings.csv": b""})}, "holds no ml-25m/movies.csv"),
    ],
    ids=["absent", "cut short", "altered", "incomplete"],
)
def test_a_bad_download_leaves_nothing(fetch, archives, message):
    assert message in fetch("ml-25m", archives, status=2).stderr
    assert not list(Path().iterdir())


def test_an_earlier_download_is_replaced_only_on_request(fetch):
    fetch("ml-25m", {"ml-25m": WHOLE})
    newer = {"ml-25m": zipped("ml-25m", {**CSV, "README.txt": b"newer"})}
    assert "--overwrite" in fetch("ml-25m", newer, status=2).stderr
    fetch("ml-25m", newer, "--overwrite")
    assert Path("data/README.txt").read_bytes() == b"newer"


def test_an_unknown_name_lists_the_known_ones(fetch):
    assert "ml-latest-small, ml-1m, ml-25m" in fetch("ml-2m", {}, status=2).stderr


def test_a_zip_that_was_downloaded_by_hand(dancer):
    Path("Downloads.zip").write_bytes(zipped("ml-32m", CSV))
    dancer("fetch", "ml-32m", "--zip=Downloads.zip", "--out=data")
    assert read_log("data/ratings.csv").rating.tolist() == [4.5, 3.0]
    assert "holds no ml-1m" in dancer("fetch", "1m", "--zip=Downloads.zip", status=2).stderr
    assert "no file" in dancer("fetch", "1m", "--zip=other.zip", status=2).stderr
