"""Why each period is still open, in words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled, length_of, local_text, period_at, within
from airflow_provider_xws.core.engine.diagnosis import Diagnosis, EmptySlot, Holder, OpenPeriod
from airflow_provider_xws.core.engine.filing import fixed_default
from airflow_provider_xws.core.engine.periods.needs import needs_of, why_off
from airflow_provider_xws.core.explain.estimate import RESTART_MS, Estimate, Estimator
from airflow_provider_xws.core.explain.grid import grid_of
from airflow_provider_xws.core.explain.reasons import reason_text
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor, Periods
from airflow_provider_xws.core.model.report import LineAbout, PeriodReport, Report
from airflow_provider_xws.core.model.runs import HISTORY_MS, Snapshot
from airflow_provider_xws.core.text import listed
from airflow_provider_xws.core.times import DAY, span_text

# These keep a stored report small.
MAX_PERIODS_SHOWN = 10  # of each state: the oldest half and the newest
MAX_LINES = 12
SKIPS_SHOWN_MS = 7 * DAY

T = TypeVar("T")


def with_periods(
    report: Report, barrier: Barrier, cursor: Cursor, diagnosis: Diagnosis, snapshots: Sequence[Snapshot]
) -> Report:
    periods = cursor.period_states
    now_ms, is_armed = report.at_ms, bool(periods.awaited or barrier.window)
    shown = [
        each
        for each in diagnosis.periods
        if each.period.start_ms <= now_ms or each.needed > len(each.lacking) or each.period.label == diagnosis.group
    ]
    estimator = Estimator(barrier, cursor, snapshots)
    estimates = {each.period: estimate for each, estimate in estimator.estimates(shown, now_ms)}
    entries = [
        *(_open(barrier, cursor, snapshots, each, now_ms, estimates[each.period]) for each in _ends_of(shown)),
        *_ends_of(list(_running(barrier, cursor, estimator, now_ms))),
        *_ends_of([*_outdated(periods), *_after_redo(barrier, cursor)]),
        *_ends_of(list(_skipped(periods)) if now_ms - cursor.armed_ms < SKIPS_SHOWN_MS else []),
        *(() if barrier.window else _day_off(barrier, now_ms)),
    ]
    focus = next((each for each in shown if each.period.label == diagnosis.group), None)
    return replace(
        report,
        headline=_headline(barrier, focus, len(shown), now_ms) if is_armed else "It arms once it can read every job.",
        only_counts=False,
        opened_ms=next((group.opened_ms for label, group in diagnosis.groups if label == diagnosis.group), None),
        open_groups=len(shown),
        periods=tuple(sorted(entries, key=lambda entry: labelled(barrier.period_rules.zone, entry.label))),
        grid=grid_of(barrier, cursor, shown),
        notices=(*report.notices, *_fixed_defaults(barrier, snapshots)),
    )


def why_not_expected(barrier: Barrier, period: Period) -> str:
    """Empty if it is expected."""
    if needs_of(barrier, period):
        return ""
    off = why_off(barrier.period_rules.workdays, period)
    return f"{period.first_day} is {off}" if off else "none of its required jobs works then"


def lacks(
    barrier: Barrier, snapshots: Sequence[Snapshot], empty: Sequence[EmptySlot]
) -> Iterator[tuple[EmptySlot, str]]:
    """Each job's slots that lack a run for the same reason: the first of them, and words to follow the job."""
    for (position, reason), group in groupby(empty, key=lambda each: (each.position, each.reason)):
        target, snapshot, alike = barrier.targets[position], snapshots[position], list(group)
        slots = _spans([each.slot for each in alike])
        optional = ", which is optional," if target.optional else ""
        no_run = "no run has come. The job " if reason.cause in ("idle", "paused", "unscheduled") else ""
        verb = "has been run again for" if alike[0].is_rerun else "lacks"
        yield alike[0], f"{optional} {verb} {slots}: {no_run}{reason_text(barrier, target, snapshot, reason)}"


def _fixed_defaults(barrier: Barrier, snapshots: Sequence[Snapshot]) -> list[str]:
    pairs = zip(barrier.targets, snapshots, strict=True)
    found = [text for target, snapshot in pairs if (text := fixed_default(barrier, target, snapshot.ended))]
    return found[:MAX_LINES]


