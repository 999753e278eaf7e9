"""The grid of dates: what has become of each period, and of each job in it. It reads nothing.

The stored state says what has fired or was dropped. The report, which can lag behind it, says what the rest lack.
"""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_provider_xws.airflow_io.database.receipts import FullReceipt
from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled, period_at
from airflow_provider_xws.core.cursor import Cursor, Periods
from airflow_provider_xws.core.periods.grid import cells_of
from airflow_provider_xws.core.periods.needs import needs_of
from airflow_provider_xws.core.records import Progress
from airflow_provider_xws.core.report import Report
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.times import FAR_FUTURE_MS

COLUMNS = {"hour": 24, "day": 28, "week": 16, "month": 13}
OPEN_STATES = ("late", "open", "ahead")
URGENT_STATES = ("late", "outdated", "launch failed")


class Column(NamedTuple):
    period: Period
    state: str
    cells: Sequence[str]  # one for each job
    due_ms: int | None
    receipts: Sequence[FullReceipt]  # newest first

    @property
    def is_open(self) -> bool:
        return self.state in OPEN_STATES


class Calendar:
    def __init__(self, barrier: Barrier, progress: Progress | None, report: Report | None, now_ms: int) -> None:
        self._barrier, self._rules, self._now_ms = barrier, barrier.period_rules, now_ms
        stored = progress.cursor.periods if progress else None
        if not stored or (stored.unit, stored.zone) != (self._rules.unit, self._rules.zone):
            progress, stored = None, None
        self._periods = stored or Periods(self._rules.unit, self._rules.zone, ())
        self._cursor = progress.cursor if progress else Cursor({}, {})
        self._ready = progress.firing if progress else None
        fits = report and [job.label for job in report.jobs] == [target.label for target in barrier.targets]
        self._report = report if report and fits else Report(0, "", ())

    @property
    def reported(self) -> list[Period]:
        """Those that are open or outdated."""
        periods = (labelled(self._rules.zone, label) for label in self._report.grid)
        return sorted(period for period in periods if period.unit == self._rules.unit)

    @property
    def first_ms(self) -> int:
        """Nothing is known of earlier periods."""
        if self._barrier.window:
            return -FAR_FUTURE_MS
        periods = self._periods
        known = (*periods.awaited, *periods.fired, *periods.dropped)
        return min([self._now_ms, *(start_ms for start_ms, _ in known), *(each.start_ms for each in self.reported)])

    def present(self) -> Period:
        own = self._barrier.window and self._barrier.window.period
        return max([self.at(self._now_ms), *self.reported[-1:], *([own] if own else [])])

    def at(self, moment_ms: int) -> Period:
        return period_at(self._rules.zone, self._rules.unit, moment_ms)

    def moved(self, period: Period, steps: int) -> Period:
        for _ in range(abs(steps)):
            period = self.at(period.end_ms if steps > 0 else period.start_ms - 1)
        return period

    def column(self, period: Period, receipts: Sequence[FullReceipt]) -> Column:
        needs = [] if ranges.has(self._periods.days_off, period) else needs_of(self._barrier, period)
        needed, due_ms = {need.position for need in needs}, self._rules.due_ms(period)

        def all_jobs(cell: str) -> list[str]:
            return [cell if position in needed else "not expected" for position in range(len(self._barrier.targets))]

        label, periods = period.label, self._periods
        reported: Sequence[str] = cells_of(self._report.grid.get(label, ""))
        if receipts:
            state, cells = self._fired(period, receipts[0], reported)
        elif not needed:
            state, cells = "not expected", all_jobs("not expected")
        elif ranges.has(periods.dropped, period):
            state, cells = "dropped", all_jobs("dropped")
        elif self._ready and self._ready.period == label:
            state, cells = "ready", self._held(period, all_jobs("done"))
        elif "outdated" in reported:
            state, cells = "outdated", reported
        elif self._was_skipped(period):
            state, cells = "skipped at arming", all_jobs("done")
        elif ranges.has(periods.fired, period):
            state, cells = "fired", all_jobs("done")
        elif reported or ranges.has(periods.awaited, period):
            state, cells = self._open(period, reported or self._held(period, all_jobs("done")), due_ms)
        else:
            state, cells = "not watched", all_jobs("not expected")
        if any(order.verb == "redo" for order in self._cursor.orders.about(label)):
            state = "redo ordered"
        return Column(period, state, cells, due_ms if needed else None, receipts)

    def _fired(self, period: Period, receipt: FullReceipt, reported: Sequence[str]) -> tuple[str, Sequence[str]]:
        cells = ["not expected"] * len(self._barrier.targets)
        for run in receipt.runs:
            if run.position is not None:
                is_late = receipt.late_ms and run.completion.end_ms > (receipt.due_ms or 0)
                cells[run.position] = "done late" if is_late or cells[run.position] == "done late" else "done"
        for each in receipt.missing:
            if each.position is not None:
                cells[each.position] = "waived" if each.reason == "waived" else "missing"
        if ranges.has(self._periods.dropped, period):
            return "dropped", cells
        if self._ready and self._ready.period == period.label:
            return "ready", cells
        if receipt.is_outdated:
            rerun = reported or cells
            return "outdated", [new if new == "outdated" else old for old, new in zip(cells, rerun, strict=True)]
        has_failed = any(launch.outcome == "failed" for launch in receipt.launches or ())
        return "launch failed" if has_failed else "fired", cells

    def _open(self, period: Period, cells: Sequence[str], due_ms: int | None) -> tuple[str, Sequence[str]]:
        lacks = [
            cell in ("failed", "missing", "running") and not target.optional
            for target, cell in zip(self._barrier.targets, cells, strict=True)
        ]
        if due_ms is not None and due_ms < self._now_ms and any(lacks):
            return "late", ["late" if lack and c == "missing" else c for lack, c in zip(lacks, cells, strict=True)]
        return "ahead" if period.start_ms > self._now_ms else "open", cells

    def _held(self, period: Period, cells: list[str]) -> list[str]:
        """Without a report, what the cursor holds is all that is known."""
        keys = [target.key for target in self._barrier.targets]
        if self._ready and self._ready.period == period.label:
            empty = {each.target: "waived" if each.reason == "waived" else "missing" for each in self._ready.missing}
        else:
            held = {(slot, key) for slot, group in self._cursor.groups.items() for key in group.held}
            needs = needs_of(self._barrier, period)
            empty = {keys[position]: "missing" for position, slot in needs if (slot.label, keys[position]) not in held}
        return [empty.get(key, cell) for key, cell in zip(keys, cells, strict=True)]

    def _was_skipped(self, period: Period) -> bool:
        """A deferred sensor has stored only its arming. What its report does not list as open was complete by then."""
        periods, report = self._periods, self._report
        if any(firing.period == period.label for firing in periods.skipped):
            return True
        if any(each.label == period.label and each.state == "skipped at arming" for each in report.periods):
            return True
        is_unlisted = bool(report.periods) and period.label not in report.grid and ranges.has(periods.awaited, period)
        return periods.is_skipping and is_unlisted and period.start_ms <= self._cursor.armed_ms
