"""A second firing has only the runs that have changed. The worker takes the others from the last one."""

from collections.abc import Collection, Iterator, Sequence

from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.firing import Completion, Firing, Missing
from airflow_provider_xws.core.model.runs import Snapshot

TargetRun = tuple[str, int]  # a target's key, and a run id


def rereading(barrier: Barrier, cursor: Cursor, again: Firing, last: Firing) -> Cursor | None:
    """A cursor that reads the last firing's runs whose parameters have to be judged again. None if there are none."""
    lanes = dict(cursor.lanes)
    for slot in again.missing:
        for target, run in _candidates(barrier, last, slot):
            if _needs_parameters(target, run):
                lane = lanes[target.key]
                lanes[target.key] = lane._replace(follow=(*lane.follow, (run.job_id, run.run_id)))
    return None if lanes == cursor.lanes else cursor._replace(lanes=lanes)


def with_matching_parameters(barrier: Barrier, snapshots: Sequence[Snapshot]) -> set[TargetRun]:
    return {
        (target.key, run.run_id)
        for target, snapshot in zip(barrier.targets, snapshots, strict=True)
        for run in (*snapshot.ended, *snapshot.active)
        if target.filter.takes_parameters(run)
    }


def unfilled(barrier: Barrier, again: Firing, last: Firing, matching: Collection[TargetRun]) -> list[Missing]:
    """The slots that neither firing has a run for. A job that has just been waived may be down, and is left out."""
    return [slot for slot in again.missing if slot.reason != "waived" and not _earlier(barrier, last, slot, matching)]


def completed(barrier: Barrier, again: Firing, last: Firing, matching: Collection[TargetRun] = ()) -> Firing | None:
    """None if a required slot stays empty. One that the last firing went without stays waived."""
    filled = {(each.target, each.slot): each for each in again.completions}
    if not again.period:
        filled = {(key, ""): each for key, each in by_target(barrier, again).items()}
    missing, orders = [], dict.fromkeys(again.orders)
    for slot in again.missing:
        former = {each.target for each in last.missing if each[:3] == slot[:3]}  # an edit changes a key
        keys = {slot.target, *former.difference(target.key for target in barrier.targets)}
        waivers = [o._replace(target=slot.target) for o in last.orders if any(o.waives(k, slot.slot) for k in keys)]
        if completion := _earlier(barrier, last, slot, matching):
            filled[slot.target, slot.slot] = completion
        elif slot.reason != "waived" and waivers:
            missing.append(slot._replace(reason="waived"))
            orders |= dict.fromkeys(waivers)
        elif slot.reason != "unchanged":
            missing.append(slot)
        else:
            return None

    def place(entry: tuple[str, str]) -> tuple[int, int]:
        key, slot = entry
        start_ms = labelled(barrier.period_rules.zone, slot).start_ms if slot else 0
        return [target.key for target in barrier.targets].index(key), start_ms

    completions = tuple(filled[entry] for entry in sorted(filled, key=place))
    return again._replace(completions=completions, missing=tuple(missing), orders=tuple(sorted(orders)))


def by_target(barrier: Barrier, firing: Firing) -> dict[str, Completion]:
    """Without `period`, completions are in the order of the jobs, and do not name them."""
    keys = [target.key for target in barrier.targets if all(each.target != target.key for each in firing.missing)]
    return dict(zip(keys, firing.completions, strict=True))


def _earlier(barrier: Barrier, last: Firing, slot: Missing, matching: Collection[TargetRun]) -> Completion | None:
    """The run that the last firing had there, if it passes today's filter."""
    for target, run in _candidates(barrier, last, slot):
        if run.target == target.key:
            return run._replace(entry=target.entry)
        has_parameters = not _needs_parameters(target, run) or (target.key, run.run_id) in matching
        if has_parameters and target.filter.takes_code(run.code):
            return run._replace(target=run.target and target.key, entry=target.entry)
    return None


def _candidates(barrier: Barrier, last: Firing, slot: Missing) -> Iterator[tuple[Target, Completion]]:
    target = next(target for target in barrier.targets if target.key == slot.target)
    for run in sorted(last.completions, key=lambda run: run.entry != target.entry):
        is_its_job = (run.workspace_id, str(run.job_id), run.task_key) == (*slot[:2], target.task_key)
        if run.slot == slot.slot and (run.target == target.key or is_its_job):
            yield target, run


def _needs_parameters(target: Target, run: Completion) -> bool:
    """After an edit of its job's filter. A receipt does not keep them."""
    return bool(target.filter.parameters) and (run.target not in ("", target.key) or run.entry != target.entry)
