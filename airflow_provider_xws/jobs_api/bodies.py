"""Reads the body of a reply, up to a limit. Both HTTP libraries would read one of any size."""

from typing import TYPE_CHECKING

from airflow_provider_xws.jobs_api.errors import OverLimitError

if TYPE_CHECKING:
    import aiohttp
    import requests

# A full page of runs with a hundred tasks each takes about 5 MB.
MAX_REPLY_BYTES = 16_000_000


async def read_body(response: "aiohttp.ClientResponse") -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        _refuse_too_long(body)
    return bytes(body)


def load_body(response: "requests.Response", **_: object) -> None:
    """Fills in `response.content`. It also serves as a response hook, which runs before requests reads the body."""
    body = bytearray()
    with response:
        for chunk in response.iter_content(65536):
            body += chunk
            _refuse_too_long(body)
    response._content = bytes(body)


def _refuse_too_long(body: bytearray) -> None:
    if len(body) > MAX_REPLY_BYTES:
        raise OverLimitError(
            f"a reply was over the limit of {MAX_REPLY_BYTES // 1_000_000} MB. "
            "Check any proxy before the workspace. If it was about a job's runs, check the size of their parameters."
        )
