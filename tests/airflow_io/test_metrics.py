"""The metrics reach Airflow's stats, under the names that docs/reference/metrics.md gives."""

import itertools
import re
import time
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from threading import Thread

import pytest

from airflow_provider_xws.airflow_io.connections import shared_pollers
from airflow_provider_xws.airflow_io.meter import TriggererMeter
from airflow_provider_xws.testing import Fault
from tests.support.barriers import Keys, asset_dag, sensor_dag, watch

pytestmark = pytest.mark.needs_airflow("3.3", reason="it installs a stats backend as 3.3 does")


@pytest.fixture
def sent(run_dag, monkeypatch):
    """The values that Airflow's stats backend was given, by name. One that has a tag is paired with it."""
    from airflow.sdk._shared.observability.metrics import stats
    from airflow.sdk._shared.observability.metrics.base_stats_logger import NoStatsLogger

    values = defaultdict(list)

    class Backend(NoStatsLogger):
        def incr(self, stat, value=1, **options):
            if stat.startswith("xws."):
                tags = options.get("tags")
                assert bool(tags) == stat.startswith("xws.barrier.")
                values[stat].append((tags["barrier"], value) if tags else value)

        gauge = timing = incr

    backend = Backend()
    monkeypatch.setattr(stats, "_get_backend", lambda: backend)
    return values


CALLS = itertools.count()


def refuse_the_first():
    if next(CALLS) == 0:
        raise ConnectionError


def test_every_documented_metric_is_sent(sent, run_dag, company, monkeypatch):
    monkeypatch.setattr("airflow_provider_xws.polling.pollers.GAUGE_SECONDS", 0.1)
    monkeypatch.setattr("airflow_provider_xws.runtime.alerts.FIRST_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(TriggererMeter, "_has_tags", True)
    monkeypatch.setattr("tests.support.barriers.worker_pollers", shared_pollers)  # as in a triggerer
    company.sales.complete(end=timedelta(minutes=-30))
    company.eu.inject(Fault.THROTTLED, times=1)
    dag = sensor_dag(since=3600, stuck_after=8, timeout=120, poke_interval=0.5, on_alert=refuse_the_first)

    def complete_once_stuck():
        while 1 not in sent.get("xws.barriers_stuck", ()) or "xws.alerts_sent" not in sent:
            time.sleep(0.1)
        company.rates.complete()

    run_dag(dag, on_defer=lambda _: Thread(target=complete_once_stuck, daemon=True).start())
    assert len(sent["xws.requests"]) >= company.eu.requests.total() + company.us.requests.total() > 0
    asset_dag("corrupt")
    Keys("inputs")["state"] = "corrupt"
    watch()

    documented = re.findall(
        r"^\| `(xws\.[\w.]+)`", (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text(), re.M
    )
    assert sent.keys() | {"xws.requests.fast_check", "xws.requests.probe"} == set(documented)
    assert sent["xws.throttles"] == sent["xws.stuck"] == sent["xws.watcher_errors"] == [1]
    assert sent["xws.alerts_failed"] == sent["xws.alerts_sent"] == [1]
    for gauge in ("xws.barriers_waiting", "xws.barriers_stuck"):
        assert (max(sent[gauge]), sent[gauge][-1]) == (1, 0)
    assert ("inputs", 0) in sent["xws.barrier.periods_late"]
    assert [type(delay) for delay in sent["xws.firing_delay"]] == [timedelta]


@pytest.mark.parametrize(
    ("settings", "has_tags"),
    [
        ({"statsd_on": True}, False),
        ({"statsd_on": True, "otel_on": True}, False),
        ({"statsd_on": True, "statsd_influxdb_enabled": True}, True),
        ({"statsd_on": True, "statsd_influxdb_enabled": True, "statsd_disabled_tags": "run_id, Barrier"}, False),
        ({"statsd_datadog_enabled": True}, True),
        ({"statsd_datadog_enabled": True, "statsd_datadog_metrics_tags": False}, False),
        ({"otel_on": True}, True),
    ],
    ids=str,
)
def test_a_barriers_own_gauge_is_sent_only_where_its_tag_survives(sent, monkeypatch, settings, has_tags):
    for name, value in settings.items():
        monkeypatch.setenv(f"AIRFLOW__METRICS__{name.upper()}", str(value))
    TriggererMeter().barrier_gauge("periods_late", 2, "close/wait")
    assert sent == ({"xws.barrier.periods_late": [("close/wait", 2)]} if has_tags else {})


def test_any_name_makes_a_tag_of_its_own_that_airflow_accepts(sent, monkeypatch):
    from airflow.sdk._shared.observability.metrics.validators import stat_name_default_handler

    monkeypatch.setenv("AIRFLOW__METRICS__OTEL_ON", "True")
    names = ["close/wait[3]", "close/wait_3_", "a,b=c d", "決算", "売上", "x" * 300, "x" * 301]
    for name in names:
        TriggererMeter().barrier_gauge("periods_overdue", 1, name)
    tags = {tag for tag, _ in sent["xws.barrier.periods_overdue"]}
    assert len(tags) == len(names)
    for tag in tags:
        assert stat_name_default_handler(f"xws.barrier.periods_overdue.barrier.{tag}")
