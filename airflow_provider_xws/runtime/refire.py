"""Makes a second firing whole, from the last one and from what Databricks still lists."""

from dataclasses import replace

from airflow_provider_xws.core.engine import passed, refire
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.records import Progress
from airflow_provider_xws.runtime.wait import Waiter


async def made_whole(waiter: Waiter, found: Progress, last: Firing) -> Progress | None:
    """None if a required slot stays empty."""
    barrier, cursor, again = current.located(waiter.barrier, found.arming), found.cursor, found.firing
    assert again is not None
    matching = set()
    if reread := refire.rereading(barrier, cursor, again, last):
        evaluation = await _read(waiter, barrier, cursor, reread)
        matching = refire.with_matching_parameters(barrier, evaluation.snapshots)
    if barrier.periods and (slots := refire.unfilled(barrier, again, last, matching)):
        reread = passed.rereading(barrier, cursor, slots, waiter.pollers.now_ms())
        evaluation = await _read(waiter, barrier, cursor, reread, may_lack_optional=True)
        again = passed.filled(again, slots, passed.latest_runs(barrier, cursor, reread, evaluation.snapshots))
    whole = refire.completed(barrier, again, last, matching)
    return whole and replace(found, firing=whole)


async def _read(
    waiter: Waiter, barrier: Barrier, cursor: Cursor, reread: Cursor, *, may_lack_optional: bool = False
) -> Evaluation:
    waiter.subscription.start(barrier, reread)
    evaluation = await waiter.subscription.evaluate(advance=False)
    for target, trouble in evaluation.troubles:
        is_needed = reread.lanes[target.key] != cursor.lanes[target.key] and not (may_lack_optional and target.optional)
        if is_needed and not trouble.lasting:
            raise StoreDownError(f"Could not read the runs to fire again with. The next try will. {trouble.message}")
    return evaluation
