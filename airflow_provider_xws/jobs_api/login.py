"""How to be let into a workspace, and how to keep what that takes out of the text that comes back."""

import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote_plus

from airflow_provider_xws.core.credentials import MASK, without_credentials
from airflow_provider_xws.jobs_api.errors import LoginError
from airflow_provider_xws.jobs_api.route import Route

USER_AGENT = "airflow-provider-xws"
_SHORTEST_SECRET = 6  # a shorter one would match ordinary words

Masker = Callable[[str], str]  # hides the secrets that the application knows of


@dataclass(frozen=True)
class Grant:
    """The headers that authenticate a request."""

    headers: Mapping[str, str] = field(repr=False)
    expires_at: float = float("inf")  # seconds since 1970

    @property
    def is_password(self) -> bool:
        return self.headers.get("Authorization", "").startswith("Basic ")


@dataclass(frozen=True)
class Login:
    route: Route
    credential: str = field(repr=False)  # a digest of all that decides who we are
    authorize: Callable[[], Grant] = field(repr=False)  # blocks while it fetches a new token
    secrets: tuple[str, ...] = field(repr=False)
    masker: Masker = field(repr=False)
    calls_back: bool = False  # `authorize` may ask the application, for another connection say
    uses_host: bool = False  # `authorize` may run code, read a file, or take this machine's cloud identity

    def redact(self, text: str, grant: Grant) -> str:
        """For text from a server, a proxy or a library, any of which may quote the request, or other secrets."""
        tokens = (value.split()[-1] for name, value in grant.headers.items() if re.search("Authoriz|Token", name))
        return redact(text, self.masker, *self.secrets, *tokens)


def redact(text: str, masker: Masker, *secrets: str) -> str:
    """Known secrets go first, since a shape may cover only a part of one."""
    forms = {form for secret in secrets if len(secret) >= _SHORTEST_SECRET for form in (secret, quote_plus(secret))}
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, MASK)
    return without_credentials(masker(text))


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and all that led to it."""
    while error:
        yield error
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__  # the first is Azure's


def refusal_on_the_way(error: BaseException) -> LoginError | None:
    """The network faults that waiting will not cure, in the same words for every library."""
    for cause in causes(error):
        if type(cause) is ssl.SSLCertVerificationError:  # aiohttp's subclass wraps one
            return LoginError(
                f"the server's certificate is not trusted ({cause.verify_message}). "
                "For a private CA, name a PEM file that holds it in REQUESTS_CA_BUNDLE."
            )
        # urllib3 has a proxy's status only in this text.
        if tunnel := re.match(r"Tunnel connection failed: (\d+)", str(cause)):
            return proxy_refusal(int(tunnel[1]))
    return None


def proxy_refusal(status: int) -> LoginError | None:
    if status not in (401, 403, 407):
        return None
    return LoginError(
        f"the proxy refused the request (HTTP {status}). Check the user and password in its URL, "
        "and that it allows this host; or add the host to NO_PROXY."
    )
