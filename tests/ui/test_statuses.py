"""The page and `xws status` give each barrier the same status."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from airflow_provider_xws.airflow_io.database.tables import TaskInstance, Trigger, create_session
from airflow_provider_xws.core.model.cursor import Pairing, Slip
from airflow_provider_xws.core.model.report import JobReport, PeriodReport, Report
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Published, State
from airflow_provider_xws.core.view.status import STATUSES
from tests.support.barriers import Keys, asset_dag, change_dag, sensor_dag

pytestmark = pytest.mark.needs_airflow("3.1", reason="plugin pages")

IDLE = (JobReport("job 11", "", "idle", "has no runs."),)
SLIP = Slip("job 11", "job 22", 86_400_000, 1, 1)
REPORTS = {
    "waiting": Report(0, "", IDLE),
    "stuck": Report(0, "", IDLE, stuck_ms=1),
    "blocked": Report(0, "", (JobReport("job 11", "", "forbidden", "it may not be viewed."),)),
    "late": Report(0, "", IDLE, periods=(PeriodReport("2026-01-01", "open", (), 0, 1, due_ms=1),)),
    "overdue": Report(0, "", IDLE, periods=(PeriodReport("2026-01-01", "held", (), finish_by_ms=1),)),
    "outdated": Report(0, "", IDLE, periods=(PeriodReport("2026-01-01", "outdated", ()),)),
}


def make_one_of_each(run_dag, company):
    """Each barrier is named after its status."""
    asset_dag("unwatched", "unwatched")
    with create_session() as session:
        session.execute(update(Trigger).values(created_date=datetime.now(UTC) - timedelta(hours=1)))
    for status, report in REPORTS.items():
        asset_dag(status, status)
        Keys(status)["report"] = codec.encode(Published(report=report))
    asset_dag("paused", "paused")
    change_dag("paused", is_paused=True)

    run_dag(sensor_dag("failed"))
    run_dag(sensor_dag("skipped", soft_fail=True))
    run_dag(sensor_dag("marked_success"))
    with create_session() as session:
        session.execute(update(TaskInstance).where(TaskInstance.dag_id == "marked_success").values(state="success"))

    company.complete_both()
    run_dag(sensor_dag("fired", since=timedelta(hours=1)))

    claimed = Followed(1, "", "", "", "", "", (), 1, result="succeeded", finished_ms=1)
    cursors = {"behind": {"followed": (claimed._replace(backlog=1),)}, "out_of_step": {"pairing": Pairing({}, 1, SLIP)}}
    for name, fields in cursors.items():
        dag = sensor_dag(name)
        run_dag(dag)
        company.complete_both()
        run_dag(dag)
        keys = Keys(f"{name}/wait")
        state = codec.decode(State, keys["state"])
        keys["state"] = codec.encode(replace(state, cursor=state.cursor._replace(**fields)))


def test_they_agree_on_every_status_and_on_the_order(get, xws, run_dag, company):
    make_one_of_each(run_dag, company)
    printed = xws("status", "--json")
    told = [(each["name"], each["status"]) for each in printed.json]
    shown = re.findall(r'class="name"[^>]*>([^<]*)<.*?class="badge [^>]*>([^<]*)<', get("/").text, re.DOTALL)

    assert [(name, status.lower()) for name, status in shown] == told
    assert [status for _, status in told] == list(STATUSES)
    assert [name.removesuffix("/wait").replace("_", " ") for name, _ in told] == list(STATUSES)
    assert [each["needs_attention"] for each in printed.json] == [True] * 9 + [False] * 5
    assert (printed.code, xws("status", "behind/wait").code, xws("status", "fired/wait").code) == (1, 1, 0)
