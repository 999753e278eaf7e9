"""The list of barriers, in a database with more DAG runs than it looks at first."""

import pytest
from sqlalchemy import update

from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.tables import DagModel, create_session
from benchmarks.listing import filled_database


@pytest.mark.needs_airflow("3.3", before="3.4", reason="it copies the rows of this version's tables")
def test_a_sensor_is_listed_however_many_runs_other_dags_have_had_since():
    with filled_database(dags=1, runs=10_001), create_session() as session:
        session.execute(update(DagModel).values(is_stale=False))  # "close", whose one run is the oldest
        assert sorted(entry.name for entry in list_barriers(session)) == ["close/wait", "dag_0/wait"]
        assert [entry.name for entry in list_barriers(session, "close/wait")] == ["close/wait"]
        assert [entry.sensor.run_id for entry in list_barriers(session, "dag_0/wait")] == ["run_10000"]
