"""A value of a YAML or JSON file, which knows where it was written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import one_line


@dataclass(frozen=True, slots=True, repr=False)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    place: str
    warnings: frozenset[str] = frozenset()  # for whoever uses this value

    def error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self.place}: {one_line(message, 400)}")

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "Node":
        """A missing key gives an empty node."""
        return self._handed_down(self._keys.get(key, Node(None, self.place)))

    @property
    def mapping(self) -> "dict[str, Node]":
        return {key: self._handed_down(node) for key, node in self._keys.items()} if self.warnings else self._keys

    def _handed_down(self, child: "Node") -> "Node":
        return child.warned(*self.warnings)

    @property
    def _keys(self) -> "dict[str, Node]":
        if self.value and not isinstance(self.value, dict):
            raise self.error(f"expected keys with values, but found {self._kind}. Check the indentation.")
        return self.value if isinstance(self.value, dict) else {}

    @property
    def sequence(self) -> "list[Node]":
        if self.value and not isinstance(self.value, list):
            raise self.error(f"expected a list, but found {self._kind}. Make each entry an item of one.")
        return list(map(self._handed_down, self.value)) if isinstance(self.value, list) else []

    @property
    def text(self) -> str:
        if isinstance(self.value, list | dict):
            raise self.error(f"expected one value, but found {self._kind}. Put it in quotes if it is text.")
        return self.value or ""

    @property
    def _kind(self) -> str:
        return repr(self.value) if isinstance(self.value, str) else "a list" if isinstance(self.value, list) else "keys"

    def warned(self, *warnings: str) -> "Node":
        return replace(self, warnings=self.warnings.union(warnings)) if warnings else self

    def with_each(self, key: str, change: "Callable[[Node], Node]") -> "Node":
        """With each value of the mapping under `key` changed."""
        if not self[key]:
            return self
        changed = replace(self[key], value={name: change(node) for name, node in self[key].mapping.items()})
        return replace(self, value=self.mapping | {key: changed})

    def texts(self, path: str = "") -> Iterator[tuple[str, str]]:
        """All the text below this node, by path."""
        if isinstance(self.value, str):
            yield path.lstrip("."), self.value
        elif isinstance(self.value, list):
            for index, child in enumerate(self.value):
                yield from child.texts(f"{path}[{index}]")
        else:
            for key, child in sorted(self.mapping.items()):
                yield from child.texts(f"{path}.{key}")


def merged(base: Node, over: Node) -> Node:
    """As in a bundle, keys are merged and lists are joined."""
    if isinstance(base.value, dict) and isinstance(over.value, dict):
        both = {key: merged(base[key], node) if key in base.value else node for key, node in over.mapping.items()}
        return Node(base.mapping | both, base.place)
    if isinstance(base.value, list) and isinstance(over.value, list):
        return Node(base.sequence + over.sequence, base.place)
    return base if over.value is None else over
