"""Masks the free text in a reply, where a job's own errors quote its connection strings and tokens.

Names and parameters stay as they are: barriers match on them, and a repair sends them back.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any


def mask_messages(body: dict[str, Any], redact: Callable[[str], str]) -> None:
    """Changes, in place, a listing of runs, a run or a task's output. It may have any shape."""
    redact = cache(redact)  # runs and tasks repeat each other's messages
    for holder, name in _places(body):
        if isinstance(holder, dict) and (text := holder.get(name)):
            holder[name] = redact(str(text))


def _places(body: dict[str, Any]) -> Iterator[tuple[object, str]]:
    yield body, "error"
    for run in (body, *_objects(body.get("runs"))):
        for part in (run, *_objects(run.get("tasks"))):
            yield part.get("state"), "state_message"
            if isinstance(status := part.get("status"), dict):
                yield status.get("termination_details"), "message"


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
