"""Holds an alert while other barriers may find the same one, so that they go to their callback together.

The alert stays in its barrier's outbox meanwhile. Nothing is kept only here, so a crash takes nothing with it.
"""

import asyncio
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from airflow_provider_xws.core.alerts.together import cause_of
from airflow_provider_xws.core.stored.records import Alert, AlertKind
from airflow_provider_xws.core.times import MINUTE, SECOND

LONGEST_MS = MINUTE  # from when the first alert was found
RESTART_MS = 20 * SECOND  # an older alert comes from the store, and the other barriers have yet to read theirs
LOOK_MS = SECOND


class Finder(Protocol):
    def may_find(self, kind: AlertKind, by_ms: int) -> bool: ...


F = TypeVar("F", bound=Finder)


class Batch(Generic[F]):
    """Alerts of one kind and cause. It has at most one of each barrier."""

    def __init__(self, first: Alert, now_ms: int) -> None:
        self.kind, self.cause = first.kind, cause_of(first)
        self.alerts: dict[F, Alert] = {}
        self.until_ms = max(first.found_ms + LONGEST_MS, now_ms + RESTART_MS)  # once it has closed, when that was
        self.closed, self.tried = asyncio.Event(), asyncio.Event()

    def hurry(self, now_ms: int) -> None:
        """It still takes what other barriers are finding at this moment."""
        self.until_ms = min(self.until_ms, now_ms + LOOK_MS)


class Gathering(Generic[F]):
    """For the barriers of one triggerer that have the same callback."""

    def __init__(self) -> None:
        self.finders: set[F] = set()
        self._open: list[Batch[F]] = []

    def add(self, finder: F, alert: Alert, now_ms: int) -> Batch[F]:
        """Whoever is the first in a batch has to `close` it."""
        about = alert.kind, cause_of(alert)
        fitting = (each for each in self._open if (each.kind, each.cause) == about and finder not in each.alerts)
        if (batch := next((each for each in fitting if each.alerts), None)) is None:
            self._open.append(batch := Batch(alert, now_ms))
        batch.alerts[finder] = alert
        return batch

    async def close(self, batch: Batch[F], now_ms: Callable[[], int]) -> None:
        """As soon as no other barrier can join in time."""
        while now_ms() < batch.until_ms and self._may_grow(batch):
            seconds = min(batch.until_ms - now_ms(), LOOK_MS) / SECOND
            await asyncio.sleep(seconds)
        batch.until_ms = now_ms()
        self.discard(batch)

    def discard(self, batch: Batch[F]) -> None:
        self._open = [each for each in self._open if each is not batch]
        batch.closed.set()

    def _may_grow(self, batch: Batch[F]) -> bool:
        return any(each.may_find(batch.kind, batch.until_ms) for each in self.finders if each not in batch.alerts)
