"""A second firing has only the runs that have changed. The worker takes the others from the last one."""

from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.cursor import Completion, Firing, Missing
from airflow_provider_xws.core.spec import Barrier


def completed(barrier: Barrier, again: Firing, last: Firing | None) -> Firing | None:
    """None if a required slot stays empty. One that the last firing went without stays waived."""
    if last is None:
        return None
    filled = {(each.target, each.slot): each for each in again.completions}
    if not again.period:
        filled = {(key, ""): each for key, each in by_target(barrier, again).items()}
    missing, orders = [], dict.fromkeys(again.orders)
    for slot in again.missing:
        keys = {slot.target, *(each.target for each in last.missing if each[:3] == slot[:3])}  # an edit changes those
        waivers = [o._replace(target=slot.target) for o in last.orders if any(o.waives(k, slot.slot) for k in keys)]
        if completion := _earlier(barrier, last, slot):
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


def _earlier(barrier: Barrier, last: Firing, slot: Missing) -> Completion | None:
    """The run that the last firing had there. A receipt has no parameters to hold against a new filter."""
    target = next(target for target in barrier.targets if target.key == slot.target)
    for run in (run for run in last.completions if run.slot == slot.slot):
        if run.target == target.key:
            return run
        is_its_job = (run.workspace_id, str(run.job_id), run.task_key) == (*slot[:2], target.task_key)
        if is_its_job and target.filter.takes_code(run.code) and not (run.target and target.filter.parameters):
            return run._replace(target=target.key) if run.target else run
    return None
