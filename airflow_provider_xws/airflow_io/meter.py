"""Sends our measurements wherever Airflow's [metrics] section sends its own."""

import re
from datetime import timedelta
from functools import cached_property

from airflow_provider_xws.airflow_io.compat import conf, stats
from airflow_provider_xws.core.text import digest

TAG = "barrier"
MAX_TAG_LENGTH = 150  # InfluxDB's tags are part of the metric's name, of which Airflow allows 250 characters


class TriggererMeter:
    def count(self, name: str) -> None:
        stats.incr(f"xws.{name}")

    def gauge(self, name: str, value: float) -> None:
        stats.gauge(f"xws.{name}", value)

    def barrier_gauge(self, name: str, value: float, barrier: str) -> None:
        if self._has_tags:  # or each barrier would overwrite the last one's value
            stats.gauge(f"xws.barrier.{name}", value, tags={TAG: _tag_value(barrier)})

    def timing(self, name: str, milliseconds: float) -> None:
        stats.timing(f"xws.{name}", timedelta(milliseconds=milliseconds))

    @cached_property
    def _has_tags(self) -> bool:
        """Airflow takes the first of these backends that is on."""
        if _is_on("statsd_datadog_enabled"):
            return _is_on("statsd_datadog_metrics_tags") and not _is_tag_disabled()
        if _is_on("statsd_on"):
            return _is_on("statsd_influxdb_enabled") and not _is_tag_disabled()
        return _is_on("otel_on")


class WorkerMeter(TriggererMeter):
    """Gauges describe the triggerer, and a worker's would overwrite them."""

    def gauge(self, name: str, value: float) -> None:
        pass

    def barrier_gauge(self, name: str, value: float, barrier: str) -> None:
        pass


def _is_on(option: str) -> bool:
    return bool(conf.getboolean("metrics", option, fallback=False))


def _is_tag_disabled() -> bool:
    patterns = conf.get("metrics", "statsd_disabled_tags", fallback="")
    return any(re.search(pattern.strip(), TAG) for pattern in patterns.lower().split(",")) if patterns else False


def _tag_value(barrier: str) -> str:
    """Airflow drops a metric that has other characters. The hash keeps apart two names that differ only in those."""
    plain = re.sub(r"[^A-Za-z0-9_./-]", "_", barrier)[:MAX_TAG_LENGTH]
    return plain if plain == barrier else f"{plain}-{digest(barrier)[:6]}"
