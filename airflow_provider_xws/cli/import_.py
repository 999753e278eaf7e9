"""Turn the job_completion triggers of a bundle or a job's JSON into a DAG file."""

import argparse
import io
import os
import stat
import sys
from pathlib import Path

from airflow_provider_xws.cli.native.dag_file import dag_file
from airflow_provider_xws.cli.native.document import STDIN
from airflow_provider_xws.cli.native.options import add_native_options, choices_from
from airflow_provider_xws.cli.native.triggers import Translation, translate
from airflow_provider_xws.cli.output import Exit, warn
from airflow_provider_xws.core.model.errors import ArgumentError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        nargs="?",
        metavar="SOURCE",
        help="a bundle's folder or one of its files, the JSON of a job or of `databricks bundle validate`, or - for "
        "standard input (default: what is piped in, or else the bundle around the current folder)",
    )
    parser.add_argument("-o", "--output", type=Path, metavar="DAG_FILE", help="a new file (default: standard output)")
    add_native_options(parser)


def run(arguments: argparse.Namespace) -> int:
    translations = translate(arguments.file or _piped(), choices_from(arguments))
    source = dag_file(translations)
    if arguments.output:
        _create(arguments.output, source)
    else:
        sys.stdout.buffer.write(source.encode())  # Python reads a file as UTF-8, whatever the locale
        sys.stdout.flush()
    if target := translations[0].target:
        warn(f"The bundle's target is {target}.", "")
    for warning in dict.fromkeys(warning for each in translations for warning in each.warnings):
        warn(warning)
    for translation in translations:
        _explain(translation)
    warn("Pause each job's own job_completion trigger before you unpause its DAG, or both will start the job.", "")
    return Exit.ATTENTION if any(translation.lost for translation in translations) else Exit.OK


def _piped() -> Path | None:
    """Standard input, if a pipe or a file brings anything. Scripts often run with an empty one."""
    stdin = sys.stdin.buffer if sys.stdin else None
    if not isinstance(stdin, io.BufferedReader):
        return None
    mode = os.fstat(stdin.fileno()).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return None
    warn("Reading standard input. For the bundle in this folder, give . as the source.", "dim")
    return STDIN if stdin.peek(1) else None


def _create(path: Path, source: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(source)
    except OSError as error:
        raise ArgumentError(f"{path}: cannot be created ({error.strerror}). Give --output another path.") from None


def _explain(translation: Translation) -> None:
    conn_ids = dict.fromkeys([*translation.wait["workspaces"].values(), translation.launch["databricks_conn_id"]])
    warn(f"DAG {translation.dag_id} needs the connections {', '.join(conn_ids)}.", "bold")
    for loss in translation.lost:
        warn(f"  Not carried over: {loss}")
    if translation.paused or translation.lost:
        warn(f"  It starts paused, {'as the trigger is' if translation.paused else 'until you have seen to that'}.", "")
    if translation.staying:
        warn(f"  Left with Databricks, which goes on starting the job for it: {', '.join(translation.staying)}.", "")
