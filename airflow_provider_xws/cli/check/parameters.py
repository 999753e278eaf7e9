"""Whether a job's runs can count at all: `match_parameters`, `group_by` and dates, against its latest runs."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations, islice

from airflow_provider_xws.cli.check.findings import Result
from airflow_provider_xws.core.calendar.periods import labelled, local_text, overlapping
from airflow_provider_xws.core.credentials import without_credentials
from airflow_provider_xws.core.engine import filing
from airflow_provider_xws.core.engine.periods.needs import why_off
from airflow_provider_xws.core.model.barrier import MAX_GROUP_CHARACTERS, Barrier, Target, choices
from airflow_provider_xws.core.model.cursor import Lane
from airflow_provider_xws.core.model.references import UNRESOLVED, has_reference
from airflow_provider_xws.core.model.runs import Run, Snapshot
from airflow_provider_xws.core.text import listed, nearest, one_line

RUNS_SHOWN = 3
_MAX_SLOTS = 1500  # 60 days of hours

Remark = tuple[Result, str]


def parameters_used(barrier: Barrier, target: Target, templated: Collection[str]) -> dict[str, str]:
    """The argument that names each job parameter."""
    used = dict.fromkeys([*dict(target.filter.parameters), *templated], "match_parameters")
    named = {barrier.group_by: "group_by", target.dating.parameter if target.dating else None: "date_from"}
    return used | {name: argument for name, argument in named.items() if name}


def remarks_on(
    barrier: Barrier, target: Target, used: Mapping[str, str], declared: Collection[str], runs: Sequence[Run]
) -> list[Remark]:
    """`runs` are the job's latest, newest first. A run may have parameters that its job does not declare."""
    known = {*declared, *(name for run in runs for name in run.parameters)}
    if unknown := [name for name in used if name not in known]:
        return [_unknown(used[name], name, known, has_runs=bool(runs)) for name in unknown]
    if not (matching := [run for run in runs if target.filter.takes_parameters(run)]):
        return [("warning", _unmatched(target, runs))] if runs else []
    if not barrier.has_groups:
        return []
    if target.dating:
        if fault := filing.fixed_default(barrier, target, matching[::-1]):
            return [("failed", f"date_from: {fault}")]
        matching = list(filing.with_slots(barrier, target, Lane(0, 0), Snapshot(ended=tuple(matching))).ended)
    return [*_ungrouped(barrier, target, matching), *_filled(barrier, target, matching)]


def strangers(barrier: Barrier, runs: Mapping[Target, Sequence[Run]]) -> str | None:
    """Says so if the latest runs of two jobs share no value of `group_by`."""
    if not (barrier.group_by and barrier.joins):
        return None
    values = {target: found for target in runs if (found := [*_groups(barrier, target, runs[target]).values()])}
    for one, other in combinations(values, 2):
        if set(values[one]).isdisjoint(values[other]):
            return (
                f"group_by: the latest runs of {one.label} and of {other.label} share no value, as with "
                f"{_quoted(values[one][0])} and {_quoted(values[other][0])}. Only equal values are paired. "
                "For dates that are spelled differently, use period and date_from."
            )
    return None


def _unknown(argument: str, name: str, known: Collection[str], *, has_runs: bool) -> Remark:
    lack = f"{argument}: the job declares no parameter {name!r}"
    if not (known or has_runs):
        return "warning", f"{lack}, and has not run yet. Only a run that is given that parameter will count."
    step = f"The nearest is {_quoted(nearest(name, known))}." if known else "What a task's settings hold is not read."
    return "failed", f"{lack}, and no recent run has one, so its runs cannot count. {step}"


def _unmatched(target: Target, runs: Sequence[Run]) -> str:
    lack = f"match_parameters: {_none_of(runs)} has"
    for name, wanted in target.filter.parameters:
        if (seen := {run.parameters[name] for run in runs if name in run.parameters}).isdisjoint(choices(wanted)):
            hint = f" The nearest is {_quoted(without_credentials(nearest(choices(wanted)[0], seen)))}." if seen else ""
            return f"{lack} {name}={' or '.join(map(_quoted, choices(wanted)))}.{hint}"
    return f"{lack} all of those values at once."


def _ungrouped(barrier: Barrier, target: Target, runs: Sequence[Run]) -> Iterator[Remark]:
    if not (ignored := [run for run in runs if barrier.group_of(target, run) is None]):
        return
    argument, name = ("date_from", target.dating.parameter) if target.dating else ("group_by", barrier.group_by)
    why = barrier.why_ungrouped(target, ignored[0])
    example = f"Run {ignored[0].run_id} {why if target.dating else _why_no_group(name or '', why)}."
    if len(ignored) < len(runs):
        yield "warning", f"{argument}: {len(ignored)} of its last {len(runs)} runs would be ignored. {example}"
    else:  # where none has the parameter, the job has gained it since
        result: Result = "failed" if any(name in run.parameters for run in runs) else "warning"
        yield result, f"{argument}: {_none_of(runs)} would count. {example}"


def _why_no_group(name: str, value: str) -> str:
    if not value:
        return f"has no value for the parameter {name!r}"
    why = UNRESOLVED if has_reference(value) else f"which has over {MAX_GROUP_CHARACTERS:,} characters"
    return f"has {name}={_quoted(value)}, {why}"


def _filled(barrier: Barrier, target: Target, runs: Sequence[Run]) -> Iterator[Remark]:
    groups = _groups(barrier, target, runs)
    if not (shown := [run for run in runs if run.run_id in groups][:RUNS_SHOWN]):
        return
    if not target.dating:
        yield "ok", f"its last runs are in the groups {listed([_quoted(groups[run.run_id]) for run in shown])}."
        return
    zone = target.dating.zone or barrier.period_rules.zone
    slots = [f"{groups[run.run_id]} (started {local_text(zone, run.start_ms)})" for run in shown]
    yield "ok", f"its last runs are for {listed(slots)}."
    if gaps := _gaps(barrier, target, [*groups.values()]):
        yield "warning", f"between its latest runs, it had none for {listed(gaps)}. Check its every, days and holidays."


def _gaps(barrier: Barrier, target: Target, labels: Sequence[str]) -> list[str]:
    """The slots that would have been waited for, from the oldest of these runs to the newest."""
    rules = barrier.period_rules
    first, last = labelled(rules.zone, labels[-1]), labelled(rules.zone, labels[0])
    calendars = [target.workdays, *([rules.workdays] if rules.unit in ("hour", "day") else [])]
    return [
        slot.label
        for slot in islice(overlapping(rules.zone, first.unit, first.start_ms, last.start_ms), _MAX_SLOTS)
        if slot.label not in labels and not any(why_off(workdays, slot) for workdays in calendars)
    ]


def _groups(barrier: Barrier, target: Target, runs: Sequence[Run]) -> dict[int, str]:
    """By run id, the group or the slot of each run that has one."""
    matching = filter(target.filter.takes_parameters, runs)
    return {run.run_id: group for run in matching if (group := barrier.group_of(target, run))}


def _none_of(runs: Sequence[Run]) -> str:
    return f"none of its last {len(runs)} runs" if runs[1:] else "no recent run"


def _quoted(value: str) -> str:
    return repr(one_line(value, 60))
