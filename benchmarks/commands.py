"""Whole commands, and pages in a browser, with few and with many barriers or receipts. The database is PostgreSQL."""

import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import insert, select

from benchmarks.listing import migrated_postgres, multiply
from tests.support.isolation import isolate

SIZES = {"few": (10, 20), "many": (1000, 500)}  # barriers, and the receipts of one of them
NAME = "close/wait"
DAGS = """
from airflow.sdk import DAG
from airflow_provider_xws import JobCompletionSensor

for number in range({barriers}):
    with DAG(f"close_{{number}}", schedule=None):
        jobs = [{{"databricks_conn_id": "eu", "job_id": 1000 + number + step}} for step in range(3)]
        JobCompletionSensor(task_id="wait", jobs=jobs, period="day", timezone="Europe/Berlin", due="D+1 07:00")
"""


def commands() -> dict:
    """Each size has a process of its own, since Airflow reads its settings once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        return {name: processes.submit(_measure, *size).result() for name, size in SIZES.items()}


def _measure(barriers: int, receipts: int) -> dict:
    isolate()
    with migrated_postgres():
        from airflow_provider_xws.testing import Emulator

        with Emulator() as emulator:
            dag_file = _fill(emulator, barriers, receipts)
            seconds = {
                "xws status": _fastest(lambda: _xws("status")),
                "xws history": _fastest(lambda: _xws("history", NAME)),
                "xws history --csv": _fastest(lambda: _xws("history", NAME, "--csv")),
                "xws check": _fastest(lambda: _xws("check", dag_file), times=1),
                "xws replay": _fastest(lambda: _xws("replay", dag_file), times=1),
            }
            with _api_server() as url:
                return seconds | _pages(url)


def _fill(emulator: object, barriers: int, receipts: int) -> Path:
    """One daily sensor really fires. Its rows are copied for the other barriers, and its receipt for other days."""
    from tests.support.barriers import sensor_dag
    from tests.support.company import EU, US, Company
    from tests.support.dag_runs import run_dag

    company, dag = Company(emulator), sensor_dag(jobs=[EU, US], period="day", timezone="UTC", due="D+1 07:00")
    run_dag(dag)
    company.complete_both()
    run_dag(dag)
    run_dag(dag)
    _copy_barrier(barriers - 1)
    _copy_receipt(receipts)
    for job in map(company.eu.job, range(1000, 1003 + barriers)):
        for days in range(30):
            job.complete(end=-timedelta(days=days, minutes=job.job_id % 600), trigger="PERIODIC")
    dag_file = Path(os.environ["AIRFLOW_HOME"], "closes.py")
    dag_file.write_text(DAGS.format(barriers=barriers))
    return dag_file


def _copy_barrier(count: int) -> None:
    from airflow_provider_xws.airflow_io.database.tables import DagModel, create_session
    from airflow_provider_xws.core.stored import keys

    tables = DagModel.metadata.tables
    assets, store, runs = tables["asset"], tables["asset_state_store"], tables["dag_run"]
    with create_session() as session:
        newest = max(session.scalars(select(runs.c.id)))
        session.execute(runs.delete().where(runs.c.id != newest))
        [asset] = session.execute(select(assets).filter_by(name=keys.sensor_name("close", "wait"))).mappings()
        rows = session.execute(select(store).filter_by(asset_id=asset["id"])).mappings().all()
        for number in range(count):
            name = keys.sensor_name(f"dag_{number}", "wait")
            session.execute(insert(assets).values({**asset, "id": 1000 + number, "name": name, "uri": name}))
            session.execute(insert(store), [{**row, "asset_id": 1000 + number} for row in rows])
    multiply(count, 1, keeps_original=True)


def _copy_receipt(count: int) -> None:
    from airflow_provider_xws.core.stored import codec, receipts
    from airflow_provider_xws.core.stored.records import Receipts, State
    from tests.support.barriers import Keys

    keys = Keys(NAME)
    state, [model] = codec.decode(State, keys["state"]), codec.decode(Receipts, keys[receipts.key_of(1)]).receipts
    made = []
    for number in range(1, count + 1):
        firing = model.claim.firing._replace(period=f"{datetime.now(UTC) - timedelta(count - number):%F}")
        claim = model.claim._replace(run_id=f"run {number}", firing_id=f"{number:032}", firing=firing)
        made.append(model._replace(sequence=number, claim=claim))
    for start in range(0, count, receipts.PAGE_SIZE):
        keys[receipts.key_of(start + 1)] = codec.encode(Receipts(receipts=(*made[start : start + receipts.PAGE_SIZE],)))
    keys["state"] = codec.encode(replace(state, sequence=count, claims=(made[-1].claim,)))


def _xws(*arguments: object) -> None:
    command = [Path(sys.executable).with_name("xws"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode > 1 or not done.stdout:  # 1 says that a barrier needs attention
        raise RuntimeError(done.stderr)


def _fastest(act: Callable[[], object], times: int = 3) -> float:
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        act()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


@contextmanager
def _api_server() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "airflow", "api-server", "--host", "127.0.0.1", "--port", str(port)]
    env = os.environ | {"AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS": "True"}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as client:
                    if client.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _pages(url: str) -> dict:
    from playwright.sync_api import sync_playwright

    from tests.browser.conftest import OFFLINE

    yesterday = f"{datetime.now(UTC) - timedelta(1):%F}"
    pages = {
        "the list": ("", "a.name"),
        "a barrier's page": (f"barrier?name={NAME}", "table.grid"),
        "its grid, at a date": (f"barrier?name={NAME}&period={yesterday}", "table.grid"),
    }
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE).new_page()
        token = page.request.get(f"{url}/auth/token", timeout=120_000).json()["access_token"]
        page.set_extra_http_headers({"Authorization": f"Bearer {token}"})

        def load(path: str, selector: str) -> None:
            page.goto(f"{url}/xws/{path}")
            page.wait_for_selector(selector, state="attached")

        return {name: _fastest(lambda each=each: load(*each), times=7) for name, each in pages.items()}
