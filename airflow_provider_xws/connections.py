"""From Airflow's connections to hubs that read, and to the one call that writes.

aiohttp, the SDK and the official hook are imported when first needed, so that parsing a DAG stays quick.
"""

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from airflow_provider_xws.compat import AirflowNotFoundException, BaseHook, from_trigger
from airflow_provider_xws.jobs_api.errors import LoginError, UnavailableError
from airflow_provider_xws.jobs_api.transport import Transport
from airflow_provider_xws.settings import AirflowMeter, tuning
from airflow_provider_xws.watching.hub import Hub

if TYPE_CHECKING:
    from airflow_provider_xws.jobs_api.login import Login

Vet = Callable[[str, "Login"], None]  # sees a connection's id and login before any use, and may raise

_shared_hubs: WeakValueDictionary[asyncio.AbstractEventLoop, Hub] = WeakValueDictionary()


def shared_hub() -> Hub:
    """The hub of all triggers on this event loop."""
    loop = asyncio.get_running_loop()
    if (hub := _shared_hubs.get(loop)) is None:
        hub = _shared_hubs[loop] = Hub(_connect_from_trigger, tuning(), meter=AirflowMeter())
    return hub


def worker_hub(vet: Vet | None = None) -> Hub:
    """A hub for one check. A sweep would not pay for itself in one."""
    connect = partial(_connect_from_worker, vet=vet)
    return Hub(connect, tuning().model_copy(update={"sweep": "never"}), meter=_WorkerMeter())


class _WorkerMeter(AirflowMeter):
    def gauge(self, name: str, value: float) -> None:
        """Gauges describe the triggerer, and a worker's would overwrite them."""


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
    with _looking_up(conn_id):
        connection = await from_trigger(BaseHook.get_connection, conn_id)
    return await asyncio.to_thread(_transport, connection, on_triggerer=True)  # it imports, and reads files


@contextmanager
def _looking_up(conn_id: str) -> Iterator[None]:
    try:
        yield
    except AirflowNotFoundException:
        raise LoginError(
            f"the connection {conn_id!r} is not defined. Add it in Airflow, with the type 'databricks'."
        ) from None
    except Exception as error:  # its text can quote the connection
        raise UnavailableError(f"Airflow could not look up the connection ({type(error).__name__}).") from None


def _login(connection: Any) -> "Login":
    from airflow_provider_xws.official_hook import login_from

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
