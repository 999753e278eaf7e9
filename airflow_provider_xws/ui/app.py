"""The page's routes. All need Airflow's login, and show a barrier only to those who may read all of its DAGs."""

import asyncio
import time
from collections import Counter
from functools import partial
from math import ceil
from pathlib import Path
from typing import Literal

from airflow.api_fastapi.core_api.security import GetUserDep, get_user
from airflow.models.asset import AssetModel
from fastapi import Depends, FastAPI, Request
from fastapi.responses import FileResponse, Response
from sqlalchemy import String, cast, select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.chains import with_chains
from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.history import history_of
from airflow_provider_xws.airflow_io.database.listing import as_in_run, list_barriers
from airflow_provider_xws.airflow_io.database.receipts import receipts_of
from airflow_provider_xws.airflow_io.database.tables import database
from airflow_provider_xws.core.model.errors import StateError, XwsError
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.core.view.status import STATUSES
from airflow_provider_xws.ui import errors, stepping_in
from airflow_provider_xws.ui.access import Chosen, may_order, visible
from airflow_provider_xws.ui.api import api
from airflow_provider_xws.ui.clock import Clock, zone_of
from airflow_provider_xws.ui.logins import timeline_pollers
from airflow_provider_xws.ui.rendering import render
from airflow_provider_xws.ui.search import search
from airflow_provider_xws.ui.stored import details_of, taken_in
from airflow_provider_xws.ui.timeline import MAX_FIRINGS, SPANS, Axis, fitting_span, read_rows

PAGE_SIZE = 50

app = FastAPI(dependencies=[Depends(get_user)], exception_handlers=errors.HANDLERS, openapi_url=None)
app.include_router(stepping_in.router)
app.mount("/api", api)


@app.get("/")
def barriers(
    request: Request,
    user: GetUserDep,
    q: str = "",
    status: str = "",
    page: int = 1,
    dag: str = "",
    run: str = "",
    task: str = "",
    asset: int | None = None,
) -> Response:
    """The last four are for the tabs on Airflow's own screens."""
    run = run.replace(" ", "+") if dag else ""  # not every Airflow escapes the offset in a DAG run's id
    with database() as session:
        entries = everything = list_barriers(session)
        if run and "\0" not in dag + run:  # PostgreSQL takes no NUL
            entries = as_in_run(session, entries, dag, run)
        entries = _within(session, visible(user, entries), dag, task, asset)
        found = search(session, entries, q) if q.strip() else entries
        taken = [(entry, taken_in(session, entry, run)) for entry in found[:PAGE_SIZE]] if run else []
        chosen = [entry for entry in found if entry.view.status == status] if status else found
        pages = max(ceil(len(chosen) / PAGE_SIZE), 1)
        page = min(max(page, 1), pages)
        shown = chosen[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        shown = with_chains(session, shown, everything, partial(visible, user))
    scope = {"dag": dag, "run": run, "task": task, "asset": asset}
    counts = Counter(entry.view.status for entry in found)
    return render(
        "list.html",
        entries=shown,
        counts={each: counts[each] for each in STATUSES if counts[each] or each == status},
        clock=Clock(zone_of(request), round(time.time() * SECOND)),
        taken=taken,
        any_exist=bool(entries),
        scope={name: value for name, value in scope.items() if value},
        q=q,
        status=status,
        page=page,
        pages=pages,
    )


def _within(session: Session, entries: list[Entry], dag: str, task: str, asset: int | None) -> list[Entry]:
    """A task that is no sensor, such as a claim or a launch, gets all of its DAG's."""
    if asset:
        name = session.scalar(select(AssetModel.name).where(cast(AssetModel.id, String) == str(asset)))
        return [entry for entry in entries if entry.name == name and not entry.sensor]
    entries = [entry for entry in entries if not dag or dag in entry.dag_ids]
    return [entry for entry in entries if entry.sensor and entry.sensor.task_id == task] or entries


@app.get("/barrier")
def barrier(
    request: Request, user: GetUserDep, chosen: Chosen, span: str = "", page: int = 1, period: str = "", to: str = ""
) -> Response:
    """All of it comes from the database and shows at once. The page then fetches its timeline."""
    details, fault = None, ""
    with database() as session:
        [entry] = with_chains(session, [chosen.entry], visible=partial(visible, user))
        try:
            details = details_of(session, entry, page, period, to)
        except StateError as error:
            fault = str(error)
    return render(
        "barrier.html",
        entry=entry,
        other_run=chosen.other_run,
        details=details,
        fault=fault,
        clock=Clock(zone_of(request, details.barrier if details else None), entry.at_ms),
        has_buttons=bool(details and details.takes_orders and may_order(user, entry)),
        view={"span": span, "page": page if page > 1 else None, "period": period, "to": to},
    )


@app.get("/timeline")
def timeline(request: Request, chosen: Chosen, span: str = "", period: str = "", to: str = "") -> Response:
    """The last two only go into its links."""
    entry = chosen.entry
    try:
        pollers = timeline_pollers()
        with database() as session:
            spec, armed_ms = history_of(session, entry)
            firings = receipts_of(session, entry, size=MAX_FIRINGS).receipts
        began_ms = firings[0].closed_ms if firings and not spec.window else armed_ms
        span = span if span in SPANS else fitting_span(entry.at_ms, entry.opened_ms, began_ms)
        clock = Clock(zone_of(request, spec), entry.at_ms)
        axis = Axis(entry.at_ms - SPANS[span].length_ms, entry.at_ms, SPANS[span].tick_ms, clock.zone)
        rows = asyncio.run(read_rows(pollers, spec, axis.from_ms))
    except XwsError as error:
        return render("timeline.html", error=error)
    window = spec.window if spec.window and not spec.window.period else None
    shown = {"rows": rows, "axis": axis, "window": window, "firings": firings, "clock": clock, "spans": SPANS}
    view = {"span": span, "period": period, "to": to}
    armed_ms = None if spec.window and not window else armed_ms
    return render("timeline.html", error=None, entry=entry, view=view, armed_ms=armed_ms, **shown)


@app.get("/page.{suffix}")
def static(suffix: Literal["css", "js"]) -> Response:
    return FileResponse(Path(__file__).parent / "static" / f"page.{suffix}", headers={"Cache-Control": "no-cache"})
