"""The barriers and launches that `check` and `replay` are asked about, from a DAG or a native trigger."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from airflow_provider_xws.core.arguments.barrier import BarrierArguments, WindowArguments
from airflow_provider_xws.core.arguments.cron import Cron
from airflow_provider_xws.core.launch.draft import DateTerms

if TYPE_CHECKING:
    from airflow_provider_xws.airflow_io.dag_files import AssetUse


class Name(NamedTuple):
    """Of a task. As text it is what `xws status` prints."""

    dag_id: str
    task_id: str
    asset: str | None = None  # the one that it claims

    def __str__(self) -> str:
        return self.asset or f"{self.dag_id}/{self.task_id}"

    @property
    def dotted(self) -> str:
        return f"{self.dag_id}.{self.task_id}"

    def is_spelled(self, text: str) -> bool:
        return text.strip() in (self.asset, f"{self.dag_id}/{self.task_id}", self.dotted)


class Schedule(NamedTuple):
    """What gives each DAG run of a sensor with `since` its window."""

    cron: Cron
    times: WindowArguments
    timeout: timedelta
    tells_runs_apart: bool  # then `until` has no default


class BarrierTask(NamedTuple):
    name: Name
    arguments: BarrierArguments
    schedule: Schedule | None = None
    caveats: Sequence[str] = ()  # what only a DAG run knows, and so is not in `arguments`
    templated: Sequence[Sequence[str]] = ()  # for each job, the names in a `match_parameters` that is left out
    has_window: bool = False
    knows_dag: bool = True  # the watcher of an asset that is imported may not


class LaunchTask(NamedTuple):
    name: Name
    conn_id: str
    job: int | str
    waiters: Sequence[str]  # the dotted names of the tasks upstream of it
    doubts: Sequence[str] = ()
    dates: DateTerms | None = None  # None if it gets no period, or its job needs none
    own_parameters: Collection[str] | None = ()  # the job parameters that it sets. None if only a DAG run knows


@dataclass
class Subjects:
    waiters: list[BarrierTask] = field(default_factory=list)
    launchers: list[LaunchTask] = field(default_factory=list)
    unread: dict[Name, str] = field(default_factory=dict)  # why a task's arguments cannot be known
    unloaded: dict[str, str] = field(default_factory=dict)  # why a file of a folder does not load
    faults: dict[Name, str] = field(default_factory=dict)  # why a task would fail, whatever the workspaces say
    assets: list["AssetUse"] = field(default_factory=list)
    files: dict[str, list[str]] = field(default_factory=dict)  # by DAG id, those that have it
    whole_files: list[Path] = field(default_factory=list)  # of which every DAG is here

    @property
    def names(self) -> list[Name]:
        return [*(each.name for each in self.waiters), *(each.name for each in self.launchers), *self.unread]

    def only(self, names: Collection[Name]) -> "Subjects":
        """Those tasks, and the launches that follow them."""
        dotted = {name.dotted for name in names}
        launchers = [each for each in self.launchers if each.name in names or not dotted.isdisjoint(each.waiters)]
        kept = {*names, *(each.name for each in launchers)}
        return replace(
            self,
            waiters=[each for each in self.waiters if each.name in names],
            launchers=launchers,
            unread={name: why for name, why in self.unread.items() if name in names},
            faults={name: why for name, why in self.faults.items() if name in kept},
            assets=[use for use in self.assets if use.name in {name.asset for name in names}],
        )

    @property
    def conn_ids(self) -> list[str]:
        upstream = [target.conn_id for waiter in self.waiters for target in waiter.arguments.barrier().targets]
        return list(dict.fromkeys(upstream + [launcher.conn_id for launcher in self.launchers]))
