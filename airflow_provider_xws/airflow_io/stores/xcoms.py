"""The XComs that a sensor keeps for itself. All calls block.

They go straight to Airflow's database, as Airflow's own links do. A custom XCom backend would store a new object for
each report and remove none, and the triggerer, the page and the command line would all need access to it.
"""

from typing import Any

from airflow_provider_xws.airflow_io.compat import AIRFLOW, BaseXCom


def push(ti: Any, key: str, value: Any) -> None:
    """`value` is a JSON object, or the text of one."""
    BaseXCom.set(key, value, dag_id=ti.dag_id, task_id=ti.task_id, run_id=ti.run_id, map_index=_index_of(ti))


def pull(ti: Any, key: str, task_id: str | None = None) -> Any:
    """Of this task, or of another with the same map index. None if there is none."""
    place = {"key": key, "dag_id": ti.dag_id, "task_id": task_id or ti.task_id, "run_id": ti.run_id}
    place["map_index"] = _index_of(ti)
    if AIRFLOW < (3, 0):
        return next(filter(_is_ours, _rows(**place)), None)
    value = BaseXCom.get_one(**place) or BaseXCom.get_one(**place)  # Airflow reports a gateway's 404 as none
    return value if _is_ours(value) else None


def pull_all(ti: Any, key: str, task_id: str) -> list[Any]:
    """Of each instance of another task in this DAG run."""
    place = {"key": key, "dag_id": ti.dag_id, "task_id": task_id, "run_id": ti.run_id}
    values = _rows(**place) if AIRFLOW < (3, 0) else BaseXCom.get_all(**place)
    return list(filter(_is_ours, values or ()))


def _index_of(ti: Any) -> int:
    return -1 if ti.map_index is None else int(ti.map_index)


def _is_ours(value: object) -> bool:
    """Anything else was edited by hand, or is a backend's reference."""
    return isinstance(value, dict) or (isinstance(value, str) and value.startswith("{"))


def _rows(**where: object) -> list[Any]:
    """On Airflow 2, even the base class would read through the backend."""
    from airflow.utils.session import create_session

    table: Any = BaseXCom
    with create_session() as session:
        return [table.deserialize_value(row) for row in session.query(table.value).filter_by(**where)]
