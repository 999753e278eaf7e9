"""A firing as people see it: its runs, what it went without, and its launches."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from airflow_provider_xws.core.model.firing import Completion, WhyMissing
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.result import Followed, Result

Outcome = Literal["pending", "running", "succeeded", "started", "failed", "skipped", "not launched"]


def job_id_in(run_url: str) -> int | None:
    """Nothing else on record names the job that was launched. Databricks has two forms of the address."""
    found = re.search(r"[#/]jobs?/(\d{1,19})/runs?/", run_url)
    return int(found[1]) if found else None


class LaunchedRun(NamedTuple):
    task_id: str
    map_index: int
    outcome: Outcome  # of the task
    run_id: int | None  # in Databricks. None if there is none, or its XCom has been cleaned
    url: str
    code: str = ""  # with which the run ended
    is_marked: bool = False  # as a success, by hand


class UpstreamRun(NamedTuple):
    job: str  # its name
    position: int | None  # in the barrier's `jobs`; None if it no longer has that job
    completion: Completion
    url: str  # empty if the workspace's address is not known here


class LeftOut(NamedTuple):
    """A slot, or a job, that a firing went without."""

    job: str
    position: int | None
    slot: str
    reason: WhyMissing
    waiver: Order | None


class FullReceipt(NamedTuple):
    firing_id: str
    period: str
    group: str
    closed_ms: int  # when its inputs were complete
    due_ms: int | None
    dag_id: str
    run_id: str  # of the DAG run
    runs: tuple[UpstreamRun, ...]
    missing: tuple[LeftOut, ...]
    orders: tuple[Order, ...]  # the waivers and the redo that it used
    again: bool  # its period or group had fired before
    launches: tuple[LaunchedRun, ...] | None  # None if they are no longer known, as the DAG run has been cleaned
    is_outdated: bool
    outdated_ms: int | None  # since when, if that is known
    replaced_by: str  # the DAG run that took the next firing of its period or group
    finish_by_ms: int | None = None
    followed: Followed | None = None  # None with no cursor, or if nothing is known any more
    launched_ms: int | None = None
    dropped_by: Order | None = None  # the drop that dismissed its failure or its reruns
    # Of its period, whichever firing this is. 0 if the deadline was met, and None if there is none, or no telling yet:
    late_ms: int | None = None
    overdue_ms: int | None = None

    @property
    def subject(self) -> str:
        return self.period or self.group

    @property
    def result(self) -> Result | None:
        return self.followed.result if self.followed else None

    @property
    def is_marked(self) -> bool:
        return self.result == "succeeded" and any(launch.is_marked for launch in self.launches or ())

    @property
    def claimed_ms(self) -> int | None:
        return (self.followed and self.followed.claimed_ms) or None

    @property
    def finished_ms(self) -> int | None:
        return self.followed.finished_ms if self.followed else None

    @property
    def due_met(self) -> bool | None:
        return None if self.late_ms is None else not self.late_ms

    @property
    def finish_by_met(self) -> bool | None:
        return None if self.overdue_ms is None else not self.overdue_ms

    @property
    def has_failed(self) -> bool:
        return self.result == "failed" or (not self.result and any(e.outcome == "failed" for e in self.launches or ()))

    @property
    def needs_attention(self) -> bool:
        """A failure from before results were followed needs none."""
        if self.followed is None:
            return self.has_failed
        return self.followed.is_failure and bool(self.claimed_ms)


def with_deadlines(receipt: FullReceipt, all_own: Sequence[FullReceipt], now_ms: int) -> FullReceipt:
    """`all_own` has its period's firings, oldest first. The first decides `due`, and the first success `finish_by`."""
    first, late_ms, overdue_ms = all_own[0], None, None
    if first.again:  # the period was skipped at arming, or its first receipt is gone
        return receipt
    if first.due_ms is not None:
        late_ms = max(first.closed_ms - first.due_ms, 0)
    if first.finish_by_ms is not None:
        waited = (each.followed for each in all_own if each.followed and each.result != "started")
        successes_ms = list(filter(None, (each.succeeded_ms for each in waited)))
        if successes_ms:
            overdue_ms = max(min(successes_ms) - first.finish_by_ms, 0)
        elif now_ms > first.finish_by_ms and all_own[-1].result not in ("started", None):
            overdue_ms = now_ms - first.finish_by_ms
    return receipt._replace(late_ms=late_ms, overdue_ms=overdue_ms)
