"""Variables, which stand in for Airflow's state stores before 3.3, and the move out of them. All calls block.

`Variable.get` will not do for reading them. It may answer from a cache or a secrets backend, and it reports a database
that is down, or a value that it cannot decrypt, as a missing Variable.
"""

import json
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

from airflow_provider_xws.airflow_io.compat import AIRFLOW
from airflow_provider_xws.airflow_io.teams import is_multi_team
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.stored import keys
from airflow_provider_xws.core.stored.records import (
    CHECKPOINT,
    MARKER,
    ORDER_INDEX,
    ORDERS,
    OUTCOME,
    SENSORS,
    OrderIndex,
)

# How many of a task's finished records are kept, for DAG runs that are cleared later.
ARCHIVED_RECORDS = 200
# A record that is never finished goes when Databricks has forgotten its run.
ABANDONED_SECONDS = 60 * 24 * 3600
CANARY = "xws.probe"
ORDER_INDEX_VARIABLE = "xws.orders"
ORDER_INDEX_DESCRIPTION = "airflow-provider-xws: which barriers have new orders."
# These log an error for each read of a missing Variable. A triggerer keeps reading the index, so it makes an empty one.
# It cannot take the lock, so that may land on the very first order's number, which a repeat of the order puts back.
LOGS_EACH_ABSENCE = (3, 0) <= AIRFLOW < (3, 2)
# On 3.0 to 3.2, a Variable counts as missing once this many further reads agree.
CONFIRMATIONS = 2


class Accessor(Protocol):
    """JSON by key, as Airflow's state stores have it."""

    def get(self, key: str) -> Any: ...

    def set(self, key: str, value: Any) -> None: ...

    def delete(self, key: str) -> None: ...


def is_always_a_variable(key: str) -> bool:
    """On 3.3 too: these have to outlast the state store's keys, or a sensor's trigger has to reach them."""
    return key.partition(".")[0] in (MARKER, CHECKPOINT, SENSORS, ORDERS, ORDER_INDEX, OUTCOME)


class BarrierVariables:
    """One Variable for each of a barrier's few keys. Its description is the barrier's name."""

    def __init__(self, name: str) -> None:
        self.prefix = keys.variable_prefix("barrier", name)
        self._name = name
        self._had_no_index = False

    def variable(self, key: str) -> str:
        if key == ORDER_INDEX:
            return ORDER_INDEX_VARIABLE
        # The name of one that stays a Variable must not pass for one that has yet to move.
        kind = key.partition(".")[0]
        if kind == OUTCOME:  # it stays in reach if its sensor is renamed
            return f"xws.{key}"
        return (keys.variable_prefix(kind, self._name) if is_always_a_variable(key) else self.prefix) + key

    def get(self, key: str) -> Any:
        return self._order_index() if key == ORDER_INDEX else _read(self.variable(key))

    def set(self, key: str, value: Any) -> None:
        _write(self.variable(key), json.dumps(value), self._name)

    def delete(self, key: str) -> None:
        _delete(self.variable(key))

    def _order_index(self) -> Any:
        """A triggerer keeps reading it, and Airflow 3 asks the secrets backend first at each read of a value."""
        if AIRFLOW >= (3, 3) and ORDER_INDEX_VARIABLE not in _starting_with(ORDER_INDEX_VARIABLE):
            return None  # no order has ever been given
        if AIRFLOW == (3, 2) and self._had_no_index and _ask(ORDER_INDEX_VARIABLE) is None:
            return None  # not confirmed again: if it is false, the next read makes up for it
        value = _read(ORDER_INDEX_VARIABLE)
        self._had_no_index = value is None
        if value is None and LOGS_EACH_ABSENCE:
            from airflow_provider_xws.core.stored import codec  # not while a DAG file is parsed

            _write(ORDER_INDEX_VARIABLE, json.dumps(codec.encode(OrderIndex(last={}))), ORDER_INDEX_DESCRIPTION)
        return value


class TaskVariables:
    """A task instance's records. Once its work is done, a task has one Variable, however often it has run.

    A record in use has a Variable to itself, so that no other instance can overwrite it. It then moves into the
    task's ledger. Instances that finish at the same moment may lose an entry there, which starts no second run:
    the launch's idempotency token leads back to the first.
    """

    def __init__(self, dag_id: str, task_id: str, run_id: str, map_index: int) -> None:
        self.prefix = keys.variable_prefix("task", dag_id, task_id)
        self._instance = keys.task_instance_name(run_id, map_index)
        self._description = f"Records of the task {dag_id}.{task_id}"

    def get(self, key: str) -> Any:
        slot = self._slot(key)
        value = _read(self.prefix + slot)
        return self._ledger()["finished"].get(slot) if value is None else value

    def set(self, key: str, value: Any) -> None:
        slot, ledger = self._slot(key), self._ledger()
        if slot not in ledger["open"]:
            ledger["open"][slot] = round(time.time())
            self._keep(ledger)
        _write(self.prefix + slot, json.dumps(value), self._description)

    def delete(self, key: str) -> None:
        self._close(self._slot(key), None)

    def archive(self, key: str) -> None:
        slot = self._slot(key)
        if (value := _read(self.prefix + slot)) is not None:
            self._close(slot, value)

    def _slot(self, key: str) -> str:
        return f"{self._instance}.{key}"

    def _ledger(self) -> Any:
        return _read(self.prefix + "ledger") or {"open": {}, "finished": {}}

    def _close(self, slot: str, value: Any) -> None:
        ledger = self._ledger()
        ledger["open"].pop(slot, None)
        ledger["finished"].pop(slot, None)
        if value is not None:
            ledger["finished"] = dict([*ledger["finished"].items(), (slot, value)][-ARCHIVED_RECORDS:])
        self._keep(ledger)
        _delete(self.prefix + slot)

    def _keep(self, ledger: Any) -> None:
        for slot, opened in list(ledger["open"].items()):
            if time.time() - opened > ABANDONED_SECONDS:
                _delete(self.prefix + slot)
                del ledger["open"][slot]
        if ledger["open"] or ledger["finished"]:
            _write(self.prefix + "ledger", json.dumps(ledger), self._description)
        else:
            _delete(self.prefix + "ledger")


