"""What is stored, or travels between a worker and a trigger. `codec` has their bytes, and `protocol` their changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from airflow_provider_xws.core.calendar.ranges import Ranges
from airflow_provider_xws.core.model.cursor import Cursor, Periods
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.model.result import Followed, LaunchOutcome

# Each key, its record, and who writes it. `xws reset` also writes the first five.
STATE = "state"  # State: the sensor or the claim, one task at a time
ARMING = "arming"  # State: an asset's watcher
PROGRESS = "progress"  # Progress: an asset's watcher
REPORT = "report"  # Published: an asset's watcher
MARKER = "marker"  # State, again where Airflow does not delete it: whoever writes the state
CHECKPOINT = "checkpoint"  # Progress, also where Airflow does not delete it: a watcher, or a sensor's trigger
DEFINITION = "definition"  # Definition: an asset's watcher
SENSORS = "sensors"  # Sensors, which a DAG's sensors share: each of them, as it first arms
LAUNCH = "xws_launch"  # Attempt: the launch, in its own task's store
OUTCOME = "launch"  # Launched, with `keys.outcome_key`: the launch. A later claim moves it into the receipt
RECEIPTS = "receipts"  # Receipts, with a page's number after the key: the sensor or the claim
ALERTS = "alerts"  # Alerts: an asset's watcher, or the sensor
ORDERS = "orders"  # Orders: the command line and the page, under a lock
ORDER_INDEX = "order_index"  # OrderIndex, which all barriers share: the same
CANARY = "canary"  # any value: whoever has to confirm that another key is absent


class Arming(NamedTuple):
    id: str  # stays the same for as long as the barrier keeps its place
    generation: int  # rises with each edit, reset and recovery, so that the later of two is known without a clock
    fingerprint: str
    at_ms: int  # on Airflow's clock
    workspace_ids: Mapping[str, str]  # by connection, for when a workspace cannot be asked
    jobs: Mapping[str, str] = {}  # by target key: its `keys.job_key`, which an edit of its filter leaves as it is
    scope: str = ""  # see `Barrier.scope`
    keeps_place: bool = False  # it goes on from an earlier cursor, and so is void once another claim has moved that


class Claim(NamedTuple):
    run_id: str  # of the DAG run
    run_after_ms: int
    firing_id: str
    firing: Firing


class Receipt(NamedTuple):
    """What one firing was."""

    sequence: int  # that the state has once it is claimed
    dag_id: str
    claim: Claim
    due_ms: int | None = None
    finish_by_ms: int | None = None
    followed: Followed | None = None  # None before format 4
    launches: tuple[LaunchOutcome, ...] = ()  # once it is no longer followed


@dataclass(frozen=True, kw_only=True)
class Launched:
    """A launch's outcome, and what it belongs to. A claim hands it to its launches as an XCom, with no outcome."""

    barrier: str  # its name
    firing: Followed
    outcome: LaunchOutcome | None = None


