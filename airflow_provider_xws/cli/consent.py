"""What the verbs that change a barrier share: each shows what will follow, asks, and records who agreed."""

import argparse
import getpass
import os
import socket
from collections.abc import Sequence

from airflow_provider_xws.cli.output import add_json_option, confirm, say, warn
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.model.order import MAX_NAME_CHARACTERS


def add_consent_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", metavar="NAME", help="who gives it, for the audit log (default: USER@HOST)")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask")
    parser.add_argument("--dry-run", action="store_true", help="show what would follow, and change nothing")
    add_json_option(parser)


def is_agreed(arguments: argparse.Namespace, preview: Sequence[str], question: str) -> bool:
    """Under `--json`, standard output is kept for the JSON."""
    must_ask = not (arguments.yes or arguments.dry_run)
    if not arguments.json:
        say(preview[0], "bold")
        say("\n".join(preview[1:]))
    elif must_ask:
        warn("\n".join(preview), "")
    return confirm(question) if must_ask else not arguments.dry_run


def who(arguments: argparse.Namespace) -> str:
    """By default the user and the host, which is what Airflow's own commands put in the audit log."""
    if arguments.by is not None:
        name = " ".join(arguments.by.split())
        if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()):
            raise ArgumentError(f"--by: give a name of 1 to {MAX_NAME_CHARACTERS} printable characters.")
        return name
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container may run under an id that has no name
        user = str(os.getuid())
    return f"{user}@{socket.gethostname()}"
