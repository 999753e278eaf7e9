"""`on_alert` on Airflow. When each alert goes is tested in tests/runtime, on a virtual clock."""

import asyncio
import json
import os
import time
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from airflow import DAG
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.utils.session import create_session

from airflow_provider_xws import (
    JobCompletionSensor,
    JobCompletionTrigger,
    job_completion_asset,
)
from airflow_provider_xws.airflow_io.callbacks import MAX_THREADS, CallbackHangsError, channel_of
from airflow_provider_xws.airflow_io.compat import AIRFLOW, BaseOperator
from airflow_provider_xws.exceptions import ArgumentError
from airflow_provider_xws.runtime import alerts
from airflow_provider_xws.triggers import JobCompletionWatcher
from tests.support import callbacks as ours
from tests.support.barriers import asset_dag
from tests.support.company import EU
from tests.support.log_capture import captured_log
from tests.support.mail import mail_server

TODAY = f"{datetime.now(UTC):%F}"
DAILY = {"jobs": [EU | {"date_from": "day"}], "period": "day", "timezone": "UTC", "due": "D+1 07:00"}
HOSTILE = "<!channel> @here <script> {{ 7*7 }} {% raw %}\r\nBcc: x@example.com"
SECRET = "hunter2"
ON_3_1 = pytest.mark.needs_airflow("3.1", reason="asset watchers and AsyncCallback")


@pytest.fixture
def company(company):
    """Today's run has failed, so today is at risk."""
    company.sales.name = HOSTILE
    company.sales.complete("DRIVER_ERROR", message=HOSTILE, parameters={"day": TODAY})
    company.advance(2)
    return company


def succeed(company):
    company.sales.complete(parameters={"day": TODAY})
    company.advance(2)


def async_callback(*arguments):
    from airflow.sdk.definitions.deadline import AsyncCallback

    return AsyncCallback(*arguments)


def waiting(on_alert, **options):
    """By default it checks once, on its worker, and times out."""
    with DAG("close", schedule=None) as dag:
        options = DAILY | {"poke_interval": 0.2, "timeout": 0, "retries": 0} | options
        JobCompletionSensor(task_id="wait", on_alert=on_alert, **options)
    return dag


def run_trigger(on_alert):
    """It reads once and times out, after a trip through JSON as in Airflow's database. Returns its log."""
    first = JobCompletionTrigger(**DAILY, for_date=TODAY, deadline=datetime.now(UTC), on_alert=on_alert)
    trigger = JobCompletionTrigger(**json.loads(json.dumps(first.serialize()[1])))

    async def outcome():
        return (await anext(trigger.run())).payload

    with captured_log() as log:
        event = asyncio.run(outcome())
    assert event["status"] == "timeout"
    return f"{log.getvalue()} {trigger!r} {event}"


def on_worker(run_dag, on_alert):
    return run_dag(waiting(on_alert, for_date=TODAY)).log


@pytest.fixture(params=["worker", "triggerer"])
def alert_through(request):
    return run_trigger if request.param == "triggerer" else partial(on_worker, request.getfixturevalue("run_dag"))


@pytest.mark.parametrize(
    ("on_alert", "said"),
    [
        (ours.page, "data at_risk"),
        (ours.page_async, "data at_risk"),
        (ours.beep, "beep"),
        (ours.Pager, "data at_risk"),
        (ours.LoudPager, "DATA AT_RISK"),
        (" tests.support.callbacks.page ", "data at_risk"),
        ("tests.support.callbacks:Pager", "data at_risk"),
        ((ours.page, {"team": "books"}), "books at_risk"),
        (["tests.support.callbacks.page_async", {"team": "{{ 7*7 }}"}], "{{ 7*7 }} at_risk"),
        ((ours.Pager, {"text": "{{ alert.periods[0] }}"}), TODAY),
    ],
)
def test_each_form_is_called_once(company, callbacks, on_alert, said):
    run_trigger(on_alert)
    assert callbacks.said() == [said]


@ON_3_1
def test_an_async_callback_runs_on_the_loop_and_a_plain_function_on_a_thread_of_its_own(company, callbacks):
    for on_alert in (
        async_callback(ours.Pager, {"text": "{{ alert.kind }}"}),
        async_callback(ours.page_async),
        ours.beep,
    ):
        run_trigger(on_alert)
    assert callbacks.calls == [("at_risk", "MainThread"), ("data at_risk", "MainThread"), ("beep", "xws-alert")]


