"""Templates, in which all that is passed stays text, and the addresses that they link to."""

from collections.abc import Mapping
from typing import get_args
from urllib.parse import quote, urlencode

from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.core.explain.advice import CAUSES, next_step
from airflow_provider_xws.core.explain.results import failure_step, failure_text, title_of
from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import span_text
from airflow_provider_xws.core.view.receipts import job_id_in
from airflow_provider_xws.ui.timeline import outcome

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; style-src-attr 'unsafe-inline'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",  # under a stricter one, a browser would send its own form's Origin as "null"
}


def render(template: str, status_code: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status_code, _HEADERS)


def url(path: str, **query: object) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}".removesuffix("?")


def _entry_url(path: str, entry: Entry, view: Mapping[str, object] | None = None, **changes: object) -> str:
    run = {"past_run" if entry.is_past else "run": entry.sensor and entry.sensor.run_id}
    return url(path, name=entry.name, **{**run, **(view or {}), **changes})


def _airflow_url(dag_id: str, run_id: str = "", task_id: str = "", map_index: int = -1) -> str:
    parts = {"dags": dag_id, "runs": run_id, "tasks": task_id, "mapped": str(map_index) if map_index >= 0 else ""}
    return ".." + "".join(f"/{kind}/{quote(part, safe='')}" for kind, part in parts.items() if part)


_templates = Environment(
    loader=PackageLoader("airflow_provider_xws.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"url": url, "entry_url": _entry_url, "airflow_url": _airflow_url}
_templates.globals |= {"CAUSES": CAUSES, "TROUBLES": get_args(TroubleKind)}
_templates.filters |= {"span": span_text, "outcome": outcome, "next_step": next_step, "one_line": one_line}
_templates.filters |= {"title_of": title_of, "failure_text": failure_text, "failure_step": failure_step}
_templates.filters |= {"job_id_in": job_id_in}
# A run's address is the workspace's to choose, and must not be a script.
_templates.tests["web_address"] = lambda text: text.startswith(("https://", "http://"))
