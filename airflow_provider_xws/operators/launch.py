"""The task that starts the downstream job."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any

from airflow_provider_xws.airflow_io.compat import (
    AirflowFailException,
    Asset,
    BaseOperator,
    BaseOperatorLink,
    Context,
    XCom,
    XComArg,
    current_context,
    is_deferral_timeout,
    require,
)
from airflow_provider_xws.airflow_io.sources import link_source, size_doubts
from airflow_provider_xws.airflow_io.state_assets import BARRIER_URI
from airflow_provider_xws.airflow_io.tasks import (
    RUN_PAGE_XCOM,
    FiringLaunch,
)
from airflow_provider_xws.airflow_io.tries import is_new_try, note_deferral
from airflow_provider_xws.core.arguments.barrier import Duration
from airflow_provider_xws.core.arguments.values import parse, parse_early
from airflow_provider_xws.core.launch.request import TASK_PARAMETERS, LaunchArguments, fields_in
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.operators.lineage import lineage_of
from airflow_provider_xws.operators.official import (
    OfficialArguments,
    inherited_names,
    is_rendered_later,
    outranked_defaults,
)
from airflow_provider_xws.operators.retries import DefaultRetries
from airflow_provider_xws.triggers import LaunchedRunTrigger

if TYPE_CHECKING:
    from airflow_provider_xws.airflow_io.workers.launch import LaunchWorker


class _Omitted(Enum):
    """For an argument where None says something."""

    OMITTED = "omitted"

    def __repr__(self) -> str:
        return "OMITTED"


class DatabricksRunLink(BaseOperatorLink):
    """The button that leads from a launch to its run in Databricks."""

    name = "Databricks run"
    # Airflow reads links from XCom, so this one is there as soon as the run is, not when the task ends.
    xcom_key = RUN_PAGE_XCOM

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return str(XCom.get_value(key=RUN_PAGE_XCOM, ti_key=ti_key) or "")


class LaunchJobOperator(OfficialArguments, DefaultRetries, FiringLaunch):
    """Starts a Databricks job once for the firing upstream, with `upstream_completions` as a job parameter.

    A retry attaches to the same run. There are three by default, and only with `retries` does one start a failed job
    again. Once there is a run, `self.run_id` has its id.

    :param databricks_conn_id: the Airflow connection to the job's workspace. (templated)
    :param job_id: the job to start. Give this or `job_name`. (templated)
    :param job_name: the job's exact name. (templated)
    :param job_parameters: further job parameters. (templated)
    :param parameter_name: the job parameter that gets the completions, as JSON. None sends none.
    :param period_parameter: the job parameter that gets the label of the firing's period. None says that the job
        needs no date.
    :param completions_from: the task that returns the completions. The default is the nearest sensor or claim.
    :param forward_dag_params: send all of the DAG's params and the run's conf, or none. The default is those that the
        job declares. The other job parameters win over them.
    :param notebook_params: for a job that takes no job parameters, like python_params, python_named_params,
        jar_params, spark_submit_params and dbt_commands. (templated)
    :param performance_target: "STANDARD" or "PERFORMANCE_OPTIMIZED", for serverless tasks. (templated)
    :param json: other fields of the run-now request, as a dict or as text. (templated)
    :param wait_for_termination: end when the run does. With False, end once it has started or is queued.
    :param deferrable: wait in the triggerer, not on a worker. That is the default, unless a subclass has its own
        `execute`, whose code after `super().execute()` a deferral would skip.
    :param poke_interval: the time between reads of the run, as a timedelta or seconds.
    :param polling_period_seconds: the official operator's name for `poke_interval`.
    :param repair_run: a retry repairs the failed tasks and those that depend on them, and starts no new run.
    :param retry_cancelled: under `retries`, start the job again even if a person cancelled its run.
    :param cancel_on_kill: cancel the run when the task is killed, or reaches its `execution_timeout`.
    :param fail_on_success_with_failures: with False, a run that ends SUCCESS_WITH_FAILURES is a success.
    :param publishes: an asset that gets an event once the run has succeeded, with the firing's period as its
        partition key. Needs Airflow 3.3.
    """

    template_fields: Sequence[str] = (
        *("databricks_conn_id", "job_id", "job_name", "job_parameters", "json", "performance_target"),
        *TASK_PARAMETERS,
    )
    template_fields_renderers = {"job_parameters": "json", "json": "json"}  # noqa: RUF012
    operator_extra_links = (DatabricksRunLink(),)
    run_id: int | None = None
    _worker: "LaunchWorker | None" = None

    def __init__(
        self,
        *,
        databricks_conn_id: str = "databricks_default",
        job_id: int | str | None = None,
        job_name: str | None = None,
        job_parameters: Mapping[str, object] | str | None = None,
        parameter_name: str | None = "upstream_completions",
        period_parameter: str | _Omitted | None = _Omitted.OMITTED,
        completions_from: str | BaseOperator | XComArg | None = None,
        forward_dag_params: bool | None = None,
        notebook_params: Mapping[str, object] | str | None = None,
        python_named_params: Mapping[str, object] | str | None = None,
        python_params: Sequence[object] | None = None,
        jar_params: Sequence[object] | None = None,
        spark_submit_params: Sequence[object] | None = None,
        dbt_commands: Sequence[str] | None = None,
        performance_target: str | None = None,
        json: Mapping[str, Any] | str | None = None,
        wait_for_termination: bool = True,
        deferrable: bool | None = None,
        poke_interval: Duration = 30,
        polling_period_seconds: float | None = None,
        repair_run: bool = False,
        retry_cancelled: bool = False,
        cancel_on_kill: bool = False,
        fail_on_success_with_failures: bool = True,
        publishes: Asset | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.databricks_conn_id = databricks_conn_id
        self.job_id = job_id
        self.job_name = job_name
        self.job_parameters = job_parameters
        self.parameter_name = parameter_name
        self.period_parameter = None if period_parameter is _Omitted.OMITTED else period_parameter
        self.needs_no_date = period_parameter is None
        self.forward_dag_params = forward_dag_params
        self.notebook_params = notebook_params
        self.python_named_params = python_named_params
        self.python_params = python_params
        self.jar_params = jar_params
        self.spark_submit_params = spark_submit_params
        self.dbt_commands = dbt_commands
        self.performance_target = performance_target
        self.json = json
        self.wait_for_termination = wait_for_termination
        self.deferrable = self._defers(deferrable, kwargs)
        self.poke_interval = poke_interval
        self.polling_period_seconds = polling_period_seconds
        self.repair_run = repair_run
        self.retry_cancelled = retry_cancelled
        self.cancel_on_kill = cancel_on_kill
        self.fail_on_success_with_failures = fail_on_success_with_failures
        self.publishes = publishes
        if publishes is not None:
            self._refuse_unsound_asset(publishes)
            self.outlets = [*self.outlets, publishes]
        self.completions_from = link_source(self, completions_from)
        self._inherited = inherited_names(self._given(), kwargs)
        self._drop_outranked_defaults()
        if job_id is None and job_name is None:  # `xws check` reads these
            self.job_id, self.job_name = map(fields_in(json).get, ("job_id", "job_name"))
        parse_early(LaunchArguments, self._given(), is_rendered_later)

    def _refuse_unsound_asset(self, asset: object) -> None:
        require((3, 3), "publishes", "Give the asset in `outlets`, whose events have the period in their extra.")
        if not isinstance(asset, Asset) or asset.uri.startswith(BARRIER_URI):
            raise ArgumentError(
                f"publishes: {asset!r} takes no partitions; give a plain Asset, and no alias or barrier"
            )
        if asset in self.outlets:
            raise ArgumentError(
                f"Asset {asset.name!r} is in both publishes and outlets. An event with a partition key starts no DAG "
                "with a plain schedule, so give each an asset of its own."
            )
        if not self.wait_for_termination:
            raise ArgumentError("publishes says that the run has succeeded, so drop wait_for_termination=False")

    def _defers(self, deferrable: bool | None, kwargs: Mapping[str, Any]) -> bool:
        """A task resumes in `execute_complete`. So neither our default nor `default_args` may cut `execute` short."""
        has_own_execute = type(self).execute is not LaunchJobOperator.execute
        if deferrable is None or (deferrable and inherited_names({"deferrable": deferrable}, kwargs)):
            return bool(getattr(type(self), "deferrable", not has_own_execute))
        return deferrable

    def _given(self) -> dict[str, object]:
        names = [field.alias or name for name, field in LaunchArguments.model_fields.items()]
        return {name: getattr(self, name) for name in names}

    def _drop_outranked_defaults(self) -> None:
        for name, reason in list(outranked_defaults(self._given(), self._inherited)):
            self.log.warning("Task %r leaves out %s of default_args: %s.", self.task_id, name, reason)
            setattr(self, name, None)
            self._inherited = self._inherited - {name}

    def prepare_template(self) -> None:
        """Airflow calls this as it parses the DAG, once all the tasks are linked."""
        super().prepare_template()
        for doubt in size_doubts(self) if self.get_dag() else ():
            self.log.warning("Task %r: %s", self.task_id, doubt)

    def execute(self, context: Context) -> int | None:
        return self.execute_complete(context)

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        if is_new_try(context):
            return self.execute(context)
        if is_deferral_timeout(next_method, next_kwargs):
            self.on_kill()
        return super().resume_execution(next_method, next_kwargs, context)

    def execute_complete(self, context: Context, event: object = None) -> int | None:
        """The event only wakes the task. What to do follows from its record and the run."""
        try:
            worker = self._worker = self._new_worker(context)
            deferral = worker.run(self, self._inherited.intersection(TASK_PARAMETERS), event)
        except ArgumentError as error:
            raise AirflowFailException(str(error)) from error
        finally:
            self.run_id = self._worker.run_id if self._worker else None
        if deferral:
            trigger = LaunchedRunTrigger(**deferral.trigger_arguments)
            note_deferral(context)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=deferral.timeout)
        return self.run_id

    def on_kill(self) -> None:
        if self._worker is None and self.cancel_on_kill:  # a deferred task whose time is up may never have resumed
            self._worker = self._new_worker(current_context())
        if self._worker:
            self._worker.on_kill()

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        return lineage_of(self._worker.completions, self._worker.launched) if self._worker else lineage_of([], None)

    def _new_worker(self, context: Context) -> "LaunchWorker":
        from airflow_provider_xws.airflow_io.workers.launch import LaunchWorker  # so that a DAG file parses quickly

        self._drop_outranked_defaults()  # a templated `json` shows its fields only now
        arguments = parse(LaunchArguments, self._given())
        return LaunchWorker(arguments, arguments.policy(retry_failed=self._were_retries_given), context, self.log)