@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"for_date": TODAY, "timeout": 3600},
        {"deferrable": False},
        {"deferrable": False, "mode": "reschedule", "poke_interval": 1},
        {"deferrable": False, "mode": "reschedule", "poke_interval": 1, "for_date": TODAY},
    ],
    ids=["deferred", "for_date, handed over", "poke", "reschedule", "for_date, reschedule"],
)
def test_a_sensor_alerts_once_in_each_mode_and_still_fires(run_dag, company, callbacks, mode):
    callbacks.then.append(partial(company.sales.complete, end=timedelta(seconds=1), parameters={"day": TODAY}))
    result = run_dag(waiting(ours.keep, **{"timeout": 60} | mode))

    [alert] = callbacks.said()
    assert (result.xcom("wait", "period"), result.tries("wait")) == (TODAY, 1)
    assert (alert["kind"], alert["periods"], alert["test"]) == ("at_risk", [TODAY], False)
    assert [(job["job_id"], job["cause"]) for job in alert["jobs"]] == [("11", "mismatch")]


def test_a_later_dag_run_does_not_repeat_an_alert(run_dag, company, callbacks):
    for _ in range(2):
        run_dag(waiting(ours.keep))
    [alert] = callbacks.said()
    assert alert["barrier"] == "close/wait"
    assert alert["url"].endswith("/xws/barrier?name=close%2Fwait" if AIRFLOW >= (3, 1) else "/dags/close")


def test_a_mapped_sensor_takes_it_from_default_args(run_dag, company, callbacks):
    with DAG("close", schedule=None, default_args={"on_alert": (ours.Pager, {"text": "{{ alert.barrier }}"})}) as dag:
        JobCompletionSensor.partial(task_id="wait", timeout=0, retries=0, **DAILY).expand(for_date=[TODAY])
    run_dag(dag)
    assert callbacks.said() == ["close/wait[0]"]


def test_a_sensor_with_no_period_is_blocked_before_it_fails(run_dag, company, callbacks):
    dag = waiting(ours.page, jobs=[EU | {"job_id": 404}], period=None, timezone=None, due=None, timeout=60)
    assert run_dag(dag).states == {"wait": "failed"}
    assert callbacks.said() == ["data blocked"]


@ON_3_1
def test_an_assets_watcher_alerts_and_still_rings(run_dag, company, callbacks):
    """`dag.test()` runs no watchers, so a task defers to this one."""
    from airflow.models.trigger import Trigger

    asset_dag("books", **DAILY, on_alert=async_callback(ours.Pager, {"text": "{{ dag.dag_id }} {{ alert.title }}"}))
    with create_session() as session:
        watcher = JobCompletionWatcher(**session.query(Trigger).one().kwargs)

    class Watch(BaseOperator):
        def execute(self, context, event=None):
            return event or self.defer(trigger=watcher, method_name="execute")

    def give_store(trigger):
        async def first_ring():
            async with aclosing(type(trigger).run(trigger)) as events:
                event = await anext(events)
            yield event

        stored, trigger.run = {}, first_ring
        trigger.asset_state_store = SimpleNamespace(get=stored.get, set=stored.__setitem__)

    with DAG("close", schedule=None) as dag:
        Watch(task_id="watch")
    callbacks.then.append(partial(succeed, company))
    assert run_dag(dag, on_defer=give_store).xcom("watch")["period"] == TODAY
    assert [text.split(".")[0] for text in callbacks.said()] == [f"books inputs: {TODAY} is at risk"]


@pytest.mark.parametrize("mode", [{}, {"timeout": 60}], ids=["on the worker", "deferred"])
def test_a_template_has_the_dags_id_and_variables(run_dag, company, callbacks, monkeypatch, mode):
    monkeypatch.setenv("AIRFLOW_VAR_TEAM", "books")
    monkeypatch.setenv("AIRFLOW_VAR_ROTA", '{"night": "Ann"}')
    text = "{{ dag.dag_id }} {{ var.value.team }} {{ var.json.rota.night }} {{ var.value.get('no', 'none') }}"
    callbacks.then.append(partial(company.sales.complete, end=timedelta(seconds=1), parameters={"day": TODAY}))
    run_dag(waiting((ours.Pager, {"text": text}), **mode))
    assert callbacks.said() == ["close books Ann none"]


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "{{ alert.titel }}"},
        {"text": "{{ var.value.missing }}"},
        {"text": "{{ alert.text"},
        {"text": "See below", "blocks": [{"type": "header", "text": {"type": "plain_text", "text": "{{ ds }}"}}]},
    ],
    ids=["misspelt", "no such Variable", "malformed", "in a block"],
)
def test_a_template_that_fails_still_sends_the_alerts_text(company, slack, fields):
    log = run_trigger((SlackWebhookNotifier, fields))
    [text] = slack.texts
    assert all(words in text for words in (f"{TODAY} is at risk", "DRIVER_ERROR"))
    assert not json.loads(slack.requests[-1].body).get("blocks")
    assert "A template of on_alert failed" in log


