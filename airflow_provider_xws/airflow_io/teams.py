"""Airflow's multi-team mode, in which a trigger sees no team's connections or Variables.

So in a team's DAG a deferred task reads everything on a worker, and its trigger only wakes it after each interval.
"""

from airflow_provider_xws.airflow_io.compat import Context, conf
from airflow_provider_xws.core.model.errors import ArgumentError


def is_multi_team() -> bool:
    return bool(conf.getboolean("core", "multi_team", fallback=False))


def team_of(context: Context) -> str | None:
    """Airflow 3.2 does not tell a task its team, so there it is found from the DAG's bundle."""
    if team := getattr(context["dag_run"], "team_name", None):
        return str(team)
    bundle = getattr(context["ti"], "bundle_instance", None)  # `dag.test()` has none
    if bundle is None or not is_multi_team():
        return None
    bundles = conf.getjson("dag_processor", "dag_bundle_config_list")
    teams = {each["name"]: each.get("team_name") for each in bundles} if isinstance(bundles, list) else {}
    return teams.get(bundle.name)


def refuse_asset_in_team(context: Context) -> None:
    """A watcher has no worker to read for it. This comes before the claim's first write."""
    if team := team_of(context):
        raise ArgumentError(
            f"job_completion_asset does not work in a team's DAG, and this one belongs to team {team!r}: in multi-team "
            "mode a triggerer cannot read the Variables that a team's task stores. Use a JobCompletionSensor in a "
            "DAG with schedule='@continuous', or move the DAG to a bundle with no team."
        )
