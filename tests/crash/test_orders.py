"""SQLite has one writer at a time, so only PostgreSQL shows whether orders take turns."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from tests.real.on_call import OnCall

pytestmark = pytest.mark.timeout(600)


def test_orders_given_at_once_are_all_kept_and_the_same_one_only_once(airflow, emulator):
    api, workspace = airflow.api, emulator.workspace()
    workspace.job(1)
    api.request("POST", "/api/v2/connections", {"connection_id": "quiet", **workspace.connection()})
    api.unpause("dates")
    armed = "Asset 'dates': The barrier is armed"
    api.wait_until(lambda: armed in airflow.log("triggerer-1") + airflow.log("triggerer-2"), "its watcher to arm")
    days = [str(datetime.now(UTC).date() + timedelta(days=ahead)) for ahead in range(1, 9)]
    token = api.request("POST", "/auth/token", {"username": airflow.username, "password": airflow.password})
    headers = {"Authorization": f"Bearer {token['access_token']}", "Sec-Fetch-Site": "same-origin"}

    with httpx.Client(base_url=airflow.url, headers=headers, timeout=60, trust_env=False) as page:

        def drop(day):
            query = {"name": "dates", "verb": "drop", "period": day}
            return page.post("/xws/order", params=query, data={"reason": f"Closed on {day}"}).status_code

        with ThreadPoolExecutor(2 * len(days)) as pool:
            assert set(pool.map(drop, 2 * days)) == {303}

    orders = OnCall(airflow).xws("history", "dates", "--orders")["orders"]
    assert sorted(order["subject"] for order in orders) == days
    assert sorted(order["number"] for order in orders) == list(range(1, 9))
    events = api.request("GET", "/api/v2/eventLogs", dag_id="dates", event="xws_drop")["event_logs"]
    assert sorted(json.loads(event["extra"])["reason"] for event in events) == [f"Closed on {day}" for day in days]