class Upgraded:
    """A state store, with whatever an older Airflow has left in Variables behind it.

    A key is moved by its one writer, when it first uses it: a reader's copy could land on top of a newer value.
    """

    def __init__(
        self,
        store: Any,
        old: BarrierVariables | TaskVariables,
        moves: Callable[[str], bool],
        *,
        in_team: bool = False,
        **set_options: Any,
    ) -> None:
        self._store = store
        self._old = old
        self._moves = moves
        self._in_team = in_team
        self._set_options = set_options

    @cached_property
    def _may_have_leftovers(self) -> bool:
        return self._in_team or bool(_starting_with(self._old.prefix))

    def get(self, key: str) -> Any:
        # The Variable is read first, so that a key which is being moved is seen in one place or the other.
        left = self._old.get(key) if self._may_have_leftovers else None
        value = self._store.get(key)
        if left is not None and value is None:
            value = self._store.get(key)  # one false absence must not bring an old value back
        if left is not None and self._moves(key):
            self.set(key, left if value is None else value)
        return left if value is None else value

    def set(self, key: str, value: Any) -> None:
        self._store.set(key, value, **self._set_options)
        if self._may_have_leftovers:
            self._old.delete(key)

    def delete(self, key: str) -> None:
        self._store.delete(key)


def _read(key: str) -> Any:
    text = _read_text(key)
    try:
        return None if text is None else json.loads(text)
    except ValueError:
        raise StateError(
            f"The Variable {key} is not JSON. It was left as it is. Restore it from a backup, or delete it."
        ) from None


class UnreadableError(Exception):
    """Airflow says that there is no such Variable, and cannot be believed."""


def _read_text(key: str) -> str | None:
    if AIRFLOW < (3, 0):
        return _read_row(key)
    if (value := _ask(key)) is not None:
        return value
    if AIRFLOW < (3, 3):
        return _ask_between_canaries(key)
    if key in _starting_with(key):
        or_team = ", or is a team's, which a triggerer cannot read in multi-team mode" if is_multi_team() else ""
        raise UnreadableError(f"the Variable {key} exists, but its value could not be read or decrypted{or_team}")
    return _ask(key) if is_multi_team() else None  # the list may lack it, but has shown that the database is up


def _write(key: str, value: str, description: str) -> None:
    if AIRFLOW < (3, 0):
        _model().set(key, value, description=description)
    else:
        _send("PutVariable", key=key, value=value, description=description)


def _delete(key: str) -> None:
    if AIRFLOW < (3, 0):
        _model().delete(key)
    else:
        _send("DeleteVariable", key=key)


def _starting_with(prefix: str) -> list[str]:
    """Keys, straight from the database. Needs Airflow 3.3. A team's task is not shown those that have no team."""
    return list(_send("GetVariableKeys", prefix=prefix).keys)


def _model() -> Any:
    from airflow.models.variable import Variable

    return Variable


def _read_row(key: str) -> str | None:
    from airflow.utils.session import create_session

    with create_session() as session:
        row = session.query(_model()).filter_by(key=key).one_or_none()
        if row and row.val is None:
            raise UnreadableError(f"the Variable {key} exists, but its value could not be decrypted")
        return str(row.val) if row else None


def _ask_between_canaries(key: str) -> str | None:
    """The API server hides its own faults too, so it has to show that it can find a Variable that exists."""
    _expect_canary()
    for _ in range(CONFIRMATIONS):
        if (value := _ask(key)) is not None:
            return value
    _expect_canary()
    return None


def _expect_canary() -> None:
    if _ask(CANARY) is None:
        _write(CANARY, "ok", "airflow-provider-xws reads this to tell a missing Variable from a failed read.")
        if _ask(CANARY) is None:
            raise UnreadableError("the API server does not find a Variable that it has just stored")


def _ask(key: str) -> str | None:
    from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType

    try:
        value: str | None = _send("GetVariable", key=key).value
    except AirflowRuntimeError as error:
        if error.error.error != ErrorType.VARIABLE_NOT_FOUND:
            raise
        return None
    return value


def _send(request: str, **fields: object) -> Any:
    from airflow.sdk.exceptions import AirflowRuntimeError
    from airflow.sdk.execution_time import comms, task_runner

    reply = task_runner.SUPERVISOR_COMMS.send(getattr(comms, request)(**fields))
    if isinstance(reply, comms.ErrorResponse):
        raise AirflowRuntimeError(reply)
    return reply
