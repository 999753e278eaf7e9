"""Three weeks in the life of the demo's daily close. Its workspaces' clocks start that far back, and then catch up."""

from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from airflow_provider_xws.testing import Emulator, Job

PAST = timedelta(days=21)
_ZONE = ZoneInfo("Europe/Berlin")
_DUE_HOUR = 31  # hours count from the midnight at which the business date begins


class ClosePast:
    def __init__(self, emulator: Emulator) -> None:
        emea, americas = (emulator.workspace(number, clock_offset=-PAST) for number in (444, 555))
        self.workspaces = {"emea": emea, "americas": americas}
        self._sales, self._clicks = (emea.job(name=name, schedule="0 0 1 * * ?") for name in ("sales", "web_clicks"))
        self._ledger, self._rates = (americas.job(name=name, schedule="0 0 2 * * ?") for name in ("ledger", "fx_rates"))
        self.waiting = self._plan_runs()

    def catch_up(self) -> None:
        for workspace in self.workspaces.values():
            workspace.advance(PAST)

    def _plan_runs(self) -> date:
        """Returns the last date that was due, for which fx_rates fails."""
        now = datetime.now(_ZONE)
        dates = [(now - PAST).date() + timedelta(days) for days in range(-1, PAST.days + 2)]
        dates = [day for day in dates if day.weekday() < 5]
        waiting = max(day for day in dates if _at(day, _DUE_HOUR) < now)
        slow, without_clicks, restated = (dates[index] for index in (4, 7, 10))
        for day in dates:
            _run(self._sales, day, 26)
            _run(self._ledger, day, 33 if day == slow else 28)
            _run(self._rates, day, 27, succeeds=day != waiting)
            _run(self._clicks, day, 26.5, succeeds=day != without_clicks)
        _run(self._sales, restated, 38)
        return waiting


def _at(day: date, hour: float) -> datetime:
    return datetime.combine(day, time(), _ZONE) + timedelta(hours=hour)


def _run(job: Job, day: date, end_hour: float, *, succeeds: bool = True) -> None:
    code, parameters = "SUCCESS" if succeeds else "RUN_EXECUTION_ERROR", {"business_date": day.isoformat()}
    job.complete(code, start=_at(day, end_hour - 1), end=_at(day, end_hour), parameters=parameters)
