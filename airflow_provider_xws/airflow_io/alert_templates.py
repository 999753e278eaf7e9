"""Renders a notifier's templates, for which there is no DAG run. An undefined name is an error, as it is in a task."""

import logging
from collections.abc import Callable
from typing import Any

from jinja2 import StrictUndefined

from airflow_provider_xws.airflow_io.compat import get_variable, redacted
from airflow_provider_xws.core.alerts.together import JointAlert
from airflow_provider_xws.core.arguments.callback import without_secrets

log = logging.getLogger(__name__)

_ONE_LINE_FIELDS = ("subject", "summary", "title")
# No text can stand in for where an alert goes, so that delivery fails, and is tried again.
_ADDRESS_FIELDS = ("to", "cc", "bcc", "from_email", "channel", "proxy")
# Slack refuses a whole message for one block that is too long, and shows `text` if there are none.
_LAYOUT_FIELDS = ("blocks", "attachments")


class _Dag:
    """A triggerer has no DAG. This has its id, and what a notifier asks of one as it renders."""

    render_template_as_native_obj = False

    def __init__(self, dag_id: str | None, notifier: Any, alert: dict[str, Any]) -> None:
        self._dag_id, self._notifier, self._alert = dag_id, notifier, alert

    @property
    def dag_id(self) -> str:
        if not self._dag_id:
            raise AttributeError("dag_id")
        if isinstance(self._alert, JointAlert):  # the other barriers may be in other DAGs
            self._alert.narrow()
        return self._dag_id

    def get_template_env(self, **_: object) -> Any:
        return self._notifier.get_template_env(dag=None)


class _Variables:
    """`var.value` or `var.json`. Airflow's own work only in a task on some versions, and so not in `xws check`."""

    def __init__(self, *, is_json: bool) -> None:
        self._is_json = is_json

    def __getitem__(self, key: str) -> Any:
        return self.get(key)

    def get(self, key: str, default: Any = ...) -> Any:
        if default is not ...:
            return get_variable(key, default, deserialize_json=self._is_json)
        return get_variable(key, deserialize_json=self._is_json)


def context_for(notifier: Any, alert: dict[str, Any], dag_id: str | None) -> dict[str, Any]:
    variables = {"value": _Variables(is_json=False), "json": _Variables(is_json=True)}
    context = {"alert": alert, "dag": _Dag(dag_id, notifier, alert), "var": variables}
    notifier._update_context(context)
    return context


def render(notifier: Any, context: dict[str, Any]) -> None:
    notifier.render_template_fields(context, _strict_environment(notifier))


def render_or_fall_back(notifier: Any, context: dict[str, Any]) -> None:
    """A template that fails gives way to the alert's own words, and the others are rendered as usual."""
    given = {field: getattr(notifier, field) for field in notifier.template_fields}
    try:
        render(notifier, context)
    except Exception as error:
        why = f"{type(error).__name__}: {without_secrets(redacted(str(error)), ())}"
        log.warning("A template of on_alert failed (%s). Correct it, and try it with `xws check`.", why)
        _render_each(notifier, given, context)


def _render_each(notifier: Any, given: dict[str, Any], context: dict[str, Any]) -> None:
    alert, environment = context["alert"], _strict_environment(notifier)
    fields: dict[str, Any] = {}

    def rendered(template: Any) -> Any:
        return notifier.render_template(template, context, environment)

    for field, template in given.items():
        try:
            fields.setdefault(field, rendered(template))
        except Exception:
            if field in _ADDRESS_FIELDS or field.endswith("conn_id"):
                raise
            if field in _LAYOUT_FIELDS and "text" in given:
                fields |= {field: None, "text": alert["text"]}
            else:
                fields[field] = _mended(template, rendered, alert["title" if field in _ONE_LINE_FIELDS else "text"])
    for field, value in fields.items():
        setattr(notifier, field, value)


def _mended(template: Any, rendered: Callable[[Any], Any], fallback: str) -> Any:
    """A list or a dict keeps its shape."""
    if isinstance(template, dict):
        return {key: _mended(each, rendered, fallback) for key, each in template.items()}
    if isinstance(template, list):
        return [_mended(each, rendered, fallback) for each in template]
    try:
        return rendered(template)
    except Exception:
        return fallback


def _strict_environment(notifier: Any) -> Any:
    return notifier.get_template_env(dag=None).overlay(undefined=StrictUndefined)
