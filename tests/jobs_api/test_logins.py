"""Every login of the official connection, on the reader and on the launch."""

import asyncio
import gzip
import sys
import time
from dataclasses import replace

import pytest
from blockbuster import blockbuster_ctx

from airflow_provider_xws.airflow_io.connections import shared_pollers
from airflow_provider_xws.jobs_api.errors import LoginError, UnavailableError
from airflow_provider_xws.testing import Fault, Reply
from airflow_provider_xws.testing.emulator.messages import json_reply
from tests.jobs_api.clouds import FEDERATIONS, FETCHED_LOGINS, LACKING, LOGINS, RESOURCE_ID
from tests.jobs_api.conftest import launch, read

TOKEN_PATH = "/oidc/v1/token"


def callers(clouds):
    return {(request.identity, request.status) for request in clouds.workspace.requests if "/api/" in request.path}


def with_client(steps):
    async def run():
        async with shared_pollers() as pollers:
            await steps(await pollers.client("eu"))

    asyncio.run(run())


@pytest.fixture
def pass_time(clouds, monkeypatch):
    def move(seconds):
        clock = time.time
        monkeypatch.setattr(time, "time", lambda: clock() + seconds)
        clouds.workspace.advance(seconds)

    return move


@pytest.mark.parametrize("login", LOGINS)
def test_it_reads_and_launches(clouds, login):
    clouds.connect(login)
    assert read() == 11
    assert [launch()] == [run.run_id for run in clouds.job.launched]
    assert callers(clouds) == {("robot", 200)}


@pytest.mark.parametrize("federation", FEDERATIONS)
def test_a_federated_login_works_or_is_refused_by_name(clouds, use, federation):
    clouds.connect(federation)
    if federation in LACKING:
        with pytest.raises(LoginError, match=f"{FEDERATIONS[federation]} needs a newer apache-airflow-providers-data"):
            use()
    else:
        use()
    assert bool(clouds.front.requests) == (federation not in LACKING)


def test_an_azure_login_names_the_package_that_it_lacks(clouds, monkeypatch):
    monkeypatch.setitem(sys.modules, "azure.identity", None)
    clouds.connect("azure_principal")
    with pytest.raises(LoginError, match="needs the package azure-identity"):
        launch()


def test_a_principal_outside_the_workspace_sends_its_management_token(clouds, use):
    clouds.connect("azure_outside_principal")
    use()
    [request] = clouds.front.requests
    assert request.header("X-Databricks-Azure-SP-Management-Token") == clouds.management_token
    assert request.header("X-Databricks-Azure-Workspace-Resource-Id") == RESOURCE_ID


@pytest.mark.parametrize("login", FETCHED_LOGINS)
def test_one_token_serves_all_waiters_and_is_renewed_before_it_expires(clouds, pass_time, login):
    clouds.connect(login)

    async def steps(client):
        for seconds, tokens in ((0, 1), (3300, 1), (200, 2)):  # a token lasts 3600 s
            pass_time(seconds)
            await asyncio.gather(*(client.run(number) for number in range(1, 6)))
            assert len(clouds.tokens_issued()) == tokens

    with_client(steps)
    assert {identity for identity, _ in callers(clouds)} == {"robot"}


def test_a_short_token_is_neither_fetched_for_each_request_nor_left_to_expire(clouds, pass_time):
    clouds.robot.oauth_token_seconds = 100
    clouds.connect("oauth")

    async def steps(client):
        for seconds, tokens in ((0, 1), (10, 1), (45, 2)):
            pass_time(seconds)
            await client.job(11)
            assert len(clouds.tokens_issued()) == tokens

    with_client(steps)


@pytest.mark.parametrize("login", ["federated_k8s_volume", "azure_workload_identity"])
def test_a_rotated_token_file_is_read_again(clouds, pass_time, login):
    clouds.connect(login)

    async def steps(client):
        await client.job(11)
        clouds.rotate_subject_token()
        pass_time(3600)
        await client.job(11)

    with_client(steps)
    assert callers(clouds) == {("robot", 200)}


