"""Cut the test process, and whatever it starts, off from the network and from the user's own Airflow."""

import atexit
import base64
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.loopback import loopback_guard

_FOREIGN_PREFIXES = ("AIRFLOW", "DATABRICKS_", "OTEL_")


def isolate():
    """Call once per process, before Airflow is imported. Each xdist worker gets a home of its own."""
    if "airflow" in sys.modules:
        raise RuntimeError("A pytest plugin imported Airflow before the tests could give it a home.")
    home = Path(tempfile.mkdtemp(prefix="xws-tests-"))
    (home / "dags").mkdir()
    atexit.register(shutil.rmtree, home, ignore_errors=True)

    for name in list(os.environ):
        # A proxy on loopback would carry requests past the guard.
        if name.startswith(_FOREIGN_PREFIXES) or name.lower().endswith("_proxy"):
            del os.environ[name]
    guard_folder = str(Path(loopback_guard.__file__).parent)
    os.environ.update(
        {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__API_AUTH__JWT_SECRET": os.urandom(64).hex(),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__FERNET_KEY": base64.urlsafe_b64encode(os.urandom(32)).decode(),
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",  # The default asks DNS.
            "AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0",  # A test may change a DAG at once.
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
            "AIRFLOW__METRICS__STATSD_ON": "False",
            "AIRFLOW__METRICS__OTEL_ON": "False",
            "AIRFLOW__TRACES__OTEL_ON": "False",
            "PYTHONPATH": os.pathsep.join(filter(None, [guard_folder, os.environ.get("PYTHONPATH")])),
            loopback_guard.RECORD_VARIABLE: str(home / "refusals"),
        }
    )
    (home / "refusals").touch()
    loopback_guard.install()


def take_refusals():
    """What the guard has refused since the last call, in this process or in one that it started."""
    record = Path(os.environ[loopback_guard.RECORD_VARIABLE])
    refusals = record.read_text().splitlines()
    if refusals:
        record.write_text("")
    return refusals
