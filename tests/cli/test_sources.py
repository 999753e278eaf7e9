"""What `check` and `replay` take: folders, and any name that a command prints."""

import runpy

import pytest

from tests.cli.scene import BUNDLE, CONNECTIONS

TWO_SENSORS = """
    with DAG("fin.close", schedule=None) as dag:
        JobCompletionSensor(task_id="other", jobs=JOBS[1:])
        wait = JobCompletionSensor(task_id="eu.wait", jobs=JOBS[:1])
        wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99)
"""
AN_ASSET = """
    inputs = job_completion_asset("close inputs", jobs=JOBS)
    with DAG("close", schedule=[inputs]) as dag:
        ClaimCompletionsOperator(task_id="claim", asset=inputs)
"""


@pytest.fixture
def deploy(scene, run_dag):
    from tests.support.barriers import change_dag, parse

    def deploy(source):
        path = scene.write(source)
        change_dag(parse(runpy.run_path(str(path))["dag"]).dag_id, fileloc=str(path))
        return path

    return deploy


def names(outcome):
    return list(dict.fromkeys(entry["name"] for entry in outcome.json if entry["name"]))


def test_a_sensor_by_either_name(xws, deploy):
    path = deploy(TWO_SENSORS)
    for name in ("fin.close/eu.wait", "fin.close.eu.wait"):
        assert names(xws("check", name, "--json")) == ["fin.close/eu.wait", "fin.close/launch"]
        assert names(xws("replay", name, "--json")) == ["fin.close/eu.wait"]
        [replayed] = xws("replay", path, "--task", name, "--json").json
        assert replayed["barrier"] == "fin.close.eu.wait"
    assert " fin.close/eu.wait " in xws("check", "fin.close", "--all").out

    code, _, said = xws("replay", "fin.close/eu.wiat")
    assert code == 2
    assert "The nearest barrier is 'fin.close/eu.wait'" in said
    assert xws("check", "no/such/folder").code == 2


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_an_asset_by_any_name(xws, deploy):
    path = deploy(AN_ASSET)
    for name in ("close inputs", "close/claim", "close.claim"):
        assert names(xws("check", name, "--json")) == ["close inputs"]
        assert xws("replay", path, "--task", name).out.startswith("close inputs would have fired")
    assert names(xws("replay", "close inputs", "--json")) == names(xws("status", "--json"))


def test_a_folder_is_read_as_airflow_reads_it_and_a_broken_file_stops_no_other(xws, scene, run_dag, monkeypatch):
    (scene.folder / "team").mkdir()
    scene.dag_file()
    scene.write(TWO_SENSORS, "team/two.py")
    scene.write("def (", "team/broken.py")
    scene.write("def (", "ignored.py")
    (scene.folder / ".airflowignore").write_text("ignored.py\n")
    (scene.folder / "script.py").write_text("raise SystemExit('this is not for Airflow')")
    monkeypatch.chdir(scene.folder)
    outcome = xws("check", ".", "--json")

    assert outcome.code == 1
    assert {"close/wait", "fin.close/other"} < set(names(outcome))
    [failure] = [finding for finding in outcome.json if finding["result"] == "failed"]
    assert "broken.py, line 5: the DAG file does not load" in failure["detail"]

    code, shown, said = xws("replay", "team")
    assert (code, shown.count("would have fired")) == (1, 2)
    assert "team/broken.py was not replayed" in said


def test_a_folder_with_the_options_of_a_bundle_is_that_bundle(xws, scene):
    assert xws("check", BUNDLE.parent, *CONNECTIONS).out.endswith("6 ok.\n")
