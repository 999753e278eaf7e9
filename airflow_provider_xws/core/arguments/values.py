"""Single values as people type them, as pydantic types, and pydantic's errors in plain words."""

import ast
import json
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Annotated, Any, TypeVar
from uuid import UUID

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from airflow_provider_xws.core.calendar.durations import FORMS, read_duration
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import did_you_mean, one_line
from airflow_provider_xws.core.times import to_ms

LONGEST = timedelta(days=3660)
_OUT_OF_SCOPE = {
    **dict.fromkeys(("pipeline_id", "pipeline_name"), "Wait for a job that has the pipeline as its task."),
    **dict.fromkeys(("table", "table_name", "table_names"), "Wait for the job that writes the table."),
}


def _identifier(value: object) -> int:
    text = str(value).strip()
    if not (text.isascii() and text.isdigit() and len(text) <= 19 and 0 < int(text) < 2**63):
        raise ValueError(
            f"{value!r} is not a positive integer; copy the id from the page's address (a job's name goes in job_name)"
        )
    return int(text)


def _name(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"{value!r} is not a name; give text that is not empty")
    return str(value).strip()


def _seconds(value: Any) -> float:
    span = read_duration(value)
    try:
        seconds = span.total_seconds() if isinstance(span, timedelta) else float(str(span))
    except ValueError:
        raise ValueError(f"{value!r} is not a duration; give {FORMS}") from None
    if not 0 <= seconds <= LONGEST.total_seconds():
        raise ValueError(f"{value!r} is out of range; give a duration from zero to ten years")
    return seconds


def _positive_seconds(value: object) -> float:
    if (seconds := _seconds(value)) < 0.001:
        raise ValueError(f"{value!r} is too short; give a duration above zero")
    return seconds


def _is_compact_date(number: float) -> bool:
    """Native rendering turns `{{ ds_nodash }}` into a number. As seconds, it would reach far beyond any history."""
    return isinstance(number, int) and 20_000_101 <= number <= 20_991_231


def _moment(value: object) -> datetime | timedelta:
    if isinstance(span := read_duration(value), timedelta):
        return span
    if isinstance(value, int | float) and not _is_compact_date(value):
        return timedelta(seconds=_seconds(value))
    try:
        return _time(value)
    except ValueError as error:
        raise ValueError(f"{error}, or a duration as a timedelta or '8h'") from None


def _time(value: object) -> datetime:
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    try:
        moment = datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        raise ValueError(f"{value!r} is not a time; write it as 2026-12-25T06:00:00+01:00") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def moment_ms(name: str, value: object) -> int:
    """A time that stands alone, with no DAG run to count from."""
    try:
        return to_ms(_time(str(value)))
    except ValueError as error:
        raise ArgumentError(f"{name}: {error}") from None


def seconds_in(name: str, value: object) -> float:
    try:
        return _seconds(value)
    except ValueError as error:
        raise ArgumentError(f"{name}: {error}") from None


def _codes(value: object) -> tuple[str, ...]:
    listed = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return tuple(sorted({_name(code).upper() for code in listed}))


class _NotJsonError(ValueError):
    """Keeps the part at fault, which may be a template deep inside a list."""

    def __init__(self, part: object) -> None:
        super().__init__(f"a {type(part).__name__} cannot be sent as JSON; turn it into text, a number or a list")
        self.part = part


def plain_json(value: object) -> Any:
    """The value in JSON's types alone, with ISO dates."""
    match value:
        case Enum():
            return plain_json(value.value)
        case None | str() | int() | float():
            return value
        case date() | time():
            return value.isoformat()
        case Decimal() | UUID() | PurePath():
            return str(value)
        case Mapping():
            return {_key(key): plain_json(item) for key, item in value.items()}
        case Set():
            return sorted(map(plain_json, value), key=json.dumps)
        case Sequence() if not isinstance(value, bytes):
            return [plain_json(item) for item in value]
    raise _NotJsonError(value)


def _key(key: object) -> object:
    plain = plain_json(key)
    return json.dumps(plain) if isinstance(plain, list) else plain


def _parameter(value: object) -> str:
    if isinstance(value, Enum):
        value = value.value
    if value is None:
        raise ValueError("None is not a parameter value; give text, or leave the parameter out")
    is_json = isinstance(value, bool | Mapping | Set | Sequence) and not isinstance(value, str | bytes)
    return json.dumps(plain_json(value)) if is_json else str(value)


def _wanted(value: object) -> str | tuple[str, ...]:
    """A list means any of its values."""
    if not isinstance(value, Set | Sequence) or isinstance(value, str | bytes):
        return _parameter(value)
    if not (values := tuple(sorted(set(map(_parameter, value))))):
        raise ValueError("the list is empty, so nothing could match; give a value, or leave the parameter out")
    return values if values[1:] else values[0]


def from_text(value: object) -> object:
    """A dict or a list that came as text: JSON, or Python's own form, in which Jinja renders one."""
    if not isinstance(value, str):
        return value
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return read(value.strip() or "null")
    raise ValueError(
        f"{one_line(value, 60)!r} is not a dict or a list, nor one as JSON; give one, or end its template with | tojson"
    )


def choice(*allowed: str) -> BeforeValidator:
    """One of these words, in any letter case."""

    def choose(value: object) -> str:
        for word in allowed:
            if str(value).strip().lower() == word.lower():
                return word
        raise ValueError(f"{value!r} is not one of {', '.join(allowed)}")

    return BeforeValidator(choose)


Id = Annotated[int, BeforeValidator(_identifier)]
Name = Annotated[str, BeforeValidator(_name)]
Seconds = Annotated[float, BeforeValidator(_seconds)]
PositiveSeconds = Annotated[float, BeforeValidator(_positive_seconds)]
Moment = Annotated[datetime | timedelta, BeforeValidator(_moment)]
Codes = Annotated[tuple[str, ...], BeforeValidator(_codes)]
Parameter = Annotated[str, BeforeValidator(_parameter)]
Parameters = dict[Name, Parameter]
WantedParameters = dict[Name, Annotated[str | tuple[str, ...], BeforeValidator(_wanted)]]


class Arguments(BaseModel):
    """A set of arguments, in which None means "not given"."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if not isinstance(given, Mapping):
            raise ValueError(f"{given!r} is not a dict; write Upstream(databricks_conn_id=..., job_id=...)")
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for key in given.keys() - known:
            raise ValueError(f"unknown key {key!r}. {_OUT_OF_SCOPE.get(key) or did_you_mean(str(key), known)}")
        return {key: value for key, value in given.items() if value is not None}


A = TypeVar("A", bound=Arguments)


def parse(model: type[A], given: Mapping[str, object]) -> A:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise _in_words(error.errors()) from None


def parse_early(model: type[A], given: Mapping[str, object], is_template: Callable[[object], bool]) -> A | None:
    """Refuses what is wrong however its templates render. None if some value has to be rendered first."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        if faults := [fault for fault in error.errors() if not is_template(_culprit(fault))]:
            raise _in_words(faults) from None
        return None


def _culprit(fault: Mapping[str, Any]) -> object:
    error = fault.get("ctx", {}).get("error")
    return error.part if isinstance(error, _NotJsonError) else fault["input"]


def _in_words(faults: Iterable[Mapping[str, Any]]) -> ArgumentError:
    lines = []
    for fault in faults:
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        what = fault["msg"].removeprefix("Value error, ")
        lines.append(one_line(f"{where.removesuffix('.[key]')[1:]}: {what}" if where else what, 400))
    return ArgumentError("\n".join(lines[:10]))
