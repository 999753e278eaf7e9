"""The endpoints that change nothing."""

import heapq
from collections.abc import Iterator
from itertools import islice
from zlib import crc32

from .call import Call
from .index import History, Key
from .messages import ApiError, Json, page_token
from .payloads import cut_arrays, job_payload, output_payload, run_payload, sparse
from .runs import Run

WAITING_STATES = ("BLOCKED", "WAITING", "WAITING_FOR_RETRY")
END_OF_TIME = 2**63


def list_runs(call: Call) -> Json:
    arguments, workspace = call.arguments, call.workspace
    limit = arguments.limit(25)
    start, offset = arguments.page_position(2), max(0, arguments.number("offset") or 0)
    below: Key = (start[0], start[1]) if start else (END_OF_TIME, 0)
    if workspace.quirks.short_pages:
        limit = workspace.page_rng.randint(0, limit)
    offset = 0 if start else offset
    found = list(islice(_matching_runs(call, below), offset, offset + limit + 1))
    token = None
    if len(found) > limit:
        start_ms, run_id = found.pop().key
        token = page_token(start_ms, run_id + 1)
    runs = [run_payload(run, tasks=arguments.flag("expand_tasks")) for run in found]
    for run in runs:
        if call.version == "2.2" and cut_arrays(run):
            run["has_more"] = True
    return _page(call, "runs", runs, token)


def _matching_runs(call: Call, below: Key) -> Iterator[Run]:
    arguments, workspace, quirks = call.arguments, call.workspace, call.workspace.quirks
    active_only, completed_only = arguments.flag("active_only"), arguments.flag("completed_only")
    if active_only and completed_only:
        raise ApiError("active_only and completed_only cannot both be true.")
    from_ms, to_ms = arguments.number("start_time_from") or 0, arguments.number("start_time_to")
    if to_ms is not None and not (active_only and quirks.active_only_ignores_start_time_to):
        below = min(below, (to_ms + 1, 0))
    indexes = [history.active if active_only else history.all for history in _histories(call)]
    if arguments.text("run_type") not in ("", "JOB_RUN"):
        return
    for _, run_id in heapq.merge(*(index.newest_first(below, from_ms) for index in indexes), reverse=True):
        run = workspace.runs[run_id]
        status = run.shown_attempts()[-1].status
        hidden = (
            run.listed_ms > workspace.timeline.now_ms
            or not (quirks.listing_shows_forbidden_jobs or run.job.allows(call.caller))
            or (completed_only if status.end_ms is None else active_only)
            or (active_only and quirks.active_only_omits_waiting and status.state in WAITING_STATES)
        )
        if not hidden:
            yield run


def _histories(call: Call) -> list[History]:
    workspace, caller = call.workspace, call.caller
    job_id = call.arguments.number("job_id")
    if job_id is not None:
        job = workspace.jobs.get(job_id)
        if workspace.quirks.missing_job_lists_empty and (job is None or job.deleted):
            return []
        return [call.job().history]
    # Someone who sees few of the jobs would skip most of the workspace's index to fill one page.
    sees_few = not caller.admin and len(caller.grants) * 10 < len(workspace.jobs)
    if sees_few and not workspace.quirks.listing_shows_forbidden_jobs:
        return [workspace.jobs[job_id].history for job_id in caller.grants]
    return [workspace.history]


def get_run(call: Call) -> Json:
    run = run_payload(call.run(), tasks=True, repairs=call.arguments.flag("include_history"))
    return run | _next_arrays(call, run)


def get_output(call: Call) -> Json:
    return output_payload(*call.task())


def get_job(call: Call) -> Json:
    job = call.job()
    payload = job_payload(job, tasks=True)
    payload["run_as_user_name"] = job.run_as
    return payload | _next_arrays(call, payload["settings"])


def list_jobs(call: Call) -> Json:
    arguments = call.arguments
    limit, name = arguments.limit(100), arguments.text("name").casefold()
    (start,) = arguments.page_position(1) or (max(0, arguments.number("offset") or 0),)
    matching = (
        job
        for job in reversed(call.workspace.jobs.values())
        if (not name or job.name.casefold() == name) and not job.deleted and job.allows(call.caller)
    )
    found = list(islice(matching, max(0, start), max(0, start) + limit + 1))
    jobs = [job_payload(job, tasks=arguments.flag("expand_tasks")) for job in found[:limit]]
    for job in jobs:
        if call.version == "2.2" and cut_arrays(job["settings"]):
            job["has_more"] = True
    return _page(call, "jobs", jobs, page_token(start + limit) if len(found) > limit else None)


def me(call: Call) -> Json:
    name = call.caller.name
    groups = [{"display": "admins"}] if call.caller.admin else []
    return {
        "id": str(crc32(name.encode())),
        "userName": name,
        "displayName": name,
        "active": True,
        "groups": groups,
    }


def metastore_assignment(call: Call) -> Json:
    workspace = call.workspace
    if workspace.metastore_id is None:
        raise ApiError("No metastore is assigned to this workspace.", 404, "METASTORE_DOES_NOT_EXIST")
    return {"workspace_id": workspace.workspace_id, "metastore_id": workspace.metastore_id}


def _page(call: Call, name: str, items: list[Json], token: str | None) -> Json:
    has_more = bool(token) if call.version == "2.1" else None
    return sparse(call.workspace.quirks, {name: items or None, "next_page_token": token, "has_more": has_more})


def _next_arrays(call: Call, holder: Json) -> Json:
    (offset,) = call.arguments.page_position(1) or (0,)
    token = cut_arrays(holder, offset) if call.version == "2.2" else None
    return sparse(call.workspace.quirks, {"next_page_token": token})
