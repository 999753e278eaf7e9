"""Start a Databricks job once jobs in several workspaces have newly finished.

Names load on first use: Airflow imports this package while it is itself being imported.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_provider_xws.assets import job_completion_asset
    from airflow_provider_xws.core.arguments.barrier import Upstream
    from airflow_provider_xws.operators import ClaimCompletionsOperator, LaunchJobOperator
    from airflow_provider_xws.sensors import JobCompletionSensor
    from airflow_provider_xws.triggers import JobCompletionTrigger

__all__ = [
    "ClaimCompletionsOperator",
    "JobCompletionSensor",
    "JobCompletionTrigger",
    "LaunchJobOperator",
    "Upstream",
    "job_completion_asset",
]

_MODULES = {
    "ClaimCompletionsOperator": "operators",
    "JobCompletionSensor": "sensors",
    "JobCompletionTrigger": "triggers",
    "LaunchJobOperator": "operators",
    "Upstream": "core.arguments.barrier",
    "job_completion_asset": "assets",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
