"""All that we import from Airflow, so that differences between its versions live in one place."""

import asyncio
import inspect
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import airflow
from airflow.exceptions import AirflowRescheduleException
from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_provider_xws.airflow_io.thread_lock import keep_loop_off_thread_lock
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.times import to_ms

AIRFLOW = tuple(int(part) for part in airflow.__version__.split(".")[:2])
HAS_STATE_STORES = AIRFLOW >= (3, 3)

# Not through the common-compat provider: under Airflow's own constraints it can be too old to have these names.
if TYPE_CHECKING or AIRFLOW >= (3, 0):
    from airflow.sdk import DAG, Asset, BaseOperator, BaseOperatorLink, BaseSensorOperator, Context, XComArg
    from airflow.sdk.bases.xcom import BaseXCom
    from airflow.sdk.execution_time.xcom import XCom
    from airflow.triggers.base import BaseEventTrigger
else:
    from airflow.datasets import Dataset as Asset
    from airflow.models.baseoperator import BaseOperator
    from airflow.models.baseoperatorlink import BaseOperatorLink
    from airflow.models.dag import DAG
    from airflow.models.xcom import BaseXCom, XCom
    from airflow.models.xcom_arg import XComArg
    from airflow.sensors.base import BaseSensorOperator
    from airflow.utils.context import Context

    BaseEventTrigger = BaseTrigger  # for the import alone: `watched_asset` refuses these versions

if TYPE_CHECKING or AIRFLOW >= (3, 1):
    from airflow.sdk import BaseHook
else:
    from airflow.hooks.base import BaseHook

if TYPE_CHECKING or AIRFLOW >= (3, 2):
    from airflow.sdk.configuration import conf
    from airflow.sdk.exceptions import (
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSensorTimeout,
        AirflowSkipException,
        AirflowTaskTimeout,
        XComNotFound,
    )
else:
    from airflow.configuration import conf
    from airflow.exceptions import (
        AirflowFailException,
        AirflowNotFoundException,
        AirflowSensorTimeout,
        AirflowSkipException,
        AirflowTaskTimeout,
        XComNotFound,
    )

if TYPE_CHECKING or AIRFLOW >= (3, 3):
    from airflow.sdk.observability import stats
elif AIRFLOW >= (3, 2):
    from airflow.sdk.observability.stats import Stats as stats
else:
    from airflow.stats import Stats as stats

__all__ = [
    "AIRFLOW",
    "DAG",
    "HAS_STATE_STORES",
    "AirflowFailException",
    "AirflowNotFoundException",
    "AirflowRescheduleException",
    "AirflowSensorTimeout",
    "AirflowSkipException",
    "AirflowTaskTimeout",
    "Asset",
    "BaseEventTrigger",
    "BaseHook",
    "BaseOperator",
    "BaseOperatorLink",
    "BaseSensorOperator",
    "BaseTrigger",
    "BaseXCom",
    "Context",
    "TriggerEvent",
    "XCom",
    "XComArg",
    "XComNotFound",
    "conf",
    "current_context",
    "from_trigger",
    "get_variable",
    "is_deferral_timeout",
    "poke_until_done",
    "redacted",
    "require",
    "run_after_ms",
    "stats",
    "watched_asset",
    "watcher_options",
]

P = ParamSpec("P")
T = TypeVar("T")


def require(version: tuple[int, int], feature: str, instead: str) -> None:
    if version > AIRFLOW:
        needed = ".".join(map(str, version))
        raise ArgumentError(f"{feature} needs Airflow {needed} or later, and this is {airflow.__version__}. {instead}")


def watcher_options(queue: str | None) -> dict[str, str]:
    """Arguments for the base class of a watcher. Airflow stores them beside the watcher's own."""
    if queue is None:
        return {}
    require((3, 4), "An asset's queue", "Drop it, and keep one triggerer that runs without --queues.")
    return {"queue": queue}


def watched_asset(name: str, uri: str, group: str, watcher: BaseEventTrigger) -> Asset:
    require((3, 1), "job_completion_asset", "Use JobCompletionSensor in a DAG with schedule='@continuous'.")
    from airflow.sdk import AssetWatcher

    return Asset(name=name, uri=uri, group=group, watchers=[AssetWatcher(name=f"{name}_watcher", trigger=watcher)])


def run_after_ms(dag_run: Any) -> int:
    """On Airflow 2, the value that its upgrade fills in, so a DAG run still finds its claim afterwards."""
    return to_ms(dag_run.run_after if AIRFLOW >= (3, 0) else dag_run.data_interval_end or dag_run.logical_date)


def current_context() -> Context:
    """For `on_kill`, which is given none."""
    if TYPE_CHECKING or AIRFLOW >= (3, 0):
        from airflow.sdk import get_current_context
    else:
        from airflow.operators.python import get_current_context
    return get_current_context()


def get_variable(key: str, *default: Any, deserialize_json: bool) -> Any:
    """On Airflow 3.0, the SDK's class works only in a task or a trigger."""
    variables = import_module("airflow.sdk" if AIRFLOW >= (3, 1) else "airflow.models").Variable
    return variables.get(key, *default, deserialize_json=deserialize_json)


def is_deferral_timeout(next_method: str, next_kwargs: dict[str, Any] | None) -> bool:
    """Whether the scheduler resumes a task because `defer(timeout=...)` has passed."""
    reasons = ("Trigger timeout", "Trigger/execution timeout")  # in the words of Airflow 3, and of Airflow 2
    return next_method == "__fail__" and (next_kwargs or {}).get("error") in reasons


def poke_until_done(sensor: BaseSensorOperator, context: Context) -> None:
    """The base sensor's `execute`, less the guard that on Airflow 2 takes `super().execute` for a misuse."""
    inspect.unwrap(BaseSensorOperator.execute)(sensor, context)


def redacted(text: str) -> str:
    """Without the secrets of the connections and Variables that this process has looked up, as in Airflow's logs."""
    if AIRFLOW >= (3, 1):
        maskers = ["airflow._shared.secrets_masker", "airflow.sdk._shared.secrets_masker"]
    else:
        package = "airflow.sdk.execution_time" if AIRFLOW >= (3, 0) else "airflow.utils.log"
        maskers = [f"{package}.secrets_masker"]
    for masker in maskers:
        text = str(import_module(masker).redact(text))
    return text


async def from_trigger(call: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Makes a blocking call into Airflow without blocking the triggerer.

    Before 3.2, only a thread of asgiref's finds its way back to the supervisor's socket, and a call that is
    cancelled half-way leaves its reply there, which ends the triggerer.
    """
    if AIRFLOW == (3, 2):
        keep_loop_off_thread_lock()
    return await asyncio.shield(sync_to_async(call)(*args, **kwargs))
