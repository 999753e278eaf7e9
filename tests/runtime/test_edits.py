"""An edit keeps the barrier's place. Each story is of an asset, and of a sensor that is cleared to apply the edit."""

from asyncio import sleep

import pytest

from airflow_provider_xws.core.stored.records import Definition
from airflow_provider_xws.testing import Fault
from tests.simulation.periods.story import DAILY, Story, both_forms
from tests.simulation.stage import DAY, HOUR, MINUTE

FAILED = "RUN_EXECUTION_ERROR"


class Edited(Story):
    def __init__(self, job_count=2, *, watching=None, **arguments):
        """The barrier begins with the first `watching` of its jobs."""
        super().__init__(job_count, **{"poke_interval": MINUTE} | arguments)
        self.upstreams = self.arguments["jobs"]
        self.arguments = self.arguments | {"jobs": self.upstreams[:watching]}
        self.cluster.take_arguments(self.arguments)

    async def run(self, *jobs, code="SUCCESS", **parameters):
        """One run of each of these jobs, a minute apart."""
        run_ids = []
        for job in jobs:
            run_ids.append(self.jobs[job].complete(code, parameters=parameters).run_id)
            await sleep(MINUTE)
        return run_ids

    def pause(self, seconds=HOUR):
        self.cluster.kill_triggerer(down_seconds=seconds)

    async def change(self, **changes):
        await sleep(2 * MINUTE)
        self.cluster.take_arguments(self.arguments | changes)
        await sleep(2 * HOUR)


@both_forms
@pytest.mark.parametrize("edit", ["filter", "job removed", "job by name", "reusable job added"])
def test_three_ready_firings_outlast_an_edit(form, edit):
    story = Edited(3, watching=2)
    first, second, third = story.upstreams
    changes = {
        "filter": {"ignore_codes": ["USER_CANCELED"]},
        "job removed": {"jobs": [first]},
        "job by name": {"jobs": [{"databricks_conn_id": "w1", "job_name": "job-1"}, second]},
        "reusable job added": {"jobs": [first, second, third | {"reusable": True, "max_age": DAY}]},
    }[edit]

    async def script():
        reused = await story.run(2)
        story.pause()
        ready = [await story.run(0, 1) for _ in range(3)]
        await story.change(**changes)
        assert story.launched == [(runs + reused)[: len(changes.get("jobs", "ab"))] for runs in ready]

    story.play(form, script)


def test_a_firing_that_a_watcher_has_found_is_judged_by_the_new_filter():
    story = Edited()
    story.cluster.asset_runs_from = HOUR

    async def script():
        await story.run(0, 1, mode="trial")
        ready = await story.run(0, 1, mode="final")
        await story.change(match_parameters={"mode": "final"})
        assert story.launched == [ready]

    story.play("asset", script)


@both_forms
@pytest.mark.parametrize(("mode", "fires"), [("final", True), ("trial", False)])
def test_what_it_holds_is_judged_by_the_new_filter(form, mode, fires):
    story = Edited(lookback=0)

    async def script():
        held = await story.run(0, mode=mode)
        await sleep(HOUR)
        story.bury(story.jobs[0])
        await story.change(match_parameters={"mode": "final"})
        closing = await story.run(1, mode="final")
        await sleep(5 * MINUTE)
        assert story.launched == [held + closing] * fires

    story.play(form, script)


@both_forms
def test_a_run_that_it_has_passed_over_does_not_count_under_a_wider_filter(form):
    story = Edited(1)

    async def script():
        await story.run(0, code=FAILED)
        await sleep(MINUTE)
        story.pause()
        unseen = await story.run(0, code=FAILED)
        await story.change(if_status="DONE")
        assert story.launched == [unseen]

    story.play(form, script)


@both_forms
@pytest.mark.parametrize("death", ["never runs", "is deleted"])
def test_removing_a_dead_job_sets_off_no_burst(form, death):
    story = Edited(3)

    async def script():
        if death == "is deleted":
            story.jobs[2].delete()
        for _ in range(5):
            latest = await story.run(0, 1)
        await story.change(jobs=story.upstreams[:2])
        assert story.launched == [latest]

    story.play(form, script)


