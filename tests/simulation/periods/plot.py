"""What a seed decides beforehand: a moment of the year, a barrier's arguments, their edits, and every upstream run."""

from copy import deepcopy
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from random import Random

from airflow_provider_xws.testing import Quirks
from tests.simulation.cluster import DOWNSTREAM_CONN_ID, DOWNSTREAM_JOB_ID
from tests.simulation.periods import dates
from tests.simulation.periods.trace import Edit, Run
from tests.simulation.plot import moment
from tests.simulation.world import EPOCH

HOUR, DAY = 3600, 86400
# Santiago changes its clocks at midnight, and Lord Howe by half an hour.
ZONES = ("Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "America/Santiago")
FEASTS = (date(2027, 3, 26), date(2027, 3, 29), date(2027, 5, 27), date(2027, 12, 25), date(2028, 1, 1))
EVERY = {
    "hour": ["hour"] * 4 + ["day"],
    "day": ["day"] * 6 + ["hour", "hour", "week", "month"],
    "week": ["day", "week", "week", "month"],
    "month": ["day", "week", "month", "month"],
    "quarter": ["month", "month", "quarter", "quarter", "year"],
    "year": ["quarter", "year"],
}
FAR_ZONES = ("Asia/Singapore", "America/Los_Angeles")
GROUPS = ("mon", "tue", "wed")


@cache
def clock_changes_ms(zone):
    quarters = range(1000 * (EPOCH + 45 * DAY), 1000 * (EPOCH + 330 * DAY), 1000 * DAY)
    days = [
        ms for ms in quarters if dates.local(zone, ms).utcoffset() != dates.local(zone, ms + 1000 * DAY).utcoffset()
    ]
    steps = (range(ms, ms + 1000 * (DAY + HOUR), dates.QUARTER_MS) for ms in days)
    offsets = (dates.local(zone, ms).utcoffset() for ms in days)
    return [
        next(ms for ms in s if dates.local(zone, ms).utcoffset() != old) for s, old in zip(steps, offsets, strict=True)
    ]


def _later(due):
    """By 90 minutes, which is more than any change of the clocks, but on the same day."""
    if not isinstance(due, str):
        return due + 5400
    minutes = min(60 * int(due[-5:-3]) + int(due[-2:]) + 90, 24 * 60 - 1)
    return f"{due[:-5]}{minutes // 60:02}:{minutes % 60:02}"


def _earlier(due):
    if not isinstance(due, str):
        return max(due - 5400, 0)
    minutes = max(60 * int(due[-5:-3]) + int(due[-2:]) - 90, 0)
    return f"{due[:-5]}{minutes // 60:02}:{minutes % 60:02}"


class Plot:
    def __init__(self, world):
        self.world = world
        self.rng = rng = Random(f"{world.seed}/plot")
        self.form, self.sweep = rng.choice(["sensor", "asset"]), rng.choice(["never", "never", "always"])
        self.kind = rng.choice([*dates.UNITS, *dates.UNITS[:4], "day", "day", "groups", "groups", "plain"])
        self.has_orders = self.kind not in dates.UNITS or self.chance(0.35)
        self.has_alerts = self.chance(0.45 if self.kind in dates.UNITS else 0.1)
        # A waiting barrier looks every ten minutes, and for orders every 20 s. That is what a seed costs.
        is_long = not self.has_orders and self.kind != "hour" and self.chance(0.03)
        self.span_seconds = 2 * DAY if is_long else HOUR if self.has_orders else 3 * HOUR
        self.poke_seconds = self.span_seconds // 5
        self.zone = rng.choice(ZONES)
        self._starts = {"week_start": rng.choice(["SUN", "THU"])} if self.kind == "week" and self.chance(0.4) else {}
        if self.kind in ("quarter", "year") and self.chance(0.5):
            self._starts = {"year_start": rng.choice(["FEB", "APR", "OCT"])}
        self.unit = " ".join([self.kind, *self._starts.values()])
        self._shares_jobs = self.chance(0.15)
        self._pivot_ms = self._some_pivot_ms()
        self.opening_ms = self._pivot_ms - round(1000 * self.span_seconds * rng.uniform(-0.3, 0.8))
        self.closing_ms = self.opening_ms + 1000 * self.span_seconds
        self.runs, self.periods, self.workspaces, self.identities, self._jobs = [], [], [], {}, {}
        self._conn_ids = ["eu", "us"][: rng.choice([1, 2, 2])]
        for conn_id in [*self._conn_ids, DOWNSTREAM_CONN_ID]:
            self._add_workspace(conn_id)
        self.downstream = world.connections[DOWNSTREAM_CONN_ID][0].job(DOWNSTREAM_JOB_ID, run_duration=5)

        self.arguments = {"jobs": [], "poke_interval": self.poke_seconds, "lookback": rng.choice([4, 48]) * HOUR}
        if self.kind in dates.UNITS:
            self._draw_periods()
        else:
            self._draw_groups()
        self.edits = [Edit(0, self.arguments)]
        for at_ms in sorted(self.some_ms(0.1) for _ in range(rng.choice([0, 0, 1, 2]) * (self.kind in dates.UNITS))):
            self.edits.append(Edit(at_ms, self._edited(deepcopy(self.edits[-1].arguments))))
        # The record of alerts goes with the state, so those may then be repeated.
        self.deletions_ms = sorted(self.some_ms(0.05) for _ in range(rng.choice([0, 0, 1, 2]) * (not self.has_alerts)))
        self._draw_results(Random(f"{world.seed}/results"))

    @property
    def changes_meaning(self):
        return len(self.edits) > 1

    def chance(self, probability):
        return self.rng.random() < probability

    def some_ms(self, earliest=0.0, latest=1.0):
        return self.opening_ms + round(1000 * self.span_seconds * self.rng.uniform(earliest, latest))

    def _draw_results(self, rng):
        """Whether DAG runs take a while and may fail, and the arguments that go by that."""
        self.has_results = rng.random() < 0.5
        in_order, has_finish_by = (
            self.kind in dates.UNITS and self.has_results and rng.random() < p for p in (0.6, 0.5)
        )
        alone = self._some_due() if has_finish_by else None
        for edit in self.edits:
            edit.arguments.update({"in_order": True} if in_order else {})
            edit.arguments.update({"finish_by": _later(edit.arguments.get("due", alone))} if has_finish_by else {})
        if self.kind in dates.UNITS and rng.random() < 0.2:
            alone = self._some_due() if alone is None else alone
            for edit in self.edits:
                edit.arguments["not_before"] = _earlier(edit.arguments.get("due", alone))

    def _some_pivot_ms(self):
        """A change of the clocks, or a midnight: next to that or to a feast, or at the end of a period."""
        rng, zone = self.rng, self.zone
        if (changes := clock_changes_ms(zone)) and self.chance(0.6 if self.kind in ("hour", "day") else 0.2):
            near_ms = rng.choice(changes)
            if self.chance(0.8 if self.kind == "hour" else 0.3):
                return near_ms
        elif self.chance(0.3):
            near_ms = dates.ms_of(zone, datetime.combine(rng.choice(FEASTS), time(12)))
        else:
            near_ms = 1000 * (EPOCH + rng.randrange(70 * DAY, 400 * DAY))
        unit = self.unit if self.kind in dates.UNITS[2:] else rng.choice(["day", "day", "day", "week"])
        span = dates.span_at(zone, unit, near_ms)
        start_ms = span.start_ms if span.start_ms > 1000 * (EPOCH + 10 * DAY) else span.end_ms  # the clock starts there
        return rng.choice([start_ms, span.end_ms, span.end_ms]) + 1000 * DAY * (unit == "month") * rng.randrange(2)

    def _add_workspace(self, conn_id):
        # Late listings, repairs and great skews are left to the simulation without periods.
        quirks = replace(
            Quirks.random(self.rng), listing_delay_seconds=0, idempotency_token_seconds=self.rng.choice([None, 0, 660])
        )
        skew = 0 if quirks.no_date_header else self.rng.choice([0, self.rng.uniform(-5, 5)])
        workspace = self.world.workspace(conn_id, quirks=quirks, clock_offset=skew)
        identity = self.identities[conn_id] = workspace.identity("airflow", admin=True)
        self.world.connections[conn_id] = workspace, identity.token
        self.workspaces += [workspace] * (conn_id != DOWNSTREAM_CONN_ID)

    def _new_job(self):
        conn_id, job_id = self.rng.choice(self._conn_ids), 11 * (len(self._jobs) + 1)
        workspace, shared = self.world.connections[conn_id][0], {}
        if self._shares_jobs:
            shared = {"shared_id": 1 + self._conn_ids.index(conn_id)}
        real_id = shared.get("shared_id", job_id)
        self._jobs[job_id] = workspace.jobs.get(real_id) or workspace.job(real_id, parameters={"mode": "real"})
        trials = {"match_parameters": {"mode": "real"}} if self.chance(0.2) else {}
        return {"databricks_conn_id": conn_id, "job_id": job_id, **trials, **shared}

    def _add_run(self, job, start_ms, end_ms, parameters, *, succeeded, **facts):
        is_trial = self.chance(0.04)
        is_scheduled, was_skipped = self.chance(0.5), not succeeded and self.chance(0.2)
        field = self.rng.choice([None] * 6 + ["notebook_params", "python_named_params"])
        run = self._jobs[job["job_id"]].start(
            at=moment(end_ms if was_skipped else start_ms),
            parameters={"entity": str(job["job_id"])}
            | ({"mode": "trial"} if is_trial else {})
            | ({} if field else parameters),
            task_parameters=field and {field: parameters},
            trigger="PERIODIC" if is_scheduled else self.rng.choice(["ONE_TIME", "RETRY"]),
        )
        if was_skipped:
            start_ms = end_ms
            run.skip("MAX_CONCURRENT_RUNS_EXCEEDED", at=moment(end_ms))
        else:
            run.finish("SUCCESS" if succeeded else "RUN_EXECUTION_ERROR", at=moment(end_ms))
        facts |= {"is_scheduled": is_scheduled, "was_skipped": was_skipped, "text": parameters.get("date", "")}
        facts["shared_id"] = job.get("shared_id")
        self.runs.append(Run(end_ms, run.run_id, job["job_id"], start_ms, succeeded, is_trial=is_trial, **facts))

    def _some_end_ms(self, earliest):
        """Some fall together, or on a full quarter of an hour, as periods and deadlines do."""
        end_ms = self.some_ms(earliest)
        if ties := [run.end_ms for run in self.runs if run.end_ms > self.opening_ms and self.chance(0.01)]:
            return ties[0]
        return end_ms - end_ms % dates.QUARTER_MS if self.chance(0.05) else end_ms

    def _some_duration_ms(self):
        return round(1000 * self.rng.choice([5, self.rng.uniform(60, min(self.span_seconds / 3, 2 * HOUR))]))

    # Without `period`

    def _draw_groups(self):
        rng = self.rng
        self.subjects = GROUPS if self.kind == "groups" else ("",)
        self.arguments |= {"group_by": "day"} if self.kind == "groups" else {}
        for _ in range(rng.choice([1, 2, 2, 3])):
            self.arguments["jobs"].append(job := self._new_job())
            for _ in range(rng.randint(1, 3 + len(self.subjects))):
                end_ms, group = self._some_end_ms(-0.1), rng.choice(self.subjects)
                start_ms, given = end_ms - self._some_duration_ms(), {"day": group} if group else {}
                self._add_run(job, start_ms, end_ms, given, succeeded=self.chance(0.85), group=group)

    # With it

    def _draw_periods(self):
        rng, arguments = self.rng, self.arguments
        arguments |= {"period": self.kind, "timezone": self.zone, **self._starts}
        if self.kind == "hour":
            arguments["lookback"] = 4 * HOUR
        pivot = dates.span_at(self.zone, self.unit, self._pivot_ms)
        before = [pivot]
        while len(before) < 7:
            before.append(dates.span_at(self.zone, self.unit, before[-1].start_ms - 1))
        others = [before[2], before[rng.choice([3, 6]) if self.kind in ("hour", "day") else 2]]
        others += [dates.span_at(self.zone, self.unit, pivot.end_ms)]
        if self.kind in ("day", "week") and self.chance(0.3):  # too far ahead to fire
            others += [dates.span_at(self.zone, self.unit, pivot.end_ms + 1000 * DAY * rng.choice([4, 30, 90]))]
        self.periods = sorted({before[1], pivot, *rng.sample(others, rng.choice([0, 1, 2]))})
        self.subjects = [period.label for period in self.periods]
        arguments |= self._some_calendar(0.35)
        for probability, name, value in (
            (0.7, "due", self._some_due()),
            (0.5, "on_rerun", "refire"),
            (0.1, "on_backlog", "latest"),
            (0.4, "stuck_after", self.span_seconds // 6),
        ):
            arguments |= {name: value} if self.chance(probability) else {}
        for _ in range(rng.choice([1, 2, 2, 3])):
            arguments["jobs"].append(self._dated_job(arguments))

    def _some_calendar(self, probability):
        """It leaves Monday and Thursday, so that the barrier and its jobs have a working day in common."""
        rng, found = self.rng, {}
        if self.chance(probability):
            found["days"] = rng.choice(["MON-FRI", "SUN-THU", "MON,THU", "SAT-THU", "MON-SUN"])
        if self.chance(probability):
            day = rng.choice(self.periods).last_day.isoformat()
            found["holidays"] = rng.choice([[day], [day], ["XECB"], ["DE-HE", day], ["US"], []])
        if self.chance(probability / 2):
            found["workdays"] = [rng.choice(self.periods).last_day.isoformat()]
        return found

    def _some_due(self):
        """Mostly one that passes while the seed runs."""
        due_ms = self.some_ms(-0.1, 1.2)
        due_ms -= due_ms % self.rng.choice([60_000, dates.QUARTER_MS])
        period, due = self.rng.choice(self.periods[:2]), dates.local(self.zone, due_ms)
        if self.kind == "hour" or self.chance(0.2):
            return min(max(due_ms - period.end_ms, 0) // 1000, 2 * HOUR if self.kind == "hour" else 3 * DAY)
        days = min(max((due.date() - period.last_day).days, 0), 3)
        return f"{self.rng.choice(['D', 'D', 'B'])}+{days} {due:%H:%M}".removeprefix("D+0 ")

    def _dated_job(self, arguments):
        rng, job = self.rng, self._new_job() | self._some_calendar(0.15)
        every = rng.choice(EVERY[self.kind])
        fires_dozens = not arguments["jobs"] and (self.kind == "hour" or every in ("month", "year"))
        if fires_dozens or (every == "hour" and self.span_seconds > DAY):
            every = self.kind  # or the seed would be slow
        job |= {"every": every} if every != self.kind or every in dates.UNITS[2:] else {}
        if arguments["jobs"] and "due" in arguments and self.chance(0.45):
            job["optional"] = True
        if self.chance(0.65) or self.kind in ("quarter", "year"):  # whose slots began before the history does
            job["date_from"] = "date"
            job |= {"date_format": "%d.%m.%Y"} if every != "hour" and self.chance(0.2) else {}
        if self.chance(0.3 if "date_from" in job else 0.7):
            parts = [] if "date_from" in job else [-6 * HOUR, -HOUR // 2, 2 * HOUR]
            job["date_offset"] = rng.choice([-HOUR, -HOUR, HOUR] if every == "hour" else [-DAY, -DAY, DAY, *parts])
        if every != "hour":
            job |= {"timezone": rng.choice(FAR_ZONES)} if self.chance(0.15) else {}
            job |= {"default_date": rng.choice([0, -DAY])} if "date_from" in job and self.chance(0.2) else {}
            if self.chance(0.1):  # with a calendar that no edit changes
                job |= {"date_offset": "-1B", "days": "MON-FRI", "holidays": rng.choice([[], ["US"]])}
        unit = dates.unit_of(arguments, job)
        slots = sorted({slot for period in self.periods for slot in dates.spans(self.zone, unit, *period[:2])})
        share = len(self.periods) / max(len(slots), len(self.periods))  # of the slots, in one period
        for slot in slots:
            counts = [0] if self.chance(0.12 * share) else [1, 1, 2, 3] if self.chance(share) else [1]
            for _ in range(rng.choice(counts)):
                self._add_dated_run(job, slot, succeeded=not self.chance(0.12 * share))
        return job

    def _add_dated_run(self, job, slot, *, succeeded):
        offset, lasts_ms = job.get("date_offset", 0), self._some_duration_ms()
        offset_ms = 1000 * (-DAY if offset == "-1B" else offset)
        if "date_from" in job:
            end_ms = self._some_end_ms(-min(0.4, 2 * HOUR / self.span_seconds))
            text, meant = self._spelling(job, slot, offset_ms)
            return self._add_run(job, end_ms - lasts_ms, end_ms, {"date": text}, succeeded=succeeded, date=meant)
        from_ms, until_ms = slot.start_ms - offset_ms, min(slot.end_ms - offset_ms, self.closing_ms - 1)
        from_ms = max(from_ms, min(self.opening_ms, until_ms) - 1000 * HOUR)
        start_ms = self.rng.choice([from_ms, *(round(self.rng.uniform(from_ms, until_ms)) for _ in range(5))])
        end_ms = self._some_end_ms(0) if self.chance(0.5) else 0
        if not 0 < end_ms - start_ms < 3000 * HOUR:  # a longer run may be beyond `lookback`
            end_ms = min(start_ms + lasts_ms, self.closing_ms)
        return from_ms < until_ms and self._add_run(job, start_ms, end_ms, {}, succeeded=succeeded)

    def _spelling(self, job, slot, offset_ms):
        """A value of the parameter for that slot, and the date that it means."""
        rng = self.rng
        if "default_date" in job and self.chance(0.4):
            return "", None
        if self.chance(0.02):
            return rng.choice(["", "soon", "01/02/2027", "1970-01-01", "2027-02-30"]), None
        when = dates.local(
            self.zone, rng.randrange(slot.start_ms, slot.end_ms, 60_000) - offset_ms * (slot.unit == "hour")
        )
        if slot.unit == "hour":
            when = when.replace(minute=0) if self.chance(0.5) else when
            meant = rng.choice(
                [when.astimezone(UTC), datetime.fromisoformat(when.isoformat()), when.replace(tzinfo=None)]
            )
            return meant.isoformat(timespec="minutes"), meant
        day = when.replace(tzinfo=None, hour=0, minute=0) - timedelta(milliseconds=offset_ms)
        if "date_format" not in job and self.chance(0.2):
            meant = moment(dates.ms_of(self.zone, day.replace(hour=when.hour)))
            meant = day.replace(tzinfo=UTC) if self.chance(0.4) else meant
            epoch = round(meant.timestamp())
            return rng.choice([f"{meant:%Y-%m-%dT%H:%M:%SZ}"] * 2 + [str(epoch), str(1000 * epoch)]), meant
        return day.strftime(job.get("date_format") or rng.choice(["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d"])), day

    def _edited(self, arguments):
        """P8. Neither the new filter nor the new timezone changes which runs count, or for which period."""
        rng, jobs = self.rng, arguments["jobs"]
        kinds = ["calendar", "calendar", "job's calendar", "due", "optional", "on_rerun", "filter", "timezone"]
        match rng.choice([*kinds, "jobs", "jobs", "jobs"]):
            case "timezone" if self.zone == "Europe/Berlin":
                arguments["timezone"] = "Europe/Paris"
            case "filter" | "timezone":
                rng.choice(jobs)["ignore_codes"] = [f"NEVER_SEEN_{len(self.edits)}"]
            case "calendar":
                arguments = {
                    key: value for key, value in arguments.items() if key not in ("days", "holidays", "workdays")
                }
                arguments |= self._some_calendar(0.4)
            case "job's calendar" if (job := rng.choice(jobs)).get("date_offset") != "-1B":
                job.update(self._some_calendar(0.7))
            case "optional" if len(jobs) > 1 and "due" in arguments:
                jobs[-1]["optional"] = not jobs[-1].get("optional")
            case "on_rerun":
                arguments["on_rerun"] = "report" if arguments.get("on_rerun") == "refire" else "refire"
            case "jobs" if len(jobs) > 1 and self.chance(0.6):
                jobs.pop()
            case "jobs":
                jobs.append(self._dated_job(arguments))
            case _:
                arguments["due"] = self._some_due()
        return arguments
