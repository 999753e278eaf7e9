"""1,000 tasks that wait on `JobCompletionTrigger`. The scheduler defers them itself, which spares 1,000 workers."""

import json
from datetime import UTC, datetime
from pathlib import Path

from airflow.sdk import DAG, BaseOperator
from airflow.triggers.base import StartTriggerArgs

TASKS_PER_DAG = 10


class Waiting(BaseOperator):
    start_from_trigger = True

    def __init__(self, *, arguments: dict, **kwargs) -> None:
        # The pool has no slots, so a task that has fired stays scheduled.
        super().__init__(pool="closed", **kwargs)
        self.start_trigger_args = StartTriggerArgs(
            "airflow_provider_xws.triggers.JobCompletionTrigger", next_method="execute", trigger_kwargs=arguments
        )


barriers = json.loads(Path(__file__).with_name("barriers.json").read_text())
for first in range(0, len(barriers), TASKS_PER_DAG):
    with DAG(f"barriers_{first}", schedule="@once", start_date=datetime(2020, 1, 1, tzinfo=UTC)):
        for number, arguments in enumerate(barriers[first : first + TASKS_PER_DAG]):
            Waiting(task_id=f"wait_{number}", arguments=arguments)
