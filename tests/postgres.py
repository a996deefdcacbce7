"""A PostgreSQL cluster that the tests start on loopback."""

import os
import shutil
import socket
import subprocess
import uuid
from pathlib import Path

PASSWORD = "s3cret-word"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program_folder():
    """Return the folder of PostgreSQL's programs, or None if they are not installed."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    return Path(initdb).parent if initdb else None


class Postgres:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.port = free_port()
        self.owner = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        (self.folder / "password").write_text(PASSWORD)
        if self.owner:
            shutil.chown(folder, self.owner)
        self.run(
            "initdb",
            "-U",
            "shop",
            "-A",
            "scram-sha-256",
            "--pwfile=password",
            "--no-sync",
            "-E",
            "UTF8",
        )

    def run(self, program, *arguments):
        command = [program_folder() / program, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self.owner, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k {self.folder}"
        self.run("pg_ctl", "start", "-w", "-l", "log", "-o", options)

    def stop(self):
        self.run("pg_ctl", "stop", "-w", "-m", "immediate")

    def new_database(self, options=""):
        import psycopg

        base = f"postgresql://shop:{PASSWORD}@127.0.0.1:{self.port}"
        name = f"d{uuid.uuid4().hex}"
        with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
            connection.execute(f"create database {name} {options}")
        return f"{base}/{name}"
