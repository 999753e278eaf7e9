"""Where the REST API of Airflow 2 differs from that of Airflow 3."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping
from typing import Any

from airflow_provider_xws.cli.airflow_api import AirflowApi, Json, task_path


class Airflow2Api(AirflowApi):
    """Takes the routes of Airflow 3, and calls their older twins."""

    def request(self, method: str, path: str, body: Json | None = None, **query: object) -> Any:
        path = path.replace("/api/v2/monitor/", "/api/v2/").replace("/api/v2/", "/api/v1/")
        return super().request(method, path, body, **query)

    def log_in(self, username: str, password: str) -> None:
        self._headers["Authorization"] = "Basic " + b64encode(f"{username}:{password}".encode()).decode()

    def trigger(self, dag_id: str, conf: Mapping[str, object] | None = None, **fields: object) -> str:
        body = {"conf": dict(conf or {}), **fields}
        return str(self.request("POST", f"/api/v2/dags/{dag_id}/dagRuns", body)["dag_run_id"])

    def links(self, dag_id: str, run_id: str, task_id: str) -> dict[str, str | None]:
        return dict(self.request("GET", f"{task_path(dag_id, run_id, task_id)}/links"))

    def _log_text(self, content: Any) -> str:
        return str(content).replace("\\n", "\n")  # it is the repr of a list
