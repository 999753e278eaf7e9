"""The package's public names. Each has a list of words: its parameters as Python writes them, or its members."""

import inspect
import re
from enum import Enum
from importlib import import_module
from pathlib import Path

from tests.formats import internals

PACKAGE = "airflow_provider_xws"
DOCS = Path(__file__).parents[2] / "docs"
# What the emulator's source marks as being for the emulator itself.
NOT_PUBLIC = {
    "Identity": {"__init__"},
    "Workspace": {"__init__", "new_id"},
    "Job": {"__init__", "allows", "busy", "launch", "run_its_course", "start_queued"},
    "Run": {"__init__", "begin", "end", "exists", "latest_tasks", "reopen", "shown_attempts"},
}


def python():
    found = {PACKAGE: import_module(PACKAGE).__all__, "Upstream": list(import_module(PACKAGE).Upstream.__annotations__)}
    for part in ("sensors", "operators", "triggers", "assets", "testing"):
        module = import_module(f"{PACKAGE}.{part}")
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        names = [name for name in getattr(module, "__all__", own) if not name.startswith("_")]
        found[module.__name__] = names
        for name in names:
            found |= _describe(f"{part}.{name}", getattr(module, name))
    return {name: words for name, words in found.items() if words or name.endswith("()")}


def documented(recorded):
    """Of what `python` found, the names that the docs show. Airflow stores the others' paths, or they are our own."""
    pages = [DOCS.parent / "README.md", *DOCS.rglob("*.md"), *(DOCS.parent / "example_dags").glob("*.py")]
    shown = {"__init__", *re.findall(r"\w+", "\n".join(page.read_text() for page in pages))}
    return {
        name: words if name.endswith("()") else [word for word in words if word.split()[-1] in shown]
        for name, words in recorded.items()
        if shown.issuperset(name.removesuffix("()").split("."))
    }


def _describe(path, value):
    if not inspect.isclass(value):
        return {f"{path}()": _parameters(value)} if callable(value) else {}
    if issubclass(value, Enum):
        return {path: list(value.__members__)}
    ours = [base for base in reversed(value.__mro__) if base.__module__.startswith(PACKAGE)]
    found = {path: [f"template {field}" for field in getattr(value, "template_fields", ())]}
    for name, member in {name: member for base in ours for name, member in vars(base).items()}.items():
        if (name.startswith("_") and name != "__init__") or name in NOT_PUBLIC.get(value.__name__, ()):
            continue
        if isinstance(member, property):
            found[path].append(name)
        elif inspect.isroutine(member):
            found[f"{path}.{name}()"] = _parameters(getattr(value, name))
    return found


def _parameters(function):
    words = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        stars = {each.VAR_POSITIONAL: "*args", each.VAR_KEYWORD: "**kwargs"}
        words.append(stars.get(each.kind) or each.name + ("" if each.default is each.empty else _default(each.default)))
    return [word for word in words if word != "self"]


def _default(value):
    """Other objects print their address or all their fields."""
    is_plain = value is None or (type(value).__module__ in ("builtins", "datetime") and not callable(value))
    return f"={value!r}" if is_plain else "=..."


def commands():
    [verbs] = [action.choices for action in internals.command_line()._actions if action.choices]
    found = {}
    for verb, parser in verbs.items():
        actions = [action for action in parser._actions if action.dest != "help"]
        positional = [_word(action.dest, action) for action in actions if not action.option_strings]
        flags = [_word(flag, action) for action in actions for flag in action.option_strings]
        found[f"xws {verb}()"] = [*positional, "*", *flags]
        found |= {f"xws {verb} {action.dest}": list(action.choices) for action in actions if action.choices}
    return found


def _word(name, action):
    return name if action.required else name + _default(action.default)


def provider():
    info = internals.provider()
    options = info["config"]["xws"]["options"]
    return {"[xws]": [f"{name}={option['default']}" for name, option in options.items()], "links": info["extra-links"]}


def routes():
    prefix, app = internals.page()
    found = {}
    for path, methods in app.openapi()["paths"].items():
        for method, route in methods.items():
            words = [each["name"] + ("" if each["required"] else "=...") for each in route.get("parameters", ())]
            found[f"{method.upper()} {prefix}{path}()"] = ["*", *words]
    return found


def metrics():
    """Those in the manual's table. `tests/ui/test_metrics.py` holds the code to that table."""
    pages = "\n".join(path.read_text() for path in sorted(DOCS.rglob("*.md")))
    names = []
    for cell, kind in re.findall(r"^\| (`xws\..*?) \| (gauge|counter|timer) \|", pages, re.M | re.I):
        first, *others = re.findall(r"`(.*?)`", cell)
        stem = first.rpartition(".")[0]
        names += [f"{kind.lower()} {stem if name.startswith('.') else ''}{name}" for name in (first, *others)]
    return {"metrics": names}


PARTS = {part.__name__: part for part in (python, commands, provider, routes, metrics)}
