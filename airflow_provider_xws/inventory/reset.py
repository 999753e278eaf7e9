"""Arming a barrier again by hand: first a plan that changes nothing, then one transaction."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from airflow.triggers.base import TriggerEvent
from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_provider_xws.compat.tables import Trigger
from airflow_provider_xws.core.barrier import evaluate
from airflow_provider_xws.core.cursor import Completion, Firing
from airflow_provider_xws.core.errors import AccessError, ArgumentError, HistoryError, StateError
from airflow_provider_xws.core.report import Report
from airflow_provider_xws.core.runs import HISTORY_MS
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.times import iso, span_text
from airflow_provider_xws.delivery.arming import armed, fits, located, unreadable
from airflow_provider_xws.delivery.records import (
    ARMING,
    FORMAT,
    PROGRESS,
    REPORT,
    STATE,
    Progress,
    Published,
    Record,
    State,
    in_force,
)
from airflow_provider_xws.inventory.entries import Entry
from airflow_provider_xws.inventory.history import barrier_of
from airflow_provider_xws.inventory.listing import list_barriers
from airflow_provider_xws.inventory.stores import BarrierStore
from airflow_provider_xws.watching.hub import Hub
from airflow_provider_xws.watching.watch import Look, Watch

MAX_FIRINGS_LISTED = 50

R = TypeVar("R", bound=Record)


class Ahead(NamedTuple):
    """What a cursor has before it."""

    firings: list[Firing]  # the first few
    total: int
    held: list[Completion]  # by open groups


class Stored(NamedTuple):
    entry: Entry
    barrier: Barrier
    values: Mapping[str, Any]  # as they are in the store, corrupt or not


class Plan(NamedTuple):
    stored: Stored
    state: State
    report: Report
    since_ms: int
    before: Ahead | None  # None where the old state cannot tell
    after: Ahead
    loses_claims: bool

    def has_fired(self, firing: Firing) -> bool:
        return any(set(claim.firing.completions) == set(firing.completions) for claim in self.state.claims)

    def may_have_fired(self, firing: Firing) -> bool:
        """Whether it closed in a time whose claims are no longer kept."""
        if self.state.forgotten_ms is None:
            return False
        # That is when a DAG run began, and its firing may have closed as late as the next one.
        oldest_kept_ms = self.state.claims[0].firing.closed_ms if self.state.claims else 0
        return self.loses_claims or firing.closed_ms <= max(self.state.forgotten_ms, oldest_kept_ms)


def read_stored(session: Session, entries: Sequence[Entry]) -> Stored:
    """A sensor has an entry for each DAG run in which it waits. The arguments of the latest count."""
    entry = max(entries, key=lambda each: each.sensor.dag_run_id if each.sensor else 0)
    barrier = barrier_of(session, entry)
    if barrier.window:
        raise ArgumentError(f"{entry.name} has `since`, so it keeps nothing to reset. Clear its task to wait again.")
    if any(each.sensor and each.sensor.state == "running" for each in entries):
        raise StateError(
            f"The task {entry.name} is running, and could overwrite a reset. Try again once it has deferred or "
            "ended; in poke mode, mark it failed first."
        )
    store = BarrierStore(session, entry)
    return Stored(entry, barrier, {key: store.read(key) for key in (STATE, ARMING, PROGRESS)})


async def plan_reset(hub: Hub, stored: Stored, since_ms: int | None) -> Plan:
    now_ms = hub.now_ms()
    if since_ms is not None and not now_ms - HISTORY_MS < since_ms <= now_ms:
        raise ArgumentError(
            f"--since: {iso(since_ms)} is not in the past {span_text(HISTORY_MS)}, for which Databricks keeps runs."
        )
    claimed = _intact(State, stored.values[STATE])
    old = in_force(claimed, _intact(State, stored.values[ARMING]))
    async with Watch(hub, stored.barrier) as watch:
        look, moments = await watch.present()
        _refuse_trouble(look)
        assert moments is not None
        moments = moments if since_ms is None else [since_ms] * len(moments)
        state = armed(look, moments, claimed, now_ms)
        before = await _before(watch, old, _intact(Progress, stored.values[PROGRESS])) if old else None
        watch.start(located(stored.barrier, state.arming), state.cursor)
        look = await watch.check()
        _refuse_trouble(look)

    generation = 1 + max(map(_generation, stored.values.values()))
    state = state.but(arming=state.arming._replace(generation=generation), owner=None)
    # With its claim lost, a DAG run that is cleared must fail, and not take another firing.
    if loses_claims := stored.values[STATE] is not None and claimed is None:
        state = state.but(forgotten_ms=now_ms)
    return Plan(stored, state, look.report(), min(moments), before, _ahead(look), loses_claims)


def apply_reset(session: Session, plan: Plan) -> None:
    planned = plan.stored
    entries = [e for e in list_barriers(session, planned.entry.name) if e.kind == planned.entry.kind]
    current = read_stored(session, entries) if entries else None
    if current is None or _mark(current) != _mark(planned):
        raise StateError("The barrier moved on while this was being asked, so nothing was reset. Run it again.")
    entry, store = current.entry, BarrierStore(session, current.entry)
    store.write(STATE, plan.state.to_json())
    if entry.sensor is None:
        # A claim that is being written now may replace the state. It cannot outrank this arming.
        store.write(ARMING, State(arming=plan.state.arming, cursor=plan.state.cursor).to_json())
        store.write(PROGRESS, plan.state.progress().to_json())
        store.write(REPORT, Published(report=plan.report).to_json())
    waiting = [each.sensor.trigger_id for each in entries if each.sensor and each.sensor.trigger_id]
    for trigger in session.scalars(select(Trigger).where(Trigger.id.in_(waiting))).all():
        # A deferred sensor carries the old cursor. Woken, it takes the new one, and keeps its deadline.
        event = TriggerEvent({"status": "pending", "resume": trigger.kwargs["resume"]})
        Trigger.submit_event(trigger.id, event, session=session)


def _intact(record: type[R], value: Any) -> R | None:
    """None if it is missing or corrupt. What a later release wrote is neither, and is never overwritten."""
    try:
        return record.from_json(value)
    except StateError:
        if isinstance(value, dict) and isinstance(value.get("format"), int) and value["format"] > FORMAT:
            raise
        return None


def _generation(value: Any) -> int:
    """Of a record that may be corrupt elsewhere: a running watcher still remembers it."""
    try:
        return int(value["arming"][1])
    except (LookupError, TypeError, ValueError):
        return 0


def _mark(stored: Stored) -> object:
    """Changes with a claim, an arming or new arguments, but not as a cursor creeps on."""
    states = (_intact(State, stored.values[key]) for key in (STATE, ARMING))
    return stored.barrier, [state and (state.arming.id, state.sequence) for state in states]


def _refuse_trouble(look: Look) -> None:
    if troubles := unreadable(look):
        raise AccessError(f"{troubles}\nNothing was reset.")


async def _before(watch: Watch, old: State, progress: Progress | None) -> Ahead | None:
    with suppress(StateError, HistoryError):  # these are what a reset is for
        if fits(watch.configured, old):
            saved = progress if progress and old.is_basis_of(progress) else old.progress()
            watch.start(located(watch.configured, old.arming), saved.cursor)
            look = await watch.check()
            _refuse_trouble(look)
            return _ahead(look, [saved.firing] if saved.firing else [])
    return None


def _ahead(look: Look, found: Sequence[Firing] = ()) -> Ahead:
    verdict, firings = look.verdict, list(found)
    while verdict.firing and len(firings) < MAX_FIRINGS_LISTED:
        firings.append(verdict.firing)
        verdict = evaluate(look.barrier, verdict.cursor, look.snapshots)
    if verdict.firing:
        return Ahead(firings, len(firings) + 1 + verdict.backlog, [])
    return Ahead(firings, len(firings), [c for _, group in verdict.standing.groups for c in group.held.values()])
