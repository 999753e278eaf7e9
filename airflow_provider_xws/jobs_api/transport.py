"""What the client needs of the network. A simulation can stand in for it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, Protocol

from airflow_provider_xws.core.credentials import without_credentials


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]  # names in lower case
    body: bytes
    redact: Callable[[str], str] = without_credentials  # for any text that is taken from the body
    sent_password: bool = False  # and no token


class Transport(Protocol):
    """Requests to one workspace as one identity."""

    @property
    def address(self) -> str:
        """The same for all that reach one workspace, which share its rate limits."""

    @property
    def credential(self) -> str:
        """A digest that is the same for all that may share what they read."""

    @property
    def workspace_id(self) -> str | None:
        """The id that the connection gives, if any."""

    async def get(self, path: str, query: Mapping[str, str]) -> Reply:
        """Raises `UnavailableError` if no reply comes, and `LoginError` if there is no token to send."""

    def forget_token(self) -> None: ...

    async def close(self) -> None: ...


Connect = Callable[[str], Awaitable[Transport]]
