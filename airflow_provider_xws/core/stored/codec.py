"""The only place that knows stored bytes. Users have them in their databases, and tests/formats holds us to those.

A new stored field that decides anything raises the format, since older code would drop it in silence.
"""

import json
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from airflow_provider_xws.core.model.cursor import (
    Carried,
    Cursor,
    Group,
    Lane,
    Outdated,
    Pairing,
    Periods,
    Seen,
    Slip,
    Waived,
)
from airflow_provider_xws.core.model.errors import NewerFormatError, StateError
from airflow_provider_xws.core.model.firing import Completion, Firing, Missing
from airflow_provider_xws.core.model.order import Applied, Order
from airflow_provider_xws.core.model.report import GroupReport, JobReport, LineAbout, PeriodReport, Report
from airflow_provider_xws.core.model.result import Failure, Followed, LaunchOutcome
from airflow_provider_xws.core.stored import migrations
from airflow_provider_xws.core.stored.records import (
    Alert,
    Alerts,
    Arming,
    Attempt,
    Claim,
    Definition,
    Intent,
    Launched,
    LaunchWait,
    OrderIndex,
    Orders,
    Progress,
    Published,
    Receipt,
    Receipts,
    Sensors,
    State,
    Wait,
)

FORMAT = 4  # this release writes it, and reads all up to it

R = TypeVar("R")

