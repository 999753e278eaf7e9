"""A bundle as one of its targets sees it."""

import os
from collections.abc import Mapping
from dataclasses import replace

from airflow_provider_xws.cli.native.files import Files, Kind
from airflow_provider_xws.cli.native.node import Node, merged
from airflow_provider_xws.cli.native.variables import definitions
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import did_you_mean

_TARGET_VARIABLE = "DATABRICKS_BUNDLE_TARGET"


def for_target(files: Files, wanted: str | None, variables: Mapping[str, str]) -> Node:
    """In the shape that `databricks bundle validate` prints, but with references and names still as written."""
    root = files.content
    if not files.is_bundle:
        if wanted is not None or variables:
            raise root.error(f"this is a job, not a bundle. Drop {'--var' if variables else '--target'}.")
        return Node({}, root.place)
    if files.kind is Kind.RESOLVED:
        chosen = root["bundle"]["target"].text
        if variables or wanted not in (None, chosen):
            raise ArgumentError(
                f"{files.name} is resolved already, for the target {chosen!r}. "
                f"Give {'--var' if variables else '--target'} to `databricks bundle validate` instead."
            )
        return root
    if root["environments"]:
        raise root["environments"].error("`environments` is not read. Rename it to `targets`, its present name.")
    name = _target_name(files, wanted)
    target = root["targets"][name.text]
    overrides_file = files.folder and files.folder / ".databricks/bundle" / name.text / "variable-overrides.json"
    own = {key: target[key] for key in ("bundle", "workspace", "resources", "presets")}
    facts = {"target": name, "environment": name, "mode": target["mode"], "git": target["git"]}
    root = merged(merged(root, Node(own, target.place)), Node({"bundle": Node(facts, target.place)}, target.place))
    values = definitions(root["variables"], target["variables"], variables, overrides_file)
    return replace(root, value=root.mapping | {"variables": values})


def _target_name(files: Files, wanted: str | None) -> Node:
    node = files.content["targets"]
    # Databricks' CLI gives a bundle without targets this one.
    targets = node.mapping or ({"default": Node(None, node.place)} if files.kind is Kind.BUNDLE else {})
    source = "--target"
    if wanted is None and targets and os.environ.get(_TARGET_VARIABLE):
        wanted, source = os.environ[_TARGET_VARIABLE], _TARGET_VARIABLE
    if wanted is not None:
        if wanted not in targets:
            hint = did_you_mean(wanted, targets) if node else f"Drop {source}."
            raise node.error(f"there is no target {wanted!r}, which {source} names. {hint}")
        return Node(wanted, source)
    defaults = [name for name in targets if targets[name]["default"].text.strip().lower() in ("true", "yes", "on")]
    if len(candidates := defaults or list(targets)) > 1:
        raise node.error(f"no one target is the default. Give --target: {', '.join(sorted(targets))}.")
    name = Node(candidates[0] if candidates else None, node.place)
    return name.warned(*(warning for target in targets.values() for warning in target["default"].warnings))
