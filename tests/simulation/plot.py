"""What a seed decides beforehand: the workspaces, a barrier's arguments, its windows, and every upstream run."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

from airflow_provider_xws.testing import Quirks
from tests.simulation.cluster import DOWNSTREAM_CONN_ID, DOWNSTREAM_JOB_ID
from tests.simulation.oracle import SUCCESSES, End, Hidden, Late, matches
from tests.simulation.windows import PlannedWindow, daily_windows, tick_near_clock_change
from tests.simulation.world import EPOCH

FAILURES = ("RUN_EXECUTION_ERROR", "USER_CANCELED", "INTERNAL_ERROR")
DAYS = ("mon", "tue", "wed")
HOUR_REFERENCE, OTHER_REFERENCE = "{{job.start_time.hour}}", "{{job.trigger.type}}"
POLLS = 8  # in the time that upstreams run and faults strike. Requests are what a seed costs.


def moment(ms):
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=ms)


class Plot:
    def __init__(self, world):
        self.world = world
        self.rng = rng = Random(f"{world.seed}/plot")
        self.form = rng.choice(["sensor", "sensor", "asset", "asset", "window"])
        self.sweep = rng.choice(["never", "never", "always", "always", "auto"])
        self.is_long = self.chance(0.025)  # with room for a backlog, and histories that take several turns to read
        self.poke_seconds = 4 * 3600 if self.is_long else rng.choice([30, 120, 600, 1500])
        self.span_seconds = POLLS * self.poke_seconds
        self.opening_seconds = 4 * 3600  # before this, on the loop's clock, there is only history
        tick = tick_near_clock_change(rng) if self.form == "window" and self.chance(0.4) else None
        if tick:  # the upstreams run around the moment at which one day's window ends and the next one's begins
            self.opening_seconds = round(tick.at_ms / 1000 - EPOCH - self.span_seconds * rng.uniform(0, 0.6))
        self.lookback_seconds = rng.choice([600, 600, 48 * 3600])
        self.ends, self.doubts = [], []
        self.start_ms = {}  # by run id
        self.last_ms = 0  # when the last change has shown, on the clock of its workspace
        self.workspaces, self.job_ids = [], []  # by position
        self.identities = {}  # by connection
        self._twists = rng.choice([0, 1, 2, 3])  # each multiplies the histories that the oracle has to try

        conn_ids = ["eu", "us"][: rng.choice([1, 2, 2])]
        for conn_id in [*conn_ids, DOWNSTREAM_CONN_ID]:
            quirks = Quirks.random(rng)
            if quirks.idempotency_token_seconds:  # it lasts only until its run is listed, or not much longer
                seconds = rng.choice([2 * quirks.listing_delay_seconds, 660])
                quirks = replace(quirks, idempotency_token_seconds=seconds)
            # Without a Date header, the host's clock has to be right.
            skew = 0 if quirks.no_date_header else rng.choice([0, rng.uniform(-2, 2), rng.uniform(-400, 400)])
            workspace = world.workspace(conn_id, quirks=quirks, clock_offset=skew)
            identity = workspace.identity("airflow", admin=conn_id == DOWNSTREAM_CONN_ID or self.chance(0.4))
            self.identities[conn_id], world.connections[conn_id] = identity, (workspace, identity.token)
        self.downstream = world.connections[DOWNSTREAM_CONN_ID][0].job(DOWNSTREAM_JOB_ID, run_duration=5)

        self.arguments = self._barrier_arguments()
        self._day_default = {"day": rng.choice([HOUR_REFERENCE, OTHER_REFERENCE])} if self.chance(0.4) else {}
        if self._day_default.get("day") == HOUR_REFERENCE and "group_by" not in self.arguments and self.chance(0.3):
            self.arguments["match_parameters"] = {"day": str(moment(self.some_ms(0, 0.5)).hour)}
        for position in range(rng.choice([1, 2, 2, 2, 3])):
            conn_id = rng.choice(conn_ids)
            self.arguments["jobs"].append({"databricks_conn_id": conn_id, **self._job_arguments()})
            self.workspaces.append(world.connections[conn_id][0])
            self._add_job(position)
        if self.arguments.get("require") == "any" and self.chance(0.4):
            self._add_two_tasks(rng.choice(conn_ids))
        windows = daily_windows(tick) if tick else self._some_windows()
        self.windows = {window: self.some_ms(0.01, 1) for window in windows}  # with the moment that its DAG run begins
        self.arguments_after_edit = None
        self.changes = [] if self.form == "window" else self._some_changes(Random(f"{world.seed}/what changes"))

    def _some_changes(self, rng):
        """An edit that means something else is drawn only where the oracle has one history to go by."""
        arguments, jobs = self.arguments, self.arguments["jobs"]
        is_plain = not ({"require", "on_backlog"} & arguments.keys() or "max_age" in str(arguments))
        if is_plain and not self.doubts and len(jobs) > 1 and rng.random() < 0.5:
            fewer = arguments | {"jobs": jobs[:-1]}
            stricter = arguments | {"match_parameters": {"region": "north"}}
            self.arguments, self.arguments_after_edit = rng.choice(
                [(arguments, fewer), (fewer, arguments), (arguments, stricter)]
            )
            return ["edit"]
        kinds = ["deletion", "deletion", "rewording", "rewording", "deletion and rewording"]
        return rng.choices(kinds, k=rng.choice([0, 0, 0, 1, 1, 2])) + ["reset"] * (rng.random() < 0.08)

    @property
    def changes_meaning(self):
        return self.arguments_after_edit is not None

    @property
    def upstreams(self):
        """All the jobs, by position, whether before an edit or after it."""
        return max(self.arguments["jobs"], (self.arguments_after_edit or {}).get("jobs", []), key=len)

    def chance(self, probability):
        return self.rng.random() < probability

    def _barrier_arguments(self):
        rng = self.rng
        arguments = {"jobs": [], "poke_interval": self.poke_seconds, "lookback": self.lookback_seconds}
        if self.chance(0.2):
            arguments["require"] = "any"
        elif self.chance(0.15):
            arguments["max_age"] = self._some_age()
        for probability, name, value in (
            (0.35, "if_status", rng.choice(["DONE", "DONE", "FAILED"])),
            (0.3, "group_by", "day"),
            (0.15, "match_parameters", {"region": "north"}),
            (0.15, "ignore_codes", ["USER_CANCELED"]),
            (0.2, "on_backlog", "latest"),
            (0.2, "stuck_after", rng.choice([20, 2 * self.poke_seconds])),
        ):
            if self.chance(probability):
                arguments[name] = value
        return arguments

    def _job_arguments(self):
        rng, arguments = self.rng, {}
        if self.chance(0.15):
            arguments["if_status"] = rng.choice(["SUCCESS", "FAILED", "DONE"])
        elif self.chance(0.15):
            arguments["termination_codes"] = ["SUCCESS", rng.choice(FAILURES)]
        elif self.chance(0.1):
            arguments["ignore_codes"] = [rng.choice(["SUCCESS_WITH_FAILURES", "INTERNAL_ERROR"])]
        if self.chance(0.1):
            arguments["match_parameters"] = {"region": rng.choice(["north", "south"])}
        if self.chance(0.2):
            arguments["task_key"] = "load"
        if "require" not in self.arguments and self.chance(0.25):
            arguments |= {"max_age": self._some_age(), "reusable": self.chance(0.6)}
        return arguments

    def _some_windows(self):
        for index in range(self.rng.randint(1, 3) if self.form == "window" else 0):
            since_ms = self.some_ms(-0.3, 0.5) - index
            yield PlannedWindow(since_ms, max(self.some_ms(), since_ms + 1) if self.chance(0.75) else None)

    def _some_age(self):
        return round(self.span_seconds * self.rng.uniform(0.1, 0.8))

    def some_ms(self, earliest=0.0, latest=1.0):
        """A moment, between these fractions of the span. Some fall together, to make ties."""
        if self.ends and self.chance(0.15) and earliest <= 0 and latest >= 1:
            return self.rng.choice(self.ends).end_ms + self.rng.choice([0, 0, 1, 400])
        return round(1000 * (EPOCH + self.opening_seconds + self.span_seconds * self.rng.uniform(earliest, latest)))

    def _twist(self, probability):
        if happens := self._twists and self.chance(probability):
            self._twists -= 1
        return happens

    def _add_job(self, position):
        rng, upstream = self.rng, self.arguments["jobs"][position]
        job = self.new_job(position, f"upstream {position}")
        self.job_ids.append({job.job_id})
        upstream |= {"job_name": job.name} if self.chance(0.25) else {"job_id": job.job_id}
        times = [self.some_ms(-0.3, 1) if self.chance(0.4) else self.some_ms() for _ in range(rng.randint(4, 8))]
        if self.chance(0.7 if self.is_long else 0.08):  # more than a cache keeps or a page holds, of which few match
            for _ in range(rng.choice([60, 140] if self.is_long else [12, 30])):
                self._add_run(position, job, self.some_ms(), code="SUCCESS" if self.chance(0.1) else "USER_CANCELED")
        elif "job_name" in upstream and self._twist(0.7):
            self._redeploy(position, job, times)
            return
        for end_ms in times:
            self._add_run(position, job, end_ms, twists=True)
        if self.chance(0.3):
            self._add_skipped_run(position, job)
        if "task_key" in upstream and self.chance(0.4):
            self._add_run_that_leaves_the_task_out(job)
        if not self._identity(position).admin and self._twist(0.3):
            self._forbid(position, job)

    def _add_two_tasks(self, conn_id):
        """Two tasks of one job, which end in the same millisecond."""
        first = len(self.workspaces)
        self.workspaces += [self.world.connections[conn_id][0]] * 2
        self.arguments["jobs"] += [{"databricks_conn_id": conn_id, "task_key": key} for key in ("load", "publish")]
        job = self.new_job(first, "two tasks")
        self.job_ids += [{job.job_id}] * 2
        for upstream in self.arguments["jobs"][first:]:
            upstream |= {"job_id": job.job_id, "if_status": "SUCCESS"}
        for end_ms in [self.some_ms() for _ in range(3)]:
            start_ms, given = end_ms - 61_000, {"day": "mon", "region": "north"}
            run = job.complete(start=moment(start_ms), end=moment(end_ms), parameters=given)
            self.start_ms[run.run_id], self.last_ms = start_ms, max(self.last_ms, end_ms, run.listed_ms)
            self.ends += [End(end_ms, first + n, run.run_id, "SUCCESS", tuple(given.items())) for n in (0, 1)]

    def _add_skipped_run(self, position, job):
        """A run that never started, which some workspaces list with no end time."""
        quirks, end_ms = job.workspace.quirks, self.some_ms()
        if quirks.listing_delay_seconds and not self._twist(1):
            return
        code, given = self.rng.choice(["WORKSPACE_RUN_LIMIT_EXCEEDED", "DISABLED"]), {"day": "mon", "region": "north"}
        run = job.start(at=moment(end_ms), parameters=given)
        run.skip(code, at=moment(end_ms))
        self.start_ms[run.run_id], self.last_ms = end_ms, max(self.last_ms, run.listed_ms)
        if code == "DISABLED" and "task_key" in self.arguments["jobs"][position]:
            return  # a disabled task is no completion
        shown = "SKIPPED" if quirks.legacy_state_only and code != "DISABLED" else code
        self.ends.append(end := End(end_ms, position, run.run_id, shown, tuple(given.items())))
        if quirks.listing_delay_seconds:
            self.doubts.append(Late((end,), run.listed_ms))

    def _add_run_that_leaves_the_task_out(self, job):
        """A disabled task is no completion, however its run ends."""
        start_ms = self.some_ms()
        run = job.start(at=moment(start_ms), parameters={"day": "mon"})
        run.finish_task("load", "DISABLED", at=moment(start_ms + 1))
        run.finish(self.rng.choice(["SUCCESS", "RUN_EXECUTION_ERROR"]), at=moment(start_ms + 61_000))
        self.last_ms = max(self.last_ms, start_ms + 61_000, run.listed_ms)

    def new_job(self, position, name):
        compute = self.rng.choice([{}, {"existing_cluster_id": "shared"}])  # with none, it is serverless
        tasks = [{"task_key": "load", "max_retries": self.rng.choice([0, 1]), **compute}, "publish"]
        job = self.workspaces[position].job(name=name, parameters={"region": "north", **self._day_default}, tasks=tasks)
        job.grant(self._identity(position))
        return job

    def _identity(self, position):
        return self.identities[self.arguments["jobs"][position]["databricks_conn_id"]]

    def _forbid(self, position, job):
        """For a while the job may not be viewed."""
        identity, from_ms = self._identity(position), self.some_ms(0.05, 0.9)
        until_ms = from_ms + self.rng.randrange(2000 * self.poke_seconds)
        job.workspace.timeline.at(from_ms, lambda: job.revoke(identity))
        job.workspace.timeline.at(until_ms, lambda: job.grant(identity))
        self.last_ms = max(self.last_ms, until_ms)
        if self.sweep != "never":  # to a sweep it looks quiet, until a probe
            ends = (end for end in self.ends if end.position == position and self.start_ms[end.run_id] < until_ms)
            self.doubts.append(Late(tuple(ends)))

    def _redeploy(self, position, old, times):
        """The job is deleted with its runs, and soon another has its name."""
        deleted_ms = self.some_ms(0.2, 0.7)
        named_ms = deleted_ms + self.rng.choice([0, 5_000, 100_000])
        new = self.new_job(position, "not deployed yet")
        self.job_ids[position].add(new.job_id)
        old.workspace.timeline.at(deleted_ms, old.delete)
        old.workspace.timeline.at(named_ms, lambda: setattr(new, "name", old.name))
        gone = [end for ms in times if ms < deleted_ms for end in self._add_run(position, old, ms, tail_ms=0)]
        later = [ms for ms in times if ms > named_ms + 61_000] or [named_ms + 90_000]
        made = [end for ms in later for end in self._add_run(position, new, ms, earliest_ms=named_ms)]
        # A worker can no longer read the old runs, while a triggerer may still hold them.
        self.doubts += [Late(tuple(gone)), Hidden(tuple(gone))]
        if self.sweep != "never" or old.workspace.quirks.missing_job_lists_empty:  # the old job looks quiet
            self.doubts.append(Late(tuple(made)))

    def _add_run(self, position, job, end_ms, *, code=None, twists=False, earliest_ms=0, tail_ms=None):
        """Schedules a run in which the watched job or task ends at that moment, and returns its completions."""
        rng, quirks = self.rng, job.workspace.quirks
        failures = FAILURES if quirks.legacy_state_only else (*FAILURES, "A_CODE_OF_THE_FUTURE")
        code = code or rng.choice(["SUCCESS"] * 7 + ["SUCCESS_WITH_FAILURES", *failures])
        given = (
            {"day": rng.choice(DAYS[: rng.choice([1, 3])])} if self.chance(0.3 if self._day_default else 0.95) else {}
        )
        given |= {"region": "south"} if self.chance(0.2) else {}

        late = twists and self._twist(0.15)
        lasts = rng.uniform(1, 60) if late else rng.choice([61, rng.uniform(61, 400), rng.uniform(61, 3 * 3600)])
        start_ms = max(end_ms - round(1000 * lasts), earliest_ms)
        resolved = {"day": str(moment(start_ms).hour)} if (job.parameters | given).get("day") == HOUR_REFERENCE else {}
        parameters = tuple((job.parameters | resolved | given).items())
        listed_after = rng.uniform(lasts, 599) if late else 0
        run = job.start(at=moment(start_ms), parameters=given, listed_after=listed_after)
        if lasts < self.lookback_seconds and self.chance(0.15):
            run.set_state(rng.choice(["BLOCKED", "QUEUED", "A_STATE_OF_THE_FUTURE"]), at=moment(start_ms + 1))
        self.start_ms[run.run_id] = start_ms
        ends = [End(end_ms, position, run.run_id, code, parameters)]

        if "task_key" in self.arguments["jobs"][position]:
            over_ms = end_ms + (rng.choice([0, 1000, 500 * self.span_seconds]) if tail_ms is None else tail_ms)
            serverless = "existing_cluster_id" not in job.tasks["load"]
            if serverless and code not in SUCCESSES:  # it may be retried for as long as its run goes on
                ends = [ends[0]._replace(end_ms=over_ms)]
            if (job.tasks["load"]["max_retries"] or serverless) and (code not in SUCCESSES or self.chance(0.3)):
                run.finish_task("load", "RUN_EXECUTION_ERROR", at=moment((2 * start_ms + end_ms) // 3))
                run.retry_task("load", at=moment((start_ms + end_ms) // 2))
            run.finish_task("load", code, at=moment(end_ms))
        else:
            over_ms = end_ms
            if end_ms - start_ms > 3000 and self.chance(0.2):
                run.set_state("TERMINATING", code=code, at=moment(end_ms - 3000))
        run.finish(code, at=moment(over_ms))
        if late:
            self.doubts.append(Late(tuple(ends), run.listed_ms))

        # A repair may move the start time, and so what a reference to it stands for.
        may_repair = twists and not late and not resolved
        if may_repair and code not in SUCCESSES and self._twist(0.7):
            again = rng.choice(["SUCCESS", "SUCCESS", "RUN_EXECUTION_ERROR"])
            over_ms = self._repair(run, over_ms, again)
            ends.append(End(over_ms, position, run.run_id, again, parameters))
            self._doubt_repair(*ends, quirks)
        elif may_repair and "task_key" in self.arguments["jobs"][position] and self.chance(0.3):
            over_ms = self._repair(run, over_ms, code, tasks=["publish"])  # the watched task does not complete again
        self.last_ms = max(self.last_ms, over_ms, run.listed_ms)
        self.ends += ends
        return ends

    def _repair(self, run, after_ms, code, tasks=()):
        """Returns when the repair ends."""
        repair_ms = after_ms + round(self.rng.uniform(1, 300 * self.span_seconds))
        over_ms = repair_ms + round(self.rng.uniform(1, 300 * self.span_seconds))
        run.repair(at=moment(repair_ms), tasks=tasks)
        run.finish(code, at=moment(over_ms))
        return over_ms

    def _doubt_repair(self, failed, repaired, quirks):
        if matches(self.arguments, failed):
            self.doubts.append(Hidden((failed,)))
        if repaired.end_ms - self.start_ms[repaired.run_id] > 1000 * self.lookback_seconds:
            self.doubts.append(Hidden((repaired,)))
        # A repair that falls between two polls shows only on the job's latest page, or to a probe.
        if self.sweep != "never" or quirks.short_pages or len(self.ends) > 20:
            self.doubts.append(Late((repaired,)))
