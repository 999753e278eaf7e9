"""Where state lives, as the plain `Store` that claims, watchers and launches are written against.

From Airflow 3.3 on that is its state stores. Before, it is Variables, which move at their first use on 3.3.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from airflow_provider_xws.airflow_io import dag_runs
from airflow_provider_xws.airflow_io.compat import (
    AIRFLOW,
    HAS_STATE_STORES,
    Asset,
    Context,
    from_trigger,
)
from airflow_provider_xws.airflow_io.stores import xcoms
from airflow_provider_xws.airflow_io.stores.variables import (
    Accessor,
    BarrierVariables,
    TaskVariables,
    Upgraded,
    is_always_a_variable,
)
from airflow_provider_xws.airflow_io.teams import team_of
from airflow_provider_xws.core.model.errors import StateError, StoreDownError
from airflow_provider_xws.core.stored import codec, keys
from airflow_provider_xws.core.stored.records import LAUNCH, STATE, Published
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.runtime.records import BarrierRecords, Siblings
from airflow_provider_xws.runtime.store import in_time

log = logging.getLogger(__name__)

# For the page and the command line: why a sensor waits, and its arguments as rendered.
REPORT_XCOM, BARRIER_XCOM = "xws_report", "xws_barrier"
WAIT_XCOM = "xws_wait"  # a sensor's wait, if that is too long for its trigger's arguments
WORKER_CHECKS = "xws_worker_checks"  # in place of the wait, which is in that XCom: the trigger only wakes the task


def is_task_test() -> bool:
    """Whether this is `airflow tasks test`. `dag.test()` is not, and keeps state."""
    return os.environ.get("AIRFLOW_TEST_MODE", "").strip().lower() in ("true", "1")


class AirflowStore:
    """On a worker its calls block the loop, which runs nothing else there. `dag.test()` has no async ones."""

    def __init__(self, accessor: Accessor, *, on_triggerer: bool = False, is_reliable: bool = False) -> None:
        self.is_reliable = is_reliable or not HAS_STATE_STORES
        self._accessor = accessor
        self._on_triggerer = on_triggerer

    async def get(self, key: str) -> Any:
        return await self._call("read", self._accessor.get, key)

    async def set(self, key: str, value: Any) -> None:
        await self._call("written", self._accessor.set, key, value)

    async def remove(self, key: str) -> None:
        await self._call("written", self._accessor.delete, key)

    def delete(self, key: str) -> None:
        with _tidying():
            self._accessor.delete(key)

    def archive(self, key: str) -> None:
        """Says that the task has no more to write under this key, unless it is tried again."""
        if isinstance(self._accessor, TaskVariables | _WithCopy):
            with _tidying():
                self._accessor.archive(key)

    async def _call(self, verb: str, call: Callable[..., Any], *arguments: object) -> Any:
        try:
            return await from_trigger(call, *arguments) if self._on_triggerer else call(*arguments)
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


class _WithVariables:
    """A state store, but for the keys that are always Variables."""

    def __init__(self, accessor: Accessor, name: str) -> None:
        self._accessor = accessor
        self._variables = BarrierVariables(name)

    def get(self, key: str) -> Any:
        return self._home_of(key).get(key)

    def set(self, key: str, value: Any) -> None:
        self._home_of(key).set(key, value)

    def delete(self, key: str) -> None:
        self._home_of(key).delete(key)

    def _home_of(self, key: str) -> Accessor:
        return self._variables if is_always_a_variable(key) else self._accessor


class _WithCopy:
    """From Airflow 3.4 on, a clear empties the task's store. So the launch's record has a copy in Variables."""

    def __init__(self, store: Any, others: Accessor, copies: TaskVariables, **set_options: Any) -> None:
        self._store = store
        self._others = others
        self._copies = copies
        self._set_options = set_options

    def get(self, key: str) -> Any:
        if key != LAUNCH:
            return self._others.get(key)
        return self._store.get(key) or self._copies.get(key)

    def set(self, key: str, value: Any) -> None:
        if key == LAUNCH:
            self._copies.set(key, value)  # first, so that the copy is never the older one
            self._store.set(key, value, **self._set_options)
        else:
            self._others.set(key, value)

    def delete(self, key: str) -> None:
        self._others.delete(key)

    def archive(self, key: str) -> None:
        self._copies.archive(key)


class _DryRun:
    """Reads what is stored, and writes to memory. A task that resumes in this process finds that again."""

    _written: dict[object, dict[str, Any]] = {}  # noqa: RUF012

    def __init__(self, accessor: Accessor, *owner: object) -> None:
        self._accessor = accessor
        self._values = self._written.setdefault(owner, {})

    def get(self, key: str) -> Any:
        return self._values[key] if key in self._values else self._accessor.get(key)

    def set(self, key: str, value: Any) -> None:
        self._values[key] = value

    def delete(self, key: str) -> None:
        self._values[key] = None


def task_records(context: Context, name: str, *, watched: bool) -> BarrierRecords:
    """A barrier's records as a sensor or a claim reaches them."""
    ti = context["ti"]
    accessor: Accessor = BarrierVariables(name)
    if HAS_STATE_STORES:
        state_store = context["asset_state_store"][Asset.ref(name=name)]
        old, in_team = BarrierVariables(name), bool(team_of(context))
        owned = Upgraded(state_store, old, moves=lambda key: key == STATE and not is_task_test(), in_team=in_team)
        accessor = _WithVariables(owned, name)
    store = AirflowStore(_unless_tested(accessor, name, ti))
    if watched:
        return BarrierRecords(store, name, watched=True, dag_runs=dag_runs.on_worker)
    title = f"{ti.dag_id}/{ti.task_id}"
    return BarrierRecords(store, title, watched=False, siblings=_siblings(context), dag_runs=dag_runs.on_worker)


