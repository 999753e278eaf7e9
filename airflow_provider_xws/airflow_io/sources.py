"""What a launch takes from its DAG run: the completions, the firing that they belong to, and its period."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from airflow_provider_xws.airflow_io.compat import Context, XComArg, XComNotFound
from airflow_provider_xws.airflow_io.schedules import scheduling_uris
from airflow_provider_xws.airflow_io.state_assets import BARRIER_URI
from airflow_provider_xws.airflow_io.stores import xcoms
from airflow_provider_xws.airflow_io.tasks import (
    COMPLETIONS_XCOM,
    FIRING_ID_XCOM,
    FOLLOWED_XCOM,
    FiringLaunch,
    FiringSource,
)
from airflow_provider_xws.core.arguments.periods import PeriodArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.launch.draft import DateTerms
from airflow_provider_xws.core.launch.request import size_doubt
from airflow_provider_xws.core.model.errors import ArgumentError, StoreDownError
from airflow_provider_xws.core.text import listed, one_line

PERIOD_XCOM = "period"
_UNREADABLE = "Airflow's XComs cannot be read just now. Nothing was launched; try again."


class Taken(NamedTuple):
    completions: list[dict[str, Any]] | None  # None if there is no firing
    id: str  # with no firing, or several, the DAG run's id stands in
    is_window: bool = False
    followed: object = None  # what a sensor with a cursor, or a claim, pushes for its launches


def link_source(launch: Any, source: Any) -> str | None:
    """The id of the task that `completions_from` names. One that is given as a task is put upstream."""
    if source is None or isinstance(source, str):
        return source
    task = getattr(source, "operator", source)
    if not hasattr(task, "task_id") or getattr(source, "key", "return_value") not in ("return_value", COMPLETIONS_XCOM):
        raise ArgumentError(f"completions_from: {source!r} is not a task; give a task that returns the list, or its id")
    if task.task_id not in launch.upstream_task_ids and not getattr(launch, "_BaseOperator__from_mapped", False):
        launch.set_upstream(task)
    return str(task.task_id)


def can_do_without_firing(launch: Any) -> bool:
    """Whether its trigger rule asks for a launch although the sensor or the claim has not fired."""
    if launch.is_teardown or launch.trigger_rule in ("one_failed", "all_failed"):
        return True
    # A claim skips at each spare event, and no launch must follow from that.
    return launch.trigger_rule != "all_success" and not _runs_on_a_barrier(launch.dag)


def source_of(launch: Any, *, is_optional: bool = False) -> Any:
    """The task that gives the launch its completions, or None."""
    if (source_id := launch.completions_from) is not None:
        if source_id not in launch.get_flat_relative_ids(upstream=True):
            raise ArgumentError(
                f"completions_from: no task {source_id!r} is upstream of this one. Correct it, or add >>."
            )
        return launch.dag.get_task(source_id)
    nearest = _nearest_sources(launch)
    if len(nearest) > 1:
        if is_optional:
            return None
        names = " and ".join(repr(task.task_id) for task in nearest)
        raise ArgumentError(f"Tasks {names} are equally near. Name one in completions_from.")
    if not nearest and _runs_on_a_barrier(launch.dag):
        raise ArgumentError(
            "This DAG runs on a job_completion_asset, whose events repeat until a firing is claimed, so this "
            "task would launch again and again. Put a ClaimCompletionsOperator upstream of it."
        )
    return nearest[0] if nearest else None


def firing_of(source: Any, context: Context, *, is_optional: bool) -> Taken:
    if source is None:
        return Taken(None, context["run_id"])
    completions = _pull(source, _list_key(source), context)
    if completions is None and is_optional:
        _confirm_xcoms_can_be_read(context)
        if (completions := _pull(source, _list_key(source), context)) is None:
            return Taken(None, context["run_id"])
    if isinstance(completions, list) and all(isinstance(each, list) for each in completions):  # of a mapped task
        completions = [entry for each in completions for entry in each]
    if not (isinstance(completions, list) and all(isinstance(entry, Mapping) for entry in completions)):
        # None may also mean that Airflow could not be asked, so that is worth a retry.
        raise (StoreDownError if completions is None else ArgumentError)(
            f"Task {source.task_id!r} gave {one_line(repr(completions), 60)}, not a list of completions, so nothing "
            "was launched. It may have failed, been skipped or been marked by hand; run it, or change "
            "completions_from. A launch that follows a failure needs parameter_name=None and no period_parameter."
        )
    firing_id = _from_origin(source, FIRING_ID_XCOM, context)
    if not isinstance(firing_id, str):
        return Taken(completions, context["run_id"])
    given = given_arguments(source)
    has_cursor = given.get("since") is None and given.get("for_date") is None
    followed = _from_origin(source, FOLLOWED_XCOM, context) if has_cursor else None
    return Taken(completions, firing_id, given.get("since") is not None, followed)


def launches_of(dag: Any, source_id: str) -> list[Any]:
    """Those that take their firing from that sensor or claim."""

    def is_its_launch(task: Any) -> bool:
        if not (isinstance(task.operator_class, type) and issubclass(task.operator_class, FiringLaunch)):
            return False
        named = argument_of(task, "completions_from")
        named = getattr(getattr(named, "operator", named), "task_id", named)
        origin = _origin_of(dag.task_dict.get(named, task) if isinstance(named, str) else task)
        return origin is not None and origin.task_id == source_id

    return [task for _, task in sorted(dag.task_dict.items()) if is_its_launch(task)]


def argument_of(task: Any, name: str, default: object = None) -> Any:
    """Of a mapped task, that of `.partial()`."""
    return task.partial_kwargs.get(name, default) if _is_mapped(task) else getattr(task, name, default)


def refuse_unfollowed_launch(source: Any) -> None:
    """For a sensor or a claim, once its DAG is whole."""
    given = given_arguments(source)
    has_order = parse(PeriodArguments, {"in_order": given.get("in_order")}).in_order
    if not has_order and given.get("finish_by") is None:
        return
    for launch in launches_of(source.dag, source.task_id):
        if argument_of(launch, "wait_for_termination", True):
            continue
        unseen = f"Task {launch.task_id!r} has wait_for_termination=False, so nobody sees whether its run succeeds"
        if has_order:
            raise ArgumentError(f"{unseen}, which in_order has to know. Drop one of them.")
        source.log.warning("%s. finish_by then only says when it has to have started.", unseen)


def periods_of(source: Any, context: Context) -> list[str]:
    """The label of the firing's period, if it has one. A mapped sensor can have several."""
    if _is_source(source) and not _is_mapped(source) and given_arguments(source).get("period") is None:
        return []
    found = None if _is_source(source) else _pull(source, PERIOD_XCOM, context)
    return sorted(
        {each for each in _each(found or _from_origin(source, PERIOD_XCOM, context)) if isinstance(each, str)}
    )


