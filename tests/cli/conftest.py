from functools import partial

import pytest

from tests.cli.scene import Scene


@pytest.fixture
def scene(databricks_emulator, tmp_path, run_dag):
    """The database is empty, since a check compares its assets with those that are deployed."""
    return Scene(databricks_emulator, tmp_path)


@pytest.fixture
def desk_for(xws, run_dag, company, monkeypatch):
    """`desk_for(kind, **options)` makes a barrier, and arms it."""
    from tests.cli.desk import Desk

    monkeypatch.setattr("airflow_provider_xws.airflow_io.database.giving.CLAIM_SECONDS", 0)
    return partial(Desk, xws, run_dag, company)
