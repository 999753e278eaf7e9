"""What a launch does in the triggerer."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from airflow_provider_xws.airflow_io.compat import BaseTrigger, TriggerEvent
from airflow_provider_xws.airflow_io.connections import shared_pollers
from airflow_provider_xws.airflow_io.run_changes import TRIGGERS_KNOW_A_KILL, cancel_from_trigger
from airflow_provider_xws.core import codec
from airflow_provider_xws.core.records import LaunchWait
from airflow_provider_xws.runtime.cancel import cancel_attempt
from airflow_provider_xws.runtime.launch import NotDone, follow

# The scheduler can fail a task that resumes within about five seconds, which would use up one of its tries.
SHORTEST_DEFERRAL_SECONDS = 6


class RunFollower(BaseTrigger):
    """The body of `LaunchedRunTrigger`, whose class path Airflow has stored."""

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
        return "airflow_provider_xws.triggers.LaunchedRunTrigger", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        step = NotDone(self._wait(), self.run_id)
        async with shared_pollers() as pollers:
            wait, _ = await asyncio.gather(
                follow(pollers, self.databricks_conn_id, step, self.poke_interval, self.log),
                asyncio.sleep(SHORTEST_DEFERRAL_SECONDS if self.task_instance else 0),
            )
        yield TriggerEvent({"run_id": self.run_id} | ({"resume": codec.to_text(wait)} if self.resume else {}))

    async def on_kill(self) -> None:
        wait = self._wait()
        if wait.cancel_on_kill and TRIGGERS_KNOW_A_KILL:
            await cancel_attempt(wait.attempt, partial(cancel_from_trigger, self.databricks_conn_id), self.log)

    def _wait(self) -> LaunchWait:
        return codec.from_text(LaunchWait, self.resume) if self.resume else LaunchWait()