def only_period(source: Any, periods: Sequence[str]) -> str:
    """The label for `period_parameter`."""
    if source is None:
        raise ArgumentError(
            "period_parameter needs a period, and no sensor or claim is upstream of this task. Nothing was launched. "
            "Put one with `period` upstream, or drop period_parameter."
        )
    if not any(periods):
        raise ArgumentError(
            f"period_parameter needs a period, and task {source.task_id!r} has pushed no label as its XCom "
            f"{PERIOD_XCOM!r}. Nothing was launched. Give its barrier a `period`, or drop period_parameter."
        )
    if len(periods) > 1:
        raise ArgumentError(
            f"period_parameter takes one period, and task {source.task_id!r} has fired for {listed(periods)}. Nothing "
            "was launched. Map a task group that holds both the sensor and the launch."
        )
    return periods[0]


def given_arguments(source: Any) -> Mapping[str, Any]:
    """Those of the barrier behind the source, as its author wrote them. Of a mapped sensor, those of `.partial()`."""
    if (origin := _origin_of(source)) is None:
        return {}
    if _is_mapped(origin):
        return dict(origin.partial_kwargs)
    if hasattr(origin, "given_arguments"):
        return {**origin.given_arguments(), "since": origin.since, "for_date": origin.for_date}
    arguments = origin.known_arguments()
    return json.loads(arguments.as_json()) if arguments else {}


