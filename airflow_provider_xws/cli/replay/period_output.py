"""A replay of periods, as a table and as JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from airflow_provider_xws.cli.output import print_table, say
from airflow_provider_xws.cli.replay.deadlines import as_argument, due_met_by
from airflow_provider_xws.cli.replay.history import Event
from airflow_provider_xws.cli.replay.periods import Outcome, PastPeriods
from airflow_provider_xws.cli.subjects import Name
from airflow_provider_xws.core.calendar.due import Due
from airflow_provider_xws.core.calendar.periods import local_text
from airflow_provider_xws.core.text import listed, one_line
from airflow_provider_xws.core.times import SECOND, iso, span_text

PERCENT = 95


def show_periods(name: Name, replayed: PastPeriods) -> None:
    outcomes, unit = replayed.outcomes, replayed.end.barrier.period_rules.unit
    fired = sum(bool(outcome.firings) for outcome in outcomes)
    say(f"{name} would have fired for {fired} of {len(outcomes)} expected {unit}{'s' * (len(outcomes) != 1)}.", "bold")
    if rows := [_row(replayed, outcome) for outcome in outcomes]:
        columns = [column for column in rows[0] if any(row[column] for row in rows)]
        print_table(columns, ([row[column] for column in columns] for row in rows))
    if lasts := Counter(row["Last job"] for row in rows if row["Last job"]):
        say("Last: " + ", ".join(f"{job} in {times} of {fired}" for job, times in lasts.most_common()) + ".")


def show_share(replayed: PastPeriods) -> None:
    if not (judged := replayed.judged):
        say("No period is complete or due yet. To judge a deadline, go further back with --days.")
        return
    if replayed.end.barrier.period_rules.due is not None:
        on_time = sum(outcome.is_on_time for outcome in judged)
        say(f"On time: {on_time} of {len(judged)} ({100 * on_time // len(judged)}%).", "bold")
    if (due := _due_met(replayed)) is not None:
        say(f"{PERCENT}% would have met {as_argument(due)}.", "bold")
    else:
        never = sum(outcome.complete_ms is None for outcome in judged)
        say(f"No due would have been met by {PERCENT}%: {never} of {len(judged)} still lack a run.", "bold")


def periods_json(replayed: PastPeriods) -> dict[str, Any]:
    def entry(outcome: Outcome) -> dict[str, Any]:
        first, margin_ms = next(iter(outcome.firings), None), _margin_ms(outcome)
        last = Event(first).last
        return {
            "period": outcome.period.label,
            "due": outcome.due_ms and iso(outcome.due_ms),
            "closed_at": first and iso(first.closed_ms, "milliseconds"),
            "complete_at": outcome.complete_ms and iso(outcome.complete_ms, "milliseconds"),
            "margin_seconds": None if margin_ms is None else margin_ms / SECOND,
            "on_time": outcome.is_on_time if outcome.due_ms and outcome.period in judged else None,
            "last": last and last.native(),
            "missing": [slot.native() for slot in first.missing] if first else [],
            "lacking": [_job(replayed, position) for position in outcome.lacking],
            "refires": len(outcome.firings[1:]),
            "outdated": outcome.is_outdated,
            "alerts": [{"kind": alert.kind, "at": iso(alert.found_ms)} for alert in outcome.alerts],
        }

    judged = {outcome.period for outcome in replayed.judged}
    entries = [entry(outcome) for outcome in replayed.outcomes]
    verdicts = [each["on_time"] for each in entries if each["on_time"] is not None]
    return {
        "periods": entries,
        "share_on_time": sum(verdicts) / len(verdicts) if verdicts else None,
        f"due_met_by_{PERCENT}_percent": _due_met(replayed),
    }


def _row(replayed: PastPeriods, outcome: Outcome) -> dict[str, str]:
    first, zone = next(iter(outcome.firings), None), replayed.end.barrier.period_rules.zone
    last, margin = Event(first).last, ""
    if (margin_ms := _margin_ms(outcome)) is not None:
        margin = span_text(abs(margin_ms)) + " late" * (margin_ms < 0)
    elif outcome.lacking and outcome.due_ms and outcome.due_ms < replayed.end.at_ms:
        margin = "late"
    return {
        "Period": outcome.period.label,
        "Closed": local_text(zone, first.closed_ms) if first else "still open",
        "Margin": margin,
        "Last job": _job(replayed, _position(replayed, last.target)) if last else "",
        "Notes": " ".join(_notes(replayed, outcome)),
        "Alerts": ", ".join(f"{alert.kind} at {local_text(zone, alert.found_ms)}" for alert in outcome.alerts),
    }


def _notes(replayed: PastPeriods, outcome: Outcome) -> Iterator[str]:
    if outcome.lacking:
        yield f"It lacks {listed([_job(replayed, position) for position in outcome.lacking])}."
    if outcome.firings and (missing := outcome.firings[0].missing):
        jobs = listed([*dict.fromkeys(_job(replayed, _position(replayed, slot.target)) for slot in missing)])
        complete = local_text(replayed.end.barrier.period_rules.zone, outcome.complete_ms or 0)
        yield f"Without {jobs}; the required jobs had ended at {complete}."
    if refires := len(outcome.firings[1:]):
        yield f"It fired {refires} more time{'s' * (refires > 1)}."
    if outcome.is_outdated:
        yield "It is outdated."


def _margin_ms(outcome: Outcome) -> int | None:
    return outcome.due_ms - outcome.firings[0].closed_ms if outcome.firings and outcome.due_ms else None


def _due_met(replayed: PastPeriods) -> Due | None:
    complete_ms = {outcome.period: outcome.complete_ms for outcome in replayed.judged}
    return due_met_by(PERCENT, replayed.end.barrier.period_rules, complete_ms)


def _position(replayed: PastPeriods, key: str) -> int:
    return [target.key for target in replayed.end.barrier.targets].index(key)


def _job(replayed: PastPeriods, position: int) -> str:
    target, job = replayed.end.barrier.targets[position], replayed.end.snapshots[position].job
    task = f", task {target.task_key}" if target.task_key else ""
    return target.with_entry(f"{one_line(job.name, 60)} (job {job.job_id}){task}") if job else target.label
