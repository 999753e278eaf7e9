"""Airflow's multi-team mode. What a team's task stores is the team's, and a trigger reads as if it had no team."""

from airflow_provider_xws.airflow_io.compat import Context, conf
from airflow_provider_xws.core.model.errors import ArgumentError


def is_multi_team() -> bool:
    return bool(conf.getboolean("core", "multi_team", fallback=False))


def refuse_team(context: Context, feature: str, instead: str) -> None:
    """For a barrier whose state both a task and a trigger read. It comes before the task's first write."""
    if team := _team_of(context):
        raise ArgumentError(
            f"{feature} does not work in a team's DAG, and this one belongs to team {team!r}: in multi-team mode a "
            f"triggerer cannot read the Variables that a team's task stores. {instead}, or move the DAG to a bundle "
            "with no team."
        )


def _team_of(context: Context) -> str | None:
    """From the DAG's bundle, since Airflow 3.2 does not tell a task its team."""
    bundle = getattr(context["ti"], "bundle_instance", None)  # `dag.test()` has none
    if bundle is None or not is_multi_team():
        return None
    bundles = conf.getjson("dag_processor", "dag_bundle_config_list")
    teams = {each["name"]: each.get("team_name") for each in bundles} if isinstance(bundles, list) else {}
    return getattr(context["dag_run"], "team_name", None) or teams.get(bundle.name)
