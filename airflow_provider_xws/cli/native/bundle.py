"""What a bundle's `${...}` references stand for, and the names under which its jobs are deployed."""

import re
from collections.abc import Mapping
from contextlib import suppress

from airflow_provider_xws.cli.native.files import PIPE_IN, Kind
from airflow_provider_xws.cli.native.node import Node
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import did_you_mean

MAX_REFERENCE_DEPTH = 20
MAX_CHARACTERS = 10_000

_REFERENCE = re.compile(r"(?<!\$)\$\{([\w.\[\]-]+)\}")
# Databricks' CLI has turned each `$${text}` into `${text}`, and leaves only these to resolve.
_LEFT_BY_VALIDATE = re.compile(r"\$\{((?:resources|var|bundle|workspace)\.[\w.\[\]-]+)\}")
_USER = "workspace.current_user.short_name"
_STOPPED = "`databricks bundle validate` stopped early. Correct what it reports, and run it again."


class Bundle:
    """`root` has its target applied. `given` has the references that `--set` names, such as `var.region`."""

    def __init__(self, root: Node, kind: Kind, given: Mapping[str, str]) -> None:
        self._root = root
        self._kind = kind
        self._given = given
        self._pattern = _LEFT_BY_VALIDATE if kind is Kind.RESOLVED else _REFERENCE
        self._resolved: dict[str, Node] = {}

    @property
    def target(self) -> Node:
        return self._root["bundle"]["target"]

    @property
    def jobs(self) -> dict[str, Node]:
        return self._root["resources"]["jobs"].mapping

    @property
    def pause_status(self) -> Node:
        """For a trigger that has none of its own."""
        mode = self._root["bundle"]["mode"]
        by_mode = Node("PAUSED" if self._in_development(0) else "UNPAUSED", mode.place, mode.warnings)
        return self._root["presets"]["trigger_pause_status"] or by_mode

    @property
    def python(self) -> Node:
        """The code that adds or changes resources as the bundle is deployed, if it has yet to run."""
        code = self._root["python"] or self._root["experimental"]["python"]
        return Node(None, code.place) if self._kind is Kind.RESOLVED else code

    def used(self, reference: str) -> bool:
        return reference in self._resolved

    def given(self, reference: str, place: str) -> Node:
        """What the command line sets, or an empty node."""
        if reference not in self._given:
            return Node(None, place)
        return self._resolved.setdefault(reference, Node(self._given[reference], f"--set {reference}"))

    def resolve(self, node: Node, depth: int = 0) -> Node:
        """The node with its own references replaced. Those of its children wait until they are needed."""
        if not isinstance(node.value, str) or self._kind is Kind.JOB_JSON:
            return node
        if whole := self._pattern.fullmatch(node.value.strip()):
            return self._look_up(whole[1], node, depth).warned(*node.warnings)
        text, warnings = "", node.warnings
        for index, part in enumerate(self._pattern.split(node.value)):
            if index % 2:
                value = self._look_up(part, node, depth)
                text, warnings = text + value.text, warnings | value.warnings
            else:
                text += part if self._kind is Kind.RESOLVED else part.replace("$${", "${")
            if len(text) > MAX_CHARACTERS:
                raise node.error(f"this is longer than {MAX_CHARACTERS:,} characters. Shorten it.")
        return Node(text, node.place, warnings)

    def name_for_id(self, job_id: Node, depth: int = 0) -> Node | None:
        """The job's name, if this stands for an id that only the workspace knows: a job of the bundle, or a lookup."""
        whole = self._pattern.fullmatch(job_id.value.strip()) if isinstance(job_id.value, str) else None
        if not whole or whole[1] in self._given or self._kind is Kind.JOB_JSON or depth > MAX_REFERENCE_DEPTH:
            return None
        found = self._find(whole[1], job_id, 0)
        match _steps(whole[1]):
            case _ if found.value is not None:
                name = self.name_for_id(found, depth + 1)
            case ["resources", "jobs", key, "id"] if key in self.jobs:
                name = self.unique_name(key)
            case ["var", variable] if lookup := self._root["variables"][variable]["lookup"]["job"]:
                name = self.resolve(lookup)
            case _:
                name = None
        return None if name is None else name.warned(*job_id.warnings)

    def unique_name(self, key: str) -> Node:
        """The name that the job is deployed under, if that is enough to find it."""
        name = self._deployed_name(key, 0)
        for other in sorted(self.jobs.keys() - {key}):
            twin = ""
            with suppress(ArgumentError):  # nothing needs that job's name
                twin = self._deployed_name(other, 0).text
            if twin == name.text:
                raise name.error(
                    f"the jobs {key} and {other} are both called {twin!r}. Rename one, or {_give_id(key)}."
                )
        return name

    def _deployed_name(self, key: str, depth: int) -> Node:
        job = self.resolve(self.jobs[key], depth)
        if not job["name"]:
            raise job.error(f"the job has no name to be found by. Name it, or {_give_id(key)}.")
        if self.python["mutators"]:
            raise job.error(f"the bundle's Python mutators may rename the job. {PIPE_IN}, or {_give_id(key)}.")
        name = self.resolve(job["name"], depth)
        prefix = self.resolve(self._root["presets"]["name_prefix"], depth)
        by_user = self._in_development(depth) and not prefix
        if self._kind is Kind.RESOLVED:
            # It prints the bundle even after an error, such as a failed login. It sets `deployment` last.
            if not (job["deployment"] or name.text.startswith("[dev " if by_user else prefix.text)):
                raise name.error(f"the name lacks the target's prefix, so {_STOPPED}")
            return name
        if by_user:
            if not (user := self.given(_USER, job.place)):
                raise job.error(
                    f"target {self.target.text!r} is in development mode, which puts a user's name into the job's. "
                    f"{PIPE_IN}, choose another --target, or {_give_id(key)}."
                )
            prefix = Node(f"[dev {user.text}] ", user.place)
        warnings = prefix.warnings | name.warnings | self._root["bundle"]["mode"].warnings
        if self._kind is Kind.FRAGMENT:
            warnings |= {
                f"{name.place}: no databricks.yml includes this file, so the name lacks any prefix that its bundle "
                f"adds. Check it, import the bundle's databricks.yml, or {_give_id(key)}."
            }
        return Node(prefix.text + name.text, name.place, warnings)

    def _in_development(self, depth: int) -> bool:
        return self.resolve(self._root["bundle"]["mode"], depth).text.strip().lower() == "development"

    def _look_up(self, reference: str, user: Node, depth: int) -> Node:
        if depth > MAX_REFERENCE_DEPTH:
            raise user.error(f"${{{reference}}} refers to itself. Break the circle.")
        self.given(reference, user.place)
        if reference not in self._resolved:
            match _steps(reference):
                case ["resources", "jobs", key, "name"] if key in self.jobs:
                    value = self._deployed_name(key, depth + 1)
                case _:
                    value = self.resolve(self._find(reference, user, depth + 1), depth + 1)
            if value.value is None:
                raise user.error(f"${{{reference}}} {self._why_unknown(reference)}")
            self._resolved[reference] = value
        return self._resolved[reference]

    def _find(self, reference: str, user: Node, depth: int) -> Node:
        match _steps(reference):
            case ["var", name]:
                return self._root["variables"][name]["value"]
            case ["var", name, *steps]:
                node = self._look_up(f"var.{name}", user, depth)
            case steps:
                node = self._root
        for step in steps:
            node = self.resolve(node, depth)
            children = dict(enumerate(node.value)) if isinstance(node.value, list) else {}
            node = children.get(int(step[:9]), Node(None, "")) if step.isdecimal() and children else node[step]
        return node

    def _why_unknown(self, reference: str) -> str:
        give = f"give it with --set {reference}=VALUE."
        variables = self._root["variables"].mapping
        match _steps(reference):
            case ["var", *_] if self._kind is Kind.RESOLVED:
                return f"has no value, so {_STOPPED}"
            case ["var", name, *_] if name not in variables:
                return f"is not declared here. Import the bundle's databricks.yml, or {give}"
            case ["var", name] if variables[name]["lookup"]:
                return f"is looked up in the workspace. {PIPE_IN}, or give it with --var {name}=VALUE."
            case ["var", name]:
                return f"has no default. Give it with --var {name}=VALUE."
            case ["var", name, *_]:
                return f"is not in the value of {name}. Correct it, or {give}"
            case ["resources", "jobs", key, *_] if self.jobs and key not in self.jobs:
                if self.python:
                    return f"is not a job in these files. {PIPE_IN}, or {give}"
                return f"is not a job in these files. {did_you_mean(key, self.jobs)} Or else {give}"
            case ["workspace" | "bundle", *_] if self._kind is not Kind.RESOLVED:
                return f"is known only to Databricks' CLI. {PIPE_IN}, or {give}"
            case _:
                return f"is known only to Databricks, once the bundle is deployed. Look it up, and {give}"


def _steps(reference: str) -> list[str]:
    return re.findall(r"[\w-]+", reference)


def _give_id(key: str) -> str:
    return f"give its id with --set resources.jobs.{key}.id=ID"
