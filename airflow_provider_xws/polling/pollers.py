"""All that the barriers on one event loop share: connections, pollers and rate limits."""

import asyncio
import contextvars
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import ApiError
from airflow_provider_xws.jobs_api.requester import Pacer, Requester
from airflow_provider_xws.jobs_api.transport import Connect, Transport
from airflow_provider_xws.polling.gauges import BarrierGauges
from airflow_provider_xws.polling.poller import Poller
from airflow_provider_xws.polling.settings import Meter, NoMeter, Settings
from airflow_provider_xws.polling.tasks import start_supervised

# Airflow answers lookups one at a time, so barriers share them.
CONNECTION_SECONDS = 600
GAUGE_SECONDS = 30


class _Lookup(NamedTuple):
    result: asyncio.Task[Transport | ApiError]
    at: float
    turn: asyncio.Lock  # lets its waiters go on one to a pass of the loop


class Pollers:
    """Any number of users may enter it. The last to leave stops everything."""

    def __init__(
        self,
        connect: Connect,
        settings: Settings | None = None,
        *,
        clock: Callable[[], float] = time.time,
        meter: Meter | None = None,
    ) -> None:
        self.settings = settings or Settings()
        self.meter = meter or NoMeter()
        self.gauges = BarrierGauges(self.meter)
        self._clock = clock
        self._connect = connect
        self._barriers: Counter[str] = Counter(waiting=0, stuck=0)
        self._lookups: dict[str, _Lookup] = {}
        self._pollers: dict[str, tuple[Poller, Transport]] = {}  # by credential
        self._pacers: dict[str, Pacer] = {}  # by workspace
        self._turnstile = asyncio.Lock()
        self._users = 0
        self._housekeeping: asyncio.Task[None] | None = None

    def now_ms(self) -> int:
        """The host's time. Rules never use it; deadlines and reports do."""
        return round(self._clock() * SECOND)

    async def __aenter__(self) -> Self:
        self._users += 1
        self._housekeeping = self._housekeeping or start_supervised("The pollers' housekeeping", self._keep_house)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._users -= 1
        if self._users == 0 and self._housekeeping:
            tasks = [self._housekeeping, *(lookup.result for lookup in self._lookups.values())]
            pollers = list(self._pollers.values())
            self._housekeeping, self._lookups, self._pollers = None, {}, {}
            for task in tasks:
                task.cancel()
            self._measure()
            await asyncio.gather(*tasks, *(_close(*entry) for entry in pollers), return_exceptions=True)

    async def poller(self, conn_id: str, *, max_age_seconds: float = CONNECTION_SECONDS) -> Poller:
        """The poller for the connection as it was at most that long ago. A new credential is a new poller."""
        now = asyncio.get_running_loop().time()
        lookup = self._lookups.get(conn_id)
        if lookup is None or (lookup.result.done() and now - lookup.at >= max_age_seconds):
            task = asyncio.create_task(self._look_up(conn_id), context=contextvars.Context())
            lookup = self._lookups[conn_id] = _Lookup(task, now, asyncio.Lock())
        async with lookup.turn:
            transport = await asyncio.shield(lookup.result)
        if isinstance(transport, ApiError):
            raise transport.reworded(str(transport))  # a copy, since each waiter would add to its traceback
        if transport.credential not in self._pollers:
            pacer = self._pacers.setdefault(transport.address, Pacer(self.settings.rate_limit_share))
            client = JobsClient(Requester(transport, pacer, self._clock, self.meter.count))
            self._pollers[transport.credential] = Poller(client, self.settings, self.now_ms), transport
        return self._pollers[transport.credential][0]

    async def client(self, conn_id: str, *, max_age_seconds: float = CONNECTION_SECONDS) -> JobsClient:
        return (await self.poller(conn_id, max_age_seconds=max_age_seconds)).client

    async def turn(self) -> None:
        """Lets one barrier through per pass of the loop, so that a thousand woken at once never stall it."""
        async with self._turnstile:
            await asyncio.sleep(0)

    def count_barriers(self, gauge: str, change: int) -> None:
        self._barriers[gauge] += change

    async def _look_up(self, conn_id: str) -> Transport | ApiError:
        with suppress(ApiError):  # Airflow reports its own passing faults as a missing connection
            return await self._connect(conn_id)
        try:
            return await self._connect(conn_id)
        except ApiError as error:
            return error

    async def _keep_house(self) -> None:
        """Reports the gauges, and closes the pollers of credentials that have been replaced."""
        while True:
            await asyncio.sleep(GAUGE_SECONDS)
            self._measure()
            lookups = [lookup.result for lookup in self._lookups.values()]
            if all(lookup.done() for lookup in lookups):
                results = [lookup.result() for lookup in lookups if not lookup.exception()]
                current = {result.credential for result in results if not isinstance(result, ApiError)}
                unused = [key for key, (poller, _) in self._pollers.items() if key not in current and not poller.in_use]
                await asyncio.gather(*(_close(*self._pollers.pop(key)) for key in unused))

    def _measure(self) -> None:
        ages = [poller.oldest_read_seconds() for poller, _ in self._pollers.values()]
        self.meter.gauge("read_age_seconds", max(ages, default=0))
        for name, count in self._barriers.items():
            self.meter.gauge(f"barriers_{name}", count)
        self.gauges.send(self.now_ms())


async def _close(poller: Poller, transport: Transport) -> None:
    await poller.stop()
    await transport.close()
