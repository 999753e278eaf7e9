"""The options of every verb that reads a bundle or a job's JSON."""

import argparse

from pydantic import TypeAdapter

from airflow_provider_xws.cli.native.triggers import Choices
from airflow_provider_xws.core.values import Id


def add_native_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a bundle or a job's JSON")
    group.add_argument("-t", "--target", help="the bundle's target (default: the one that it marks as such)")
    group.add_argument(
        "--set",
        type=_pair,
        action="append",
        default=[],
        metavar="REFERENCE=VALUE",
        help="the value of a ${...} reference, such as var.region=eu or resources.jobs.sales.id=11",
    )
    group.add_argument(
        "--workspace",
        type=_workspace,
        action="append",
        default=[],
        metavar="ID=CONN_ID",
        help="the Airflow connection to an upstream workspace (default: databricks_ID)",
    )
    group.add_argument(
        "--launch-conn",
        metavar="CONN_ID",
        help="the connection to the job's own workspace (default: databricks_default)",
    )


def choices_from(arguments: argparse.Namespace) -> Choices:
    conn_id = arguments.launch_conn or "databricks_default"
    return Choices(arguments.target, dict(arguments.set), dict(arguments.workspace), conn_id)


def has_native_options(arguments: argparse.Namespace) -> bool:
    return bool(arguments.target or arguments.set or arguments.workspace or arguments.launch_conn)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} needs the form NAME=VALUE")
    return name.strip().removeprefix("${").removesuffix("}"), value.strip()


def _workspace(text: str) -> tuple[int, str]:
    workspace_id, conn_id = _pair(text)
    try:
        if conn_id:
            return TypeAdapter(Id).validate_python(workspace_id), conn_id
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} needs a workspace's id and a connection, as in 1234567890=eu")
