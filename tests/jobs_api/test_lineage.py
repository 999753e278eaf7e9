"""The launch names its upstream runs to OpenLineage, and does not need it."""

import json
import sys
from importlib.util import find_spec
from uuid import UUID

import pytest
from airflow import DAG
from airflow.providers.openlineage.extractors.base import DefaultExtractor
from openlineage.client.serde import Serde

from airflow_provider_xws import LaunchJobOperator
from tests.support.sdk import task
from tests.support.versions import left_out_unless

SALES = {
    "workspace_id": "111",
    "job_id": "11",
    "run_id": "9001",
    "termination_code": "SUCCESS",
    "completion_time": "2026-12-25T02:10:04.120Z",
}
FACET = "openlineage.client.generated.job_dependencies_run"
RATES = SALES | {"workspace_id": "222", "task_key": "publish"}


@pytest.fixture
def launched(clouds, run_dag):
    """Launches with these completions, and returns the operator as OpenLineage's listener would get it."""
    operators = []

    def run(completions):
        clouds.connect()
        with DAG("lineage", schedule=None) as dag:
            LaunchJobOperator(
                task_id="launch",
                databricks_conn_id="eu",
                job_id=11,
                completions_from=task(task_id="source")(lambda: completions)(),
                post_execute=lambda context, _: operators.append(context["ti"].task),
            )
        assert run_dag(dag).state == "success"
        return operators[-1]

    return run


def facets_of(operator):
    facets = DefaultExtractor(operator).extract_on_complete(None).run_facets
    return {name: json.loads(Serde.to_json(facet)) for name, facet in facets.items()}


@left_out_unless(find_spec(FACET), "its OpenLineage has no jobDependencies")
def test_the_launch_names_the_runs_that_caused_it(launched):
    upstream = facets_of(launched([SALES, {"note": "no run"}, RATES]))["jobDependencies"]["upstream"]
    assert [entry["job"] for entry in upstream] == [
        {"namespace": "databricks://111", "name": "11"},
        {"namespace": "databricks://222", "name": "11"},
    ]
    assert [entry["databricks"] for entry in upstream] == [SALES, RATES]
    first, second = (UUID(entry["run"]["runId"]) for entry in upstream)
    assert first != second
    assert str(first) == "1d22f281-84c4-51e5-955e-d61572b874e6"  # catalogues store it, so it must never change


@left_out_unless(find_spec(FACET), "its OpenLineage has no jobDependencies")
def test_a_launched_run_has_the_names_that_a_later_barrier_gives_it_and_the_period_is_passed_on(launched):
    first = facets_of(launched([]))["jobDependencies"]
    [started] = first["downstream"]
    [completed] = facets_of(launched([started["databricks"] | {"period": "2026-12-24"}]))["jobDependencies"]["upstream"]
    assert (first["upstream"], completed["job"], completed["run"]) == ([], started["job"], started["run"])
    assert completed["databricks"]["period"] == "2026-12-24"


def test_an_openlineage_without_the_facet_gets_none(launched, monkeypatch):
    monkeypatch.setitem(sys.modules, FACET, None)
    monkeypatch.delattr(FACET, raising=False)
    assert facets_of(launched([SALES])) == {}


def test_a_launch_needs_no_openlineage(launched, clouds, monkeypatch):
    for name in [name for name in sys.modules if name.split(".")[0] == "openlineage"]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "airflow_provider_xws.operators.lineage")
    __import__("airflow_provider_xws.operators.lineage")
    launched([SALES])
    assert len(clouds.job.launched) == 1
