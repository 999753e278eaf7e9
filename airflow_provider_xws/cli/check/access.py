"""Whether each connection, identity, metastore and job is as the barriers and launches need it. It only reads."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from airflow_provider_xws.cli.check import daily
from airflow_provider_xws.cli.check.findings import Finding, Result
from airflow_provider_xws.cli.check.parameters import parameters_used, remarks_on, strangers
from airflow_provider_xws.cli.subjects import BarrierTask, LaunchTask, Name, Subjects
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.runs import PAGE_SIZE, Job, Run, TroubleKind
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import iso
from airflow_provider_xws.jobs_api.errors import ApiError, ForbiddenError, UnavailableError
from airflow_provider_xws.jobs_api.identity import Identity
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription


async def check_access(
    pollers: Pollers, subjects: Subjects, conn_ids: Sequence[str], tell: Callable[[str], None]
) -> list[Finding]:
    tell(f"Logging in through {len(conn_ids)} connections")
    logins = await asyncio.gather(*(_connection(pollers, conn_id) for conn_id in conn_ids))
    findings = [finding for finding, _ in logins]
    identities = {conn_id: identity for conn_id, (_, identity) in zip(conn_ids, logins, strict=True) if identity}
    tell(f"Reading the jobs of {len(subjects.waiters)} barriers and {len(subjects.launchers)} launches")
    # All at once, so that barriers on the same job share its read. The rate limits pace them.
    barriers = (_upstreams(pollers, waiter, identities) for waiter in subjects.waiters)
    launches = (_downstream(pollers, launcher, subjects.waiters, identities) for launcher in subjects.launchers)
    return [*findings, *chain(*await asyncio.gather(*barriers, *launches))]


async def _connection(pollers: Pollers, conn_id: str) -> tuple[Finding, Identity | None]:
    subject = f"connection {conn_id!r}"
    try:
        client = await pollers.client(conn_id)
        identity = await client.identify()
    except ApiError as error:
        return Finding(_result(error.kind), None, subject, str(error)), None
    try:
        metastore = f", with metastore {one_line(await client.metastore_id())}"
    except (ForbiddenError, UnavailableError):
        metastore = ""  # it matters only under require_same_metastore, which reads it again
    except ApiError:
        metastore = ", with no metastore"
    who = f" as {identity.label}" if identity.user_name else ""
    detail = f"logs in{who} to workspace {identity.workspace_id}{metastore}."
    return Finding("ok", None, subject, detail), identity


async def _upstreams(pollers: Pollers, waiter: BarrierTask, identities: Mapping[str, Identity]) -> list[Finding]:
    """The very read on which the barrier would arm, of those jobs whose connection works."""
    barrier = waiter.arguments.barrier()
    targets = tuple(target for target in barrier.targets if target.conn_id in identities)
    findings = {target: _behind_connection(waiter.name, target.label) for target in barrier.targets}
    jobs: dict[Target, Job] = {}
    latest: dict[Target, list[Run]] = {}  # newest first
    if targets:
        async with Subscription(pollers, replace(barrier, targets=targets)) as subscription:
            present = await subscription.evaluate_present()
        for target, snapshot in zip(targets, present.snapshots, strict=True):
            if trouble := snapshot.trouble:
                findings[target] = Finding(_result(trouble.kind), waiter.name, target.label, trouble.message)
            elif job := snapshot.job:
                runs = sorted((*snapshot.ended, *snapshot.active), key=lambda run: -run.start_ms)
                jobs[target], latest[target] = job, runs[:PAGE_SIZE]
                last = snapshot.ended[-1] if snapshot.ended else None
                detail = f"{one_line(job.name, 60)!r} can be read. "
                detail += f"Its last run ended {last.code} at {iso(last.end_ms)}." if last else "No run has ended yet."
                detail += f" Its {one_line(job.started_by, 80)} is paused." if job.paused else ""
                findings[target] = Finding("warning" if job.paused else "ok", waiter.name, target.label, detail)
    remarks = await _parameters(pollers, waiter, barrier, jobs, latest)
    if (
        daily.pairs_by_order(waiter)
        and len(jobs) == len(barrier.targets)
        and await _all_run_daily(pollers, jobs, latest)
    ):
        remarks.append(Finding("warning", waiter.name, "arguments", daily.ADVICE))
    return [*findings.values(), *remarks]


async def _all_run_daily(pollers: Pollers, jobs: Mapping[Target, Job], latest: Mapping[Target, Sequence[Run]]) -> bool:
    try:
        for target, job in jobs.items():
            client = await pollers.client(target.conn_id)
            if daily.is_daily_schedule((await client.job_settings(job.job_id)).schedule):
                continue
            if not daily.are_daily([run for run in latest[target] if target.filter.takes_parameters(run)]):
                return False
    except ApiError:  # it is only advice, and each job was read a moment ago
        return False
    return True


async def _parameters(
    pollers: Pollers,
    waiter: BarrierTask,
    barrier: Barrier,
    jobs: Mapping[Target, Job],
    latest: Mapping[Target, list[Run]],
) -> list[Finding]:
    async def check(target: Target, templated: Sequence[str]) -> list[Finding]:
        used = parameters_used(barrier, target, templated)
        if target not in jobs or not (used or target.dating):
            return []
        try:
            client = await pollers.client(target.conn_id)
            declared = await client.declared_parameters(jobs[target].job_id) if used else set()
        except ApiError as error:
            return [Finding(_result(error.kind), waiter.name, target.label, str(error))]
        remarks = remarks_on(barrier, target, used, declared, latest[target])
        return [Finding(result, waiter.name, target.label, detail) for result, detail in remarks]

    found = await asyncio.gather(*map(check, barrier.targets, waiter.templated or [()] * len(barrier.targets)))
    doubt = strangers(barrier, latest)
    return [*chain(*found), *([Finding("warning", waiter.name, "arguments", doubt)] if doubt else [])]


async def _downstream(
    pollers: Pollers, launcher: LaunchTask, waiters: Sequence[BarrierTask], identities: Mapping[str, Identity]
) -> list[Finding]:
    label = Target(launcher.conn_id, launcher.job).label
    if launcher.conn_id not in identities:
        return [_behind_connection(launcher.name, label)]
    grant = f"To launch it, {identities[launcher.conn_id].label} needs CAN MANAGE RUN"
    try:
        client = await pollers.client(launcher.conn_id)
        job = await client.job(launcher.job)
        fault = launcher.dates and launcher.dates.fault(
            await client.job_settings(job.job_id), launcher.own_parameters or ()
        )
    except ApiError as error:
        detail = f"{error} {grant}." if isinstance(error, ForbiddenError) else str(error)
        return [Finding(_result(error.kind), launcher.name, label, detail)]
    readers = {t.conn_id for w in waiters if w.name.dotted in launcher.waiters for t in w.arguments.barrier().targets}
    doubts = _doubts(job, {conn_id: identity for conn_id, identity in identities.items() if conn_id in readers})
    detail = f"{one_line(job.name, 60)!r} can be read. {grant}, which no read can confirm."
    if fault and launcher.own_parameters is None:
        first = Finding(
            "unchecked", launcher.name, label, f"Only a DAG run knows its job parameters. Without them: {fault}"
        )
    else:
        first = Finding("failed" if fault else "ok", launcher.name, label, fault or detail)
    return [first, *(Finding("warning", launcher.name, label, doubt) for doubt in doubts)]


def _doubts(job: Job, readers: Mapping[str, Identity]) -> Iterator[str]:
    if "job completion trigger" in job.started_by and not job.paused:
        yield "it still has a job completion trigger of its own, so it may run twice. Pause that trigger."
    for conn_id, identity in readers.items():
        if job.run_as and identity.user_name and identity.user_name.casefold() != job.run_as.casefold():
            yield (
                f"it runs as {job.run_as!r}, but connection {conn_id!r} reads its upstreams as {identity.user_name!r}. "
                "The native trigger would read them as the former. To keep that rule, give the connection its login."
            )


def _behind_connection(name: Name, label: str) -> Finding:
    return Finding("unchecked", name, label, "its connection has to work first.")


def _result(kind: TroubleKind) -> Result:
    return "unreachable" if kind == "unreachable" else "failed"