# Records are JSON objects with these fields, beside "format".
_RECORDS: dict[type, tuple[str, ...]] = {
    State: ("arming", "sequence", "cursor", "claims", "forgotten_ms", "owner"),
    Progress: ("arming", "sequence", "cursor", "firing", "backlog", "warned_ms"),
    migrations.Marker: ("generation", "sequence", "since_ms", "last_claim", "claimed_ms", "periods"),
    Sensors: ("task_ids",),
    Definition: ("dag_id", "file"),
    Published: ("report",),
    Receipts: (),
    Launched: ("barrier", "firing", "outcome"),
    Alerts: (),
    Orders: (),
    OrderIndex: ("last",),
    Wait: ("started_ms", "deadline_ms", "fail_on_mismatch", "checked", "refused_ms", "told", "progress"),
    Attempt: ("launch_id", "number", "run_id", "reported", "clears"),
    LaunchWait: ("deadline_ms", "until_started", "checked", "refused_ms", "attempt"),
}
# Their parts are objects too, or arrays in this order where a record holds many of them.
_OBJECTS: dict[type, tuple[str, ...]] = {
    Report: ("at_ms", "headline", "jobs", "opened_ms", "stuck_ms", "groups", "open_groups", "notices"),
    JobReport: ("label", "name", "cause", "text", "url", "job_id"),
    Alert: ("kind", "periods", "title", "text", "jobs", "found_ms"),
    Intent: ("at_ms", "job_id", "parameters", "names"),
    GroupReport: ("name", "held", "opened_ms"),
    PeriodReport: ("label", "state", "lines", "filled", "needed", "due_ms"),
    Periods: (
        "unit",
        "zone",
        "awaited",
        "fired",
        "dropped",
        "outdated",
        "skipped",
        "is_skipping",
        "reruns_forgotten",
        "days_off",
    ),
    Order: (
        *("number", "verb", "subject", "at_ms", "by", "reason"),
        *("scope", "arming_id", "sequence", "after", "target", "job", "slot"),
    ),
}
_ARRAYS: dict[type, tuple[str, ...]] = {
    Arming: ("id", "generation", "fingerprint", "at_ms", "workspace_ids"),
    Claim: ("run_id", "run_after_ms", "firing_id", "firing"),
    Firing: ("completions", "group"),
    Completion: ("end_ms", "run_id", "job_id", "workspace_id", "code", "task_key"),
    Cursor: ("lanes", "groups", "fired_ms", "notices"),
    Lane: ("armed_ms", "floor_ms", "seen", "follow"),
    Seen: ("end_ms", "run_id", "group"),
    Carried: ("completion", "group", "new"),
    Waived: ("number", "at_ms", "group", "run_ids", "used_ms"),
    Group: ("held", "opened_ms"),
    Missing: ("workspace_id", "job_id", "slot", "target", "reason"),
    LineAbout: ("line", "position", "run_id"),
    Outdated: ("since_ms", "refire_ms"),
    Applied: ("last", "standing", "dropped"),
    Receipt: ("sequence", "dag_id", "claim", "due_ms"),
    Followed: (
        *("sequence", "firing_id", "subject", "dag_id", "run_id", "task_id", "launch_ids", "claimed_ms"),
        *("is_period", "finish_by_ms", "holds_later", "backlog", "result", "finished_ms"),
    ),
    Failure: ("cause", "task", "run_id", "code", "url"),
    LaunchOutcome: ("task_id", "map_index", "result", "at_ms", "run_id", "url", "code", "started_ms", "ended_ms"),
    Pairing: ("usual_ms", "unusual", "slip"),
    Slip: ("ahead", "behind", "rhythm_ms", "since_ms", "from_ms"),
}
# These follow, and are written only where one of them is set, since most records have none.
_OPTIONAL: dict[type, tuple[str, ...]] = {
    Attempt: ("repaired_end_ms", "repair_due", "cancelled_ms", "intent", "after_ms"),
    LaunchWait: ("cancel_on_kill",),
    Progress: ("terms",),
    State: ("last_claim", "claimed", "successor", "regrouped_sequence"),
    Arming: ("jobs", "scope", "keeps_place"),
    Lane: ("refused", "filed", "scheduled_ms", "carried", "waived", "unseen_ms"),
    Group: ("used",),
    Applied: ("void",),
    Periods: ("complete_ms", "expired", "dismissed_ms", "reach_ms", "closed_ms", "after_redo", "redo_ms", "rerunning"),
    Order: ("dismisses", "had_failed"),
    Receipt: ("finish_by_ms", "followed", "launches"),
    Followed: ("failure", "is_queued", "is_replaced", "dismissed_ms", "was_restarted", "earlier_success_ms"),
    Receipts: ("receipts",),
    Orders: ("orders",),
    Alerts: ("since_ms", "periods", "conditions", "outages", "outbox", "failure", "failed_ms"),
    Wait: ("alerts", "earlier", "gives_way"),
    Report: ("periods", "grid", "alert_failure", "ending", "last_order", "only_counts"),
    JobReport: ("conn_id", "given_name", "has_schedule"),
    PeriodReport: ("about", "finish_by_ms", "expected_ms", "decided_by", "held_by"),
    Firing: ("period", "missing", "at_ms", "again", "orders"),
    Completion: ("slot", "target", "entry"),
    Missing: ("entry",),
    Cursor: ("periods", "orders", "passed_ms", "followed", "durations_ms", "pairing"),
}
# Fields whose stored key is not their name.
_KEYS = {"reruns_forgotten": "lapsed"}
_PLAIN = frozenset({int, str, bool, float, NoneType})
FIELDS = {kind: (*names, *_OPTIONAL.get(kind, ())) for kind, names in (_RECORDS | _OBJECTS | _ARRAYS).items()}


