"""Each `job_completion` trigger of a file as the arguments of a sensor and a launch, and what had to be left out."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from airflow_provider_xws.cli.native.bundle import Bundle
from airflow_provider_xws.cli.native.files import PIPE_IN, Files, read_files
from airflow_provider_xws.cli.native.node import Node
from airflow_provider_xws.cli.native.target import for_target
from airflow_provider_xws.core.arguments.barrier import BarrierArguments, IfStatus
from airflow_provider_xws.core.arguments.values import Id, choice, parse
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import did_you_mean, one_line

_COMPLETED_JOBS = re.compile(r"\s*\{\{\s*job\.trigger\.job_completion\.completed_jobs\s*\}\}\s*")
_FROM_TRIGGER = re.compile(r"\{\{\s*job\.trigger\.job_completion[\w.]*")
_ID, _STATUS = TypeAdapter[int](Id), TypeAdapter[str](IfStatus)
_PAUSE = TypeAdapter[str](Annotated[str, choice("PAUSED", "UNPAUSED")])


class Choices(NamedTuple):
    """What a file cannot say."""

    target: str | None
    given: Mapping[str, str]
    variables: Mapping[str, str]
    workspaces: Mapping[int, str]
    launch_conn_id: str


@dataclass
class Translation:
    dag_id: str
    wait: dict[str, Any]
    launch: dict[str, Any]
    paused: bool
    target: str
    lost: list[str] = field(default_factory=list)  # without these the DAG does something else than the trigger
    staying: list[str] = field(default_factory=list)  # the job's other triggers, which stay with Databricks
    warnings: list[str] = field(default_factory=list)  # about the values that the DAG uses


def translate(path: Path | None, choices: Choices) -> list[Translation]:
    """Raises one error for all that is wrong or unknown in the triggers."""
    files = read_files(path)
    bundle = Bundle(for_target(files, choices.target, choices.variables), files.kind, choices.given)
    translator = _Translator(bundle, choices)
    found = [
        translation
        for key, job_id, settings in (
            _jobs_of_bundle(bundle, files) if files.is_bundle else _jobs_of_api(files.content)
        )
        for translation in translator.job(key, job_id, settings)
    ]
    if translator.faults:
        raise ArgumentError("\n".join(list(translator.faults)[:20]))
    if not found:
        hint = f"{PIPE_IN}, which runs the bundle's Python." if bundle.python else "Check the file and --target."
        raise ArgumentError(f"{files.name}: no job has job_completion under trigger or triggers. {hint}")
    if unused := [reference for reference in choices.given if not bundle.used(reference)]:
        raise ArgumentError(f"--set {unused[0]}: no trigger needs this. Check its spelling, or drop it.")
    if unused := [str(i) for i in choices.workspaces if not any(i in each.wait["workspaces"] for each in found)]:
        raise ArgumentError(f"--workspace {unused[0]}: no trigger waits for that workspace. Check the id, or drop it.")
    return sorted(found, key=lambda translation: translation.dag_id)


def _jobs_of_bundle(bundle: Bundle, files: Files) -> Iterator[tuple[str, Node, Node]]:
    """Of an included file, only the jobs that it defines or changes."""
    part = files.content if files.part is None else files.part
    keys = {key for node in (part, part["targets"][bundle.target.text]) for key in node["resources"]["jobs"].mapping}
    for key in sorted(keys):
        settings = bundle.resolve(bundle.jobs[key])
        yield key, settings["id"], settings


def _jobs_of_api(root: Node) -> Iterator[tuple[str, Node, Node]]:
    """The JSON of jobs/get, jobs/list, jobs/create or jobs/reset."""
    for job in root.value if isinstance(root.value, list) else root["jobs"].sequence or [root]:
        yield "", job["job_id"], job["settings"] or job["new_settings"] or job


class _Translator:
    def __init__(self, bundle: Bundle, choices: Choices) -> None:
        self.faults: dict[str, None] = {}
        self._bundle = bundle
        self._choices = choices
        self._dag_ids: set[str] = set()
        self._warnings: set[str] = set()

    def job(self, key: str, job_id: Node, settings: Node) -> Iterator[Translation]:
        listed = [settings["trigger"], *self._bundle.resolve(settings["triggers"]).sequence]
        triggers = [trigger for trigger in map(self._bundle.resolve, listed) if trigger]
        ours = [trigger for trigger in triggers if "job_completion" in trigger.mapping]
        others = {name for t in triggers if "job_completion" not in t.mapping for name in t.mapping}
        others |= {name for name in ("schedule", "continuous") if settings[name]}
        for trigger in ours:
            known = len(self.faults)
            self._warnings = set(self._bundle.target.warnings)
            if self._bundle.python:
                self._warnings.add(f"The bundle's Python was not run, and may add or change triggers. {PIPE_IN}.")
            wait = self._wait(self._use(trigger["job_completion"]))
            launch = {"databricks_conn_id": self._choices.launch_conn_id, **self._downstream(key, job_id, settings)}
            parameters, lost = self._parameters(settings, trigger)
            lost += [
                f"{one_line(name, 60)}: {_ADVICE.get(name, 'the DAG has nothing like it.')}"
                for name, node in sorted(trigger.mapping.items())
                if node and name not in ("job_completion", "pause_status", "overrides")
            ]
            paused = self._paused(trigger)
            if len(self.faults) == known and wait:
                dag_id = self._dag_id(key or settings["name"].text or f"job_{launch.get('job_id')}")
                staying = [
                    one_line(name, 60) for name in sorted(others - {"pause_status", "overrides", "sql_condition"})
                ]
                target, warnings = self._bundle.target.text, sorted(self._warnings)
                yield Translation(dag_id, wait, launch | parameters, paused, target, lost, staying, warnings)

    def _wait(self, block: Node) -> dict[str, Any] | None:
        self._refuse_other_keys(block, "jobs", "if_status")
        jobs = []
        for entry in map(self._use, self._use(block["jobs"]).sequence):
            self._refuse_other_keys(entry, "workspace_id", "job_id")
            jobs.append(
                {"workspace_id": self._value(_ID, "workspace_id", entry["workspace_id"]), **self._upstream(entry)}
            )
        status = block["if_status"]
        if_status = self._value(_STATUS, "if_status", status or Node("SUCCESS", status.place, status.warnings))
        if not (if_status and all(all(job.values()) for job in jobs)):
            return None
        ids = [job["workspace_id"] for job in jobs]
        workspaces = {i: self._choices.workspaces.get(i, f"databricks_{i}") for i in ids}
        # The native trigger has only "all". Saying so spares FAILED the warning that this may not be meant.
        require = {"require": "all"} if if_status == "FAILED" and len(jobs) > 1 else {}
        wait = {"workspaces": workspaces, "jobs": jobs, "if_status": if_status, **require}
        try:
            parse(BarrierArguments, wait)
        except ArgumentError as error:
            self._note(block.error(str(error)))
        return wait

    def _upstream(self, entry: Node) -> dict[str, Any]:
        try:
            name = self._bundle.name_for_id(entry["job_id"])
        except ArgumentError as error:
            self._note(error)
            return {"job_id": None}
        return {"job_id": self._value(_ID, "job_id", entry["job_id"])} if name is None else self._named(name)

    def _downstream(self, key: str, job_id: Node, settings: Node) -> dict[str, Any]:
        if job_id := self._bundle.given(f"resources.jobs.{key}.id", job_id.place) or job_id:
            return {"job_id": self._value(_ID, "the job's id", job_id)}
        try:
            if not (key or settings["name"]):
                raise settings.error("the job has no name to be found by. Add its job_id to the file.")
            return self._named(self._bundle.unique_name(key) if key else self._use(settings["name"]))
        except ArgumentError as error:
            self._note(error)
            return {}

    def _named(self, name: Node) -> dict[str, Any]:
        self._warnings |= name.warnings
        if not name.text.strip():
            self._note(name.error("the job's name is empty. Give it one."))
        elif not name.text.strip().isprintable():
            self._warnings.add(
                f"{name.place}: the name {name.text!r} has an invisible character. Check that it is meant."
            )
        return {"job_name": name.text.strip()}

    def _parameters(self, settings: Node, trigger: Node) -> tuple[dict[str, Any], list[str]]:
        """The launch's arguments for parameters, and the uses of the trigger's values that they cannot serve."""
        overrides = self._use(trigger["overrides"])
        sent = {name: self._text(node) for name, node in sorted(self._use(overrides["job_parameters"]).mapping.items())}
        defaults: dict[str, Node] = {}
        for parameter in map(self._bundle.resolve, self._use(settings["parameters"]).sequence):
            name = self._if_known(parameter["name"])
            if parameter["default"].value is not None:  # a target's entry is merged into the one of the same name
                defaults[name.text] = self._if_known(parameter["default"]).warned(*name.warnings)
        values = {name: "".join(text for _, text in node.texts()) for name, node in defaults.items()} | sent
        carrier = next((name for name, value in sorted(values.items()) if _COMPLETED_JOBS.fullmatch(value)), None)
        if carrier in defaults:
            self._warnings |= defaults[carrier].warnings
        uses = [(f"parameter {name!r}", value) for name, value in sorted(values.items()) if name != carrier]
        for where, text in settings["tasks"].texts("tasks"):
            uses += self._if_known(Node(text, where)).texts(where)
        lost = [
            f"{one_line(where)} uses {one_line(use[0])}}}}}, which only the native trigger fills. "
            "Have it read the job parameter that parameter_name names."
            for where, text in uses
            if (use := _FROM_TRIGGER.search(text))
        ]
        others = sorted(overrides.mapping.keys() - {"job_parameters"})
        lost += [f"overrides.{one_line(name, 60)}: the DAG has nothing like it." for name in others]
        sent.pop(carrier or "", None)
        return {"parameter_name": carrier} | ({"job_parameters": sent} if sent else {}), lost

    def _paused(self, trigger: Node) -> bool:
        return bool(
            self._value(_PAUSE, "pause_status", trigger["pause_status"] or self._bundle.pause_status) == "PAUSED"
        )

    def _dag_id(self, name: str) -> str:
        dag_id = stem = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", name))[:200].strip("_") or "job"
        number = 1
        while dag_id in self._dag_ids:
            number += 1
            dag_id = f"{stem}_{number}"
        self._dag_ids.add(dag_id)
        return dag_id

    def _refuse_other_keys(self, node: Node, *known: str) -> None:
        for key, child in node.mapping.items():
            if key not in known:
                self._note(child.error(f"unknown key {key!r}. {did_you_mean(key, known)}"))

    def _use(self, node: Node) -> Node:
        """Resolves what goes into the DAG."""
        node = self._bundle.resolve(node)
        self._warnings |= node.warnings
        return node

    def _if_known(self, node: Node) -> Node:
        """Resolves what stays with Databricks, where an unknown reference does no harm."""
        with suppress(ArgumentError):
            return self._bundle.resolve(node)
        return node

    def _text(self, node: Node) -> str:
        try:
            return self._use(node).text
        except ArgumentError as error:
            self._note(error)
            return ""

    def _value(self, kind: TypeAdapter[Any], name: str, node: Node) -> Any:
        """None after a fault, so that one pass finds them all."""
        try:
            if not node:
                raise node.error(f"{name} is missing. Add it.")
            node = self._use(node)
            return kind.validate_python(node.text)
        except ValidationError as error:
            self._note(node.error(f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}."))
        except ArgumentError as error:
            self._note(error)
        return None

    def _note(self, error: ArgumentError) -> None:
        self.faults[str(error)] = None


_ADVICE = {"sql_condition": "put the Databricks provider's DatabricksSqlSensor between the wait and the launch."}
