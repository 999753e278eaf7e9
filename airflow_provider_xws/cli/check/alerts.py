"""Whether each barrier's `on_alert` can be imported and built. With `--alert` it is called, as a triggerer would."""

import asyncio
import re
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import get_args

from jinja2 import UndefinedError

from airflow_provider_xws.airflow_io.callbacks import built, channel_of
from airflow_provider_xws.airflow_io.compat import redacted
from airflow_provider_xws.airflow_io.connections import outside_any_task
from airflow_provider_xws.cli.check.findings import Finding, Result
from airflow_provider_xws.cli.subjects import BarrierTask
from airflow_provider_xws.core.arguments.callback import without_secrets
from airflow_provider_xws.core.calendar.periods import period_at
from airflow_provider_xws.core.stored.records import AlertKind
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.runtime.alerts import CALLBACK_SECONDS

_NAMES = ". Correct the template: it can use `alert`, `dag.dag_id`, and Variables that exist through `var`."
_READS_VARIABLES = re.compile(r"\{[{%].*\bvar\b")


def check_alerts(
    waiters: Sequence[BarrierTask], tell: Callable[[str], None], *, sends: bool, is_offline: bool
) -> list[Finding]:
    findings = []
    for waiter in waiters:
        if is_offline and _READS_VARIABLES.search(str(waiter.arguments.on_alert)):
            why = "its templates read Variables. To try them, leave out --offline."
            findings.append(Finding("unchecked", waiter.name, "on_alert", why))
            continue
        tell(f"Trying the on_alert of {waiter.name}")
        with outside_any_task():
            result, detail = _try(waiter, sends)
        if result == "ok" and waiter.arguments.period and waiter.arguments.due is None:
            detail += " With no `due`, it never sends `late`"
            detail += " or `at_risk`." if waiter.arguments.finish_by is None else "."
        findings.append(Finding(result, waiter.name, "on_alert", detail))
    return findings


def _try(waiter: BarrierTask, sends: bool) -> tuple[Result, str]:
    on_alert = waiter.arguments.on_alert
    assert on_alert is not None
    dag_id = waiter.name.dag_id if waiter.knows_dag else None
    path, channel = on_alert["path"], channel_of(on_alert, str(waiter.name), dag_id, on_triggerer=True)
    now_ms = round(time.time() * SECOND)
    test = channel.words.test("stuck" if waiter.arguments.due is None else "late", now_ms, _period(waiter, now_ms))
    alert = channel.words.context(test, is_test=True)

    failure = "cannot be imported and built with its arguments"
    try:
        # A template may have a branch for each kind, and one for tests.
        for each in (alert, *(channel.words.context(test._replace(kind=kind)) for kind in get_args(AlertKind))):
            built(path, deepcopy(on_alert["kwargs"]), each, dag_id, on_triggerer=True, strict=True)
        if not sends:
            return "ok", f"{path} can be imported and built here. To send a test alert, add --alert."
        failure = "did not deliver the test alert"
        asyncio.run(asyncio.wait_for(channel.send(alert), CALLBACK_SECONDS))
    except Exception as error:
        why = without_secrets(redacted(str(error)), channel.secrets)
        why = "It took too long." if isinstance(error, TimeoutError) and not why else f"{type(error).__name__}: {why}"
        return "failed", f"{path} {failure}. {why}" + (_NAMES if isinstance(error, UndefinedError) else "")
    return "ok", f"{path} took a test alert. See that it has arrived."


def _period(waiter: BarrierTask, now_ms: int) -> str:
    rules = waiter.arguments.barrier().periods
    return period_at(rules.zone, rules.unit, now_ms).label if rules else ""
