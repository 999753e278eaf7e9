"""The barriers and launches that `check` and `replay` are asked about, from a DAG or a native trigger."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple

from airflow_provider_xws.cli.native.document import SUFFIXES
from airflow_provider_xws.cli.native.options import choices_from, has_native_options
from airflow_provider_xws.cli.native.triggers import Translation, translate
from airflow_provider_xws.core.arguments import BarrierArguments, WindowArguments
from airflow_provider_xws.core.errors import ArgumentError
from airflow_provider_xws.core.values import parse

SOURCE_HELP = "a DAG's id, a DAG file, a bundle's YAML or a job's JSON"


class Schedule(NamedTuple):
    """What gives each DAG run of a sensor with `since` its window."""

    cron: str
    zone: tzinfo
    times: WindowArguments
    timeout: timedelta


class Waiter(NamedTuple):
    name: str  # dag_id.task_id
    arguments: BarrierArguments
    schedule: Schedule | None = None
    caveats: Sequence[str] = ()  # what only a DAG run knows, and so is not in `arguments`


class Launcher(NamedTuple):
    name: str
    conn_id: str
    job: int | str
    waiters: Sequence[str]  # the names of those upstream of it


@dataclass
class Subjects:
    waiters: list[Waiter] = field(default_factory=list)
    launchers: list[Launcher] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)  # by task, why its arguments cannot be known

    @property
    def conn_ids(self) -> list[str]:
        upstream = [target.conn_id for waiter in self.waiters for target in waiter.arguments.barrier().targets]
        return list(dict.fromkeys(upstream + [launcher.conn_id for launcher in self.launchers]))


def subjects_of(arguments: argparse.Namespace) -> Subjects:
    path = Path(arguments.source)
    if path.suffix.lower() in SUFFIXES:
        return _from_translations(translate(path, choices_from(arguments)))
    if has_native_options(arguments):
        raise ArgumentError(
            "--target, --set, --workspace and --launch-conn are for a bundle or a job's JSON; drop them."
        )
    from airflow_provider_xws.cli.dag_reader import read_dags

    return read_dags(arguments.source)


def _from_translations(translations: Sequence[Translation]) -> Subjects:
    subjects = Subjects()
    for each in translations:
        caveats = [f"Left out: {loss}" for loss in each.lost]
        waiter = Waiter(f"{each.dag_id}.wait", parse(BarrierArguments, each.wait), caveats=caveats)
        job = each.launch.get("job_id") or each.launch["job_name"]
        subjects.waiters.append(waiter)
        subjects.launchers.append(
            Launcher(f"{each.dag_id}.launch", each.launch["databricks_conn_id"], job, [waiter.name])
        )
    return subjects
