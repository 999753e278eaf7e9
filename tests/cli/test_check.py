import subprocess
import sys
from datetime import timedelta

import pytest

from airflow_provider_xws.testing import Fault
from tests.cli.scene import BUNDLE, CONNECTIONS, HOSTILE


def details(outcome, result):
    return [f"{f['subject']}: {f['detail']}" for f in outcome.json if f["result"] == result]


def test_all_is_well_and_nothing_is_written(xws, scene):
    scene.eu_sales.complete()
    outcome = xws("check", scene.dag_file(), "--json")

    assert outcome.code == 0
    assert len(details(outcome, "ok")) == len(outcome.json) == 6
    assert "logs in as 'admin@example.com' to workspace 111, with metastore 1111" in outcome.json[0]["detail"]
    assert "last run ended SUCCESS" in outcome.json[3]["detail"]
    assert scene.methods() == {"GET"}
    assert scene.eu.token not in outcome.out + outcome.err


def test_only_what_is_not_ok_is_listed_unless_asked(xws, scene):
    assert xws("check", scene.dag_file()) == (0, "6 ok.\n", "To list what is ok, add --all.\n")
    scene.us_sales.delete()
    shown = xws("check", scene.dag_file()).out
    assert ("job 22" in shown, "job 11" in shown, shown.splitlines()[-1]) == (True, False, "5 ok, 1 failed.")
    assert "job 11" in xws("check", scene.dag_file(), "--all").out


def test_a_bundle_is_checked_before_it_is_imported(xws, scene):
    outcome = xws("check", BUNDLE, *CONNECTIONS, "--all")
    assert outcome.code == 0
    assert "job 'Clôture prod' on connection 'finance'" in outcome.out
    assert outcome.out.endswith("6 ok.\n")


def test_it_says_what_to_grant_and_whose_identity_differs(xws, scene):
    for conn_id in ("eu", "finance"):
        workspace = getattr(scene, conn_id)
        scene.emulator.connect(conn_id, workspace, workspace.identity("robot"))
    outcome = xws("check", scene.dag_file(), "--json")

    assert outcome.code == 1
    upstream, downstream = details(outcome, "failed")
    assert "job 11 on connection 'eu'" in upstream
    assert "Grant 'robot' CAN VIEW" in upstream
    assert "'robot' needs CAN MANAGE RUN" in downstream

    scene.eu_sales.grant(scene.eu.identity("robot"))
    scene.close.grant(scene.finance.identity("robot"), "CAN_MANAGE_RUN")
    outcome = xws("check", scene.dag_file(), "--json")

    assert outcome.code == 0
    [warning] = details(outcome, "warning")
    assert "runs as 'admin@example.com', but connection 'eu' reads its upstreams as 'robot'" in warning


@pytest.mark.parametrize(
    ("wait", "said"),
    [
        ("jobs=[{'databricks_conn_id': 'asia', 'job_id': 1}, *JOBS]", "'asia' is not defined"),
        ("jobs=[{'databricks_conn_id': 'eu', 'job_id': 12}]", "does not exist"),
        ("jobs=[{'databricks_conn_id': 'eu', 'workspace_id': 222, 'job_id': 11}]", "leads to workspace 111, not 222"),
        ("jobs=JOBS, run_as='robot'", "but run_as is 'robot'"),
        ("jobs=JOBS, require_same_metastore=True", "different metastores"),
    ],
)
def test_what_would_stop_the_barrier_fails(xws, scene, wait, said):
    scene.us.metastore_id = "another"
    outcome = xws("check", scene.dag_file(wait), "--json")

    assert outcome.code == 1
    assert said in details(outcome, "failed")[0]


def test_an_unreachable_workspace_has_its_own_exit_code(xws, scene, monkeypatch):
    monkeypatch.setattr("airflow_provider_xws.jobs_api.requester.PATIENCE_SECONDS", 0)
    scene.us.inject(Fault.UNAVAILABLE, times=None)
    outcome = xws("check", scene.dag_file(), "--json")

    assert outcome.code == 3
    assert [f["result"] for f in outcome.json] == ["ok", "unreachable", "ok", "ok", "unchecked", "ok"]


def test_a_native_trigger_that_is_still_on_is_a_warning(xws, scene):
    scene.close.trigger = {"job_completion": {"jobs": [{"workspace_id": "111", "job_id": "11"}]}}
    [warning] = details(xws("check", scene.dag_file(), "--json"), "warning")
    assert "may run twice" in warning


def test_a_jobs_name_stays_text(xws, scene):
    scene.eu_sales.name = HOSTILE
    shown = xws("check", scene.dag_file(), "--all").out

    assert "[bold]<b>x</b>[/nothing]" in shown
    assert not {"\x1b", "\x07"} & set(shown)


