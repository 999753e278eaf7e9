"""What each trigger does in the triggerer: it gives `runtime/` the pollers, the stores and the callback."""

import asyncio
import json
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any

from airflow_provider_xws.airflow_io.callbacks import asset_channel, task_channel
from airflow_provider_xws.airflow_io.compat import BaseTrigger
from airflow_provider_xws.airflow_io.connections import shared_pollers
from airflow_provider_xws.airflow_io.run_changes import TRIGGERS_KNOW_A_KILL, cancel_from_trigger
from airflow_provider_xws.airflow_io.stores.access import (
    WAIT_XCOM,
    WORKER_CHECKS,
    publish_from_trigger,
    trigger_records,
    wait_from_trigger,
    watcher_records,
)
from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.explain import periods
from airflow_provider_xws.core.model.barrier import Window
from airflow_provider_xws.core.model.errors import StoreDownError, XwsError
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Definition, LaunchWait, Wait
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.runtime.cancel import cancel_attempt
from airflow_provider_xws.runtime.inbox import Inbox
from airflow_provider_xws.runtime.launch import NotDone, follow
from airflow_provider_xws.runtime.trigger import error_event, trigger_event
from airflow_provider_xws.runtime.watcher import watch

# The scheduler can fail a task that resumes within about five seconds, which would use up one of its tries.
SHORTEST_DEFERRAL_SECONDS = 6

Event = dict[str, Any]


async def wait_event(
    trigger: BaseTrigger, given: str, window: Window | None, deadline_ms: int | None, resume: str | None
) -> Event:
    earliest = asyncio.get_running_loop().time() + SHORTEST_DEFERRAL_SECONDS
    try:
        event = await _wait(trigger, given, window, deadline_ms, resume)
    except XwsError as error:
        event = error_event(error)
    if resume and trigger.task_instance:
        await asyncio.sleep(earliest - asyncio.get_running_loop().time())
    return event


async def _wait(
    trigger: BaseTrigger, given: str, window: Window | None, deadline_ms: int | None, resume: str | None
) -> Event:
    pollers, ti, log = shared_pollers(), trigger.task_instance, trigger.log
    await pollers.turn()
    arguments = parse(BarrierArguments, json.loads(given))
    barrier = arguments.barrier(window and window._replace(dag_run=ti.run_id if ti else ""))
    publish = partial(publish_from_trigger, ti) if ti else None
    channel = task_channel(arguments.on_alert, ti, on_triggerer=True)
    if resume == WORKER_CHECKS or (resume == WAIT_XCOM and not (resume := await _long_wait(trigger))):
        left_seconds = math.inf if deadline_ms is None else (deadline_ms - pollers.now_ms()) / SECOND
        await asyncio.sleep(min(barrier.poke_seconds, left_seconds))
        return {"status": "pending", "resume": WAIT_XCOM}
    if resume:
        wait = codec.from_text(Wait, resume)
        records = trigger_records(ti) if ti and not window else None
        inbox = Inbox(records) if records else None
        return await trigger_event(
            pollers,
            barrier,
            wait,
            log,
            publish,
            handed_over=not wait.checked,
            records=records,
            inbox=inbox,
            channel=channel,
        )
    for doubt in arguments.doubts():
        log.warning("%s", doubt)
    if why := periods.why_skipped(barrier):
        return {"status": "skipped", "message": why}
    wait = waiting.new_wait(barrier, pollers.now_ms(), deadline_ms)
    event = await trigger_event(pollers, barrier, wait, log, publish, channel=channel)
    return {key: value for key, value in event.items() if key not in ("resume", "report")}


async def _long_wait(trigger: BaseTrigger) -> str | None:
    try:
        return await wait_from_trigger(trigger.task_instance) if trigger.task_instance else None
    except StoreDownError as error:
        trigger.log.warning("%s So a worker will check.", error)
        return None


async def asset_events(
    watcher: BaseTrigger, name: str, given: str, dag_id: str | None, file: str
) -> AsyncGenerator[Event, None]:
    """`given` has the barrier's arguments as JSON."""
    pollers, records, log = shared_pollers(), watcher_records(watcher, name), _NamedLog(watcher.log, name)
    await pollers.turn()
    arguments = parse(BarrierArguments, json.loads(given))
    channel = asset_channel(arguments.on_alert, name, dag_id)
    definition = Definition(dag_id=dag_id or "", file=file) if dag_id or file else None
    events = watch(pollers, arguments.barrier(), log, records, Inbox(records), channel, definition)
    async with aclosing(events):
        async for event in events:
            yield event


async def launch_event(
    trigger: BaseTrigger, conn_id: str, run_id: int | None, poke_seconds: float, resume: str | None
) -> Event:
    async with shared_pollers() as pollers:
        wait, _ = await asyncio.gather(
            follow(pollers, conn_id, NotDone(_launch_wait(resume), run_id), poke_seconds, trigger.log),
            asyncio.sleep(SHORTEST_DEFERRAL_SECONDS if trigger.task_instance else 0),
        )
    return {"run_id": run_id} | ({"resume": codec.to_text(wait)} if resume else {})


async def cancel_launch(trigger: BaseTrigger, conn_id: str, resume: str | None) -> None:
    wait = _launch_wait(resume)
    if wait.cancel_on_kill and TRIGGERS_KNOW_A_KILL:
        await cancel_attempt(wait.attempt, partial(cancel_from_trigger, conn_id), trigger.log)


def _launch_wait(resume: str | None) -> LaunchWait:
    return codec.from_text(LaunchWait, resume) if resume else LaunchWait()


class _NamedLog:
    """Watchers share the triggerer's log, so each line names its asset."""

    def __init__(self, log: Any, asset_name: str) -> None:
        self._log = log
        self._name = asset_name

    def info(self, message: str, /, *args: Any) -> None:
        self._log.info(f"Asset %r: {message}", self._name, *args)

    def warning(self, message: str, /, *args: Any) -> None:
        self._log.warning(f"Asset %r: {message}", self._name, *args)
