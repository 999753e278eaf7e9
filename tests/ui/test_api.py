"""The JSON API, under an auth manager with rights for each DAG. It is held to the command line's JSON."""

import json
import re
from datetime import timedelta

import pytest

from tests.cli.desk import DAYS, TODAY, YESTERDAY, Desk, audit_log
from tests.cli.test_patterns import Entities
from tests.support.barriers import asset_dag
from tests.support.company import EU, Company

pytestmark = pytest.mark.needs_airflow("3.1", reason="the page")

WAIVER = {"verb": "waive", "barrier": "*", "conn": "us", "period": TODAY, "reason": "US is down"}


class Api:
    """Behind Airflow's own check of the token, and under the prefix that the plugin has."""

    def __init__(self, manager):
        from fastapi import FastAPI
        from fastapi.testclient import TestClient

        from airflow_provider_xws.ui.plugin import page

        server = FastAPI()
        server.mount("/xws", page)
        self.manager, self.client = manager, TestClient(server, follow_redirects=False)

    def token(self, user):
        from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser

        return self.manager.generate_jwt(
            SimpleAuthManagerUser(username=user, role="viewer" if user == "reader" else "user")
        )

    def bearer(self, user):
        return {"Authorization": f"Bearer {self.token(user)}"}

    def get(self, path, user="admin", **query):
        return self.described(self.client.get(f"/xws/api/{path}", params=query, headers=self.bearer(user)))

    def order(self, body, user="admin"):
        return self.described(self.client.post("/xws/api/orders", json=body, headers=self.bearer(user)))

    def described(self, reply):
        """Each reply has to be as the OpenAPI document says."""
        from jsonschema import validate

        spec = self.client.get("/xws/api/openapi.json", headers=self.bearer("admin")).json()
        operation = spec["paths"][reply.url.path.removeprefix("/xws/api")][reply.request.method.lower()]
        schema = operation["responses"][str(reply.status_code)]["content"]["application/json"]["schema"]
        validate(reply.json(), schema | {"components": spec["components"]})
        return reply


@pytest.fixture
def api(get):
    from airflow.api_fastapi.app import get_auth_manager

    return Api(get_auth_manager())


@pytest.fixture
def company(databricks_emulator):
    """Behind the host's clock, so that what a test completes before its first order has ended before that."""
    return Company(databricks_emulator, clock_offset=timedelta(minutes=-5))


@pytest.fixture
def entities(xws, run_dag, company):
    entities = Entities(xws, run_dag, company)
    entities.add("public_close", "secret_close", **DAYS)
    return entities


def outcomes(reply):
    return reply.status_code, {each["name"].removesuffix("/wait"): each["outcome"] for each in reply.json()}


def without_time(answer):
    return answer | {"order": answer["order"] | {"at_ms": 0}, "orders": len(answer["orders"])}


@pytest.mark.parametrize("kind", ["sensor", "asset"])
def test_it_gives_the_very_json_of_the_command_line(api, xws, run_dag, company, kind):
    desk = Desk(xws, run_dag, company, kind, launches=True, **DAYS)
    desk.complete("sales")
    desk.look()
    waiver = {"verb": "waive", "barrier": desk.name, "job": 22, "period": TODAY, "reason": "it is down"}
    tried = desk.order("waive", "--job", "22", "--period", TODAY, "--by", "ana", "--dry-run", "--json").json
    assert without_time(api.order(waiver | {"dry_run": True}, "ana").json()) == without_time(tried)
    assert audit_log() == []

    assert api.order(waiver, "ana").json()["outcome"] == "stored"
    assert desk.order("waive", "--job", "22", "--period", TODAY, "--json").json == api.order(waiver).json()
    assert api.get("status").json() == xws("status", "--json").json
    assert desk.run()
    history = api.get("history", barrier=desk.name).json()
    [receipt] = history["receipts"]
    assert (receipt["missing"][0]["waiver"]["by"], receipt["launches"][0]["outcome"]) == ("ana", "succeeded")
    assert [entry[:2] for entry in audit_log()] == [("xws_waive", "ana")]
    for name in (desk.name, "*"):
        assert api.get("status", barrier=name).json() == xws("status", name, "--json").json
        assert api.get("history", barrier=name).json() == xws("history", name, "--json").json
        assert api.get("history", barrier=name, orders=True).json() == xws("history", name, "--orders", "--json").json
    assert api.get("history", barrier=desk.name, **{"from": TODAY}).json() == history
    assert api.get("history", barrier=desk.name, to=YESTERDAY).json()["receipts"] == []


def test_a_redo_that_is_sent_again_fires_once(api, entities, company):
    entities.complete(company.sales, company.rates)
    redo = {"verb": "redo", "barrier": "public_close/wait", "period": TODAY, "reason": "restated"}
    assert entities.fired("public_close")
    for outcome, fired in (("stored", ["public_close"]), ("repeat", [])):
        assert api.order(redo).json()["outcome"] == outcome
        assert entities.fired("public_close") == fired


