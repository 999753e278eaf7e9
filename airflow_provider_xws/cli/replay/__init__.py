"""Show when a barrier would have fired over the past days, and which job was last. It changes nothing."""

import argparse
import asyncio
import time
from collections import Counter
from typing import Any

from airflow_provider_xws.cli.native.options import add_native_options
from airflow_provider_xws.cli.output import Exit, add_json_option, print_json, print_table, say, warn, working
from airflow_provider_xws.cli.reading import with_pollers
from airflow_provider_xws.cli.replay.history import Event, Past, replay
from airflow_provider_xws.cli.replay.period_output import periods_json, show_periods, show_share
from airflow_provider_xws.cli.replay.periods import PastPeriods, replay_periods
from airflow_provider_xws.cli.source import SOURCE_HELP, subjects_of
from airflow_provider_xws.cli.subjects import BarrierTask, Subjects
from airflow_provider_xws.core.arguments.values import moment_ms
from airflow_provider_xws.core.model.barrier import Window
from airflow_provider_xws.core.model.errors import ArgumentError, HistoryError
from airflow_provider_xws.core.model.firing import Completion
from airflow_provider_xws.core.model.runs import HISTORY_MS
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import DAY, SECOND, iso, span_text
from airflow_provider_xws.polling.pollers import Pollers

_KEPT_DAYS = HISTORY_MS // DAY
_DAYS_HELP = f"--days: give more than 0 and less than {_KEPT_DAYS}, which is what Databricks keeps."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--days", type=float, default=7, help="how far to go back (default: 7)")
    start.add_argument("--since", metavar="TIME", help="when to arm, as in 2026-12-01T06:00+01:00; UTC without a zone")
    parser.add_argument("--until", metavar="TIME", help="when to stop (default: now)")
    parser.add_argument("--task", metavar="TASK", help="only this barrier: its name, or its task's id")
    add_json_option(parser)
    add_native_options(parser)


def run(arguments: argparse.Namespace) -> int:
    span = _span(arguments)
    with working("Loading") as tell:
        subjects = _chosen(subjects_of(arguments), arguments.task)
        if arguments.days >= _KEPT_DAYS and not all(waiter.arguments.period for waiter in subjects.waiters):
            raise ArgumentError(_DAYS_HELP)

        async def replay_all(pollers: Pollers) -> list[tuple[BarrierTask, Past | PastPeriods]]:
            tell(f"Reading the runs of {len(subjects.waiters)} barriers since {iso(span.since_ms)}")
            replays = (_replay(pollers, waiter, span) for waiter in subjects.waiters)
            return list(zip(subjects.waiters, await asyncio.gather(*replays), strict=True))

        try:
            pasts = with_pollers(replay_all)
        except HistoryError:
            raise ArgumentError(
                f"Databricks keeps {_KEPT_DAYS} days of runs, and this needs more. Start later."
            ) from None
    if arguments.json:
        print_json([_as_json(waiter, past, span) for waiter, past in pasts])
    else:
        for waiter, past in pasts:
            _show(waiter, past, span)
    for name, why in [*subjects.unread.items(), *subjects.unloaded.items()]:
        warn(f"{name} was not replayed: {why}")
    return Exit.ATTENTION if subjects.unread or subjects.unloaded else Exit.OK


async def _replay(pollers: Pollers, waiter: BarrierTask, span: Window) -> Past | PastPeriods:
    return await (replay_periods if waiter.arguments.period else replay)(pollers, waiter, span)


def _span(arguments: argparse.Namespace) -> Window:
    now_ms = round(time.time() * SECOND)
    until_ms = None if arguments.until is None else moment_ms("--until", arguments.until)
    if not 0 < arguments.days < now_ms / DAY:
        raise ArgumentError(_DAYS_HELP)
    end_ms = min(until_ms or now_ms, now_ms)
    since_ms = (
        end_ms - round(arguments.days * DAY) if arguments.since is None else moment_ms("--since", arguments.since)
    )
    if since_ms >= end_ms:
        raise ArgumentError(f"--since: {iso(since_ms)} is not before {iso(end_ms)}. Give an earlier time.")
    return Window(since_ms, until_ms)


