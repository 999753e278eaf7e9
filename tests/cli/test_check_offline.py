"""`xws check --offline`, and what any check finds between the DAGs of several teams."""

import os
import runpy
import subprocess
import sys

import pytest

from tests.cli.scene import BUNDLE, CONNECTIONS
from tests.cli.test_check import details

ASSETS = pytest.mark.needs_airflow("3.1", reason="asset watchers")
LAUNCH = 'LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99{})'
CLAIM = 'ClaimCompletionsOperator(task_id="claim", asset=inputs)'


def team(scene, dag_id, *, name="inputs", jobs="JOBS", schedule="[inputs]", task=CLAIM):
    source = f"""
        from airflow.sdk import Asset
        inputs = job_completion_asset({name!r}, jobs={jobs})
        with DAG({dag_id!r}, schedule={schedule}) as dag:
            {task}
    """
    return scene.write(source, f"{dag_id}.py")


def offline(xws, scene):
    outcome = xws("check", "--offline", scene.folder, "--json")
    assert scene.methods() == set()
    return outcome


@ASSETS
@pytest.mark.parametrize("flags", [["--offline"], []], ids=["offline", "plain"])
def test_one_name_for_two_barriers_fails_with_both_files(xws, scene, flags):
    files = team(scene, "sales"), team(scene, "risk", jobs="JOBS[:1]")
    team(scene, "tax", name="tax_inputs")
    outcome = xws("check", scene.folder, "--json", *flags)

    [failure] = details(outcome, "failed")
    assert outcome.code == 1
    assert "2 different barriers have this name" in failure
    assert all(str(file) in failure for file in files)


@ASSETS
def test_a_check_of_one_barrier_finds_the_other_teams_in_airflow(xws, scene, run_dag):
    from tests.support.barriers import change_dag, parse

    ours, theirs = team(scene, "sales"), team(scene, "risk", jobs="JOBS[:1]")
    parse(runpy.run_path(str(ours))["dag"])
    change_dag("sales", fileloc=str(ours))
    assert xws("check", "inputs").code == 0
    ours.write_text(ours.read_text().replace("'sales'", "'renamed'"))
    assert xws("check", ours).code == 0
    team(scene, "sales")
    assert xws("check", theirs).code == 1

    parse(runpy.run_path(str(theirs))["dag"])
    change_dag("risk", fileloc=str(theirs))
    for source in ("inputs", "sales", ours):
        [failure] = details(xws("check", source, "--json"), "failed")
        assert all(word in failure for word in ("2 different barriers", str(ours), str(theirs)))


@ASSETS
@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({}, "2 DAGs are on this asset"),
        ({"task": "pass"}, "2 DAGs are on this asset"),
        ({"schedule": "None"}, "2 DAGs are on this asset"),
        ({"schedule": "[Asset.ref(name='inputs')]", "task": "pass"}, "2 DAGs are on this asset"),
        ({"schedule": "[Asset('inputs')]", "task": "pass"}, "has the name of a plain Asset"),
        ({"schedule": "None", "task": LAUNCH.format(", outlets=[Asset('inputs')]")}, "has the name of a plain Asset"),
    ],
)
def test_another_dag_on_the_asset_fails_with_both_files(xws, scene, other, said):
    files = team(scene, "sales"), team(scene, "risk", **other)
    outcome = offline(xws, scene)

    [failure] = details(outcome, "failed")
    assert (outcome.code, said in failure) == (1, True)
    assert all(str(file) in failure for file in files)


@ASSETS
@pytest.mark.parametrize(
    ("options", "result", "said"),
    [
        ({"task": "pass"}, "failed", "no task claims it"),
        ({"task": f"{CLAIM}; {LAUNCH.format('')}"}, "failed", "Put a ClaimCompletionsOperator upstream"),
        ({"task": CLAIM + " >> " + LAUNCH.format(", period_parameter='day'")}, "failed", "with `period` upstream"),
        ({"name": "sales/launch", "task": f"{CLAIM} >> {LAUNCH.format('')}"}, "failed", "has a task's name"),
        ({"schedule": "None"}, "warning", "is not scheduled on it"),
    ],
)
def test_a_dag_that_misuses_its_asset(xws, scene, options, result, said):
    team(scene, "sales", **options)
    outcome = offline(xws, scene)
    [found] = details(outcome, result)
    assert (outcome.code, said in found) == (int(result == "failed"), True)


