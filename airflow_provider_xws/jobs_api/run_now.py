"""Run-now and the other writes, through databricks-sdk, held to the connection's route and credential."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from databricks.sdk.core import ApiClient, Config
from databricks.sdk.credentials_provider import CredentialsStrategy
from databricks.sdk.errors.base import DatabricksError
from requests import PreparedRequest, RequestException, Response
from requests.adapters import HTTPAdapter

from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.jobs_api.bodies import load_body
from airflow_provider_xws.jobs_api.errors import ForbiddenError, LoginError, UnavailableError, error_for
from airflow_provider_xws.jobs_api.login import Grant, Login, refusal_on_the_way
from airflow_provider_xws.jobs_api.requester import PATIENCE_SECONDS, TIMEOUT_SECONDS

T = TypeVar("T")


def run_now(login: Login, request: Mapping[str, Any]) -> int:
    """Starts a run, and returns its id. If no answer comes, the caller looks for the run before it asks again."""
    return _write(login, "run-now", request, lambda reply: int(reply["run_id"]), once=True)


def cancel_run(login: Login, run_id: int) -> None:
    _write(login, "runs/cancel", {"run_id": run_id}, dict)


def repair_run(login: Login, request: Mapping[str, Any]) -> int:
    """Returns the repair's id. It has no token, so it is sent once: only a read can tell whether to send it again."""
    return _post(login, "runs/repair", request, lambda reply: int(reply["repair_id"]), once=True)


def _write(
    login: Login, endpoint: str, request: Mapping[str, Any], read: Callable[[Any], T], *, once: bool = False
) -> T:
    try:
        return _post(login, endpoint, request, read, once=once)
    except (LoginError, ForbiddenError):  # either can mean no more than a stale token
        return _post(login, endpoint, request, read, once=once)


def _post(
    login: Login, endpoint: str, request: Mapping[str, Any], read: Callable[[Any], T], *, once: bool = False
) -> T:
    if login.route.url.startswith("https:"):
        login.route.tls()  # to requests, an unreadable CA file is one more network fault
    grant = login.authorize()
    client = _client(login, grant, once=once)
    try:
        # The typed call would drop the fields of `json` that this version of the SDK does not know.
        return read(client.do("POST", f"/api/2.2/jobs/{endpoint}", body=dict(request)))
    except (OSError, ValueError, KeyError, TypeError) as error:
        said = one_line(login.redact(repr(error.__cause__ or error), grant))
        raise UnavailableError(f"{endpoint} got no usable reply ({said}).") from None


def _client(login: Login, grant: Grant, *, once: bool = False) -> ApiClient:
    adapter = _Adapter(login, grant, once=once)
    config = _ClosedConfig(
        host=login.route.url,
        credentials_strategy=_GivenHeaders({**grant.headers, **login.route.headers}),
        http_adapter=adapter,
        http_timeout_seconds=TIMEOUT_SECONDS,
        retry_timeout_seconds=PATIENCE_SECONDS,
    )
    client = ApiClient(config)
    if getattr(config, "http_adapter", None) is not adapter:  # an older SDK drops the argument in silence
        for scheme in ("http://", "https://"):
            client._api_client._session.mount(scheme, adapter)
    return client


class _ClosedConfig(Config):
    """Takes nothing from DATABRICKS_* variables, a profile or the host's discovery document."""

    attributes = Config.attributes  # on a subclass, it would find none

    def _load_from_env(self) -> None: ...

    def _known_file_config_loader(self) -> None: ...

    def _resolve_host_metadata(self) -> None: ...


class _GivenHeaders(CredentialsStrategy):
    """Keeps the SDK from trying CLIs and a cloud's metadata service."""

    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers

    def auth_type(self) -> str:
        return "airflow-connection"

    def __call__(self, cfg: Config) -> Callable[[], dict[str, str]]:
        return lambda: self._headers


class _Adapter(HTTPAdapter):
    """Hands the SDK nothing but a 200. It would follow a redirect, and quote the request in an error."""

    def __init__(self, login: Login, grant: Grant, *, once: bool) -> None:
        super().__init__()
        self._once = once
        self._has_sent = False
        self._login = login
        self._grant = grant

    def send(self, request: PreparedRequest, *_: Any, **options: Any) -> Response:
        if self._once and self._has_sent:  # the SDK has no setting that keeps it from trying again
            raise UnavailableError("the request got no answer, and may have taken effect.")
        self._has_sent = True
        route = self._login.route
        options |= {"proxies": {"all": route.proxy} if route.proxy else {}, "verify": route.ca_bundle}
        try:
            response = super().send(request, **options)
        except RequestException as error:
            if refusal := refusal_on_the_way(error):
                raise refusal from None
            if self._once:
                said = one_line(self._login.redact(repr(error), self._grant))
                raise UnavailableError(f"the request got no usable reply ({said}).") from None
            raise
        load_body(response)
        if response.status_code == 200:
            return response
        redact = partial(self._login.redact, grant=self._grant)
        failure = error_for(response.status_code, response.text, redact, sent_password=self._grant.is_password)
        pause = response.headers.get("Retry-After", "1").strip()
        self._has_sent = response.status_code != 429  # a throttled request has had no effect, unlike some with 503
        passing = (429,) if self._once else (429, 503)
        if response.status_code in passing and pause.isdecimal() and int(pause) <= PATIENCE_SECONDS:
            # The SDK sleeps and tries again. A longer pause is better spent deferred than on a worker.
            raise DatabricksError(str(failure), retry_after_secs=int(pause))
        raise failure
