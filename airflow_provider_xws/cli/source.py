"""The SOURCE argument of `check` and `replay`: a barrier, a DAG, DAG files or a native trigger."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from airflow_provider_xws.cli.native.document import SUFFIXES
from airflow_provider_xws.cli.native.options import choices_from, has_native_options
from airflow_provider_xws.cli.native.triggers import Translation, translate
from airflow_provider_xws.cli.subjects import BarrierTask, LaunchTask, Name, Subjects
from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.errors import ArgumentError

SOURCE_HELP = "a barrier's name, a DAG's id, a DAG file or a folder of them, a bundle's YAML or a job's JSON"


def subjects_of(arguments: argparse.Namespace, *, is_offline: bool = False) -> Subjects:
    path = Path(arguments.source)
    if path.suffix.lower() in SUFFIXES or (has_native_options(arguments) and path.is_dir()):
        return _from_translations(translate(path, choices_from(arguments)))
    if has_native_options(arguments):
        raise ArgumentError(
            "--target, --set, --workspace and --launch-conn are for a bundle or a job's JSON; drop them."
        )
    from airflow_provider_xws.cli.dag_reader import read_dags

    return read_dags(arguments.source, is_offline=is_offline)


def _from_translations(translations: Sequence[Translation]) -> Subjects:
    subjects = Subjects()
    for each in translations:
        caveats = [f"Left out: {loss}" for loss in each.lost]
        waiter = BarrierTask(Name(each.dag_id, "wait"), parse(BarrierArguments, each.wait), caveats=caveats)
        job = each.launch.get("job_id") or each.launch["job_name"]
        subjects.waiters.append(waiter)
        subjects.launchers.append(
            LaunchTask(Name(each.dag_id, "launch"), each.launch["databricks_conn_id"], job, [waiter.name.dotted])
        )
    return subjects
