"""Airflow's stores, as the plain `Store` that claims, watchers and launches are written against."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from airflow_provider_xws.compat import NEVER_EXPIRE, Asset, Context, XCom
from airflow_provider_xws.core.errors import StoreDownError
from airflow_provider_xws.core.text import digest, one_line

ASSET_GROUP = "xws"
# For the page and the command line: why a sensor waits, and its arguments as rendered.
REPORT_XCOM, BARRIER_XCOM = "xws_report", "xws_barrier"


def sensor_asset(dag_id: str, task_id: str) -> Asset:
    """The asset that holds a sensor's state. Airflow deletes that state once no DAG refers to the asset."""
    path = f"{quote(dag_id, safe='')}/{quote(task_id, safe='')}"
    if len(path) > 1000:  # names and URIs must be ASCII, and fit their column
        path = digest(path)
    return Asset(name=f"xws/{path}", uri=f"xws://sensor/{path}", group=ASSET_GROUP)


@contextmanager
def _answering(verb: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise StoreDownError(
            f"Airflow's state store could not be {verb} ({one_line(str(error))}). Nothing is lost; "
            "check the API server and its database, then try again."
        ) from error


class WorkerStore:
    """Calls block the loop, which on a worker runs nothing else. `dag.test()` has no async ones."""

    def __init__(self, accessor: Any, **set_options: Any) -> None:
        self._accessor = accessor
        self._set_options = set_options

    async def get(self, key: str) -> Any:
        with _answering("read"):
            return self._accessor.get(key)

    async def set(self, key: str, value: Any) -> None:
        with _answering("written"):
            self._accessor.set(key, value, **self._set_options)


class WatcherStore:
    def __init__(self, accessor: Any) -> None:
        self._accessor = accessor

    async def get(self, key: str) -> Any:
        with _answering("read"):
            return await self._accessor.aget(key)

    async def set(self, key: str, value: Any) -> None:
        with _answering("written"):
            await self._accessor.aset(key, value)


def barrier_store(context: Context, asset: Asset) -> WorkerStore:
    return WorkerStore(context["asset_state_store"][asset])


def task_store(context: Context) -> WorkerStore:
    """This task's own, in this DAG run. It outlives retries and clears."""
    return WorkerStore(context["task_state_store"], retention=NEVER_EXPIRE)


async def publish_from_trigger(ti: Any, report: dict[str, Any]) -> None:
    """A waiting task's report is an XCom, so it shares the DAG's permissions and goes with its run."""
    where = {"dag_id": ti.dag_id, "task_id": ti.task_id, "run_id": ti.run_id, "map_index": ti.map_index}
    await asyncio.to_thread(XCom.set, REPORT_XCOM, report, **where)
