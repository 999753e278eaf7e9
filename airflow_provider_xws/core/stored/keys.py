"""The keys of a cursor's jobs, and the names that state is stored under. As in `hashes`, none may ever change."""

import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote

from airflow_provider_xws.core.model.barrier import Barrier, Filter, Target
from airflow_provider_xws.core.model.dating import Dating
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.stored.records import OUTCOME
from airflow_provider_xws.core.text import digest

_FIRST_FILTER_FIELDS = ("if_status", "codes", "ignored", "parameters", "max_age_ms", "reusable")


def _hashed(rule: Filter) -> list[object]:
    """A field that came later goes in by its name, and only where it is set, so it re-arms nobody who leaves it out."""
    later = {
        name: value
        for name, value in rule._asdict().items()
        if name not in _FIRST_FILTER_FIELDS and value != Filter._field_defaults[name]
    }
    return [*(getattr(rule, name) for name in _FIRST_FILTER_FIELDS), *([later] if later else [])]


def rule_of(target: Target) -> list[object]:
    dating = target.dating
    return [target.job, target.task_key, _hashed(target.filter), *([_hashed_dating(dating)] if dating else [])]


def _hashed_dating(dating: Dating) -> list[object]:
    """Without the calendar of an offset: a new holiday is no reason to read a job's runs again."""
    later = {"offset": dating.offset.days, "default": dating.default and dating.default[:2], "zone": dating.zone}
    later = {name: value for name, value in later.items() if value}
    return [dating.every, dating.parameter, dating.format, dating.offset.ms, *([later] if later else [])]


def located(barrier: Barrier, workspace_ids: Mapping[str, str]) -> Barrier:
    """The barrier with each target in the workspace that its connection leads to, where known, and with its key."""

    def keyed(target: Target) -> Target:
        workspace_id = target.workspace_id or workspace_ids.get(target.conn_id)
        target = replace(target, workspace_id=workspace_id)
        return replace(target, key=target_key(target))

    return replace(barrier, targets=tuple(map(keyed, barrier.targets)))


def target_key(target: Target) -> str:
    return digest(target.workspace_id or target.conn_id, *rule_of(target))[:10]


def job_key(target: Target) -> str:
    """Names the job, or its task, whichever of its runs count."""
    return digest(target.workspace_id or target.conn_id, target.job, target.task_key)[:10]


def sensor_name(dag_id: str, task_id: str) -> str:
    """The name of a sensor's barrier. That of an asset's is the asset's own."""
    path = f"{quote(dag_id, safe='')}/{quote(task_id, safe='')}"
    return f"xws/{path if len(path) <= 1000 else digest(path)}"  # names and URIs must be ASCII, and fit their column


def variable_prefix(kind: str, *names: str) -> str:
    """Readable, yet short, free of slashes (which 3.0 cannot route) and distinct whatever the database's collation."""
    readable = re.sub(r"[^\w-]+", ".", ".".join(names).removeprefix("xws/"), flags=re.ASCII)[:120]
    return f"xws.{kind}.{readable}.{digest(*names)[:12]}."


def index_key(name: str) -> str:
    return digest(name)[:12]


def task_instance_name(run_id: str, map_index: int) -> str:
    return digest(run_id, map_index)[:16]


def outcome_prefix(dag_id: str) -> str:
    return f"{OUTCOME}.{digest(dag_id)[:12]}."


def outcome_key(firing: Followed, launch: str) -> str:
    """Each launch has a key to itself, since several can write at once. `launch` is its `instance_name`."""
    return outcome_prefix(firing.dag_id) + digest(firing.firing_id, firing.run_id, launch)
