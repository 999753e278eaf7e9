"""The gauges that each barrier has. They are sent for the whole triggerer, and for each barrier by its name."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping

from airflow_provider_xws.polling.settings import Meter

Counts = Callable[[int], Mapping[str, int]]  # from the present time to each gauge's value


class BarrierGauges:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._sources: dict[object, tuple[str, Counts]] = {}
        self._gauges: set[str] = set()
        self._unsent_ends: set[str] = set()  # a collector keeps a gauge's last value, so these barriers still owe a 0

    def add(self, owner: object, barrier: str, counts: Counts) -> None:
        self._sources[owner] = barrier, counts
        self._gauges.update(counts(0).keys())

    def remove(self, owner: object) -> None:
        barrier, _ = self._sources.pop(owner)
        self._unsent_ends.add(barrier)

    def send(self, now_ms: int) -> None:
        """Several DAG runs may wait under one name, and are added up."""
        by_barrier: defaultdict[str, Counter[str]] = defaultdict(Counter, {end: Counter() for end in self._unsent_ends})
        self._unsent_ends.clear()
        for barrier, counts in self._sources.values():
            by_barrier[barrier].update(counts(now_ms))
        for gauge in sorted(self._gauges):
            self._meter.gauge(gauge, sum(values[gauge] for values in by_barrier.values()))
            for barrier in filter(None, by_barrier):
                self._meter.barrier_gauge(gauge, by_barrier[barrier][gauge], barrier)
