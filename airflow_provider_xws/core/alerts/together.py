"""Which alerts of several barriers have one cause, and the one alert that says it for all of them."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, get_args

from airflow_provider_xws.core.alerts.words import MAX_JOBS, WAIVING
from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.stored.records import Alert, AlertKind
from airflow_provider_xws.core.text import listed, one_line

MAX_CHARACTERS = 2900  # a block of Slack's takes 3,000
MAX_NAMING = 2000  # of those, for the lines that name the barriers
MAX_PATTERN = 500
_STATES: dict[AlertKind, str] = {
    "at_risk": "are at risk",
    "failed": "have a failed firing",
    "expired": "have an expired period",
    "out_of_step": "are out of step",
}

Part = dict[str, Any]  # one barrier's alert, as its callback would get it
Job = dict[str, str]


class JointAlert(dict[str, Any]):
    """The alert of several barriers, as a callback gets it.

    A callback that asks for "barrier" may choose the address by it, and the other barriers' people would then not
    hear. So may whoever gets a copy, such as its JSON. So the alert then becomes the first barrier's own, unless the
    callback has asked for them all before.
    """

    def __init__(self, whole: Part, first: Part) -> None:
        super().__init__(whole)
        self._first, self._is_taken_whole = first, False
        self.is_narrowed = False

    def __getitem__(self, key: str) -> Any:
        self._note(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        self.narrow()
        return super().__iter__()

    def keys(self) -> Any:
        self.narrow()
        return super().keys()

    def items(self) -> Any:
        self.narrow()
        return super().items()

    def narrow(self) -> None:
        if not (self._is_taken_whole or self.is_narrowed):
            self.is_narrowed = True
            self.update(self._first)

    def _note(self, key: str) -> None:
        if key in ("barriers", "parts"):
            self._is_taken_whole = True
        elif key == "barrier":
            self.narrow()


def was_narrowed(alert: Part) -> bool:
    return isinstance(alert, JointAlert) and alert.is_narrowed


def cause_of(alert: Alert) -> frozenset[tuple[str, str]]:
    """Each connection, with what is wrong with its jobs. An outage is the cause, whatever else a barrier lacks."""
    causes = frozenset((job["databricks_conn_id"], job["cause"]) for job in alert.jobs)
    return frozenset(each for each in causes if each[1] in get_args(TroubleKind)) or causes


def as_one(parts: Sequence[Part]) -> Part:
    """It has every key of a single alert. Those that can be about only one barrier are the first's."""
    if len(parts) == 1:
        return parts[0]
    first, names = parts[0], list(dict.fromkeys(part["barrier"] for part in parts))
    jobs = list({tuple(job.items()): job for part in parts for job in part["jobs"]}.values())
    unreadable = [job for job in jobs if job["cause"] in get_args(TroubleKind)]
    conn_ids = sorted({job["databricks_conn_id"] for job in unreadable})
    title = _title(first["kind"], names, conn_ids) if names[1:] else first["title"]
    whole = first | {
        "barriers": names,
        "parts": [part["parts"][0] for part in parts],
        "periods": sorted({label for part in parts for label in part["periods"]}),
        "jobs": jobs[:MAX_JOBS],
        "title": title,
        "text": _text(title, parts, unreadable, _waiving(parts, conn_ids)),
    }
    return JointAlert(whole, first)


def _title(kind: AlertKind, names: Sequence[str], conn_ids: Sequence[str]) -> str:
    who = listed([one_line(name, 60) for name in names], 3)
    where = listed([repr(conn_id) for conn_id in conn_ids], 3) if conn_ids else ""
    why = f" Jobs on {where} cannot be read." if where else ""
    return f"{len(names):,} barriers {_STATES.get(kind, f'are {kind}')}: {who}.{why}"


def _text(title: str, parts: Sequence[Part], unreadable: Sequence[Job], waiving: Sequence[str]) -> str:
    """First who and what, then the lines that they all have, and then each one's own for as long as there is room."""
    steps = list(dict.fromkeys(job["next_step"] for job in unreadable))  # for an outage, they are said once
    details = [
        [_without(steps, line) for line in _details(part) if not (waiving and line.startswith(WAIVING))]
        for part in parts
    ]
    shared = set(details[0]).intersection(*details)
    body = [line for line in details[0] if line in shared]
    for part, lines in zip(parts, details, strict=True):
        body += [f"- {part['barrier']}: {line.removeprefix('- ')}" for line in lines if line not in shared]

    opening, ending = [title, *_naming(parts)], [*steps, *waiving, parts[0]["url"]]
    more = "And more, which each barrier's page shows."
    shown = _fitting(body, MAX_CHARACTERS - len("\n".join([*opening, more, *ending])))
    return "\n".join([*opening, *shown, *([more] if len(shown) < len(body) else []), *ending])


def _details(part: Part) -> list[str]:
    """The lines between its title and its link."""
    return list(part["text"].split("\n")[1:-1])


def _without(steps: Sequence[str], line: str) -> str:
    return next((line.replace(f" {step}", "") for step in steps if step in line), line)


def _naming(parts: Sequence[Part]) -> list[str]:
    """A line for each title, with the barriers that have it. If that is too long, just their names."""
    by_title: defaultdict[str, list[str]] = defaultdict(list)
    for part in parts:
        by_title[part["title"].removeprefix(f"{part['barrier']}: ")].append(part["barrier"])
    lines = [f"{', '.join(dict.fromkeys(names))}: {title}" for title, names in by_title.items()]
    if _fitting(lines, MAX_NAMING) == lines:
        return lines
    names = list(dict.fromkeys(part["barrier"] for part in parts))
    return [f"{listed(names, len(_fitting(names, MAX_NAMING)))}. `xws status` says how each stands."]


def _waiving(parts: Sequence[Part], conn_ids: Sequence[str]) -> list[str]:
    """In an outage, one command takes the place of each barrier's own."""
    waivable = [part for part in parts if any(line.startswith(WAIVING) for line in _details(part))]
    if len(conn_ids) != 1 or len(waivable) < 2:
        return []
    period = min(label for part in waivable for label in part["periods"])
    pattern = _pattern(list(dict.fromkeys(part["barrier"] for part in waivable)))
    command = f"xws waive {pattern} --conn {shlex.quote(conn_ids[0])} --period {period} --reason ..."
    return [f"To go without those jobs, after it has listed the barriers and asked: {command}"]


def _pattern(names: Sequence[str]) -> str:
    """All of them, if there is room. Their first words may fit other teams' barriers too, which are not late."""
    if len(every := ",".join(names)) <= MAX_PATTERN:
        return shlex.quote(every)
    starts = [names[0][: found.end()] for found in re.finditer(r"(?<=\w)[_./-]", names[0])]
    common = [start for start in starts if all(name.startswith(start) for name in names)]
    return shlex.quote(f"{common[-1]}*") if common else "NAME,NAME,..."


def _fitting(texts: Iterable[str], room: int) -> list[str]:
    """The first ones, with a separator after each."""
    return [text for text in texts if (room := room - len(text) - 2) >= 0]