@both_forms
def test_an_added_job_brings_only_its_latest_match_and_pairs_in_step(form):
    story = Edited(3, watching=2)

    async def script():
        story.pause()
        for _ in range(3):
            added, *others = await story.run(2, 0, 1)
        await story.change(jobs=story.upstreams)
        following = await story.run(0, 1, 2)
        await sleep(5 * MINUTE)
        assert story.launched == [[*others, added], following]

    story.play(form, script)


@both_forms
def test_an_added_jobs_run_from_before_the_last_firing_does_not_count(form):
    story = Edited(2, watching=1)

    async def script():
        _, fired = await story.run(1, 0)
        await story.change(jobs=story.upstreams)
        await story.run(0)
        await sleep(5 * MINUTE)
        assert story.launched == [[fired]]

    story.play(form, script)


@both_forms
@pytest.mark.parametrize("require", ["all", "any"])
def test_an_added_job_fires_nothing_by_itself(form, require):
    story = Edited(2, watching=1, require=require)

    async def script():
        _, latest = await story.run(1, 1)
        await story.change(jobs=story.upstreams)
        assert story.launched == []
        closing = await story.run(0)
        await sleep(5 * MINUTE)
        assert story.launched == [closing + [latest] * (require == "all")]

    story.play(form, script)


@both_forms
def test_a_barrier_with_none_of_its_jobs_left_arms_from_now(form):
    story = Edited(2, watching=1)

    async def script():
        await story.run(1)
        await story.change(jobs=story.upstreams[1:])
        later = await story.run(1)
        await sleep(5 * MINUTE)
        assert story.launched == [later]

    story.play(form, script)


@both_forms
def test_a_dropped_group_ends_with_its_group_by_and_what_is_held_is_regrouped(form):
    story = Edited(group_by="region")

    async def script():
        await story.run(0, region="7", batch="1")
        held = await story.run(0, region="8", batch="7")
        await story.order("drop", group="7")
        await story.change(group_by="batch")
        closing = await story.run(1, region="9", batch="7")
        await sleep(5 * MINUTE)
        assert story.launched == [held + closing]

    story.play(form, script)


@both_forms
def test_a_waiver_outlasts_the_edit_of_another_job(form):
    story = Edited(3)

    async def script():
        await story.order("waive", job="2")
        await story.change(jobs=story.upstreams[:2])
        run = await story.run(0)
        await sleep(5 * MINUTE)
        assert story.launched == [run]

    story.play(form, script)


# With `period`


def dated(job_count, **arguments):
    story = Edited(job_count, **DAILY | arguments)
    for job in story.upstreams:
        job["date_from"] = "day"
    story.cluster.take_arguments(story.arguments)
    return story


@both_forms
@pytest.mark.parametrize("on_rerun", ["report", "refire"])
def test_a_rerun_that_ends_during_a_pause_outlasts_an_added_job(form, on_rerun):
    story = dated(2, watching=1, on_rerun=on_rerun)
    story.cluster.on_alert = story.cluster.receive

    async def script():
        added, first = await story.run(1, 0, day="2027-01-15")
        await sleep(DAY)
        story.pause(2 * DAY)
        await sleep(DAY)
        rerun = await story.run(0, day="2027-01-15")
        await sleep(DAY - HOUR)
        await story.change(jobs=story.upstreams)
        outdated = [alert.periods for alert in story.trace.alerts if alert.kind == "outdated"]
        expected = ([[first], [*rerun, added]], []) if on_rerun == "refire" else ([[first]], [["2027-01-15"]])
        assert (story.launched, outdated) == expected

    story.play(form, script)


@both_forms
def test_another_timezone_fires_the_unclaimed_days_and_no_fired_one(form):
    story = dated(1, timezone="Europe/Berlin", on_rerun="refire")

    async def script():
        days = [await story.run(0, day="2027-01-15")]
        await sleep(5 * MINUTE)
        story.pause(2 * DAY + HOUR)
        for day in ("2027-01-16", "2027-01-17"):
            await sleep(DAY)
            days.append(await story.run(0, day=day))
        await story.change(timezone="Europe/Paris")
        assert story.launched == days

    story.play(form, script)


