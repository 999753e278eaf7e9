"""Repairing and cancelling a run, as the identity of an Airflow connection. The SDK loads on first use."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from airflow_provider_xws.airflow_io.compat import AIRFLOW, BaseHook, from_trigger
from airflow_provider_xws.jobs_api.errors import LoginError

if TYPE_CHECKING:
    from airflow_provider_xws.jobs_api.login import Login

# Before that, a trigger's `on_kill` is either missing, or also called when it moves to another triggerer.
TRIGGERS_KNOW_A_KILL = AIRFLOW >= (3, 4)


class RunChanger:
    """For a worker: it blocks its loop, where nothing else runs."""

    def __init__(self) -> None:
        self._logins: dict[str, Login] = {}

    def keep_login(self, conn_id: str, login: "Login") -> None:
        """Airflow may no longer answer a task that it has killed, so the login of the last read is kept."""
        self._logins[conn_id] = login

    async def repair(self, conn_id: str, request: Mapping[str, Any]) -> int:
        from airflow_provider_xws.jobs_api.run_now import repair_run

        return repair_run(self._logins[conn_id], request)

    async def cancel(self, conn_id: str, run_id: int) -> None:
        _cancel(self._logins.get(conn_id) or _look_up(conn_id), run_id)


async def cancel_from_trigger(conn_id: str, run_id: int) -> None:
    login = await from_trigger(_look_up, conn_id)
    # Only one thread can reach Airflow from a triggerer, so the request stays off it unless its login has to.
    await (from_trigger(_cancel, login, run_id) if login.calls_back else asyncio.to_thread(_cancel, login, run_id))


def _cancel(login: "Login", run_id: int) -> None:
    from airflow_provider_xws.jobs_api.run_now import cancel_run

    cancel_run(login, run_id)


def _look_up(conn_id: str) -> "Login":
    from airflow_provider_xws.airflow_io.official_hook import login_from

    try:
        connection = BaseHook.get_connection(conn_id)
    except Exception as error:  # its text can quote the connection
        raise LoginError(f"Airflow could not look up the connection {conn_id!r} ({type(error).__name__}).") from None
    return login_from(connection, connection.extra_dejson)
