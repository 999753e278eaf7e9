"""The JSON API, under the page's login and permissions."""

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI

api = FastAPI(title="Barriers", dependencies=[Depends(get_user)], openapi_url=None)
