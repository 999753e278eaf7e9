"""What `xws status` and the page's list cost, as a database's history or its number of barriers grows."""

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from sqlalchemy import Column, MetaData, Table, insert, select, true

from tests.crash.postgres import scratch_postgres
from tests.support.isolation import isolate

SIZES = {"usual": (100, 100), "runs": (100, 1000), "barriers": (1000, 100)}  # DAGs, and the runs of each


def listing() -> dict:
    """Each database has a process of its own, since Airflow reads its settings once."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        return {
            kind: {name: processes.submit(_measure, database, *size).result() for name, size in SIZES.items()}
            for kind, database in {"SQLite": filled_database, "PostgreSQL": filled_postgres}.items()
        }


def _measure(database, dags: int, runs: int) -> float:
    isolate()
    with database(dags, runs):
        return min(_seconds_to_list(dags, runs) for _ in range(20))


def _seconds_to_list(dags: int, runs: int) -> float:
    from airflow_provider_xws.airflow_io.database.listing import list_barriers
    from airflow_provider_xws.airflow_io.database.tables import create_session

    with create_session() as session:
        began = time.perf_counter()
        entries = list_barriers(session)
        seconds = time.perf_counter() - began
    if [entry.sensor.run_id for entry in entries] != [f"run_{runs - 1}"] * dags:
        raise RuntimeError("The list does not have each sensor once, in its newest run.")
    return seconds


@contextmanager
def filled_database(dags: int, runs: int) -> Iterator[None]:
    from airflow_provider_xws.testing import temporary_database

    with temporary_database(Path(os.environ["AIRFLOW_HOME"])):
        _fill(dags, runs)
        yield


@contextmanager
def migrated_postgres() -> Iterator[None]:
    """For a process that has not imported Airflow yet."""
    with scratch_postgres() as url:
        os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = url
        subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True, stdout=subprocess.DEVNULL)
        yield


@contextmanager
def filled_postgres(dags: int, runs: int) -> Iterator[None]:
    with migrated_postgres():
        _fill(dags, runs)
        from airflow import settings

        with settings.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")  # as autovacuum would have
        yield


def _fill(dags: int, runs: int) -> None:
    from airflow_provider_xws.testing import Emulator
    from tests.support.barriers import sensor_dag
    from tests.support.company import Company
    from tests.support.dag_runs import run_dag

    with Emulator() as emulator:
        Company(emulator)
        run_dag(sensor_dag())
    multiply(dags, runs)


def multiply(dags: int, runs: int, *, keeps_original: bool = False) -> None:
    """Copies the database's one DAG run, until there are so many DAGs with so many runs. Each gains another task."""
    from airflow_provider_xws.airflow_io.database.tables import DagModel, create_session

    tables = DagModel.metadata.tables
    with create_session() as session:

        def copy(name: str, changes: list[dict]) -> None:
            """Inside the database, since whole rows take minutes and gigabytes to pass through Python."""
            table = tables[name]
            columns = [Column(key, table.c[key].type) for key in changes[0]]
            changed = Table(f"changed_{name}", MetaData(), *columns, prefixes=["TEMPORARY"])
            changed.create(session.connection())
            session.execute(insert(changed), changes)
            rows = select(*(changed.c.get(column.name, column) for column in table.c))
            session.execute(insert(table).from_select(table.c, rows.select_from(table.join(changed, true()))))

        names = [f"dag_{number}" for number in range(dags)]
        keys = [{"dag_id": name, "run_id": f"run_{number}"} for number in range(runs) for name in names]
        copy("dag", [{"dag_id": name} for name in names])
        copy("dag_run", [key | {"id": 100 + n, "logical_date": None} for n, key in enumerate(keys)])
        tasks = [
            {"task_id": "wait", "operator": "JobCompletionSensor"},
            {"task_id": "go", "operator": "LaunchJobOperator"},
        ]
        as_id = str if tables["task_instance"].c.id.type.python_type is str else lambda value: value
        copy("task_instance", [key | task | {"id": as_id(uuid4())} for key in keys for task in tasks])
        copy("xcom", [key | {"dag_run_id": 100 + n} for n, key in enumerate(keys)])
        session.execute(tables["dag"].update().filter_by(dag_id="close").values(is_stale=not keeps_original))
