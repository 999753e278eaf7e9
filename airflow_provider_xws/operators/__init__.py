"""The task that takes an asset's firing, and the task that starts the downstream job."""

from airflow_provider_xws.operators.claim import ClaimCompletionsOperator
from airflow_provider_xws.operators.launch import LaunchJobOperator

__all__ = ["ClaimCompletionsOperator", "LaunchJobOperator"]
