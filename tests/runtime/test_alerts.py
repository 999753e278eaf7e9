"""Alerts on a virtual clock, which starts at 08:00 UTC on Friday, 15 January 2027."""

import asyncio
import json
from asyncio import sleep
from datetime import UTC, datetime, timedelta

import pytest

from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import REPORT, Published
from airflow_provider_xws.testing import Fault
from tests.simulation.stage import HOUR, MINUTE, Stage

both_forms = pytest.mark.parametrize("form", ["sensor", "asset"])
TODAY = "2027-01-15"
DAILY = {"period": "day", "timezone": "UTC", "due": "10:00", "lookback": HOUR}


class Paged(Stage):
    def __init__(self, job_count=2, **arguments):
        super().__init__(job_count, **{"poke_interval": 600, **arguments})
        self.alerts = []
        self.cluster.on_alert = self.receive

    async def receive(self, alert):
        self.alerts.append(alert | {"at": datetime.fromtimestamp(self.world.now_ms() / 1000, UTC)})

    async def until(self, time):
        await sleep(datetime.fromisoformat(f"{TODAY}T{time}Z").timestamp() - self.world.clock())

    @property
    def sent(self):
        return [f"{alert['kind']} {alert['at']:%H:%M}" for alert in self.alerts]

    def give_history(self, job, minutes):
        for days, duration in enumerate(minutes, 2):
            start = self.workspace.now() - timedelta(days=days)
            job.complete(start=start, end=start + timedelta(minutes=duration))


@both_forms
def test_a_period_on_which_nothing_ran_is_late_once_and_still_fires(form):
    stage = Paged(**DAILY)

    async def script():
        await stage.until("10:05")
        assert stage.sent == ["late 10:00"]
        if form == "asset":
            stage.cluster.kill_triggerer()
        await sleep(HOUR)
        runs = [job.complete() for job in stage.jobs]
        await sleep(HOUR)
        assert (stage.sent, stage.launched) == (["late 10:00"], [[run.run_id for run in runs]])

    stage.play(form, script)
    [alert] = stage.alerts
    assert alert["title"] == f"close/wait: {TODAY} is late. It was due at {TODAY} 10:00 UTC."
    assert (alert["periods"], alert["url"], alert["test"]) == ([TODAY], "http://airflow/xws", False)
    assert [(job["job_id"], job["cause"]) for job in alert["jobs"]] == [
        (str(j.job_id), "unscheduled") for j in stage.jobs
    ]
    assert "Find what starts the job" in alert["text"]
    assert f"xws waive close/wait --job {stage.jobs[0].job_id} --period {TODAY}" in alert["text"]


@both_forms
def test_a_period_that_closes_just_in_time_sends_nothing(form):
    stage = Paged(**DAILY)

    async def script():
        await stage.until("09:59:59")
        for job in stage.jobs:
            job.complete()
        await stage.until("12:00")

    stage.play(form, script)
    assert (stage.sent, len(stage.launched)) == ([], 1)


@both_forms
def test_a_period_that_closed_late_while_the_triggerer_was_down_is_still_reported(form):
    stage = Paged(**DAILY)

    async def script():
        stage.jobs[0].complete()
        stage.cluster.kill_triggerer(down_seconds=3 * HOUR)
        await stage.until("10:30")
        stage.jobs[1].complete()
        await stage.until("12:00")

    stage.play(form, script)
    assert (stage.sent, len(stage.launched)) == (["late 11:01"], 1)
    assert [job["job_id"] for job in stage.alerts[0]["jobs"]] == [str(stage.jobs[1].job_id)]


@both_forms
@pytest.mark.parametrize("is_down_from_the_start", [False, True])
def test_a_workspace_that_is_down_is_one_outage_and_late_a_minute_past_due(form, is_down_from_the_start):
    stage = Paged(**DAILY, poke_interval=30)
    if is_down_from_the_start:
        stage.workspace.inject(Fault.UNAVAILABLE, times=None)

    async def script():
        stage.workspace.inject(Fault.UNAVAILABLE, times=None)
        stage.cluster.kill_triggerer()
        await stage.until("10:30")
        assert [(alert["kind"], len(alert["jobs"])) for alert in stage.alerts] == [("blocked", 2), ("late", 2)]
        assert stage.sent[1] == "late 10:01"
        stage.workspace.heal()
        await sleep(10 * MINUTE)
        stage.workspace.inject(Fault.UNAVAILABLE, times=None)
        await sleep(20 * MINUTE)

    stage.play(form, script)
    assert [alert["kind"] for alert in stage.alerts] == ["blocked", "late", "blocked"]


@both_forms
def test_a_barrier_that_cannot_arm_alerts_in_time_however_seldom_it_polls(form):
    stage = Paged(**DAILY, poke_interval=50 * MINUTE)
    stage.workspace.inject(Fault.UNAVAILABLE, times=None)
    stage.play(form, lambda: stage.until("10:30"))
    assert stage.sent == ["blocked 08:15", "late 10:01"]


