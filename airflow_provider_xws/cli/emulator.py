"""Serve emulated Databricks workspaces on 127.0.0.1, and print the connections to paste."""

import argparse
import json
import re
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from airflow_provider_xws.cli.output import Exit, add_json_option, print_json, print_table, say, warn
from airflow_provider_xws.core.model.codes import KNOWN_CODES
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import nearest
from airflow_provider_xws.testing import Emulator, Job, Workspace

LAUNCHED_RUN_SECONDS = 5
_USAGE = "Type a job's id to complete a run of it, or the id and a termination code. Ctrl-C stops the emulator."


class WantedJob(NamedTuple):
    conn_id: str
    workspace_id: int
    job_id: int
    name: str | None = None


_DEFAULT_JOBS = [WantedJob("eu", 111, 11), WantedJob("us", 222, 22), WantedJob("finance", 333, 99)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--job",
        type=_wanted_job,
        action="append",
        metavar="CONN_ID:WORKSPACE_ID:JOB_ID[:NAME]",
        help="a job to serve; repeat it for more (default: eu:111:11, us:222:22 and finance:333:99)",
    )
    add_json_option(parser)


def run(arguments: argparse.Namespace) -> int:
    with Emulator() as emulator, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        workspaces, jobs = _populate(emulator, arguments.job or _DEFAULT_JOBS)
        if arguments.json:
            print_json({conn_id: workspace.connection() for conn_id, workspace in workspaces.items()})
        else:
            _show(workspaces)
        sys.stdout.flush()
        warn(f"\n{_USAGE}", "bold")
        for line in filter(str.strip, sys.stdin):
            warn(_complete(jobs, *line.upper().split(maxsplit=1)), "")
        signal.pause()  # started in the background, it has no input
    return Exit.OK


def _wanted_job(text: str) -> WantedJob:
    if not (parts := re.fullmatch(r"(\w+):([1-9]\d{0,18}):([1-9]\d{0,18})(?::(.+))?", text.strip(), re.ASCII)):
        raise argparse.ArgumentTypeError(f"{text!r} is not like eu:111:11 or eu:111:11:sales")
    return WantedJob(parts[1].lower(), int(parts[2]), int(parts[3]), parts[4])


def _populate(emulator: Emulator, wanted: Sequence[WantedJob]) -> tuple[dict[str, Workspace], dict[str, Job]]:
    workspaces: dict[str, Workspace] = {}
    jobs: dict[str, Job] = {}
    for conn_id, workspace_id, job_id, name in wanted:
        workspace = emulator.workspaces.get(workspace_id) or emulator.workspace(workspace_id)
        if workspaces.setdefault(conn_id, workspace) is not workspace:
            raise ArgumentError(f"--job: connection {conn_id!r} is given for two workspaces. Rename one.")
        if str(job_id) in jobs:
            raise ArgumentError(f"--job: job {job_id} is given twice. Give each job an id of its own.")
        jobs[str(job_id)] = workspace.job(job_id, name=name, run_duration=LAUNCHED_RUN_SECONDS)
    return workspaces, jobs


def _show(workspaces: Mapping[str, Workspace]) -> None:
    print_table(
        ["Connection", "Workspace", "Address", "Job", "Name"],
        [(c, w.workspace_id, w.url, job.job_id, job.name) for c, w in workspaces.items() for job in w.jobs.values()],
    )
    say("\nPaste these where Airflow or xws will start:\n")
    for conn_id, workspace in workspaces.items():
        say(f"export AIRFLOW_CONN_{conn_id.upper()}={shlex.quote(json.dumps(workspace.connection()))}")


def _complete(jobs: Mapping[str, Job], job_id: str, code: str = "SUCCESS") -> str:
    if job_id not in jobs:
        return f"There is no job {job_id!r}. The jobs are {', '.join(jobs)}."
    code = "RUN_EXECUTION_ERROR" if code.strip() == "FAILED" else code.strip()
    if code not in KNOWN_CODES:
        return f"{code!r} is not a termination code. Type FAILED, or a code such as {nearest(code, KNOWN_CODES)}."
    return f"Run {jobs[job_id].complete(code).run_id} of job {job_id} ended {code}."
