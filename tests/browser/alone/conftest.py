"""The page alone, served from the test's own database. No Airflow runs, so each test has its own barriers."""

import asyncio
import socket
import threading
from types import SimpleNamespace

import pytest
import uvicorn

from tests.browser import chromium


@pytest.fixture
def server(run_dag, company, monkeypatch):
    """While `answers` is clear it hangs. `fail` says, by route, to fail "before" or "after" a request's work."""
    from airflow.api_fastapi import app as api
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
    from starlette.responses import PlainTextResponse
    from starlette.routing import Mount, Router

    from airflow_provider_xws.ui.plugin import page

    monkeypatch.setenv("AIRFLOW__CORE__AUTH_MANAGER", "tests.support.auth_manager.GuestAuthManager")
    api.purge_cached_app()
    token = api.create_auth_manager().generate_jwt(SimpleAuthManagerUser(username="ada", role="user"))
    answers, fail, mounted = threading.Event(), {}, Router([Mount("/xws", page)])
    answers.set()

    async def unheard(_):
        pass

    async def gateway(scope, receive, send):
        await asyncio.to_thread(answers.wait)
        when = fail.get(scope["path"].removeprefix("/xws/"))
        if when != "before":
            await mounted(scope, receive, unheard if when else send)
        if when:
            await PlainTextResponse("Bad Gateway", 502)(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = uvicorn.Server(uvicorn.Config(gateway, lifespan="off", log_config=None, loop="asyncio"))
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield SimpleNamespace(url=url, token=token, answers=answers, fail=fail)
        answers.set()
        running.should_exit = True
        thread.join()
    api.purge_cached_app()


@pytest.fixture
def page(server, browser):
    """A tab of a user who may give orders. The test can move its clock on."""
    with chromium.profile(browser, server.url) as context:
        context.add_cookies([{"name": "_token", "value": server.token, "url": server.url}])
        context.add_cookies([{"name": "xws_zone", "value": "Europe/Berlin", "domain": "127.0.0.1", "path": "/xws/"}])
        context.clock.install()
        yield context.new_page()


@pytest.fixture(autouse=True)
def _loops_beside_playwrights(monkeypatch):
    """Playwright leaves its event loop marked as running, and tasks and watchers start their own in this thread."""
    run = asyncio.run

    def run_beside(*arguments, **options):
        playwrights = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        try:
            return run(*arguments, **options)
        finally:
            asyncio._set_running_loop(playwrights)

    monkeypatch.setattr(asyncio, "run", run_beside)
