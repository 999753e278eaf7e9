"""Tests of what we assume about the API, by reading a real workspace. The manual explains each.

People paste the report into public issues. So evidence is fixed text and counts, and never quotes a reply or an error.
"""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from airflow_provider_xws.core.model.codes import KNOWN_CODES, SUCCESS_CODES
from airflow_provider_xws.core.model.runs import HISTORY_MS, PAGE_SIZE
from airflow_provider_xws.core.times import DAY, SECOND
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import ApiError, ForbiddenError, NotFoundError, RefusedError
from airflow_provider_xws.jobs_api.payloads import run_from
from airflow_provider_xws.polling.pollers import Pollers

SAMPLE_PAGES = 4
MAX_FOLLOW_UPS = 10  # single reads, per assumption
_JOBS = "/api/2.2/jobs"
_NO_SUCH_ID = 2**53 - 1
_WAITING = ("BLOCKED", "WAITING", "WAITING_FOR_RETRY")

Json = dict[str, Any]
Result = Literal["holds", "differs", "untested", "unreadable"]
Verdict = tuple[Result, str]


class Outcome(NamedTuple):
    assumption: str
    result: Result
    evidence: str


class Sample(NamedTuple):
    client: JobsClient
    runs: list[Json]  # the workspace's latest, as listed

    async def listed(self, **query: object) -> list[Json]:
        answer = await self.client.requester.get(f"{_JOBS}/runs/list", limit=PAGE_SIZE, **query)
        return list(answer.body.get("runs") or ())

    @property
    def job_ids(self) -> list[int]:
        return list(dict.fromkeys(run["job_id"] for run in self.runs if run.get("job_id")))[:MAX_FOLLOW_UPS]


async def probe_workspace(pollers: Pollers, conn_id: str) -> list[Outcome]:
    try:
        client = await pollers.client(conn_id)
        await client.identify()
        sample = Sample(client, await _latest_runs(client))
    except ApiError as error:
        return [Outcome("login", "unreadable", f"{type(error).__name__}; run `xws check` without --live for the cause")]
    outcomes = []
    for name, probe in PROBES.items():
        try:
            outcomes.append(Outcome(name, *await probe(sample)))
        except ApiError as error:
            outcomes.append(Outcome(name, "unreadable", f"a request failed with {type(error).__name__}"))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            outcomes.append(Outcome(name, "differs", f"a reply had another shape ({type(error).__name__})"))
    return outcomes


async def _latest_runs(client: JobsClient) -> list[Json]:
    runs: list[Json] = []
    token = None
    for _ in range(SAMPLE_PAGES):
        page = (await client.requester.get(f"{_JOBS}/runs/list", limit=PAGE_SIZE, page_token=token)).body
        runs += page.get("runs") or ()
        if not (token := page.get("next_page_token")):
            break
    return runs


def _tally(cases: list[bool], claim: str, lacking: str) -> Verdict:
    if not cases:
        return "untested", lacking
    return "holds" if all(cases) else "differs", f"{sum(cases)} of {len(cases)} {claim}"


async def _date_header(sample: Sample) -> Verdict:
    answer = await sample.client.requester.get(f"{_JOBS}/runs/list", limit=1)
    if not answer.headers.get("date"):
        return "differs", "the reply had no Date header"
    latest_ms = max((run.get(key) or 0 for run in sample.runs for key in ("start_time", "end_time")), default=0)
    if latest_ms > answer.date_ms + 2 * SECOND:
        return "differs", f"a run's time was {(latest_ms - answer.date_ms) // SECOND} s ahead of the Date header"
    return "holds", "the reply had a Date header, and no run's time was ahead of it"


async def _newest_first(sample: Sample) -> Verdict:
    cases = [a["start_time"] >= b["start_time"] and a["run_id"] != b["run_id"] for a, b in pairwise(sample.runs)]
    return _tally(cases, "neighbours in the listing were in order", "fewer than two runs can be seen")


async def _end_times(sample: Sample) -> Verdict:
    ended = [run for run in sample.runs if run_from(run | {"end_time": 1}).code]
    cases = [run_from(run).code not in (None, "UNKNOWN") for run in ended]
    return _tally(cases, "terminated runs had a code and a time to order them by", "no run has ended")


async def _legacy_states(sample: Sample) -> Verdict:
    both = [run for run in sample.runs if run.get("state") and run.get("status") and run_from(run).code]
    cases = [
        (run_from(r).code in SUCCESS_CODES) == (run_from(r | {"status": None}).code in SUCCESS_CODES) for r in both
    ]
    return _tally(cases, "runs succeeded or failed alike by `state` and by `status`", "no ended run has both fields")


async def _known_codes(sample: Sample) -> Verdict:
    codes = {run_from(run).code for run in sample.runs} - {None}
    return _tally([code in KNOWN_CODES for code in codes], "termination codes were known", "no run has ended")


