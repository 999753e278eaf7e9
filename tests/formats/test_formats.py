"""What earlier releases stored still opens, and means what it meant."""

import asyncio
import json
from pathlib import Path
from pkgutil import resolve_name

import pytest
from airflow.models.variable import Variable
from airflow.utils.session import create_session

from airflow_provider_xws import job_completion_asset
from airflow_provider_xws.delivery.records import FORMAT, Published
from tests.formats.scene import FIRST_RUN, JOBS, Scene, closing
from tests.tasks.conftest import run_ids

FIXTURES = sorted(Path(__file__).parent.glob("format-*.json"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.stem)
def recorded(request):
    return json.loads(request.param.read_text())


@pytest.fixture
def scene(databricks_emulator):
    scene = Scene(databricks_emulator)
    scene.fire()
    scene.half_fill()
    return scene


def restore(variables, kinds=("barrier", "task")):
    with create_session() as session:
        session.add_all(
            Variable(key=key, val=json.dumps(value)) for key, value in variables.items() if key.split(".")[1] in kinds
        )


def rebuilt(path, arguments):
    return resolve_name(path)(**arguments)


def first_event(trigger):
    async def wait():
        return (await anext(trigger.run())).payload

    return asyncio.run(wait())


def test_the_current_format_has_been_recorded():
    assert f"format-{FORMAT}.json" in [path.name for path in FIXTURES]


def test_a_half_filled_barrier_goes_on(run_dag, scene, recorded):
    restore(recorded["variables"])
    scene.fill()
    result = run_dag(closing(), on_defer=lambda _: scene.close.launched[0].finish())
    assert run_ids(result.xcom("wait")) == ["102", "202"]


def test_an_old_dag_run_finds_its_claim_and_its_launch(run_dag, scene, recorded):
    restore(recorded["variables"])
    scene.close.complete(run_id=recorded["launched_run_id"])
    result = run_dag(closing(), **FIRST_RUN)
    assert (run_ids(result.xcom("wait")), result.xcom("wait", "firing_id")) == (["101", "201"], recorded["firing_id"])
    assert (result.xcom("launch", "run_id"), scene.tokens()) == (recorded["launched_run_id"], [])


def test_a_launch_with_no_record_sends_the_same_token(run_dag, scene, recorded):
    restore(recorded["variables"], kinds=["barrier"])
    run_dag(closing(), on_defer=lambda _: scene.close.launched[0].finish(), **FIRST_RUN)
    assert scene.tokens() == recorded["tokens"]


@pytest.mark.usefixtures("run_dag")
def test_deferred_triggers_go_on(scene, recorded):
    scene.fill()
    scene.close.complete(run_id=recorded["launched_run_id"])
    event = first_event(rebuilt(*recorded["triggers"]["sensor"]))
    assert (event["status"], run_ids(event["upstream_completions"])) == ("fired", ["102", "202"])
    assert first_event(rebuilt(*recorded["triggers"]["launch"])) == {"run_id": recorded["launched_run_id"]}


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_a_watcher_is_the_same_watcher(recorded):
    [watcher] = job_completion_asset("inputs", jobs=JOBS, group_by="date").watchers
    assert rebuilt(*recorded["triggers"]["watcher"]).serialize() == watcher.trigger.serialize()


def test_a_report_opens(recorded):
    report = Published.from_json(recorded["report"]).report
    assert [job.label for job in report.missing] == ["job 'rates' on connection 'us'"]
