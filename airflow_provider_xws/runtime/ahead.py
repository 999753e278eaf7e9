"""What a cursor has before it, for the command line. It only reads."""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_provider_xws.core.barrier import Evaluation, evaluate
from airflow_provider_xws.core.cursor import Completion, Firing
from airflow_provider_xws.core.protocol import arming, claiming
from airflow_provider_xws.core.records import Progress, Stored
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.polling.subscription import Subscription

MAX_FIRINGS_LISTED = 50


class Ahead(NamedTuple):
    firings: list[Firing]  # the first few
    total: int
    held: list[Completion]  # by open groups
    unreadable: str  # a line for each job that could not be read


async def unclaimed(subscription: Subscription, barrier: Barrier, stored: Stored) -> Ahead | None:
    """What the next DAG runs will find. None if the barrier is not armed for these jobs."""
    state = arming.state_in_force(stored)
    if state is None or not arming.fits(barrier, state):
        return None
    saved = claiming.reconsidered(barrier, state, stored.progress, stored)
    return ahead_of(await check_from(subscription, barrier, saved), [saved.firing] if saved.firing else [])


async def check_from(subscription: Subscription, barrier: Barrier, progress: Progress) -> Evaluation:
    subscription.start(arming.located(barrier, progress.arming), claiming.cursor_after(progress))
    return await subscription.check()


def ahead_of(evaluation: Evaluation, found: Sequence[Firing] = ()) -> Ahead:
    verdict, firings = evaluation.verdict, list(found)
    while verdict.firing and len(firings) < MAX_FIRINGS_LISTED:
        firings.append(verdict.firing)
        verdict = evaluate(evaluation.barrier, verdict.cursor, evaluation.snapshots)
    if verdict.firing:
        return Ahead(firings, len(firings) + 1 + verdict.backlog, [], evaluation.unreadable)
    held = [run for _, group in verdict.diagnosis.groups for run in group.held.values()]
    return Ahead(firings, len(firings), held, evaluation.unreadable)