@dataclass(frozen=True, kw_only=True)
class Receipts:
    """One page of them, oldest first."""

    receipts: tuple[Receipt, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Orders:
    """The latest ones, oldest first."""

    orders: tuple[Order, ...] = ()

    @property
    def last(self) -> int:
        return self.orders[-1].number if self.orders else 0

    def still_dropped(self, groups: tuple[str, ...], scope: str) -> tuple[str, ...]:
        """Without those that were dropped as values of another `group_by`."""
        scopes = {order.subject: order.scope for order in self.orders if order.verb == "drop" and not order.dismisses}
        return tuple(name for name in groups if scopes.get(name, scope) == scope)


@dataclass(frozen=True, kw_only=True)
class OrderIndex:
    """Tells a triggerer in one read which of its barriers have new orders."""

    last: Mapping[str, int]  # by `keys.index_key`


@dataclass(frozen=True, kw_only=True)
class State:
    arming: Arming
    sequence: int = 0  # counts claims
    cursor: Cursor
    last_claim: Claim | None = None  # the others are in the receipts
    claimed: tuple[int, ...] = ()  # the `run_after` of each DAG run that has a receipt, oldest first
    claims: tuple[Claim, ...] = ()  # from before format 3, oldest first. Some of them have no receipt
    forgotten_ms: int | None = None  # the latest `run_after` of a claim that may no longer be on record
    owner: str | None = None  # the DAG that claims
    successor: str = ""  # the sensor that has taken over, since this one left its DAG
    regrouped_sequence: int = 0  # the claims up to this one were made in another task group

    @property
    def kept_claims(self) -> tuple[Claim, ...]:
        """Oldest first."""
        return (*self.claims, self.last_claim) if self.last_claim else self.claims


@dataclass(frozen=True, kw_only=True)
class Progress:
    """What a reader has found since the state had this sequence number. Only a worker can make it count."""

    arming: Arming | None = None  # None for a window
    sequence: int = 0
    cursor: Cursor  # past a group's firing. A period's is settled only by its claim
    firing: Firing | None = None
    backlog: int = 0
    warned_ms: int | None = None  # what has been waiting since then, or longer, has been reported as stuck
    terms: str = ""  # a digest of the options under which the firing was found, where they can change

    def without_firing(self) -> "Progress":
        return replace(self, firing=None, backlog=0)


@dataclass(frozen=True, kw_only=True)
class Sensors:
    """Each sensor with a cursor that a DAG has had."""

    task_ids: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Definition:
    """Where an asset's barrier is written. It tells an edit from another barrier that has the same name."""

    dag_id: str  # that claims it. The watcher of an asset that is imported does not know
    file: str = ""  # within its bundle, or the name of the module that it is imported from

    def is_same_as(self, other: "Definition") -> bool:
        return self.dag_id == other.dag_id if self.dag_id and other.dag_id else self.file == other.file

    def __str__(self) -> str:
        if not self.dag_id:
            return f"module {self.file}"
        return f"{self.file} (DAG {self.dag_id!r})" if self.file else f"DAG {self.dag_id!r}"


class Stored(NamedTuple):
    """A barrier's records, as far as they have been read. Only an asset has `arming` and `progress`."""

    state: State | None = None
    arming: State | None = None
    progress: Progress | None = None
    marker: State | None = None
    checkpoint: Progress | None = None
    orders: Orders = Orders()
    receipts: tuple[Receipt, ...] = ()  # the latest, oldest first
    is_recovered: bool = False  # Airflow has deleted the state, and `state` is made from the marker

    @property
    def sequence(self) -> int:
        state = self.state or self.arming
        return state.sequence if state else 0

    @property
    def claims(self) -> list[Claim]:
        """The latest, oldest first."""
        state = self.state or self.arming
        kept = state.kept_claims if state else ()
        receipted = {receipt.claim[:2]: receipt.claim for receipt in self.receipts}
        return [*(claim for claim in kept if claim[:2] not in receipted), *receipted.values()]


@dataclass(frozen=True, kw_only=True)
class Published:
    """A report for the page and the command line. Nothing decides on it."""

    report: Report


AlertKind = Literal["at_risk", "late", "overdue", "failed", "outdated", "expired", "out_of_step", "stuck", "blocked"]


class Alert(NamedTuple):
    kind: AlertKind
    periods: tuple[str, ...]
    title: str
    text: str
    jobs: tuple[Mapping[str, str], ...]  # each cause, as data
    found_ms: int


@dataclass(frozen=True, kw_only=True)
class Alerts:
    """What a barrier has alerted on. One write both notes an alert and keeps it until it is delivered."""

    since_ms: int  # a claimed firing that closed by then has been judged, or came before `on_alert`
    periods: Mapping[str, Ranges] = field(default_factory=dict)  # by kind
    conditions: tuple[str, ...] = ()  # the others that it has alerted on, for as long as they last
    outages: Mapping[str, int] = field(default_factory=dict)  # since when each has lasted
    outbox: tuple[Alert, ...] = ()
    failure: str = ""  # of the last delivery
    failed_ms: int = 0


@dataclass(frozen=True, kw_only=True)
class Wait:
    """The terms of one wait for a firing, and all that it has to remember."""

    started_ms: int
    deadline_ms: int | None = None
    fail_on_mismatch: bool = False
    checked: bool = False  # the first check is over
    refused_ms: int | None = None  # since when a lasting trouble has been seen
    told: str = ""  # a digest of the last report in the log
    progress: Progress | None = None  # None until it is armed
    alerts: Alerts | None = None
    earlier: Periods | None = None  # until it is armed again, for its alerts: what the last arming has settled
    gives_way: bool = False  # its DAG run has the only slot, and gives that up for an earlier one that is cleared


class Intent(NamedTuple):
    """That run-now is about to be sent. It is recorded first, so that a later try can look for the run."""

    at_ms: int  # on the workspace's clock
    job_id: int
    parameters: Mapping[str, str]  # by name, a digest of each plain value that all sendings had in common
    names: tuple[str, ...] = ()  # of all the job parameters that were sent


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One try at a downstream run for a firing."""

    launch_id: str
    number: int = 0
    run_id: int | None = None
    reported: Literal["success", "failure"] | None = None
    clears: int = 0  # the task's count of clears when it last looked at the run
    repaired_end_ms: int | None = None  # the end that the task has chosen to repair, and so takes for no outcome
    repair_due: bool = False  # Databricks is not yet known to have taken that repair
    cancelled_ms: int | None = None  # when the task itself asked to cancel the run, on Airflow's clock
    intent: Intent | None = None  # until the run's id is known
    after_ms: int = 0  # until then too: no run that had started by this time is its run


@dataclass(frozen=True, kw_only=True)
class LaunchWait:
    """The terms of one try of a launch task, and all that it has to remember."""

    deadline_ms: int | None = None
    until_started: bool = False  # it does not wait for the run's end
    checked: bool = False  # it has met something other than a refusal
    refused_ms: int | None = None
    attempt: Attempt | None = None  # a copy of the stored one
    cancel_on_kill: bool = False
