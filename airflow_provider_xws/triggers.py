"""What runs in the triggerer. Airflow stores these class paths and arguments, so they never change."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Unpack

from airflow_provider_xws.compat import BaseEventTrigger, BaseTrigger, TriggerEvent
from airflow_provider_xws.connections import shared_hub
from airflow_provider_xws.core.arguments import BarrierArguments, WindowArguments
from airflow_provider_xws.core.errors import ArgumentError, XwsError
from airflow_provider_xws.core.spec import Barrier, BarrierOptions, Upstream
from airflow_provider_xws.core.times import iso
from airflow_provider_xws.core.values import moment_ms, parse
from airflow_provider_xws.delivery.doorbell import Doorbell
from airflow_provider_xws.delivery.launch import await_run
from airflow_provider_xws.delivery.narrator import Narrator
from airflow_provider_xws.delivery.records import REPORT
from airflow_provider_xws.delivery.waiting import Wait, fired_in, wait_for_firing, window_progress
from airflow_provider_xws.state import publish_from_trigger, watcher_store
from airflow_provider_xws.watching.watch import Watch

# The scheduler can fail a task that resumes within about five seconds, and a launch has no retries by default.
SHORTEST_DEFERRAL_SECONDS = 6


class JobCompletionTrigger(BaseTrigger):
    """Waits for the first firing among the completions from `since` on, and yields one event.

    Its `status` is "fired", with `upstream_completions`, `firing_id` and `group`; or "timeout" or "error", with a
    `message`. It times out at `deadline`, or once every job has been read past `until`. `resume` is the sensor's.
    """

    def __init__(
        self,
        *,
        jobs: Sequence[Upstream],
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        deadline: datetime | str | None = None,
        resume: str | None = None,
        **options: Unpack[BarrierOptions],
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        if since is None and resume is None:
            raise ArgumentError("since: a trigger keeps no cursor; give the time from which completions count")
        self._arguments = parse(BarrierArguments, {"jobs": jobs, **options}).as_json()
        self._window = parse(WindowArguments, {"since": since, "until": until}).window(None)
        self._deadline_ms = None if deadline is None else moment_ms("deadline", deadline)
        self._resume = resume

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = json.loads(self._arguments) | (self._window.as_arguments() if self._window else {})
        if self._deadline_ms is not None:
            arguments["deadline"] = iso(self._deadline_ms, "milliseconds")
        if self._resume:
            arguments["resume"] = self._resume
        return f"{__name__}.JobCompletionTrigger", arguments

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._arguments}>"

    async def run(self) -> AsyncIterator[TriggerEvent]:
        try:
            event = await self._outcome()
        except XwsError as error:
            event = {"status": "error", "message": str(error)}
        yield TriggerEvent(event)

    async def _outcome(self) -> dict[str, Any]:
        hub = shared_hub()
        await hub.turn()
        barrier = self._barrier()
        if self._resume:
            wait = Wait.from_json(json.loads(self._resume))
        else:
            wait = Wait(started_ms=hub.now_ms(), deadline_ms=self._deadline_ms, progress=window_progress(barrier))
        publish = partial(publish_from_trigger, self.task_instance) if self.task_instance else None
        async with Watch(hub, barrier) as watch:
            with Narrator(hub, self.log, publish) as narrator:
                status, message = await wait_for_firing(watch, wait, narrator)

        event: dict[str, Any] = {"status": status}
        if fired := fired_in(barrier, wait.progress):
            event["upstream_completions"] = [completion.native() for completion in fired.firing.completions]
            event |= {"firing_id": fired.firing_id, "group": fired.firing.group or None}
        if message:
            event["message"] = message
        if self._resume:
            event["resume"] = wait.model_dump_json()
        return event

    def _barrier(self) -> Barrier:
        arguments = parse(BarrierArguments, json.loads(self._arguments))
        for doubt in () if self._resume else arguments.doubts():
            self.log.warning("%s", doubt)
        return arguments.barrier(self._window)


class JobCompletionWatcher(BaseEventTrigger):
    """The watcher of a `job_completion_asset`.

    `barrier` is JSON text, because Airflow never registers a watcher with a list of dicts among its arguments.
    `asset_name` keeps Airflow from merging the equal watchers of two assets.
    """

    def __init__(self, *, asset_name: str, barrier: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.asset_name = asset_name
        self.barrier = barrier

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.JobCompletionWatcher", {"asset_name": self.asset_name, "barrier": self.barrier}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        hub, store = shared_hub(), watcher_store(self, self.asset_name)
        await hub.turn()
        async with Watch(hub, parse(BarrierArguments, json.loads(self.barrier)).barrier()) as watch:
            with Narrator(hub, _NamedLog(self.log, self.asset_name), partial(store.set, REPORT)) as narrator:
                async for event in Doorbell(watch, store, narrator).rings():
                    yield TriggerEvent(event)


class LaunchedRunTrigger(BaseTrigger):
    """Wakes a `LaunchJobOperator` when its run has ended, or with no run, when it should try again.

    It has no `on_kill`: that also fires when a trigger moves to another triggerer.
    """

    def __init__(self, *, databricks_conn_id: str, run_id: int | None, poke_interval: float) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.databricks_conn_id = databricks_conn_id
        self.run_id = run_id
        self.poke_interval = poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("databricks_conn_id", "run_id", "poke_interval")
        return f"{__name__}.LaunchedRunTrigger", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async with shared_hub() as hub:
            await asyncio.gather(
                await_run(hub, self.databricks_conn_id, self.run_id, self.poke_interval, self.log),
                asyncio.sleep(SHORTEST_DEFERRAL_SECONDS if self.task_instance else 0),
            )
        yield TriggerEvent({"run_id": self.run_id})


class _NamedLog:
    """Watchers share the triggerer's log, so each line names its asset."""

    def __init__(self, log: Any, asset_name: str) -> None:
        self._log = log
        self._name = asset_name

    def info(self, message: str, /, *args: Any) -> None:
        self._log.info(f"Asset %r: {message}", self._name, *args)

    def warning(self, message: str, /, *args: Any) -> None:
        self._log.warning(f"Asset %r: {message}", self._name, *args)
