"""One DAG with its upstream and downstream jobs, and what it owes."""

import json
from datetime import UTC, datetime

PATIENCE_SECONDS = 300


class Pipeline:
    def __init__(self, airflow, dag_id, upstreams, downstream):
        self.api = airflow.api
        self.dag_id = dag_id
        self.upstreams = upstreams
        self.downstream = downstream
        self.fired = []
        self._last_end_ms = 0

    def fire(self):
        """Complete every upstream once, among runs that must not count."""
        first, second = self.upstreams[:: 1 if len(self.fired) % 2 else -1]
        self._complete(first, "SUCCESS")  # superseded before the barrier is complete
        ends = {first: self._complete(first, "SUCCESS")}
        self._complete(second, "RUN_EXECUTION_ERROR")
        ends[second] = self._complete(second, "SUCCESS")
        self.fired.append([_entry(ends[job]) for job in self.upstreams])

    def _complete(self, job, code):
        while job.workspace.now_ms() <= self._last_end_ms:  # ties would blur which runs pair up
            pass
        run = job.complete(code)
        self._last_end_ms = run.end_ms
        return run

    @property
    def launched(self):
        return [json.loads(run.parameters["upstream_completions"]) for run in self.downstream.launched]

    @property
    def owed(self):
        return len(self.fired) - len(self.downstream.launched)

    def unfinished(self, task_id):
        """The task's instances that are yet to end."""
        path = f"/api/v2/dags/{self.dag_id}/dagRuns/~/taskInstances"
        states = ["scheduled", "queued", "running", "deferred", "up_for_retry"]
        return self.api.request("GET", path, task_id=task_id, state=states)["task_instances"]

    def wait_for_task(self, task_id, state):
        def found():
            return next((ti for ti in self.unfinished(task_id) if ti["state"] == state), None)

        return self.wait_until(found, f"{task_id} to be {state}")

    def wait_until(self, probe, what):
        """Fails as soon as a launch is doubled, wrong or out of order."""

        def checked():
            launched = self.launched
            assert launched == self.fired[: len(launched)]
            return probe()

        return self.api.wait_until(checked, f"{self.dag_id}: {what}", PATIENCE_SECONDS)

    def catch_up(self, but=0):
        self.wait_until(lambda: self.owed <= but, f"launch {len(self.fired) - but}")


def _entry(run):
    return {
        "workspace_id": str(run.job.workspace.workspace_id),
        "job_id": str(run.job.job_id),
        "run_id": str(run.run_id),
        "termination_code": run.code,
        "completion_time": f"{datetime.fromtimestamp(run.end_ms // 1000, UTC):%FT%T}.{run.end_ms % 1000:03}Z",
    }
