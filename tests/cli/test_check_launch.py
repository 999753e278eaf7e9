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
    outcome = xws("check", tmp_path / "moved.py")
    assert outcome.code == 0, outcome.err
    assert "job 99 on connection 'finance'" in outcome.out


def test_a_job_that_a_function_names_is_left_out(xws, scene, tmp_path):
    (tmp_path / "moved.py").write_text(DAG_FILE.replace("%r", "lambda context, jinja_env: {'job_id': 99}"))
    assert "only a DAG run can render its template (it is a function)" in " ".join(
        xws("check", tmp_path / "moved.py").out.split()
    )
