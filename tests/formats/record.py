"""Records the installed release into releases/<version>/: on its commit, run `pytest tests/formats/record.py`.

With `-k`, leave out the cases that it still writes as an earlier release did.
"""

import json
import time
from contextlib import suppress
from datetime import timedelta
from importlib.metadata import version
from threading import Thread

import pytest
from airflow.models.variable import Variable
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_provider_xws import JobCompletionTrigger, LaunchJobOperator
from tests.formats import internals, surface
from tests.formats import scene as stage
from tests.formats.scene import CASES, CENTURY_SECONDS, FIRST_RUN, LAUNCHED, SECOND_RUN, closing, first_event, xcoms

FOLDER = stage.RELEASES / version("airflow-provider-xws")


@pytest.fixture(scope="module", autouse=True)
def _folder():
    assert not FOLDER.exists(), "Users have this release's values stored, so its recording never changes."
    FOLDER.mkdir(parents=True)


@pytest.fixture
def scene(databricks_emulator, monkeypatch):
    internals.store_in_variables(monkeypatch)  # the same values as in the state stores, and their names too
    return stage.Scene(databricks_emulator)


def save(name, section, values):
    """Adds a section to a file, with one value to a line."""
    path = FOLDER / name
    sections = (json.loads(path.read_text()) if path.exists() else {}) | {section: values}

    def text(value, indent=""):
        if not isinstance(value, dict) or (len(indent) > 1 and not any(key.startswith("xws.") for key in value)):
            return json.dumps(value, ensure_ascii=False)
        lines = ",\n".join(f"{indent} {json.dumps(key)}: {text(item, indent + ' ')}" for key, item in value.items())
        return f"{{\n{lines}\n{indent}}}"

    path.write_text(text(sections) + "\n")


def variables(kind):
    with create_session() as session:
        rows = session.scalars(select(Variable).where(Variable.key.startswith(f"xws.{kind}."))).all()
        assert all(row.val == json.dumps(json.loads(row.val)) for row in rows)
        return {row.key: json.loads(row.val) for row in rows}


def fire_once_armed(scene):
    while not any(key.endswith(".arming") for key in variables("barrier")):
        time.sleep(0.1)
    scene.fire()


@pytest.mark.parametrize("case", CASES)
def test_case(run_dag, scene, case):
    is_asset = case.startswith("asset")
    found = {} if is_asset else {"hashes": internals.hashes(stage.hashed_arguments(case), stage.WORKSPACE_IDS)}

    def while_launched(trigger):
        found["launch_trigger"], found["launch_variables"] = trigger.serialize(), variables("task")
        scene.close.launched[0].finish()
        found["launch_event"] = first_event(*trigger.serialize())

    def while_waiting(trigger):
        found["trigger"] = trigger.serialize()
        raise KeyboardInterrupt

    if is_asset:
        Thread(target=fire_once_armed, args=[scene], daemon=True).start()
        stage.ring(run_dag, case)
    else:
        run_dag(closing(case, launch=False))  # arms
        scene.fire()
    scene.close.run_duration = None
    first = run_dag(closing(case, launch=case in LAUNCHED and LaunchJobOperator), on_defer=while_launched, **FIRST_RUN)
    assert first.state == "success", first
    found |= {f"{task_id}_xcoms": xcoms(first, task_id) for task_id in sorted(first.states, reverse=True)}
    found["inlets"] = stage.inlets(first.dag)
    if case in LAUNCHED:
        found["tokens"], found["job_parameters"] = scene.tokens(), scene.close.launched[0].parameters

    scene.half_fill()
    if is_asset:
        scene.fill()
        found["event"] = stage.ring(run_dag, case)
        found["variables"] = variables("barrier") | variables("task")
    else:
        waiting = run_dag(closing(case, launch=False), **SECOND_RUN)
        found["report"], found["rendered"] = waiting.xcom("take", "xws_report"), waiting.xcom("take", "xws_barrier")
        with suppress(KeyboardInterrupt):
            run_dag(closing(case, launch=False, timeout=CENTURY_SECONDS), on_defer=while_waiting, **SECOND_RUN)
        found["variables"] = variables("barrier") | variables("task")
        scene.fill()
        found["event"] = first_event(*found["trigger"])
    if not is_asset and "since" not in stage.barrier_of(case):
        found["watcher"] = stage.asset_of(case).watchers[0].trigger.serialize()
    save("stored.json", case, found)


