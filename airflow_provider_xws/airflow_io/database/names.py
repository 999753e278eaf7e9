"""Finds a barrier by any name that a command prints: an asset's name, DAG/TASK or DAG.TASK."""

import re
import time
from dataclasses import replace

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import NAME_HELP, Entry, Sensor, latest_of
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.store import BarrierStore
from airflow_provider_xws.airflow_io.database.tables import inlet_tasks
from airflow_provider_xws.airflow_io.state_assets import BARRIER_URI
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import listed, nearest, one_line
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.core.view.status import Facts, barrier_view


def find(session: Session, typed: str) -> list[Entry]:
    """A sensor has an entry for each DAG run in which it waits."""
    text = typed.strip()
    if entries := list_barriers(session, text):
        return entries
    claims = {f"{dag_id}/{task_id}": asset for asset, dag_id, task_id in inlet_tasks(session, BARRIER_URI)}
    # Either id may have dots of its own.
    paths = [f"{text[: dot.start()]}/{text[dot.end() :]}" for dot in re.finditer(r"\.", text)]
    names = {*paths, *(claims[path] for path in (text, *paths) if path in claims)}
    found = {name: entries for name in sorted(names) if (entries := list_barriers(session, name))}
    if len(found) > 1:
        raise ArgumentError(f"{text!r} names {len(found)} barriers: {listed([*map(repr, found)])}. Give one of them.")
    if found:
        return next(iter(found.values()))
    known = {entry.name: entry.name for entry in list_barriers(session)}
    known |= {path: asset for path, asset in claims.items() if asset in known}
    hint = f"The nearest is {known[nearest(one_line(text), known)]!r}." if known else "Airflow's database has none."
    raise ArgumentError(f"There is no barrier {one_line(text)!r}: give {NAME_HELP}. {hint}")


def find_one(session: Session, typed: str) -> list[Entry]:
    """For a command that must not mistake one barrier for another."""
    entries = find(session, typed)
    if len({entry.kind for entry in entries}) > 1:
        raise ArgumentError(f"{typed!r} names both an asset and a sensor. Rename the asset.")
    return entries


def find_for_history(session: Session, typed: str) -> Entry:
    """Receipts outlast a barrier's place in its DAG, and all of its DAG runs."""
    try:
        return latest_of(find_one(session, typed))
    except ArgumentError:
        if entry := _departed(session, typed.strip()):
            return entry
        raise


def _departed(session: Session, name: str) -> Entry | None:
    dag_id, _, task_id = name.partition("/")
    for sensor in (None, Sensor(dag_id, task_id, "", -1, None, None, None, 0)):
        facts, now_ms = Facts(None), round(time.time() * SECOND)
        entry = Entry(name, (), sensor, now_ms, facts, barrier_view(facts, now_ms), has_left=True)
        if (state := BarrierStore(session, entry).stored().state) and state.owner:
            return replace(entry, dag_ids=(state.owner,))
    return None
