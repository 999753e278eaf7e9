"""Sets of periods, kept as the ranges of time that they cover. A year of days with none missing is one range."""

from bisect import bisect_right
from collections.abc import Iterator

from airflow_provider_xws.core.calendar.periods import Period

Ranges = tuple[tuple[int, int], ...]  # (start, end), in order and apart from each other


def has(ranges: Ranges, period: Period) -> bool:
    index = bisect_right(ranges, period.start_ms, key=lambda each: each[0])
    return index > 0 and period.start_ms < ranges[index - 1][1]


def plus(ranges: Ranges, period: Period) -> Ranges:
    touching = [(start, end) for start, end in ranges if start <= period.end_ms and period.start_ms <= end]
    starts, ends = zip((period.start_ms, period.end_ms), *touching, strict=True)
    return tuple(sorted([*(each for each in ranges if each not in touching), (min(starts), max(ends))]))


def minus(ranges: Ranges, period: Period) -> Ranges:
    parts = (((start, min(end, period.start_ms)), (max(start, period.end_ms), end)) for start, end in ranges)
    return tuple((start, end) for pair in parts for start, end in pair if start < end)


def gaps(ranges: Ranges, start_ms: int, end_ms: int) -> Iterator[tuple[int, int]]:
    """The parts of that time which the ranges leave out."""
    for start, end in (*ranges, (end_ms, end_ms)):
        if start_ms < min(start, end_ms):
            yield start_ms, min(start, end_ms)
        start_ms = max(start_ms, end)
