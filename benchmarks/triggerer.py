"""1,000 barriers in a real triggerer, beside a real scheduler and API server."""

import json
import re
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from airflow_provider_xws.testing import Emulator
from benchmarks import loads, workspaces
from tests.support.local_airflow import LocalAirflow

SETTINGS = {
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "AIRFLOW__CORE__PARALLELISM": "1",
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    "PYTHONDONTWRITEBYTECODE": "",  # an installed package has its bytecode
}


def triggerer() -> dict:
    load = loads.quiet()
    barriers = len(load.waiters)
    with Emulator() as emulator, tempfile.TemporaryDirectory() as folder:
        spaces = workspaces.build(emulator, replace(load, runs=[run for run in load.runs if run.end_ms < 0]))
        _write_dags(Path(folder), load, since=spaces[0].now().isoformat())
        connections = {f"w{number}": space.connection() for number, space in enumerate(spaces)}
        with LocalAirflow(Path(folder), connections=connections, env=SETTINGS | {"PYTHONPATH": folder}) as airflow:
            api = airflow.api
            api.request("POST", "/api/v2/pools", {"name": "closed", "slots": 0, "include_deferred": False})
            logs = airflow.home / "logs"

            def all_wait() -> bool:
                time.sleep(2)
                read = sum(space.requests.total("jobs/get") for space in spaces) >= len(load.jobs)
                return read and len(list(logs.rglob("*.trigger.*.log"))) == barriers

            api.wait_until(all_wait, "every barrier to wait", timeout=600)
            time.sleep(load.poke_seconds)
            run_ids = {key: str(spaces[key.workspace].jobs[key.job_id].complete().run_id) for key in load.jobs}
            ended = time.monotonic()
            api.wait_until(lambda: len(_events(airflow)) == barriers, "every barrier to fire", timeout=300)
            seconds, events, blocks = time.monotonic() - ended, _events(airflow), _blocks(airflow)
            steps = [json.loads(line) for line in (airflow.home / "slow_steps.jsonl").read_text().splitlines()]

    fired = sum(
        all(run_ids[job] in events[name] for job in waiter.jobs)
        for name, waiter in zip(map(_task_name, range(barriers)), load.waiters, strict=True)
    )
    return {
        "barriers": barriers,
        "fired": fired,
        "seconds": seconds,
        "throttled": sum(space.requests.total(status=429) for space in spaces),
        "blocks": blocks,
        "steps": steps,
    }


def _write_dags(folder: Path, load: loads.Load, since: str) -> None:
    barriers = [
        {
            "jobs": [{"databricks_conn_id": f"w{job.workspace}", "job_id": job.job_id} for job in waiter.jobs],
            "since": since,
            "poke_interval": load.poke_seconds,
        }
        for waiter in load.waiters
    ]
    (folder / "barriers.json").write_text(json.dumps(barriers))
    shutil.copy(Path(__file__).with_name("triggerer_dags.py"), folder)
    shutil.copy(Path(__file__).with_name("triggerer_settings.py"), folder / "airflow_local_settings.py")
    (folder / ".airflowignore").write_text("airflow_local_settings.py")


def _task_name(number: int) -> tuple[str, str]:
    return f"barriers_{number // 10 * 10}", f"wait_{number % 10}"


def _events(airflow: LocalAirflow) -> dict[tuple[str, str], str]:
    """The stored event of each task that has resumed. The REST API does not show it."""
    with closing(sqlite3.connect(airflow.home / "airflow.db", timeout=30)) as database:
        rows = database.execute("SELECT dag_id, task_id, next_kwargs FROM task_instance WHERE state = 'scheduled'")
        return {(dag_id, task_id): event for dag_id, task_id, event in rows}


def _blocks(airflow: LocalAirflow) -> list[float]:
    return [float(seconds) for seconds in re.findall(r"was blocked for ([\d.]+) seconds", airflow.log("triggerer-1"))]
