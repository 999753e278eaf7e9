"""Finds the barriers whose names fit a pattern, such as close_*, or any of several with commas between them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import nearest, one_line


class NoMatchError(ArgumentError):
    """No barrier fits the pattern."""


def matching(session: Session, typed: str, visible: Callable[[list[Entry]], list[Entry]] = list) -> list[Entry] | None:
    """The most urgent first. None if the text is a name, and no pattern."""
    if not {"*", "?", ","} & set(typed):
        return None
    entries = visible(list_barriers(session))
    if typed.strip() in (names := {entry.name for entry in entries}):
        return None
    patterns = {each.strip() for each in typed.split(",")} - {""} or {typed}
    chosen = {name for pattern in sorted(patterns) for name in _fitting(pattern, names)}
    return [entry for entry in entries if entry.name in chosen]


def _fitting(pattern: str, names: Collection[str]) -> list[str]:
    # A mapped sensor has brackets in its name, so they stand for themselves.
    if found := [name for name in names if fnmatchcase(name, pattern.replace("[", "[[]"))]:
        return found
    hint = f" The nearest name is {nearest(one_line(pattern), names)!r}." if names else ""
    raise NoMatchError(
        f"No barrier matches {one_line(pattern)!r}. A pattern has to fit the whole name, and its case.{hint}"
    )


def by_name(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    """In the order of the names. A sensor has an entry for each DAG run in which it waits."""
    named = defaultdict(list)
    for entry in entries:
        named[entry.name].append(entry)
    return dict(sorted(named.items()))


def of_one_kind(entries: list[Entry]) -> list[Entry]:
    if len({entry.kind for entry in entries}) > 1:
        raise ArgumentError("It is the name of both an asset and a sensor. Rename the asset.")
    return entries
