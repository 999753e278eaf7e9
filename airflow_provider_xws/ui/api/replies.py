"""The API's replies, and each way in which a request can fail."""

import json
from dataclasses import asdict, dataclass
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse, Response
from starlette.exceptions import HTTPException

from airflow_provider_xws.airflow_io.database.patterns import NoMatchError
from airflow_provider_xws.core.model.errors import StoreDownError, XwsError
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.ui.access import RefusedError, login_url


@dataclass
class ErrorJson:
    """The cause, and the next step. It names a field as the command line does, such as --period."""

    detail: str


def reply(value: object, status_code: int = 200) -> Response:
    headers = {"Cache-Control": "no-store"} | ({"WWW-Authenticate": "Bearer"} if status_code == 401 else {})
    return Response(json.dumps(value, default=asdict), status_code, headers, media_type="application/json")


def _refused(request: Request, error: RefusedError) -> Response:
    hint = f" The nearest is {error.nearest_name!r}." if error.nearest_name else ""
    return reply(ErrorJson(f"{error}{hint}"), error.status_code)


def _failed(request: Request, error: XwsError) -> Response:
    status_code = 503 if isinstance(error, StoreDownError) else 404 if isinstance(error, NoMatchError) else 400
    return reply(ErrorJson(str(error)), status_code)


def _malformed(request: Request, error: RequestValidationError) -> Response:
    def words(fault: Any) -> str:
        where, *fields = fault["loc"]
        return one_line(f"{fields[0] if fields and isinstance(fields[0], str) else where}: {fault['msg']}.")

    return reply(ErrorJson(" ".join(map(words, error.errors()[:10]))), 422)


def _not_served(request: Request, error: HTTPException) -> Response:
    """Airflow answers 401 to a token that is absent or has expired, and 403 to one that it did not sign."""
    if error.status_code not in (401, 403):
        return reply(ErrorJson(f"{error.detail}. See /xws/api/docs."), error.status_code)
    if request.url.path.endswith("/docs") and "text/html" in request.headers.get("accept", ""):
        return RedirectResponse(login_url("api/docs"))
    return reply(ErrorJson(f"{error.detail}. Send a token from /auth/token as a bearer token."), error.status_code)


HANDLERS: dict[Any, Any] = {
    RefusedError: _refused,
    XwsError: _failed,
    RequestValidationError: _malformed,
    HTTPException: _not_served,
}
