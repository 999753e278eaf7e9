"""Asks Databricks for an OAuth token, by the connection's route."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import requests

from airflow_provider_xws.jobs_api.bodies import load_body
from airflow_provider_xws.jobs_api.errors import LoginError, UnavailableError
from airflow_provider_xws.jobs_api.login import USER_AGENT
from airflow_provider_xws.jobs_api.route import Route

TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    expires_at: float  # seconds since 1970


@dataclass(frozen=True)
class TokenEndpoint:
    """Its errors can quote a secret, so the caller redacts them."""

    route: Route
    account_id: str
    scopes: str

    def for_secret(self, client_id: str, secret: str) -> Token:
        return self._post({"grant_type": "client_credentials"}, (client_id, secret))

    def in_exchange_for(self, subject_token: str, client_id: str | None) -> Token:
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "subject_token": subject_token,
        }
        return self._post(form | ({"client_id": client_id} if client_id else {}))

    def _post(self, form: Mapping[str, str], auth: tuple[str, str] | None = None) -> Token:
        route = self.route
        account = f"/accounts/{self.account_id}" if self.account_id and route.workspace_id else ""
        with requests.Session() as session:
            session.trust_env = False  # the route has settled the proxy and the CA
            response = session.post(
                f"{route.url}/oidc{account}/v1/token",
                data={**form, "scope": self.scopes},
                auth=auth,
                headers={"User-Agent": USER_AGENT},
                proxies={"all": route.proxy} if route.proxy else {},
                verify=route.ca_bundle,
                timeout=TIMEOUT_SECONDS,
                allow_redirects=False,
                hooks={"response": load_body},
            )
        if 300 <= response.status_code < 400:
            raise LoginError(f"HTTP {response.status_code}, a redirect, which a credential never follows")
        if not response.ok:
            raise requests.HTTPError(f"HTTP {response.status_code}: {response.text}", response=response)
        match response.json():
            case {"access_token": str(token), "token_type": "Bearer", "expires_in": int() | float() as seconds} if (
                token
            ):
                return Token(token, time.time() + seconds)
        raise UnavailableError("the reply held no bearer token")


def scopes_in(given: object) -> str:
    """A list of names, or text with spaces or commas between them, as the token endpoint takes it."""
    names = [] if given is None else [given] if isinstance(given, str) else given
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise LoginError("""the connection's scopes are malformed. Write "scopes": ["jobs"] in its extra.""")
    return " ".join(" ".join(names).replace(",", " ").split()) or "all-apis"