def _headline(barrier: Barrier, focus: OpenPeriod | None, count: int, now_ms: int) -> str:
    if focus is None:
        return "No period is open."
    if focus.again:
        return f"{focus.period.label} waits to fire again."
    if focus.holder and not focus.lacking:
        return f"{focus.period.label} is complete, and waits for {holder_text(focus.holder)}"
    text = f"{focus.period.label} has {focus.needed - len(focus.empty)} of {focus.needed} runs"
    if focus.due_ms:
        text += f", and {'was' if focus.due_ms < now_ms else 'is'} due at {barrier.time_text(focus.due_ms)}"
    return text + (f". {count} periods are open." if count > 1 else ".")


def _open(
    barrier: Barrier,
    cursor: Cursor,
    snapshots: Sequence[Snapshot],
    each: OpenPeriod,
    now_ms: int,
    estimate: Estimate | None,
) -> PeriodReport:
    if each.again:
        return _firing_again(barrier, cursor, snapshots, each)
    period, about = each.period, []
    lines = list(_remarks(barrier, cursor, each, now_ms, min(snapshot.read_ms or 0 for snapshot in snapshots)))
    decided_by = barrier.targets[estimate.position].label if estimate and estimate.position is not None else ""
    if estimate:
        failed = (slot for slot in each.lacking if slot.reason.cause == "mismatch")
        needs_rerun = any(not barrier.targets[slot.position].optional for slot in failed)
        lines.append(_expectation(barrier, estimate, decided_by, needs_rerun=needs_rerun))
    for slot, text in lacks(barrier, snapshots, each.empty):
        run = slot.reason.run if slot.reason.cause in ("running", "mismatch", "other_parameters") else None
        about.append(LineAbout(len(lines), slot.position, run and run.run_id))
        lines.append(barrier.targets[slot.position].label + text)
    for position, target in enumerate(barrier.targets):
        if target.dating and target.dating.every in ("hour", "day") and (off := why_off(target.workdays, period)):
            about.append(LineAbout(len(lines), position, None))
            lines.append(f"{target.label} is not expected: {period.first_day} is {off}.")
    if len(lines) > MAX_LINES:
        lines[MAX_LINES - 1 :] = [f"There are {len(lines) - MAX_LINES + 1} more lines like these."]
        about = [line for line in about if line.line < MAX_LINES - 1]

    is_late = each.due_ms is not None and each.due_ms < min(now_ms, each.closed_ms or now_ms)
    return PeriodReport(
        label=period.label,
        state="held" if each.holder and not each.lacking else "late" if is_late else "open",
        lines=tuple(lines),
        filled=each.needed - len(each.empty),
        needed=each.needed,
        due_ms=each.due_ms,
        about=tuple(about),
        finish_by_ms=barrier.period_rules.finish_by_ms(period),
        expected_ms=estimate and estimate.finish_ms,
        decided_by=decided_by,
        held_by=each.holder.period.label if each.holder else "",
    )


def _expectation(barrier: Barrier, estimate: Estimate, decided_by: str, *, needs_rerun: bool) -> str:
    inputs, finish = barrier.time_text(estimate.inputs_ms), barrier.time_text(estimate.finish_ms)
    it = f"If what has failed is run again within {span_text(RESTART_MS)}, it" if needs_rerun else "It"
    if not decided_by:
        return f"{it} is expected to finish at {finish}."
    if estimate.finish_ms == estimate.inputs_ms:
        return f"{it} is expected to have its runs at {inputs}, with {decided_by} last."
    return f"{it} is expected to finish at {finish}, after {decided_by} ends at {inputs}."


def holder_text(holder: Holder) -> str:
    why = {
        "open": "has not fired",
        "again": "is to fire again",
        "running": "has fired, and not succeeded yet",
        "failed": "has failed",
    }
    return f"{holder.period.label}, which {why[holder.state]}."


def _running(barrier: Barrier, cursor: Cursor, estimator: Estimator, now_ms: int) -> Iterator[PeriodReport]:
    for each in cursor.followed:
        if each.is_outstanding and each.is_period and (finish_ms := estimator.finish_ms(each, now_ms)):
            text = f"It is expected to finish at {barrier.time_text(finish_ms)}."
            yield PeriodReport(each.subject, "running", (text,), finish_by_ms=each.finish_by_ms, expected_ms=finish_ms)


def after_redo(barrier: Barrier, cursor: Cursor) -> list[Period]:
    """Those that an earlier period's second firing has outdated, and that no redo stands for."""
    periods = cursor.period_states
    later = within(periods.zone, barrier.period_rules.unit, periods.after_redo)
    return [
        period for period in later if not cursor.orders.about(period.label) and period.label not in periods.outdated
    ]


