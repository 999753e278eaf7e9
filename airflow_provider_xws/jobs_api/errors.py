"""The ways in which a request fails."""

from airflow_provider_xws.core.errors import AccessError
from airflow_provider_xws.core.runs import TroubleKind


class ApiError(AccessError):
    """The workspace, or the connection to it, refused a request."""

    kind: TroubleKind = "misconfigured"


class UnavailableError(ApiError):
    """A fault that passes by itself, and never ends a wait."""

    kind = "unreachable"


class LoginError(ApiError):
    """The connection is missing or incomplete, or its credential is not accepted."""


class ForbiddenError(ApiError):
    kind = "forbidden"


class NotFoundError(ApiError):
    """404, or 400, which is how the Jobs API answers for a job or run that does not exist."""

    kind = "deleted"
