"""Which alerts a barrier owes. It goes by how things stand now, so a restart finds again what a crash cut off.

ALERT    at_risk, late   a period whose `due` comes after the arming       once for each period
         at_risk,        the same, for `finish_by`, until the period has   once for each period
         overdue         succeeded
         failed          a firing's result is "failed"                     once, until it is started again
         expired         an open period has expired                        once for each period
         out_of_step     a plain barrier's jobs have slipped               once, until they are in step
         outdated        a rerun for a fired period that will not refire   once, until that period fires again
         stuck           `stuck_after` has passed                          once for each period, group or wait
         blocked         an outage has lasted for all of the grace         once for each outage
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from airflow_provider_xws.core.alerts import deadlines
from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled, within
from airflow_provider_xws.core.engine.diagnosis import EmptySlot, OpenPeriod
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import engine_of, evaluate
from airflow_provider_xws.core.engine.periods import life, start
from airflow_provider_xws.core.explain.estimate import Estimator
from airflow_provider_xws.core.explain.periods import after_redo
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Periods, cursor_from
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored.current import last_cursor
from airflow_provider_xws.core.stored.records import Alert, AlertKind, Alerts, Stored, Wait
from airflow_provider_xws.core.times import DAY, FAR_FUTURE_MS, HOUR

RETRY_MS = HOUR
FAILURE_SHOWN_MS = DAY
MAX_RANGES = 300  # of each kind; beyond it the oldest two are joined
_WATCHER, _UNCLAIMED = "watcher", "unclaimed"
_FINISH_AT_RISK = "finish at_risk"


class Situation(NamedTuple):
    evaluation: Evaluation
    wait: Wait
    grace_ms: int
    claimed: Sequence[Firing] = ()  # these may have closed late while nobody was alerting
    unclaimed: Fired | None = None  # the evaluation is then of what comes after it
    is_failing: bool = False  # the task is about to fail for a refusal
    looked_ms: int = 0  # when the DAG runs of the cursor's firings were last looked at


class Outlook(NamedTuple):
    """When an alert can next come due with no run changing."""

    read_after_ms: int | None = None  # on the workspaces' clocks
    wake_ms: int = FAR_FUTURE_MS  # on the host's
    expected: Sequence[tuple[AlertKind, int]] = ()  # the earliest that it may find each of the kinds that it foresees


def with_owed(record: Alerts, situation: Situation, words: Words) -> tuple[Alerts, Outlook]:
    """The record with each new alert noted, and in its outbox."""
    decision = _Decision(record, situation, words)
    decision.make()
    return decision.record, decision.outlook


def earlier_periods(barrier: Barrier, stored: Stored) -> Periods | None:
    """For a barrier that has yet to arm again: what it will keep of its periods, with the drops that still wait."""
    last, engine = last_cursor(stored), engine_of(barrier)
    if not (last.periods and engine.keeps_place(barrier, last)):
        return None
    periods = life.in_zone(life.all_reruns_forgotten(last.periods)._replace(skipped=()), barrier.period_rules.zone)
    for order in stored.orders.orders:
        if order.verb == "drop" and not order.dismisses and engine.has_subject(barrier, order):
            periods = life.dropped(periods, labelled(periods.zone, order.subject))
    return periods


def with_fault(record: Alerts, fault: str, now_ms: int, grace_ms: int, words: Words) -> Alerts:
    """For a watcher that cannot evaluate, or cannot store what it has found."""
    since_ms = record.outages.get(_WATCHER, now_ms)
    record = replace(record, outages={**record.outages, _WATCHER: since_ms})
    if now_ms - since_ms < grace_ms or _WATCHER in record.conditions:
        return record
    outbox = *record.outbox, words.watcher_fault(fault, now_ms)
    return replace(record, conditions=(*record.conditions, _WATCHER), outbox=outbox)


def without_fault(record: Alerts) -> Alerts:
    """An evaluation does not show this, since it may be the write after it that fails."""
    outages = {name: since_ms for name, since_ms in record.outages.items() if name != _WATCHER}
    return replace(record, outages=outages, conditions=tuple(each for each in record.conditions if each != _WATCHER))


def may_find(record: Alerts, outlook: Outlook, kind: AlertKind, by_ms: int, grace_ms: int) -> bool:
    """Whether the barrier may owe a new alert of that kind by then."""
    if kind == "blocked":  # not from the outlook, since a watcher with a fault makes none
        return any(ms + grace_ms <= by_ms for name, ms in record.outages.items() if name not in record.conditions)
    if kind in ("late", "overdue", "failed"):
        return any(ms <= by_ms for expected, ms in outlook.expected if expected == kind)
    return True  # the other kinds are not foreseen, and none of them is urgent to the minute


def delivered(record: Alerts, alert: Alert) -> Alerts:
    outbox = tuple(each for each in record.outbox if each != alert)
    return replace(record, outbox=outbox) if outbox else replace(record, outbox=(), failure="", failed_ms=0)


def undelivered(record: Alerts, alert: Alert, why: str, now_ms: int) -> Alerts:
    is_over = now_ms - alert.found_ms >= RETRY_MS
    outcome = "was given up after an hour" if is_over else "is being tried again"
    outbox = tuple(each for each in record.outbox if not (is_over and each == alert))
    failure = f"An alert ({alert.kind}) could not be delivered, and {outcome}: {why}. Try `xws check --alert`."
    return replace(record, outbox=outbox, failure=failure, failed_ms=alert.found_ms)


def failure_shown(record: Alerts | None, now_ms: int) -> str:
    return record.failure if record and now_ms - record.failed_ms < FAILURE_SHOWN_MS else ""


class _Decision:
    def __init__(self, record: Alerts, situation: Situation, words: Words) -> None:
        self.record = record
        self._situation, self._words = situation, words
        self._evaluation = evaluation = as_if_armed(situation.evaluation, situation.wait)
        self._barrier, self._now_ms = evaluation.barrier, evaluation.at_ms
        # Nobody is to be paged for a backfill, so a window's deadlines count from the start of its wait.
        self._armed_ms = situation.wait.started_ms if self._barrier.window else evaluation.verdict.cursor.armed_ms
        self._lasting: list[str] = []
        self._read_moments: list[int] = []
        self._wake_moments: list[int] = []

    def make(self) -> None:
        situation, conditions = self._situation, self.record.conditions
        if self._barrier.periods:
            self._at_risk()
            self._late()
            self._overdue()
            self._stuck_periods()
            self._stuck_holder()
            self._outdated()
            self._expired()
        else:
            self._stuck()
            self._out_of_step()
        self._failed()
        self._blocked()
        if situation.wait.progress is None or self._evaluation.verdict.firing:  # this does not show what has ended
            self._lasting += [each for each in conditions if each.startswith(("stuck", "outdated"))]
        if situation.wait.progress is None:
            self._lasting += [each for each in conditions if each.startswith(("failed", "out of step"))]
        self.record = replace(self.record, conditions=tuple(sorted(set(self._lasting))))

    @property
    def outlook(self) -> Outlook:
        read_ms = min((s.read_ms or 0 for s in self._evaluation.snapshots if not s.trouble), default=FAR_FUTURE_MS)
        return Outlook(
            min((ms for ms in self._read_moments if ms >= read_ms), default=None),
            min((ms for ms in self._wake_moments if ms > self._now_ms), default=FAR_FUTURE_MS),
            tuple(self._expected()),
        )

    def _expected(self) -> Iterator[tuple[AlertKind, int]]:
        if any(each.is_outstanding and not each.is_failure for each in self._evaluation.verdict.cursor.followed):
            yield "failed", self._now_ms
        if not (rules := self._barrier.periods):
            return
        open_ms = [each.due_ms for each in self._untold("late", rules.due_ms) if not deadlines.closes_in_time(each)]
        yield "late", min(filter(None, open_ms), default=FAR_FUTURE_MS)
        unclaimed = [each.period for each in self._untold("overdue", rules.finish_by_ms)]
        unclaimed += [period for period in self._ready_periods() if not self._was_told("overdue", period)]
        claimed_ms = [each.finish_by_ms for each in self._with_deadline("overdue") if each.is_outstanding]
        yield "overdue", min(filter(None, [*map(rules.finish_by_ms, unclaimed), *claimed_ms]), default=FAR_FUTURE_MS)

    def _at_risk(self) -> None:
        """For `due`, and then for `finish_by`. A period that is at risk of both gets one alert."""
        evaluation, rules = self._evaluation, self._barrier.period_rules
        estimator = Estimator(self._barrier, evaluation.verdict.cursor, evaluation.snapshots)
        downstream_ms = estimator.downstream.shortest_ms if estimator.downstream else 0
        for_due = self._open_at_risk(estimator, "at_risk", "late", rules.due_ms, 0)
        for_finish = self._open_at_risk(estimator, _FINISH_AT_RISK, "overdue", rules.finish_by_ms, downstream_ms)
        if for_due:
            self._owe(self._words.at_risk(evaluation, estimator, for_due))
        if others := [risk for risk in for_finish if all(risk[0] != period for period, _ in for_due)]:
            self._owe(self._words.at_risk(evaluation, estimator, others, of_finish=True), _FINISH_AT_RISK)
        self._note(_FINISH_AT_RISK, [period.period.label for period, _ in for_finish])
        if dragging := [each for each in self._with_deadline(_FINISH_AT_RISK) if self._drags_on(estimator, each)]:
            self._owe(self._words.dragging(evaluation, estimator, dragging), _FINISH_AT_RISK)

    def _open_at_risk(
        self, estimator: Estimator, kind: str, missed: str, deadline_of: Callable[[Period], int | None], before_ms: int
    ) -> list[tuple[OpenPeriod, list[EmptySlot]]]:
        """Those whose runs are not expected that long before the deadline."""
        found = []
        for period in self._untold(missed, deadline_of):
            has_closed = missed == "late" and period.closed_ms is not None  # under `in_order`, a rerun may hold it now
            if (deadline_ms := deadline_of(period.period)) and not (has_closed or self._was_told(kind, period.period)):
                risks = deadlines.risks(self._evaluation, estimator, period, deadline_ms - before_ms)
                self._read_moments += [moment_ms for _, moment_ms in risks]
                if slots := [slot for slot, ms in risks if deadlines.has_come(self._evaluation, slot, ms, deadline_ms)]:
                    found.append((period, slots))
        return found

    def _drags_on(self, estimator: Estimator, firing: Followed) -> bool:
        finish_by_ms, lasted_ms = firing.finish_by_ms or 0, self._situation.looked_ms - firing.claimed_ms
        if not (estimator.downstream and firing.finished_ms is None and lasted_ms >= 0 and self._now_ms < finish_by_ms):
            return False
        return lasted_ms >= (estimator.downstream.at_risk_after_ms(finish_by_ms - firing.claimed_ms) or 0)

    def _overdue(self) -> None:
        rules, situation = self._barrier.period_rules, self._situation
        waiting = self._untold("overdue", rules.finish_by_ms)
        waiting = [each for each in waiting if self._has_come(rules.finish_by_ms(each.period) or FAR_FUTURE_MS)]
        ready = [
            period.label
            for period in self._ready_periods()
            if self._armed_ms < (finish_by_ms := rules.finish_by_ms(period) or 0)
            and not self._was_told("overdue", period)
            and self._has_come(finish_by_ms)
        ]
        claimed = [
            each
            for each in self._with_deadline("overdue")
            # If Airflow does not answer, it is judged by what was last seen.
            if each.has_finished_late
            or each.is_overdue(max(situation.looked_ms, self._now_ms - deadlines.UNREADABLE_MS))
        ]
        if waiting or ready or claimed:
            self._owe(self._words.overdue(self._evaluation, waiting, ready, claimed))

    def _ready_periods(self) -> list[Period]:
        """Those whose first firing waits for its claim."""
        ready = self._situation.unclaimed and self._situation.unclaimed.firing, self._evaluation.verdict.firing
        return [labelled(self._barrier.period_rules.zone, each.period) for each in ready if each and not each.again]

    def _with_deadline(self, kind: str) -> list[Followed]:
        """The claimed firings that have a `finish_by`, and no such alert yet."""
        zone, followed = self._barrier.period_rules.zone, self._evaluation.verdict.cursor.followed
        timed = (each for each in followed if (each.finish_by_ms or 0) > self._armed_ms and not each.is_replaced)
        return [each for each in timed if not self._was_told(kind, labelled(zone, each.subject))]

    def _failed(self) -> None:
        failures = [each for each in self._evaluation.verdict.cursor.followed if each.is_failure]
        if new := [each for each in failures if self._is_new(f"failed {each.firing_id}")]:
            self._owe(self._words.failed(self._now_ms, new))

    def _expired(self) -> None:
        rules, expired = self._barrier.period_rules, self._evaluation.verdict.cursor.period_states.expired
        told = self.record.periods.get(f"expired {self._barrier.scope}", ())
        untold = [gap for span in expired for gap in ranges.gaps(told, *span)]
        if labels := [period.label for period in within(rules.zone, rules.unit, untold)]:
            self._owe(self._words.expired(self._evaluation, labels))

    def _out_of_step(self) -> None:
        pairing = self._evaluation.verdict.cursor.pairing
        if pairing and pairing.slip and self._is_new(f"out of step {pairing.slip.since_ms}"):
            self._owe(self._words.out_of_step(self._now_ms, pairing.slip))

    def _late(self) -> None:
        evaluation, late = self._evaluation, []
        for period in self._untold("late", self._barrier.period_rules.due_ms):
            if (due_ms := period.due_ms) is not None:
                self._read_moments.append(due_ms)
                self._wake_moments.append(due_ms + deadlines.UNREADABLE_MS)
                if deadlines.is_late(evaluation, period, due_ms):
                    late.append(period)
        if (closed := self._closed_late()) or late:
            self._owe(self._words.late(evaluation, late, closed))
        # Each claim is judged once, or an earlier `due` would make late what fired on time.
        judged_ms = [each.at_ms for each in self._situation.claimed if not each.again]
        self.record = replace(self.record, since_ms=max([self.record.since_ms, *judged_ms]))

    def _closed_late(self) -> list[Firing]:
        situation, rules = self._situation, self._barrier.period_rules
        ready = situation.unclaimed and situation.unclaimed.firing, self._evaluation.verdict.firing
        claimed = (each for each in situation.claimed if each.at_ms > self.record.since_ms)
        firings = {labelled(rules.zone, f.period): f for f in (*claimed, *ready) if f and f.period and not f.again}
        return [
            firing
            for period, firing in sorted(firings.items())
            if period.unit == rules.unit
            and self._armed_ms < (rules.due_ms(period) or 0) < firing.at_ms
            and not self._was_told("late", period)
        ]

    def _stuck_periods(self) -> None:
        periods = self._untold("stuck", self._barrier.period_rules.due_ms)
        waiting = [each for each in periods if deadlines.required_slots(self._evaluation, each)]
        if stuck := [each for each in waiting if self._has_come(each.deadline_ms + self._evaluation.stuck_after_ms)]:
            self._owe(self._words.stuck_periods(self._evaluation, stuck))

    def _stuck_holder(self) -> None:
        """Under `in_order`, a period with no deadline of its own may still hold one that lacks nothing."""
        periods = self._evaluation.verdict.diagnosis.periods
        # It stays told while it lacks a run, even if for a while it holds nothing.
        lacking = (f"stuck behind {each.period.label}" for each in periods if each.lacking)
        self._lasting += [condition for condition in lacking if condition in self.record.conditions]
        held = next((each for each in periods if each.holder and not each.lacking), None)
        holder = next((each for each in periods if held and held.holder and each.period == held.holder.period), None)
        if held and holder and holder.lacking and (holder.again or holder.deadline_ms <= self._armed_ms):
            since_ms = max(held.closed_ms or held.deadline_ms, self._armed_ms)
            has_waited = self._has_come(since_ms + self._evaluation.stuck_after_ms)
            if has_waited and self._is_new(f"stuck behind {holder.period.label}"):
                self._owe(self._words.stuck_holder(self._evaluation, holder, held.period.label))

    def _outdated(self) -> None:
        periods = self._evaluation.verdict.cursor.period_states
        reported = {label: each.since_ms for label, each in sorted(periods.outdated.items()) if not each.will_refire}
        if labels := [label for label, since_ms in reported.items() if self._is_new(f"outdated {label} {since_ms}")]:
            self._owe(self._words.outdated(self._evaluation, labels))
        later = [period.label for period in after_redo(self._barrier, self._evaluation.verdict.cursor)]
        if later and self._is_new(f"outdated by a redo {periods.redo_ms}"):
            self._owe(self._words.outdated_by_redo(self._evaluation, later))

    def _stuck(self) -> None:
        evaluation = self._evaluation
        if self._situation.wait.progress is None or evaluation.verdict.firing:
            return
        waited = {ms: max(ms, self._armed_ms) + evaluation.stuck_after_ms for ms in evaluation.verdict.waiting_since}
        closed_ms = evaluation.verdict.diagnosis.confirm_ms
        if closed_ms and f"stuck {closed_ms}" not in self.record.conditions:
            waited.pop(closed_ms, None)  # that group lacks only a read. If none can be made, it is `blocked`
        if moments := [
            ms for ms, stuck_ms in waited.items() if self._has_come(stuck_ms) and self._is_new(f"stuck {ms}")
        ]:
            self._owe(self._words.stuck(evaluation, moments))

    def _blocked(self) -> None:
        unclaimed = self._situation.unclaimed
        unreadable = {f"job {target.label}": target for target, _ in self._evaluation.troubles}
        waiting = f"{_UNCLAIMED} {unclaimed.firing_id}" if unclaimed else None
        self._note_outages([*unreadable, waiting] if waiting else [*unreadable])
        self._unreadable(unreadable)
        if unclaimed and waiting and self._is_due(waiting):
            self._lasting.append(waiting)
            self._owe(self._words.unclaimed(self._evaluation, unclaimed.firing, self.record.outages[waiting]))

    def _note_outages(self, names: Sequence[str]) -> None:
        """Since when each has lasted. Those that this evaluation says nothing of stay as they are."""
        unknown = [_WATCHER]
        if self._evaluation.verdict.firing and not self._situation.unclaimed:
            unknown.append(_UNCLAIMED)  # each order makes a watcher forget the firing that waits, and find it again
        outages = {name: self.record.outages.get(name, self._now_ms) for name in names}
        outages |= {name: since_ms for name, since_ms in self.record.outages.items() if name.startswith(tuple(unknown))}
        self.record = replace(self.record, outages=outages)
        self._lasting += [name for name in outages if name in self.record.conditions]

    def _unreadable(self, jobs: Mapping[str, Target]) -> None:
        """The jobs of one workspace fail seconds apart, and are one outage. They are by the name of their outage."""
        conn_ids = {target.conn_id for name, target in jobs.items() if self._is_due(name)}
        names = [name for name in jobs if name not in self.record.conditions and jobs[name].conn_id in conn_ids]
        if names:
            self._lasting += names
            targets, since_ms = [jobs[name] for name in names], min(self.record.outages[name] for name in names)
            self._owe(self._words.unreadable(self._evaluation, targets, since_ms, self._situation.is_failing))

    def _is_due(self, outage: str) -> bool:
        if outage in self.record.conditions:
            return False
        return self._has_come(self.record.outages[outage] + self._situation.grace_ms) or self._situation.is_failing

    def _untold(self, kind: str, deadline_of: Callable[[Period], int | None]) -> list[OpenPeriod]:
        """The open periods whose deadline, or else whose end or `not_before`, comes after the arming."""
        fired = {firing.period for firing in self._situation.claimed}
        return [
            each
            for each in self._evaluation.verdict.diagnosis.periods
            if not each.again and each.period.label not in fired
            if (deadline_of(each.period) or max(each.period.end_ms, each.not_before_ms)) > self._armed_ms
            if not self._was_told(kind, each.period)
        ]

    def _was_told(self, kind: str, period: Period) -> bool:
        return ranges.has(self.record.periods.get(f"{kind} {self._barrier.scope}", ()), period)

    def _is_new(self, condition: str) -> bool:
        self._lasting.append(condition)
        return condition not in self.record.conditions

    def _has_come(self, moment_ms: int) -> bool:
        self._wake_moments.append(moment_ms)
        return self._now_ms >= moment_ms

    def _owe(self, alert: Alert, noted_as: str = "") -> None:
        self.record = replace(self.record, outbox=(*self.record.outbox, alert))
        if alert.kind in ("at_risk", "late", "overdue", "expired", "stuck"):
            self._note(noted_as or alert.kind, alert.periods)

    def _note(self, kind: str, labels: Sequence[str]) -> None:
        if not labels:
            return
        key = f"{kind} {self._barrier.scope}"
        told = self.record.periods.get(key, ())
        for label in labels:
            told = ranges.plus(told, labelled(self._barrier.period_rules.zone, label))
        told = told if len(told) <= MAX_RANGES else ((told[0][0], told[-MAX_RANGES][1]), *told[1 - MAX_RANGES :])
        self.record = replace(self.record, periods={**self.record.periods, key: told})


def as_if_armed(evaluation: Evaluation, wait: Wait) -> Evaluation:
    """A barrier that a down workspace keeps from arming will arm as of its first try, and has deadlines from then."""
    barrier = evaluation.barrier
    if wait.progress or not (barrier.periods and evaluation.troubles):
        return evaluation
    cursor = cursor_from(barrier, [wait.started_ms] * len(barrier.targets))
    cursor = start.first_armed(barrier, cursor, wait.earlier)
    verdict = evaluate(barrier, cursor, evaluation.snapshots, evaluation.at_ms)
    periods = verdict.cursor.periods and verdict.cursor.periods._replace(outdated={})
    return evaluation._replace(verdict=verdict._replace(firing=None, cursor=verdict.cursor._replace(periods=periods)))
