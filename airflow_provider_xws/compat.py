"""All that we import from Airflow, so that differences between its versions live in one place."""

from airflow.sdk import (
    DAG,
    Asset,
    AssetWatcher,
    BaseHook,
    BaseOperator,
    BaseOperatorLink,
    BaseSensorOperator,
    Context,
    XComArg,
)
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowNotFoundException,
    AirflowSensorTimeout,
    AirflowSkipException,
    TaskDeferralTimeout,
    XComNotFound,
)
from airflow.sdk.execution_time.context import NEVER_EXPIRE
from airflow.sdk.execution_time.xcom import XCom
from airflow.sdk.observability import stats
from airflow.triggers.base import BaseEventTrigger, BaseTrigger, TriggerEvent

__all__ = [
    "DAG",
    "NEVER_EXPIRE",
    "AirflowFailException",
    "AirflowNotFoundException",
    "AirflowSensorTimeout",
    "AirflowSkipException",
    "Asset",
    "AssetWatcher",
    "BaseEventTrigger",
    "BaseHook",
    "BaseOperator",
    "BaseOperatorLink",
    "BaseSensorOperator",
    "BaseTrigger",
    "Context",
    "TaskDeferralTimeout",
    "TriggerEvent",
    "XCom",
    "XComArg",
    "XComNotFound",
    "conf",
    "stats",
]
