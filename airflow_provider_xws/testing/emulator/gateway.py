"""A workspace's front door: faults, credentials, rate limits, routing and the request log."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from email.utils import formatdate
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from . import reads, writes
from .call import Call
from .faults import LOGIN_PATH, Fault, Injection, html_page, strike, throttled
from .identities import Identity
from .messages import ApiError, Arguments, Json, Reply, Request, json_reply
from .run_pages import run_pages

if TYPE_CHECKING:
    from .workspace import Workspace

TOKEN_PATH = "/oidc/v1/token"


class Endpoint(NamedTuple):
    answer: Callable[[Call], Json]
    most_requests: int | None = None
    per_seconds: int = 1
    scope: str = "jobs"


JOBS_ENDPOINTS = {
    ("GET", "runs/list"): Endpoint(reads.list_runs, 30),
    ("GET", "runs/get"): Endpoint(reads.get_run, 100),
    ("GET", "runs/get-output"): Endpoint(reads.get_output),
    ("GET", "get"): Endpoint(reads.get_job, 20),
    ("GET", "list"): Endpoint(reads.list_jobs, 20),
    ("POST", "run-now"): Endpoint(writes.run_now, 20),
    ("POST", "runs/repair"): Endpoint(writes.repair_run, 5),
    ("POST", "runs/cancel"): Endpoint(writes.cancel_run),
}
ENDPOINTS = {
    ("GET", "/api/2.0/preview/scim/v2/Me"): Endpoint(reads.me, 255, 60, "scim"),
    ("GET", "/api/2.1/unity-catalog/current-metastore-assignment"): Endpoint(
        reads.metastore_assignment, scope="unity-catalog"
    ),
} | {
    (method, f"/api/{version}/jobs/{path}"): endpoint
    for (method, path), endpoint in JOBS_ENDPOINTS.items()
    for version in ("2.1", "2.2")
}


class LoggedRequest(NamedTuple):
    time: datetime
    method: str
    path: str
    query: Mapping[str, str]
    identity: str | None
    status: int
    """0 where the connection was dropped."""


class RequestLog(list[LoggedRequest]):
    """Every request, in order. Set ``counters_only`` to keep nothing but ``counts``."""

    def __init__(self) -> None:
        super().__init__()
        self.counters_only = False
        self.counts: Counter[tuple[str, int]] = Counter()

    def total(self, path: str = "", status: int | None = None) -> int:
        """How many requests had ``path`` within their path and, if given, that status."""
        return sum(n for (p, s), n in list(self.counts.items()) if path in p and status in (None, s))

    def clear(self) -> None:
        super().clear()
        self.counts.clear()


class Gateway:
    def __init__(self, workspace: Workspace) -> None:
        self.injections: list[Injection] = []
        self._workspace = workspace
        self._admitted_ms: defaultdict[Endpoint, deque[int]] = defaultdict(deque)

    def handle(self, request: Request) -> Reply:
        workspace, directory = self._workspace, self._workspace.directory
        caller = directory.oauth_client(request) if request.path == TOKEN_PATH else directory.bearer(request)
        injection = None if request.path == LOGIN_PATH else strike(self.injections, request.path)
        if injection is None:
            reply = self._answer(request, caller)
        else:
            cut_read = injection.fault is Fault.TRUNCATED and request.method == "GET"
            true_reply = self._answer(request, caller) if injection.applied or cut_read else None
            reply = injection.reply(workspace.quirks, true_reply)
        if not workspace.quirks.no_date_header:
            reply.headers["Date"] = _http_date(workspace.timeline.now_ms // 1000)
        self._log(request, caller, reply.status)
        return reply

    def _answer(self, request: Request, caller: Identity | None) -> Reply:
        workspace = self._workspace
        endpoint = ENDPOINTS.get((request.method, request.path))
        try:
            if endpoint is None:
                return self._answer_in_public(request, caller)
            if caller is None:
                if workspace.quirks.bad_token_is_403:
                    raise ApiError("Invalid access token.", 403, "PERMISSION_DENIED")
                raise ApiError("Invalid access token.", 401, "UNAUTHENTICATED")
            if not workspace.directory.has_scope(request, endpoint.scope):
                raise ApiError(f"The token does not have the scope {endpoint.scope!r}.", 403, "PERMISSION_DENIED")
            if wait_seconds := self._admit(endpoint):
                return throttled(workspace.quirks, wait_seconds)
            call = Call(workspace, caller, Arguments(request), version=request.path.split("/")[2])
            reply = json_reply(endpoint.answer(call))
        except ApiError as error:
            return error.reply(workspace.quirks)
        if not workspace.quirks.no_org_id_header:
            reply.headers["X-Databricks-Org-Id"] = str(workspace.workspace_id)
        return reply

    def _answer_in_public(self, request: Request, client: Identity | None) -> Reply:
        workspace = self._workspace
        if (request.method, request.path) == ("POST", TOKEN_PATH):
            return workspace.directory.grant_token(request, client)
        if request.path == LOGIN_PATH:
            return html_page("Sign in")
        if (request.method, request.path) == ("GET", "/"):
            return run_pages(workspace)
        if document := discovery(workspace.url, request.path, workspace.workspace_id):
            return document
        raise ApiError(f"The emulator has no {request.method} {request.path}.", 404, "ENDPOINT_NOT_FOUND")

    def _admit(self, endpoint: Endpoint) -> int:
        """Count a request against its limit, or return the seconds until there is room for it."""
        if endpoint.most_requests is None or not self._workspace.rate_limits:
            return 0
        admitted, now_ms = self._admitted_ms[endpoint], self._workspace.timeline.now_ms
        window_start_ms = now_ms - 1000 * endpoint.per_seconds
        while admitted and admitted[0] <= window_start_ms:
            admitted.popleft()
        if len(admitted) >= endpoint.most_requests:
            return math.ceil((admitted[0] - window_start_ms) / 1000)
        admitted.append(now_ms)
        return 0

    def _log(self, request: Request, caller: Identity | None, status: int) -> None:
        log = self._workspace.requests
        log.counts[request.path, status] += 1
        if not log.counters_only:
            time = datetime.fromtimestamp(self._workspace.timeline.now_ms / 1000, UTC)
            name = caller.name if caller else None
            log.append(LoggedRequest(time, request.method, request.path, dict(request.query), name, status))


def discovery(url: str, path: str, workspace_id: int | None = None) -> Reply | None:
    """The documents from which the SDK learns what a host is and where to log in."""
    if path == "/.well-known/databricks-config":
        workspace = {} if workspace_id is None else {"workspace_id": str(workspace_id)}
        return json_reply({"oidc_endpoint": f"{url}/oidc", **workspace})
    if path == "/oidc/.well-known/oauth-authorization-server":
        return json_reply({"authorization_endpoint": f"{url}/oidc/v1/authorize", "token_endpoint": url + TOKEN_PATH})
    return None


@lru_cache(maxsize=16)
def _http_date(seconds: int) -> str:
    return formatdate(seconds, usegmt=True)
