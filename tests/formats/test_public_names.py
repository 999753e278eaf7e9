"""What the docs of earlier releases offered is still there. A signature may gain only optional arguments."""

from pkgutil import resolve_name

import pytest

from tests.formats import surface
from tests.formats.scene import recordings

RECORDED = recordings("public.json")
NEEDS = {"routes": pytest.mark.needs_airflow("3.1", reason="the page")}
# Defaults that have changed on purpose. CHANGELOG.md has the upgrade step of each.
CHANGED_DEFAULTS = {
    "operators.LaunchJobOperator.__init__()": {
        "deferrable=True": "deferrable=None",
        "fail_on_success_with_failures=False": "fail_on_success_with_failures=True",
        "forward_dag_params=False": "forward_dag_params=None",
        "period_parameter=None": "period_parameter=...",
        "retry_cancelled=True": "retry_cancelled=False",
    },
}


def as_changed(name, words):
    changes = CHANGED_DEFAULTS.get(name, {})
    return [changes.get(word, word) for word in words]


def breaks(old, new):
    """Whether the signature has changed in any other way."""

    def positional(words):
        return words[: words.index("*")] if "*" in words else [word for word in words if word != "**kwargs"]

    new = [word.partition("=")[0] if word.partition("=")[0] in old else word for word in new]  # it became optional
    lost, gained = set(old) - set(new) - {"*"}, set(new) - set(old)
    moved = positional(new)[: len(positional(old))] != positional(old)
    return bool(lost) or moved or any("=" not in word and not word.startswith("*") for word in gained)


@pytest.mark.parametrize("release", RECORDED)
@pytest.mark.parametrize("part", [pytest.param(part, marks=NEEDS.get(part, ())) for part in surface.PARTS])
def test_nothing_public_has_gone_or_changed(release, part):
    today, recorded = surface.PARTS[part](), RECORDED[release][part]
    if part == "python":
        recorded = surface.documented(recorded)
    changed = {
        name: {"was": words, "is": today.get(name)}
        for name, words in recorded.items()
        if name not in today
        or (breaks(as_changed(name, words), today[name]) if name.endswith("()") else set(words) - set(today[name]))
    }
    assert changed == {}


@pytest.mark.parametrize("release", RECORDED)
def test_root_names_and_stored_link_paths_import(release):
    root = [f"{surface.PACKAGE}.{name}" for name in RECORDED[release]["python"][surface.PACKAGE]]
    for path in root + RECORDED[release]["provider"]["links"]:
        assert resolve_name(path).__name__ == path.rpartition(".")[2]


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        ("a b=1 * c d=2", False),
        ("a b=1 e=3 * f=4 d=2 c **kwargs", False),
        ("a=0 b=1 * c=0 d=2", False),
        ("a e=3 b=1 * c d=2", True),
        ("a * b=1 c d=2", True),
        ("a b=2 * c d=2", True),
        ("a b=1 * c", True),
        ("a b=1 * c d=2 e", True),
    ],
)
def test_what_counts_as_a_change(new, is_broken):
    assert breaks(["a", "b=1", "*", "c", "d=2"], new.split()) == is_broken
