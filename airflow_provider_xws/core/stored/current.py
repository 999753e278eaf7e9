"""Which of a barrier's records count now, and whether they are for its arguments."""

from dataclasses import replace

from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.stored import hashes, keys
from airflow_provider_xws.core.stored.records import Arming, Progress, State, Stored


def state_in_force(stored: Stored) -> State | None:
    """For an asset, that may be an arming which no worker has taken over yet."""
    state, armed = stored.state, stored.arming
    if not (state and armed):
        return state or armed
    has_lost_to_a_claim = armed.arming.keeps_place and armed.sequence != state.sequence
    if armed.arming.generation > state.arming.generation and not has_lost_to_a_claim:
        return replace(state, arming=armed.arming, cursor=armed.cursor)
    return state


def is_deleted(stored: Stored) -> bool:
    """Whether the state has to be made again, if there is anything to make it from."""
    armed, marker = stored.arming, stored.marker
    return stored.state is None and (armed is None or (marker is not None and marker.sequence > armed.sequence))


def recovered(stored: Stored) -> Stored:
    """With the state made again from its marker and the last checkpoint, if it was deleted.

    A claim counts only once the marker has it, so nothing that was launched fires again.
    """
    state, kept = stored.marker, stored.checkpoint
    if state and state.successor and (stored.state or state).arming.generation <= state.arming.generation:
        return stored._replace(state=state)
    if not is_deleted(stored):
        return stored
    if kept and kept.arming and (state is None or _is_no_older(state, kept.arming, kept.sequence)):
        state = replace(state or State(arming=kept.arming, cursor=kept.cursor), sequence=kept.sequence)
        is_same = state.arming.generation == kept.arming.generation and state.cursor.lanes
        state = replace(
            state, arming=kept.arming, cursor=_furthest(state.cursor, kept.cursor) if is_same else kept.cursor
        )
    if state is None:
        return stored
    # A reader may still have progress from a claim that the marker lacks. Under a new generation that does not count.
    armed = state.arming._replace(generation=next_generation(stored), keeps_place=True)
    return stored._replace(state=replace(state, arming=armed), is_recovered=True)


def _is_no_older(marker: State, arming: Arming, sequence: int) -> bool:
    """Whether a checkpoint with that arming and sequence number is no older than the marker."""
    if sequence != marker.sequence or arming.generation < marker.arming.generation:
        return False
    return arming.generation > marker.arming.generation or arming[:3] == marker.arming[:3] or not marker.cursor.lanes


def is_state_missing(stored: Stored) -> bool:
    """Whether the state is absent, although a watcher's progress shows that there was one."""
    armed = (stored.arming.arming.generation, stored.arming.sequence) if stored.arming else (0, 0)
    progress = stored.progress
    has_moved_on = progress and progress.arming and (progress.arming.generation, progress.sequence) > armed
    return stored.state is None and bool(has_moved_on)


def goes_on_from(state: State, progress: Progress) -> bool:
    """What a reader found counts only if nobody has claimed, edited or armed since it began."""
    same_arming = progress.arming is not None and progress.arming[:3] == state.arming[:3]
    return same_arming and progress.sequence == state.sequence


def last_cursor(stored: Stored) -> Cursor:
    """As far as the barrier has come, short of a firing that nobody has claimed."""
    if (state := state_in_force(stored)) is None:
        return Cursor({}, {})
    readers = (each for each in (stored.checkpoint, stored.progress) if each and goes_on_from(state, each))
    return _furthest(state.cursor, *(each.cursor for each in readers if _is_short_of_its_firing(each)))


def _is_short_of_its_firing(progress: Progress) -> bool:
    return progress.firing is None or engine_of(progress.cursor).SETTLES_AT_CLAIM


def _furthest(*found: Cursor) -> Cursor:
    """Of two that have come equally far, the one that is given later."""
    if len(found) == 1:
        return found[0]
    return max(reversed(found), key=lambda cursor: (cursor.passed_ms, cursor.floor_ms, cursor.orders.last))


def next_generation(stored: Stored) -> int:
    records = stored.state, stored.arming, stored.progress, stored.marker, stored.checkpoint
    return 1 + max((record.arming.generation for record in records if record and record.arming), default=0)


def located(barrier: Barrier, arming: Arming | None) -> Barrier:
    return keys.located(barrier, arming.workspace_ids) if arming else barrier


def fits(barrier: Barrier, state: State) -> bool:
    barrier = located(barrier, state.arming)
    if state.successor or hashes.fingerprint(barrier) != state.arming.fingerprint:
        return False
    if state.cursor.lanes.keys() != {target.key for target in barrier.targets}:
        raise StateError(
            "The stored state is corrupt: its cursor is not for this barrier's jobs. It was left as it is. "
            "Restore it from a backup, or start again with `xws reset`."
        )
    return True


def progress_from(state: State, found: Progress | None = None) -> Progress:
    """Where a reader goes on: from what was found, if that still counts, or else from the state's own cursor."""
    if found and goes_on_from(state, found):
        return replace(found, arming=state.arming)
    warned_ms = found.warned_ms if found else None
    return Progress(arming=state.arming, sequence=state.sequence, cursor=state.cursor, warned_ms=warned_ms)
