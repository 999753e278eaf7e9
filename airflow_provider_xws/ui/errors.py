"""Each way in which a request can fail, as a page that a person can read."""

from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse, Response
from starlette.exceptions import HTTPException

from airflow_provider_xws.core.model.errors import StoreDownError, XwsError
from airflow_provider_xws.ui.access import RefusedError, login_url
from airflow_provider_xws.ui.rendering import render


def _message(status_code: int, text: str, nearest_name: str = "") -> Response:
    return render("message.html", status_code, text=text, nearest_name=nearest_name)


def _refused(request: Request, error: RefusedError) -> Response:
    return _message(error.status_code, str(error), error.nearest_name)


def _failed(request: Request, error: XwsError) -> Response:
    return _message(503 if isinstance(error, StoreDownError) else 400, str(error))


def _malformed(request: Request, error: RequestValidationError) -> Response:
    fault = error.errors()[0]
    why = "is missing" if fault["type"] == "missing" else f"is wrong: {fault['msg'].replace('Input', 'it', 1)}"
    return _message(422, f"In this address, {fault['loc'][-1]} {why}.")


def _not_served(request: Request, error: HTTPException) -> Response:
    """Airflow answers 401 to a token that is absent or has expired, and 403 to one that it did not sign."""
    if error.status_code not in (401, 403):
        return _message(error.status_code, "The Barriers page has no such address.")
    if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
        address = f"{request.url.path.rpartition('/')[2]}?{request.url.query}"
        return RedirectResponse(login_url(address.removesuffix("?")))
    return _message(error.status_code, "You are not logged in to Airflow. Reload the page to log in.")


HANDLERS: dict[Any, Any] = {
    RefusedError: _refused,
    XwsError: _failed,
    RequestValidationError: _malformed,
    HTTPException: _not_served,
}
