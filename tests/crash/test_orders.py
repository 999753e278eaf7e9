"""SQLite has one writer at a time, so only a database server shows whether orders take turns."""

import pytest

from tests.crash.orders import assert_orders_take_turns
from tests.real.on_call import OnCall

pytestmark = pytest.mark.timeout(600)


def test_orders_given_at_once_are_all_kept_and_the_same_one_only_once(airflow, emulator):
    api, workspace = airflow.api, emulator.workspace()
    workspace.job(1)
    api.request("POST", "/api/v2/connections", {"connection_id": "quiet", **workspace.connection()})
    api.unpause("dates")
    armed = "Asset 'dates': The barrier is armed"
    api.wait_until(lambda: armed in airflow.log("triggerer-1") + airflow.log("triggerer-2"), "its watcher to arm")
    assert_orders_take_turns(airflow, OnCall(airflow), "dates")