@both_forms
def test_a_failure_puts_it_at_risk_once_however_often_it_is_tried(form):
    stage = Paged(**DAILY, poke_interval=30)

    async def script():
        for _ in range(3):
            run = stage.jobs[0].start()
            await sleep(10 * MINUTE)
            run.finish("RUN_EXECUTION_ERROR")
            await sleep(5 * MINUTE)

    stage.play(form, script)
    assert stage.sent == ["at_risk 08:11"]
    assert [job["cause"] for job in stage.alerts[0]["jobs"]] == ["mismatch"]


@pytest.mark.parametrize(("minutes", "sent"), [([30, 30, 30, 5, 200], ["at_risk 09:01"]), ([30, 30, 30, 30], [])])
def test_a_job_that_does_not_start_is_a_risk_once_five_runs_have_shown_its_habit(minutes, sent):
    stage = Paged(1, **DAILY)
    stage.give_history(stage.jobs[0], minutes)
    stage.play("asset", lambda: stage.until("09:59"))
    assert stage.sent == sent


@both_forms
def test_a_rerun_outdates_a_period_once(form):
    stage = Paged(1, **DAILY, poke_interval=60)

    async def script():
        for _ in range(3):
            stage.jobs[0].complete()
            await sleep(10 * MINUTE)

    stage.play(form, script)
    assert [(alert["kind"], alert["periods"]) for alert in stage.alerts] == [("outdated", [TODAY])]
    assert f"xws redo close/wait --period {TODAY}" in stage.alerts[0]["text"]


@both_forms
@pytest.mark.parametrize(("options", "sent"), [({}, ["stuck 09:01"]), (DAILY, ["late 10:00", "stuck 11:00"])])
def test_stuck_counts_from_the_first_run_or_from_due(form, options, sent):
    stage = Paged(**options, stuck_after=HOUR)
    stage.cluster.timeout_seconds = 1.5 * HOUR  # so a sensor's later DAG runs must not repeat it

    async def script():
        stage.jobs[0].complete()
        await stage.until("14:00")

    stage.play(form, script)
    assert stage.sent == sent


@both_forms
def test_a_stuck_group_is_not_stuck_anew_while_its_firing_awaits_a_read(form):
    jobs = [{"databricks_conn_id": name, "job_id": 1} for name in ("eu", "us")]
    stage = Paged(jobs=jobs, group_by="date", poke_interval=60, settings={"stuck_after_seconds": MINUTE})
    first, last = stage.world.workspace("us").job(1), stage.workspace.job(1)

    async def script():
        first.complete(parameters={"date": TODAY})
        await sleep(10 * MINUTE)
        first.workspace.inject(Fault.UNAVAILABLE, times=None)
        last.complete(parameters={"date": TODAY})
        await sleep(10 * MINUTE)
        first.workspace.heal()
        await sleep(10 * MINUTE)

    stage.play(form, script)
    assert ([alert["kind"] for alert in stage.alerts], len(stage.launched)) == (["stuck"], 1)


def test_at_max_active_runs_an_unclaimed_firing_is_blocked_and_the_next_period_can_be_late():
    stage = Paged(1, period="hour", timezone="UTC", due=600, lookback=0, poke_interval=60)
    stage.downstream.run_duration = 5 * HOUR

    async def script():
        stage.jobs[0].complete()
        await stage.until("09:05")
        stage.jobs[0].complete()
        await stage.until("11:15")

    stage.play("asset", script)
    assert [(alert["kind"], alert["periods"]) for alert in stage.alerts] == [
        ("late", [f"{TODAY}T07:00+00:00"]),
        ("blocked", [f"{TODAY}T09:00+00:00"]),
        ("late", [f"{TODAY}T10:00+00:00"]),
    ]
    assert stage.sent[2] == "late 11:10"


@pytest.mark.parametrize("deferrable", [True, False])
def test_a_sensor_sends_blocked_before_it_fails_and_its_retries_do_not_repeat_that(deferrable):
    stage = Paged(poke_interval=60)
    stage.cluster.deferrable = deferrable
    stage.cluster.retry_seconds = 600

    async def script():
        stage.jobs[0].delete()
        await sleep(2 * HOUR)

    stage.play("sensor", script)
    assert [(alert["kind"], alert["jobs"][0]["cause"]) for alert in stage.alerts] == [("blocked", "deleted")]
    assert "The task fails now" in stage.alerts[0]["text"]
    assert len(stage.times_of("failure")) > 1


@both_forms
@pytest.mark.parametrize("fault", ["hangs", "raises"])
def test_a_bad_callback_delays_no_firing_and_is_tried_until_it_works(form, fault):
    stage = Paged(1, **DAILY, poke_interval=30)

    async def receive(alert):
        if stage.world.loop.time() < 2.5 * HOUR:
            await (asyncio.Future() if fault == "hangs" else sleep(0))
            raise ConnectionError("POST https://hooks.example/T0/secret failed")
        await stage.receive(alert)

    async def script():
        await stage.until("10:10")
        stage.jobs[0].complete()
        await sleep(40)
        assert len(stage.launched) == 1
        await stage.until("11:30")

    stage.cluster.on_alert = receive
    stage.play(form, script)
    assert [alert["kind"] for alert in stage.alerts] == ["late"]
    assert "could not be delivered" in stage.complaints
    assert "secret" not in stage.complaints + json.dumps(stage.cluster.store.texts)


