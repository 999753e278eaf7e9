"""Two files that give two barriers one name."""

import pytest

from tests.support.barriers import asset_dag, change_dag, watch
from tests.support.company import EU
from tests.ui.pages import text

pytestmark = [pytest.mark.needs_airflow("3.1", reason="plugin pages"), pytest.mark.usefixtures("run_dag")]


def test_the_status_and_the_page_name_both_files(get, xws, company):
    asset_dag("sales")
    watch()
    asset_dag("risk", jobs=[EU])
    for dag_id in ("sales", "risk"):
        change_dag(dag_id, relative_fileloc=f"teams/{dag_id}.py")
    outcome = xws("status", "--json")

    [entry] = outcome.json
    assert (outcome.code, entry["status"]) == (1, "blocked")
    for shown in (entry["note"], text(get("/")), text(get("/barrier", name="inputs"))):
        assert "teams/risk.py (DAG 'risk')" in shown
        assert "teams/sales.py (DAG 'sales')" in shown
        assert "triggerer" not in shown
