"""The `xws` command. Each verb is a module with `add_arguments(parser)` and `run(arguments) -> exit code`.

A verb's docstring is its help. `--help` loads every verb, so one that needs Airflow imports it inside `run`.
Every `airflow` command loads this module, so it imports nothing until it is run.
"""

import argparse
import io
import keyword
import os
import sys
from collections.abc import Sequence
from importlib import import_module

DESCRIPTION = "Cross-workspace job triggers for Airflow."
VERBS = ("check", "status", "history", "waive", "redo", "drop", "reset", "replay", "import", "demo", "emulator")
_EXIT_CODES = "Exit codes: 0 all is well, 1 something needs attention, 2 bad input, 3 no access, 130 interrupted."


def main(argv: Sequence[str] | None = None, prog: str = "xws") -> int:
    from airflow_provider_xws.cli.output import Exit, warn
    from airflow_provider_xws.core.model.errors import ArgumentError, XwsError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a job's name may not fit the locale
    try:
        arguments = _parser(prog).parse_args(argv)
        code = int(arguments.run(arguments))
        sys.stdout.flush()
    except XwsError as error:
        warn(error, "red")
        return Exit.BAD_INPUT if isinstance(error, ArgumentError) else Exit.NO_ACCESS
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.ATTENTION
    return code


def _parser(prog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=prog, description=DESCRIPTION, epilog=_EXIT_CODES)
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in VERBS:
        verb = import_module(f"{__name__}.{name}_" if keyword.iskeyword(name) else f"{__name__}.{name}")
        verb_parser = verbs.add_parser(name, help=verb.__doc__, description=verb.__doc__)
        verb_parser.set_defaults(run=verb.run)
        verb.add_arguments(verb_parser)
    return parser
