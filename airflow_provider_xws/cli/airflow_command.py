"""`airflow xws`. Every `airflow` command loads this, so it only hands the rest of the line to `xws`."""

import argparse
import sys

from airflow.cli.cli_config import ActionCommand, Arg

from airflow_provider_xws.cli import DESCRIPTION, main


class _RestOfLine(Arg):
    def add_to_parser(self, parser: argparse.ArgumentParser) -> None:
        parser.prefix_chars = "\0"  # so that nothing, not even --help, is an option of Airflow's parser
        parser.add_argument("argv", nargs=argparse.REMAINDER)


def _run(arguments: argparse.Namespace) -> None:
    sys.exit(main(arguments.argv, prog="airflow xws"))


def commands() -> list[ActionCommand]:
    rest = _RestOfLine(("argv",))  # type: ignore[no-untyped-call]
    return [ActionCommand(name="xws", help=DESCRIPTION, func=_run, args=[rest])]
