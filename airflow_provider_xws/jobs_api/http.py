"""The transport over aiohttp."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import aiohttp

from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.jobs_api.bodies import read_body
from airflow_provider_xws.jobs_api.errors import UnavailableError
from airflow_provider_xws.jobs_api.login import Grant, Login, proxy_refusal, refusal_on_the_way
from airflow_provider_xws.jobs_api.transport import Reply

# Room for a slow request, and for clocks that disagree.
RENEWAL_LEAD_SECONDS = 120
# A login service that keeps saying no is not asked again for every job: it may lock the identity out.
FAILED_LOGIN_SECONDS = 2

InThread = Callable[[Callable[[], Grant]], Awaitable[Grant]]


class HttpTransport:
    """Making one reads certificates from disk, so a shared loop leaves that to a thread."""

    def __init__(self, login: Login, in_thread: InThread = asyncio.to_thread) -> None:
        route = login.route
        self.address = f"{route.url} {route.workspace_id}"
        self.credential = login.credential
        self.workspace_id = route.workspace_id
        self._login = login
        self._tls: ssl.SSLContext | bool = route.tls() if route.url.startswith("https:") or route.proxy else True
        self._grants = _SharedGrant(login, in_thread)
        self._session: aiohttp.ClientSession | None = None

    async def get(self, path: str, query: Mapping[str, str]) -> Reply:
        route, grant = self._login.route, await self._grants.current()
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls), cookie_jar=aiohttp.DummyCookieJar()
        )
        try:
            async with self._session.get(
                route.url + path,
                params=query,
                headers={**grant.headers, **route.headers},
                proxy=route.proxy,
                allow_redirects=False,  # a credential must not travel to another host
            ) as response:
                body = await read_body(response)
        except aiohttp.ClientHttpProxyError as error:
            raise proxy_refusal(error.status) or UnavailableError(f"the proxy answered HTTP {error.status}.") from None
        except (aiohttp.ClientError, OSError) as error:
            said = one_line(self._login.redact(str(error), grant))
            raise refusal_on_the_way(error) or UnavailableError(f"no reply from {route.url} ({said}).") from None
        headers = {name.lower(): value for name, value in response.headers.items()}
        return Reply(response.status, headers, body, partial(self._login.redact, grant=grant), grant.is_password)

    def forget_token(self) -> None:
        self._grants.forget()

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()


class _SharedGrant:
    """One fetch, in a thread, serves all who wait for a token."""

    def __init__(self, login: Login, in_thread: InThread) -> None:
        self._login = login
        self._in_thread = in_thread
        self._fetch: asyncio.Task[Grant] | None = None
        self._stale_at = 0.0  # by the wall clock, as a token's expiry is
        self._failures = 0

    async def current(self) -> Grant:
        if self._fetch is None or (self._fetch.done() and time.time() >= self._stale_at):
            self._fetch = asyncio.create_task(self._renew())
            self._fetch.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._fetch)

    def forget(self) -> None:
        if not self._failures:
            self._stale_at = 0

    async def _renew(self) -> Grant:
        try:
            grant = await self._in_thread(self._login.authorize)
        except Exception:
            self._stale_at = time.time() + FAILED_LOGIN_SECONDS if self._failures else 0
            self._failures += 1
            raise
        halfway = (time.time() + grant.expires_at) / 2  # for a token that is shorter than the lead
        self._stale_at, self._failures = max(grant.expires_at - RENEWAL_LEAD_SECONDS, halfway), 0
        return grant
