import runpy
from datetime import UTC, datetime, time, timedelta
from random import Random

import pytest

from tests.cli.scene import BUNDLE, CONNECTIONS, HOSTILE

HOUR = timedelta(hours=1)

BERLIN = """
import pendulum
from datetime import timedelta
from airflow import DAG
from airflow_provider_xws import JobCompletionSensor

with DAG("berlin", schedule="0 6 * * *", start_date=pendulum.datetime(2026, 1, 1, tz="Europe/Berlin")):
    jobs = [dict(databricks_conn_id="eu", job_id=11)]
    JobCompletionSensor(task_id="wait", jobs=jobs, since=timedelta(days=1), until=0)
"""


def run_ids(outcome):
    [barrier] = outcome.json
    return [[int(entry["run_id"]) for entry in firing["upstream_completions"]] for firing in barrier["firings"]]


@pytest.mark.parametrize("options", ["", "group_by='day', max_age=timedelta(minutes=65)"])
def test_it_agrees_with_the_sensor(xws, scene, run_dag, options):
    path = scene.dag_file(f"jobs=JOBS, poke_interval=0.1, {options}")
    dag = runpy.run_path(str(path))["dag"]
    since = scene.eu.now() - timedelta(seconds=2)
    rng = Random(3)

    def happen(job, code="SUCCESS", day="a"):
        for workspace in (scene.eu, scene.us):
            workspace.advance(600)
        job.complete(code, start=-HOUR / 7, end=-HOUR / 60, parameters={"day": day})

    def make_history(trigger):
        if scene.eu_sales.runs:
            return
        # Many runs and few firings, since each of those costs a DAG run.
        for first, second in [(scene.eu_sales, scene.us_sales), (scene.us_sales, scene.eu_sales)] * 2:
            for _ in range(5):
                happen(first, rng.choice(["SUCCESS", "SUCCESS", "CANCELED"]), rng.choice("ab"))
            happen(second, "RUN_EXECUTION_ERROR")
        for job in (scene.eu_sales, scene.us_sales):
            happen(job, day="c")

    dag.get_task("launch").wait_for_termination = False
    fired = [run_dag(dag, on_defer=make_history).xcom("wait")]
    dag.get_task("wait").timeout = 60  # so short that it checks on its worker, and defers only if it has to wait
    last = [str(job.runs[-1].run_id) for job in (scene.eu_sales, scene.us_sales)]
    while not set(last) & {entry["run_id"] for entry in fired[-1]}:
        fired.append(run_dag(dag, on_defer=lambda trigger: pytest.fail("it waits")).xcom("wait"))

    [barrier] = xws("replay", path, "--since", since.isoformat(), "--json").json
    assert [firing["upstream_completions"] for firing in barrier["firings"]] == fired
    assert len(fired) >= 3


def test_it_names_the_last_job_and_changes_nothing(xws, scene):
    scene.us_sales.name = HOSTILE
    scene.us_sales.complete(end=-200 * HOUR)
    for day in (-3, -2):
        scene.eu_sales.complete(end=timedelta(days=day))
        scene.us_sales.complete(end=timedelta(days=day, minutes=150, seconds=5))
    scene.eu_sales.complete(end=-2 * HOUR)
    scene.us_sales.complete("RUN_EXECUTION_ERROR", end=-HOUR)
    code, shown, _ = xws("replay", BUNDLE, *CONNECTIONS)

    assert code == 0
    assert "close/wait would have fired 2 times" in shown
    assert shown.count("2 h 30 min") == 2
    assert "Last: [bold]<b>x</b>[/nothing] [2J (job 22) in 2 of 2." in shown
    assert "At the end: 1 of 2 jobs have completed" in shown
    assert "\x1b" not in shown
    assert scene.methods() == {"GET"}


