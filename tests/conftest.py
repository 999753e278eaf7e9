"""Fixtures for all tests. Airflow is imported only by those that need it, and only once it is isolated."""

import json
from contextlib import ExitStack, closing
from typing import NamedTuple

import pytest

from tests.support.company import Company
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


@pytest.fixture
def company(databricks_emulator):
    return Company(databricks_emulator)


@pytest.fixture
def slack(monkeypatch):
    from tests.support.slack import Slack

    with closing(Slack(monkeypatch)) as site:
        yield site


@pytest.fixture
def callbacks():
    """Callbacks for `on_alert`, none of which has been called yet."""
    from tests.support import callbacks

    callbacks.calls.clear()
    callbacks.then.clear()
    callbacks.released.clear()
    yield callbacks
    callbacks.released.set()


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def xws(capsys):
    """Runs the command in this process."""
    from airflow_provider_xws.cli import main

    def run(*argv):
        capsys.readouterr()
        try:
            code = main([str(word) for word in argv])
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr())

    return run
