"""The launch in the place of the official provider's `DatabricksRunNowOperator`."""

import inspect
import re
from pathlib import Path

import pytest
from airflow import DAG

from airflow_provider_xws import LaunchJobOperator
from airflow_provider_xws.exceptions import ArgumentError
from tests.support.log_capture import captured_log
from tests.support.official import DatabricksRunNowOperator, needs_official_operator
from tests.tasks.test_launch import after_a_sensor, launch

GUIDE = (Path(__file__).parents[2] / "docs/guides/official-operator.md").read_text()
OFFICIAL = inspect.signature(DatabricksRunNowOperator.__init__).parameters if DatabricksRunNowOperator else {}
NAMES = sorted(OFFICIAL.keys() - {"self", "kwargs"})
# For each argument, a value that asks for something.
SAMPLES = {
    "job_id": "98",
    "job_name": "close",
    "job_parameters": {"a": "1"},
    "json": '{"only": ["main"]}',
    "dbt_commands": ["dbt run"],
    "notebook_params": {"a": "1"},
    "python_params": ["1"],
    "jar_params": ["1"],
    "spark_submit_params": ["--class", "Close"],
    "python_named_params": {"a": "1"},
    "idempotency_token": "{{ run_id }}",
    "performance_target": "STANDARD",
    "databricks_conn_id": "us",
    "polling_period_seconds": 5,
    "databricks_retry_limit": 10,
    "databricks_retry_delay": 5,
    "databricks_retry_args": {"reraise": True},
    "do_xcom_push": False,
    "wait_for_termination": False,
    "deferrable": False,
    "openlineage_inject_parent_job_info": True,
    "repair_run": True,
    "databricks_repair_reason_new_settings": {"OutOfMemory": {"timeout_seconds": 0}},
    "cancel_previous_runs": True,
    "forward_dag_params": True,
    "durable": False,
}


@needs_official_operator
@pytest.mark.parametrize("name", NAMES)
def test_each_official_argument_is_taken_or_explained(name):
    assert name in SAMPLES, "The official operator has a new argument. Take it or explain it, and add a sample."
    given = {"job_id": None if name == "job_name" else 99, name: SAMPLES[name]}
    [row] = re.findall(rf"^\|[^|]*`{name}`[^|]*\| (Works|Refused)", GUIDE, re.MULTILINE)
    if row == "Works":
        assert getattr(LaunchJobOperator(task_id="launch", **given), name) == SAMPLES[name]
    else:
        with pytest.raises(ArgumentError, match=rf"^{name} is not supported: .*(Drop it|Give|put)"):
            LaunchJobOperator(task_id="launch", **given)


@needs_official_operator
@pytest.mark.parametrize("name", sorted({*NAMES} - {"job_id", "job_name", "json", "job_parameters"}))
def test_an_official_argument_in_default_args_is_taken_or_left_out_with_a_warning(name):
    with captured_log() as log, DAG("defaults", schedule=None, default_args={name: SAMPLES[name]}):
        task = LaunchJobOperator(task_id="launch", job_id=99)
    is_taken = getattr(task, name, None) == SAMPLES[name]
    assert is_taken != (f"leaves out {name} of default_args" in log.getvalue())


def test_an_argument_that_asks_for_what_the_launch_does_anyway_is_accepted():
    harmless = {"cancel_previous_runs": False, "durable": True, "openlineage_inject_parent_job_info": False}
    assert launch(**harmless, idempotency_token=None, databricks_repair_reason_new_settings={}).job_id == 99


TYPICAL = {
    "by_id": {"job_id": 1},
    "by_name": {"job_name": "job-2", "job_parameters": {"day": "{{ dag.dag_id }}", "rows": 5}},
    "notebook": {"job_id": "3", "notebook_params": {"day": "{{ dag.dag_id }}", "share": 0.5}},
    "python": {"job_id": 4, "python_params": ["--day", "{{ dag.dag_id }}", 7]},
    "wheel": {"job_id": 5, "python_named_params": {"day": "monday"}},
    "jar": {"job_id": 6, "jar_params": ("a", "b")},
    "spark_submit": {"job_id": 7, "spark_submit_params": ["--class", "Close"]},
    "dbt": {"job_id": 8, "dbt_commands": ["dbt deps", "dbt run"]},
    "all_in_json": {"json": {"job_id": 9, "job_parameters": {"day": "monday"}, "only": ["main"]}},
    "numbers_in_json": {"json": {"job_id": 10, "notebook_params": {"since": 1457570074236}, "jar_params": [0.5]}},
    "named_beats_json": {
        "json": {"job_id": 99, "notebook_params": {"a": "old", "b": "old"}},
        "job_id": 11,
        "notebook_params": {"a": "new"},
    },
}
# Older releases of the official provider have none of these.
if "forward_dag_params" in OFFICIAL:
    TYPICAL["params"] = {"job_id": 12, "params": {"day": "monday", "unset": None}, "forward_dag_params": True}
    TYPICAL["json_text"] = {"json": '{"job_id": 13, "job_parameters": {"day": "{{ dag.dag_id }}"}}'}