def test_a_mail_whose_templates_fail_has_the_title_and_the_text(company, monkeypatch, alert_through):
    fields = {"to": "{{ 'ops' }}@example.com", "subject": "{{ ti.task_id }}", "html_content": "{{ ds }}"}
    monkeypatch.setattr("socket.getfqdn", lambda *_: "worker.example")
    with mail_server() as mail:
        monkeypatch.setenv("AIRFLOW_CONN_SMTP_DEFAULT", json.dumps(mail.connection))
        alert_through((SmtpNotifier, fields | {"from_email": "airflow@example.com"}))
    [message] = mail.messages
    assert (message["To"], message["Subject"].endswith("07:00 UTC.")) == ("ops@example.com", True)
    assert "DRIVER_ERROR" in message.get_body().get_content()


def test_the_slack_notifier_posts_text_that_mentions_nobody(company, slack, alert_through):
    log = alert_through((SlackWebhookNotifier, {"text": "{{ alert.text }}"}))
    [text] = slack.texts
    assert f"{TODAY} is at risk" in text
    assert all(words in text for words in ("DRIVER_ERROR", "!channel", "7*7", company.eu.url))
    assert not any(danger in text for danger in ("<", "@here", "{{", "{%"))
    assert "could not be delivered" not in log


def test_a_refusal_by_slack_is_a_failed_delivery(company, slack, alert_through):
    slack.refuse()
    log = alert_through((SlackWebhookNotifier, {"text": "{{ alert.text }}"}))
    assert "could not be delivered" in log
    assert "no_service" in log


def test_the_smtp_notifier_sends_text_that_adds_no_header_and_no_tag(company, monkeypatch, alert_through):
    fields = {"to": "ops@example.com", "subject": "{{ alert.jobs[0].text }}", "html_content": "{{ alert.text }}"}
    monkeypatch.setattr("socket.getfqdn", lambda *_: "worker.example")  # a mail client asks DNS for its own name
    with mail_server() as mail:
        monkeypatch.setenv("AIRFLOW_CONN_SMTP_DEFAULT", json.dumps(mail.connection))
        alert_through((SmtpNotifier, fields | {"from_email": "airflow@example.com"}))
    [message] = mail.messages
    body = message.get_body().get_content()
    assert (message["To"], message["Bcc"]) == ("ops@example.com", None)
    assert all(words in said for words in ("Bcc: x@", "7*7") for said in (message["Subject"], body))
    assert "<" not in body


@pytest.mark.parametrize(
    ("on_alert", "why"),
    [
        ("no_such_package.page", "ModuleNotFoundError"),
        ("tests.support.no_such_module.page", "No module named 'tests.support.no_such_module'"),
        ("tests.support.callbacks.no_such_function", "AttributeError"),
        ((ours.page, {"tema": "books"}), "unexpected keyword argument 'tema'"),
        ((SlackWebhookNotifier, {"slack_webhook_conn_id": "{{ ti.task_id }}", "text": ""}), "'ti' is undefined"),
        (ours.NoNotifier, "derive it from Airflow's BaseNotifier"),
        (ours.leave, "SystemExit"),
        (ours.leave_async, "SystemExit"),
        ((ours.blurt, {"api_key": SECRET}), "PermissionError. Try `xws check --alert`. refused *** at ..."),
    ],
)
def test_a_callback_that_cannot_work_is_a_failed_delivery(company, on_alert, why):
    log = run_trigger(on_alert)
    assert "could not be delivered" in log
    assert why in log
    assert SECRET not in log


def test_a_failed_delivery_shows_in_xws_status_and_a_secret_in_no_xcom(run_dag, company, xws):
    result = run_dag(waiting((ours.blurt, {"api_key": SECRET})))
    assert "it raised PermissionError" in result.xcom("wait", "xws_report")["report"]["alert_failure"]
    assert "'api_key' looks like a secret" in result.log
    shown = xws("status", "close/wait").out
    assert "could not be delivered" in shown
    assert (
        SECRET not in f"{result.log} {shown} {result.xcom('wait', 'xws_barrier')} {result.xcom('wait', 'xws_report')}"
    )


