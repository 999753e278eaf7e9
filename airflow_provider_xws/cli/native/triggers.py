"""Each `job_completion` trigger of a file as the arguments of a sensor and a launch, and what had to be left out."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from airflow_provider_xws.cli.native.bundle import Bundle
from airflow_provider_xws.cli.native.document import Node, read_document
from airflow_provider_xws.core.arguments import BarrierArguments, IfStatus
from airflow_provider_xws.core.errors import ArgumentError
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.values import Id, Name, choice, nearest, parse

_BUNDLE_KEYS = ("bundle", "include", "resources", "targets")
_COMPLETED_JOBS = re.compile(r"\s*\{\{\s*job\.trigger\.job_completion\.completed_jobs\s*\}\}\s*")
_FROM_TRIGGER = re.compile(r"\{\{\s*job\.trigger\.job_completion[\w.]*")
_ID, _NAME, _STATUS = TypeAdapter[int](Id), TypeAdapter[str](Name), TypeAdapter[str](IfStatus)
_PAUSE = TypeAdapter[str](Annotated[str, choice("PAUSED", "UNPAUSED")])


class Choices(NamedTuple):
    """What a file cannot say."""

    target: str | None
    given: Mapping[str, str]
    workspaces: Mapping[int, str]
    launch_conn_id: str


@dataclass
class Translation:
    dag_id: str
    wait: dict[str, Any]
    launch: dict[str, Any]
    paused: bool
    lost: list[str] = field(default_factory=list)  # without these the DAG does something else than the trigger
    staying: list[str] = field(default_factory=list)  # the job's other triggers, which stay with Databricks


def translate(path: Path, choices: Choices) -> list[Translation]:
    """Raises one error for all that is wrong or unknown in the triggers."""
    root = read_document(path)
    is_bundle = isinstance(root.value, dict) and not root.value.keys().isdisjoint(_BUNDLE_KEYS)
    bundle = Bundle(root if is_bundle else Node({}, root.place), path, choices.target, choices.given)
    # In a job's JSON, `${...}` is just text.
    resolve = bundle.resolve if is_bundle or path.suffix.lower() != ".json" else lambda node: node
    translator = _Translator(bundle, resolve, choices)
    found = [
        translation
        for key, job_id, settings in (_jobs_of_bundle(bundle) if is_bundle else _jobs_of_api(root))
        for translation in translator.job(key, job_id, settings)
    ]
    if translator.faults:
        raise ArgumentError("\n".join(list(translator.faults)[:20]))
    if not found:
        raise ArgumentError(
            f"{path}: no job has job_completion under trigger or triggers. Check the file and --target."
        )
    if unused := [reference for reference in choices.given if not bundle.used(reference)]:
        raise ArgumentError(f"--set {unused[0]}: no trigger needs this. Check its spelling, or drop it.")
    if unused := [str(i) for i in choices.workspaces if not any(i in each.wait["workspaces"] for each in found)]:
        raise ArgumentError(f"--workspace {unused[0]}: no trigger waits for that workspace. Check the id, or drop it.")
    return sorted(found, key=lambda translation: translation.dag_id)


def _jobs_of_bundle(bundle: Bundle) -> Iterator[tuple[str, Node, Node]]:
    for key, settings in sorted(bundle.jobs.items()):
        yield key, settings["id"], settings


def _jobs_of_api(root: Node) -> Iterator[tuple[str, Node, Node]]:
    """The JSON of jobs/get, jobs/list, jobs/create or jobs/reset."""
    for job in root.value if isinstance(root.value, list) else root["jobs"].sequence or [root]:
        yield "", job["job_id"], job["settings"] or job["new_settings"] or job


class _Translator:
    def __init__(self, bundle: Bundle, resolve: Callable[[Node], Node], choices: Choices) -> None:
        self.faults: dict[str, None] = {}
        self._bundle = bundle
        self._resolve = resolve
        self._choices = choices
        self._dag_ids: set[str] = set()

    def job(self, key: str, job_id: Node, settings: Node) -> Iterator[Translation]:
        listed = [settings["trigger"], *self._resolve(settings["triggers"]).sequence]
        triggers = [trigger for trigger in map(self._resolve, listed) if trigger]
        ours = [trigger for trigger in triggers if "job_completion" in trigger.mapping]
        others = {name for t in triggers if "job_completion" not in t.mapping for name in t.mapping}
        others |= {name for name in ("schedule", "continuous") if settings[name]}
        for trigger in ours:
            known = len(self.faults)
            wait = self._wait(self._resolve(trigger["job_completion"]))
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
                yield Translation(dag_id, wait, launch | parameters, paused, lost, staying)

    def _wait(self, block: Node) -> dict[str, Any] | None:
        self._refuse_other_keys(block, "jobs", "if_status")
        jobs = []
        for entry in map(self._resolve, self._resolve(block["jobs"]).sequence):
            self._refuse_other_keys(entry, "workspace_id", "job_id")
            jobs.append({name: self._value(_ID, name, entry[name]) for name in ("workspace_id", "job_id")})
        if_status = self._value(_STATUS, "if_status", block["if_status"]) if block["if_status"] else "SUCCESS"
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

    def _downstream(self, key: str, job_id: Node, settings: Node) -> dict[str, Any]:
        if job_id := self._bundle.given(f"resources.jobs.{key}.id", job_id.place) or job_id:
            return {"job_id": self._value(_ID, "the job's id", job_id)}
        remedy = f"Give its id with --set resources.jobs.{key}.id=ID." if key else "Add its job_id to the file."
        prefix = self._bundle.presets["name_prefix"]
        if not settings["name"]:
            self._note(settings.error(f"the job has no name to be found by. {remedy}"))
        elif self._bundle.in_development and not prefix:
            why = f"target {self._bundle.target!r} is in development mode, which puts a user's name into the job's"
            self._note(settings.error(f"{why}. {remedy} Or choose another --target."))
        else:
            name = Node(prefix.text + settings["name"].text, settings["name"].place)
            return {"job_name": self._value(_NAME, "name", name)}
        return {}

    def _parameters(self, settings: Node, trigger: Node) -> tuple[dict[str, Any], list[str]]:
        """The launch's arguments for parameters, and the uses of the trigger's values that they cannot serve."""
        overrides = self._resolve(trigger["overrides"])
        sent = {
            name: self._text(node) for name, node in sorted(self._resolve(overrides["job_parameters"]).mapping.items())
        }
        declared = map(self._resolve, self._resolve(settings["parameters"]).sequence)
        # A default stays with Databricks, so one that cannot be resolved does no harm.
        values = {p["name"].text: self._text(p["default"], needed=False) for p in declared} | sent
        carrier = next((name for name, value in sorted(values.items()) if _COMPLETED_JOBS.fullmatch(value)), None)
        uses = [(f"parameter {name!r}", value) for name, value in sorted(values.items()) if name != carrier]
        uses += settings["tasks"].texts("tasks")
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
        status = trigger["pause_status"] or self._bundle.presets["trigger_pause_status"]
        return self._value(_PAUSE, "pause_status", status) == "PAUSED" if status else self._bundle.in_development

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
                self._note(child.error(f"unknown key {key!r}. Did you mean {nearest(key, known)!r}?"))

    def _text(self, node: Node, *, needed: bool = True) -> str:
        try:
            return self._resolve(node).text
        except ArgumentError as error:
            if needed:
                self._note(error)
            return ""

    def _value(self, kind: TypeAdapter[Any], name: str, node: Node) -> Any:
        """None after a fault, so that one pass finds them all."""
        try:
            if not node:
                raise node.error(f"{name} is missing. Add it.")
            node = self._resolve(node)
            return kind.validate_python(node.text)
        except ValidationError as error:
            self._note(node.error(f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}."))
        except ArgumentError as error:
            self._note(error)
        return None

    def _note(self, error: ArgumentError) -> None:
        self.faults[str(error)] = None


_ADVICE = {"sql_condition": "put the Databricks provider's DatabricksSqlSensor between the wait and the launch."}
