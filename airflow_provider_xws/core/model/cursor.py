"""How far a barrier has come: a checkpoint from which the replay of completions goes on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from airflow_provider_xws.core.calendar.ranges import Ranges
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.firing import Completion, Firing
from airflow_provider_xws.core.model.order import Applied
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.times import SECOND

MAX_NOTICES = 10


class Seen(NamedTuple):
    """A run's end that has been replayed or passed over, although it is not yet below its lane's floor."""

    end_ms: int
    run_id: int
    group: str | None  # in a join, it stands for the job's earlier runs in this group too. None: for its run alone


class Carried(NamedTuple):
    """A completion that an edit has carried over, and that has yet to be replayed under the new arguments."""

    completion: Completion
    group: str
    new: bool  # False if it may be held, but closes nothing


class Waived(NamedTuple):
    """The runs that a waiver stands for, on a barrier with no `period`."""

    number: int  # of the order
    at_ms: int  # when it was given
    group: str
    run_ids: tuple[int, ...] = ()
    used_ms: int = 0  # when a firing went without the job. What these runs complete from then on does not count


class Lane(NamedTuple):
    """The position in one target's runs."""

    armed_ms: int
    floor_ms: int  # whatever ended before this has been replayed
    seen: tuple[Seen, ...] = ()
    follow: tuple[tuple[int, int], ...] = ()  # (job id, run id) of runs that may still count, from before the floor
    refused: bool = False  # the job was deleted or forbidden when it was last asked for
    unseen_ms: int | None = None  # its reader has yet to look for short repairs of old runs that ended since then
    # With `period`:
    filed: tuple[tuple[int, str], ...] = ()  # (run id, slot) of runs that keep their slot, whatever they show later
    scheduled_ms: int = 0  # the start of the last scheduled run before the floor
    # Without it:
    carried: tuple[Carried, ...] = ()
    waived: tuple[Waived, ...] = ()

    @property
    def stood_for(self) -> set[int]:
        """The runs that a firing has gone without."""
        return {run_id for each in self.waived if each.used_ms for run_id in each.run_ids}


class Group(NamedTuple):
    """The completions that wait for the others."""

    held: Mapping[str, Completion]  # by target key
    opened_ms: int | None = None  # None while it holds nothing new
    used: tuple[str, ...] = ()  # the targets whose completion a firing has had, or has gone without

    @property
    def touched_ms(self) -> int:
        return max(completion.end_ms for completion in self.held.values())

    def counting(self, barrier: Barrier) -> dict[str, Completion]:
        """Those that count for its next firing. The others are kept for a redo."""
        spent = {target.key for target in barrier.targets if target.key in self.used and not target.filter.reusable}
        return {key: completion for key, completion in self.held.items() if key not in spent}


class Outdated(NamedTuple):
    since_ms: int  # the end of the first rerun since the period fired
    refire_ms: int = 0  # it fires again at the first quiet moment from then on; 0 if it is only reported

    @property
    def will_refire(self) -> bool:
        return self.refire_ms > 0


class Periods(NamedTuple):
    """What has become of a barrier's periods."""

    unit: str
    zone: str
    awaited: Ranges  # those that are looked out for. Runs from before the arming count only for these
    fired: Ranges = ()  # with those that were skipped at arming, and the days off that have passed
    dropped: Ranges = ()
    outdated: Mapping[str, Outdated] = {}  # by label
    skipped: tuple[Firing, ...] = ()  # what would have fired for those that were skipped at arming
    is_skipping: bool = False  # it has yet to find which those are
    reruns_forgotten: Ranges = ()  # those that are outdated too, and can no longer fire again
    days_off: Ranges = ()  # the latest of those in `fired`, which an edit of the calendar would make look fired
    complete_ms: Mapping[str, int] = {}  # by label: when an open period first had all its runs
    expired: Ranges = ()  # the latest, unless they have fired since
    dismissed_ms: Mapping[str, int] = {}  # by label: the reruns that had ended by then outdate nothing
    reach_ms: int = 0  # the start of the first period that the arming awaited; 0 before format 4
    # By label: each target key and slot whose rerun held it at the job's last read. A waiver does not excuse that job
    rerunning: Mapping[str, tuple[tuple[str, str], ...]] = {}
    # Under `in_order`:
    closed_ms: Mapping[str, int] = {}  # by label: when a period closed that waits for an earlier one
    after_redo: Ranges = ()  # those that are outdated because an earlier period has fired again
    redo_ms: int = 0  # when the latest of those became so


class Slip(NamedTuple):
    """The jobs of a plain barrier are out of step."""

    ahead: str  # the label of a job whose run pairs with an earlier one of
    behind: str
    rhythm_ms: int
    since_ms: int  # the first firing that showed it
    from_ms: int  # a reset that counts from then on puts them in step


class Pairing(NamedTuple):
    """How the jobs of a plain barrier lie to each other."""

    usual_ms: Mapping[str, int]  # by target key: their ends in the last firing that was in step
    unusual: int = 0  # the number of firings since
    slip: Slip | None = None


class Cursor(NamedTuple):
    lanes: Mapping[str, Lane]  # by target key
    groups: Mapping[str, Group]  # by the value of `group_by`, or by slot
    fired_ms: int = 0  # the end time that closed the last firing
    notices: tuple[str, ...] = ()  # the latest things ignored or dropped
    periods: Periods | None = None
    orders: Applied = Applied()
    passed_ms: int = 0  # the latest end at which a run was passed over: it did not match, or a later one replaced it
    followed: tuple[Followed, ...] = ()  # oldest first. A claim moves those that are over into their receipts
    durations_ms: tuple[int, ...] = ()  # from claim to success, of the latest that were moved
    pairing: Pairing | None = None

    def with_notices(self, *notices: str) -> "Cursor":
        return self._replace(notices=(*self.notices, *notices)[-MAX_NOTICES:])

    @property
    def armed_ms(self) -> int:
        return min(lane.armed_ms for lane in self.lanes.values())

    @property
    def period_states(self) -> Periods:
        """For code that runs only with `period`."""
        assert self.periods is not None
        return self.periods

    @property
    def floor_ms(self) -> int:
        return min(lane.floor_ms for lane in self.lanes.values())


class Edit(NamedTuple):
    """How a barrier differs from the one that a cursor was made with."""

    barrier: Barrier
    old: Cursor
    origins: Mapping[str, str]  # by target key: the key that the job had before. An added job has none
    moments_ms: Sequence[int]  # for each target, when the edit takes effect
    same_groups: bool  # `group_by` is the same
    same_joins: bool  # and so is whether a completion waits for others


def cursor_from(barrier: Barrier, moments_ms: Sequence[int]) -> Cursor:
    """A cursor before which nothing fires, with one moment for each target."""
    lanes = {}
    for target, armed_ms in zip(barrier.targets, moments_ms, strict=True):
        reach_ms = (target.filter.max_age_ms or 0) if target.filter.reusable else 0
        lanes[target.key] = Lane(armed_ms, armed_ms - reach_ms)
    return Cursor(lanes, {}, periods=barrier.periods and Periods(barrier.periods.unit, barrier.periods.zone, ()))


def present_ms(snapshot: Snapshot) -> int | None:
    """When the snapshot was read. `read_ms` has whole seconds, and ends seen in that second are past too."""
    if snapshot.read_ms is None:
        return None
    ends = [run.end_ms + 1 for run in snapshot.ended_from(snapshot.read_ms)]
    return max([snapshot.read_ms, *(end for end in ends if end <= snapshot.read_ms + SECOND)])
