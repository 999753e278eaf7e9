"""The task that starts the downstream job."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from airflow_provider_xws.airflow_io.compat import (
    AirflowFailException,
    AirflowTaskTimeout,
    BaseOperator,
    BaseOperatorLink,
    Context,
    XCom,
    XComArg,
)
from airflow_provider_xws.airflow_io.connections import run_now, worker_pollers
from airflow_provider_xws.airflow_io.stores import task_store
from airflow_provider_xws.airflow_io.tasks import (
    COMPLETIONS_XCOM,
    DEFERRAL_SLACK,
    KeepsPlainText,
    is_template,
    refuse_loop,
    warn_of_task_test,
)
from airflow_provider_xws.core import codec
from airflow_provider_xws.core.arguments import Duration
from airflow_provider_xws.core.errors import AccessError, ArgumentError, LaunchError
from airflow_provider_xws.core.launch_request import LaunchArguments
from airflow_provider_xws.core.records import LAUNCH, LaunchWait
from airflow_provider_xws.core.runs import Run
from airflow_provider_xws.core.times import SECOND, to_ms
from airflow_provider_xws.core.values import parse, parse_early
from airflow_provider_xws.operators.lineage import lineage_of
from airflow_provider_xws.operators.sources import firing_of, period_of, size_doubts, source_of
from airflow_provider_xws.runtime.launch import Launch, Launcher, NotDone, follow, resumed_wait
from airflow_provider_xws.runtime.store import Store
from airflow_provider_xws.triggers import LaunchedRunTrigger

RUN_ID_XCOM, RUN_PAGE_XCOM = "run_id", "run_page_url"


class DatabricksRunLink(BaseOperatorLink):
    """The button that leads from a launch to its run in Databricks."""

    name = "Databricks run"
    # Airflow reads links from XCom, so this one is there as soon as the run is, not when the task ends.
    xcom_key = RUN_PAGE_XCOM

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(XCom.get_value(key=RUN_PAGE_XCOM, ti_key=ti_key) or "")


class LaunchJobOperator(KeepsPlainText, BaseOperator):
    """Starts a Databricks job once for the firing upstream, with `upstream_completions` as a job parameter.

    A retry attaches to the same run, or starts one new run if that failed. It never cancels a run.

    :param databricks_conn_id: the Airflow connection to the job's workspace. (templated)
    :param job_id: the job to start. Give this or `job_name`. (templated)
    :param job_name: the job's exact name. (templated)
    :param job_parameters: further job parameters. (templated)
    :param parameter_name: the job parameter that gets the completions, as JSON. None sends none.
    :param period_parameter: the job parameter that gets the label of the firing's period.
    :param completions_from: the task that returns the completions. The default is the nearest sensor or claim.
    :param wait_for_termination: end when the run does. With False, end once it has started or is queued.
    :param deferrable: wait in the triggerer, not on a worker.
    :param poke_interval: the time between reads of the run, as a timedelta or seconds.
    :param json: other fields of the run-now request. (templated)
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
        period_parameter: str | None = None,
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
        self.period_parameter = period_parameter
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
            "period_parameter",
            "poke_interval",
        )
        return {name: getattr(self, name) for name in names} | {"json": self.json}

    def prepare_template(self) -> None:
        """Airflow calls this as it parses the DAG, once all the tasks are linked."""
        super().prepare_template()
        for doubt in size_doubts(self) if self.get_dag() else ():
            self.log.warning("Task %r: %s", self.task_id, doubt)

    def execute(self, context: Context) -> int:
        return self.execute_complete(context)

    def execute_complete(self, context: Context, event: object = None) -> int:
        """The event only wakes the task. What to do follows from its record and the run."""
        try:
            launch, poke_seconds = self._prepare(context)
        except ArgumentError as error:
            raise AirflowFailException(str(error)) from error
        store = task_store(context)
        try:
            wait = resumed_wait(event, self._new_wait())
            step = asyncio.run(self._advance(launch, wait, poke_seconds, store, context))
        except (AccessError, LaunchError):
            store.archive(LAUNCH)
            raise
        if isinstance(step, NotDone):
            trigger = LaunchedRunTrigger(
                databricks_conn_id=launch.conn_id,
                run_id=step.run_id,
                poke_interval=poke_seconds,
                resume=codec.to_text(step.wait),
            )
            left = self._time_left(step.wait)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=left and left + DEFERRAL_SLACK)
        store.archive(LAUNCH)
        self.log.info("Run %s is %s. %s", step.run_id, step.code or "under way", step.url)
        return step.run_id

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        return lineage_of(self._completions)

    def _prepare(self, context: Context) -> tuple[Launch, float]:
        ti = context["ti"]
        refuse_loop(context)
        warn_of_task_test(self.log)
        arguments = parse(LaunchArguments, self._given())
        source = source_of(self, self.completions_from)
        completions, firing_id = firing_of(source, context)
        period = period_of(source, context) if arguments.period_parameter else None
        launch = Launch(
            conn_id=arguments.databricks_conn_id,
            job=arguments.job,
            request=arguments.request(completions, period),
            firing_id=firing_id,
            task=(ti.dag_id, ti.task_id, -1 if ti.map_index is None else ti.map_index),
            clears=ti.max_tries,
        )
        self._completions = completions
        ti.xcom_push(key=COMPLETIONS_XCOM, value=completions)
        return launch, arguments.poke_interval

    def _new_wait(self) -> LaunchWait:
        deadline_ms = round(time.time() * SECOND) + to_ms(self.execution_timeout) if self.execution_timeout else None
        return LaunchWait(deadline_ms=deadline_ms, until_started=not self.wait_for_termination)

    def _time_left(self, wait: LaunchWait) -> timedelta | None:
        """Raises if there is none. Airflow 3 does not apply `execution_timeout` to a deferred task."""
        if wait.deadline_ms is None:
            return None
        if (left := timedelta(seconds=wait.deadline_ms / SECOND - time.time())) > timedelta():
            return left
        run_id = wait.attempt and wait.attempt.run_id
        what = f"Run {run_id} is not cancelled, and the next try attaches to it." if run_id else "No run has started."
        raise AirflowTaskTimeout(f"execution_timeout has passed. {what}")

    async def _advance(
        self, launch: Launch, wait: LaunchWait, poke_seconds: float, store: Store, context: Context
    ) -> Run | NotDone:
        def push(run: Run) -> None:
            context["ti"].xcom_push(key=RUN_ID_XCOM, value=run.run_id)
            context["ti"].xcom_push(key=RUN_PAGE_XCOM, value=run.url)

        async with worker_pollers() as pollers:
            while True:
                self._time_left(wait)
                step = await Launcher(launch, wait, store, run_now, self.log).advance(pollers, push)
                if isinstance(step, Run) or self.deferrable:
                    return step
                wait = await follow(pollers, launch.conn_id, step, poke_seconds, self.log)
