"""Calls `on_alert` as Airflow would: a notifier is rendered first, and a function gets `context` if it takes one."""

import asyncio
import inspect
import json
import pkgutil
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from asgiref.sync import sync_to_async

from airflow_provider_xws.airflow_io.compat import AIRFLOW, conf
from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.runtime.alerts import Channel

MAX_THREADS = 32  # for each callback. One that hangs cannot be ended, and keeps its thread

T = TypeVar("T")


class CallbackHangsError(Exception):
    """Too many earlier calls have not returned."""


def asset_channel(on_alert: Mapping[str, Any] | None, name: str) -> Channel | None:
    return channel_of(on_alert, name, None, on_triggerer=True) if on_alert else None


def task_channel(on_alert: Mapping[str, Any] | None, ti: Any, *, on_triggerer: bool) -> Channel | None:
    """A trigger that is run by hand has no task instance."""
    if on_alert is None:
        return None
    index = "" if ti is None or ti.map_index in (None, -1) else f"[{ti.map_index}]"
    name = f"{ti.dag_id}/{ti.task_id}{index}" if ti else "JobCompletionTrigger"
    return channel_of(on_alert, name, ti and ti.dag_id, on_triggerer=on_triggerer)


def channel_of(on_alert: Mapping[str, Any], name: str, dag_id: str | None, *, on_triggerer: bool) -> Channel:
    path, kwargs = on_alert["path"], json.dumps(on_alert["kwargs"])
    return Channel(Words(name, _link(name, dag_id)), f"{path} {kwargs}", partial(_send, path, kwargs, on_triggerer))


def _link(name: str, dag_id: str | None) -> str:
    """To the barrier's page, or to its DAG where Airflow has no such page."""
    base = conf.get("api" if AIRFLOW >= (3, 0) else "webserver", "base_url", fallback="") or "http://localhost:8080"
    if AIRFLOW >= (3, 1):
        return f"{base.rstrip('/')}/xws/barrier?{urlencode({'name': name})}"
    return f"{base.rstrip('/')}/dags/{quote(dag_id or '')}"


async def _send(path: str, kwargs: str, on_triggerer: bool, alert: dict[str, Any]) -> None:
    outcome = await _in_own_thread(f"{path} {kwargs}", partial(_call, path, json.loads(kwargs), alert, on_triggerer))
    if inspect.isawaitable(outcome):
        if on_triggerer and AIRFLOW >= (3, 1):  # Airflow does this for each trigger, so that it can call a hook
            await import_module("greenback").ensure_portal()
        await outcome


def _call(path: str, kwargs: dict[str, Any], alert: dict[str, Any], on_triggerer: bool) -> Any:
    """It blocks, if only to import. What is asynchronous is returned, to be awaited on the loop."""
    callback, context = pkgutil.resolve_name(path), {"alert": alert}
    if not (inspect.isclass(callback) and hasattr(callback, "notify")):
        parameters = inspect.signature(callback).parameters.values()
        takes_context = any(each.name == "context" or each.kind == each.VAR_KEYWORD for each in parameters)
        return callback(**kwargs, context=context) if takes_context else callback(**kwargs)
    # Not through the notifier's `__call__`, which on Airflow 2 hides a failure.
    notifier: Any = callback(**kwargs)
    notifier._update_context(context)
    notifier.render_template_fields(context)
    is_async = _defines(callback, "async_notify") and (
        (on_triggerer and AIRFLOW >= (3, 1)) or not _defines(callback, "notify")
    )
    return notifier.async_notify(context) if is_async else notifier.notify(context)


def _defines(notifier: type, method: str) -> bool:
    return any(method in vars(each) for each in notifier.__mro__ if each.__name__ != "BaseNotifier")


async def _in_own_thread(callback: str, call: Callable[[], T]) -> T:
    """Through asgiref, whose threads alone find their way back to Airflow. See `from_trigger` for the shield."""
    if _threads[callback] >= MAX_THREADS:
        raise CallbackHangsError(f"{MAX_THREADS} earlier calls have not returned")

    def ended(task: asyncio.Future[T]) -> None:
        _threads[callback] -= 1
        if not task.cancelled():
            task.exception()  # or asyncio would log it, secrets and all, if the caller has given up

    _threads[callback] += 1
    task = asyncio.ensure_future(sync_to_async(call, thread_sensitive=False, executor=_DAEMONS)())
    task.add_done_callback(ended)
    return await asyncio.shield(task)


class _Daemons(ThreadPoolExecutor):
    """A thread for each call. Python waits for a pool's threads as it exits, and one that hangs would keep it."""

    def submit(self, call: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(call(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error if isinstance(error, Exception) else RuntimeError(type(error).__name__))

        future.set_running_or_notify_cancel()
        threading.Thread(target=run, name="xws-alert", daemon=True).start()
        return future


_DAEMONS = _Daemons()
_threads: Counter[str] = Counter()
