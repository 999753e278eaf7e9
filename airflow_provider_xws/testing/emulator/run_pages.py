"""What a browser shows at a `run_page_url`. That names its run after a "#", so all runs come in one document."""

from __future__ import annotations

from datetime import UTC, datetime
from html import escape
from typing import TYPE_CHECKING

from .messages import Reply
from .runs import Run

if TYPE_CHECKING:
    from .workspace import Workspace

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Emulated workspace</title><style>
:root { color-scheme: light dark; font: 15px/1.6 system-ui, sans-serif; }
body { max-width: 40em; margin: 3em auto; padding: 0 1em; overflow-wrap: anywhere; }
th { padding-right: 2em; text-align: left; font-weight: 400; opacity: 0.7; white-space: nowrap; }
section:not(:has(:target)), section:has(:target) ~ footer { display: none; }
</style>"""


def run_pages(workspace: Workspace) -> Reply:
    sections = "".join(_section(run) for run in workspace.runs.values() if run.exists)
    page = (
        f"{_HEAD}<p>Workspace {workspace.workspace_id}, in the emulator of airflow-provider-xws</p>"
        f"{sections}<footer>This address names no run that the workspace has.</footer>"
    )
    return Reply(200, {"Content-Type": "text/html; charset=utf-8"}, page.encode(errors="replace"))


def _section(run: Run) -> str:
    facts = [
        ("Job", run.job.job_id),
        ("State", run.code or run.state),
        ("Message", run.status.message),
        ("Started", _time(run.start_ms)),
        ("Ended", run.end_ms and _time(run.end_ms)),
        *run.parameters.items(),
    ]
    rows = "".join(f"<tr><th>{escape(name)}<td>{escape(str(value))}" for name, value in facts if value)
    run_ids = [run.run_id, *(task.id for task in run.tasks)]
    anchors = "".join(f'<a id="job/{run.job.job_id}/run/{run_id}"></a>' for run_id in run_ids)
    return f"<section>{anchors}<h1>{escape(run.job.name)}, run {run.run_id}</h1><table>{rows}</table></section>"


def _time(moment_ms: int) -> str:
    return f"{datetime.fromtimestamp(moment_ms / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
