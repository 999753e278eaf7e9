"""A barrier as an asset: no task waits, and each firing starts one DAG run."""

import logging
from collections.abc import Sequence
from typing import Unpack
from urllib.parse import quote

from airflow_provider_xws.compat import Asset, watched_asset
from airflow_provider_xws.core.arguments import BarrierArguments
from airflow_provider_xws.core.errors import ArgumentError
from airflow_provider_xws.core.spec import BarrierOptions, Upstream
from airflow_provider_xws.core.values import parse
from airflow_provider_xws.state import ASSET_GROUP, BARRIER_URI
from airflow_provider_xws.tasks import has_template
from airflow_provider_xws.triggers import JobCompletionWatcher

log = logging.getLogger(__name__)


def job_completion_asset(name: str, *, jobs: Sequence[Upstream], **options: Unpack[BarrierOptions]) -> Asset:
    """An asset that gets events while a firing is ready. `ClaimCompletionsOperator` takes the firing.

    The name identifies its stored state, so a new name is a new barrier.
    """
    given = {"jobs": jobs, **options}
    for argument, value in given.items():
        if argument in ("since", "until", "fail_on_mismatch"):
            raise ArgumentError(f"{argument}: an asset has no DAG run to apply it to; use JobCompletionSensor")
        if has_template(value):
            raise ArgumentError(f"{argument}: an asset has no DAG run to render a template for; give plain values")
    arguments = parse(BarrierArguments, given)
    for doubt in arguments.doubts():
        log.warning("Asset %r: %s", name, doubt)
    watcher = JobCompletionWatcher(asset_name=name, barrier=arguments.as_json())
    return watched_asset(name, BARRIER_URI + quote(name, safe=""), ASSET_GROUP, watcher)
