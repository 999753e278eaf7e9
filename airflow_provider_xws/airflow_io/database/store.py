"""A barrier's keys, seen from outside a task: in Airflow's asset state store, or in Variables until they move."""

import json
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from airflow.models.variable import Variable
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.compat import HAS_STATE_STORES, conf
from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.stores.variables import BarrierVariables, is_always_a_variable
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.stored import codec, current, keys, receipts
from airflow_provider_xws.core.stored.records import (
    ARMING,
    CHECKPOINT,
    MARKER,
    ORDERS,
    PROGRESS,
    STATE,
    Orders,
    Progress,
    Receipt,
    Receipts,
    State,
    Stored,
)

if TYPE_CHECKING or HAS_STATE_STORES:
    from airflow.models.asset import AssetActive, AssetModel
    from airflow.models.asset_state_store import AssetStateStoreModel
    from airflow.state import AssetScope, get_state_backend
    from airflow.state.metastore import MetastoreBackend

_UNDECRYPTABLE = object()

R = TypeVar("R")


def read_key(session: Session, key: str, names: Collection[str]) -> dict[str, Any]:
    """That key of each of these barriers that has it. Text that is not JSON comes back as it is."""
    variables = {BarrierVariables(name).variable(key): name for name in names}
    wanted = Variable.key.in_(variables) if len(names) == 1 else Variable.key.like(f"xws.%.{key}")
    rows = session.scalars(select(Variable).where(wanted))
    texts = {variables[row.key]: row.val for row in rows if row.key in variables}
    if HAS_STATE_STORES and not is_always_a_variable(key):
        texts |= _from_state_store(session, key, names)
    return {name: _decoded(text) for name, text in texts.items()}


def _from_state_store(session: Session, key: str, names: Collection[str]) -> dict[str, str]:
    backend, assets = get_state_backend(), _active_assets(names)
    if isinstance(backend, MetastoreBackend):
        stored = AssetStateStoreModel
        query = assets.join(stored, stored.asset_id == AssetModel.id).add_columns(stored.value).where(stored.key == key)
        return {row.name: row.value for row in session.execute(query) if row.name in names}
    ids = {row.name: row.id for row in session.execute(assets) if row.name in names}
    texts = {name: backend.get(AssetScope(asset_id=each), key, session=session) for name, each in ids.items()}
    return {name: text for name, text in texts.items() if text is not None}


def _active_assets(names: Collection[str]) -> Any:
    active = (AssetActive.name == AssetModel.name) & (AssetActive.uri == AssetModel.uri)
    query = select(AssetModel.id, AssetModel.name).join(AssetActive, active)
    return query.where(AssetModel.name.in_(names) if len(names) == 1 else AssetModel.uri.startswith("xws://"))


def _decoded(text: str | None) -> Any:
    try:
        return _UNDECRYPTABLE if text is None else json.loads(text)
    except ValueError:
        return text


def stored_name(entry: Entry) -> str:
    return keys.sensor_name(entry.sensor.dag_id, entry.sensor.task_id) if entry.sensor else entry.name


class BarrierStore:
    def __init__(self, session: Session, barrier: Entry | str) -> None:
        """A name is the one that it is stored under."""
        if HAS_STATE_STORES and conf.get("workers", "state_store_backend", fallback=""):
            raise StateError("With [workers] state_store_backend set, only workers can read a barrier's state.")
        self._session = session
        self._name = barrier if isinstance(barrier, str) else stored_name(barrier)

    def read(self, key: str) -> Any:
        value = read_key(self._session, key, [self._name]).get(self._name)
        if value is _UNDECRYPTABLE:
            raise StateError("The barrier's state cannot be decrypted here. Use the Fernet key of Airflow itself.")
        return value

    def record(self, key: str, kind: type[R]) -> R | None:
        value = self.read(key)
        return None if value is None else codec.decode(kind, value)

    def orders(self) -> Orders:
        return self.record(ORDERS, Orders) or Orders()

    def stored(self) -> Stored:
        """With the receipts that its orders call for."""
        armed, progress, state = self.record(ARMING, State), self.record(PROGRESS, Progress), self.record(STATE, State)
        stored = Stored(state, armed, progress, orders=self.orders())
        if state is None and HAS_STATE_STORES:
            marker, checkpoint = self.record(MARKER, State), self.record(CHECKPOINT, Progress)
            stored = current.recovered(stored._replace(marker=marker, checkpoint=checkpoint))
        for end in receipts.page_ends(stored.sequence):
            if not effect.needs_receipts(stored):
                break
            stored = stored._replace(receipts=(*self._page(end), *stored.receipts))
        return stored

    def receipts(self, sequence: int) -> Iterator[Receipt]:
        """Newest first, from that sequence number back. Each page is read only when it is reached."""
        for end in receipts.page_ends(sequence):
            yield from reversed(self._page(end))

    def _page(self, end: int) -> tuple[Receipt, ...]:
        page = self.record(receipts.key_of(end), Receipts) or self.record(receipts.copy_of(end), Receipts)
        return receipts.up_to(page, end)

    def write(self, key: str, value: Any) -> None:
        if key == MARKER and not HAS_STATE_STORES:
            return  # Airflow never deletes Variables, so there is no loss to mark
        session, variable, text = self._session, BarrierVariables(self._name).variable(key), json.dumps(value)
        session.execute(delete(Variable).where(Variable.key == variable))
        if is_always_a_variable(key) or not HAS_STATE_STORES:
            session.add(Variable(key=variable, val=text, description=self._name))
        elif asset_id := session.scalar(_active_assets([self._name])):
            get_state_backend().set(AssetScope(asset_id=asset_id), key, text, session=session)
        else:
            raise StateError(f"Airflow has no active asset {self._name!r} for the state. Check that its DAG parses.")
