"""Names for the entries of a job that a barrier has more than once, from what sets their filters apart."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from airflow_provider_xws.core.credentials import without_credentials
from airflow_provider_xws.core.model.barrier import Filter, Target, choices
from airflow_provider_xws.core.text import one_line

_MOST_CHARACTERS = 60


def with_entries(targets: Sequence[Target]) -> tuple[Target, ...]:
    positions: defaultdict[object, list[int]] = defaultdict(list)
    for position, target in enumerate(targets):
        positions[target.conn_id, target.job, target.task_key].append(position)
    names = {}
    for alike in (each for each in positions.values() if each[1:]):
        traits = [_traits(targets[position].filter) for position in alike]
        own = [",".join(t for t in each if not all(t in other for other in traits)) or "any" for each in traits]
        own = [one_line(without_credentials(name), _MOST_CHARACTERS) for name in own]
        for position, name in zip(alike, own, strict=True):
            names[position] = name if own.count(name) == 1 else f"jobs[{position}]"
    return tuple(replace(target, entry=names.get(position, "")) for position, target in enumerate(targets))


def _traits(rule: Filter) -> list[str]:
    parameters = (f"{name}={'|'.join(choices(wanted))}" for name, wanted in rule.parameters)
    return [*parameters, rule.if_status or "|".join(rule.codes), *(f"not {code}" for code in rule.ignored)]
