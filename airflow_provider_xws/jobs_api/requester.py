"""One GET: paced to the rate limits that we share with a company's other tools, retried, and stamped with the time."""

import asyncio
import json
import logging
import math
import random
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from airflow_provider_xws.core.times import SECOND, to_ms
from airflow_provider_xws.jobs_api.errors import ForbiddenError, LoginError, OverLimitError, UnavailableError, error_for
from airflow_provider_xws.jobs_api.messages import mask_messages
from airflow_provider_xws.jobs_api.transport import Reply, Transport

log = logging.getLogger(__name__)

# Long enough to carry a listing over a hiccup. After that the trouble is reported, and the next poll retries.
PATIENCE_SECONDS = 8
TIMEOUT_SECONDS = 20
# Requests a second, by the end of the path. Any other is as scarce as SCIM.
PUBLISHED_LIMITS = {"runs/list": 30, "runs/get": 100, "jobs/get": 20, "jobs/list": 20}
OTHER_LIMIT = 4
LONGEST_PAUSE_SECONDS = 300
OVERSLEEP_SECONDS = 0.005  # timers fire a little late, which would add up over a cold start
STALL_SECONDS = 0.02


class Account:
    """Counts the requests that are made for one purpose, pages and retries included."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.requests = 0
        self.charged_at = -math.inf  # on the loop's clock

    def charge(self) -> None:
        self.requests += 1
        self.charged_at = asyncio.get_running_loop().time()


current_account: ContextVar[Account | None] = ContextVar("current_account", default=None)


class Pacer:
    """Spaces requests evenly. A token bucket would let a burst through, and could not obey Retry-After."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._free_at: defaultdict[str, float] = defaultdict(float)
        self._paused_until: defaultdict[str, float] = defaultdict(float)

    async def wait(self, endpoint: str, patience_seconds: float) -> None:
        loop = asyncio.get_running_loop()
        async with self._turns[endpoint]:
            await asyncio.sleep(self._free_at[endpoint] - loop.time())
            pause = self._paused_until[endpoint] - loop.time()
            if pause > patience_seconds:
                raise UnavailableError(f"the workspace asked for a pause of {pause:.0f} s more.")
            if (left := max(pause, self._free_at[endpoint] - loop.time())) > 0:
                await asyncio.sleep(left)
            due = max(self._free_at[endpoint], loop.time() - OVERSLEEP_SECONDS)
            self._free_at[endpoint] = due + self._gap(endpoint)
            loop.call_soon(self._allow_for_stall, endpoint)

    def _allow_for_stall(self, endpoint: str) -> None:
        """If the loop stood still before the request left, as for a collection, the gap begins only now."""
        left_at = asyncio.get_running_loop().time() - STALL_SECONDS
        self._free_at[endpoint] = max(self._free_at[endpoint], left_at + self._gap(endpoint))

    def _gap(self, endpoint: str) -> float:
        """A little longer than the share allows, since requests arrive less evenly than they leave."""
        allowed = PUBLISHED_LIMITS.get(endpoint, OTHER_LIMIT) * self._share
        return 1.07 / (math.floor(allowed) or allowed)

    def pause(self, endpoint: str, seconds: float) -> None:
        until = asyncio.get_running_loop().time() + min(seconds, LONGEST_PAUSE_SECONDS)
        self._paused_until[endpoint] = max(self._paused_until[endpoint], until)


class Answer(NamedTuple):
    body: dict[str, Any]
    headers: Mapping[str, str]
    date_ms: int


class Requester:
    def __init__(
        self, transport: Transport, pacer: Pacer, clock: Callable[[], float], count: Callable[[str], None]
    ) -> None:
        self.given_workspace_id = transport.workspace_id
        self._transport = transport
        self._pacer = pacer
        self._clock = clock
        self._count = count
        self._offset_ms = 0.0  # the workspace's time less the loop's, never overestimated
        self._tokens_forgotten = 0
        self._warned_of_date = False
        self.answered_at = float("-inf")  # on the loop's clock

    def now_ms(self) -> float:
        """The workspace's time, as far as its replies have shown it."""
        return asyncio.get_running_loop().time() * SECOND + self._offset_ms

    async def get(self, path: str, **query: object) -> Answer:
        text = {name: json.dumps(v) if v is True else str(v) for name, v in query.items() if v is not None}
        forgotten = self._tokens_forgotten
        try:
            return await self._patiently(path, text)
        except (LoginError, ForbiddenError):
            # Either can mean an expired token, or nothing at all. Requests that failed together renew once.
            if forgotten == self._tokens_forgotten:
                self._tokens_forgotten += 1
                self._transport.forget_token()
            return await self._patiently(path, text)

    async def _patiently(self, path: str, query: Mapping[str, str]) -> Answer:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + PATIENCE_SECONDS
        backoff = 0.25
        while True:  # not tenacity, which took a tenth of a triggerer's CPU on requests that succeed
            try:
                return await self._once(path, query)
            except UnavailableError as error:
                pause = random.uniform(0, backoff)
                if loop.time() + pause > deadline or isinstance(error, OverLimitError):
                    raise
            await asyncio.sleep(pause)
            backoff = min(2 * backoff, 4)

    async def _once(self, path: str, query: Mapping[str, str]) -> Answer:
        endpoint = "/".join(path.split("/")[-2:])
        await self._pacer.wait(endpoint, PATIENCE_SECONDS)
        self._count("requests")
        if account := current_account.get():
            account.charge()
            self._count(f"requests.{account.name}")
        sent_ms = round(self._clock() * SECOND)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await self._transport.get(path, query)
        except TimeoutError:
            raise UnavailableError(f"no reply within {TIMEOUT_SECONDS} s.") from None
        if reply.status == 429:
            self._count("throttles")
        if reply.status != 200:
            if (pause := reply.headers.get("retry-after", "").strip()).isdecimal():
                self._pacer.pause(endpoint, int(pause))
            text = reply.body.decode(errors="replace")
            raise error_for(reply.status, text, reply.redact, sent_password=reply.sent_password)
        try:
            body = json.loads(reply.body)
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise UnavailableError("the reply was not a JSON object.")
        mask_messages(body, reply.redact)
        return Answer(body, reply.headers, self._stamp(reply, sent_ms))

    def _stamp(self, reply: Reply, sent_ms: int) -> int:
        try:
            date_ms = to_ms(parsedate_to_datetime(reply.headers.get("date", "")))
        except ValueError:
            date_ms = sent_ms
            if not self._warned_of_date:
                self._warned_of_date = True
                log.warning("A workspace sends no Date header, so this host's clock stands in for its own.")
        self.answered_at = asyncio.get_running_loop().time()
        offset_ms = date_ms - self.answered_at * SECOND
        # A Date is cut to whole seconds, so the highest offset is the truest, until the clock is set back.
        if not 0 <= self._offset_ms - offset_ms <= 2 * SECOND:
            self._offset_ms = offset_ms
        return date_ms
