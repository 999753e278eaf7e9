"""The one place where a sensor, a claim or a watcher arms a barrier."""

import secrets
from typing import NamedTuple

from airflow_provider_xws.core.alerts.owed import earlier_periods
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Edit
from airflow_provider_xws.core.protocol import arming, editing
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.records import Definition, State, Stored
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.wait import Waiter


def new_arming_id() -> str:
    return secrets.token_hex(8)


class Armed(NamedTuple):
    state: State | None  # None if it has to arm, and some job cannot be read
    present: Evaluation | None = None  # what it has just read, if nothing can have fired since


async def check_name(barrier: Barrier, records: BarrierRecords, stored: Stored, own: Definition) -> None:
    """For an asset's watcher or claim, before it arms."""
    if (state := current.state_in_force(stored)) and not current.fits(barrier, state):
        arming.refuse_clash(records.name, state, await records.definition(), own)


async def ensure_armed(waiter: Waiter, records: BarrierRecords, stored: Stored, claimant: Claimant | None) -> Armed:
    """Keeps the stored state if it fits, and otherwise edits it or arms. `claimant` is None for a watcher."""
    barrier, subscription = waiter.barrier, waiter.subscription
    # A trigger that has just fired knows where the connections lead, and a workspace that it went without may hang.
    has_fired = bool(claimant and waiter.wait.progress and waiter.wait.progress.firing)
    while True:
        old = current.state_in_force(stored)
        if old and (state := arming.kept(barrier, old, {} if has_fired else await subscription.workspace_ids())):
            return await _keep(waiter, records, stored, state, claimant)

        late_ms = arming.lateness_ms(waiter.wait, waiter.pollers.now_ms())
        present = await subscription.evaluate_present()
        stored = stored._replace(progress=stored.progress or waiter.wait.progress)
        if (moments := present.read_moments) is None:
            return _unarmed(waiter, stored, present)
        if old and (state := arming.kept(barrier, old, present.workspace_ids)):
            return await _keep(waiter, records, stored, state, claimant)  # a workspace that was down has answered
        arming.refuse_older(old, claimant)

        moments = [moment_ms - late_ms for moment_ms in moments]
        stored = await _with_history(records, stored) if old else stored
        if edit := editing.edit_of(stored, present, moments):
            if (seen := await _read_for(waiter, edit)).troubles:
                return _unarmed(waiter, stored, await subscription.evaluate_present())
            state, notice = editing.keep_place(stored, edit, seen)
        else:
            state, notice = arming.arm(stored, present, moments, new_arming_id())
        if not await records.was_armed_since(old):
            break
        stored = (await records.read())._replace(orders=stored.orders)

    is_fresh = not (edit or barrier.periods)  # otherwise, what is open shows only once it is armed
    waiter.go_on_from(None)
    if is_fresh:
        waiter.observe(present)
    await _save(waiter, records, state, claimant, notice)
    waiter.go_on_from(current.progress_from(state))
    return Armed(state, present if is_fresh and not late_ms else None)


async def _keep(
    waiter: Waiter, records: BarrierRecords, stored: Stored, state: State, claimant: Claimant | None
) -> Armed:
    if stored.is_recovered:
        await _save(waiter, records, state, claimant, arming.LOSS_NOTICE)
    return Armed(state)


def _unarmed(waiter: Waiter, stored: Stored, present: Evaluation) -> Armed:
    waiter.go_on_from(None, earlier_periods(waiter.barrier, stored))
    return Armed(None, waiter.observe(present))


async def _with_history(records: BarrierRecords, stored: Stored) -> Stored:
    """With how far a trigger had come, and the runs that the latest periods have fired with."""
    stored = stored._replace(checkpoint=await records.checkpoint())
    return await records.with_receipts(stored, editing.needs_receipts)


async def _read_for(waiter: Waiter, edit: Edit) -> Evaluation:
    waiter.subscription.start(edit.barrier, engine_of(edit.barrier).draft(edit))
    return await waiter.subscription.evaluate(advance=False)


async def _save(waiter: Waiter, records: BarrierRecords, state: State, claimant: Claimant | None, notice: str) -> None:
    await (records.save(state) if claimant else records.save_arming(state))
    if notice:
        waiter.reporter.log.warning("%s", notice)
