import re

import pytest


@pytest.fixture
def get(run_dag, monkeypatch):
    """Asks the page as that user, behind Airflow's own check of the token. "reader" may trigger no DAG."""
    from airflow.api_fastapi import app as api
    from airflow.api_fastapi.auth.managers.simple.user import SimpleAuthManagerUser
    from fastapi.testclient import TestClient

    from airflow_provider_xws.ui.plugin import page

    monkeypatch.setenv("AIRFLOW__CORE__AUTH_MANAGER", "tests.support.auth_manager.GuestAuthManager")
    monkeypatch.setenv("AIRFLOW__API_AUTH__JWT_SECRET", "s" * 64)
    api.purge_cached_app()
    manager = api.create_auth_manager()

    def get(path, user="admin", *, method="GET", headers=(), data=None, **query):
        role = "viewer" if user == "reader" else "user"
        token = user and manager.generate_jwt(SimpleAuthManagerUser(username=user, role=role))
        headers = dict(headers) | ({"Authorization": f"Bearer {token}"} if user else {})
        client = TestClient(page, follow_redirects=False)
        return client.request(method, path, params=query or None, headers=headers, data=data)

    yield get
    api.purge_cached_app()


@pytest.fixture
def press(get):
    """Follows a button's address, and sends the form that it leads to."""

    def press(address, reason="the close must go out", user="admin", headers=(("Sec-Fetch-Site", "same-origin"),)):
        after = re.search(r'name="after" value="(\w*)"', get(address, user).text)
        return get(address, user, method="POST", headers=headers, data={"reason": reason, "after": after and after[1]})

    return press
