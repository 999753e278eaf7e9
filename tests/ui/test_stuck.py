"""Each way in which a barrier that holds no open group is stuck, on the page and in `xws status`."""

import time

import pytest

from tests.support.barriers import asset_dag, watch
from tests.support.company import EU, US
from tests.ui.pages import names

pytestmark = [pytest.mark.needs_airflow("3.1", reason="plugin pages"), pytest.mark.usefixtures("run_dag")]


@pytest.mark.parametrize(
    ("jobs", "code"),
    [([EU, US], None), ([EU, US], "RUN_EXECUTION_ERROR"), ([EU], None), ([EU, US], "SUCCESS")],
    ids=["no job ran", "all failed", "one job", "nobody claims"],
)
def test_with_stuck_after_it_is_listed_as_stuck(get, xws, company, jobs, code):
    asset_dag(jobs=jobs, stuck_after=0.1)
    watch()
    if code:
        company.complete_both(code=code)
        watch()
    time.sleep(0.3)
    [entry] = xws("status", "--json").json
    assert (entry["status"], names(get("/", status="stuck"))) == ("stuck", ["inputs"])
    assert ("waits for a DAG run to claim it" in str(entry)) == (code == "SUCCESS")
