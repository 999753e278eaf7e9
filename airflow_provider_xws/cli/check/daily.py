"""Whether a barrier pairs daily jobs by the order of their runs, where one missed run puts them a day apart."""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from airflow_provider_xws.cli.subjects import BarrierTask
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.times import HOUR

ADVICE = (
    "Its jobs run daily, and it pairs their runs in the order in which they end. After one failed or extra run it can "
    "pair one day's run with another day's, for good. Give period='day' and your timezone, give each job that has a "
    "date parameter a date_from, and give the launch a period_parameter."
)
FEWEST_RUNS = 3
# Quartz: one second, minute and hour; any day of the month; any month; every day of the week, or several.
_DAILY = re.compile(r"\d+ \d+ \d+ (\*|\?|[1*]/1) (\*|1/1) (\*|\?|\w+-\w+|\w+(,\w+){3,})( \*)?")


def pairs_by_order(waiter: BarrierTask) -> bool:
    barrier = waiter.arguments.barrier()
    has_max_age = any(target.filter.max_age_ms for target in barrier.targets)
    return barrier.joins and not (waiter.has_window or barrier.has_groups or has_max_age)


def is_daily_schedule(quartz: str) -> bool:
    return _DAILY.fullmatch(" ".join(quartz.split())) is not None


def are_daily(runs: Sequence[Run]) -> bool:
    """By the usual gap, which a weekend or a rerun does not move."""
    gaps_ms = [later - earlier for earlier, later in pairwise(sorted(run.start_ms for run in runs))]
    return len(runs) >= FEWEST_RUNS and 20 * HOUR <= median(gaps_ms) <= 28 * HOUR