def test_a_token_that_the_workspace_drops_is_replaced(clouds, use):
    clouds.connect("oauth")
    clouds.workspace.inject(Fault.UNAUTHORIZED, path="/api/")
    use()
    assert len(clouds.tokens_issued()) == 2


@pytest.mark.parametrize("login", ["token", "oauth", "azure_principal", "federated_k8s_volume"])
def test_nothing_blocks_the_triggerers_loop(clouds, login):
    clouds.connect(login)
    read()  # a triggerer has long since imported what it needs
    with blockbuster_ctx("airflow_provider_xws") as blockbuster:
        for function in blockbuster.functions.values():
            function.can_block_in("asyncio/sslproto.py", {"_do_handshake", "_do_read", "_do_write"})
        assert read() == 11


@pytest.mark.parametrize("login", ["token", "oauth", "azure_principal", "azure_workload_identity", "federated_aws"])
def test_a_wrong_credential_is_no_passing_fault(clouds, use, login):
    clouds.connect(login)
    clouds.robot.rotate()
    clouds.robot.federate("another")
    clouds.subject_token = "another" if login == "azure_workload_identity" else clouds.subject_token
    with pytest.raises(LoginError, match=r"credential"):
        use()
    assert clouds.job.launched == []


def test_a_managed_identity_that_the_machine_lacks_is_no_passing_fault(clouds):
    clouds.connect("azure_managed_identity", extra={"azure_managed_identity_client_id": "another"})
    with pytest.raises(LoginError, match=r"invalid_request|Identity not found"):
        read()


def test_a_login_that_keeps_failing_is_not_tried_for_every_request(clouds, monkeypatch):
    monkeypatch.setattr("airflow_provider_xws.jobs_api.http.FAILED_LOGIN_SECONDS", 600)
    clouds.connect("oauth", password="a-stale-secret")

    async def steps(client):
        for number in range(1, 6):
            with pytest.raises(LoginError):
                await client.run(number)

    with_client(steps)
    assert clouds.front.paths() == [TOKEN_PATH] * 2


@pytest.mark.parametrize("reply", [Reply(503), Reply(429), Reply(0, drop=True)], ids=["503", "429", "reset"])
@pytest.mark.parametrize(
    ("login", "site"),
    [
        ("oauth", "front"),
        ("federated_callable", "front"),
        ("azure_principal", "issuer"),
        ("azure_workload_identity", "issuer"),
        ("azure_managed_identity", "metadata"),
        ("federated_k8s_api", "issuer"),
        ("federated_aws", "issuer"),
    ],
)
def test_an_outage_of_the_login_service_is_a_passing_fault(clouds, login, site, reply):
    clouds.connect(login)
    getattr(clouds, site).answer = lambda _: reply
    with pytest.raises(UnavailableError, match="no token could be fetched"):
        launch()


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, {}, b"<html>"),
        Reply(200),
        json_reply({}),
        json_reply({"access_token": "never-to-be-shown", "token_type": "other", "expires_in": 60}),
    ],
)
def test_garbage_from_the_token_endpoint_is_a_passing_fault(clouds, reply):
    clouds.connect("oauth")
    clouds.front.answer = lambda _: reply
    with pytest.raises(UnavailableError) as caught:
        launch()
    assert "never-to-be-shown" not in str(caught.value)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("login", ["token", "oauth", "federated_callable"])
