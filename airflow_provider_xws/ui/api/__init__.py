"""The JSON API, under the page's login and permissions."""

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI

from airflow_provider_xws.ui.api import docs, replies, routes

_DESCRIPTION = (
    "The status, the history and the orders of barriers, as `xws --json` prints them. "
    "Send an Airflow token as `Authorization: Bearer TOKEN`. Keys that end in `_ms` are milliseconds."
)

api = FastAPI(
    title="Barriers API",
    description=_DESCRIPTION,
    version="1",
    servers=[{"url": "."}],  # relative to openapi.json, so that it holds under any base URL
    dependencies=[Depends(get_user)],
    exception_handlers=replies.HANDLERS,
    openapi_url=None,  # FastAPI's own would need no login, and its page loads scripts from another host
)
api.include_router(routes.router)
api.include_router(docs.router)
