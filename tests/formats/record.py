"""Records what this release stores, when the format has a new number: `pytest tests/formats/record.py`."""

import json
from pathlib import Path

import pytest
from airflow.models.variable import Variable
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_provider_xws import job_completion_asset, state
from airflow_provider_xws.compat.variables import PROBE
from airflow_provider_xws.delivery.records import FORMAT
from tests.formats.scene import FIRST_RUN, JOBS, Scene, closing

CENTURY_SECONDS = 100 * 365 * 86400


def test_record(run_dag, databricks_emulator, monkeypatch):
    path = Path(__file__).with_name(f"format-{FORMAT}.json")
    assert not path.exists(), "Users have this format stored, so its fixture never changes."
    monkeypatch.setattr(state, "HAS_STATE_STORES", False)  # the same values, and their Variables' names too
    scene, triggers = Scene(databricks_emulator), {}

    def finish_launch(trigger):
        triggers["launch"] = trigger.serialize()
        scene.close.launched[0].finish()

    def stop(trigger):
        triggers["sensor"] = trigger.serialize()
        raise KeyboardInterrupt

    run_dag(closing())
    scene.fire()
    fired = run_dag(closing(), on_defer=finish_launch, **FIRST_RUN)
    assert fired.state == "success", fired
    scene.half_fill()
    half_filled = run_dag(closing())
    with pytest.raises(KeyboardInterrupt):
        run_dag(closing(CENTURY_SECONDS), on_defer=stop)
    triggers["watcher"] = job_completion_asset("inputs", jobs=JOBS, group_by="date").watchers[0].trigger.serialize()

    with create_session() as session:
        rows = session.scalars(select(Variable).where(Variable.key != PROBE))
        variables = {row.key: json.loads(row.val) for row in rows}
    recorded = {
        "variables": variables,
        "triggers": triggers,
        "report": half_filled.xcom("wait", state.REPORT_XCOM),
        "firing_id": fired.xcom("wait", "firing_id"),
        "launched_run_id": fired.xcom("launch", "run_id"),
        "tokens": scene.tokens(),
    }
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in recorded.items())
    path.write_text(f"{{\n{lines}\n}}\n")
