"""A bundle's variables. As in Databricks' CLI, the first of these gives the value:

1. `--var`
2. `BUNDLE_VAR_name`
3. a `lookup`, unless the target gives a value in its place
4. `.databricks/bundle/TARGET/variable-overrides.json`
5. the target's value
6. the `default`
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from airflow_provider_xws.cli.native.document import read_document
from airflow_provider_xws.cli.native.node import Node
from airflow_provider_xws.core.text import did_you_mean

# Any other keys in a target's variable are those of a complex value.
_LONG_FORMS = (
    {"default"},
    {"default", "type"},
    {"default", "description"},
    {"default", "type", "description"},
    {"lookup"},
    {"lookup", "description"},
)


def with_long_variables(file: Node) -> Node:
    """One of a bundle's files, with each `name: value` written out as `name: {default: value}`."""

    def declared(node: Node) -> Node:
        return node if isinstance(node.value, dict) else replace(node, value={"default": node})

    def overridden(node: Node) -> Node:
        is_long = isinstance(node.value, dict) and set(node.value) in _LONG_FORMS
        return node if is_long else replace(node, value={"default": node})

    file = file.with_each("variables", declared)
    return file.with_each("targets", lambda target: target.with_each("variables", overridden))


def definitions(declared: Node, of_target: Node, given: Mapping[str, str], overrides_file: Path | None) -> Node:
    """Each variable with its `value`, or else its `lookup`, as `databricks bundle validate` would print them."""
    for name in sorted(given.keys() - declared.mapping.keys()):
        hint = did_you_mean(name, declared.mapping) if declared else "Drop it."
        raise Node(None, f"--var {name}").error(f"no such variable is declared. {hint}")
    in_file = Node(None, "")
    if overrides_file and os.path.isfile(overrides_file):  # noqa: PTH113  Path.is_file can raise
        in_file = read_document(overrides_file).content
    variables = {
        name: _definition(name, declared[name], of_target[name], given.get(name), in_file[name])
        for name in declared.mapping | of_target.mapping
    }
    return Node(variables, declared.place)


def _definition(name: str, declared: Node, of_target: Node, given: str | None, in_file: Node) -> Node:
    is_complex = declared["type"].text.strip().lower() == "complex"
    written = of_target if of_target["default"].value is not None or of_target["lookup"] else declared
    variable = f"BUNDLE_VAR_{name}"
    if given is not None or variable in os.environ:
        value = (
            Node(given, f"--var {name}") if given is not None else _noted(name, Node(os.environ[variable], variable))
        )
        if is_complex:
            raise value.error("a complex variable cannot be set this way. Put its value in variable-overrides.json.")
    elif declared["value"].value is not None:
        value = declared["value"]
    elif written["lookup"]:
        return Node({"lookup": written["lookup"]}, written.place)
    elif in_file.value is not None:
        if is_complex == isinstance(in_file.value, str):
            wanted = "is complex, so give it keys or a list" if is_complex else "is not complex, so give it one value"
            raise in_file.error(f"the variable {name} {wanted}.")
        value = _noted(name, in_file)
    else:
        value = written["default"]
    return Node({"value": value}, written.place)


def _noted(name: str, value: Node) -> Node:
    """Neither the bundle nor the command line shows such a value, and it may be left over from another deployment."""
    return value.warned(f"The variable {name} is taken from {value.place}.")