if "performance_target" in OFFICIAL:
    TYPICAL["standard"] = {"job_id": 14, "performance_target": "STANDARD"}
if "job_parameters" not in OFFICIAL:
    TYPICAL["by_name"] = {"job_name": "job-2", "json": {"job_parameters": TYPICAL["by_name"]["job_parameters"]}}


@needs_official_operator
def test_typical_tasks_send_the_same_run_now_as_under_the_official_operator(run_dag, company):
    jobs = [company.finance.job(number + 1, run_duration=0) for number in range(len(TYPICAL))]
    for operator in (DatabricksRunNowOperator, LaunchJobOperator):
        with DAG("typical", schedule=None) as dag:
            for name, arguments in TYPICAL.items():
                operator(task_id=name, databricks_conn_id="finance", **arguments)
        assert run_dag(dag).state == "success"
    for job in jobs:
        [official], [ours] = (run.requests for run in job.launched)
        # The differences that the guide lists.
        assert len(ours.pop("idempotency_token")) == 32
        assert ours.pop("queue") == {"enabled": True}
        assert ours.pop("job_id") == int(official.pop("job_id"))
        assert {name: value for name, value in ours.items() if value} == official


@needs_official_operator
def test_the_official_operator_finds_a_tasks_error_and_repairs_on_the_emulator(run_dag, company):
    job = company.finance.job(98, run_duration=0, run_outcome="RUN_EXECUTION_ERROR")
    with DAG("official", schedule=None) as dag:
        DatabricksRunNowOperator(task_id="official", databricks_conn_id="finance", job_id=98, repair_run=True)
    result = run_dag(dag)
    assert "'task_key': 'main'" in str(result.error("official"))
    assert company.finance.requests.total("get-output", 200) >= 2
    assert [len(run.attempts) for run in job.launched] == [2]


def test_the_guides_task_sends_the_conf_and_repairs(run_dag, company):
    company.close = company.finance.job(98, tasks=["load", "post"], run_duration=0, run_outcome="RUN_EXECUTION_ERROR")
    names = {}
    exec(compile(re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)[0].replace("99", "98"), __file__, "exec"), names)
    run_dag(names["dag"], run_conf={"business_date": "2026-10-31"})
    [run] = company.close.launched
    assert (run.parameters, len(run.attempts)) == ({"business_date": "2026-10-31"}, 2)


def test_inherited_task_parameters_give_way_to_job_parameters(run_dag, company):
    defaults = {"notebook_params": {"env": "{{ params.env }}"}, "databricks_retry_limit": 9}
    jobs = [company.finance.job(job_id, run_duration=0) for job_id in (1, 2, 3, 4)]
    jobs[0].parameters = jobs[3].parameters = {"upstream_completions": "[]"}
    with captured_log() as log, DAG("defaults", schedule=None, default_args=defaults) as dag:
        launch(task_id="as_released", job_id=1)
        launch(task_id="no_clash", job_id=2, parameter_name=None, params={"env": "prod"})
        launch(task_id="own_json", job_id=3, parameter_name=None, json={"notebook_params": {"env": "own"}})
        LaunchJobOperator.partial(task_id="mapped", databricks_conn_id="finance").expand(job_id=[4])
    assert run_dag(dag).state == "success"
    assert "'as_released' leaves out notebook_params of default_args" in log.getvalue()
    requests = [job.launched[0].requests[0] for job in jobs]
    assert [request.get("notebook_params") for request in requests] == [None, {"env": "prod"}, {"env": "own"}, None]
    assert ["job_parameters" in request for request in requests] == [True, False, False, True]


def test_inherited_task_parameters_give_way_to_those_that_the_job_declares(run_dag, company):
    job = company.finance.job(
        98, tasks=["load", "post"], run_duration=0, run_outcome="RUN_EXECUTION_ERROR", parameters={"day": "today"}
    )
    with DAG("defaults", schedule=None, default_args={"notebook_params": {"env": "prod"}}) as dag:
        launch(job_id=98, parameter_name=None, repair_run=True, retries=1)
    result = run_dag(dag)
    assert ["notebook_params" in request for request in job.launched[0].requests] == [False, False]
    assert "leaves out notebook_params of default_args, since the job declares" in result.log


