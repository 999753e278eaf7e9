"""What a launch takes from its DAG run: the completions, the firing that they belong to, and the params."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from airflow_provider_xws.airflow_io.compat import Context, XComArg, XComNotFound
from airflow_provider_xws.airflow_io.schedules import scheduling_uris
from airflow_provider_xws.airflow_io.state_assets import BARRIER_URI
from airflow_provider_xws.airflow_io.tasks import COMPLETIONS_XCOM, FIRING_ID_XCOM, FiringSource
from airflow_provider_xws.core.errors import ArgumentError, StoreDownError
from airflow_provider_xws.core.launch_request import size_doubt
from airflow_provider_xws.core.text import one_line

PERIOD_XCOM = "period"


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


def source_of(launch: Any, source_id: str | None) -> Any:
    """The task that gives the launch its completions, or None."""
    if source_id is not None:
        if source_id not in launch.get_flat_relative_ids(upstream=True):
            raise ArgumentError(
                f"completions_from: no task {source_id!r} is upstream of this one. Correct it, or add >>."
            )
        return launch.dag.get_task(source_id)
    nearest = _nearest_sources(launch)
    if len(nearest) > 1:
        names = " and ".join(repr(task.task_id) for task in nearest)
        raise ArgumentError(f"Tasks {names} are equally near. Name one in completions_from.")
    if not nearest and any(uri.startswith(BARRIER_URI) for uri in scheduling_uris(launch.dag)):
        raise ArgumentError(
            "This DAG runs on a job_completion_asset, whose events repeat until a firing is claimed, so this "
            "task would launch again and again. Put a ClaimCompletionsOperator upstream of it."
        )
    return nearest[0] if nearest else None


def firing_of(source: Any, context: Context) -> tuple[list[dict[str, Any]], str]:
    """The completions and the firing's id. With no firing, the DAG run's id stands in."""
    if source is None:
        return [], context["run_id"]
    completions = _pull(source, _list_key(source), context)
    if not (isinstance(completions, list) and all(isinstance(entry, Mapping) for entry in completions)):
        # None may also mean that Airflow could not be asked, so that is worth a retry.
        raise (StoreDownError if completions is None else ArgumentError)(
            f"Task {source.task_id!r} gave {one_line(repr(completions), 60)}, not a list of completions, so nothing "
            "was launched. It may have been skipped, marked by hand or mapped; run it, or change completions_from."
        )
    firing_id = _from_origin(source, FIRING_ID_XCOM, context)
    return completions, firing_id if isinstance(firing_id, str) else context["run_id"]


def period_of(source: Any, context: Context) -> str:
    """The label of the firing's period."""
    if source is None:
        raise ArgumentError(
            "period_parameter needs a period, and no sensor or claim is upstream of this task. Nothing was launched. "
            "Put one with `period` upstream, or drop period_parameter."
        )
    period = _pull(source, PERIOD_XCOM, context) or _from_origin(source, PERIOD_XCOM, context)
    if not (isinstance(period, str) and period):
        raise ArgumentError(
            f"period_parameter needs a period, and task {source.task_id!r} has pushed no label as its XCom "
            f"{PERIOD_XCOM!r}. Nothing was launched. Give its barrier a `period`, or drop period_parameter."
        )
    return period


def dag_params_of(context: Context) -> dict[str, Any]:
    """The params and the run's conf, less nulls. Airflow merges the two only under `dag_run_conf_overrides_params`."""
    merged = {**context["params"], **(context["dag_run"].conf or {})}
    return {name: value for name, value in merged.items() if value is not None}


def size_doubts(launch: Any) -> Iterator[str]:
    """What can be told from the DAG alone of a list that will not fit in the launch's job parameter."""
    source_id = launch.completions_from
    for source in [launch.dag.task_dict.get(source_id)] if source_id else _nearest_sources(launch):
        arguments = source.known_arguments() if isinstance(source, FiringSource) and launch.parameter_name else None
        if arguments and (doubt := size_doubt(arguments.barrier(), str(launch.parameter_name))):
            yield doubt


def _from_origin(source: Any, key: str, context: Context) -> Any:
    """An XCom of the firing. A task that reshapes the list has none, but the one that it read from has."""
    origins = [source] if _is_source(source) else _nearest_sources(source)
    if len(origins) != 1:
        return None
    if (value := _pull(origins[0], key, context)) is not None:
        return value
    # With another firing id, a retry would start a second run. So XComs must show that they can be read.
    if _pull(source, _list_key(source), context) is None:
        raise StoreDownError("Airflow's XComs cannot be read just now. Nothing was launched; try again.")
    return _pull(origins[0], key, context)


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
            if (value := XComArg(task, key).resolve(context)) is not None:
                return value
    return None
