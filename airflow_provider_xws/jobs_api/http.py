"""The transport over aiohttp."""

import asyncio
from collections.abc import Mapping

import aiohttp

from airflow_provider_xws.jobs_api.errors import UnavailableError
from airflow_provider_xws.jobs_api.transport import Login, Reply

# Tokens are renewed two minutes before they expire, so headers this old are still good.
HEADERS_SECONDS = 30


class HttpTransport:
    def __init__(self, login: Login) -> None:
        self.address = f"{login.url} {login.workspace_id}"
        self.credential = login.credential
        self._login = login
        self._session: aiohttp.ClientSession | None = None
        self._headers: asyncio.Future[dict[str, str]] | None = None
        self._headers_at = 0.0

    async def get(self, path: str, query: Mapping[str, str]) -> Reply:
        headers = await self._current_headers()
        self._session = self._session or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        try:
            async with self._session.get(
                self._login.url + path,
                params=query,
                headers=headers,
                proxy=self._login.proxy,
                allow_redirects=False,  # a credential must not travel to another host
            ) as response:
                names = {name.lower(): value for name, value in response.headers.items()}
                return Reply(response.status, names, await response.read())
        except aiohttp.ClientResponseError as error:  # its text can hold a proxy's password
            raise UnavailableError(f"{self._login.url} gave no usable reply ({error.status}).") from None
        except (aiohttp.ClientError, OSError) as error:
            raise UnavailableError(f"no reply from {self._login.url} ({error}).") from None

    async def _current_headers(self) -> dict[str, str]:
        """One fetch serves all who wait for a token."""
        now = asyncio.get_running_loop().time()
        fetch = self._headers
        if fetch is None or (fetch.done() and (fetch.exception() or now - self._headers_at > HEADERS_SECONDS)):
            fetch = self._headers = asyncio.ensure_future(asyncio.to_thread(self._login.headers))
            self._headers_at = now
        return await asyncio.shield(fetch)

    def forget_token(self) -> None:
        if self._headers and self._headers.done():
            self._login.tokens.forget()
            self._headers = None

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()
