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
from airflow.providers.databricks import __version__ as provider_version
from airflow.providers.databricks.hooks.databricks_base import BaseDatabricksHook
from tenacity import stop_after_attempt
from urllib3.exceptions import HTTPError as NetworkError

from airflow_provider_xws.airflow_io.compat import redacted
from airflow_provider_xws.core.text import digest, one_line
from airflow_provider_xws.jobs_api.errors import ApiError, LoginError, UnavailableError
from airflow_provider_xws.jobs_api.login import USER_AGENT, Grant, Login, causes, redact, refusal_on_the_way
from airflow_provider_xws.jobs_api.oauth import TIMEOUT_SECONDS, Token, TokenEndpoint, scopes_in
from airflow_provider_xws.jobs_api.route import route_to

# An extra or a login name that begins like this needs more than the connection's own secret.
_HOST_LOGINS = ("federated_", "use_azure_managed_identity", "use_default_azure_credential")
# Each federated login, and the method that a hook has if it knows that login.
_FEDERATIONS = {
    "federated_k8s": "_get_k8s_jwt_token",
    "federated_aws": "_get_aws_subject_token",
    "federated_token_provider": "_resolve_supplied_subject_token",
}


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
    endpoint = TokenEndpoint(route, _text(extra.get("account_id")), scopes_in(extra.get("scopes")))
    # A plain copy, since the real one calls back into Airflow whenever its extra is read.
    copy = SimpleNamespace(
        conn_id=connection.conn_id, host=route.url, login=user, password=password, extra_dejson=dict(extra)
    )
    secrets = [password, _text(extra.get("token")), _basic(user, password)]
    if route.proxy and (proxy := urlsplit(route.proxy)).password:
        secrets += [proxy.password, unquote(proxy.password), _basic(proxy.username or "", unquote(proxy.password))]
    credential = digest(route.url, route.workspace_id, user, password, extra)
    # AWS's hook looks up a connection of its own, and a user's function may do anything.
    calls_back = bool(user == "federated_aws" or extra.get("federated_aws") or extra.get("federated_token_provider"))
    uses_host = any(name.startswith(_HOST_LOGINS) for name in (user, *filter(extra.get, extra)))
    authorize = partial(_authorize, copy, endpoint, secrets)
    return Login(route, credential, authorize, tuple(secrets), redacted, calls_back, uses_host)


def _authorize(connection: Any, endpoint: TokenEndpoint, secrets: list[str]) -> Grant:
    hook = _Hook(connection, endpoint)  # a new one has no token cached
    try:
        token, azure_headers = _text(hook._get_token()), hook._get_aad_headers()
    except Exception as error:
        said = one_line(redact(str(error) or repr(error), redacted, *secrets, hook.subject_token), 300)
        raise _explained(error, said, hook.azure_is_down) from None

    if not token:
        _refuse_unknown_federation(connection)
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
    """The hook picks the login. We fetch the token, since before 7.23 it takes no CA, proxy, port or scopes from us."""

    log: Any = logging.Logger(__name__, logging.CRITICAL)  # quiet: it would advise on the connection at each login

    def __init__(self, connection: Any, endpoint: TokenEndpoint) -> None:
        super().__init__(connection.conn_id)
        self.databricks_conn = connection
        self.retry_args = {"stop": stop_after_attempt(1), "reraise": True}  # our callers retry, and want the cause
        self.azure_is_down = False
        self.subject_token = ""
        self._endpoint = endpoint
        self._client = (connection.login, connection.password)
        self._extra = connection.extra_dejson

    def _get_sp_token(self, resource: str) -> str:
        return self._keep(resource, self._endpoint.for_secret(*self._client))

    def _get_federated_databricks_token(self, resource: str) -> str:
        if hasattr(self, "_get_federation_subject_token"):
            self.subject_token, client_id = self._get_federation_subject_token()
        else:  # it knows only Kubernetes
            client_id, self.subject_token = self._get_required_client_id(), self._get_k8s_jwt_token()
        return self._keep(resource, self._endpoint.in_exchange_for(self.subject_token, client_id))

    def _get_aad_token(self, resource: str) -> str:
        from azure.identity import ClientSecretCredential, ManagedIdentityCredential

        if self._extra.get("use_azure_managed_identity"):
            client_id = self._extra.get("azure_managed_identity_client_id")
            return self._ask_azure(ManagedIdentityCredential(client_id=client_id), resource)
        credential = ClientSecretCredential(self._extra["azure_tenant_id"], *self._client, **self._azure_options())
        return self._ask_azure(credential, resource)

    def _get_aad_token_for_default_az_credential(self, resource: str) -> str:
        from azure.identity import DefaultAzureCredential

        return self._ask_azure(DefaultAzureCredential(**self._azure_options()), resource)

    def _ask_azure(self, credential: Any, resource: str) -> str:
        token = credential.get_token(f"{resource}/.default")
        return self._keep(resource, Token(token.token, token.expires_on))

    def _azure_options(self) -> dict[str, Any]:
        # Azure's errors do not always tell an outage from a refusal, so we watch its last exchange.
        def sent(_: Any) -> None:
            self.azure_is_down = True

        def answered(reply: Any) -> None:
            self.azure_is_down = _passes(reply.http_response.status_code)

        return {
            "proxies": self._extra.get("proxies") or None,
            "connection_verify": self._endpoint.route.ca_bundle,
            "connection_timeout": TIMEOUT_SECONDS,  # five minutes, otherwise
            "read_timeout": TIMEOUT_SECONDS,
            "retry_total": 0,
            "raw_request_hook": sent,
            "raw_response_hook": answered,
        }

    def _keep(self, resource: str, token: Token) -> str:
        self.oauth_tokens[resource] = {"expires_on": token.expires_at}
        return token.value


def _refuse_unknown_federation(connection: Any) -> None:
    """An older hook passes over a login that it lacks, and we would send whatever else the connection holds."""
    for name, method in _FEDERATIONS.items():
        if (connection.login == name or connection.extra_dejson.get(name)) and not hasattr(BaseDatabricksHook, method):
            raise LoginError(
                f"the login {name} needs a newer apache-airflow-providers-databricks than {provider_version}. "
                "Upgrade that, or use service_principal_oauth or a token."
            )


def _explained(error: Exception, said: str, azure_is_down: bool) -> ApiError:
    if refusal := refusal_on_the_way(error):
        return refusal
    if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("azure"):
        return LoginError("an Azure login needs the package azure-identity. Install it on workers and triggerers.")
    if azure_is_down or any(map(_is_outage, causes(error))):
        return UnavailableError(f"no token could be fetched ({said}).")
    if "scope" in said.lower():
        advice = """Name the secret's scopes in the connection's extra, as in "scopes": ["jobs"]."""
        return LoginError(f"the login failed ({said}). {advice}")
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
