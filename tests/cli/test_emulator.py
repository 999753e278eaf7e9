import json
import shlex
import subprocess
import sys

import pytest


def test_the_printed_connections_work_and_typed_lines_complete_runs(xws, monkeypatch):
    command = [sys.executable, "-m", "airflow_provider_xws.cli", "emulator", "--job", "lab:7:70:sales: EU"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            export = next(line for line in process.stdout if line.startswith("export "))
            name, _, connection = shlex.split(export)[1].partition("=")
            monkeypatch.setenv(name, connection)
            process.stdin.write("71\n70 oops\n\n70 failed\n")
            process.stdin.close()
            said = [next(process.stderr) for _ in range(5)][2:]
            checked = xws("check", "--conn", "lab", "--json")
        finally:
            process.terminate()

    assert json.loads(connection)["host"] == "127.0.0.1"
    assert "There is no job '71'" in said[0]
    assert "not a termination code" in said[1]
    assert "of job 70 ended RUN_EXECUTION_ERROR" in said[2]
    assert "to workspace 7," in checked.json[0]["detail"]
    assert process.returncode == 0


@pytest.mark.parametrize("jobs", [["eu:111"], ["eu:1:1", "us:2:1"], ["eu:1:1", "eu:2:2"]])
def test_jobs_that_cannot_be_served_are_refused(xws, jobs):
    assert xws("emulator", *(f"--job={job}" for job in jobs)).code == 2
