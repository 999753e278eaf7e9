"""A refire has only the runs that have changed. The worker takes the others from the period's last firing."""

from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.cursor import Firing
from airflow_provider_xws.core.spec import Barrier


def completed(barrier: Barrier, refire: Firing, last: Firing | None) -> Firing | None:
    """None if a required slot stays empty."""
    if last is None:
        return None
    earlier = {(completion.target, completion.slot): completion for completion in last.completions}
    completions, missing = list(refire.completions), []
    for slot in refire.missing:
        if completion := earlier.get((slot.target, slot.slot)):
            completions.append(completion)
        elif slot.reason == "unchanged":
            return None
        else:
            missing.append(slot)
    keys, zone = [target.key for target in barrier.targets], barrier.period_rules.zone
    completions.sort(key=lambda each: (keys.index(each.target), labelled(zone, each.slot)))
    return refire._replace(completions=tuple(completions), missing=tuple(missing))
