"""Who may see a barrier, who may give it orders, and whether a request to do so comes from this page."""

from collections.abc import Callable
from typing import Annotated, NamedTuple
from urllib.parse import urlencode, urlsplit

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import Depends, Request
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.compat import conf
from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.listing import as_in_run, list_barriers
from airflow_provider_xws.airflow_io.database.names import find
from airflow_provider_xws.airflow_io.database.tables import DagModel, database
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import nearest, one_line

NOT_PERMITTED = "To waive, redo or drop, you need permission to trigger each of the barrier's DAGs."
NAME_IS_SHARED = (
    "A DAG that you may not read runs on an asset with this name too, so this barrier may not fire. "
    "Ask whoever runs your Airflow to look at its status."
)


class RefusedError(Exception):
    def __init__(self, status_code: int, message: str, nearest_name: str = "") -> None:
        super().__init__(message)
        self.status_code = status_code
        self.nearest_name = nearest_name


class Choice(NamedTuple):
    entry: Entry
    entries: list[Entry]  # a sensor has one for each DAG run in which it waits
    other_run: str  # the DAG run that the address names, if `entry` is not of that one


def visible(user: GetUserDep, entries: list[Entry]) -> list[Entry]:
    readable = _readable(user)
    return [entry for entry in entries if readable.issuperset(entry.dag_ids)]


def _readable(user: GetUserDep) -> set[str]:
    return get_auth_manager().get_authorized_dag_ids(user=user, method="GET")


def find_visible(
    session: Session, user: GetUserDep, name: str, finder: Callable[[Session, str], list[Entry]] = find
) -> list[Entry]:
    try:
        found = finder(session, name.replace("\0", " "))  # PostgreSQL takes no NUL
    except ArgumentError:  # its text can name a barrier that this user may not see
        found = []
    if entries := visible(user, found):
        return entries
    if any(entry.facts.has_clash and _readable(user).intersection(entry.dag_ids) for entry in found):
        raise RefusedError(403, NAME_IS_SHARED)
    known = {entry.name for entry in visible(user, list_barriers(session))}
    near = nearest(one_line(name), known) if known else ""
    raise RefusedError(404, "There is no such barrier, or you may not read its DAG.", near)


def _choose(user: GetUserDep, name: str, run: str | None = None, past_run: str = "") -> Choice:
    """A link to a sensor outlives its `run`: it then leads to the run that waits now. One to a `past_run` stays."""
    with database() as session:
        entries = find_visible(session, user, name)
        run, choices = past_run or run, entries
        if past_run and (sensor := entries[0].sensor):
            in_run = as_in_run(session, entries, sensor.dag_id, past_run.replace("\0", " "))
            choices = [entry for entry in in_run if entry.name == entries[0].name]
    entry = next((entry for entry in choices if (entry.sensor and entry.sensor.run_id) == run), entries[0])
    other_run = run if run and entry.sensor and entry.sensor.run_id != run else ""
    return Choice(entry, [each for each in entries if each.kind == entry.kind], other_run)


Chosen = Annotated[Choice, Depends(_choose)]


def may_order(user: GetUserDep, entry: Entry) -> bool:
    """An order can start a run of each of its DAGs."""
    details = (DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id)) for dag_id in entry.dag_ids)
    is_authorized = get_auth_manager().is_authorized_dag
    return all(is_authorized(method="POST", access_entity=DagAccessEntity.RUN, details=d, user=user) for d in details)


def require_trigger_permission(user: GetUserDep, chosen: Chosen) -> None:
    if not may_order(user, chosen.entry):
        raise RefusedError(403, NOT_PERMITTED)


def require_same_origin(request: Request) -> None:
    """The login is a cookie, which another site's form would carry too. No site can set these two headers.

    Over plain HTTP a browser sends only Origin. A proxy may have changed Host, so `base_url` counts as well.
    """
    site, origin = request.headers.get("sec-fetch-site"), urlsplit(request.headers.get("origin", "")).netloc
    own_hosts = {request.headers.get("host"), urlsplit(_base_url()).netloc} - {""}
    if not (site == "same-origin" if site else origin in own_hosts):
        raise RefusedError(403, "This request did not come from the Barriers page, so nothing was changed.")


def login_url(path: str) -> str:
    """Airflow's login, which then leads to that address of the page."""
    page = f"{urlsplit(_base_url()).path.rstrip('/')}/xws/{path}"
    return f"{get_auth_manager().get_url_login()}?{urlencode({'next': page})}"


def _base_url() -> str:
    return conf.get("api", "base_url", fallback="") or ""
