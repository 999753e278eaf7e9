"""Calls `on_alert` as Airflow would: a notifier is rendered first, and a function gets `context` if it takes one."""

import asyncio
import inspect
import json
import pkgutil
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from asgiref.sync import sync_to_async

from airflow_provider_xws.airflow_io.alert_templates import context_for, render, render_or_fall_back
from airflow_provider_xws.airflow_io.compat import AIRFLOW, conf
from airflow_provider_xws.core.alerts.together import was_narrowed
from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.core.arguments.callback import secrets_in
from airflow_provider_xws.runtime.alerts import Channel

MAX_THREADS = 32  # for each callback. One that hangs cannot be ended, and keeps its thread
# For a call that nobody waits for any more. See `from_trigger` for what a cancellation can do before Airflow 3.2.
CANCEL_DELAY_SECONDS = 60 if (3, 0) <= AIRFLOW < (3, 2) else 0

T = TypeVar("T")


class CallbackHangsError(Exception):
    """Too many earlier calls have not returned."""


def asset_channel(on_alert: Mapping[str, Any] | None, name: str, dag_id: str | None) -> Channel | None:
    return channel_of(on_alert, name, dag_id, on_triggerer=True) if on_alert else None


def task_channel(on_alert: Mapping[str, Any] | None, ti: Any, *, on_triggerer: bool) -> Channel | None:
    return channel_of(on_alert, barrier_name(ti), ti and ti.dag_id, on_triggerer=on_triggerer) if on_alert else None


def barrier_name(ti: Any) -> str:
    """A trigger that is run by hand has no task instance."""
    index = "" if ti is None or ti.map_index in (None, -1) else f"[{ti.map_index}]"
    return f"{ti.dag_id}/{ti.task_id}{index}" if ti else "JobCompletionTrigger"


def channel_of(on_alert: Mapping[str, Any], name: str, dag_id: str | None, *, on_triggerer: bool) -> Channel:
    path, kwargs = on_alert["path"], json.dumps(on_alert["kwargs"])
    send, secrets = partial(_send, path, kwargs, dag_id, on_triggerer), secrets_in(on_alert["kwargs"]).values()
    callback = json.dumps([path, on_alert["kwargs"]], sort_keys=True)
    return Channel(Words(name, _link(name, dag_id)), callback, send, tuple(secrets))


def _link(name: str, dag_id: str | None) -> str:
    """To the barrier's page, or to its DAG where Airflow has no such page."""
    base = conf.get("api" if AIRFLOW >= (3, 0) else "webserver", "base_url", fallback="") or "http://localhost:8080"
    if AIRFLOW >= (3, 1):
        return f"{base.rstrip('/')}/xws/barrier?{urlencode({'name': name})}"
    return f"{base.rstrip('/')}/dags/{quote(dag_id or '')}"


def built(
    path: str,
    kwargs: dict[str, Any],
    alert: dict[str, Any],
    dag_id: str | None,
    *,
    on_triggerer: bool,
    strict: bool = False,
) -> Callable[[], Any]:
    """All but the call itself. It blocks, if only to import. With `strict`, a template that fails is an error."""
    callback = _imported(path)
    if inspect.isclass(callback) and hasattr(callback, "notify"):
        # Not through the notifier's `__call__`, which before Airflow 3.1 hides a failure.
        notifier: Any = callback(**kwargs)
        context = context_for(notifier, alert, dag_id)
        if strict:
            render(notifier, context)
        else:
            render_or_fall_back(notifier, context)
        return partial(getattr(notifier, _method_of(callback, on_triggerer and AIRFLOW >= (3, 1))), context)
    if inspect.isclass(callback) and not hasattr(callback, "__await__"):
        raise TypeError("a class has to be a notifier; derive it from Airflow's BaseNotifier, or give a function")
    signature = inspect.signature(callback)
    if any(each.name == "context" or each.kind == each.VAR_KEYWORD for each in signature.parameters.values()):
        kwargs = {**kwargs, "context": {"alert": alert}}
    signature.bind(**kwargs)
    return partial(callback, **kwargs)


def _imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except AttributeError:
        import_module(path.rpartition(".")[0])  # for the ImportError that `resolve_name` hides
        raise


def _method_of(notifier: type, prefers_async: bool) -> str:
    """The nearest class that has either decides, or a subclass's own `notify` would be passed over."""
    names = ("async_notify", "notify") if prefers_async else ("notify", "async_notify")
    classes = (each for each in notifier.__mro__ if each.__name__ != "BaseNotifier")
    return next((name for each in classes for name in names if name in vars(each)), "notify")


async def _send(path: str, kwargs: str, dag_id: str | None, on_triggerer: bool, alert: dict[str, Any]) -> None:
    if not (threads := _threads[path, kwargs]).acquire(blocking=False):
        raise CallbackHangsError(f"{MAX_THREADS} earlier calls have not returned")

    def build() -> Callable[[], Any]:
        return built(path, json.loads(kwargs), alert, dag_id, on_triggerer=on_triggerer)

    def call() -> Any:
        try:
            ready = build()
            return (build() if was_narrowed(alert) else ready)()  # its first templates were about all the barriers
        finally:
            threads.release()

    task = asyncio.create_task(_deliver(call, on_triggerer))
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # or asyncio logs it, secrets and all
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        asyncio.get_running_loop().call_later(CANCEL_DELAY_SECONDS if on_triggerer else 0, task.cancel)
        raise


async def _deliver(call: Callable[[], Any], on_triggerer: bool) -> None:
    """Through asgiref, whose threads alone find their way back to Airflow. What is asynchronous runs on the loop."""
    outcome = await sync_to_async(call, thread_sensitive=False, executor=_DAEMONS)()
    if inspect.isawaitable(outcome):
        if on_triggerer and AIRFLOW >= (3, 1):  # Airflow does this for each trigger, so that it can call a hook
            await import_module("greenback").ensure_portal()
        try:
            await outcome
        except SystemExit:  # it would end the triggerer
            raise RuntimeError("SystemExit") from None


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
_threads: defaultdict[tuple[str, str], threading.Semaphore] = defaultdict(lambda: threading.Semaphore(MAX_THREADS))
