"""The list's search: what the list and a barrier's page say, with the runs that it has lately taken and launched."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, get_args

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.endings import pushed_by
from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.launches import launches_of
from airflow_provider_xws.airflow_io.database.results import Sightings
from airflow_provider_xws.airflow_io.database.store import read_key, stored_name
from airflow_provider_xws.airflow_io.stores.access import BARRIER_XCOM, REPORT_XCOM
from airflow_provider_xws.airflow_io.tasks import COMPLETIONS_XCOM
from airflow_provider_xws.core.explain.advice import CAUSES
from airflow_provider_xws.core.explain.grid import cells_of
from airflow_provider_xws.core.explain.results import failure_text
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.model.result import LaunchOutcome
from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.stored import codec, receipts
from airflow_provider_xws.core.stored.records import ORDERS, STATE, Orders, Published, Receipt, Receipts, State
from airflow_provider_xws.core.view.receipts import LaunchedRun, job_id_in

_TERM = re.compile(r"(?:job|run) \d+(?!\S)|\S+")
_MOMENT = re.compile(r"\d{4}-\d\d(-\d\d([t ]\d\d((:\d\d)+(\.\d+)?(z|[+-]\d\d:\d\d)?|(?<=t\d\d)))?)?")
_PUNCTUATION = ",.;:()"  # it comes along when words are copied out of a sentence
_LETTER_OR_DIGIT = r"[^\W_]"


def search(session: Session, entries: Sequence[Entry], query: str) -> list[Entry]:
    """Those that have all of its terms. More is read only of those that what is at hand does not match."""
    terms = _TERM.findall(" ".join(word.strip(_PUNCTUATION) or word for word in query.casefold().split()))
    lacking = [terms] * len(entries)
    for read in (_listed, _pushed, _ordered, _claimed, _launched_by_sensors):
        unmatched = [index for index, its in enumerate(lacking) if its]
        said = read(session, [entries[index] for index in unmatched]) if unmatched else ()
        for index, parts in zip(unmatched, said, strict=True):
            text = "\n".join(map(str, filter(None, parts))).casefold()
            lacking[index] = [term for term in lacking[index] if not _has(text, term)]
    return [entry for entry, its in zip(entries, lacking, strict=True) if not its]


def _has(text: str, term: str) -> bool:
    """A word may be the start of a longer one. A number has to be a whole id, and no part of a date or a time."""
    start = rf"(?<!{_LETTER_OR_DIGIT})" if term[0].isalnum() else ""
    if term.rpartition(" ")[2].isdecimal():
        return term in text and bool(re.search(rf"{start}{term}(?!{_LETTER_OR_DIGIT})", _MOMENT.sub(" ", text)))
    return bool(re.search(start + re.escape(term), text))


def _listed(_: Session, entries: Sequence[Entry]) -> Iterator[list[Any]]:
    for entry in entries:
        parts = [entry.name, *entry.dag_ids, entry.sensor and entry.sensor.run_id, entry.view.status, entry.view.note]
        parts += [each.result for each in entry.facts.followed]
        parts += [failure_text(each.failure) for each in entry.facts.failures if each.failure]
        yield [*parts, *(_reported(entry.report) if entry.report else ())]


def _reported(report: Report) -> Iterator[Any]:
    for job in report.jobs:
        yield from (job.label, job.name, _id("job", job.job_id), CAUSES[job.cause], job.text)
        yield job.cause == "mismatch" and "failed"  # as the timeline and the grid call it
        yield bool(report.grid) and job.cause in get_args(TroubleKind) and "unreadable"
    for period in report.periods:
        yield from (period.label, period.state, *period.lines)
    yield from (*report.grid, *cells_of("".join(set("".join(report.grid.values())))))
    yield from (*(group.name for group in report.groups), *report.notices, report.alert_failure)


def _pushed(session: Session, entries: Sequence[Entry]) -> Iterator[list[Any]]:
    """A sensor that has fired shows no report, but its last one still names its jobs."""
    unreported = [entry.sensor for entry in entries if entry.sensor and not entry.jobs]
    xcoms = {key: pushed_by(session, unreported, key) for key in (BARRIER_XCOM, REPORT_XCOM, COMPLETIONS_XCOM)}
    for entry in entries:
        own: dict[str, Any] = {key: each[entry.sensor] for key, each in xcoms.items() if entry.sensor in each}
        parts: list[Any] = []
        with suppress(StateError):
            for job in codec.decode(Published, own.get(REPORT_XCOM)).report.jobs:
                parts += job.label, job.name, _id("job", job.job_id)
        with suppress(AttributeError, TypeError):  # anybody may have edited an XCom
            for each in (*own.get(BARRIER_XCOM, {}).get("jobs", ()), *own.get(COMPLETIONS_XCOM, ())):
                parts += _id("job", each.get("job_id")), each.get("job_name"), _id("run", each.get("run_id"))
        yield parts


def _ordered(session: Session, entries: Sequence[Entry]) -> Iterator[list[Any]]:
    stored = read_key(session, ORDERS, {stored_name(entry) for entry in entries})
    for entry in entries:
        parts: list[Any] = []
        with suppress(StateError):
            for order in codec.decode(Orders, stored.get(stored_name(entry))).orders:
                parts += order.title, order.by, order.reason
        yield parts


def _claimed(session: Session, entries: Sequence[Entry]) -> Iterator[list[Any]]:
    latest = _latest_receipts(session, {stored_name(entry) for entry in entries})
    outcomes = defaultdict[str, list[LaunchOutcome]](list)  # those that no claim has moved into a receipt yet
    for each in Sightings(session, {dag_id for entry in entries for dag_id in entry.dag_ids}).launched:
        outcomes[each.barrier] += [each.outcome] if each.outcome else []
    for entry in entries:
        parts = list(_launches(outcomes[entry.name]))
        for receipt in latest.get(stored_name(entry), ()):
            if receipt.dag_id in ("", *entry.dag_ids):  # the page shows none of a DAG that no longer uses it
                firing = receipt.claim.firing
                parts += receipt.claim.run_id, firing.subject, *_launches(receipt.launches)
                parts += [_id("run", run.run_id) for run in firing.completions]
                parts += ["waived" if each.reason == "waived" else "missing, optional" for each in firing.missing]
        yield parts


def _launched_by_sensors(session: Session, entries: Sequence[Entry]) -> Iterator[list[Any]]:
    """With no cursor, only its DAG run knows what a sensor has launched."""
    for entry in entries:
        if (sensor := entry.sensor) and entry.facts.has_firing and not entry.facts.followed:
            found = launches_of(session, sensor.dag_id, {sensor.run_id: ""}, sensor.task_id)
            yield list(_launches(found.get(sensor.run_id, ())))
        else:
            yield []


def _launches(launches: Iterable[LaunchOutcome | LaunchedRun]) -> Iterator[Any]:
    for each in launches:
        yield from (each.task_id, _id("job", job_id_in(each.url)), _id("run", each.run_id), each.code)
        yield each.outcome if isinstance(each, LaunchedRun) else each.result


def _latest_receipts(session: Session, names: Collection[str]) -> dict[str, list[Receipt]]:
    """By barrier, those in its last two pages. One query reads a page for all that have it."""
    found: dict[str, list[Receipt]] = {}
    pages: defaultdict[str, dict[str, int]] = defaultdict(dict)  # by key and barrier: the page's last sequence number
    for name, value in read_key(session, STATE, names).items():
        with suppress(StateError):
            state = codec.decode(State, value)
            found[name] = [Receipt(0, state.owner or "", claim) for claim in state.kept_claims]
            for end in receipts.page_ends(state.sequence)[:2]:
                pages[receipts.key_of(end)][name] = end
    for key, ends in pages.items():
        for name, value in read_key(session, key, ends).items():
            with suppress(StateError):
                found[name] += receipts.up_to(codec.decode(Receipts, value), ends[name])
    return found


def _id(kind: str, number: object) -> str:
    return f"{kind} {number}" if number else ""
