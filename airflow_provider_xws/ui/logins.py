"""Which logins the API server may make for a timeline: the option `[xws] timeline`."""

from airflow_provider_xws.compat import conf
from airflow_provider_xws.connections import worker_hub
from airflow_provider_xws.core.errors import AccessError, ArgumentError
from airflow_provider_xws.jobs_api.login import Login
from airflow_provider_xws.watching.hub import Hub


def timeline_hub() -> Hub:
    match (conf.get("xws", "timeline", fallback="") or "").strip().lower():
        case "tokens" | "":
            return worker_hub(_refuse_host_login)
        case "all":
            return worker_hub()
        case "off":
            raise AccessError("The timeline is turned off, by [xws] timeline in Airflow's configuration.")
        case other:
            raise ArgumentError(f"[xws] timeline is {other!r} in Airflow's configuration. Make it tokens, all or off.")


def _refuse_host_login(conn_id: str, login: Login) -> None:
    if login.uses_host:
        raise AccessError(
            f"There is no timeline: to log in, the connection {conn_id!r} would run code, read a file or use a cloud "
            "identity on the API server. To allow that, set [xws] timeline to all in Airflow's configuration."
        )
