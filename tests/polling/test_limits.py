"""Past a limit, one job gets a named error soon, and its neighbours go on. The inputs are the benchmark's."""

import asyncio

import pytest

from airflow_provider_xws.core.times import HOUR
from benchmarks import limits
from benchmarks.rush import Night


@pytest.mark.parametrize("kind", limits.ENDLESS)
def test_a_jobs_listing_that_never_ends_is_given_up_and_the_time_out_takes_effect(kind):
    figures = limits.endless(kind, in_sweep=False, neighbours=15)
    [warning] = figures["warnings"]
    assert "the limit of" in warning
    assert "the limit of" in figures["message"]
    assert figures["timed_out"] == pytest.approx(60, abs=1)
    assert figures["neighbours"] <= 5
    assert figures["pages"] <= 430


def test_a_page_of_far_more_runs_than_were_asked_for_is_refused_at_once():
    figures = limits.endless("a crowded page", in_sweep=False, neighbours=1)
    assert "more runs than the limit of 1,000" in figures["message"]
    assert figures["pages"] == 1


@pytest.mark.parametrize("kind", ["empty pages", "new runs"])
def test_if_the_workspaces_listing_never_ends_its_jobs_are_read_one_by_one(kind, caplog):
    figures = limits.endless(kind, in_sweep=True)
    assert figures["neighbours"] <= 60
    assert (figures["warnings"], caplog.text.count("read one by one")) == ([], 1)


@pytest.mark.parametrize("in_sweep", [False, True])
def test_once_listings_end_again_all_is_as_before(in_sweep):
    night, tokens = Night(), iter(range(10**6))
    jobs, handle = [night.job() for _ in range(15)], night.workspace.handle
    limits.spoil(
        night.workspace, None if in_sweep else jobs[0].job_id, lambda: b'{"next_page_token": %d}' % next(tokens)
    )
    next(tokens)

    async def scenario():
        tasks = [asyncio.create_task(night.fire([job], HOUR)) for job in jobs]
        for _ in range(4):
            await asyncio.sleep(100)
            tasks.append(asyncio.create_task(night.fire(jobs[:1], HOUR)))
        assert next(tokens) == 41, "it is tried again only after five minutes, whoever comes"
        night.workspace.handle = handle
        jobs[0].complete()
        await asyncio.wait_for(tasks[0], 300)
        await asyncio.sleep(400)
        before = night.requests
        await asyncio.sleep(300)
        assert night.requests - before < 10 * len(jobs), "it sweeps"

    night.world.run(scenario())


@pytest.mark.parametrize("kind", limits.LONG)
def test_fifty_pages_of_tasks_or_jobs_are_read_and_one_more_is_over_the_limit(kind):
    assert limits.long_listing(kind, pages=50)["status"] == "fired"
    figures = limits.long_listing(kind, pages=51)
    assert figures["status"] == "timeout"
    assert "past the limit of 50 pages" in figures["message"]
    assert figures["neighbour"] <= 5
    assert figures["requests"] <= 70, "it is not listed again at each poll"


def test_runs_for_more_slots_than_the_limit_are_ignored_with_one_warning():
    [warning] = limits.many_slots(4100)["warnings"]
    assert "4,000 slots are open, the limit. It is ignored. So are 99 more of its runs." in warning


def test_a_huge_reply_holds_up_only_its_own_job():
    figures = limits.huge_reply()
    assert "a reply was over the limit of 16 MB" in figures["message"]
    assert figures["neighbour"] == "fired"


@pytest.mark.parametrize("path", limits.LAUNCH_PATHS)
def test_a_huge_reply_to_a_launch_is_refused_by_name(path):
    assert "a reply was over the limit of 16 MB" in limits.huge_reply_to_a_launch(path)


def test_ten_thousand_groups_give_a_handful_of_warnings():
    warnings = limits.unique_groups()["warnings"]
    assert "group_by='id' looks wrong" in warnings[0]
    assert len(warnings) <= 3
