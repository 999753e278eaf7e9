"""What a cursor has before it, for the command line. It only reads."""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.firing import Completion, Firing
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.protocol import claiming
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.records import Progress, Stored
from airflow_provider_xws.polling.subscription import Subscription

MAX_FIRINGS_LISTED = 50


class Ahead(NamedTuple):
    firings: list[Firing]  # the first few
    total: int
    held: list[Completion]  # by open groups
    unreadable: str  # a line for each job that could not be read


async def unclaimed(subscription: Subscription, barrier: Barrier, stored: Stored) -> Ahead | None:
    """What the next DAG runs will find. None if the barrier is not armed for these jobs."""
    state = current.state_in_force(stored)
    if state is None or not current.fits(barrier, state):
        return None
    saved = effect.reconsidered(barrier, state, stored.progress, stored)
    return ahead_of(await check_from(subscription, barrier, saved), [saved.firing] if saved.firing else [])


async def check_from(subscription: Subscription, barrier: Barrier, progress: Progress) -> Evaluation:
    subscription.start(current.located(barrier, progress.arming), claiming.cursor_after(progress))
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
