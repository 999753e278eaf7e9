"""Records in a store whose "no such key" cannot be trusted.

Airflow's client reports every JSON 404 that way, a gateway's included. Acting on a false absence would claim old
firings again, or start a second run. So a key is absent only if it stays absent while another key can be read.
"""

import asyncio
from collections.abc import Awaitable, Mapping
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import CANARY

CONFIRMATIONS = 2
# Airflow serves a triggerer's calls one at a time, so each call that is ahead adds to the limit.
CALL_SECONDS, SECONDS_PER_CALL_AHEAD = 60, 1

R = TypeVar("R")


class Store(Protocol):
    """JSON by key, with no compare-and-set. A fault that shows is a `StoreDownError`."""

    @property
    def is_reliable(self) -> bool:
        """Whether it checks its own absences, and is never emptied behind our back."""

    async def get(self, key: str) -> Any: ...

    async def set(self, key: str, value: Any) -> None: ...

    async def remove(self, key: str) -> None: ...


async def in_time(call: Awaitable[R]) -> R:
    """One call to a store. If it hangs, that is an outage like any other."""
    loop = asyncio.get_running_loop()
    ahead = _calls_under_way.get(loop, 0)
    seconds = CALL_SECONDS + ahead * SECONDS_PER_CALL_AHEAD
    _calls_under_way[loop] = ahead + 1
    try:
        async with asyncio.timeout(seconds):
            return await call
    except TimeoutError:
        raise StoreDownError(
            f"Airflow's state store did not answer within {seconds} s. Nothing is lost; "
            "check the API server and its database, then try again."
        ) from None
    finally:
        _calls_under_way[loop] -= 1


_calls_under_way: WeakKeyDictionary[asyncio.AbstractEventLoop, int] = WeakKeyDictionary()


async def read(store: Store, kinds: Mapping[str, type[Any]]) -> dict[str, Any]:
    """The record under each of these keys, read in this order. None is a confirmed absence."""
    values = {key: await in_time(store.get(key)) for key in kinds}
    if None in values.values() and not store.is_reliable:
        canary = next((key for key in reversed(values) if values[key] is not None), CANARY)
        await _expect(store, canary)
        for key in [*kinds] * CONFIRMATIONS:
            if values[key] is None:
                values[key] = await in_time(store.get(key))
        await _expect(store, canary)
    return {key: None if value is None else codec.decode(kinds[key], value) for key, value in values.items()}


async def _expect(store: Store, key: str) -> None:
    if await in_time(store.get(key)) is not None:
        return
    if key == CANARY:
        await in_time(store.set(CANARY, "airflow-provider-xws reads this to tell a missing key from a failed read."))
    if await in_time(store.get(key)) is None:
        raise StoreDownError(
            f"Airflow's state store does not find the key {key!r}, which it has just had. Nothing was changed. "
            "Check the API server and what stands before it, then try again."
        )
