"""The list's search: names, DAGs, causes, jobs, and the ids of runs that a barrier holds or has lately taken."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.endings import pushed_by
from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.store import read_key, stored_name
from airflow_provider_xws.airflow_io.stores.access import BARRIER_XCOM, REPORT_XCOM
from airflow_provider_xws.airflow_io.tasks import COMPLETIONS_XCOM
from airflow_provider_xws.core.explain.advice import CAUSES
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.stored import codec, receipts
from airflow_provider_xws.core.stored.records import STATE, Claim, Published, Receipts, State

_TIME = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\dZ| \d\d:\d\d)")  # or job 11 would be found at eleven o'clock


def search(session: Session, entries: Sequence[Entry], query: str) -> list[Entry]:
    """Those that have all of its words. A number has to be a whole id."""
    words = query.casefold().split()
    patterns = [re.compile(rf"(?<!\d){word}(?!\d)" if word.isdecimal() else re.escape(word)) for word in words]
    unreported = [entry.sensor for entry in entries if entry.sensor and not entry.jobs]
    xcoms = {key: pushed_by(session, unreported, key) for key in (BARRIER_XCOM, REPORT_XCOM, COMPLETIONS_XCOM)}
    claims = _latest_claims(session, {stored_name(entry) for entry in entries}) if re.search(r"\d{3}", query) else {}

    def text(entry: Entry) -> str:
        sensor = entry.sensor
        pushed = {key: values[sensor] for key, values in xcoms.items() if sensor and sensor in values}
        parts = [
            entry.name,
            *entry.dag_ids,
            sensor and sensor.run_id,
            entry.view.status,
            _TIME.sub("", entry.view.note),
        ]
        parts += [str(each.failure.run_id or "") for each in entry.facts.failures if each.failure]
        parts += [*_reported(entry.report), *_pushed(pushed), *_claimed(claims.get(stored_name(entry), ()))]
        return " ".join(map(str, filter(None, parts))).casefold()

    return [entry for entry in entries for its in [text(entry)] if all(pattern.search(its) for pattern in patterns)]


def _reported(report: Report | None) -> Iterator[Any]:
    for job in report.jobs if report else ():
        yield from (job.label, job.name, job.job_id, CAUSES[job.cause], _TIME.sub("", job.text))
    for period in report.periods if report else ():
        yield from (period.label, *(_TIME.sub("", line) for line in period.lines))


def _pushed(xcoms: dict[str, Any]) -> Iterator[Any]:
    """A sensor that has fired shows no report, but its last one still names its jobs."""
    with suppress(StateError):
        for job in codec.decode(Published, xcoms.get(REPORT_XCOM)).report.jobs:
            yield from (job.label, job.name, job.job_id)
    with suppress(AttributeError, TypeError):  # anybody may have edited an XCom
        for entry in (*xcoms.get(BARRIER_XCOM, {}).get("jobs", ()), *xcoms.get(COMPLETIONS_XCOM, ())):
            yield from map(entry.get, ("job_id", "job_name", "run_id"))


def _latest_claims(session: Session, names: Collection[str]) -> dict[str, list[Claim]]:
    """By barrier, those in its last two pages of receipts. One query reads a page for all that have it."""
    claims: dict[str, list[Claim]] = {}
    pages: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by key and barrier: the page's last sequence number
    for name, value in read_key(session, STATE, names).items():
        with suppress(StateError):
            state = codec.decode(State, value)
            claims[name] = list(state.kept_claims)
            for end in receipts.page_ends(state.sequence)[:2]:
                pages[receipts.key_of(end)][name] = end
    for key, ends in pages.items():
        for name, value in read_key(session, key, ends).items():
            with suppress(StateError):
                claims[name] += (receipt.claim for receipt in receipts.up_to(codec.decode(Receipts, value), ends[name]))
    return claims


def _claimed(claims: Iterable[Claim]) -> Iterator[Any]:
    for claim in claims:
        yield from (claim.run_id, claim.firing.subject, *(run.run_id for run in claim.firing.completions))
