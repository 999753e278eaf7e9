"""The metrics reach Airflow's stats, under the names that docs/reference/metrics.md gives."""

import itertools
import re
import time
from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from threading import Thread

import pytest

from airflow_provider_xws.testing import Fault
from tests.support.barriers import Keys, asset_dag, sensor_dag, watch

pytestmark = pytest.mark.needs_airflow("3.3", reason="it installs a stats backend as 3.3 does")


@pytest.fixture
def sent(run_dag, monkeypatch):
    """The values that Airflow's stats backend was given, by name."""
    from airflow.sdk._shared.observability.metrics import stats
    from airflow.sdk._shared.observability.metrics.base_stats_logger import NoStatsLogger

    values = defaultdict(list)

    class Backend(NoStatsLogger):
        def incr(self, stat, value=1, **options):
            if stat.startswith("xws."):
                assert not options.get("tags")
                values[stat].append(value)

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
    assert [type(delay) for delay in sent["xws.firing_delay"]] == [timedelta]
