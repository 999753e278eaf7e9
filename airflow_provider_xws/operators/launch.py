"""The task that starts the downstream job."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_xws.compat import (
    AirflowFailException,
    BaseOperator,
    BaseOperatorLink,
    Context,
    XCom,
    XComArg,
)
from airflow_provider_xws.connections import run_now, worker_hub
from airflow_provider_xws.core.errors import AccessError, ArgumentError, LaunchError
from airflow_provider_xws.core.runs import Run
from airflow_provider_xws.core.spec import Duration
from airflow_provider_xws.core.values import parse, parse_early
from airflow_provider_xws.delivery.launch import LAUNCH, Launch, Step, advance, await_run
from airflow_provider_xws.delivery.launch_request import LaunchArguments
from airflow_provider_xws.delivery.records import Store
from airflow_provider_xws.operators.lineage import lineage_of
from airflow_provider_xws.operators.sources import firing_for
from airflow_provider_xws.state import task_store
from airflow_provider_xws.tasks import COMPLETIONS_XCOM, is_template
from airflow_provider_xws.triggers import LaunchedRunTrigger

RUN_ID_XCOM, RUN_PAGE_XCOM = "run_id", "run_page_url"


class DatabricksRunLink(BaseOperatorLink):
    name = "Databricks run"
    # Airflow reads links from XCom, so this one is there as soon as the run is, not when the task ends.
    xcom_key = RUN_PAGE_XCOM

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(XCom.get_value(key=RUN_PAGE_XCOM, ti_key=ti_key) or "")


class LaunchJobOperator(BaseOperator):
    """Starts a Databricks job once for the firing upstream, with `upstream_completions` as a job parameter.

    A retry attaches to the same run, or starts one new run if that failed. It never cancels a run.
    docs/reference.md describes the arguments.
    """

    template_fields: Sequence[str] = ("databricks_conn_id", "job_id", "job_name", "job_parameters", "json")
    template_fields_renderers = {"job_parameters": "json", "json": "json"}  # noqa: RUF012
    operator_extra_links = (DatabricksRunLink(),)
    _completions: Sequence[Mapping[str, Any]] = ()

    def __init__(
        self,
        *,
        databricks_conn_id: str = "databricks_default",
        job_id: int | str | None = None,
        job_name: str | None = None,
        job_parameters: Mapping[str, object] | None = None,
        parameter_name: str | None = "upstream_completions",
        completions_from: str | BaseOperator | XComArg | None = None,
        wait_for_termination: bool = True,
        deferrable: bool = True,
        poke_interval: Duration = 30,
        json: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.databricks_conn_id = databricks_conn_id
        self.job_id = job_id
        self.job_name = job_name
        self.job_parameters = job_parameters
        self.parameter_name = parameter_name
        self.wait_for_termination = wait_for_termination
        self.deferrable = deferrable
        self.poke_interval = poke_interval
        self.json = json
        self.completions_from = self._task_id_of(completions_from)
        parse_early(LaunchArguments, self._given(), is_template)

    def _task_id_of(self, source: Any) -> str | None:
        if source is None or isinstance(source, str):
            return source
        task = getattr(source, "operator", source)
        if not hasattr(task, "task_id") or getattr(source, "key", "return_value") not in (
            "return_value",
            COMPLETIONS_XCOM,
        ):
            raise ArgumentError(
                f"completions_from: {source!r} is not a task; give a task that returns the list, or its id"
            )
        if task.task_id not in self.upstream_task_ids and not getattr(self, "_BaseOperator__from_mapped", False):
            self.set_upstream(task)
        return str(task.task_id)

    def _given(self) -> dict[str, object]:
        names = (
            "databricks_conn_id",
            "job_id",
            "job_name",
            "job_parameters",
            "parameter_name",
            "poke_interval",
        )
        return {name: getattr(self, name) for name in names} | {"json": self.json}

    def execute(self, context: Context) -> int:
        return self.execute_complete(context)

    def execute_complete(self, context: Context, event: object = None) -> int:
        """The event only wakes the task. What to do follows from its record and the run."""
        ti = context["ti"]
        try:
            arguments = parse(LaunchArguments, self._given())
            completions, firing_id = firing_for(self, self.completions_from, context)
            request = arguments.request(completions)
        except ArgumentError as error:
            raise AirflowFailException(str(error)) from error
        self._completions = completions
        ti.xcom_push(key=COMPLETIONS_XCOM, value=completions)
        launch = Launch(
            conn_id=arguments.databricks_conn_id,
            job=arguments.job,
            request=request,
            firing_id=firing_id,
            task=(ti.dag_id, ti.task_id, -1 if ti.map_index is None else ti.map_index),
            clears=ti.max_tries,
            wait_for_termination=self.wait_for_termination,
        )
        store = task_store(context)
        try:
            done, run = asyncio.run(self._advance(launch, arguments.poke_interval, store, context))
        except (AccessError, LaunchError):
            store.archive(LAUNCH)
            raise
        if not (done and run):
            trigger = LaunchedRunTrigger(
                databricks_conn_id=launch.conn_id,
                run_id=run.run_id if run else None,
                poke_interval=arguments.poke_interval,
            )
            self.defer(trigger=trigger, method_name="execute_complete")
        store.archive(LAUNCH)
        self.log.info("Run %s is %s. %s", run.run_id, run.code or "under way", run.url)
        return run.run_id

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        return lineage_of(self._completions)

    async def _advance(self, launch: Launch, poke_seconds: float, store: Store, context: Context) -> Step:
        def push(run: Run) -> None:
            context["ti"].xcom_push(key=RUN_ID_XCOM, value=run.run_id)
            context["ti"].xcom_push(key=RUN_PAGE_XCOM, value=run.url)

        async with worker_hub() as hub:
            while True:
                step = await advance(hub, store, run_now, launch, self.log, push)
                if step.done or self.deferrable:
                    return step
                await await_run(hub, launch.conn_id, step.run.run_id if step.run else None, poke_seconds, self.log)
