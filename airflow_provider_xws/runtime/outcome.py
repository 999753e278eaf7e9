"""What a launch stores of itself, for its barrier. It stands once Airflow has cleaned the DAG run."""

from dataclasses import replace

from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.model.result import LaunchOutcome, Result
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.stored import codec, keys
from airflow_provider_xws.core.stored.records import Launched
from airflow_provider_xws.runtime.reporter import Log
from airflow_provider_xws.runtime.store import Store


class OutcomeWriter:
    def __init__(self, launched: Launched, task_id: str, map_index: int, store: Store, log: Log) -> None:
        self._launched, self._task_id, self._map_index = launched, task_id, map_index
        self._store, self._log = store, log

    async def write(self, result: Result, run: Run | None, now_ms: int) -> None:
        """A success must be stored, or it would pass for marked. Any other fault must not hide the task's own."""
        outcome = LaunchOutcome(self._task_id, self._map_index, result, now_ms)
        if run:
            outcome = outcome._replace(run_id=run.run_id, url=run.url, started_ms=run.start_ms or None)
        if run and run.code and result != "running":
            outcome = outcome._replace(code=run.code, ended_ms=run.end_ms)
        key, record = keys.outcome_key(self._launched.firing, outcome.name), replace(self._launched, outcome=outcome)
        try:
            await self._store.set(key, codec.encode(record))
        except StateError as error:
            if result in ("succeeded", "started"):
                raise
            self._log.warning("The launch's outcome could not be stored for its receipt. %s", error)
