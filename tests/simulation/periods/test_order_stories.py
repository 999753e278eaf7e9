"""Faults with waivers, redos and drops, each cut down to a script."""

from asyncio import Future, create_task, sleep
from datetime import timedelta

import pytest

from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.stored.records import ARMING, ORDERS, PROGRESS, STATE
from airflow_provider_xws.runtime.claim import NotFired
from airflow_provider_xws.testing import Fault
from tests.simulation.periods.story import DAILY, Story, both_forms
from tests.simulation.stage import HOUR, MINUTE


async def _fail():
    raise StoreDownError("The state store did not answer.")


@both_forms
def test_a_waiver_of_the_only_job_does_not_wait_for_a_poll(form):
    story = Story(1)

    async def script():
        await story.order("waive", job="1")
        await sleep(MINUTE)

    story.play(form, script)
    assert story.launched == [[]]


@both_forms
def test_a_waiver_of_the_only_job_loses_none_of_its_unread_runs(form):
    story, runs = Story(1), []
    [job] = story.jobs

    async def script():
        job.workspace.inject(Fault.UNAVAILABLE, times=None)
        for _ in range(3):
            runs.append([job.complete().run_id])
            await sleep(MINUTE)
        await story.order("waive", job="1")
        await sleep(15 * MINUTE)
        job.workspace.heal()
        await sleep(HOUR)

    story.play(form, script)
    assert story.launched == [[], *runs]


@both_forms
def test_a_waiver_does_not_wait_for_a_poll_to_find_that_a_swept_workspace_is_down(form):
    story = Story(**DAILY, sweep="always", jobs=[{"databricks_conn_id": "eu", "job_id": job_id} for job_id in (1, 2)])
    jobs = [story.workspace.job(job_id) for job_id in (1, 2)]

    async def script():
        await sleep(11 * MINUTE)
        story.workspace.inject(Fault.UNAVAILABLE, times=None)
        for job in jobs:
            await story.order("waive", job=str(job.job_id), period="2027-01-15")
        await sleep(MINUTE)

    story.play(form, script)
    assert len(story.launched) == 1


@both_forms
@pytest.mark.parametrize("about", [{"verb": "drop"}, {"verb": "waive", "job": "2"}])
def test_a_triggerer_that_starts_hears_of_orders_before_it_alerts(form, about):
    story = Story(**DAILY, due="09:00")
    story.cluster.on_alert = story.cluster.receive

    async def script():
        story.jobs[0].complete()
        await sleep(30 * MINUTE)
        story.cluster.kill_triggerer(down_seconds=HOUR)
        await story.order(**about, period="2027-01-15")
        await sleep(2 * HOUR)

    story.play(form, script)
    assert story.trace.alerts == []


@both_forms
def test_a_waiver_fires_at_once_while_another_group_waits_for_the_workspace_that_is_down(form):
    story = Story(3, group_by="day")
    first, second, third = story.jobs

    async def script():
        runs = [job.complete(parameters={"day": "tue"}).run_id for job in (first, second)]
        third.complete(parameters={"day": "mon"})
        await sleep(15 * MINUTE)
        third.workspace.inject(Fault.UNAVAILABLE, times=None)
        for job in (first, second):
            job.complete(parameters={"day": "mon"})
        await sleep(16 * MINUTE)
        await story.order("waive", job="3", group="tue")
        await sleep(MINUTE)
        assert story.launched == [runs]

    story.play(form, script)


def test_an_order_for_another_period_does_not_put_off_the_alert_for_an_unclaimed_firing():
    story = Story(**DAILY)
    story.cluster.on_alert = story.cluster.receive

    async def script():
        story.cluster.down_until = 2 * HOUR
        for job in story.jobs:
            job.complete()
        await sleep(20 * MINUTE)
        await story.order("drop", period="2027-01-16")
        await sleep(7 * MINUTE)
        assert [alert.kind for alert in story.trace.alerts] == ["blocked"]
        await story.order("drop", period="2027-01-17")
        await sleep(HOUR)
        assert [alert.kind for alert in story.trace.alerts] == ["blocked"]

    story.play("asset", script)


def test_a_waiver_for_a_period_that_turns_out_to_be_skipped_is_said_to_have_had_no_effect():
    story, armings = Story(**DAILY), iter([True])
    story.cluster.dies_at = lambda step: step == "after writing state" and next(armings, False)
    story.cluster.retry_seconds = 30 * MINUTE
    for job in story.jobs:
        job.complete(start=timedelta(minutes=-9), end=timedelta(minutes=-5))

    async def script():
        await story.order("waive", job="1", period="2027-01-15")
        await sleep(HOUR)

    story.play("sensor", script)
    [notice] = story.trace.notices
    assert (story.launched, notice.endswith("had no effect: 2027-01-15 is no longer open.")) == ([], True)