def _chosen(subjects: Subjects, task: str | None) -> Subjects:
    known = [*(waiter.name for waiter in subjects.waiters), *subjects.unread]
    if not (known or subjects.unloaded):
        raise ArgumentError("There is no barrier to replay.")
    if task is None:
        return subjects
    if named := [name for name in known if name.is_spelled(task) or name.dotted.endswith(f".{task.strip()}")]:
        return subjects.only(named)
    raise ArgumentError(f"--task: {task!r} is not one of {', '.join(map(str, known)) or 'the barriers that load'}.")


def _as_json(waiter: BarrierTask, past: Past | PastPeriods, span: Window) -> dict[str, Any]:
    if isinstance(past, PastPeriods):
        return _as_json(waiter, past.past, span) | periods_json(past)

    def entry(event: Event) -> dict[str, Any]:
        firing, last = event.firing, event.last
        return {
            "dag_run": event.dag_run_ms and iso(event.dag_run_ms),
            "fired_at": firing and iso(max(firing.closed_ms, event.dag_run_ms or 0), "milliseconds"),
            "group": (firing and firing.group) or None,
            "last": last and last.native(),
            "upstream_completions": [completion.native() for completion in firing.completions] if firing else [],
        } | ({"period": firing.period} if firing and firing.period else {})

    return {
        "barrier": waiter.name.dotted,
        "name": str(waiter.name),
        **span.as_arguments(),
        "firings": [entry(event) for event in past.events],
        "at_the_end": past.report and str(past.report),
        "notices": [*waiter.caveats, *past.notices],
    }


def _show(waiter: BarrierTask, past: Past | PastPeriods, span: Window) -> None:
    if isinstance(past, PastPeriods):
        show_periods(waiter.name, past)
        _show_end(waiter, past.past)
        show_share(past)
    else:
        _show_firings(waiter, past, span)
        _show_end(waiter, past)
    say()


def _show_firings(waiter: BarrierTask, past: Past, span: Window) -> None:
    def job(completion: Completion) -> str:
        name = one_line(past.names.get((completion.workspace_id, completion.job_id), ""), 60)
        task = f", task {completion.task_key}" if completion.task_key else ""
        return f"{name} (job {completion.job_id}){task}" + (f" [{completion.entry}]" if completion.entry else "")

    def row(event: Event) -> dict[str, str]:
        cells = {"DAG run": iso(event.dag_run_ms) if event.dag_run_ms else "", "Fired": "no firing"}
        if (firing := event.firing) and (last := event.last):
            ends = sorted(completion.end_ms for completion in firing.completions)
            cells |= {
                "Fired": iso(max(last.end_ms, event.dag_run_ms or 0)),
                "Group": one_line(firing.group, 60),
                "Last job": job(last),
                "After the others": span_text(ends[-1] - ends[-2]) if ends[1:] else "",
                "Runs": " ".join(str(completion.run_id) for completion in firing.completions),
            }
        return cells

    lasts = Counter(job(event.last) for event in past.events if event.last)
    count = lasts.total()
    say(f"{waiter.name} would have fired {count} time{'s' * (count != 1)} since {iso(span.since_ms)}.", "bold")
    if rows := [row(event) for event in past.events]:
        columns = [name for name in max(rows, key=len) if any(cells.get(name) for cells in rows)]
        print_table(columns, ([cells.get(name, "") for name in columns] for cells in rows))
    if lasts:
        say("Last: " + ", ".join(f"{name} in {times} of {count}" for name, times in lasts.most_common()) + ".")


def _show_end(waiter: BarrierTask, past: Past) -> None:
    if past.report:
        say(f"At the end: {past.report}")
    for notice in (*waiter.caveats, *past.notices):
        say(notice, "yellow")
