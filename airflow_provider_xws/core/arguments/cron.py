"""The wall clock of a cron schedule, on which a day has 23 or 25 hours twice a year."""

import heapq
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from itertools import takewhile
from typing import NamedTuple

from croniter import croniter

from airflow_provider_xws.core.times import DAY, SECOND, from_ms, to_ms


class Cron(NamedTuple):
    expressions: tuple[str, ...]
    zone: tzinfo

    def add(self, moment_ms: int, span: timedelta) -> int:
        """The span's whole days count on the wall clock, and the rest as time that passes."""
        days = timedelta(days=int(span / timedelta(days=1)))
        return (self._moment_ms(self._scheduled_time(moment_ms) + days) if days else moment_ms) + to_ms(span - days)

    def ticks(self, since_ms: int, until_ms: int) -> list[int]:
        found = (takewhile(lambda ms: ms < until_ms, self._ticks(each, since_ms - DAY)) for each in self.expressions)
        return sorted({tick_ms for ticks in found for tick_ms in ticks if tick_ms > since_ms - SECOND})

    def next_tick(self, after_ms: int) -> int:
        ticks = (self._ticks(each, after_ms - DAY) for each in self.expressions)
        return min(next(tick_ms for tick_ms in each if tick_ms > after_ms) for each in ticks)

    def _ticks(self, expression: str, after_ms: int) -> Iterator[int]:
        """As Airflow has them: only a schedule for every hour runs twice in the hour that is repeated."""
        if croniter(expression).expanded[1] == ["*"]:
            return heapq.merge(*(self._readings(expression, after_ms, fold) for fold in (0, 1)))
        return map(self._moment_ms, self._wall_ticks(expression, after_ms))

    def _readings(self, expression: str, after_ms: int, fold: int) -> Iterator[int]:
        """Without the times that are skipped. Of one that is repeated, `fold` picks the first or the second."""
        for wall_time in self._wall_ticks(expression, after_ms):
            moment_ms = to_ms(wall_time.replace(tzinfo=self.zone, fold=fold))
            if self._wall_time(moment_ms) == wall_time:
                yield moment_ms

    def _wall_ticks(self, expression: str, after_ms: int) -> Iterator[datetime]:
        """croniter gets no zone, since the one of Airflow 2.11 and 3.0 misses the hour that is repeated."""
        return croniter(expression, self._wall_time(after_ms)).all_next(datetime)

    def _moment_ms(self, wall_time: datetime) -> int:
        """Of a time that is skipped or repeated, Airflow takes the later reading."""
        return max(to_ms(wall_time.replace(tzinfo=self.zone, fold=fold)) for fold in (0, 1))

    def _scheduled_time(self, moment_ms: int) -> datetime:
        """The time on the wall clock; but 02:30 for a run that came at 03:30 because the clocks skipped 02:30."""
        wall_time = self._wall_time(moment_ms)
        unchanged = self._wall_time(moment_ms - DAY) + timedelta(days=1)
        was_skipped = unchanged != wall_time and self._moment_ms(unchanged) == moment_ms
        return unchanged if was_skipped and self._is_due(unchanged) and not self._is_due(wall_time) else wall_time

    def _wall_time(self, moment_ms: int) -> datetime:
        return from_ms(moment_ms).astimezone(self.zone).replace(tzinfo=None)

    def _is_due(self, wall_time: datetime) -> bool:
        return any(croniter.match(expression, wall_time) for expression in self.expressions)
