"""Reads of workspaces from the command line, through Airflow's connections and the hub that a worker uses."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

from airflow_provider_xws.watching.hub import Hub

T = TypeVar("T")

# From Airflow 3.1 on, a process sees the connections in the database only if it says that it is a server.
_CONTEXT = "_AIRFLOW_PROCESS_CONTEXT"


def with_hub(read: Callable[[Hub], Awaitable[T]]) -> T:
    from airflow_provider_xws.connections import worker_hub

    async def entered() -> T:
        async with worker_hub() as hub:
            return await read(hub)

    given = _CONTEXT in os.environ
    os.environ.setdefault(_CONTEXT, "server")
    try:
        return asyncio.run(entered())
    finally:
        if not given:
            del os.environ[_CONTEXT]
