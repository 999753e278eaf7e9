"""From Airflow's connections and [xws] settings to the pollers that read, and to the one call that writes.

aiohttp, the SDK and the official hook are imported when first needed, so that parsing a DAG stays quick.
"""

import asyncio
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from airflow_provider_xws.airflow_io.compat import AirflowNotFoundException, BaseHook, conf, from_trigger
from airflow_provider_xws.airflow_io.meter import TriggererMeter, WorkerMeter
from airflow_provider_xws.airflow_io.teams import is_multi_team
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.jobs_api.errors import LoginError, UnavailableError
from airflow_provider_xws.jobs_api.transport import Transport
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.settings import Settings

if TYPE_CHECKING:
    from airflow_provider_xws.jobs_api.login import Login

Vet = Callable[[str, "Login"], None]  # sees a connection's id and login before any use, and may raise

_PROCESS_CONTEXT = "_AIRFLOW_PROCESS_CONTEXT"
_shared: WeakValueDictionary[asyncio.AbstractEventLoop, Pollers] = WeakValueDictionary()


def shared_pollers() -> Pollers:
    """The pollers of all triggers on this event loop."""
    loop = asyncio.get_running_loop()
    if (pollers := _shared.get(loop)) is None:
        pollers = _shared[loop] = Pollers(_connect_from_trigger, settings(), meter=TriggererMeter())
    return pollers


def worker_pollers(vet: Vet | None = None) -> Pollers:
    """The pollers for one check. A sweep would not pay for itself in one."""
    connect = partial(_connect_from_worker, vet=vet)
    return Pollers(connect, settings().model_copy(update={"sweep": "never"}), meter=WorkerMeter())


@contextmanager
def outside_any_task() -> Iterator[None]:
    """From Airflow 3.1 on, a process sees the connections in the database only if it says that it is a server."""
    given = _PROCESS_CONTEXT in os.environ
    os.environ.setdefault(_PROCESS_CONTEXT, "server")
    try:
        yield
    finally:
        if not given:
            del os.environ[_PROCESS_CONTEXT]


def settings() -> Settings:
    given = {name: conf.get("xws", name, fallback=None) or None for name in Settings.model_fields}
    try:
        return parse(Settings, given)
    except ArgumentError as error:
        raise ArgumentError(f"In the [xws] section of Airflow's configuration, {error}") from None


async def run_now(conn_id: str, request: Mapping[str, Any]) -> int:
    """For a worker: it blocks its loop, where nothing else runs."""
    from airflow_provider_xws.jobs_api.run_now import run_now

    with _looking_up(conn_id):
        connection = BaseHook.get_connection(conn_id)
    return run_now(_login(connection), request)


async def _connect_from_worker(conn_id: str, vet: Vet | None = None) -> Transport:
    with _looking_up(conn_id):
        connection = BaseHook.get_connection(conn_id)
    if vet:
        vet(conn_id, _login(connection))
    return _transport(connection)


async def _connect_from_trigger(conn_id: str) -> Transport:
    with _looking_up(conn_id, on_triggerer=True):
        connection = await from_trigger(BaseHook.get_connection, conn_id)
    return await asyncio.to_thread(_transport, connection, on_triggerer=True)  # it imports, and reads files


@contextmanager
def _looking_up(conn_id: str, *, on_triggerer: bool = False) -> Iterator[None]:
    try:
        yield
    except AirflowNotFoundException:
        if on_triggerer and is_multi_team():
            raise LoginError(
                f"the connection {conn_id!r} is not defined, or is a team's, which a triggerer cannot see in "
                "multi-team mode. Add it with no team, or wait with a JobCompletionSensor."
            ) from None
        raise LoginError(
            f"the connection {conn_id!r} is not defined. Add it in Airflow, with the type 'databricks'."
        ) from None
    except Exception as error:  # its text can quote the connection
        raise UnavailableError(f"Airflow could not look up the connection ({type(error).__name__}).") from None


def _login(connection: Any) -> "Login":
    from airflow_provider_xws.airflow_io.official_hook import login_from

    try:
        extra = dict(json.loads(connection.extra or "{}"))
    except (TypeError, ValueError):
        raise LoginError("the connection's extra is not a JSON object. Correct it.") from None
    return login_from(connection, extra)


def _transport(connection: Any, *, on_triggerer: bool = False) -> Transport:
    from airflow_provider_xws.jobs_api.http import HttpTransport

    login = _login(connection)
    # Only one thread can reach Airflow from a triggerer, so a slow login stays off it unless it has to.
    return HttpTransport(login, from_trigger) if on_triggerer and login.calls_back else HttpTransport(login)
