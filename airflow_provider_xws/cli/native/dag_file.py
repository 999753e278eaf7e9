"""The Python file for translated triggers. Whatever came from the user's file goes in as a literal."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_provider_xws.cli.native.triggers import Translation

_HEAD = '''\
"""Made by `xws import`. Pause each job's own job_completion trigger, or both will start the job."""

from datetime import UTC, datetime

from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
'''
_TEMPLATED = ("job_name", "job_parameters")


def dag_file(translations: Sequence[Translation]) -> str:
    return "\n".join([_HEAD, *map(_dag, translations)])


def _dag(translation: Translation) -> str:
    paused = translation.paused or translation.lost
    launch = {name: _unrendered(v) if name in _TEMPLATED else v for name, v in translation.launch.items()}
    jobs = [
        {key: _unrendered(v) if key in _TEMPLATED else v for key, v in job.items()} for job in translation.wait["jobs"]
    ]
    lines = [
        line
        for loss in translation.lost
        for line in textwrap.wrap(f"TODO: not carried over: {loss}", 100, initial_indent="# ", subsequent_indent="# ")
    ]
    lines += [
        "with DAG(",
        f"    dag_id={_literal(translation.dag_id)},",
        '    schedule="@continuous",',
        "    start_date=datetime(2025, 1, 1, tzinfo=UTC),",
        "    catchup=False,",
        "    max_active_runs=1,",
        *(["    is_paused_upon_creation=True,"] if paused else []),
        ") as dag:",
        *_task("wait", "JobCompletionSensor", translation.wait | {"jobs": jobs}),
        *_task("launch", "LaunchJobOperator", launch),
        "    wait >> launch",
    ]
    return "\n".join(lines) + "\n"


def _task(task_id: str, operator: str, arguments: Mapping[str, Any]) -> list[str]:
    lines = [f"    {task_id} = {operator}("]
    for name, value in {"task_id": task_id, **arguments}.items():
        if isinstance(value, list):
            lines += [f"        {name}=[", *(f"            {_literal(item)}," for item in value), "        ],"]
        elif isinstance(value, dict):
            entries = (f"            {_literal(key)}: {_literal(item)}," for key, item in value.items())
            lines += [f"        {name}={{", *entries, "        },"]
        else:
            lines.append(f"        {name}={_literal(value)},")
    return [*lines, "    )"]


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    written = repr(value)
    return f'"{written[1:-1]}"' if isinstance(value, str) and '"' not in value else written


def _unrendered(value: Any) -> Any:
    """Airflow renders these arguments with Jinja, so each of its openers becomes an expression that prints itself."""
    if isinstance(value, dict):
        return {key: _unrendered(item) for key, item in value.items()}
    return re.sub(r"\{[{%#]", r"{{ '\g<0>' }}", value)
