"""Logins through the official provider's hook. Its private methods are called here and nowhere else."""

import base64
import logging
from collections.abc import Mapping
from functools import partial
from http.client import HTTPException
from types import SimpleNamespace
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
from airflow.providers.databricks.hooks.databricks_base import BaseDatabricksHook
from tenacity import stop_after_attempt
from urllib3.exceptions import HTTPError as NetworkError

from airflow_provider_xws.core.text import digest, one_line
from airflow_provider_xws.jobs_api.errors import ApiError, LoginError, UnavailableError
from airflow_provider_xws.jobs_api.login import Grant, Login, causes, redact, refusal_on_the_way
from airflow_provider_xws.jobs_api.route import Route, route_to

USER_AGENT = "airflow-provider-xws"
# An extra or a login name that begins like this needs more than the connection's own secret.
_HOST_LOGINS = ("federated_", "use_azure_managed_identity", "use_default_azure_credential")


def login_from(connection: Any, extra: Mapping[str, Any]) -> Login:
    user, password = _text(connection.login), _text(connection.password)
    proxies = extra.get("proxies") or {}
    if not (isinstance(proxies, dict) and all(k in ("http", "https") and _text(v) == v for k, v in proxies.items())):
        raise LoginError("""the connection's proxies are malformed. Write {"https": "http://proxy:3128"}.""")
    route = route_to(
        _text(extra.get("host") or connection.host),
        _text(connection.schema),
        connection.port,
        _text(extra.get("workspace_id") or extra.get("o")),  # a connection's URI leaves its ?o= in the extra
        proxies,
    )
    # A plain copy, since the real one calls back into Airflow whenever its extra is read.
    copy = SimpleNamespace(conn_id=connection.conn_id, login=user, password=password, extra_dejson=dict(extra))
    secrets = [password, _text(extra.get("token")), _basic(user, password)]
    if route.proxy and (proxy := urlsplit(route.proxy)).password:
        secrets += [proxy.password, unquote(proxy.password), _basic(proxy.username or "", unquote(proxy.password))]
    credential = digest(route.url, route.workspace_id, user, password, extra)
    # AWS's hook looks up a connection of its own, and a user's function may do anything.
    calls_back = bool(user == "federated_aws" or extra.get("federated_aws") or extra.get("federated_token_provider"))
    uses_host = any(name.startswith(_HOST_LOGINS) for name in (user, *filter(extra.get, extra)))
    return Login(route, credential, partial(_authorize, copy, route, secrets), tuple(secrets), calls_back, uses_host)


def _authorize(connection: Any, route: Route, secrets: list[str]) -> Grant:
    hook = _Hook(connection, route)  # a new one has no token cached
    try:
        token, azure_headers = _text(hook._get_token()), hook._get_aad_headers()
    except Exception as error:
        said = one_line(redact(str(error) or repr(error), *secrets), 300)
        raise _explained(error, said, hook.azure_is_down) from None

    if token or (connection.login == "token" and connection.password):
        authorization = f"Bearer {token or connection.password}"
    elif connection.login and connection.password:
        authorization = f"Basic {_basic(connection.login, connection.password)}"
    else:
        raise LoginError("the connection has no credential. Put a token in its password.")
    headers = {"Authorization": authorization, "User-Agent": USER_AGENT, **azure_headers}
    if not all(isinstance(value, str) and value.isascii() and value.isprintable() for value in headers.values()):
        raise LoginError("the connection's credential holds characters that none can have. Paste it again.")
    return Grant(headers, min((held["expires_on"] for held in hook.oauth_tokens.values()), default=float("inf")))


class _Hook(BaseDatabricksHook):
    user_agent_value = USER_AGENT  # the inherited one loads every installed provider
    log: Any = logging.Logger(__name__, logging.CRITICAL)  # quiet: it would call each first token expired

    def __init__(self, connection: Any, route: Route) -> None:
        super().__init__(connection.conn_id)
        self.databricks_conn = connection
        self.retry_args = {"stop": stop_after_attempt(1), "reraise": True}  # our callers retry, and want the cause
        self.azure_is_down = False
        self._route = route

    def _get_oidc_token_service_url(self) -> str:
        """The inherited one drops the scheme and the port, and knows no unified host."""
        account_id = _text(self.databricks_conn.extra_dejson.get("account_id"))
        account = f"/accounts/{account_id}" if account_id and self._route.workspace_id else ""
        return f"{self._route.url}/oidc{account}/v1/token"

    def _get_requests_kwargs(self) -> dict[str, Any]:
        return super()._get_requests_kwargs() | {"verify": self._route.ca_bundle, "hooks": {"response": _vet}}

    def _get_azure_credential_kwargs(self) -> dict[str, Any]:
        # Azure's errors do not always tell an outage from a refusal, so we watch its last exchange.
        def sent(_: Any) -> None:
            self.azure_is_down = True

        def answered(reply: Any) -> None:
            self.azure_is_down = _passes(reply.http_response.status_code)

        return {
            **super()._get_azure_credential_kwargs(),
            "connection_verify": self._route.ca_bundle,
            "connection_timeout": self.token_timeout_seconds,  # five minutes, otherwise
            "read_timeout": self.token_timeout_seconds,
            "retry_total": 0,
            "raw_request_hook": sent,
            "raw_response_hook": answered,
        }


def _vet(response: requests.Response, **_: object) -> None:
    """Sees the token endpoint's reply before requests follows a redirect, or the hook quotes a token in an error."""
    if response.is_redirect:
        raise LoginError(f"HTTP {response.status_code}, a redirect, which a credential never follows")
    if response.ok:
        body = response.json()
        if not (
            isinstance(body, dict)
            and body.get("access_token")
            and body.get("token_type") == "Bearer"
            and isinstance(body.get("expires_in"), int | float)
        ):
            raise UnavailableError("the reply held no bearer token")


def _explained(error: Exception, said: str, azure_is_down: bool) -> ApiError:
    if refusal := refusal_on_the_way(error):
        return refusal
    if azure_is_down or any(map(_is_outage, causes(error))):
        return UnavailableError(f"no token could be fetched ({said}).")
    return LoginError(f"the login failed ({said}). Check the connection's host and credential.")


def _is_outage(error: BaseException) -> bool:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # from AWS
        return _passes(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400))
    if status := getattr(response, "status_code", None):
        return _passes(status)
    broken = (ConnectionError, TimeoutError, NetworkError, HTTPException, requests.JSONDecodeError, UnavailableError)
    return isinstance(error, broken) or type(error).__name__ == "ResponseParserError"  # garbage from AWS


def _passes(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def _basic(user: str, password: str) -> str:
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def _text(value: object) -> str:
    return "" if value is None else str(value).strip()