@both_forms
def test_a_period_fires_again_with_its_unchanged_runs_after_an_edit_of_their_filter(form):
    story = dated(2)

    async def script():
        runs = await story.run(0, 1, day="2027-01-10")
        await story.change(ignore_codes=["USER_CANCELED"])
        await story.order("redo", period="2027-01-10")
        await sleep(5 * MINUTE)
        assert story.launched == [runs, runs]

    story.play(form, script)


@both_forms
@pytest.mark.parametrize(("stage", "firings"), [("prod", 2), ("test", 1)])
def test_the_runs_to_fire_again_with_are_judged_by_the_new_parameters(form, stage, firings):
    story = dated(2, match_parameters={"city": "Bern"})

    async def script():
        runs = await story.run(0, 1, day="2027-01-10", city="Bern", stage="prod")
        await story.change(match_parameters={"stage": stage})
        await story.order("redo", period="2027-01-10")
        await sleep(5 * MINUTE)
        assert story.launched == [runs] * firings

    story.play(form, script)


def test_a_redo_is_not_given_up_because_its_earlier_runs_cannot_be_read_just_now():
    story = dated(1, match_parameters={"city": "Bern"}, lookback=HOUR, poke_interval=5 * MINUTE)

    async def script():
        runs = await story.run(0, day="2027-01-15", city="Bern")
        await sleep(2 * DAY)
        await story.change(ignore_codes=["USER_CANCELED"])
        story.jobs[0].workspace.inject(Fault.UNAVAILABLE, times=None)
        await story.order("redo", period="2027-01-15")
        await story.order("waive", period="2027-01-15", job="1")
        await sleep(10 * MINUTE)
        story.jobs[0].workspace.heal()
        await sleep(20 * MINUTE)
        assert story.launched == [runs, runs]

    story.play("asset", script)


@both_forms
def test_an_added_job_brings_its_run_for_a_date_that_lies_ahead(form):
    story = dated(2, watching=1, lookback=4 * HOUR)

    async def script():
        today = await story.run(0, day="2027-01-15")
        [added] = await story.run(1, day="2027-01-16")
        await story.change(jobs=story.upstreams)
        [own] = await story.run(0, day="2027-01-16")
        await sleep(5 * MINUTE)
        assert story.launched == [today, [own, added]]

    story.play(form, script)


@both_forms
def test_an_edit_during_an_outage_loses_nothing(form):
    story = Edited()

    async def script():
        story.pause(10 * MINUTE)
        ready = await story.run(0, 1)
        story.jobs[1].workspace.inject(Fault.UNAVAILABLE, times=None)
        await story.change(if_status="DONE")
        story.jobs[1].workspace.heal()
        await sleep(10 * MINUTE)
        assert story.launched == [ready]

    story.play(form, script)


IN_A_FILE = Definition(dag_id="close", file="close.py"), Definition(dag_id="audit", file="risk/audit.py")
IMPORTED = Definition(dag_id="", file="close.assets"), Definition(dag_id="", file="risk.assets")


@pytest.mark.parametrize("has_claimed", [False, True], ids=["armed", "has claimed"])
@pytest.mark.parametrize("ours", [IN_A_FILE[0], IMPORTED[0]], ids=str)
@pytest.mark.parametrize("theirs", [IN_A_FILE[1], IMPORTED[1]], ids=str)
def test_another_dags_barrier_with_the_same_name_is_no_edit(has_claimed, ours, theirs):
    story = Edited(3, watching=2)
    cluster = story.cluster
    cluster.definition = ours

    async def script():
        earlier = [await story.run(0, 1)] if has_claimed else []
        first = await story.run(0)
        cluster.definition = theirs
        await story.change(jobs=story.upstreams[2:])
        await story.run(2)
        assert all(each in cluster.log.texts("warning")[-1] for each in (ours.file, f" and {theirs}."))
        cluster.definition = ours
        await story.change()
        second = await story.run(1)
        await sleep(MINUTE)
        assert story.launched == [*earlier, first + second]

    story.play("asset", script)


def test_an_edit_of_an_asset_that_is_imported_is_no_clash():
    story = Edited(3, watching=2)
    story.cluster.definition = IMPORTED[0]

    async def script():
        first = await story.run(0, 1)
        await story.change(jobs=story.upstreams[1:])
        second = await story.run(1, 2)
        await sleep(MINUTE)
        assert story.launched == [first, second]

    story.play("asset", script)
