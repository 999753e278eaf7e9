import pytest

from tests.cli.conftest import xws  # noqa: F401
from tests.tasks.conftest import company  # noqa: F401


@pytest.fixture(autouse=True)
def _database(run_dag):
    """Every test here reads Airflow's database, even one that runs no DAG."""
