"""The DAG runs of a sensor with `since`: what each is given, and which moments that has to mean."""

from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from airflow_provider_xws.core.arguments.barrier import WindowArguments
from airflow_provider_xws.core.arguments.cron import Cron
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.barrier import Window

BERLIN = ZoneInfo("Europe/Berlin")
# When Airflow runs each schedule on four days in a row. The clocks change on the third, and skip or repeat 02:30.
TICKS = (
    ("0 6 * * *", "2027-03-26T06:00+01 2027-03-27T06:00+01 2027-03-28T06:00+02 2027-03-29T06:00+02"),
    ("30 2 * * *", "2027-03-26T02:30+01 2027-03-27T02:30+01 2027-03-28T03:30+02 2027-03-29T02:30+02"),
    ("0 6 * * *", "2027-10-29T06:00+02 2027-10-30T06:00+02 2027-10-31T06:00+01 2027-11-01T06:00+01"),
    ("30 2 * * *", "2027-10-29T02:30+02 2027-10-30T02:30+02 2027-10-31T02:30+01 2027-11-01T02:30+01"),
)


class Tick(NamedTuple):
    cron: str
    before_ms: int
    at_ms: int
    after_ms: int


class PlannedWindow(NamedTuple):
    """The oracle goes by `since_ms` and `until_ms`. With a `cron`, the sensor has to work them out."""

    since_ms: int
    until_ms: int | None = None
    cron: str | None = None

    @property
    def run_id(self):
        return f"{self.since_ms}-{self.until_ms}"

    def as_the_sensor_has_it(self):
        if self.cron is None:
            return Window(self.since_ms, self.until_ms)
        times = parse(WindowArguments, {"since": timedelta(days=1), "until": 0})
        return times.window(self.until_ms, Cron((self.cron,), BERLIN))


def tick_near_clock_change(rng):
    cron, texts = rng.choice(TICKS)
    moments = [round(1000 * datetime.fromisoformat(text).timestamp()) for text in texts.split()]
    return Tick(cron, *rng.choice([moments[:3], moments[:3], moments[1:]]))


def daily_windows(tick):
    return [PlannedWindow(tick.before_ms, tick.at_ms, tick.cron), PlannedWindow(tick.at_ms, tick.after_ms, tick.cron)]
