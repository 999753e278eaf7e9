"""A DAG's tasks and the links between them, as Airflow has stored them."""

from collections.abc import Iterable, Mapping
from typing import Any

_SOURCE_CLASSES = ("JobCompletionSensor", "ClaimCompletionsOperator")

Graph = Mapping[str, Mapping[str, Any]]  # by task id


def graph_of(parts: Iterable[Mapping[str, Any]]) -> Graph:
    return {part["task_id"]: part for part in parts if _class_of(part)}


def downstream(graph: Graph, source: str) -> set[str]:
    """Short of any other barrier, whose launches are its own."""
    reached: set[str] = set()
    level = {source}
    while level:
        after = {each for task_id in level for each in graph[task_id].get("downstream_task_ids", ())} & graph.keys()
        level = {task_id for task_id in after - reached if _class_of(graph[task_id]) not in _SOURCE_CLASSES}
        reached |= level
    return reached


def _class_of(part: Mapping[str, Any]) -> str | None:
    """None unless this part of a stored DAG is a task. Airflow 2 has the second spelling."""
    return part.get("task_type", part.get("_task_type")) if "task_id" in part else None
