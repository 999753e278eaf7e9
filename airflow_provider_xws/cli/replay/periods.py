"""What a barrier with `period` would have done in the past, had it been armed long before."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from airflow_provider_xws.cli.replay.alerts import alerts_of, read_with_forecasts
from airflow_provider_xws.cli.replay.history import RUNS_PER_STEP, Event, Past, as_of, job_names
from airflow_provider_xws.cli.subjects import BarrierTask
from airflow_provider_xws.core.calendar.periods import Period, is_coarser, labelled, overlapping, period_at
from airflow_provider_xws.core.engine import filing, refire
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.engine.periods import start
from airflow_provider_xws.core.engine.periods.needs import needs_of
from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.barrier import Barrier, Window
from airflow_provider_xws.core.model.cursor import Cursor, Lane, Periods, cursor_from
from airflow_provider_xws.core.model.errors import HistoryError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.runs import HISTORY_MS
from airflow_provider_xws.core.stored.records import Alert
from airflow_provider_xws.core.times import DAY, FAR_FUTURE_MS, HOUR
from airflow_provider_xws.polling.pollers import Pollers

_SLACK_MS = HOUR  # runs expire while they are read, and on a clock that is not ours


class Outcome(NamedTuple):
    """What became of one expected period."""

    period: Period
    due_ms: int | None
    complete_ms: int | None  # when its last required slot was filled
    lacking: tuple[int, ...]  # the positions of the required jobs that it still lacks
    firings: Sequence[Firing]  # the first, and any refires
    is_outdated: bool
    alerts: Sequence[Alert] = ()

    @property
    def is_on_time(self) -> bool:
        return self.complete_ms is not None and self.due_ms is not None and self.complete_ms <= self.due_ms


class PastPeriods(NamedTuple):
    past: Past
    end: Evaluation  # of the barrier as the replay stops
    outcomes: list[Outcome]  # oldest first

    @property
    def judged(self) -> list[Outcome]:
        """All but those that may yet come in time. With no `due`, time is up once a later period is complete."""
        newest_ms = max((each.period.start_ms for each in self.outcomes if each.complete_ms), default=0)
        return [
            each
            for each in self.outcomes
            if each.complete_ms or (each.due_ms < self.end.at_ms if each.due_ms else each.period.start_ms < newest_ms)
        ]


async def replay_periods(pollers: Pollers, waiter: BarrierTask, span: Window) -> PastPeriods:
    """Takes each period that had begun by the end of the span, and was not over or due before it."""
    barrier = replace(waiter.arguments.barrier(), on_backlog="each")  # a DAG that keeps up never has a backlog
    barrier = replace(barrier, periods=barrier.period_rules._replace(finish_by=None, in_order=False))
    kept_ms = pollers.now_ms() - HISTORY_MS + _SLACK_MS
    first, notices = _first_period(barrier, span.since_ms, kept_ms)
    if waiter.arguments.in_order or waiter.arguments.finish_by is not None:
        notices.append(
            "in_order and finish_by are left out, since they depend on how each downstream run would have gone."
        )
    if span.until_ms and span.until_ms <= first.start_ms:
        raise HistoryError
    cursor = _cursor_at(barrier, first, kept_ms)
    whole = await read_with_forecasts(pollers, barrier, cursor, kept_ms)
    end_ms = min(span.until_ms or FAR_FUTURE_MS, max(snapshot.read_ms or 0 for snapshot in whole.snapshots))

    firings: defaultdict[str, list[Firing]] = defaultdict(list)
    events = []
    for end in _evaluations(whole, cursor, end_ms):
        notices += end.verdict.notices
        if firing := end.verdict.firing:
            earlier = firings[firing.period]
            earlier.append((earlier and refire.completed(barrier, firing, earlier[-1])) or firing)
            events.append(Event(earlier[-1]))

    zone = barrier.period_rules.zone
    periods = {*overlapping(zone, first.unit, first.start_ms, end_ms), *(labelled(zone, label) for label in firings)}
    filled, alerts = _first_ends(end, cursor.floor_ms), defaultdict[str, dict[str, Alert]](dict)
    for alert in alerts_of(whole, cursor, end_ms):
        for label in alert.periods:
            alerts[label].setdefault(alert.kind, alert)
    outcomes = [
        _outcome(end, each, filled, firings[each.label])._replace(alerts=[*alerts[each.label].values()])
        for each in sorted(periods)
        if needs_of(barrier, each)
        and (firings[each.label] or each.end_ms > end_ms or _runs_from_ms(barrier, each) >= kept_ms)
    ]
    return PastPeriods(Past(events, job_names(whole), replace(report_of(end), notices=()), notices), end, outcomes)


def _first_period(barrier: Barrier, since_ms: int, kept_ms: int) -> tuple[Period, list[str]]:
    """With a notice, if an earlier one was asked for."""
    rules = barrier.period_rules
    asked = period_at(rules.zone, rules.unit, max(since_ms, kept_ms - DAY))
    while asked.start_ms > kept_ms:
        if rules.over_ms(earlier := period_at(rules.zone, rules.unit, asked.start_ms - 1)) <= since_ms:
            break
        asked = earlier
    periods = overlapping(rules.zone, rules.unit, asked.start_ms, FAR_FUTURE_MS)
    first = next(period for period in periods if _runs_from_ms(barrier, period) >= kept_ms)
    if first == asked:
        return first, []
    cause = f"Databricks keeps {HISTORY_MS // DAY} days of runs, so"
    if is_coarser(rules.unit, "month"):  # no whole one is ever kept
        return asked, [f"{cause} {asked.label} may lack some that it had. Once over, it is shown only if complete."]
    return first, [f"{cause} the replay starts with {first.label}."]


def _runs_from_ms(barrier: Barrier, period: Period) -> int:
    """When the first run for the period can be expected."""
    zone, datings = barrier.period_rules.zone, (target.dating for target in barrier.targets)
    return min(each.earliest_ms(period_at(zone, each.every, period.start_ms)) for each in datings if each)


def _cursor_at(barrier: Barrier, first: Period, kept_ms: int) -> Cursor:
    """It awaits the periods from that one on, and all of their runs are new to it."""
    floor_ms = max(start.for_date(barrier, first).floor_ms, kept_ms)
    awaited, earlier = (first.start_ms, FAR_FUTURE_MS), (-FAR_FUTURE_MS, first.start_ms)
    periods = Periods(first.unit, barrier.period_rules.zone, (awaited,), dropped=(earlier,))
    return cursor_from(barrier, [floor_ms] * len(barrier.targets))._replace(periods=periods)


def _evaluations(whole: Evaluation, cursor: Cursor, end_ms: int) -> Iterator[Evaluation]:
    """Those of a barrier that looks now and then, and claims all that is ready. The last has no firing."""
    ends = sorted(run.end_ms for each in whole.snapshots for run in each.ended_from(cursor.floor_ms))
    for moment_ms in [*(ms for ms in ends[::RUNS_PER_STEP] if ms < end_ms), end_ms]:
        snapshots = [as_of(snapshot, moment_ms) for snapshot in whole.snapshots]
        while True:
            verdict = evaluate(whole.barrier, cursor, snapshots)
            cursor = verdict.cursor
            yield whole._replace(verdict=verdict, snapshots=snapshots, at_ms=moment_ms)
            if not verdict.firing:
                break


def _first_ends(end: Evaluation, floor_ms: int) -> dict[tuple[int, str | None], int]:
    """When each slot was filled, by its job's position and its label."""
    return {
        (position, end.barrier.group_of(target, run)): run.end_ms
        for position, (target, snapshot) in enumerate(zip(end.barrier.targets, end.snapshots, strict=True))
        for run in reversed(filing.with_slots(end.barrier, target, Lane(0, 0), snapshot).ended_from(floor_ms))
        if target.filter.takes(run)
    }


def _outcome(
    end: Evaluation, period: Period, filled: dict[tuple[int, str | None], int], firings: Sequence[Firing]
) -> Outcome:
    barrier, known = end.barrier, end.verdict.cursor.periods
    required = [(p, slot.label) for p, slot in needs_of(barrier, period) if not barrier.targets[p].optional]
    still_open = (each for each in end.verdict.diagnosis.periods if each.period == period and not each.again)
    rerun = {(slot.position, slot.slot.label) for each in still_open for slot in each.empty if slot.is_rerun}
    lacking = tuple(dict.fromkeys(slot[0] for slot in required if slot not in filled or slot in rerun))
    # A rerun puts the firing off. With an optional job, `due` may have done so instead.
    waited_ms = [firing.at_ms for firing in firings[:1] if len(required) == len(needs_of(barrier, period))]
    complete_ms = None if lacking else max(*waited_ms, *(filled[slot] for slot in required), 0)
    is_outdated = known is not None and period.label in known.outdated
    return Outcome(period, barrier.period_rules.due_ms(period), complete_ms, lacking, firings, is_outdated)
