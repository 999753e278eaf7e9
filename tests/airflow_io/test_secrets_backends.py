"""How often a secrets backend is asked for the index of orders, and the setting that keeps it out altogether."""

import json
import re
from pathlib import Path

import pytest
from airflow import DAG
from airflow.decorators import task
from airflow.models.variable import Variable
from airflow.secrets.environment_variables import EnvironmentVariablesBackend

from airflow_provider_xws.airflow_io.compat import AIRFLOW
from airflow_provider_xws.airflow_io.stores.variables import ORDER_INDEX_VARIABLE, BarrierVariables
from airflow_provider_xws.core.stored.records import ORDER_INDEX


@pytest.mark.needs_airflow("3.2", reason="an older one makes the index at its first read, or reads its row")
def test_until_the_first_order_the_index_costs_a_backend_little_or_nothing(run_dag, monkeypatch):
    asked, counts, found, variables = [], [], [], BarrierVariables("inputs")
    # It comes before the database, as a secrets backend does.
    monkeypatch.setattr(EnvironmentVariablesBackend, "get_variable", lambda _, key, **__: asked.append(key))

    with DAG("reading", schedule=None) as dag:

        @task
        def read():
            asked.clear()
            found.append(variables.get(ORDER_INDEX))
            counts.append(len(asked))

        read()

    run_dag(dag)
    run_dag(dag)
    Variable.set(ORDER_INDEX_VARIABLE, json.dumps({"last": {"inputs": 1}}))
    run_dag(dag)

    assert found == [None, None, {"last": {"inputs": 1}}]
    assert counts[1] == (0 if AIRFLOW >= (3, 3) else 1)
    assert counts[2] >= 1


def test_the_documented_pattern_keeps_our_variables_from_aws_secrets_manager():
    from airflow.providers.amazon.aws.secrets.secrets_manager import SecretsManagerBackend

    class Client:
        def get_secret_value(self, SecretId):
            return {"SecretString": SecretId}

    page = (Path(__file__).parents[2] / "docs/reference/compatibility.md").read_text()
    backend = SecretsManagerBackend(**json.loads(re.search("^backend_kwargs = (.*)", page, re.MULTILINE)[1]))
    backend.client = Client()

    assert backend.get_variable(ORDER_INDEX_VARIABLE) is None
    assert backend.get_variable("xwsomething") == "airflow/variables/xwsomething"
