"""The page's routes. All need Airflow's login, and show a barrier only to those who may read all of its DAGs."""

import asyncio
from collections import Counter
from math import ceil
from pathlib import Path
from typing import Annotated, Literal

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from fastapi import Depends, FastAPI, Request
from fastapi.responses import FileResponse, Response
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import STATUSES, Entry
from airflow_provider_xws.airflow_io.database.history import history_of
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.receipts import receipts_of
from airflow_provider_xws.airflow_io.database.tables import database
from airflow_provider_xws.core.errors import XwsError
from airflow_provider_xws.ui.logins import timeline_pollers
from airflow_provider_xws.ui.rendering import render
from airflow_provider_xws.ui.timeline import SPANS, Axis, fitting_span, read_lanes

PAGE_SIZE = 50

app = FastAPI(dependencies=[Depends(get_user)], openapi_url=None)


class NoSuchBarrierError(Exception):
    """It does not exist, or the user may not know that it does."""


@app.exception_handler(NoSuchBarrierError)
def not_found(request: Request, error: NoSuchBarrierError) -> Response:
    return render("missing.html", 404)


def _visible(session: Session, user: GetUserDep, name: str | None = None) -> list[Entry]:
    readable = get_auth_manager().get_authorized_dag_ids(user=user, method="GET")
    return [entry for entry in list_barriers(session, name) if readable.issuperset(entry.dag_ids)]


def _chosen(user: GetUserDep, name: str, run: str | None = None) -> Entry:
    """A link to a sensor outlives its DAG run: it then leads to the run that waits now."""
    with database() as session:
        entries = _visible(session, user, name)
    if not entries:
        raise NoSuchBarrierError
    return next((entry for entry in entries if (entry.sensor and entry.sensor.run_id) == run), entries[0])


Chosen = Annotated[Entry, Depends(_chosen)]


@app.get("/")
def barriers(user: GetUserDep, q: str = "", status: str = "", page: int = 1) -> Response:
    with database() as session:
        entries = _visible(session, user)
    found = [entry for entry in entries if entry.mentions(q.split())] if q else entries
    counts = Counter(entry.status for entry in found)
    chosen = [entry for entry in found if entry.status == status] if status else found
    pages = max(ceil(len(chosen) / PAGE_SIZE), 1)
    page = min(max(page, 1), pages)
    return render(
        "list.html",
        entries=chosen[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
        counts={each: counts[each] for each in STATUSES if counts[each] or each == status},
        any_exist=bool(entries),
        q=q,
        status=status,
        page=page,
        pages=pages,
    )


@app.get("/barrier")
def barrier(entry: Chosen, span: str = "") -> Response:
    """The diagnosis comes from the database and shows at once. The page then fetches its timeline."""
    return render("barrier.html", entry=entry, span=span)


@app.get("/timeline")
def timeline(entry: Chosen, span: str = "") -> Response:
    try:
        pollers = timeline_pollers()
        with database() as session:
            spec, armed_ms = history_of(session, entry)
            firings = receipts_of(session, entry, size=200).receipts
        began_ms = firings[0].closed_ms if firings and not spec.window else armed_ms
        span = span if span in SPANS else fitting_span(entry.at_ms, entry.opened_ms, began_ms)
        axis = Axis(entry.at_ms - SPANS[span].length_ms, entry.at_ms, SPANS[span].tick_ms)
        lanes = asyncio.run(read_lanes(pollers, spec, axis.from_ms))
    except XwsError as error:
        return render("timeline.html", error=error)
    shown = {"lanes": lanes, "axis": axis, "armed_ms": armed_ms, "window": spec.window, "firings": firings}
    return render("timeline.html", error=None, entry=entry, span=span, spans=SPANS, **shown)


@app.get("/page.{suffix}")
def static(suffix: Literal["css", "js"]) -> Response:
    return FileResponse(Path(__file__).parent / "static" / f"page.{suffix}", headers={"Cache-Control": "no-cache"})
