"""The assets under which Airflow keeps barriers' state."""

from airflow_provider_xws.airflow_io.compat import HAS_ASSETS, Asset
from airflow_provider_xws.core.stored import keys

ASSET_GROUP = "xws"
BARRIER_URI = "xws://barrier/"


def sensor_inlets(dag_id: str, task_id: str) -> list[Asset]:
    """The asset that holds a sensor's state. Airflow deletes that state once no DAG refers to the asset."""
    name = keys.sensor_name(dag_id, task_id)
    return [Asset(name=name, uri=f"xws://sensor/{name.removeprefix('xws/')}", group=ASSET_GROUP)] if HAS_ASSETS else []
