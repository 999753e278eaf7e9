"""The page under the FAB auth manager. Its Viewer and User roles may read DAGs, but not the list of plugins."""

import os

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, own_airflow

ALERTS_LINK = "xws/barrier?name=ledger%2Fwait"
ROLES = ("Admin", "Op", "User", "Viewer", "Public")


class AirflowWithFab(own_airflow.AirflowBehindAPath):
    """Each role has a user of its name, in lower case."""

    def _prepare_database(self):
        super()._prepare_database()
        for role in ROLES:
            names = [f"--{option}={role.lower()}" for option in ("username", "firstname", "lastname", "email")]
            self._set_up("users", "create", f"--role={role}", f"--password={self.password}", *names)


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    folder = os.environ.get("XWS_FAB_FOLDER") or pytest.fail("These tests need FAB. Run `make fab-test`.")
    env = {
        "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], folder]),
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager",
        "AIRFLOW__FAB__AUTH_RATE_LIMITED": "False",
    }
    with own_airflow.started(tmp_path_factory.mktemp("dags"), AirflowWithFab, env=env) as world:
        api = world.airflow.api
        assert api.wait_for_run("ledger", api.trigger("ledger")) == "failed"
        yield world.airflow


@pytest.fixture(scope="module")
def browser():
    with chromium.launched() as browser:
        yield browser


@pytest.fixture
def open_as(airflow, browser):
    with chromium.profile(browser, f"{airflow.url}/") as context:
        yield lambda username, address: chromium.logged_in(context, address, username, airflow.password)


@pytest.mark.parametrize(("username", "may_order"), [("viewer", False), ("user", True)])
def test_an_alerts_link_and_every_link_from_there_work(airflow, open_as, username, may_order):
    page = open_as(username, ALERTS_LINK)
    expect(page.locator("h1")).to_contain_text("ledger/wait")
    expect(page.locator(".lane b")).to_have_text(["sales", "rates"])
    expect(page.locator(".button")).to_have_count(2 if may_order else 0)
    assert page.request.get("api/v2/plugins").status == 403

    links = set()
    for address in (ALERTS_LINK, "xws/"):
        page.goto(address)
        links.update(page.locator("a[href]").evaluate_all("links => links.map(link => link.href)"))
    assert len(links) > 4
    for link in sorted(link for link in links if link.startswith(airflow.url)):
        assert page.goto(link).ok
        if link.startswith(f"{airflow.url}/xws/"):
            expect(page.locator("h1")).to_contain_text("Barriers")
        else:  # Airflow answers any address, and shows its 404 later
            expect(page.get_by_role("link", name="Audit Log")).to_be_visible()


def test_a_users_order_is_signed_with_their_name(open_as):
    page = open_as("user", ALERTS_LINK)
    page.get_by_role("link", name="Waive rates").click()
    page.get_by_role("textbox", name="Reason").fill("booked by hand")
    page.get_by_role("button", name="Waive").click()
    expect(page.locator(".notes")).to_contain_text("is stored, by user: booked by hand")


def test_the_api_gives_each_role_its_rights(airflow, browser):
    waiver = {"verb": "waive", "barrier": "ledger/wait", "job": "sales", "reason": "by a bot"}
    with chromium.profile(browser, f"{airflow.url}/") as context:
        for username, listed, status_code in (("public", 0, 404), ("viewer", 1, 403), ("user", 1, 200)):
            login = context.request.post("auth/token", data={"username": username, "password": airflow.password})
            headers = {"Authorization": f"Bearer {login.json()['access_token']}"}
            assert len(context.request.get("xws/api/status", headers=headers).json()) == listed
            reply = context.request.post("xws/api/orders", data=waiver, headers=headers)
            assert reply.status == status_code
        assert (reply.json()["outcome"], reply.json()["order"]["by"]) == ("stored", "user")


def test_who_may_read_no_dag_sees_no_barrier(open_as):
    expect(open_as("public", ALERTS_LINK).locator("main")).to_contain_text("There is no such barrier")


def test_a_link_that_an_op_shares_opens_for_a_viewer(airflow, browser, open_as):
    page = open_as("op", "./")
    page.get_by_role("link", name="Barriers").click()
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="ledger/wait").click()
    link = frame.get_by_role("link", name="Link to share").evaluate("link => link.href")
    with chromium.profile(browser, airflow.url) as context:
        expect(chromium.logged_in(context, link, "viewer", airflow.password).locator("h1")).to_contain_text(
            "ledger/wait"
        )


def test_reading_plugins_gives_a_viewer_the_menu_entry(airflow, open_as):
    airflow._set_up("roles", "create", "Barriers")
    airflow._set_up("roles", "add-perms", "Barriers", "--action", "can_read", "--resource", "Plugins")
    airflow._set_up("users", "add-role", "--username", "viewer", "--role", "Barriers")
    page = open_as("viewer", "./")

    def has_menu_entry():
        return page.request.get("api/v2/plugins").ok

    airflow.api.wait_until(has_menu_entry, "FAB to forget the roles that it has cached")
    page.reload()
    page.get_by_role("link", name="Barriers").click()
    expect(page.frame_locator("iframe").locator(".name")).to_have_text(["ledger/wait"])
