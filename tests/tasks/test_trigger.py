"""Triggers side by side on one event loop, as in a triggerer."""

import asyncio
import subprocess
import sys
from datetime import UTC, datetime, timedelta

from airflow_provider_xws import JobCompletionTrigger
from airflow_provider_xws.airflow_io.stores.access import WAIT_XCOM, WORKER_CHECKS
from tests.support.company import EU, US, run_ids

SINCE = datetime.now(UTC) - timedelta(days=1)


def events_of(triggers):
    async def all_of_them():
        events = await asyncio.gather(*(anext(trigger.run()) for trigger in triggers))
        assert asyncio.all_tasks() == {asyncio.current_task()}, "the last trigger stops the feeds"
        return [event.payload for event in events]

    return asyncio.run(all_of_them())


def test_thirty_dates_wait_side_by_side_on_the_reads_of_one(company):
    days = [f"2026-11-{day:02}" for day in range(1, 31)]
    firings = [company.complete_both(parameters={"day": day}) for day in days]
    company.emulator.connect("eu_again", company.eu)

    def trigger(day, conn_id):
        jobs = [EU | {"databricks_conn_id": conn_id}, US]
        return JobCompletionTrigger(jobs=jobs, since=SINCE, match_parameters={"day": day})

    events = events_of([trigger(day, ["eu", "eu_again"][n % 2]) for n, day in enumerate(days)])
    assert [run_ids(event["upstream_completions"]) for event in events] == firings
    assert company.eu.requests.total("runs/list") <= 6


def test_running_the_first_trigger_imports_none_of_our_modules_on_the_loop(company):
    company.complete_both()
    script = f"""
import asyncio, sys, threading
from airflow_provider_xws import JobCompletionTrigger

trigger, on_loop = JobCompletionTrigger(jobs={[EU, US]}, since="{SINCE}"), []

def note(event, arguments):
    if event == "import" and threading.current_thread() is threading.main_thread():
        on_loop.append(arguments[0])

async def first_event():
    return (await anext(trigger.run())).payload

sys.addaudithook(note)
assert asyncio.run(first_event())["status"] == "fired"
assert [name for name in on_loop if name.startswith("airflow_provider_xws")] == []
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_teams_trigger_reads_nothing_and_wakes_its_task_by_the_deadline(company):
    company.complete_both()
    options = {"jobs": [EU, US], "since": SINCE, "resume": WORKER_CHECKS}
    soon = datetime.now(UTC) + timedelta(seconds=1)
    triggers = [
        JobCompletionTrigger(**options, poke_interval=0.1),
        JobCompletionTrigger(**options, poke_interval=3600, deadline=soon),
    ]

    assert events_of(triggers) == 2 * [{"status": "pending", "resume": WAIT_XCOM}]
    assert company.eu.requests.total("runs/list") == 0


def test_one_identity_never_sees_what_another_read(company):
    company.complete_both()
    company.emulator.connect("stranger", company.eu, company.eu.identity("stranger"))
    jobs = [EU, EU | {"databricks_conn_id": "stranger"}]
    admin, stranger = events_of([JobCompletionTrigger(jobs=[job], since=SINCE) for job in jobs])
    assert (admin["status"], stranger["status"]) == ("fired", "error")
    assert "Grant 'stranger' CAN VIEW" in stranger["message"]
