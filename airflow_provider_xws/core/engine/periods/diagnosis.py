"""What each open period lacks, slot by slot, as facts."""

from collections.abc import Iterator, Sequence
from functools import cache

from airflow_provider_xws.core.engine.diagnosis import Diagnosis, EmptySlot, OpenPeriod, Reason, why_idle
from airflow_provider_xws.core.engine.periods import sequence
from airflow_provider_xws.core.engine.periods.closing import Closing, waiver_of
from airflow_provider_xws.core.engine.periods.needs import Need, is_far_ahead
from airflow_provider_xws.core.engine.periods.reading import Reading
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor, Group
from airflow_provider_xws.core.model.runs import Snapshot

# Of a job's empty slots, the one whose cause comes first speaks for the job.
_URGENCY = ("mismatch", "other_parameters", "running")


def diagnose_periods(reading: Reading, cursor: Cursor, waiting: Sequence[Closing]) -> Diagnosis:
    barrier, snapshots = reading.barrier, reading.snapshots
    holders = sequence.holders(barrier, cursor, waiting)

    @cache
    def attempts(position: int) -> dict[str | None, Reason]:
        return _attempts(barrier, barrier.targets[position], snapshots[position])

    def reason(closing: Closing, need: Need) -> Reason:
        snapshot = snapshots[need.position]
        if waiver := waiver_of(barrier, closing.orders, need):
            return Reason("waived", waiver=waiver)
        if snapshot.trouble or snapshot.read_ms is None:
            return Reason(snapshot.trouble.kind if snapshot.trouble else "unread")
        return attempts(need.position).get(need.slot.label) or why_idle(snapshot)

    def describe(closing: Closing) -> OpenPeriod:
        def empty_slot(need: Need) -> EmptySlot:
            found, rerun = reason(closing, need), closing.held_by.get(need)
            if rerun and not (found.waiver or snapshots[need.position].trouble):
                return EmptySlot(*need, Reason("running" if rerun.active else "mismatch", rerun), is_rerun=True)
            return EmptySlot(*need, found)

        rerunning = reading.rerunning(closing)
        empty = [need for need, runs in closing.slots.items() if need in rerunning or not (runs or closing.again)]
        return OpenPeriod(
            period=closing.period,
            due_ms=barrier.period_rules.due_ms(closing.period),
            needed=len(closing.slots),
            empty=tuple(map(empty_slot, empty)),
            closed_ms=closing.closed_ms or (closing.at_ms if closing.is_in_sight else None),
            again=closing.again,
            not_before_ms=barrier.period_rules.not_before_ms(closing.period),
            has_early_run=closing.is_in_sight and closing.at_ms > reading.now_ms and _has_early_run(barrier, closing),
            holder=sequence.holder_of(closing.period, holders),
        )

    groups = {closing.period: _held(barrier, closing) for closing in waiting}
    periods = [describe(closing) for closing in waiting]
    # The next period is of interest only once there is nothing else to wait for.
    begun = [each for each in periods if each.period.start_ms <= reading.begun_ms or each.needed > len(each.empty)]
    timely = [each for each in begun if each.deadline_ms > cursor.armed_ms]
    focus = next(iter(timely or begun or periods), None)
    held = groups[focus.period] if focus else Group({})
    return Diagnosis(
        reasons=tuple(_job_reason(p, target, snapshots[p], focus, held) for p, target in enumerate(barrier.targets)),
        groups=[(period.label, group) for period, group in groups.items() if group.held],
        group=focus and focus.period.label,
        confirm_ms=_read_after_ms(reading, waiting),
        running=next(filter(None, map(_only_running, reversed(periods))), ()),
        periods=periods,
        resting=tuple(_resting(barrier, snapshots, periods, reading.now_ms)),
    )


def _read_after_ms(reading: Reading, waiting: Sequence[Closing]) -> int | None:
    """The next moment after which a read would make a firing final."""
    reads = zip(reading.read_ms, reading.snapshots, strict=True)
    read_ms = min((moment_ms for moment_ms, snapshot in reads if not snapshot.trouble), default=0)
    moments_ms = (moment_ms for each in waiting if each.is_in_sight for moment_ms in reading.final_moments(each))
    return min((moment_ms for moment_ms in moments_ms if moment_ms >= read_ms), default=None)


def _has_early_run(barrier: Barrier, closing: Closing) -> bool:
    slots = closing.slots.items()
    return any(is_far_ahead(barrier, closing.period, need, each[-1].end_ms) for need, each in slots if each)


def _resting(
    barrier: Barrier, snapshots: Sequence[Snapshot], periods: Sequence[OpenPeriod], now_ms: int
) -> Iterator[int]:
    """Only a job that is dated by its start can rest. A parameter may name any date at any time."""
    for position, (target, snapshot) in enumerate(zip(barrier.targets, snapshots, strict=True)):
        if target.dating and not target.dating.parameter and not snapshot.trouble:
            slots = (each.slot for period in periods for each in period.empty if each.position == position)
            if all(target.dating.earliest_ms(slot) > now_ms for slot in slots):
                yield position


def _attempts(barrier: Barrier, target: Target, snapshot: Snapshot) -> dict[str | None, Reason]:
    """By slot, the run that comes nearest to filling it."""
    rule, others, failed = target.filter, {}, {}
    for run in snapshot.ended:
        if not rule.takes_parameters(run):
            others[barrier.group_of(target, run)] = Reason("other_parameters", run)
        elif not rule.takes_code(run.code):
            failed[barrier.group_of(target, run)] = Reason("mismatch", run)
        elif failed:  # a failure that was made good is no reason, even if that success came too early to count
            failed.pop(barrier.group_of(target, run), None)
    active = (run for run in snapshot.active if rule.takes_parameters(run))
    return others | failed | {barrier.group_of(target, run): Reason("running", run) for run in active}


def _held(barrier: Barrier, closing: Closing) -> Group:
    """Each job's last completion."""
    filled = {need: arrivals[-1] for need, arrivals in closing.slots.items() if arrivals}
    held = {barrier.targets[need.position].key: arrival.completion for need, arrival in filled.items()}
    return Group(held, min((arrival.end_ms for arrival in filled.values()), default=None))


def _job_reason(position: int, target: Target, snapshot: Snapshot, focus: OpenPeriod | None, held: Group) -> Reason:
    if snapshot.trouble or snapshot.read_ms is None:
        return Reason(snapshot.trouble.kind if snapshot.trouble else "unread")
    if reasons := [slot.reason for slot in focus.empty if slot.position == position] if focus else []:
        return min(reasons, key=lambda each: (each.cause == "waived", (*_URGENCY, each.cause).index(each.cause)))
    if focus is None:
        return why_idle(snapshot)
    completion = held.held.get(target.key)
    run = completion and next((run for run in reversed(snapshot.ended) if run.run_id == completion.run_id), None)
    return Reason("satisfied", run, completion)


def _only_running(period: OpenPeriod) -> tuple[int, ...]:
    """The jobs that it waits for, if all of them are under way."""
    is_near = all(slot.reason.cause == "running" for slot in period.lacking)
    return tuple({slot.position for slot in period.lacking}) if is_near else ()
