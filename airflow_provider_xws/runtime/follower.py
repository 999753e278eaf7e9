"""Looks at the DAG runs of a barrier's claimed firings. With none that is outstanding, it reads nothing."""

import logging
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.model.result import DagRunState, Followed, LaunchOutcome, instance_name
from airflow_provider_xws.core.protocol import following
from airflow_provider_xws.core.stored.records import Progress
from airflow_provider_xws.core.times import FAR_FUTURE_MS, SECOND
from airflow_provider_xws.core.view import results
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.runtime.records import BarrierRecords

log = logging.getLogger(__name__)

SHORTEST_SECONDS, LONGEST_SECONDS = 2, 30  # between two looks, which is otherwise `poke_interval`
LOOKS_PER_SECOND = 2  # by all of a process: each takes about three of the 20 to 40 calls that Airflow serves a second
FAILURES_PER_LOOK = 3  # they take turns, since only a person changes one


class _Sighting(NamedTuple):
    at_ms: int
    run: DagRunState | None
    launches: tuple[LaunchOutcome, ...]
    unfinished_ms: int  # when it was last seen pending or running


class Follower:
    def __init__(self, pollers: Pollers, barrier: Barrier, records: BarrierRecords) -> None:
        self.looked_ms = 0  # the last time that all went well
        self._pollers, self._barrier, self._records = pollers, barrier, records
        self._busy = _busy.setdefault(pollers, WeakSet())
        self._seen: dict[str, _Sighting] = {}  # by firing id
        self._asked: set[str] = set()  # the same, with those that got no answer
        self._tried_ms = -FAR_FUTURE_MS

    @property
    def seconds_to_next_look(self) -> float:
        if self not in self._busy:
            return math.inf
        return (self._tried_ms + self._interval_ms - self._pollers.now_ms()) / SECOND

    @property
    def seen(self) -> Collection[str]:
        """The ids of the firings that it has looked at."""
        return self._seen.keys()

    def launches_of(self, firing: Followed) -> tuple[LaunchOutcome, ...]:
        return self._seen[firing.firing_id].launches if firing.firing_id in self._seen else ()

    async def follow(self, progress: Progress, *, at_all: bool = False) -> Progress:
        """With the latest results. `at_all` looks at those that are done too, since a task may have been cleared."""
        followed, now_ms = progress.cursor.followed, self._pollers.now_ms()
        self._seen = {each.firing_id: self._seen[each.firing_id] for each in followed if each.firing_id in self._seen}
        self._asked &= {each.firing_id for each in followed}
        is_due = now_ms >= self._tried_ms + self._interval_ms
        # Between two looks, only a firing that is new to it is worth a call.
        wanted = [each for each in self._to_look_at(followed, at_all) if is_due or self._is_new(each)]
        if wanted:
            self._tried_ms = now_ms if is_due else self._tried_ms
            self._asked.update(each.firing_id for each in wanted)
            try:
                for each in wanted:
                    self._seen[each.firing_id] = await self._look(each, now_ms)
                self.looked_ms = now_ms
            except StateError as error:
                log.warning("The result of a firing could not be read, and will be tried again. %s", error)

        recent = {key: each for key, each in self._seen.items() if now_ms < each.at_ms + self._interval_ms}
        seen = {e.firing_id: results.as_seen(e, *recent[e.firing_id][1:]) for e in followed if e.firing_id in recent}
        progress = following.with_results(self._barrier, progress, seen)
        if any(each.is_outstanding for each in progress.cursor.followed):
            self._busy.add(self)
        else:
            self._busy.discard(self)
        return progress

    @property
    def _interval_ms(self) -> int:
        seconds = min(max(self._barrier.poke_seconds, SHORTEST_SECONDS), LONGEST_SECONDS)
        return round(max(seconds, len(self._busy) / LOOKS_PER_SECOND) * SECOND)

    def _is_new(self, firing: Followed) -> bool:
        return firing.firing_id not in self._asked and not firing.is_failure

    def _to_look_at(self, followed: Sequence[Followed], at_all: bool) -> list[Followed]:
        def turn(each: Followed) -> tuple[int, int]:
            return self._seen[each.firing_id].at_ms if each.firing_id in self._seen else 0, -each.sequence

        def matters(each: Followed) -> bool:
            may_meet_deadline = each.finish_by_ms is not None and each.finished_ms is None  # even if it was replaced
            return at_all or each.is_outstanding or may_meet_deadline

        failures = sorted((each for each in followed if each.is_failure), key=turn)[:FAILURES_PER_LOOK]
        return [*(each for each in followed if not each.is_failure and matters(each)), *failures]

    async def _look(self, firing: Followed, now_ms: int) -> _Sighting:
        run = await self._records.dag_run(firing)
        names = [name for name in run.tasks if firing.is_launch(name)] if run else firing.launch_ids
        outcomes = [await self._records.outcome(firing, name) for name in names]
        for task_id in () if run else firing.launch_ids:
            outcomes += await self._mapped_outcomes(firing, task_id)
        launches, earlier = tuple(filter(None, outcomes)), self._seen.get(firing.firing_id)
        is_unfinished = results.as_seen(firing, run, launches).finished_ms is None
        return _Sighting(now_ms, run, launches, now_ms if is_unfinished else earlier.unfinished_ms if earlier else 0)

    async def _mapped_outcomes(self, firing: Followed, task_id: str) -> list[LaunchOutcome]:
        """Only the DAG run said how many there are."""
        found: list[LaunchOutcome] = []
        while outcome := await self._records.outcome(firing, instance_name(task_id, len(found))):
            found.append(outcome)
        return found


_busy: WeakKeyDictionary[Pollers, WeakSet[Follower]] = WeakKeyDictionary()
