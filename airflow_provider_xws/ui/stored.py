"""All that a barrier's page shows beyond its report. It comes from Airflow's database, so no workspace delays it."""

from contextlib import suppress
from typing import NamedTuple

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.history import barrier_of
from airflow_provider_xws.airflow_io.database.orders import orders_of, when_seen
from airflow_provider_xws.airflow_io.database.receipts import ReceiptPage, receipts_of
from airflow_provider_xws.airflow_io.database.store import BarrierStore
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import XwsError
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.stored.records import Progress, Stored
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.view.fates import OrderFate
from airflow_provider_xws.core.view.receipts import FullReceipt
from airflow_provider_xws.core.view.subjects import View
from airflow_provider_xws.ui.dates import Dates, dates_of

RECEIPTS_PER_PAGE = 10


class Details(NamedTuple):
    barrier: Barrier
    history: ReceiptPage
    orders: list[OrderFate]
    dates: Dates | None
    groups: dict[str, str]  # the whole value of each group, by the name that the report has for it
    takes_orders: bool
    view: View
    when_seen: str  # of the orders that have yet to take effect


def details_of(session: Session, entry: Entry, page: int, period: str, to: str) -> Details:
    barrier = barrier_of(session, entry)
    if entry.is_past:  # its dates and orders would be today's, beside a report of then
        history = ReceiptPage(taken_in(session, entry, entry.sensor.run_id if entry.sensor else ""), 1, False, [])
        return Details(barrier, history, [], None, {}, False, View(barrier, None, entry.report, entry.at_ms), "")
    stored = Stored() if barrier.window else BarrierStore(session, entry).stored()
    progress = None
    if state := current.state_in_force(stored):
        barrier = current.located(barrier, state.arming)
        progress = effect.reconsidered(barrier, state, stored.progress, stored)
    view = View(barrier, progress, entry.report, entry.at_ms)
    orders = [] if barrier.window else orders_of(session, entry)
    return Details(
        barrier=barrier,
        history=receipts_of(session, entry, max(page, 1), RECEIPTS_PER_PAGE),
        orders=orders,
        dates=dates_of(session, entry, barrier, view, period, to) if barrier.periods else None,
        groups={name: value for name, value in _groups(entry, progress).items() if not view.is_dropped(value)},
        takes_orders=state is not None,
        view=view,
        when_seen=when_seen(session, [entry]) if any(each.fate == "waiting" for each in orders) else "",
    )


def taken_in(session: Session, entry: Entry, run_id: str) -> list[FullReceipt]:
    """The receipt of the firing that this DAG run took, if it took one."""
    if entry.sensor and not entry.facts.has_firing:
        return []
    with suppress(XwsError):  # the barrier's own page says what is wrong
        for size in (RECEIPTS_PER_PAGE, MOST_RECEIPTS):  # it is nearly always a recent one
            page = receipts_of(session, entry, size=size)
            if (own := [each for each in page.receipts if each.run_id == run_id]) or not page.has_older:
                return own
    return []


def _groups(entry: Entry, progress: Progress | None) -> dict[str, str]:
    """The report cuts a long value short. An order for such a group needs the cursor to have it."""
    names = [group.name for group in entry.report.groups] if entry.report else []
    held = list(progress.cursor.groups) if progress else []
    meant = {name: [value for value in held if one_line(value, 60) == name] or [name] for name in names}
    return {name: values[0] for name, values in meant.items() if len(values) == 1 and not values[0].endswith("...")}
