"""The world in which the fixtures were recorded. Its ids and times are part of them, so it only ever grows."""

from datetime import UTC, datetime, timedelta

from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator

START = datetime(2026, 1, 1, tzinfo=UTC)
FIRST_RUN = dict.fromkeys(("logical_date", "run_after"), START + timedelta(hours=2))
DAY = {"date": "2026-01-01", "stage": "prod"}
JOBS = [
    {"databricks_conn_id": "eu", "job_id": 11, "match_parameters": {"stage": "prod"}, "max_age": 86400},
    {"databricks_conn_id": "us", "job_name": "rates", "if_status": "DONE", "ignore_codes": ["USER_CANCELED"]},
]


def closing(timeout=0):
    with DAG("close", schedule=None) as dag:
        wait = JobCompletionSensor(task_id="wait", jobs=JOBS, group_by="date", poke_interval=0.2, timeout=timeout)
        wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, poke_interval=0.2)
    return dag


class Scene:
    def __init__(self, emulator):
        self.workspaces = []
        for conn_id, workspace_id in (("eu", 111), ("us", 222), ("finance", 999)):
            self.workspaces.append(emulator.workspace(workspace_id, clock_offset=START - datetime.now(UTC)))
            emulator.connect(conn_id, self.workspaces[-1])
        eu, us, finance = self.workspaces
        self.sales, self.rates, self.close = eu.job(11), us.job(22, name="rates"), finance.job(99)

    def complete(self, job, run_id, hour):
        """The run ends in that hour of the day, and the clocks go on by one."""
        for workspace in self.workspaces:
            workspace.advance(timedelta(hours=1))
        job.complete(end=START + timedelta(hours=hour, minutes=-30), run_id=run_id, parameters=DAY)

    def fire(self):
        self.complete(self.sales, 101, hour=1)
        self.complete(self.rates, 201, hour=2)

    def half_fill(self):
        self.complete(self.sales, 102, hour=3)

    def fill(self):
        self.complete(self.rates, 202, hour=4)

    def tokens(self):
        return [token for _, token in self.close.workspace.runs_by_token]