def test_a_dag_by_its_id_with_a_connection_and_a_variable_from_the_database(xws, scene, run_dag):
    from airflow import DAG
    from airflow.models import Connection, DagModel, Variable
    from airflow.utils.session import create_session

    path = scene.dag_file(
        "jobs=[{'databricks_conn_id': '{{ params.conn }}', 'job_id': '{{ var.value.job }}'}]",
        "schedule=None, params={'conn': 'stored'}",
    )
    path.write_text(path.read_text() + "print('DAG files may print')")
    run_dag(DAG("close", schedule=None))
    with create_session() as session:
        session.add(Connection(conn_id="stored", **scene.eu.connection()))
        session.get(DagModel, "close").fileloc = str(path)
        session.add(Variable(key="job", val="11"))
    outcome = xws("check", "close", "--json")

    assert outcome.code == 0
    assert "job 11 on connection 'stored'" in details(outcome, "ok")[2]
    assert "The nearest is 'close'" in xws("check", "clsoe").err


def test_what_only_a_dag_run_knows_is_reported_as_unchecked(xws, scene):
    scene.eu_sales.parameters = scene.us_sales.parameters = {"day": ""}
    path = scene.write("""
        with DAG("close", schedule=None):
            since = timedelta(hours=1)
            JobCompletionSensor(task_id="a", jobs=[{"databricks_conn_id": "eu", "job_id": "{{ dag_run.conf.job }}"}])
            JobCompletionSensor.partial(task_id="b", since=since).expand(jobs=[JOBS])
            JobCompletionSensor(task_id="c", jobs=JOBS, since=since, match_parameters={"day": "{{ ds }}"})
    """)
    outcome = xws("check", path, "--json")

    assert outcome.code == 1
    tasks = [(f["task"], f["result"]) for f in outcome.json if f["task"]]
    assert tasks == [("close.c", "ok"), ("close.c", "ok"), ("close.a", "unchecked"), ("close.b", "unchecked")]


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_an_assets_jobs_are_checked(xws, scene):
    path = scene.write("""
        inputs = job_completion_asset("inputs", jobs=JOBS)
        with DAG("close", schedule=[inputs]):
            ClaimCompletionsOperator(task_id="claim", asset=inputs)
    """)
    scene.us_sales.delete()
    [failure] = details(xws("check", path, "--json"), "failed")
    assert failure.startswith("job 22 on connection 'us'")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def (", "close.py, line 5: the DAG file does not load. SyntaxError"),
        ("JobCompletionSensor(task_id='wait', jobs=[])", "there is nothing to wait for"),
        ("DAG('close', schedule=None)", "has no JobCompletionSensor"),
    ],
)
def test_a_bad_dag_file_gets_no_traceback(xws, scene, source, said):
    outcome = xws("check", scene.write(source))

    assert (outcome.code, outcome.out) == (2, "")
    assert said in outcome.err
    assert "Traceback" not in outcome.err


@pytest.mark.parametrize("argv", [[], ["gone.py"], ["gone.yml"], ["close.py", "--target", "prod"]])
def test_nothing_to_check_is_bad_input(xws, argv):
    assert xws("check", *argv).code == 2


def test_an_oauth_login_prints_nothing_of_its_own(scene):
    scene.emulator.connect("eu", scene.eu, scene.eu.identity("robot"), oauth=True)
    # In a process of its own, since the tests set up logging in their way.
    command = [sys.executable, "-m", "airflow_provider_xws.cli", "check", "--conn", "eu"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "1 ok." in done.stdout
    assert "Service Principal" not in done.stdout + done.stderr


def test_it_warns_of_completions_that_will_not_fit_in_the_job_parameter(xws, scene, tmp_path):
    jobs = [{"databricks_conn_id": "eu", "job_id": scene.eu.job().job_id} for _ in range(55)]
    (tmp_path / "large.py").write_text(
        "from airflow import DAG\n"
        "from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator\n"
        "with DAG('large', schedule=None):\n"
        f"    wait = JobCompletionSensor(task_id='wait', jobs={jobs})\n"
        f"    wait >> LaunchJobOperator(task_id='go', databricks_conn_id='finance', job_id={scene.close.job_id})\n"
    )
    warnings = details(xws("check", tmp_path / "large.py", "--json"), "warning")
    assert sum(warning.startswith("arguments: The completions of 55 jobs") for warning in warnings) == 1


@pytest.mark.parametrize(
    ("wait", "schedule", "hours", "is_warned"),
    [
        ("jobs=JOBS", "0 0 2 * * ?", 24, True),
        ("jobs=JOBS", "0 30 2 ? * MON-FRI", 24, True),
        ("jobs=JOBS", "0 0 * * * ?", 24, False),
        ("jobs=JOBS", "0 0 2 ? * MON", 24, False),
        ("jobs=JOBS", "0 0 2 * * ?", 1, False),
        ("jobs=JOBS[:1]", "0 0 2 * * ?", 24, False),
        *(
            (f"jobs=JOBS, {cure}", "0 0 2 * * ?", 24, False)
            for cure in ("since=timedelta(hours=6)", "period='day', timezone='UTC'", "max_age=3600", "require='any'")
        ),
    ],
)
def test_daily_jobs_under_a_plain_cursor_are_led_to_period(xws, scene, wait, schedule, hours, is_warned):
    scene.eu_sales.schedule = schedule
    for number in (3, 2, 1):
        scene.us_sales.complete(end=scene.us.now() - timedelta(hours=hours * number))
    warnings = details(xws("check", scene.dag_file(wait), "--json"), "warning")
    assert any("Give period='day'" in warning for warning in warnings) == is_warned
