"""Callbacks for `on_alert`. Each finds its address in an Airflow connection, whose host is the path of a file."""

import json
import os
import time
from pathlib import Path

from airflow_provider_xws.airflow_io.compat import BaseHook


def page(context, team="data"):
    alert = context["alert"]  # to read "barriers" first takes those of several barriers as one
    _append(BaseHook.get_connection("pager"), {"barriers": alert["barriers"], **alert, "team": team})


async def page_async(context):
    _append(await BaseHook.aget_connection("pager"), context["alert"])


def _append(connection, alert):
    with Path(connection.host).open("a") as file:
        file.write(json.dumps(alert | {"pid": os.getpid(), "at": time.time()}) + "\n")