@pytest.mark.parametrize("status", [200, 302, 500])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_a_huge_reply_to_a_login_a_read_or_a_write_is_refused_by_name(clouds, use, login, status, encoding):
    clouds.connect(login)
    body = b" " * 17_000_000
    body = gzip.compress(body, compresslevel=1) if encoding == "gzip" else body
    clouds.front.answer = lambda _: Reply(status, {"Content-Encoding": encoding, "Location": "/login.html"}, body)
    with pytest.raises(UnavailableError, match="a reply was over the limit of 16 MB"):
        use()


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("login", ["token", "oauth"])
def test_a_huge_reply_is_not_read_to_its_end(clouds, use, login):
    clouds.connect(login)
    clouds.front.answer = lambda _: Reply(200, {}, b" " * 100_000_000)
    with pytest.raises(UnavailableError, match="over the limit"):
        use()
    assert (len(clouds.front.requests), len(clouds.front.sent_whole)) == (1, 0)


def test_the_reader_outlasts_a_hiccup_of_the_token_endpoint(clouds):
    clouds.connect("oauth")
    clouds.workspace.inject(Fault.SERVER_ERROR, path=TOKEN_PATH)
    assert read() == 11


def test_the_launch_outlasts_a_throttle_but_does_not_sleep_through_a_long_one(clouds):
    clouds.connect()
    replies = [Reply(429, {"Retry-After": "0"}), None, Reply(429, {"Retry-After": "3600"})]
    clouds.front.answer = lambda request: replies.pop(0) or clouds.workspace.handle(request)
    assert [launch()] == [run.run_id for run in clouds.job.launched]
    with pytest.raises(UnavailableError, match="HTTP 429"):
        launch()


def test_a_user_and_password_go_as_basic_authentication(clouds, use):
    clouds.connect("oauth", extra={"service_principal_oauth": False})
    bearer = {"Authorization": f"Bearer {clouds.robot.token}"}
    clouds.front.answer = lambda request: clouds.workspace.handle(replace(request, headers=bearer))
    use()
    assert clouds.workspace.directory.oauth_client(clouds.front.requests[0]) is clouds.robot


@pytest.mark.parametrize("login", ["token", "oauth"])
def test_space_around_a_pasted_secret_is_dropped(clouds, login):
    secret = clouds.robot.token if login == "token" else clouds.robot.client_secret
    clouds.connect(login, password=f" {secret}\n")
    assert read() == 11


@pytest.mark.parametrize(
    ("login", "fields", "words"),
    [
        ("token", {"password": None}, "has no credential"),
        ("token", {"password": "two\nlines"}, "Paste it again"),
        ("token", {"password": "curly”quote"}, "Paste it again"),
        ("oauth", {"password": ""}, "credentials aren't provided"),
        ("federated_k8s_api", {"extra": {"client_id": None}}, "client_id is required"),
        ("federated_k8s_volume", {"extra": {"k8s_projected_volume_token_path": "/nowhere"}}, "token not found at"),
        ("federated_callable", {"extra": {"federated_token_provider": "no_such.module"}}, "no_such"),
    ],
)
def test_an_incomplete_connection_is_refused_by_name(clouds, login, fields, words):
    clouds.connect(login, **fields)
    with pytest.raises(LoginError, match=words):
        read()
    assert clouds.front.requests == []


def test_a_missing_connection_is_refused_by_name(use):
    with pytest.raises(LoginError, match="'nowhere' is not defined"):
        use("nowhere")


def test_the_sdks_own_settings_have_no_say(clouds, serve, monkeypatch, tmp_path):
    elsewhere = serve(lambda _: Reply(404))
    (tmp_path / "profiles").write_text(f"[DEFAULT]\nhost = {elsewhere.url}\ntoken = another\n")
    for name, value in {
        "HOST": elsewhere.url,
        "TOKEN": "another",
        "CLIENT_ID": "another",
        "CLIENT_SECRET": "another",
        "WORKSPACE_ID": "222",
        "CONFIG_FILE": str(tmp_path / "profiles"),
        "CONFIG_PROFILE": "missing",
    }.items():
        monkeypatch.setenv(f"DATABRICKS_{name}", value)
    clouds.connect()
    launch()
    assert clouds.front.paths() == ["/api/2.2/jobs/run-now"]  # and no discovery request
    assert callers(clouds) == {("robot", 200)}
    assert elsewhere.requests == []
