"""The `needs_airflow` marker: a test that cannot apply to this Airflow is deselected, and the summary says why."""

from collections import Counter
from importlib.metadata import version

import pytest

INSTALLED = version("apache-airflow")
_LEFT_OUT = pytest.StashKey[Counter]()


def _minor(text):
    return tuple(int(part) for part in text.split(".")[:2])


def _objection(since="2.11", *, before=None, reason):
    if _minor(INSTALLED) < _minor(since):
        return f"needs Airflow {since}: {reason}"
    if before and _minor(INSTALLED) >= _minor(before):
        return f"needs an Airflow before {before}: {reason}"
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    objections = {
        item: objection
        for item in items
        for marker in item.iter_markers("needs_airflow")
        if (objection := _objection(*marker.args, **marker.kwargs))
    }
    items[:] = [item for item in items if item not in objections]
    config.hook.pytest_deselected(items=list(objections))
    config.stash[_LEFT_OUT] = Counter(objections.values())
    if hasattr(config, "workeroutput"):  # under xdist, only the workers collect
        config.workeroutput["left_out"] = dict(config.stash[_LEFT_OUT])


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    node.config.stash[_LEFT_OUT] = Counter(getattr(node, "workeroutput", {}).get("left_out"))


def pytest_terminal_summary(terminalreporter, config):
    for objection, count in config.stash.get(_LEFT_OUT, Counter()).items():
        terminalreporter.write_line(f"{count} deselected on Airflow {INSTALLED} ({objection})")
