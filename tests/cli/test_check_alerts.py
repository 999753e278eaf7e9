"""`xws check` of a barrier with `on_alert`."""

import json

import pytest

SLACK = "('airflow.providers.slack.notifications.slack_webhook.SlackWebhookNotifier', {'text': '{{ alert.text }}'})"
OURS = "tests.support.callbacks"


def check(xws, scene, on_alert, *flags):
    outcome = xws("check", scene.dag_file(f"jobs=JOBS, on_alert={on_alert}"), "--json", *flags)
    assert "hunter2" not in outcome.out + outcome.err
    [finding] = [each for each in outcome.json if each["subject"] == "on_alert"]
    return outcome.code, finding["result"], finding["detail"]


def test_it_sends_nothing_unless_asked_and_then_one_test_alert(xws, scene, slack):
    code, result, detail = check(xws, scene, SLACK)
    assert (code, result, slack.texts) == (0, "ok", [])
    assert "add --alert" in detail

    assert check(xws, scene, SLACK, "--alert")[:2] == (0, "ok")
    [text] = slack.texts
    assert text.startswith("close/wait: TEST of on_alert.")


@pytest.mark.parametrize(("due", "is_told"), [("", True), (", due='18:00'", False)])
def test_it_says_that_a_period_with_no_due_is_never_late(xws, scene, due, is_told):
    _, result, detail = check(xws, scene, f"'{OURS}.keep', period='day', timezone='UTC'{due}")
    assert (result, "never sends `late`" in detail) == ("ok", is_told)


def test_the_test_alert_is_marked_and_goes_even_if_a_job_is_missing(xws, scene, callbacks):
    scene.eu_sales.delete()
    assert check(xws, scene, f"'{OURS}.keep'", "--alert")[:2] == (1, "ok")
    assert [(alert["test"], alert["barrier"]) for alert in callbacks.said()] == [(True, "close/wait")]


def test_it_finds_a_connection_in_airflows_database(xws, scene, slack, run_dag, monkeypatch):
    from airflow.models.connection import Connection
    from airflow.utils.session import create_session

    with create_session() as session:
        session.add(Connection("stored", "slackwebhook", password=f"{slack.url}/stored"))
    on_alert = SLACK.replace("{'text'", "{'slack_webhook_conn_id': 'stored', 'text'")
    assert check(xws, scene, on_alert, "--alert")[:2] == (0, "ok")
    assert slack.paths() == ["/stored"]


@pytest.mark.parametrize(
    ("on_alert", "why"),
    [
        ("'no_such_package.page'", "No module named 'no_such_package'"),
        (f"('{OURS}.page', {{'tema': 'books'}})", "unexpected keyword argument 'tema'"),
        (SLACK.replace("'text'", "'txet'"), "TypeError"),
        (SLACK.replace("alert.text", "ti.task_id"), "'ti' is undefined"),
        (SLACK.replace("alert.text", "alert.titel"), "no attribute 'titel'. Correct the template"),
        (SLACK.replace("alert.text", "ds"), "'ds' is undefined"),
        (SLACK.replace("alert.text", "dag.owner"), "no attribute 'owner'"),
        (SLACK.replace("alert.text", "var.value.no_such_team"), "no_such_team"),
        (SLACK.replace("{{ alert.text }}", "{% for job in alert.jobs %}{{ job.nmae }}{% endfor %}"), "'nmae'"),
        (SLACK.replace("alert.text", 'oops if alert.kind == "blocked" else 1'), "'oops' is undefined"),
    ],
)
def test_a_callback_that_cannot_be_built_fails_without_a_call(xws, scene, run_dag, on_alert, why):
    code, result, detail = check(xws, scene, on_alert)
    assert (code, result) == (1, "failed")
    assert why in detail


def test_a_template_may_use_the_dag_a_stored_variable_a_period_and_a_job(xws, scene, slack, run_dag):
    from airflow.models.variable import Variable
    from airflow.utils.session import create_session

    with create_session() as session:
        session.add(Variable(key="team", val="books"))
    text = "{{ dag.dag_id }} {{ var.value.team }} {{ alert.periods[0] | length }} {{ alert.jobs[0].job_name }}"
    on_alert = SLACK.replace("{{ alert.text }}", text) + ", period='day', timezone='UTC'"
    assert check(xws, scene, on_alert, "--alert")[1] == "ok"
    assert slack.texts == ["close books 10 test"]


def test_a_failure_is_shown_without_its_secrets(xws, scene, slack, monkeypatch):
    slack.refuse()
    code, _, detail = check(xws, scene, SLACK, "--alert")
    assert (code, "no_service" in detail) == (1, True)

    monkeypatch.setenv("AIRFLOW_CONN_PAGER", json.dumps({"conn_type": "http", "password": "hunter2-stored"}))
    on_alert = f"('{OURS}.blurt', {{'api_key': 'hunter2-given', 'conn_id': 'pager'}})"
    assert check(xws, scene, on_alert, "--alert")[2].endswith("PermissionError: refused *** *** at ...")


def test_alert_needs_a_barrier_with_on_alert(xws, scene):
    outcome = xws("check", scene.dag_file(), "--alert")
    assert (outcome.code, "no barrier here has on_alert" in outcome.err) == (2, True)
    assert xws("check", scene.dag_file(), "--alert", "--live").code == 2
