"""`xws demo`, run as a user runs it."""

import re
import signal
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest

from tests.support.local_airflow import AirflowApi


@pytest.mark.real_airflow
@pytest.mark.needs_airflow("3.3", reason="the demo")
def test_the_demo_shows_both_forms_keeps_the_ui_and_cleans_up(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [Path(sys.executable).with_name("xws"), "demo", "--keep-ui"]
    output = ""
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            while "Ctrl-C" not in output:
                line = demo.stdout.readline()
                assert line, output
                output += line
            url, username, password = re.search(
                r"UI is at (\S+)\s+Log in as (\S+) with the password (\S+)", output
            ).groups()
            api = AirflowApi(url, check_alive=lambda: None, log_tails=str)
            api.log_in(username, password)
            assert len(api.runs("with_sensor")) == 1
            [first, *_] = api.wait_until(lambda: api.runs("daily_close"), "the close to catch up")
            api.wait_for_task("daily_close", first["dag_run_id"], "claim", "success")
            oldest = date.fromisoformat(api.xcom("daily_close", first["dag_run_id"], "claim", "period"))
        finally:
            demo.send_signal(signal.SIGTERM)
            demo.communicate()

    assert demo.returncode == 0
    assert output.count("Nothing fires") == 3
    assert re.search(r"It is stuck. 2 of 3 .*\(fx_rates\): run \d+ ended RUN_EXECUTION_ERROR", output)
    assert re.findall(r"(\w+) launched \w+ once", output) == ["with_sensor", "with_asset"]
    assert f"The close of {oldest} has failed" in output
    waiting = date.fromisoformat(re.search(r"(\S+) is late: fx_rates failed", output)[1])
    assert (waiting - oldest).days >= 14
    assert not list(tmp_path.iterdir())
