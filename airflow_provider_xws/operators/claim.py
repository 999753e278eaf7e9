"""The first task of a DAG that is scheduled on a `job_completion_asset`."""

import json
from typing import Any

from airflow_provider_xws.airflow_io.compat import Asset, BaseOperator, Context
from airflow_provider_xws.airflow_io.schedules import is_scheduled_with_others
from airflow_provider_xws.airflow_io.sources import refuse_unfollowed_launch
from airflow_provider_xws.airflow_io.tasks import (
    FiringSource,
    as_only_writer,
    failing_at_once,
    file_of,
    loading_module,
)
from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.callback import mentions_dag
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.triggers import JobCompletionWatcher


class ClaimCompletionsOperator(BaseOperator, FiringSource):
    """Takes the asset's next firing for this DAG run, and returns `upstream_completions`. Skips if there is none.

    :param asset: what `job_completion_asset` returned. The DAG is scheduled on it.
    :param retries: as for any task. A retry takes the same firing again.
    """

    def __init__(self, *, asset: Asset, retries: int = 3, **kwargs: Any) -> None:
        super().__init__(retries=retries, **as_only_writer(kwargs))
        if self.depends_on_past:
            raise ArgumentError(
                "depends_on_past and wait_for_downstream pass in silence on an asset's DAG runs, which have no logical "
                "date. Give the claim depends_on_past=False, and give job_completion_asset in_order=True."
            )
        triggers = [watcher.trigger for watcher in getattr(asset, "watchers", ())]
        watcher = next((trigger for trigger in triggers if isinstance(trigger, JobCompletionWatcher)), None)
        if watcher is None:
            raise ArgumentError(f"asset: {asset!r} is not a barrier; give what job_completion_asset() returned")
        self.asset = asset
        self._watcher = watcher
        self._is_imported = watcher.file != loading_module() and not watcher.claimed_in
        self.inlets = [*self.inlets, asset]
        if self.get_dag():
            self._tell_watcher()
            self._refuse_unsound_dag()

    def known_arguments(self) -> BarrierArguments:
        return parse(BarrierArguments, json.loads(self._watcher.barrier))

    def prepare_template(self) -> None:
        """Airflow calls this as it parses the DAG, once all the tasks are linked."""
        super().prepare_template()
        self._tell_watcher()  # only now is its place in the bundle known
        refuse_unfollowed_launch(self)

    def _tell_watcher(self) -> None:
        """Other files may import the asset too. If their watchers differed, each parse would replace the last one's."""
        if not self._is_imported:
            self._watcher.name_file(file_of(self.dag))
        if not self._is_imported or mentions_dag(json.loads(self._watcher.barrier).get("on_alert")):
            self._watcher.name_dag(self.dag_id)

    def _refuse_unsound_dag(self) -> None:
        name = self.asset.name
        for task in self.dag.tasks:
            if isinstance(task, ClaimCompletionsOperator) and task.task_id != self.task_id and task.asset.name == name:
                raise ArgumentError(
                    f"Tasks {task.task_id!r} and {self.task_id!r} both claim asset {name!r}, and would take firings "
                    "from each other. Put both launches after one claim."
                )
        if is_scheduled_with_others(self.dag, name):
            raise ArgumentError(
                f"Asset {name!r} is scheduled together with another (a list, or &), where a spare event would count "
                "as a firing. Put all the jobs in one barrier, or join the assets with |."
            )

    def execute(self, context: Context) -> list[dict[str, str]]:
        from airflow_provider_xws.airflow_io.running import claim_from_asset

        with failing_at_once():
            self._refuse_unsound_dag()
            refuse_unfollowed_launch(self)
            return claim_from_asset(context, self.asset.name, self._watcher.file, self.known_arguments(), self.log)
