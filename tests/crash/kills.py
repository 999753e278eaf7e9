"""Brings a pipeline to a delicate moment, and sends `kill -9` there."""

import time
from typing import NamedTuple

from airflow_provider_xws.testing import Fault


class Kill(NamedTuple):
    victim: str
    moment: str
    seconds: int


class Killer:
    def __init__(self, airflow, traps):
        self.kills = []
        self._airflow = airflow
        self._traps = traps
        self._moment = ""
        self._started = time.monotonic()

    # Each moment fires the pipeline, so that there is always a firing under way.

    def stop(self, pipeline, task_id, moment):
        """The task's process id, once it stands still "before" or "after" its work."""
        trap = self._traps / f"{pipeline.dag_id}.{task_id}.{moment}"
        sprung = trap.with_name(f"{trap.name}.sprung")
        trap.touch()
        pipeline.fire()
        pipeline.wait_until(sprung.exists, f"{task_id} to stop {moment} its work")
        pid = int(sprung.read_text())
        sprung.unlink()
        self._moment = f"{pipeline.dag_id}.{task_id} {moment} its work"
        return pid

    def withhold_run_now_reply(self, pipeline, seconds=600):
        """The launch's process id, once its run has started and before it knows. Only the token covers this gap."""
        pipeline.catch_up()
        pipeline.downstream.workspace.inject(Fault.HANG, path="run-now", applied=True, hang_seconds=seconds)
        pipeline.fire()
        pipeline.catch_up()
        self._moment = f"{pipeline.dag_id}.launch between run-now and its reply"
        return pipeline.wait_for_task("launch", "running")["pid"]

    def keep_downstream_running(self, pipeline):
        """The downstream run, once the launch waits for it in a triggerer."""
        pipeline.catch_up()
        pipeline.downstream.run_duration = None
        pipeline.fire()
        pipeline.catch_up()
        pipeline.downstream.run_duration = 0
        pipeline.wait_until(lambda: self._triggerer_of(pipeline, "launch"), "a triggerer")
        self._moment = f"{pipeline.dag_id}.launch deferred"
        return pipeline.downstream.launched[-1]

    def fire_at_waiting_sensor(self, pipeline):
        """The sensor's triggerer, which has had no time to deliver the firing."""
        pipeline.catch_up()
        pipeline.wait_for_task("take", "deferred")
        triggerer = pipeline.wait_until(lambda: self._triggerer_of(pipeline, "take"), "a triggerer")
        pipeline.fire()
        self._moment = f"{pipeline.dag_id}.take deferred"
        return triggerer

    def kill_task(self, pid):
        self._find(pid)[1].kill()
        self._note("task")

    def kill_scheduler_of(self, pid):
        """The task dies with it, as when their machine does."""
        self.kill(self._find(pid)[0])

    def kill(self, *components):
        for name in components:
            self._airflow.kill(name)
            self._note(name)
        for name in components:
            self._airflow.start(name)

    def _find(self, pid):
        for name in self._airflow.components:
            for process in self._airflow.processes(name):
                if process.pid == pid:
                    return name, process
        raise AssertionError(f"Process {pid} ended before it could be killed.")

    def _triggerer_of(self, pipeline, task_id):
        """A triggerer holds a log file open for each task that it waits for."""
        for ti in pipeline.unfinished(task_id):
            folder = f"dag_id={pipeline.dag_id}/run_id={ti['dag_run_id']}/task_id={task_id}/"
            for name in ("triggerer-1", "triggerer-2"):
                if any(folder in file.path for each in self._airflow.processes(name) for file in each.open_files()):
                    return name
        return None

    def _note(self, victim):
        self.kills.append(Kill(victim, self._moment, round(time.monotonic() - self._started)))
        print(self.kills[-1])