def test_a_delivery_is_tried_for_an_hour_through_a_restart_and_shows_in_the_report():
    stage = Paged(1, **DAILY)
    tries = []

    async def refuse(alert):
        tries.append(stage.world.loop.time())
        raise PermissionError

    def failure():
        return codec.decode(Published, json.loads(stage.cluster.store.texts[REPORT])).report.alert_failure

    async def script():
        await stage.until("10:02")
        assert "is being tried again: it raised PermissionError" in failure()
        stage.cluster.kill_triggerer()
        await stage.until("12:00")
        assert "was given up" in failure()

    stage.cluster.on_alert = refuse
    stage.play("asset", script)
    assert HOUR <= tries[-1] - tries[0] <= HOUR + 3 * MINUTE


def test_a_watcher_that_cannot_reach_its_state_says_so():
    stage = Paged(1)

    async def script():
        stage.cluster.store.down = True
        await sleep(2 * HOUR)

    stage.play("asset", script)
    assert [alert["kind"] for alert in stage.alerts] == ["blocked"]
    assert "state store is down" in stage.alerts[0]["text"]


def test_a_watcher_that_can_read_its_state_but_not_write_it_says_so_once_for_each_outage():
    stage = Paged(1, poke_interval=60)

    async def refuse(key, value):
        raise StoreDownError("The database is read-only.")

    async def script():
        for _ in range(2):
            stage.cluster.store.set = refuse
            stage.jobs[0].complete()
            await sleep(20 * MINUTE)
            del stage.cluster.store.set
            await sleep(5 * MINUTE)

    stage.play("asset", script)
    assert ([alert["kind"] for alert in stage.alerts], len(stage.launched)) == (["blocked", "blocked"], 2)


def test_an_earlier_due_does_not_make_late_what_has_fired():
    stage = Paged(1, **DAILY)

    async def script():
        await stage.until("09:00")
        stage.jobs[0].complete()
        await stage.until("09:30")
        stage.cluster.arguments = Paged(1, **DAILY | {"due": "08:30"}).cluster.arguments
        stage.cluster.kill_triggerer()
        await stage.until("10:30")

    stage.play("asset", script)
    assert (stage.sent, len(stage.launched)) == ([], 1)


@pytest.mark.parametrize("deferrable", [True, False])
def test_a_callback_that_raises_a_cancellation_is_a_failed_delivery(deferrable):
    stage = Paged(1, **DAILY | {"due": "08:10"}, poke_interval=60)

    async def cancelled(alert):
        raise asyncio.CancelledError

    stage.cluster.deferrable, stage.cluster.on_alert = deferrable, cancelled
    stage.play("sensor", lambda: stage.until("08:15"))
    assert "it raised CancelledError" in stage.complaints


def test_foreign_text_cannot_mention_a_channel_add_a_header_or_be_a_template():
    stage = Paged(1, **DAILY, poke_interval=30)
    hostile = "<!channel> @here {{ 7*7 }} {% raw %}\r\nBcc: x@example.com"
    stage.jobs[0].name = hostile
    stage.jobs[0].complete("RUN_EXECUTION_ERROR", message=hostile)

    stage.play("asset", lambda: sleep(MINUTE))

    [alert] = stage.alerts
    said = " ".join([alert["title"], alert["text"], *alert["jobs"][0].values()])
    assert "channel" in alert["text"]
    assert "x@example.com" in said
    assert not any(danger in said for danger in ("<", ">", "@here", "{{", "{%", "\r", "\nBcc"))
    assert "\n" not in alert["title"]


@both_forms
def test_a_corrupt_record_of_alerts_stops_neither_alerts_nor_firings(form):
    stage = Paged(1, **DAILY)
    stage.cluster.store.texts["alerts"] = '{"format": 2, "since_ms": "never"}'

    async def script():
        await stage.until("10:05")
        stage.jobs[0].complete()
        await sleep(HOUR)

    stage.play(form, script)
    assert (stage.sent, len(stage.launched)) == (["late 10:00"], 1)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"schedule": "0 0 6 * * ?"}, "Run the job with the parameters"),
        ({}, "Find what starts the job"),
        ({"schedule": "0 0 6 * * ?", "paused": True}, "Find what starts the job"),
        ({"trigger": {"table_update": {"table_names": ["books"]}}}, "Find what starts the job"),
    ],
    ids=["a schedule", "nothing", "a paused schedule", "a trigger"],
)
def test_only_a_job_that_its_own_schedule_starts_is_to_be_run_by_hand(settings, advice):
    stage = Paged(1, **DAILY, match_parameters={"mode": "final"})
    vars(stage.jobs[0]).update(settings)

    async def script():
        stage.jobs[0].complete(parameters={"mode": "trial"})
        await stage.until("10:05")

    stage.play("asset", script)
    [job] = stage.alerts[-1]["jobs"]
    assert job["cause"] == "other_parameters"
    assert job["next_step"].startswith(advice)
