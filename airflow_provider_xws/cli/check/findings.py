"""One line of what `check` prints."""

from typing import Literal, NamedTuple

from airflow_provider_xws.cli.subjects import Name

Result = Literal["ok", "warning", "failed", "unreachable", "unchecked"]


class Finding(NamedTuple):
    result: Result
    name: Name | None  # None for a connection, a file or a DAG
    subject: str
    detail: str
