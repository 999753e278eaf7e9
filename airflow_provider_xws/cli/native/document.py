"""A YAML or JSON file as a tree of nodes.

Scalars stay text, so that YAML's guesses (010 is 8, `no` is false) never change an id or a name.
"""

import json
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import yaml

from airflow_provider_xws.cli.native.node import Node
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import one_line

SUFFIXES = (".yml", ".yaml", ".json")
STDIN = Path("-")
MAX_BYTES = 4_000_000
MAX_DEPTH = 50
MAX_ALIASES = 1000
MAX_VALUES = 100_000  # with the aliases written out, since a few can stand for billions


class Document(NamedTuple):
    content: Node
    is_json: bool


def read_document(path: Path) -> Document:
    name = "standard input" if path == STDIN else str(path)
    if path == STDIN and not sys.stdin:
        raise ArgumentError("Standard input is closed. Pipe something in, or give a path.")
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ArgumentError(
            f"{name}: cannot be read ({error.strerror}). Give a bundle's folder or YAML, or a job's JSON."
        ) from None
    if len(data) > MAX_BYTES:
        raise _too_much(name, f"{MAX_BYTES:,} bytes")
    if not data.strip():
        if path == STDIN:
            raise ArgumentError("Standard input is empty. See what the command before the pipe reports.")
        raise ArgumentError(f"{name}: the file is empty. Export or save it again.")
    suffix = path.suffix.lower()
    # A pipe has no suffix. Its first character comes after any byte-order mark.
    is_json = suffix == ".json" if suffix in SUFFIXES else data.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1] in b"{["
    return Document(_parse(data, name, is_json), is_json)


def _parse(data: bytes, name: str, is_json: bool) -> Node:
    try:
        return _Reader(name).read_json(data) if is_json else _Reader(name).read_yaml(data)
    except json.JSONDecodeError as error:
        line, problem = error.lineno, f"this is not valid JSON ({error.msg}). Correct it"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        problem = f"this is not valid YAML ({error.problem}{began}). Correct it"
    except (yaml.reader.ReaderError, UnicodeDecodeError) as error:
        offset = error.start if isinstance(error, UnicodeDecodeError) else error.position
        line, problem = data.count(b"\n", 0, offset) + 1, f"this is not text ({error.reason}). Save the file as UTF-8"
    except RecursionError:
        raise _too_much(name, f"{MAX_DEPTH} levels of nesting") from None
    quoted = b"".join(data.splitlines()[line - 1 : line])[:80].decode(errors="replace")
    raise ArgumentError(f"{name}, line {line}: {problem}." + (f"\nThe line starts {quoted!r}" if quoted else ""))


class _Reader:
    def __init__(self, name: str) -> None:
        self._name = name
        self._values = 0

    def read_json(self, data: bytes) -> Node:
        parsed = json.loads(data, parse_int=str, parse_float=str, object_pairs_hook=tuple)
        return self._from_json(parsed, "", 0)

    def _from_json(self, value: object, path: str, depth: int) -> Node:
        place = f"{self._name}, at {one_line(path[path.startswith('.') :])}" if path else self._name
        self._count(place, depth)
        if isinstance(value, tuple):
            return Node(_last_wins((k, self._from_json(v, f"{path}.{k}", depth + 1)) for k, v in value), place)
        if isinstance(value, list):
            return Node([self._from_json(v, f"{path}[{i}]", depth + 1) for i, v in enumerate(value)], place)
        return Node(value if isinstance(value, str | None) else json.dumps(value), place)

    def read_yaml(self, data: bytes) -> Node:
        # Events come without recursion, so the limits hold before anything is built.
        depth = aliases = 0
        for event in yaml.parse(data, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if isinstance(event, yaml.NodeEvent):
                self._count(self._place(event), depth)
            if aliases > MAX_ALIASES:
                raise _too_much(self._place(event), f"{MAX_ALIASES:,} aliases")
        self._values = 0
        documents = [node for tree in yaml.compose_all(data, yaml.CSafeLoader) if (node := self._from_yaml(tree, 0))]
        if len(documents) > 1:
            raise documents[1].error("a second YAML document starts here. Put it in a file of its own.")
        return documents[0] if documents else Node(None, self._name)

    def _from_yaml(self, node: yaml.Node, depth: int) -> Node:
        place = self._place(node)
        self._count(place, depth)
        if isinstance(node, yaml.ScalarNode):
            return Node(None if node.tag.endswith(":null") else node.value, place)
        if isinstance(node, yaml.SequenceNode):
            return Node([self._from_yaml(item, depth + 1) for item in node.value], place)
        own, inherited = [], dict[str, Node]()
        for key, value in node.value:
            child = self._from_yaml(value, depth + 1)
            if key.tag.endswith(":merge"):
                for base in child.value if isinstance(child.value, list) else [child]:
                    inherited = base.mapping | inherited
            else:
                own.append((self._from_yaml(key, depth + 1).text, child))
        return Node(inherited | _last_wins(own), place)

    def _place(self, part: yaml.Node | yaml.Event) -> str:
        return f"{self._name}, line {part.start_mark.line + 1}" if part.start_mark else self._name

    def _count(self, place: str, depth: int) -> None:
        self._values += 1
        if depth > MAX_DEPTH:
            raise _too_much(place, f"{MAX_DEPTH} levels of nesting")
        if self._values > MAX_VALUES:
            raise _too_much(place, f"{MAX_VALUES:,} values, counting those that aliases repeat")


def _last_wins(pairs: Iterable[tuple[str, Node]]) -> dict[str, Node]:
    mapping: dict[str, Node] = {}
    for key, node in pairs:
        warning = f"{node.place}: {one_line(key)!r} is given more than once. The last one counts."
        mapping[key] = node.warned(warning) if key in mapping else node
    return mapping


def _too_much(place: str, limit: str) -> ArgumentError:
    return ArgumentError(f"{place}: the file is past the limit of {limit}. Copy the job to a smaller file.")
