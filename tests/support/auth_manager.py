"""Airflow's simple auth manager has no permissions per DAG. This one limits two users to `public_*` DAGs.

"guest" may neither read nor change any other. "analyst" may read them.
"""

from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class GuestAuthManager(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **request):
        is_private = details and details.id and not details.id.startswith("public_")
        is_limited = user.username == "guest" or (user.username == "analyst" and request["method"] != "GET")
        return not (is_private and is_limited) and super().is_authorized_dag(user=user, details=details, **request)