def test_rescheduled_sensor(run_dag, scene):
    scene.fire()
    scene.half_fill()

    def before_poke(_context):
        if stored := variables("task"):
            save("stored.json", "rescheduled sensor", {"variables": stored})
            scene.fill()

    assert run_dag(stage.rescheduled(CENTURY_SECONDS, before_poke), **SECOND_RUN).state == "success"


def test_time_out(run_dag, scene):
    run_dag(closing("sensor all_of", launch=False))  # arms
    stored, events = variables("barrier"), []

    def while_waiting(trigger):
        scene.advance(hours=2)
        scene.half_fill()
        events.append(first_event(*trigger.serialize()))

    run_dag(closing("sensor all_of", launch=False, timeout=5), on_defer=while_waiting, **SECOND_RUN)
    save("stored.json", "timed-out sensor", {"variables": stored, "event": events[0]})


def test_launch_with_no_firing(run_dag, scene):
    scene.close.run_outcome = "RUN_EXECUTION_ERROR"
    run_dag(stage.retried_launch(), **FIRST_RUN)
    save("stored.json", "retried launch", {"tokens": scene.tokens(), "variables": variables("task")})


def test_trigger_in_an_own_operator(scene):
    scene.fire()
    window = stage.hashed_arguments("sensor group_by")
    trigger = JobCompletionTrigger(**window, deadline=stage.START.replace(year=2126)).serialize()
    save("stored.json", "own trigger", {"trigger": trigger, "event": first_event(*trigger)})


def test_dated_close(run_dag, scene, xws, monkeypatch):
    internals.stop_the_clock_of_orders(monkeypatch, stage.START + timedelta(minutes=100))

    def order(verb, period, *more):
        assert xws(verb, "close/take", "--period", period, *more, "--reason", "Zürich is down", "--yes").code == 0

    run_dag(stage.dated_closing())  # arms
    scene.complete(scene.sales, 101, hour=1)
    scene.advance(hours=2)
    order("waive", "2026-01-01", "--job", "rates")
    assert run_dag(stage.dated_closing(), **FIRST_RUN).state == "success"
    order("waive", "2026-01-02", "--job", "rates")
    order("drop", "2026-01-03")
    waiting = run_dag(stage.dated_closing())
    order("redo", "2026-01-01")
    found = {"report": waiting.xcom("take", "xws_report"), "variables": variables("barrier") | variables("orders")}
    stage.run_sales_for_the_next_day(scene)
    found["next_firings"] = [xcoms(run_dag(stage.dated_closing()), "take") for _ in range(2)]
    save("stored.json", "dated close", found)


def test_unclaimed_period(run_dag, scene):
    run_dag(stage.daily_closing())  # arms
    stored, events = variables("barrier"), []

    def while_waiting(trigger):
        stage.complete_the_first_day(scene)
        events.append(first_event(*trigger.serialize()))

    result = run_dag(stage.daily_closing(timeout=CENTURY_SECONDS), on_defer=while_waiting, **FIRST_RUN)
    save("stored.json", "unclaimed period", {"variables": stored, "event": events[0], "take": xcoms(result, "take")})


def test_deleted_period(run_dag, databricks_emulator):
    scene = stage.Scene(databricks_emulator)
    run_dag(stage.daily_closing())  # arms
    stage.complete_the_first_day(scene)
    assert run_dag(stage.daily_closing(), **FIRST_RUN).state == "success"
    save("stored.json", "deleted period", {"markers": variables("marker")})


def test_deleted_state(run_dag, databricks_emulator):
    scene = stage.Scene(databricks_emulator)
    run_dag(closing("sensor all_of", launch=False))  # arms
    scene.fire()
    assert run_dag(closing("sensor all_of", launch=False), **FIRST_RUN).state == "success"
    save("stored.json", "deleted state", {"markers": variables("marker")})


def test_morning_rerun(run_dag, scene):
    run_dag(stage.daily_closing())  # arms
    stage.rerun_in_the_morning(scene)
    first = xcoms(run_dag(stage.daily_closing(), **FIRST_RUN), "take")
    save("stored.json", "morning rerun", {"variables": variables("barrier"), "take": first})


def test_public_names():
    for name, part in surface.PARTS.items():
        save("public.json", name, part())
