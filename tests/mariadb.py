"""A MariaDB server that the tests start on loopback. Its time zone is nine hours ahead of UTC."""

import getpass
import os
import shutil
import subprocess
import time
import uuid
from pathlib import Path

from tests.postgres import PASSWORD, free_port

_START_SECONDS = 60


def server_program():
    # Debian installs it in /usr/sbin, which is only on root's PATH.
    return shutil.which("mariadbd", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")


class MariaDB:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.port = free_port()
        self.options = [
            "--no-defaults",
            f"--user={getpass.getuser()}",
            f"--datadir={self.folder / 'data'}",
            "--innodb-log-file-size=4M",
        ]
        subprocess.run(
            ["mariadb-install-db", *self.options, "--skip-test-db"], check=True, capture_output=True
        )

    def start(self):
        import pymysql

        first_statements = self.folder / "start.sql"
        first_statements.write_text(
            f"grant all on *.* to shop@'127.0.0.1' identified by '{PASSWORD}';\n"
        )
        command = [
            server_program(),
            *self.options,
            "--bind-address=127.0.0.1",
            f"--port={self.port}",
            "--skip-name-resolve",
            f"--socket={self.folder / 'socket'}",
            f"--log-error={self.folder / 'log'}",
            f"--init-file={first_statements}",
            "--default-time-zone=+09:00",
        ]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.connect().close()
                return
            except pymysql.OperationalError:
                time.sleep(0.1)
        self.stop()
        raise RuntimeError("MariaDB did not start:\n" + (self.folder / "log").read_text())

    def stop(self):
        self.process.kill()
        self.process.wait()

    def connect(self):
        import pymysql

        return pymysql.connect(host="127.0.0.1", port=self.port, user="shop", password=PASSWORD)

    def new_database(self):
        name = f"d{uuid.uuid4().hex}"
        with self.connect() as connection:
            connection.cursor().execute(f"create database {name}")
        return f"mysql+pymysql://shop:{PASSWORD}@127.0.0.1:{self.port}/{name}"
