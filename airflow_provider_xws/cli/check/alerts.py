"""Whether each barrier's `on_alert` can be imported and built. With `--alert` it is called, as a triggerer would."""

import asyncio
import time
from collections.abc import Callable, Sequence

from airflow_provider_xws.airflow_io.callbacks import built, channel_of
from airflow_provider_xws.airflow_io.compat import redacted
from airflow_provider_xws.airflow_io.connections import outside_any_task
from airflow_provider_xws.cli.check.findings import Finding, Result
from airflow_provider_xws.cli.subjects import Waiter
from airflow_provider_xws.core.callback import without_secrets
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.runtime.alerts import CALLBACK_SECONDS


def check_alerts(waiters: Sequence[Waiter], tell: Callable[[str], None], *, sends: bool) -> list[Finding]:
    findings = []
    for waiter in waiters:
        tell(f"Trying the on_alert of {waiter.name}")
        with outside_any_task():
            result, detail = _try(waiter, sends)
        if result == "ok" and waiter.arguments.period and waiter.arguments.due is None:
            detail += " With no `due`, it never sends `late` or `at_risk`."
        findings.append(Finding(result, waiter.name, "on_alert", detail))
    return findings


def _try(waiter: Waiter, sends: bool) -> tuple[Result, str]:
    on_alert = waiter.arguments.on_alert
    assert on_alert is not None
    path, channel = on_alert["path"], channel_of(on_alert, str(waiter.name), waiter.name.dag_id, on_triggerer=True)
    test = channel.words.test("stuck" if waiter.arguments.due is None else "late", round(time.time() * SECOND))
    alert = channel.words.context(test, is_test=True)

    failure = "cannot be imported and built with its arguments"
    try:
        built(path, on_alert["kwargs"], alert, on_triggerer=True)
        if not sends:
            return "ok", f"{path} can be imported and built here. To send a test alert, add --alert."
        failure = "did not deliver the test alert"
        asyncio.run(asyncio.wait_for(channel.send(alert), CALLBACK_SECONDS))
    except Exception as error:
        why = without_secrets(redacted(str(error)), channel.secrets)
        why = "It took too long." if isinstance(error, TimeoutError) and not why else f"{type(error).__name__}: {why}"
        return "failed", f"{path} {failure}. {why}"
    return "ok", f"{path} took a test alert. See that it has arrived."