def date_names(source: Any, context: Context | None = None) -> set[str]:
    """Each `date_from` of the barrier behind the source. In a DAG run, its templates are rendered."""
    barriers = [given_arguments(source)]
    if context is not None and (origin := _origin_of(source)) is not None:
        barriers += _rendered_arguments(origin, context)
    jobs = [job for barrier in barriers for job in _each(barrier.get("jobs")) if isinstance(job, Mapping)]
    return {job["date_from"].strip() for job in jobs if isinstance(job.get("date_from"), str)}


def group_terms(source: Any) -> DateTerms | None:
    """None unless the barrier behind the source has `group_by`."""
    group_by = given_arguments(source).get("group_by")
    return DateTerms(None, (group_by.strip(),), is_group=True) if isinstance(group_by, str) else None


def size_doubts(launch: Any) -> Iterator[str]:
    """What can be told from the DAG alone of a list that will not fit in the launch's job parameter."""
    source_id = launch.completions_from
    for source in [launch.dag.task_dict.get(source_id)] if source_id else _nearest_sources(launch):
        arguments = source.known_arguments() if isinstance(source, FiringSource) and launch.parameter_name else None
        if arguments and (doubt := size_doubt(arguments.barrier(), str(launch.parameter_name))):
            yield doubt


def _rendered_arguments(origin: Any, context: Context) -> list[Any]:
    """Of each instance of a mapped sensor. Within a mapped task group, of the one with our own map index."""
    from airflow_provider_xws.airflow_io.stores.access import BARRIER_XCOM  # so that a DAG file parses quickly

    group = origin.get_closest_mapped_task_group()
    if group is not None and group is context["task"].get_closest_mapped_task_group():
        return _each(xcoms.pull(context["ti"], BARRIER_XCOM, origin.task_id))
    return xcoms.pull_all(context["ti"], BARRIER_XCOM, origin.task_id)


def _from_origin(source: Any, key: str, context: Context) -> Any:
    """An XCom of the firing. A task that reshapes the list has none, but the one that it read from has."""
    if (origin := _origin_of(source)) is None:
        return None
    if (value := _pull(origin, key, context)) is not None:
        return value
    # With another firing id, a retry would start a second run. So XComs must show that they can be read.
    if _pull(source, _list_key(source), context) is None:
        raise StoreDownError(_UNREADABLE)
    return _pull(origin, key, context)


def _confirm_xcoms_can_be_read(context: Context) -> None:
    """A firing that is missed now and found by a retry would launch twice."""
    ti = context["ti"]
    ti.xcom_push(key=COMPLETIONS_XCOM, value=[])
    map_index = ti.map_index if ti.map_index is not None and ti.map_index >= 0 else None
    if ti.xcom_pull(task_ids=ti.task_id, key=COMPLETIONS_XCOM, map_indexes=map_index) is None:
        raise StoreDownError(_UNREADABLE)


def _origin_of(source: Any) -> Any:
    """The sensor or the claim behind the source, if there is just one."""
    origins = [source] if _is_source(source) else _nearest_sources(source)
    return origins[0] if len(origins) == 1 else None


def _runs_on_a_barrier(dag: Any) -> bool:
    return any(uri.startswith(BARRIER_URI) for uri in scheduling_uris(dag))


def _is_mapped(task: Any) -> bool:
    return hasattr(task, "partial_kwargs")


def _each(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _list_key(source: Any) -> str:
    return COMPLETIONS_XCOM if _is_source(source) else "return_value"


def _is_source(task: Any) -> bool:
    kind = task.operator_class
    return isinstance(kind, type) and issubclass(kind, FiringSource)


def _nearest_sources(task: Any) -> list[Any]:
    seen, level = {task.task_id}, [task]
    while level:
        ids = sorted({upstream for member in level for upstream in member.upstream_task_ids} - seen)
        seen.update(ids)
        level = [task.dag.get_task(task_id) for task_id in ids]
        if sources := [member for member in level if _is_source(member)]:
            return sources
    return []


def _pull(task: Any, key: str, context: Context) -> Any:
    """Asks twice, since Airflow reports a gateway's 404 as a missing XCom."""
    for _ in range(2):
        with suppress(XComNotFound):
            # Within a mapped task group, this finds the instance of our own map index.
            value = XComArg(task, key).resolve(context)
            if isinstance(value, Sequence) and not isinstance(
                value, str | list | tuple
            ):  # a mapped task's, read lazily
                value = list(value) or None
            if value is not None:
                return value
    return None
