"""All that a verb shows. Results go to standard output, and everything else to standard error.

Whatever is passed in is taken as foreign text: it is never markup, and cannot drive the terminal.
"""

import argparse
import csv
import io
import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import asdict
from enum import IntEnum
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

# In a pipe nothing is folded, so that grep finds each row on one line.
_PIPE_WIDTH = 10_000


class Exit(IntEnum):
    OK = 0
    ATTENTION = 1  # the verb ran, and what it found needs a person
    BAD_INPUT = 2  # as argparse has it
    NO_ACCESS = 3  # a workspace, or Airflow's database, could not be read
    INTERRUPTED = 130


class Styled(NamedTuple):
    """A table cell with one of rich's styles, such as "bold red"."""

    text: object
    style: str


def add_json_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for scripts")


def say(text: object = "", style: str = "") -> None:
    Console().print(_text(text, style), soft_wrap=True)


def warn(text: object, style: str = "yellow") -> None:
    Console(stderr=True).print(_text(text, style), soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=asdict))  # in ASCII, so control characters are escaped


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """A spreadsheet would run text that begins like a formula, so that gets an apostrophe."""

    def cell(value: object) -> str:
        text = _text("" if value is None else value).plain
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    writer = csv.writer(sys.stdout)
    writer.writerows([columns, *([cell(row.get(column)) for column in columns] for row in rows)])


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*(Column(_text(h), overflow="fold") for h in headers), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*(_text(*cell) if isinstance(cell, Styled) else _text(cell) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    for line in console.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)


def confirm(question: str) -> bool:
    """No, unless the answer is yes. The end of the input is a no."""
    Console(stderr=True).print(_text(f"{question} [y/N] "), end="", soft_wrap=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


@contextmanager
def working(text: str) -> Iterator[Callable[[str], None]]:
    """Shows progress on a terminal, and yields a function that changes its text.

    Import and call Airflow in here, and print afterwards: Airflow logs to standard output, and DAG files may print.
    """
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    progress = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = progress.add_task(_text(text).plain)
    silenced = logging.root.manager.disable
    logging.disable()
    try:
        # Under its own `disable`, an older rich would still print an empty line.
        with redirect_stdout(sys.stderr), progress if sys.stderr.isatty() else nullcontext():
            yield lambda news: progress.update(task, description=_text(news).plain)
    finally:
        logging.disable(silenced)


def _text(value: object, style: str = "") -> Text:
    return Text("".join(c if c.isprintable() or c == "\n" else " " for c in str(value)), style)
