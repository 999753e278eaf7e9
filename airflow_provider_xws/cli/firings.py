"""Firings that no DAG run has taken yet, as `reset` and `status` show them."""

from collections.abc import Iterable

from airflow_provider_xws.core.model.firing import Completion, Firing
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import iso


def firing_text(firing: Firing) -> str:
    subject = f" for {one_line(firing.subject, 60)}" if firing.subject else ""
    parts = [runs_text(firing.completions), *(f"the {order.title}" for order in firing.orders)]
    return f"at {iso(firing.closed_ms)}{subject}: {', '.join(filter(None, parts))}"


def runs_text(completions: Iterable[Completion]) -> str:
    return ", ".join(f"run {c.run_id} of job {c.job_id}" for c in completions)