def test_a_function_that_hangs_does_not_keep_a_sensor_from_firing(run_dag, company, callbacks, monkeypatch):
    monkeypatch.setattr(alerts, "WORKER_PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr(alerts, "TRIGGER_PATIENCE_MS", 300)
    began = time.monotonic()
    result = run_dag(waiting(ours.hang, timeout=60), on_defer=lambda _: succeed(company))
    assert (result.state, set(callbacks.said())) == ("success", {"hanging"})
    assert "it took too long" in result.log
    assert time.monotonic() - began < 60, "it waited for the callback"


def test_calls_that_hang_take_only_so_many_threads_however_many_checks_make_them(callbacks):
    def send(name):
        channel = channel_of(
            {"path": f"{ours.__name__}.{name}", "kwargs": {}}, "close/wait", "close", on_triggerer=False
        )
        asyncio.run(asyncio.wait_for(channel.send({}), 0.02 if name.startswith("hang") else 30))

    for _ in range(MAX_THREADS):
        with pytest.raises(TimeoutError):
            send("hang")
    with pytest.raises(CallbackHangsError):
        send("hang")
    send("beep")
    assert callbacks.said().count("beep") == 1


def in_a_dag_file():
    names = {"__name__": "unusual_prefix_0123_close"}
    exec("def page(context): ...", names)
    return names["page"]


def nested():
    def page(context): ...

    return page


@pytest.mark.parametrize(
    "make",
    [waiting, pytest.param(lambda c: job_completion_asset("a", **DAILY, on_alert=c), marks=ON_3_1)],
    ids=["sensor", "asset"],
)
@pytest.mark.parametrize(
    ("on_alert", "advice"),
    [
        (ours.Pager(text=SECRET), "write (Pager, {...its arguments...})"),
        (partial(ours.page, team=SECRET), "write (the_function, {...its arguments...})"),
        (lambda context: SECRET, "cannot import a lambda; move it to the top level"),
        (in_a_dag_file(), "cannot import page from where it is defined; move it"),
        (nested(), "cannot import page from where it is defined; move it"),
        (f"https://hooks.example/{SECRET}", "not a dotted path"),
        (f"Ops <ops@example.{SECRET}>", "not a dotted path"),
        ("", "not a dotted path"),
        ([ours.page, ours.beep], "for several, write one that calls each"),
        ({"path": "a.b", "kwargs": SECRET}, "cannot import a dict object"),
        ((ours.page, {"context": SECRET}), "brings its own `context`"),
        ((ours.page, {"team": SECRET.encode()}), "a bytes cannot be sent as JSON"),
        ((ours.page, {"team": SECRET * 3000}), "over 20,000 characters"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_a_triggerer_could_not_call_is_refused_as_the_dag_is_parsed(make, on_alert, advice):
    with pytest.raises(ArgumentError, match=r"^on_alert: ") as refusal:
        make(on_alert)
    assert advice in str(refusal.value)
    assert SECRET not in str(refusal.value)


@pytest.mark.needs_airflow("3.2", reason="SyncCallback")
def test_a_sync_callback_is_taken_but_not_its_executor(company, callbacks):
    from airflow.sdk.definitions.callback import SyncCallback

    run_trigger(SyncCallback(ours.page))
    assert callbacks.said() == ["data at_risk"]
    with pytest.raises(ArgumentError, match="drop `executor`"):
        waiting(SyncCallback(ours.page, executor="celery"))


@pytest.mark.needs_airflow("3.0", reason="on Airflow 2 a triggerer has the DAGs folder on its path")
@pytest.mark.parametrize("file", ["beside_dags.py", "beside_dags/alerts.py"])
def test_a_module_in_the_dags_folder_is_refused_unless_that_is_on_pythonpath(monkeypatch, tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("def page(context): ...")
    monkeypatch.setenv("AIRFLOW__CORE__DAGS_FOLDER", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    path = file.removesuffix("py").replace("/", ".") + "page"
    with pytest.raises(ArgumentError, match="cannot import 'beside_dags' from the DAGs folder; move it"):
        waiting(path)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/", prepend=os.pathsep)
    assert waiting(path).get_task("wait").known_arguments().on_alert["path"] == path


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ alert.title[:10] }}", ["2 barriers"]),
        ("{{ alert.barriers | length }} {{ alert.barrier }} {{ dag.dag_id }}", ["2 close/wait close"]),
        ("{{ alert.title[:6] }} {{ alert.barrier }}", ["close/ close/wait", "report report/wait"]),
        ("{{ alert.get('barrier') }} {{ alert.parts | length }}", ["close/wait 1", "report/wait 1"]),
        ("{{ '{barrier} is {kind}'.format(**alert) }}", ["close/wait is at_risk", "report/wait is at_risk"]),
        ("{{ (alert | tojson).count('2 barriers') }}", ["0", "0"]),
        ("{{ alert.title[:6] }} #{{ dag.dag_id }}", ["close/ #close", "report #report"]),
    ],
)
def test_a_template_about_one_barrier_or_dag_is_not_given_the_alerts_of_others(company, callbacks, template, said):
    async def outcome(dag_id):
        deadline, on_alert = datetime.now(UTC), (ours.Pager, {"text": template})
        trigger = JobCompletionTrigger(**DAILY, for_date=TODAY, deadline=deadline, on_alert=on_alert)
        trigger.task_instance = SimpleNamespace(dag_id=dag_id, task_id="wait", run_id="run", map_index=-1)
        return await anext(trigger.run())

    async def both():
        await asyncio.gather(outcome("report"), outcome("close"))

    asyncio.run(both())
    assert callbacks.said() == said
