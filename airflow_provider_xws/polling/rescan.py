"""When a job's whole history is listed again, to find the short repairs of old runs.

A poll that leaves out the active runs cannot see a repair of a run behind its page. So cursors stay behind the first
such poll until a rescan has been through all of the job's runs. The repair then counts late, but it counts.
A cursor notes that moment, so that its next reader makes the rescan if this one does not.
"""

from airflow_provider_xws.core.model.runs import HISTORY_MS, PAGE_SIZE
from airflow_provider_xws.core.times import DAY, FAR_FUTURE_MS, HOUR, MINUTE

MS_PER_PAGE = 5 * MINUTE  # a tenth of the polls' requests, at the default `poke_interval`
SHORTEST_MS, LONGEST_MS = 2 * HOUR, 6 * HOUR
OVERDUE_MS = 2 * DAY


class Rescan:
    def __init__(self) -> None:
        self.unseen_from_ms = FAR_FUTURE_MS  # a repair that ended since then may not have been seen
        self.before_ms = FAR_FUTURE_MS  # the rescan under way has yet to list the runs that started earlier
        self._covers_from_ms = FAR_FUTURE_MS  # a repair that ended since then has been seen, or will be
        self._interval_ms = SHORTEST_MS
        self._began_ms = self._partial_poll_ms = 0

    @property
    def is_too_dear(self) -> bool:
        """The job runs so often that each poll should list its active runs instead."""
        return self._interval_ms > LONGEST_MS

    def is_due(self, now_ms: float) -> bool:
        return now_ms - self.unseen_from_ms >= min(self._interval_ms, LONGEST_MS)

    def is_overdue(self, now_ms: float) -> bool:
        """A new reader then waits for it. Readers that each leave at once would hold a cursor back for ever."""
        return now_ms - self.unseen_from_ms >= OVERDUE_MS

    def size_up(self, run_count: int, from_ms: int, read_ms: int) -> None:
        """From a listing of the job's latest runs, which is complete from `from_ms` on."""
        all_runs = run_count * HISTORY_MS / max(read_ms - from_ms, 1) if from_ms else run_count
        self._interval_ms = max(round(all_runs / PAGE_SIZE * MS_PER_PAGE), SHORTEST_MS)

    def take_over(self, unseen_ms: int) -> None:
        """From an earlier reader. A rescan that is under way has kept too little, and begins again."""
        if unseen_ms < self._covers_from_ms:
            self.unseen_from_ms = self._covers_from_ms = unseen_ms
            self.before_ms = FAR_FUTURE_MS

    def forget_before(self, moment_ms: int) -> None:
        self._covers_from_ms = max(self._covers_from_ms, min(moment_ms, self.unseen_from_ms))

    def mark_partial_poll(self, all_active_ms: int, read_ms: int) -> None:
        self.unseen_from_ms, self._partial_poll_ms = min(self.unseen_from_ms, all_active_ms), read_ms
        self._covers_from_ms = min(self._covers_from_ms, all_active_ms)

    def mark_listed(self, from_ms: int, read_ms: int) -> None:
        if self.before_ms == FAR_FUTURE_MS:
            self._began_ms = read_ms
        self.before_ms = from_ms
        if not from_ms:
            self.mark_whole(self._began_ms)

    def mark_whole(self, read_ms: int) -> None:
        """All of the job's runs have been listed since then."""
        self.before_ms = FAR_FUTURE_MS
        self.unseen_from_ms = read_ms if self._partial_poll_ms > read_ms else FAR_FUTURE_MS