@both_forms
def test_one_failed_read_of_the_index_does_not_page_for_a_dropped_period(form):
    story = Story(**DAILY, due="09:00")
    story.cluster.on_alert = story.cluster.receive

    async def script():
        story.cluster.kill_triggerer(down_seconds=2 * HOUR)
        await story.order("drop", period="2027-01-15")
        story.cluster.index_faults.append(_fail)
        await sleep(3 * HOUR)

    story.play(form, script)
    assert (story.trace.alerts, story.cluster.index_faults) == ([], [])


@both_forms
def test_a_read_of_the_index_that_hangs_holds_up_no_alert_or_firing(form):
    story, runs = Story(**DAILY, due="09:00"), []
    story.cluster.on_alert = story.cluster.receive

    async def script():
        story.cluster.kill_triggerer(down_seconds=2 * HOUR)
        story.cluster.index_faults.append(Future)
        await sleep(2 * HOUR + MINUTE)
        assert ([alert.kind for alert in story.trace.alerts], story.cluster.index_faults) == (["late"], [])
        runs.extend(job.complete().run_id for job in story.jobs)
        await sleep(HOUR)

    story.play(form, script)
    assert story.launched == [runs]


def test_a_failed_read_of_the_index_does_not_put_off_an_arming():
    story, runs = Story(3), []

    async def script():
        story.cluster.index_faults.append(_fail)
        story.cluster.take_arguments(story.arguments | {"jobs": story.arguments["jobs"][:2]})
        await sleep(40)
        runs.extend(job.complete().run_id for job in story.jobs[:2])
        await sleep(HOUR)

    story.play("asset", script)
    assert story.launched == [runs]


def test_corrupt_orders_do_not_put_off_an_arming():
    story, runs = Story(3), []

    async def script():
        await story.order("waive", job="3")
        await sleep(5 * MINUTE)
        texts = story.cluster.store.texts
        orders, texts[ORDERS] = texts[ORDERS], "[]"
        story.cluster.take_arguments(story.arguments | {"jobs": story.arguments["jobs"][:2]})
        await sleep(3 * MINUTE)
        runs.extend(job.complete().run_id for job in story.jobs[:2])
        await sleep(2 * MINUTE)
        texts[ORDERS] = orders
        await sleep(HOUR)

    story.play("asset", script)
    assert story.launched == [runs]


def test_a_dropped_period_is_not_late_while_an_asset_that_lost_its_state_cannot_arm():
    story = Story(**DAILY, due="09:00")
    story.cluster.on_alert = story.cluster.receive

    async def script():
        story.cluster.kill_triggerer(down_seconds=5 * MINUTE)
        await story.order("drop", period="2027-01-15")
        for key in (STATE, ARMING, PROGRESS):
            story.cluster.store.texts.pop(key, None)
        story.jobs[0].workspace.inject(Fault.UNAVAILABLE, times=None)
        await sleep(3 * HOUR)

    story.play("asset", script)
    assert [alert.kind for alert in story.trace.alerts] == ["blocked"]


@both_forms
def test_a_drop_that_nobody_has_taken_up_is_not_late_while_an_edit_cannot_arm(form):
    story = Story(**DAILY, due="12:00")
    story.cluster.on_alert = story.cluster.receive

    async def script():
        await sleep(20 * MINUTE)
        story.cluster.kill_triggerer(down_seconds=30 * MINUTE)
        await story.order("drop", period="2027-01-15")
        story.jobs[0].workspace.inject(Fault.UNAVAILABLE, times=None)
        await story.edit(jobs=story.arguments["jobs"][:1])
        await sleep(5 * HOUR)

    story.play(form, script)
    assert [(alert.kind, list(alert.periods)) for alert in story.trace.alerts] == [("blocked", [])]


def test_a_waiver_frees_a_ready_firing_that_an_order_took_back_during_an_outage():
    story, runs = Story(**DAILY), []

    async def script():
        story.cluster.asset_runs_from = HOUR
        runs.extend(job.complete().run_id for job in story.jobs)
        await sleep(20 * MINUTE)
        story.jobs[0].workspace.inject(Fault.UNAVAILABLE, times=None)
        story.cluster.kill_triggerer()
        await sleep(5 * MINUTE)
        await story.order("drop", period="2027-01-17")
        await sleep(HOUR)
        await story.order("waive", job="1", period="2027-01-15")
        await sleep(MINUTE)

    story.play("asset", script)
    assert story.launched == [runs]


