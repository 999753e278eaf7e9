"""Barriers that wait for a job which another barrier launches."""

import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from tests.support.company import EU, US
from tests.support.official import DatabricksRunNowOperator, needs_official_operator

CLOSE, REPORT = ({"databricks_conn_id": "finance", "job_id": job_id} for job_id in (99, 98))


def chained(dag_id, jobs, operator=LaunchJobOperator, **launch):
    """Its sensor checks once, and is then up for a retry."""
    with DAG(dag_id, schedule=None, is_paused_upon_creation=False) as dag:
        wait = JobCompletionSensor(task_id="wait", jobs=jobs, timeout=0, retries=0)
        if launch:
            wait >> operator(task_id="launch", **launch)
    return dag


def waiting(run_dag, *dags):
    """They stand as if they were still waiting."""
    from sqlalchemy import update

    from airflow_provider_xws.airflow_io.database.tables import TaskInstance, create_session

    for dag in dags:
        run_dag(dag)
    with create_session() as session:
        session.execute(update(TaskInstance).where(TaskInstance.task_id == "wait").values(state="up_for_reschedule"))


def status(xws):
    return {entry["name"]: entry for entry in xws("status", "--json").json}


def test_the_status_follows_a_chain_to_its_first_cause_and_back(xws, run_dag, company):
    company.finance.job(98, name="report")
    waiting(
        run_dag, chained("close", [EU, US], **CLOSE), chained("report", [CLOSE], **REPORT), chained("board", [REPORT])
    )
    entries = status(xws)

    [chain] = entries["board/wait"]["chains"]
    assert chain["barriers"] == ["report/wait", "close/wait"]
    assert chain["cause"].startswith("First cause: close/wait is waiting, held up by job 11 on connection 'eu'")
    assert entries["close/wait"]["holds_up"] == ["report/wait", "board/wait"]
    assert (entries["close/wait"]["chains"], entries["board/wait"]["holds_up"]) == ([], [])
    for shown in (xws("status"), xws("status", "board/wait")):
        assert "report/wait launches it. That waits for close/wait." in " ".join(shown.out.split())
    assert "It holds up report/wait and board/wait." in xws("status", "close/wait").out


@pytest.mark.parametrize(
    ("launch", "job", "is_chain"),
    [
        (CLOSE | {"job_id": "99"}, {"databricks_conn_id": "finance", "job_name": "close"}, True),
        ({"databricks_conn_id": "finance", "job_name": "close"}, CLOSE, True),
        (
            {"databricks_conn_id": "finance", "job_name": "close"},
            {"databricks_conn_id": "finance", "job_name": "close"},
            True,
        ),
        ({"databricks_conn_id": "finance", "json": {"job_id": 99}}, CLOSE, True),
        (CLOSE | {"databricks_conn_id": "books"}, CLOSE, True),
        (CLOSE | {"databricks_conn_id": "eu"}, CLOSE, False),
        (REPORT, CLOSE, False),
    ],
    ids=[
        "id as text",
        "by name",
        "both by name",
        "json",
        "another connection",
        "another workspace",
        "another job",
    ],
)
def test_a_job_is_recognised_however_it_is_given(xws, run_dag, company, launch, job, is_chain):
    company.emulator.connect("books", company.finance)
    waiting(run_dag, chained("close", [EU], **launch), chained("report", [job]))
    assert bool(status(xws)["report/wait"]["chains"]) == is_chain


@needs_official_operator
def test_the_official_operators_job_is_recognised(xws, run_dag, company):
    waiting(run_dag, chained("close", [EU], DatabricksRunNowOperator, **CLOSE), chained("report", [CLOSE]))
    assert status(xws)["report/wait"]["chains"]


def test_a_templated_job_is_known_from_its_last_launch(xws, run_dag, company):
    close = chained("close", [EU, US], **CLOSE | {"job_id": "{{ 90 + 9 }}", "poke_interval": 0.1})
    run_dag(close)
    company.complete_both()
    assert run_dag(close).state == "success"
    waiting(run_dag, chained("report", [CLOSE]))
    assert [chain["barriers"] for chain in status(xws)["report/wait"]["chains"]] == [["close/wait"]]


def test_a_launcher_that_has_given_up_is_the_first_cause(xws, run_dag, company):
    waiting(run_dag, chained("report", [CLOSE]))
    run_dag(chained("close", [EU], **CLOSE))
    [chain] = status(xws)["report/wait"]["chains"]
    assert chain["cause"].startswith("First cause: the status of close/wait is failed.")


def test_barriers_that_wait_for_each_other_say_so(xws, run_dag, company):
    company.finance.job(98, name="report")
    waiting(run_dag, chained("close", [REPORT], **CLOSE), chained("report", [CLOSE], **REPORT))
    entry = status(xws)["report/wait"]
    assert "they wait for each other" in entry["chains"][0]["cause"]
    assert entry["holds_up"] == ["close/wait"]
