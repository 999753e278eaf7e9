"""The page of receipts or orders that somebody asks for, of one barrier or of each that a pattern matches."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry, latest_of
from airflow_provider_xws.airflow_io.database.history import barrier_of
from airflow_provider_xws.airflow_io.database.orders import orders_of
from airflow_provider_xws.airflow_io.database.patterns import by_name, of_one_kind
from airflow_provider_xws.airflow_io.database.receipts import PAGE_SIZE, receipts_of
from airflow_provider_xws.airflow_io.database.shapes import (
    NoHistoryJson,
    OrdersJson,
    ReceiptsJson,
    fate_json,
    receipt_json,
)
from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import ArgumentError, XwsError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.orders.request import range_in, subject_in
from airflow_provider_xws.core.stored.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.view.fates import OrderFate
from airflow_provider_xws.core.view.receipts import FullReceipt


class HistoryQuery(NamedTuple):
    period: str | None = None
    group: str | None = None
    first: str | None = None
    last: str | None = None
    orders: bool = False  # in place of receipts
    page: int = 1
    wants_all: bool = False
    former_dags: bool = False  # see `receipts_of`

    @property
    def is_paged(self) -> bool:
        return not self.wants_all and self.first is None and self.last is None

    def checked(self) -> "HistoryQuery":
        if self.page < 1:
            raise ArgumentError(f"--page: {self.page} is not a page. The newest is 1.")
        if not self.is_paged and (self.orders or self.page > 1):
            raise ArgumentError("--csv, --from and --to give receipts, all on one page. Leave out --orders and --page.")
        return self


class HistoryPage(NamedTuple):
    entry: Entry
    query: HistoryQuery
    zone: str = "UTC"
    subject: str | None = None
    receipts: Sequence[FullReceipt] = ()
    fates: Sequence[OrderFate] = ()
    has_older: bool = False
    refusal: str = ""  # why a barrier that a pattern matches has no such page

    def as_json(self) -> ReceiptsJson | OrdersJson | NoHistoryJson:
        name, page = self.entry.name, self.query.page
        if self.refusal:
            return NoHistoryJson(name, self.refusal)
        if self.query.orders:
            return OrdersJson(name, page, self.has_older, [fate_json(each) for each in self.fates])
        return ReceiptsJson(name, page, self.has_older, [receipt_json(each) for each in self.receipts])


def page_of(session: Session, entry: Entry, query: HistoryQuery) -> HistoryPage:
    barrier = barrier_of(session, entry)
    subject = subject_in(barrier, query.period, query.group)
    page = HistoryPage(entry, query, barrier.periods.zone if barrier.periods else "UTC", subject)
    if query.orders:
        fates = [each for each in orders_of(session, entry) if subject in (None, each.order.subject)]
        end = query.page * PAGE_SIZE
        return page._replace(fates=fates[end - PAGE_SIZE : end], has_older=len(fates) > end)
    size = PAGE_SIZE if query.is_paged else MOST_RECEIPTS
    among = partial(_is_within, barrier, *range_in(barrier, query.first, query.last))
    found = receipts_of(session, entry, query.page, size, subject, among=among, former_dags=query.former_dags)
    return page._replace(receipts=found.receipts, has_older=found.has_older)


def pages_of(session: Session, entries: Sequence[Entry], query: HistoryQuery) -> Iterator[HistoryPage]:
    """One barrier's refusal hides no other's page."""
    for own in by_name(entries).values():
        try:
            yield page_of(session, latest_of(of_one_kind(own)), query)
        except XwsError as error:
            yield HistoryPage(own[0], query, refusal=str(error))


def _is_within(barrier: Barrier, start_ms: int, end_ms: int, firing: Firing) -> bool:
    is_dated = barrier.periods is not None and firing.period
    at_ms = labelled(barrier.period_rules.zone, firing.period).start_ms if is_dated else firing.closed_ms
    return start_ms <= at_ms < end_ms
