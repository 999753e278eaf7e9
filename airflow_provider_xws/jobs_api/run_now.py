"""The one write, through databricks-sdk."""

from collections.abc import Callable, Mapping
from typing import Any

from databricks.sdk.core import ApiClient, Config
from databricks.sdk.credentials_provider import CredentialsStrategy
from databricks.sdk.errors.base import DatabricksError
from databricks.sdk.errors.platform import STATUS_CODE_MAPPING

from airflow_provider_xws.jobs_api.errors import ApiError, ForbiddenError, LoginError, UnavailableError
from airflow_provider_xws.jobs_api.requester import PATIENCE_SECONDS, TIMEOUT_SECONDS, error_for
from airflow_provider_xws.jobs_api.transport import Login


class _GivenCredentials(CredentialsStrategy):
    """Keeps the SDK from trying profiles, CLIs and a cloud's metadata service."""

    def __init__(self, login: Login) -> None:
        self._login = login

    def auth_type(self) -> str:
        return "airflow-connection"

    def __call__(self, cfg: Config) -> Callable[[], dict[str, str]]:
        return self._login.headers


def run_now(login: Login, request: Mapping[str, Any]) -> int:
    """Starts a run, and returns its id. The request's idempotency token makes it safe to repeat."""
    try:
        return _post(login, request)
    except (LoginError, ForbiddenError):
        login.tokens.forget()
        return _post(login, request)


def _post(login: Login, request: Mapping[str, Any]) -> int:
    try:
        config = Config(
            host=login.url,
            credentials_strategy=_GivenCredentials(login),
            http_timeout_seconds=TIMEOUT_SECONDS,
            retry_timeout_seconds=PATIENCE_SECONDS,
        )
        # The typed call would drop the fields of `json` that this version of the SDK does not know.
        reply: Any = ApiClient(config).do("POST", "/api/2.2/jobs/run-now", body=dict(request))
        return int(reply["run_id"])
    except DatabricksError as error:
        status = next((code for code, kind in STATUS_CODE_MAPPING.items() if isinstance(error, kind)), 500)
        # Where the SDK cannot parse a reply, it appends the request with its headers.
        raise error_for(status, str(error).partition("Request log:")[0]) from None
    except ApiError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UnavailableError(f"run-now got no usable reply ({type(error).__name__}).") from None
