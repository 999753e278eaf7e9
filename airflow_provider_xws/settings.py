"""The [xws] section of Airflow's configuration, and Airflow's metrics."""

from datetime import timedelta

from airflow_provider_xws.compat import conf, stats
from airflow_provider_xws.core.errors import ArgumentError
from airflow_provider_xws.core.values import parse
from airflow_provider_xws.watching.tuning import Tuning


def tuning() -> Tuning:
    given = {name: conf.get("xws", name, fallback=None) or None for name in Tuning.model_fields}
    try:
        return parse(Tuning, given)
    except ArgumentError as error:
        raise ArgumentError(f"In the [xws] section of Airflow's configuration, {error}") from None


class AirflowMeter:
    def count(self, name: str) -> None:
        stats.incr(f"xws.{name}")

    def gauge(self, name: str, value: float) -> None:
        stats.gauge(f"xws.{name}", value)

    def timing(self, name: str, milliseconds: float) -> None:
        stats.timing(f"xws.{name}", timedelta(milliseconds=milliseconds))
