"""The way to a workspace: its URL, the proxy before it and the certificates to trust.

It is settled once, so that reads, logins and the launch all go the same way, whichever library carries them.
"""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from requests.utils import DEFAULT_CA_BUNDLE_PATH, get_environ_proxies, select_proxy

from airflow_provider_xws.jobs_api.errors import LoginError

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class Route:
    url: str
    workspace_id: str | None  # picks the workspace on a host that serves several
    proxy: str | None = field(repr=False)
    ca_bundle: str

    @property
    def headers(self) -> dict[str, str]:
        return {"X-Databricks-Workspace-Id": self.workspace_id} if self.workspace_id else {}

    def tls(self) -> ssl.SSLContext:
        """It reads the disk."""
        try:
            if Path(self.ca_bundle).is_dir():
                return ssl.create_default_context(capath=self.ca_bundle)
            return ssl.create_default_context(cafile=self.ca_bundle)
        except OSError:
            raise LoginError(
                f"no certificates could be read from {self.ca_bundle}. Point REQUESTS_CA_BUNDLE at a PEM file."
            ) from None


def route_to(host: str, scheme: str, port: int | None, workspace_id: str, proxies: Mapping[str, str]) -> Route:
    """`host` is as a user typed or pasted it. The other arguments, where not empty, overrule its parts."""
    url = workspace_url(host, scheme, port)
    query = parse_qs(urlsplit(host if "://" in host else f"//{host}").query)
    workspace_id = workspace_id or (query.get("w") or query.get("o") or [""])[0].strip(" /")
    if not re.fullmatch(r"[\w-]*", workspace_id, re.ASCII):
        raise LoginError("the connection's workspace id is malformed. Correct its ?o=, or workspace_id in extra.")
    return Route(url, workspace_id or None, _proxy(url, proxies), _ca_bundle())


def workspace_url(host: str, scheme: str, port: int | None) -> str:
    if not host:
        raise LoginError("the connection has no host. Give it the workspace's URL.")
    try:
        typed = urlsplit(host if "://" in host else f"//{host}")
        port = port or typed.port
        if not typed.hostname or len(typed.netloc.split()) > 1:
            raise ValueError(host)
    except ValueError:
        raise LoginError("the connection's host is not a URL. Give it the workspace's URL.") from None

    # As in the official hook, a stray http:// in the host must not send a token in the clear.
    scheme = scheme.lower() or ("http" if typed.scheme == "http" and typed.hostname in _LOOPBACK else "https")
    if scheme not in ("http", "https"):
        raise LoginError(f"the connection's schema is {scheme!r}, but it stands for the URL's scheme. Leave it empty.")
    name = f"[{typed.hostname}]" if ":" in typed.hostname else typed.hostname
    return f"{scheme}://{name}" + (f":{port}" if port else "")


def _proxy(url: str, proxies: Mapping[str, str]) -> str | None:
    proxy = select_proxy(url, dict(proxies)) or select_proxy(url, get_environ_proxies(url))
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        parts = urlsplit(proxy)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return proxy
    except ValueError:
        pass
    raise LoginError(
        "the proxy is not an http:// or https:// URL. Correct HTTPS_PROXY or the connection's proxies, "
        "and percent-encode any password in it."
    )


def _ca_bundle() -> str:
    """Left alone, requests and aiohttp read different variables, and fall back on different stores."""
    named = next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)
    return named or ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH
