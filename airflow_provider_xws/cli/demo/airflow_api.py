"""A small client for the REST API of a local Airflow 3."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import ProxyHandler, Request, build_opener

T = TypeVar("T")
Json = dict[str, Any]

PATIENCE_SECONDS = 120.0
FINAL_STATES = {"success", "failed", "skipped", "upstream_failed", "removed"}


class LocalAirflowError(Exception):
    """The local Airflow did not start, or did not do what was expected."""


class ApiError(LocalAirflowError):
    """The API answered with an error status."""

    def __init__(self, request: str, status: int, body: str) -> None:
        super().__init__(f"{request} answered {status}: {body}")
        self.status = status


class AirflowApi:
    """Requests and waits. Waits call `check_alive`, which raises if waiting has become pointless."""

    def __init__(self, url: str, *, check_alive: Callable[[], None], log_tails: Callable[[], str]) -> None:
        self.url = url
        self._check_alive = check_alive
        self._log_tails = log_tails
        self._headers = {"Content-Type": "application/json", "Accept": "application/json"}
        self._opener = build_opener(ProxyHandler({}))  # A company's proxy cannot reach our loopback.

    def request(self, method: str, path: str, body: Json | None = None, **query: object) -> Any:
        """Call any route, such as `/api/v2/providers`, and return its JSON."""
        url = f"{self.url}{quote(path)}?{urlencode(query, doseq=True)}"
        data = None if body is None else json.dumps(body).encode()
        try:
            with self._opener.open(Request(url, data, self._headers, method=method), timeout=60) as reply:
                return json.loads(reply.read() or "null")
        except HTTPError as error:
            raise ApiError(f"{method} {path}", error.code, error.read().decode()) from None

    def log_in(self, username: str, password: str) -> None:
        reply = self.request("POST", "/auth/token", {"username": username, "password": password})
        self._headers["Authorization"] = f"Bearer {reply['access_token']}"

    def wait_until(self, probe: Callable[[], T | None], what: str, timeout: float = PATIENCE_SECONDS) -> T:
        """Return the probe's first true result. A 404 or a server that is down means "not yet"."""
        deadline = time.monotonic() + timeout
        while True:
            self._check_alive()
            try:
                if result := probe():
                    return result
                last = repr(result)
            except OSError as error:
                last = str(error)
            except ApiError as error:
                if error.status != 404:
                    raise
                last = str(error)
            if time.monotonic() > deadline:
                raise LocalAirflowError(f"Waited {timeout:g} s for {what}. Last seen: {last}\n{self._log_tails()}")
            time.sleep(0.25)

    def wait_for_dag(self, dag_id: str) -> Json:
        """Wait until the DAG is parsed. A DAG file that cannot be imported fails at once."""

        def parsed() -> Any:
            for error in self.request("GET", "/api/v2/importErrors")["import_errors"]:
                raise LocalAirflowError(f"Airflow cannot import {error['filename']}:\n{error['stack_trace']}")
            return self.request("GET", f"/api/v2/dags/{dag_id}")

        return dict(self.wait_until(parsed, f"the DAG {dag_id}"))

    def unpause(self, dag_id: str) -> None:
        self.wait_for_dag(dag_id)
        self.request("PATCH", f"/api/v2/dags/{dag_id}", {"is_paused": False})

    def trigger(self, dag_id: str, conf: Mapping[str, object] | None = None, **fields: object) -> str:
        """Start a manual run and return its id."""
        body = {"logical_date": None, "conf": dict(conf or {}), **fields}
        return str(self.request("POST", f"/api/v2/dags/{dag_id}/dagRuns", body)["dag_run_id"])

    def runs(self, dag_id: str) -> list[Json]:
        """All runs of the DAG, oldest first."""
        runs: list[Json] = []
        while True:
            page = self.request("GET", f"/api/v2/dags/{dag_id}/dagRuns", order_by="id", offset=len(runs))
            runs += page["dag_runs"]
            if len(runs) >= page["total_entries"]:
                return runs

    def task_instance(self, dag_id: str, run_id: str, task_id: str) -> Json:
        return dict(self.request("GET", task_path(dag_id, run_id, task_id)))

    def task_state(self, dag_id: str, run_id: str, task_id: str) -> str | None:
        state: str | None = self.task_instance(dag_id, run_id, task_id)["state"]
        return state

    def wait_for_task(
        self, dag_id: str, run_id: str, task_id: str, state: str, timeout: float = PATIENCE_SECONDS
    ) -> None:
        """Wait for a state. If the task ends in another, fail at once with the end of its log."""

        def reached() -> bool:
            current = self.task_state(dag_id, run_id, task_id)
            if current != state and current in FINAL_STATES:
                log = self.task_log(dag_id, run_id, task_id)[-4000:]
                raise LocalAirflowError(f"{dag_id}.{task_id} ended as {current}, not {state}:\n{log}")
            return current == state

        self.wait_until(reached, f"{dag_id}.{task_id} to be {state}", timeout)

    def xcom(self, dag_id: str, run_id: str, task_id: str, key: str = "return_value") -> Any:
        path = f"{task_path(dag_id, run_id, task_id)}/xcomEntries/{key}"
        return self.request("GET", path, deserialize=True, stringify=False)["value"]

    def task_log(self, dag_id: str, run_id: str, task_id: str, try_number: int | None = None) -> str:
        """The log of one try, the latest by default, with the lines of its triggers."""
        try_number = try_number or self.task_instance(dag_id, run_id, task_id)["try_number"]
        path = f"{task_path(dag_id, run_id, task_id)}/logs/{try_number}"
        return self._log_text(self.request("GET", path, full_content=True)["content"])

    def _log_text(self, content: Any) -> str:
        lines = []
        for entry in content:
            lines.append(entry["event"])
            lines += [f"{cause['exc_type']}: {cause['exc_value']}" for cause in entry.get("error_detail", ())]
        return "\n".join(lines)


def task_path(dag_id: str, run_id: str, task_id: str) -> str:
    return f"/api/v2/dags/{dag_id}/dagRuns/{run_id}/taskInstances/{task_id}"
