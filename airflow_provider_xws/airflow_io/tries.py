"""Airflow 3.0 starts a retry where the failed try had resumed, with that try's event or error. So there we tell."""

from airflow_provider_xws.airflow_io.compat import AIRFLOW, Context
from airflow_provider_xws.airflow_io.stores import xcoms

_DEFERRAL_XCOM = "xws_deferral"  # Airflow keeps the XComs of such a retry, too


def note_deferral(context: Context) -> None:
    if AIRFLOW == (3, 0):
        xcoms.push(context["ti"], _DEFERRAL_XCOM, {"try_number": context["ti"].try_number})


def is_new_try(context: Context) -> bool:
    """Whether a task that Airflow resumes has in fact been retried since it deferred."""
    deferral = xcoms.pull(context["ti"], _DEFERRAL_XCOM) if AIRFLOW == (3, 0) else None
    return isinstance(deferral, dict) and deferral.get("try_number") != context["ti"].try_number
