"""The ways in which a request fails, and the one place that tells them apart.

missing   NotFoundError      Databricks itself says that the job or run does not exist
passing   UnavailableError   worth another try, for as long as it takes
busy      BusyError          passing too: the job has no room for another run
too much  OverLimitError     passing too, but tried again only after a while
refused   RefusedError, ForbiddenError and LoginError: somebody has to act, if it lasts
"""

import json
import re
from collections.abc import Callable
from typing import Self

from airflow_provider_xws.core.credentials import without_credentials
from airflow_provider_xws.core.model.errors import AccessError
from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.text import one_line

# Why a run was skipped, or run-now refused, for want of room.
BUSY_CODES = {"MAX_CONCURRENT_RUNS_EXCEEDED", "MAX_JOB_QUEUE_SIZE_EXCEEDED", "WORKSPACE_RUN_LIMIT_EXCEEDED"}
BUSY_WORDS = re.compile(r"\bconcurrent runs?\b", re.IGNORECASE)

_MISSING_CODES = {"RESOURCE_DOES_NOT_EXIST", "METASTORE_DOES_NOT_EXIST"}
_MISSING_WORDS = re.compile(r"\b(job|run)\b.* (does not|doesn't) exist|\bno metastore\b", re.IGNORECASE)
# databricks-sdk tries again on these, whatever the status.
_PASSING_WORDS = re.compile(
    "worker ?environment|ClusterNotReadyException|Unexpected error|try again later|token bucket limit", re.IGNORECASE
)


class ApiError(AccessError):
    """A request failed. `status` is None if there was no reply, and `code` if the reply had no `error_code`."""

    kind: TroubleKind = "misconfigured"

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    def reworded(self, message: str) -> Self:
        return type(self)(message, self.status, self.code)


class UnavailableError(ApiError):
    """A fault that passes by itself, and never ends a wait."""

    kind: TroubleKind = "unreachable"


class BusyError(UnavailableError):
    """The job or its workspace has no room for another run."""


class OverLimitError(UnavailableError):
    """A reply or a listing is larger than any real one. Asking again at once would only cost as much again."""

    kind = "over_limit"


class RefusedError(ApiError):
    """The workspace will not do what the request asks."""


class LoginError(ApiError):
    """The connection is missing or incomplete, or its credential is not accepted."""


class ForbiddenError(ApiError):
    kind = "forbidden"


class NotFoundError(ApiError):
    """Callers act on this for good, by dropping a run or starting another, so a status alone never makes one."""

    kind = "deleted"


def listing_over_limit(what_happened: str) -> OverLimitError:
    return OverLimitError(f"{what_happened}. Check any proxy before the workspace, and tell Databricks if it lasts.")


def error_for(
    status: int, body: str, redact: Callable[[str], str] = without_credentials, *, sent_password: bool = False
) -> ApiError:
    """What a reply other than 200 means."""
    code, message = _code_and_message(body)
    shown = one_line(redact(message))
    code, message = one_line(redact(code), 60), one_line(message, 1000)  # a mask must not change what it means
    name = "" if code.isdecimal() else code  # a number only repeats the status
    said = f"HTTP {status} {name}".strip() + f": {shown or 'no text'}"

    def error(kind: type[ApiError], text: str = said) -> ApiError:
        return kind(text, status, code or None)

    if 300 <= status < 400:
        return error(
            LoginError,
            f"the workspace redirected the request (HTTP {status}), as it does outside its Private Link. "
            "Check the connection's host and the network.",
        )
    if not 400 <= status < 500 or status in (408, 429):
        return error(UnavailableError)
    if name == "COULD_NOT_ACQUIRE_LOCK" or (code and _PASSING_WORDS.search(message)):
        return error(UnavailableError)
    if status == 401 and sent_password:
        return error(
            LoginError,
            f"the login and password were refused ({said}). If the password is a token, leave the connection's login "
            """empty. For a client id and its secret, add "service_principal_oauth": true to its extra.""",
        )
    if status == 401:
        return error(LoginError, f"the credential was refused ({said}). Renew it in the connection.")
    if status == 403:
        return error(ForbiddenError)
    if status in (400, 404) and code and _says_missing(status, name, message):
        return error(NotFoundError)
    if status == 404 and not name:
        return error(UnavailableError, f"a gateway found no route ({said}). If it lasts, check the connection's host.")
    if name in BUSY_CODES or (name != "INVALID_PARAMETER_VALUE" and BUSY_WORDS.search(message)):
        return error(BusyError, f"the job is busy ({said}).")
    return error(RefusedError)


def _says_missing(status: int, name: str, message: str) -> bool:
    if name in _MISSING_CODES:
        return True
    return (status == 404 or name in ("", "INVALID_PARAMETER_VALUE")) and bool(_MISSING_WORDS.search(message))


def _code_and_message(body: str) -> tuple[str, str]:
    """The body may be JSON, text, HTML or empty."""
    try:
        fields = json.loads(body)
        return str(fields.get("error_code") or ""), str(fields.get("message") or body)
    except (ValueError, AttributeError, RecursionError):
        return "", body
