"""The assets under which Airflow keeps barriers' state."""

from airflow_provider_xws.airflow_io.compat import AIRFLOW, Asset
from airflow_provider_xws.core.stored import keys

ASSET_GROUP = "xws"
BARRIER_URI = "xws://barrier/"


def sensor_inlets(dag_id: str, task_id: str) -> list[Asset]:
    """The asset that holds a sensor's state. Airflow deletes that state once no DAG refers to the asset."""
    if AIRFLOW < (3, 1):  # 3.0 keeps deactivating an asset that is only an inlet, and then fails the task
        return []
    name = keys.sensor_name(dag_id, task_id)
    return [Asset(name=name, uri=f"xws://sensor/{name.removeprefix('xws/')}", group=ASSET_GROUP)]
