import json
from datetime import UTC, datetime, timedelta

from airflow_provider_xws.testing import Quirks

EU, US = {"databricks_conn_id": "eu", "job_id": 11}, {"databricks_conn_id": "us", "job_id": 22}


class Company:
    """Sales in one workspace, rates in another, and the job that closes the books in a third."""

    def __init__(self, emulator, clock_offset=timedelta(), quirks=None):
        self.emulator = emulator
        self.eu, self.us, self.finance = (
            self.workspace(name, number, clock_offset=clock_offset, quirks=quirks or Quirks())
            for name, number in (("eu", 111), ("us", 222), ("finance", 999))
        )
        self.sales = self.eu.job(11, name="sales", max_concurrent_runs=9)
        self.rates = self.us.job(22, name="rates", max_concurrent_runs=9)
        self.close = self.finance.job(99, name="close", run_duration=0)

    @classmethod
    def at(cls, emulator, moment):
        """With the workspaces' clocks set to that time."""
        return cls(emulator, clock_offset=datetime.fromisoformat(moment) - datetime.now(UTC))

    def advance_to(self, moment):
        self.advance(datetime.fromisoformat(moment) - self.eu.now())

    def workspace(self, conn_id, workspace_id, **options):
        workspace = self.emulator.workspace(workspace_id, **options)
        self.emulator.connect(conn_id, workspace)
        return workspace

    def complete_both(self, *_trigger, **options):
        """Completes both upstreams, then moves the clocks on, so that the firing is final at the first read."""
        runs = [self.sales.complete(**options), self.rates.complete(**options)]
        self.advance(2)
        return [str(run.run_id) for run in runs]

    def advance(self, duration):
        for workspace in (self.eu, self.us, self.finance):
            workspace.advance(duration)

    def received(self):
        """The upstream run ids that each downstream run was given."""
        return [run_ids(json.loads(run.parameters["upstream_completions"])) for run in self.close.launched]


def run_ids(completions):
    return [entry["run_id"] for entry in completions]
