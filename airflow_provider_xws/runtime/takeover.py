"""How a sensor takes over from one with the same jobs that has left its DAG, as when a task is renamed."""

from dataclasses import replace

from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.protocol import editing
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.stored import codec, current, receipts
from airflow_provider_xws.core.stored.records import SENSORS, Sensors, State, Stored
from airflow_provider_xws.runtime.records import BarrierRecords, Siblings
from airflow_provider_xws.runtime.store import in_time, read
from airflow_provider_xws.runtime.wait import Waiter


async def taken_over(
    waiter: Waiter, records: BarrierRecords, stored: Stored, siblings: Siblings, claimant: Claimant
) -> Stored:
    """The sensor's records, once it has taken over if it has no place of its own and another has left one."""
    own = stored.state
    if own and own.arming.jobs and not own.successor:
        return stored
    departed = await _departed(siblings)
    if own and (not own.successor or claimant.run_after_ms < own.arming.at_ms):
        return stored

    left = {task_id: await siblings.records_of(task_id).lasting_state() for task_id in departed}
    free = {
        task_id: state
        for task_id, state in left.items()
        if state and state.successor in ("", siblings.task_id) and editing.has_same_jobs(waiter.barrier, state)
    }
    if not free:
        return stored

    def likeness(task_id: str) -> tuple[bool, bool, int, int]:
        """Of two that are alike, the one that left earlier would fire again what the other has fired."""
        state, has_same_name = free[task_id], task_id.rpartition(".")[2] == siblings.task_id.rpartition(".")[2]
        fits = current.fits(waiter.barrier, replace(state, successor=""))
        return fits, has_same_name, state.cursor.fired_ms, state.cursor.floor_ms

    task_id = max(free, key=likeness)
    state = await _moved(waiter, siblings.records_of(task_id), free[task_id], records, siblings.task_id)
    if task_id.rpartition(".")[0] != siblings.task_id.rpartition(".")[0]:
        state = replace(state, regrouped_sequence=state.sequence)
    generation = max(state.arming.generation + 1, current.next_generation(stored))
    await records.save(replace(state, arming=state.arming._replace(generation=generation)))
    waiter.reporter.log.warning("It takes over from task %r, which had the same jobs and has left the DAG.", task_id)
    return await records.read()


async def _departed(siblings: Siblings) -> list[str]:
    """Each sensor enters all that are present, so two that write at once write the same."""
    known = (await read(siblings.store, {SENSORS: Sensors}))[SENSORS] or Sensors()
    if not set(siblings.present) <= set(known.task_ids):
        entered = Sensors(task_ids=tuple(sorted({*known.task_ids, *siblings.present})))
        await in_time(siblings.store.set(SENSORS, codec.encode(entered)))
    return [task_id for task_id in known.task_ids if task_id not in siblings.present]


async def _moved(waiter: Waiter, old: BarrierRecords, state: State, new: BarrierRecords, successor: str) -> State:
    """The old sensor's state, with its receipts copied and its orders applied. It can claim nothing more."""
    retired = state.arming._replace(at_ms=waiter.pollers.now_ms())
    await old.write_lasting_state(replace(state, arming=retired, successor=successor))
    stored = Stored(replace(state, successor=""), checkpoint=await old.checkpoint(), orders=await old.orders())
    for end in receipts.page_ends(state.sequence):
        page = await old.lasting_page(end)
        await new.write_page(end, page)
        stored = stored._replace(receipts=(*page, *stored.receipts))
    state = replace(state, cursor=current.last_cursor(stored), successor="")
    if state.arming.scope == waiter.barrier.scope:
        state = replace(state, cursor=effect.reconsidered(waiter.barrier, state, None, stored).cursor)
    return state
