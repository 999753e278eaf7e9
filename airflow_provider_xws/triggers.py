"""The triggers. Airflow stores these class paths and arguments, so they never change.

What they run is imported only on the triggerer, so that a DAG file parses quickly.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from datetime import date, datetime
from importlib import import_module
from typing import Any

from airflow_provider_xws import airflow_io
from airflow_provider_xws.airflow_io.compat import BaseEventTrigger, BaseTrigger, TriggerEvent, watcher_options
from airflow_provider_xws.core.arguments.barrier import BarrierArguments, Upstream
from airflow_provider_xws.core.arguments.periods import refuse_time_as_number
from airflow_provider_xws.core.arguments.values import moment_ms, parse
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.times import iso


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
        period, timezone, days, holidays, workdays, week_start, year_start, not_before, due and on_rerun.
        It refuses finish_by and in_order, which need a cursor.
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
        for name in ("not_before", "due"):
            if isinstance(options.get(name), int):  # Airflow also calls this with what it stored, which has only floats
                refuse_time_as_number(name, options[name], arguments.period)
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
        shown = {name: value for name, value in json.loads(self._arguments).items() if name != "on_alert"}
        return f"<{type(self).__name__} {json.dumps(shown)}>"

    async def run(self) -> AsyncIterator[TriggerEvent]:
        await _import_in_thread()
        from airflow_provider_xws.airflow_io import triggering

        yield TriggerEvent(
            await triggering.wait_event(self, self._arguments, self._window, self._deadline_ms, self._resume)
        )


class JobCompletionWatcher(BaseEventTrigger):
    """The watcher of a `job_completion_asset`, which makes it.

    :param asset_name: keeps Airflow from merging the equal watchers of two assets.
    :param barrier: the arguments as JSON text. Airflow never registers a watcher that is given a list of dicts.
    :param queue: the triggerer queue to run on. Needs Airflow 3.4.
    :param claimed_in: the id of the DAG that claims the asset. No other DAG's barrier may arm over its state.
    :param file: that DAG's file, within its bundle. For an asset that it imports, the name of that module.
    """

    def __init__(
        self, *, asset_name: str, barrier: str, queue: str | None = None, claimed_in: str | None = None, file: str = ""
    ) -> None:
        super().__init__(**watcher_options(queue))  # type: ignore[no-untyped-call]
        self.asset_name = asset_name
        self.barrier = barrier
        self.claimed_in = claimed_in
        self.file = file

    def name_dag(self, dag_id: str) -> None:
        """For `ClaimCompletionsOperator` alone."""
        self.claimed_in = dag_id

    def name_file(self, file: str) -> None:
        """For `ClaimCompletionsOperator` alone."""
        self.file = file

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("asset_name", "barrier", *(name for name in ("claimed_in", "file") if getattr(self, name)))
        return f"{__name__}.JobCompletionWatcher", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        await _import_in_thread()
        from airflow_provider_xws.airflow_io import triggering

        events = triggering.asset_events(self, self.asset_name, self.barrier, self.claimed_in, self.file)
        async with aclosing(events):
            async for event in events:
                yield TriggerEvent(event)


class LaunchedRunTrigger(BaseTrigger):
    """Wakes a `LaunchJobOperator` when it has something to do.

    :param databricks_conn_id: the connection to the downstream job's workspace.
    :param run_id: the run to follow. With None, it wakes the task after one interval.
    :param poke_interval: the seconds between reads.
    :param resume: for `LaunchJobOperator` alone.
    """

    def __init__(
        self, *, databricks_conn_id: str, run_id: int | None, poke_interval: float, resume: str | None = None
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.databricks_conn_id = databricks_conn_id
        self.run_id = run_id
        self.poke_interval = poke_interval
        self.resume = resume

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("databricks_conn_id", "run_id", "poke_interval", *(["resume"] if self.resume else []))
        return f"{__name__}.LaunchedRunTrigger", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        await _import_in_thread()
        from airflow_provider_xws.airflow_io import triggering

        event = await triggering.launch_event(
            self, self.databricks_conn_id, self.run_id, self.poke_interval, self.resume
        )
        yield TriggerEvent(event)

    async def on_kill(self) -> None:
        await _import_in_thread()
        from airflow_provider_xws.airflow_io import triggering

        await triggering.cancel_launch(self, self.databricks_conn_id, self.resume)


async def _import_in_thread() -> None:
    """The first trigger's imports would block the loop of all the others."""
    if not hasattr(airflow_io, "triggering"):  # set only once the import has ended, unlike the entry in `sys.modules`
        await asyncio.to_thread(import_module, f"{airflow_io.__name__}.triggering")
