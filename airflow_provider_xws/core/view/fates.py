"""What became of each order. It follows from the cursor and the receipts."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.stored.records import Arming, Claim, Progress, Receipt, Stored
from airflow_provider_xws.core.text import one_line

Fate = Literal["waiting", "standing", "used", "dropped", "had no effect", "no longer known"]


class OrderFate(NamedTuple):
    order: Order
    fate: Fate
    why: str = ""  # it had no effect
    run_id: str = ""  # of the DAG run whose firing used it

    @property
    def is_pending(self) -> bool:
        return self.fate in ("waiting", "standing")

    @property
    def text(self) -> str:
        if self.fate == "used":
            return f"used by DAG run {one_line(self.run_id)}"
        return f"{self.fate}: {self.why}" if self.why else self.fate


def fates_of(stored: Stored, receipts: Iterable[Receipt], reported: int = 0) -> list[OrderFate]:
    """Both are newest first. `reported` is the last order that the barrier's report has applied."""
    orders, state = stored.orders.orders[::-1], current.state_in_force(stored)
    if state is None or not orders:
        return [OrderFate(order, "no longer known") for order in orders]
    oldest = min(order.sequence for order in orders)
    since = list(takewhile(lambda receipt: receipt.sequence > oldest, receipts))[::-1]
    progress = current.progress_from(state, stored.progress)
    fates = [_fate(order, progress, [r.claim for r in since if r.sequence > order.sequence]) for order in orders]
    return [_as_reported(each) if each.fate == "waiting" and each.order.number <= reported else each for each in fates]


def _as_reported(waiting: OrderFate) -> OrderFate:
    return waiting._replace(fate="dropped" if waiting.order.verb == "drop" else "standing")


def _is_same_unit(order: Order, armed: Arming) -> bool:
    return order.scope.partition(" ")[0] == armed.scope.partition(" ")[0]


def _fate(order: Order, progress: Progress, later: Sequence[Claim]) -> OrderFate:
    """`later` are the claims since it was given."""
    cursor, armed = progress.cursor, progress.arming
    if order.dismisses == "failure":  # the status heeds it at once
        return OrderFate(order, "dropped")
    if order.verb == "drop" and armed and armed.jobs and not _is_same_unit(order, armed):
        return OrderFate(order, "no longer known", "the barrier has other groups or periods now")
    claims = [claim for claim in later if claim.firing.subject == order.subject]
    if user := next((claim for claim in claims if order in claim.firing.orders), None):
        return OrderFate(order, "used", run_id=user.run_id)
    if order in (*cursor.orders.standing, *(progress.firing.orders if progress.firing else ())):
        return OrderFate(order, "standing")
    if claims and not (order.dismisses and order.number not in dict(cursor.orders.void)):
        return OrderFate(order, "had no effect", f"DAG run {one_line(claims[0].run_id)} claimed its firing first")
    is_applied_drop = order.verb == "drop" and order.number <= cursor.orders.last
    if is_applied_drop and (order.dismisses or engine_of(cursor).is_dropped(cursor, order.subject)):
        return OrderFate(order, "dropped")
    if order.verb != "drop" and progress.arming and progress.arming.id != order.arming_id:
        is_known = 0 <= progress.sequence - order.sequence <= MOST_RECEIPTS
        return (
            OrderFate(order, "had no effect", order.why("armed")) if is_known else OrderFate(order, "no longer known")
        )
    if order.number > cursor.orders.last:
        return OrderFate(order, "waiting")
    if progress.sequence - order.sequence > MOST_RECEIPTS:
        return OrderFate(order, "no longer known")
    if engine_of(cursor).is_dropped(cursor, order.subject):
        return OrderFate(order, "had no effect", f"{one_line(order.subject, 80)} was dropped")
    void = dict(cursor.orders.void).get(order.number)
    return OrderFate(order, "had no effect", order.why(void) if void else "")
