"""Everything that is stored, or that travels between a worker and a trigger."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from airflow_provider_xws.core.cursor import Cursor, Firing
from airflow_provider_xws.core.errors import StateError
from airflow_provider_xws.core.report import Report

FORMAT = 1

# Workers write STATE, and an asset's watcher writes the others. The only other writer is `xws reset`, of all four.
STATE, ARMING, PROGRESS, REPORT = "state", "arming", "progress", "report"


class Store(Protocol):
    """JSON by key, with no compare-and-set. A fault is a `StoreDownError`, never "not found"."""

    async def get(self, key: str) -> Any: ...

    async def set(self, key: str, value: Any) -> None: ...


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT

    @classmethod
    def from_json(cls, value: object) -> Self:
        found = value.get("format") if isinstance(value, dict) else None
        if isinstance(found, int) and found > FORMAT:
            raise StateError(
                f"The stored state has format {found}, and this release reads up to {FORMAT}. "
                "Upgrade airflow-provider-xws on all of Airflow's components."
            )
        try:
            if found == FORMAT:
                return cls.model_validate(value)
            fault = "it has no known format"
        except ValidationError as error:
            fault = f"{'.'.join(map(str, error.errors()[0]['loc']))} is wrong"
        raise StateError(
            f"The stored state is corrupt: in its {cls.__name__} record, {fault}. It was left as it is. "
            "Restore it from a backup, or start again with `xws reset`."
        )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Arming(NamedTuple):
    id: str
    generation: int  # counts resets, so that the later of two armings is known without a clock
    fingerprint: str
    at_ms: int  # on Airflow's clock
    workspace_ids: Mapping[str, str]  # by connection, for when a workspace cannot be asked


class Claim(NamedTuple):
    run_id: str  # of the DAG run
    run_after_ms: int
    firing_id: str
    firing: Firing


class Progress(Record):
    """What a reader has found since the state had this sequence number. Only a worker can make it count."""

    arming: Arming | None = None  # None for a window
    sequence: int = 0
    cursor: Cursor  # after the firing, if there is one
    firing: Firing | None = None
    backlog: int = 0
    warned_ms: int | None = None  # groups that opened by then have been reported as stuck


class State(Record):
    arming: Arming
    sequence: int = 0  # counts claims
    cursor: Cursor
    claims: tuple[Claim, ...] = ()  # the last ones, oldest first
    forgotten_ms: int | None = None  # the latest `run_after` of a claim that is no longer kept
    owner: str | None = None  # the DAG that claims

    def is_basis_of(self, progress: Progress) -> bool:
        return progress.arming is not None and (progress.arming.id, progress.sequence) == (
            self.arming.id,
            self.sequence,
        )

    def progress(self) -> Progress:
        return Progress(arming=self.arming, sequence=self.sequence, cursor=self.cursor)


class Published(Record):
    """A report for the page and the command line. Nothing decides on it."""

    report: Report


R = TypeVar("R", bound=Record)


async def load(store: Store, key: str, record: type[R]) -> R | None:
    value = await store.get(key)
    return None if value is None else record.from_json(value)


async def load_state(store: Store, *, watched: bool) -> State | None:
    armed = await load(store, ARMING, State) if watched else None
    return in_force(await load(store, STATE, State), armed)


def in_force(state: State | None, armed: State | None) -> State | None:
    """For an asset, that may be an arming which no worker has taken over yet."""
    if armed is None or state is None:
        return state or armed
    if armed.arming.generation > state.arming.generation:
        return state.but(arming=armed.arming, cursor=armed.cursor)
    return state