def test_a_barrier_exists_only_for_those_who_may_read_its_dag(api, entities):
    for reply in (api.get("status", "guest"), *(api.get(path, "guest", barrier="*") for path in ("status", "history"))):
        assert [each["name"] for each in reply.json()] == ["public_close/wait"]
    for name in ("secret_close/wait", "secret_close.wait", "secret_close/wiat", "secret*", "a\0b"):
        replies = [api.get(path, "guest", barrier=name) for path in ("status", "history")]
        for reply in (*replies, api.order(WAIVER | {"barrier": name}, "guest")):
            assert (reply.status_code, "secret_close" in reply.text) == (404, False)
            assert "'public_close/wait'" in reply.text
    assert outcomes(api.order(WAIVER, "guest")) == (200, {"public_close": "stored"})
    assert [entry[1:3] for entry in audit_log()] == [("guest", "public_close")]


def test_an_order_needs_the_right_to_trigger_each_dag(api, entities, company):
    entities.complete(company.sales)
    for user in ("analyst", "reader"):
        assert api.order(WAIVER | {"barrier": "secret_close/wait"}, user).status_code == 403
    assert outcomes(api.order(WAIVER, "reader")) == (409, {"public_close": "refused", "secret_close": "refused"})
    assert outcomes(api.order(WAIVER, "analyst")) == (409, {"public_close": "stored", "secret_close": "refused"})
    assert entities.fired() == ["public_close"]
    assert outcomes(api.order(WAIVER)) == (200, {"public_close": "repeat", "secret_close": "stored"})
    assert entities.fired() == ["secret_close"]


def test_the_login_cookie_reads_but_gives_no_order(api, entities):
    def post(**headers):
        return api.client.post("/xws/api/orders", content=json.dumps(WAIVER), headers=headers).status_code

    as_json = {"Content-Type": "application/json"}
    api.client.cookies.set("_token", api.token("admin"))
    assert len(api.client.get("/xws/api/status").json()) == 2
    assert post(**as_json) == post(**as_json, Origin="http://testserver") == post() == 401
    assert post(**as_json, Authorization="Bearer wrong") in (401, 403)
    # What a form can send, behind a proxy that adds the token.
    assert post(**api.bearer("admin")) == post(**api.bearer("admin"), **{"Content-Type": "text/plain"}) == 415
    assert audit_log() == []
    assert post(**as_json, **api.bearer("guest")) == 200
    assert [entry[1] for entry in audit_log()] == ["guest"]


def test_nothing_is_served_without_a_login(api):
    for path in ("status", "history?barrier=x", "openapi.json", "docs"):
        assert api.client.get(f"/xws/api/{path}").status_code == 401
        assert api.client.get(f"/xws/api/{path}", headers={"Authorization": "Bearer wrong"}).status_code == 403
    assert "bearer token" in api.client.post("/xws/api/orders", json=WAIVER).json()["detail"]
    to_login = api.client.get("/xws/api/docs", headers={"Accept": "text/html"})
    assert to_login.headers["location"].endswith("next=%2Fxws%2Fapi%2Fdocs")


def test_bad_input_is_refused_by_name(api, entities):
    one = WAIVER | {"barrier": "public_close/wait"}
    refusals = [
        ({"by": "the boss"}, 422, "by: Extra inputs"),
        ({"verb": "reset"}, 422, "verb: Input should be"),
        ({"reason": " "}, 400, "The reason is empty"),
        ({"barrier": "?*" * 500_000}, 422, "barrier: String should have at most"),
        ({"conn": None}, 400, "either --job, or --conn"),
        ({"job": "rates"}, 400, "either --job, or --conn"),
        ({"verb": "drop"}, 400, "are for a waiver"),
        ({"firing": "3fa85f64"}, 400, "--firing is for a drop"),
        ({"period": "soon"}, 400, "is not a date"),
    ]
    for change, status_code, said in refusals:
        reply = api.order(one | change)
        assert (reply.status_code, said in reply.json()["detail"]) == (status_code, True), reply.text
    headers = api.bearer("admin") | {"Content-Type": "application/json"}
    for body in ("{", "[]", "", '{"\\ud800": "\\ud800"}'):
        assert api.client.post("/xws/api/orders", content=body, headers=headers).status_code == 422
    assert "barier: Extra inputs" in api.get("status", barier="x").json()["detail"]
    assert "is not a page" in api.get("history", barrier="*", page=0).json()["detail"]
    assert "no group_by" in api.get("history", barrier="*", group="x").json()[0]["why"]
    assert audit_log() == []


def test_the_openapi_page_shows_the_whole_document_and_loads_nothing(api):
    spec, page = (api.client.get(f"/xws/api/{path}", headers=api.bearer("reader")) for path in ("openapi.json", "docs"))
    assert re.findall(r"<h2><code>(.*?)<", page.text) == ["GET status", "GET history", "POST orders"]
    for name, schema in spec.json()["components"]["schemas"].items():
        assert f'id="{name}"' in page.text
        assert all(f"<code>{key}</code>" in page.text for key in schema.get("properties", ()))
    links = set(re.findall(r'(?:href|src)="([^"]*)"', page.text))
    assert links - {f"#{name}" for name in spec.json()["components"]["schemas"]} == {"openapi.json"}
    assert page.headers["content-security-policy"].startswith("default-src 'none'")


def test_a_team_learns_that_a_dag_which_it_may_not_read_has_its_barriers_name(api, run_dag):
    asset_dag("public_close")
    asset_dag("secret_close", jobs=[EU])
    reply = api.get("status", "guest", barrier="inputs")
    assert (reply.status_code, "secret" in reply.text) == (403, False)
    assert "runs on an asset with this name too" in reply.json()["detail"]
