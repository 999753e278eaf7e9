"""One job's runs, kept once however many barriers wait for them. Only the cache writes its fields."""

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from airflow_provider_xws.core.model.runs import LATE_MS, PAGE_SIZE, Job, Run, Snapshot, Trouble, ended_and_active
from airflow_provider_xws.core.times import FAR_FUTURE_MS, HOUR, SECOND
from airflow_provider_xws.polling.coverage import Coverage, Span, merged
from airflow_provider_xws.polling.pace import Pace
from airflow_provider_xws.polling.rescan import Rescan

NEVER = float("-inf")
PRUNE_SECONDS = 600
# Kept beyond what barriers need, to tell how a job last ended. Its recent successes tell how long it usually takes.
RUNS_FOR_DIAGNOSIS = 5


class Source(NamedTuple):
    job: int | str  # its id, or its name
    with_tasks: bool


@dataclass(frozen=True, eq=False)
class Subscriber:
    """One barrier's interest in one job."""

    notify: Callable[[], None]
    poke_seconds: float


class Demand(NamedTuple):
    """What a subscriber needs of the job just now. The defaults ask for the present alone."""

    ended_from_ms: int = FAR_FUTURE_MS
    started: Span = Span(FAR_FUTURE_MS, FAR_FUTURE_MS)  # the runs that have to be listed
    follow: tuple[tuple[int, int], ...] = ()  # (job id, run id)
    unseen_ms: int | None = None  # an earlier reader has left a rescan from then on
    watched_ms: int | None = None  # one may have, since it has waited from then on, and may have been killed
    lacking: bool = True  # the barrier waits for this job
    pace: Pace | None = None  # of fast checks, while the end of an active run would fire it
    read_after_ms: int | None = None  # it wants a read after this moment


