"""From each form of `on_alert` to the one that is stored: a dotted path, and keyword arguments as JSON."""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from airflow_provider_xws.core.arguments.values import plain_json
from airflow_provider_xws.core.credentials import without_credentials
from airflow_provider_xws.core.text import one_line

MAX_KWARGS_CHARACTERS = 20_000
MOVE_IT = "move it to the top level of a module in the plugins folder, or of an installed package"
_DAG_FILE_MODULES = ("unusual_prefix_", "__main__.")  # as Airflow names a DAG file, and as Python names a script
_SECRET_NAME = re.compile(r"password|secret|token|authorization|(api|integration|routing)[_-]?key|webhook_url", re.I)

Target = Callable[..., Any] | str
# Or an `AsyncCallback`, which older Airflows do not have.
OnAlert = Target | tuple[Target, Mapping[str, Any]] | object


def stored_callback(value: Any) -> dict[str, Any]:
    match value:
        case {"path": target, "kwargs": Mapping() as kwargs} | [target, Mapping() as kwargs]:
            pass
        case object(executor=str()):
            raise ValueError("it runs where the barrier waits, and on no executor; drop `executor`")
        case object(path=str(target), kwargs=Mapping() | None as given):  # None on Airflow 3.1
            kwargs = given or {}
        case list() | tuple():
            raise ValueError(
                "give one callback, alone or in a pair with a dict; for several, write one that calls each"
            )
        case _:
            target, kwargs = value, {}
    if "context" in kwargs:
        raise ValueError("each alert brings its own `context`; drop that from the keyword arguments")
    if len(text := json.dumps(plain_json(kwargs))) > MAX_KWARGS_CHARACTERS:
        raise ValueError(
            f"its arguments are over {MAX_KWARGS_CHARACTERS:,} characters; move long text into the callback"
        )
    return {"path": _path_of(target), "kwargs": json.loads(text)}


def _path_of(target: object) -> str:
    if inspect.isclass(target) or inspect.isfunction(target):
        target = f"{target.__module__}.{target.__qualname__}"
    if not isinstance(target, str):  # its repr may hold a secret
        kind = type(target).__name__
        given = kind if hasattr(target, "notify") else "the_function"
        raise ValueError(f"the triggerer cannot import a {kind} object; write ({given}, {{...its arguments...}})")
    path = target.strip().replace(":", ".")
    if re.search(r"<\w+>\.|\.<lambda>", path) or path.startswith(_DAG_FILE_MODULES):
        what = "a lambda" if "<lambda>" in path else f"{one_line(path.rpartition('.')[2])} from where it is defined"
        raise ValueError(f"the triggerer cannot import {what}; {MOVE_IT}")
    if "." not in path or not all(part.isidentifier() for part in path.split(".")):
        raise ValueError("that is not a dotted path; write it as 'my_package.alerts.page'")
    return path


def mentions_dag(on_alert: Mapping[str, Any] | None) -> bool:
    """Whether a template among its arguments may ask for `dag`."""
    return on_alert is not None and re.search(r"\bdag\s*[.\[]", json.dumps(on_alert["kwargs"])) is not None


def secrets_in(kwargs: Mapping[str, Any]) -> dict[str, str]:
    """The arguments, at any depth, whose names say that they are secrets. A template holds none."""
    found: dict[str, str] = {}
    for name, value in kwargs.items():
        if isinstance(value, Mapping):
            found |= {f"{name}.{inner}": secret for inner, secret in secrets_in(value).items()}
        elif isinstance(value, str) and value and "{{" not in value and _is_secret_name(name):
            found[name] = value
    return found


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not name.endswith("conn_id")


def without_secrets(error: str, secrets: Iterable[str]) -> str:
    """Also without addresses: a webhook's is its secret, and HTTP clients quote it."""
    for secret in secrets:
        error = error.replace(secret, "***")
    words = without_credentials(error)[:1000].split()
    return one_line(" ".join("..." if "/" in word else word for word in words), 300)


StoredCallback = Annotated[dict[str, Any], BeforeValidator(stored_callback)]
