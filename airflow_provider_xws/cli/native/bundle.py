"""What a bundle says once its includes, its target and its `${...}` references are applied."""

import glob
import re
from collections.abc import Mapping
from functools import reduce
from pathlib import Path

from airflow_provider_xws.cli.native.document import SUFFIXES, Node, read_document
from airflow_provider_xws.core.values import nearest

MAX_FILES = 1000
MAX_REFERENCE_DEPTH = 20
MAX_CHARACTERS = 10_000

_REFERENCE = re.compile(r"\$\{([\w.\[\]-]+)\}")


class Bundle:
    """`given` has the values of references that the command line sets, such as `var.region`."""

    def __init__(self, root: Node, path: Path, target: str | None, given: Mapping[str, str]) -> None:
        self._given = given
        self._resolved: dict[str, Node] = {}
        root = reduce(_merged, map(read_document, _included(root, path)), root)
        if root["environments"]:
            raise root["environments"].error("`environments` is not read. Rename it to `targets`, its present name.")
        self.target = _target_name(root, target)
        overrides = root["targets"][self.target]
        self._variables = root["variables"].mapping | overrides["variables"].mapping
        self._root = _merged(root, overrides)

    @property
    def jobs(self) -> dict[str, Node]:
        return self._root["resources"]["jobs"].mapping

    @property
    def presets(self) -> Node:
        return self._root["presets"]

    @property
    def in_development(self) -> bool:
        return self._root["mode"].text.strip().lower() == "development"

    def used(self, reference: str) -> bool:
        return reference in self._resolved

    def given(self, reference: str, place: str) -> Node:
        """What the command line sets, or an empty node."""
        if reference in self._given:
            self._resolved[reference] = Node(self._given[reference], f"--set {reference}")
        return self._resolved.get(reference, Node(None, place))

    def resolve(self, node: Node, depth: int = 0) -> Node:
        """The node with its own references replaced. Those of its children wait until they are needed."""
        if not isinstance(node.value, str):
            return node
        if whole := _REFERENCE.fullmatch(node.value.strip()):
            return self._look_up(whole[1], node, depth)
        text = ""
        for index, part in enumerate(_REFERENCE.split(node.value)):
            text += self._look_up(part, node, depth).text if index % 2 else part
            if len(text) > MAX_CHARACTERS:
                raise node.error(f"this is longer than {MAX_CHARACTERS:,} characters. Shorten it.")
        return Node(text, node.place)

    def _look_up(self, reference: str, user: Node, depth: int) -> Node:
        if depth > MAX_REFERENCE_DEPTH:
            raise user.error(f"${{{reference}}} refers to itself. Break the circle.")
        self.given(reference, user.place)
        if reference not in self._resolved:
            node = self._find(reference, user, depth + 1)
            if node.value is None:
                raise user.error(f"${{{reference}}} {self._why_unknown(reference)} with --set {reference}=VALUE.")
            self._resolved[reference] = self.resolve(node, depth + 1)
        return self._resolved[reference]

    def _find(self, reference: str, user: Node, depth: int) -> Node:
        if reference in ("bundle.target", "bundle.environment"):
            return Node(self.target or None, user.place)
        steps, node = re.findall(r"[\w-]+", reference), self._root
        if len(steps) > 1 and steps[0] == "var":
            node = self._variables.get(steps[1], Node(None, user.place))
            if steps[2:]:
                node = self._look_up(f"var.{steps[1]}", user, depth)
            elif isinstance(node.value, dict):
                # `databricks bundle validate` prints the value that it has worked out.
                node = node["value"] if node["value"].value is not None else node["default"]
            steps = steps[2:]
        for step in steps:
            node = self.resolve(node, depth)
            children = dict(enumerate(node.value)) if isinstance(node.value, list) else {}
            node = children.get(int(step[:9]), Node(None, "")) if step.isdecimal() and children else node[step]
        return node

    def _why_unknown(self, reference: str) -> str:
        kind, _, name = reference.partition(".")
        if kind != "var":
            return "is known only to Databricks, once the bundle is deployed. Give it"
        if (name := re.split(r"[.\[]", name)[0]) not in self._variables:
            return "is not declared here. Import the bundle's databricks.yml, or give it"
        variable = self._variables[name]
        looked_up = isinstance(variable.value, dict) and variable["lookup"]
        return "is looked up in the workspace. Give it" if looked_up else "has no default. Give it"


def _included(root: Node, path: Path) -> list[Path]:
    found: dict[Path, None] = {}
    for pattern in root["include"].sequence:
        names = glob.glob(pattern.text, root_dir=path.parent) if pattern.text.isprintable() else []  # noqa: PTH207
        if not names and not glob.has_magic(pattern.text):
            raise pattern.error(f"the included file {pattern.text!r} does not exist. Correct its path.")
        # Errors quote what they find, and another kind of file may hold secrets.
        if others := sorted(name for name in names if Path(name).suffix.lower() not in SUFFIXES):
            raise pattern.error(f"the included {others[0]!r} is not .yml, .yaml or .json. Leave it out of `include`.")
        found |= dict.fromkeys(path.parent / name for name in sorted(names))
        if len(found) > MAX_FILES:
            raise pattern.error(f"the bundle is past the limit of {MAX_FILES:,} files. Import the job's own file.")
    return [file for file in found if file.resolve() != path.resolve()]


def _target_name(root: Node, wanted: str | None) -> str:
    targets = root["targets"].mapping
    if wanted is not None:
        if wanted not in targets:
            hint = f"Did you mean {nearest(wanted, targets)!r}?" if targets else "Drop --target."
            raise root["targets"].error(f"there is no target {wanted!r}. {hint}")
        return wanted
    defaults = [name for name in targets if targets[name]["default"].text.strip().lower() in ("true", "yes", "on")]
    if len(candidates := defaults or list(targets)) > 1:
        raise root["targets"].error(f"no one target is the default. Give --target: {', '.join(sorted(targets))}.")
    return candidates[0] if candidates else ""


def _merged(base: Node, over: Node) -> Node:
    """As in a bundle, keys are merged and lists are joined."""
    if isinstance(base.value, dict) and isinstance(over.value, dict):
        return Node(base.value | {key: _merged(base[key], node) for key, node in over.value.items()}, base.place)
    if isinstance(base.value, list) and isinstance(over.value, list):
        return Node(base.value + over.value, base.place)
    return base if over.value is None else over
