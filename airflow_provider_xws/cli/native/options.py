"""The options of every verb that reads a bundle or a job's JSON."""

import argparse
import csv

from pydantic import TypeAdapter

from airflow_provider_xws.cli.native.triggers import Choices
from airflow_provider_xws.core.arguments.values import Id
from airflow_provider_xws.core.model.errors import ArgumentError


def add_native_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a bundle or a job's JSON")
    group.add_argument("-t", "--target", help="the bundle's target (default: the one that it marks as such)")
    group.add_argument(
        "--var",
        type=_variables,
        action="extend",
        default=[],
        metavar="NAME=VALUE",
        help="a variable of the bundle, as for `databricks bundle deploy`; several are separated by commas",
    )
    group.add_argument(
        "--set",
        type=_pair,
        action="append",
        default=[],
        metavar="REFERENCE=VALUE",
        help="the value of a ${...} reference, such as resources.jobs.sales.id=11",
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
    given, variables = dict(arguments.set), dict[str, str]()
    for name, value in arguments.var:
        if name in variables or f"var.{name}" in given:
            raise ArgumentError(f"--var {name}: the variable is given twice. Keep the one that you mean.")
        variables[name] = value
    return Choices(arguments.target, given, variables, dict(arguments.workspace), conn_id)


def has_native_options(arguments: argparse.Namespace) -> bool:
    return bool(arguments.target or arguments.var or arguments.set or arguments.workspace or arguments.launch_conn)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} needs the form NAME=VALUE")
    return name.strip().removeprefix("${").removesuffix("}"), value.strip()


def _variables(text: str) -> list[tuple[str, str]]:
    """Databricks' CLI reads the option as a line of CSV, and keeps a value's spaces."""
    try:
        fields = next(csv.reader([text], strict=True))
    except csv.Error:
        fields = []
    pairs = [field.partition("=") for field in fields]
    if not pairs or not all(name.strip() and equals for name, equals, _ in pairs):
        raise argparse.ArgumentTypeError(
            f"""{text!r} needs the form NAME=VALUE. A value with a comma goes in double quotes: '"NAME=a,b"'"""
        )
    return [(name.strip(), value) for name, _, value in pairs]


def _workspace(text: str) -> tuple[int, str]:
    workspace_id, conn_id = _pair(text)
    try:
        if conn_id:
            return TypeAdapter(Id).validate_python(workspace_id), conn_id
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} needs a workspace's id and a connection, as in 1234567890=eu")
