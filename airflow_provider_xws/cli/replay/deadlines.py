"""The earliest `due` that a share of past periods would have met."""

import math
from bisect import bisect_left
from collections.abc import Mapping

from airflow_provider_xws.core.calendar.due import MAX_DAYS, Due
from airflow_provider_xws.core.calendar.periods import Period
from airflow_provider_xws.core.model.barrier import PeriodRules
from airflow_provider_xws.core.times import DAY, MINUTE, SECOND

_MINUTES_A_DAY = DAY // MINUTE


def due_met_by(percent: int, rules: PeriodRules, complete_ms: Mapping[Period, int | None]) -> Due | None:
    """To the minute, in the form of the barrier's own. None if too many of the periods were never complete."""

    def is_met(minutes: int) -> bool:
        trial = rules._replace(due=_due_after(rules, minutes))
        met = sum(ms is not None and ms <= (trial.due_ms(period) or 0) for period, ms in complete_ms.items())
        return met >= math.ceil(percent * len(complete_ms) / 100)

    choices = range(MAX_DAYS * _MINUTES_A_DAY + 1)
    minutes = bisect_left(choices, True, key=is_met)
    return _due_after(rules, minutes) if complete_ms and minutes in choices else None


def as_argument(due: Due) -> str:
    """As one would write it in the DAG."""
    return f'due="{due}"' if isinstance(due, str) else f"due=timedelta(minutes={round(due * SECOND / MINUTE)})"


def _due_after(rules: PeriodRules, minutes: int) -> Due:
    if rules.unit == "hour" or isinstance(rules.due, int | float):
        return minutes * MINUTE / SECOND
    days, rest = divmod(minutes, _MINUTES_A_DAY)
    return f"{(rules.due or 'D')[0]}+{days} {rest // 60:02}:{rest % 60:02}"
