"""Sends a barrier's alerts beside its wait, so that a callback which hangs or fails delays nothing.

An alert leaves the record only once it has been delivered. A crash in between can repeat it, not lose it.
"""

import asyncio
import contextvars
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from airflow_provider_xws.core.alerts import owed
from airflow_provider_xws.core.alerts.owed import Outlook, Situation
from airflow_provider_xws.core.alerts.together import as_one, was_narrowed
from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.core.arguments.callback import without_secrets
from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.stored.records import ALERTS, Alert, AlertKind, Alerts, Claim
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.runtime.gathering import Batch, Gathering
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.reporter import Log
from airflow_provider_xws.runtime.throttles import WriteThrottle, throttles_of

CALLBACK_SECONDS = 30
FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 10, 120
TRIES_AS_ONE = 3  # then each also goes alone, since one barrier's alert, or their size, may be what fails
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
        self.gatherings: defaultdict[str, Gathering[Alerter]] = defaultdict(Gathering)  # by callback
        self.deliveries: dict[Batch[Alerter], asyncio.Task[None]] = {}


class Alerter:
    """Keeps a barrier's record of alerts. On a triggerer it delivers in the background; a worker calls `flush`."""

    def __init__(
        self, pollers: Pollers, channel: Channel, log: Log, record: Alerts | None, *, on_triggerer: bool
    ) -> None:
        self.record = record or Alerts(since_ms=pollers.now_ms())
        self._claimed: Sequence[Firing] = ()
        self._on_failure: Callable[[], None] = lambda: None
        self._pollers, self._channel, self._log = pollers, channel, log
        self._delivers = on_triggerer  # by itself, until it stops
        self._shared = _shared.setdefault(pollers, _Shared())
        self._records: BarrierRecords | None = None
        self._saved: Alerts | None = None
        self._outlook: Outlook | None = None  # None until it has looked
        self._context = contextvars.copy_context()  # it picks the task's log
        self._batches: list[Batch[Alerter]] = []
        self._is_left_behind = self._has_withdrawn = False
        self._gathering = self._shared.gatherings[channel.callback]
        if on_triggerer:
            self._gathering.finders.add(self)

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
        situation = situation._replace(claimed=self._claimed)
        record, self._outlook = owed.with_owed(self.record, situation, self._channel.words)
        self._take(record)
        return self._outlook

    def observe_fault(self, fault: str) -> None:
        now_ms, grace_ms = self._pollers.now_ms(), self._pollers.settings.error_grace_ms
        self._outlook = self._outlook or Outlook()
        self._take(owed.with_fault(self.record, fault, now_ms, grace_ms, self._channel.words))

    def observe_no_fault(self) -> None:
        self._take(owed.without_fault(self.record))

    def may_find(self, kind: AlertKind, by_ms: int) -> bool:
        grace_ms = self._pollers.settings.error_grace_ms
        return self._outlook is None or owed.may_find(self.record, self._outlook, kind, by_ms, grace_ms)

    async def flush(self) -> None:
        """Tries each alert once. A worker does this last, since only one thread at a time may talk to Airflow."""
        deadline = asyncio.get_running_loop().time() + WORKER_PATIENCE_SECONDS
        for alert in reversed(self.record.outbox):  # one that hangs must not hold up a new one
            if (left := deadline - asyncio.get_running_loop().time()) > 0:
                await self._try({self: alert}, left)

    async def finish_gathering(self) -> None:
        """For a trigger that is in no hurry to end."""
        self._gathering.finders.discard(self)
        for batch in list(self._batches):
            await batch.closed.wait()

    async def leave_behind(self) -> Alerts:
        """For a trigger whose wait is over. The triggerer goes on delivering, so the record returned has no outbox."""
        self._is_left_behind = True
        self._gathering.finders.discard(self)
        now_ms = self._pollers.now_ms()
        if untried := [batch for batch in self._batches if not batch.tried.is_set()]:
            for batch in untried:  # from here on, only this process would know of the alert
                batch.hurry(now_ms)
            patience_ms = min(max(batch.until_ms for batch in untried), now_ms) + TRIGGER_PATIENCE_MS - now_ms
            with suppress(TimeoutError):
                async with asyncio.timeout(patience_ms / SECOND):
                    for batch in untried:
                        await batch.tried.wait()
        return replace(self.record, outbox=())

    async def stop(self) -> None:
        """Whoever runs the barrier next sends what is undelivered, so it is taken out of its batch."""
        self._has_withdrawn = self._delivers and not self._is_left_behind  # a worker has yet to `flush`
        self._delivers = False
        self._gathering.finders.discard(self)
        batches = self._batches if self._has_withdrawn else []
        for batch in batches:
            del batch.alerts[self]
        if unwanted := [self._shared.deliveries[batch] for batch in batches if not batch.alerts]:
            for delivery in unwanted:
                delivery.cancel()
            await asyncio.wait(unwanted)
        await self._shared.writes.drop(self)

    def _take(self, record: Alerts) -> None:
        before, self.record = self.record, record
        for alert in record.outbox:
            if alert not in before.outbox:
                self._warn(f"Alert: {alert.title}")
        if record.failure != before.failure:
            self._on_failure()
        if self._records and record != self._saved:
            self._shared.writes.put(self, partial(self._save, self._records))
        for alert in reversed(record.outbox) if self._delivers else ():
            if all(batch.alerts.get(self) != alert for batch in self._batches):
                self._gather(alert)

    def _gather(self, alert: Alert) -> None:
        batch, deliveries = self._gathering.add(self, alert, self._pollers.now_ms()), self._shared.deliveries
        self._batches.append(batch)
        if batch not in deliveries:
            deliveries[batch] = asyncio.create_task(self._deliver(batch))
            deliveries[batch].add_done_callback(partial(self._forget, batch))

    def _forget(self, batch: "Batch[Alerter]", _: object) -> None:
        del self._shared.deliveries[batch]
        self._gathering.discard(batch)
        for alerter in batch.alerts:
            alerter._batches.remove(batch)

    def _warn(self, text: str) -> None:
        """An outage brings a line from every barrier at once, which is more than a triggerer's log can take."""
        log_throttle, _ = throttles_of(self._pollers)
        self._context.copy().run(log_throttle.put, object(), partial(self._log.warning, "%s", text))

    async def _save(self, records: BarrierRecords) -> None:
        if (record := self.record) != self._saved:
            with suppress(StoreDownError):
                await records.write(ALERTS, record)
                self._saved = record
            self._take(self.record)  # which queues another write, if that one failed

    async def _deliver(self, batch: "Batch[Alerter]") -> None:
        """For all the barriers in the batch. It goes on if this one stops."""
        await self._gathering.close(batch, self._pollers.now_ms)
        seconds = FIRST_RETRY_SECONDS
        for tries in count(1):
            together = list(batch.alerts)
            alone = await self._try_in_turn(batch, together)
            if not alone and tries >= TRIES_AS_ONE and len(together) > 1:
                alone = [each for each, alert in batch.alerts.items() if alert in each.record.outbox]
            await asyncio.gather(*(self._try_in_turn(batch, [each]) for each in alone))
            batch.tried.set()
            for alerter in [each for each, alert in batch.alerts.items() if alert not in each.record.outbox]:
                del batch.alerts[alerter]
                alerter._batches.remove(batch)
            if not batch.alerts:
                return
            await asyncio.sleep(seconds)
            seconds = min(2 * seconds, LAST_RETRY_SECONDS)

    async def _try_in_turn(self, batch: "Batch[Alerter]", alerters: "list[Alerter]") -> "list[Alerter]":
        async with self._shared.turns[self._channel.callback]:
            alerts = {each: batch.alerts[each] for each in alerters if each in batch.alerts}
            return await self._try(alerts, CALLBACK_SECONDS) if alerts else []

    async def _try(self, alerts: "dict[Alerter, Alert]", seconds: float) -> "list[Alerter]":
        """One call. Returns those that it left out, if the callback takes one barrier at a time."""
        first, *others = sorted(alerts, key=lambda each: each._channel.words.name)
        message = as_one([each._channel.words.context(alerts[each]) for each in (first, *others)])
        error = await _failure_of(first._channel, message, seconds)
        self._pollers.meter.count("alerts_sent" if error is None else "alerts_failed")
        tried, left_out = ([first], others) if was_narrowed(message) else ([first, *others], [])
        for alerter in tried:
            alerter._note_outcome(alerts[alerter], error)
        return left_out

    def _note_outcome(self, alert: Alert, error: BaseException | None) -> None:
        if self._has_withdrawn:  # the record is another's by now
            return
        if error is None:
            self._take(owed.delivered(self.record, alert))
            return
        why = "it took too long" if isinstance(error, TimeoutError) else f"it raised {type(error).__name__}"
        record = owed.undelivered(self.record, alert, why, self._pollers.now_ms())
        if record.failure != self.record.failure:
            self._warn(f"{record.failure} {without_secrets(str(error), self._channel.secrets)}")
        self._take(record)


async def _failure_of(channel: Channel, message: dict[str, Any], seconds: float) -> BaseException | None:
    try:
        async with asyncio.timeout(seconds):
            await channel.send(message)
    except (Exception, asyncio.CancelledError) as error:  # a callback may let one of its own escape
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        return error
    return None


_shared: WeakKeyDictionary[Pollers, _Shared] = WeakKeyDictionary()
