"""A barrier as an asset: no task waits, and each firing starts one DAG run."""

import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from airflow_provider_xws.airflow_io.compat import Asset, watched_asset
from airflow_provider_xws.airflow_io.state_assets import ASSET_GROUP, BARRIER_URI
from airflow_provider_xws.airflow_io.tasks import has_template, importable_callback, loading_module
from airflow_provider_xws.core.arguments.barrier import WINDOW_ARGUMENTS, BarrierArguments, Upstream
from airflow_provider_xws.core.arguments.periods import refuse_doubtful_calendar
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.triggers import JobCompletionWatcher

log = logging.getLogger(__name__)


def job_completion_asset(name: str, *, jobs: Sequence[Upstream], queue: str | None = None, **options: Any) -> Asset:
    """An asset that gets events while a firing is ready. `ClaimCompletionsOperator` takes the firing.

    Needs Airflow 3.1 or later. No argument is templated.

    :param name: identifies the stored state, so a new name is a new barrier.
    :param jobs: the 1 to 100 upstream jobs to wait for.
    :param queue: the triggerer queue that runs the watcher. Needs Airflow 3.4.
    :param options: as for `JobCompletionSensor`: if_status, workspaces, poke_interval, on_backlog, lookback, run_as,
        require_same_metastore, require, match_parameters, max_age, group_by, ignore_codes, stuck_after, on_alert,
        period, timezone, days, holidays, workdays, week_start, year_start, not_before, due, on_rerun, finish_by and
        in_order.
    """
    on_alert = importable_callback(options.pop("on_alert", None))  # its templates are for the notifier
    given = {"jobs": jobs, **options}
    for argument, value in given.items():
        if argument in (*WINDOW_ARGUMENTS, "fail_on_mismatch"):
            raise ArgumentError(f"{argument}: an asset has no DAG run to apply it to; use JobCompletionSensor")
        if has_template(value):
            raise ArgumentError(f"{argument}: an asset has no DAG run to render a template for; give plain values")
    arguments = parse(BarrierArguments, given | {"on_alert": on_alert})
    refuse_doubtful_calendar(given, arguments.jobs)
    for doubt in arguments.doubts():
        log.warning("Asset %r: %s", name, doubt)
    watcher = JobCompletionWatcher(asset_name=name, barrier=arguments.as_json(), queue=queue, file=loading_module())
    return watched_asset(name, BARRIER_URI + quote(name, safe=""), ASSET_GROUP, watcher)
