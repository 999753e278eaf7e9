"""A barrier's receipts, joined on reading with what others have written. Only Airflow's database is read."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry, Sensor
from airflow_provider_xws.airflow_io.database.history import barrier_of, sensor_xcoms
from airflow_provider_xws.airflow_io.database.jobs import KnownJob, job_of, known_jobs
from airflow_provider_xws.airflow_io.database.launches import launches_of, with_outcomes
from airflow_provider_xws.airflow_io.database.results import Sightings
from airflow_provider_xws.airflow_io.database.store import BarrierStore
from airflow_provider_xws.airflow_io.database.tables import xcom_value
from airflow_provider_xws.airflow_io.tasks import COMPLETIONS_XCOM, FIRING_ID_XCOM
from airflow_provider_xws.core.arguments.values import moment_ms
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.firing import Completion, Firing, Missing
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.stored.records import Claim, Progress, Receipt, State, Stored
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.view.receipts import FullReceipt, LaunchedRun, LeftOut, UpstreamRun, with_deadlines
from airflow_provider_xws.core.view.subjects import View

PAGE_SIZE = 20


class ReceiptPage(NamedTuple):
    receipts: list[FullReceipt]  # newest first
    number: int  # from 1
    has_older: bool
    jobs: list[KnownJob]


def receipts_of(
    session: Session,
    entry: Entry,
    page: int = 1,
    size: int = PAGE_SIZE,
    subject: str | None = None,
    *,
    among: Callable[[Firing], bool] | None = None,
    former_dags: bool = False,
) -> ReceiptPage:
    """One page of the last 500, or of those among them that are for one period or group, or that `among` accepts.

    Those of a DAG that no longer uses the barrier need `former_dags`, since its readers may be other people.
    """
    barrier, stored = barrier_of(session, entry), Stored()
    if entry.sensor and barrier.window:
        found = _from_xcoms(session, entry.sensor, barrier)
    else:
        store = BarrierStore(session, entry)
        stored = store.stored()
        found = claimed(store, stored.state or stored.arming, entry)
    state = current.state_in_force(stored)
    barrier = current.located(barrier, state.arming if state else None)
    jobs = known_jobs(session, entry, barrier)
    shown = (each for each in islice(found, MOST_RECEIPTS) if former_dags or each.dag_id in entry.dag_ids)
    shown = (each for each in shown if among is None or among(each.claim.firing))
    wanted = (pair for pair in _with_successors(shown) if subject in (None, pair[0].claim.firing.subject))
    start = min((page - 1) * size, MOST_RECEIPTS)
    pairs = list(islice(wanted, start + min(size, MOST_RECEIPTS) + 1))
    on_page, has_older = pairs[start : start + size], len(pairs) > start + size
    # A period's deadlines go by all of its firings, and some may be on other pages.
    refired = {each.claim.firing.period for each, successor in on_page if successor or each.claim.firing.again} - {""}
    others = (
        [pair for pair in (*pairs[:start], *pairs[start + size :], *wanted) if pair[0].claim.firing.period in refired]
        if refired
        else []
    )

    progress = current.progress_from(state, stored.progress) if state else None
    if state and entry.facts.followed and not entry.has_left and current.fits(barrier, state):
        progress = effect.reconsidered(barrier, state, stored.progress, stored)
    view = View(barrier, progress, entry.report, entry.at_ms)
    read = [*on_page, *others]
    receipts = [_full(receipt, successor, jobs, view) for receipt, successor in read]
    receipts = _with_results(session, entry, stored, progress, [receipt for receipt, _ in read], receipts)
    by_period = defaultdict(list)
    for _, full in sorted(zip(read, receipts, strict=True), key=lambda each: each[0][0].sequence):
        by_period[full.period].append(full)
    judged = [
        with_deadlines(each, by_period[each.period] if state else [each], entry.at_ms) if each.period else each
        for each in receipts[: len(on_page)]
    ]
    return ReceiptPage(judged, page, has_older, jobs)


def _with_results(
    session: Session,
    entry: Entry,
    stored: Stored,
    progress: Progress | None,
    receipts: Sequence[Receipt],
    full: Sequence[FullReceipt],
) -> list[FullReceipt]:
    launches = _launches(session, entry, receipts)
    full = [each._replace(launches=launches.get((each.dag_id, each.run_id))) for each in full]
    if progress is None:
        return full
    sightings = Sightings(session, {receipt.dag_id for receipt in receipts})
    sightings.read_runs([(receipt.dag_id, receipt.claim.run_id) for receipt in receipts])
    in_cursor = {each.sequence: each for each in progress.cursor.followed}

    def with_result(receipt: Receipt, shown: FullReceipt) -> FullReceipt:
        if receipt.followed is None:  # from before format 4
            launch_ids = tuple(launch.task_id for launch in shown.launches or ())
            known = Followed(0, shown.firing_id, shown.subject, shown.dag_id, shown.run_id, "", launch_ids, 0)
            return shown._replace(followed=sightings.as_seen(known, ()) if sightings.has_run(known) else None)
        firing = sightings.as_seen(
            in_cursor.get(receipt.sequence, receipt.followed), stored.orders.orders, receipt.launches
        )
        outcomes = sightings.outcomes(firing, receipt.launches)
        return shown._replace(
            followed=firing._replace(is_replaced=True) if shown.replaced_by and firing.is_period else firing,
            dropped_by=next(
                (o for o in stored.orders.orders[::-1] if o.dismisses and o.after == shown.firing_id), None
            ),
            launches=with_outcomes(shown.launches, firing, outcomes),
            launched_ms=min((each.started_ms for each in outcomes if each.started_ms), default=None),
        )

    return list(map(with_result, receipts, full))


def claimed(store: BarrierStore, state: State | None, entry: Entry) -> Iterator[Receipt]:
    """Newest first. The state may still have claims from a release that wrote no receipts."""
    if state is None:
        return
    seen = set()
    for receipt in store.receipts(state.sequence):
        seen.add(receipt.claim[:2])
        yield receipt
    for claim in reversed(state.kept_claims):
        if claim[:2] not in seen:
            yield Receipt(0, state.owner or entry.dag_ids[0], claim)


def _with_successors(receipts: Iterator[Receipt]) -> Iterator[tuple[Receipt, Claim | None]]:
    later: dict[str, Claim] = {}
    for receipt in receipts:
        subject = receipt.claim.firing.subject
        yield receipt, later.get(subject) if subject else None
        later[subject] = receipt.claim


def _launches(
    session: Session, entry: Entry, receipts: Sequence[Receipt]
) -> dict[tuple[str, str], tuple[LaunchedRun, ...]]:
    launches: dict[tuple[str, str], tuple[LaunchedRun, ...]] = {}
    for dag_id in {receipt.dag_id for receipt in receipts}:
        firing_ids = {each.claim.run_id: each.claim.firing_id for each in receipts if each.dag_id == dag_id}
        found = launches_of(session, dag_id, firing_ids, entry.sensor.task_id if entry.sensor else None)
        launches |= {(dag_id, run_id): each for run_id, each in found.items()}
    return launches


def _full(
    receipt: Receipt,
    successor: Claim | None,
    jobs: Sequence[KnownJob],
    view: View,
) -> FullReceipt:
    claim, firing = receipt.claim, receipt.claim.firing
    if successor:  # a redo with the very same runs outdates nothing
        known = {each[:4] for each in firing.completions}
        since_ms = min((each.end_ms for each in successor.firing.completions if each[:4] not in known), default=None)
    else:
        since_ms = view.outdated_since_ms(firing.period)
    return FullReceipt(
        firing_id=claim.firing_id,
        period=firing.period,
        group=firing.group,
        closed_ms=firing.closed_ms,
        due_ms=receipt.due_ms,
        dag_id=receipt.dag_id,
        run_id=claim.run_id,
        runs=tuple(_runs(firing, jobs)),
        missing=tuple(_left_out(firing, each, jobs) for each in firing.missing),
        orders=firing.orders,
        again=firing.again,
        launches=None,
        finish_by_ms=receipt.finish_by_ms,
        is_outdated=since_ms is not None if successor else view.is_outdated(claim),
        outdated_ms=since_ms,
        replaced_by=successor.run_id if successor else "",
    )


def _runs(firing: Firing, jobs: Sequence[KnownJob]) -> Iterator[UpstreamRun]:
    positions = [job.position for job in jobs if all(each.target != job.target.key for each in firing.missing)]
    for index, run in enumerate(firing.completions):
        job = job_of(jobs, run, positions[index] if len(positions) == len(firing.completions) else None)
        neighbour = job or next((each for each in jobs if each.target.workspace_id == run.workspace_id), None)
        url = neighbour.link_to(run) if neighbour else ""
        yield UpstreamRun(job.name if job else f"job {run.job_id}", job.position if job else None, run, url)


def _left_out(firing: Firing, missing: Missing, jobs: Sequence[KnownJob]) -> LeftOut:
    alike = [job for job in jobs if missing.job_id in (str(job.job_id), job.target.job)]
    alike = [job for job in alike if job.target.entry == missing.entry] or alike
    job = next((job for job in jobs if job.target.key == missing.target), alike[0] if len(alike) == 1 else None)
    waiver = next((order for order in firing.orders if order.waives(missing.target, missing.slot)), None)
    name = job.name if job else f"job {one_line(missing.job_id)}"
    return LeftOut(name, job.position if job else None, missing.slot, missing.reason, waiver)


def _from_xcoms(session: Session, sensor: Sensor, barrier: Barrier) -> Iterator[Receipt]:
    """A sensor with `since` or `for_date` has no claims, so its XComs are all that there is.

    A firing with one that cannot be read is left out, since a part of it would mislead.
    """

    def by_run(key: str) -> dict[str, Any]:
        return {row.run_id: row for row in session.execute(sensor_xcoms(sensor, key).limit(MOST_RECEIPTS))}

    rows = {key: by_run(key) for key in (FIRING_ID_XCOM, "period", "group", "missing")}
    for run_id, row in by_run(COMPLETIONS_XCOM).items():
        pushed = {key: xcom_value(each[run_id]) for key, each in rows.items() if run_id in each}
        try:
            firing = Firing(
                completions=tuple(map(_completion, xcom_value(row))),
                group=pushed.get("group", ""),
                period=pushed.get("period", ""),
                missing=tuple(map(_missing, pushed.get("missing", ()))),
            )
        except (AttributeError, KeyError, TypeError, ValueError):  # it is unreadable, or was edited by hand
            continue
        if firing.completions and all(value is not None for value in pushed.values()):
            claim = Claim(run_id, 0, pushed.get(FIRING_ID_XCOM, ""), firing)
            yield Receipt(0, sensor.dag_id, claim, barrier.due_ms(firing.period))


def _completion(native: dict[str, str]) -> Completion:
    return Completion(
        end_ms=moment_ms("completion_time", native["completion_time"]),
        run_id=int(native["run_id"]),
        job_id=int(native["job_id"]),
        workspace_id=native["workspace_id"],
        code=native["termination_code"],
        task_key=native.get("task_key"),
        slot=native.get("period", ""),
        entry=native.get("entry", ""),
    )


def _missing(native: dict[str, Any]) -> Missing:
    slot, entry = native.get("period", ""), native.get("entry", "")
    return Missing(native["workspace_id"], native["job_id"], slot, "", native["reason"], entry)
