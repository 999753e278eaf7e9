"""What runs in the triggerer. Airflow stores these class paths and arguments, so they never change."""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from datetime import date, datetime
from functools import partial
from typing import Any

from airflow_provider_xws.airflow_io.callbacks import asset_channel, task_channel
from airflow_provider_xws.airflow_io.compat import BaseEventTrigger, BaseTrigger, TriggerEvent, watcher_options
from airflow_provider_xws.airflow_io.connections import shared_pollers
from airflow_provider_xws.airflow_io.run_follower import SHORTEST_DEFERRAL_SECONDS, RunFollower
from airflow_provider_xws.airflow_io.stores import publish_from_trigger, trigger_inbox, watcher_records
from airflow_provider_xws.core import codec
from airflow_provider_xws.core.arguments import BarrierArguments, Upstream
from airflow_provider_xws.core.errors import ArgumentError, XwsError
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.records import Wait
from airflow_provider_xws.core.times import iso
from airflow_provider_xws.core.values import moment_ms, parse
from airflow_provider_xws.runtime.orders import Inbox
from airflow_provider_xws.runtime.wait import trigger_event
from airflow_provider_xws.runtime.watcher import watch


class JobCompletionTrigger(BaseTrigger):
    """Waits for the first firing among the completions from `since` on, and yields one event.

    Its `status` is "fired", with `upstream_completions`, `firing_id` and `group`, and under `for_date` with `period`
    and `missing`. Or it is "timeout", "error" or, for a period that is not expected, "skipped", with a `message`.

    :param jobs: the 1 to 100 upstream jobs to wait for.
    :param since: count runs that end from this time on.
    :param until: count runs that end before this time. It times out once every job has been read past it.
    :param for_date: in place of `since`, wait for the one period of this label, date or time. Needs `period`.
    :param deadline: when to time out.
    :param resume: for `JobCompletionSensor` alone.
    :param options: as for `JobCompletionSensor`: if_status, workspaces, poke_interval, on_backlog, lookback, run_as,
        require_same_metastore, require, match_parameters, max_age, group_by, ignore_codes, stuck_after, on_alert,
        period, timezone, days, holidays, due and on_rerun.
    """

    def __init__(
        self,
        *,
        jobs: Sequence[Upstream],
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        for_date: date | str | None = None,
        deadline: datetime | str | None = None,
        resume: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        if since is None and for_date is None and resume is None:
            if options.get("period"):
                raise ArgumentError("for_date: a trigger keeps no cursor; give the period to wait for")
            raise ArgumentError("since: a trigger keeps no cursor; give the time from which completions count")
        arguments = parse(BarrierArguments, {"jobs": jobs, **options})
        self._arguments = arguments.as_json()
        self._window = arguments.window({"since": since, "until": until, "for_date": for_date})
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
        earliest = asyncio.get_running_loop().time() + SHORTEST_DEFERRAL_SECONDS
        try:
            event = await self._outcome()
        except XwsError as error:
            event = {"status": "error", "message": str(error)}
        if self._resume and self.task_instance:
            await asyncio.sleep(earliest - asyncio.get_running_loop().time())
        yield TriggerEvent(event)

    async def _outcome(self) -> dict[str, Any]:
        pollers = shared_pollers()
        await pollers.turn()
        arguments = parse(BarrierArguments, json.loads(self._arguments))
        dag_run = self.task_instance.run_id if self.task_instance else ""
        barrier = arguments.barrier(self._window and self._window._replace(dag_run=dag_run))
        publish = partial(publish_from_trigger, self.task_instance) if self.task_instance else None
        channel = task_channel(arguments.on_alert, self.task_instance, on_triggerer=True)
        if self._resume:
            wait = codec.from_text(Wait, self._resume)
            inbox = trigger_inbox(self.task_instance) if self.task_instance and not barrier.window else None
            return await trigger_event(
                pollers, barrier, wait, self.log, publish, handed_over=not wait.checked, inbox=inbox, channel=channel
            )
        for doubt in arguments.doubts():
            self.log.warning("%s", doubt)
        if why := waiting.why_skipped(barrier):
            return {"status": "skipped", "message": why}
        wait = waiting.new_wait(barrier, pollers.now_ms(), self._deadline_ms)
        event = await trigger_event(pollers, barrier, wait, self.log, publish, channel=channel)
        return {key: value for key, value in event.items() if key != "resume"}


class JobCompletionWatcher(BaseEventTrigger):
    """The watcher of a `job_completion_asset`, which makes it.

    :param asset_name: keeps Airflow from merging the equal watchers of two assets.
    :param barrier: the arguments as JSON text. Airflow never registers a watcher that is given a list of dicts.
    :param queue: the triggerer queue to run on. Needs Airflow 3.4.
    """

    def __init__(self, *, asset_name: str, barrier: str, queue: str | None = None) -> None:
        super().__init__(**watcher_options(queue))  # type: ignore[no-untyped-call]
        self.asset_name = asset_name
        self.barrier = barrier

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.JobCompletionWatcher", {"asset_name": self.asset_name, "barrier": self.barrier}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        pollers, records = shared_pollers(), watcher_records(self, self.asset_name)
        await pollers.turn()
        arguments = parse(BarrierArguments, json.loads(self.barrier))
        barrier, channel = arguments.barrier(), asset_channel(arguments.on_alert, self.asset_name)
        log = _NamedLog(self.log, self.asset_name)
        async with aclosing(watch(pollers, barrier, log, records, Inbox(records), channel)) as events:
            async for event in events:
                yield TriggerEvent(event)


class LaunchedRunTrigger(RunFollower):
    """Wakes a `LaunchJobOperator` when it has something to do.

    :param databricks_conn_id: the connection to the downstream job's workspace.
    :param run_id: the run to follow. With None, it wakes the task after one interval.
    :param poke_interval: the seconds between reads.
    :param resume: for `LaunchJobOperator` alone.
    """


class _NamedLog:
    """Watchers share the triggerer's log, so each line names its asset."""

    def __init__(self, log: Any, asset_name: str) -> None:
        self._log = log
        self._name = asset_name

    def info(self, message: str, /, *args: Any) -> None:
        self._log.info(f"Asset %r: {message}", self._name, *args)

    def warning(self, message: str, /, *args: Any) -> None:
        self._log.warning(f"Asset %r: {message}", self._name, *args)
