"""A disposable MySQL and Redis on 127.0.0.1, from the programs that `make` installs in the folder `XWS_SERVERS`."""

import getpass
import os
import secrets
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from airflow_provider_xws.cli.demo.local_airflow import HOST, free_port


@contextmanager
def scratch_mysql():
    """Yields the URL of an empty database, made as Airflow's manual says."""
    password, port = secrets.token_hex(16), free_port()
    with tempfile.TemporaryDirectory(prefix="xws-mysql-") as home:
        Path(home, "init.sql").write_text(
            "CREATE DATABASE airflow CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci;\n"
            f"CREATE USER airflow IDENTIFIED BY '{password}';\n"
            "GRANT ALL PRIVILEGES ON airflow.* TO airflow;\n"
        )
        mysqld = [_program("mysqld"), "--no-defaults", f"--user={getpass.getuser()}", f"--datadir={home}/data"]
        subprocess.run([*mysqld, "--initialize", f"--init-file={home}/init.sql"], check=True, capture_output=True)
        network = [f"--bind-address={HOST}", f"--port={port}", f"--socket={home}/socket", "--mysqlx=OFF"]
        speed = ["--skip-name-resolve", "--skip-log-bin", "--innodb-flush-log-at-trx-commit=0"]
        with _serving([*mysqld, *network, *speed], home, port):
            yield f"mysql+mysqldb://airflow:{password}@{HOST}:{port}/airflow"


@contextmanager
def scratch_redis():
    """Yields its URL."""
    password, port = secrets.token_hex(16), free_port()
    command = [_program("redis-server"), "--bind", HOST, "--port", str(port), "--requirepass", password, "--save", ""]
    with tempfile.TemporaryDirectory(prefix="xws-redis-") as home, _serving(command, home, port):
        yield f"redis://:{password}@{HOST}:{port}/0"


def _program(name):
    if not (folder := os.environ.get("XWS_SERVERS")):
        raise RuntimeError(f"This test needs {name}. Run it with `make deployment-test`, which installs that.")
    return Path(folder, name)


@contextmanager
def _serving(command, home, port):
    with subprocess.Popen(command, cwd=home, stdin=subprocess.DEVNULL) as server:
        try:
            while not _is_listening(port):
                if server.poll() is not None:
                    raise RuntimeError(f"{command[0]} exited with code {server.returncode}; see its output.")
                time.sleep(0.1)
            yield
        finally:
            server.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
