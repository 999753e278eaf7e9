"""Many people at the page of a real Airflow at once."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx


def browser(airflow):
    """An HTTP client that is logged in."""
    token = airflow.api.request("POST", "/auth/token", {"username": airflow.username, "password": airflow.password})
    headers = {"Authorization": f"Bearer {token['access_token']}", "Sec-Fetch-Site": "same-origin"}
    return httpx.Client(base_url=airflow.url, headers=headers, timeout=60, trust_env=False)


def assert_orders_take_turns(airflow, on_call, name):
    """Drops the next eight days, each twice. `name` is that of a DAG and its asset, which has had no order."""
    days = [str(datetime.now(UTC).date() + timedelta(days=ahead)) for ahead in range(1, 9)]

    with browser(airflow) as page:

        def drop(day):
            query = {"name": name, "verb": "drop", "period": day}
            return page.post("/xws/order", params=query, data={"reason": f"Closed on {day}"}).status_code

        with ThreadPoolExecutor(2 * len(days)) as pool:
            assert set(pool.map(drop, 2 * days)) == {303}

    orders = on_call.xws("history", name, "--orders")["orders"]
    assert sorted(order["subject"] for order in orders) == days
    assert sorted(order["number"] for order in orders) == list(range(1, 9))
    events = airflow.api.request("GET", "/api/v2/eventLogs", dag_id=name, event="xws_drop")["event_logs"]
    assert sorted(json.loads(event["extra"])["reason"] for event in events) == [f"Closed on {day}" for day in days]