def test_one_fault_hides_no_other(xws, scene):
    scene.write(scene.dag_file().read_text(), "copy.py")
    scene.write("def (", "broken.py")
    source = f"""
        with DAG("more", schedule=None, params={{"job": "eleven"}}):
            JobCompletionSensor(task_id="a", jobs=[JOBS[0] | {{"workspace_id": 111}}])
            JobCompletionSensor(task_id="b", jobs=[JOBS[0] | {{"workspace_id": 222}}])
            JobCompletionSensor(task_id="c", jobs=[JOBS[0] | {{"job_id": "{{{{ params.job }}}}"}}])
            JobCompletionSensor(task_id="d", jobs=JOBS, on_alert="nowhere.page")
            {LAUNCH.format(", completions_from='a'")}
    """
    scene.write(source, "more.py")
    outcome = offline(xws, scene)

    expected = ["'eleven'", "no task 'a' is upstream", "does not load", "copy.py each have a DAG with this id"]
    expected += ["more/a expects 111 and more/b expects 222", "nowhere.page cannot be imported"]
    assert outcome.code == 1
    for words, failure in zip(expected, details(outcome, "failed"), strict=True):
        assert words in failure


def test_it_needs_neither_a_database_nor_a_connection_and_passes_what_only_those_know(scene, tmp_path):
    source = """
        from airflow.providers.smtp.notifications.smtp import SmtpNotifier
        alert = {"path": f"{SmtpNotifier.__module__}.SmtpNotifier", "kwargs": {"to": "{{ var.value.to }}"}}
        with DAG("close", schedule=None):
            JobCompletionSensor(task_id="a", jobs=[JOBS[0] | {"job_id": "{{ var.value.given }}"}], on_alert=alert)
            JobCompletionSensor(task_id="b", jobs=[JOBS[0] | {"job_id": "{{ var.value.get('stored', '') }}"}])
            JobCompletionSensor.partial(task_id="c", since=60).expand(jobs=[JOBS])
    """
    scene.write(source)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW_CONN_")}
    environment["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"] = f"sqlite:///{tmp_path}/airflow.db"
    environment["AIRFLOW_VAR_GIVEN"] = "11"
    command = [sys.executable, "-m", "airflow_provider_xws.cli", "check", "--offline", tmp_path.name]
    done = subprocess.run(command, env=environment, cwd=tmp_path.parent, capture_output=True, text=True, check=False)

    assert (done.returncode, done.stdout.splitlines()[-1:]) == (0, ["1 ok, 3 unchecked."]), done
    assert "AIRFLOW_VAR_STORED" in done.stdout
    assert not (tmp_path / "airflow.db").exists()  # SQLite makes it at the first connection


def test_a_bundle_needs_no_workspace_either(xws, scene):
    assert xws("check", "--offline", BUNDLE, *CONNECTIONS)[:2] == (0, "2 ok.\n")
    assert scene.methods() == set()


@pytest.mark.parametrize("argv", [[], ["close"], [".", "--conn", "eu"], [".", "--live"], [".", "--alert"]])
def test_what_needs_airflow_or_a_workspace_is_refused(xws, argv):
    code, _, said = xws("check", "--offline", *argv)
    assert (code, "--offline" in said) == (2, True)


@ASSETS
@pytest.mark.parametrize(("inlet", "failures"), [("inputs", 1), ("Asset.ref(name='inputs')", 0)])
def test_another_file_should_refer_to_a_barrier_by_its_name(xws, scene, inlet, failures):
    team(scene, "sales")
    task = f"from airflow.sdk import BaseOperator; BaseOperator(task_id='audit', inlets=[{inlet}])"
    team(scene, "audit", schedule="None", task=task)
    outcome = offline(xws, scene)
    assert outcome.code == failures
    assert sum("restarts its watcher" in each for each in details(outcome, "failed")) == failures


@ASSETS
@pytest.mark.parametrize(("text", "failures"), [("{{ alert.text }}", 0), ("{{ dag.dag_id }}", 1)])
def test_files_that_import_one_asset_have_one_watcher_unless_its_alert_needs_the_dag(xws, scene, text, failures):
    module = f"assets_{failures}"
    on_alert = f"('tests.support.callbacks.Pager', {{'text': {text!r}}})"
    scene.write(f"inputs = job_completion_asset('inputs', jobs=JOBS, on_alert={on_alert})", f"{module}.py")
    tasks = {"sales": CLAIM, "audit": "BaseOperator(task_id='audit', inlets=[inputs])"}
    for dag_id, task in tasks.items():
        source = f"""
            from airflow.sdk import BaseOperator
            from {module} import inputs
            with DAG({dag_id!r}, schedule={"[inputs]" if dag_id == "sales" else None}):
                {task}
        """
        scene.write(source, f"{dag_id}.py")

    def watcher_after_parse(dag_id):
        sys.modules.pop(module, None)  # Airflow parses each file in a process of its own
        return runpy.run_path(str(scene.folder / f"{dag_id}.py"))["inputs"].watchers[0].trigger.serialize()

    assert len(details(offline(xws, scene), "failed")) == failures
    assert (watcher_after_parse("sales") != watcher_after_parse("audit")) == failures
