"""Holds the downstream job's runs against the oracle. A launch cannot be undone, so the end shows every wrong one."""

import json
import re
from collections import defaultdict
from datetime import datetime
from functools import partial
from itertools import pairwise

from tests.simulation.oracle import FOREVER, Expected, Hidden, Late, after_edit, firings, histories, matching
from tests.simulation.world import EPOCH

STATE_BYTES = 64_000
AFTER_GRACE = re.compile(r"This has lasted \d+ (min|h|d)")


def faults(plot, cluster, changes):
    """What is wrong, if nothing more is going to be launched."""
    if cluster.store.largest >= STATE_BYTES:
        yield f"A stored value took {cluster.store.largest} bytes."
    by_dag_run = defaultdict(list)
    for run in plot.downstream.launched:
        by_dag_run[run.parameters["dag_run"]].append(run)
    yield from _launch_faults(plot, cluster, by_dag_run)
    yield from _error_faults(plot, cluster)

    launched = {dag_run: _firing_of(plot, runs[0]) for dag_run, runs in by_dag_run.items()}
    for window, began_ms in plot.windows.items():
        yield from _window_faults(plot, window, began_ms, launched.get(window.run_id))
    if not plot.windows:
        yield from _stuck_faults(plot, cluster)
        yield from _unclaimed_faults(plot, cluster)
        if changes.edited:
            yield from _edit_faults(plot, cluster, changes, list(launched.values()))
        for arming in () if changes.edited else changes.armings():
            yield from _cursor_faults(plot, cluster, arming, list(launched.values())[arming.claims])


def _launch_faults(plot, cluster, by_dag_run):
    if (claimed := {claimant.run_id for claimant in cluster.claims}) != by_dag_run.keys():
        yield f"DAG runs {sorted(claimed)} claimed a firing, and {sorted(by_dag_run)} launched."
    for dag_run, runs in by_dag_run.items():
        *earlier, last = runs
        has_started = last.state != "PENDING" and not last.attempts[-1].skipped
        if not (last.code == "SUCCESS" if cluster.wait_for_termination else has_started):
            yield f"DAG run {dag_run} stopped launching too soon: {runs}."
        if any(run.code == "SUCCESS" for run in earlier):
            yield f"DAG run {dag_run} launched again after a success: {runs}."
        if len({run.parameters["upstream_completions"] for run in runs}) > 1:
            yield f"DAG run {dag_run} launched with different completions."
    in_turn = cluster.wait_for_termination and not plot.windows
    for runs in [plot.downstream.launched] if in_turn else by_dag_run.values():
        if any((earlier.end_ms or FOREVER) > later.start_ms for earlier, later in pairwise(runs)):
            yield f"A launch did not wait for the one before it: {runs}."


def _error_faults(plot, cluster):
    """Retries are endless, so an error that was misjudged may show only in the log."""
    taken_for_busy = {args[0] for _, _, message, args in cluster.log.lines if "the job is busy" in message}
    for run in plot.downstream.launched:
        if run.run_id in taken_for_busy and not run.attempts[-1].skipped:
            yield f"{run} was taken for a busy job, although its task ran."
    for text in cluster.log.texts("warning"):
        if "the job is busy" in text and "max_concurrent_loads" in text:
            yield f"A refusal was taken for a busy job: {text}"
    for text in cluster.log.texts("failure"):
        had_no_grace = "Cannot launch" in text and not AFTER_GRACE.search(text) and "max_concurrent_loads" not in text
        if had_no_grace or (text.startswith("AccessError") and "COULD_NOT_ACQUIRE_LOCK" in text):
            yield f"A fault that passes failed a task: {text}"


