"""What a running task knows of its DAG run, and tells it."""

import asyncio
import time
from datetime import timedelta
from typing import Any, NamedTuple

from airflow_provider_xws.airflow_io import sources
from airflow_provider_xws.airflow_io.compat import AirflowSkipException, Context, run_after_ms
from airflow_provider_xws.airflow_io.connections import worker_pollers
from airflow_provider_xws.airflow_io.schedules import is_on_a_clock
from airflow_provider_xws.airflow_io.stores.access import is_task_test, task_records
from airflow_provider_xws.airflow_io.tasks import COMPLETIONS_XCOM, FOLLOWED_XCOM
from airflow_provider_xws.airflow_io.teams import refuse_asset_in_team
from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Launched
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.runtime.claim import claim_firing
from airflow_provider_xws.runtime.reporter import Log


class Deferral(NamedTuple):
    trigger_arguments: dict[str, Any]
    timeout: timedelta | None


def host_ms() -> int:
    return round(time.time() * SECOND)


def claimant_of(context: Context) -> Claimant:
    ti = context["ti"]
    if ti.map_index is not None and ti.map_index >= 0:
        raise ArgumentError(
            "A mapped task cannot keep a cursor. Use a sensor with `since` or `for_date`, or do not map it."
        )
    refuse_loop(context)
    return Claimant(
        dag_id=ti.dag_id,
        run_id=ti.run_id,
        run_after_ms=run_after_ms(context["dag_run"]),
        tried_before=ti.try_number > 1,
        task_id=ti.task_id,
        launch_ids=tuple(launch.task_id for launch in sources.launches_of(context["dag"], ti.task_id)),
        is_scheduled=is_on_a_clock(context["dag"]),
    )


def refuse_loop(context: Context) -> None:
    """The iterations of a loop (Airflow 3.4) share a run id and a map index, so each would pass for a retry."""
    if getattr(context["ti"], "loop", None) is not None:
        raise ArgumentError(
            "This task is inside a task-group loop, where every iteration would repeat the first one's firing and "
            "launch. Take it out of the loop, and give each firing a DAG run of its own."
        )


def warn_of_task_test(log: Log) -> None:
    if is_task_test():
        log.warning(
            "This is `airflow tasks test`, so it changes no stored state. A firing that it finds stays for a real "
            "DAG run."
        )


def push_firing(context: Context, name: str, fired: Fired, log: Log) -> list[dict[str, str]]:
    """Pushes the XComs of that barrier's firing, and returns its completions."""
    outputs, firing = fired.outputs(), fired.firing
    if fired.followed:
        outputs[FOLLOWED_XCOM] = codec.encode(Launched(barrier=name, firing=fired.followed))
    for key, value in outputs.items():
        context["ti"].xcom_push(key=key, value=value)
    runs = ", ".join(f"run {c.run_id} of job {c.job_id}" for c in firing.completions)
    log.info("Firing %s%s: %s.", fired.firing_id, f" for {firing.period}" if firing.period else "", runs)
    for slot in firing.missing:
        log.warning(
            "It goes without job %s%s, which is %s.", slot.job_id, slot.slot and f" for {slot.slot}", slot.reason
        )
    for order in firing.orders:
        log.warning("It has a %s, %s", order.title, order.signature)
    completions: list[dict[str, str]] = outputs[COMPLETIONS_XCOM]
    return completions


def claim_from_asset(
    context: Context, name: str, file: str, arguments: BarrierArguments, log: Log
) -> list[dict[str, str]]:
    refuse_asset_in_team(context)
    for doubt in arguments.doubts():
        log.warning("%s", doubt)
    warn_of_task_test(log)
    pollers, barrier, claimant = worker_pollers(), arguments.barrier(), claimant_of(context)
    claimant = claimant._replace(
        is_scheduled=False,  # its watcher starts a DAG run for each firing
        is_for_event=context["dag_run"].run_type == "asset_triggered",
        file=file,
    )
    wait, records = waiting.new_wait(barrier, pollers.now_ms()), task_records(context, name, watched=True)
    outcome = asyncio.run(claim_firing(pollers, barrier, wait, log, records, claimant))
    if not isinstance(outcome, Fired):
        raise AirflowSkipException("No firing is ready, so this DAG run has nothing to do.")
    return push_firing(context, name, outcome, log)
