"""The launch's parameters as people write them, and the DAG's params among them."""

from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum

import pytest
from airflow import DAG

from tests.support.sdk import task
from tests.tasks.test_launch import launch


def test_nested_values_become_json_with_iso_dates(run_dag, company):
    with DAG("values", schedule=None) as dag:
        region = task(task_id="region")(lambda: "DE")()
        values = {
            "day": date(2026, 1, 1),
            "days": [date(2026, 1, 1)],
            "countries": ("DE", "FR"),
            "unordered": {"FR", "DE"},
            "window": {"from": datetime(2026, 1, 1, 6, tzinfo=UTC), date(2026, 1, 2): (Decimal("1.10"), None, True)},
            "pulled": {"regions": [region]},
            "version": "1.10",
            "mode": Enum("Mode", {"FULL": "full"}, type=str).FULL,
        }
        launch(job_parameters=values, parameter_name=None, json={"only": (task(task_id="key")(lambda: "main")(),)})
    result = run_dag(dag)
    [run] = company.close.launched
    assert run.parameters == {
        "day": "2026-01-01",
        "days": '["2026-01-01"]',
        "countries": '["DE", "FR"]',
        "unordered": '["DE", "FR"]',
        "window": '{"from": "2026-01-01T06:00:00+00:00", "2026-01-02": ["1.10", null, true]}',
        "pulled": '{"regions": ["DE"]}',
        "version": "1.10",
        "mode": "full",
    }
    assert (run.requests[0]["only"], result.xcom("launch", "job_id")) == (["main"], 99)


@pytest.mark.parametrize("native", [False, True], ids=["as text", "native"])
def test_a_whole_dict_or_list_may_be_one_template(run_dag, company, native):
    values = {"version": "1.10", "note": "it's", "full": True, "ids": [1, 2]}
    params = {"values": values, "body": {"job_id": 4, "job_parameters": values}, "words": ["--day", 7]}
    jobs = [company.finance.job(job_id, run_duration=0) for job_id in range(1, 6)]
    with DAG("whole", schedule=None, params=params, render_template_as_native_obj=native) as dag:
        for job_id, given in enumerate(("{{ params['values'] }}", "{{ params['values'] | tojson }}"), 1):
            launch(task_id=f"template_{job_id}", job_id=job_id, job_parameters=given, parameter_name=None)
        pulled = task(task_id="values")(lambda: values)()
        launch(task_id="xcom", job_id=3, job_parameters=pulled, parameter_name=None)
        launch(task_id="json", job_id=None, json="{{ params.body }}", parameter_name=None)
        launch(task_id="list", job_id=5, python_params="{{ params.words }}")
    assert run_dag(dag).state == "success"
    sent = {"version": "1.10", "note": "it's", "full": "true", "ids": "[1, 2]"}
    assert [job.launched[0].parameters for job in jobs[:4]] == [sent] * 4
    assert jobs[4].launched[0].requests[0]["python_params"] == ["--day", "7"]


@pytest.mark.parametrize("native", [False, True], ids=["as text", "native"])
def test_a_dict_that_a_template_or_a_function_makes_may_hold_dates(run_dag, company, native):
    template = "{{ {'day': macros.datetime(2026, 1, 1).date(), 'in': {'at': [macros.datetime(2026, 1, 1)]}} }}"

    def make(context, jinja_env):
        return {"day": date(2026, 1, 1), "in": {"at": [datetime.fromisoformat("2026-01-01")]}}

    with DAG("dates", schedule=None, render_template_as_native_obj=native) as dag:
        launch(task_id="template", job_parameters=template, parameter_name=None)
        launch(task_id="function", job_parameters=make, parameter_name=None)
    assert run_dag(dag).state == "success"
    sent = {"day": "2026-01-01", "in": '{"at": ["2026-01-01T00:00:00"]}'}
    assert [run.parameters for run in company.close.launched] == [sent] * 2


def test_task_parameters_in_json_become_text_and_empty_ones_clash_with_nothing(run_dag, company):
    with DAG("in_json", schedule=None) as dag:
        text = launch(task_id="text", json={"notebook_params": {"full": True, "ids": [1]}})
        text >> launch(task_id="empty", json={"job_parameters": {"a": "1"}, "python_params": []})
    assert run_dag(dag).state == "success"
    text, empty = (run.requests[0] for run in company.close.launched)
    assert text["notebook_params"] == {"full": "true", "ids": "[1]"}
    assert (empty["job_parameters"]["a"], "python_params" in empty) == ("1", False)


@pytest.mark.parametrize("conf_overrides_params", ["True", "False"])
def test_params_and_conf_are_forwarded_beneath_the_others(run_dag, company, monkeypatch, conf_overrides_params):
    monkeypatch.setenv("AIRFLOW__CORE__DAG_RUN_CONF_OVERRIDES_PARAMS", conf_overrides_params)
    params = {"business_date": "2026-01-01", "mode": "full", "unset": None, "rows": 5}
    with DAG("params", schedule=None, params=params) as dag:
        launch(forward_dag_params=True, job_parameters={"mode": "explicit"})
    conf = {"business_date": "2026-10-31", "mode": "conf", "ids": [1], "null": None, "upstream_completions": "x"}
    result = run_dag(dag, run_conf=conf)
    assert company.close.launched[0].parameters == {
        "business_date": "2026-10-31",
        "mode": "explicit",
        "rows": "5",
        "ids": "[1]",
    }
    assert "is not sent" not in result.log


def test_a_param_that_the_job_declares_and_is_not_sent_gives_a_warning(run_dag, company):
    job = company.finance.job(98, run_duration=0, parameters={"business_date": "today", "mode": "", "unset": ""})
    with DAG("params", schedule=None, params={"mode": "full", "unset": None, "undeclared": 1}) as dag:
        launch(job_id=98, forward_dag_params=False, job_parameters={"mode": "{{ params.mode }}"})
    result = run_dag(dag, run_conf={"business_date": "2026-10-31"})
    assert job.launched[0].parameters["business_date"] == "today"
    assert "The DAG run has a value for 'business_date', which is not sent" in result.log
