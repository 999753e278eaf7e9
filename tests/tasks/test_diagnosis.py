"""Each cause of waiting, read from the emulator, as a time-out words it."""

import asyncio
import logging
import re
from datetime import UTC, datetime, timedelta

import pytest

from airflow_provider_xws import JobCompletionTrigger
from airflow_provider_xws.airflow_io.connections import shared_pollers
from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.engine.groups.engine import window_cursor
from airflow_provider_xws.core.model.barrier import Window
from airflow_provider_xws.core.stored.records import Progress, Wait
from airflow_provider_xws.core.times import DAY
from airflow_provider_xws.runtime.trigger import trigger_event
from airflow_provider_xws.testing import Fault
from tests.support.company import EU, US

HOURS_AGO = [timedelta(hours=-n) for n in range(100)]


def time_out(job=US, **options):
    """The message of a wait that has passed its first check, and whose deadline has come."""

    async def wait():
        pollers = shared_pollers()
        barrier = parse(BarrierArguments, {"jobs": [EU, job], **options}).barrier(Window(pollers.now_ms() - DAY))
        terms = Wait(started_ms=0, deadline_ms=0, checked=True, progress=Progress(cursor=window_cursor(barrier)))
        return await trigger_event(pollers, barrier, terms, logging.getLogger(__name__), None)

    event = asyncio.run(wait())
    assert event["status"] == "timeout"
    return event["message"]


def test_satisfied_names_the_run_and_links_to_it(company):
    run = company.sales.complete(end=HOURS_AGO[1])
    message = time_out()
    assert "1 of 2 jobs have completed" in message
    assert re.search(rf"\(sales\): satisfied: run {run.run_id} ended SUCCESS at \S+ http\S+{run.run_id}", message)


def test_running_against_its_usual_time(company):
    company.rates.complete(start=HOURS_AGO[50], end=HOURS_AGO[49])
    run = company.rates.start(at=HOURS_AGO[3] - timedelta(seconds=5))
    assert re.search(rf"{run.run_id} is RUNNING, and started at \S+ \(3 h ago\); it usually takes 1 h", time_out())


def test_a_mismatch_quotes_its_message_as_plain_text(company):
    company.rates.complete("DRIVER_ERROR", end=HOURS_AGO[1], message="out of\n\x1b[31mmemory")
    assert re.search(r"ended DRIVER_ERROR at \S+, which does not match SUCCESS: out of \[31mmemory", time_out())


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"schedule": "0 0 2 * * ?"}, r"has not run since \S+; it has a schedule '0 0 2 \* \* \?'"),
        ({"schedule": "0 0 2 * * ?", "paused": True}, r"and its schedule '0 0 2 \* \* \?' \(\S+\) is paused"),
        ({}, "and has no schedule or trigger"),
    ],
)
def test_a_job_that_has_not_run(company, settings, text):
    company.us.job(23, **settings).complete(end=HOURS_AGO[30])
    assert re.search(f"job 23 .*{text}", time_out(job=US | {"job_id": 23}))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"match_parameters": {"date": "2026-12-25"}}, "succeeded, but for date=2026-12-24."),
        ({"group_by": "date"}, "succeeded, but for date=2026-12-24."),
        ({"group_by": "date"}, "1 of 2 jobs have completed for date=2026-12-25, the oldest of 2 open groups"),
        ({"group_by": "region"}, "succeeded, but without region."),
        ({"job": US | {"max_age": 600}, "if_status": "DONE", "ignore_codes": "SUCCESS"}, "which is in ignore_codes"),
        ({"job": US | {"termination_codes": ["SKIPPED"]}}, "which does not match SKIPPED"),
        ({"max_age": 600}, "which is older than max_age (10 min)."),
        ({"require": "any", "if_status": "FAILED"}, "Any of 2 jobs will do"),
    ],
)
def test_each_option_has_its_own_reason(company, options, text):
    company.sales.complete(end=HOURS_AGO[2], parameters={"date": "2026-12-25"})
    company.rates.complete(end=HOURS_AGO[1], parameters={"date": "2026-12-24"})
    assert text in time_out(**options)


def test_deleted(company):
    company.rates.delete()
    assert "job 22 on connection 'us': the job does not exist, or was deleted" in time_out()


def test_forbidden(company):
    company.emulator.connect("us", company.us, company.us.identity("etl"))
    assert "job 22 on connection 'us': the job is forbidden" in time_out()


def test_unreachable(company):
    company.us.inject(Fault.UNAVAILABLE, times=None)
    assert re.search(r"job 22 on connection 'us': workspace unreachable since \S+: ", time_out())


def test_the_trigger_keeps_its_own_deadline(company):
    now = datetime.now(UTC)
    trigger = JobCompletionTrigger(jobs=[EU], since=now, deadline=now + timedelta(seconds=1))

    async def events():
        return [event.payload async for event in trigger.run()]

    [event] = asyncio.run(events())
    assert event["status"] == "timeout"
    assert "job 11 on connection 'eu' (sales): has no runs" in event["message"]
