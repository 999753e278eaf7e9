"""The person on call: they get the alerts of `plugins/pager.py`, and use the command line."""

import json
import subprocess
import sys
from pathlib import Path

PLUGINS = Path(__file__).parent / "plugins"


class OnCall:
    def __init__(self, airflow):
        self._airflow = airflow
        self._pages = airflow.home / "pages"
        self._pages.touch()
        # Unlike one in the environment, a callback has to ask Airflow for this connection.
        pager = {"connection_id": "pager", "conn_type": "generic", "host": str(self._pages), "password": "s3cr3t-key"}
        airflow.api.request("POST", "/api/v2/connections", pager)

    def pages(self):
        return [json.loads(line) for line in self._pages.read_text().splitlines()]

    def alerts(self, barrier):
        return [alert for alert in self.pages() if barrier in alert["barriers"]]

    def wait_for_alert(self, barrier, *, pid_may_be_gone=False):
        """Its first alert, which the triggerer must have sent."""
        alert = self._airflow.api.wait_until(lambda: self.alerts(barrier), f"an alert of {barrier}", timeout=240)[0]
        assert pid_may_be_gone or alert["pid"] in {process.pid for process in self._airflow.processes("triggerer-1")}
        return alert

    def xws(self, *arguments, code=0):
        command = [sys.executable, "-m", "airflow_provider_xws.cli", *arguments, "--json"]
        done = subprocess.run(command, env=self._airflow._env, cwd=self._airflow.home, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return json.loads(done.stdout)