def _stuck_faults(plot, cluster):
    """In the end no run comes, so with `stuck_after` it has to warn, whatever it holds."""
    warnings = (line for line in cluster.log.lines if line[1] == "warning")
    warned = [at for at, _, message, args in warnings if (message % args).startswith("Stuck")]
    # What is held after the last firing may have been reported before it, and a late run starts no new wait.
    is_new_wait = len(plot.workspaces) == 1 and not plot.doubts
    offset_ms = plot.workspaces[0].timeline.offset_ms
    closed = [(fired.firing.closed_ms - offset_ms) / 1000 - EPOCH for fired in cluster.claims.values() if is_new_wait]
    if "stuck_after" in plot.arguments and max(warned, default=-1) < max(closed, default=0):
        yield "It waits for longer than stuck_after, and does not say so."


def overdue_seconds(plot):
    """By when a firing that nobody claims has been reported, with room for a clock that is ahead and a slow ring."""
    return plot.arguments["stuck_after"] + 1200


def _unclaimed_faults(plot, cluster):
    rung = next((at for at, level, *_ in cluster.log.lines if level == "ring"), FOREVER)
    is_overdue = cluster.asset_runs_from and rung + overdue_seconds(plot) < cluster.asset_runs_from
    if is_overdue and not any("has a claim task" in text for text in cluster.log.texts("warning")):
        yield "Nobody claims its firing for longer than stuck_after, and it does not say so."


def _edit_faults(plot, cluster, changes, launched):
    [arming], (edited, count) = changes.armings(), changes.edited
    before, after = launched[:count], launched[count:]
    if any(_beyond_lookback(plot, [min(arming.from_ms)] * len(plot.workspaces), [FOREVER] * len(plot.workspaces))):
        return
    if before != firings(plot.arguments, matching(plot.arguments, plot.ends), arming.from_ms)[:count]:
        yield f"Before the edit it launched:\n{_listed(before)}"
    stored = next((at for at in _state_writes(cluster) if at >= edited), edited) + 1
    spans = [(_on_clock_of(workspace, edited) - 1000, _on_clock_of(workspace, stored)) for workspace in plot.workspaces]
    was_refused = "has to act" in str(cluster.log) or "AccessError" in str(cluster.log)
    allowed = list(
        after_edit(plot.arguments, plot.arguments_after_edit, plot.ends, arming.from_ms, before, spans, was_refused)
    )
    if after not in allowed:
        yield f"After the edit to {plot.arguments_after_edit} it launched:\n{_listed(after)}"
        yield "The oracle has:\n" + "or\n".join(dict.fromkeys(map(_listed, allowed)))


def _firing_of(plot, run):
    known = {
        (
            str(plot.workspaces[end.position].workspace_id),
            str(job_id),
            plot.upstreams[end.position].get("task_key"),
            str(end.run_id),
            end.code,
            end.end_ms,
        ): end
        for end in plot.ends
        for job_id in plot.job_ids[end.position]
    }
    ends = []
    for entry in json.loads(run.parameters["upstream_completions"]):
        end_ms = round(1000 * datetime.fromisoformat(entry["completion_time"]).timestamp())
        key = entry["workspace_id"], entry["job_id"], entry.get("task_key"), entry["run_id"]
        key += entry["termination_code"], end_ms
        assert key in known, f"It launched with a completion that never happened: {entry}"
        ends.append(known[key])
    return Expected(run.parameters["group"], tuple(ends))


def _state_writes(cluster):
    """When a state or an arming was stored."""
    for at, level, _, args in cluster.log.lines:
        if level == "reset" or (level == "write" and args[1] in ("state", "arming")):
            yield at


def _on_clock_of(workspace, seconds):
    return round(1000 * (EPOCH + seconds)) + workspace.timeline.offset_ms


def _beyond_lookback(plot, from_ms, first_read_ms):
    """Runs that started too long before, and were over before anybody looked."""
    for end in plot.ends:
        reach_ms = from_ms[end.position] - 1000 * plot.lookback_seconds
        if plot.start_ms[end.run_id] < reach_ms and end.end_ms <= first_read_ms[end.position]:
            upstream = plot.upstreams[end.position]
            if end.end_ms >= from_ms[end.position] - 1000 * upstream.get("reusable", 0) * upstream.get("max_age", 0):
                yield Hidden((end,))