def test_a_long_history_gives_every_firing_of_the_period(xws, scene):
    now = scene.eu.now()
    pairs = [
        [job.complete(end=now - n * HOUR).run_id for job in (scene.eu_sales, scene.us_sales)] for n in range(60, 0, -1)
    ]
    path = scene.dag_file("jobs=JOBS, on_backlog='latest'")

    assert run_ids(xws("replay", path, "--json")) == pairs
    assert run_ids(xws("replay", path, "--json", "--days", 1, "--until", now - 10.5 * HOUR)) == pairs[26:50]


def test_a_sensor_with_since_gets_a_window_for_each_dag_run(xws, scene):
    midnight = datetime.combine(datetime.now(UTC), time(), UTC) - timedelta(days=4)
    eu = [scene.eu_sales.complete(end=midnight + hours * HOUR).run_id for hours in (2, 26, 50)]
    us = [scene.us_sales.complete(end=midnight + hours * HOUR).run_id for hours in (3, 55)]
    path = scene.dag_file("jobs=JOBS, since=timedelta(hours=6), timeout=7200", "schedule='0 6 * * *'")
    period = ("--since", midnight, "--until", midnight + 72 * HOUR)
    outcome = xws("replay", path, *period, "--json")

    assert run_ids(outcome) == [[eu[0], us[0]], [], [eu[2], us[1]]]
    assert [f["fired_at"] and f["fired_at"][11:16] for f in outcome.json[0]["firings"]] == ["06:00", None, "07:00"]
    assert "no firing" in xws("replay", path, *period).out


@pytest.mark.parametrize("templated", ["", "match_parameters={'day': '{{ ds }}'}"], ids=["plain", "templated"])
def test_a_window_with_no_until_ends_as_the_sensors_does(xws, scene, templated):
    midnight = datetime.combine(datetime.now(UTC), time(), UTC) - timedelta(days=4)
    eu = [scene.eu_sales.complete(end=midnight + hours * HOUR).run_id for hours in (2, 26)]
    us = scene.us_sales.complete(end=midnight + 31 * HOUR).run_id
    path = scene.dag_file(f"jobs=JOBS, since=timedelta(hours=6), {templated}", "schedule='0 6 * * *'")
    first, second = run_ids(xws("replay", path, "--since", midnight, "--until", midnight + 48 * HOUR, "--json"))
    assert (bool(first), second) == (bool(templated), [eu[1], us])


def test_a_job_that_cannot_be_read_is_not_taken_for_a_quiet_one(xws, scene):
    scene.us_sales.delete()
    code, shown, said = xws("replay", scene.dag_file())
    assert (code, shown) == (3, "")
    assert "Cannot read job 22 on connection 'us'" in said


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--days", "90"], "less than 60"),
        (["--days", "nan"], "less than 60"),
        (["--since", "2020-01-01"], "keeps 60 days"),
        (["--since", "2999-01-01"], "Give an earlier time"),
        (["--since", "01/02/2026"], "is not a time"),
        (["--task", "wiat"], "is not one of close/wait"),
    ],
)
def test_a_wrong_option_is_refused(xws, scene, options, said):
    outcome = xws("replay", BUNDLE, *CONNECTIONS, *options)
    assert outcome.code == 2
    assert said in outcome.err


def test_as_the_clocks_change_each_hour_is_in_one_window(xws, databricks_emulator, tmp_path):
    ahead = datetime.fromisoformat("2026-10-27T00:00Z") - datetime.now(UTC)
    workspace = databricks_emulator.workspace(clock_offset=ahead)
    databricks_emulator.connect("eu", workspace)
    run = workspace.job(11).complete(end=datetime.fromisoformat("2026-10-24T06:30+02:00"))
    (tmp_path / "berlin.py").write_text(BERLIN)
    period = "--since", "2026-10-24T00:00Z", "--until", "2026-10-27T00:00Z"
    outcome = xws("replay", tmp_path / "berlin.py", *period, "--json")
    assert [f["dag_run"][8:13] for f in outcome.json[0]["firings"]] == ["24T04", "25T05", "26T05"]
    assert run_ids(outcome) == [[], [run.run_id], []]
