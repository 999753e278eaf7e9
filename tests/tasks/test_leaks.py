"""The secrets that a job's errors quote go no further. All of them are made up."""

import json
import os
from datetime import UTC, datetime, timedelta
from secrets import token_hex
from urllib.parse import urlsplit

import pytest

from airflow_provider_xws.airflow_io.compat import AIRFLOW
from airflow_provider_xws.testing.emulator.messages import json_reply
from tests.jobs_api.servers import Site
from tests.jobs_api.test_secrets import everything_in, leaked
from tests.support import callbacks as ours
from tests.support.barriers import sensor_dag
from tests.support.company import EU
from tests.tasks.test_launch import alone
from tests.ui.conftest import get  # noqa: F401
from tests.ui.pages import text

TODAY = f"{datetime.now(UTC):%F}"
DAILY = {"jobs": [EU | {"date_from": "day"}], "period": "day", "timezone": "UTC", "due": "D+1 07:00"}
STUCK = {"jobs": [EU], "since": timedelta(hours=1), "stuck_after": 0.001, "timeout": 2, "poke_interval": 0.3}
# Not literals, since the database holds this file's source.
PASSWORD, TOKEN, SHAPELESS = SECRETS = token_hex(8), f"dapi{token_hex(16)}", token_hex(8)
MESSAGE = f"No route to jdbc:mysql://db/x?password={PASSWORD}&ssl=1 with {TOKEN} or {SHAPELESS}"
MASKED = "No route to jdbc:mysql://db/x?password=***&ssl=1 with *** or ***"


@pytest.fixture
def company(company, run_dag):
    """Airflow knows one secret, which has no shape to tell it by."""
    if AIRFLOW >= (3, 1):
        from airflow.sdk.log import mask_secret
    elif AIRFLOW >= (3, 0):
        from airflow.sdk.execution_time.secrets_masker import mask_secret
    else:
        from airflow.utils.log.secrets_masker import mask_secret
    mask_secret(SHAPELESS)
    return company


@pytest.fixture
def refuse(company, monkeypatch):
    """Puts a gateway before a workspace, which refuses one path with the message."""
    sites = []

    def refuse(conn_id, path, status):
        workspace = getattr(company, conn_id)
        refusal = json_reply({"error_code": "DENIED", "message": MESSAGE}, status)
        sites.append(Site(lambda request: refusal if path in request.path else workspace.handle(request)))
        name = f"AIRFLOW_CONN_{conn_id.upper()}"
        connection = json.loads(os.environ[name]) | {"port": urlsplit(sites[-1].url).port}
        monkeypatch.setenv(name, json.dumps(connection))

    yield refuse
    for site in sites:
        site.close()


@pytest.mark.parametrize("options", [DAILY, STUCK], ids=["period", "plain"])
def test_a_runs_message_is_in_no_alert_and_is_masked_elsewhere(run_dag, company, callbacks, xws, request, options):
    run = company.sales.complete("DRIVER_ERROR", message=MESSAGE, parameters={"day": TODAY})
    company.advance(2)
    result = run_dag(sensor_dag(on_alert=ours.keep, **options))

    places = {
        "log": result.log,
        "XCom": str(result.xcom("wait", "xws_report")),
        "status": " ".join(xws("status", "close/wait").out.split()),
        "status --json": xws("status", "--json").out,
    }
    if AIRFLOW >= (3, 1):
        page = request.getfixturevalue("get")
        places["page"] = text(page("/")) + text(page("/barrier", name="close/wait", period=TODAY))
    [alert] = callbacks.said()
    everywhere = places | {"alert": str(alert), "database": everything_in(result)}
    assert [place for place, shown in everywhere.items() if leaked(SECRETS, shown)] == []
    assert [place for place, shown in places.items() if MASKED not in shown] == []
    assert "No route" not in str(alert)
    assert "DRIVER_ERROR" in alert["text"]
    assert alert["jobs"][0]["url"] in alert["text"]
    assert str(run.run_id) in alert["jobs"][0]["url"]


def test_a_launched_runs_message_and_its_tasks_errors_are_masked_before_they_are_cut(run_dag, company):
    job = company.finance.job(98, tasks=["load", "post"])

    def fail(_trigger):
        [run] = job.launched
        run.finish_task("load", "RUN_EXECUTION_ERROR", error=MESSAGE)
        run.finish_task("post", "RUN_EXECUTION_ERROR", error=f"{'x' * 280} {TOKEN}")
        run.finish("RUN_EXECUTION_ERROR", message=f"{'x' * 480} {TOKEN}")

    result = run_dag(alone(job_id=98), on_defer=fail)
    assert leaked(SECRETS, everything_in(result)) == []
    assert MASKED in str(result.error("launch"))


def test_a_refused_read_is_masked_and_its_alert_has_only_the_code(run_dag, refuse, callbacks):
    refuse("eu", "jobs/get", 403)
    result = run_dag(sensor_dag(jobs=[EU], on_alert=ours.keep, timeout=60))
    [alert] = callbacks.said()
    assert leaked(SECRETS, everything_in(result)) == []
    assert MASKED in str(result.error("wait"))
    assert "(HTTP 403 DENIED). " in alert["text"]
    assert "No route" not in str(alert)


def test_a_refused_launch_is_masked(run_dag, refuse):
    refuse("finance", "run-now", 400)
    result = run_dag(alone())
    assert leaked(SECRETS, everything_in(result)) == []
    assert MASKED in str(result.error("launch"))


def test_a_parameter_that_does_not_match_is_shown_without_its_password(run_dag, company):
    company.sales.complete(parameters={"source": f"mysql://etl:{PASSWORD}@db"})
    company.advance(2)
    result = run_dag(sensor_dag(jobs=[EU], since=timedelta(hours=1), match_parameters={"source": "lake"}))
    assert leaked(SECRETS, everything_in(result)) == []
    assert "source=mysql://etl:***@db" in result.log
