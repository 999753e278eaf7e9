"""The state of each of a barrier's periods or groups, and of each job in it. The first row that applies decides.

The stored state says what has fired or was dropped. The report, which can lag behind it, says what the rest lack.

PERIOD   it has not fired, and needs no run              not expected
         it was dropped before it fired                  dropped
         a firing for it waits for its claim             ready
         a redo stands for it                            redo ordered
         its last firing has failed, and is not dropped  failed
         it has fired, and has had a rerun               outdated
         its last firing has a result                    that result
         it was complete at the arming                   skipped at arming
         it has fired                                    fired
         it is neither awaited nor opened                not watched
         it is past its `finish_by`                      overdue
         it is complete, and waits for an earlier one    held
         it is past its `due`, and a job holds it        late
         anything else                                   open, or ahead if it has not begun
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled
from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.engine.periods.needs import needs_of
from airflow_provider_xws.core.explain.grid import Cell, cells_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor, Periods
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.model.result import Result
from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.stored.records import Claim, Progress
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import FAR_FUTURE_MS
from airflow_provider_xws.core.view.receipts import FullReceipt
from airflow_provider_xws.core.view.status import is_late

PeriodState = (
    Result
    | Literal[
        "not expected",
        "dropped",
        "ready",
        "redo ordered",
        "outdated",
        "skipped at arming",
        "fired",
        "not watched",
        "overdue",
        "held",
        "late",
        "open",
        "ahead",
    ]
)
JobState = Cell | Literal["done late", "late", "dropped", "unreadable"]
GroupState = Literal["dropped", "ready", "open", "may be open", "not open"]
_OPEN = ("overdue", "held", "late", "open", "ahead")
_EMPTY = ("failed", "missing", "running")


class PeriodView(NamedTuple):
    period: Period
    state: PeriodState
    cells: Sequence[JobState]  # one for each job
    due_ms: int | None
    receipts: Sequence[FullReceipt]  # newest first
    was_skipped: bool  # at the arming
    has_reruns: bool  # that it could fire again with
    has_forgotten_reruns: bool
    finish_by_ms: int | None
    is_overdue: bool  # it has fired, and is past `finish_by` with no success

    @property
    def is_open(self) -> bool:
        return self.state in _OPEN

    @property
    def has_fired(self) -> bool:
        """Or counts as if it had."""
        return self.state in (*get_args(Result), "redo ordered", "outdated", "skipped at arming", "fired")

    @property
    def has_missed_deadline(self) -> bool:
        return any(receipt.late_ms or receipt.overdue_ms for receipt in self.receipts)

    @property
    def needs_attention(self) -> bool:
        if self.state == "failed":
            return self.receipts[0].needs_attention
        return self.is_overdue or self.state in ("overdue", "late", "outdated")


class View:
    """`progress` has the orders applied. It is None for a barrier that is not armed, or that stores no state."""

    def __init__(self, barrier: Barrier, progress: Progress | None, report: Report | None, now_ms: int) -> None:
        self._barrier, self._now_ms = barrier, now_ms
        if progress and not _is_for(barrier, progress.cursor):
            progress = None
        empty = Cursor({}, {}, periods=barrier.periods and Periods(barrier.periods.unit, barrier.periods.zone, ()))
        self._cursor = progress.cursor if progress else empty
        self._ready = progress.firing if progress else None
        is_current = report and [job.label for job in report.jobs] == [target.label for target in barrier.targets]
        self.report = report if report and is_current else Report(report.at_ms if report else now_ms, "", ())

    def ready(self, subject: str) -> Firing | None:
        """Its firing, if one waits for a claim."""
        return self._ready if self._ready and self._ready.subject == subject else None

    def is_dropped(self, subject: str) -> bool:
        return engine_of(self._barrier).is_dropped(self._cursor, subject)

    def waived(self, subject: str) -> set[str]:
        """The labels of the jobs for which a waiver of all slots stands. A report may not know of it yet."""
        orders = self._cursor.orders.about(subject)
        return {target.label for target in self._barrier.targets if any(each.waives(target.key) for each in orders)}

    def is_redo_ordered(self, subject: str) -> bool:
        return any(order.verb == "redo" for order in self._cursor.orders.about(subject))

    def has_fired(self, subject: str) -> bool:
        """Only a period remembers that."""
        periods = self._cursor.periods
        return periods is not None and ranges.has(periods.fired, labelled(periods.zone, subject))

    def reported_cells(self, subject: str) -> Sequence[Cell]:
        """How each job stands in an open period or group. Empty if the report does not say."""
        if self._barrier.periods:
            return cells_of(self.report.grid.get(subject, ""))
        oldest = self.report.groups[0].name if self.report.groups else ""
        cells: dict[str, Cell] = {"satisfied": "done", "waived": "waived"}
        return [cells.get(job.cause, "missing") for job in self.report.jobs] if subject == oldest else []

    # Groups

    @property
    def group_names(self) -> set[str]:
        """Those that are known to be open. The report cuts a long one short."""
        return {*self._cursor.groups, *(group.name for group in self.report.groups)}

    def group(self, name: str) -> GroupState:
        if self.is_dropped(name):
            return "dropped"
        if self.ready(name):
            return "ready"
        if self._cursor.orders.about(name) or self.group_names & {name, one_line(name, 60)}:
            return "open"
        # A deferred sensor stores no groups, and its report lists only the oldest.
        return "may be open" if self.report.open_groups > len(self.report.groups) else "not open"

    # Periods

    @property
    def reported_periods(self) -> list[Period]:
        """Those that are open or outdated."""
        rules = self._barrier.period_rules
        periods = (labelled(rules.zone, label) for label in self.report.grid)
        return sorted(period for period in periods if period.unit == rules.unit)

    @property
    def first_ms(self) -> int:
        """Nothing is known of earlier periods."""
        if self._barrier.window:
            return -FAR_FUTURE_MS
        periods = self._cursor.period_states
        starts_ms = [start_ms for start_ms, _ in (*periods.awaited, *periods.fired, *periods.dropped)]
        return min([self._now_ms, *starts_ms, *(period.start_ms for period in self.reported_periods)])

    def period(self, period: Period, receipts: Sequence[FullReceipt] = (), *, may_guess: bool = True) -> PeriodView:
        """`receipts` are its own, newest first. A guess is good enough to show, but not to decide on."""
        periods, last = self._cursor.period_states, receipts[0] if receipts else None
        needs = [] if ranges.has(periods.days_off, period) else needs_of(self._barrier, period)
        due_ms = self._barrier.period_rules.due_ms(period) if needs else None
        needed = {need.position for need in needs}
        was_skipped = self._was_skipped(period) or (may_guess and self._seems_skipped(period))
        cells = self._cells_of_firing(last) if last else self._cells(period, needed, was_skipped=was_skipped)
        state = self._state(period, last, cells, due_ms, was_skipped=was_skipped) if needs or last else "not expected"
        return PeriodView(
            period=period,
            state=state,
            cells=self._as_shown(period, state, cells, last),
            due_ms=due_ms,
            receipts=receipts,
            was_skipped=was_skipped,
            has_reruns=self._has_reruns(period.label),
            has_forgotten_reruns=ranges.has(periods.reruns_forgotten, period),
            finish_by_ms=self._barrier.period_rules.finish_by_ms(period) if needs else None,
            is_overdue=bool(last and last.followed and last.followed.is_overdue(self._now_ms)),
        )

    def is_outdated(self, claim: Claim) -> bool:
        """For the last claim of its period. A deferred sensor says so only in its report."""
        label, periods = claim.firing.period, self._cursor.periods
        if not (label and periods):
            return False
        is_reported_since = self.report.at_ms > max(claim.run_after_ms, claim.firing.closed_ms)
        period = labelled(periods.zone, label)
        if label in periods.outdated or ranges.has(periods.after_redo, period):
            return True
        if is_reported_since and self._is_reported_outdated(label):
            return True
        return self.shows_forgotten_reruns(period)

    def shows_forgotten_reruns(self, period: Period) -> bool:
        periods = self._cursor.period_states
        return ranges.has(periods.reruns_forgotten, period) and period.label not in periods.dismissed_ms

    def _is_reported_outdated(self, label: str) -> bool:
        """Not by a report from before the drop that has dismissed its reruns."""
        is_dismissed = (
            label in self._cursor.period_states.dismissed_ms and self.report.last_order < self._cursor.orders.last
        )
        return "outdated" in self.reported_cells(label) and not is_dismissed

    def outdated_since_ms(self, label: str) -> int | None:
        outdated = self._cursor.periods.outdated.get(label) if self._cursor.periods else None
        return outdated.since_ms if outdated else None

    def _state(
        self,
        period: Period,
        last: FullReceipt | None,
        cells: Sequence[JobState],
        due_ms: int | None,
        *,
        was_skipped: bool,
    ) -> PeriodState:
        label, periods = period.label, self._cursor.period_states
        orders = self._cursor.orders.about(label)
        if self.is_dropped(label) and not last:
            return "dropped"
        if self.ready(label):
            return "ready"
        if self.is_redo_ordered(label):
            return "redo ordered"
        if last and last.needs_attention:
            return "failed"
        if (last.is_outdated if last else self._has_reruns(label)) and not self.is_dropped(label):
            return "outdated"
        if last:
            return "failed" if last.has_failed else last.result or "fired"
        if was_skipped:
            return "skipped at arming"
        if ranges.has(periods.fired, period):
            return "fired"
        if not (label in self.report.grid or orders or ranges.has(periods.awaited, period)):
            return "not watched"
        if (self._barrier.period_rules.finish_by_ms(period) or self._now_ms) < self._now_ms:
            return "overdue"
        if self._barrier.in_order and label in self.report.grid and self._is_held(label, cells):
            return "held"
        is_reported_late = any(each.label == label and is_late(each, self._now_ms) for each in self.report.periods)
        is_held_by_a_job = any(self._lacking(cells)) or "waived" in cells or any(self._unreadable(label, cells))
        if is_reported_late or (due_ms is not None and due_ms < self._now_ms and is_held_by_a_job):
            return "late"
        return "ahead" if period.start_ms > self._now_ms else "open"

    def _has_reruns(self, label: str) -> bool:
        periods = self._cursor.period_states
        is_after_redo = ranges.has(periods.after_redo, labelled(periods.zone, label))
        return label in periods.outdated or is_after_redo or self._is_reported_outdated(label)

    def _is_held(self, label: str, cells: Sequence[JobState]) -> bool:
        """A long report leaves out some periods' lines."""
        reported = next((each for each in self.report.periods if each.label == label), None)
        return reported.state == "held" if reported else not any(self._lacking(cells))

    def _was_skipped(self, period: Period) -> bool:
        if any(firing.period == period.label for firing in self._cursor.period_states.skipped):
            return True
        return any(each.label == period.label and each.state == "skipped at arming" for each in self.report.periods)

    def _seems_skipped(self, period: Period) -> bool:
        """A deferred sensor has stored only its arming. What its report does not list as open was complete by then."""
        periods, report = self._cursor.period_states, self.report
        is_unlisted = bool(report.periods) and period.label not in report.grid and ranges.has(periods.awaited, period)
        return periods.is_skipping and is_unlisted and period.start_ms <= self._cursor.armed_ms

    # Each job in a period

    def _cells_of_firing(self, receipt: FullReceipt) -> list[JobState]:
        cells: list[JobState] = ["not expected"] * len(self._barrier.targets)
        for run in receipt.runs:
            if run.position is not None and cells[run.position] != "done late":
                is_after_due = receipt.late_ms and run.completion.end_ms > (receipt.due_ms or 0)
                cells[run.position] = "done late" if is_after_due else "done"
        for each in receipt.missing:
            if each.position is not None:
                cells[each.position] = "waived" if each.reason == "waived" else "missing"
        return cells

    def _cells(self, period: Period, needed: set[int], *, was_skipped: bool) -> list[JobState]:
        """For a period with no receipt."""
        reported, ready = self.reported_cells(period.label), self.ready(period.label)
        has_fired = was_skipped or self.has_fired(period.label)
        if needed and not ready and reported and ("outdated" in reported or not has_fired):
            return list(reported)

        lacking: Mapping[str, JobState] = {}
        if ready:
            lacking = {each.target: "waived" if each.reason == "waived" else "missing" for each in ready.missing}
        elif not has_fired:
            lacking = dict.fromkeys(self._not_held(period), "missing")
        return [
            lacking.get(target.key, "done") if position in needed else "not expected"
            for position, target in enumerate(self._barrier.targets)
        ]

    def _not_held(self, period: Period) -> Iterator[str]:
        """The keys of the jobs that lack a run. Without a report, what the cursor holds is all that is known."""
        for position, slot in needs_of(self._barrier, period):
            key, group = self._barrier.targets[position].key, self._cursor.groups.get(slot.label)
            if group is None or key not in group.held:
                yield key

    def _as_shown(
        self, period: Period, state: PeriodState, cells: Sequence[JobState], last: FullReceipt | None
    ) -> Sequence[JobState]:
        """The period's state colours some of its cells."""
        if state == "not watched":
            return ["not expected"] * len(cells)
        if state == "dropped" and last is None:
            return [cell if cell == "not expected" else "dropped" for cell in cells]
        if state in _OPEN:
            cells = list(self._while_open(period.label, cells))
        if state == "late" or (state == "overdue" and (self._barrier.due_ms(period.label) or 0) < self._now_ms):
            pairs = zip(cells, self._lacking(cells), strict=True)
            return ["late" if lacks and cell == "missing" else cell for cell, lacks in pairs]
        reported = self.reported_cells(period.label)
        if last and last.is_outdated and reported and state in ("outdated", "redo ordered", "failed"):
            return ["outdated" if now == "outdated" else cell for cell, now in zip(cells, reported, strict=True)]
        return cells

    def _while_open(self, label: str, cells: Sequence[JobState]) -> Iterator[JobState]:
        waived = self.waived(label)
        for target, cell, is_unreadable in zip(
            self._barrier.targets, cells, self._unreadable(label, cells), strict=True
        ):
            yield "unreadable" if is_unreadable else "waived" if target.label in waived and cell in _EMPTY else cell

    def _unreadable(self, label: str, cells: Sequence[JobState]) -> list[bool]:
        """A job that has its run still holds a period until it can be read, since it may have run again.

        A waiver of any job on its connection ends that wait, and so does `due` if the job is optional.
        """
        barrier = self._barrier
        troubled = {job.label for job in self.report.jobs if job.cause in get_args(TroubleKind)}
        if not troubled:
            return [False] * len(cells)
        excused = barrier.beside({order.target for order in self._cursor.orders.about(label)})
        if (barrier.due_ms(label) or 0) < self._now_ms:
            excused |= {target.key for target in barrier.targets if target.optional}
        pairs = zip(barrier.targets, cells, strict=True)
        return [cell == "done" and target.label in troubled and target.key not in excused for target, cell in pairs]

    def _lacking(self, cells: Sequence[JobState]) -> list[bool]:
        pairs = zip(self._barrier.targets, cells, strict=True)
        return [cell in _EMPTY and not target.optional for target, cell in pairs]


def _is_for(barrier: Barrier, cursor: Cursor) -> bool:
    """After an edit, the stored cursor may be for other periods until the barrier has run again."""
    if cursor.periods and barrier.periods:
        return (cursor.periods.unit, cursor.periods.zone) == (barrier.periods.unit, barrier.periods.zone)
    return cursor.periods is None and barrier.periods is None
