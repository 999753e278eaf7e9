"""The one place where a sensor, a claim or a watcher arms a barrier."""

import secrets
from typing import NamedTuple

from airflow_provider_xws.core.barrier import Evaluation
from airflow_provider_xws.core.protocol import arming, claiming, ordering
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.records import ARMING, STATE, State, Stored
from airflow_provider_xws.runtime.store import BarrierRecords
from airflow_provider_xws.runtime.wait import Waiter


def new_arming_id() -> str:
    return secrets.token_hex(8)


class Armed(NamedTuple):
    state: State | None  # None if it has to arm, and some job cannot be read
    present: Evaluation | None = None  # what it has just read, if nothing can have fired since


async def ensure_armed(waiter: Waiter, records: BarrierRecords, stored: Stored, claimant: Claimant | None) -> Armed:
    """Keeps the stored state if it fits the barrier, and otherwise arms. `claimant` is None for a watcher."""
    barrier, subscription = waiter.barrier, waiter.subscription
    while True:
        old = arming.state_in_force(stored)
        if old and (state := arming.kept(barrier, old, await subscription.workspace_ids())):
            return Armed(state)

        late_ms = arming.lateness_ms(waiter.wait, waiter.pollers.now_ms())
        present = await subscription.evaluate_present()
        if (moments := present.read_moments) is None:
            waiter.go_on_from(None, ordering.settled_periods(barrier, stored))
            return Armed(None, waiter.observe(present))
        if old and (state := arming.kept(barrier, old, present.workspace_ids)):
            return Armed(state)  # a workspace that did not answer before has now
        if not await records.was_armed_since(old):
            break
        stored = await records.read()

    moments = [moment_ms - late_ms for moment_ms in moments]
    stored = stored._replace(progress=stored.progress or waiter.wait.progress)
    state, marker, notice = arming.arm(records.name, stored, present, moments, new_arming_id(), claimant)
    waiter.go_on_from(None)
    if not barrier.periods:  # which of those are open shows only once it is armed
        waiter.observe(present)
    await (records.write(STATE, state) if claimant else records.write(ARMING, arming.arming_record(state)))
    waiter.reporter.log.warning("%s", notice)
    await records.mark(marker, waiter.reporter.log)
    waiter.go_on_from(claiming.progress_from(state))
    return Armed(state, None if late_ms or barrier.periods else present)
