"""Fixtures for all tests. Airflow is imported only by those that need it, and only once it is isolated."""

from contextlib import ExitStack

import pytest

from tests.support.isolation import isolate, take_refusals

isolate()
pytest_plugins = ["tests.support.versions"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "start_airflow" in item.fixturenames:
            item.add_marker(pytest.mark.real_airflow)


@pytest.fixture(autouse=True)
def _stay_on_loopback():
    yield
    if refusals := take_refusals():
        pytest.fail("\n".join(refusals))


@pytest.fixture
def run_dag(pytestconfig):
    """`run_dag(dag)` on a database that starts empty and keeps its state through the test."""
    from tests.support import dag_runs, database

    database.reset_database(pytestconfig.cache.mkdir("airflow"))
    return dag_runs.run_dag


@pytest.fixture
def start_airflow():
    """`start_airflow(dags_folder, ...)` returns a running `LocalAirflow`, which ends with the test."""
    from tests.support.local_airflow import LocalAirflow

    with ExitStack() as cleanup:
        yield lambda *args, **kwargs: cleanup.enter_context(LocalAirflow(*args, **kwargs))
