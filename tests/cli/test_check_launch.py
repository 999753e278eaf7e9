"""`xws check` finds a launch's job wherever the official operator's arguments may name it."""

import pytest

DAG_FILE = """
from airflow import DAG
from airflow_provider_xws import LaunchJobOperator

with DAG("close", schedule=None, params={"body": {"job_id": 99}}):
    LaunchJobOperator(task_id="launch", databricks_conn_id="finance", json=%r)
"""


@pytest.mark.parametrize(
    "given", ['{"job_id": 99}', "{{ params.body }}", '{"job_id": {{ params.body.job_id }} }', "close.json-tpl"]
)
def test_json_names_the_job(xws, scene, tmp_path, given):
    (tmp_path / "close.json-tpl").write_text('{"job_id": {{ 98 + 1 }} }')
    (tmp_path / "moved.py").write_text(DAG_FILE % given)
    outcome = xws("check", tmp_path / "moved.py", "--all")
    assert outcome.code == 0, outcome.err
    assert "job 99 on connection 'finance'" in outcome.out


def test_a_job_that_a_function_names_is_left_out(xws, scene, tmp_path):
    (tmp_path / "moved.py").write_text(DAG_FILE.replace("%r", "lambda context, jinja_env: {'job_id': 99}"))
    assert "only a DAG run can render its template (it is a function)" in " ".join(
        xws("check", tmp_path / "moved.py", "--all").out.split()
    )


@pytest.mark.parametrize(
    ("declared", "given", "said"),
    [
        ({"business_date": ""}, "", "Give period_parameter='business_date'"),
        ({"as_of": "{{job.start_time.iso_date}}"}, "", "Give period_parameter='as_of'"),
        ({"business_date": ""}, "period_parameter='busines_date'", "The nearest is 'business_date'"),
        ({"business_date": ""}, "period_parameter='business_date'", None),
        ({"business_date": ""}, "period_parameter=None", None),
        ({"business_date": ""}, "job_parameters={'business_date': '{{ ds }}'}", None),
    ],
)
def test_a_job_that_would_not_get_the_period_fails(xws, scene, declared, given, said):
    scene.close.parameters, scene.eu_sales.parameters = declared, {"business_date": ""}
    path = scene.write(f"""
        with DAG("close", schedule=None):
            jobs = [JOBS[0] | {{"date_from": "business_date"}}]
            wait = JobCompletionSensor(task_id="wait", jobs=jobs, period="day", timezone="UTC")
            wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, {given})
    """)
    outcome = xws("check", path, "--json")
    assert outcome.code == (1 if said else 0)
    assert [said in each["detail"] for each in outcome.json if each["result"] == "failed"] == [True] * bool(said)
