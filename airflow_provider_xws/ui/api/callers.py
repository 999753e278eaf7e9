"""Who gives an order through the API. No other site can make a browser give one."""

from typing import Annotated

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from jwt import InvalidTokenError

from airflow_provider_xws.ui.access import RefusedError

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def _signer(request: Request, bearer: _Bearer) -> BaseUser:
    """The token is read here, since some versions of Airflow prefer the cookie to it."""
    if bearer is None:
        raise RefusedError(401, "An order needs the header `Authorization: Bearer TOKEN`. The login cookie gives none.")
    # A proxy may turn its own cookie into a token. But another site's form cannot have this type.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise RefusedError(415, "An order needs the header `Content-Type: application/json`.")
    try:
        user: BaseUser = await get_auth_manager().get_user_from_token(bearer.credentials)
    except InvalidTokenError:
        raise RefusedError(401, "The bearer token is not valid, or has expired. Get one from /auth/token.") from None
    return user


Signer = Annotated[BaseUser, Depends(_signer)]
