"""What a sensor's templates take from its DAG run. That has to be told before they are rendered."""

from collections.abc import Mapping
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from jinja2 import Environment, TemplateSyntaxError, nodes

from airflow_provider_xws.airflow_io.tasks import has_template
from airflow_provider_xws.core.model.errors import ArgumentError

_DAYS = ("ds", "prev_ds", "next_ds", "yesterday_ds", "tomorrow_ds")  # all but the first are Airflow 2's
_UTC_DATES = {*_DAYS, *(f"{name}_nodash" for name in _DAYS), "ts_nodash"}
_UTC_TIMES = {"ts", "logical_date", "execution_date", "data_interval_start", "data_interval_end", "run_after"}
_DROPS_THE_OFFSET = {"ds", "ds_nodash", "ts_nodash", "date", "to_date_string", "year", "month", "day"}
_NAMING = (nodes.Name, nodes.Getattr)
_FORMATS = {"strftime", "format"}
_CONVERTS = {"in_timezone", "in_tz", "astimezone", "convert"}


def refuse_utc_date(for_date: object, zone: str) -> None:
    """In another timezone, the DAG run's date in UTC is often the wrong day."""
    if isinstance(for_date, str) and not _is_like_utc(zone) and _gives_utc_date(for_date):
        raise ArgumentError(
            f"for_date: {for_date!r} gives a date in UTC, which can be another day in {zone}; give a duration back "
            "from the DAG run's time: timedelta(days=1) for the day before, or timedelta(0) for the same day"
        )


def gives_run_time(template: object) -> bool:
    """Whether it gives a moment of the DAG run, and so no date that is only written as its midnight."""
    tree = _parsed(template)
    names = (getattr(node, "name", None) or getattr(node, "attr", None) for node in tree.find_all(_NAMING))
    return any(name in _UTC_TIMES for name in names)


def varies_by_run(value: object) -> bool:
    """Params, Variables and connections are the same in each scheduled DAG run."""
    if isinstance(value, Mapping):
        return any(map(varies_by_run, value.values()))
    if isinstance(value, list | tuple):
        return any(map(varies_by_run, value))
    if not isinstance(value, str):
        return has_template(value)
    return any(node.name not in ("params", "var", "conn") for node in _parsed(value).find_all(nodes.Name))


def _parsed(template: object) -> nodes.Template:
    try:
        return Environment(autoescape=True).parse(template if isinstance(template, str) else "")
    except TemplateSyntaxError:  # Airflow reports it, unless the DAG's own Jinja settings allow it
        return nodes.Template([])


def _is_like_utc(zone: str) -> bool:
    year = datetime.now(UTC).year
    return not any(datetime(year, month, 1, tzinfo=ZoneInfo(zone)).utcoffset() for month in range(1, 13))


def _gives_utc_date(template: str) -> bool:
    tree = _parsed(template)
    variables = {node.name for node in tree.find_all(nodes.Name)}
    steps = {node.name for node in tree.find_all(nodes.Filter)}
    steps |= {node.attr for node in tree.find_all(nodes.Getattr) if not _is_users_own(node.node)}
    if steps & _CONVERTS:
        return False
    if variables & _UTC_DATES:
        return True
    texts = [node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str)]
    formats_offset = any("%z" in text or text.endswith("Z") for text in texts)
    is_cut = steps & _DROPS_THE_OFFSET or (steps & _FORMATS and not formats_offset) or tree.find(nodes.Slice)
    return bool((variables | steps) & _UTC_TIMES and is_cut)


def _is_users_own(node: nodes.Node) -> bool:
    """The user names what is in `params` and `conf`, so `params.date` is no call of `date()`."""
    return getattr(node, "name", None) == "params" or getattr(node, "attr", None) == "conf"
