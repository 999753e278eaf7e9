"""Barriers in the test's database, put there by the provider's own tasks and watcher."""

import asyncio
from contextlib import suppress

from airflow import DAG
from sqlalchemy import update

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, job_completion_asset
from airflow_provider_xws.airflow_io import dag_runs
from airflow_provider_xws.airflow_io.connections import worker_pollers
from airflow_provider_xws.airflow_io.database.history import barrier_of
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.store import BarrierStore
from airflow_provider_xws.airflow_io.database.tables import DagModel, create_session
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import REPORT, Progress
from airflow_provider_xws.runtime import watcher
from airflow_provider_xws.runtime.inbox import Inbox
from airflow_provider_xws.runtime.records import BarrierRecords
from tests.support.company import EU, US
from tests.support.dag_runs import _register


def sensor_dag(dag_id="close", task_id="wait", **options):
    """By default its sensor checks once, and times out."""
    with DAG(dag_id, schedule=None, is_paused_upon_creation=False) as dag:
        JobCompletionSensor(task_id=task_id, **{"jobs": [EU, US], "timeout": 0, "retries": 0, **options})
    return dag


def asset_dag(dag_id="close", name="inputs", **options):
    asset = job_completion_asset(name, **{"jobs": [EU, US], "poke_interval": 0.2, **options})
    with DAG(dag_id, schedule=[asset], is_paused_upon_creation=False) as dag:
        ClaimCompletionsOperator(task_id="claim", asset=asset, retries=0)
    return parse(dag)


def parse(dag):
    for _ in range(2):  # a watcher gets its trigger once its DAG is known
        _register(dag)
    return dag


def change_dag(dag_id, **columns):
    with create_session() as session:
        session.execute(update(DagModel).where(DagModel.dag_id == dag_id).values(**columns))


class Keys:
    """A barrier's store."""

    is_reliable = True

    def __init__(self, name):
        self.published, self.saved = asyncio.Event(), asyncio.Event()
        with create_session() as session:
            self.entry = list_barriers(session, name)[-1]

    def __getitem__(self, key):
        with create_session() as session:
            return BarrierStore(session, self.entry).read(key)

    def __setitem__(self, key, value):
        with create_session() as session:
            BarrierStore(session, self.entry).write(key, value)

    async def get(self, key):
        return self[key]

    async def set(self, key, value):
        self[key] = value
        self.saved.set()
        if key == REPORT:
            self.published.set()


def watch(name="inputs", until=None):
    """Runs the asset's watcher until it has published a report, and has stored progress that `until` accepts."""
    keys = Keys(name)
    with create_session() as session:
        barrier = barrier_of(session, keys.entry)

    async def listen():
        records = BarrierRecords(keys, name, watched=True, dag_runs=_dag_run)
        async for _ in watcher.watch(worker_pollers(), barrier, _Quiet(), records, Inbox(records)):
            pass

    async def run():
        task = asyncio.create_task(listen())
        await asyncio.wait_for(keys.published.wait(), 60)
        async with asyncio.timeout(60):
            while until and not (keys["progress"] and until(codec.decode(Progress, keys["progress"]))):
                keys.saved.clear()
                await keys.saved.wait()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(run())


async def _dag_run(dag_id, run_id):
    """This watcher runs in no task and no triggerer, so it asks the database."""
    return dag_runs.in_database(dag_id, run_id)


class _Quiet:
    def info(self, *_):
        pass

    warning = info
