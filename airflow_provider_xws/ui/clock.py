"""Times as the page shows them: in one named zone, with ages that page.js keeps counting."""

import re
from datetime import datetime
from functools import cache
from typing import NamedTuple
from zoneinfo import available_timezones

from fastapi import Request
from markupsafe import Markup

from airflow_provider_xws.core.calendar.periods import wall_clock
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.times import iso, span_text, to_ms

# A time in a report's sentence, with the age that it had when that was written.
_MOMENT = re.compile(r"(?<= )(2\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ)(?: \([\w ]+ ago\))?")
_zones = cache(available_timezones)


class Clock(NamedTuple):
    zone: str
    now_ms: int

    def text(self, moment_ms: int, pattern: str = "") -> str:
        moment = wall_clock(self.zone, moment_ms)
        year = "" if moment.year == wall_clock(self.zone, self.now_ms).year else " %Y"
        return moment.strftime(pattern or f"%d %b{year} %H:%M %Z")

    def time(self, moment_ms: int) -> Markup:
        return Markup('<time datetime="{0}" title="{0}">{1}</time>').format(iso(moment_ms), self.text(moment_ms))

    def age(self, moment_ms: int) -> Markup:
        span = span_text(abs(self.now_ms - moment_ms))
        text = f"in {span}" if moment_ms > self.now_ms else f"{span} ago"
        return Markup('<span data-age="{}">{}</span>').format(moment_ms, text)

    def since(self, moment_ms: int) -> Markup:
        return Markup('<span data-since="{}">{}</span>').format(moment_ms, span_text(self.now_ms - moment_ms))

    def prose(self, text: str) -> Markup:
        """A report's sentence."""
        parts = _MOMENT.split(text[:1].upper() + text[1:])
        return Markup().join(self._moment(part) if index % 2 else part for index, part in enumerate(parts))

    def _moment(self, text: str) -> str:
        try:
            moment_ms = to_ms(datetime.fromisoformat(text))
        except ValueError:  # a job's own message can hold anything
            return text
        return Markup("{} ({})").format(self.time(moment_ms), self.age(moment_ms))


def zone_of(request: Request, barrier: Barrier | None = None) -> str:
    """The barrier's, or else the reader's, which page.js sends."""
    if barrier and barrier.periods:
        return barrier.periods.zone
    zone = request.cookies.get("xws_zone", "")
    return zone if zone in _zones() else "UTC"