async def _active_includes_waiting(sample: Sample) -> Verdict:
    cases = []
    for run in [run for run in map(run_from, sample.runs) if run.state in _WAITING][:MAX_FOLLOW_UPS]:
        listed = {active.run_id for active in (await sample.client.active_runs(run.job_id)).runs}
        if (again := await sample.client.run(run.run_id)) and again.state in _WAITING:
            cases.append(run.run_id in listed)
    return _tally(cases, "waiting runs were listed as active", "no run is blocked or waiting just now")


async def _active_filters_by_start(sample: Sample) -> Verdict:
    if not (active := await sample.listed(active_only=True)):
        return "untested", "no run is active just now"
    newest = max(active, key=lambda run: run["start_time"])
    try:
        within, before = [await sample.listed(active_only=True, start_time_to=newest["start_time"] - n) for n in (0, 1)]
    except RefusedError:
        return "differs", "the two filters together were refused"
    if any(run["start_time"] >= newest["start_time"] for run in before):
        return "differs", "start_time_to was ignored"
    if not within:
        again = await sample.client.run(newest["run_id"])
        return ("differs", "an active run was left out") if again and again.active else ("untested", "the run ended")
    return "holds", "start_time_to kept and dropped the right active runs"


async def _listing_respects_permissions(sample: Sample) -> Verdict:
    if not (await sample.client.identify()).user_name:
        return "untested", "without the scope scim, there is no telling whether this identity is an admin"
    me = (await sample.client.requester.get("/api/2.0/preview/scim/v2/Me")).body
    if any(group.get("display") == "admins" for group in me.get("groups") or ()):
        return "untested", "this identity is an admin, and may view every job"
    cases = [await _refusal(sample, "get", job_id=job_id) is not ForbiddenError for job_id in sample.job_ids]
    return _tally(cases, "jobs in the workspace's listing could be viewed", "no run can be seen")


async def _run_has_job_name(sample: Sample) -> Verdict:
    newest = {run.get("job_id"): run for run in reversed(sample.runs) if run.get("run_type") == "JOB_RUN"}
    cases = []
    for job_id in sample.job_ids:
        if run := newest.get(job_id):
            with suppress(ForbiddenError, NotFoundError):
                cases.append((await sample.client.job(job_id)).name == run.get("run_name"))
    return _tally(cases, "jobs had the name of their latest run", "no job's run can be seen")


async def _missing_is_refused(sample: Sample) -> Verdict:
    job, run = await _refusal(sample, "get", job_id=_NO_SUCH_ID), await _refusal(sample, "runs/get", run_id=_NO_SUCH_ID)
    return _tally(
        [job in (ForbiddenError, NotFoundError), run is NotFoundError],
        "ids that name nothing were refused as expected",
        "",
    )


async def _repair_keeps_start(sample: Sample) -> Verdict:
    cases = []
    for run in [run for run in sample.runs if run_from(run).code][: 3 * MAX_FOLLOW_UPS]:
        whole = (
            await sample.client.requester.get(f"{_JOBS}/runs/get", run_id=run["run_id"], include_history=True)
        ).body
        if len(history := whole.get("repair_history") or ()) > 1:
            cases.append(whole["start_time"] < max(entry["start_time"] for entry in history))
    return _tally(cases, "repaired runs kept their start time", "none of the latest runs was repaired")


async def _history_is_kept(sample: Sample) -> Verdict:
    if await sample.listed(start_time_to=round(sample.client.requester.now_ms()) - HISTORY_MS + 2 * DAY):
        return "holds", f"a run older than {HISTORY_MS // DAY - 2} days was listed"
    return "untested", "no run that old was listed, and there may have been none"


async def _native_parameter(sample: Sample) -> Verdict:
    keys = {"workspace_id", "job_id", "run_id", "termination_code", "completion_time"}
    triggered = [run_from(run) for run in sample.runs if run.get("trigger") == "JOB_COMPLETION"]
    lists = [json.loads(v) for run in triggered for v in run.parameters.values() if v[:1] == "[" and "run_id" in v]
    cases = [set(e) == keys and all(isinstance(v, str) for v in e.values()) for entries in lists for e in entries]
    return _tally(cases, "entries had the same keys and types as ours", "no run shows the native trigger's list")


async def _refusal(sample: Sample, path: str, **query: object) -> type[ApiError] | None:
    try:
        await sample.client.requester.get(f"{_JOBS}/{path}", **query)
    except (ForbiddenError, NotFoundError, RefusedError) as error:
        return type(error)
    return None


PROBES: dict[str, Callable[[Sample], Awaitable[Verdict]]] = {
    "date-header": _date_header,
    "newest-first": _newest_first,
    "end-times": _end_times,
    "legacy-states": _legacy_states,
    "known-codes": _known_codes,
    "active-includes-waiting": _active_includes_waiting,
    "active-filters-by-start": _active_filters_by_start,
    "listing-respects-permissions": _listing_respects_permissions,
    "run-has-job-name": _run_has_job_name,
    "missing-is-refused": _missing_is_refused,
    "repair-keeps-start": _repair_keeps_start,
    "history-is-kept": _history_is_kept,
    "native-parameter": _native_parameter,
}
