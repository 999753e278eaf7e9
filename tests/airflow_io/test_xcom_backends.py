"""With a custom XCom backend: Airflow's own for object storage, and one that reads nothing but its own references."""

import json
import sys
from datetime import timedelta

import pytest
from airflow import DAG
from airflow.providers.common.io.xcom import backend as object_storage

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from airflow_provider_xws.airflow_io.compat import BaseXCom, XCom
from airflow_provider_xws.airflow_io.database import tables  # noqa: F401  so that it is loaded before a backend is set
from tests.cli.desk import DAYS, TODAY
from tests.support.barriers import parse
from tests.support.company import EU, US


class Strict(BaseXCom):
    folder = None

    @staticmethod
    def serialize_value(value, **_):
        path = Strict.folder / str(len(list(Strict.folder.iterdir())))
        path.write_text(json.dumps(value))
        return BaseXCom.serialize_value(path.name)

    @staticmethod
    def deserialize_value(result):
        return json.loads((Strict.folder / BaseXCom.deserialize_value(result)).read_text())


@pytest.fixture(params=[object_storage.XComObjectStorageBackend, Strict], ids=["object_storage", "strict"])
def objects(request, monkeypatch, tmp_path):
    """Sets the backend, which Airflow does only as it is imported. Returns a function that lists its objects."""
    monkeypatch.setenv("AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH", f"file://{tmp_path}")
    monkeypatch.setenv("AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD", "0")
    monkeypatch.setattr(Strict, "folder", tmp_path)
    for name, module in list(sys.modules.items()):
        if name.startswith("airflow") and vars(module).get("XCom") is XCom:
            monkeypatch.setattr(module, "XCom", request.param)
    yield lambda: sorted(path for path in tmp_path.rglob("*") if path.is_file())
    object_storage._get_base_path.cache_clear()


def closing(**options):
    with DAG("close", schedule=None, is_paused_upon_creation=False) as dag:
        options = {"jobs": [EU, US], "timeout": 0, "retries": 0, "poke_interval": 0.2} | options
        JobCompletionSensor(task_id="wait", **options) >> LaunchJobOperator(
            task_id="launch", databricks_conn_id="finance", job_id=99, deferrable=False, poke_interval=0.1
        )
    return parse(dag)


def test_a_sensor_that_waits_stores_no_object_and_its_report_is_shown(objects, run_dag, company, xws):
    company.sales.complete(end=timedelta(minutes=-1))
    assert run_dag(closing(since=3600)).states["wait"] == "failed"

    assert objects() == []
    shown = xws("status", "close/wait").out
    assert ("sales" in shown, "rates" in shown) == (True, True)


def test_a_launch_reads_the_rendered_arguments_of_its_sensor(objects, run_dag, company):
    company.finance.job(98, parameters={"day": ""})
    company.complete_both(parameters={"day": TODAY})
    dag = closing(**DAYS | {"jobs": [EU | {"date_from": "{{ 'day' }}"}], "for_date": TODAY})
    dag.get_task("launch").job_id = 98

    result = run_dag(dag)

    assert result.states == {"wait": "success", "launch": "failed"}
    assert "period_parameter='day'" in str(result.error("launch"))


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("{")], ids=["gone", "cut"])
@pytest.mark.parametrize("since", [None, 3600], ids=["cursor", "since"])
def test_any_one_object_may_be_lost(objects, run_dag, company, xws, harm, since):
    dag = closing(since=since)
    if since is None:
        run_dag(dag)
    company.advance(2)
    company.complete_both()
    assert run_dag(dag).state == "success"
    assert len(objects()) >= 5

    counts = set()
    for path in objects():
        whole = path.read_bytes()
        harm(path)
        status, history = xws("status", "--json"), xws("history", "close/wait", "--json")
        assert ([each["status"] for each in status.json], history.code) == (["fired"], 0)
        assert str(path) not in history.out
        counts.add(len(history.json["receipts"]))
        path.write_bytes(whole)

    assert counts == ({1} if since is None else {0, 1})


@pytest.mark.needs_airflow("3.3", reason="state stores")
def test_with_a_worker_side_state_backend_the_history_is_refused_by_name(run_dag, company, xws, monkeypatch):
    run_dag(closing())
    monkeypatch.setenv("AIRFLOW__WORKERS__STATE_STORE_BACKEND", "company.backends.InObjectStorage")

    history = xws("history", "close/wait")

    assert history.code != 0
    assert "With [workers] state_store_backend set, only workers can read" in history.err
