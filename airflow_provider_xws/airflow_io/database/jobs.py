"""A barrier's jobs as people know them: their names, and links to their runs. No workspace is asked."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from airflow.models.connection import Connection
from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.history import sensor_xcoms
from airflow_provider_xws.airflow_io.database.tables import xcom_value
from airflow_provider_xws.airflow_io.stores.access import REPORT_XCOM
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.model.firing import Completion
from airflow_provider_xws.core.model.report import JobReport
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Published
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.jobs_api.errors import LoginError
from airflow_provider_xws.jobs_api.route import workspace_url

_REPORTS_SEARCHED = 5


class KnownJob(NamedTuple):
    position: int  # in the barrier's `jobs`
    target: Target
    job_id: int | None
    name: str  # "job 11" until its name has been read
    workspace_url: str  # empty if it is not known here

    def link_to(self, run: Completion) -> str:
        return self.workspace_url and f"{self.workspace_url}/?o={run.workspace_id}#job/{run.job_id}/run/{run.run_id}"

    def may_have_run(self, run: Completion) -> bool:
        is_its_workspace = self.target.workspace_id in (None, run.workspace_id)
        return is_its_workspace and self.job_id in (None, run.job_id) and self.target.task_key == run.task_key


def known_jobs(session: Session, entry: Entry, barrier: Barrier) -> list[KnownJob]:
    reported = {job.label: job for job in job_reports(session, entry)}
    urls = workspace_urls(session, {target.conn_id for target in barrier.targets})
    for target in barrier.targets:  # a secrets backend is not asked, but a reported link shows the host too
        if not urls[target.conn_id] and (job := reported.get(target.label)):
            urls[target.conn_id] = _url_of(job.url)
    return [
        _known(position, target, reported.get(target.label), urls[target.conn_id])
        for position, target in enumerate(barrier.targets)
    ]


def job_reports(session: Session, entry: Entry) -> list[JobReport]:
    """Of the jobs that have been read. A sensor that has fired, or has only just begun, has those of earlier waits."""
    if entry.jobs and all(job.job_id for job in entry.jobs):
        return list(entry.jobs)
    jobs = [*entry.jobs, *_earlier_reports(session, entry)]
    return list({job.label: job for job in reversed(jobs) if job.job_id or job.name}.values())


def job_of(jobs: Sequence[KnownJob], run: Completion, position: int | None) -> KnownJob | None:
    """None if the barrier no longer has that job. `position` is where the run stood in its firing, if that tells."""
    fitting = [job for job in jobs if job.target.key == run.target] if run.target else []
    fitting = fitting or [job for job in jobs if job.may_have_run(run)]
    fitting = [job for job in fitting if job.job_id] or fitting
    fitting = [job for job in fitting if job.target.entry == run.entry] or fitting
    return fitting[0] if len(fitting) == 1 else next((job for job in fitting if job.position == position), None)


def _known(position: int, target: Target, reported: JobReport | None, url: str) -> KnownJob:
    if isinstance(target.job, str):
        return KnownJob(
            position, target, reported.job_id if reported else None, target.with_entry(one_line(target.job)), url
        )
    return KnownJob(
        position, target, target.job, target.with_entry((reported and reported.name) or f"job {target.job}"), url
    )


def _earlier_reports(session: Session, entry: Entry) -> Iterator[JobReport]:
    rows = session.execute(sensor_xcoms(entry.sensor, REPORT_XCOM).limit(_REPORTS_SEARCHED)) if entry.sensor else ()
    for row in rows:
        with suppress(StateError):
            yield from codec.decode(Published, xcom_value(row)).report.jobs


def workspace_urls(session: Session, conn_ids: Collection[str]) -> dict[str, str]:
    """From the environment or the database, in Airflow's order. The password and the extra are left alone."""
    query = select(Connection.conn_id, Connection.host, Connection.schema, Connection.port)
    stored = {row[0]: _url_of(*row[1:]) for row in session.execute(query.where(Connection.conn_id.in_(conn_ids)))}
    given = {conn_id: os.environ.get(f"AIRFLOW_CONN_{conn_id.upper()}", "").strip() for conn_id in conn_ids}
    return {conn_id: _url_in(text) if text else stored.get(conn_id, "") for conn_id, text in given.items()}


def _url_in(text: str) -> str:
    """A connection as JSON or as a URI."""
    try:
        fields = json.loads(text) if text.startswith("{") else vars(Connection(uri=text))
        return _url_of(fields.get("host"), fields.get("schema"), int(fields.get("port") or 0))
    except Exception:  # Airflow has several errors for a malformed URI, and their text can quote it
        return ""


def _url_of(host: str | None, scheme: str | None = None, port: int | None = None) -> str:
    try:
        return workspace_url((host or "").strip(), (scheme or "").strip(), port)
    except LoginError:
        return ""
