"""Adds to the barriers on show which others they wait for, and which they hold up."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.jobs import workspace_urls
from airflow_provider_xws.airflow_io.database.launched_jobs import launched_jobs
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.core.view.chains import Chains, Member


def with_chains(
    session: Session,
    entries: Sequence[Entry],
    everything: list[Entry] | None = None,
    visible: Callable[[list[Entry]], list[Entry]] = list,
) -> list[Entry]:
    """`everything` is the whole list, if that is at hand. No barrier is named that `visible` leaves out."""
    everything = list_barriers(session) if everything is None else everything
    launches, shown = launched_jobs(session, everything), {entry.name for entry in visible(everything)}
    members = [Member(e.name, e.view, e.jobs, launches.get(e.name, ()), e.name in shown) for e in everything]
    conn_ids = {job.conn_id for member in members for job in member.jobs}
    conn_ids |= {job.conn_id for member in members for job in member.launches}
    chains = Chains(members, workspace_urls(session, conn_ids))
    return [
        entry
        if entry.is_past
        else replace(entry, chains=chains.upstream(entry.name, entry.jobs), holds_up=chains.downstream(entry.name))
        for entry in entries
    ]