def test_the_conf_is_forwarded_once_inherited_task_parameters_have_given_way(run_dag, company):
    job = company.finance.job(98, run_duration=0, parameters={"day": "today"})
    with DAG("defaults", schedule=None, default_args={"notebook_params": {"env": "prod"}}) as dag:
        launch(job_id=98, parameter_name=None, forward_dag_params=True)
    result = run_dag(dag, run_conf={"day": "monday"})
    assert job.launched[0].parameters == {"day": "monday"}
    assert "not sent" not in result.log


@pytest.mark.parametrize("field", ["notebook_params", "job_parameters"])
def test_inherited_task_parameters_give_way_to_a_templated_json(run_dag, company, field):
    defaults = {"notebook_params": {"env": "prod"}}
    with DAG("defaults", schedule=None, default_args=defaults, params={"body": {field: {"env": "own"}}}) as dag:
        launch(parameter_name=None, json="{{ params.body }}")
    assert "leaves out notebook_params of default_args" in run_dag(dag).log
    [request] = company.close.launched[0].requests
    assert {name: request[name] for name in {field, *defaults} & request.keys()} == {field: {"env": "own"}}


@pytest.mark.parametrize(
    ("name", "value"), [("polling_period_seconds", 0), ("performance_target", ""), ("python_params", "--full")]
)
def test_an_inherited_value_that_the_launch_cannot_take_is_left_out(name, value):
    with captured_log() as log, DAG("defaults", schedule=None, default_args={name: value}):
        assert getattr(launch(parameter_name=None), name) is None
    assert f"leaves out {name} of default_args" in log.getvalue()


def test_inherited_task_parameters_join_a_tasks_own():
    with DAG("defaults", schedule=None, default_args={"notebook_params": {"env": "prod"}}):
        tasks = launch(python_params=["a"]), launch(task_id="in_json", json={"python_params": ["a"]})
    assert [task.notebook_params for task in tasks] == [{"env": "prod"}] * 2


def test_the_list_and_the_params_give_way_to_task_parameters_with_a_warning(run_dag, company):
    company.complete_both()
    result = run_dag(after_a_sensor(python_params=["a"], forward_dag_params=True), run_conf={"day": "monday"})
    [request] = company.close.launched[0].requests
    assert (request["python_params"], "job_parameters" in request) == (["a"], False)
    assert "so the completions are not sent" in result.log
    assert "so the DAG's params are not sent" in result.log


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"python_params": ["a"], "job_parameters": {"a": 1}}, "cannot mix python_params with job parameters"),
        ({"python_params": ["a"], "parameter_name": "runs"}, "cannot mix python_params with job parameters"),
        ({"python_params": ["a"], "period_parameter": "day"}, "cannot mix python_params with job parameters"),
        ({"python_params": "--full"}, "python_params: '--full' is not a dict or a list"),
        ({"performance_target": "cheap"}, "'cheap' is not one of PERFORMANCE_OPTIMIZED, STANDARD"),
        ({"json": "job_id=1"}, "json: 'job_id=1' is not a dict"),
        ({"json": {"job_name": "close"}}, "exactly one of job_id and job_name"),
        ({"polling_period_seconds": 5}, "another name for poke_interval; drop one"),
        ({"job_parameters": {"a": [object()]}}, "job_parameters.a: .*object cannot be sent as JSON"),
        ({"repair_run": "maybe"}, "repair_run"),
    ],
)
def test_what_contradicts_itself_is_refused_at_parse(options, message):
    with pytest.raises(ArgumentError, match=message):
        launch(**options)


@pytest.mark.parametrize(
    ("defaults", "own"),
    [
        ({"poke_interval": 900}, {"polling_period_seconds": 0.2}),
        ({"polling_period_seconds": 900}, {"poke_interval": 0.2}),
    ],
)
def test_a_tasks_own_interval_beats_an_inherited_one_under_either_name(run_dag, company, defaults, own):
    job = company.finance.job(98)
    with DAG("interval", schedule=None, default_args=defaults) as dag:
        LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=98, **own)
    result = run_dag(dag, on_defer=lambda _: job.launched[0].finish())
    assert [trigger.poke_interval for trigger in result.triggers("launch")] == [0.2]


def test_json_may_be_a_file(run_dag, company, tmp_path):
    (tmp_path / "close.json-tpl").write_text('{"job_id": {{ 98 + 1 }}, "job_parameters": {"a": "b.json-tpl"}}')
    with DAG("file", schedule=None, template_searchpath=str(tmp_path)) as dag:
        launch(job_id=None, json="close.json-tpl", parameter_name=None)
    assert run_dag(dag).state == "success"
    assert company.close.launched[0].parameters == {"a": "b.json-tpl"}
