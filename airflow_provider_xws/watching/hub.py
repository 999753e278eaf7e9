"""All that the barriers on one event loop share: connections, feeds and rate limits."""

import asyncio
import contextvars
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple, Self

from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import ApiError
from airflow_provider_xws.jobs_api.pacing import Pacer
from airflow_provider_xws.jobs_api.requester import Requester
from airflow_provider_xws.jobs_api.transport import Connect, Transport
from airflow_provider_xws.watching.feed import Feed
from airflow_provider_xws.watching.log_pacer import LogPacer
from airflow_provider_xws.watching.outbox import Outbox
from airflow_provider_xws.watching.tuning import Meter, NoMeter, Tuning

# Airflow answers lookups one at a time, so barriers share them.
CONNECTION_SECONDS = 600
GAUGE_SECONDS = 30


class _Lookup(NamedTuple):
    result: asyncio.Task[Transport | ApiError]
    at: float
    turn: asyncio.Lock  # lets its waiters go on one to a pass of the loop


class Hub:
    """Any number of users may enter it. The last to leave stops everything."""

    def __init__(
        self,
        connect: Connect,
        tuning: Tuning | None = None,
        *,
        clock: Callable[[], float] = time.time,
        meter: Meter | None = None,
    ) -> None:
        self.tuning = tuning or Tuning()
        self.clock = clock
        self.meter = meter or NoMeter()
        self.barriers: Counter[str] = Counter(waiting=0, stuck=0)
        self.outbox = Outbox()
        self.log_pacer = LogPacer()
        self._connect = connect
        self._lookups: dict[str, _Lookup] = {}
        self._feeds: dict[str, tuple[Feed, Transport]] = {}
        self._pacers: dict[str, Pacer] = {}
        self._turnstile = asyncio.Lock()
        self._users = 0
        self._keeper: asyncio.Task[None] | None = None

    def now_ms(self) -> int:
        """The host's time. Rules never use it; deadlines and reports do."""
        return round(self.clock() * SECOND)

    async def __aenter__(self) -> Self:
        self._users += 1
        self._keeper = self._keeper or asyncio.create_task(self._keep(), context=contextvars.Context())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._users -= 1
        if self._users == 0 and self._keeper:
            tasks = [self._keeper, *(lookup.result for lookup in self._lookups.values())]
            feeds = list(self._feeds.values())
            self._keeper, self._lookups, self._feeds = None, {}, {}
            for task in tasks:
                task.cancel()
            self._measure()
            await asyncio.gather(
                *tasks, self.outbox.stop(), *(_close(*entry) for entry in feeds), return_exceptions=True
            )

    async def feed(self, conn_id: str, *, max_age_seconds: float = CONNECTION_SECONDS) -> Feed:
        """The feed for the connection as it was at most that long ago. A new credential is a new feed."""
        now = asyncio.get_running_loop().time()
        lookup = self._lookups.get(conn_id)
        if lookup is None or (lookup.result.done() and now - lookup.at >= max_age_seconds):
            task = asyncio.create_task(self._look_up(conn_id), context=contextvars.Context())
            lookup = self._lookups[conn_id] = _Lookup(task, now, asyncio.Lock())
        async with lookup.turn:
            transport = await asyncio.shield(lookup.result)
        if isinstance(transport, ApiError):
            raise type(transport)(*transport.args)
        if transport.credential not in self._feeds:
            pacer = self._pacers.setdefault(transport.address, Pacer(self.tuning.rate_limit_share))
            client = JobsClient(Requester(transport, pacer, self.clock, self.meter.count))
            self._feeds[transport.credential] = Feed(client, self.tuning, self.now_ms), transport
        return self._feeds[transport.credential][0]

    async def _look_up(self, conn_id: str) -> Transport | ApiError:
        try:
            return await self._connect(conn_id)
        except ApiError as error:
            return error

    async def turn(self) -> None:
        """Lets one barrier through per pass of the loop, so that thousands woken at once never stall it."""
        async with self._turnstile:
            await asyncio.sleep(0)

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(GAUGE_SECONDS)
            self._measure()
            lookups = [lookup.result for lookup in self._lookups.values()]
            if all(lookup.done() for lookup in lookups):
                results = [lookup.result() for lookup in lookups if not lookup.exception()]
                current = {result.credential for result in results if not isinstance(result, ApiError)}
                replaced = [key for key, (feed, _) in self._feeds.items() if key not in current and not feed.in_use]
                await asyncio.gather(*(_close(*self._feeds.pop(key)) for key in replaced))

    def _measure(self) -> None:
        ages = [feed.oldest_read_seconds() for feed, _ in self._feeds.values()]
        self.meter.gauge("read_age_seconds", max(ages, default=0))
        for name, count in self.barriers.items():
            self.meter.gauge(f"barriers_{name}", count)


async def _close(feed: Feed, transport: Transport) -> None:
    await feed.stop()
    await transport.close()
