"""The first task of a DAG that is scheduled on a `job_completion_asset`."""

import asyncio
import json
from typing import Any

from airflow_provider_xws.compat import AirflowSkipException, Asset, BaseOperator, Context
from airflow_provider_xws.connections import worker_hub
from airflow_provider_xws.core.arguments import BarrierArguments
from airflow_provider_xws.core.errors import ArgumentError
from airflow_provider_xws.core.values import parse
from airflow_provider_xws.delivery.claim import claim
from airflow_provider_xws.delivery.narrator import Narrator
from airflow_provider_xws.delivery.waiting import Fired, Wait
from airflow_provider_xws.state import barrier_store
from airflow_provider_xws.tasks import FiringSource, as_only_writer, claimant_of, failing_at_once, hand_on
from airflow_provider_xws.triggers import JobCompletionWatcher
from airflow_provider_xws.watching.watch import Look, Watch


class ClaimCompletionsOperator(BaseOperator, FiringSource):
    """Takes the asset's next firing for this DAG run and returns `upstream_completions`. Skips if there is none."""

    def __init__(self, *, asset: Asset, retries: int = 3, **kwargs: Any) -> None:
        super().__init__(retries=retries, **as_only_writer(kwargs))
        triggers = [watcher.trigger for watcher in getattr(asset, "watchers", ())]
        watcher = next((trigger for trigger in triggers if isinstance(trigger, JobCompletionWatcher)), None)
        if watcher is None:
            raise ArgumentError(f"asset: {asset!r} is not a barrier; give what job_completion_asset() returned")
        self.asset = asset
        self._barrier_json = watcher.barrier
        self.inlets = [*self.inlets, asset]
        if self.get_dag():
            self._refuse_unsound_dag()

    def _refuse_unsound_dag(self) -> None:
        name = self.asset.name
        for task in self.dag.tasks:
            if isinstance(task, ClaimCompletionsOperator) and task.task_id != self.task_id and task.asset.name == name:
                raise ArgumentError(
                    f"Tasks {task.task_id!r} and {self.task_id!r} both claim asset {name!r}, and would take firings "
                    "from each other. Put both launches after one claim."
                )
        if _is_joined(getattr(self.dag.timetable, "asset_condition", None), name):
            raise ArgumentError(
                f"Asset {name!r} is scheduled together with another (a list, or &), where a spare event would count "
                "as a firing. Put all the jobs in one barrier, or join the assets with |."
            )

    def execute(self, context: Context) -> list[dict[str, str]]:
        with failing_at_once():
            self._refuse_unsound_dag()
            outcome = asyncio.run(self._claim(context))
        if not isinstance(outcome, Fired):
            raise AirflowSkipException("No firing is ready, so this DAG run has nothing to do.")
        return hand_on(context, outcome, self.log)

    async def _claim(self, context: Context) -> Fired | Look:
        arguments = parse(BarrierArguments, json.loads(self._barrier_json))
        for doubt in arguments.doubts():
            self.log.warning("%s", doubt)
        async with Watch(worker_hub(), arguments.barrier()) as watch:
            claimant, wait = claimant_of(context), Wait(started_ms=watch.hub.now_ms())
            store = barrier_store(context, self.asset.name)
            return await claim(watch, store, claimant, wait, Narrator(watch.hub, self.log), watched=True)


def _is_joined(condition: Any, name: str, *, under_and: bool = False) -> bool:
    parts = getattr(condition, "objects", None)
    if parts is None:
        return under_and and getattr(condition, "name", None) == name
    under_and = under_and or (len(parts) > 1 and type(condition).__name__ == "AssetAll")
    return any(_is_joined(part, name, under_and=under_and) for part in parts)