def _siblings(context: Context) -> Siblings:
    ti = context["ti"]

    def records_of(task_id: str) -> BarrierRecords:
        name = keys.sensor_name(ti.dag_id, task_id)
        return BarrierRecords(AirflowStore(_unless_tested(BarrierVariables(name), name, ti)), name, watched=False)

    present = [task.task_id for task in context["dag"].tasks if getattr(task, "_keeps_cursor", False)]
    store = AirflowStore(_unless_tested(BarrierVariables(ti.dag_id), ti.dag_id, ti), is_reliable=True)
    return Siblings(ti.task_id, present, store, records_of)


def _unless_tested(accessor: Accessor, name: str, ti: Any) -> Accessor:
    return _DryRun(accessor, name, ti.run_id) if is_task_test() else accessor


def watcher_records(watcher: Any, name: str) -> BarrierRecords:
    accessor: Accessor = BarrierVariables(name)
    if HAS_STATE_STORES:
        owned = Upgraded(watcher.asset_state_store, BarrierVariables(name), moves=lambda key: key != STATE)
        accessor = _WithVariables(owned, name)
    return BarrierRecords(AirflowStore(accessor, on_triggerer=True), name, watched=True, dag_runs=dag_runs.on_triggerer)


def trigger_records(ti: Any) -> BarrierRecords:
    """Of the sensor that this trigger waits for. It reaches only those that are Variables."""
    name = keys.sensor_name(ti.dag_id, ti.task_id)
    store = AirflowStore(_unless_tested(BarrierVariables(name), name, ti), on_triggerer=True)
    return BarrierRecords(store, f"{ti.dag_id}/{ti.task_id}", watched=False, dag_runs=dag_runs.on_triggerer)


def outcome_store(barrier: str) -> AirflowStore:
    """Where a launch says how it has gone. Airflow's own stores go with the DAG run."""
    return AirflowStore(BarrierVariables(barrier))


def task_store(context: Context) -> AirflowStore:
    """This task's own, in this DAG run. It outlives retries and clears."""
    ti = context["ti"]
    instance = ti.dag_id, ti.task_id, ti.run_id, -1 if ti.map_index is None else ti.map_index
    accessor: Accessor = TaskVariables(*instance)
    if HAS_STATE_STORES:
        from airflow.sdk.execution_time.context import NEVER_EXPIRE

        store, old, in_team = context["task_state_store"], TaskVariables(*instance), bool(team_of(context))
        accessor = Upgraded(store, old, moves=lambda _: not is_task_test(), in_team=in_team, retention=NEVER_EXPIRE)
        if AIRFLOW >= (3, 4):
            accessor = _WithCopy(store, accessor, old, retention=NEVER_EXPIRE)
    return AirflowStore(_DryRun(accessor, *instance) if is_task_test() else accessor)


async def publish_from_trigger(ti: Any, report: Published) -> None:
    """A waiting task's report is an XCom, so it shares the DAG's permissions and goes with its run."""
    await in_time(from_trigger(xcoms.push, ti, REPORT_XCOM, codec.encode(report)))


async def wait_from_trigger(ti: Any) -> str | None:
    """What the sensor has put under `WAIT_XCOM`."""
    try:
        text: str | None = await in_time(from_trigger(xcoms.pull, ti, WAIT_XCOM))
    except Exception as error:
        raise StoreDownError(f"The XCom {WAIT_XCOM} could not be read ({one_line(str(error))}).") from error
    return text
