"""Logins through the official provider's hook. Its private methods are called here and nowhere else."""

import base64
import re
import threading
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any
from urllib.parse import parse_qs, urlsplit
from urllib.request import getproxies, proxy_bypass

from airflow.providers.databricks.hooks.databricks_base import BaseDatabricksHook

from airflow_provider_xws.core.text import digest, one_line
from airflow_provider_xws.jobs_api.errors import ApiError, LoginError, UnavailableError
from airflow_provider_xws.jobs_api.transport import Login

USER_AGENT = "airflow-provider-xws"


class _Hook(BaseDatabricksHook):
    user_agent_value = USER_AGENT  # the inherited one loads every installed provider

    def __init__(self, connection: Any, url: str) -> None:
        super().__init__(connection.conn_id, retry_limit=1)
        self.databricks_conn = connection
        self._url = url

    def _get_oidc_token_service_url(self) -> str:
        return f"{self._url}/oidc/v1/token"  # the inherited one drops the scheme and the port


class _HookTokens:
    def __init__(self, connection: Any, url: str) -> None:
        self._connection = connection
        self._hook = _Hook(connection, url)
        self._turn = threading.Lock()

    def headers(self) -> Mapping[str, str]:
        try:
            with self._turn:
                token = self._hook._get_token()
                extra_headers = self._hook._get_aad_headers()
        except Exception as error:
            raise self._explained(error) from None
        login, password = self._connection.login, self._connection.password
        if token:
            authorization = f"Bearer {token.strip()}"
        elif login and password:
            authorization = "Basic " + base64.b64encode(f"{login}:{password}".encode()).decode()
        else:
            raise LoginError("the connection has no credential. Put a token in its password.")
        if not (authorization.isascii() and authorization.isprintable()):
            raise LoginError("the connection's token holds characters that no token has. Paste it again.")
        return {"Authorization": authorization, "User-Agent": USER_AGENT, **extra_headers}

    def forget(self) -> None:
        self._hook.oauth_tokens = {}

    def _explained(self, error: Exception) -> ApiError:
        """The hook has one exception for every cause, and its text can quote a token."""
        text = str(error).partition("OAuth token:")[0]
        if self._connection.password:
            text = text.replace(self._connection.password, "***")
        status = re.search(r"Status Code: (\d+)", text)
        passing = "Giving up" in text or isinstance(error, OSError) or (status and status[1] in ("408", "429"))
        if passing:
            return UnavailableError(f"no token could be fetched ({one_line(text)}).")
        return LoginError(f"the login failed ({one_line(text)}). Check the connection's credential.")


def login_from(connection: Any, extra: Mapping[str, Any]) -> Login:
    host = str(extra.get("host") or connection.host or "").strip()
    if not host:
        raise LoginError("the connection has no host. Give it the workspace's URL.")
    try:
        parts = urlsplit(host if "://" in host else f"//{host}")
        port = connection.port or parts.port
    except ValueError:
        raise LoginError("the connection's host is not a URL. Give it the workspace's URL.") from None
    scheme = connection.schema or parts.scheme or "https"
    url = f"{scheme}://{parts.hostname}" + (f":{port}" if port else "")
    workspace_id = str(extra.get("workspace_id") or parse_qs(parts.query).get("o", [""])[0]).strip() or None
    proxy = (extra.get("proxies") or {}).get(scheme)
    if proxy is None and not proxy_bypass(urlsplit(url).netloc):
        proxy = getproxies().get(scheme)

    # A plain copy, since the real one calls back into Airflow whenever its extra is read.
    fields = {name: getattr(connection, name) for name in ("conn_id", "host", "schema", "port", "login", "password")}
    copy = SimpleNamespace(**fields, extra_dejson=dict(extra))
    credential = digest(url, workspace_id, connection.login, connection.password, extra)
    return Login(url, credential, _HookTokens(copy, url), workspace_id, proxy)
