"""How claimed firings stand now, from their DAG runs and what their launches have stored."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from airflow.models.variable import Variable
from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.store import BarrierStore, read_key
from airflow_provider_xws.airflow_io.database.tables import DagRun, TaskInstance
from airflow_provider_xws.core.model.cursor import Slip
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.result import DagRunState, Followed, LaunchOutcome, instance_name
from airflow_provider_xws.core.stored import codec, keys
from airflow_provider_xws.core.stored.records import MARKER, ORDERS, OUTCOME, PROGRESS, STATE, Launched, Orders
from airflow_provider_xws.core.times import to_ms
from airflow_provider_xws.core.view import results

Place = tuple[str, str]  # a DAG's id, and a run's


class Standing(NamedTuple):
    followed: list[Followed]  # oldest first
    slip: Slip | None


class Sightings:
    """What the database has on some firings, read in the same few queries however many they are."""

    def __init__(self, session: Session, dag_ids: Collection[str]) -> None:
        self._session = session
        self._runs: dict[Place, DagRunState] = {}
        self.launched = _launched(session, dag_ids)  # what no claim has moved into a receipt
        self._outcomes: defaultdict[tuple[str, str], list[LaunchOutcome]] = defaultdict(list)
        for each in self.launched:
            self._outcomes[each.firing.firing_id, each.firing.run_id] += [each.outcome] if each.outcome else []

    def read_runs(self, places: Collection[Place]) -> None:
        dag_ids, run_ids = {dag_id for dag_id, _ in places}, {run_id for _, run_id in places}
        ti, tasks = TaskInstance, defaultdict[Place, dict[str, str | None]](dict)
        query = select(ti.dag_id, ti.run_id, ti.task_id, ti.map_index, ti.state, ti.end_date)
        failed_ms = defaultdict[Place, int](int)
        for row in self._session.execute(query.where(ti.dag_id.in_(dag_ids), ti.run_id.in_(run_ids))):
            tasks[row.dag_id, row.run_id][instance_name(row.task_id, row.map_index)] = row.state
            if row.state == "failed" and row.end_date:
                failed_ms[row.dag_id, row.run_id] = max(failed_ms[row.dag_id, row.run_id], to_ms(row.end_date))
        runs = select(DagRun.dag_id, DagRun.run_id, DagRun.state, DagRun.end_date)
        for dag_id, run_id, state, ended in self._session.execute(
            runs.where(DagRun.dag_id.in_(dag_ids), DagRun.run_id.in_(run_ids))
        ):
            place, ended_ms = (dag_id, run_id), to_ms(ended) if ended else None
            self._runs[place] = DagRunState(str(state), tasks[place], ended_ms, failed_ms[place])

    def has_run(self, firing: Followed) -> bool:
        return (firing.dag_id, firing.run_id) in self._runs

    def outcomes(self, firing: Followed, in_receipt: Sequence[LaunchOutcome] = ()) -> list[LaunchOutcome]:
        latest = (*in_receipt, *self._outcomes[firing.firing_id, firing.run_id])
        return list({each.name: each for each in latest}.values())

    def as_seen(self, firing: Followed, orders: Iterable[Order], in_receipt: Sequence[LaunchOutcome] = ()) -> Followed:
        run = self._runs.get((firing.dag_id, firing.run_id))
        return results.as_seen(results.dismissed(firing, orders), run, self.outcomes(firing, in_receipt))


def standings(session: Session, names: Mapping[str, str], dag_ids: Collection[str]) -> dict[str, Standing]:
    """Of the barriers that keep a state. `names` leads from the name that people use to the stored one."""
    stored_names = set(names.values())
    states = read_key(session, STATE, stored_names)
    if deleted := stored_names - states.keys():
        states |= read_key(session, MARKER, deleted)
    cursors = {name: codec.results_in(states[stored]) for name, stored in names.items() if stored in states}
    followed = {name: {each.firing_id: each for each in cursor.followed} for name, cursor in cursors.items()}
    if not any(followed.values()):
        return dict.fromkeys(cursors, Standing([], None))

    sightings = Sightings(session, dag_ids)
    cleared = [e for e in sightings.launched if e.barrier in followed and e.firing.firing_id not in followed[e.barrier]]
    for each in cleared:  # their launches have been started again since a claim moved them into their receipts
        followed[each.barrier][each.firing.firing_id] = each.firing
    sightings.read_runs([(each.dag_id, each.run_id) for own in followed.values() for each in own.values()])

    cleaned = {names[name] for name, own in followed.items() if not all(map(sightings.has_run, own.values()))}
    progress = read_key(session, PROGRESS, cleaned) if cleaned else {}
    orders, found = read_key(session, ORDERS, stored_names), {}
    for name, own in followed.items():
        own |= {e.firing_id: e for e in codec.results_in(progress.get(names[name])).followed if e.firing_id in own}
        given = _orders_in(orders.get(names[name]))
        seen = [sightings.as_seen(each, given) for each in sorted(own.values(), key=lambda each: each.sequence)]
        if any(each.barrier == name for each in cleared):
            seen = _without_replaced(BarrierStore(session, names[name]), seen)
        pairing = cursors[name].pairing
        found[name] = Standing(seen, pairing.slip if pairing else None)
    return found


def _without_replaced(store: BarrierStore, followed: list[Followed]) -> list[Followed]:
    """Only the receipts say whether a firing that has left the cursor has been redone since."""
    redone: dict[str, int] = {}
    if any(each.is_outstanding for each in followed[:-1]):
        with suppress(StateError):
            again = (each for each in store.receipts(followed[-1].sequence) if each.claim.firing.again)
            redone = {each.claim.firing.subject: each.sequence for each in reversed(list(again))}
    return [each for each in followed if redone.get(each.subject, 0) <= each.sequence]


def _orders_in(value: object) -> Sequence[Order]:
    with suppress(StateError):  # the barrier's own report says what is wrong
        return codec.decode(Orders, value).orders if value else ()
    return ()


def _launched(session: Session, dag_ids: Collection[str]) -> list[Launched]:
    prefix = keys.outcome_prefix(*dag_ids) if len(dag_ids) == 1 else f"{OUTCOME}."
    found = []
    for row in session.scalars(select(Variable).where(Variable.key.startswith(f"xws.{prefix}"))):
        with suppress(StateError, ValueError):
            found.append(codec.decode(Launched, json.loads(row.val or "")))
    return found
