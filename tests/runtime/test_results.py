"""What a barrier does about its firings' results, on a clock that starts at 08:00 UTC on Friday, 2027-01-15."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from airflow_provider_xws.core.stored.records import REPORT, Published
from airflow_provider_xws.core.times import to_ms
from airflow_provider_xws.testing import Fault
from tests.simulation.periods.story import DAILY, Story, both_forms
from tests.simulation.stage import DAY, HOUR, MINUTE

FRIDAY, SATURDAY, SUNDAY, MONDAY = (f"2027-01-{day}" for day in (15, 16, 17, 18))


class Close(Story):
    """Its DAG runs go on until the test ends them, or else for `lasting` seconds."""

    def __init__(self, job_count=1, *, lasting=None, **arguments):
        jobs = [{"databricks_conn_id": f"w{n}", "job_id": n, "date_from": "day"} for n in range(1, job_count + 1)]
        super().__init__(job_count, **DAILY | {"jobs": jobs} | arguments)
        self.alerts, self.lasting, self._setters = [], lasting, {}
        self.cluster.on_alert, self.cluster.finish = self._receive, self._finish

    async def _receive(self, alert):
        self.alerts.append(alert | {"at": f"{datetime.fromtimestamp(self.world.now_ms() / 1000, UTC):%d %H:%M}"})

    async def _finish(self, subject, set_state):
        self._setters[subject] = set_state
        if self.lasting is not None:
            await asyncio.sleep(self.lasting)
            set_state("success")

    async def complete(self, *days):
        for day in days:
            for job in self.jobs:
                job.complete(parameters={"day": day})
            await asyncio.sleep(12 * MINUTE)

    async def end(self, day, state):
        self._setters[day](state)
        await asyncio.sleep(3 * MINUTE)

    async def until(self, day, hour):
        await asyncio.sleep(datetime.fromisoformat(f"{day}T00:00Z").timestamp() + hour * HOUR - self.world.clock())

    @property
    def claimed(self):
        return [claim.subject for claim in self.trace.claims]

    @property
    def told(self):
        return [(alert["kind"], *alert["periods"]) for alert in self.alerts]

    @property
    def report(self):
        return self.cluster.store.record(REPORT, Published).report


@both_forms
def test_an_idle_barrier_looks_at_no_dag_run_and_reads_its_store_no_more_than_one_that_never_fired(form):
    def reads_in_six_hours(days):
        story, reads = Close(lasting=MINUTE), Counter()
        get = story.cluster.store.get

        async def counted(key):
            reads[key] += 1
            return await get(key)

        async def script():
            await story.complete(*days)
            await story.until(FRIDAY, 10)
            story.cluster.looks, story.cluster.store.get = 0, counted
            await asyncio.sleep(6 * HOUR)

        story.play(form, script)
        return story.cluster.looks, reads

    (looks, reads), (_, usual) = reads_in_six_hours([FRIDAY]), reads_in_six_hours([])
    assert looks == 0
    assert reads.total() <= usual.total() + 2  # the quiet evaluations may fall otherwise


@both_forms
def test_a_failure_alerts_once_in_spite_of_restarts_and_again_if_it_fails_again(form):
    story = Close()

    async def script():
        await story.complete(FRIDAY)
        await story.end(FRIDAY, "failed")
        await story.complete(SATURDAY)
        story.cluster.kill_triggerer()
        await asyncio.sleep(HOUR)
        assert story.told == [("failed", FRIDAY)]
        await story.end(FRIDAY, "running")
        await story.end(FRIDAY, "failed")

    story.play(form, script)
    assert story.told == [("failed", FRIDAY)] * 2
    assert "task 'report' failed" in story.alerts[0]["text"]
    assert f"xws drop close/wait --period {FRIDAY}" in story.alerts[0]["text"]


@both_forms
def test_one_failure_holds_later_dates_and_sends_only_overdue_for_them(form):
    story = Close(in_order=True, days="MON-FRI", due="18:00", finish_by="20:00", stuck_after=HOUR)

    async def script():
        await story.complete(MONDAY, FRIDAY)
        await story.end(FRIDAY, "failed")
        await story.until(MONDAY, 23)
        assert story.claimed == [FRIDAY]
        assert (story.report.headline, story.report.is_stuck(story.world.now_ms())) == (
            f"{MONDAY} is complete, and waits for {FRIDAY}, which has failed.",
            False,
        )
        await story.order("drop", period=FRIDAY)
        await asyncio.sleep(2 * MINUTE)

    story.play(form, script)
    assert story.claimed == [FRIDAY, MONDAY]
    assert story.told == [("failed", FRIDAY), ("overdue", FRIDAY), ("overdue", MONDAY)]
    assert [alert["at"] for alert in story.alerts[1:]] == ["15 20:00", "18 20:00"]


@both_forms
def test_a_held_date_waits_for_its_reruns_and_fires_with_the_newest_runs(form):
    story, reruns = Close(in_order=True), []

    async def script():
        await story.complete(FRIDAY, SATURDAY, SATURDAY)
        reruns.append(story.jobs[0].start(parameters={"day": SATURDAY}))
        await asyncio.sleep(12 * MINUTE)
        await story.end(FRIDAY, "success")
        assert story.claimed == [FRIDAY]
        reruns[0].finish()
        await asyncio.sleep(HOUR)

    story.play(form, script)
    assert (story.launched[1], story.told) == ([reruns[0].run_id], [])


def test_a_held_date_does_not_expire_and_nor_does_the_one_that_holds_it():
    story = Close(in_order=True, lasting=0, poke_interval=6 * HOUR, days="FRI,SAT")
    story.cluster.watcher_options = lambda _: {}  # or it would look for orders every 20 s

    async def script():
        await story.complete(SATURDAY)
        await asyncio.sleep(63 * DAY)
        await story.complete(FRIDAY)
        await asyncio.sleep(7 * HOUR)

    story.play("asset", script)
    assert story.claimed == [FRIDAY, SATURDAY]


def test_a_period_that_expires_sends_one_alert():
    story = Close(poke_interval=6 * HOUR, days="FRI", stuck_after=100 * DAY)
    story.cluster.watcher_options = lambda _: {"channel": story.cluster.channel}
    story.play("asset", lambda: asyncio.sleep(63 * DAY))
    assert story.told == [("expired", FRIDAY)]


@both_forms
def test_what_fired_before_in_order_was_set_or_lies_before_the_arming_holds_nothing(form):
    story = Close()

    async def script():
        await story.complete(FRIDAY)
        await story.end(FRIDAY, "failed")
        await story.edit(in_order=True)
        await story.complete("2027-01-05", SATURDAY, SUNDAY)

    story.play(form, script)
    assert story.claimed == [FRIDAY, "2027-01-05", SATURDAY]


def test_a_date_that_was_ready_waits_again_if_the_one_before_is_cleared():
    story = Close(in_order=True)

    async def script():
        await story.complete(FRIDAY)
        await story.end(FRIDAY, "success")
        await story.end(FRIDAY, "running")
        await story.complete(SATURDAY)
        rings = len(story.trace.rings)
        await asyncio.sleep(HOUR)
        assert (story.claimed, len(story.trace.rings)) == ([FRIDAY], rings)
        await story.end(FRIDAY, "success")

    story.play("asset", script)
    assert story.claimed == [FRIDAY, SATURDAY]


@both_forms
def test_a_refire_outdates_the_later_dates_which_are_only_reported(form):
    story = Close(in_order=True, on_rerun="refire", lasting=5)
    story.play(form, lambda: story.complete(FRIDAY, SATURDAY, SUNDAY, FRIDAY, MONDAY))
    assert story.claimed == [FRIDAY, SATURDAY, SUNDAY, FRIDAY, MONDAY]
    assert story.told == [("outdated", SATURDAY, SUNDAY)]
    assert f"--from {SATURDAY} --to {SUNDAY}" in story.alerts[0]["text"]


def test_an_asset_owes_overdue_even_if_the_job_has_finished_while_its_triggerer_was_down():
    story = Close(finish_by="09:00")
    story.cluster.wait_for_termination, story.downstream.run_duration = True, 2 * HOUR

    async def script():
        await story.complete(FRIDAY)
        story.cluster.kill_triggerer(3 * HOUR)
        story.lasting = 0
        await asyncio.sleep(4 * HOUR)

    story.play("asset", script)
    assert story.told == [("overdue", FRIDAY)]


def with_a_week_behind(story, *plans):
    """Each job starts at its hour, and takes about so many minutes."""
    for job, (hour, minutes) in zip(story.jobs, plans, strict=True):
        for days, extra in zip(range(7, 0, -1), (0, 2, -2, 4, -4, 1, -1), strict=True):
            start = datetime(2027, 1, 15, hour, tzinfo=UTC) - timedelta(days)
            job.complete(start=start, end=start + timedelta(minutes=minutes + extra), parameters={"day": f"{start:%F}"})


def test_the_report_has_an_expected_finish_and_the_job_that_decides_it():
    story = Close(2, lasting=20 * MINUTE)
    with_a_week_behind(story, (10, 150), (11, 30))

    async def script():
        await story.complete("2026-12-01", "2026-12-02", "2026-12-03")
        await story.until(FRIDAY, 9.5)

    story.play("asset", script)
    [friday] = [each for each in story.report.periods if each.label == FRIDAY]
    assert friday.decided_by == "job 1 on connection 'w1'"
    assert abs(friday.expected_ms - to_ms(datetime(2027, 1, 15, 12, 49, tzinfo=UTC))) < 90_000
    assert "It is expected to finish at 2027-01-15 12:4" in str(story.report)


@pytest.mark.parametrize("is_down", [False, True])
def test_an_expected_finish_says_that_it_needs_a_rerun_and_there_is_none_in_an_outage(is_down):
    story = Close(2)
    with_a_week_behind(story, (10, 30), (10, 30))

    async def script():
        await story.until(FRIDAY, 10.5)
        story.jobs[0].complete("DRIVER_ERROR", parameters={"day": FRIDAY})
        story.jobs[1].complete(parameters={"day": FRIDAY})
        await story.until(FRIDAY, 11)
        if is_down:
            story.jobs[1].workspace.inject(Fault.FORBIDDEN, times=None)
        await story.until(FRIDAY, 12)

    story.play("asset", script)
    [friday] = [each for each in story.report.periods if each.label == FRIDAY]
    assert (friday.expected_ms is None) == is_down
    assert ("If what has failed is run again within 30 min, it is expected" in str(story.report)) != is_down


@pytest.mark.parametrize(
    ("night", "at"),
    [
        ("usual", None),
        ("fails and is made good", None),
        ("fails and is left", "15 12:3"),
        ("never starts", "15 12:3"),
        ("starts too late", "15 12:3"),
        ("drags on", "15 12:3"),
    ],
)
def test_at_risk_comes_when_the_estimate_passes_due(night, at):
    story = Close(due="14:00", poke_interval=MINUTE, lasting=0)
    with_a_week_behind(story, (10, 60))
    job, given = story.jobs[0], {"parameters": {"day": FRIDAY}}

    async def script():
        await story.until(FRIDAY, 13.5 if night == "starts too late" else 10)
        run = None if night == "never starts" else job.start(**given)
        await asyncio.sleep(HOUR)
        if night == "usual" or night.startswith("fails"):
            run.finish("SUCCESS" if night == "usual" else "DRIVER_ERROR")
        if night == "fails and is made good":
            job.complete(start=timedelta(minutes=30), end=timedelta(minutes=90), **given)
        await story.until(FRIDAY, 15)

    story.play("asset", script)
    risks = [alert["at"] for alert in story.alerts if alert["kind"] == "at_risk"]
    assert [each[: len(at)] for each in risks] == ([at] if at else [])


def test_at_risk_also_comes_for_finish_by_and_for_a_downstream_run_that_drags_on():
    story = Close(finish_by="14:00", lasting=30 * MINUTE)

    async def script():
        await story.complete("2026-12-01", "2026-12-02", "2026-12-03")
        await story.until(FRIDAY, 10)
        story.lasting = None
        await story.complete(FRIDAY)
        await story.until(FRIDAY, 15)

    story.play("asset", script)
    assert story.told == [("at_risk", FRIDAY), ("overdue", FRIDAY)]
    assert story.alerts[0]["at"] < "15 13:00"
    assert "It has to finish by 2027-01-15 14:00 UTC." in story.alerts[0]["title"]


@both_forms
def test_a_drop_of_a_rerun_leaves_a_running_firing_followed(form):
    story = Close(in_order=True)

    async def script():
        await story.complete(FRIDAY, FRIDAY, SATURDAY)
        await story.order("drop", period=FRIDAY)
        await asyncio.sleep(5 * MINUTE)
        await story.end(FRIDAY, "failed")

    story.play(form, script)
    assert (story.claimed, story.told) == ([FRIDAY], [("outdated", FRIDAY), ("failed", FRIDAY)])


@both_forms
def test_a_dropped_failure_that_is_cleared_holds_later_dates_and_alerts_again(form):
    story = Close(in_order=True)

    async def script():
        await story.complete(FRIDAY)
        await story.end(FRIDAY, "failed")
        await story.order("drop", period=FRIDAY)
        await asyncio.sleep(5 * MINUTE)
        await story.end(FRIDAY, "running")
        await story.complete(SATURDAY)
        await story.end(FRIDAY, "failed")

    story.play(form, script)
    assert (story.claimed, story.told) == ([FRIDAY], [("failed", FRIDAY)] * 2)


@both_forms
def test_a_date_that_was_due_before_the_arming_is_stuck_once_it_holds_another(form):
    story = Close(in_order=True, lookback=DAY, due="D+1 07:00", stuck_after=HOUR, lasting=5)

    async def script():
        await story.complete(FRIDAY)
        await story.until(SATURDAY, 5)

    story.play(form, script)
    assert (story.claimed, story.told) == ([], [("stuck", "2027-01-14")])
    assert f"holds {FRIDAY}" in story.alerts[0]["text"]


@both_forms
def test_a_date_whose_refire_lacks_a_run_is_stuck_once_it_holds_another(form):
    story = Close(2, in_order=True, on_rerun="refire", stuck_after=HOUR, lasting=5)

    async def script():
        await story.complete(FRIDAY)
        rerun = story.jobs[1].start(parameters={"day": FRIDAY})
        await asyncio.sleep(MINUTE)
        story.jobs[0].complete(parameters={"day": FRIDAY})
        await asyncio.sleep(20 * MINUTE)
        rerun.finish("DRIVER_ERROR")
        await story.complete(SATURDAY)
        await story.until(SUNDAY, 12)

    story.play(form, script)
    assert (story.claimed, story.told) == ([FRIDAY], [("stuck", FRIDAY)])


@both_forms
def test_a_date_that_succeeded_on_time_is_not_overdue_when_it_is_cleared(form):
    story = Close(in_order=True, finish_by="20:00")

    async def script():
        await story.complete(FRIDAY)
        await story.end(FRIDAY, "success")
        await story.until(SATURDAY, 5)
        await story.end(FRIDAY, "running")
        await story.complete(SATURDAY)
        await story.end(FRIDAY, "success")

    story.play(form, script)
    assert (story.claimed, story.told) == ([FRIDAY, SATURDAY], [])


def test_the_wait_for_somebody_to_clear_a_failure_is_not_the_jobs_duration():
    story = Close(finish_by="D+1 09:00")

    async def script():
        await story.complete(FRIDAY, SATURDAY, SUNDAY)
        for state in ("failed", "success"):
            for day in (FRIDAY, SATURDAY, SUNDAY):
                await story.end(day, state)
            await asyncio.sleep(20 * HOUR)
        story.lasting = MINUTE
        await story.until("2027-01-19", 2)
        await story.complete(MONDAY)

    story.play("asset", script)
    assert ("at_risk", MONDAY) not in story.told