def _after_redo(barrier: Barrier, cursor: Cursor) -> Iterator[PeriodReport]:
    for period in after_redo(barrier, cursor):
        yield PeriodReport(period.label, "outdated", ("It has fired, and an earlier period has fired again since.",))


def _firing_again(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], each: OpenPeriod) -> PeriodReport:
    label = each.period.label
    waits = (f"It waits for {holder_text(each.holder)}",) if each.holder else ()
    if redo := next((order for order in cursor.orders.about(label) if order.verb == "redo"), None):
        when = "It fires again once each of its jobs has been read, or waived."
        return PeriodReport(label, "open", (f"A redo was ordered {redo.signature}", when, *waits))
    failed = [barrier.targets[slot.position].label + text for slot, text in lacks(barrier, snapshots, each.lacking)]
    when = "those have succeeded, or are waived" if failed else "none of its runs is active"
    return PeriodReport(label, "outdated", (*failed[:MAX_LINES], f"It fires again once {when}.", *waits))


def _remarks(barrier: Barrier, cursor: Cursor, each: OpenPeriod, now_ms: int, read_ms: int) -> Iterator[str]:
    if each.has_early_run and each.closed_ms:
        until = barrier.time_text(each.closed_ms)
        yield f"A run came far ahead of its date, which may be mistyped. It waits for a newer one until {until}."
    elif each.holder:
        yield f"It waits for {holder_text(each.holder)}"
    elif barrier.in_order and each.lacking and each.closed_ms is not None:
        yield "It had all its runs, and now waits for a rerun."
    elif each.closed_ms is not None and each.closed_ms < read_ms:
        yield "It is ready, and waits for the firings before it to be claimed."
    elif each.not_before_ms > now_ms and (each.closed_ms or 0) <= each.not_before_ms:
        yield f"It fires no earlier than {barrier.time_text(each.not_before_ms)}, with the newest runs by then."
    elif each.closed_ms is not None:
        yield f"It fires once the workspaces have been read after {barrier.time_text(each.closed_ms)}."
    elif not ranges.has(cursor.period_states.awaited, each.period):
        yield f"It is an old period, so only runs that ended since {barrier.time_text(cursor.armed_ms)} count."
    elif any(lack.slot.end_ms < now_ms - HISTORY_MS for lack in each.lacking):
        cure = "run it again" if barrier.window else "run it again or waive it"
        yield f"Databricks keeps runs for {span_text(HISTORY_MS)}. If a job did run back then, {cure}."


def _outdated(periods: Periods) -> Iterator[PeriodReport]:
    for label, outdated in sorted(periods.outdated.items()):
        if not outdated.will_refire:
            text = f"It has fired, and a run for it has ended since, at {local_text(periods.zone, outdated.since_ms)}."
            yield PeriodReport(label, "outdated", (text,))


def _skipped(periods: Periods) -> Iterator[PeriodReport]:
    for firing in periods.skipped:
        if firing.period not in periods.outdated:
            text = f"It was complete at {local_text(periods.zone, firing.closed_ms)}, before the barrier was armed."
            yield PeriodReport(firing.period, "skipped at arming", (text,))


def _day_off(barrier: Barrier, now_ms: int) -> Iterator[PeriodReport]:
    period = period_at(barrier.period_rules.zone, barrier.period_rules.unit, now_ms)
    if why := why_not_expected(barrier, period):
        yield PeriodReport(period.label, "not expected", (f"{why[0].upper()}{why[1:]}.",))


def _spans(slots: Sequence[Period]) -> str:
    """Neighbours make a range, as in "2026-12-21 to 2026-12-24 (4 days)"."""
    spans: list[list[Period]] = []
    for slot in slots:
        if spans and spans[-1][-1].end_ms == slot.start_ms:
            spans[-1].append(slot)
        else:
            spans.append([slot])
    length = length_of(slots[0].unit)
    return listed([f"{s[0].label} to {s[-1].label} ({len(s)} {length}s)" if s[1:] else s[0].label for s in spans])


def _ends_of(entries: list[T]) -> list[T]:
    half = MAX_PERIODS_SHOWN // 2
    return entries if len(entries) <= MAX_PERIODS_SHOWN else entries[:half] + entries[-half:]


def why_skipped(barrier: Barrier) -> str | None:
    """A wait for a period that is not expected never begins."""
    period = barrier.window.period if barrier.window else None
    why = period and why_not_expected(barrier, period)
    return f"Nothing is expected for {period.label}: {why}." if period and why else None
