"""Sends a barrier's alerts beside its wait, so that a callback which hangs or fails delays nothing.

An alert is delivered as soon as it is found, and the record follows. A crash in between can repeat it, not lose it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from airflow_provider_xws.core.alerts import owed
from airflow_provider_xws.core.alerts.owed import Outlook, Situation
from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.core.arguments.callback import without_secrets
from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.stored.records import ALERTS, Alert, Alerts, Claim
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.tasks import wait_for_event
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.reporter import Log
from airflow_provider_xws.runtime.throttles import WriteThrottle, throttles_of

CALLBACK_SECONDS = 30
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 10, 120
CALLS_AT_ONCE = 8  # of one callback, so that one which hangs takes no other's turn
# How long the end of a wait is put off for the first try at an alert that has just been found.
TRIGGER_PATIENCE_MS = 5 * SECOND
WORKER_PATIENCE_SECONDS = 10


class Channel(NamedTuple):
    """Where one barrier's alerts go."""

    words: Words
    callback: str  # tells it from other callbacks
    send: Callable[[dict[str, Any]], Awaitable[None]]
    secrets: Sequence[str] = ()  # among its arguments


class _Shared:
    """What the barriers of one process have in common."""

    def __init__(self) -> None:
        self.turns: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(CALLS_AT_ONCE))
        self.writes = WriteThrottle()  # apart from the reports', which an outage fills
        self.left_behind: set[asyncio.Task[None]] = set()


class Alerter:
    """Keeps a barrier's record of alerts. On a triggerer it delivers in the background; a worker calls `flush`."""

    def __init__(
        self, pollers: Pollers, channel: Channel, log: Log, record: Alerts | None, *, on_triggerer: bool
    ) -> None:
        self.record = record or Alerts(since_ms=pollers.now_ms())
        self._claimed: Sequence[Firing] = ()
        self._on_failure: Callable[[], None] = lambda: None
        self._pollers, self._channel, self._log = pollers, channel, log
        self._on_triggerer = on_triggerer
        self._shared = _shared.setdefault(pollers, _Shared())
        self._records: BarrierRecords | None = None
        self._saved: Alerts | None = None
        self._found, self._tried = asyncio.Event(), asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    async def keep_in(self, records: BarrierRecords) -> None:
        """For a watcher. It goes on from the stored record, and stores each change."""
        if self._records:
            return
        if stored := await records.alerts():
            self.record = replace(stored, outbox=(*stored.outbox, *self.record.outbox))
        else:
            await records.write(ALERTS, self.record)
        self._records, self._saved = records, stored or self.record

    def call_on_failure(self, call: Callable[[], None]) -> None:
        """It is called whenever `record.failure` changes."""
        self._on_failure = call

    def take_claims(self, claims: Sequence[Claim]) -> None:
        self._claimed = [claim.firing for claim in claims]

    def observe(self, situation: Situation) -> Outlook:
        record, outlook = owed.with_owed(self.record, situation._replace(claimed=self._claimed), self._channel.words)
        self._take(record)
        return outlook

    def observe_fault(self, fault: str) -> None:
        now_ms, grace_ms = self._pollers.now_ms(), self._pollers.settings.error_grace_ms
        self._take(owed.with_fault(self.record, fault, now_ms, grace_ms, self._channel.words))

    def observe_no_fault(self) -> None:
        self._take(owed.without_fault(self.record))

    async def flush(self) -> None:
        """Tries each alert once. A worker does this last, since only one thread at a time may talk to Airflow."""
        deadline = asyncio.get_running_loop().time() + WORKER_PATIENCE_SECONDS
        for alert in reversed(self.record.outbox):  # one that hangs must not hold up a new one
            if (left := deadline - asyncio.get_running_loop().time()) > 0:
                await self._try(alert, left)

    async def leave_behind(self) -> Alerts:
        """For a trigger whose wait is over. The triggerer goes on delivering, so the record returned has no outbox."""
        if (sender := self._sender) and self.record.outbox:
            self._shared.left_behind.add(sender)
            sender.add_done_callback(self._shared.left_behind.discard)
            patience_ms = self.record.outbox[-1].found_ms + TRIGGER_PATIENCE_MS - self._pollers.now_ms()
            await wait_for_event(self._tried, max(patience_ms, 0) / SECOND)
        return replace(self.record, outbox=())

    async def stop(self) -> None:
        if (sender := self._sender) and sender not in self._shared.left_behind:
            sender.cancel()
            await asyncio.wait([sender])
        await self._shared.writes.drop(self)

    def _take(self, record: Alerts) -> None:
        before, self.record = self.record, record
        for alert in record.outbox:
            if alert not in before.outbox:
                self._warn(f"Alert: {alert.title}")
                self._tried.clear()
                self._found.set()
        if record.failure != before.failure:
            self._on_failure()
        if self._records and record != self._saved:
            self._shared.writes.put(self, partial(self._save, self._records))
        if self._on_triggerer and record.outbox and (self._sender is None or self._sender.done()):
            self._sender = asyncio.create_task(self._send())

    def _warn(self, text: str) -> None:
        """An outage brings a line from every barrier at once, which is more than a triggerer's log can take."""
        log_throttle, _ = throttles_of(self._pollers)
        log_throttle.put(object(), partial(self._log.warning, "%s", text))

    async def _save(self, records: BarrierRecords) -> None:
        if (record := self.record) != self._saved:
            with suppress(StoreDownError):
                await records.write(ALERTS, record)
                self._saved = record
            self._take(self.record)  # which queues another write, if that one failed

    async def _send(self) -> None:
        seconds = FIRST_RETRY_SECONDS
        while self.record.outbox:
            self._found.clear()
            for alert in reversed(self.record.outbox):  # one that keeps failing must not hold up a new one
                if not self._found.is_set():
                    async with self._shared.turns[self._channel.callback]:
                        await self._try(alert, CALLBACK_SECONDS)
            if not self._found.is_set():
                self._tried.set()
            if self.record.outbox:
                await wait_for_event(self._found, seconds)
                seconds = min(2 * seconds, LAST_RETRY_SECONDS)

    async def _try(self, alert: Alert, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self._channel.send(self._channel.words.context(alert))
        except (Exception, asyncio.CancelledError) as error:  # a callback may let one of its own escape
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            why = "it took too long" if isinstance(error, TimeoutError) else f"it raised {type(error).__name__}"
            record = owed.undelivered(self.record, alert, why, self._pollers.now_ms())
            if record.failure != self.record.failure:
                self._warn(f"{record.failure} {without_secrets(str(error), self._channel.secrets)}")
            self._pollers.meter.count("alerts_failed")
            self._take(record)
        else:
            self._pollers.meter.count("alerts_sent")
            self._take(owed.delivered(self.record, alert))


_shared: WeakKeyDictionary[Pollers, _Shared] = WeakKeyDictionary()
