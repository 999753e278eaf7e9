"""One barrier, as an asset or a sensor, and the commands of whoever is on call for it."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from airflow import DAG
from airflow.models.log import Log
from sqlalchemy import select

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset
from airflow_provider_xws.airflow_io.database.tables import create_session
from tests.support.barriers import Keys, parse, watch
from tests.support.company import EU, US

ASSETS = pytest.mark.needs_airflow("3.1", reason="asset watchers")
KINDS = pytest.mark.parametrize("kind", ["sensor", pytest.param("asset", marks=ASSETS)])

# Orders are dated by the host's clock, so the tests use today, in a zone where it is about noon.
ZONE = f"Etc/GMT{datetime.now(UTC).hour - 12:+}"
DAYS = {"period": "day", "timezone": ZONE, "jobs": [EU | {"date_from": "day"}, US | {"date_from": "day"}]}
GROUPS = {"group_by": "day"}


def day(offset=0):
    return str(datetime.now(ZoneInfo(ZONE)).date() + timedelta(offset))


TODAY, YESTERDAY, TOMORROW = day(), day(-1), day(1)
# A barrier's options, and how a command names today's firing of it.
PERIOD = pytest.param(DAYS, ("--period", TODAY), id="period")
GROUP = pytest.param(GROUPS, ("--group", TODAY), id="group")
NEITHER = pytest.param({}, (), id="neither")


class Desk:
    def __init__(self, xws, run_dag, company, kind="sensor", *, launches=False, **options):
        self.xws, self.run_dag, self.company, self.kind = xws, run_dag, company, kind
        self.name, self.task_id = ("inputs", "claim") if kind == "asset" else ("close/wait", "wait")
        self.dag = parse(barrier_dag(kind, launches, {"jobs": [EU, US], "poke_interval": 0.2} | options))
        self.look()
        company.advance(2)

    def look(self):
        """Has the barrier read its jobs and report. A sensor also takes a firing that is ready."""
        if self.kind == "sensor":
            self.run()
        elif last := len(self.fates()):
            watch(until=lambda progress: progress.cursor.orders.last == last)
        else:
            watch()

    def run(self):
        """A DAG run. It returns what its firing had, or None."""
        self.last = self.run_dag(self.dag)
        completions = self.last.xcom(self.task_id, "upstream_completions")
        return completions and [int(each["run_id"]) for each in completions]

    def complete(self, *names, day=TODAY, **options):
        runs = [getattr(self.company, name).complete(parameters={"day": day}, **options) for name in names]
        self.company.advance(2)
        return [run.run_id for run in runs]

    def order(self, verb, *argv, reason="it is down"):
        outcome = self.xws(verb, self.name, *argv, "--reason", reason, "--yes")
        # It takes effect once the workspaces have been read after it was given.
        self.company.advance(max(datetime.now(UTC) - self.company.eu.now() + timedelta(seconds=2), timedelta()))
        return outcome

    def refusal(self, verb, *argv, code=2, **options):
        before = Keys(self.name)["orders"], audit_log()
        outcome = self.order(verb, *argv, **options)
        assert (outcome.code, Keys(self.name)["orders"], audit_log()) == (code, *before), outcome
        return outcome.err

    def receipts(self, *argv):
        return self.xws("history", self.name, "--json", *argv).json["receipts"]

    def fates(self):
        """Oldest first."""
        return [each["fate"] for each in self.xws("history", self.name, "--orders", "--json").json["orders"]][::-1]


def audit_log():
    with create_session() as session:
        rows = session.scalars(select(Log).where(Log.event.startswith("xws_")).order_by(Log.id))
        return [(row.event, row.owner, row.dag_id, row.task_id, json.loads(row.extra)) for row in rows]


def barrier_dag(kind, launches, options):
    asset = job_completion_asset("inputs", **options) if kind == "asset" else None
    with DAG("close", schedule=asset and [asset], is_paused_upon_creation=False) as dag:
        if asset:
            source = ClaimCompletionsOperator(task_id="claim", asset=asset, retries=0)
        else:
            source = JobCompletionSensor(task_id="wait", **{"timeout": 0, "retries": 0} | options)
        if launches:
            source >> LaunchJobOperator(
                task_id="launch", databricks_conn_id="finance", job_id=99, deferrable=False, poke_interval=0.2
            )
    return dag