def encode(value: Any) -> Any:
    """A record, or a part of one, as plain JSON."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind not in FIELDS:
        if isinstance(value, dict):
            return {key: encode(item) for key, item in value.items()}
        return [encode(item) for item in value] if isinstance(value, tuple | list) else value
    names, optional = FIELDS[kind], len(_OPTIONAL.get(kind, ()))
    values = [getattr(value, name) for name in names]
    if optional and not any(values[-optional:]):
        del values[-optional:]
    values = [each if type(each) in _PLAIN else encode(each) for each in values]
    if kind in _ARRAYS:
        return values
    fields = {_KEYS.get(name, name): each for name, each in zip(names, values, strict=False)}
    return {"format": FORMAT} | fields if kind in _RECORDS else fields


def decode(kind: type[R], value: object) -> R:
    found = value.get("format") if isinstance(value, dict) else None
    if isinstance(found, int) and found > FORMAT:
        raise NewerFormatError(
            f"The stored state has format {found}, and this release reads up to {FORMAT}. "
            "Upgrade airflow-provider-xws on all of Airflow's components."
        )
    try:
        if isinstance(found, int) and found >= 1:
            stored_kind: Any = migrations.Marker if kind is State and "generation" in value else kind  # type: ignore[operator]
            parsed = _adapter(stored_kind).validate_python(_by_name(stored_kind, value))
            record: R = migrations.migrated(parsed, found)
            return record
        fault = "it has no known format"
    except ValidationError as error:
        fault = f"{'.'.join(map(str, error.errors()[0]['loc']))} is wrong"
    raise StateError(
        f"The stored state is corrupt: in its {kind.__name__} record, {fault}. It was left as it is. "
        "Restore it from a backup, or start again with `xws reset`."
    )


def to_text(record: Wait | LaunchWait) -> str:
    """For a trigger's arguments and its event."""
    return json.dumps(encode(record), separators=(",", ":"))


def fits_in_trigger(arguments: Mapping[str, object], wait: str) -> bool:
    """MySQL keeps 65,535 bytes of a trigger's arguments. Airflow wraps their parts, and encryption adds a third."""
    return len(json.dumps([arguments, wait], default=str)) <= 30_000


def from_text(kind: type[R], text: str) -> R:
    return decode(kind, json.loads(text))


def results_in(value: Any) -> Cursor:
    """Of a state or a progress, a cursor with only what it knows of claimed firings. A long list needs no more."""
    try:
        fields = dict(zip(FIELDS[Cursor], value["cursor"], strict=False)) if value["format"] <= FORMAT else {}
        wanted = {name: fields[name] for name in ("followed", "pairing") if name in fields}
        cursor: Cursor = _adapter(Cursor).validate_python(_by_name(Cursor, {"lanes": {}, "groups": {}, **wanted}))
    except (LookupError, TypeError, ValidationError):  # the barrier's own report says what is wrong
        return Cursor({}, {})
    return cursor


def generation_in(value: Any) -> int:
    """Of a record that may be corrupt elsewhere."""
    try:
        return int(value["generation"] if "generation" in value else value["arming"][1])
    except (LookupError, TypeError, ValueError):
        return 0


_adapter = cache(TypeAdapter)


def _by_name(hint: Any, value: Any) -> Any:
    """The value with its arrays made into objects. What has the wrong shape is left for pydantic to refuse."""
    if not isinstance(value, list | dict) or (parts := _parts_of(hint)) is None:
        return value
    if not isinstance(parts, dict):
        if isinstance(value, list):
            return [_by_name(parts, item) for item in value]
        return {key: _by_name(parts, item) for key, item in value.items()}
    if isinstance(value, dict):
        return {name: _by_name(part, value[key]) for key, (name, part) in parts.items() if key in value}
    if _kind_of(hint) not in _ARRAYS or len(value) > len(parts):
        return value
    named = zip(parts.values(), value, strict=False)
    return {name: _by_name(part, item) if part else item for (name, part), item in named}


@cache
def _kind_of(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint


@cache
def _parts_of(hint: Any) -> Any:
    """For a record's type, each field's name and type by its stored key. For a collection's, the type of its items.

    None stands for a type in which there is nothing to name.
    """
    kind = _kind_of(hint)
    if kind in FIELDS:
        hints = get_type_hints(kind)
        return {_KEYS.get(name, name): (name, _parts_of(hints[name]) and hints[name]) for name in FIELDS[kind]}
    if (origin := get_origin(kind)) not in (tuple, Mapping):
        return None
    item = get_args(kind)[0 if origin is tuple else 1]
    return item if _parts_of(item) else None
