"""A disposable PostgreSQL on 127.0.0.1, from the programs of Debian's `postgresql` package."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from airflow_provider_xws.cli.demo.local_airflow import HOST, free_port


@contextmanager
def scratch_postgres():
    """Yields the URL of an empty database. The server and its files go when the block ends."""
    programs, password, port = _programs(), secrets.token_hex(16), free_port()
    with tempfile.TemporaryDirectory(prefix="xws-postgres-") as folder:
        home = Path(folder)
        (home / "password").write_text(password)
        options = {"cwd": home, "stdin": subprocess.DEVNULL, "env": {"LC_ALL": "C.UTF-8"}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            options |= {"user": "postgres", "group": "postgres", "extra_groups": []}
            for path in (home, home / "password"):
                shutil.chown(path, "postgres", "postgres")

        initdb = [programs / "initdb", "--username=airflow", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"]
        subprocess.run([*initdb, "data"], check=True, stdout=subprocess.DEVNULL, **options)
        settings = [f"--listen_addresses={HOST}", f"--port={port}", "--unix_socket_directories=", "--fsync=off"]
        with subprocess.Popen([programs / "postgres", "-D", "data", *settings], **options) as server:
            try:
                while subprocess.run([programs / "pg_isready", "-q", "-h", HOST, "-p", str(port)]).returncode:
                    if server.poll() is not None:
                        raise RuntimeError(f"PostgreSQL exited with code {server.returncode}; see its output.")
                    time.sleep(0.1)
                yield f"postgresql+psycopg2://airflow:{password}@{HOST}:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)  # its fast shutdown, which waits for no client


def _programs():
    found = list(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        raise RuntimeError("The crash tests need PostgreSQL's server. Install it with `apt-get install postgresql`.")
    return max(found, key=lambda path: float(path.parts[-3])).parent
