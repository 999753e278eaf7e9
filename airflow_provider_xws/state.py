"""Where state lives, as the plain `Store` that claims, watchers and launches are written against.

From Airflow 3.3 on that is its state stores. Before, it is Variables, which move at their first use on 3.3.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

from airflow_provider_xws.compat import HAS_ASSETS, HAS_STATE_STORES, Asset, Context, XCom, from_trigger
from airflow_provider_xws.compat.stores import Accessor, BarrierVariables, TaskVariables, Upgraded
from airflow_provider_xws.core.errors import StateError, StoreDownError
from airflow_provider_xws.core.text import digest, one_line
from airflow_provider_xws.delivery.records import ARMING, PROGRESS, REPORT, STATE

log = logging.getLogger(__name__)

ASSET_GROUP = "xws"
BARRIER_URI = "xws://barrier/"
# For the page and the command line: why a sensor waits, and its arguments as rendered.
REPORT_XCOM, BARRIER_XCOM = "xws_report", "xws_barrier"


def sensor_name(dag_id: str, task_id: str) -> str:
    """The name of a sensor's barrier. That of an asset's is the asset's own."""
    path = f"{quote(dag_id, safe='')}/{quote(task_id, safe='')}"
    return f"xws/{path if len(path) <= 1000 else digest(path)}"  # names and URIs must be ASCII, and fit their column


def sensor_asset(dag_id: str, task_id: str) -> Asset:
    """The asset that holds a sensor's state. Airflow deletes that state once no DAG refers to the asset."""
    name = sensor_name(dag_id, task_id)
    return Asset(name=name, uri=f"xws://sensor/{name.removeprefix('xws/')}", group=ASSET_GROUP)


def sensor_inlets(dag_id: str, task_id: str) -> list[Asset]:
    return [sensor_asset(dag_id, task_id)] if HAS_ASSETS else []


def barrier_variable(name: str, key: str) -> str:
    """The Variable that holds one of a barrier's keys as JSON, before Airflow 3.3 and until it has moved."""
    return BarrierVariables(name).prefix + key


@contextmanager
def _answering(verb: str) -> Iterator[None]:
    try:
        yield
    except StateError:
        raise
    except Exception as error:
        raise StoreDownError(
            f"Airflow's state store could not be {verb} ({one_line(str(error))}). Nothing is lost; "
            "check the API server and its database, then try again."
        ) from error


@contextmanager
def _tidying() -> Iterator[None]:
    """The task's work is done, so a fault here must not fail it."""
    try:
        yield
    except Exception as error:
        log.warning("A record that is no longer in use could not be put away (%s).", one_line(str(error)))


class WorkerStore:
    """Calls block the loop, which on a worker runs nothing else. `dag.test()` has no async ones."""

    def __init__(self, accessor: Accessor) -> None:
        self._accessor = accessor

    async def get(self, key: str) -> Any:
        with _answering("read"):
            return self._accessor.get(key)

    async def set(self, key: str, value: Any) -> None:
        with _answering("written"):
            self._accessor.set(key, value)

    def delete(self, key: str) -> None:
        with _tidying():
            self._accessor.delete(key)

    def archive(self, key: str) -> None:
        """Says that the task has no more to write under this key, unless it is tried again."""
        if isinstance(self._accessor, TaskVariables):
            with _tidying():
                self._accessor.archive(key)


class WatcherStore:
    def __init__(self, accessor: Accessor) -> None:
        self._accessor = accessor

    async def get(self, key: str) -> Any:
        with _answering("read"):
            return await from_trigger(self._accessor.get, key)

    async def set(self, key: str, value: Any) -> None:
        with _answering("written"):
            await from_trigger(self._accessor.set, key, value)


def barrier_store(context: Context, name: str) -> WorkerStore:
    old = BarrierVariables(name)
    if not HAS_STATE_STORES:
        return WorkerStore(old)
    store = context["asset_state_store"][Asset.ref(name=name)]
    return WorkerStore(Upgraded(store, old, read_only=(ARMING, PROGRESS, REPORT)))


def watcher_store(watcher: Any, name: str) -> WatcherStore:
    old = BarrierVariables(name)
    if not HAS_STATE_STORES:
        return WatcherStore(old)
    return WatcherStore(Upgraded(watcher.asset_state_store, old, read_only=(STATE,)))


def task_store(context: Context) -> WorkerStore:
    """This task's own, in this DAG run. It outlives retries and clears."""
    ti = context["ti"]
    old = TaskVariables(ti.dag_id, ti.task_id, ti.run_id, -1 if ti.map_index is None else ti.map_index)
    if not HAS_STATE_STORES:
        return WorkerStore(old)
    from airflow.sdk.execution_time.context import NEVER_EXPIRE

    return WorkerStore(Upgraded(context["task_state_store"], old, retention=NEVER_EXPIRE))


async def publish_from_trigger(ti: Any, report: dict[str, Any]) -> None:
    """A waiting task's report is an XCom, so it shares the DAG's permissions and goes with its run."""
    where = {"dag_id": ti.dag_id, "task_id": ti.task_id, "run_id": ti.run_id, "map_index": ti.map_index}
    await from_trigger(XCom.set, REPORT_XCOM, report, **where)
