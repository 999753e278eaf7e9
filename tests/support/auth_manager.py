"""Airflow's simple auth manager has no permissions per DAG. With this one, "guest" reads only `public_*` DAGs."""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class GuestAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **request):
        hidden = user.username == "guest" and details and details.id and not details.id.startswith("public_")
        return not hidden and super().is_authorized_dag(user=user, details=details, **request)