def test_a_drop_that_is_stored_while_the_claim_reads_its_jobs_still_wins():
    story = Story(1, **DAILY)

    async def script():
        await sleep(MINUTE)
        story.jobs[0].complete()
        await sleep(MINUTE)  # the watcher's next poll is still minutes away
        story.jobs[0].workspace.inject(Fault.UNAVAILABLE, path="runs/list")  # the claim waits a moment to try again
        claim = create_task(story.cluster.claim_from_asset(Claimant("close", "by hand", story.world.now_ms(), False)))
        await sleep(0.4)
        await story.order("drop", period="2027-01-15")
        assert isinstance(await claim, NotFired)

    story.play("asset", script)


@both_forms
@pytest.mark.parametrize("options", [DAILY, {}], ids=["period", "plain"])
def test_a_waiver_ends_the_wait_to_read_the_completed_jobs_of_its_workspace(form, options):
    story = Story(**options, jobs=[{"databricks_conn_id": "eu", "job_id": job_id} for job_id in (1, 2)])
    done, _ = (story.workspace.job(job_id) for job_id in (1, 2))

    async def script():
        run = done.complete()
        await sleep(11 * MINUTE)
        story.workspace.inject(Fault.UNAVAILABLE, times=None)
        await sleep(11 * MINUTE)
        await story.order("waive", job="2", period="2027-01-15" if options else None)
        await sleep(MINUTE)
        assert story.launched == [[run.run_id]]
        story.workspace.heal()
        await sleep(HOUR)
        assert story.launched == [[run.run_id]]

    story.play(form, script)


@both_forms
@pytest.mark.parametrize("has_failed", [True, False], ids=["failed", "active"])
def test_a_waiver_does_not_excuse_an_unread_job_whose_rerun_was_holding_the_period(form, has_failed):
    jobs = [{"databricks_conn_id": "eu", "job_id": job_id, "date_from": "date"} for job_id in (1, 2)]
    story, day = Story(**DAILY, jobs=jobs), {"date": "2027-01-15"}
    done, _ = (story.workspace.job(job_id) for job_id in (1, 2))

    async def script():
        done.complete(parameters=day)
        await sleep(11 * MINUTE)
        rerun = done.start(parameters=day)
        if has_failed:
            rerun.finish("RUN_EXECUTION_ERROR")
        await sleep(21 * MINUTE)
        story.workspace.inject(Fault.UNAVAILABLE, times=None)
        story.cluster.kill_triggerer()
        await sleep(11 * MINUTE)
        await story.order("waive", job="2", period="2027-01-15")
        await sleep(11 * MINUTE)
        assert story.launched == []
        story.workspace.heal()
        if has_failed:
            rerun = done.start(parameters=day)
        rerun.finish()
        await sleep(HOUR)
        assert story.launched == [[rerun.run_id]]

    story.play(form, script)


@both_forms
def test_a_redo_has_a_run_from_before_the_arming_for_a_job_that_was_waived(form):
    jobs = [{"databricks_conn_id": f"w{job_id}", "job_id": job_id, "date_from": "date"} for job_id in (1, 2)]
    story, old = Story(**DAILY, jobs=jobs), {"date": "2027-01-10"}
    early = story.jobs[1].complete(end=timedelta(days=-4), parameters=old)

    async def script():
        run = story.jobs[0].complete(parameters=old)
        await sleep(11 * MINUTE)
        await story.order("waive", job="2", period=old["date"])
        await sleep(HOUR)
        await story.order("redo", period=old["date"])
        await sleep(2 * MINUTE)
        assert story.launched == [[run.run_id], [run.run_id, early.run_id]]

    story.play(form, script)


@both_forms
def test_a_redo_has_the_run_that_came_while_its_job_had_the_day_off(form):
    jobs = [{"databricks_conn_id": f"w{job_id}", "job_id": job_id} for job_id in (1, 2)]
    story = Story(**DAILY, jobs=[jobs[0], jobs[1] | {"holidays": ["2027-01-15"]}])

    async def script():
        runs = [job.complete().run_id for job in story.jobs]
        await sleep(3 * HOUR)
        await story.edit(jobs=jobs)
        await sleep(HOUR)
        await story.order("redo", period="2027-01-15")
        await sleep(2 * MINUTE)
        assert story.launched == [runs[:1], runs]

    story.play(form, script)


def test_a_spare_dag_run_reads_no_workspace_and_leaves_the_next_firing_to_the_watcher():
    story = Story(1)
    [job] = story.jobs

    async def script():
        job.complete()
        await sleep(12 * MINUTE)
        job.complete()
        before = job.workspace.requests.total()
        story.cluster.start_asset_run()
        await sleep(MINUTE)
        assert (len(story.launched), job.workspace.requests.total()) == (1, before)
        await sleep(10 * MINUTE)
        assert len(story.launched) == 2

    story.play("asset", script)
