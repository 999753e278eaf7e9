"""Which files a path stands for: a bundle's root and all that it includes, or one file that is complete."""

import glob
import os
from collections.abc import Iterator
from enum import Enum, auto
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from airflow_provider_xws.cli.native.document import STDIN, SUFFIXES, read_document
from airflow_provider_xws.cli.native.node import Node, merged
from airflow_provider_xws.cli.native.variables import with_long_variables
from airflow_provider_xws.core.model.errors import ArgumentError

MAX_FILES = 1000
PIPE_IN = "Pipe in `databricks bundle validate -o json`"

_ROOT_NAMES = ("databricks.yml", "databricks.yaml", "bundle.yml", "bundle.yaml")
_BUNDLE_KEYS = ("bundle", "include", "resources", "targets", "variables")


class Kind(Enum):
    BUNDLE = auto()
    FRAGMENT = auto()  # one of a bundle's files, whose root was not found
    RESOLVED = auto()  # what `databricks bundle validate` prints: merged, prefixed, and with its variables filled in
    JOB_JSON = auto()  # as the Jobs API has it, so `${...}` is just text
    JOB_YAML = auto()


class Files(NamedTuple):
    kind: Kind
    name: str
    content: Node  # with the included files merged in
    folder: Path | None = None  # the bundle's root
    part: Node | None = None  # the included file that was asked for

    @property
    def is_bundle(self) -> bool:
        return self.kind not in (Kind.JOB_JSON, Kind.JOB_YAML)


def read_files(path: Path | None) -> Files:
    """With no path, the bundle that Databricks' CLI would take."""
    if path is None or (path != STDIN and os.path.isdir(path)):  # noqa: PTH112  Path.is_dir can raise
        path = _nearest_root(path or _current_folder())
    content, is_json = read_document(path)
    name = "standard input" if path == STDIN else str(path)
    if not isinstance(content.value, dict) or content.value.keys().isdisjoint(_BUNDLE_KEYS):
        return Files(Kind.JOB_JSON if is_json else Kind.JOB_YAML, name, content)
    has_root_name, has_bundle = path.name.lower() in _ROOT_NAMES, bool(content["bundle"])
    if content["bundle"]["target"] and not content["targets"]:
        return Files(Kind.RESOLVED, name, content)
    if path != STDIN and not (has_root_name and has_bundle):
        for root in _roots_around(path):
            root_content = read_document(root).content
            if path.resolve() in (file.resolve() for _, file in _matches(root_content, root)):
                return Files(Kind.BUNDLE, name, _with_included(root_content, root), root.parent, content)
    if is_json and has_bundle:  # a root is YAML, so Databricks' CLI printed this
        if content["targets"]:
            raise content.error(
                "`databricks bundle validate` stopped before it chose a target. Correct what it reports."
            )
        return Files(Kind.RESOLVED, name, content)
    if path == STDIN and content["include"]:
        raise content["include"].error(f"the included files cannot be found from here. {PIPE_IN}, or give the path.")
    kind = Kind.BUNDLE if has_root_name or has_bundle else Kind.FRAGMENT
    return Files(kind, name, _with_included(content, path), None if path == STDIN else path.parent)


def _current_folder() -> Path:
    folder = Path(os.environ.get("DATABRICKS_BUNDLE_ROOT", ""))
    if not os.path.exists(folder):  # noqa: PTH110  Path.exists can raise
        raise ArgumentError(f"DATABRICKS_BUNDLE_ROOT: {folder} does not exist. Correct it, or unset it.")
    return folder if folder.is_dir() else folder.parent


def _roots_above(folder: Path) -> Iterator[Path]:
    folder = folder.resolve()
    for each in (folder, *folder.parents):
        roots = [each / name for name in _ROOT_NAMES if os.path.isfile(each / name)]  # noqa: PTH113  as above
        if len(roots) > 1:
            raise ArgumentError(f"{each}: both {roots[0].name} and {roots[1].name} are here. Keep one of them.")
        yield from roots


def _nearest_root(folder: Path) -> Path:
    for root in _roots_above(folder):
        return root
    raise ArgumentError(
        f"There is no databricks.yml in {folder.resolve()} or above it. Give a bundle's folder or a job's JSON."
    )


def _roots_around(path: Path) -> Iterator[Path]:
    """A bundle may also include files outside its folder, as in `../common/*.yml`."""
    yield from (root for root in _roots_above(path.parent) if root != path.resolve())
    yield from (root for root in _roots_above(_current_folder()) if root != path.resolve())


def _matches(root: Node, path: Path) -> Iterator[tuple[Node, Path]]:
    """As in Databricks' CLI, `**` is one folder deep, and `*` matches a leading dot."""
    for pattern in root["include"].sequence:
        text = pattern.text.replace("[^", "[!")
        names = glob.glob(text, root_dir=path.parent, include_hidden=True) if text.isprintable() else []  # noqa: PTH207
        if not names and not glob.has_magic(text):
            names = [text] if text.isprintable() else [repr(text)]
        yield from ((pattern, path.parent / name) for name in sorted(names))


def _with_included(root: Node, path: Path) -> Node:
    found: dict[Path, Path] = {}
    for pattern, file in _matches(root, path):
        name = os.path.relpath(file, path.parent)
        if not os.path.lexists(file):
            raise pattern.error(f"the included file {pattern.text!r} does not exist. Correct its path.")
        # Errors quote what they find, and another kind of file may hold secrets.
        if file.suffix.lower() not in SUFFIXES:
            raise pattern.error(f"the included {name!r} is not .yml, .yaml or .json. Leave it out of `include`.")
        found.setdefault(file.resolve(), file)
        if len(found) > MAX_FILES:
            raise pattern.error(f"the bundle is past the limit of {MAX_FILES:,} files. {PIPE_IN}.")
    found.pop(path.resolve(), None)
    contents = [root, *(read_document(file).content for file in found.values())]
    return reduce(merged, map(with_long_variables, contents))
