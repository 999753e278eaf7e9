"""Which logins the API server may make for a timeline: the option `[xws] timeline`."""

from airflow_provider_xws.airflow_io.compat import conf
from airflow_provider_xws.airflow_io.connections import worker_pollers
from airflow_provider_xws.core.model.errors import AccessError, ArgumentError
from airflow_provider_xws.jobs_api.login import Login
from airflow_provider_xws.polling.pollers import Pollers


def timeline_pollers() -> Pollers:
    match (conf.get("xws", "timeline", fallback="") or "").strip().lower():
        case "tokens" | "":
            return worker_pollers(_refuse_host_login)
        case "all":
            return worker_pollers()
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
