"""What an engine finds, and what it was found from."""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_provider_xws.core.engine.diagnosis import Diagnosis
from airflow_provider_xws.core.engine.lanes import horizon_ms
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor, present_ms
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.runs import Snapshot, Trouble


class Verdict(NamedTuple):
    firing: Firing | None
    cursor: Cursor  # after the firing, if there is one
    backlog: int  # further firings that are ready, as far as the jobs have been listed
    diagnosis: Diagnosis  # what the next firing waits for
    is_window_over: bool  # it has passed without a firing
    notices: tuple[str, ...]  # those that the cursor did not have yet
    waiting_since: Sequence[int]  # what `stuck_after` counts from, oldest first: one for each open group or period
    unsettled: Cursor  # the same as `cursor`, but with a period that fires still open: only its claim closes it


class Evaluation(NamedTuple):
    """A verdict with what it was made from, which is all that waiting and reporting need to know."""

    barrier: Barrier
    verdict: Verdict
    snapshots: list[Snapshot]
    at_ms: int  # on the host's clock
    stuck_after_ms: int  # the barrier's own, or the installation's

    @property
    def stuck_ms(self) -> int | None:
        return moments[0] + self.stuck_after_ms if (moments := self.verdict.waiting_since) else None

    @property
    def is_cut_short(self) -> bool:
        """Whether later runs have to be listed: to find a firing, or to tell if another waits behind it."""
        verdict, window = self.verdict, self.barrier.window
        has_enough = verdict.firing and (window or verdict.backlog)
        return not has_enough and horizon_ms(self.snapshots) < self.barrier.until_ms

    @property
    def troubles(self) -> list[tuple[Target, Trouble]]:
        return [(t, s.trouble) for t, s in zip(self.barrier.targets, self.snapshots, strict=True) if s.trouble]

    @property
    def refusal(self) -> str:
        """A line for each trouble that somebody has to act on."""
        return _refusal(self.troubles)

    @property
    def required_refusal(self) -> str:
        firing = self.verdict.firing
        waived = {order.target for order in (*self.verdict.cursor.orders.standing, *(firing.orders if firing else ()))}
        return _refusal([(t, trouble) for t, trouble in self.troubles if not t.optional and t.key not in waived])

    @property
    def unreadable(self) -> str:
        """A line for each trouble, for one who will not try again."""
        return "\n".join(f"Cannot read {target.label}: {why.message}" for target, why in self.troubles)

    @property
    def read_moments(self) -> list[int] | None:
        """When each job was read, on its workspace's clock. None unless all could be."""
        moments = [moment for snapshot in self.snapshots if (moment := present_ms(snapshot)) is not None]
        return moments if len(moments) == len(self.snapshots) and not self.troubles else None

    @property
    def workspace_ids(self) -> dict[str, str]:
        return {t.conn_id: s.workspace_id for t, s in zip(self.barrier.targets, self.snapshots, strict=True)}


def _refusal(troubles: Sequence[tuple[Target, Trouble]]) -> str:
    return "\n".join(f"Cannot wait for {target.label}: {why.message}" for target, why in troubles if why.lasting)
