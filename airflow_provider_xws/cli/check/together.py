"""What is wrong only between DAGs: a name that two barriers have, or an asset that two DAGs run on."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_provider_xws.cli.check.findings import Finding, Result
from airflow_provider_xws.cli.subjects import Name, Subjects
from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.text import listed

if TYPE_CHECKING:
    from airflow_provider_xws.airflow_io.dag_files import AssetUse


def check_together(subjects: Subjects, deployed: Sequence["AssetUse"] = ()) -> list[Finding]:
    by_name = defaultdict(list)
    for use in (*subjects.assets, *deployed):
        by_name[use.name].append(use)
    sensors = {str(name) for name in subjects.names if name.asset is None}
    findings = []
    for name in sorted({use.name for use in subjects.assets if use.barrier}):
        uses = by_name[name]
        own = next(use for use in uses if use.barrier)
        task = next((each for each in subjects.names if each.asset == name), Name(own.dag_id, "", name))
        remarks = [*_about_name(uses, is_a_tasks=name in sensors)] or [*_about_dags(uses)]
        findings += [Finding(result, task, "asset", detail) for result, detail in remarks]
    return [*findings, *_doubled_dags(subjects), *_doubled_workspaces(subjects)]


def other_dags(subjects: Subjects) -> list["AssetUse"]:
    """Those that Airflow has on these assets. Without its database there are none, as the rest needs no database."""
    if not (names := {use.name for use in subjects.assets if use.barrier}):
        return []
    from airflow_provider_xws.airflow_io.database.deployed import deployed_uses
    from airflow_provider_xws.airflow_io.database.tables import database

    try:
        with database() as session:
            uses = [use for use in deployed_uses(session, names) if use.dag_id not in subjects.files]
    except StoreDownError:
        return []
    # A DAG that its file no longer has is about to go, as after a rename.
    return [use for use in uses if not any(Path(use.file).resolve() == path.resolve() for path in subjects.whole_files)]


def _about_name(uses: Sequence["AssetUse"], *, is_a_tasks: bool) -> Iterator[tuple[Result, str]]:
    barriers = [use for use in uses if use.barrier]
    if (count := len({use.barrier for use in barriers})) > 1:
        yield (
            "failed",
            f"{count} different barriers have this name, in {_places(barriers)}. They would share one watcher and "
            "one state. Give each a name of its own.",
        )
    if plain := [use for use in uses if use.is_plain]:
        yield (
            "failed",
            f"the barrier in {_places(barriers)} has the name of a plain Asset in {_places(plain)}. Airflow keeps "
            "only one of them active. Rename one.",
        )
    if is_a_tasks:
        yield "failed", f"the asset in {_places(barriers)} has a task's name, so no order can name it. Rename it."


def _about_dags(uses: Sequence["AssetUse"]) -> Iterator[tuple[Result, str]]:
    takers = [use for use in uses if use.role != "other"]
    roles = {use.role for use in takers}
    if (count := len({use.dag_id for use in takers})) > 1:
        yield (
            "failed",
            f"{count} DAGs are on this asset, in {_places(takers)}. Only one can claim its firings. "
            "Give each DAG an asset of its own, with the same jobs.",
        )
    elif roles == {"schedule"}:
        yield (
            "failed",
            f"no task claims it in {_places(takers)}. Its events repeat until one does, so the DAG would run again "
            "and again. Begin the DAG with a ClaimCompletionsOperator.",
        )
    elif roles == {"claim"}:
        yield (
            "warning",
            f"{_places(takers)} claims it, but is not scheduled on it, so nothing watches its jobs. "
            "Give the DAG schedule=[asset].",
        )
    claiming_files = {use.file for use in takers}
    others = [use for use in uses if use.barrier and use.file not in claiming_files]
    if others and any(use.names_dag for use in takers):
        yield (
            "failed",
            f"{_places(others)} has it without its claim, so Airflow restarts its watcher at each parse. "
            "Use Asset.ref(name=...) there.",
        )


def _doubled_dags(subjects: Subjects) -> Iterator[Finding]:
    """A sensor's name is its DAG's id and its own, so these would share their state too."""
    for dag_id in sorted({name.dag_id for name in subjects.names}):
        if len(files := subjects.files.get(dag_id, [])) > 1:
            detail = f"{listed(files, len(files))} each have a DAG with this id. Rename all but one."
            yield Finding("failed", None, f"DAG {dag_id!r}", detail)


def _doubled_workspaces(subjects: Subjects) -> Iterator[Finding]:
    expected: dict[str, dict[str, Name]] = defaultdict(dict)
    for waiter in subjects.waiters:
        for target in waiter.arguments.barrier().targets:
            if target.workspace_id:
                expected[target.conn_id].setdefault(target.workspace_id, waiter.name)
    for conn_id, names in expected.items():
        if len(names) > 1:
            wishes = listed([f"{name} expects {workspace_id}" for workspace_id, name in names.items()])
            detail = f"it leads to one workspace, but {wishes}. Correct the workspace_id or the connection's id."
            yield Finding("failed", None, f"connection {conn_id!r}", detail)


def _places(uses: Iterable["AssetUse"]) -> str:
    places = list(dict.fromkeys(f"{use.file} (DAG {use.dag_id!r})" for use in uses))
    return listed(places, len(places))
