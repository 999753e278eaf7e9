"""Adds the page to Airflow. Every task loads plugins, so the page itself is imported at its first request."""

import sys
from importlib import import_module
from typing import Any, get_args
from urllib.parse import quote

from airflow import plugins_manager
from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

# The screens that get a tab, each with the query of its list. Airflow fills in what stands in braces.
_TABS = {
    "dag": "dag={DAG_ID}",
    "dag_run": "dag={DAG_ID}&run={RUN_ID}",
    "task": "dag={DAG_ID}&task={TASK_ID}",
    "task_instance": "dag={DAG_ID}&run={RUN_ID}&task={TASK_ID}",
}
if "asset" in get_args(getattr(plugins_manager, "BaseDestinationLiteral", None)):  # from Airflow 3.4
    _TABS["asset"] = "asset={ASSET_ID}"


async def page(scope: Any, receive: Any, send: Any) -> None:
    from airflow_provider_xws.ui.app import app

    await app(scope, receive, send)


def _icon(colour: str) -> str:
    """Three lines that meet a bar, and one that leaves it."""
    return "data:image/svg+xml," + quote(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" stroke="{colour}" stroke-width="2" '
        'stroke-linecap="round"><path d="M2 6h8M2 12h8M2 18h4M14 3v18M14 12h8"/></svg>'
    )


class BarriersPlugin(AirflowPlugin):
    name = "xws"

    @classmethod
    def on_load(cls, *args: Any, **kwargs: Any) -> None:
        """LocalExecutor's tasks are forks of the scheduler. So no launch has to spend a second importing the SDK."""
        if "scheduler" in sys.argv and "LocalExecutor" in conf.get("core", "executor"):
            import_module("databricks.sdk")

    if hasattr(AirflowPlugin, "external_views"):  # from Airflow 3.1
        fastapi_apps = [{"name": "Barriers", "url_prefix": "/xws", "app": page}]
        external_views = [
            {
                "name": "Barriers",
                "destination": "nav",
                "url_route": "barriers",
                "href": "xws/",  # relative, so that it holds under any base URL
                "icon": _icon("#7d8fae"),  # an image has one colour, whether its button is selected or not
                "icon_dark_mode": _icon("#c5cedd"),
            },
            *(
                {"name": "Barriers", "destination": screen, "url_route": f"{screen}_barriers", "href": f"xws/?{query}"}
                for screen, query in _TABS.items()
            ),
        ]
