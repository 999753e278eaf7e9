"""The demo's `LocalAirflow`, with what only tests need, and fitted to whichever Airflow is installed."""

from base64 import b64encode

from airflow_provider_xws.cli.demo import airflow_api, local_airflow
from airflow_provider_xws.cli.demo.airflow_api import FINAL_STATES, PATIENCE_SECONDS, task_path
from tests.support.versions import INSTALLED


class AirflowApi(airflow_api.AirflowApi):
    def pause(self, dag_id):
        self.request("PATCH", f"/api/v2/dags/{dag_id}", {"is_paused": True})

    def wait_for_run(self, dag_id, run_id, timeout=PATIENCE_SECONDS):
        """Waits for the run's end, and returns its state."""

        def final_state():
            state = self.request("GET", f"/api/v2/dags/{dag_id}/dagRuns/{run_id}")["state"]
            return state if state in FINAL_STATES else None

        return self.wait_until(final_state, f"the end of {dag_id} {run_id}", timeout)

    def links(self, dag_id, run_id, task_id):
        """The task's buttons in the UI: their addresses by name."""
        return self.request("GET", f"{task_path(dag_id, run_id, task_id)}/links")["extra_links"]

    def clear(self, dag_id, run_id, task_ids, *, downstream=False):
        """Has tasks run again in their DAG run, as the UI's Clear button does."""
        body = {
            "dag_run_id": run_id,
            "task_ids": list(task_ids),
            "include_downstream": downstream,
            "only_failed": False,
            "dry_run": False,
            "reset_dag_runs": True,
        }
        self.request("POST", f"/api/v2/dags/{dag_id}/clearTaskInstances", body)


class LocalAirflow3(local_airflow.LocalAirflow):
    _api_class = AirflowApi

    def restart(self, name):
        self.kill(name)
        self.start(name)

    def processes(self, name):
        return self._tree(name).members()


class Airflow2Api(AirflowApi):
    """Takes the routes of Airflow 3, and calls their older twins."""

    def request(self, method, path, body=None, **query):
        path = path.replace("/api/v2/monitor/", "/api/v2/").replace("/api/v2/", "/api/v1/")
        return super().request(method, path, body, **query)

    def log_in(self, username, password):
        self._headers["Authorization"] = "Basic " + b64encode(f"{username}:{password}".encode()).decode()

    def trigger(self, dag_id, conf=None, **fields):
        body = {"conf": dict(conf or {}), **fields}
        return self.request("POST", f"/api/v2/dags/{dag_id}/dagRuns", body)["dag_run_id"]

    def links(self, dag_id, run_id, task_id):
        return self.request("GET", f"{task_path(dag_id, run_id, task_id)}/links")

    def _log_text(self, content):
        return str(content).replace("\\n", "\n")  # it is the repr of a list


class LocalAirflow2(LocalAirflow3):
    """Here `api-server` is the web server, and the scheduler parses the DAGs."""

    _api_class = Airflow2Api

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._commands["api-server"] = ["webserver"]
        del self._commands["dag-processor"]

    def _configure(self, port, unused_port):
        return super()._configure(port, unused_port) | {
            "_AIRFLOW__SKIP_DATABASE_EXECUTOR_COMPATIBILITY_CHECK": "1",  # Else SQLite allows no LocalExecutor.
            "AIRFLOW__API__AUTH_BACKENDS": "airflow.api.auth.backend.basic_auth,airflow.api.auth.backend.session",
            "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
            "AIRFLOW__WEBSERVER__WORKERS": "1",
            "AIRFLOW__WEBSERVER__WORKER_REFRESH_INTERVAL": "0",
            "AIRFLOW__WEBSERVER__WEB_SERVER_HOST": local_airflow.HOST,
            "AIRFLOW__WEBSERVER__WEB_SERVER_PORT": str(port),
        }

    def _prepare_database(self):
        super()._prepare_database()
        names = [f"--{option}={self.username}" for option in ("username", "firstname", "lastname", "email")]
        self._set_up("users", "create", "--role=Admin", f"--password={self.password}", *names)


LocalAirflow = LocalAirflow2 if INSTALLED.startswith("2.") else LocalAirflow3