def _cursor_faults(plot, cluster, arming, launched):
    if not (from_ms := arming.from_ms):
        yield "It never armed."
        return
    stored = next(at for at in _state_writes(cluster) if at >= arming.began)
    stored_ms = [_on_clock_of(workspace, stored) for workspace in plot.workspaces]
    for workspace, armed_ms, latest_ms in zip(plot.workspaces, from_ms, stored_ms, strict=True):
        if not (arming.is_reset or _on_clock_of(workspace, arming.began) - 1000 <= armed_ms <= latest_ms + 100):
            yield f"It armed at {armed_ms}, which is not between its start and its first write at {latest_ms}."

    beyond = list(_beyond_lookback(plot, from_ms, stored_ms))
    doubts = [*beyond, *plot.doubts]
    # One that is beyond `lookback` may also turn up later, as the job's latest page changes.
    all_doubts = [doubts, *([Late(each.ends), *doubts] for each in beyond)]
    # Each alone comes first, as that explains most, and 50 doubts have too many combinations to go through.
    readings = (
        firings(plot.arguments, history, from_ms)
        for some in [*([each] for each in doubts), *all_doubts]
        for history in histories(plot.arguments, plot.ends, from_ms, some)
    )
    exact, agree = next(readings), partial(_agree, plot.arguments, launched, cut_short=arming.claims.stop is not None)
    if not (agree(exact) or any(map(agree, readings))):
        yield f"From {from_ms} it launched:\n{_listed(launched)}The oracle has:\n{_listed(exact)}Doubts: {doubts}"
    if arming.claims == slice(0, None) and not doubts and plot.arguments.get("on_backlog") != "latest":
        claimed = [fired.firing for fired in cluster.claims.values()]
        yield from (f"Only `airflow tasks test` got {firing}." for firing in cluster.tested if firing not in claimed)


def _agree(arguments, launched, expected, *, cut_short):
    latest = arguments.get("on_backlog") == "latest"

    def queues(some_firings):
        """Order holds within each. Under `any`, one job's firings do not wait for another job to be read."""
        found = defaultdict(list)
        for firing in some_firings:
            found[latest and firing.group, arguments.get("require") == "any" and firing.ends[0].position].append(firing)
        return found

    offered = queues(expected)
    if not latest and cut_short:
        return all(taken == offered[key][: len(taken)] for key, taken in queues(launched).items())
    if not latest:
        return queues(launched) == offered
    in_order = all(taken == [f for f in offered[key] if f in taken] for key, taken in queues(launched).items())
    newest = {firing.group: firing for firing in expected}
    return in_order and (cut_short or all(firing in launched for firing in newest.values()))


def _window_faults(plot, window, began_ms, launched):
    arguments, until_ms = plot.arguments, window.until_ms or FOREVER
    from_ms = [window.since_ms] * len(plot.workspaces)
    # A window keeps no cursor, so each try reads it afresh; and it closes without waiting for what is late.
    doubts = [*_beyond_lookback(plot, from_ms, [FOREVER] * len(from_ms)), *plot.doubts]
    doubts = [Hidden(d.ends) for d in doubts if isinstance(d, Late) and d.found_ms >= until_ms] + doubts
    was_over = all(began_ms + w.timeline.offset_ms > until_ms + 1000 for w in plot.workspaces)
    by_job = arguments.get("require") == "any"

    def allowed(expected):
        expected = [f for f in expected if not (by_job and launched) or f.ends[0].position == launched.ends[0].position]
        if arguments.get("on_backlog") != "latest":
            return expected[:1] or [None]
        return (expected[-1:] if was_over else expected) or [None]

    readings = (
        firings(arguments, history, from_ms, until_ms) for history in histories(arguments, plot.ends, from_ms, doubts)
    )
    exact = next(readings)
    if not (launched in allowed(exact) or any(launched in allowed(reading) for reading in readings)):
        yield f"{window} launched {launched}.\nThe oracle has:\n{_listed(exact)}Doubts: {doubts}"


def _listed(some_firings):
    return "".join(f"  {firing.group} {[end[:4] for end in firing.ends]}\n" for firing in some_firings)