class JobCache:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.job: Job | None = None
        self.trouble: Trouble | None = None
        self.poke_seconds = float("inf")  # the shortest of its subscribers'

        # On the workspace's clock.
        self.read_ms = 0  # the last read of any kind
        self.polled_ms = 0  # the last read that also looked back for late runs
        self.resynced_ms = 0  # the last read that also checked the job itself
        self.checked_ms = 0  # the last check of its active runs alone
        self.all_active_ms = 0  # the last read that had all of its active runs, however old
        self.page_from_ms = FAR_FUTURE_MS  # how far back the last poll listed
        self.looked_up_ms = 0  # just before the job itself was last read
        self.rescan = Rescan()
        self._skips_active = False  # most polls leave out its active runs, as an earlier reader's will have
        self._listed = Coverage()
        self._ended_from_ms = 0  # runs that ended before have been forgotten

        # On the loop's clock. A read that failed counts too.
        self.polled_at = self.resynced_at = self.looked_up_at = self.left_at = NEVER
        self._changed_at = self._pruned_at = NEVER

        self._runs: dict[int, Run] = {}
        self._failures: dict[int, int] = {}  # by run id: when it was last seen not to have been repaired
        self._repaired_id: int | None = None  # the last run that was seen to start again
        self._missed_id: int | None = None  # the last run that a listing should have had, and did not
        self._views: dict[str | None, tuple[tuple[Run, ...], tuple[Run, ...]]] = {}  # by task key
        self._needs: dict[Subscriber, Demand] = {}
        self._unserved: set[Subscriber] = set()  # the cache lacks something that they need
        # Two parts of those:
        self._unread: set[Subscriber] = set()  # they need a read of the present that begins after they came
        self._untried: set[Subscriber] = set()  # they came after the last read that failed

    # For subscribers

    def subscribe(self, subscriber: Subscriber, demand: Demand, *, fresh: bool, replaces: Subscriber | None) -> None:
        """With `fresh`, only a read that begins from now on serves it."""
        self._needs[subscriber] = demand
        self.poke_seconds = min(self.poke_seconds, subscriber.poke_seconds)
        if demand.ended_from_ms < self._ended_from_ms:
            self._listed, self._ended_from_ms = self._listed.since(self._ended_from_ms), 0
        self._take_over_rescan(demand)
        if fresh or (demand.follow and not self.job) or self._lacking_runs(demand):
            self._unread.add(subscriber)
        if not self._can_serve(subscriber):
            self._unserved.add(subscriber)
            has_waited = self.trouble and not fresh and replaces in self._needs and replaces not in self._untried
            if not (self.is_over_limit or has_waited):  # neither is a reason to pay for a failed read again
                self._untried.add(subscriber)

    def update(self, subscriber: Subscriber, demand: Demand) -> None:
        """For a need that has only moved forward."""
        self._needs[subscriber] = demand

    def unsubscribe(self, subscriber: Subscriber, now: float) -> None:
        del self._needs[subscriber]
        self._unserved.discard(subscriber)
        self._unread.discard(subscriber)
        self._untried.discard(subscriber)
        self.left_at = now
        if not any(other.poke_seconds == self.poke_seconds for other in self._needs):
            self.poke_seconds = min((other.poke_seconds for other in self._needs), default=float("inf"))

    def is_pending(self, subscriber: Subscriber) -> bool:
        """Whether it waits for a read. The poller has one queued or under way for as long as anyone does."""
        return subscriber in (self._untried if self.trouble else self._unserved)

    def snapshot(self, subscriber: Subscriber, workspace_id: str, task_key: str | None) -> Snapshot:
        if subscriber in self._unserved:
            return Snapshot(workspace_id, self.job, trouble=self.trouble)
        ended, active = self._view(task_key)
        repairs_seen_ms = min([self.rescan.unseen_from_ms, *self._failures.values()])
        settled_ms = min(self.polled_ms, self.resynced_ms, repairs_seen_ms) - LATE_MS
        until_ms = self._listed.reach_ms(self._needs[subscriber].ended_from_ms)
        unseen_ms = self.rescan.unseen_from_ms if self.rescan.unseen_from_ms < FAR_FUTURE_MS else None
        return Snapshot(
            workspace_id, self.job, ended, active, self.read_ms, settled_ms, self.trouble, until_ms, unseen_ms
        )

    # For the schedule and the reads

    @property
    def demands(self) -> Mapping[Subscriber, Demand]:
        return self._needs

    @property
    def warm(self) -> bool:
        """Whether, as far as the present goes, it only needs to hear what is new."""
        return self.has_present and not self._unread

    @property
    def has_present(self) -> bool:
        return bool(self._listed.spans) and self._listed.spans[-1].until_ms == FAR_FUTURE_MS

    @property
    def has_pending(self) -> bool:
        return bool(self._untried if self.trouble else self._unserved)

    @property
    def is_lacked(self) -> bool:
        return any(demand.lacking for demand in self._needs.values())

    @property
    def is_over_limit(self) -> bool:
        return self.trouble is not None and self.trouble.kind == "over_limit"

    def gap(self) -> Span | None:
        """The latest span of start times that a subscriber is waiting to have listed."""
        gaps = merged(filter(None, (self._listed.last_gap(self._needs[each].started) for each in self._unserved)))
        return gaps[-1] if gaps else None

    @property
    def awaits_rescan(self) -> bool:
        return bool(self._unserved) and self.rescan.is_overdue(self.read_ms)

    def count_started(self, span: Span) -> int:
        return sum(span.from_ms <= run.start_ms < span.until_ms for run in self._runs.values())

    @property
    def active_count(self) -> int:
        return len(self._view(None)[1])

    @property
    def has_ended_runs(self) -> bool:
        return bool(self._view(None)[0])

    def active_ids(self) -> set[int]:
        return {run.run_id for run in self._view(None)[1]}

    def followed_ids(self) -> set[int]:
        """The runs that unserved subscribers follow, and the cache does not have."""
        return {run_id for each in self._unserved for run_id in self._lacking_runs(self._needs[each])}

    def old_failures(self) -> list[tuple[Run, int]]:
        """The failed runs that the last resync did not list, each with when it was last seen."""
        return [(self._runs[run_id], ms) for run_id, ms in self._failures.items() if ms < self.resynced_ms]

    def unpolled_last_failure(self) -> tuple[Run, int] | None:
        """Its last run, if that failed and the last poll did not list it, with when it was last seen."""
        ended, active = self._view(None)
        seen_ms = self._failures.get(ended[-1].run_id) if ended and not active else None
        return (ended[-1], seen_ms) if seen_ms is not None and seen_ms < self.polled_ms else None

    @property
    def is_being_repaired(self) -> bool:
        return self._repaired_id in self.active_ids()

    def runs_lack_its_name(self) -> bool:
        """For a job that is given by name. A sweep would then not know the runs of its successor."""
        ended = self._view(None)[0]
        return isinstance(self.source.job, str) and bool(ended) and ended[-1].name != self.source.job

    def is_stray(self, run: Run) -> bool:
        """It ended before the last read, and started before all that was listed. It would count out of order."""
        is_listed = run.run_id in self._runs or self._listed.reach_ms(run.start_ms) > run.start_ms
        return not (is_listed or run.active) and run.end_ms < self.read_ms

    def count_active_before(self, moment_ms: int) -> int:
        return sum(run.start_ms < moment_ms for run in self._view(None)[1])

    @property
    def polls_cover_resync(self) -> bool:
        """Whether the last poll listed all that a resync would."""
        return self.page_from_ms <= self.resynced_ms - LATE_MS

    def expected_end_ms(self) -> int:
        """When its active runs will be over, if they take as long as the run before."""
        ended, active = self._view(None)
        usual_ms = ended[-1].end_ms - ended[-1].start_ms if ended else 0
        return max((run.start_ms for run in active), default=0) + usual_ms

    # What a read has found

    def set_job(self, job: Job, looked_up_ms: int, asked_at: float) -> None:
        self.looked_up_ms, self.looked_up_at = looked_up_ms, asked_at
        if self.job and self.job.job_id != job.job_id:
            self.go_cold()
        if job != self.job:
            self.job = job
            self._runs = {i: run for i, run in self._runs.items() if run.job_id == job.job_id or not run.active}
            self._failures = {i: ms for i, ms in self._failures.items() if self._runs[i].job_id == job.job_id}
            self._changed()

    def merge(self, runs: Iterable[Run], deleted: Iterable[int], *, seen_ms: int, asked_at: float, now: float) -> None:
        """Reads overlap, so an older one must not undo a newer."""
        changed = False
        for run in runs:
            known = self._runs.get(run.run_id)
            if known and not known.active:
                outdated = asked_at < self._changed_at if run.active else run.end_ms < known.end_ms
            else:
                outdated = not known and self._was_pruned(run) and run.run_id not in self.followed_ids()
            if run != known and not outdated:
                self._repaired_id = run.run_id if known and run.active and not known.active else self._repaired_id
                self._runs[run.run_id] = run
                changed = True
            if run.repairable and not outdated:
                self._failures[run.run_id] = max(seen_ms, self._failures.get(run.run_id, 0))
            elif not outdated:
                self._failures.pop(run.run_id, None)
        for run_id in deleted:
            self._failures.pop(run_id, None)
            changed |= self._runs.pop(run_id, None) is not None
        if changed:
            self._changed_at = now
            self._changed()

    def mark_listed(self, span: Span, present: Iterable[Subscriber] = ()) -> None:
        """Comes after `merge`. `present` has those who were there when a read of the present began."""
        self._listed = self._listed.plus(span)
        self._unread.difference_update(present)
        self._serve()

    def mark_rescanned(self, from_ms: int, read_ms: int) -> None:
        self.rescan.mark_listed(from_ms, read_ms)
        self._serve()

    def size_up(self, run_count: int, from_ms: int, read_ms: int, *, is_swept_whole: bool) -> None:
        """From a listing of its latest runs. With `is_swept_whole`, each sweep has all of its active runs."""
        self.rescan.size_up(run_count, from_ms, read_ms)
        self._skips_active = not (is_swept_whole or self.rescan.is_too_dear)
        if not self.polled_ms:
            for demand in self._needs.values():
                self._take_over_rescan(demand)

    def mark_checked(self, checked_ms: int) -> None:
        self.checked_ms = checked_ms

    def mark_read(self, read_ms: int) -> None:
        self.read_ms = max(self.read_ms, read_ms)
        if self.trouble:
            self.trouble = None
            self._changed()
        for subscriber, demand in self._needs.items():
            if demand.read_after_ms is not None and demand.read_after_ms < self.read_ms:
                subscriber.notify()

    def mark_polled(self, read_ms: int, asked_at: float, *, page_from_ms: int, with_active: bool) -> None:
        self.polled_ms, self.polled_at = max(self.polled_ms, read_ms), max(self.polled_at, asked_at)
        self.page_from_ms = page_from_ms
        if not page_from_ms:
            self.rescan.mark_whole(read_ms)
        if with_active or not page_from_ms:
            self.all_active_ms = max(self.all_active_ms, read_ms)
        elif read_ms - self.all_active_ms >= (self.poke_seconds - 1) * SECOND:
            self.rescan.mark_partial_poll(self.all_active_ms, read_ms)
        if self.resynced_at < self.looked_up_at <= asked_at and self.polls_cover_resync:
            self.mark_resynced(read_ms, self.looked_up_at)
        self.mark_read(read_ms)
        if self._needs and asked_at - self._pruned_at >= PRUNE_SECONDS:
            self._pruned_at = asked_at
            self._prune()

    def mark_resynced(self, read_ms: int, asked_at: float) -> None:
        self.resynced_ms, self.resynced_at = max(self.resynced_ms, read_ms), asked_at

    def check_still_listed(self, listed_ids: Container[int]) -> None:
        """If the last poll has lost its latest run, the job may be deleted or forbidden. A read tells."""
        ended = self._view(None)[0]
        if not (ended and self.job and self.is_lacked) or (last := ended[-1]).run_id in listed_ids:
            return
        if last.job_id == self.job.job_id and last.start_ms >= self.page_from_ms and last.run_id != self._missed_id:
            self._missed_id = last.run_id
            self._require_read()

    def check_name(self, runs_of_that_name: Iterable[Run]) -> None:
        """If another job has run under its name since that was looked up, it may have been made again. A read tells."""
        job_ids = {run.job_id for run in runs_of_that_name if run.start_ms >= self.looked_up_ms}
        if self.job and job_ids - {self.job.job_id} and self.is_lacked:
            self._require_read()

    def fail(self, trouble: Trouble, asked_at: float, *, resynced: bool = False) -> None:
        known = self.trouble if self.trouble and self.trouble.kind == trouble.kind else None
        self.trouble = trouble._replace(since_ms=known.since_ms) if known else trouble
        self.polled_at = asked_at
        if resynced:
            self.resynced_at = self.looked_up_at = asked_at
        for subscriber in self._needs:
            if subscriber in self._untried or not known:
                subscriber.notify()
        self._untried.clear()

    def go_cold(self) -> None:
        """Nothing that was read counts until the job and its history have been read again."""
        self.job, self._listed, self._ended_from_ms = None, Coverage(), 0
        self._require_read()

    def _require_read(self) -> None:
        self._unserved, self._unread = set(self._needs), set(self._needs)

    def _take_over_rescan(self, demand: Demand) -> None:
        if demand.unseen_ms is not None:
            self.rescan.take_over(demand.unseen_ms)
        if demand.watched_ms is not None and self._skips_active:
            self.rescan.take_over(demand.watched_ms)

    def _serve(self) -> None:
        for subscriber in self._needs:
            if subscriber in self._unserved and self._can_serve(subscriber):
                self._unserved.discard(subscriber)
                self._untried.discard(subscriber)
                subscriber.notify()

    def _can_serve(self, subscriber: Subscriber) -> bool:
        is_read = self.has_present and subscriber not in self._unread and not self.rescan.is_overdue(self.read_ms)
        return is_read and not self._listed.last_gap(self._needs[subscriber].started)

    def _was_pruned(self, run: Run) -> bool:
        was_listed = self._listed.reach_ms(run.start_ms) > run.start_ms
        return was_listed and not run.active and run.end_ms < self._ended_from_ms

    def _lacking_runs(self, demand: Demand) -> set[int]:
        own = self.job.job_id if self.job else None
        return {run_id for job_id, run_id in demand.follow if job_id == own and run_id not in self._runs}

    def _view(self, task_key: str | None) -> tuple[tuple[Run, ...], tuple[Run, ...]]:
        if task_key not in self._views:
            runs: Iterable[Run] = self._runs.values()
            if task_key is not None:
                runs = filter(None, (run.as_task(task_key, self.job) for run in runs))
            self._views[task_key] = ended_and_active(runs)
        return self._views[task_key]

    def _prune(self) -> None:
        """Forgets the runs that no barrier needs."""
        demands = self._needs.values()
        ended_from_ms = min(self.read_ms, *(demand.ended_from_ms for demand in demands)) - HOUR
        started_from_ms = min(demand.started.from_ms for demand in demands)
        followed = {run_id for demand in demands for _, run_id in demand.follow}
        # A failure can be repaired, and it takes the success after it to show that nobody will.
        follows_failure = False
        ended = self._view(None)[0]
        recent_successes = {run.run_id for run in ended[-PAGE_SIZE:] if not run.repairable}
        for run in ended[:-RUNS_FOR_DIAGNOSIS]:
            may_change = run.repairable and (run.start_ms >= started_from_ms or run.run_id in followed)
            is_wanted = may_change or follows_failure or run.run_id in recent_successes or run.run_id in followed
            if run.end_ms < ended_from_ms and not is_wanted:
                del self._runs[run.run_id]
                self._failures.pop(run.run_id, None)
                self._ended_from_ms = max(self._ended_from_ms, run.end_ms + 1)
            follows_failure = may_change
        self.rescan.forget_before(self._ended_from_ms)
        self._views.clear()

    def _changed(self) -> None:
        self._views.clear()
        for subscriber in self._needs:
            subscriber.notify()
