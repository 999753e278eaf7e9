"""Whether stored state belongs to the barrier as it is configured now, and new state where it does not."""

import secrets
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from airflow_provider_xws.core.cursor import cursor_from
from airflow_provider_xws.core.errors import StateError
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.times import iso
from airflow_provider_xws.delivery.records import Arming, State
from airflow_provider_xws.watching.watch import Look, Watch


class Footing(NamedTuple):
    state: State | None  # None if it has to arm, and some job cannot be read
    look: Look | None = None  # the read that it armed on, or tried to


def located(barrier: Barrier, arming: Arming | None) -> Barrier:
    return barrier.located(arming.workspace_ids) if arming else barrier


def fits(barrier: Barrier, state: State) -> bool:
    barrier = located(barrier, state.arming)
    if barrier.fingerprint != state.arming.fingerprint:
        return False
    if state.cursor.lanes.keys() != {target.key for target in barrier.targets}:
        raise StateError(
            "The stored state is corrupt: its cursor is not for this barrier's jobs. It was left as it is. "
            "Restore it from a backup, or start again with `xws reset`."
        )
    return True


def armed(look: Look, moments_ms: Sequence[int], old: State | None, now_ms: int) -> State:
    """State that starts from these moments, given a look at the present.

    Old claims stay, so that their DAG runs can still be cleared.
    """
    workspace_ids = _workspace_ids(look)
    barrier = look.barrier.located(workspace_ids)
    generation = old.arming.generation + 1 if old else 1
    arming = Arming(secrets.token_hex(8), generation, barrier.fingerprint, now_ms, workspace_ids)
    cursor = cursor_from(barrier, moments_ms)
    # The runs that are active now have to be stored with the arming: they may be over before anyone looks again.
    pairs = zip(cursor.lanes.items(), look.verdict.cursor.lanes.values(), strict=True)
    cursor = cursor._replace(lanes={key: lane._replace(follow=seen.follow) for (key, lane), seen in pairs})
    return old.but(arming=arming, cursor=cursor) if old else State(arming=arming, cursor=cursor)


def _workspace_ids(look: Look) -> dict[str, str]:
    return {t.conn_id: s.workspace_id for t, s in zip(look.barrier.targets, look.snapshots, strict=True)}


async def find_footing(watch: Watch, stored: State | None, *, late_ms: int = 0) -> Footing:
    """The stored state if it fits, else a new arming, which the caller has to store.

    `late_ms` is how long ago the barrier would have armed, had its workspaces answered.
    """
    barrier = watch.configured

    def moved_to(workspace_ids: Mapping[str, str]) -> State | None:
        if stored is None:
            return None
        known = {**stored.arming.workspace_ids, **workspace_ids}
        used = {t.conn_id: known[t.conn_id] for t in barrier.targets if t.conn_id in known}
        state = stored.but(arming=stored.arming._replace(workspace_ids=used))
        return state if fits(barrier, state) else None

    if stored and (state := moved_to(await watch.workspace_ids())):
        return Footing(state)
    look, moments = await watch.present()
    if moments is None:
        return Footing(None, look)
    if state := moved_to(_workspace_ids(look)):
        return Footing(state)
    return Footing(armed(look, [ms - late_ms for ms in moments], stored, watch.hub.now_ms()), look)


def unreadable(look: Look) -> str:
    """A line for each job that stands in the way of an arming, for one who will not try again."""
    jobs = zip(look.barrier.targets, look.snapshots, strict=True)
    return "\n".join(f"Cannot read {target.label}: {s.trouble.message}" for target, s in jobs if s.trouble)


def arming_notice(state: State) -> str:
    since = iso(min(lane.armed_ms for lane in state.cursor.lanes.values()))
    if state.arming.generation == 1:
        return f"The barrier is armed. Runs that ended before {since} will not fire it."
    return (
        f"The barrier's jobs or filter changed, so its progress was reset. It counts runs that end from {since}. "
        "Firings that were ready but unclaimed are dropped; `xws reset --since` brings them back."
    )
