"""All that the tests of formats and upgrades know of the package's insides. When those move, change this file alone."""

from types import SimpleNamespace

from airflow_provider_xws import cli, provider_info
from airflow_provider_xws.airflow_io.database import orders
from airflow_provider_xws.airflow_io.stores import access
from airflow_provider_xws.core.arguments.barrier import BarrierArguments, WindowArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.stored import codec, keys
from airflow_provider_xws.core.stored.codec import FORMAT
from airflow_provider_xws.core.stored.hashes import fingerprint, window_id
from airflow_provider_xws.core.stored.records import Alerts, Attempt, Orders, Progress, Published, Receipts, State, Wait

__all__ = ["FORMAT"]

_KINDS = {"state": State, "arming": State, "progress": Progress, "report": Published, "wait": Wait, "launch": Attempt}
_KINDS |= {"orders": Orders, "receipts": Receipts, "alerts": Alerts}


def decode(kind, value):
    return codec.decode(_KINDS[kind], value)


def decode_unmigrated(kind, value):
    """The record opens as it is, and then again without the migration, whose effects have tests of their own."""
    decode(kind, value)
    return decode(kind, value | {"format": FORMAT})


def encode(record):
    return codec.encode(record)


def hashes(arguments, workspace_ids):
    """Those of the barrier with these arguments, whose connections lead to these workspaces."""
    arguments = dict(arguments)
    window = parse(WindowArguments, {name: arguments.pop(name, None) for name in ("since", "until")}).window(None)
    barrier = parse(BarrierArguments, arguments).barrier(window)
    located = keys.located(barrier, workspace_ids)
    return {
        "target_keys": [target.key for target in located.targets],
        "keys_by_connection": [target.key for target in barrier.targets],
        "fingerprint": fingerprint(located),
        "window_id": window_id(barrier),
    }


def store_in_variables(monkeypatch):
    """As before Airflow 3.3."""
    monkeypatch.setattr(access, "HAS_STATE_STORES", False)


def stop_the_clock_of_orders(monkeypatch, moment):
    monkeypatch.setattr(orders, "time", SimpleNamespace(time=moment.timestamp))


def command_line():
    """The `argparse` parser of `xws`."""
    return cli._parser("xws")


def provider():
    return provider_info.get_provider_info()


def page():
    """The page's prefix and its FastAPI app. Needs Airflow 3.1."""
    from airflow_provider_xws.ui.app import app
    from airflow_provider_xws.ui.plugin import BarriersPlugin

    return BarriersPlugin.fastapi_apps[0]["url_prefix"], app
