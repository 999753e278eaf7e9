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
        waivers = [order for order in last.orders if order.waives(slot.target, slot.slot)]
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
    if slot.slot:
        return next((each for each in last.completions if (each.target, each.slot) == (slot.target, slot.slot)), None)
    job = slot.workspace_id, slot.job_id, next(t.task_key for t in barrier.targets if t.key == slot.target)
    return next(
        (each for each in last.completions if (each.workspace_id, str(each.job_id), each.task_key) == job), None
    )
